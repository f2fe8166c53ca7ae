"""From `[boundaries]` and `[interfaces]` to constraints, and to the terms on walls."""

from collections.abc import Iterator

from pfem.base.expressions import Expression, Scope
from pfem.base.expressions.syntax import SOLUTION, Call
from pfem.base.expressions.variables import variables_in
from pfem.case import Case
from pfem.case.schema import Boundary, InterfaceSpec
from pfem.fem.coefficients import CONDUCTING_OR_NOT, NOT_NEGATIVE, POSITIVE, Coefficient, Sign
from pfem.fem.constraints import Constraint, FixedValue, Floating, SeepageFace, Tie, ValueAtInfinity
from pfem.fem.terms import (
    Contact,
    Exchange,
    GapRadiation,
    Influx,
    Limit,
    OpenEnd,
    Radiation,
    Seepage,
    Sheet,
    Storage,
    SurfaceSource,
    Term,
)
from pfem.mesh.mesh import Mesh
from pfem.model.groups import find
from pfem.model.surfaces import CONVEX, gas_mark
from pfem.model.timing import uses_time
from pfem.model.unit_steps import with_steps

_STEFAN_BOLTZMANN = "5.670374419e-8"  # W/(m² K⁴)
_RESISTANCE = Sign(False, "positive (use `value` for a fixed surface)")
_CONDUCTANCE = Sign(False, "positive (for a barrier, lay a flat boundary block over the solid)")


def wall_conditions(case: Case, mesh: Mesh, field: int, diffusion: Term) -> Iterator[Term | Constraint]:
    for word, boundary in case.boundaries.items():
        name = find(mesh, word, "boundary", f"boundaries.{word}", field)
        found = list(_conditions(name, with_steps(case, mesh, word, boundary), case, mesh, field))
        elevation, terms = case.equation.water_table, tuple(one for one in found if isinstance(one, Term))
        yield from found
        if (
            elevation
            and boundary.at_most
            and boundary.at_most.steps == elevation.steps
            and not (found or boundary.at_least)
        ):
            yield SeepageFace(name, Coefficient(elevation))  # the pressure is never negative, so it is zero all along
        elif boundary.at_most:
            seepage = diffusion if elevation and isinstance(diffusion, Seepage) else None
            yield Limit(Coefficient(boundary.at_most), 1, terms, seepage, boundary=name)
        if boundary.at_least:
            yield Limit(Coefficient(boundary.at_least), -1, terms, boundary=name)


def skins(case: Case, mesh: Mesh, field: int) -> Iterator[Term]:
    """Yield the terms of the sheets, and of the walls of gases."""
    for kind in ("boundaries", "interfaces"):
        for word, sheet in ((word, one.sheet) for word, one in getattr(case, kind).items() if one.sheet):
            name = find(mesh, word, "boundary", f"{kind}.{word}", field)
            conductance = _joined(sheet.conductivity, "*", sheet.thickness)
            yield Sheet(Coefficient(conductance, sign=CONDUCTING_OR_NOT), boundary=name, is_skin=True)
            if case.time and sheet.capacity:
                capacity = _joined(sheet.capacity, "*", sheet.thickness)
                yield Storage(Coefficient(capacity, sign=NOT_NEGATIVE), boundary=name, is_skin=True)
    for word, region in case.regions.items():
        if region.emissivity is not None:
            emissivity, constant, surface = _radiating(region.emissivity, f"regions.{word}", case)
            yield Radiation(emissivity, constant, None, surface, True, boundary=gas_mark(word), is_skin=True)


def _joined(first: Expression, operation: str, second: Expression, key: str = "") -> Expression:
    return Expression.of_steps((*first.steps, *second.steps, Call(operation, 2)), key or first.key)


def not_below_elevation(case: Case, head: Expression | None) -> Expression | None:
    """Raise a head to the elevation wherever it would stand for dry ground."""
    return _joined(head, "max", case.equation.water_table) if head and case.equation.water_table else head


def interface_conditions(case: Case, mesh: Mesh, scope: Scope, field: int) -> Iterator[Term | Constraint]:
    for word, spec in case.interfaces.items():
        name = find(mesh, word, "boundary", f"interfaces.{word}", field)
        if not field or len(mesh.boundaries[name]):  # a further field may not live on both sides
            yield from _across(name, spec, case, scope)


def _conditions(name: str, boundary: Boundary, case: Case, mesh: Mesh, field: int) -> Iterator[Term | Constraint]:
    if (value := not_below_elevation(case, boundary.value)) is not None:
        is_given = not variables_in(value.names, case.parameters)
        yield FixedValue(name, Coefficient(value)) if is_given else Limit(Coefficient(value), 0, boundary=name)
    if boundary.open:
        ambient = not_below_elevation(case, boundary.ambient)
        yield ValueAtInfinity(name, Coefficient(ambient)) if ambient else OpenEnd(Coefficient(None), boundary=name)
    if boundary.floating:
        yield Floating(name)
    if boundary.periodic is not None:
        other = find(mesh, boundary.periodic, "boundary", f"boundaries.{name}.periodic", field)
        yield Tie(name, other, Coefficient(boundary.offset))
    if boundary.inflow is not None:
        yield Influx(Coefficient(boundary.inflow), is_total=True, boundary=name)
    if boundary.influx is not None:
        yield Influx(Coefficient(boundary.influx), boundary=name)
    if boundary.h is not None:
        yield Exchange(Coefficient(boundary.h, sign=NOT_NEGATIVE), Coefficient(boundary.ambient), boundary=name)
    if boundary.resistance is not None:
        yield Exchange(
            Coefficient(boundary.resistance, sign=_RESISTANCE), Coefficient(boundary.ambient), True, boundary=name
        )
    if boundary.emissivity is not None:
        emissivity, constant, surface = _radiating(boundary.emissivity, f"boundaries.{name}", case)
        around = boundary.ambient and _absolute(
            boundary.ambient, f"boundaries.{name}.ambient (above absolute_zero)", case
        )
        sees_others = not field and boundary.view_factors is not False and CONVEX not in mesh.marks
        yield Radiation(emissivity, constant, around or None, surface, sees_others, boundary=name)


def _absolute(temperature: Expression, key: str, case: Case) -> Coefficient:
    assert case.equation.absolute_zero is not None
    return Coefficient(_joined(temperature, "-", case.equation.absolute_zero, key), sign=NOT_NEGATIVE)


def _radiating(emissivity: Expression, key: str, case: Case) -> tuple[Coefficient, Coefficient, Coefficient]:
    """Return the emissivity, the constant of Stefan and Boltzmann, and the absolute temperature."""
    constant = case.equation.stefan_boltzmann or Expression(_STEFAN_BOLTZMANN)
    surface = _absolute(Expression(SOLUTION), f"{key} (u above absolute_zero)", case)
    return Coefficient(emissivity, sign=NOT_NEGATIVE), Coefficient(constant, sign=NOT_NEGATIVE), surface


def _across(name: str, spec: InterfaceSpec, case: Case, scope: Scope) -> Iterator[Term | Constraint]:
    if spec.source is not None:
        yield SurfaceSource(Coefficient(spec.source), boundary=name)
    if spec.conductance is not None:
        yield Contact(Coefficient(spec.conductance, sign=_CONDUCTANCE), boundary=name)
    elif spec.resistance is not None and not _is_zero(spec.resistance, case, scope):
        yield Contact(Coefficient(spec.resistance, sign=POSITIVE), is_resistance=True, boundary=name)
    elif spec.resistance is not None or spec.emissivity is None:
        yield Tie(name)
        return
    if spec.emissivity is not None:
        yield GapRadiation(*_radiating(spec.emissivity, f"interfaces.{name}", case), boundary=name)


def _is_zero(expression: Expression, case: Case, scope: Scope) -> bool:
    if variables_in(expression.names, case.parameters):
        return False
    is_certain = scope.depends_on(expression).isdisjoint(case.uncertain) and not scope.varies(expression)
    return is_certain and not uses_time(case, scope, expression) and not scope.evaluate(expression)
