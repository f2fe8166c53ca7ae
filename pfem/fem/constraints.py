"""Conditions on the values at nodes, and the map from the unknowns that they leave to all nodes."""

from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse as sp
from numpy import ndarray

from pfem.base.parallel.cached import cached_property
from pfem.base.parallel.sparse import by_rows
from pfem.fem.coefficients import Coefficient


@dataclass(frozen=True)
class FixedValue:
    """The Dirichlet condition u = value on a boundary. A node that two of them share takes their mean."""

    boundary: str
    value: Coefficient
    name = "value"

    @property
    def coefficients(self) -> tuple[Coefficient, ...]:
        return (self.value,)


@dataclass(frozen=True)
class ValueAtInfinity(FixedValue):
    name = "open"


@dataclass(frozen=True)
class SeepageFace(FixedValue):
    name = "at_most"


@dataclass(frozen=True)
class Floating:
    """The condition that u has one unknown value all over a boundary."""

    boundary: str
    name = "floating"
    coefficients = ()


@dataclass(frozen=True)
class Tie:
    """Across the mesh's link of this name, u beyond is u before plus the offset, and the flux passes through.

    On periodic walls, `boundary` is the one beyond and `other` the one before. An interface is both faces at once.
    """

    boundary: str
    other: str | None = None
    offset: Coefficient = Coefficient(None)  # noqa: RUF009 (it is frozen)

    @property
    def name(self) -> str:
        return "interface" if self.other is None else "periodic"

    @property
    def coefficients(self) -> tuple[Coefficient, ...]:
        return (self.offset,)


Constraint = FixedValue | Floating | Tie


@dataclass(frozen=True, eq=False)
class DofMap:
    """The map u = T x + g, from the unknowns x to the values u at all nodes.

    A tied node takes the unknown of its leader, the lowest of its set. Where only an average fixes the level, the first
    node has no unknown, and T then shifts each function so that its average is zero. Tᵀ A T stays positive definite.

    >>> dofs = DofMap(np.array([True, False, False]), np.array([5.0, 0, 0]))
    >>> dofs.complete(np.array([1.0, 2.0])).tolist(), dofs.restrict(np.array([7.0, 8.0, 9.0])).tolist()
    ([5.0, 1.0, 2.0], [8.0, 9.0])
    """

    is_fixed: ndarray  # (nodes,)
    offsets: ndarray  # g, (nodes,)
    leaders: ndarray | None = None  # (nodes,), if any are tied
    averaging: ndarray | None = None  # (nodes,), the weights of the average, if that fixes the level

    @cached_property
    def free(self) -> ndarray:
        """The node of each unknown."""
        is_free = ~self.is_fixed
        if self.leaders is not None:
            is_free &= self.leaders == np.arange(len(is_free))
        return np.flatnonzero(is_free)[self.averaging is not None :]

    @cached_property
    def fixed(self) -> ndarray:
        return np.flatnonzero(self.is_fixed)

    @property
    def count(self) -> int:
        return len(self.free)

    @cached_property
    def copies(self) -> sp.csr_array:
        """T as (nodes, count), but for the shift of the level."""
        ones, shape = np.ones(self.count), (len(self.is_fixed), self.count)
        matrix = sp.csr_array((ones, (self.free, np.arange(self.count))), shape=shape)
        return matrix if self.leaders is None else matrix[self.leaders]

    def unfold(self, functions: ndarray) -> ndarray:
        """Turn values (nodes, ...) at the leaders into the function in the range of T that they stand for."""
        functions = functions if self.leaders is None else functions[self.leaders]
        return functions if self.averaging is None else functions - self.averaging @ functions

    def gather(self, load: ndarray) -> ndarray:
        """Move each tied node's share of a load to its leader."""
        return load if self.leaders is None else np.bincount(self.leaders, load, len(load))

    def fold(self, load: ndarray) -> ndarray:
        """Apply the transpose of `unfold`, with zero at the fixed nodes. The load may be overwritten."""
        load = self.gather(load if self.averaging is None else load - self.averaging * load.sum())
        load[self.fixed] = 0
        return load

    def expand(self, unknowns: ndarray) -> ndarray:
        """Return T x, for unknowns (count, ...)."""
        functions = np.zeros((len(self.is_fixed), *unknowns.shape[1:]))
        functions[self.free] = unknowns
        return self.unfold(functions)

    def complete(self, unknowns: ndarray) -> ndarray:
        """Return T x + g."""
        return self.offsets + self.expand(unknowns)

    def unknowns_of(self, values: ndarray) -> ndarray:
        """Return the x of T x + g, or of T x."""
        return values[self.free] if self.averaging is None else values[self.free] - values[0]

    def restrict(self, load: ndarray) -> ndarray:
        """Return Tᵀ b."""
        return self.fold(load.copy())[self.free]

    def reduce(self, matrix: sp.csr_array) -> sp.csr_array:
        """Return Tᵀ A T."""
        if self.leaders is None:
            return submatrix(matrix, self.free, self.free)
        return sp.csr_array(self.copies.T @ matrix @ self.copies).sorted_indices()

    def embedding(self, interpolation: sp.csr_array, coarse: "DofMap") -> sp.csr_array:
        """Turn an interpolation from a coarser space's nodes into one from its unknowns to these."""
        if self.leaders is None:
            return submatrix(interpolation, self.free, coarse.free)
        return sp.csr_array(interpolation[self.free] @ coarse.copies)

    def on_first(self, count: int) -> "DofMap":
        """Return the map for the first so many nodes alone, which for the vertices is one of degree 1."""
        leaders = None if self.leaders is None else self.leaders[:count]
        averaging = None if self.averaging is None else np.full(count, 1 / count)
        return DofMap(self.is_fixed[:count], self.offsets[:count], leaders, averaging)

    def holding(self, is_held: ndarray, values: ndarray) -> "DofMap":
        """Return the map in which some more nodes are fixed, at these values."""
        return replace(self, is_fixed=self.is_fixed | is_held, offsets=np.where(is_held, values, self.offsets))

    def with_average(self, averaging: ndarray, average: float) -> "DofMap":
        return replace(self, offsets=self.offsets + (average - averaging @ self.offsets), averaging=averaging)


def submatrix(matrix: sp.csr_array, rows: ndarray, columns: ndarray) -> sp.csr_array:
    """Return the block of these rows and columns, which must be ascending."""
    if matrix.shape == (len(rows), len(columns)):
        return matrix
    numbers = np.full(matrix.shape[1], -1, dtype=matrix.indices.dtype)
    numbers[columns] = np.arange(len(columns))

    def some_rows(part: slice) -> sp.csr_array:
        block = matrix[rows[part]]
        block.indices = numbers.take(block.indices)
        block.data[block.indices < 0] = 0
        block.eliminate_zeros()
        return sp.csr_array((block.data, block.indices, block.indptr), (block.shape[0], len(columns)))

    return by_rows(some_rows, len(rows), matrix.nnz)
