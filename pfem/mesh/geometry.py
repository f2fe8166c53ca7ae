"""The map from reference cells to the mesh. Arrays have cells on their last axis, which keeps numpy's loops long."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import prod
from typing import NamedTuple

import numpy as np
from numpy import ndarray

from pfem.base.parallel import thread_map
from pfem.base.parallel.cached import cached_property
from pfem.mesh.cells import CellType
from pfem.mesh.mesh import Mesh
from pfem.mesh.quadrature import cell_rule, facet_rule
from pfem.mesh.topology import is_among, number_rows

# Work on this many numbers at a time stays in cache. With fewer, threads spend their time waiting for the interpreter.
CHUNK_NUMBERS = 300_000
# Cells of a high degree follow a smooth shape, so the terms of their determinants die away by about this degree.
_HIGHEST_ORDER = {1: 9, 2: 9, 3: 6}
_WORTH_A_MATRIX = 3  # pieces that are cut alike
_NEAR_NODE = 0.95  # of the way from the centre, since the map may be singular at a vertex


class Adjugate(NamedTuple):
    matrix: ndarray
    determinant: ndarray


def adjugate(jacobian: ndarray) -> Adjugate:
    """Return the adjugate and the determinant of matrices (dim, dim, ...)."""
    result = _cofactors(jacobian, len(jacobian))
    return Adjugate(result, np.einsum("a...,a...->...", jacobian[0], result[:, 0]))


def _cofactors(J: ndarray, columns: int) -> ndarray:
    """Return the first columns of the adjugate. One is enough for the determinant."""
    if len(J) == 1:
        return np.ones_like(J)
    if len(J) == 2:
        return np.array([[J[1, 1], -J[0, 1]][:columns], [-J[1, 0], J[0, 0]][:columns]])
    result = np.empty((3, columns, *J.shape[2:]))
    for i, a in np.ndindex(columns, 3):
        j, k, b, c = (i + 1) % 3, (i + 2) % 3, (a + 1) % 3, (a + 2) % 3
        np.multiply(J[j, b], J[k, c], out=result[a, i, ...])
        result[a, i] -= J[j, c] * J[k, b]
    return result


def _node_weights(kind: CellType, degree: int, local: ndarray) -> ndarray:
    """Return weights with exact zeros, which put a wall's points exactly on it, so that sqrt(x) is real."""
    weights = kind.shape(degree, local)
    weights[np.abs(weights) <= 1e-14 * degree] = 0
    return weights


def _defining_nodes(mesh: Mesh, cells: ndarray) -> tuple[int, ndarray]:
    """Return a degree and its nodes (cells, nodes, dim). Straight cells need only their vertices."""
    if mesh.curved_nodes is None or mesh.affine[cells].all():
        return 1, mesh.points.take(mesh.cells[cells], axis=0)
    return mesh.geometry_degree, mesh.curved_nodes[cells]


def _batches(mesh: Mesh, cells: ndarray, points_each: int) -> Iterator[ndarray | slice]:
    """Yield places in `cells`, with the curved ones apart and few enough for their shape functions to stay in cache."""
    if mesh.curved_nodes is None:
        yield slice(None)
        return
    affine = mesh.affine[cells]
    yield np.flatnonzero(affine)
    curved, size = np.flatnonzero(~affine), max(CHUNK_NUMBERS // max(points_each * mesh.curved_nodes.shape[1], 1), 1)
    yield from (curved[start : start + size] for start in range(0, len(curved), size))


@dataclass(frozen=True, eq=False)
class CellPoints:
    """Some cells seen at reference points: the same (q, dim), or their own (q, cells, dim).

    On affine cells, derivatives have q = 1.
    """

    mesh: Mesh
    cells: ndarray
    local: ndarray
    facet: int | None = None  # the one that they lie on in each cell, if they stand for a wall

    def only(self, places: ndarray | slice) -> "CellPoints":
        local = self.local if self.local.ndim == 2 else self.local[:, places]
        return CellPoints(self.mesh, self.cells[places], local, self.facet)

    def in_twins(self, cells: ndarray) -> "CellPoints":
        """Return the same points in other cells that have the same shapes, whose geometry is not worked out again."""
        twins = CellPoints(self.mesh, cells, self.local, self.facet)
        vars(twins).update({name: vars(self)[name] for name in ("inverse", "coordinates") if name in vars(self)})
        return twins

    def _combined(self, tables: ndarray, nodal: ndarray) -> ndarray:
        """Sum tables (..., points, nodes) of shape functions, times values (..., nodes, cells) at the nodes."""
        return tables @ nodal if self.local.ndim == 2 else np.einsum("...qnb,...bn->...qn", tables, nodal)

    def interpolate(self, degree: int, nodal: ndarray) -> ndarray:
        """Return the values (q, cells) of the polynomials that have these values (nodes, cells)."""
        if self.local.ndim == 3:
            return self.mesh.kind.in_cells(degree, self.local, nodal)
        return self.mesh.kind.shape(degree, self.local) @ nodal

    def slopes(self, degree: int, nodal: ndarray) -> ndarray:
        """Return their gradients (dim, q, cells) on the reference cell."""
        if self.local.ndim == 3:
            return self.mesh.kind.in_cells(degree, self.local, nodal - nodal[0], is_gradient=True)
        return self.mesh.kind.shape_gradients(degree, self.local) @ (nodal - nodal[0])

    def moments(self, degree: int, weights: ndarray, is_gradient: bool = False) -> ndarray:
        """Return the weighted sums (cells, nodes) of the shape functions, or of their reference gradients."""
        kind = self.mesh.kind
        if self.local.ndim == 3:
            return kind.moments(degree, self.local, weights, is_gradient)
        table = (kind.shape_gradients if is_gradient else kind.shape)(degree, self.local)
        return np.asarray(weights.reshape(-1, len(self.cells)).T @ table.reshape(-1, table.shape[-1]))

    @property
    def _local_by_cell(self) -> ndarray:
        return self.local[None] if self.local.ndim == 2 else self.local.swapaxes(0, 1)

    def shapes_by_cell(self, degree: int) -> ndarray:
        """Return the shape functions, as (cells or 1, q, nodes)."""
        return self.mesh.kind.shape(degree, self._local_by_cell)

    def gradients_by_cell(self, degree: int) -> ndarray:
        """Return their gradients on the reference cell, as (dim, cells or 1, q, nodes)."""
        return self.mesh.kind.shape_gradients(degree, self._local_by_cell)

    @cached_property
    def _is_affine(self) -> bool:
        return bool(self.mesh.affine.take(self.cells).all())

    @cached_property
    def _degree_and_nodes(self) -> tuple[int, ndarray]:
        degree, nodes = _defining_nodes(self.mesh, self.cells)
        return degree, np.ascontiguousarray(nodes.T)

    @cached_property
    def coordinates(self) -> ndarray:
        """The points' coordinates, as (dim, q, cells)."""
        degree, nodes = self._degree_and_nodes
        weights = _node_weights(self.mesh.kind, degree, self.local)
        anchor = nodes[:, [int(weights.any(axis=0).argmax()) if self.local.ndim == 2 else 0]]
        return self._combined(weights, nodes - anchor) + anchor

    @cached_property
    def _jacobian(self) -> ndarray:
        """d(x i)/d(local a), as (i, a, q, cells)."""
        mesh, kind = self.mesh, self.mesh.kind
        if self._is_affine:
            vertices = mesh.cells.take(self.cells, axis=0).T[[0, *kind.axis_ends]]
            ends = np.moveaxis(mesh.points.take(vertices, axis=0), -1, 0)
            return np.subtract(ends[:, 1:], ends[:, :1], order="C")[:, :, None]
        degree, nodes = self._degree_and_nodes
        return self._combined(kind.shape_gradients(degree, self.local), (nodes - nodes[:, :1])[:, None])

    @cached_property
    def inverse(self) -> ndarray:
        """d(local a)/d(x i), as (a, i, q, cells)."""
        scaled = _cofactors(self._jacobian, self.mesh.kind.dim)
        with np.errstate(divide="ignore", invalid="ignore"):
            scaled /= self.determinant
        return scaled

    @cached_property
    def determinant(self) -> ndarray:
        """The signed determinant of the Jacobian, as (q, cells)."""
        known = self.mesh.placement.determinants
        if not np.isnan(found := known.take(self.cells)[None]).any():
            return found
        found = np.einsum("a...,a...->...", self._jacobian[0], _cofactors(self._jacobian, 1)[:, 0])
        if self._is_affine:
            known[self.cells] = found[0]
        return found

    def area_vectors(self, facet: int) -> ndarray:
        """Return outward normals (dim, q, cells), as long as the facet is large next to its reference cell."""
        mesh, sizes = self.mesh, np.abs(self.determinant)
        if mesh.stretches is not None:
            sizes = sizes * (1 + mesh.stretches[self.cells * len(mesh.kind.facets) + facet])
        return np.tensordot(mesh.kind.facet_normal(facet), self.inverse, 1) * sizes


def crossing_times(points: CellPoints, velocity: ndarray) -> ndarray:
    """Return the length of each cell along the velocity, over its speed, as (q, cells). It is infinite at rest."""
    kind = points.mesh.kind
    in_cell = np.einsum("ai...,i...->a...", points.inverse, velocity)
    rates = np.abs(np.tensordot(kind.shape_gradients(1, kind.centre), in_cell, (0, 0))).sum(axis=0)
    return 2 / rates.clip(min=1e-150)


def chunks(mesh: Mesh, width: int, cells: ndarray | None = None) -> Iterator[ndarray]:
    """Yield the cells in pieces sized for `width` numbers a cell, each all affine or all not."""
    cells = np.arange(mesh.n_cells) if cells is None else cells
    size = max(CHUNK_NUMBERS // width, 8)
    affine = mesh.affine.take(cells)
    for part in (cells,) if affine.all() else (cells[affine], cells[~affine]):
        if len(part) > size:
            yield from np.array_split(part, 2 * -(-len(part) // (2 * size)))  # two threads then get equal shares
        elif len(part):
            yield part


def determinant_order(mesh: Mesh) -> int:
    """Return the degree of the Jacobian determinant on cells that are not affine, or as much of it as shows."""
    degree = mesh.geometry_degree
    return min(mesh.dim * (degree - 1), _HIGHEST_ORDER[mesh.dim]) if mesh.kind.is_simplex else mesh.dim * degree - 1


def cell_measures(mesh: Mesh, axisymmetric: bool = False) -> ndarray:
    measures = np.empty(mesh.n_cells)
    curved_order = determinant_order(mesh) + axisymmetric * min(mesh.geometry_degree, 4)

    def fill(cells: ndarray) -> None:
        local, weights = cell_rule(mesh.kind, 1 if mesh.affine[cells[0]] else curved_order)
        cell_points = CellPoints(mesh, cells, local)
        density = np.abs(cell_points.determinant) * (2 * np.pi * cell_points.coordinates[0] if axisymmetric else 1)
        measures[cells] = (weights[:, None] * density).sum(axis=0)

    thread_map(fill, chunks(mesh, 8 if mesh.curved_nodes is None else 64))
    return measures


def side_points(mesh: Mesh, sides: ndarray, order: int) -> Iterator[tuple[ndarray, int, CellPoints, ndarray]]:
    """Yield places in `sides`, their local facet, the chart of its quadrature points, and their weights."""
    cells, facets = mesh.split_sides(sides)
    for facet in np.unique(facets).tolist():
        places = np.flatnonzero(facets == facet)
        local, weights = facet_rule(mesh.kind, facet, order)
        yield places, facet, CellPoints(mesh, cells[places], local, facet), weights[:, None]


def side_measures(mesh: Mesh, sides: ndarray, axisymmetric: bool = False) -> ndarray:
    """Return the sides' measures. Each of the two at an inner facet gets half, so that sums count it once."""
    measures, order = np.empty(len(sides)), 1 if mesh.affine.all() else max(6, 2 * mesh.geometry_degree)
    for places, facet, cell_points, weights in side_points(mesh, sides, order):
        density = np.linalg.norm(cell_points.area_vectors(facet), axis=0)
        measures[places] = (weights * density * (2 * np.pi * cell_points.coordinates[0] if axisymmetric else 1)).sum(
            axis=0
        )
    return measures * side_shares(mesh, sides)


def side_shares(mesh: Mesh, sides: ndarray) -> ndarray:
    return np.where(is_among(sides, mesh.exterior), 1.0, 0.5)


def positions(mesh: Mesh, cells: ndarray, local: ndarray) -> ndarray:
    """Return where reference points (cells, ..., dim), different in each cell, lie."""
    result = np.empty(local.shape)
    for batch in _batches(mesh, cells, prod(local.shape[1:-1])):
        degree, nodes = _defining_nodes(mesh, cells[batch])
        weights = _node_weights(mesh.kind, degree, local[batch])
        nodes = np.expand_dims(nodes, tuple(range(1, weights.ndim - 1)))
        anchors = np.take_along_axis(nodes, weights.argmax(axis=-1)[..., None, None], axis=-2)
        result[batch] = np.einsum("...b,...bi->...i", weights, nodes - anchors) + anchors[..., 0, :]
    return result


def piece_nodes(mesh: Mesh, parents: ndarray, corners: ndarray, lattice: ndarray) -> ndarray:
    """Return where the nodes (pieces, nodes, dim) of pieces of cells lie.

    `corners` (pieces, vertices, dim) are in the reference coordinates of the parents, and `lattice` (nodes, vertices)
    places the nodes between them. Refinement cuts most cells in a few ways, and each way is one matrix.
    """
    if mesh.curved_nodes is None:
        return positions(mesh, parents, lattice @ corners)
    result = np.empty((len(parents), len(lattice), mesh.dim))
    straight, curved = np.flatnonzero(mesh.affine[parents]), np.flatnonzero(~mesh.affine[parents])
    ends = positions(mesh, parents[straight], corners[straight])
    result[straight] = _between(lattice, ends)
    ways = number_rows(corners[curved].reshape(len(curved), corners[0].size))
    is_rare = np.bincount(ways)[ways] < _WORTH_A_MATRIX
    result[curved[is_rare]] = positions(mesh, parents[curved[is_rare]], lattice @ corners[curved[is_rare]])
    for way in np.unique(ways[~is_rare]):
        pieces = curved[ways == way]
        weights = _node_weights(mesh.kind, mesh.geometry_degree, lattice @ corners[pieces[0]])
        result[pieces] = _between(weights, mesh.curved_nodes[parents[pieces]])
    return result


def _between(weights: ndarray, nodes: ndarray) -> ndarray:
    """Return `weights @ nodes`, exactly on a wall along the axes if all the nodes that count are on it."""
    count, each, dim = nodes.shape
    by_node, anchors = np.ascontiguousarray(nodes.swapaxes(0, 1)).reshape(each, count * dim), weights.argmax(axis=1)
    offsets = by_node - by_node[0]
    shifts = (weights - np.eye(each)[anchors]) @ offsets
    shifts *= np.abs(shifts) > 1e-14 * np.abs(offsets, out=offsets).max(axis=0)
    shifts += by_node[anchors]
    return shifts.reshape(len(weights), count, dim).swapaxes(0, 1)


def inverse_jacobians(mesh: Mesh, cells: ndarray, local: ndarray) -> ndarray:
    """Return d(local a)/d(x i) as (a, i, n), at one reference point (n, dim) in each of the cells (n,)."""
    if mesh.affine[cells].all():
        return CellPoints(mesh, cells, mesh.kind.centre[None]).inverse[:, :, 0]
    nodes, slopes = mesh.geometry(cells), mesh.kind.shape_gradients(mesh.geometry_degree, local)
    scaled, determinant = adjugate(np.einsum("anb,nbi->ian", slopes, nodes - nodes[:, :1]))
    return scaled / determinant


def side_centres(mesh: Mesh, sides: ndarray) -> ndarray:
    cells, facets = mesh.split_sides(sides)
    return positions(mesh, cells, mesh.kind.vertices[np.array(mesh.kind.facets)].mean(axis=1)[facets])


def cell_centres(mesh: Mesh) -> ndarray:
    centres = np.empty((mesh.n_cells, mesh.dim))
    for cells in chunks(mesh, 8):
        centres[cells] = CellPoints(mesh, cells, mesh.kind.centre[None]).coordinates[:, 0].T
    return centres


def reference_coordinates(mesh: Mesh, cells: ndarray, points: ndarray, guess: ndarray | None = None) -> ndarray:
    """Return where points (n, dim) lie in the reference coordinates of cells (n,), by Newton's method."""
    local = np.empty((len(cells), mesh.dim))
    for batch in _batches(mesh, cells, 1):
        local[batch] = _newton(mesh, cells[batch], points[batch], None if guess is None else guess[batch])
    return local


def _newton(mesh: Mesh, cells: ndarray, points: ndarray, local: ndarray | None) -> ndarray:
    kind, (degree, nodes) = mesh.kind, _defining_nodes(mesh, cells)
    targets, nodes = points - nodes[:, 0], nodes - nodes[:, :1]
    if local is None and degree > 1:
        # From its centre, the first step would leave a cell that is bent by more than it is thick.
        nearest = np.linalg.norm(nodes - targets[:, None], axis=2).argmin(axis=1)
        local = kind.centre + _NEAR_NODE * (kind.nodes(degree)[nearest] - kind.centre)
    elif local is None:
        local = np.tile(kind.centre, (len(cells), 1))
    active = np.arange(len(cells))
    for _ in range(20):
        here, of_active = local[active], nodes[active]
        gaps = targets[active] - np.einsum("nb,nbi->ni", kind.shape(degree, here), of_active)
        scaled, determinant = adjugate(np.einsum("anb,nbi->ian", kind.shape_gradients(degree, here), of_active))
        step = np.einsum("ain,ni->na", scaled, gaps) / np.where(determinant == 0, np.inf, determinant)[:, None]
        # A curved cell's map may fold outside the cell, so the search stays close: closer at a high degree.
        moved = here + step
        if degree > 2:
            inside = kind.clip(moved)
            moved = inside + np.clip(moved - inside, -0.5 / degree, 0.5 / degree)
        local[active] = np.clip(moved, -0.25, 1.25)
        active = active[~mesh.affine[cells[active]] & (np.abs(local[active] - here).max(axis=1) > 1e-9)]
        if not active.size:
            break
    return local
