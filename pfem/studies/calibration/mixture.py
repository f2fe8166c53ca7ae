"""A Gaussian mixture that follows a cloud of points along curved ridges and into separate modes."""

import numpy as np
from numpy import ndarray

_COUNTS = (3, 9, 27, 60)  # of components, tried in turn
_WORTHWHILE = 0.05  # gain in the mean log density of points that were not fitted
_MOST_POINTS = 4000  # to which a mixture is fitted
_PASSES = 8  # of k-means, and half as many of EM; a proposal need not be a converged fit


class Mixture:
    def __init__(self, points: ndarray, shares: ndarray) -> None:
        """Fit the components that hold these shares (components, points) of the points."""
        dim = points.shape[1]
        shares = shares[shares.sum(axis=1) >= min(3 * dim + 3, len(points))]
        masses = shares.sum(axis=1)
        self.weights, self.means = masses / masses.sum(), shares @ points / masses[:, None]
        gaps = (points - self.means[:, None]) * np.sqrt(shares / masses[:, None])[:, :, None]
        # By QR, since a ridge may be a million times longer than it is wide. Copies of one point have no width.
        floor = np.broadcast_to(1e-14 * np.diag(np.abs(points).max(axis=0)), (len(masses), dim, dim))
        self.roots = np.linalg.qr(np.concatenate([gaps, floor], axis=1), mode="r")
        self._inverses = np.linalg.inv(self.roots)
        self._heights = np.log(self.weights) - np.log(np.abs(np.diagonal(self.roots, axis1=1, axis2=2))).sum(axis=1)

    @classmethod
    def gaussian(cls, points: ndarray) -> "Mixture":
        return cls(points, np.ones((1, len(points))))

    @classmethod
    def fit(cls, points: ndarray, rng: np.random.Generator) -> "Mixture":
        """Fit a mixture, with more components for as long as they describe other points better."""
        best = cls.gaussian(points)
        points = rng.permutation(points)[:_MOST_POINTS]
        held, fitted = np.split(points, [len(points) // 4])
        white = best.whiten(fitted)
        score = cls.gaussian(fitted)._score(held)
        for count in _COUNTS:
            if len(fitted) < 10 * count * (points.shape[1] + 1):
                break
            centres = white[:count]
            for _ in range(_PASSES):
                nearest = ((centres**2).sum(axis=1)[:, None] - 2 * centres @ white.T).argmin(axis=0)
                shares = (nearest == np.unique(nearest)[:, None]).astype(float)
                centres = shares @ white / shares.sum(axis=1, keepdims=True)
            trial = cls(fitted, shares)
            for _ in range(_PASSES // 2):
                terms = trial._terms(fitted)
                trial = cls(fitted, np.exp(terms - _log_sum(terms)))
            if (trial_score := trial._score(held)) < score + _WORTHWHILE:
                break
            best, score = trial, trial_score
        return best

    def _score(self, points: ndarray) -> float:
        densities = self.log_density(points)
        return float(densities.clip(min=np.median(densities) - 10 - points.shape[1]).mean())

    def whiten(self, points: ndarray) -> ndarray:
        """Return the points in the axes of the first component."""
        return (points - self.means[0]) @ self._inverses[0]

    def _squares(self, points: ndarray) -> ndarray:
        white = (points - self.means[:, None]) @ self._inverses
        return np.einsum("kni,kni->kn", white, white)

    def _terms(self, points: ndarray, width: float = 1.0) -> ndarray:
        return self._heights[:, None] - self._squares(points) / (2 * width**2)

    def distance(self, points: ndarray) -> ndarray:
        """Return the distance to the nearest component, in its standard deviations."""
        return np.sqrt(self._squares(points).min(axis=0))

    def log_density(self, points: ndarray, width: float = 1.0) -> ndarray:
        """Return the log density with every component `width` times as wide, up to a constant for each width."""
        return _log_sum(self._terms(points, width))

    def steps(self, size: int, rng: np.random.Generator) -> tuple[ndarray, ndarray]:
        """Return components drawn by weight, and a draw from each about zero."""
        chosen = rng.choice(len(self.weights), size, p=self.weights)
        return chosen, np.einsum("ni,nij->nj", rng.standard_normal((size, self.means.shape[1])), self.roots[chosen])

    def sample(self, size: int, rng: np.random.Generator, width: float = 1.0) -> ndarray:
        chosen, steps = self.steps(size, rng)
        return self.means[chosen] + width * steps


def _log_sum(terms: ndarray) -> ndarray:
    top = terms.max(axis=0)
    return top + np.log(np.exp((terms - top).clip(min=-300)).sum(axis=0))
