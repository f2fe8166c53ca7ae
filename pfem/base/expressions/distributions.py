"""Uncertain inputs. scipy is imported only when one is sampled, to keep start-up short."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike


@dataclass(frozen=True)
class Distribution:
    """The keys as given: `mean` and `std` are those of a normal before `low` and `high` truncate it."""

    kind: str
    low: float | None = None
    high: float | None = None
    mean: float | None = None
    std: float | None = None
    kernel: str | None = None
    length: float | None = None

    @property
    def is_field(self) -> bool:
        return self.kernel is not None

    @property
    def nominal(self) -> float:
        """The mean of the input."""
        if self.kind == "uniform":
            return sum(self._bounds) / 2
        mean, std = self._moments
        if not self._is_truncated:
            return mean
        a, b = self._standard_bounds
        shift = (math.exp(-a * a / 2) - math.exp(-b * b / 2)) / math.sqrt(2 * math.pi) / self.kept_probability
        return float(np.clip(mean + std * shift, *self._bounds))

    @property
    def kept_probability(self) -> float:
        """How much of a normal distribution lies between `low` and `high`."""
        a, b = self._standard_bounds
        if b < 0:
            a, b = -b, -a
        return (math.erfc(a / math.sqrt(2)) - math.erfc(b / math.sqrt(2))) / 2

    def frozen(self) -> Any:
        """Return the scipy.stats distribution of the input, or of a field at one point."""
        from scipy import stats

        if self.kind == "uniform":
            low, high = self._bounds
            return stats.uniform(low, high - low)
        if self.kind == "lognormal":
            mu, sigma = self._log_moments
            return stats.lognorm(sigma, scale=math.exp(mu))
        if self._is_truncated:
            return stats.truncnorm(*self._standard_bounds, *self._moments)
        return stats.norm(*self._moments)

    def from_normal(self, z: ArrayLike) -> np.ndarray:
        """Return the values of the input that have the same quantiles as the standard normal values z."""
        z = np.asarray(z, dtype=float)
        if self.kind == "lognormal":
            mu, sigma = self._log_moments
            return np.exp(mu + sigma * z)
        if self.kind == "normal" and not self._is_truncated:
            mean, std = self._moments
            return mean + std * z
        from scipy.special import log_ndtr, ndtr, ndtri_exp

        # Each tail is measured from its own end, where the probability is small and so keeps its digits.
        low, high = self._bounds
        if self.kind == "uniform":
            return np.where(z < 0, low + (high - low) * ndtr(z), high - (high - low) * ndtr(-z))
        (a, b), (mean, std) = self._standard_bounds, self._moments
        below = np.logaddexp(log_ndtr(a) + log_ndtr(-z), log_ndtr(b) + log_ndtr(z))
        above = np.logaddexp(log_ndtr(-a) + log_ndtr(-z), log_ndtr(-b) + log_ndtr(z))
        return np.clip(mean + std * np.sign(above - below) * ndtri_exp(np.minimum(below, above)), low, high)

    @property
    def _is_truncated(self) -> bool:
        return self.low is not None or self.high is not None

    @property
    def _bounds(self) -> tuple[float, float]:
        return -math.inf if self.low is None else self.low, math.inf if self.high is None else self.high

    @property
    def _moments(self) -> tuple[float, float]:
        assert self.mean is not None and self.std is not None
        return self.mean, self.std

    @property
    def _standard_bounds(self) -> tuple[float, float]:
        (low, high), (mean, std) = self._bounds, self._moments
        return (low - mean) / std, (high - mean) / std

    @property
    def _log_moments(self) -> tuple[float, float]:
        mean, std = self._moments
        variance = math.log1p((std / mean) * (std / mean))
        return math.log(mean) - variance / 2, math.sqrt(variance)
