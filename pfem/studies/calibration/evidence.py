"""The size and the length of the discrepancy, from the evidence of the readings."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy import ndarray
from scipy.interpolate import CubicSpline
from scipy.spatial import KDTree

from pfem import gp
from pfem.case.schema import Discrepancy
from pfem.studies.calibration.discrepancy import DiscrepancyPart, WallDepth
from pfem.studies.calibration.errors import Probe
from pfem.studies.calibration.likelihood import covariance_of_readings, inverse_root, triangle
from pfem.studies.calibration.sensors import Sensors, neighbourhoods

_GROUP = 300  # sensors whose covariance is taken exactly while searching
_LENGTH_RATIO = 1.5  # between the lengths that are tried; the evidence is smooth on that scale
_STD_RATIO = 1.6  # between the standard deviations that are tried
_LIKELY_SHARE = 0.3  # of the field's range: a larger discrepancy needs the readings to show it


@dataclass(frozen=True, eq=False)
class LinearisedReadings:
    """The readings' `misfit` is `columns` times standard normal numbers, plus noise and local errors."""

    misfit: ndarray
    columns: ndarray  # the slopes in the parameters' normal scores, then the shared errors
    residual: ndarray  # the readings less the model, where it was linearised
    probe: Probe  # of the numerical errors alone
    field_range: float  # 0 for a constant field


def size_prior(problem: LinearisedReadings, noise: ndarray, used: ndarray) -> tuple[float, float]:
    """Return `least` and `scale`. The size s of what the model misses is over `least`, with density exp(-s/scale)/s."""
    noise = noise[used]
    size = max(problem.field_range, (np.abs(problem.residual[used]) - 3 * noise).max()) or noise.min()
    scale = _LIKELY_SHARE * size
    return min((noise**-2.0).sum() ** -0.5 / 3, scale / 10), scale


class Evidence:
    def __init__(self, sensors: Sensors, spec: Discrepancy | None, depth: WallDepth | None) -> None:
        self.sensors, self.spec, self.depth = sensors, spec, depth
        self.groups = neighbourhoods(sensors.points, _GROUP)

    @cached_property
    def _lengths(self) -> ndarray:
        """The lengths to try, from half the sensors' spacing, where a discrepancy is noise, to the mesh's extent."""
        assert self.spec is not None and self.depth is not None
        if self.spec.length:
            return np.array([self.spec.length])
        points, longest = np.unique(self.sensors.points, axis=0), self.depth.space.mesh.extent
        spacing = np.median(KDTree(points).query(points, [2])[0])
        shortest = np.clip(spacing / 2, longest / 1000, longest / 10)
        return np.geomspace(shortest, longest, int(np.log(longest / shortest) / np.log(_LENGTH_RATIO)) + 2)

    def fit(self, problem: LinearisedReadings, used: ndarray) -> DiscrepancyPart | None:
        """Return the posterior median of the length and, at that length, the posterior mean of the variance.

        The most likely variance is often zero when sensors are few, and would claim that the model is right.
        """
        spec, depth, lengths = self.spec, self.depth, self._lengths if self.spec else np.empty(0)
        if spec is None or depth is None:
            return None
        length, std = spec.length, spec.std
        if length is None or std is None:
            least, scale = size_prior(problem, self.sensors.table.noise, used)
            count = int(np.log(30 * scale / least) / np.log(_STD_RATIO)) + 2
            stds = np.array([std]) if std else np.geomspace(least, 30 * scale, count)
            table = self._log_evidence(problem, used, stds)
            if std is None:
                coarse, stds = stds, np.geomspace(stds[0], stds[-1], 20 * count)
                table = CubicSpline(np.log(coarse), table, axis=1)(np.log(stds)) - stds / scale
            weights = np.exp(table - table.max())
            cumulative = weights.sum(axis=1).cumsum()
            middle = np.searchsorted(cumulative, cumulative[-1] / 2)
            length, std = float(lengths[middle]), float(np.average(stds**2, weights=weights[middle]) ** 0.5)
        return DiscrepancyPart(problem.probe.errors.space, depth, gp.kernel_named(spec.kernel, length, std))

    def _log_evidence(self, problem: LinearisedReadings, used: ndarray, stds: ndarray) -> ndarray:
        """Return the log evidence (lengths, stds), with the parameters and the shared errors integrated out."""
        assert self.spec is not None and self.depth is not None
        sensors, depths = self.sensors, self.depth.at(self.sensors.sites)
        members = [numbers for group in self.groups if (numbers := group[used[group]]).size]
        roots = [
            inverse_root(covariance_of_readings(problem.probe[numbers], sensors.table.noise[numbers]))
            for numbers in members
        ]
        data, count = np.column_stack([problem.columns, problem.misfit]), problem.columns.shape[1]
        table = np.empty((len(self._lengths), len(stds)))
        for row, length in zip(table, self._lengths, strict=True):
            kernel, spectra, turned = gp.kernel_named(self.spec.kernel, float(length)), [], []
            for numbers, root in zip(members, roots, strict=True):
                scaled = root * self.depth.ramp(depths[numbers], length)
                values, vectors = np.linalg.eigh(
                    scaled @ kernel(sensors.points[numbers], sensors.points[numbers]) @ scaled.T
                )
                spectra.append(values.clip(min=1e-15 * values[-1]))
                turned.append(vectors.T @ (root @ data[numbers]))
            spreads = np.sqrt(1 + np.outer(stds**2, np.concatenate(spectra)))
            stacked, prior = np.vstack(turned), np.eye(count, count + 1)
            for index, spread in enumerate(spreads):
                pivots = np.abs(triangle(np.vstack([stacked / spread[:, None], prior])).diagonal())
                row[index] = -np.log(spread).sum() - np.log(pivots[:-1]).sum() - pivots[-1] ** 2 / 2
        return table
