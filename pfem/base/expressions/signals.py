"""How expressions depend on one variable, such as the time: where they break, and polynomials between."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np
from numpy import ndarray
from scipy.linalg import qr

from pfem.base.expressions import Expression, Scope
from pfem.base.expressions.breaks import breaks
from pfem.base.expressions.functions import Function
from pfem.base.expressions.intervals import Interval
from pfem.base.expressions.syntax import Call, Step, arguments_of
from pfem.base.expressions.tables import LookupTable
from pfem.errors import InputError

Steps = tuple[Step, ...]
DEGREE = 5
NEAR = 2.0**-40  # of the span: the nearest that a value is read beside a break, and the shortest piece
NODES = (np.polynomial.legendre.leggauss(DEGREE + 1)[0] + 1) / 2
_TO_POWERS = np.linalg.inv(np.vander(NODES, increasing=True))
_CHECKS = np.array([0.002, 0.27, 0.5, 0.73, 0.998])
_AT_CHECKS = np.vander(_CHECKS, DEGREE + 1, increasing=True) @ _TO_POWERS
_FIRST_PIECES = 32  # into which the run is cut before any is halved
_MOST_PIECES = 2_000_000  # data that need more are refused
_HIDDEN = 0.1  # of a function's range: bounds that pass its samples by more may hide a pulse
_MOST_SUSPECTS = 20_000  # pieces; with more, the bounds are merely loose
_MOST_FACTORS = 64
_JUMP = 1e-7  # of the range; a smaller step is rounding, or the slope across the gap
_DEPENDENT = 1e-11  # a factor that others explain this well is no new one
_EPS = float(np.finfo(float).eps)


@dataclass(frozen=True, eq=False)
class Signals:
    """The parts of some expressions that depend on the variable `name`. Those that vary in space are read at `points`.

    >>> signals = Signals(Scope({}, 1), [Expression("x * where(t < 2, 1, t)")], "t", np.zeros((1, 1)))
    >>> signals.breaks(0, 5).tolist(), [factor.text for factor in signals.factors]
    ([2.0], ['where((t < 2.0), 1.0, t)'])
    """

    scope: Scope
    expressions: list[Expression]
    name: str
    points: ndarray  # (dim, n)

    @cached_property
    def _scope(self) -> Scope:
        return self.scope.with_values({self.name: 0.0})

    def _uses(self, steps: Steps) -> tuple[bool, bool]:
        """Return whether it depends on the variable, and whether on the place or on a variable that has no value."""
        part, scope = Expression("part", steps=steps), self._scope
        names = scope.depends_on(part)
        return self.name in names, scope.varies(part) or not names <= {*scope.parameters, *scope.values}

    def _opened(self, steps: Steps) -> Steps:
        while isinstance(steps[-1], str) and (definition := self._scope.definition(steps[-1])):
            steps = definition.steps
        return steps

    def _factors_of(self, steps: Steps) -> list[Steps] | None:
        """Return functions of the variable alone, such that at each place this is a constant plus multiples of them."""
        changes, varies = self._uses(steps)
        if not (changes and varies):
            return [steps] * changes
        steps = self._opened(steps)
        arguments, operation = arguments_of(steps), getattr(steps[-1], "operation", None)
        if operation in ("and", "or", "not", "where"):
            count = 1 if operation == "where" else len(arguments)
            arguments[:count] = [self._as_truth(one) for one in arguments[:count]]
        elif operation == "/" and not all(self._uses(arguments[1])):
            arguments[1] = (1.0, *arguments[1], Call("/", 2))
        elif operation not in ("+", "-", "negate", "*"):
            return None
        found = [self._factors_of(one) for one in arguments]
        parts = [part for part in found if part is not None]
        if len(parts) < len(found):
            return None
        first, rest = parts[0], [factor for part in parts[1:] for factor in part]
        pairs = [] if operation in ("+", "-") else [(*a, *b, Call("*", 2)) for a, b in product(first, rest)]
        return first + rest + pairs if len(pairs) <= _MOST_FACTORS else None

    def _as_truth(self, steps: Steps) -> Steps:
        operation = getattr(self._opened(steps)[-1], "operation", None)
        is_truth = isinstance(operation, tuple) or operation in ("and", "or", "not")
        return steps if is_truth else (*steps, 0.0, Call(("!=",), 2))

    @cached_property
    def factors(self) -> list[Expression] | None:
        """The functions of the variable, or None unless each expression is a sum of shapes in space times those."""
        found: dict[Expression, None] = {}
        for expression in self.expressions:
            if (factors := self._factors_of(expression.steps)) is None:
                return None
            found |= dict.fromkeys(Expression.of_steps(steps, expression.key) for steps in factors)
        return list(found)

    def _parts(self) -> Iterator[tuple[Expression, bool]]:
        """Yield each part that depends on the variable, and whether it is a largest one that is uniform in space."""
        pending = [(expression.steps, expression.key, True) for expression in self.expressions]
        while pending:
            steps, key, is_outer = pending.pop()
            changes, varies = self._uses(steps := self._opened(steps))
            if changes:
                yield Expression(key, key, steps), is_outer and not varies
                pending += [(one, key, is_outer and varies) for one in arguments_of(steps)]

    @cached_property
    def _followed(self) -> list[Expression]:
        """What the pieces must resolve. A product in space is as smooth as its factors, and other functions are not."""
        if self.factors is not None:
            return self.factors
        return [part for part, is_largest in self._parts() if is_largest or _is_python(part)] + self._pulses

    @cached_property
    def _pulses(self) -> list[Expression]:
        """The smooth functions that can make a pulse or a front."""
        return [
            part
            for part, _ in self._parts()
            if getattr(part.steps[-1], "operation", None) in ("exp", "tanh", "atan", "/", "**", "sin", "cos")
            and self._scope.depends_on(part) <= {*self._scope.parameters, *self._scope.values, *"xyz"}
        ]

    def values(self, expressions: Iterable[Expression], at: ndarray) -> ndarray:
        """Return (rows, *at.shape), with a row for each expression, or for each point if it varies in space."""
        scope, rows = self.scope.with_values({self.name: at}), [np.empty((0, *at.shape))]
        for expression in expressions:
            found = scope.evaluate(expression, self.points.reshape(*self.points.shape, *[1] * at.ndim), finite=False)
            count = self.points.shape[1] if scope.varies(expression) else 1
            rows.append(np.broadcast_to(found, (count, *at.shape)))
        return np.concatenate(rows)

    def breaks(self, low: float, high: float) -> ndarray:
        """Return the jumps and kinks inside the span."""
        found = np.concatenate([[], *(breaks(self._scope, one, self.name, low, high) for one in self.expressions)])
        found, gap = np.sort(found), 4 * NEAR * (high - low)
        return found[(np.diff(found, prepend=low) > gap) & (found < high - gap)]

    def differ(self, before: ndarray, after: ndarray, edges: ndarray) -> ndarray:
        """Return for each pair of places whether a value jumps between them. The `edges` show how far values range."""
        sizes = np.nan_to_num(self.values(self._followed, nodes_of(edges).ravel()), posinf=0, neginf=0)
        steps = np.abs(self.values(self._followed, after) - self.values(self._followed, before))
        return (steps > (_JUMP * np.ptp(sizes, axis=1) + 8 * _EPS * np.abs(sizes).max(axis=1))[:, None]).any(axis=0)

    def pieces(self, edges: ndarray, accuracy: float) -> ndarray:
        """Add edges until polynomials between them follow all values to this share of their range."""
        span = edges[-1] - edges[0]
        if len(edges) <= _FIRST_PIECES or np.diff(edges).max() > span / _FIRST_PIECES:
            edges = merged(edges, np.linspace(edges[0], edges[-1], _FIRST_PIECES + 1))
        for pulse in self._pulses:
            edges = _halving(edges, self._hides_pulse(pulse), _MOST_SUSPECTS)
        for expression in self._followed:
            edges = _halving(edges, self._is_missed(expression, accuracy), _MOST_PIECES)
            if len(edges) > _MOST_PIECES:
                raise InputError(
                    f"{expression.key}: changes too often to follow, in over {_MOST_PIECES:,} pieces. "
                    "Shorten the run, or give [time] a `period`."
                )
        return edges

    def _is_missed(self, expression: Expression, accuracy: float) -> Callable[[ndarray, ndarray], ndarray]:
        extent = _Extent()

        def test(starts: ndarray, widths: ndarray) -> ndarray:
            at = starts[:, None] + widths[:, None] * np.concatenate([NODES, _CHECKS])
            values = np.nan_to_num(self.values([expression], at), posinf=0, neginf=0)
            rises = values - values[..., :1]
            missed = np.abs(rises[..., : DEGREE + 1] @ _AT_CHECKS.T - rises[..., DEGREE + 1 :]).max(axis=2)
            rounding = np.abs(values).max(axis=2) + np.ptp(values, axis=2) * (np.abs(starts) / widths + 1)
            return (missed > accuracy * extent.including(values).max() + 64 * _EPS * rounding).any(axis=0)

        return test

    def _hides_pulse(self, expression: Expression) -> Callable[[ndarray, ndarray], ndarray]:
        extent = _Extent()

        def test(starts: ndarray, widths: ndarray) -> ndarray:
            at = starts[:, None] + widths[:, None] * np.linspace(1e-9, 1 - 1e-9, 7)
            values = np.nan_to_num(self.values([expression], at), posinf=0, neginf=0)
            boxes = {axis: Interval(x[:, None], x[:, None]) for axis, x in zip("xyz", self.points, strict=False)}
            bounds = self._scope.bounds(expression, boxes | {self.name: Interval(at[None, :, 0], at[None, :, -1])})
            excess = np.maximum(bounds.high - values.max(axis=2), values.min(axis=2) - bounds.low)
            allowed = _HIDDEN * extent.including(values).max() + 1e-12 * np.abs(values).max()
            return (excess > allowed).any(axis=0)

        return test


def _is_python(part: Expression) -> bool:
    operation = getattr(part.steps[-1], "operation", None)
    return isinstance(operation, Function) and not isinstance(operation, LookupTable)


class _Extent:
    """The range of each row over all that it has been shown."""

    def __init__(self) -> None:
        self._low: ndarray | float = np.inf
        self._high: ndarray | float = -np.inf

    def including(self, values: ndarray) -> ndarray:
        self._low = np.minimum(self._low, values.min(axis=(1, 2)))
        self._high = np.maximum(self._high, values.max(axis=(1, 2)))
        return self._high - self._low


def _halving(edges: ndarray, is_too_long: Callable[[ndarray, ndarray], ndarray], most: int) -> ndarray:
    starts, widths, found = edges[:-1], np.diff(edges), [edges]
    while len(starts) and sum(map(len, found[1:])) <= most:
        chosen = is_too_long(starts, widths) & (widths > 4 * NEAR * (edges[-1] - edges[0]))
        starts, widths = starts[chosen], widths[chosen] / 2
        found.append(starts + widths)
        starts, widths = np.concatenate([starts, starts + widths]), np.tile(widths, 2)
    return np.unique(np.concatenate(found))


def merged(edges: ndarray, others: ndarray) -> ndarray:
    """Return the sorted edges, with those of the others that are not as good as one of them."""
    others, gap = np.sort(others), 2 * NEAR * (edges[-1] - edges[0])
    is_new = (np.abs(edges[nearest(edges, others)] - others) > gap) & (np.diff(others, prepend=-np.inf) > gap)
    return np.union1d(edges, others[is_new])


def nearest(edges: ndarray, places: ndarray | float) -> ndarray:
    return np.searchsorted((edges[1:] + edges[:-1]) / 2, places)


def nodes_of(edges: ndarray) -> ndarray:
    """Return the nodes of each piece, as (pieces, DEGREE + 1)."""
    return edges[:-1, None] + np.diff(edges)[:, None] * NODES


def powers_of(values: ndarray) -> ndarray:
    """Return the coefficients of 1, θ, θ², ... on each piece, from values (..., DEGREE + 1) at its nodes."""
    powers = (values - values[..., :1]) @ _TO_POWERS.T
    powers[..., 0] += values[..., 0]
    return powers


class Channels:
    """A few `places`, such that the expressions anywhere are those at the first, plus multiples of the steps to others.

    >>> signals = Signals(Scope({}, 1), [Expression("x * t + 3 * t")], "t", np.zeros((1, 1)))
    >>> len(Channels(signals, np.linspace(0, 1, 5)).places)
    2
    """

    def __init__(self, signals: Signals, edges: ndarray) -> None:
        assert signals.factors is not None
        self._signals, self._factors, at = signals, signals.factors, nodes_of(edges).ravel()
        values = self._values(at)
        self._first = values[:, :1]
        changes = values - self._first
        self._sizes = np.maximum(np.abs(changes).max(axis=1), 1e-3 * np.abs(values).max(axis=1))[:, None] + 1e-300
        changes, chosen = changes / self._sizes, np.empty(0, dtype=int)
        if changes.any():
            triangle, order = qr(changes, mode="r", pivoting=True)
            chosen = order[: np.count_nonzero(np.abs(triangle.diagonal()) > _DEPENDENT)]
        self.places, self._inverse = at[[0, *chosen]], np.linalg.pinv(changes[:, chosen])

    def _values(self, at: ndarray) -> ndarray:
        return np.nan_to_num(self._signals.values(self._factors, at), posinf=0, neginf=0)

    def multiples(self, at: ndarray) -> ndarray:
        """Return the multiples of the steps, as (channels - 1, len(at))."""
        return self._inverse @ ((self._values(at) - self._first) / self._sizes)

    def powers(self, edges: ndarray) -> ndarray:
        """Return the polynomials (channels, pieces, DEGREE + 1) of the multiples. That of the first channel is 1."""
        at = nodes_of(edges)
        return powers_of(np.vstack([np.ones(at.size), self.multiples(at.ravel())]).reshape(-1, *at.shape))
