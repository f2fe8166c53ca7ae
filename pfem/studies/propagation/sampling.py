"""Statistics from replicated scrambled Sobol points. The replicates are independent, so their scatter is the error."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray
from scipy.special import log_ndtr, ndtri, stdtrit

from pfem import chaos
from pfem.field import Z95
from pfem.studies.propagation.record import Record
from pfem.studies.propagation.statistics import Statistics, sobol_by_owner, weighted_percentiles
from pfem.studies.records import MethodRecord

_FEWEST_REPLICATES = 8  # with fewer, Student's factor grows fast
_FIRST_POINTS = 16  # in each replicate, in the first round
_SAMPLING_RTOL = 1e-3  # of the spread: the error at which sampling stops
_FEWEST_FOR_PERCENTILES = 40  # runs, of which one lies beyond each end of the interval
_TAIL_RUNS = 3  # times the root of their number, as in Pareto smoothing: the runs through which a tail is fitted
_FEWEST_IN_TAIL = 4  # fewer runs give no slope worth having
_STEEPEST_TAIL = 3.0  # the log of a lognormal whose spread is 90 times its mean; no sample can tell heavier ones apart
_MOST_FITTED = 4096  # runs, for the fit that gives Sobol indices


class Moments(NamedTuple):
    mean: ndarray
    variance: ndarray
    error: ndarray


def moments(values: ndarray, replicates: ndarray, weights: ndarray | float = 1, of_mean_alone: bool = False) -> Moments:
    """Return the mean and the variance of values (runs, outputs), and the larger standard error of mean and std."""
    count = replicates.max() + 1
    averaging = (replicates == np.arange(count)[:, None]) * weights
    averaging = averaging / averaging.sum(axis=1, keepdims=True)
    mean = values[0] + averaging.mean(axis=0) @ (values - values[0])
    means, variances = averaging @ (values - mean), averaging @ (values - mean) ** 2
    of_mean, of_variance = (moment.std(axis=0, ddof=1) / count**0.5 for moment in (means, variances))
    variance = variances.mean(axis=0) + of_mean**2
    of_std = of_variance / np.maximum(2 * np.sqrt(variance), np.finfo(float).tiny)
    student = stdtrit(count - 1, 0.975) / Z95  # so that 1.96 of these errors make Student's interval
    if of_mean_alone:
        return Moments(mean, variance, student * of_mean)
    unseen = np.sqrt(variance + _variance_beyond(values - mean, averaging.mean(axis=0))) - np.sqrt(variance)
    # An error as large as the spread already says that the spread is unknown.
    return Moments(
        mean, variance, np.hypot(student * np.maximum(of_mean, of_std), np.minimum(unseen, np.sqrt(variance)))
    )


def _variance_beyond(deviations: ndarray, weights: ndarray) -> ndarray:
    """Return what lies further out than the runs (runs, outputs) have reached, if their tail goes on as a lognormal's.

    The scatter of replicates cannot show it: where a tail is heavy, nearly all of them fall short together.
    """
    count = min(int(_TAIL_RUNS * len(deviations) ** 0.5), len(deviations) // 4)
    outermost = count // 6
    if outermost < _FEWEST_IN_TAIL:
        return np.zeros(deviations.shape[1])
    sizes = np.abs(deviations)
    rows = np.argpartition(-sizes, count, axis=0)[:count]
    rows = np.take_along_axis(rows, np.argsort(-np.take_along_axis(sizes, rows, 0), axis=0, kind="stable"), 0)
    sizes, shares = np.take_along_axis(sizes, rows, 0), weights[rows]
    logs, scores = np.log(sizes.clip(min=1e-300)), -ndtri((shares.cumsum(axis=0) - shares / 2).clip(1e-300, 0.5))

    def slope_of(runs: int) -> ndarray:
        offsets = scores[:runs] - scores[:runs].mean(axis=0)
        return (offsets * logs[:runs]).sum(axis=0) / (offsets**2).sum(axis=0).clip(min=1e-300)

    # One standard error steeper than fitted, unless the outermost runs level off, as they do after a jump.
    slope = np.minimum(slope_of(count) * (1 + count**-0.5), 2 * slope_of(outermost)).clip(0, _STEEPEST_TAIL)
    start = (logs - slope * scores)[:outermost].mean(axis=0)
    beyond = np.exp(2 * start + 2 * slope**2 + log_ndtr(2 * slope + ndtri(shares[0].clip(1e-300, 0.5))))
    return (beyond - shares[0] * sizes[0] ** 2).clip(min=0)


@dataclass(frozen=True, eq=False)
class Sampled:
    replicates: ndarray  # the one that each run belongs to
    weights: ndarray
    settled: bool
    owners: list[str]  # of the variables of the fit
    fit: chaos.Expansion | None

    @property
    def method(self) -> MethodRecord:
        runs, count = len(self.replicates), int(self.replicates.max()) + 1
        return {"method": "sampling", "runs": runs, "settled": self.settled, "replicates": count}

    @property
    def mean_weights(self) -> ndarray:
        totals = np.bincount(self.replicates, self.weights)
        return self.weights / (totals[self.replicates] * len(totals))

    def draws(self, values: ndarray, count: int) -> ndarray:
        return values[np.searchsorted(self.mean_weights.cumsum(), (np.arange(count) + 0.5) / count)]

    def statistics(self, values: ndarray, draws: int) -> Statistics:
        mean, variance, error = moments(values, self.replicates, self.weights)
        varies = 1.0 * (variance > (1e-14 * mean) ** 2)
        if self.fit is not None:
            sobol, unexplained = sobol_by_owner(self.fit.refit(values[: self.fit.runs]), self.owners)
        elif len(set(self.owners)) == 1:
            sobol, unexplained = {self.owners[0]: chaos.SobolIndices(varies, varies)}, 0 * varies
        else:
            sobol, unexplained = {}, varies
        percentiles = weighted_percentiles(values, self.mean_weights)
        # A handful of runs does not reach into the tails.
        if len(values) < _FEWEST_FOR_PERCENTILES:
            reach = stdtrit(len(values) - 1, 0.975) * np.sqrt(variance)
            percentiles[0], percentiles[2] = (
                np.minimum(percentiles[0], mean - reach),
                np.maximum(percentiles[2], mean + reach),
            )
        deviations = np.sqrt(self.mean_weights)[:, None] * (values - mean)
        return Statistics(mean, variance, deviations, error, percentiles, sobol, unexplained)


def sample(record: Record, watch: Sequence[Any]) -> Sampled:
    """Double the points until each watched group of the outputs has settled, or the runs are spent."""
    inputs, plan = record.ensemble.inputs, record.ensemble.model.case.propagation
    most = max(1 << max(plan.max_runs // _FEWEST_REPLICATES, 1).bit_length() - 1, inputs.fewest_draws)
    seeds = [(plan.seed, 1, number) for number in range(max(plan.max_runs // most, 2))]
    inflation = float(most >= _FIRST_POINTS)  # a replicate of a few points cannot weigh them against each other
    scores, replicates = np.empty((0, len(inputs.owners))), np.empty(0, dtype=int)
    done, settled = 0, False
    while done < most and not settled:
        count, draws = max(2 * done, min(_FIRST_POINTS, most), inputs.fewest_draws), []
        replicates = np.append(replicates, np.repeat(range(len(seeds)), count - done))
        weights = np.empty(len(replicates))
        for number, seed in enumerate(seeds):
            drawn, weights[replicates == number] = inputs.scores(count, seed, inflation, number)
            draws += inputs.draws(drawn[done:], seed, done)
            scores = np.vstack([scores, drawn[done:]])[:_MOST_FITTED]
        record.add(draws)
        mean, variance, error = moments(np.array(record.outputs), replicates, weights)
        allowed = _SAMPLING_RTOL**2 * variance + (1e-10 * mean) ** 2
        done, settled = count, all(np.sum(error[group] ** 2) <= np.sum(allowed[group]) for group in watch)
    return Sampled(replicates, weights, settled, *_fit_for_indices(record, scores, weights[: len(scores)], watch))


def _fit_for_indices(
    record: Record, scores: ndarray, weights: ndarray, watch: Sequence[Any]
) -> tuple[list[str], chaos.Expansion | None]:
    """Fit polynomials through the runs that are there, which share the variance out with no more runs."""
    inputs = record.ensemble.inputs
    count = len(inputs.scalars) + len(inputs.fields)
    owners = list(map(record.ensemble.model.case.joint.owner, inputs.owners[: max(len(scores) // 8, count)]))
    if count == 1 or len(scores) < len(owners) + 3:
        return owners, None
    from scipy.stats import norm  # slow to import, and no worker needs it

    laws, points = {str(index): norm() for index in range(len(owners))}, scores[:, : len(owners)].copy()
    for index, law in enumerate(inputs.scalars.values()):
        laws[str(index)], points[:, index] = law.frozen(), law.from_normal(points[:, index])
    return owners, chaos.fit(laws, points, record.outputs[: len(points)], weights, watch)
