"""`sensitivity`: each derivative is a quantity of its own, and that of a formula is a formula."""

from collections.abc import Mapping

from pfem.base.expressions import Expression
from pfem.base.expressions.derivatives import ONE, Steps, differentiate
from pfem.base.expressions.syntax import TIME
from pfem.case.entry import Entry, Table
from pfem.case.schema import QuantitySpec
from pfem.errors import suggest


def derivative_name(quantity: str, parameter: str) -> str:
    return f"d{quantity}/d{parameter}"


def with_derivatives(quantities: Mapping[str, QuantitySpec], tables: Table) -> dict[str, QuantitySpec]:
    found = dict(quantities)

    def add(name: str, parameter: str, entry: Entry) -> str:
        derivative, spec = derivative_name(name, parameter), quantities[name]
        if derivative in quantities:
            entry.fail(f"its result '{derivative}' has the name of another quantity. Rename that one.")
        if spec.entry:
            entry.fail(f"cannot be found through the matrix entry '{name}'. Ask for that flow or average by itself.")
        formula = None
        if spec.formula is not None:
            steps = differentiate(spec.formula.steps, lambda other: slope_of(other, parameter, entry))
            formula = Expression.of_steps(steps or (0.0,), entry.key)
        tolerance = spec.sensitivity_tolerance if parameter in spec.sensitivity else None
        found[derivative] = QuantitySpec(
            derivative=(name, parameter),
            formula=formula,
            tolerance=tolerance,
            time=spec.time,
            over_time=spec.over_time,
            field=spec.field,
        )
        return derivative

    def slope_of(name: str, parameter: str, entry: Entry) -> Steps | None:
        if name == parameter:
            return ONE
        if inner := (quantities[name].formula if name in quantities else tables.scope.definition(name)):
            return differentiate(inner.steps, lambda other: slope_of(other, parameter, entry))
        return (add(name, parameter, entry),) if name in quantities else None

    for name, spec in quantities.items():
        if not spec.sensitivity:
            tables.section(name).refuse("sensitivity_tolerance", because="needs `sensitivity` beside it")
        for parameter in spec.sensitivity:
            entry = tables.section(name)["sensitivity"]
            if parameter not in tables.scope.parameters or (parameter == TIME and tables.context.has_time):
                entry.fail(f"'{parameter}' is not in [parameters]. {suggest(parameter, tables.scope.parameters)}")
            Entry(parameter, entry.parts, entry.context).uniform_expression()
            add(name, parameter, entry)
    return found
