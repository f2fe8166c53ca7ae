"""Tolerances, and the parts of the numerical error that count against them."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy import ndarray

from pfem.case import Case
from pfem.case.read_quantities import entry_name
from pfem.field import Z95, Field, Quantity

NOT_NUMERICAL = ("inputs", "propagation", "discrepancy")  # no refinement shrinks these parts of a bar
_SOLVER_SHARE = 0.3  # of a bar: beyond it, solving further is cheaper than refining
# Rounding error grows by this factor or more while refinement shrinks the mesh error by that one.
_ROUNDING_GROWTH, _MESH_SHRINKAGE = 10, 1000
_SHAPE_SHARE = 0.95  # of a tolerance: with more of it taken, the rest would need a needlessly fine mesh
_ZERO_SHARE = 0.3  # of the bar: a value that the reference puts this near to zero cannot be told from it
_LEAST_RANGE = 1e-6  # of its size, for a constant field, which has no range to take a share of
_LEAST_ENTRY = 0.01  # of the two diagonal entries: a percentage of a smaller entry of a matrix is taken of this
_ACCOUNTED_SHARE = 0.02  # of a bar: indicators that add up to less than this do not explain it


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
        return self.shape > _SHAPE_SHARE * self.allowed and self.mesh < self.shape / 2

    @property
    def is_met(self) -> bool:
        return self.half_width <= self.allowed

    @property
    def needs_tighter_solver(self) -> bool:
        return self.solver > min(_SOLVER_SHARE * self.half_width, self.allowed / _ROUNDING_GROWTH)

    @property
    def is_under_rounding(self) -> bool:
        """Once the solver has gone as far as it can."""
        return self.solver * (_ROUNDING_GROWTH if self.mesh > _MESH_SHRINKAGE * self.allowed else 1) >= self.allowed

    def is_explained_by(self, indicators: ndarray) -> bool:
        return bool(indicators.sum() > _ACCOUNTED_SHARE * self.mesh)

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
    """`corrected` has the reference's value of each quantity, where that is known."""

    def numerical(stds: Mapping[str, float]) -> dict[str, float]:
        return {part: Z95 * std for part, std in stds.items() if part not in NOT_NUMERICAL}

    goals = []
    if case.accuracy.tolerance is not None:
        stds = field.rms_stds()
        scale = max(float(np.ptp(field.values)), _LEAST_RANGE * float(np.abs(field.values).max()), least_range)
        parts = numerical({part: stds[f"std_{part}"] for part in field.parts})
        goals.append(Goal(None, case.accuracy.tolerance.absolute(scale), parts))
    for name, quantity in quantities.items():
        tolerance, parts = case.quantities[name].tolerance, numerical(quantity.parts)
        if tolerance is not None and quantity.mean is not None:
            scale = abs(quantity.mean)
            if entry := case.quantities[name].entry:
                diagonal = [quantities[entry_name(entry[0], one, one)].mean or 0.0 for one in entry[1:]]
                scale = max(scale, _LEAST_ENTRY * abs(diagonal[0] * diagonal[1]) ** 0.5)
            may_be_zero = tolerance.relative and scale <= sum(parts.values())
            value = corrected[name] if corrected else quantity.mean
            is_zero = may_be_zero and bool(abs(value) <= _ZERO_SHARE * np.linalg.norm(list(parts.values())))
            goals.append(Goal(name, tolerance.absolute(scale), parts, may_be_zero, is_zero))
    return goals
