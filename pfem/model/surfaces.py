"""Making a mesh ready for open boundaries and for radiation across gases, and the checks of both."""

from dataclasses import replace
from itertools import product

import numpy as np
from numpy import ndarray

from pfem.base.expressions import Expression
from pfem.base.expressions.syntax import SOLUTION
from pfem.base.expressions.variables import variables_in
from pfem.case import Case
from pfem.errors import InputError
from pfem.fem.constraints import FixedValue
from pfem.fem.problem import Problem
from pfem.fem.selections import off_axis
from pfem.fem.terms import Limit, Radiation
from pfem.mesh.geometry import CellPoints, side_centres
from pfem.mesh.mesh import IN_SHELL, Mesh
from pfem.mesh.open_space import DEPTH, with_shell
from pfem.mesh.pieces import connect
from pfem.mesh.simplices import as_simplices
from pfem.mesh.smooth.shape import without_shape_in
from pfem.mesh.view_factors import mirrors_of, see_nothing
from pfem.model.groups import find
from pfem.model.loads import net_load

CONVEX = "convex"  # an empty mark, on a mesh whose radiating faces see nothing of it
_LEAK = 2e-3  # of the area of the faces that have no ambient: the rays that slip between facets are fewer
_SAME_LEVEL = 1e-9
_NUDGE = 0.1  # of a parameter, to see whether the sources still balance


def gas_mark(word: str) -> str:
    return f"walls of {word}"


def with_gas_walls(case: Case, problem: Problem) -> Problem:
    """Mark the sides of each clear gas that face a solid or the outside."""
    mesh, gases = problem.mesh, {word: one for word, one in case.regions.items() if one.emissivity is not None}
    if not gases:
        return problem
    cells, is_gas = (
        {word: mesh.regions[find(mesh, word, "region", f"regions.{word}")] for word in gases},
        np.zeros(mesh.n_cells),
    )
    for word, gas in gases.items():
        if gas.where in problem.curved | problem.moving:
            raise InputError(
                f"regions.{word}.emissivity: the walls of a gas cannot follow a `where` that is curved, or that moves "
                "with an uncertain input. Draw the region as a block or in the mesh file."
            )
        is_gas[cells[word]] = 1
    facets = mesh.facets.ids
    is_wall = (np.bincount(facets.ravel(), is_gas.repeat(facets.shape[1]))[facets] == 1) & (is_gas[:, None] > 0)
    walls = np.setdiff1d(off_axis(mesh, np.flatnonzero(is_wall)), problem.symmetric_sides)
    marks = {gas_mark(word): walls[np.isin(mesh.split_sides(walls).cells, members)] for word, members in cells.items()}
    return problem.on(mesh.with_groups(mesh.regions, mesh.boundaries, marks))


def with_convex_mark(problem: Problem) -> Mesh:
    """Mark a body that needs no rays."""
    mesh, terms = problem.mesh, [one for one in problem.terms if isinstance(one, Radiation) and not one.is_skin]
    groups = [problem.sides_of(one.boundary) for one in terms if one.sees_others]
    if not groups or not see_nothing(mesh, np.concatenate(groups), problem.symmetric_sides, problem.axisymmetric):
        return mesh
    return mesh.with_groups(mesh.regions, mesh.boundaries, {CONVEX: mesh.outer[:0]})


def with_open_space(case: Case, mesh: Mesh, conductivities: ndarray) -> Mesh:
    """Add the shell beyond the open boundaries. There is a conductivity for each cell."""
    # Towards a far corner, quads and hexes can only fall off as a product, which is much faster than 1 / r.
    split = as_simplices(mesh)
    mesh = split.fine
    words = [word for word, wall in case.boundaries.items() if wall.open]
    groups = [mesh.boundaries[find(mesh, word, "boundary", f"boundaries.{word}")] for word in words]
    sides = off_axis(mesh, np.unique(np.concatenate(groups)))
    try:
        if not len(sides) or not np.isin(sides, mesh.exterior).all():
            raise InputError("it must be an outer wall, and not empty.")
        running_on = conductivities[split.parents[mesh.split_sides(sides).cells]]
        grown = with_shell(mesh, sides, case.mesh.axisymmetric, running_on.max() / running_on.min())
    except InputError as error:
        raise InputError(f"boundaries.{words[0]}.open: {error}") from None
    return without_shape_in(grown, grown.cell_arrays[IN_SHELL])


def check_open_space(case: Case, problem: Problem, bodies: dict[str, Problem]) -> None:
    """Check that each part of the space beyond has a solution. `bodies` has the problem of each field without it."""
    mesh = problem.mesh
    if mesh.shell is None:
        return
    cells = np.flatnonzero(mesh.cell_arrays[IN_SHELL])
    labels = np.full(mesh.n_cells, -1)
    labels[cells] = connect(mesh.joined_vertices(mesh.links)[mesh.cells[cells]], len(mesh.points)).labels[
        mesh.cells[cells, 0]
    ]
    for label in np.unique(labels[cells]):
        part, walls = labels == label, {}
        name = mesh.fields[mesh.cell_fields[part.argmax()]]
        for wall in problem.walls:
            if len(sides := wall.sides[part[mesh.split_sides(wall.sides).cells]]):
                walls[wall.name] = replace(wall, sides=sides)
        ends = [wall for wall in walls.values() if wall.kind == "open"]
        far = {side for wall in problem.walls if wall.kind == "open" for side in wall.sides.tolist()}
        at_infinity = mesh.outer[
            (np.abs(mesh.point_arrays[DEPTH][mesh.side_vertices(mesh.outer)]).min(axis=1) > 1 - 1e-9).any(axis=1)
        ]
        key = f"{f'fields.{name}.' * (name != SOLUTION)}boundaries" + (
            f".{ends[0].name.removesuffix(f' of {name}')}" if ends else ""
        )
        if not far.issuperset(at_infinity[part[mesh.split_sides(at_infinity).cells]].tolist()):
            raise InputError(f"{key}: {name} reaches an open boundary. Give it `open = true` there too.")
        _check_part(case, problem, np.flatnonzero(part), list(walls.values()), key, bodies[name])


def _check_part(case: Case, problem: Problem, cells: ndarray, walls: list, key: str, body: Problem) -> None:
    mesh, levels = problem.mesh, dict[str, ndarray]()
    inside = problem.integrand(CellPoints(mesh, cells, mesh.kind.centre[None]))
    if inside.velocity is not None and inside.velocity.any():
        raise InputError(f"{key}: advection cannot run on for ever. End the model far downstream, with no condition.")
    if case.time or inside.mass.any():
        return
    for wall in walls:
        data = [wall.constraint.value] if isinstance(wall.constraint, FixedValue) else []
        data += [term.ambient for term in wall.terms if hasattr(term, "ambient") and not isinstance(term, Radiation)]
        for datum in (
            one for found in data for one in found.expressions if not variables_in(one.names, case.parameters)
        ):
            levels[wall.name] = problem.scope.evaluate(datum, mesh.to_world(side_centres(mesh, wall.sides)).T).ravel()
    values = np.concatenate([np.empty(0), *levels.values()])
    if len(values) and np.ptp(values) > _SAME_LEVEL * np.abs(values).max():
        low, high = (pick(levels, key=lambda name: pick(levels[name])) for pick in (min, max))
        raise InputError(
            f"{key}: out at infinity, '{low}' is at {values.min():g} and '{high}' at {values.max():g}, so the flow "
            "between them would be infinite. Give them one value, or end one of them inside the model."
        )
    is_held = any(wall.name in levels for wall in walls if wall.kind != "open")
    reaches = np.abs(mesh.point_arrays[DEPTH][mesh.cells[cells]]).max(axis=(0, 1)) > 0
    dimension = (reaches.sum() if len(reaches) == mesh.dim else mesh.dim) + (problem.axisymmetric and reaches[0])
    if dimension == 3 and not levels:
        raise InputError(f"{key}: needs `ambient`, the value at infinity. That is 0 for a potential.")
    if dimension < 3 and not is_held:
        anchors = [
            wall for wall in body.walls if wall.kind in ("value", "exchange", "radiation", "at_most", "at_least")
        ]
        is_anchored = bool(anchors) or body.has("mass")
        space = "a plane" if dimension == 2 else "a line"
        if is_anchored and levels:
            raise InputError(
                f"{key}.ambient: in {space}, nothing flows to infinity, so the model itself sets the value there. "
                "Remove it."
            )
        if not is_anchored and (net := net_load(body)):
            raise InputError(
                f"{key}: the sources add up to {net:.4g}, and in {space} that would make u infinite. Add what takes it "
                "up: a sink, or a wall or a body that has a value."
            )
        for name in sorted(case.varied - body.dimensions) if not is_anchored else ():
            value = np.mean(body.scope.evaluate(Expression(name), mesh.to_world(body.mesh.points[:1]).T))
            if net_load(replace(body, scope=body.scope.with_values({name: value + _NUDGE * (abs(value) or 1)}))):
                raise InputError(
                    f"{key}: the sources balance only at this value of '{name}', and in {space} any other would make "
                    "u infinite. Write the sinks with it too."
                )


def check_radiation(problem: Problem) -> None:
    mesh = problem.mesh
    for name in problem.symmetric:
        if len(planes := mirrors_of(mesh, mesh.boundaries[name])) > 2 * mesh.dim or any(
            ((mesh.points - point) @ normal).max() > 10 * mesh.precision * mesh.extent for point, normal in planes
        ):
            raise InputError(
                f"boundaries.{name}.symmetry: must be a plane with the whole model on one side. Check the group."
            )
    if problem.enclosures() and problem.is_periodic:
        raise InputError(
            "boundaries: faces see each other, but rays cannot pass periodic walls. Cut the model at planes of "
            "`symmetry`, model the whole body, or set `view_factors = false`."
        )
    for term in problem.terms:
        if isinstance(term, Radiation) and term.ambient is None and not term.is_skin:
            sides, leak = problem.sides_of(term.boundary), 1.0
            for factors in (one.factors for one in problem.enclosures() if np.isin(sides, one.factors.sides).any()):
                rows = np.isin(factors.sides, sides)
                leak = factors.escape[rows].sum() / factors.areas[rows].sum()
            if leak > _LEAK:
                raise InputError(
                    f"boundaries.{term.boundary}: has emissivity but no ambient, and {leak:.0%} of what it sees is not "
                    "a radiating face. Add ambient, the value of the surroundings, or name the planes of symmetry."
                )


def check_limits(case: Case, problem: Problem) -> None:
    """Refuse a wall whose lower limit reaches its upper one."""
    mesh, terms = problem.mesh, [term for term in problem.terms if isinstance(term, Limit)]
    for upper, lower in product(terms, terms):
        limits = [*upper.limit.expressions, *lower.limit.expressions]
        is_given = not any(variables_in(one.names, case.parameters) for one in limits)
        if (upper.sign, lower.sign) == (1, -1) and upper.boundary == lower.boundary and is_given:
            points = mesh.to_world(side_centres(mesh, problem.sides_of(upper.boundary))).T
            if np.any(np.subtract(*(problem.scope.evaluate(one, points) for one in limits)) <= 0):
                raise InputError(
                    f"{limits[1].key}: must be below `at_most` all along the wall. Where u is known, make that part a "
                    "boundary of its own, with a `value`."
                )
