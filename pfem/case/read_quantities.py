"""`[quantities]`, `[matrices]` and `[lines]`: what is reported."""

from collections.abc import Collection
from dataclasses import replace
from itertools import product
from typing import Any

from pfem.base.expressions.distributions import Distribution
from pfem.base.expressions.scope import Scope, dependency_order, unknown_name
from pfem.base.expressions.syntax import ARRAY, COORDINATES, SOLUTION, Expression
from pfem.case.derivatives import with_derivatives
from pfem.case.entry import Spec, Table
from pfem.case.schema import Line, MatrixSpec, QuantitySpec
from pfem.errors import InputError

MAX_TERMINALS = 40  # every entry is a quantity, whose joint error is a dense matrix


def read_quantities(tables: Table, matrices: Table, is_symmetric: bool) -> dict[str, QuantitySpec]:
    quantities = {name: _read_quantity(table) for name, table in tables.named_tables()}
    for name, table in matrices.named_tables():
        _add_entries(name, table, quantities, is_symmetric)
    formulas = {name: quantity.formula for name, quantity in quantities.items() if quantity.formula}
    for formula in formulas.values():
        _check_formula(formula, quantities, tables.scope)
    dependency_order(formulas)
    return with_derivatives(quantities, tables)


def _read_quantity(table: Table) -> QuantitySpec:
    if table.exactly_one(*QuantitySpec.KINDS) in ("inflow", "flow", "energy", "formula"):
        table.refuse("of", because="goes only with point, average, integral, min or max")
    if "formula" in table:
        table.refuse("field", because="a formula takes quantities, each of which names its own field")
    return read_of_a_field(table, QuantitySpec)


def read_of_a_field(table: Table, schema: type[Spec]) -> Spec:
    """Read a table that has a `field` and an `of`. That is None where it stands for the field itself."""
    spec: Any = table.read(schema)
    of = spec.of and table.in_field(spec.of, spec.field)
    return replace(spec, of=None if of and of.steps == (SOLUTION,) and SOLUTION not in table.scope.parameters else of)


def entry_name(matrix: str, row: str, column: str) -> str:
    return f"{matrix}_{row}_{column}"


def _add_entries(name: str, table: Table, quantities: dict[str, QuantitySpec], is_symmetric: bool) -> None:
    """Add a matrix's entries. In a symmetric one, each under the diagonal is a formula that repeats the one above."""
    listed, matrix = table.exactly_one("terminals", "sources"), table.read(MatrixSpec)
    if len(matrix.names) > MAX_TERMINALS:
        table[listed].fail(f"has {len(matrix.names)} names, and the limit is {MAX_TERMINALS}. Join some, or split it.")
    for (i, row), (j, column) in product(enumerate(matrix.names), repeat=2):
        if (entry := entry_name(name, row, column)) in quantities:
            table.fail(f"its entry '{entry}' has the name of another quantity. Rename one of them.")
        mirror = Expression.of_steps((entry_name(name, column, row),), table.key) if i > j and is_symmetric else None
        tolerance = None if mirror else matrix.tolerance
        quantities[entry] = QuantitySpec(
            entry=(name, row, column), formula=mirror, tolerance=tolerance, unit=matrix.unit, field=matrix.field
        )


def _check_formula(formula: Expression, quantities: Collection[str], scope: Scope) -> None:
    for name in sorted(scope.depends_on(formula)):
        parameter = scope.parameters.get(name)
        if (
            name in COORDINATES
            or name.startswith(ARRAY)
            or (isinstance(parameter, Distribution) and parameter.is_field)
        ):
            raise InputError(
                f"{formula.key}: {formula.quoted} uses '{name}', which varies in space. "
                "A formula takes only quantities and parameters that are one number."
            )
        if parameter is not None and name in quantities:
            raise InputError(f"{formula.key}: '{name}' is both a quantity and a parameter. Rename one of them.")
        if parameter is None and name not in quantities:
            raise unknown_name(formula, name, [*quantities, *scope.parameters])


def read_line(table: Table) -> Line:
    line = read_of_a_field(table, Line)
    if len(line.start) != len(line.end) or line.start == line.end:
        table["to"].expected("another point than `from`, with as many coordinates")
    return line
