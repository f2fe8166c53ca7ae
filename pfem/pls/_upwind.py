"""Multigrid for a matrix that is not symmetric, as under advection.

Gauss-Seidel and algebraic coarsening both need couplings that are negative, which a strong advection spoils. So each
level takes both from its upwinded matrix, and its residuals and its coarse matrix from the true one.
"""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from pfem.base.parallel.cached import cached_property
from pfem.base.parallel.sparse import multiplier
from pfem.pls._checks import as_csr
from pfem.pls._coarsening import galerkin, interpolation
from pfem.pls._kernels import gauss_seidel

_COARSEST = 200  # unknowns, which are solved for exactly


def upwinded(A: sp.csr_array) -> sp.csr_array:
    """Add the least diffusion that keeps the skew part from making any coupling positive. Row sums stay as they are.

    >>> upwinded(sp.csr_array([[2.0, 1], [-3, 2]])).toarray().tolist()
    [[3.0, 0.0], [-4.0, 3.0]]
    """
    other = sp.csr_array(A.T)
    if not (np.array_equal(A.indptr, other.indptr) and np.array_equal(A.indices, other.indices)):
        both = A + 1j * other  # which puts the two on one pattern
        A, other = as_csr(both.real.copy()), both.imag
    excess = np.minimum(np.maximum(A.data, other.data), np.abs(A.data - other.data) / 2).clip(min=0)
    if not excess.any():
        return A
    smoothed = sp.csr_array((A.data - excess, A.indices, A.indptr), A.shape)
    smoothed.setdiag(A.diagonal() + np.add.reduceat(excess, A.indptr[:-1]))
    return smoothed


@dataclass(frozen=True, eq=False)
class UpwindLevel:
    A: sp.csr_array
    smoothed: sp.csr_array  # the upwinded matrix
    prolongation: sp.csr_array | None = None
    coarse: "UpwindLevel | None" = None

    @classmethod
    def of(cls, A: sp.csr_array, prolongation: sp.csr_array | None = None) -> "UpwindLevel":
        if A.shape[0] <= _COARSEST:
            return cls(A, A)
        smoothed = upwinded(A)
        P = interpolation(smoothed) if prolongation is None else prolongation
        return cls(A, smoothed) if P is None else cls(A, smoothed, P, cls.of(as_csr(galerkin(A, P))))

    @cached_property
    def transposed(self) -> "UpwindLevel":
        A = as_csr(self.A.T)
        smoothed = A if self.smoothed is self.A else as_csr(self.smoothed.T)
        return UpwindLevel(A, smoothed, self.prolongation, self.coarse and self.coarse.transposed)

    @cached_property
    def _inverse(self) -> np.ndarray:
        scale = 1 / np.sqrt(np.abs(self.A.diagonal()))
        return scale[:, None] * np.linalg.pinv(scale[:, None] * self.A.toarray() * scale) * scale

    def _smooth(self, b: np.ndarray) -> np.ndarray:
        """Sweep both ways, since one of the two goes with the flow."""
        x = np.zeros(b.size)
        for forward in True, False:
            gauss_seidel(self.smoothed, x, b, forward)
        return x

    def cycle(self, b: np.ndarray) -> np.ndarray:
        if b.size <= _COARSEST:
            return self._inverse @ b
        x, apply = self._smooth(b), multiplier(self.A)
        if self.coarse is not None and self.prolongation is not None:
            x += self.prolongation @ self.coarse.cycle((b - apply(x)) @ self.prolongation)
        return x + self._smooth(b - apply(x))
