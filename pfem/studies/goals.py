"""Tolerances, and the parts of the numerical error that count against them."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy import ndarray

from pfem.base import tuning
from pfem.case import Case
from pfem.case.read_quantities import entry_name
from pfem.field import Z95, Field, Quantity

NOT_NUMERICAL = ("inputs", "propagation", "discrepancy")  # no refinement shrinks these parts of a bar


@dataclass(frozen=True)
class Goal:
    """A tolerance and the 95% half-width of each numerical part. The field's has no name."""

    name: str | None
    allowed: float
    parts: Mapping[str, float]
    may_be_zero: bool = False  # the tolerance is relative, and the bar holds zero
    is_zero: bool = False  # the reference agrees, which it does not where the mean has merely missed a small source

    @property
    def half_width(self) -> float:
        return float(np.linalg.norm(list(self.parts.values())))

    @property
    def solver(self) -> float:
        return self.parts["solver"]

    @property
    def mesh(self) -> float:
        return self.parts.get("mesh", 0.0)

    @property
    def shape(self) -> float:
        return self.parts.get("shape", 0.0)

    @property
    def is_beyond_shape(self) -> bool:
        """Whether what the mesh leaves open about its walls rules the tolerance out, and now makes up the bar."""
        return self.shape > tuning.SHAPE_MOST_SHARE * self.allowed and self.mesh < self.shape / 2

    @property
    def is_met(self) -> bool:
        return self.half_width <= self.allowed

    @property
    def needs_tighter_solver(self) -> bool:
        return self.solver > min(tuning.SOLVER_MOST_SHARE * self.half_width, self.allowed / tuning.ROUNDING_GROWTH)

    @property
    def is_under_rounding(self) -> bool:
        """Whether rounding rules the tolerance out, once the solver has gone as far as it can."""
        growth = tuning.ROUNDING_GROWTH if self.mesh > tuning.LONG_REFINEMENT * self.allowed else 1
        return self.solver * growth >= self.allowed

    def is_explained_by(self, indicators: ndarray) -> bool:
        return bool(indicators.sum() > tuning.INDICATOR_LEAST_SHARE * self.mesh)

    def shortfall(self, reason: str) -> str:
        what = "the field" if self.name is None else self.name
        cure = " Its value may be zero, so give the tolerance as a number." * self.may_be_zero
        return f"The tolerance on {what} is {self.allowed:.3g}, but its bar is ± {self.half_width:.3g}: {reason}.{cure}"


def goals_of(
    case: Case,
    field: Field,
    quantities: Mapping[str, Quantity],
    least_range: float = 0,
    corrected: Mapping[str, ndarray] | None = None,
) -> list[Goal]:
    """Return a goal for each tolerance. `corrected` has the reference's value of each quantity, where that is known."""

    def numerical(stds: Mapping[str, float]) -> dict[str, float]:
        return {part: Z95 * std for part, std in stds.items() if part not in NOT_NUMERICAL}

    goals = []
    if case.accuracy.tolerance is not None:
        scale = max(float(_ranges(field)[0]), least_range)
        stds = field.rms_stds(field_weights(case, field))
        parts = numerical({part: stds[f"std_{part}"] for part in field.parts})
        goals.append(Goal(None, case.accuracy.tolerance.absolute(scale), parts))
    for name, quantity in quantities.items():
        tolerance, parts = case.quantities[name].tolerance, numerical(quantity.parts)
        if tolerance is not None and quantity.mean is not None:
            scale = abs(quantity.mean)
            if entry := case.quantities[name].entry:
                diagonal = [quantities[entry_name(entry[0], one, one)].mean or 0.0 for one in entry[1:]]
                scale = max(scale, tuning.MATRIX_LEAST_ENTRY * abs(diagonal[0] * diagonal[1]) ** 0.5)
            may_be_zero = tolerance.relative and scale <= sum(parts.values())
            value = corrected[name] if corrected else quantity.mean
            is_zero = may_be_zero and bool(abs(value) <= tuning.ZERO_VALUE_SHARE * np.linalg.norm(list(parts.values())))
            goals.append(Goal(name, tolerance.absolute(scale), parts, may_be_zero, is_zero))
    return goals


def _ranges(field: Field) -> ndarray:
    return field.space.by_field(
        field.values, lambda one: max(np.ptp(one), tuning.FIELD_LEAST_RANGE * np.abs(one).max())
    )


def field_weights(case: Case, field: Field) -> ndarray:
    """Return the weight of each field's squared error. A percentage holds for all, and a number for the main one."""
    ranges, tolerance = _ranges(field), case.accuracy.tolerance
    is_shared = tolerance is not None and tolerance.relative
    return np.append(1.0, is_shared * (ranges[0] / np.where(ranges[1:] > 0, ranges[1:], np.inf)) ** 2)
