"""The surfaces across which an expression can jump, each as the zeros of a function that is as smooth as can be.

`abs(x - 0.4) < 0.001` becomes the two planes `x - 0.401` and `x - 0.399`, which a coarse mesh can be cut along.
"""

import math
from collections.abc import Callable, Iterator, Mapping

import numpy as np

from pfem.base.expressions.functions import Operation
from pfem.base.expressions.intervals import Interval
from pfem.base.expressions.scope import Scope
from pfem.base.expressions.syntax import Call, Expression, Step, arguments_of
from pfem.base.expressions.tables import LookupTable

Steps = tuple[Step, ...]
_MOST_SURFACES = 5000  # from one comparison; past this, its two sides are taken as they stand
_FEW_SURFACES = 8  # the order of so few makes little difference to the number of pieces
_LONGEST_BRANCHED = 200  # steps; the branches are found by recursion
_INVERSES: dict[str, Callable[[np.float64], np.float64]] = {
    "sqrt": np.square,
    "exp": np.log,
    "log": np.exp,
    "log10": lambda value: 10**value,
    "tanh": np.arctanh,
    "atan": np.tan,
}


def level_sets(
    scope: Scope, expression: Expression, box: Mapping[str, Interval], skipped: frozenset[str] = frozenset()
) -> list[Expression]:
    """Return functions of the coordinates. Inside the box, the expression jumps only where one of them is zero.

    The kinks of a table count as jumps. Detail that is too fine to cut along is left out, as are the surfaces that use
    any of the `skipped` names.

    >>> foil = Expression("where(abs(x - 0.5) < 0.25, 1, 2)")
    >>> [level.text for level in level_sets(Scope({}, 1), foil, {"x": Interval(0, 1)})]
    ['(x - 0.25)', '(x - 0.75)']
    """
    solver, found = _Solver(scope, box, expression.key), []
    for left, right in equations_of(scope, expression, box):
        if not skipped or skipped.isdisjoint(scope.depends_on(Expression("sides", steps=(*left, *right)))):
            with np.errstate(all="ignore"):
                found += solver.simplest(left, right)
    levels = sorted(set(found), key=lambda level: level.text)
    if len(levels) <= _FEW_SURFACES:
        return levels
    # Middle ones first. A cut makes slivers that reach to the cell's far side, and each later cut would cross them all.
    return [levels[place] for place in sorted(range(len(levels)), key=lambda place: -((place + 1) & -(place + 1)))]


def moving_level_sets(
    scope: Scope, expression: Expression, box: Mapping[str, Interval], names: frozenset[str], with_equalities: bool
) -> list[Expression]:
    """Return the surfaces that use any of these names, as they are written, so that they hold for other values."""
    equations = equations_of(scope, expression, box, with_equalities)
    levels = dict.fromkeys(Expression.of_steps((*a, *b, Call("-", 2)), expression.key) for a, b in equations)
    return [one for one in levels if not names.isdisjoint(scope.depends_on(one)) and scope.varies(one)]


def equations_of(
    scope: Scope, expression: Expression, box: Mapping[str, Interval], with_equalities: bool = False
) -> Iterator[tuple[Steps, Steps]]:
    """Yield the two sides of each equation that holds where the expression may jump."""
    for operation, arguments in scope.calls(expression):
        if any(scope.has_fine_detail(Expression(expression.text, steps=steps)) for steps in arguments):
            continue
        if isinstance(operation, LookupTable):
            yield from _lines_of(operation, arguments, scope, box)
        elif isinstance(operation, tuple):
            sides = zip(operation, arguments, arguments[1:], strict=False)
            yield from ((a, b) for operator, a, b in sides if with_equalities or operator not in ("==", "!="))
        elif operation == "%":
            yield (*arguments[0], *arguments[1], Call("%", 2)), (0.0,)
        else:
            yield arguments[0], (0.0,)  # atan2 jumps across the negative x axis


def _lines_of(
    table: LookupTable, arguments: list[Steps], scope: Scope, box: Mapping[str, Interval]
) -> list[tuple[Steps, Steps]]:
    in_space = [scope.follows_coordinates(steps) for steps in arguments]
    equations: list[tuple[Steps, Steps]] = []
    for steps, lines, varies in zip(arguments, table.breaks, in_space, strict=True):
        if varies and not table.has_fine_detail(in_space, scope.dimension):
            span = scope.bounds(Expression(table.name, steps=steps), box)
            equations += [(steps, (line,)) for line in lines[(span.low <= lines) & (lines <= span.high)].tolist()]
    return equations


class _Solver:
    """A solver that splits `left = right` into simpler equations, whose solutions together include its own."""

    def __init__(self, scope: Scope, box: Mapping[str, Interval], key: str) -> None:
        self.scope, self.box, self.key = scope, box, key

    def simplest(self, left: Steps, right: Steps) -> list[Expression]:
        pending = [(left, right)]
        done: list[tuple[Steps, Steps]] = []
        for _ in range(10 * _MOST_SURFACES):
            if not pending:
                return [Expression.of_steps((*a, *b, Call("-", 2)), self.key) for a, b in done]
            a, b = map(self._resolved, pending.pop())
            if self._is_undefined(a) or self._is_undefined(b) or not (self._varies(a) or self._varies(b)):
                continue
            simpler = self._split(a, b)
            simpler = self._split(b, a) if simpler is None else simpler
            if simpler is None:
                done.append((a, b) if self._varies(a) else (b, a))
            pending += simpler or []
            if len(pending) + len(done) > _MOST_SURFACES:
                break
        return [Expression.of_steps((*left, *right, Call("-", 2)), self.key)]

    def _expression(self, steps: Steps) -> Expression:
        return Expression(self.key, self.key, steps)

    def _varies(self, steps: Steps) -> bool:
        return self.scope.varies(self._expression(steps))

    def _resolved(self, steps: Steps) -> Steps:
        """Replace a constant by its number, and a parameter by its definition."""
        if not self._varies(steps):
            return (float(self.scope.evaluate(self._expression(steps), finite=False)),)
        while isinstance(steps[-1], str) and (definition := self.scope.definition(steps[-1])):
            steps = definition.steps
        return steps

    @staticmethod
    def _is_undefined(steps: Steps) -> bool:
        return isinstance(steps[-1], float) and not math.isfinite(steps[-1])

    def _has_corners(self, steps: Steps) -> bool:
        names = self.scope.depends_on(self._expression(steps))
        used = [step for name in names if (entry := self.scope.definition(name)) for step in entry.steps]
        return any(isinstance(s, Call) and s.operation in ("abs", "min", "max", "where") for s in (*steps, *used))

    def _split(self, left: Steps, right: Steps) -> list[tuple[Steps, Steps]] | None:
        """Undo the last operation on the left, or return None if that cannot be done."""
        if not isinstance(left[-1], Call):
            return None
        operation, parts = left[-1].operation, [self._resolved(part) for part in arguments_of(left)]
        value = right[-1]
        if isinstance(value, float) and (solved := self._solve(operation, parts, value)) is not None:
            return solved
        branches = self._branches(left) if self._has_corners(left) else None
        return None if branches is None else [(branch, right) for branch in branches]

    def _branches(self, steps: Steps) -> list[Steps] | None:
        """Return the smooth functions that this one is pieced together from, or None if they cannot be listed."""
        steps = self._resolved(steps)
        if not self._has_corners(steps):
            return [steps]
        last, parts = steps[-1], arguments_of(steps)
        if not isinstance(last, Call) or len(steps) > _LONGEST_BRANCHED:
            return None
        combined: list[Steps] = [()]
        choices = [self._branches(part) for part in parts[last.operation == "where" :]]
        if any(choice is None for choice in choices):
            return None
        every = [branch for choice in choices for branch in choice or ()]
        if last.operation == "abs":
            return [*every, *((*branch, Call("negate", 1)) for branch in every)]
        if last.operation in ("min", "max", "where"):
            return every
        for choice in choices:
            combined = [(*before, *branch) for before in combined for branch in choice or ()][:_MOST_SURFACES]
        return [(*branch, last) for branch in combined]

    def _solve(self, operation: Operation, parts: list[Steps], value: float) -> list[tuple[Steps, Steps]] | None:
        """Return the equations that `operation(parts) = value` comes to."""
        if isinstance(operation, LookupTable) and operation.is_stepped:
            return []  # it passes a value only where it jumps
        if operation == "*" and value == 0:
            return [(part, (0.0,)) for part in parts]
        if operation in ("min", "max", "where"):
            return [(part, (value,)) for part in parts[operation == "where" :]]
        if operation == "atan2":
            y, x = parts
            return [((*y, math.cos(value), Call("*", 2)), (*x, math.sin(value), Call("*", 2)))]
        unknown = [index for index, part in enumerate(parts) if self._varies(part)]
        if len(unknown) != 1:
            return None
        other = np.float64(parts[1 - unknown[0]][0] if len(parts) == 2 else 0)  # type: ignore[arg-type]
        roots = self._roots(operation, parts[unknown[0]], unknown[0] == 0, other, np.float64(value))
        return None if roots is None else [(parts[unknown[0]], (float(root),)) for root in roots]

    def _roots(
        self, operation: Operation, part: Steps, is_first: bool, other: np.float64, value: np.float64
    ) -> list[np.float64] | None:
        """Return the values of the one part that varies. Those that do not exist come out as nan."""
        if isinstance(operation, str) and operation in _INVERSES:
            return [_INVERSES[operation](value)]
        if operation == "abs":
            return [value, -value] if value >= 0 else []
        if operation in ("sin", "cos"):
            first = np.arcsin(value) if operation == "sin" else np.arccos(value)
            return self._repeated(part, [first, np.pi - first if operation == "sin" else -first], 2 * np.pi)
        if operation == "%" and is_first:
            return self._repeated(part, [value], abs(float(other)))
        if operation == "**" and is_first:
            size = np.abs(value) ** (1 / other)
            return [root for root in (size, -size) if np.isclose(root**other, value, rtol=1e-9, atol=0)]
        roots = {
            "negate": -value,
            "+": value - other,
            "-": value + other if is_first else other - value,
            "*": value / other,
            "/": value * other if is_first else other / value,
        }
        return [roots[operation]] if isinstance(operation, str) and operation in roots else None

    def _repeated(self, part: Steps, firsts: list[np.float64], period: float) -> list[np.float64] | None:
        span = self.scope.bounds(self._expression(part), self.box)
        if not (span.high - span.low) / period < _MOST_SURFACES / 2:
            return None

        def each(first: np.float64) -> Iterator[np.float64]:
            turns = np.arange(np.ceil((span.low - first) / period), np.floor((span.high - first) / period) + 1)
            return iter(first + period * turns)

        return [root for first in firsts if np.isfinite(first) for root in each(first)]
