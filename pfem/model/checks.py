"""What can be found wrong with a model before anything is solved."""

from collections.abc import Collection
from dataclasses import fields
from functools import partial
from typing import Any

import numpy as np
from numpy import ndarray

from pfem.base.expressions.syntax import SOLUTION, expressions_in
from pfem.case.schema import Material, Region
from pfem.errors import InputError
from pfem.fem.constraints import Floating
from pfem.fem.dofs import dof_map
from pfem.fem.integrate import Quadrature, map_chunks, over_cells, over_sides, side_order
from pfem.fem.selections import off_axis
from pfem.fem.terms import DENSITIES, Density
from pfem.mesh.geometry import side_centres
from pfem.mesh.validate.gaps import check_gaps
from pfem.model.bind import case_data, deciding_parts, has_condition
from pfem.model.fields import check_domains
from pfem.model.groups import blaming_field, find, not_empty
from pfem.model.inlets import check_inlets
from pfem.model.level import check_level
from pfem.model.model import Model
from pfem.model.quantities import check_sensitivities
from pfem.model.surfaces import check_limits, check_open_space, check_radiation
from pfem.model.views import check_views


def check_model(model: Model, densities: Collection[Density] = DENSITIES) -> None:
    """A caller that assembles next may ask for the mass alone of the `densities`, as assembly checks the rest."""
    for name, own in model.fields.items():
        with blaming_field(name):
            _check_boundaries(own, [word for field in model.case.fields.values() for word in field.boundaries], name)
    _check_quantities(model)
    if model.mesh.is_stacked:
        check_domains(model.problem, model.space, list(model.quantities.values()))
    check_open_space(model.case, model.problem, {name: own.problem for name, own in model.fields.items()})
    check_radiation(model.problem)
    check_limits(model.case, model.problem)
    for name, own in model.fields.items():
        with blaming_field(name):
            _check_field(own, name == SOLUTION, densities)
    check_inlets(model.problem)


def _check_field(model: Model, is_main: bool, densities: Collection[Density]) -> None:
    problem, space = model.problem, model.space
    is_anchored = dof_map(problem, space).is_fixed.copy()
    for wall in problem.walls:
        for chunk in over_sides(problem, wall.sides, side_order(space)) if wall.terms else ():
            integrand = problem.integrand(chunk.points, wall.terms)
            is_anchored[chunk.dofs(space)[integrand.mass.any(axis=0) & (not wall.has_jump)]] = True
            integrand.load  # noqa: B018 (it refuses what is not finite)
    _check_regions(model, is_main)
    is_anchored[model.mesh.cells[_check_cell_terms(model, densities), 0]] = True
    for term in (term for term in problem.nonlinear_terms if "mass" in problem.densities_of(term)):
        if term.acts_on_jump or term.is_skin or getattr(term, "ambient", True) is None:
            continue
        # Whether its slope holds the level shows only at the solution.
        is_anchored[space.side_nodes(model.mesh.boundaries[term.boundary]) if term.boundary else slice(None)] = True
    if is_main and model.case.mesh.file and space.pieces.number > 1:
        try:
            check_gaps(model.mesh, space.pieces.labels, problem.insulated, model.case.mesh.refine)
        except InputError as error:
            raise InputError(f"mesh.file: {error}") from None
    if not (model.case.time and model.case.time.initial):
        check_level(model, is_anchored[: len(model.mesh.points)])


def _check_boundaries(model: Model, of_further: list[str], field: str) -> None:
    """Check one field's boundaries. One with no condition may be empty, if it is there for another field."""
    mesh, walls = model.mesh, {wall.name: wall for wall in model.problem.walls}
    earlier = {one.key: mesh.boundaries[one.name] for one in model.problem.selections.interfaces}
    for word, boundary in model.case.boundaries.items():
        key = f"boundaries.{word}"
        name = find(mesh, word, "boundary", key)
        if not has_condition(boundary) and (field != SOLUTION or word in of_further):
            continue
        if field != SOLUTION and not len(mesh.boundaries[name]):
            raise InputError(
                f"{key}: {field} lives on no cell at this boundary. Check the regions that it conducts in."
            )
        sides = off_axis(mesh, not_empty(mesh.boundaries[name], key))
        if not has_condition(boundary):
            continue
        if not len(sides):
            if boundary.influx is None or model.scope.varies(boundary.influx) or model.scope.evaluate(boundary.influx):
                raise InputError(
                    f"{key}: lies on the axis, which has no area and is not a boundary. Remove this table."
                )
            continue
        if boundary.periodic:
            sides = np.union1d(sides, mesh.boundaries[find(mesh, boundary.periodic, "boundary", key)])
        needs_outer = name in walls and walls[name].terms and not isinstance(walls[name].constraint, Floating)
        if needs_outer and (inner := np.setdiff1d(sides, mesh.exterior, assume_unique=True)).size:
            raise InputError(
                f"{key}: has facets inside the mesh, as at {mesh.place(side_centres(mesh, inner[:1])[0])}, where only "
                "a `value` or `floating` can be given. Use [interfaces] for a source or a resistance there."
            )
        for other, claimed in earlier.items():
            if (shared := np.intersect1d(sides, claimed, assume_unique=True)).size:
                raise InputError(
                    f"{key}: shares facets with {other}, as at {mesh.place(side_centres(mesh, shared[:1])[0])}, "
                    "and a facet takes one condition. Narrow one of them, or use [boundaries.rest] for what is left."
                )
        earlier[key] = sides


def _check_regions(model: Model, is_main: bool) -> None:
    """Check that no two regions give one cell different values of a key, and that every cell has a conductivity."""
    case, mesh, cells = model.case, model.mesh, {}
    for word, region in case.regions.items():
        cells[word] = mesh.regions[find(mesh, word, "region", f"regions.{word}")]
        if region.where not in model.problem.moving and (is_main or region != Region(where=region.where)):
            not_empty(cells[word], f"regions.{word}")

    def meaning(formula: Any) -> list[Any]:
        scope = model.scope
        return [part if scope.depends_on(part) else float(scope.evaluate(part)) for part in expressions_in(formula)]

    for key in (member.name for member in fields(Material)):
        given = [
            (word, getattr(region, key)) for word, region in case.regions.items() if getattr(region, key) is not None
        ]
        claimants = np.zeros(mesh.n_cells if given else 0, dtype=np.int32)
        for number, (word, formula) in enumerate(given, 1):
            for other, earlier in (
                given[claim - 1] for claim in np.flatnonzero(np.bincount(claimants[cells[word]])) if claim
            ):
                if meaning(earlier) != meaning(formula):
                    raise InputError(
                        f"regions.{word}.{key}: region '{other}' shares cells with '{word}' and gives them "
                        f"another {key}. Put the general value in [equation], or make the regions distinct."
                    )
            claimants[cells[word]] = number
        if key == "angle" and mesh.dim != 2 and (given or case.equation.angle):
            raise InputError(
                f"{given[0][1].key if given else 'equation.angle'}: turns a conductivity in 2D, but the mesh is "
                f"{mesh.dim}D. Give the whole tensor as the conductivity."
            )
        needs_capacity = case.time and (is_main or given) and not case.equation.water_table  # whose pores store enough
        if (key == "conductivity" or (key == "capacity" and needs_capacity)) and getattr(case.equation, key) is None:
            _check_covered(model, key, claimants > 0 if given else np.zeros(mesh.n_cells, dtype=bool))


def _check_covered(model: Model, key: str, has_it: ndarray) -> None:
    if not has_it.all():
        bare = [name for name, cells in model.mesh.regions.items() if not has_it[cells].all()]
        which = f" (in region {', '.join(map(repr, bare[:5]))})" if bare else ""
        raise InputError(
            f"equation.{key}: {np.count_nonzero(~has_it):,} cells{which} have no {key}, and "
            "it has no default. Give one in [equation], or in [regions.NAME]."
        )


def _check_cell_terms(model: Model, densities: Collection[Density]) -> ndarray:
    """Evaluate each density, which refuses values of the wrong sign. Gives the cells whose mass fixes the level."""
    problem, anchors = model.problem, [np.empty(0, dtype=int)]

    def evaluate(density: Density, chunk: Quadrature) -> ndarray:
        values = getattr(problem.integrand(chunk.points), density)
        return chunk.points.cells[values.any(axis=0)] if density == "mass" else anchors[0]

    for density in filter(problem.has, densities):
        order = problem.load_order if density == "load" else problem.matrix_order
        cells = None if problem.varies(density) or density == "mass" else problem.examples_of(density)
        anchors += map_chunks(partial(evaluate, density), over_cells(problem, partial(order, model.degree), 8, cells))
    return np.concatenate(anchors)


def _check_quantities(model: Model) -> None:
    for quantity in model.quantities.values():
        quantity.check(model.problem, model.space)
    case, scope = model.case, model.scope
    shaping = (datum for datum in case_data(case) if scope.varies(datum))
    check_sensitivities(case, model.problem, [part for datum in shaping for part in deciding_parts(case, scope, datum)])
    check_views(model)
    for name, line in model.case.lines.items():
        try:
            sites = model.fields[line.field or SOLUTION].space.locator.find(
                np.linspace(line.start, line.end, line.points)
            )
        except InputError as error:
            raise InputError(f"lines.{name}: {error}") from None
        if (sites.cells < 0).all():
            raise InputError(f"lines.{name}: no point of this line is in the mesh. Check `from`, `to` and their units.")
