"""Circles and lines that a `where` draws on thin layers. Put in the plan, they spare the layers a split into tets."""

import numpy as np
from numpy import ndarray

from pfem.base.expressions import Scope
from pfem.base.expressions.level_sets import moving_level_sets
from pfem.base.expressions.syntax import TIME, expressions_in
from pfem.case import Case
from pfem.fem.data import Datum, whole_box
from pfem.fem.fitting import crossing_levels
from pfem.mesh.cad.curves import Curve, Curves, circle
from pfem.mesh.mesh import Mesh
from pfem.mesh.planes import grid_axes, has_planes
from pfem.model.bind import case_data, pose, with_case_groups
from pfem.model.meshing import block_sizes, build_mesh, layered_mesh, suits_layers

_MOST_IMPRINTS = 200  # past these, the plan would have more cells than tets do
_STARTS = 24  # points from which the zeros of a level are sought
_NEWTON_STEPS = 60  # from far off, each only halves the distance to a small circle
_NUDGE = 1e-7  # of the extent, for the gradient of a level
_PRECISION = 1e-9  # of the extent
_FLATTEST = 1e3  # the largest radius, over the extent


def imprinted(case: Case, mesh: Mesh) -> Mesh:
    """Return the mesh, or layers over a new plan if all the jumps that cross it follow circles and lines in that."""
    if not (has_planes(mesh) and suits_layers(case)):
        return mesh
    along = int(block_sizes(case.mesh).min(axis=0).argmin()) if mesh.extruded_along is None else mesh.extruded_along
    levels, outlines, is_needed = _levels_across(case, mesh), list[Curves](), mesh.extruded_along is not None
    for level in levels if len(levels) <= _MOST_IMPRINTS else ():
        zeros = _zeros_of(level)[:, grid_axes(along)]
        if len(zeros) < _STARTS / 2:
            return mesh
        is_flat = np.ptp(zeros, axis=0) < _PRECISION * mesh.extent
        if is_flat[2]:  # a plane between the layers is laid later
            continue
        if (outline := _outline_through(zeros[:, :2], mesh.bounds[grid_axes(along)[:2]])) is None:
            return mesh
        outlines.append(outline)
        is_needed |= not is_flat.any()
    layers = layered_mesh(case, {along: outlines}) if outlines and is_needed else None
    return mesh if layers is None else build_mesh(case, layers)


def _levels_across(case: Case, mesh: Mesh) -> list[Datum]:
    """Return the functions whose zeros the mesh would be cut along, or none if any of those moves."""
    scope = Scope(case.parameters, 0)
    if not any(scope.calls(expression) for expression in case_data(case)):
        return []
    problem = pose(case, with_case_groups(case, mesh))
    if problem.moving or problem.dimensions:
        return []
    problem = problem.on(problem.selections.marked(problem.mesh, problem.scope))
    # The groups that a condition chooses are still empty, so their data are looked at everywhere.
    formulas = (one.formulas for term in problem.terms for one in term.coefficients)
    cells = np.arange(mesh.n_cells)
    data = [Datum(expression, problem.scope, mesh, "region", cells) for expression in expressions_in(formulas)]
    if any(moving_level_sets(one.scope, one.expression, whole_box(mesh), frozenset({TIME}), False) for one in data):
        return []
    levels = crossing_levels([*problem.selections.data(problem.mesh, problem.scope), *data])
    return list({level.expression.text: level for level in levels}.values())


def _zeros_of(level: Datum) -> ndarray:
    """Return points (n, 3) at which it is zero, by Newton's method from all over the mesh."""
    mesh = level.mesh
    points = np.random.default_rng(0).uniform(mesh.bounds[:, 0], mesh.bounds[:, 1], (_STARTS, 3))
    nudges = _NUDGE * mesh.extent * np.eye(3)
    with np.errstate(all="ignore"):
        for _ in range(_NEWTON_STEPS):
            rises = level.at(points[:, None] + nudges) - level.at(points[:, None] - nudges)
            steps = (level.at(points) / (rises**2).sum(axis=1))[:, None] * (2 * rises @ nudges)
            points, is_found = points - steps, np.linalg.norm(steps, axis=1) < 1e-3 * _PRECISION * mesh.extent
            if is_found.all():
                break
    return points[is_found]


def _outline_through(points: ndarray, box: ndarray) -> Curves | None:
    """Return the line across a box (2, 2), or the circle, that all of the points (n, 2) lie on, if there is one."""
    middle, extent = points.mean(axis=0), float(np.linalg.norm(np.ptp(box, axis=1)))
    offsets = points - middle
    tangent, normal = np.linalg.svd(offsets, full_matrices=False).Vh
    if np.abs(offsets @ normal).max() < _PRECISION * extent:
        nearest = middle + ((box.mean(axis=1) - middle) @ tangent) * tangent
        return (Curve.through(nearest + np.outer([-extent, extent], tangent)),)
    centre = np.linalg.lstsq(np.column_stack([2 * offsets, np.ones(len(points))]), (offsets**2).sum(axis=1))[0][:2]
    radii = np.linalg.norm(offsets - centre, axis=1)
    is_round = np.ptp(radii) < _PRECISION * extent and radii[0] < _FLATTEST * extent
    return circle(middle + centre, float(radii.mean())) if is_round else None
