"""The surfaces that a mesh must stay on when it moves: those that it was drawn with, and the jumps in its data."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from numpy import ndarray

from pfem.base.expressions import Expression, Scope
from pfem.base.expressions.level_sets import level_sets, moving_level_sets
from pfem.fem.conforming import all_data
from pfem.fem.data import Datum, whole_box
from pfem.fem.fitting import may_break, may_jump
from pfem.fem.problem import Problem
from pfem.mesh.faces import side_normals
from pfem.mesh.geometry import cell_centres, side_centres
from pfem.mesh.mesh import Frame, Mesh, Shell
from pfem.mesh.open_space import DEPTH
from pfem.mesh.primitives import Plane, Round

_ON_A_PLANE = 10  # times the mesh's precision
_ON_A_ROUND = 5e-3  # of its radius: curved cells follow it at least so closely
_SLOPE_STEP = 1e-8  # of the extent

Level = Callable[[ndarray], ndarray]  # from points (n, dim), to values that are zero on a surface


@dataclass(frozen=True, eq=False)
class HeldSurface:
    """Some vertices, and the surface that they lie on: a primitive by its number, or the zeros of an expression."""

    vertices: ndarray
    source: int | Expression


@dataclass(frozen=True, eq=False)
class FixedPlanes:
    """One row for each vertex of each flat piece that stays where it is."""

    vertices: ndarray
    normals: ndarray
    labels: ndarray  # equal for the rows of one plane


def level_of(expression: Expression, scope: Scope, frame: Frame | None, shell: Shell | None) -> Level:
    def level(points: ndarray) -> ndarray:
        points = points if shell is None else shell.inside(points)
        world = points if frame is None else frame.origin + points @ frame.axes
        return np.broadcast_to(scope.evaluate(expression, world.T, finite=False), len(points))

    return level


def slopes_of(level: Level, points: ndarray, extent: float) -> ndarray:
    """Return the gradient (n, dim) of a level."""
    steps = _SLOPE_STEP * extent * np.eye(points.shape[1])
    return np.column_stack([level(points + step) - level(points - step) for step in steps]) / (2 * steps[0, 0])


def held_surfaces(problem: Problem) -> tuple[list[HeldSurface], FixedPlanes]:
    mesh, sides = problem.mesh, _bounding_sides(problem.mesh)
    surfaces = [
        *_drawn(problem, sides),
        *(one for datum in _jumping_data(problem) for one in _of_jumps(problem, datum)),
    ]
    surfaces, corners = [one for one in surfaces if len(one.vertices)], mesh.side_vertices(sides)
    is_left = np.ones(len(sides), dtype=bool)
    for surface in surfaces:
        is_left &= ~np.isin(corners, surface.vertices).all(axis=1)
    return surfaces, _fixed_planes(problem, sides[is_left])


def _bounding_sides(mesh: Mesh) -> ndarray:
    """Return the sides that are outer, in a boundary, or between regions."""
    ids, is_bounding = mesh.facets.ids, np.zeros(mesh.facets.count, dtype=bool)
    for sides in (mesh.outer, *mesh.boundaries.values()):
        is_bounding[ids.ravel()[sides]] = True
    for cells in mesh.regions.values():
        is_bounding |= np.bincount(ids[cells].ravel(), minlength=mesh.facets.count) == 1
    return np.flatnonzero(is_bounding[ids])


def _drawn(problem: Problem, sides: ndarray) -> Iterator[HeldSurface]:
    mesh, primitives = problem.mesh, problem.primitives(problem.scope)
    points = mesh.points if mesh.shell is None else mesh.shell.inside(mesh.points)
    corners, slack = mesh.side_vertices(sides), _ON_A_PLANE * mesh.precision * mesh.extent
    on_sides, is_flat = np.unique(corners), np.zeros(len(sides), dtype=bool)
    for number, plane in enumerate(primitives):
        if isinstance(plane, Plane):
            among = np.arange(len(points)) if plane.is_narrow else on_sides
            yield HeldSurface(vertices := among[plane.holds(points[among], slack)], number)
            is_flat |= np.isin(corners, vertices).all(axis=1)
    rounds = {number: one for number, one in enumerate(primitives) if isinstance(one, Round)}
    if rounds:
        samples = np.concatenate([mesh.points[corners], side_centres(mesh, sides)[:, None]], axis=1)
        distances = np.array([one.distances(samples).max(axis=1) for one in rounds.values()])
        # A side of a thin coat is near both of its faces.
        is_on = (distances <= np.minimum(distances.min(axis=0) + 1e-9, _ON_A_ROUND)) & ~is_flat
        yield from (HeldSurface(np.unique(corners[row]), number) for number, row in zip(rounds, is_on, strict=True))


def _jumping_data(problem: Problem) -> Iterator[Datum]:
    yield from (one for one in all_data(problem) if may_jump(one) and one.expression not in problem.moving)
    for where in filter(None, (interface.where for interface in problem.selections.interfaces)):
        faces = np.unique(np.concatenate([np.empty(0, dtype=int), *map(np.ravel, problem.mesh.twin_sides.values())]))
        yield Datum(where, problem.scope, problem.mesh, "boundary", faces)


def _of_jumps(problem: Problem, datum: Datum) -> Iterator[HeldSurface]:
    mesh, scope, box = problem.mesh, problem.scope, whole_box(problem.mesh)
    is_interface = any(datum.expression is one.where for one in problem.selections.interfaces)
    if not len(datum.members):
        return
    near = datum if is_interface else datum.only(may_break(datum))
    candidates = np.unique(mesh.cells[near.members] if near.role == "region" else mesh.side_vertices(near.members))
    fixed = level_sets(scope, datum.expression, box, skipped=problem.dimensions)
    for expression in (*fixed, *moving_level_sets(scope, datum.expression, box, problem.dimensions, is_interface)):
        level, points = level_of(expression, scope, mesh.frame, mesh.shell), mesh.points[candidates]
        slopes = np.linalg.norm(slopes_of(level, points, mesh.extent), axis=1)
        is_on = np.abs(level(points)) <= _ON_A_PLANE * mesh.precision * mesh.extent * slopes
        if datum.expression in problem.curved:
            is_on |= _between_signs(replace(datum, expression=expression), level)[candidates]
        yield HeldSurface(candidates[is_on & (slopes > 0)], expression)


def _between_signs(datum: Datum, level: Level) -> ndarray:
    """Mark the vertices where members of both signs meet, since a curved cut leaves some a little off its surface."""
    mesh, is_region = datum.mesh, datum.role == "region"
    corners = mesh.cells[datum.members] if is_region else mesh.side_vertices(datum.members)
    is_above = level(cell_centres(mesh)[datum.members] if is_region else side_centres(mesh, datum.members)) > 0
    touches = partial(np.bincount, minlength=len(mesh.points))
    return (touches(corners[is_above].ravel()) > 0) & (touches(corners[~is_above].ravel()) > 0)


def _fixed_planes(problem: Problem, sides: ndarray) -> FixedPlanes:
    """Return the planes of these sides, and those that hold the rims of a file's boundaries and a shell in place."""
    mesh, corners = problem.mesh, problem.mesh.side_vertices(sides)
    vertices, normals = [corners.ravel()], [side_normals(mesh, sides).repeat(corners.shape[1], axis=0)]
    is_pinned = np.zeros(mesh.points.shape, dtype=bool)
    chosen = {
        mesh.group_name(one.name, field) for one in problem.selections.chosen for field in range(len(mesh.fields))
    }
    for name, members in mesh.boundaries.items():
        if name not in chosen and not name.startswith("rest") and (is_member := np.isin(sides, members)).any():
            for vertex in np.intersect1d(corners[is_member], corners[~is_member]):
                # Where two faces of one plane meet, their rim must not slide. At an edge, the planes hold it.
                around = normals[0][vertices[0] == vertex]
                is_pinned[vertex] |= (np.abs(around @ around[0]) > 1 - 1e-6).all()
    if mesh.shell is not None:
        depths = np.abs(mesh.point_arrays[DEPTH])[mesh.cells[mesh.in_shell]]
        np.logical_or.at(is_pinned, mesh.cells[mesh.in_shell], depths.max(axis=1, keepdims=True) > 0)
    pinned, axes = np.nonzero(is_pinned)
    rows, directions = np.concatenate([*vertices, pinned]), np.concatenate([*normals, np.eye(mesh.dim)[axes]])
    directions = directions * np.sign(directions @ np.pi ** np.arange(mesh.dim))[:, None]
    planes = np.column_stack([directions, np.vecdot(directions, mesh.points[rows]) / mesh.extent]).round(5) + 0.0
    labels = np.unique(planes, axis=0, return_inverse=True)[1].ravel()
    kept = np.unique(rows * (len(rows) + 1) + labels, return_index=True)[1]
    return FixedPlanes(rows[kept], directions[kept], labels[kept])
