"""Exact derivatives of expressions, which are expressions themselves."""

from collections.abc import Callable
from functools import cache, reduce
from typing import Any, NamedTuple

import numpy as np

from pfem.base.expressions.functions import Function, Operation
from pfem.base.expressions.scope import Scope
from pfem.base.expressions.syntax import Call, Expression, Step, run_steps
from pfem.base.expressions.tables import LookupTable

Steps = tuple[Step, ...]
ONE: Steps = (1.0,)
_ZERO: Steps = (0.0,)
_TABLE_STEP = 1e-7  # of a table's axis: it is straight between its points, so only rounding sets the step
_FUNCTION_STEP = 1e-4  # of the argument of a Python function, for a difference of fourth order
# The partial derivative by each argument, where the arguments are a and b.
_PARTIALS = {
    "+": ("1", "1"),
    "-": ("1", "-1"),
    "negate": ("-1",),
    "*": ("b", "a"),
    "/": ("1 / b", "-a / b^2"),
    "**": ("b * a^(b - 1)", "a^b * log(a)"),
    "%": ("1", "(a % b - a) / b"),
    "sin": ("cos(a)",),
    "cos": ("-sin(a)",),
    "tan": ("1 / cos(a)^2",),
    "asin": ("1 / sqrt(1 - a^2)",),
    "acos": ("-1 / sqrt(1 - a^2)",),
    "atan": ("1 / (1 + a^2)",),
    "sinh": ("cosh(a)",),
    "cosh": ("sinh(a)",),
    "tanh": ("1 - tanh(a)^2",),
    "exp": ("exp(a)",),
    "log": ("1 / a",),
    "log10": ("1 / (a * log(10))",),
    "sqrt": ("0.5 / sqrt(a)",),
    "abs": ("(a > 0) - (a < 0)",),
    "atan2": ("b / (a^2 + b^2)", "-a / (a^2 + b^2)"),
    "hypot": ("a / hypot(a, b)", "b / hypot(a, b)"),
}
_MAY_BE_INFINITE = ("**", "sqrt", "hypot", "asin", "acos")  # the partial derivative, where the value is finite


class _Differentiated(NamedTuple):
    steps: Steps
    slope: Steps | None  # None stands for zero


def derivative(scope: Scope, expression: Expression, name: str) -> Expression | None:
    """Differentiate an expression by a name, through the parameters that it uses. The result is None for zero.

    A jump adds nothing to the derivative.

    >>> derivative(Scope({}, 1), Expression("3 * sin(u) + x"), "u").text
    '(3.0 * cos(u))'
    """

    @cache
    def slope_of(other: str) -> Steps | None:
        definition = None if other == name else scope.definition(other)
        return differentiate(definition.steps, slope_of) if definition else (ONE if other == name else None)

    steps = differentiate(expression.steps, slope_of)
    return None if steps is None else Expression.of_steps(steps, expression.key)


def differentiate(steps: Steps, slope_of: Callable[[str], Steps | None]) -> Steps | None:
    """Apply the chain rule, given the derivative of each name."""

    def operand(step: float | str) -> _Differentiated:
        return _Differentiated((step,), slope_of(step) if isinstance(step, str) else None)

    return run_steps(steps, operand, _differentiated).slope


def _differentiated(operation: Operation, arguments: list[_Differentiated]) -> _Differentiated:
    if operation in ("min", "max", "hypot") and len(arguments) > 2:
        return reduce(lambda a, b: _differentiated(operation, [a, b]), arguments)
    values, slopes = [one.steps for one in arguments], [one.slope for one in arguments]
    steps = _called(operation, *values)
    if not any(slopes):
        return _Differentiated(steps, None)
    if operation in ("where", "min", "max"):
        condition = values[0] if operation == "where" else _called(("<" if operation == "min" else ">",), *values)
        first, second = slopes[-2:]
        return _Differentiated(
            steps, (first or second) and _called("where", condition, first or _ZERO, second or _ZERO)
        )
    terms = []
    for place, slope in enumerate(slopes):
        if slope and (partial := _partial(operation, values, place)):
            term = partial if slope == ONE else slope if partial == ONE else _called("*", partial, slope)
            is_guarded = operation in _MAY_BE_INFINITE and slope != ONE
            terms.append(_called("where", slope, term, _ZERO) if is_guarded else term)
    return _Differentiated(steps, reduce(lambda a, b: _called("+", a, b), terms) if terms else None)


def _partial(operation: Operation, arguments: list[Steps], place: int) -> Steps | None:
    if isinstance(operation, Function):
        is_stepped = isinstance(operation, LookupTable) and operation.is_stepped
        return None if is_stepped else _called(_Slope(operation, place), *arguments)
    if isinstance(operation, tuple) or operation not in _PARTIALS:
        return None
    given = dict(zip("ab", arguments, strict=False))
    rule = _parsed(_PARTIALS[operation][place])
    return tuple(part for step in rule for part in (given[step] if isinstance(step, str) else (step,)))


@cache
def _parsed(text: str) -> Steps:
    return Expression(text).steps


def _called(operation: Operation, *arguments: Steps) -> Steps:
    return (*(step for argument in arguments for step in argument), Call(operation, len(arguments)))


class _Slope(Function):
    """The derivative of a table or a Python function by one of its arguments."""

    def __init__(self, function: Function, place: int) -> None:
        self._function, self._place = function, place
        self.name, self.identity = f"{function.name}_slope", f"{place}{function.identity}"

    def __call__(self, *arguments: Any) -> Any:
        function, place, at = self._function, self._place, np.asarray(arguments[self._place], dtype=float)

        def secant(step: Any) -> Any:
            below, above = (function(*arguments[:place], at + s, *arguments[place + 1 :]) for s in (-step, step))
            return (above - below) / (2 * step)

        if isinstance(function, LookupTable):
            return secant(_TABLE_STEP * (np.ptp(function.axes[place]) or 1))
        step = _FUNCTION_STEP * np.maximum(np.abs(at), _FUNCTION_STEP * (np.abs(at).max(initial=0) or 1))
        # Richardson's extrapolation removes the error that two steps show.
        return (4 * secant(step / 2) - secant(step)) / 3
