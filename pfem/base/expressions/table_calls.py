"""Rewriting the calls of tables in an expression."""

from collections.abc import Callable
from dataclasses import replace

from pfem.base.expressions.functions import Operation
from pfem.base.expressions.syntax import Call, Expression, Step, run_steps
from pfem.base.expressions.tables import LookupTable

Steps = tuple[Step, ...]


def call_of(operation: Operation, arguments: list[Steps]) -> Steps:
    return (*(step for argument in arguments for step in argument), Call(operation, len(arguments)))


def rewritten(expression: Expression, rewrite: Callable[[LookupTable, list[Steps]], Steps]) -> Expression:
    """Replace each call of a table by the steps that `rewrite` gives for it and the steps of its arguments."""
    if not expression.functions:
        return expression

    def call(operation: Operation, arguments: list[Steps]) -> Steps:
        return rewrite(operation, arguments) if isinstance(operation, LookupTable) else call_of(operation, arguments)

    def operand(step: float | str) -> Steps:
        return (step,)

    return replace(expression, steps=run_steps(expression.steps, operand, call))


def with_repeats(expression: Expression) -> Expression:
    """Wrap the arguments of a table that repeats with `%`, whose jumps the mesh and the time steps follow."""

    def wrapped(table: LookupTable, arguments: list[Steps]) -> Steps:
        for index, (low, high) in enumerate(table.periods):
            if high > low:
                arguments[index] += (low, Call("-", 2), high - low, Call("%", 2), low, Call("+", 2))
        return call_of(table, arguments)

    return rewritten(expression, wrapped)
