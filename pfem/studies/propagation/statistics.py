"""What a set of runs says about some outputs, whichever method placed the runs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy import ndarray

from pfem.chaos import Expansion, SobolIndices
from pfem.field import Z95
from pfem.studies.records import MethodRecord

LEVELS = (2.5, 50, 97.5)
WIDE_RANGE = 3  # the ratio of the ends of an interval, beyond which values are judged by their logarithms


@dataclass(frozen=True, eq=False)
class Statistics:
    """The last axis of each array runs over the outputs."""

    mean: ndarray
    variance: ndarray
    deviations: ndarray  # D, where DᵀD is the covariance, or as much of it as a fit explains
    error: ndarray  # the standard error of the mean or of the standard deviation, whichever is larger
    percentiles: ndarray  # at LEVELS
    sobol: Mapping[str, SobolIndices]
    unexplained: ndarray  # the share of the variance that the indices know nothing of


class Estimator(Protocol):
    """What running a design gives, which serves any outputs of those runs."""

    @property
    def method(self) -> MethodRecord:
        """The method, as the summary reports it."""

    @property
    def mean_weights(self) -> ndarray:
        """The weights of the runs in the mean of any output."""

    def draws(self, values: ndarray, count: int) -> ndarray:
        """Return outputs (count, outputs) at equally likely inputs, from their values (runs, outputs)."""

    def statistics(self, values: ndarray, draws: int) -> Statistics:
        """Return the statistics of values (runs, outputs). A surrogate may spend `draws` on percentiles."""


def interval(percentiles: ndarray, mean: ndarray, variances: Mapping[str, Any]) -> tuple[ndarray, ndarray]:
    """Return the central 95%, from the percentiles over the inputs and the variance of each part.

    Where values of one sign span a wide range, their errors are in proportion to them, and cannot change that sign.
    """
    numerical = sum(variance for part, variance in variances.items() if part not in ("inputs", "propagation"))
    others, size = np.sqrt(numerical + variances["propagation"]), np.sqrt(mean**2 + variances["inputs"])
    sign = np.where(percentiles[1] + mean < 0, -1, 1)
    near, median, far = np.sort(sign * percentiles, axis=0)
    keeps_sign = (near >= 0) & (np.maximum(far, size) > WIDE_RANGE * near) & (2 * Z95 * np.sqrt(numerical) < size)
    with np.errstate(all="ignore"):
        inner = np.where(near > 0, median * np.exp(-np.hypot(np.log(median / near), Z95 * others / size)), 0)
        outer = median + np.hypot(far - median, Z95 * others * np.minimum(far / size, 1))
    low, high = np.where(keeps_sign, np.sort([sign * inner, sign * outer], axis=0), widened(percentiles, others))
    return low, high


def widened(percentiles: ndarray, other_std: ndarray | float) -> tuple[ndarray, ndarray]:
    """Return the central 95% once independent normal errors are added. It is exact where either dominates."""
    low, median, high = percentiles
    return median - np.hypot(median - low, Z95 * other_std), median + np.hypot(high - median, Z95 * other_std)


def weighted_percentiles(values: ndarray, weights: ndarray) -> ndarray:
    return np.percentile(values, LEVELS, axis=0, weights=weights, method="inverted_cdf")


def sobol_by_owner(expansion: Expansion, owners: Sequence[str]) -> tuple[dict[str, SobolIndices], ndarray]:
    """Return the indices of groups of variables, such as one field's scores, and the share that the fit leaves out."""
    present, squares = expansion.terms > 0, expansion.coefficients**2
    varies = expansion.variance > (1e-14 * expansion.mean) ** 2
    whole, indices = np.where(varies, expansion.variance, np.inf), {}
    for name in dict.fromkeys(owners):
        is_member = np.array(owners) == name
        has = present[:, is_member].any(axis=1)
        alone = has & ~present[:, ~is_member].any(axis=1)
        indices[name] = SobolIndices(alone @ squares / whole, has @ squares / whole)
    return indices, expansion.error**2 / (whole + expansion.error**2)
