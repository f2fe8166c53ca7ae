"""Conditions on the values at nodes, and the map from the unknowns that they leave to all nodes."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.sparse as sp
from numpy import ndarray

from pfem.fem.coefficients import Coefficient


@dataclass(frozen=True)
class FixedValue:
    """u = value on a boundary, the Dirichlet condition. A node that two of them share takes their mean."""

    boundary: str
    value: Coefficient
    name = "value"

    @property
    def coefficients(self) -> tuple[Coefficient, ...]:
        return (self.value,)


@dataclass(frozen=True, eq=False)
class DofMap:
    """u = T x + g, from the unknowns x to the values u at all nodes.

    >>> dofs = DofMap(np.array([True, False, False]), np.array([5.0, 0, 0]))
    >>> dofs.complete(np.array([1.0, 2.0])).tolist(), dofs.restrict(np.array([7.0, 8.0, 9.0])).tolist()
    ([5.0, 1.0, 2.0], [8.0, 9.0])
    """

    is_fixed: ndarray  # (nodes,)
    offsets: ndarray  # g, (nodes,)

    @cached_property
    def free(self) -> ndarray:
        """The node of each unknown."""
        return np.flatnonzero(~self.is_fixed)

    @cached_property
    def fixed(self) -> ndarray:
        return np.flatnonzero(self.is_fixed)

    @property
    def count(self) -> int:
        return len(self.free)

    def expand(self, unknowns: ndarray) -> ndarray:
        """T x, for unknowns (count, ...)."""
        functions = np.zeros((len(self.is_fixed), *unknowns.shape[1:]))
        functions[self.free] = unknowns
        return functions

    def complete(self, unknowns: ndarray) -> ndarray:
        """T x + g"""
        return self.offsets + self.expand(unknowns)

    def unknowns_of(self, values: ndarray) -> ndarray:
        """The x of a function that meets the constraints."""
        return values[self.free]

    def restrict(self, load: ndarray) -> ndarray:
        """Tᵀ b"""
        return load[self.free]

    def reduce(self, matrix: sp.csr_array) -> sp.csr_array:
        """Tᵀ A T"""
        return submatrix(matrix, self.free, self.free)

    def on_first(self, count: int) -> "DofMap":
        """For the first so many nodes alone, which for the vertices is the map of degree 1."""
        return DofMap(self.is_fixed[:count], self.offsets[:count])


def submatrix(matrix: sp.csr_array, rows: ndarray, columns: ndarray) -> sp.csr_array:
    return matrix if matrix.shape == (len(rows), len(columns)) else matrix[rows][:, columns]
