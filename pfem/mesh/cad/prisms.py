"""Blocks that are all prisms along one axis, as a plan that is meshed in 2D times layers. The mesher meets no sliver.

Each triangle of the plan is cut into three quads, so that the cells are hexes and can be refined by planes.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise, permutations
from math import ceil
from typing import NamedTuple

import numpy as np
from numpy import ndarray

from pfem.errors import InputError
from pfem.mesh.cad.curves import Curves, circle, flattened, straight_through
from pfem.mesh.cad.job import CELLS_ACROSS
from pfem.mesh.cad.mesher import mesh_geometry
from pfem.mesh.cad.shapes import Brick, Cylinder, LaidShape, Outline, Polyline, Prism
from pfem.mesh.cells import HEX, LINE
from pfem.mesh.geometry import cell_centres, side_points
from pfem.mesh.mesh import Mesh
from pfem.mesh.planes import distinct, graded_stops, grid_axes
from pfem.mesh.quadrature import cell_rule
from pfem.mesh.smooth.shape import GAP, with_gaps

_DEGREE = 4  # of curved cells
_PRECISION = 1e-9  # of the extent
_ROUNDING = 1e-14  # of the extent: a side that misses its wall by less is straight
_ON_A_CIRCLE = 1e-4  # of its radius, within which the middle of a curved side lies
# The corners of the quad at a triangle's first vertex, by their shares of the three vertices.
_QUAD = np.array([[1, 0, 0], [1 / 2, 1 / 2, 0], [1 / 3, 1 / 3, 1 / 3], [1 / 2, 0, 1 / 2]])


class _Upright(NamedTuple):
    laid: LaidShape
    outline: Curves

    def holds(self, points: ndarray, slack: float) -> ndarray:
        import shapely

        shape, bounds = self.laid.shape, self.laid.shape.bounds
        found = ((points >= bounds[:, 0] - slack) & (points <= bounds[:, 1] + slack)).all(axis=1)
        if isinstance(shape, Cylinder):
            is_level = (points[:, 2] >= bounds[2, 0] - slack) & (points[:, 2] <= bounds[2, 1] + slack)
            radii = np.linalg.norm(points[:, :2] - shape.start[:2], axis=1)
            return np.asarray(is_level & (radii <= shape.radius * (1 + _ON_A_CIRCLE)))
        if isinstance(shape, Prism):
            base = shapely.Polygon(flattened(self.outline))
            found[found] = shapely.dwithin(base, shapely.points(points[found, :2]), slack)
        return np.asarray(found)


def _outline_of(laid: LaidShape) -> Curves | None:
    shape = laid.shape
    if isinstance(shape, Prism):
        return shape.base.curves
    if isinstance(shape, Brick) and len(shape.sides) == 3:
        (west, east), (south, north), _ = shape.sides
        corners = list(dict.fromkeys([(west, south), (east, south), (east, north), (west, north)]))
        return straight_through(corners + corners[:1] * (len(corners) > 2))
    if isinstance(shape, Cylinder) and shape.start[:2] == shape.end[:2]:
        return circle(shape.start[:2], shape.radius)
    return None


def _turned(laid: LaidShape, axes: list[int]) -> LaidShape | None:
    """Return the shape with its coordinates in this order, or None if it has no such form."""
    shape = laid.shape
    if isinstance(shape, Brick) and len(shape.sides) == 3:
        return replace(laid, shape=Brick(tuple(shape.sides[axis] for axis in axes)))
    if isinstance(shape, Cylinder):
        start, end = (tuple(point[axis] for axis in axes) for point in (shape.start, shape.end))
        return replace(laid, shape=Cylinder(start, end, shape.radius))
    return laid if axes == sorted(axes) else None


def mesh_prisms(
    shapes: list[LaidShape],
    imprints: Mapping[int, Sequence[Curves]],
    size: float | None,
    admit: Callable[[int], object],
) -> Mesh | None:
    """Return hexes for shapes that are laid over one another, or None unless all are prisms along one axis.

    None is also returned if one opens a slit. `imprints` has the axes to try, each with further curves for its plan.
    `admit` sees the number of cells before they are made, and may refuse it.
    """
    for along, curves in imprints.items():
        turned = filter(None, (_turned(laid, grid_axes(along)) for laid in shapes))
        prisms = [_Upright(laid, outline) for laid in turned if (outline := _outline_of(laid))]
        if len(prisms) == len(shapes) and (mesh := _mesh_upright(prisms, curves, size, admit)):
            back, curved = np.argsort(grid_axes(along)), mesh.curved_nodes
            curved = None if curved is None else curved.take(back, axis=2)
            points, gaps = mesh.points.take(back, axis=1), mesh.point_arrays[GAP].take(back, axis=1)
            return with_gaps(replace(mesh, points=points, curved_nodes=curved, extruded_along=along), gaps)
    return None


def _mesh_upright(
    prisms: list[_Upright], imprints: Sequence[Curves], size: float | None, admit: Callable[[int], object]
) -> Mesh | None:
    shapes = [one.laid for one in prisms]
    solids = np.array([laid.shape.bounds for laid in shapes if laid.region])
    low, high = solids[..., 0].min(axis=0), solids[..., 1].max(axis=0)
    size, slack = size or float((high - low).max()) / CELLS_ACROSS[3], _PRECISION * float((high - low).max())
    areas = {one.outline: LaidShape(Outline(one.outline), one.laid.label, "plan") for one in prisms if one.laid.region}
    outlines = dict.fromkeys([*(one.outline for one in prisms), *imprints])
    lines = [LaidShape(Polyline(outline), "an outline", None, "line", is_mark=True) for outline in outlines]
    try:
        # Each side of a triangle gives two of a quad.
        plan = mesh_geometry([*areas.values(), *lines], 2 * size)
    except InputError:  # outlines that nearly meet in the plan may lie far apart in space
        return None
    boxes = np.array([laid.shape.bounds for laid in shapes]).clip(low[:, None], high[:, None])
    stops = graded_stops(distinct(boxes[:, 2], slack), boxes, 2, slack)
    levels = np.unique(np.concatenate([np.linspace(a, b, ceil((b - a) / size) + 1) for a, b in pairwise(stops)]))
    admit(3 * plan.n_cells * (len(levels) - 1))
    return _with_blocks(_extruded(plan, levels), prisms, slack)


def _extruded(plan: Mesh, levels: ndarray) -> Mesh:
    """Return hexes whose first two axes lead away from a vertex of the plan, so that neighbours agree on them."""
    count, turns = len(plan.points), [np.roll(np.arange(3), -first) for first in range(3)]
    keys = np.sort([plan.cells[:, turn[:2]] for turn in turns], axis=2).astype(np.int64) @ [count, 1]
    middles = count + np.unique(keys, return_inverse=True)[1].reshape(keys.shape)
    centres = middles.max() + 1 + np.arange(plan.n_cells)
    quads = np.vstack([np.column_stack([plan.cells[:, n], middles[n], centres, middles[n - 1]]) for n in range(3)])
    degree = 1 if plan.affine.all() else _DEGREE
    hats, geometry = HEX.shape(1, HEX.nodes(degree)), plan.geometry(slice(None))
    shares = [(hats[:, :4] + hats[:, 4:]) @ np.roll(_QUAD, first, axis=1) for first in range(3)]
    in_plan = np.vstack([plan.kind.shape(plan.geometry_degree, one @ plan.kind.vertices) @ geometry for one in shares])
    nodes, each = np.empty((len(levels) - 1, *in_plan.shape[:2], 3)), int(centres[-1]) + 1
    nodes[..., :2] = in_plan
    nodes[..., 2] = (np.column_stack([levels[:-1], levels[1:]]) @ [1 - (up := HEX.nodes(degree)[:, 2]), up])[:, None]
    cells = (np.hstack([quads, quads + each]) + each * np.arange(len(levels) - 1)[:, None, None]).reshape(-1, 8)
    nodes, points = nodes.reshape(len(cells), -1, 3), np.empty((each * len(levels), 3))
    points[cells] = nodes[:, :8]
    gaps = np.zeros((len(levels), each, 3))
    gaps[..., :2] = _gaps(plan, middles, each)
    mesh = Mesh(HEX, points, cells.astype(np.int32), point_arrays={GAP: gaps.reshape(-1, 3)})
    return replace(mesh, curved_nodes=nodes, geometry_degree=degree) if degree > 1 else mesh


def _gaps(plan: Mesh, middles: ndarray, count: int) -> ndarray:
    """Return vectors (count, 2) along the normals of curved walls, as long as what the sides of the quads miss there.

    `middles` (3, triangles) numbers the vertex that halves each edge.
    """
    gaps, geometry = np.zeros((count, 2)), plan.geometry(slice(None))
    gaps[: len(plan.points)] = plan.point_arrays.get(GAP, 0)
    own, lengths = np.linalg.norm(gaps, axis=1), np.zeros(count)
    samples, weights = cell_rule(LINE, 2 * _DEGREE + 2)
    for first, middle in enumerate(middles):
        ends = [first, (first + 1) % 3]
        for end, other in permutations(ends):
            half = np.array([plan.kind.vertices[end], (plan.kind.vertices[end] + plan.kind.vertices[other]) / 2])
            nodes, true = (
                plan.kind.shape(plan.geometry_degree, LINE.shape(1, local) @ half) @ (geometry - geometry[:, :1])
                for local in (LINE.nodes(_DEGREE), samples)
            )
            normals = (nodes[:, 1] - nodes[:, 0]) @ [[0, 1], [-1, 0]]
            # The cells on both sides of a wall agree on the way that it bulges.
            normals *= np.sign(np.vecdot(weights @ true / weights.sum() - nodes[:, :2].mean(axis=1), normals))[:, None]
            normals /= np.linalg.norm(normals, axis=1, keepdims=True).clip(min=1e-300)
            heights = np.vecdot(true - LINE.shape(_DEGREE, samples) @ nodes, normals[:, None])
            misses = np.sqrt(heights**2 @ weights / weights.sum())
            is_curved = misses > _ROUNDING * plan.extent
            for vertices in plan.cells[is_curved, end], middle[is_curved]:
                np.add.at(gaps, vertices, (normals * misses[:, None])[is_curved])
                np.maximum.at(lengths, vertices, misses[is_curved] + own[plan.cells[is_curved, end]])
    return gaps * (np.maximum(lengths, own) / np.linalg.norm(gaps, axis=1).clip(min=1e-300))[:, None]


def _with_blocks(whole: Mesh, prisms: list[_Upright], slack: float) -> Mesh | None:
    """Keep the cells that a solid holds last, and name them and their outer faces."""
    centres, owners = cell_centres(whole), np.full(whole.n_cells, -1)
    for number, one in enumerate(prisms):
        owners[one.holds(centres, 0)] = number if one.laid.region else -1
    if not (is_kept := owners >= 0).any():
        return None
    used, cells = np.unique(whole.cells[is_kept], return_inverse=True)
    curved = None if whole.curved_nodes is None else whole.curved_nodes[is_kept]
    mesh = replace(whole, points=whole.points[used], cells=cells.reshape(-1, 8).astype(np.int32), curved_nodes=curved)
    mesh = replace(mesh, point_arrays={GAP: whole.point_arrays[GAP][used]})
    sides, owners = np.arange(mesh.facets.ids.size), owners[is_kept]
    middles, names = np.empty((len(sides), 3)), np.full(len(sides), "", dtype=object)
    for places, _, points, _ in side_points(mesh, sides, 1):
        middles[places] = points.coordinates[:, 0].T
    is_inner = ~np.isin(sides, mesh.outer)
    for number, one in ((number, one) for number, one in enumerate(prisms) if one.laid.boundary):
        is_on = one.holds(middles, slack)
        is_flat = np.ptp(one.laid.shape.bounds, axis=1).min() <= slack
        if is_flat and (is_on & is_inner & (owners < number).repeat(len(HEX.facets))).any():
            return None
        names[is_on & ~is_inner] = one.laid.boundary
    of_cells = np.array([one.laid.region for one in prisms], dtype=object)[owners]
    regions = {one.laid.region: np.flatnonzero(of_cells == one.laid.region) for one in prisms if one.laid.region}
    boundaries = {one.laid.boundary: np.flatnonzero(names == one.laid.boundary) for one in prisms if one.laid.boundary}
    return replace(mesh, keeps_planes=True, order=2).with_groups(regions, boundaries)
