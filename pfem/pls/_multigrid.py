"""One V-cycle of algebraic multigrid, built from PyAMG's coarsening and smoothing kernels."""

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import LinearOperator

from pfem.base.parallel.cached import cached_property
from pfem.base.parallel.sparse import multiplier
from pfem.errors import InputError
from pfem.pls._checks import Matrix, as_csr, as_operator, checked_rows, not_positive_definite
from pfem.pls._coarsening import aggregation, galerkin, interpolation, smoothing_complements
from pfem.pls._dense import inverse_root
from pfem.pls._kernels import gauss_seidel
from pfem.pls._upwind import UpwindLevel

_COARSEST = 40  # unknowns; coarsening further saves nothing
# Shares of entries that are not zero, above which the finest matrix is factorised.
_DENSE_FILL = 0.5  # its inverse root is about as cheap to apply as the matrix
_UNCOARSENED_FILL = 0.02  # without a coarse level, hundreds of sweeps would cost more than the factor


@dataclass(frozen=True)
class _Level:
    A: sp.csr_array
    prolongation: sp.csr_array | None = None
    inverse_root: np.ndarray | None = None

    def sweep(self, x: np.ndarray, b: np.ndarray, forward: bool, rng: np.random.Generator | None) -> None:
        """Sweep by Gauss-Seidel in place. With noise in the load it is a Gibbs sweep for N(A⁻¹b, A⁻¹)."""
        if rng is not None:
            b = b + self._noise_scale * rng.standard_normal(b.size)
        gauss_seidel(self.A, x, b, forward)

    @cached_property
    def restriction(self) -> sp.csc_array:
        assert self.prolongation is not None
        return self.prolongation.T

    @cached_property
    def apply(self) -> Callable[[np.ndarray], np.ndarray]:
        return multiplier(self.A)

    @cached_property
    def diagonal_places(self) -> np.ndarray:
        return np.flatnonzero(self.A.indices == np.repeat(np.arange(self.A.shape[0]), np.diff(self.A.indptr)))

    @cached_property
    def _noise_scale(self) -> np.ndarray:
        return np.sqrt(self.A.diagonal())


class Multigrid(LinearOperator):
    """An approximation of A⁻¹, which is symmetric and positive definite if A is. `multigrid` builds it."""

    def __init__(self, levels: list[_Level], coarse: "Multigrid | None" = None) -> None:
        super().__init__(float, levels[0].A.shape)
        self._levels = levels
        self._coarse = coarse

    @property
    def coarse(self) -> "Multigrid":
        """The cycle on PᵀAP where a prolongation P was given, and otherwise this one."""
        return self if self._coarse is None else self._coarse

    @property
    def transposed(self) -> "Multigrid":
        return self

    @property
    def is_factorisation(self) -> bool:
        """Whether the cycle is a factor of A, as it is for a small or a dense one."""
        return self._levels[0].inverse_root is not None

    def serves(self, A: sp.csr_array) -> bool:
        """Return whether it was made for this very matrix."""
        return self._levels[0].A is A

    def cycle(self, b: np.ndarray, rng: np.random.Generator | None = None, depth: int = 0) -> np.ndarray:
        """Run one cycle from zero. With `rng`, it is a step of multigrid Monte Carlo (Goodman and Sokal)."""
        level = self._levels[depth]
        if level.inverse_root is not None:
            half = level.inverse_root.T @ b
            return level.inverse_root @ (half if rng is None else half + rng.standard_normal(b.size))
        x = np.zeros(b.size)
        level.sweep(x, b, True, rng)
        if level.prolongation is not None:
            residual = level.apply(x)
            np.subtract(b, residual, out=residual)
            x += level.prolongation @ self.cycle(level.restriction @ residual, rng, depth + 1)
        level.sweep(x, b, False, rng)
        return x

    @staticmethod
    def exact(A: sp.csr_array, solve: Callable[[np.ndarray], np.ndarray]) -> "Multigrid":
        """Return it with `solve`, which is b ↦ A⁻¹b, in place of a cycle. It cannot draw samples."""
        return _Factorised(A, solve)

    @staticmethod
    def given(A: sp.csr_array, cycle: Callable[[np.ndarray], np.ndarray]) -> "Multigrid":
        """Return it with `cycle`, which is about b ↦ A⁻¹b and is symmetric. It cannot draw samples."""
        return _Given(A, cycle)

    @staticmethod
    def additive(A: sp.csr_array, prolongation: sp.csr_array) -> "Multigrid":
        """Return Jacobi plus a cycle on PᵀAP. It takes more steps than a V-cycle, but is cheaper to make and use."""
        _check_diagonal(A)
        coarse, scale = Multigrid(_levels(galerkin(A, prolongation))), 1 / A.diagonal()
        restriction = prolongation.T
        return _Given(A, lambda b: scale * b + prolongation @ coarse.cycle(restriction @ b))

    @staticmethod
    def classical(A: sp.csr_array) -> "Multigrid":
        """Return a cycle that coarsens by Ruge-Stüben from the first level on, which suits an M-matrix."""
        A.indices, A.indptr = sp.safely_cast_index_arrays(A, np.int32)
        return Multigrid(_levels(A, first=False))

    def plus_diagonal(self, added: np.ndarray) -> "Multigrid":
        """Return a cycle for A + diag(added) on the same coarse spaces, where the added entries (n,) are lumped."""
        levels = []
        for level in self._levels:
            A, P = copy(level.A), level.prolongation
            A.data = A.data.copy()
            A.data[level.diagonal_places] += added
            levels.append(_Level(A, P, None if level.inverse_root is None else inverse_root(A.toarray())))
            added = added if P is None else level.restriction @ (added * (P @ np.ones(P.shape[1])))
        return Multigrid(levels)

    def _matvec(self, b: np.ndarray) -> np.ndarray:
        return self.cycle(np.ascontiguousarray(b, dtype=float).ravel())

    def _adjoint(self) -> "Multigrid":
        return self


class _CycleBetweenCorrections(Multigrid):
    """A cycle of A's own between two corrections from the given coarse space, for stretched cells."""

    def __init__(self, A: sp.csr_array, prolongation: sp.csr_array, coarse: Multigrid) -> None:
        super().__init__([_Level(A, prolongation)], coarse)
        self._prolongation, self._algebraic = prolongation, Multigrid(_levels(A, first=False))

    def cycle(self, b: np.ndarray, rng: np.random.Generator | None = None, depth: int = 0) -> np.ndarray:
        apply, P, R = self._levels[0].apply, self._prolongation, self._levels[0].restriction
        x = P @ self.coarse.cycle(R @ b, rng)
        x += self._algebraic.cycle(b - apply(x), rng)
        return x + P @ self.coarse.cycle(R @ (b - apply(x)), rng)


class _Given(Multigrid):
    def __init__(self, A: sp.csr_array, solve: Callable[[np.ndarray], np.ndarray]) -> None:
        super().__init__([_Level(A)])
        self._solve = solve

    def cycle(self, b: np.ndarray, rng: np.random.Generator | None = None, depth: int = 0) -> np.ndarray:
        assert rng is None
        return self._solve(b)


class _Upwind(_Given):
    def __init__(self, level: UpwindLevel) -> None:
        super().__init__(level.A, level.cycle)
        self._level = level

    @cached_property
    def transposed(self) -> Multigrid:
        return _Upwind(self._level.transposed)

    def _adjoint(self) -> Multigrid:
        return self.transposed


class _Factorised(_Given):
    @property
    def is_factorisation(self) -> bool:
        return True


def multigrid(A: Matrix, prolongation: Matrix | None = None) -> Multigrid:
    """Return a V-cycle for A, to pass to `solve` as its preconditioner. Nothing in it is random.

    Args:
        A: (n, n), an array or a sparse matrix that is positive definite, or has a positive diagonal if it is not
            symmetric. A small or dense one is factorised instead.
        prolongation: (n, m), the first coarsening. Where cells are stretched, algebraic coarsening joins it.

    >>> A = sp.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(500, 500))
    >>> (multigrid(A) @ np.ones(500)).shape
    (500,)
    """
    matrix = as_operator(A, "A")
    if not sp.issparse(matrix):
        raise InputError("Multigrid needs the entries of A. Give an array or a sparse matrix, not a LinearOperator.")
    P = None if prolongation is None else as_csr(prolongation)
    if P is not None and P.shape[0] != matrix.shape[0]:
        raise InputError(f"prolongation has {P.shape[0]} rows. Give it {matrix.shape[0]}, one for each unknown.")
    if not checked_rows(matrix).is_symmetric:
        return _Upwind(UpwindLevel.of(matrix, P))
    if P is None:
        return Multigrid(_levels(matrix))
    coarse = _levels(galerkin(matrix, P))
    if smoothing_complements(matrix, P):
        return Multigrid([_Level(matrix, P), *coarse], Multigrid(coarse))
    return _CycleBetweenCorrections(matrix, P, Multigrid(coarse))


def _levels(A: sp.csr_array, first: bool = True) -> list[_Level]:
    _check_diagonal(A)
    size = A.shape[0]
    fill = A.nnz / size**2 if first and size else 0
    if size > _COARSEST and fill < _DENSE_FILL:
        P = aggregation(A) if first else interpolation(A)
        if P is not None:
            return [_Level(A, P), *_levels(galerkin(A, P), first=False)]
        if fill < _UNCOARSENED_FILL:
            return [_Level(A)]
    return [_Level(A, inverse_root=inverse_root(A.toarray(), overwrite=True))]


def _check_diagonal(A: sp.csr_array) -> None:
    if not (A.diagonal() > 0).all():
        raise not_positive_definite()
