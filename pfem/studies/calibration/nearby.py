"""Variances at very many points, given thousands of sensors."""

from collections.abc import Iterator

import numpy as np
import scipy.sparse as sp
from numpy import ndarray
from scipy.linalg import solve_triangular
from scipy.spatial import KDTree

from pfem.mesh.geometry import positions
from pfem.studies.calibration.likelihood import Likelihood, covariance_of_readings
from pfem.studies.calibration.sensors import neighbourhoods

_CLUSTERS = 256  # into which the sensors are pooled
_NEAR_CLUSTERS = 16  # whose sensors count one by one; pooling the rest widens a bar by under 2%
_POINTS_AT_ONCE = 1000  # in one batch


class Nearby:
    """A point sees the sensors near it one by one, and the others as the averages of small clusters.

    That is conditioning on fewer actions than there are readings, so a variance can only come out too wide.
    """

    def __init__(self, likelihood: Likelihood) -> None:
        self._probe, self._noise, used = likelihood.probe, likelihood.noise, np.flatnonzero(likelihood.used)
        sites = self._probe.sites
        points = positions(self._probe.errors.space.mesh, sites.cells, sites.local)
        self._clusters = [used[group] for group in neighbourhoods(points[used], -(-len(used) // _CLUSTERS))]
        self._centres = KDTree([points[cluster].mean(axis=0) for cluster in self._clusters])
        weights = np.concatenate(
            [(self._noise[cluster].min() / self._noise[cluster]) ** 2 for cluster in self._clusters]
        )
        starts = np.cumsum([0, *map(len, self._clusters)])
        self._sums = sp.csr_array((weights, np.concatenate(self._clusters), starts), (len(starts) - 1, len(points)))
        self._with_sums = self._sums @ covariance_of_readings(self._probe, self._noise)
        self._among_sums = self._sums @ self._with_sums.T

    @staticmethod
    def saves_work(likelihood: Likelihood) -> bool:
        return int(likelihood.used.sum()) > 3 * _CLUSTERS

    def tiles(self, points: ndarray) -> Iterator[tuple[ndarray, int]]:
        """Yield batches of the points' numbers, each with the cluster that is nearest to it."""
        homes = self._centres.query(points)[1]
        for tile, chosen in enumerate(np.split(np.argsort(homes, kind="stable"), np.bincount(homes).cumsum()[:-1])):
            for first in range(0, len(chosen), _POINTS_AT_ONCE):
                yield chosen[first : first + _POINTS_AT_ONCE], tile

    def whiten(self, cross: ndarray, tile: int) -> ndarray:
        """Whiten the covariance (points, sensors) of points of this tile with the readings, as (actions, points)."""
        close = self._centres.query(self._centres.data[tile], _NEAR_CLUSTERS)[1]
        near = np.concatenate([self._clusters[index] for index in close])
        far = np.setdiff1d(np.arange(len(self._clusters)), close)
        between = self._with_sums[np.ix_(far, near)]
        among_near = covariance_of_readings(self._probe[near], self._noise[near])
        root = np.linalg.cholesky(np.block([[among_near, between.T], [between, self._among_sums[np.ix_(far, far)]]]))
        return solve_triangular(root, np.vstack([cross[:, near].T, self._sums[far] @ cross.T]), lower=True)
