"""The conditioned process."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from pfem.errors import InputError
from pfem.gp._arrays import as_points, per_point
from pfem.gp._kernels import Kernel

if TYPE_CHECKING:
    from scipy.sparse.linalg import LinearOperator

_NUMBERS_AT_ONCE = 2**21
_SAMPLED_POINTS = 12_000  # their covariance takes over 1 GB, and its factor as much


@dataclass(frozen=True, eq=False, repr=False)
class ConditionedProcess:
    """Mean m(a) + k(a, X) v and covariance k(a, b) - k(a, X) D Dᵀ k(X, b), of the function without its noise.

    D Dᵀ is the inverse of K + noise² when exact, and the part of it that the solver has seen when stopped early.
    The methods take points (m, dimension). `mean`, `variance` and `std` give (m,).

    >>> from pfem import gp
    >>> process = gp.condition(gp.Matern(), [0], [2], noise=1)
    >>> process.mean([0]).round(6).tolist(), process.variance([0]).round(6).tolist(), process.sample([0, 1], 5).shape
    ([1.0], [0.5], (5, 2))
    """

    kernel: Kernel
    prior_mean: Callable[[np.ndarray], ArrayLike]
    X: np.ndarray
    weights: np.ndarray
    downdate: "np.ndarray | LinearOperator"

    def mean(self, points: ArrayLike) -> np.ndarray:
        points = self._points(points)
        values = per_point(self.prior_mean(points), len(points), "The prior mean").copy()
        for part in self._parts(points):
            values[part] += self.kernel(points[part], self.X) @ self.weights
        return values

    def variance(self, points: ArrayLike) -> np.ndarray:
        points = self._points(points)
        values = np.empty(len(points))
        for part in self._parts(points):
            prior = self.kernel(points[part], points[part]).diagonal()
            left = prior - (self._explained(points[part]) ** 2).sum(axis=1)
            # The subtraction cannot tell a variance below its own rounding.
            values[part] = np.maximum(left, np.finfo(float).eps * prior)
        return values

    def std(self, points: ArrayLike) -> np.ndarray:
        return np.sqrt(self.variance(points))

    def interval(self, points: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        """Return the ends of the central 95%."""
        mean, half_width = self.mean(points), 1.96 * self.std(points)
        return mean - half_width, mean + half_width

    def covariance(self, a: ArrayLike, b: ArrayLike | None = None) -> np.ndarray:
        """Return the matrix between the points a and b, or among a."""
        a = self._points(a)
        b = a if b is None else self._points(b)
        left = self._explained(a)
        return self.kernel(a, b) - left @ (left if b is a else self._explained(b)).T

    def sample(self, points: ArrayLike, size: int, rng: np.random.Generator | int | None = None) -> np.ndarray:
        """Return joint draws, of shape (size, points)."""
        from scipy.linalg.lapack import dpstrf

        points = self._points(points)
        if len(points) > _SAMPLED_POINTS:
            raise InputError(f"Joint draws are limited to {_SAMPLED_POINTS} points, not {len(points)}. Give fewer.")
        draws = np.tile(self.mean(points), (size, 1))
        if len(points):
            # Pivoting copes with the singular covariance of close points.
            factor, pivots, rank, _ = dpstrf(self.covariance(points).T, overwrite_a=True)
            draws[:, pivots - 1] += np.random.default_rng(rng).standard_normal((size, rank)) @ np.triu(factor[:rank])
        return draws

    def _points(self, points: ArrayLike) -> np.ndarray:
        return as_points(points, "points", self.X.shape[1])

    def _parts(self, points: np.ndarray) -> Iterator[slice]:
        height = min(max(_NUMBERS_AT_ONCE // max(len(self.X), 1), 32), 256)
        return (slice(first, first + height) for first in range(0, len(points), height))

    def _explained(self, points: np.ndarray) -> np.ndarray:
        values = np.empty((len(points), self.downdate.shape[1]))
        for part in self._parts(points):
            values[part] = self.kernel(points[part], self.X) @ self.downdate
        return values
