"""The terms on the walls of a problem, and the flow through any of its sides."""

from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from numpy import ndarray

from pfem.fem.assembly import side_entries
from pfem.fem.dual import conduct
from pfem.fem.fronts import Front
from pfem.fem.integrand import Integrand, Slopes
from pfem.fem.integrate import Quadrature, over_sides, side_order
from pfem.fem.problem import Problem
from pfem.fem.row_sums import summed_rows
from pfem.fem.slopes import SlopeForm
from pfem.fem.space import Space
from pfem.mesh.geometry import side_measures
from pfem.mesh.links import lowest_joined
from pfem.mesh.topology import is_among

Rows = tuple[ndarray, ndarray, ndarray]  # targets (n,), columns (n, k) and values (n, k)


def _matrix_of(blocks: list[Rows], shape: tuple[int, int]) -> sp.csr_array:
    if not blocks:
        return sp.csr_array(shape)
    targets, columns, values = map(np.concatenate, zip(*blocks, strict=True))
    matrix = summed_rows(targets, columns, values, shape)
    matrix.sort_indices()
    return matrix


def skin_entries(chunk: Quadrature, space: Space, at: Integrand, mass: ndarray) -> ndarray:
    """Return the matrix of each side of a skin, as (sides, nodes²)."""
    entries, columns = side_entries(chunk.shapes(space), mass * chunk.measures), chunk.columns(space)
    if at.diffusion.ndim < 4:
        return entries
    form = SlopeForm.of(chunk, Slopes(flux_by_gradient=at.diffusion), space.degree)
    along = replace(form, shapes=form.shapes[..., columns], gradients=form.gradients[..., columns]).matrices()
    return entries + ((along + along.mT) / 2).reshape(entries.shape)


class FlowTerms(NamedTuple):
    lift: ndarray
    weights: ndarray
    constant: float


class _GradientFlows(NamedTuple):
    """-∫ φ flux·n as `weights @ u + constants`, for the k shape functions of each side and the nodes of its cell."""

    sides: ndarray  # ascending
    areas: ndarray
    weights: ndarray  # (sides, k, nodes)
    constants: ndarray  # (sides, k)

    @classmethod
    def of(cls, problem: Problem, space: Space, sides: ndarray) -> "_GradientFlows":
        constants = np.zeros(space.side_nodes(sides).shape)
        weights = np.empty((*constants.shape, space.dofs_per_cell))
        for chunk in over_sides(problem, sides, side_order(space)):
            at, normals = problem.integrand(chunk.points), chunk.normals / np.linalg.norm(chunk.normals, axis=0)
            along = chunk.in_reference(conduct(at.diffusion, normals))
            slopes = np.einsum("aqc,aqn->cqn", along, space.mesh.kind.shape_gradients(space.degree, chunk.points.local))
            weights[chunk.places] = chunk.shapes(space).T @ slopes
            if at.imposed is not None:
                constants[chunk.places] = -chunk.moments(space, (at.imposed * normals).sum(axis=0))
        return cls(sides, side_measures(problem.mesh, sides, problem.axisymmetric), weights, constants)


class BoundaryTerms:
    """The walls' `matrix` and `load`. Each side with such terms has the inflow `supply - uptake @ u`."""

    def __init__(self, problem: Problem, space: Space, fronts: Iterable[Front] = ()) -> None:
        self._problem, self._space, self._sides = problem, space, problem.wall_sides
        self.load, self._supply = np.zeros(space.size), np.zeros(len(self._sides))
        self._known_flows: _GradientFlows | None = None
        matrix, uptake = list[Rows](), list[Rows]()
        for wall in problem.walls:
            across = space.nodes_across(problem.link(wall.name), wall.sides) if wall.has_jump else None
            for chunk in over_sides(problem, wall.sides, side_order(space)) if wall.terms else ():
                integrand, dofs = problem.integrand(chunk.points, wall.terms), chunk.dofs(space)
                rows, shapes = np.searchsorted(self._sides, wall.sides[chunk.places]), chunk.shapes(space)
                width = shapes.shape[1]
                loads, masses = chunk.moments(space, integrand.load), chunk.moments(space, integrand.mass)
                self._supply[rows] = loads.sum(axis=1)
                np.add.at(self.load, dofs, loads)
                products = side_entries(shapes, integrand.mass * chunk.measures)
                for columns, sign in [(dofs, 1)] + ([] if across is None else [(across[chunk.places], -1)]):
                    uptake.append((rows, columns, sign * masses))
                    matrix.append((dofs.ravel(), columns.repeat(width, axis=0), sign * products.reshape(-1, width)))
        for skin in problem.skins:
            for chunk in over_sides(problem, skin.sides, side_order(space)):
                integrand, dofs = problem.integrand(chunk.points, skin.terms), chunk.dofs(space)
                np.add.at(self.load, dofs, chunk.moments(space, integrand.load))
                entries = skin_entries(chunk, space, integrand, integrand.mass).reshape(dofs.size, -1)
                matrix.append((dofs.ravel(), dofs.repeat(dofs.shape[1], axis=0), entries))
        for front in (front for front in fronts if front.sides is not None):
            np.add.at(self.load, space.cell_dofs[front.cells], loads := front.loads(space))
            self._supply[np.searchsorted(self._sides, front.sides)] += loads.sum(axis=1)  # type: ignore[arg-type]
        self.matrix = _matrix_of(matrix, (space.size, space.size))
        self._uptake = _matrix_of(uptake, (len(self._sides), space.size))

    def flow_terms(self, sides: ndarray, factors: ndarray | float = 1.0) -> FlowTerms:
        """Write the sum of the sides' inflows times their factors as `lift @ (A u - b) + weights @ u + constant`."""
        of_sides, is_wall = np.zeros(len(self._sides)), is_among(sides, self._sides)
        of_sides[np.searchsorted(self._sides, sides[is_wall])] = np.broadcast_to(factors, len(sides))[is_wall]
        lift, weights, constant = self._held_flows(of_sides)
        return FlowTerms(lift, weights - of_sides @ self._uptake, constant + float(of_sides @ self._supply))

    def _held_flows(self, of_sides: ndarray) -> FlowTerms:
        """Return the terms of the inflow that keeps the constraints, which is the residual."""
        problem, space = self._problem, self._space
        sides, pairs = [problem.equipotential_sides], [np.empty((0, 2), dtype=int)]
        factors = [of_sides[np.searchsorted(self._sides, sides[0])]]
        for link in problem.tied_links:
            # What enters through a side leaves through its twin. A link that adds nothing is as if it were not there.
            twins = problem.mesh.twin_sides[link.name]
            halves = np.subtract(*of_sides[np.searchsorted(self._sides, twins)]) / 2
            if halves.any():
                sides, factors = [*sides, *twins], [*factors, halves, -halves]
            else:
                pairs.append(space.twin_nodes(link).reshape(2, -1).T)
        held, factor, lift = np.concatenate(sides), np.concatenate(factors), np.zeros(space.size)
        if not factor.any():
            return FlowTerms(lift, lift, 0.0)
        joined = np.concatenate(pairs)
        leaders = lowest_joined(space.size, joined) if len(joined) else slice(None)
        nodes = leaders[space.side_nodes(held)] if isinstance(leaders, ndarray) else space.side_nodes(held)
        lift[nodes] = factor[:, None]
        is_shared = np.zeros(space.size, dtype=bool)
        is_shared[nodes[lift[nodes] != factor[:, None]]] = True
        near = np.flatnonzero(is_shared[nodes].any(axis=1))
        if not len(near):
            return FlowTerms(lift[leaders], np.zeros(space.size), 0.0)
        # Where sides of different factors share a node, each takes what the gradient says passes through it, and a
        # part of the remainder by its area. That is exact for a linear u, and adds up to the residual.
        held, factor, nodes = held[near], factor[near], nodes[near]
        rows, columns = np.nonzero(is_shared[nodes])
        shared, places = np.unique(nodes[rows, columns], return_inverse=True)
        known = self._gradient_flows(held)
        own = np.searchsorted(known.sides, held)
        areas = known.areas[own][rows]
        totals, weighted = np.bincount(places, areas), np.bincount(places, areas * factor[rows])
        lift[shared] = np.divide(weighted, totals, out=lift[shared], where=totals > 0)
        tests, dofs = factor[:, None] - lift[nodes], space.cell_dofs[problem.mesh.split_sides(held).cells]
        weights = np.bincount(dofs.ravel(), np.einsum("sk,skn->sn", tests, known.weights[own]).ravel(), space.size)
        return FlowTerms(lift[leaders], weights, float(np.vdot(tests, known.constants[own])))

    def _gradient_flows(self, sides: ndarray) -> _GradientFlows:
        """Return those of some held sides. The first call takes all at which groups meet, as that costs little more."""
        known = self._known_flows
        if known is None or not is_among(sides, known.sides).all():
            others = _where_groups_meet(self._problem) if known is None else known.sides
            known = self._known_flows = _GradientFlows.of(self._problem, self._space, np.union1d(sides, others))
        return known


def _where_groups_meet(problem: Problem) -> ndarray:
    """Return the held sides that touch another which is not in the same boundaries."""
    mesh, held = problem.mesh, problem.equipotential_sides
    labels, vertices = np.zeros(len(held)), mesh.side_vertices(held)
    for number, sides in enumerate(mesh.boundaries.values()):
        labels += np.log(number + 2) * is_among(held, sides)
    at_vertices, is_meeting = np.zeros(len(mesh.points)), np.zeros(len(mesh.points), dtype=bool)
    at_vertices[vertices] = labels[:, None]
    is_meeting[vertices[at_vertices[vertices] != labels[:, None]]] = True
    return held[is_meeting[vertices].any(axis=1)]
