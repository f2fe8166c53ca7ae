"""Where an expression of the solution jumps, has a kink, or changes too fast for a Gauss rule."""

from collections.abc import Collection
from functools import lru_cache
from typing import Literal, NamedTuple

import numpy as np
from numpy import ndarray

from pfem.base.expressions.breaks import crossings
from pfem.base.expressions.functions import Function
from pfem.base.expressions.prepared import Separated
from pfem.base.expressions.scope import Scope
from pfem.base.expressions.signals import Signals
from pfem.base.expressions.syntax import SOLUTION, TIME, Call, Expression, Step
from pfem.base.expressions.values import Interval

# Which breaks count: all; those that are sharp; jumps and narrow peaks; narrow peaks alone; or the other jumps.
Breaks = Literal["all", "sharp", "abrupt", "narrow", "lone"]
U = Expression(SOLUTION)
_SCREENING_BOXES = 16  # over the range of u. A function that is gentle on each needs no search
_ACCURACY = 1e-4  # of its range, to which polynomials must follow a function between two levels
_WIDEST_PIECE = 1 / 40  # of the range of u: the edges of wider pieces are no features
_NARROWEST_PIECE = 1e-6  # of it: nearer edges only close in on a singularity
_WINDOW = 1 / 32  # of it, to each side of a break, over which its sharpness is judged
_NARROW_WINDOW = 1 / 100  # of it: a front that moves meets a wider peak at enough Gauss points
_SHARP = 0.02  # of a function's size: how far it may leave its chord over that window unnoticed
_BESIDE = 1e-11  # of that range, or of a tenth of u if that is more, which is past the rounding of a break
_JUMP = 1e-6  # of its size
_GENTLE_BOXES = 32  # over the range of u
_GENTLE = 0.15  # of a function's size: the most that it may change within one of those
_MOST_LEVELS = 200
_SMOOTH = ("+", "-", "*", "negate")


class Switch(NamedTuple):
    """An expression is smooth between the places where `part` takes one of the `levels`, which ascend."""

    part: Expression
    levels: ndarray | None  # None stands for all whole numbers
    rounding: float = 0.0  # the most by which the levels may miss the true breaks

    def pieces(self, values: ndarray) -> ndarray:
        """Return the number of the interval between two levels that each value of the part lies in."""
        return np.floor(values) if self.levels is None else np.searchsorted(self.levels, values, side="right")


class Switches:
    """The switches of some expressions.

    >>> found = Switches(Scope({}, 1), [Expression("where(63 < u < 63.1, 20, 1) + abs(u - x)")], ["u"])
    >>> [(switch.part.text, switch.levels.tolist()) for switch in found.within(0, 100)]
    [('u', [63.0, 63.1]), ('(u - x)', [0.0])]
    """

    def __init__(
        self, scope: Scope, expressions: Collection[Expression], state: Collection[str], breaks: Breaks = "all"
    ) -> None:
        """`state` are the names that stand for the solution and for what is derived from it."""
        self._breaks, self._mixed = breaks, list[Switch]()
        self._of_one: dict[str, list[Expression]] = {}  # functions of the value of one field alone, written in u
        for expression in expressions:
            if expression.names.isdisjoint(state) or _is_polynomial(expression.steps):
                continue
            changing = {name for name in scope.depends_on(expression) if _changes(scope, name, state)}
            values = [name for name in changing if name in state and name.rpartition(".")[2] == SOLUTION]
            for name in values:
                parts = Separated.of(scope, expression, changing - {name}).parts.values()
                closed = (_with_numbers(scope, part, name) for part in parts if name in part.names)
                if rough := [part for part in closed if not _is_polynomial(part.steps)]:
                    self._of_one.setdefault(name, []).extend(rough)
            for steps, levels in crossings(scope, expression) if len(changing) > len(values[:1]) else ():
                part, last = Expression.of_steps(steps, expression.key), steps[-1]
                is_sampled = levels is None and isinstance(last, Call) and isinstance(last.operation, Function)
                used = changing & scope.depends_on(part)
                # A law with kinks in the gradient is smooth enough for a Gauss rule, as its flux is continuous.
                is_kink = breaks != "all" and used.isdisjoint(values) and not _may_jump(scope, expression)
                if not (
                    part.names.isdisjoint(state) or (len(used) == 1 and used <= {*values}) or is_sampled or is_kink
                ):
                    self._mixed.append(Switch(part, levels))

    def __bool__(self) -> bool:
        return bool(self._of_one or self._mixed)

    def is_gentle(self, low: float, high: float) -> bool:
        """Return whether over this range of u there are no more than kinks, between which the values change slowly."""
        lines = np.linspace(low, high, _GENTLE_BOXES + 1)
        parts = (part for parts in self._of_one.values() for part in parts)
        for bounds in (Scope({}, 1).bounds(part, {SOLUTION: Interval(lines[:-1], lines[1:])}) for part in parts):
            changes, size = bounds.high - bounds.low, np.maximum(-bounds.low, bounds.high).max()
            if np.any(bounds.jumps) or not np.max(changes) <= _GENTLE * size:
                return False
        return low < high and not self._mixed

    def within(self, low: float, high: float, field: str = SOLUTION) -> list[Switch]:
        """Return the switches for a field that has about this range. Those of the main field include all mixed ones."""
        # The range is rounded outwards, so that the levels stay the same while an iteration settles.
        unit = 2.0 ** np.ceil(np.log2(0.53 * max(high - low, 1e-3 * abs(high), 1e-3 * abs(low)) or 1)) / 2
        ends, switches = (unit * np.floor(low / unit - 0.37), unit * np.ceil(high / unit + 0.37)), []
        for name in (SOLUTION, f"{field}.{SOLUTION}") if np.isfinite(ends).all() else ():
            found = [_levels(part, *ends, self._breaks) for part in self._of_one.get(name, ())]
            if len(levels := np.unique(np.concatenate([np.empty(0), *found]))):
                part = U if name == SOLUTION else Expression.of_steps((name,), name)
                switches.append(Switch(part, levels, _rounding(levels, ends[1] - ends[0])))
        return switches + self._mixed * (field == SOLUTION)


def _may_jump(scope: Scope, expression: Expression) -> bool:
    return any(
        isinstance(operation, tuple) or getattr(operation, "is_stepped", False)
        for operation, _ in scope.calls(expression)
    )


def _changes(scope: Scope, name: str, state: Collection[str]) -> bool:
    is_given = name in scope.parameters or name in scope.values
    is_spatial = scope.definition(name) is None and scope.varies(Expression.of_steps((name,), name))
    return name in state or name == TIME or not is_given or is_spatial


def _is_polynomial(steps: tuple[Step, ...]) -> bool:
    return all(step.operation in _SMOOTH for step in steps if isinstance(step, Call))


def _with_numbers(scope: Scope, part: Expression, variable: str) -> Expression:
    """Put in the values of its parameters, and u for its variable, so that the expression alone decides its levels."""
    values: dict[str, Step] = {variable: SOLUTION}
    values |= {name: float(scope.evaluate(Expression.of_steps((name,), name))) for name in part.names - {variable}}
    steps = tuple(values.get(step, step) if isinstance(step, str) else step for step in part.steps)
    return Expression.of_steps(steps, part.key)


@lru_cache(maxsize=256)
def _levels(part: Expression, low: float, high: float, breaks: Breaks) -> ndarray:
    """Find the breaks of a function of u alone, and the edges of the pieces that resolve its narrow features."""
    scope, span, lines = Scope({}, 1), high - low, np.linspace(low, high, _SCREENING_BOXES + 1)
    bounds = scope.bounds(part, {SOLUTION: Interval(lines[:-1], lines[1:])})
    if not (np.any(bounds.jumps | bounds.steep) or part.functions):
        return np.empty(0)
    signals = Signals(scope, [part], SOLUTION, np.zeros((3, 1)))
    kinks = signals.breaks(low, high)
    edges = signals.pieces(np.concatenate([[low], kinks, [high]]), _ACCURACY)
    widths = np.minimum(np.diff(edges)[:-1], np.diff(edges)[1:]) / span
    is_refined = np.maximum(np.diff(edges)[:-1], np.diff(edges)[1:]) < _WIDEST_PIECE * span
    levels = np.union1d(kinks, edges[1:-1][is_refined & (widths > _NARROWEST_PIECE)])
    levels = levels[:: len(levels) // _MOST_LEVELS + 1]
    return levels if breaks == "all" or not len(levels) else levels[_count(signals, part, levels, span, breaks)]


def _rounding(levels: ndarray, span: float) -> float:
    return _BESIDE * float(max(span, np.abs(levels).max() / 10))


def _count(signals: Signals, part: Expression, levels: ndarray, span: float, breaks: Breaks) -> ndarray:
    """Tell for each level whether it belongs to a feature of the wanted kind."""
    window = span * (_WINDOW if breaks == "sharp" else _NARROW_WINDOW)
    beside = _rounding(levels, span)
    places = levels + np.array([-window, -beside, beside, window])[:, None]
    first, before, after, last = values = np.nan_to_num(signals.values([part], places)[0], posinf=0, neginf=0)
    sizes, sides = np.abs(values).max(axis=0), np.array([before, after])
    if breaks == "sharp":
        misses = np.abs(sides - (first + last) / 2).max(axis=0)
    else:
        misses = np.maximum(sides - np.maximum(first, last), np.minimum(first, last) - sides).max(axis=0)
    is_near = np.abs(levels[:, None] - levels[misses > _SHARP * sizes]) <= window
    is_near, is_jump = is_near.any(axis=1), np.abs(after - before) > _JUMP * sizes
    return np.asarray(is_jump & ~is_near if breaks == "lone" else is_near | (is_jump & (breaks != "narrow")))
