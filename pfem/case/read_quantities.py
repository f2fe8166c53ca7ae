"""`[quantities]` and `[lines]`: what is reported."""

from collections.abc import Collection

from pfem.case.entry import Table
from pfem.case.schema import Line, QuantitySpec
from pfem.errors import InputError
from pfem.expressions.distributions import Distribution
from pfem.expressions.scope import Scope, dependency_order, unknown_name
from pfem.expressions.syntax import COORDINATES, Expression


def read_quantities(tables: Table) -> dict[str, QuantitySpec]:
    quantities = {name: _read_quantity(table) for name, table in tables.named_tables()}
    formulas = {name: quantity.formula for name, quantity in quantities.items() if quantity.formula}
    for formula in formulas.values():
        _check_formula(formula, quantities, tables.scope)
    dependency_order(formulas)
    return quantities


def _read_quantity(table: Table) -> QuantitySpec:
    table.exactly_one(*QuantitySpec.KINDS)
    return table.read(QuantitySpec)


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


def read_line(table: Table) -> Line:
    line = table.read(Line)
    if len(line.start) != len(line.end) or line.start == line.end:
        table["to"].expected("another point than `from`, with as many coordinates")
    return line
