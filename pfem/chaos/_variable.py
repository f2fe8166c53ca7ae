"""One input, standardised, with the polynomials that are orthonormal under its distribution."""

from typing import Literal, Protocol

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import eigh_tridiagonal
from scipy.special import ndtr, ndtri

from pfem.errors import InputError

MAX_DEGREE = 40  # the recurrence from these scores is accurate up to it
# Unless asked, no run lies further out than this many standard deviations of a normal: a tail of 1e-6.
REACH = 4.7
_SCORES = np.linspace(-8, 8, 1601)
_FINE_SCORES = np.linspace(-8, 8, 16_001)

Scale = Literal["linear", "log", "score"]


class ContinuousDistribution(Protocol):
    """What is used of a frozen distribution of `scipy.stats`, such as `stats.norm(10, 2)`."""

    def cdf(self, values: ArrayLike, /) -> np.ndarray: ...

    def sf(self, values: ArrayLike, /) -> np.ndarray: ...

    def pdf(self, values: ArrayLike, /) -> np.ndarray: ...

    def ppf(self, probabilities: ArrayLike, /) -> np.ndarray: ...

    def isf(self, probabilities: ArrayLike, /) -> np.ndarray: ...

    def support(self) -> tuple[float, float]: ...


class Variable:
    """An input, whose polynomials are in the value itself, its logarithm, or its normal score Φ⁻¹(F(value)).

    Unbounded inputs take the score: polynomials in a value with a long tail, such as a lognormal, need not converge.
    """

    def __init__(self, name: str, distribution: ContinuousDistribution, logarithmic: bool = False) -> None:
        if not all(hasattr(distribution, method) for method in ("ppf", "isf", "cdf", "sf", "pdf", "support")):
            raise InputError(f"Input '{name}' must be a continuous distribution, such as scipy.stats.norm(10, 2).")
        low, high = distribution.ppf(0.25), distribution.ppf(0.75)
        if np.ndim(low) or not low < high:
            raise InputError(f"Input '{name}' has no spread. Give its distribution valid parameters, one number each.")
        self.name, self.distribution = name, distribution
        family = getattr(getattr(distribution, "dist", None), "name", "")
        self.is_normal = family == "norm"
        bounded = np.isfinite(distribution.support()).all() or family == "truncnorm"
        self.scale: Scale = "log" if logarithmic else "linear" if bounded else "score"
        # A density with a kink, as at the mode of a triangle, needs finer steps for the same accuracy.
        scores = _SCORES if self.scale == "score" or family in ("uniform", "truncnorm") else _FINE_SCORES
        points = scores if self.scale == "score" else self._to_scale(self.at_score(scores))
        weights = np.exp(-(scores**2) / 2)[np.isfinite(points)]
        points, weights = points[np.isfinite(points)], weights / weights.sum()
        self._centre = weights @ points
        self._spread = np.sqrt(weights @ (points - self._centre) ** 2)
        self._diagonal, self._coupling = _recurrence((points - self._centre) / self._spread, weights)

    @property
    def spans_magnitudes(self) -> bool:
        """Whether polynomials in the logarithm could do better."""
        low, high = self.at_score(np.array([-3.0, 3.0]))
        return self.scale == "linear" and self.distribution.support()[0] > 0 and high > 3 * low

    def at_score(self, scores: np.ndarray) -> np.ndarray:
        tail = ndtr(-np.abs(scores))
        return np.where(scores < 0, self.distribution.ppf(tail), self.distribution.isf(tail))

    def polynomials(self, values: np.ndarray, degree: int) -> np.ndarray:
        """Return the polynomials at the values, as (degree + 1, values)."""
        t = (self._to_scale(values) - self._centre) / self._spread
        rows = [np.zeros_like(t), np.ones_like(t)]
        for k in range(degree):
            rows.append(((t - self._diagonal[k]) * rows[-1] - self._coupling[k] * rows[-2]) / self._coupling[k + 1])
        return np.array(rows[1:])

    def gauss(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Return Gauss points, and the matrix from values there to coefficients. Its first row is the weights."""
        t, vectors = eigh_tridiagonal(self._diagonal[:count], self._coupling[1:count])
        t = self._centre + self._spread * t
        values = self.at_score(t) if self.scale == "score" else np.exp(t) if self.scale == "log" else t
        return values, vectors * vectors[0]

    def _to_scale(self, values: np.ndarray) -> np.ndarray:
        if self.scale == "score":
            below, above = self.distribution.cdf(values), self.distribution.sf(values)
            return np.where(below < above, ndtri(below), -ndtri(above))
        return np.log(values) if self.scale == "log" else values


def _recurrence(points: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the three-term recurrence of a discrete distribution, by Stieltjes' procedure."""
    diagonal, coupling = np.zeros(MAX_DEGREE + 1), np.zeros(MAX_DEGREE + 2)
    earlier, current = np.zeros_like(points), np.sqrt(weights)
    for k in range(MAX_DEGREE + 1):
        diagonal[k] = points @ current**2
        following = (points - diagonal[k]) * current - coupling[k] * earlier
        coupling[k + 1] = np.linalg.norm(following)
        earlier, current = current, following / coupling[k + 1]
    return diagonal, coupling
