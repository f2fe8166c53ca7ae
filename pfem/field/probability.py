"""Formulas that are conditions, such as `T > 20`. The mean of one is a probability."""

import numpy as np

from pfem.case import Case
from pfem.expressions import Expression, Scope
from pfem.expressions.syntax import Call, Step, arguments_of


def is_condition(case: Case, name: str) -> bool:
    """Whether the quantity is a formula that can only be 1 or 0."""
    formulas = {other: spec.formula for other, spec in case.quantities.items() if spec.formula is not None}
    scope = Scope({**formulas, **case.parameters}, 0)

    def holds_truth(steps: tuple[Step, ...]) -> bool:
        last = steps[-1]
        if isinstance(last, str):
            definition = scope.definition(last)
            return isinstance(definition, Expression) and holds_truth(definition.steps)
        if not isinstance(last, Call):
            return False
        if last.operation in ("*", "where"):
            choices = arguments_of(steps)[-2:]
            is_choice = last.operation == "where" and set(choices) == {(0.0,), (1.0,)}
            return is_choice or all(map(holds_truth, choices))
        return isinstance(last.operation, tuple) or last.operation in ("and", "or", "not")

    return name in formulas and holds_truth(formulas[name].steps)


def wilson_interval(probability: float, half_width: float) -> tuple[float, float]:
    """The 95% interval of a probability, from the half-width that a normal error would give. It lies within [0, 1].

    >>> [round(end, 4) for end in wilson_interval(0.001, 0.002)]
    [0.0002, 0.0058]
    """
    variance = probability * (1 - probability)
    if variance <= 0:
        return max(probability - half_width, 0.0), min(probability + half_width, 1.0)
    ratio = half_width**2 / variance  # 1.96² over the number of independent draws that would be as good
    middle, reach = probability + ratio / 2, float(np.hypot(half_width, ratio / 2))
    return max((middle - reach) / (1 + ratio), 0.0), min((middle + reach) / (1 + ratio), 1.0)
