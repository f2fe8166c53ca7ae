"""`sensitivity`: each derivative is a quantity of its own, and that of a formula is a formula."""

from collections.abc import Mapping

from pfem.case.entry import Entry, Table
from pfem.case.schema import QuantitySpec
from pfem.errors import suggest
from pfem.expressions import Expression
from pfem.expressions.scope import step_for
from pfem.expressions.syntax import Call, Step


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
            step = step_for(float(tables.scope.evaluate(Expression(parameter))))
            above, below = (moved(spec.formula.steps, parameter, change, entry) for change in (step, -step))
            formula = Expression.of_steps((*above, *below, Call("-", 2), 2 * step, Call("/", 2)), entry.key)
        tolerance = spec.sensitivity_tolerance if parameter in spec.sensitivity else None
        found[derivative] = QuantitySpec(derivative=(name, parameter), formula=formula, tolerance=tolerance)
        return derivative

    def moved(steps: tuple[Step, ...], parameter: str, change: float, entry: Entry) -> list[Step]:
        """The steps of a formula, with the parameter changed, and every quantity to first order."""
        result: list[Step] = []
        for step in steps:
            if not isinstance(step, str):
                result.append(step)
            elif step == parameter:
                result += [step, change, Call("+", 2)]
            elif inner := (quantities[step].formula if step in quantities else tables.scope.definition(step)):
                result += moved(inner.steps, parameter, change, entry)
            elif step in quantities:
                result += [step, add(step, parameter, entry), change, Call("*", 2), Call("+", 2)]
            else:
                result.append(step)
        return result

    for name, spec in quantities.items():
        if not spec.sensitivity:
            tables.section(name).refuse("sensitivity_tolerance", because="needs `sensitivity` beside it")
        for parameter in spec.sensitivity:
            entry = tables.section(name)["sensitivity"]
            if parameter not in tables.scope.parameters:
                entry.fail(f"'{parameter}' is not in [parameters]. {suggest(parameter, tables.scope.parameters)}")
            Entry(parameter, entry.parts, entry.context).uniform_expression()
            add(name, parameter, entry)
    return found
