"""The same equations as `System`, applied cell by cell without a matrix, for spaces too rich to assemble."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.sparse as sp
from numpy import ndarray

from pfem.fem.assembly import assemble_load
from pfem.fem.boundary import Surface
from pfem.fem.space import Space
from pfem.fem.triplets import Triplets, merged
from pfem.mesh.geometry import CellPoints, adjugate, chunks
from pfem.mesh.quadrature import cell_rule
from pfem.model.model import Model
from pfem.parallel import thread_map

_LANES = 2  # fixed, so that sums are taken in one order on every machine


@dataclass(frozen=True, eq=False)
class _Block:
    """Cells with one quadrature rule. The form is Σ_q density · ∇̂uᵀ metric ∇̂v + mass · u v, in reference gradients."""

    cells: ndarray
    nodes: ndarray  # (width, cells)
    local: ndarray
    gradients: ndarray  # (dim, q, width)
    shapes: ndarray  # (q, width)
    metric: ndarray  # (dim, dim, 1 or q, cells)
    density: ndarray  # (q, 1 or cells)
    mass: ndarray | None  # (q, cells)

    def subset(self, places: ndarray) -> "_Block":
        density = self.density if self.density.shape[1] == 1 else self.density[:, places]
        mass = None if self.mass is None else self.mass[:, places]
        tables = self.local, self.gradients, self.shapes
        return _Block(self.cells[places], self.nodes[:, places], *tables, self.metric[..., places], density, mass)

    def multiply(self, values: ndarray) -> ndarray:
        """The cell matrices times values (width, cells)."""
        dim, q, width = self.gradients.shape
        slopes = (self.gradients.reshape(-1, width) @ values).reshape(dim, q, -1)
        fluxes = np.einsum("ab...,b...->a...", self.metric, slopes)
        if self.density.shape[1] == 1:
            tests = self.gradients * self.density
        else:
            tests, fluxes = self.gradients, fluxes * self.density
        result = tests.reshape(-1, width).T @ fluxes.reshape(dim * q, -1)
        return result if self.mass is None else result + self.shapes.T @ (self.mass * (self.shapes @ values))

    def entries(self, gradients: ndarray, shapes: ndarray, rows: ndarray, columns: ndarray) -> ndarray:
        """These entries (entries, cells) of the cell matrices, for the shape functions given."""
        pairs = gradients[:, None, :, rows] * gradients[None, :, :, columns]
        if self.metric.shape[2] == 1 and self.density.shape[1] == 1:
            result = np.tensordot((pairs * self.density).sum(axis=2), self.metric[:, :, 0], ((0, 1), (0, 1)))
        else:
            result = np.tensordot(pairs, self.metric * self.density, ((0, 1, 2), (0, 1, 2)))
        return result if self.mass is None else result + (shapes[:, rows] * shapes[:, columns]).T @ self.mass


class Kernel:
    def __init__(self, model: Model, space: Space) -> None:
        self.model, self.space = model, space
        self.blocks = thread_map(self._block, chunks(model.mesh, 2 * space.dofs_per_cell))

    @cached_property
    def surface(self) -> Surface:
        return Surface(self.model, self.space, matching_means=True)

    @cached_property
    def load(self) -> ndarray:
        return self.surface.load + assemble_load(self.model, self.space)

    def _block(self, cells: ndarray) -> _Block:
        model, kind, degree = self.model, self.model.mesh.kind, self.space.degree
        local, weights = cell_rule(kind, model.matrix_order(degree, model.mesh.affine[cells[0]]))
        cell_points = CellPoints(model.mesh, cells, local)
        volume, conductivity, inverse = (
            np.abs(cell_points.determinant),
            model.conductivity.at(cell_points),
            cell_points.inverse,
        )
        density = weights[:, None] * model.revolution(cell_points)
        mass = None if model.reaction.is_zero else model.reaction.at(cell_points) * volume * density
        if model.conductivity.is_tensor:
            metric = np.einsum("ai...,ij...,bj...->ab...", inverse, conductivity, inverse) * volume
        elif model.conductivity.varies:
            metric, density = np.einsum("ai...,bi...->ab...", inverse, inverse) * volume, density * conductivity
        else:
            metric = np.einsum("ai...,bi...->ab...", inverse, inverse) * (volume * conductivity)
        nodes = self.space.cell_dofs[cells].T.astype(np.intp, order="C")
        tables = np.ascontiguousarray(kind.shape_gradients(degree, local)), kind.shape(degree, local)
        return _Block(cells, nodes, local, *tables, metric, density, mass)

    def apply(self, values: ndarray) -> ndarray:
        def lane(blocks: list[_Block]) -> ndarray:
            total = np.zeros(self.space.size)
            for block in blocks:
                np.add.at(total, block.nodes.ravel(), block.multiply(values.take(block.nodes)).ravel())
            return total

        size = -(-len(self.blocks) // _LANES)
        result, *others = thread_map(lane, (self.blocks[i : i + size] for i in range(0, len(self.blocks), size)))
        for other in others:
            result += other
        if self.surface.matrix.nnz:
            result += self.surface.matrix @ values
        return result

    def cell_products(self, u: ndarray, others: list[ndarray]) -> ndarray:
        """The energy product of a function with each of some others, as (others, cells)."""
        products = np.empty((len(others), self.model.mesh.n_cells))

        def fill(block: _Block) -> None:
            own = u.take(block.nodes)
            image = block.multiply(own)
            for row, v in zip(products, others, strict=True):
                row[block.cells] = np.einsum("bn,bn->n", image, own if v is u else v.take(block.nodes))

        thread_map(fill, self.blocks)
        return products

    def top_energies(self, u: ndarray) -> ndarray:
        """For each cell, the energy of what interpolation at one degree less would lose there."""
        kind, degree, energies = self.model.mesh.kind, self.space.degree, np.empty(self.model.mesh.n_cells)
        lost = np.eye(self.space.dofs_per_cell) - kind.shape(degree - 1, kind.nodes(degree)) @ kind.shape(
            degree, kind.nodes(degree - 1)
        )

        def fill(block: _Block) -> None:
            top = lost @ u.take(block.nodes)
            energies[block.cells] = np.einsum("bn,bn->n", block.multiply(top), top)

        thread_map(fill, self.blocks)
        return energies

    @cached_property
    def diagonal(self) -> ndarray:
        result, each = self.surface.matrix.diagonal(), np.arange(self.space.dofs_per_cell)
        for block in self.blocks:
            np.add.at(result, block.nodes.ravel(), block.entries(block.gradients, block.shapes, each, each).ravel())
        return result

    def stretches(self) -> ndarray:
        """For each cell, about half its length over its thickness, once the material is made isotropic."""
        ratios = np.empty(self.model.mesh.n_cells)

        def fill(block: _Block) -> None:
            metric = block.metric[:, :, 0] / np.trace(block.metric[:, :, 0])
            scaled, determinant = adjugate(metric)
            ratios[block.cells] = np.sqrt(np.trace(scaled) / determinant.clip(min=1e-300)) / len(metric)

        thread_map(fill, self.blocks)
        return ratios

    def cell_matrix(self, space: Space, scales: ndarray) -> sp.csr_array:
        """The cell terms, each times its scale, assembled on this space or one of lower degree on the same mesh."""
        kind, triplets = self.model.mesh.kind, Triplets()
        rows, columns = np.indices((space.dofs_per_cell, space.dofs_per_cell)).reshape(2, -1)

        def entries(block: _Block) -> tuple[ndarray, ndarray, ndarray]:
            places = np.flatnonzero(scales[block.cells])
            own = block if places.size == block.cells.size else block.subset(places)
            tables = kind.shape_gradients(space.degree, own.local), kind.shape(space.degree, own.local)
            nodes = space.cell_dofs[own.cells].T
            return merged(nodes[rows], nodes[columns], own.entries(*tables, rows, columns) * scales[own.cells])

        for part in thread_map(entries, (block for block in self.blocks if scales[block.cells].any())):
            triplets.add(*part)
        return triplets.summed(space.size, space.size)
