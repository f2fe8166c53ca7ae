"""The way from the cells of a mesh to its smooth shape. It stays with the mesh through refinement."""

from dataclasses import replace

import numpy as np
from numpy import ndarray
from numpy.typing import ArrayLike

from pfem.mesh.geometry import positions, reference_coordinates
from pfem.mesh.locate import LocatedPoints, Locator
from pfem.mesh.mesh import Mesh, SmoothShape
from pfem.mesh.smooth.blending import blend, facet_lattices, resampled
from pfem.mesh.stack import unstacked
from pfem.mesh.topology import Topology

# Point arrays of displacements along the normals of curved walls, as large as what the mesh leaves open about a wall,
# and as the distance from the cells to it.
GAP, BULGE = "shape_gap", "shape_bulge"
CURVED = "curved walls"  # the mark of the sides that move
_HOME = "shape_cell"  # the cell array that gives each cell's place in `SmoothShape.cells`, or -1
_NOISE = 1e-10  # of a side's largest offset
_POINTS_AT_ONCE = 20_000
_PRECISION_IN_GAPS = 10  # a gap is a root mean square, so single points miss their wall by more


def with_shape(
    mesh: Mesh,
    sides: ndarray,
    cells: ndarray,
    offsets: ndarray,
    degree: int,
    description: str,
    is_followed: bool = False,
) -> Mesh:
    """Return the mesh with the shape that these offsets of these cells give it. `sides` are the walls that move."""
    homes = np.full(mesh.n_cells, -1, dtype=np.int32)
    homes[cells] = np.arange(len(cells))
    shape = SmoothShape(part_of(mesh, cells), offsets, degree, description, mesh.n_cells, is_followed)
    marks, arrays = {**mesh.marks, CURVED: sides}, {**mesh.cell_arrays, _HOME: homes}
    return replace(mesh, shape=shape, marks=marks, cell_arrays=arrays)


def with_gaps(mesh: Mesh, gaps: ndarray) -> Mesh:
    """Give a newly made mesh what its cells miss of their walls, as (points, dim), and a precision that allows it."""
    precision = max(mesh.precision, _PRECISION_IN_GAPS * float(np.abs(gaps).max()) / mesh.extent)
    return replace(mesh, point_arrays={GAP: gaps} if gaps.any() else {}, precision=precision)


def without_shape_in(mesh: Mesh, is_added: ndarray) -> Mesh:
    """Keep the smooth shape off some cells that were added to the mesh."""
    if mesh.shape is None:
        return mesh
    curved, size = mesh.marks[CURVED], round(mesh.shape.mesh_size / (1 - is_added.mean()))
    marks = {**mesh.marks, CURVED: curved[~is_added[mesh.split_sides(curved).cells]]}
    arrays = {**mesh.cell_arrays, _HOME: np.where(is_added, -1, mesh.cell_arrays[_HOME])}
    if not len(marks[CURVED]):
        return replace(
            mesh, shape=None, point_arrays={name: one for name, one in mesh.point_arrays.items() if name != GAP}
        )
    return replace(mesh, shape=replace(mesh.shape, mesh_size=size), marks=marks, cell_arrays=arrays)


def moved_cells(mesh: Mesh) -> ndarray:
    """Return the cells of the mesh that the shape moves."""
    return np.flatnonzero(mesh.cell_arrays[_HOME] >= 0)


def _offsets_at(shape: SmoothShape, homes: ndarray, local: ndarray) -> ndarray:
    result = np.empty(local.shape)
    for start in range(0, len(homes), _POINTS_AT_ONCE):
        part = slice(start, start + _POINTS_AT_ONCE)
        result[part] = (shape.cells.kind.shape(shape.degree, local[part])[:, None] @ shape.offsets[homes[part]])[:, 0]
    return result


def offsets_in(shape: SmoothShape, mesh: Mesh, cells: ndarray, local: ndarray) -> ndarray:
    """Return the offsets (cells, n, dim) at the same reference points (n, dim) in cells that the shape moves."""
    homes = mesh.cell_arrays[_HOME][cells]
    if mesh.n_cells == shape.mesh_size:
        return mesh.kind.shape(shape.degree, local) @ shape.offsets[homes]
    nodes = mesh.geometry(cells)
    points = (mesh.kind.shape(mesh.geometry_degree, local) @ (nodes - nodes[:, :1]) + nodes[:, :1]).reshape(
        -1, mesh.dim
    )
    homes = np.repeat(homes, len(local))
    return _offsets_at(shape, homes, reference_coordinates(shape.cells, homes, points)).reshape(-1, *local.shape)


def side_offsets(shape: SmoothShape, mesh: Mesh, sides: ndarray, local: ndarray) -> ndarray:
    """Return the offsets (sides, n, dim) at points (n, dim - 1) of the reference facet."""
    kind, (cells, facets) = mesh.kind, mesh.split_sides(sides)
    assert kind.facet_type is not None
    result, is_moved = np.zeros((len(sides), len(local), mesh.dim)), np.isin(sides, mesh.marks[CURVED])
    for number, facet in enumerate(kind.facets):
        if (rows := np.flatnonzero(is_moved & (facets == number))).size:
            in_cell = kind.facet_type.shape(1, local) @ kind.vertices[list(facet)]
            result[rows] = offsets_in(shape, mesh, cells[rows], in_cell)
    # What is mere rounding must not move a vertex.
    return result * (np.abs(result) > _NOISE * np.abs(result).max(axis=(1, 2), keepdims=True))


def _locators(shape: SmoothShape) -> list[Locator]:
    """Return locators in the cells as given, and in the smooth ones."""
    if shape.locators:
        return shape.locators
    nodes = resampled(shape.cells.kind, shape.cells.geometry(slice(None)), shape.cells.geometry_degree, shape.degree)
    smooth = replace(shape.cells, curved_nodes=nodes + shape.offsets, geometry_degree=shape.degree)
    shape.locators.extend([Locator(shape.cells), Locator(smooth)])
    return shape.locators


def onto_shape(shape: SmoothShape, points: ndarray) -> ndarray:
    """Return where points (..., dim) of the mesh lie in the smooth shape."""
    moved = points.reshape(-1, points.shape[-1]).copy()
    sites = _locators(shape)[0].find(moved)
    found = sites.cells >= 0
    moved[found] += _offsets_at(shape, sites.cells[found], sites.local[found])
    return moved.reshape(points.shape)


def onto_cells(shape: SmoothShape, points: ndarray) -> tuple[ndarray, ndarray]:
    """Return which points (n, dim) lie in the smooth shape near a curved wall, and where those lie in the mesh."""
    sites = _locators(shape)[1].find(points)
    found = sites.cells >= 0
    return found, positions(shape.cells, sites.cells[found], sites.local[found])


class ShapeLocator(Locator):
    """A point between a facet and the smooth wall counts as inside, at the place in the cells that stands for it."""

    def find(self, given: ArrayLike) -> LocatedPoints:
        sites, shape = super().find(given), self.mesh.shape
        if shape is not None and (sites.cells < 0).any():
            points, off_plane = self._mesh_axes(given)
            outside = np.flatnonzero((sites.cells < 0) & (off_plane <= self.slack))
            found, inside = onto_cells(shape, points[outside])
            again = super().find(self.mesh.to_world(inside))
            sites.cells[outside[found]], sites.local[outside[found]] = again.cells, again.local
        return sites


class FieldLocator(Locator):
    """A locator among the cells that one field has in the body."""

    def __init__(self, mesh: Mesh, field: int) -> None:
        part, self._cells = unstacked(mesh, field)
        super().__init__(part)
        self._inner = ShapeLocator(part)

    def find(self, given: ArrayLike) -> LocatedPoints:
        return self._in_whole(self._inner.find(given))

    def nearest(self, points: ArrayLike) -> LocatedPoints:
        return self._in_whole(self._inner.nearest(points))

    def _in_whole(self, sites: LocatedPoints) -> LocatedPoints:
        return LocatedPoints(np.where(sites.cells < 0, -1, self._cells[sites.cells]), sites.local)


def locator_for(mesh: Mesh, field: int = 0) -> Locator:
    return ShapeLocator(mesh) if mesh.is_plain else FieldLocator(mesh, field)


def part_of(mesh: Mesh, cells: ndarray) -> Mesh:
    """Return a mesh of some cells, with no groups."""
    is_used = np.zeros(len(mesh.points), dtype=bool)
    is_used[mesh.cells[cells]] = True
    vertices = (np.cumsum(is_used, dtype=np.int32) - 1)[mesh.cells[cells]]
    nodes = None if mesh.curved_nodes is None else mesh.curved_nodes[cells]
    return Mesh(mesh.kind, mesh.points[is_used], vertices, curved_nodes=nodes, geometry_degree=mesh.geometry_degree)


def at_vertices(mesh: Mesh, vertices: ndarray, sizes: ndarray) -> ndarray:
    """Return, for each point, the largest size among the rows of `vertices` that hold it."""
    largest = np.zeros(len(mesh.points))
    np.maximum.at(largest, vertices, sizes[:, None])
    return largest


def spread(mesh: Mesh, sides: ndarray, degree: int, offsets: ndarray) -> tuple[ndarray, ndarray]:
    """Return the cells that move when these sides do by `offsets` (sides, nodes, dim), and their nodes' offsets."""
    vertices, reach = mesh.side_vertices(sides), np.zeros(len(mesh.points), dtype=np.int8)
    reach[vertices] = 1
    reach[vertices[offsets[:, : vertices.shape[1]].any(axis=2)]] = 2
    # A cell moves with an edge of the wall, or with one vertex that does not stay.
    cells = np.flatnonzero(sum(reach.take(column) for column in mesh.cells.T) >= 2)
    nodes, count = Topology(mesh.kind, mesh.cells[cells]).number_nodes(degree)
    homes, facets = mesh.split_sides(sides)
    on_walls = nodes[np.searchsorted(cells, homes)[:, None], facet_lattices(mesh.kind, degree)[facets]]
    values, is_known = np.zeros((count, mesh.dim)), np.zeros(count, dtype=bool)
    values[on_walls], is_known[on_walls] = offsets, True
    return cells, blend(mesh.kind, degree, values.take(nodes, axis=0), is_known[nodes])
