"""The linear system that is solved for the mean."""

from functools import cached_property
from typing import Protocol

import numpy as np
import scipy.sparse as sp
from numpy import ndarray

from pfem.fem.assembly import assemble_load, assemble_matrix
from pfem.fem.boundary import Surface
from pfem.fem.space import Space
from pfem.model.model import Model


class Equations(Protocol):
    """A u = b over all nodes, however A is held. The rows of fixed nodes are not imposed: they give the flows."""

    model: Model
    space: Space

    @property
    def surface(self) -> Surface: ...

    @property
    def load(self) -> ndarray: ...

    def apply(self, values: ndarray) -> ndarray: ...


class System:
    def __init__(
        self, model: Model, space: Space, cell_matrix: sp.csr_array | None = None, source_load: ndarray | None = None
    ) -> None:
        """The last two are what `assemble_matrix` and `assemble_load` would give, where that is already known."""
        self.model, self.space = model, space
        self.surface = Surface(model, space)
        self.source_load = assemble_load(model, space) if source_load is None else source_load
        self.load = self.source_load + self.surface.load
        self.matrix = assemble_matrix(model, space) if cell_matrix is None else cell_matrix
        if self.surface.matrix.nnz:
            self.matrix = self.matrix + self.surface.matrix

    def apply(self, values: ndarray) -> ndarray:
        return self.matrix @ values

    @property
    def free(self) -> ndarray:
        return self.surface.free

    @cached_property
    def A(self) -> sp.csr_array:
        return restrict(self.matrix, self.free, self.free)

    @cached_property
    def b(self) -> ndarray:
        return (self.load - self.matrix @ self.surface.values)[self.free]

    def expand(self, unknowns: ndarray) -> ndarray:
        """Unknowns (free, ...) as functions that are zero at the fixed nodes."""
        functions = np.zeros((self.space.size, *unknowns.shape[1:]))
        functions[self.free] = unknowns
        return functions

    def linear_embedding(self) -> sp.csr_array | None:
        """The degree 1 unknowns inside those of degree 2: the first coarsening for multigrid."""
        free_vertices = self.free[self.free < len(self.model.mesh.points)]
        if self.space.degree == 1 or not len(free_vertices):
            return None
        return restrict(self.space.interpolation(Space(self.model.mesh, 1)), self.free, free_vertices)


def count_unknowns(model: Model, space: Space) -> int:
    return space.size - len(np.unique(space.side_nodes(model.sides_with("value"))))


def restrict(matrix: sp.csr_array, rows: ndarray, columns: ndarray) -> sp.csr_array:
    return matrix if matrix.shape == (len(rows), len(columns)) else matrix[rows][:, columns]
