"""The mesh's part of the field's covariance."""

from copy import copy
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from numpy import ndarray

from pfem.base import tuning
from pfem.base.parallel.cached import cached_property
from pfem.fem.space import Space
from pfem.field.parts import Factor, FactorPart
from pfem.mesh.geometry import CellPoints, chunks
from pfem.mesh.locate import LocatedPoints
from pfem.mesh.quadrature import cell_rule
from pfem.mesh.refinement_map import RefinementMap

_ON_WALL = 1e-12  # of a cell: a site that only rounding parts from a wall


class Narrowing(NamedTuple):
    """What readings have shown of the local term."""

    share: float  # of its size
    vouched: float  # the variance up to which that share holds
    most: float = 1.0  # the share that holds beyond it, by the reference's own residuals
    own: ndarray | None = None  # the variance of the reference's own error at its vertices, where residuals tell it


class Floors(NamedTuple):
    """What keeps the local term of the field open, where the reference's own error may outweigh its difference."""

    spread_share: float = 0.0  # of the root mean square of d, which s is nowhere under
    wall_power: float = 1.0  # of the distance, as which s falls to a fixed wall within a cell of the reference

    @property
    def has_corners(self) -> bool:
        return self.wall_power < 1

    @classmethod
    def of(cls, has_fronts: bool, exponents: ndarray) -> "Floors":
        """An error at a front spreads everywhere, and one at a corner of these exponents goes as a root of r."""
        return cls(tuning.SPREAD_ERROR_SHARE * has_fronts, tuning.CORNER_WALL_POWER if (exponents < 1).any() else 1.0)


class MeshPart(FactorPart):
    """d(x) ξ₀ + s(x) Z(x), where d is the reference less the best solution on the mean's mesh.

    The second term keeps the bar open where d crosses zero: s² is a quarter of the mean of d² over the nearby cells,
    and Z has unit variance and is correlated across about one cell. That mean is weighted by conductivity, since
    where materials meet, the better conductor sets the error. s² also holds what detail finer than the cells adds.
    """

    def __init__(
        self,
        space: Space,
        conductivities: ndarray,
        refinement: RefinementMap,
        fine: Space,
        difference: ndarray,
        fixed_sides: ndarray,
        subcell_variances: ndarray | None = None,
        floors: Floors | None = None,
    ) -> None:
        """`difference` is d in the space `fine`, whose `fixed_sides` hold a value."""
        self.space, self.refinement, self.fine, self.fixed_sides = space, refinement, fine, fixed_sides
        self.conductivities, self.difference, self.subcell_variances = conductivities, difference, subcell_variances
        self.scale, self.floors = 1.0, floors or Floors()
        self.narrowing: Narrowing | None = None

    def widened(self, scale: float) -> "MeshPart":
        wider = copy(self)
        wider.scale = scale
        return wider

    def narrowed(self, narrowing: Narrowing) -> "MeshPart":
        """Return the part with a smaller local term in its `factors`."""
        narrower = copy(self)
        narrower.narrowing = narrowing
        return narrower

    @cached_property
    def smooth_remainder(self) -> ndarray:
        """The size, at the mean's nodes, of the reference's own error that is too smooth for readings to notice."""
        at_nodes = self.space.injection(self.fine, self.refinement) @ self.difference
        most = self.narrowing.most if self.narrowing else 1.0
        return np.asarray(self.scale * most * tuning.SMOOTH_REMAINDER_SHARE * at_nodes)

    @cached_property
    def cell_squares(self) -> ndarray:
        """∫ d² over each cell of the mean's mesh."""
        return self.refinement.sum_in_parents(self.fine.mean_squares(self.difference) * self.fine.measures)

    @property
    def local_squares(self) -> ndarray:
        """What each cell gives to ∫ s²."""
        subcell = 0 if self.subcell_variances is None else self.subcell_variances[0]
        return tuning.MESH_LOCAL_VARIANCE_SHARE * self.cell_squares + subcell

    @cached_property
    def _local_variance(self) -> ndarray:
        """s² at the vertices."""
        if not self.floors.spread_share:
            return self._nearby_variance
        mesh, least = self.space.mesh, np.zeros(len(self.space.mesh.points))
        fields = mesh.cell_fields
        squares = np.bincount(fields, self.cell_squares) / np.bincount(fields, self.space.measures)
        least[mesh.cells] = self.floors.spread_share**2 * squares[fields, None]
        return np.maximum(self._nearby_variance, least)

    @cached_property
    def _nearby_variance(self) -> ndarray:
        """The same from the nearby cells alone. That serves a quantity, whose adjoint finds what comes from afar."""
        cells = self.space.mesh.cells
        squares, measures = (
            sum(np.bincount(column, weights, len(self.space.mesh.points)) for column in cells.T)
            for weights in (self.conductivities * self.local_squares, self.conductivities * self.space.measures)
        )
        return np.divide(squares, measures)

    @cached_property
    def _is_uncertain(self) -> ndarray:
        """1 at the fine nodes, but 0 on walls whose value the mean already has exactly."""
        nodes = self.fine.side_nodes(self.fixed_sides)
        parents = self.refinement.parents[self.fine.mesh.split_sides(self.fixed_sides).cells]
        nearby = self._local_variance[self.space.mesh.cells[parents]].max(axis=1, initial=0)
        mask = np.ones(self.fine.size)
        mask[nodes[np.abs(self.difference[nodes]).max(axis=1, initial=0) ** 2 <= 1e-8 * nearby]] = 0
        return mask

    def _off_walls(self, rows: sp.csr_array) -> ndarray:
        """Return the share of s that some sites have, which falls to 0 on those walls."""
        shares = (rows @ self._is_uncertain).clip(0, 1)
        return np.where(shares > _ON_WALL, shares**self.floors.wall_power, shares)

    @cached_property
    def _is_inner(self) -> ndarray:
        """For each of the reference's cells, whether it is one of the smallest at a singular corner."""
        parents = self.refinement.parents
        usual = self.space.measures[parents] / np.bincount(parents).min()
        return (self.fine.measures < tuning.INNER_CELL_SHARE * usual) & self.floors.has_corners

    @cached_property
    def _least_shares(self) -> ndarray:
        """The share at each vertex that no narrowing passes, since the reference keeps much error near a corner."""
        mesh, children = self.space.mesh, np.bincount(self.refinement.parents)
        shares, cells = np.zeros(len(mesh.points)), mesh.cells[children > 2**mesh.dim * children.min()]
        for share in tuning.LEAST_SHARES_AROUND_CORNERS:
            shares[cells] = shares[cells].clip(min=share)
            cells = mesh.cells[shares[mesh.cells].any(axis=1)]
        return shares

    def factors(self, sites: LocatedPoints) -> list[Factor]:
        rows = self.fine.evaluation(in_fine := self.refinement.to_fine(sites))
        hats = Space(self.space.mesh, 1).evaluation(sites)
        variance, shares = self.scale**2 * (hats @ self._local_variance).clip(min=0), self._off_walls(rows)
        if self.narrowing is None:
            local = _with_variance(hats, variance * shares**2)
        else:
            least = (
                hats @ self._least_shares * (1 if self.narrowing.own is None else tuning.LEAST_SHARES_WITH_RESIDUALS)
            )
            share, most = np.maximum([[self.narrowing.share], [self.narrowing.most]], least)
            left = most**2 * variance - (most**2 - share**2) * variance.clip(max=self.narrowing.vouched)
            # Readings further out say nothing of what the reference leaves in its innermost cells.
            is_inner, at_vertices = self._is_inner[in_fine.cells], self.narrowing.own
            own = 0 if at_vertices is None else (Space(self.fine.mesh, 1).evaluation(in_fine) @ at_vertices).clip(min=0)
            terms = (hats, left * ~is_inner), (rows, np.maximum(variance * is_inner, own))
            local = sp.hstack([_with_variance(shapes, one * shares**2) for shapes, one in terms], format="csr")
        return [self.scale * (rows @ self.difference)[:, None], local]

    def local_factor(self, sites: LocatedPoints, rows: sp.csr_array) -> sp.csr_array:
        """Return the second term for quantities, at sites whose evaluation in the fine space is `rows`."""
        hats, shares = Space(self.space.mesh, 1).evaluation(sites), (rows @ self._is_uncertain).clip(0, 1)
        return _with_variance(hats, (self.scale * shares) ** 2 * (hats @ self._nearby_variance).clip(min=0))

    @cached_property
    def _local_gradient_variance(self) -> ndarray:
        """The same share of the mean square over each cell of each derivative of d, as (cells, dim)."""
        fine, summed = self.fine, self.refinement.sum_in_parents
        local, weights = cell_rule(fine.mesh.kind, 2 * fine.degree - 2)
        squares = np.empty((fine.mesh.dim, fine.mesh.n_cells))
        for cells in chunks(fine.mesh, len(local) * fine.mesh.dim):
            slopes = fine.gradients(self.difference, CellPoints(fine.mesh, cells, local))
            squares[:, cells] = weights / weights.sum() @ slopes**2 * fine.measures[cells]
        subcell = 0 if self.subcell_variances is None else self.subcell_variances[1]
        return np.column_stack(
            [(tuning.MESH_LOCAL_VARIANCE_SHARE * summed(row) + subcell) / self.space.measures for row in squares]
        )

    def gradient_variance(self, sites: LocatedPoints) -> ndarray:
        slopes = [rows @ self.difference for rows in self.fine.derivatives(self.refinement.to_fine(sites))]
        return self.scale**2 * (np.column_stack(slopes) ** 2 + self._local_gradient_variance[sites.cells])

    def local_indicators(self, site: LocatedPoints) -> ndarray:
        """Share s at one site of the fine mesh among the cells around it.

        What d at the site explains of s is left out. That may come from afar, and goes when d there does.
        """
        factor = self.local_factor(self.refinement.to_coarse(site), rows := self.fine.evaluation(site))
        explained = tuning.MESH_LOCAL_VARIANCE_SHARE * float(self.scale * (rows @ self.difference)[0]) ** 2
        shares = np.isin(self.space.mesh.cells, factor.indices).any(axis=1) * self.conductivities * self.local_squares
        return shares * (max(factor.data @ factor.data - explained, 0) ** 0.5 / (shares.sum() or 1))

    def node_variance(self) -> ndarray:
        count = len(self.space.mesh.points)
        at_vertices = self.difference[:count] ** 2 + self._local_variance * self._is_uncertain[:count]
        if self.space.size == count:
            return self.scale**2 * at_vertices
        rows = self.space.injection(self.fine, self.refinement)
        local = self.space.from_vertices(self._local_variance).clip(min=0) * self._off_walls(rows) ** 2
        return self.scale**2 * np.concatenate([at_vertices, ((rows @ self.difference) ** 2 + local)[count:]])

    def cell_variance(self) -> ndarray:
        cells = self.space.mesh.cells
        local = sum(self._local_variance.take(column) for column in cells.T) / cells.shape[1]
        return self.scale**2 * (self.cell_squares / self.space.measures + local)


def _with_variance(hats: sp.csr_array, variance: ndarray) -> sp.csr_array:
    """Scale the rows of the vertices' hat functions, so that each has its variance."""
    scaled = hats.copy()
    scaled.data *= np.repeat(np.sqrt(variance / (hats * hats).sum(axis=1)), np.diff(hats.indptr))
    return scaled
