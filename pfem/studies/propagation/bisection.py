"""Halving the inputs' space where a feature's bounds say that it may change, and drawing from the boxes."""

from dataclasses import dataclass

import numpy as np
from numpy import ndarray
from scipy.special import ndtr, ndtri

from pfem.studies.propagation.features import Feature, reach_of

_MOST_ROUNDS = 150  # enough to close in on a window of 1e-12 in each of three inputs
_MOST_BOXES = 4000  # that the rounds may leave
_SPLITS_AT_ONCE = 128  # of the boxes with most at stake, so that a narrow feature is followed before the rest
_RESOLVED = 3e-3  # of the feature's standard deviation: a box that can add less to it is not halved
_EVEN_SHARE = 0.25  # of the draws go to all leaves alike, in case the bounds mislead; the rest follow the variance
_LEAST_PROBABILITY = 1e-14  # of a box, near the rounding of probabilities


@dataclass(frozen=True, eq=False)
class Bisection:
    """A binary tree of boxes in the inputs' cumulative probabilities. Box 0 is the whole, and children follow parents.

    It is also a distribution, which favours small leaves and those in which the feature has unusual values.
    """

    low: ndarray  # (boxes, inputs)
    high: ndarray
    axis: ndarray  # along which each box is halved
    child: ndarray  # the lower half, which the upper one follows; 0 for a leaf
    chances: ndarray  # of a draw in each box

    @classmethod
    def of(cls, feature: Feature) -> "Bisection":
        tails = ndtr(-np.array([[reach_of(law) for law in feature.inputs.values()]]))
        low, high, axis, child = tails, 1 - tails, np.zeros(1, dtype=int), np.zeros(1, dtype=int)
        values, widths = _examined(feature, low, high)
        for _ in range(_MOST_ROUNDS):
            probabilities = (high - low).prod(axis=1) * (child == 0)
            spread = np.sqrt(probabilities @ (values - probabilities @ values / probabilities.sum()) ** 2)
            # What each box may add to the standard deviation.
            stakes = np.sqrt(probabilities) * widths * (probabilities > _LEAST_PROBABILITY)
            chosen = np.argsort(-stakes, kind="stable")[:_SPLITS_AT_ONCE]
            chosen = chosen[stakes[chosen] > _RESOLVED * spread]
            if not chosen.size or len(low) > 2 * _MOST_BOXES:
                break
            axis[chosen], child[chosen] = (high - low)[chosen].argmax(axis=1), len(low) + 2 * np.arange(len(chosen))
            new_low, new_high = np.repeat(low[chosen], 2, axis=0), np.repeat(high[chosen], 2, axis=0)
            lower, middles = child[chosen] - len(low), (low + high)[chosen, axis[chosen]] / 2
            new_high[lower, axis[chosen]] = new_low[lower + 1, axis[chosen]] = middles
            low, high = np.vstack([low, new_low]), np.vstack([high, new_high])
            values, widths = np.hstack([[values, widths], _examined(feature, new_low, new_high)])
            axis, child = (np.pad(array, (0, len(new_low))) for array in (axis, child))
        is_leaf = child == 0
        probabilities = (high - low).prod(axis=1) * is_leaf
        deviations = np.abs(values - probabilities @ values / probabilities.sum()) + widths / 2
        stakes = probabilities * (deviations / (deviations[is_leaf].max() or 1)).clip(max=1) ** 2 + 1e-300 * is_leaf
        chances = _EVEN_SHARE * is_leaf / is_leaf.sum() + (1 - _EVEN_SHARE) * stakes / stakes.sum()
        for box in np.flatnonzero(child)[::-1]:
            chances[box] = chances[child[box]] + chances[child[box] + 1]
        return cls(low, high, axis, child, chances)

    def draw(self, uniform: ndarray) -> ndarray:
        """Map uniform points (count, inputs) to points of this distribution. Evenly spread points stay so."""
        points, boxes = uniform.copy(), np.zeros(len(uniform), dtype=int)
        while (rows := np.flatnonzero(self.child[boxes])).size:
            axes, lower = self.axis[boxes[rows]], self.child[boxes[rows]]
            share, along = self.chances[lower] / self.chances[boxes[rows]], points[rows, axes]
            points[rows, axes] = np.where(along < share, along / share, (along - share) / (1 - share))
            boxes[rows] = lower + (along >= share)
        return self.low[boxes] + points * (self.high - self.low)[boxes]

    def density(self, points: ndarray) -> ndarray:
        boxes = np.zeros(len(points), dtype=int)
        while (rows := np.flatnonzero(self.child[boxes])).size:
            axes, lower = self.axis[boxes[rows]], self.child[boxes[rows]]
            boxes[rows] = lower + (points[rows, axes] >= self.high[lower, axes])
        is_inside = ((points >= self.low[0]) & (points <= self.high[0])).all(axis=1)
        return is_inside * (self.chances / (self.high - self.low).prod(axis=1))[boxes]


def _examined(feature: Feature, low: ndarray, high: ndarray) -> tuple[ndarray, ndarray]:
    """Return the value at the middle of each box, and the width of the bounds of those boxes in which it is rough."""
    least, most, is_rough = feature.bounds(ndtri(low), ndtri(high))
    values = feature.at(ndtri((low + high) / 2)).clip(-1e100, 1e100)
    with np.errstate(invalid="ignore", over="ignore"):
        widths = np.nan_to_num(most - least, nan=np.inf).clip(max=1e100)
    return values, widths * is_rough
