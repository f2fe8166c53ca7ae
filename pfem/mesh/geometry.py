"""The map from reference cells to the mesh. Arrays have cells on their last axis, which keeps numpy's loops long."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy import ndarray

from pfem.mesh.mesh import Mesh
from pfem.mesh.quadrature import cell_rule, facet_rule

# Work on this many numbers at a time stays in cache.
CHUNK_NUMBERS = 120_000


def adjugate(jacobian: ndarray) -> tuple[ndarray, ndarray]:
    """The adjugate and the determinant of matrices (dim, dim, ...)."""
    J = jacobian
    if len(J) == 1:
        return np.ones_like(J), J[0, 0]
    if len(J) == 2:
        result = np.array([[J[1, 1], -J[0, 1]], [-J[1, 0], J[0, 0]]])
    else:
        result = np.empty(J.shape)
        for i, a in np.ndindex(3, 3):
            j, k, b, c = (i + 1) % 3, (i + 2) % 3, (a + 1) % 3, (a + 2) % 3
            result[a, i] = J[j, b] * J[k, c] - J[j, c] * J[k, b]
    return result, np.einsum("a...,a...->...", J[0], result[:, 0])


def _node_weights(mesh: Mesh, local: ndarray) -> ndarray:
    """Exact zeros, and offsets from a node that counts, put a wall's points on it exactly, so that sqrt(x) is real."""
    weights = mesh.kind.shape(mesh.geometry_degree, local)
    return np.where(np.abs(weights) > 1e-14, weights, 0)


@dataclass(frozen=True, eq=False)
class CellPoints:
    """Some cells seen at the same reference points (q, dim). On affine cells, derivatives have q = 1."""

    mesh: Mesh
    cells: ndarray
    local: ndarray

    @cached_property
    def _nodes(self) -> ndarray:
        return np.ascontiguousarray(self.mesh.geometry(self.cells).T)

    @cached_property
    def coordinates(self) -> ndarray:
        """(dim, q, cells)"""
        weights = _node_weights(self.mesh, self.local)
        anchor = self._nodes[:, [weights.any(axis=0).argmax()]]
        return weights @ (self._nodes - anchor) + anchor

    @cached_property
    def _inverse_and_determinant(self) -> tuple[ndarray, ndarray]:
        kind, offsets = self.mesh.kind, self._nodes - self._nodes[:, :1]
        if self.mesh.affine[self.cells].all():
            jacobian = offsets[:, kind.axis_ends, None]
        else:
            jacobian = kind.shape_gradients(self.mesh.geometry_degree, self.local) @ offsets[:, None]
        scaled, determinant = adjugate(jacobian)
        with np.errstate(divide="ignore", invalid="ignore"):
            return scaled / determinant, determinant

    @property
    def inverse(self) -> ndarray:
        """d(local a)/d(x i), as (a, i, q, cells)."""
        return self._inverse_and_determinant[0]

    @property
    def determinant(self) -> ndarray:
        """(q, cells), signed."""
        return self._inverse_and_determinant[1]

    def area_vectors(self, facet: int) -> ndarray:
        """Outward normals (dim, q, cells), as long as the facet is large next to its reference cell."""
        return np.tensordot(self.mesh.kind.facet_normal(facet), self.inverse, 1) * np.abs(self.determinant)


def chunks(mesh: Mesh, width: int, cells: ndarray | None = None) -> Iterator[ndarray]:
    """The cells in pieces sized for `width` numbers a cell, each all affine or all not."""
    cells = np.arange(mesh.n_cells) if cells is None else cells
    size = max(CHUNK_NUMBERS // width, 8)
    affine = mesh.affine[cells]
    for part in (cells[affine], cells[~affine]):
        for start in range(0, len(part), size):
            yield part[start : start + size]


def determinant_order(mesh: Mesh) -> int:
    """The degree of the Jacobian determinant on cells that are not affine."""
    degree = mesh.geometry_degree
    return mesh.dim * (degree - 1) if mesh.kind.is_simplex else mesh.dim * degree - 1


def cell_measures(mesh: Mesh, axisymmetric: bool = False) -> ndarray:
    measures = np.empty(mesh.n_cells)
    for cells in chunks(mesh, 8):
        order = 1 if mesh.affine[cells[0]] else determinant_order(mesh) + axisymmetric * mesh.geometry_degree
        local, weights = cell_rule(mesh.kind, order)
        cell_points = CellPoints(mesh, cells, local)
        density = np.abs(cell_points.determinant) * (2 * np.pi * cell_points.coordinates[0] if axisymmetric else 1)
        measures[cells] = (weights[:, None] * density).sum(axis=0)
    return measures


def side_points(mesh: Mesh, sides: ndarray, order: int) -> Iterator[tuple[ndarray, int, CellPoints, ndarray]]:
    """For each local facet: places in `sides`, the facet, the chart of its quadrature points, and their weights."""
    cells, facets = mesh.split_sides(sides)
    for facet in np.unique(facets).tolist():
        places = np.flatnonzero(facets == facet)
        local, weights = facet_rule(mesh.kind, facet, order)
        yield places, facet, CellPoints(mesh, cells[places], local), weights[:, None]


def side_measures(mesh: Mesh, sides: ndarray, axisymmetric: bool = False) -> ndarray:
    """Each of the two sides of an inner facet gets half, so that sums count it once."""
    measures = np.empty(len(sides))
    for places, facet, cell_points, weights in side_points(mesh, sides, 1 if mesh.affine.all() else 6):
        density = np.linalg.norm(cell_points.area_vectors(facet), axis=0)
        measures[places] = (weights * density * (2 * np.pi * cell_points.coordinates[0] if axisymmetric else 1)).sum(
            axis=0
        )
    return measures * side_shares(mesh, sides)


def side_shares(mesh: Mesh, sides: ndarray) -> ndarray:
    return np.where(np.isin(sides, mesh.exterior, kind="sort"), 1.0, 0.5)


def positions(mesh: Mesh, cells: ndarray, local: ndarray) -> ndarray:
    """Where reference points (cells, ..., dim), different in each cell, lie."""
    weights, nodes = _node_weights(mesh, local), mesh.geometry(cells)
    nodes = np.expand_dims(nodes, tuple(range(1, weights.ndim - 1)))
    anchors = np.take_along_axis(nodes, weights.argmax(axis=-1)[..., None, None], axis=-2)
    return np.einsum("...b,...bi->...i", weights, nodes - anchors) + anchors[..., 0, :]


def side_centres(mesh: Mesh, sides: ndarray) -> ndarray:
    cells, facets = mesh.split_sides(sides)
    return positions(mesh, cells, mesh.kind.vertices[np.array(mesh.kind.facets)].mean(axis=1)[facets])


def cell_centres(mesh: Mesh) -> ndarray:
    centres = np.empty((mesh.n_cells, mesh.dim))
    for cells in chunks(mesh, 8):
        centres[cells] = CellPoints(mesh, cells, mesh.kind.centre[None]).coordinates[:, 0].T
    return centres


def reference_coordinates(mesh: Mesh, cells: ndarray, points: ndarray, guess: ndarray | None = None) -> ndarray:
    """Where points (n, dim) lie in the reference coordinates of cells (n,), by Newton's method."""
    kind, degree = mesh.kind, mesh.geometry_degree
    nodes = mesh.geometry(cells)
    targets, nodes = points - nodes[:, 0], nodes - nodes[:, :1]
    local = np.tile(kind.centre, (len(cells), 1)) if guess is None else guess.copy()
    active = np.arange(len(cells))
    for _ in range(20):
        here, of_active = local[active], nodes[active]
        gaps = targets[active] - np.einsum("nb,nbi->ni", kind.shape(degree, here), of_active)
        scaled, determinant = adjugate(np.einsum("anb,nbi->ian", kind.shape_gradients(degree, here), of_active))
        step = np.einsum("ain,ni->na", scaled, gaps) / np.where(determinant == 0, np.inf, determinant)[:, None]
        # A curved cell's map may fold outside the cell, so the search stays close.
        local[active] = np.clip(here + step, -0.25, 1.25)
        active = active[~mesh.affine[cells[active]] & (np.abs(local[active] - here).max(axis=1) > 1e-9)]
        if not active.size:
            break
    return local
