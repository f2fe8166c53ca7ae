"""The part of the field's covariance that comes from the shape of its walls."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy.sparse as sp
from numpy import ndarray

from pfem.base import tuning
from pfem.base.parallel.cached import cached_property
from pfem.fem.space import Space
from pfem.fem.system import System
from pfem.field.parts import Factor, FactorPart
from pfem.mesh.geometry import CellPoints, adjugate, chunks
from pfem.mesh.locate import LocatedPoints
from pfem.mesh.quadrature import cell_rule
from pfem.mesh.smooth.motion import Motion


@dataclass(eq=False)
class ShapePart(FactorPart):
    """Σ (w(x) - d(x) · grad u(x)) ξ + s(x) Z(x), with one term for each displacement d of the cells.

    w is the change in u at a point that moves with d, so the bracket is the change at a point that stays. The last
    term is that of `MeshPart`.
    """

    space: Space
    conductivities: ndarray  # (cells,)
    fixed_sides: ndarray
    values: ndarray  # u
    motions: list[Motion]
    responses: ndarray  # w, as (nodes, motions)
    has_sign: bool  # whether the first response is the error itself, and not only its size

    @classmethod
    def of(cls, system: System, values: ndarray, motions: list[Motion], responses: ndarray, has_sign: bool) -> Self:
        problem = system.problem
        return cls(system.space, problem.conductivities, problem.fixed_sides, values, motions, responses, has_sign)

    @cached_property
    def _is_uncertain(self) -> ndarray:
        """1 at the nodes, but 0 on a wall that stays and has a fixed value."""
        nodes = self.space.side_nodes(self.fixed_sides)
        sites = self.space.node_sites(nodes.ravel())
        moves = sum(np.abs(motion.at(sites.cells, sites.local)).sum(axis=1) for motion in self.motions)
        mask = np.ones(self.space.size)
        mask[nodes[np.reshape(moves, nodes.shape).max(axis=1, initial=0) == 0]] = 0
        return mask

    def slips(self, sites: LocatedPoints) -> ndarray:
        """Return d · grad u, as (sites, motions)."""
        mesh, slips = self.space.mesh, np.zeros((len(sites), len(self.motions)))
        near = np.flatnonzero(self.is_moved[sites.cells])
        cells, local = sites.cells[near], sites.local[near]
        nodes, nodal = mesh.geometry(cells), self.values[self.space.cell_dofs[cells]]
        # A cell with two facets on one smooth wall has no inverse where they meet.
        distinct, places = np.unique(local, axis=0, return_inverse=True)  # nodes have only a few
        inside = mesh.kind.centre + 0.999 * (distinct - mesh.kind.centre)
        slopes, own = (
            mesh.kind.shape_gradients(degree, inside).take(places.ravel(), axis=1)
            for degree in (mesh.geometry_degree, self.space.degree)
        )
        scaled, determinant = adjugate(np.einsum("anb,nbi->ian", slopes, nodes - nodes[:, :1]))
        along = np.vecdot(own, nodal - nodal[:, :1])
        gradients = np.einsum("ain,an->ni", scaled, along / determinant)
        for column, motion in enumerate(self.motions):
            slips[near, column] = np.vecdot(motion.at(cells, local), gradients)
        return slips

    @cached_property
    def is_moved(self) -> ndarray:
        return np.any([motion.rows >= 0 for motion in self.motions], axis=0)

    @cached_property
    def cell_squares(self) -> ndarray:
        """The mean over each cell of the squared changes (2, cells): for the first motion, and for all others."""
        space, mesh = self.space, self.space.mesh
        squares = np.array([space.mean_squares(self.responses[:, 0]), np.zeros(mesh.n_cells)])
        if len(self.motions) > 1:
            squares[1] = space.mean_squares(self.responses[:, 1:])
        local, weights = cell_rule(mesh.kind, 2 * max(space.degree, *(min(one.degree, 3) for one in self.motions)))
        shapes = mesh.kind.shape(space.degree, local)
        for cells in chunks(mesh, 2 * len(local), np.flatnonzero(self.is_moved)):
            gradients, squares[:, cells] = space.gradients(self.values, CellPoints(mesh, cells, local)), 0
            for number, (response, motion) in enumerate(zip(self.responses.T, self.motions, strict=True)):
                rows = motion.rows[cells]
                moves = mesh.kind.shape(motion.degree, local) @ (motion.offsets[rows].T * (rows >= 0))
                changes = shapes @ response[space.cell_dofs[cells].T] - (moves * gradients).sum(axis=0)
                squares[min(number, 1), cells] += weights @ changes**2 / weights.sum()
        return squares

    @cached_property
    def _local_variance(self) -> ndarray:
        """s² at the vertices."""
        mesh, weights = self.space.mesh, self.conductivities * self.space.measures
        squares, totals = (
            sum(np.bincount(column, of_cells, len(mesh.points)) for column in mesh.cells.T)
            for of_cells in (weights * self.cell_squares.sum(axis=0), weights)
        )
        return tuning.SHAPE_LOCAL_VARIANCE_SHARE * np.divide(squares, totals)

    def factors(self, sites: LocatedPoints) -> list[Factor]:
        rows = self.space.evaluation(sites)
        return [rows @ self.responses - self.slips(sites), self.local_factor(sites, rows)]

    def local_factor(self, sites: LocatedPoints, rows: sp.csr_array) -> sp.csr_array:
        hats = Space(self.space.mesh, 1).evaluation(sites)
        variance = (hats @ self._local_variance).clip(min=0) / (hats * hats).sum(axis=1)
        hats.data *= np.repeat(np.sqrt(variance) * (rows @ self._is_uncertain).clip(0, 1), np.diff(hats.indptr))
        return hats

    def node_variance(self) -> ndarray:
        space, mesh = self.space, self.space.mesh
        local = space.from_vertices(self._local_variance)
        variance = np.vecdot(self.responses, self.responses) + local.clip(min=0) * self._is_uncertain
        is_near = np.zeros(space.size, dtype=bool)
        for motion in self.motions:
            moves = mesh.kind.shape(motion.degree, mesh.kind.nodes(space.degree)) @ np.abs(motion.offsets).sum(axis=2).T
            is_near[space.cell_dofs[motion.cells][1e-9 * moves.max(initial=0) < moves.T]] = True
        variance[is_near] = self.variance(space.node_sites(np.flatnonzero(is_near)))
        return variance

    def cell_variance(self) -> ndarray:
        cells = self.space.mesh.cells
        return (
            self.cell_squares.sum(axis=0)
            + sum(self._local_variance.take(column) for column in cells.T) / cells.shape[1]
        )
