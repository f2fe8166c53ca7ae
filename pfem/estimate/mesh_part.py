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


class Narrowing(NamedTuple):
    """What readings have shown of the local term."""

    share: float  # of its size
    vouched: float  # the variance up to which that share holds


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
        spread_share: float = 0.0,
    ) -> None:
        """`difference` is d in the space `fine`, whose `fixed_sides` hold a value.

        In the field, s is nowhere under `spread_share` of the root mean square of d.
        """
        self.space, self.refinement, self.fine, self.fixed_sides = space, refinement, fine, fixed_sides
        self.conductivities, self.difference, self.subcell_variances = conductivities, difference, subcell_variances
        self.scale, self.spread_share = 1.0, spread_share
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
        return np.asarray(self.scale * tuning.SMOOTH_REMAINDER_SHARE * at_nodes)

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
        if not self.spread_share:
            return self._nearby_variance
        mesh, least = self.space.mesh, np.zeros(len(self.space.mesh.points))
        fields = mesh.cell_fields
        squares = np.bincount(fields, self.cell_squares) / np.bincount(fields, self.space.measures)
        least[mesh.cells] = self.spread_share**2 * squares[fields, None]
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
        rows = self.fine.evaluation(self.refinement.to_fine(sites))
        return [self.scale * (rows @ self.difference)[:, None], self.local_factor(sites, rows)]

    def local_factor(self, sites: LocatedPoints, rows: sp.csr_array, is_quantity: bool = False) -> sp.csr_array:
        """Return the second term, at sites whose evaluation in the fine space is `rows`."""
        hats = Space(self.space.mesh, 1).evaluation(sites)
        variance = self.scale**2 * (hats @ (self._nearby_variance if is_quantity else self._local_variance)).clip(min=0)
        if self.narrowing is not None:
            share = np.maximum(self.narrowing.share, hats @ self._least_shares)
            variance -= (1 - share**2) * variance.clip(max=self.narrowing.vouched)
        amplitude = np.sqrt(variance / (hats * hats).sum(axis=1)) * (rows @ self._is_uncertain).clip(0, 1)
        hats.data *= np.repeat(amplitude, np.diff(hats.indptr))
        return hats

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
        factor = self.local_factor(self.refinement.to_coarse(site), rows := self.fine.evaluation(site), True)
        explained = tuning.MESH_LOCAL_VARIANCE_SHARE * float(self.scale * (rows @ self.difference)[0]) ** 2
        shares = np.isin(self.space.mesh.cells, factor.indices).any(axis=1) * self.conductivities * self.local_squares
        return shares * (max(factor.data @ factor.data - explained, 0) ** 0.5 / (shares.sum() or 1))

    def node_variance(self) -> ndarray:
        count = len(self.space.mesh.points)
        at_vertices = self.difference[:count] ** 2 + self._local_variance * self._is_uncertain[:count]
        if self.space.size == count:
            return self.scale**2 * at_vertices
        rows = self.space.injection(self.fine, self.refinement)
        local = self.space.from_vertices(self._local_variance).clip(min=0) * (rows @ self._is_uncertain).clip(0, 1) ** 2
        return self.scale**2 * np.concatenate([at_vertices, ((rows @ self.difference) ** 2 + local)[count:]])

    def cell_variance(self) -> ndarray:
        cells = self.space.mesh.cells
        local = sum(self._local_variance.take(column) for column in cells.T) / cells.shape[1]
        return self.scale**2 * (self.cell_squares / self.space.measures + local)
