"""From `[boundaries]` and `[interfaces]` to constraints, and to the terms on walls."""

from collections.abc import Iterator

from pfem.base.expressions import Expression, Scope
from pfem.base.expressions.syntax import SOLUTION, Call
from pfem.case import Case
from pfem.case.schema import Boundary, InterfaceSpec
from pfem.fem.coefficients import NOT_NEGATIVE, POSITIVE, Coefficient, Sign
from pfem.fem.constraints import Constraint, FixedValue, Floating, Tie
from pfem.fem.terms import Contact, Exchange, Influx, Radiation, SurfaceSource, Term
from pfem.mesh.mesh import Mesh
from pfem.model.groups import find
from pfem.model.timing import uses_time
from pfem.model.unit_steps import with_steps

_STEFAN_BOLTZMANN = "5.670374419e-8"  # W/(m² K⁴)
_RESISTANCE = Sign(False, "positive (use `value` for a fixed surface)")
_CONDUCTANCE = Sign(False, "positive (for a barrier, lay a flat boundary block over the solid)")


def wall_conditions(case: Case, mesh: Mesh, field: int) -> Iterator[Term | Constraint]:
    for word, boundary in case.boundaries.items():
        name = find(mesh, word, "boundary", f"boundaries.{word}", field)
        yield from _conditions(name, with_steps(case, mesh, word, boundary), case, mesh, field)


def interface_conditions(case: Case, mesh: Mesh, scope: Scope, field: int) -> Iterator[Term | Constraint]:
    for word, spec in case.interfaces.items():
        name = find(mesh, word, "boundary", f"interfaces.{word}", field)
        if not field or len(mesh.boundaries[name]):  # a further field may not live on both sides
            yield from _across(name, spec, case, scope)


def _conditions(name: str, boundary: Boundary, case: Case, mesh: Mesh, field: int) -> Iterator[Term | Constraint]:
    if boundary.value is not None:
        yield FixedValue(name, Coefficient(boundary.value))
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
        yield _radiation(name, boundary, case)


def _radiation(name: str, boundary: Boundary, case: Case) -> Radiation:
    zero, key = case.equation.absolute_zero, f"boundaries.{name}"
    assert zero is not None and boundary.ambient is not None
    ambient = Expression.of_steps(
        (*boundary.ambient.steps, *zero.steps, Call("-", 2)), f"{key}.ambient (above absolute_zero)"
    )
    surface = Expression.of_steps((SOLUTION, *zero.steps, Call("-", 2)), f"{key} (u above absolute_zero)")
    constant = case.equation.stefan_boltzmann or Expression(_STEFAN_BOLTZMANN)
    data = (boundary.emissivity, constant, ambient, surface)
    return Radiation(*(Coefficient(datum, sign=NOT_NEGATIVE) for datum in data), boundary=name)  # type: ignore[arg-type]


def _across(name: str, spec: InterfaceSpec, case: Case, scope: Scope) -> Iterator[Term | Constraint]:
    if spec.source is not None:
        yield SurfaceSource(Coefficient(spec.source), boundary=name)
    if spec.conductance is not None:
        yield Contact(Coefficient(spec.conductance, sign=_CONDUCTANCE), boundary=name)
    elif spec.resistance is None or _is_zero(spec.resistance, case, scope):
        yield Tie(name)
    else:
        yield Contact(Coefficient(spec.resistance, sign=POSITIVE), is_resistance=True, boundary=name)


def _is_zero(expression: Expression, case: Case, scope: Scope) -> bool:
    is_certain = scope.depends_on(expression).isdisjoint(case.uncertain) and not scope.varies(expression)
    return is_certain and not uses_time(case, scope, expression) and not scope.evaluate(expression)
