"""The values of one variable, such as the time, at which an expression jumps or has a kink."""

from collections.abc import Iterator
from itertools import combinations, pairwise

import numpy as np
from numpy import ndarray

from pfem.base.expressions.intervals import Interval
from pfem.base.expressions.python_values import PythonFunction
from pfem.base.expressions.scope import Scope
from pfem.base.expressions.syntax import Call, Expression, Step
from pfem.base.expressions.tables import LookupTable

_HALVINGS = 48  # of the whole span, which leaves a few units of rounding
_SAME = 2.0**-44  # of the span: breaks this near to each other are one
_FIRST_HALVINGS = 26  # bounds cannot tell where two sides only touch, so runs of boxes are judged from this depth
_LONGEST_RUN = 256  # a longer run of boxes then counts as one break
_MOST_BOXES = 4_000_000
_FEW_BOXES = 8  # bounds cost no more on hundreds of boxes, so this few are halved several times at once
_AT_ONCE = 6  # the halvings that they then get
_SAMPLES = 2**16  # at which a Python function is searched for jumps
_LEAST_JUMP = 1e-6  # of that function's size; a smaller jump may be single precision
_ZERO = np.zeros(1)


def breaks(scope: Scope, expression: Expression, name: str, low: float, high: float) -> ndarray:
    """Return the sorted values of `name` in [low, high] between which the expression is smooth.

    A break that moves from place to place, as in `x < t`, is not listed. A Python function is sampled, which finds
    its jumps but not its kinks.

    >>> breaks(Scope({}, 1), Expression("where(t % 10 < 2, 5, abs(t - 15))"), "t", 1, 21).tolist()
    [2.0, 10.0, 12.0, 15.0, 20.0]
    """
    found, size = [np.empty(0)], max(abs(low), abs(high))
    for steps, levels in crossings(scope, expression):
        part = Expression(expression.text, expression.key, steps)
        names = scope.depends_on(part)
        is_known = all(other in scope.parameters or other in scope.values for other in names - {name})
        if name in names and is_known and not scope.with_values({name: low}).varies(part):
            is_sampled = isinstance(steps[-1], Call) and isinstance(steps[-1].operation, PythonFunction)
            found.append(
                _sampled_jumps(scope, part, name, low, high)
                if is_sampled
                else _solutions(scope, part, name, levels, low, high)
            )
    places = np.sort(_rounded(np.concatenate(found), _SAME * (high - low) + 2 * np.spacing(size)).clip(low, high))
    return places[np.diff(places, prepend=-np.inf) > _SAME * size]


def crossings(scope: Scope, expression: Expression) -> Iterator[tuple[tuple[Step, ...], ndarray | None]]:
    """Yield parts of the expression, each with its values that make a break. None stands for all whole numbers."""
    for operation, arguments in scope.operations(expression):
        if isinstance(operation, LookupTable):
            yield from zip(arguments, operation.breaks, strict=True)
        elif isinstance(operation, PythonFunction):
            yield (*sum(arguments, ()), Call(operation, len(arguments))), None
        elif isinstance(operation, tuple) or operation in ("min", "max"):
            is_chain = isinstance(operation, tuple)
            pairs = pairwise(arguments) if is_chain else combinations(arguments, 2)
            yield from (((*left, *right, Call("-", 2)), _ZERO) for left, right in pairs)
        elif operation == "%":
            yield (*arguments[0], *arguments[1], Call("/", 2)), None
        elif operation in ("abs", "atan2"):
            yield arguments[0], _ZERO


def _solutions(scope: Scope, part: Expression, name: str, levels: ndarray | None, low: float, high: float) -> ndarray:
    """Halve every box over which the part's bounds hold a level."""
    boxes, found, depth = np.zeros(1, dtype=np.int64), [], 0
    while len(boxes):
        width = (high - low) / 2**depth
        bounds = scope.bounds(part, {name: Interval(low + boxes * width, low + (boxes + 1) * width)})
        if levels is None:
            holds = np.ceil(bounds.low) <= bounds.high
        else:
            holds = np.searchsorted(levels, bounds.low) < np.searchsorted(levels, bounds.high, side="right")
        boxes = boxes[np.broadcast_to(holds & (bounds.low < bounds.high), boxes.shape)]
        is_last = depth == _HALVINGS or len(boxes) > _MOST_BOXES
        if depth >= _FIRST_HALVINGS or is_last:
            starts = np.flatnonzero(np.diff(boxes, prepend=-2) > 1)
            lengths = np.diff(starts, append=len(boxes))
            is_done = (lengths > _LONGEST_RUN) | is_last
            found.append(low + (boxes[starts] + lengths / 2)[is_done] * width)
            boxes = boxes[np.repeat(~is_done, lengths)]
        halvings = min(_AT_ONCE if len(boxes) <= _FEW_BOXES else 1, _HALVINGS - depth)
        boxes, depth = ((boxes[:, None] << halvings) + np.arange(2**halvings)).ravel(), depth + halvings
    return np.concatenate([np.empty(0), *found])


def _sampled_jumps(scope: Scope, part: Expression, name: str, low: float, high: float) -> ndarray:
    """Follow the larger half of the change between each two samples, for as long as it does not shrink."""

    def values_at(places: ndarray) -> ndarray:
        return np.broadcast_to(scope.with_values({name: places}).evaluate(part, finite=False), places.shape)

    places = np.linspace(low, high, _SAMPLES + 1)
    values = values_at(places)
    boxes = np.array([places[:-1], places[1:], values[:-1], values[1:]])
    least = np.maximum(np.abs(np.diff(values)) / 4, _LEAST_JUMP * np.abs(values).max())
    for _ in range(_HALVINGS - _SAMPLES.bit_length() + 1):
        is_open = np.abs(boxes[3] - boxes[2]) > least
        (start, end, before, after), least = boxes[:, is_open], least[is_open]
        middle = (start + end) / 2
        there = values_at(middle)
        is_early = np.abs(there - before) > np.abs(after - there)
        boxes = np.where(is_early, [start, middle, before, there], [middle, end, there, after])
    return boxes[1]


def _rounded(places: ndarray, slack: float) -> ndarray:
    """Round each to the shortest decimal within the slack, so that a break at 3600 is exactly there."""
    result = places
    if slack > 0:
        finest = int(-np.log10(slack))
        for digits in range(finest, finest - 16, -1):
            shorter = places.round(digits) + 0.0
            result = np.where(np.abs(shorter - places) <= slack, shorter, result)
    return result
