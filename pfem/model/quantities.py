"""From the quantities of a case to functionals on a mesh."""

from collections.abc import Iterator
from dataclasses import replace

from pfem.base.expressions import Expression, Scope
from pfem.base.expressions.scope import step_for
from pfem.base.expressions.syntax import NORMALS, SOLUTION
from pfem.case import Case, load_case
from pfem.case.entry import join_key
from pfem.errors import InputError, suggest
from pfem.fem.data import Role
from pfem.fem.derived import MatrixEntry, Sensitivity, StepResponse
from pfem.fem.inflows import Flow, Inflow
from pfem.fem.moving import Tangled, strain_rate
from pfem.fem.observables import ENERGY, spatial_parts
from pfem.fem.problem import Problem
from pfem.fem.quantities import Extreme, Integral, OverGroup, PointValue, QuantityOfInterest
from pfem.fem.selections import Group
from pfem.mesh.mesh import Mesh
from pfem.model.groups import find, find_either, lookup
from pfem.model.unit_steps import step_parameters


def quantities_of(case: Case, mesh: Mesh) -> dict[str, QuantityOfInterest]:
    """Return the case's quantities other than formulas."""
    return {name: _quantity(case, name, mesh) for name, spec in case.quantities.items() if spec.formula is None}


def weights_of(case: Case, mesh: Mesh, scope: Scope) -> Iterator[tuple[Expression, Group]]:
    """Yield what varies in space in the expressions that are taken over groups."""
    for name, spec in case.quantities.items():
        if (
            spec.of
            and (mesh.is_stacked or not case.fields or not spec.field)
            and isinstance(quantity := _quantity(case, name, mesh), OverGroup)
        ):
            yield from ((part, quantity.group) for part in spatial_parts(scope, spec.of))


def _quantity(case: Case, name: str, mesh: Mesh) -> QuantityOfInterest:
    spec = case.quantities[name]
    key, words, of = f"quantities.{name}.{spec.kind}", spec.groups, spec.of
    field = mesh.fields.index(spec.field) if spec.field and mesh.is_stacked else 0

    def named(role: Role) -> Group:
        return Group(
            role, () if "all" in words else tuple(find(mesh, word, role, key, field) for word in words), field, True
        )

    if spec.entry:
        key, own = f"matrices.{spec.entry[0]}", case.of_field(spec.field or SOLUTION)
        make = _terminal if case.matrices[spec.entry[0]].terminals else _heated
        entry = MatrixEntry(key, *(make(own, word, mesh, key, field) for word in spec.entry[1:]), field=field)
        step = step_parameters(case).get((spec.entry[0], spec.entry[2]))
        return entry if step is None else StepResponse(key, entry.row, step, entry, field=field)
    if spec.derivative:
        return Sensitivity(key, _quantity(case, spec.derivative[0], mesh), spec.derivative[1], field=field)
    if spec.flow:
        return Flow(key, tuple(_interface(case, word, mesh, key, field) for word in words), field=field)
    if spec.inflow:
        return Inflow(key, named("boundary"), field=field)
    if spec.energy:
        return Integral(key, named("region"), of=ENERGY, field=field)
    group = _group(mesh, words, key, field) if words else Group("region")
    if of and group.role == "region" and (normals := sorted(of.names.intersection(NORMALS) - case.parameters.keys())):
        raise InputError(f"{of.key}: uses '{normals[0]}', but only a boundary has a normal. Take it over a boundary.")
    if spec.point is not None:
        return PointValue(key, spec.point, of=of, field=field)
    if spec.kind in ("min", "max"):
        return Extreme(key, group, 1 if spec.kind == "max" else -1, of=of, field=field)
    return Integral(key, group, spec.kind == "average", of=of, field=field)


def _group(mesh: Mesh, words: tuple[str, ...], key: str, field: int) -> Group:
    groups = [find_either(mesh, word, key, field) for word in words]
    if len({group.role for group in groups}) > 1:
        raise InputError(
            f"{key}: lists both regions and boundaries. Make a quantity of each, and join them by a formula."
        )
    return Group(groups[0].role, () if "all" in words else tuple(name for one in groups for name in one.names), field)


def _interface(case: Case, word: str, mesh: Mesh, key: str, field: int) -> str:
    if word not in case.interfaces:
        is_boundary = lookup(mesh, word, "boundary") is not None
        cure = suggest(word, case.interfaces) if case.interfaces and not is_boundary else f"Add [interfaces.{word}]."
        raise InputError(
            f"{key}: there is no interface '{word}'. {cure}" + " For an outer wall, use `inflow`." * is_boundary
        )
    if field and not len(mesh.boundaries[find(mesh, word, "boundary", key, field)]):
        raise InputError(
            f"{key}: the field {mesh.fields[field]} does not live on both sides of '{word}'. Use `inflow`."
        )
    return find(mesh, word, "boundary", key, field)


def _terminal(case: Case, word: str, mesh: Mesh, key: str, field: int) -> OverGroup:
    name = find(mesh, word, "boundary", f"{key}.terminals")
    tables = [table for other, table in case.boundaries.items() if lookup(mesh, other, "boundary") == name]
    if not any(table.value or table.ambient for table in tables):
        raise InputError(f"{key}.terminals: '{word}' has no `value` or `ambient`. Give it one in [boundaries.{word}].")
    return Inflow(f"{key}.terminals", Group("boundary", (mesh.group_name(name, field),), field, True), field=field)


def _heated(case: Case, word: str, mesh: Mesh, key: str, field: int) -> OverGroup:
    if case.equation.average:
        raise InputError(f"{key}: a unit power has nowhere to go in a model with an `average`. Give it a cooled wall.")
    names = () if word == "all" else (find(mesh, word, "region", f"{key}.sources", field),)
    return Integral(f"{key}.sources", Group("region", names, field), is_average=True, field=field)


def check_sensitivities(case: Case, problem: Problem, deciding: list[Expression]) -> None:
    """Refuse a derivative by a parameter that moves what the mesh cannot follow, or that is `deciding` such a jump."""

    def places(one: Case) -> object:
        mesh = replace(one.mesh, box=None, blocks=(), size=None)
        return mesh, one.tables, [spec.time for spec in one.quantities.values()], one.time and one.time.end

    scope = problem.scope
    for parameter, name in {one: name for name, spec in case.quantities.items() for one in spec.sensitivity}.items():
        value, key = float(scope.evaluate(Expression(parameter))), f"quantities.{name}.sensitivity"
        changes = {join_key("parameters", parameter): value + 10 * step_for(value), "correlations": None}
        try:
            is_stuck = places(load_case(case, changes)) != places(case)
        except InputError:  # as for a count of cells
            is_stuck = True
        cause = "is in a time, a table, the cells or a condition that no mesh can follow"
        if parameter in problem.dimensions and not is_stuck:
            try:
                strain_rate(problem, parameter, value)
                is_stuck, cause = (
                    bool(problem.enclosures()),
                    "moves faces that see each other, which rays cannot follow",
                )
            except Tangled as error:
                is_stuck, cause = True, f"cannot move the mesh, since {error}"
        elif any(parameter in scope.depends_on(part) for part in deciding):
            is_stuck = True
        if is_stuck:
            raise InputError(f"{key}: '{parameter}' {cause}. Sweep it over two near values, with a tolerance.")
