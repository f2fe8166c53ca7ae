"""A random field, given the readings."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy import ndarray
from numpy.typing import ArrayLike

from pfem.errors import InputError
from pfem.field import Z95
from pfem.field.quantity import square_root
from pfem.mesh.mesh import Frame
from pfem.studies.propagation.random_field import RandomField

SCORES = np.linspace(-10, 10, 4001)  # at which the input's values are tabulated
_MOMENT_NODES = 24  # of Gauss and Hermite's rule


@dataclass(frozen=True, eq=False)
class FittedField:
    """An input that varies in space, as `solution.inputs[NAME]` gives it. Its normal scores are a Gaussian process.

    Points are arrays (n, dim). One outside the place where the input is used takes the values of the nearest there.

    Example:
        >>> import pfem
        >>> rod = {
        ...     "parameters": {"f": {"distribution": "normal", "mean": 1, "std": 1, "kernel": "matern32", "length": 1}},
        ...     "mesh": {"box": [[0, 1]], "cells": 8, "degree": 2},
        ...     "equation": {"conductivity": 1, "source": "f"},
        ...     "boundaries": {"rest": {"value": 0}},
        ...     "quantities": {"total": {"inflow": "rest"}},
        ...     "measurements": {"quantities": {"total": {"value": -2, "std": 0.01}}},
        ... }
        >>> source = pfem.solve(rod, jobs=1).inputs["f"]
        >>> source.mean([[0.5]]).round(1).tolist(), source.sample([[0.2], [0.5]], size=3, rng=0).shape
        ([2.1], (3, 2))
    """

    prior: RandomField
    values: ndarray  # of the input, at each of `SCORES`
    scores: ndarray  # their mean on the grid
    rows: ndarray  # (readings, grid): the covariance is the prior's C, less C rowsᵀ rows C
    frame: Frame | None = None

    @cached_property
    def _gains(self) -> ndarray:
        return np.reshape(list(map(self.prior.covariance, self.rows)), self.rows.shape)

    def _on_grid(self, values: ndarray, points: ArrayLike) -> ndarray:
        given, dim, frame = np.asarray(points, dtype=float), len(self.prior.box), self.frame
        given = given.reshape(-1, 1) if given.ndim < 2 and dim == 1 else np.atleast_2d(given)
        if given.ndim != 2 or given.shape[1] not in (dim, 3):
            raise InputError(f"points must be an array of numbers with shape (n, {dim}).")
        given = (given - frame.origin) @ frame.axes.T if frame and given.shape[1] == 3 else given[:, :dim]
        return np.asarray(self.prior.interpolation(given.T) @ values.T).T

    def _normal(self, points: ArrayLike) -> tuple[ndarray, ndarray]:
        """Return the mean and the std of the scores. What the grid loses between its points is never learnt."""
        variances = (1 - (self._gains**2).sum(axis=0)).clip(min=0) + self.prior.lost_variance()
        return self._on_grid(self.scores, points), np.sqrt(self._on_grid(variances.clip(max=1), points))

    def _moments(self, points: ArrayLike) -> tuple[ndarray, ndarray]:
        (nodes, weights), (mean, std) = np.polynomial.hermite_e.hermegauss(_MOMENT_NODES), self._normal(points)
        values, weights = np.interp(mean[:, None] + np.outer(std, nodes), SCORES, self.values), weights / weights.sum()
        return values @ weights, np.sqrt((values - (values @ weights)[:, None]) ** 2 @ weights)

    def mean(self, points: ArrayLike) -> ndarray:
        """Return the mean (n,) at `points` (n, dim)."""
        return self._moments(points)[0]

    def std(self, points: ArrayLike) -> ndarray:
        """Return the standard deviation (n,) at `points` (n, dim)."""
        return self._moments(points)[1]

    def interval(self, points: ArrayLike) -> tuple[ndarray, ndarray]:
        """Return the lower and the upper end, each (n,), of the central 95% at `points` (n, dim)."""
        mean, std = self._normal(points)
        return np.interp(mean - Z95 * std, SCORES, self.values), np.interp(mean + Z95 * std, SCORES, self.values)

    def sample(self, points: ArrayLike, size: int, rng: np.random.Generator | int | None = None) -> ndarray:
        """Return joint draws (size, n) at `points` (n, dim). `rng` is a generator or a seed."""
        rng, found = np.random.default_rng(rng), []
        root = square_root(np.eye(len(self.rows)) - self.rows @ self._gains.T)
        for _ in range(size):
            draw = self.prior.rough_values(rng).ravel()
            draw -= (self.rows @ draw + root @ rng.standard_normal(len(root))) @ self._gains
            found.append(self.scores + draw)
        return np.interp(self._on_grid(np.reshape(found, (size, len(self.scores))), points), SCORES, self.values)
