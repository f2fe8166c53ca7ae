"""Evaluating expressions, given the parameters of a case."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping
from functools import partial
from graphlib import CycleError, TopologicalSorter
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from pfem.base.expressions.distributions import Distribution
from pfem.base.expressions.functions import Function, Operation
from pfem.base.expressions.intervals import Interval, enclose
from pfem.base.expressions.operations import COORDINATE_ROUNDING, Value, apply
from pfem.base.expressions.syntax import ARRAY, COORDINATES, Call, Expression, Operand, Step, arguments_of, run_steps
from pfem.base.expressions.tables import LookupTable
from pfem.errors import InputError, suggest

# A number, samples of one, or a random field's realisation from points (dim, ...) to values (...).
Given = float | np.ndarray | Callable[[np.ndarray], np.ndarray]
Found = TypeVar("Found")
STEP = 1e-4  # of a parameter, for central differences; their error is then near 1e-8, and rounding's is less
_MOST_WAVES = {1: 2000, 2: 100, 3: 20}  # across a mesh of each dimension, that a reference can afford to resolve
_MOST_KEPT = 20_000  # findings about expressions, to which a long loop over values keeps adding


def step_for(value: float) -> float:
    return STEP * (abs(value) or STEP)


def dependency_order(definitions: Mapping[str, Expression]) -> list[str]:
    """Return the names of the definitions, each after those that it uses."""
    graph = {name: sorted(n for n in entry.names if n in definitions) for name, entry in definitions.items()}
    try:
        return list(TopologicalSorter(graph).static_order())
    except CycleError as error:
        cycle = error.args[1][::-1]
        raise InputError(
            f"{definitions[cycle[0]].key}: is defined by itself, in the cycle {' -> '.join(cycle[:20])}. "
            "Give one of these a value that does not use the others."
        ) from None


class Scope:
    """What the names in expressions stand for. An uncertain input that is not in `values` takes its mean.

    Nothing here changes after construction, so threads may share a scope. What it finds out about the structure of
    an expression is kept, and shared with the scopes that `with_values` makes.
    """

    def __init__(
        self,
        parameters: Mapping[str, Expression | Distribution],
        extent: float,
        values: Mapping[str, Given] | None = None,
        dimension: int = 2,
    ) -> None:
        """`extent` and `dimension` are the mesh's."""
        self.parameters = parameters
        self.extent, self.dimension = extent, dimension
        self.values = dict(values or {})
        self._replaced = frozenset(name for name in self.values if name in parameters)
        self._known: dict[tuple, Any] = {}

    def with_values(self, values: Mapping[str, Given]) -> "Scope":
        scope = Scope(self.parameters, self.extent, {**self.values, **values}, self.dimension)
        scope._known = self._known
        return scope

    def _kept(self, find: Callable[..., Found], *arguments: Hashable) -> Found:
        key = find.__name__, self._replaced, *arguments
        if (found := self._known.get(key)) is None:
            if len(self._known) > _MOST_KEPT:
                self._known.clear()
            found = self._known[key] = find(*arguments)
        return found

    def depends_on(self, expression: Expression) -> frozenset[str]:
        """Return every name that the expression uses, directly or through parameters."""
        return self._kept(self._reached_from, expression.names)

    def _reached_from(self, names: frozenset[str]) -> frozenset[str]:
        found, pending = set(names), list(names)
        while pending:
            if definition := self.definition(pending.pop()):
                pending.extend(definition.names - found)
                found |= definition.names
        return frozenset(found)

    def _definitions_for(self, names: frozenset[str]) -> dict[str, Expression]:
        """Return the parameters behind these names, each after those that it uses."""
        used = {name: entry for name in sorted(self._reached_from(names)) if (entry := self.definition(name))}
        return {name: used[name] for name in dependency_order(used)}

    def varies(self, expression: Expression) -> bool:
        """Return whether the expression changes from place to place."""
        return any(map(self._is_spatial, self.depends_on(expression)))

    def evaluate(
        self, expression: Expression, points: ArrayLike | None = None, *, finite: bool = True, as_first: bool = False
    ) -> np.ndarray:
        """Return the values at points (dim, ...). The result is 0-d if the expression is constant in space.

        With `as_first`, each comparison keeps along the points' first axis the truth that it has at the first of them.
        """
        if len(expression.steps) == 1 and not expression.names and isinstance(number := expression.steps[0], float):
            return np.array(number)
        spatial = sorted(filter(self._is_spatial, self.depends_on(expression)))
        if spatial and points is None:
            raise InputError(
                f"{expression.key}: {expression.quoted} varies in space, through {_cause(spatial[0])}, "
                "but one number is needed here. Use only constants."
            )
        places = np.asarray(points if spatial else (), dtype=float)
        result = self._compute(
            expression,
            lambda name, slack: self._given(name, expression, places, slack),
            Value,
            _apply_as_first if as_first else apply,
        ).numbers
        if spatial:
            result = np.broadcast_to(result, np.broadcast_shapes(np.shape(result), places.shape[1:]))
        # An array that the caller gave is copied, so that the result is safe to write to.
        result = np.array(result, dtype=float)
        if finite and not np.isfinite(result).all():
            raise _not_finite(expression, result, places, self.functions(expression))
        return result

    def bounds(self, expression: Expression, boxes: Mapping[str, Interval], *, as_sampled: bool = False) -> Interval:
        """Bound the expression while the coordinates or inputs named in `boxes` run over their intervals.

        A random field has no bounds, and keeps its value at each box's sample. So do comparisons, with `as_sampled`.

        >>> box = {"x": Interval(0.0, 1.0)}
        >>> float(Scope({}, 1).bounds(Expression("where(abs(x - 0.437) < 1e-9, 5, 1)"), box).high)
        5.0
        """
        samples = {name: box.sample.numbers if box.sample else (box.low + box.high) / 2 for name, box in boxes.items()}
        points = np.array(np.broadcast_arrays(*(samples.get(axis, 0.0) for axis in COORDINATES)))

        def given(name: str, slack: float | None) -> Interval:
            if name in boxes:
                low, high = np.asarray(boxes[name].low, dtype=float), np.asarray(boxes[name].high, dtype=float)
                return Interval(low, high, Value(samples[name], slack if name in COORDINATES else None))
            return Interval.exactly(self._given(name, expression, points, slack).numbers)

        return self._compute(expression, given, Interval.exactly, partial(enclose, as_sampled=as_sampled))

    def switches(self, expression: Expression) -> list[Expression]:
        """Return each comparison of two sides in the expression, or in the parameters that it uses."""
        return [
            Expression.of_steps((*left, *right, Call((operator,), 2)), expression.key)
            for operation, arguments in self.calls(expression)
            if isinstance(operation, tuple)
            for operator, left, right in zip(operation, arguments, arguments[1:], strict=False)
        ]

    def calls(self, expression: Expression) -> list[tuple[Operation, list[tuple[Step, ...]]]]:
        """Return the operations that can jump, and the tables, each with the steps of its arguments."""
        return self.operations(expression, lambda one: isinstance(one, tuple | LookupTable) or one in ("%", "atan2"))

    def operations(
        self, expression: Expression, is_wanted: Callable[[Operation], bool] = bool
    ) -> list[tuple[Operation, list[tuple[Step, ...]]]]:
        """Return the wanted operations in the expression or its parameters, each with the steps of its arguments."""
        used = [entry for name in sorted(self.depends_on(expression)) if (entry := self.definition(name))]
        return [
            (step.operation, arguments_of(entry.steps[: place + 1]))
            for entry in (*used, expression)
            for place, step in enumerate(entry.steps)
            if isinstance(step, Call) and is_wanted(step.operation)
        ]

    def functions(self, expression: Expression) -> list[Function]:
        """Return the tables and Python functions that the expression calls, directly or through parameters."""
        used = [entry for name in sorted(self.depends_on(expression)) if (entry := self.definition(name))]
        return [function for entry in (*used, expression) for function in entry.functions]

    def has_fine_detail(self, expression: Expression) -> bool:
        """Return whether it may change inside cells in places that the mesh cannot be cut along.

        Those are the lines of a fine raster, anything in a Python function, a threshold on an array at points, and the
        crests of many waves.
        """
        if expression.names and self._has_many_waves(expression):
            return True
        at_points = {name for name, value in self.values.items() if getattr(value, "is_per_cell", None) is False}
        for _, arguments in self.calls(expression) if at_points else ():
            if any(at_points & self.depends_on(Expression("part", steps=steps)) for steps in arguments):
                return True
        calls = self.operations(expression, lambda one: isinstance(one, Function)) if self.functions(expression) else []
        return any(
            function.has_fine_detail([self.follows_coordinates(steps) for steps in arguments], self.dimension)
            for function, arguments in calls
            if isinstance(function, Function)
        )

    def _has_many_waves(self, expression: Expression) -> bool:
        for phase in self._kept(self._phases_in, expression.steps):
            used = sorted(self.depends_on(phase) - {*COORDINATES})
            given: list[Any] = [self.values[name] for name in used if name in self.values]
            if all(name in self.parameters or name in self.values for name in used):
                is_plain = all(isinstance(value, float) for value in given)
                if self._kept(self._is_wavy, phase, *given) if is_plain else self._is_wavy(phase):
                    return True
        return False

    def _phases_in(self, steps: tuple[Step, ...]) -> list[Expression]:
        """Return the arguments of sines and cosines that change with the coordinates."""
        waves = self.operations(Expression("waves", steps=steps), lambda one: one in ("sin", "cos"))
        phases = dict.fromkeys(phase for _, (phase,) in waves)
        return [Expression.of_steps(phase, "phase") for phase in phases if self.follows_coordinates(phase)]

    def _is_wavy(self, phase: Expression, *_values_used: float) -> bool:
        # Only a phase that is about linear has the same range wherever the mesh lies.
        here, there = (
            self.bounds(phase, dict.fromkeys(COORDINATES, Interval(start, start + self.extent)))
            for start in (0.0, -self.extent / 2)
        )
        waves = np.max(here.high - here.low) / (2 * np.pi)
        return bool(waves > _MOST_WAVES[self.dimension] and np.allclose(there.high - there.low, here.high - here.low))

    def follows_coordinates(self, steps: tuple[Step, ...]) -> bool:
        return not self.depends_on(Expression("part", steps=steps)).isdisjoint(COORDINATES)

    def definition(self, name: str) -> Expression | None:
        entry = self.parameters.get(name)
        return entry if isinstance(entry, Expression) and name not in self.values else None

    def _is_spatial(self, name: str) -> bool:
        return name in COORDINATES or name.startswith(ARRAY) or callable(self.values.get(name))

    def _compute(
        self,
        expression: Expression,
        given: Callable[[str, float | None], Operand],
        number: Callable[[np.float64], Operand],
        call: Callable[[Operation, list[Operand]], Operand],
    ) -> Operand:
        """Run an expression and the parameters that it uses. `given` takes a name and the rounding of coordinates."""
        names, definitions = self.depends_on(expression), self._kept(self._definitions_for, expression.names)
        everything = [*definitions.values(), expression]
        slack = COORDINATE_ROUNDING * self.extent if _tests_equality(everything) else None
        known = {name: given(name, slack) for name in names if name not in definitions}

        def operand(step: float | str) -> Operand:
            return known[step] if isinstance(step, str) else number(np.float64(step))

        uses_left = Counter(name for entry in everything for name in entry.names) if definitions else {}
        with np.errstate(all="ignore"):
            for name, definition in definitions.items():
                known[name] = run_steps(definition.steps, operand, call)
                for used in definition.names:
                    uses_left[used] -= 1
                    if not uses_left[used]:
                        del known[used]
            return run_steps(expression.steps, operand, call)

    def _given(self, name: str, user: Expression, points: np.ndarray, slack: float | None) -> Value:
        if name in COORDINATES:
            axis = COORDINATES.index(name)
            return Value(points[axis] if axis < len(points) else np.float64(0), slack)
        if name in self.values:
            value = self.values[name]
            return Value(np.asarray(value(points) if callable(value) else value, dtype=float))
        entry = self.parameters.get(name)
        if isinstance(entry, Distribution):
            return Value(np.float64(entry.nominal))
        raise unknown_name(user, name, [*self.parameters, *self.values, *COORDINATES])


def unknown_name(expression: Expression, name: str, known: Iterable[str]) -> InputError:
    if name.lower() in ("nan", "inf", "infinity", "true", "false"):
        return InputError(f"{expression.key}: '{name}' is not a finite number. Give one.")
    return InputError(
        f"{expression.key}: {expression.quoted} uses '{name}', which is not defined. "
        f"Declare it under [parameters], or correct it. {suggest(name, [*known, 'pi'])}"
    )


def _cause(name: str) -> str:
    return "an array" if name.startswith(ARRAY) else f"'{name}'"


def _apply_as_first(operation: Operation, arguments: list[Value]) -> Value:
    result = apply(operation, arguments)
    is_stepped = isinstance(operation, tuple) or (isinstance(operation, LookupTable) and operation.is_stepped)
    return Value(result.numbers[:1]) if is_stepped and np.ndim(result.numbers) else result


def _tests_equality(expressions: Iterable[Expression]) -> bool:
    return any("==" in expression.text or "!=" in expression.text for expression in expressions)


def _not_finite(expression: Expression, result: np.ndarray, points: np.ndarray, called: list[Function]) -> InputError:
    first = np.unravel_index(np.argmin(np.isfinite(result)), result.shape)
    place = ", ".join(f"{np.broadcast_to(axis, result.shape)[first]:.6g}" for axis in points)
    return InputError(
        f"{expression.key}: {expression.quoted} is {result[first]}{f' at ({place})' if place else ''}, "
        f"not a finite number. {''.join(f'{one.why_undefined} ' for one in set(called) if one.why_undefined)}"
        "Look for a division by zero, an overflow, or a log or root of a negative number."
    )
