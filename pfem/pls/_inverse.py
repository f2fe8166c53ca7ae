"""Products, entries and draws of A⁻¹, by the cheapest means that the size allows."""

from typing import Protocol

import numpy as np

from pfem.base.parallel.cached import cached_property
from pfem.pls._dense import inverse_root
from pfem.pls._system import PreconditionedSystem, too_ill_conditioned

# Below this a dense inverse is quicker than loading the compiled sparse one.
_DENSE_UNKNOWNS = 1200
_MISSING_VARIANCE = 1e-3  # the share that a draw may lack; far under the sampling error
_POWER_STEPS = 30  # enough to find the slowest mode's rate
_SLOWEST_RATE = 0.999  # beyond this one draw would take thousands of cycles


class Inverse(Protocol):
    def solve(self, columns: np.ndarray) -> np.ndarray: ...

    def entries(self, rows: np.ndarray, cols: np.ndarray) -> np.ndarray | None: ...

    def draw(self, size: int, rng: np.random.Generator) -> np.ndarray: ...


def inverse_of(system: PreconditionedSystem, pairs: tuple[np.ndarray, np.ndarray] | None = None) -> Inverse:
    """Return A⁻¹. `pairs` are the entries that will be asked for, so that one factor serves them all."""
    if system.size <= _DENSE_UNKNOWNS:
        return DenseInverse(system.A.toarray())
    from pfem.pls._cholesky import SparseInverse, analyse

    structure = analyse(system.A, pairs)
    return SampledInverse(system) if structure is None else SparseInverse(system.A, structure)


class DenseInverse:
    def __init__(self, A: np.ndarray) -> None:
        self._root = inverse_root(A, overwrite=True)

    def solve(self, columns: np.ndarray) -> np.ndarray:
        return self._root @ (self._root.T @ columns)

    def entries(self, rows: np.ndarray, cols: np.ndarray) -> np.ndarray:
        return (self._root @ self._root.T)[rows, cols]

    def draw(self, size: int, rng: np.random.Generator) -> np.ndarray:
        return rng.standard_normal((size, len(self._root))) @ self._root.T


class SampledInverse:
    """A⁻¹ with no factor: products by conjugate gradients, and draws by multigrid Monte Carlo."""

    def __init__(self, system: PreconditionedSystem) -> None:
        self._system = system

    def solve(self, columns: np.ndarray) -> np.ndarray:
        return np.array([self._system.solve(column) for column in columns.T]).T.reshape(columns.shape)

    def entries(self, rows: np.ndarray, cols: np.ndarray) -> None:
        return None

    def draw(self, size: int, rng: np.random.Generator) -> np.ndarray:
        draws = np.zeros((size, self._system.size))
        for x in draws:
            for _ in range(self._cycles):
                x -= self._system.multigrid.cycle(self._system.A @ x, rng)
        return draws

    @cached_property
    def _cycles(self) -> int:
        """The cycles for a draw. After m from zero, a mode that each shrinks by ρ lacks ρ²ᵐ of its variance."""
        system = self._system
        error = np.random.default_rng(0).standard_normal(system.size) / np.sqrt(system.row_scale)
        for _ in range(_POWER_STEPS):
            image = system.A @ error
            rate = np.sqrt(error @ image)
            if rate < _MISSING_VARIANCE:
                return 1
            error = (error - system.multigrid.cycle(image)) / rate
        if rate > _SLOWEST_RATE:
            raise too_ill_conditioned()
        return int(np.ceil(np.log(_MISSING_VARIANCE) / (2 * np.log(rate))))
