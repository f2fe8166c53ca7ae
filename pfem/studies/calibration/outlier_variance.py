"""The chance that a sensor which was left out is right, and has seen something that none of the others could."""

import numpy as np
from numpy import ndarray
from scipy.spatial import KDTree

from pfem.field import Part
from pfem.mesh.locate import LocatedPoints
from pfem.studies.calibration.discrepancy import DiscrepancyPart

_SHARE = 0.6  # of the sensor's gap to the others, as a standard deviation
_REACH = 5.0  # a place is widened while it is at most so many times further from that sensor than from a used one


class OutlierVariance(Part):
    """The discrepancy, plus one shape: a bump at each such sensor, which is zero at those that are used."""

    def __init__(
        self, discrepancy: DiscrepancyPart, used: LocatedPoints, left_out: LocatedPoints, gaps: ndarray
    ) -> None:
        self.space, self.discrepancy = discrepancy.space, discrepancy
        self.used, self.left_out, self.gaps = used, left_out, gaps
        self._used, self._left_out = KDTree(discrepancy.points(used)), KDTree(discrepancy.points(left_out))
        self._heights, self._depths = _SHARE * gaps, discrepancy.depth.at(left_out)
        neighbours = min(2 * self.space.mesh.dim, len(used))
        self._radii = self._used.query(self._left_out.data, [neighbours])[0][:, 0]

    def shape(self, sites: LocatedPoints) -> ndarray:
        points = self.discrepancy.points(sites)
        (away, which), clear = self._left_out.query(points), self._used.query(points)[0]
        tiny = 1e-12 * self.space.mesh.extent
        bump = (1 - (away + tiny) / (_REACH * clear + tiny)).clip(min=0)
        bump *= np.exp(-((away / (self._radii[which] + tiny)) ** 2).clip(max=300))
        ramp = (self.discrepancy.depth.at(sites) / (self._depths[which] + tiny)).clip(max=1)
        return self._heights[which] * bump * ramp

    def variance(self, sites: LocatedPoints) -> ndarray:
        return self.discrepancy.variance(sites) + self.shape(sites) ** 2

    def covariance(self, a: LocatedPoints, b: LocatedPoints) -> ndarray:
        return self.discrepancy.covariance(a, b) + np.outer(self.shape(a), self.shape(b))

    def sample(self, sites: LocatedPoints, size: int, rng: np.random.Generator) -> ndarray:
        return self.discrepancy.sample(sites, size, rng) + np.outer(rng.standard_normal(size), self.shape(sites))
