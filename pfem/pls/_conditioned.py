"""The prior conditioned on the actions, exactly."""

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from pfem.base.parallel.cached import cached_property
from pfem.errors import InputError
from pfem.pls._belief import Belief, Status
from pfem.pls._checks import as_vector, real_array
from pfem.pls._iteration import Iteration, LinearProblem
from pfem.pls._observations import Observations

_DRAWS = 200  # which gives variances to 10%
_NUMBERS_AT_ONCE = 2**20


class ConditionedBelief(Belief):
    """Σ = τ²Σ₀ - D Dᵀ, never formed. It shows what the actions have explored, and not how large the error is.

    >>> from pfem import pls
    >>> belief = pls.solve(np.diag([1, 4]), [1, 1], policy="coordinate", error_model="conditioned", maxiter=1)
    >>> belief.variance().tolist(), belief.entries([0, 1], [1, 1]).tolist()
    ([0.0, 0.25], [0.0, 0.25])
    >>> belief.condition([0, 1]).mean.tolist(), belief.transfer([5, 1]).mean.tolist()
    ([1.0, 0.25], [5.0, 0.0])
    """

    def __init__(
        self,
        problem: LinearProblem,
        observations: Observations,
        scale: float,
        mean: np.ndarray,
        residuals: Sequence[float],
        status: Status,
    ) -> None:
        super().__init__(mean, residuals, status)
        self._problem, self._seen, self._scale = problem, copy.copy(observations), scale

    @property
    def actions(self) -> np.ndarray:
        """S, of shape (n, iterations)."""
        return _read_only(self._seen.S.T)

    @property
    def origin(self) -> tuple[Any, str | None, float]:
        """A, the prior's name if it has one, and τ. With `actions`, they decide the covariance."""
        return self._problem.system.A, self._seen.prior.name, float(self._scale)

    @property
    def downdate(self) -> np.ndarray:
        """D, of shape (n, iterations), with τ included."""
        return _read_only(self._seen.D.T) if self._scale == 1 else self._scale * self._seen.D.T

    @property
    def sampling_error(self) -> float | None:
        """The relative standard error of variances that are estimated from draws; None where they are exact."""
        return None if self._seen.prior.is_exact else (2 / _DRAWS) ** 0.5

    def variance(self) -> np.ndarray:
        return self._variance.copy()

    def entries(self, rows: ArrayLike, cols: ArrayLike) -> np.ndarray:
        """Return the covariance of unknowns `rows[...]` and `cols[...]`, pair by pair. Ask for all in one call."""
        rows, cols, size = np.asarray(rows), np.asarray(cols), self.mean.size
        if rows.shape != cols.shape:
            raise InputError(f"rows has shape {rows.shape} and cols {cols.shape}. Give them the same shape.")
        if rows.size == 0:
            return np.zeros(rows.shape)
        if any(index.dtype.kind not in "iu" or index.min() < 0 or index.max() >= size for index in (rows, cols)):
            raise InputError(f"rows and cols must be whole numbers from 0 to {size - 1}.")
        i, j = rows.ravel(), cols.ravel()
        values = self._seen.prior.entries(i, j)
        if values is None:
            return self._estimated_entries(i, j).reshape(rows.shape)
        D = self._seen.D
        width = _NUMBERS_AT_ONCE // max(len(D), 1)
        for first in range(0, i.size, width):
            part = slice(first, first + width)
            values[part] -= np.einsum("ki,ki->i", D[:, i[part]], D[:, j[part]])
        np.maximum(values, 0, out=values, where=i == j)
        return self._scale**2 * values.reshape(rows.shape)

    def condition(self, actions: ArrayLike) -> "ConditionedBelief":
        """Return a new belief, after the columns of `actions` (n, k) too. Those that tell nothing new are left out."""
        columns, size = real_array(actions, "actions"), self.mean.size
        if columns.ndim not in (1, 2) or len(columns) != size:
            raise InputError(f"actions has shape {columns.shape}. Give one column of {size} numbers for each action.")
        rows = np.atleast_2d(columns.T)
        seen = self._seen.with_room(len(rows))
        iteration = Iteration(self._problem, self.mean, self.residuals[:-1])
        for action in rows:
            if seen.add(action):
                iteration.advance(seen.update(iteration.residual))
        return self._after(iteration, seen)

    def transfer(self, b: ArrayLike) -> "ConditionedBelief":
        """Return the belief that the same prior and actions give for another right-hand side (n,)."""
        problem = self._problem._replace(b=as_vector(b, self.mean.size, "b"))
        iteration = Iteration(problem, problem.x0)
        weights = self._seen.U @ iteration.residual
        for weight, d in zip(weights, self._seen.D, strict=True):
            iteration.residual -= weight * (problem.system.A @ d)
            iteration.advance(weight * d)
        return self._after(iteration, self._seen)

    def _after(self, iteration: Iteration, seen: Observations) -> "ConditionedBelief":
        status: Status = "converged" if iteration.has_converged(seen) else "maxiter"
        return ConditionedBelief(iteration.problem, seen, self._scale, iteration.mean, iteration.residuals, status)

    @cached_property
    def _variance(self) -> np.ndarray:
        unknowns = np.arange(self.mean.size)
        return self.entries(unknowns, unknowns)

    def _estimated_entries(self, i: np.ndarray, j: np.ndarray) -> np.ndarray:
        """Return moments of conditioned draws. Unlike an estimate of Σ₀ less D Dᵀ, they are positive semidefinite."""
        rng, total = np.random.default_rng(self._problem.seed), np.zeros(i.size)
        for _ in range(_DRAWS):
            error = self._draw_errors(1, rng)[0]
            total += error[i] * error[j]
        return total / _DRAWS

    def _apply_covariance(self, columns: np.ndarray) -> np.ndarray:
        D = self._seen.D
        return self._scale**2 * (self._seen.prior.apply(columns) - D.T @ (D @ columns))

    def _draw_errors(self, size: int, rng: np.random.Generator) -> np.ndarray:
        draws = self._seen.prior.draw(size, rng)
        return self._scale * (draws - (draws @ self._seen.W.T) @ self._seen.D)


def _read_only(view: np.ndarray) -> np.ndarray:
    view.flags.writeable = False
    return view
