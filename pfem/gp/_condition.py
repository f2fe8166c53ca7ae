"""Solving (K + noise²) v = y - m: by Cholesky, or by the probabilistic solver without storing K (IterGP)."""

from collections.abc import Callable
from functools import partial
from numbers import Integral
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from pfem.errors import InputError, suggest
from pfem.gp._arrays import as_points, finite, per_point
from pfem.gp._kernels import Kernel
from pfem.gp._posterior import ConditionedProcess

if TYPE_CHECKING:
    from pfem.pls import State

_LEAST_PIVOT = 1e-14  # of a point's variance; what the others leave of it would then be mostly rounding
_EXACT_POINTS = 20_000  # their covariance takes 3.2 GB
_TILE = 256  # a tile of the kernel matrix stays in the cache


def condition(
    kernel: Kernel,
    X: ArrayLike,
    y: ArrayLike,
    *,
    noise: ArrayLike,
    mean: Callable[[np.ndarray], ArrayLike] | float = 0.0,
    policy: "str | Callable[[State], np.ndarray]" = "clusters",
    maxiter: int | None = None,
    seed: int = 0,
) -> ConditionedProcess:
    """Return the Gaussian process with this kernel and prior mean, given noisy values at some points.

    Args:
        kernel: a function from points (m, dimension) and (n, dimension) to their covariances (m, n).
        X: (count, dimension), the points; or (count,) in one dimension.
        y: (count,), the values.
        noise: their standard deviation: one for all, or (count,).
        mean: the prior mean: a number, or a function from points (m, dimension) to (m,).
        policy: one of `pfem.pls`, or "clusters", whose actions do not depend on y and so are independent of its noise.
        maxiter: the number of actions to take. The posterior is wider by what they leave unknown; without, it is exact.
        seed: for random actions.

    >>> from pfem.gp import Matern
    >>> process = condition(Matern(length=0.5), [0, 1, 2], [1, 3, 2], noise=1e-3)
    >>> process.mean([1]).round(3).tolist(), process.std([1, 100]).round(3).tolist()
    ([3.0], [0.001, 1.0])
    """
    from scipy.sparse.linalg import LinearOperator, aslinearoperator

    from pfem import pls
    from pfem.gp._clusters import cluster_actions, projected

    X = as_points(X, "X").copy()
    count = len(X)
    if not callable(kernel):
        raise InputError("kernel must be a function of two sets of points, such as pfem.gp.Matern(1.5, length, std).")
    if not callable(policy) and policy not in (policies := ("clusters", *pls.POLICIES)):
        raise InputError(f"There is no policy '{policy}'. {suggest(str(policy), policies)}")
    noise = per_point(noise, count, "noise")
    if (noise < 0).any():
        raise InputError(f"noise is a standard deviation and cannot be {noise.min():g}. Give zero or more.")
    prior_mean = mean if callable(mean) else partial(_constant, finite(mean, "mean"))
    misfit = per_point(np.atleast_1d(finite(y, "y")), count, "y") - per_point(prior_mean(X), count, "The prior mean")
    if maxiter is None:
        root = _precision_root(_lower_triangle(kernel, X, noise**2))
        return ConditionedProcess(kernel, prior_mean, X, root @ (misfit @ root), root)
    if policy == "clusters":
        if not (isinstance(maxiter, Integral) and 0 <= min(maxiter, count) <= _EXACT_POINTS):
            raise InputError(f"maxiter must be a whole number from 0 to {_EXACT_POINTS}, not {maxiter!r}.")
        if not min(maxiter, count):
            return ConditionedProcess(kernel, prior_mean, X, np.zeros(count), np.empty((count, 0)))
        actions = cluster_actions(X, noise**2, maxiter)
        root = _precision_root(projected(kernel, X, noise**2, actions))
        weights = actions @ (root @ (misfit @ actions @ root))
        return ConditionedProcess(kernel, prior_mean, X, weights, aslinearoperator(actions) @ aslinearoperator(root))
    operator = LinearOperator((count, count), matvec=partial(_product, kernel, X, noise**2), dtype=float)
    # A small residual says nothing about the variance, so only maxiter stops the solver.
    belief = pls.solve(operator, misfit, policy=policy, error_model="conditioned", maxiter=maxiter, rtol=0, seed=seed)
    return ConditionedProcess(kernel, prior_mean, X, belief.mean, belief.downdate)


def _constant(value: np.ndarray, points: np.ndarray) -> np.ndarray:
    return value


def _lower_triangle(kernel: Kernel, X: np.ndarray, noise_variance: np.ndarray) -> np.ndarray:
    count = len(X)
    if count > _EXACT_POINTS:
        raise InputError(f"The exact posterior is limited to {_EXACT_POINTS} points, not {count}. Set maxiter.")
    lower = np.zeros((count, count))
    for first in range(0, count, _TILE):
        lower[first : first + _TILE, : first + _TILE] = kernel(X[first : first + _TILE], X[: first + _TILE])
    np.fill_diagonal(lower, lower.diagonal() + noise_variance)
    return lower


def _precision_root(lower: np.ndarray) -> np.ndarray:
    from pfem.pls import inverse_root

    try:
        return inverse_root(lower, overwrite=True, least_pivot=_LEAST_PIVOT)
    except InputError:
        raise InputError(
            "The points are too close for so little noise: their covariance is singular. Raise noise."
        ) from None


def _product(kernel: Kernel, X: np.ndarray, noise_variance: np.ndarray, vector: np.ndarray) -> np.ndarray:
    """Return (K + noise²) v from tiles, each used for its mirror image too. Those that meet only zeros are skipped."""
    result = noise_variance * vector
    parts = [slice(first, first + _TILE) for first in range(0, len(X), _TILE)]
    active = [vector[part].any() for part in parts]
    for i, rows in enumerate(parts):
        for j, cols in enumerate(parts[: i + 1]):
            if active[i] or active[j]:
                tile = kernel(X[rows], X[cols])
                result[rows] += tile @ vector[cols]
                if j < i:
                    result[cols] += vector[rows] @ tile
    return result
