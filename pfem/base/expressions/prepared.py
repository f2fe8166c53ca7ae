"""Expressions that are evaluated many times over, at the same places and for changing values of a few variables."""

from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray

from pfem.base.expressions.operations import Value, apply
from pfem.base.expressions.scope import Scope
from pfem.base.expressions.syntax import Expression, Step, arguments_of, run_steps

Prepared = Callable[[Mapping[str, Any]], ndarray]  # from the values of the variables


class Separated(NamedTuple):
    """An expression as steps over some variables, and over named parts that do not depend on those.

    >>> split = Separated.of(Scope({}, 1), Expression("u * x^2 + t"), ("t", "u"))
    >>> prepared = split.prepared(lambda part: Scope({}, 1).evaluate(part, [[1.0, 2.0]]))
    >>> prepared({"t": 10, "u": np.array([1.0, 3.0])}).tolist()
    [11.0, 22.0]
    """

    steps: list[Step]
    parts: dict[str, Expression]

    @classmethod
    def of(cls, scope: Scope, expression: Expression, variables: Collection[str]) -> "Separated":
        found, pending = cls([], {}), [(expression.steps, False)]
        while pending:
            steps, is_opened = pending.pop()
            if is_opened or steps[-1] in variables:
                found.steps.append(steps[-1])
            elif scope.depends_on(part := Expression(expression.text, expression.key, steps)).isdisjoint(variables):
                found.steps.append(name := f"#{len(found.parts)}")
                found.parts[name] = part
            elif isinstance(steps[-1], str) and (definition := scope.definition(steps[-1])):
                pending.append((definition.steps, False))
            else:
                pending += [(steps, True), *((one, False) for one in reversed(arguments_of(steps)))]
        return found

    def prepared(self, value_of: Callable[[Expression], ndarray]) -> Prepared:
        """Work out the parts once, and return the function that does the rest."""
        parts: dict[float | str, Value] = {name: Value(value_of(part)) for name, part in self.parts.items()}

        def evaluate(variables: Mapping[str, Any]) -> ndarray:
            known = parts | {name: Value(numbers) for name, numbers in variables.items()}
            with np.errstate(all="ignore"):
                return np.asarray(run_steps(self.steps, known.__getitem__, apply).numbers, dtype=float)

        return evaluate
