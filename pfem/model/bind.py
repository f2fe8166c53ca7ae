"""From the tables of a case to a problem."""

from collections.abc import Iterator
from dataclasses import replace

from pfem.base.expressions import Expression, Scope
from pfem.base.expressions.syntax import SOLUTION, Call
from pfem.case import Case
from pfem.case.schema import Boundary, InterfaceSpec
from pfem.errors import InputError
from pfem.fem.coefficients import NOT_NEGATIVE, POSITIVE, Coefficient, Sign, expressions_in
from pfem.fem.constraints import Constraint, FixedValue, Floating, Tie
from pfem.fem.mesh_arrays import with_arrays
from pfem.fem.observables import spatial_parts
from pfem.fem.problem import Problem
from pfem.fem.selections import REST, Interface, Selection, Selections, with_axis
from pfem.fem.terms import (
    Contact,
    Diffusion,
    Exchange,
    Influx,
    PointSource,
    Radiation,
    Reaction,
    Source,
    Storage,
    SurfaceSource,
    Term,
)
from pfem.mesh.mesh import Mesh
from pfem.model.groups import find, lookup
from pfem.model.quantities import weights_of
from pfem.model.timing import fixed_shapes, uses_time
from pfem.model.unit_steps import step_parameters, step_sources, with_steps

_STEFAN_BOLTZMANN = "5.670374419e-8"  # W/(m² K⁴)
_NOT_DATA = ("floating", "periodic", "between", "towards")
_RESISTANCE = Sign(False, "positive (use `value` for a fixed surface)")
_CONDUCTANCE = Sign(False, "positive (for a barrier, lay a flat boundary block over the solid)")


def pose(case: Case, mesh: Mesh) -> Problem:
    """Return the case's problem. `mesh` has a group for each name in the case, as `with_case_groups` gives it."""
    scope = with_arrays(Scope(case.parameters, mesh.extent, dimension=mesh.dim), mesh, case.expressions)
    scope = scope.with_values(dict.fromkeys(step_parameters(case).values(), 0.0))
    moving = frozenset(datum for datum in case_data(case) if is_moving(case, scope, datum))

    def material(key: str, sign: Sign | None = None) -> Coefficient:
        given = [(word, region) for word, region in case.regions.items() if getattr(region, key) is not None]
        regions = [(find(mesh, word, "region", f"regions.{word}"), region) for word, region in given]
        fixed = tuple((name, getattr(region, key)) for name, region in regions if region.where not in moving)
        coefficient = Coefficient(getattr(case.equation, key), fixed, sign)
        for _, region in regions:
            if region.where is not None and region.where in moving:
                if key == "power":
                    raise InputError(
                        f"{region.where.key}: moves with an uncertain input, so a `power` cannot be spread over it. "
                        "Give it a `source`: the power over its volume, as an expression."
                    )
                coefficient = coefficient.overlaid(region.where, getattr(region, key))
        return coefficient

    def is_given(key: str) -> bool:
        return any(getattr(table, key) is not None for table in (case.equation, *case.regions.values()))

    terms: list[Term] = [
        Diffusion(material("conductivity", POSITIVE), material("angle") if is_given("angle") else None),
        Source(material("source")),
        *([Source(material("power"), is_total=True)] if is_given("power") else []),
        Reaction(material("reaction", NOT_NEGATIVE)),
        *([Storage(material("capacity", POSITIVE))] if case.time else []),
        *step_sources(case, mesh),
    ]
    conditions = [
        condition
        for word, boundary in case.boundaries.items()
        for condition in _conditions(
            find(mesh, word, "boundary", f"boundaries.{word}"), with_steps(case, mesh, word, boundary), case, mesh
        )
    ]
    claimed = [str(one.boundary) for one in conditions] + [str(one.other) for one in conditions if isinstance(one, Tie)]
    interfaces = tuple(_interface(word, spec, mesh) for word, spec in case.interfaces.items())
    for interface, spec in zip(interfaces, case.interfaces.values(), strict=True):
        conditions += _across(interface.name, spec, case, scope)
    claims = tuple(name for name in claimed if name != REST) if REST in case.boundaries else None
    terms += [condition for condition in conditions if isinstance(condition, Term)]
    if any(one.uses_u(scope) for term in terms for one in term.coefficients):
        scope = scope.with_values({SOLUTION: 0.0})
    return Problem(
        mesh,
        tuple(terms),
        tuple(condition for condition in conditions if not isinstance(condition, Term)),
        scope,
        case.mesh.axisymmetric,
        Selections(tuple(_selections(case)), claims, interfaces),
        moving=moving,
        has_moving_fronts=bool(case.time) and not any(one.derivative or one.entry for one in case.quantities.values()),
        sources=tuple(PointSource(one.point, one.rate, f"sources.{name}") for name, one in case.sources.items()),
        average=case.equation.average,
        probes=tuple(one.point for one in case.quantities.values() if one.point),
        weights=(*weights_of(case, mesh, scope), *fixed_shapes(case, mesh, scope)),
    )


def _conditions(name: str, boundary: Boundary, case: Case, mesh: Mesh) -> Iterator[Term | Constraint]:
    if boundary.value is not None:
        yield FixedValue(name, Coefficient(boundary.value))
    if boundary.floating:
        yield Floating(name)
    if boundary.periodic is not None:
        other = find(mesh, boundary.periodic, "boundary", f"boundaries.{name}.periodic")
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


def has_condition(boundary: Boundary) -> bool:
    return any(value for key, value in vars(boundary).items() if key != "where")


def _interface(word: str, spec: InterfaceSpec, mesh: Mesh) -> Interface:
    key = f"interfaces.{word}"
    between = tuple(find(mesh, region, "region", f"{key}.between") for region in spec.between or ())
    if not (between or spec.where or lookup(mesh, word, "boundary")):
        raise InputError(f"{key}: the mesh has no inner group '{word}'. Say where it lies, with `between` or `where`.")
    return Interface(find(mesh, word, "boundary", key), key, between, spec.where, spec.towards)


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


def _selections(case: Case) -> Iterator[Selection]:
    yield from (Selection(name, "region", table.where) for name, table in case.regions.items() if table.where)
    yield from (Selection(name, "boundary", table.where) for name, table in case.boundaries.items() if table.where)


def with_case_groups(case: Case, mesh: Mesh) -> Mesh:
    """Add an empty group for each selection and for `rest`, so that their names can be looked up already."""
    boundaries = {f"boundary:{REST}" if name == REST else name: sides for name, sides in mesh.boundaries.items()}
    groups = {"region": dict(mesh.regions), "boundary": boundaries}
    for selection in _selections(case):
        if selection.name in groups[selection.role]:
            raise InputError(
                f"{selection.where.key}: the mesh already has a group '{selection.name}'. "
                "Remove `where`, or choose a new name."
            )
        groups[selection.role][selection.name] = mesh.outer[:0]
    for word, interface in case.interfaces.items():
        if interface.between or interface.where:
            if word in (*boundaries, *case.boundaries, "all"):
                raise InputError(
                    f"interfaces.{word}: a boundary has this name already. Choose a new name, or remove `between` and "
                    "`where` if you mean that group of the mesh."
                )
            boundaries[word] = mesh.outer[:0]
    mesh = mesh.with_groups(groups["region"], boundaries | ({REST: mesh.outer[:0]} if REST in case.boundaries else {}))
    return with_axis(mesh) if case.mesh.axisymmetric else mesh


def case_data(case: Case) -> Iterator[Expression]:
    """Yield every coefficient, boundary datum and `where` of a case."""
    for table in (case.equation, *case.regions.values(), *case.boundaries.values(), *case.interfaces.values()):
        yield from expressions_in(value for key, value in vars(table).items() if key not in _NOT_DATA)
    yield from expressions_in(case.time and case.time.initial)
    scope = Scope(case.parameters, 0)
    yield from (part for spec in case.quantities.values() if spec.of for part in spatial_parts(scope, spec.of))


def deciding_parts(case: Case, scope: Scope, expression: Expression) -> list[Expression]:
    """Return the parts of an expression that decide where it jumps. A `where` is such a part as a whole."""
    parts = [replace(expression, steps=steps) for _, arguments in scope.calls(expression) for steps in arguments]
    return parts + [expression] * (expression in case.selections)


def is_moving(case: Case, scope: Scope, expression: Expression) -> bool:
    """Return whether an uncertain input decides where the expression jumps. No one mesh can then be cut along it."""
    parts = deciding_parts(case, scope, expression) if case.uncertain else ()
    return any(not scope.depends_on(part).isdisjoint(case.uncertain) for part in parts)
