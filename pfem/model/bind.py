"""From the tables of a case to a problem and its quantities. This is the one place that knows both."""

from collections.abc import Iterator
from dataclasses import replace

from pfem.case import Case
from pfem.case.schema import Boundary, QuantitySpec
from pfem.errors import InputError
from pfem.expressions import Expression, Scope
from pfem.fem.coefficients import NOT_NEGATIVE, POSITIVE, Coefficient, Sign, expressions_in
from pfem.fem.constraints import FixedValue
from pfem.fem.problem import Problem
from pfem.fem.quantities import Extreme, Group, Inflow, Integral, PointValue, QuantityOfInterest
from pfem.fem.selections import REST, Selection, Selections, with_axis
from pfem.fem.terms import Diffusion, Exchange, Influx, Reaction, Source, Term
from pfem.mesh.mesh import Mesh
from pfem.model.groups import find, find_either

_RESISTANCE = Sign(False, "positive (use `value` for a fixed surface)")


def pose(case: Case, mesh: Mesh) -> Problem:
    """`mesh` has a group for each name in the case, as `with_case_groups` gives it."""
    scope = Scope(case.parameters, mesh.extent)
    moving = frozenset(datum for datum in case_data(case) if is_moving(case, scope, datum))

    def material(key: str, sign: Sign | None = None) -> Coefficient:
        given = [(word, region) for word, region in case.regions.items() if getattr(region, key) is not None]
        regions = [(find(mesh, word, "region", f"regions.{word}"), region) for word, region in given]
        fixed = tuple((name, getattr(region, key)) for name, region in regions if region.where not in moving)
        coefficient = Coefficient(getattr(case.equation, key), fixed, sign)
        for _, region in regions:
            if region.where is not None and region.where in moving:
                coefficient = coefficient.overlaid(region.where, getattr(region, key))
        return coefficient

    terms: list[Term] = [
        Diffusion(material("conductivity", POSITIVE)),
        Source(material("source")),
        Reaction(material("reaction", NOT_NEGATIVE)),
    ]
    conditions = [
        condition
        for word, boundary in case.boundaries.items()
        for condition in _conditions(find(mesh, word, "boundary", f"boundaries.{word}"), boundary)
    ]
    claimed = tuple(str(condition.boundary) for condition in conditions if condition.boundary != REST)
    selections = Selections(tuple(_selections(case)), claimed if REST in case.boundaries else None)
    return Problem(
        mesh,
        (*terms, *(condition for condition in conditions if isinstance(condition, Term))),
        tuple(condition for condition in conditions if not isinstance(condition, Term)),
        scope,
        case.mesh.axisymmetric,
        selections,
        moving=moving,
    )


def _conditions(name: str, boundary: Boundary) -> Iterator[Term | FixedValue]:
    if boundary.value is not None:
        yield FixedValue(name, Coefficient(boundary.value))
    if boundary.influx is not None:
        yield Influx(Coefficient(boundary.influx), boundary=name)
    if boundary.h is not None:
        yield Exchange(Coefficient(boundary.h, sign=NOT_NEGATIVE), Coefficient(boundary.ambient), boundary=name)
    if boundary.resistance is not None:
        yield Exchange(
            Coefficient(boundary.resistance, sign=_RESISTANCE), Coefficient(boundary.ambient), True, boundary=name
        )


def has_condition(boundary: Boundary) -> bool:
    return any(_conditions("", boundary))


def _selections(case: Case) -> Iterator[Selection]:
    yield from (Selection(name, "region", table.where) for name, table in case.regions.items() if table.where)
    yield from (Selection(name, "boundary", table.where) for name, table in case.boundaries.items() if table.where)


def with_case_groups(case: Case, mesh: Mesh) -> Mesh:
    """With an empty group for each selection and for `rest`, so that their names can be looked up already."""
    boundaries = {f"boundary:{REST}" if name == REST else name: sides for name, sides in mesh.boundaries.items()}
    groups = {"region": dict(mesh.regions), "boundary": boundaries}
    for selection in _selections(case):
        if selection.name in groups[selection.role]:
            raise InputError(
                f"{selection.where.key}: the mesh already has a group '{selection.name}'. "
                "Remove `where`, or choose a new name."
            )
        groups[selection.role][selection.name] = mesh.outer[:0]
    mesh = mesh.with_groups(groups["region"], boundaries | ({REST: mesh.outer[:0]} if REST in case.boundaries else {}))
    return with_axis(mesh) if case.mesh.axisymmetric else mesh


def quantities_of(case: Case, mesh: Mesh) -> dict[str, QuantityOfInterest]:
    """All but the formulas."""
    return {name: _quantity(name, spec, mesh) for name, spec in case.quantities.items() if spec.formula is None}


def _quantity(name: str, spec: QuantitySpec, mesh: Mesh) -> QuantityOfInterest:
    key, word = f"quantities.{name}.{spec.kind}", str(spec.group)
    if spec.point is not None:
        return PointValue(key, spec.point)
    if spec.kind == "inflow":
        return Inflow(key, Group("boundary", () if word == "all" else (find(mesh, word, "boundary", key),)))
    if spec.kind in ("min", "max"):
        return Extreme(key, find_either(mesh, word, key), 1 if spec.kind == "max" else -1)
    return Integral(key, find_either(mesh, word, key), spec.kind == "average")


def case_data(case: Case) -> Iterator[Expression]:
    """Every coefficient, boundary datum and `where` of a case."""
    for table in (case.equation, *case.regions.values(), *case.boundaries.values()):
        yield from expressions_in(vars(table).values())


def deciding_parts(case: Case, scope: Scope, expression: Expression) -> list[Expression]:
    """The parts of an expression that decide where it jumps. A `where` is such a part as a whole."""
    parts = [replace(expression, steps=steps) for _, arguments in scope.calls(expression) for steps in arguments]
    return parts + [expression] * (expression in case.selections)


def is_moving(case: Case, scope: Scope, expression: Expression) -> bool:
    """Whether an uncertain input decides where the expression jumps. No one mesh can then be cut along it."""
    parts = deciding_parts(case, scope, expression) if case.uncertain else ()
    return any(not scope.depends_on(part).isdisjoint(case.uncertain) for part in parts)
