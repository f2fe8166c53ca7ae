"""Refusing a flow that enters the body where nothing says what it brings."""

import numpy as np

from pfem.base.expressions.syntax import SOLUTION
from pfem.errors import InputError
from pfem.fem.integrate import over_sides
from pfem.fem.problem import Problem
from pfem.mesh.geometry import side_centres

_GRAZING = 0.2  # the sine of an angle to a wall, under which a velocity may be meant to run along it
_LEAST_SHARE = 0.02  # of all that enters


def check_inlets(problem: Problem) -> None:
    """Check the velocity at the problem's state. One that comes from another field can be judged only with that."""
    mesh = problem.mesh
    if not problem.has_advection:
        return
    entering, is_steep = np.zeros(len(mesh.exterior)), np.zeros(len(mesh.exterior), dtype=bool)
    for chunk in over_sides(problem, mesh.exterior, 3):
        velocity, normals = problem.integrand(chunk.inside(1e-9)).velocity, chunk.normals
        assert velocity is not None
        inward = -((velocity * normals).sum(axis=0) / np.linalg.norm(normals, axis=0) * chunk.measures).sum(axis=0)
        entering[chunk.places] = inward.clip(min=0)
        is_steep[chunk.places] = inward > _GRAZING * (np.linalg.norm(velocity, axis=0) * chunk.measures).sum(axis=0)
    fields = mesh.cell_fields[mesh.split_sides(mesh.exterior).cells]
    unknown = entering * is_steep * ~np.isin(mesh.exterior, problem.wall_sides)
    for driver in _drivers(problem):
        # The flux of a field passes no wall that is insulated for it, whatever its cells say near a corner.
        cells, facets = mesh.split_sides(mesh.exterior)
        twins = mesh.twin_cells[driver][cells]
        unknown *= (twins < 0) | np.isin(twins * len(mesh.kind.facets) + facets, problem.wall_sides)
    for field in np.flatnonzero(np.bincount(fields, unknown) > _LEAST_SHARE * np.bincount(fields, entering)):
        place = mesh.place(side_centres(mesh, mesh.exterior[[(unknown * (fields == field)).argmax()]])[0])
        raise InputError(
            f"{f'fields.{mesh.fields[field]}.' if field else ''}boundaries: the advection enters at {place}, where no "
            "condition says what it brings. Give that inlet a `value`, or an `ambient` with `h` equal to the entering "
            "advection. If u is meant to have no slope there, say so with `influx = 0`."
        )


def _drivers(problem: Problem) -> set[int]:
    """Return the other fields whose gradient or flux the velocity is made of."""
    data = (one for term in problem.terms if term.gives("velocity") for one in term.coefficients)
    used = (one for datum in data for one in datum.variables(problem.scope).values())
    fields = problem.mesh.fields
    return {fields.index(field) for field, kind in used if field in fields and kind != SOLUTION}
