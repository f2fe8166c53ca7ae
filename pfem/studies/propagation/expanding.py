"""Statistics from polynomial chaos."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy import ndarray

from pfem import chaos
from pfem.case import Case
from pfem.studies.propagation.numerical import NumericalError
from pfem.studies.propagation.sampling import moments
from pfem.studies.propagation.statistics import (
    LEVELS,
    WIDE_RANGE,
    Statistics,
    sobol_by_owner,
    weighted_percentiles,
    widened,
)
from pfem.studies.records import MethodRecord

_POOR_FIT = 0.1  # of the spread
_SMALL_END = 0.1  # of the end of an interval that is nearer to zero: a smaller error of the fit leaves it right
_ENOUGH_RUNS = 200  # with fewer, the percentiles of the runs themselves do not reach the tails


def expand(
    case: Case,
    evaluate: Callable[[list[dict[str, float]]], Sequence[ndarray]],
    watch: Sequence[Any] | None = None,
    confirm: Callable[[chaos.Expansion], bool] | None = None,
) -> chaos.Expansion:
    inputs = {name: law.frozen() for name, law in case.joint.independent.items()}
    return chaos.expand(None, inputs, evaluate=evaluate, watch=watch, confirm=confirm, **vars(case.propagation))


def validation_error(expansion: chaos.Expansion, checks: NumericalError) -> ndarray:
    """Return for each quantity the misfit at the runs that measured the numerical error, beyond what the fit admits to.

    Those runs lie elsewhere than the fit's, and further out.
    """
    fitted = expansion(**{name: [draw.values[name] for draw in checks.draws] for name in checks.draws[0].values})
    excess = np.zeros(len(checks.runs[0]))
    for index, name in enumerate(checks.runs[0]):
        if (checked := checks.quantity(name)).mean is not None:
            admitted = 3 * (expansion.error[index] + checked.parts["solver"]) + 1e-9 * abs(checked.mean)
            excess[index] = checks.weights @ (fitted[:, index] - checks.values(name)) ** 2 - admitted**2
    return np.sqrt(excess.clip(min=0))


@dataclass(frozen=True)
class Expanded:
    expansion: chaos.Expansion
    owners: list[str]  # of its variables

    @property
    def method(self) -> MethodRecord:
        expansion = self.expansion
        return {
            "method": expansion.method,
            "runs": expansion.runs,
            "settled": expansion.settled,
            "order": expansion.order,
            "terms": len(expansion.terms),
        }

    @property
    def mean_weights(self) -> ndarray:
        return self.expansion.fit.mean_weights

    def draws(self, values: ndarray, count: int) -> ndarray:
        return self.expansion.refit(values).sample(count, 0)

    def statistics(self, values: ndarray, draws: int) -> Statistics:
        fitted = self.expansion.refit(values)
        # What the fit misses is due to the inputs too.
        mean, variance = fitted.mean.copy(), fitted.variance + fitted.error**2
        error, percentiles = np.maximum(fitted.mean_error, fitted.std_error), fitted.percentiles(LEVELS, draws)
        percentiles[0], percentiles[2] = widened(percentiles, fitted.error)
        _keep_signs(percentiles, values, fitted, draws)
        poor = np.flatnonzero(fitted.error > _POOR_FIT * fitted.std)
        if poor.size and fitted.method == "regression" and fitted.runs >= _ENOUGH_RUNS:
            # Polynomials overshoot at a jump. The runs are weighted Sobol points, and may say more by themselves.
            weights = fitted.fit.weights
            percentiles[:, poor] = weighted_percentiles(values[:, poor], weights)
            runs, blocks = _balanced_blocks(weights)
            sampled = moments(values[np.ix_(runs, poor)], blocks, weights[runs])
            better = sampled[2] < error[poor]
            mean[poor[better]], variance[poor[better]], error[poor[better]] = (moment[better] for moment in sampled)
        sobol, unexplained = sobol_by_owner(fitted, self.owners)
        deviations = fitted.coefficients[1:] * np.sqrt(
            variance / np.maximum(np.maximum(fitted.variance, variance), 1e-300)
        )
        return Statistics(mean, variance, deviations, error, percentiles, sobol, unexplained)


def _keep_signs(percentiles: ndarray, values: ndarray, fitted: chaos.Expansion, draws: int) -> None:
    """Mend the percentiles of outputs of one sign and a wide range, where a polynomial's error dwarfs the small end."""
    signs = (values >= 0).all(axis=0).astype(int) - (values <= 0).all(axis=0)
    near, _, far = np.sort(signs * percentiles, axis=0)
    doubtful = np.flatnonzero((far > WIDE_RANGE * near) & (fitted.error > _SMALL_END * np.abs(near)))
    if not doubtful.size:
        return
    sizes = np.abs(values[:, doubtful])
    mended, least = np.sort(signs[doubtful] * percentiles[:, doubtful], axis=0), sizes.min(axis=0)
    mended = np.where(mended < 0, least, mended)
    logs = fitted.refit(np.log(np.where(least > 0, sizes, 1)))
    by_logs = logs.percentiles(LEVELS, draws)
    by_logs[0], by_logs[2] = widened(by_logs, logs.error)
    mended = np.where((least > 0) & (logs.error < _POOR_FIT * logs.std), np.exp(by_logs), mended)
    percentiles[:, doubtful] = np.sort(signs[doubtful] * mended, axis=0)


def _balanced_blocks(weights: ndarray) -> tuple[ndarray, ndarray]:
    """Return runs and the block of each. A power of two of Sobol points in a row is spread as evenly as a replicate."""
    runs = np.flatnonzero(weights)
    size = 1 << (len(runs) // 8).bit_length() - 1
    runs = runs[: len(runs) // size * size]
    return runs, np.arange(len(runs)) // size
