"""How a solution of the hunt is judged against the right answers of its family."""

import math
from dataclasses import dataclass

import numpy as np
from engineering_models import engineering_model
from truths import FIELD, AtDesign, Posterior, Roughly, Spread

import pfem

LEAST_COVERAGE = 0.9
WIDEST, WIDEST_WITH_SENSORS = 10, 3


@dataclass(frozen=True)
class Trial:
    """One number, and how far it is from the right value. Either may be infinite."""

    name: str
    mean: float
    std: float
    right: float
    slack: float = 0  # how well the right value is known
    is_met_falsely: bool = False  # its tolerance is said to be met, and is not
    scatter: float = 0  # how far the truth may lie from `right`, for all that the readings say

    @property
    def error_in_stds(self):
        if math.isinf(self.mean) or math.isinf(self.right):
            return 0 if self.mean == self.right else math.inf
        error = math.hypot(max(abs(self.mean - self.right) - self.slack, 0), self.scatter)
        if math.isnan(error) or not math.isfinite(self.std):
            return math.inf
        return error and (error / self.std if self.std else math.inf)

    @property
    def is_exact(self):
        """Its error says nothing of how wide bars are."""
        return math.isinf(self.mean) or self.std <= max(1e-7 * abs(self.right), self.slack)

    def __str__(self):
        if math.isinf(self.mean) or math.isinf(self.right):
            return f"{self.name} is given as {self.mean:.8g}, and is {self.right:.8g}"
        text = f"{self.name} = {self.mean:.8g} ± {1.96 * self.std:.2g} for {self.right:.8g}"
        return f"{text}, {self.error_in_stds:.3g} std off" + ", and its tolerance is met falsely" * self.is_met_falsely


@dataclass(frozen=True)
class Band:
    """The share of the true field inside the 95% band, and the size of the field's std over that of its error."""

    coverage: float
    width: float | None  # None if the field is exact
    widest: float

    @property
    def is_sound(self):
        return self.coverage >= LEAST_COVERAGE and (self.width or 0) <= self.widest

    def __str__(self):
        return f"the band covers {self.coverage:.0%} of the field, and its std is {self.width or 0:.3g} times the error"


def judge_number(name, quantity, right, tolerance=None, least=0):
    """Return the trials of one quantity. It claims to meet `tolerance`, with a percentage of at least `least`."""
    value, detail = map(float, right if isinstance(right, tuple) else (right, 0))
    if quantity.mean is None or math.isinf(value):
        return [Trial(name, math.inf if quantity.mean is None else quantity.mean, quantity.std or 0, value)]
    mean, parts = quantity.mean, dict(quantity.parts)
    slack = 1e-10 * abs(value) + detail * isinstance(right, Roughly)
    if isinstance(right, Posterior):
        return [Trial(name, mean, quantity.std, value, slack, scatter=max(detail - slack, 0))]
    # The spread of the inputs is an answer of its own, and excuses no error in the mean.
    spread = parts.pop("inputs", 0)
    std = math.hypot(*parts.values())
    if quantity.is_probability:
        std = abs(quantity.interval[value > mean] - mean) / 1.96
    size = max(abs(mean), spread, least)
    allowed = tolerance.absolute(size) + 4 * parts.get("propagation", 0) if tolerance else math.inf
    found = [Trial(name, mean, std, value, slack, bool(abs(mean - value) - slack > allowed))]
    return found + [Trial(f"the spread of {name}", spread, std, detail, slack)] * isinstance(right, Spread)


def least_size(entry, found):
    """The manual takes a percentage of an entry of a matrix of at least 1% of its diagonal entries."""
    return 0.01 * math.prod(abs(found[f"{entry[0]}_{one}_{one}"]) for one in entry[1:]) ** 0.5 if entry else 0


def judge_numbers(solution, right):
    is_met, specs = not solution.summary["unmet"], solution.case.quantities
    found = {name: quantity.mean for name, quantity in solution.quantities.items()}
    right = {name: one.function(found) if isinstance(one, AtDesign) else one for name, one in right.items()}
    return [
        trial
        for name, quantity in solution.quantities.items()
        for trial in judge_number(
            name, quantity, right[name], specs[name].tolerance if is_met else None, least_size(specs[name].entry, found)
        )
    ]


def judge_field(solution, right):
    """Return None if the true field is not known."""
    if FIELD not in right:
        return None
    (points, values), field = right[FIELD], solution.field
    (low, high), rounding = field.interval(points), 1e-10 * np.abs(values).max()
    error, std = (float(np.sqrt(np.mean(one**2))) for one in (values - field.mean(points), field.std(points)))
    is_exact = std < 1e-6 * np.ptp(values) + rounding
    coverage = float(np.mean((low - rounding <= values) & (values <= high + rounding)))
    widest = WIDEST_WITH_SENSORS if solution.case.measurements else WIDEST
    return Band(coverage, None if is_exact else std / max(error, rounding), widest)


def worked_out(right):
    return right() if callable(right) else right


def trials(seed, name=None, degrees=(1, 2)):
    _, case, right = engineering_model(seed, name, degrees)
    return judge_numbers(pfem.solve(case, jobs=1), worked_out(right))
