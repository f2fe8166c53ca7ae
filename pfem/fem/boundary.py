"""Boundary conditions on a space: fixed values, exchange terms, and the flow through each side."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
import scipy.sparse as sp
from numpy import ndarray

from pfem.fem.coefficients import conduct, evaluate
from pfem.fem.space import Space
from pfem.fem.triplets import Triplets
from pfem.mesh.geometry import CellPoints, positions, side_measures, side_points
from pfem.model.model import Model


class Surface:
    def __init__(self, model: Model, space: Space, matching_means: bool = False) -> None:
        """`matching_means` is for the reference, which must not share the mean's error in the fixed values."""
        self.model, self.space = model, space
        self.values, self.is_fixed = self._fixed_values()
        self.free = np.flatnonzero(~self.is_fixed)
        if matching_means:
            self._match_facet_means()
        self.load = np.zeros(space.size)
        # The inflow through each side with an influx or an exchange is `supply - uptake @ u`.
        self.open_sides = model.sides_with("influx", "exchange")
        self.supply = np.zeros(len(self.open_sides))
        matrix, uptake = Triplets(), Triplets()
        for condition in model.conditions:
            if condition.kind != "value":
                for places, _, cell_points, nodes, shapes, area in side_quadrature(model, space, condition.sides):
                    h, supply = condition.exchange(model.scope, cell_points)
                    rows = np.searchsorted(self.open_sides, condition.sides[places])
                    self.supply[rows] = (supply * area).sum(axis=0)
                    np.add.at(self.load, nodes, (supply * area).T @ shapes)
                    uptake.add(rows[:, None], nodes, (h * area).T @ shapes)
                    products = np.tensordot(h * area, shapes[:, :, None] * shapes[:, None], (0, 0))
                    matrix.add(nodes[:, :, None], nodes[:, None], products)
        self.matrix = matrix.summed(space.size, space.size)
        self.uptake = uptake.summed(len(self.open_sides), space.size)

    def _fixed_values(self) -> tuple[ndarray, ndarray]:
        space, mesh = self.space, self.model.mesh
        totals, counts = np.zeros(space.size), np.zeros(space.size, dtype=np.int16)
        for condition in self.model.conditions:
            if condition.data.value is not None:
                nodes, first = np.unique(space.side_nodes(condition.sides), return_index=True)
                on_facets = mesh.kind.facet_nodes(space.degree)
                cells, facets = mesh.split_sides(condition.sides[first // on_facets.shape[1]])
                local = mesh.kind.nodes(space.degree)[on_facets[facets, first % on_facets.shape[1]]]
                points = positions(mesh, cells, local)
                totals[nodes] += self.model.scope.evaluate(condition.data.value, mesh.to_world(points).T)
                counts[nodes] += 1
        return totals / np.maximum(counts, 1), counts > 0

    def _match_facet_means(self) -> None:
        """Shift the nodes inside each fixed facet, since cubic interpolation integrates no better than quadratic."""
        model, kind, degree = self.model, self.model.mesh.kind, self.space.degree
        is_inside = np.array([len(own) == len(kind.facets[0]) for own in kind.node_supports(degree)])
        for condition in model.conditions if kind.dim > 1 and is_inside.any() else ():
            value = condition.data.value
            if value is not None and model.scope.varies(value):
                pieces = side_quadrature(model, self.space, condition.sides, 2 * degree + 6)
                for _, facet, cell_points, nodes, shapes, area in pieces:
                    inside = is_inside[kind.facet_nodes(degree)[facet]]
                    missed = evaluate(model.scope, value, cell_points) - shapes @ self.values[nodes].T
                    shifts = (missed * area).sum(axis=0) / (shapes[:, inside].sum(axis=1) @ area)
                    self.values[nodes[:, inside]] = self.values[nodes[:, inside]] + shifts[:, None]

    @cached_property
    def _fixed_flows(self) -> tuple[sp.csr_array, sp.csr_array]:
        """Matrices such that the inflows of the sides with a value are `shares @ residual + shifts @ u`.

        The residual at a node is the inflow there. Each side at that node takes what the gradient says passes through
        it, and a part of the remainder by its area. That is exact for a linear u, and adds up to the residual.
        """
        model, space, kind = self.model, self.space, self.model.mesh.kind
        sides = model.sides_with("value")
        nodes, areas = space.side_nodes(sides), side_measures(model.mesh, sides, model.axisymmetric)[:, None]
        weights = Triplets()
        weights.add(np.arange(len(sides))[:, None], nodes, areas)
        shares = weights.summed(len(sides), space.size)
        shares.data /= np.bincount(shares.indices, shares.data)[shares.indices]
        by_side, by_node = Triplets(), Triplets()
        for places, facet, cell_points, own, shapes, area in side_quadrature(model, space, sides):
            normals = cell_points.area_vectors(facet)
            flux = conduct(model.conductivity.at(cell_points), normals / np.linalg.norm(normals, axis=0))
            directions = np.einsum("ai...,i...->a...", cell_points.inverse, flux) * area
            tested = kind.shape_gradients(space.degree, cell_points.local)[:, :, None] * shapes[:, :, None]
            passing = np.tensordot(directions, tested, ((0, 1), (0, 1)))
            by_side.add(places[:, None], space.cell_dofs[cell_points.cells], passing.sum(axis=1))
            by_node.add(own[:, :, None], space.cell_dofs[cell_points.cells][:, None], passing)
        shifts = by_side.summed(len(sides), space.size) - shares @ by_node.summed(space.size, space.size)
        return shares, shifts

    def flow_terms(self, sides: ndarray) -> tuple[ndarray, ndarray, float]:
        """(lift, weights, constant): the inflow through the sides is `lift @ (A u - b) + weights @ u + constant`."""
        chosen = np.isin(self.open_sides, sides)
        lift, weights = np.zeros(self.space.size), -(chosen @ self.uptake)
        fixed = self.model.sides_with("value")
        part = np.isin(fixed, sides)
        if part.any():
            nodes = self.space.side_nodes(fixed[part])
            if np.isin(self.space.side_nodes(fixed[~part]), nodes).any():
                shares, shifts = self._fixed_flows
                lift, weights = part @ shares, weights + part @ shifts
            else:
                lift[nodes] = 1
        return lift, weights, float(self.supply[chosen].sum())


def side_quadrature(
    model: Model, space: Space, sides: ndarray, order: int | None = None
) -> Iterator[tuple[ndarray, int, CellPoints, ndarray, ndarray, ndarray]]:
    """For each local facet: places in `sides`, the facet, points, nodes (n, k), their shapes (q, k), areas (q, n)."""
    kind = model.mesh.kind
    for places, facet, cell_points, weights in side_points(model.mesh, sides, order or 2 * space.degree + 2):
        on_facet = kind.facet_nodes(space.degree)[facet]
        area = weights * np.linalg.norm(cell_points.area_vectors(facet), axis=0) * model.revolution(cell_points)
        shapes = kind.shape(space.degree, cell_points.local)[:, on_facet]
        yield places, facet, cell_points, space.cell_dofs[cell_points.cells][:, on_facet], shapes, area
