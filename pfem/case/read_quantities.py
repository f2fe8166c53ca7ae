"""`[quantities]` and `[lines]`: what is reported."""

from collections.abc import Collection

from pfem.case.schema import Line, QuantitySpec
from pfem.case.table import Entry, Table
from pfem.errors import InputError
from pfem.expressions.distributions import Distribution
from pfem.expressions.scope import Scope, dependency_order, unknown_name
from pfem.expressions.syntax import COORDINATES, Expression

MAX_LINE_POINTS = 1_000_000


def read_quantities(tables: Table, dimension: int | None) -> dict[str, QuantitySpec]:
    quantities = {name: _read_quantity(table, dimension) for name, table in tables.named_tables()}
    formulas = {name: quantity.formula for name, quantity in quantities.items() if quantity.formula}
    for formula in formulas.values():
        _check_formula(formula, quantities, tables.scope)
    dependency_order(formulas)
    return quantities


def _read_quantity(table: Table, dimension: int | None) -> QuantitySpec:
    kind = table.exactly_one("point", "inflow", "average", "integral", "min", "max", "formula")
    keys = table.read(
        point=lambda entry: entry.point(dimension),
        formula=Entry.unchecked_expression,
        tolerance=Entry.tolerance,
        expect=Entry.interval,
        unit=Entry.text,
    )
    if kind not in keys:
        keys["group"] = table[kind].name()
    keys["kind"] = kind
    return QuantitySpec(**keys)


def _check_formula(formula: Expression, quantities: Collection[str], scope: Scope) -> None:
    for name in sorted(scope.depends_on(formula)):
        parameter = scope.parameters.get(name)
        if name in COORDINATES or (isinstance(parameter, Distribution) and parameter.is_field):
            raise InputError(
                f"{formula.key}: {formula.quoted} uses '{name}', which varies in space. "
                "A formula takes only quantities and parameters that are one number."
            )
        if parameter is not None and name in quantities:
            raise InputError(f"{formula.key}: '{name}' is both a quantity and a parameter. Rename one of them.")
        if parameter is None and name not in quantities:
            raise unknown_name(formula, name, [*quantities, *scope.parameters])


def read_line(table: Table, dimension: int | None) -> Line:
    start, end = table["from"].point(dimension), table["to"].point(dimension)
    if len(start) != len(end) or start == end:
        table["to"].expected("another point than `from`, with as many coordinates")
    return Line(start, end, **table.read(points=lambda entry: entry.integer(2, MAX_LINE_POINTS)))
