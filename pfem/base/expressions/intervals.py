"""Interval arithmetic: bounds on an expression over a box. They find the thin features that sampling misses."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import numpy as np

from pfem.base.expressions.functions import Function, Operation
from pfem.base.expressions.operations import apply
from pfem.base.expressions.values import Interval, Value

_GENTLE_WIDTH = 2  # a few Gauss points follow exp, sin or tanh over this much of their argument
_GENTLE_RATIO = 3  # they follow a root, a logarithm or a reciprocal over this ratio of it
_GENTLE_POWER = 4  # they follow a power up to this one anywhere


def enclose(operation: Operation, arguments: list[Interval], as_sampled: bool = False) -> Interval:
    """Bound one operation. With `as_sampled`, comparisons keep all over a box their truth at its sample."""
    sample = apply(operation, [argument.sample or Value((argument.low + argument.high) / 2) for argument in arguments])
    if isinstance(operation, tuple) or (isinstance(operation, str) and operation in _LOGIC):
        if as_sampled:
            return Interval.exactly(sample.numbers)
        if isinstance(operation, tuple):
            truth = reduce(_both, map(_compare, operation, arguments, arguments[1:]))
        else:
            truth = _LOGIC[operation](*map(_truth, arguments))
        return Interval(1.0 * truth.low, 1.0 * truth.high, sample, jumps=truth.low != truth.high)
    if operation == "where":
        return replace(_choose(_truth(arguments[0]), *arguments[1:]), sample=sample)
    if isinstance(operation, Function):
        result = operation.enclose(arguments, as_sampled) or Interval(sample.numbers, sample.numbers)
    else:
        result = _ARITHMETIC[operation](*arguments)
    low, high = np.where(np.isnan(result.low), -np.inf, result.low), np.fmin(result.high, np.inf)
    jumps, steep = result.jumps & (not as_sampled), result.steep
    for argument in arguments:
        jumps, steep = jumps | argument.jumps, steep | argument.steep
    return Interval(low, high, sample, jumps, steep & (low < high))


def _truth(a: Interval) -> Interval:
    return Interval(~np.asarray(a.holds(0)), np.asarray((a.low != 0) | (a.high != 0)))


def _both(a: Interval, b: Interval) -> Interval:
    return Interval(a.low & b.low, a.high & b.high)


_LOGIC: dict[str, Callable[..., Interval]] = {
    "and": _both,
    "or": lambda a, b: Interval(a.low | b.low, a.high | b.high),
    "not": lambda a: Interval(~a.high, ~a.low),
}


def _compare(operator: str, a: Interval, b: Interval) -> Interval:
    if operator in (">", ">="):
        a, b = b, a
    if operator in ("<", ">"):
        return Interval(np.less(a.high, b.low), np.less(a.low, b.high))
    if operator in ("<=", ">="):
        return Interval(np.less_equal(a.high, b.low), np.less_equal(a.low, b.high))
    # Continuous sides are equal all over a box, as on a wall, or else on a part of it that has no measure.
    samples = [side.sample or Value((side.low + side.high) / 2) for side in (a, b)]
    may_be_wall = any(sample.slack is not None for sample in samples) | ((a.low == a.high) & (b.low == b.high))
    equal = (apply(("==",), samples).numbers == 1) & may_be_wall
    unsure = (a.jumps | b.jumps) & (a.low <= b.high) & (b.low <= a.high)
    holds = equal == (operator == "==")
    return Interval(holds & ~unsure, holds | unsure)


def _choose(condition: Interval, a: Interval, b: Interval) -> Interval:
    takes_a, takes_b = condition.high, ~condition.low
    return Interval(
        np.minimum(np.where(takes_a, a.low, np.inf), np.where(takes_b, b.low, np.inf)),
        np.maximum(np.where(takes_a, a.high, -np.inf), np.where(takes_b, b.high, -np.inf)),
        jumps=(takes_a & takes_b) | (takes_a & a.jumps) | (takes_b & b.jumps),
        steep=(takes_a & a.steep) | (takes_b & b.steep),
    )


def _hull(values: list[Any], steep: Any = False) -> Interval:
    return Interval(reduce(np.fmin, values), reduce(np.fmax, values), steep=steep)


def _spans_a_ratio(a: Interval) -> Any:
    size = a.magnitude
    return size.high > _GENTLE_RATIO * size.low


def _multiply(a: Interval, b: Interval) -> Interval:
    return _hull([a.low * b.low, a.low * b.high, a.high * b.low, a.high * b.high])


def _reciprocal(a: Interval) -> Interval:
    has_pole = a.holds(0)
    low = np.where(has_pole & (a.low < 0), -np.inf, np.divide(1, a.high))
    return Interval(low, np.where(has_pole & (a.high > 0), np.inf, np.divide(1, a.low)), steep=_spans_a_ratio(a))


def _divide(a: Interval, b: Interval) -> Interval:
    return replace(_multiply(a, _reciprocal(b)), steep=_spans_a_ratio(b))


def _power(a: Interval, b: Interval) -> Interval:
    if np.ndim(b.low) == 0 and b.low == b.high and float(b.low).is_integer():
        base = a if b.low % 2 else a.magnitude
        raised = Interval(base.low ** abs(b.low), base.high ** abs(b.low))
        if b.low < 0:
            return _reciprocal(raised)
        return replace(raised, steep=_spans_a_ratio(raised) if b.low > _GENTLE_POWER else False)
    raised = _hull([np.power(np.maximum(base, 0), power) for base in (a.low, a.high) for power in (b.low, b.high)])
    is_wild = (a.low < 0) & _passes(b, 0, 1)  # a negative number has whole powers, of either sign
    low, high = np.where(is_wild, -np.inf, raised.low), np.where(is_wild, np.inf, raised.high)
    return Interval(low, high, steep=_spans_a_ratio(a) | _spans_a_ratio(raised))


def _remainder(a: Interval, b: Interval) -> Interval:
    wraps = (np.floor(a.low / b.low) != np.floor(a.high / b.low)) | (b.low != b.high)
    low = np.where(wraps, np.minimum(b.low, 0), np.mod(a.low, b.low))
    return Interval(low, np.where(wraps, np.maximum(b.high, 0), np.mod(a.high, b.low)), jumps=wraps)


def _monotone(function: Callable[[Any], Any], a: Interval) -> Interval:
    return _hull([function(a.low), function(a.high)], a.high - a.low > _GENTLE_WIDTH)


def _of_positive(function: Callable[[Any], Any], a: Interval) -> Interval:
    return _hull([function(np.maximum(a.low, 0)), function(np.maximum(a.high, 0))], _spans_a_ratio(a))


def _arc(function: Callable[[Any], Any], a: Interval) -> Interval:
    size = a.magnitude
    ends = [function(np.clip(end, -1, 1)) for end in (a.low, a.high)]
    return _hull(ends, _spans_a_ratio(Interval(1 - size.high, 1 - size.low)))


def _passes(a: Interval, phase: float, period: float) -> Any:
    return np.ceil((a.low - phase) / period) <= (a.high - phase) / period


def _wave(function: Callable[[Any], Any], crest: float, a: Interval) -> Interval:
    ends = _monotone(function, a)
    low = np.where(_passes(a, crest + np.pi, 2 * np.pi), -1, ends.low)
    return Interval(low, np.where(_passes(a, crest, 2 * np.pi), 1, ends.high), steep=ends.steep)


def _tangent(a: Interval) -> Interval:
    has_pole = _passes(a, np.pi / 2, np.pi)
    low, high = np.where(has_pole, -np.inf, np.tan(a.low)), np.where(has_pole, np.inf, np.tan(a.high))
    return Interval(low, high, steep=high - low > _GENTLE_WIDTH)


def _angle(y: Interval, x: Interval) -> Interval:
    corners = _hull([np.arctan2(b, a) for b in (y.low, y.high) for a in (x.low, x.high)])
    wraps = (y.low < 0) & (y.high >= 0) & (x.low <= 0)
    low, high = np.where(wraps, -np.pi, corners.low), np.where(wraps, np.pi, corners.high)
    return Interval(low, high, jumps=wraps, steep=x.holds(0) & y.holds(0))


def _hypot(*sides: Interval) -> Interval:
    sizes = [side.magnitude for side in sides]
    result = Interval(reduce(np.hypot, [size.low for size in sizes]), reduce(np.hypot, [size.high for size in sizes]))
    return replace(result, steep=_spans_a_ratio(result))


def _extreme(function: Callable[[Any, Any], Any], *choices: Interval) -> Interval:
    low, high = reduce(function, [one.low for one in choices]), reduce(function, [one.high for one in choices])
    rivals = sum(1 * ((one.low <= high) if function is np.minimum else (one.high >= low)) for one in choices)
    return Interval(low, high, steep=rivals > 1)


_ARITHMETIC: dict[str, Callable[..., Interval]] = {
    "+": lambda a, b: Interval(a.low + b.low, a.high + b.high),
    "-": lambda a, b: Interval(a.low - b.high, a.high - b.low),
    "negate": lambda a: Interval(-a.high, -a.low),
    "*": _multiply,
    "/": _divide,
    "**": _power,
    "%": _remainder,
    **{name: partial(_monotone, getattr(np, name)) for name in ("exp", "sinh", "tanh", "atan")},
    **{name: partial(_of_positive, getattr(np, name)) for name in ("sqrt", "log", "log10")},
    **{name: partial(_arc, getattr(np, name)) for name in ("asin", "acos")},
    "cosh": lambda a: _monotone(np.cosh, a.magnitude),
    "sin": partial(_wave, np.sin, np.pi / 2),
    "cos": partial(_wave, np.cos, 0),
    "tan": _tangent,
    "atan2": _angle,
    "abs": lambda a: replace(a.magnitude, steep=(a.low < 0) & (a.high > 0)),
    "hypot": _hypot,
    "min": partial(_extreme, np.minimum),
    "max": partial(_extreme, np.maximum),
}
