"""Numbers derived from the field, each with its error bar."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TypedDict

import numpy as np
from numpy import ndarray

Z95 = 1.96


class SobolShares(TypedDict):
    """The shares of the inputs' variance that are due to one input alone, and with all its interactions."""

    first: float
    total: float


class FailureMode(TypedDict):
    """The likeliest inputs at which a rare condition holds, and how many normal scores those lie from the middle."""

    inputs: dict[str, float]
    reliability_index: float


@dataclass(frozen=True)
class Quantity:
    """A number with its error bar. `std` is the root sum of squares of the `parts`, and `interval` the central 95%.

    `mean`, `std` and `interval` are None when the quantity diverges, and `cause` then says why.

    >>> flow = Quantity(20.0, {"solver": 0.3, "mesh": 0.4})
    >>> flow.std, flow.interval, flow.status
    (0.5, (19.02, 20.98), 'estimate')
    """

    mean: float | None
    parts: Mapping[str, float] = field(default_factory=dict)  # standard deviations of independent sources of error
    cause: str | None = None
    percentiles: tuple[float, float] | None = None  # the central 95%, where the belief is not Gaussian
    sobol: Mapping[str, SobolShares] | None = None  # for each uncertain input
    sobol_unexplained: float | None = None  # the share of the inputs' variance that those know nothing of
    prior: "Quantity | None" = None  # before the readings of sensors
    is_probability: bool = False
    cure: str | None = None  # what would shrink a probability's error, where more runs would not
    failures: tuple[FailureMode, ...] = ()  # for a small probability, one for each way, the likeliest first
    location: tuple[float, ...] | None = None  # of an extreme, in the mean field
    sensitivity: Mapping[str, "Quantity"] = field(default_factory=dict)  # its derivative by each parameter asked for

    def __repr__(self) -> str:
        if self.mean is None or self.std is None:
            return f"<Quantity diverges: {self.cause}>"
        shares = ", ".join(f"{name} {Z95 * std:.2g}" for name, std in self.parts.items())
        return f"<Quantity {self.mean:.8g} ± {Z95 * self.std:.2g} (95%), from {shares or 'nothing'}>"

    def as_probability(self, mean: float, parts: Mapping[str, float]) -> "Quantity":
        """Return it as a probability, whose `parts` are its own errors and not the spread of an outcome of 1 or 0."""
        mean = min(max(mean, 0.0), 1.0)
        ends = wilson_interval(mean, Z95 * float(np.linalg.norm(list(parts.values()))))
        return replace(self, mean=mean, parts=parts, percentiles=ends, is_probability=True)

    @property
    def status(self) -> str:
        return "diverges" if self.mean is None else "estimate"

    @property
    def std(self) -> float | None:
        return None if self.mean is None else float(np.linalg.norm(list(self.parts.values())))

    @property
    def interval(self) -> tuple[float, float] | None:
        if self.mean is None or self.std is None:
            return None
        return self.percentiles or (self.mean - Z95 * self.std, self.mean + Z95 * self.std)


def wilson_interval(probability: float, half_width: float) -> tuple[float, float]:
    """Return a probability's 95% interval within [0, 1], from the half-width that a normal error would give.

    >>> [round(end, 4) for end in wilson_interval(0.001, 0.002)]
    [0.0002, 0.0058]
    """
    variance = probability * (1 - probability)
    if variance <= 0:
        return max(probability - half_width, 0.0), min(probability + half_width, 1.0)
    ratio = half_width**2 / variance  # 1.96² over the number of independent draws that would be as good
    middle, reach = probability + ratio / 2, float(np.hypot(half_width, ratio / 2))
    return max((middle - reach) / (1 + ratio), 0.0), min((middle + reach) / (1 + ratio), 1.0)


def square_root(covariance: ndarray) -> ndarray:
    """Return L with L Lᵀ equal to the covariance, however different the units of its rows. Both are (n, n).

    >>> root = square_root(np.array([[4.0, 2.0], [2.0, 1.0]]))
    >>> (root @ root.T).round(6).tolist()
    [[4.0, 2.0], [2.0, 1.0]]
    """
    scale = np.sqrt(covariance.diagonal().clip(min=0))
    safe = np.where(scale > 0, scale, 1)
    values, vectors = np.linalg.eigh(covariance / safe / safe[:, None])
    return scale[:, None] * vectors * np.sqrt(values.clip(min=0))
