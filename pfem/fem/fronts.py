"""What a Gauss rule misses of a term whose coefficients jump, bend or peak at some value of u inside a cell."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy import ndarray

from pfem.base.expressions import Expression
from pfem.base.expressions.derivatives import derivative
from pfem.base.expressions.switches import Switch, U
from pfem.base.expressions.syntax import SOLUTION
from pfem.fem.assembly import matrix_chunks
from pfem.fem.cut_rules import CutRule, cut_rules
from pfem.fem.dual import conduct
from pfem.fem.integrate import Quadrature, over_sides, side_order
from pfem.fem.mesh_arrays import in_cells
from pfem.fem.problem import Problem
from pfem.fem.space import Space
from pfem.fem.terms import Term
from pfem.mesh.geometry import CellPoints


class Front(NamedTuple):
    """Some cells or sides that a front of one term cuts."""

    term: Term
    gauss: Quadrature  # the usual rule there
    cut: CutRule
    sides: ndarray | None

    @property
    def cells(self) -> ndarray:
        return self.gauss.points.cells

    def loads(self, space: Space) -> ndarray:
        """Return what the split rule adds to the residual, as (cells, nodes)."""
        split, usual = (_gains(rule, self.term, space.degree).sum(axis=1) for rule in (self.cut.rule, self.gauss))
        return split - usual

    def matrices(self, space: Space) -> ndarray:
        """Return what it adds to the Jacobian, with the movement of the front, as (cells, nodes, nodes)."""
        found = _jacobian(self.cut.rule, self.term, space.degree) - _jacobian(self.gauss, self.term, space.degree)
        for switch, rule in self.cut.fronts:
            slope = derivative(rule.problem.scope, switch.part, SOLUTION) or Expression("0")
            moves = _values(rule.problem, slope, rule.points).T[..., None] * rule.points.by_cell(space.degree)[0]
            found -= _gains(rule, self.term, space.degree).swapaxes(1, 2) @ moves
        return found


def fronts_of(problem: Problem, space: Space) -> Iterator[Front]:
    """Yield the fronts of a problem that has a state."""
    state = problem.state
    for term, search in problem.switches.items() if state else ():
        assert state is not None
        switches = search.within(state.values.min(), state.values.max())
        sides = next((wall.sides for wall in problem.walls if wall.name == term.boundary), None)
        if not switches or (sides is None and term.boundary is not None):
            continue
        chunks = matrix_chunks(problem, space, 8) if sides is None else over_sides(problem, sides, side_order(space))
        for chunk in chunks:
            for cut in cut_rules(chunk, switches, lambda one, at: _values(problem, one.part, at), space.degree):
                gauss = chunk.only(cut.places)
                yield Front(term, gauss, cut, None if sides is None else sides[gauss.places])


def may_cross(switches: list[Switch], nodal: ndarray) -> bool:
    """Tell cheaply whether a function with these values (nodes, cells) may have a front."""
    low, high = nodal.min(axis=0), nodal.max(axis=0)
    return any(
        one.part is not U or (one.pieces(2 * low - high) != one.pieces(2 * high - low)).any() for one in switches
    )


def _values(problem: Problem, expression: Expression, points: CellPoints) -> ndarray:
    assert problem.state is not None
    u = problem.state.at(points)
    if expression is U:
        return u
    scope = in_cells(problem.scope, points).with_values({SOLUTION: u})
    return np.broadcast_to(
        scope.evaluate(expression, points.mesh.to_world(points.coordinates.T).T, finite=False), u.shape
    )


def _in_reference(rule: Quadrature, vectors: ndarray) -> ndarray:
    """Return vectors in reference coordinates and times the measures, as (dim, cells, q, 1)."""
    return (np.einsum("ai...,i...->a...", rule.points.inverse, vectors) * rule.measures).swapaxes(1, 2)[..., None]


def _gains(rule: Quadrature, term: Term, degree: int) -> ndarray:
    """Return source φ + flux·∇φ times the measure, as (cells, q, nodes)."""
    at, (shapes, slopes) = rule.problem.integrand(rule.points, (term,)), rule.points.by_cell(degree)
    gains = (at.source * rule.measures).T[..., None] * shapes
    return gains + (_in_reference(rule, at.flux) * slopes).sum(axis=0) if hasattr(term, "flux") else gains


def _jacobian(rule: Quadrature, term: Term, degree: int) -> ndarray:
    at, (shapes, slopes) = rule.problem.integrand(rule.points, (term,)), rule.points.by_cell(degree)
    losses = ((at.mass + (0 if at.growth is None else at.growth)) * rule.measures).T[..., None] * shapes
    if at.advection is not None:
        losses = losses + (_in_reference(rule, at.advection) * slopes).sum(axis=0)
    found = shapes.swapaxes(-1, -2) @ losses
    if not hasattr(term, "flux"):
        return found
    flows = 0.0 if at.drift is None else _in_reference(rule, at.drift) * shapes
    for slope, direction in zip(slopes, rule.points.inverse, strict=True):
        flows = flows + _in_reference(rule, conduct(at.diffusion, direction)) * slope
    return found + (slopes.swapaxes(-1, -2) @ flows).sum(axis=0)
