"""Draws from a density, by sequential Monte Carlo."""

from collections.abc import Callable

import numpy as np
from numpy import ndarray

from pfem.field import Z95
from pfem.studies.calibration.mixture import Mixture

_MOST_STAGES = 200  # of tempering, which usually ends far sooner
_MOST_MOVES = 12  # in each stage
_DRAWN_ERROR = 0.1  # of the std
_EFFECTIVE_SHARE = 0.4  # of the draws, which each stage of tempering must leave effective
_RENEWED = 0.6  # the share of draws that must have jumped in a stage, so that few are copies
_RENEWED_AT_LAST = 0.9  # the same in the last stage


def draw(log_density: Callable[[ndarray], ndarray], start: Mixture, size: int, rng: np.random.Generator) -> ndarray:
    """Return equally weighted draws (size, dim), tempered from `start` to the density, which may be -inf in places."""
    dim = start.means.shape[1]
    width = 1 + 0.4 / dim**0.5

    def ends(points: ndarray) -> ndarray:
        return np.array([start.log_density(points, width), log_density(points)])

    points = start.sample(size, rng, width)
    logs, exponent = ends(points), 0.0
    for stage in range(_MOST_STAGES):
        inside = np.isfinite(logs[1])
        points, logs = points[inside], logs[:, inside]
        ratios = logs[1] - logs[0] - (logs[1] - logs[0]).max()
        rise = 1 - exponent
        while stage < _MOST_STAGES - 1 and _effective_share(rise * ratios) < _EFFECTIVE_SHARE:
            rise /= 1.3
        exponent = 1.0 if rise == 1 - exponent else exponent + rise
        cumulative = np.exp(rise * ratios).cumsum()
        chosen = np.searchsorted(cumulative, (np.arange(size) + rng.random()) / size * cumulative[-1])
        points, logs = points[chosen], logs[:, chosen]
        # Jumps from a fitted mixture travel along ridges and between modes. Small steps reach where it does not.
        mixture, is_new = Mixture.fit(points, rng), np.zeros(size, dtype=bool)
        for move in range(_MOST_MOVES):
            if move % 3 == 1:
                trials = points + mixture.steps(size, rng)[1] * rng.uniform(0.2, 2.5, (size, 1)) / dim**0.5
                odds = np.zeros(size)
            else:
                trials = mixture.sample(size, rng, width)
                odds = mixture.log_density(points, width) - mixture.log_density(trials, width)
            found = ends(trials)
            odds += (1 - exponent) * (found[0] - logs[0]) + exponent * (found[1] - logs[1])
            taken = odds > -rng.exponential(size=size)
            points[taken], logs[:, taken] = trials[taken], found[:, taken]
            is_new |= taken & (move % 3 != 1)
            if move >= 1 and is_new.mean() > (_RENEWED_AT_LAST if exponent == 1 else _RENEWED):
                break
        if exponent == 1:
            break
    return rng.permutation(points)


def central_interval(draws: ndarray, mean: float | ndarray, std: float | ndarray) -> ndarray:
    """Return the ends (2, ...) of the central 95% of draws (..., size): a Gaussian's, unless they clearly differ."""
    gaussian, drawn = np.array([mean - Z95 * std, mean + Z95 * std]), np.percentile(draws, [2.5, 97.5], axis=-1)
    return np.where(np.abs(drawn - gaussian).max(axis=0) <= _DRAWN_ERROR * std, gaussian, drawn)


def _effective_share(log_weights: ndarray) -> float:
    weights = np.exp(log_weights)
    return float(weights.mean() ** 2 / (weights**2).mean())
