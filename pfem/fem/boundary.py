"""The conditions of a problem on a space: the constraints on its nodes, the boundary terms, and the flows."""

from functools import cached_property

import numpy as np
import scipy.sparse as sp
from numpy import ndarray

from pfem.expressions import Expression
from pfem.fem.coefficients import conduct
from pfem.fem.constraints import DofMap
from pfem.fem.integrate import over_sides, side_order
from pfem.fem.problem import Problem
from pfem.fem.space import Space
from pfem.fem.triplets import Triplets
from pfem.mesh.geometry import positions, side_measures


def dof_map(problem: Problem, space: Space) -> DofMap:
    mesh, on_facets = problem.mesh, problem.mesh.kind.facet_nodes(space.degree)
    totals, counts = np.zeros(space.size), np.zeros(space.size, dtype=np.int16)
    for wall in problem.walls:
        if wall.constraint is not None:
            nodes, first = np.unique(space.side_nodes(wall.sides), return_index=True)
            cells, facets = mesh.split_sides(wall.sides[first // on_facets.shape[1]])
            points = positions(
                mesh, cells, mesh.kind.nodes(space.degree)[on_facets[facets, first % on_facets.shape[1]]]
            )
            assert isinstance(wall.constraint.value.default, Expression)
            totals[nodes] += problem.scope.evaluate(wall.constraint.value.default, mesh.to_world(points).T)
            counts[nodes] += 1
    return DofMap(counts > 0, totals / np.maximum(counts, 1))


def with_facet_means(dofs: DofMap, problem: Problem, space: Space) -> DofMap:
    """With the nodes inside each fixed facet shifted, so that the value has its true mean there.

    Cubic interpolation integrates no better than quadratic, and a reference must not share the mean's error.
    """
    kind, offsets = problem.mesh.kind, dofs.offsets.copy()
    is_inside = np.array([len(support) == len(kind.facets[0]) for support in kind.node_supports(space.degree)])
    for wall in problem.walls if kind.dim > 1 and is_inside.any() else ():
        if wall.constraint is not None and (value := problem.values_of(wall.constraint.value)).varies:
            for chunk in over_sides(problem, wall.sides, side_order(space) + 4):
                inside = is_inside[kind.facet_nodes(space.degree)[chunk.facet]]
                missed = ((value.at(chunk.points) - chunk.values(space, offsets)) * chunk.measures).sum(axis=0)
                shifts = missed / chunk.moments(space, 1)[:, inside].sum(axis=1)
                offsets[chunk.dofs(space)[:, inside]] += shifts[:, None]
    return DofMap(dofs.is_fixed, offsets)


class BoundaryTerms:
    """`matrix` and `load` add to those of the cells. Each side with such terms has the inflow `supply - uptake @ u`."""

    def __init__(self, problem: Problem, space: Space) -> None:
        self._problem, self._space = problem, space
        self._sides = np.setdiff1d(problem.wall_sides, problem.fixed_sides, assume_unique=True)
        self.load, self._supply = np.zeros(space.size), np.zeros(len(self._sides))
        matrix, uptake = Triplets(), Triplets()
        for wall in problem.walls:
            for chunk in over_sides(problem, wall.sides, side_order(space)) if wall.terms else ():
                integrand, dofs, shapes = (
                    problem.integrand(chunk.points, wall.terms),
                    chunk.dofs(space),
                    chunk.shapes(space),
                )
                rows, loads = (
                    np.searchsorted(self._sides, wall.sides[chunk.places]),
                    chunk.moments(space, integrand.load),
                )
                self._supply[rows] = loads.sum(axis=1)
                np.add.at(self.load, dofs, loads)
                uptake.add(rows[:, None], dofs, chunk.moments(space, integrand.mass))
                products = np.tensordot(integrand.mass * chunk.measures, shapes[:, :, None] * shapes[:, None], (0, 0))
                matrix.add(dofs[:, :, None], dofs[:, None], products)
        self.matrix = matrix.summed(space.size, space.size)
        self._uptake = uptake.summed(len(self._sides), space.size)

    @cached_property
    def _fixed_flows(self) -> tuple[sp.csr_array, sp.csr_array]:
        """Matrices such that the inflows of the sides with a value are `shares @ residual + shifts @ u`.

        The residual at a node is the inflow there. Each side at that node takes what the gradient says passes through
        it, and a part of the remainder by its area. That is exact for a linear u, and adds up to the residual.
        """
        problem, space, sides = self._problem, self._space, self._problem.fixed_sides
        weights = Triplets()
        areas = side_measures(problem.mesh, sides, problem.axisymmetric)[:, None]
        weights.add(np.arange(len(sides))[:, None], space.side_nodes(sides), areas)
        shares = weights.summed(len(sides), space.size)
        shares.data /= np.bincount(shares.indices, shares.data)[shares.indices]
        by_side, by_node = Triplets(), Triplets()
        for chunk in over_sides(problem, sides, side_order(space)):
            points, of_cells = chunk.points, space.cell_dofs[chunk.points.cells]
            flux = conduct(problem.integrand(points).diffusion, chunk.normals / np.linalg.norm(chunk.normals, axis=0))
            directions = np.einsum("ai...,i...->a...", points.inverse, flux) * chunk.measures
            tested = (
                space.mesh.kind.shape_gradients(space.degree, points.local)[:, :, None]
                * chunk.shapes(space)[:, :, None]
            )
            passing = np.tensordot(directions, tested, ((0, 1), (0, 1)))
            by_side.add(np.arange(len(sides))[chunk.places, None], of_cells, passing.sum(axis=1))
            by_node.add(chunk.dofs(space)[:, :, None], of_cells[:, None], passing)
        shifts = by_side.summed(len(sides), space.size) - shares @ by_node.summed(space.size, space.size)
        return shares, shifts

    def flow_terms(self, sides: ndarray) -> tuple[ndarray, ndarray, float]:
        """(lift, weights, constant): the inflow through the sides is `lift @ (A u - b) + weights @ u + constant`."""
        chosen, space, fixed = np.isin(self._sides, sides), self._space, self._problem.fixed_sides
        lift, weights, part = np.zeros(space.size), -(chosen @ self._uptake), np.isin(fixed, sides)
        if part.any():
            nodes = space.side_nodes(fixed[part])
            if np.isin(space.side_nodes(fixed[~part]), nodes).any():
                shares, shifts = self._fixed_flows
                lift, weights = part @ shares, weights + part @ shifts
            else:
                lift[nodes] = 1
        return lift, weights, float(self._supply[chosen].sum())
