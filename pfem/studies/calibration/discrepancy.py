"""What the model misses: a Gaussian process that is zero where a boundary holds a value."""

from dataclasses import dataclass

import numpy as np
from numpy import ndarray
from scipy.linalg.lapack import dpstrf
from scipy.special import chdtri, fdtri

from pfem import gp, pls
from pfem.base.expressions import Expression
from pfem.fem.assembly import assemble_matrix
from pfem.fem.coefficients import Coefficient
from pfem.fem.constraints import submatrix
from pfem.fem.problem import Problem
from pfem.fem.space import Space
from pfem.fem.terms import Diffusion
from pfem.field import Part
from pfem.mesh.geometry import positions
from pfem.mesh.locate import LocatedPoints
from pfem.model.model import Model

_FEW_CELLS = 5000  # so coarse a mesh may have no vertex off its walls
_EXACT_DRAWS = 3000  # at more points than these, waves are cheaper than a Cholesky factor
_WAVES = 2048  # random Fourier features in such a draw


@dataclass(frozen=True, eq=False)
class WallDepth:
    """A smooth stand-in for the distance to the nearest `value` boundary: w / √(2 max w), where -Δw = 1.

    Unlike the distance it has no ridges, does not reach across gaps, and is exactly zero on curved walls too.
    """

    space: Space
    values: ndarray
    deepest: float
    has_walls: bool

    @classmethod
    def of(cls, model: Model) -> "WallDepth":
        mesh, walls = model.mesh, model.problem.fixed_sides
        space = Space(mesh, 2 if mesh.n_cells < _FEW_CELLS else 1)
        ones, deepest = np.ones(space.size), 1.0
        if not len(walls):
            return cls(space, ones, deepest, False)
        labels = np.empty(space.size, dtype=int)
        labels[space.cell_dofs] = space.pieces.labels[mesh.cells[:, :1]]
        fixed = np.unique(space.side_nodes(walls))
        is_walled = np.isin(labels, labels[fixed])
        free = np.setdiff1d(np.flatnonzero(is_walled), fixed)
        unit = Problem(mesh, (Diffusion(Coefficient(Expression("1"))),))
        torsion = np.zeros(space.size)
        if len(free):
            matrix = submatrix(assemble_matrix(unit, space), free, free)
            torsion[free] = pls.solve(matrix, space.moments(ones)[free], rtol=1e-6).mean
            deepest = float(np.sqrt(torsion.max() / 2))
        return cls(space, np.where(is_walled, torsion / (2 * deepest), deepest), deepest, True)

    def at(self, sites: LocatedPoints) -> ndarray:
        return (self.space.evaluation(sites) @ self.values).clip(min=0)

    def ramp(self, depths: ndarray, length: float) -> ndarray:
        """Rise from 0 at the walls to 1 at the deepest place, as steeply as such a process leaves a known value."""
        if not self.has_walls:
            return np.ones(len(depths))
        return np.tanh(3**0.5 * depths / length) / np.tanh(3**0.5 * self.deepest / length)


class DiscrepancyPart(Part):
    """m(x) Z(x), where Z has the kernel and m is the ramp from the walls."""

    def __init__(self, space: Space, depth: WallDepth, kernel: gp.Matern | gp.Gaussian) -> None:
        self.space, self.depth, self.kernel = space, depth, kernel

    def ramp(self, sites: LocatedPoints) -> ndarray:
        return self.depth.ramp(self.depth.at(sites), self.kernel.length)

    def points(self, sites: LocatedPoints) -> ndarray:
        return positions(self.space.mesh, sites.cells, sites.local)

    def variance(self, sites: LocatedPoints) -> ndarray:
        return (self.kernel.std * self.ramp(sites)) ** 2

    def covariance(self, a: LocatedPoints, b: LocatedPoints) -> ndarray:
        return self.ramp(a)[:, None] * self.kernel(self.points(a), self.points(b)) * self.ramp(b)

    def sample(self, sites: LocatedPoints, size: int, rng: np.random.Generator) -> ndarray:
        points = self.points(sites)
        draws = np.zeros((size, len(points)))
        if len(points) <= _EXACT_DRAWS:
            factor, pivots, rank, _ = dpstrf(self.kernel(points, points))
            draws[:, pivots - 1] = rng.standard_normal((size, rank)) @ np.triu(factor[:rank])
        else:
            waves, amplitudes = self._waves(points.shape[1], rng)
            weights = amplitudes * rng.standard_normal((2, size, _WAVES))
            for first in range(0, len(points), 1000):
                phases = waves @ (points[first : first + 1000] - points[0]).T
                draws[:, first : first + 1000] = weights[0] @ np.cos(phases) + weights[1] @ np.sin(phases)
        return draws * self.ramp(sites)

    def _waves(self, dim: int, rng: np.random.Generator) -> tuple[ndarray, ndarray]:
        """Draw random Fourier features. Short waves, which are all that is left between sensors, come more often."""
        strata = (np.arange(_WAVES) + rng.uniform(0.1, 0.9, _WAVES)) / _WAVES
        tails, shares = strata**4, strata**3
        if isinstance(self.kernel, gp.Matern):
            squares = dim / fdtri(2 * self.kernel.nu, dim, tails)
        else:
            squares = chdtri(dim, tails)
        directions = rng.standard_normal((_WAVES, dim))
        directions *= (np.sqrt(squares) / np.linalg.norm(directions, axis=1) / self.kernel.length)[:, None]
        return directions, self.kernel.std * np.sqrt(shares / shares.sum())
