"""Setting aside the readings that can only be faults."""

from dataclasses import replace

import numpy as np
from numpy import ndarray
from scipy.spatial import KDTree

from pfem.studies.calibration.errors import Errors
from pfem.studies.calibration.evidence import Evidence, LinearisedReadings
from pfem.studies.calibration.likelihood import Likelihood, LowRankGaussian
from pfem.studies.calibration.outlier_variance import OutlierVariance

_SUSPECT = 2.0  # the least z-score at which a sensor is tried as a fault
_FAULT = 5.0  # the z-score above which it is one
_CONFIRMING = 0.15  # of a sensor's misfit: a neighbour that shows as much confirms it
_FEWEST_SPARE = 4  # sensors beyond one for each parameter; fewer cannot outvote one
_CLEARLY_OFF = 2.5  # standard deviations, which a sound neighbour passes in one direction under 1% of the time
_MOST_SHARE = 0.2  # of the sensors: if more are off, the model is at fault
_MOST_PASSES = 5  # each may uncover faults that larger ones hid
_MEDIAN_SCORE = 0.675  # of |z|, for a standard normal


def trusted_likelihood(evidence: Evidence, problem: LinearisedReadings, parameters: int) -> Likelihood:
    """Return the likelihood of the sensors that are not faults, with the discrepancy fitted to them.

    A fault inflates the fitted discrepancy and so hides itself. Suspects are therefore judged by a fit without them.
    """
    sensors, count = evidence.sensors, len(evidence.sensors)

    def fitted(used: ndarray) -> Likelihood:
        probe = replace(problem.probe, errors=Errors(problem.probe.errors.numerical, evidence.fit(problem, used)))
        return Likelihood(probe, sensors.table.noise, used, evidence.groups)

    def scores(likelihood: Likelihood) -> ndarray:
        return np.abs(np.divide(*likelihood.against_the_rest(problem.misfit, problem.columns)))

    current = fitted(np.ones(count, dtype=bool))
    room = min(max(int(_MOST_SHARE * count), 1), count - parameters - _FEWEST_SPARE)
    if room <= 0:
        return current
    ranks = list(range(1, min(2 * sensors.points.shape[1] + 1, count) + 1))
    near = KDTree(sensors.points).query(sensors.points, ranks)[1]
    for _ in range(_MOST_PASSES):
        z = scores(current) * current.used
        # Among many sensors a fault cannot hide, and only the highest scores need a trial.
        peaks = np.flatnonzero((z >= z[near].max(axis=1)) & (z > np.clip(count**0.5 / 4, _SUSPECT, _FAULT - 1)))
        suspects = peaks[np.argsort(-z[peaks], kind="stable")[: room - np.count_nonzero(~current.used)]]
        while suspects.size:
            trial = fitted(current.used & ~np.isin(np.arange(count), suspects))
            z = scores(trial)
            scatter = max(float(np.median(z[trial.used])) / _MEDIAN_SCORE, 1)
            is_fault = (z > _FAULT * scatter) & ~_is_confirmed(trial, problem, near)
            if is_fault[suspects].all():
                break
            suspects = suspects[is_fault[suspects]]
        if not suspects.size:
            break
        current = trial
    return _with_outlier_variance(current, problem)


def _with_outlier_variance(likelihood: Likelihood, problem: LinearisedReadings) -> Likelihood:
    """Give a left-out reading that is off by less than the field's range a variance, as it may be a real feature."""
    errors, sites, used = likelihood.probe.errors, likelihood.probe.sites, likelihood.used
    if errors.discrepancy is not None and not used.all():
        gaps, _ = likelihood.against_the_rest(problem.misfit, problem.columns)
        left_out = ~used & (np.abs(gaps) < problem.field_range)
        if left_out.any():
            outlier_variance = OutlierVariance(errors.discrepancy, sites[used], sites[left_out], gaps[left_out])
            likelihood.probe = Errors(errors.numerical, errors.discrepancy, outlier_variance).at(sites)
    return likelihood


def _is_confirmed(likelihood: Likelihood, problem: LinearisedReadings, near: ndarray) -> ndarray:
    """Return whether a neighbour is clearly off the model in the same direction, as it is around a real hot spot."""
    coefficients = LowRankGaussian(likelihood.whiten(problem.columns)).estimate(likelihood.whiten(problem.misfit))
    off = problem.misfit - problem.columns @ coefficients
    stds = np.sqrt(likelihood.noise**2 + sum(problem.probe.local_variances().values()))
    alike = off[near] * np.sign(off)[:, None] * likelihood.used[near]
    return ((alike > _CONFIRMING * np.abs(off)[:, None]) & (alike > _CLEARLY_OFF * stds[near])).any(axis=1)
