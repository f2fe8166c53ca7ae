"""Uncertain inputs. scipy is imported only when one is sampled, to keep start-up short."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from pfem.base.in_memory import InMemory, digest_of

REACH = 4.7  # standard deviations of a normal, past which the case's coefficients need not be valid


class FrozenValue(InMemory):
    """A frozen continuous distribution of SciPy, which a case was given in Python."""

    def __init__(self, law: Any) -> None:
        self.law, self.name = law, f"scipy.stats.{law.dist.name}"
        self.identity = digest_of(self.name, [law.ppf(np.linspace(0.01, 0.99, 50))])


@dataclass(frozen=True)
class Distribution:
    """The keys as given: `mean` and `std` are those of a normal before `low` and `high` truncate it."""

    kind: str
    low: float | None = None
    high: float | None = None
    mean: float | None = None
    std: float | None = None
    kernel: str | None = None
    length: float | tuple[float, ...] | None = None  # one for each axis, in a layered field
    mode: float | None = None
    given: FrozenValue | None = None

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the frozen distribution, for which a worker would have to import `scipy.stats`."""
        return {name: value for name, value in vars(self).items() if name != "_frozen"}

    @property
    def is_field(self) -> bool:
        return self.kernel is not None

    @property
    def nominal(self) -> float:
        """The mean of the input."""
        if self.kind == "uniform":
            return sum(self._bounds) / 2
        if self.mean is None:
            return self._mean
        mean, std = self._moments
        if not self._is_truncated:
            return mean
        a, b = self._standard_bounds
        shift = (math.exp(-a * a / 2) - math.exp(-b * b / 2)) / math.sqrt(2 * math.pi) / self.kept_probability
        return float(np.clip(mean + std * shift, *self._bounds))

    @cached_property
    def _mean(self) -> float:
        return float(self.frozen().mean())

    @property
    def kept_probability(self) -> float:
        """How much of a normal distribution lies between `low` and `high`."""
        a, b = self._standard_bounds
        if b < 0:
            a, b = -b, -a
        return (math.erfc(a / math.sqrt(2)) - math.erfc(b / math.sqrt(2))) / 2

    def frozen(self) -> Any:
        """Return the scipy.stats distribution of the input, or of a field at one point."""
        return self._frozen

    @cached_property
    def _frozen(self) -> Any:
        from scipy import optimize, special, stats

        if self.given:
            return self.given.law
        if self.kind == "triangular":
            low, high = self._bounds
            return stats.triang(((self.mode or 0) - low) / (high - low), low, high - low)
        if self.kind == "gumbel":
            mean, scale = self._moments[0], self._moments[1] * 6**0.5 / math.pi
            return stats.gumbel_r(mean - np.euler_gamma * scale, scale)
        if self.kind == "weibull":
            mean, variance = self._moments[0], self._log_moments[1] ** 2
            power = optimize.brentq(lambda p: math.lgamma(1 + 2 * p) - 2 * math.lgamma(1 + p) - variance, 1e-12, 1e3)
            return stats.weibull_min(1 / power, scale=mean / special.gamma(1 + power))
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
        if self.kind != "normal":
            tails = ndtr(-np.abs(z)).clip(min=1e-300)
            return np.where(z < 0, self.frozen().ppf(tails), self.frozen().isf(tails))
        (a, b), (mean, std) = self._standard_bounds, self._moments
        below = np.logaddexp(log_ndtr(a) + log_ndtr(-z), log_ndtr(b) + log_ndtr(z))
        above = np.logaddexp(log_ndtr(-a) + log_ndtr(-z), log_ndtr(-b) + log_ndtr(z))
        return np.clip(mean + std * np.sign(above - below) * ndtri_exp(np.minimum(below, above)), low, high)

    def to_normal(self, values: ArrayLike) -> np.ndarray:
        """Return the normal scores of these values."""
        from scipy.special import ndtri

        below, above = self.frozen().cdf(values), self.frozen().sf(values)
        return np.asarray(np.sign(above - below) * ndtri(np.minimum(below, above).clip(min=1e-300)))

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
