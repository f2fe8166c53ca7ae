"""Continuous piecewise polynomials on a mesh."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
import scipy.sparse as sp
from numpy import ndarray

from pfem.mesh.geometry import CHUNK_NUMBERS, CellPoints, cell_measures, chunks, inverse_jacobians, positions
from pfem.mesh.links import Link, nearest_rows
from pfem.mesh.locate import LocatedPoints, Locator
from pfem.mesh.mesh import Mesh
from pfem.mesh.pieces import piece_labels
from pfem.mesh.quadrature import cell_rule
from pfem.mesh.refinement_map import RefinementMap
from pfem.mesh.smooth.shape import ShapeLocator
from pfem.parallel import thread_map


class Space:
    """A function is the vector of its values at the nodes, of which the vertices come first."""

    def __init__(self, mesh: Mesh, degree: int) -> None:
        self.mesh, self.degree = mesh, degree
        self.cell_dofs, self.size = mesh.topology.number_nodes(degree)

    def on(self, mesh: Mesh) -> "Space":
        """On the same cells in other places."""
        moved = Space(mesh, 1)
        moved.degree, moved.cell_dofs, moved.size = self.degree, self.cell_dofs, self.size
        return moved

    @property
    def dofs_per_cell(self) -> int:
        return self.cell_dofs.shape[1]

    @cached_property
    def locator(self) -> Locator:
        return ShapeLocator(self.mesh)

    @cached_property
    def pieces(self) -> tuple[int, ndarray]:
        return piece_labels(self.mesh)

    @cached_property
    def measures(self) -> ndarray:
        return cell_measures(self.mesh)

    @cached_property
    def points(self) -> ndarray:
        if self.degree == 1:
            return self.mesh.points
        points = np.empty((self.size, self.mesh.dim))
        for cells in chunks(self.mesh, self.dofs_per_cell):
            points[self.cell_dofs[cells]] = CellPoints(
                self.mesh, cells, self.mesh.kind.nodes(self.degree)
            ).coordinates.T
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
        """The function of degree 1 that has these values at the vertices."""
        if self.degree == 1:
            return values
        kind, result = self.mesh.kind, np.empty(self.size)
        result[self.cell_dofs] = values[self.mesh.cells] @ kind.shape(1, kind.nodes(self.degree)).T
        return result

    def side_nodes(self, sides: ndarray) -> ndarray:
        cells, facets = self.mesh.split_sides(sides)
        return self.cell_dofs[cells[:, None], self.mesh.kind.facet_nodes(self.degree)[facets]]

    def twin_nodes(self, link: Link) -> ndarray:
        """(2, sides, k): the nodes of a link's first sides, each above its twin."""
        mesh, (first, second) = self.mesh, self.mesh.twin_sides[link.name]
        local = mesh.kind.nodes(self.degree)[mesh.kind.facet_nodes(self.degree)]
        here, there = (
            positions(mesh, cells, local[facets]) for cells, facets in map(mesh.split_sides, (first, second))
        )
        places = nearest_rows(here + link.shift, there)
        return np.array([self.side_nodes(first), np.take_along_axis(self.side_nodes(second), places, axis=1)])

    def nodes_across(self, link: Link, sides: ndarray) -> ndarray:
        """For some sides of either face of a link, the twins of their `side_nodes`."""
        pairs, twins = self.twin_nodes(link), self.mesh.twin_sides[link.name]
        back = np.take_along_axis(pairs[0], (self.side_nodes(twins[1])[:, :, None] == pairs[1][:, None]).argmax(2), 1)
        order = np.argsort(twins.ravel())
        return np.concatenate([pairs[1], back])[order[np.searchsorted(twins.ravel(), sides, sorter=order)]]

    def evaluation(self, sites: LocatedPoints) -> sp.csr_array:
        """The matrix that takes a function to its values at the sites."""
        return self._rows(sites.cells, lambda part: self.mesh.kind.shape(self.degree, sites.local[part]))

    def gradients(self, values: ndarray, points: CellPoints) -> ndarray:
        """(dim, q, cells), in the mesh's axes."""
        nodal = values.take(self.cell_dofs[points.cells].T)
        slopes = self.mesh.kind.shape_gradients(self.degree, points.local) @ (nodal - nodal[0])
        return np.einsum("ai...,a...->i...", points.inverse, slopes)

    def derivatives(self, sites: LocatedPoints) -> list[sp.csr_array]:
        """For each of the mesh's axes, the matrix that takes a function to its derivative at the sites."""
        slopes = self.mesh.kind.shape_gradients(self.degree, sites.local)
        weights = np.einsum("ain,anb->inb", inverse_jacobians(self.mesh, sites.cells, sites.local), slopes)
        nodes, starts = self.cell_dofs[sites.cells].ravel(), np.arange(len(sites) + 1) * self.dofs_per_cell
        return [sp.csr_array((rows.ravel(), nodes, starts), (len(sites), self.size)) for rows in weights]

    def _rows(self, cells: ndarray, weights_of: Callable[[slice], ndarray]) -> sp.csr_array:
        """A row for each of these cells. `weights_of` gives (rows, nodes) for a few of them at a time."""
        width = self.dofs_per_cell

        def entries(part: slice) -> tuple[ndarray, ndarray, ndarray]:
            weights = weights_of(part)
            # Exact zeros keep a fixed wall free of its neighbours' uncertainty.
            kept = np.flatnonzero(np.abs(weights) > 1e-13)
            columns = self.cell_dofs.take(cells[part], axis=0).take(kept)
            return weights.take(kept), columns, np.bincount(kept // width, minlength=len(weights))

        size = CHUNK_NUMBERS // width
        parts = thread_map(entries, (slice(start, start + size) for start in range(0, max(len(cells), 1), size)))
        weights, columns, counts = map(np.concatenate, zip(*parts, strict=True))
        starts = np.zeros(len(cells) + 1, dtype=np.int32)
        np.cumsum(counts, out=starts[1:])
        return sp.csr_array((weights, columns, starts), (len(cells), self.size))

    def interpolation(self, coarse: "Space", refinement: RefinementMap | None = None) -> sp.csr_array:
        """The matrix that takes a function of `coarse` to its values at these nodes."""
        (cells, places), kind = self._homes, coarse.mesh.kind
        in_whole_cell = kind.shape(coarse.degree, self.mesh.kind.nodes(self.degree))
        cut = refinement if refinement is not None and len(refinement.corners) else None

        def weights_of(part: slice) -> ndarray:
            weights = in_whole_cell.take(places[part], axis=0)
            if cut is not None and len(rows := np.flatnonzero(cells[part] >= cut.n_whole)):
                weights[rows] = kind.shape(coarse.degree, cut.to_coarse(self.node_sites(part.start + rows)).local)
            return weights

        return coarse._rows(cells if cut is None else cut.parents[cells], weights_of)

    @cached_property
    def _mass_root(self) -> ndarray:
        """R such that |R v|² is the mean square over the reference cell of the polynomial with node values v."""
        local, weights = cell_rule(self.mesh.kind, 2 * self.degree)
        values = self.mesh.kind.shape(self.degree, local) * np.sqrt(weights / weights.sum())[:, None]
        return np.linalg.qr(values).R

    def mean_squares(self, functions: ndarray) -> ndarray:
        """For each cell, the mean over it of the sum of squares of functions (size,) or (size, k)."""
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
        """∫ u φ for each shape function φ, taking each cell's Jacobian as constant."""
        terms = values[self.cell_dofs] @ (self._mass_root.T @ self._mass_root) * self.measures[:, None]
        return np.bincount(self.cell_dofs.ravel(), terms.ravel(), self.size)
