"""Continuous piecewise polynomials on a mesh."""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy import ndarray

from pfem.base.parallel import thread_map
from pfem.base.parallel.cached import cached_property
from pfem.mesh.geometry import CHUNK_NUMBERS, CellPoints, cell_measures, chunks, inverse_jacobians, positions
from pfem.mesh.links import Link, nearest_rows
from pfem.mesh.locate import LocatedPoints, Locator
from pfem.mesh.mesh import Mesh
from pfem.mesh.pieces import Pieces, piece_labels
from pfem.mesh.quadrature import cell_rule
from pfem.mesh.refinement_map import RefinementMap
from pfem.mesh.smooth.shape import locator_for
from pfem.mesh.topology import number_keys


class Space:
    """A function is the vector of its values at the nodes, of which the vertices come first."""

    def __init__(self, mesh: Mesh, degree: int) -> None:
        self.mesh, self.degree = mesh, degree
        self.cell_dofs, self.size = mesh.topology.number_nodes(degree)

    def on(self, mesh: Mesh) -> "Space":
        """Return the space on the same cells in other places."""
        moved = Space(mesh, 1)
        moved.degree, moved.cell_dofs, moved.size = self.degree, self.cell_dofs, self.size
        return moved

    def following(self, mesh: Mesh) -> "Space":
        """Return the space on a mesh that may have moved, or itself if that has not."""
        return self if mesh.placement is self.mesh.placement else self.on(mesh)

    @property
    def dofs_per_cell(self) -> int:
        return self.cell_dofs.shape[1]

    @cached_property
    def _locators(self) -> dict[int, Locator]:
        return {}

    def locator_of(self, field: int) -> Locator:
        return self._locators.get(field) or self._locators.setdefault(field, locator_for(self.mesh, field))

    @property
    def locator(self) -> Locator:
        """The locator of the main field."""
        return self.locator_of(0)

    @cached_property
    def node_fields(self) -> ndarray:
        """The number of each node's field."""
        fields = np.zeros(self.size, dtype=np.int8)
        if self.mesh.is_stacked:
            fields[self.cell_dofs] = self.mesh.cell_fields[:, None]
        return fields

    def twin_dofs(self, cells: ndarray, field: str) -> ndarray:
        """Return the nodes (cells, nodes) of a field's copies of these cells. With no name, those are their own."""
        return self.cell_dofs[self.mesh.twins_in(field, cells) if field else cells]

    def field_dofs(self, cells: ndarray) -> ndarray:
        """Return the nodes of each cell, followed by those of its copy in each field if there are several."""
        names = ["", *(self.mesh.fields if self.mesh.is_stacked else ())]
        return np.hstack([self.twin_dofs(cells, name) for name in names])

    def by_field(self, values: ndarray, reduction: Callable[[ndarray], Any]) -> ndarray:
        """Reduce the values of each field to one number, such as their range, as (fields,)."""
        if not self.mesh.is_stacked:
            return np.array([reduction(values)])
        return np.array([reduction(values[self.node_fields == field]) for field in range(len(self.mesh.fields))])

    def at_nodes(self, of_fields: ndarray) -> Any:
        """Give each node the number of its field. With one field, that stays one number."""
        return of_fields[self.node_fields] if self.mesh.is_stacked else float(of_fields[0])

    @cached_property
    def pieces(self) -> Pieces:
        return piece_labels(self.mesh)

    @cached_property
    def measures(self) -> ndarray:
        return cell_measures(self.mesh)

    @cached_property
    def points(self) -> ndarray:
        if self.degree == 1:
            return self.mesh.points
        points = np.empty((self.size, self.mesh.dim))
        local = self.mesh.kind.nodes(self.degree)
        for cells in chunks(self.mesh, self.dofs_per_cell * self.mesh.dim):
            nodes = self.cell_dofs.take(cells, axis=0).T.astype(np.intp, order="C")
            for column, values in zip(points.T, CellPoints(self.mesh, cells, local).coordinates, strict=True):
                column[nodes] = values
        return points

    @cached_property
    def _homes(self) -> tuple[ndarray, ndarray]:
        """For each node, one cell that has it, and its place there."""
        flat = np.empty(self.size, dtype=np.int32)
        flat[self.cell_dofs.ravel()] = np.arange(self.cell_dofs.size, dtype=np.int32)
        return np.divmod(flat, np.int32(self.dofs_per_cell))

    def node_sites(self, nodes: ndarray | slice = slice(None)) -> LocatedPoints:
        cells, places = self._homes
        return LocatedPoints(cells[nodes], self.mesh.kind.nodes(self.degree).take(places[nodes], axis=0))

    def from_vertices(self, values: ndarray) -> ndarray:
        """Return the function of degree 1 that has these values at the vertices."""
        return values if self.degree == 1 else self.linear_embedding @ values

    @cached_property
    def linear_embedding(self) -> sp.csr_array:
        """The matrix that takes values at the vertices to the function of degree 1 that has them."""
        return self.interpolation(Space(self.mesh, 1))

    def side_nodes(self, sides: ndarray) -> ndarray:
        cells, facets = self.mesh.split_sides(sides)
        return self.cell_dofs[cells[:, None], self.mesh.kind.facet_nodes(self.degree)[facets]]

    def twin_nodes(self, link: Link) -> ndarray:
        """Return the nodes (2, sides, k) of a link's first sides, each above its twin."""
        mesh, (first, second) = self.mesh, self.mesh.twin_sides[link.name]
        local = mesh.kind.nodes(self.degree)[mesh.kind.facet_nodes(self.degree)]
        here, there = (
            positions(mesh, cells, local[facets]) for cells, facets in map(mesh.split_sides, (first, second))
        )
        places = nearest_rows(here + link.shift, there)
        return np.array([self.side_nodes(first), np.take_along_axis(self.side_nodes(second), places, axis=1)])

    def nodes_across(self, link: Link, sides: ndarray) -> ndarray:
        """Return the twins of the `side_nodes` of some sides of either face of a link."""
        pairs, twins = self.twin_nodes(link), self.mesh.twin_sides[link.name]
        back = np.take_along_axis(pairs[0], (self.side_nodes(twins[1])[:, :, None] == pairs[1][:, None]).argmax(2), 1)
        order = np.argsort(twins.ravel())
        return np.concatenate([pairs[1], back])[order[np.searchsorted(twins.ravel(), sides, sorter=order)]]

    @cached_property
    def _across(self) -> dict[str, tuple[ndarray, ndarray]]:
        return {}

    def dofs_across(self, link: Link, points: CellPoints) -> ndarray:
        """Return the nodes of the cells at a face of a link, with those on it replaced by their twins."""
        if link.name not in self._across:
            sides = np.sort(self.mesh.twin_sides[link.name].ravel())
            self._across[link.name] = sides, self.nodes_across(link, sides)
        (sides, twins), dofs, kind = self._across[link.name], self.cell_dofs[points.cells], self.mesh.kind
        rows = np.searchsorted(sides, points.cells * len(kind.facets) + (points.facet or 0))
        dofs[:, kind.facet_nodes(self.degree)[points.facet]] = twins[rows]
        return dofs

    def evaluation(self, sites: LocatedPoints) -> sp.csr_array:
        """Return the matrix that takes a function to its values at the sites."""
        return self._in_cells(self._shapes(sites.local), sites.cells)

    def gradients(self, values: ndarray, points: CellPoints) -> ndarray:
        """Return the gradients (dim, q, cells) in the mesh's axes."""
        slopes = points.slopes(self.degree, values.take(self.cell_dofs[points.cells].T))
        return np.einsum("ai...,a...->i...", points.inverse, slopes)

    def derivatives(self, sites: LocatedPoints) -> list[sp.csr_array]:
        """Return, for each of the mesh's axes, the matrix that takes a function to its derivative at the sites."""
        slopes = self.mesh.kind.shape_gradients(self.degree, sites.local)
        weights = np.einsum("ain,anb->inb", inverse_jacobians(self.mesh, sites.cells, sites.local), slopes)
        nodes, starts = self.cell_dofs[sites.cells].ravel(), np.arange(len(sites) + 1) * self.dofs_per_cell
        return [sp.csr_array((rows.ravel(), nodes, starts), (len(sites), self.size)) for rows in weights]

    def _shapes(self, local: ndarray) -> sp.csr_array:
        """Return the shape functions (points, nodes of a cell) at reference points (points, dim)."""
        width = self.dofs_per_cell

        def entries(start: int) -> tuple[ndarray, ndarray, ndarray]:
            weights = self.mesh.kind.shape(self.degree, local[start : start + size])
            # Exact zeros keep a fixed wall free of its neighbours' uncertainty.
            kept = np.flatnonzero(np.abs(weights) > 1e-13)
            rows = kept // width
            return weights.take(kept), (kept - rows * width).astype(np.int32), np.bincount(rows, minlength=len(weights))

        size = CHUNK_NUMBERS // width
        parts = thread_map(entries, range(0, max(len(local), 1), size))
        weights, places, counts = map(np.concatenate, zip(*parts, strict=True))
        starts = np.zeros(len(local) + 1, dtype=np.int32)
        np.cumsum(counts, out=starts[1:])
        return sp.csr_array((weights, places, starts), (len(local), width))

    def _in_cells(self, shapes: sp.csr_array, cells: ndarray) -> sp.csr_array:
        """Move each row of `_shapes`, moved to the nodes of its cell."""
        places = np.repeat(cells.astype(np.intp) * self.dofs_per_cell, np.diff(shapes.indptr))
        places += shapes.indices
        return sp.csr_array((shapes.data, self.cell_dofs.take(places), shapes.indptr), (len(cells), self.size))

    def interpolation(self, coarse: "Space", refinement: RefinementMap | None = None) -> sp.csr_array:
        """Return the matrix that takes a function of `coarse` to its values at these nodes."""
        (cells, rows), local = self._homes, self.mesh.kind.nodes(self.degree)
        if refinement is not None and len(refinement.corners):
            # Cells are cut in few ways, so the shape functions are needed at few points.
            cut, rows = np.flatnonzero(cells >= refinement.n_whole), rows.copy()
            sites = number_keys(refinement.patterns[cells[cut] - refinement.n_whole] * len(local) + rows[cut])
            rows[cut], cells = len(local) + sites.ids, refinement.parents[cells]
            local = np.concatenate([local, refinement.to_coarse(self.node_sites(cut[sites.first])).local])
        return coarse._in_cells(coarse._shapes(local)[rows], cells)

    def injection(self, fine: "Space", refinement: RefinementMap) -> sp.csr_array:
        """Return the matrix that takes a function of `fine`, on a refined mesh, to its values at these nodes."""
        same, local = np.full(self.mesh.n_cells, -1), self.mesh.kind.nodes(self.degree)
        same[refinement.parents[: refinement.n_whole]] = np.arange(refinement.n_whole)
        homes, places = self._homes
        cells, rows = same[homes], places.copy()
        sites = refinement.to_fine(self.node_sites(cut := np.flatnonzero(cells < 0)))
        rows[cut], cells[cut] = len(local) + np.arange(len(cut)), sites.cells
        return fine._in_cells(fine._shapes(np.concatenate([local, sites.local]))[rows], cells)

    @cached_property
    def _mass_root(self) -> ndarray:
        """R such that |R v|² is the mean square over the reference cell of the polynomial with node values v."""
        local, weights = cell_rule(self.mesh.kind, 2 * self.degree)
        values = self.mesh.kind.shape(self.degree, local) * np.sqrt(weights / weights.sum())[:, None]
        return np.linalg.qr(values).R

    def mean_squares(self, functions: ndarray) -> ndarray:
        """Return, for each cell, the mean over it of the sum of squares of functions (size,) or (size, k)."""
        columns = [np.ascontiguousarray(column) for column in functions.reshape(self.size, -1).T]
        result, root = np.zeros(self.mesh.n_cells), self._mass_root

        def add(start: int) -> None:
            nodes = self.cell_dofs[start : start + 16384].T.astype(np.intp, order="C")
            for column in columns:
                scaled = root @ column.take(nodes)
                result[start : start + 16384] += np.einsum("qn,qn->n", scaled, scaled)

        thread_map(add, range(0, self.mesh.n_cells, 16384))
        return result

    def moments(self, values: ndarray) -> ndarray:
        """Return ∫ u φ for each shape function φ, taking each cell's Jacobian as constant."""
        terms = values[self.cell_dofs] @ (self._mass_root.T @ self._mass_root) * self.measures[:, None]
        return np.bincount(self.cell_dofs.ravel(), terms.ravel(), self.size)
