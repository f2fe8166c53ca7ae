"""What each operator and function computes. Truth is 1 or 0, or nan where it cannot be told."""

import math
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from pfem.base.expressions.functions import Function, Operation
from pfem.base.expressions.values import Value

COORDINATE_ROUNDING = 1e-6  # of the mesh's extent
_RELATIVE_ROUNDING = 1e-9
_FLOAT_ROUNDING = 8 * np.finfo(float).eps


_ONE_ARGUMENT = (
    "sin",
    "cos",
    "tan",
    "asin",
    "acos",
    "atan",
    "sinh",
    "cosh",
    "tanh",
    "exp",
    "log",
    "log10",
    "sqrt",
    "abs",
)
# The least and the most arguments of each.
FUNCTIONS: dict[str, tuple[int, float]] = {
    **dict.fromkeys(_ONE_ARGUMENT, (1, 1)),
    **dict.fromkeys(("hypot", "min", "max"), (2, math.inf)),
    "atan2": (2, 2),
    "where": (3, 3),
}
_ORDERINGS = {"<": np.less, "<=": np.less_equal, ">": np.greater, ">=": np.greater_equal}
COMPARISONS = (*_ORDERINGS, "==", "!=")


def _both(a: Any, b: Any) -> Any:
    """Return False if either is, so that `x > 0 and log(x) < 1` is defined everywhere."""
    return np.where((a == 0) | (b == 0), 0.0, np.abs(np.sign(a) * np.sign(b)))


def _not(a: Any) -> Any:
    return 1 - np.abs(np.sign(a))


_LOGIC: dict[str, Callable[..., Any]] = {"and": _both, "or": lambda a, b: _not(_both(_not(a), _not(b))), "not": _not}
_ARITHMETIC: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in (*_ONE_ARGUMENT, "atan2")},
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "%": np.mod,
    "**": np.power,
    "negate": np.negative,
    "hypot": lambda *values: reduce(np.hypot, values),
    "min": lambda *values: reduce(np.minimum, values),
    "max": lambda *values: reduce(np.maximum, values),
}


def apply(operation: Operation, arguments: list[Value]) -> Value:
    if isinstance(operation, tuple):
        return Value(reduce(_both, map(_compare, operation, arguments, arguments[1:])))
    numbers = [argument.numbers for argument in arguments]
    if isinstance(operation, Function):
        return Value(operation(*numbers))
    if operation in _LOGIC:
        return Value(_LOGIC[operation](*numbers))
    if operation == "where":
        return _choose(*arguments)
    result = _ARITHMETIC[operation](*numbers)
    return Value(result, _slack(operation, arguments, result))


def _choose(condition: Value, a: Value, b: Value) -> Value:
    taken = condition.numbers != 0
    numbers = np.where(np.isnan(condition.numbers), np.nan, np.where(taken, a.numbers, b.numbers))
    if a.slack is None and b.slack is None:
        return Value(numbers)
    return Value(numbers, np.where(taken, _slack_or_zero(a), _slack_or_zero(b)))


def _compare(operator: str, a: Value, b: Value) -> Any:
    if operator in _ORDERINGS:
        holds = _ORDERINGS[operator](a.numbers, b.numbers)
    else:
        slack = _slack_or_zero(a) + _slack_or_zero(b)
        # Far from the origin, a relative allowance on a coordinate would span whole cells.
        relative = np.where(slack > 0, _FLOAT_ROUNDING, _RELATIVE_ROUNDING)
        allowed = slack + relative * np.maximum(np.abs(a.numbers), np.abs(b.numbers))
        gap = np.abs(a.numbers - b.numbers)
        holds = ((gap <= allowed) & np.isfinite(gap)) == (operator == "==")
    return np.where(np.isnan(a.numbers) | np.isnan(b.numbers), np.nan, holds)


def _slack_or_zero(value: Value) -> Any:
    return 0.0 if value.slack is None else value.slack


def _slack(operation: str, arguments: list[Value], result: Any) -> Any:
    loose = {index: argument.slack for index, argument in enumerate(arguments) if argument.slack is not None}
    if not loose:
        return None
    if operation in ("abs", "hypot", "min", "max"):
        return reduce(np.maximum, loose.values())

    def change(index: int, shift: Any) -> Any:
        shifted = (a.numbers + shift if i == index else a.numbers for i, a in enumerate(arguments))
        return np.abs(_ARITHMETIC[operation](*shifted) - result)

    # The smaller of the two sides, since the other may cross a jump or leave the function's domain.
    return sum(np.fmin(change(index, slack), change(index, -slack)) for index, slack in loose.items())
