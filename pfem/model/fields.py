"""The cells that each further field lives on, and the check that no formula uses one elsewhere."""

from collections.abc import Iterator

import numpy as np
from numpy import ndarray

from pfem.base.expressions import Expression
from pfem.base.expressions.syntax import expressions_in
from pfem.base.expressions.variables import variables_in
from pfem.case import Case
from pfem.errors import InputError
from pfem.fem.problem import Problem
from pfem.fem.quantities import OverGroup, PointValue, QuantityOfInterest
from pfem.fem.space import Space
from pfem.mesh.geometry import cell_centres
from pfem.mesh.mesh import Mesh
from pfem.mesh.stack import stacked
from pfem.model.groups import blaming_field, find


def with_field_cells(case: Case, main: Problem) -> Mesh:
    """Return the main field's mesh, with a copy of the cells to which each field gives a conductivity."""
    mesh, domains = main.mesh, {}
    for name in case.fields:
        own, domains[name] = case.of_field(name), np.arange(mesh.n_cells)
        if own.equation.conductivity is not None:
            continue
        regions = {word: region for word, region in own.regions.items() if region.conductivity is not None}
        with blaming_field(name):
            parts = [mesh.regions[find(mesh, word, "region", f"regions.{word}")] for word in regions]
            domains[name] = np.unique(np.concatenate(parts))
            rough = [word for word, region in regions.items() if region.where in main.curved | main.moving]
            if rough or not len(domains[name]):
                cause = "its `where` is curved, or moves with an uncertain input" if rough else "it is empty"
                raise InputError(
                    f"regions.{(rough or list(regions))[0]}: the field cannot end at this region, since {cause}. Draw "
                    "the region as a block or in the mesh file."
                )
    return stacked(mesh, domains)


def check_domains(problem: Problem, space: Space, quantities: list[QuantityOfInterest]) -> None:
    mesh = problem.mesh
    for expression, cells in _uses(problem, space, quantities):
        for field in {one.field for one in variables_in(expression.names, problem.scope.parameters).values()} - {""}:
            if len(outside := cells[mesh.twin_cells[mesh.fields.index(field)][cells] < 0]):
                main = mesh.twin_cells[0][outside[0]]
                names = [repr(name) for name, members in mesh.regions_of(0).items() if main in members]
                raise InputError(
                    f"{expression.key}: {expression.quoted} uses the field {field}, which does not live at "
                    f"{mesh.place(cell_centres(mesh)[main])}{f', in the region {names[0]}' if names else ''}. Use it "
                    f"only where {field} has a conductivity, or give {field} one there."
                )


def _uses(problem: Problem, space: Space, quantities: list[QuantityOfInterest]) -> Iterator[tuple[Expression, ndarray]]:
    """Yield each expression that may use a field, with the cells that it is evaluated in."""
    mesh = problem.mesh
    for term in problem.terms:
        for values in map(problem.values_of, term.coefficients):
            for number in values.used:
                on_wall = mesh.split_sides(problem.sides_of(term.boundary)).cells if term.boundary else None
                cells = np.flatnonzero(values.choices == number) if on_wall is None else on_wall
                yield from ((one, cells) for one in expressions_in(values.formulas[number]))
    for quantity in quantities:
        if quantity.of and isinstance(quantity, PointValue):
            yield quantity.of, quantity.site(space).cells
        elif quantity.of and isinstance(quantity, OverGroup):
            members = quantity.group.members(mesh)
            yield quantity.of, members if quantity.group.role == "region" else mesh.split_sides(members).cells
