"""What a Gauss rule misses of a term whose coefficients jump, bend or peak at some value of u inside a cell."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray

from pfem.base.expressions import Expression
from pfem.base.expressions.switches import Switch, Switches, U
from pfem.fem.assembly import matrix_chunks
from pfem.fem.cut_rules import FOR_TERMS, CutRule, cut_rules
from pfem.fem.integrand import Slopes
from pfem.fem.integrate import Quadrature, over_sides, side_order
from pfem.fem.point_state import PointValues
from pfem.fem.problem import Problem
from pfem.fem.slopes import SlopeForm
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
        return _loads(self.cut.rule, self.term, space) - _loads(self.gauss, self.term, space)

    def matrices(self, space: Space) -> dict[str, ndarray]:
        """Return what it adds to the Jacobian, with the front's movement, as (cells, nodes, nodes) for each field."""
        parts = [
            *_jacobians(self.cut.rule, self.term, space.degree, 1),
            *_jacobians(self.gauss, self.term, space.degree, -1),
        ]
        for switch, rule in self.cut.fronts:
            gains, points = _gains(rule, self.term, space.degree).swapaxes(1, 2), rule.points
            shapes, gradients = points.shapes_by_cell(space.degree), points.gradients_by_cell(space.degree)
            for by, slope in _values(rule.problem, switch.part, points, is_dual=True).slopes.items():
                tables = (
                    shapes if by.axis is None else np.einsum("aqc,acqn->cqn", points.inverse[:, by.axis], gradients)
                )
                parts.append((by.field, -gains @ (np.atleast_2d(slope).T[..., None] * tables)))
        return {field: sum(one for name, one in parts if name == field) for field in dict(parts)}  # type: ignore[misc]


def switches_for(search: Switches, space: Space, values: ndarray) -> list[Switch]:
    """Return the switches for the range of each field of a solution."""
    lows, highs = space.by_field(values, np.min), space.by_field(values, np.max)
    return [one for ends in zip(lows, highs, space.mesh.fields, strict=True) for one in search.within(*ends)]


def fronts_of(problem: Problem, space: Space) -> Iterator[Front]:
    """Yield the fronts of a problem that has a state."""

    def evaluate(switch: Switch, points: CellPoints) -> ndarray:
        return np.asarray(_values(problem, switch.part, points))

    state = problem.state
    for term, search in problem.switches.items() if state else ():
        assert state is not None
        switches = switches_for(search, state.space, state.values)
        sides = next((wall.sides for wall in problem.walls if wall.name == term.boundary), None)
        if not switches or (sides is None and term.boundary is not None):
            continue
        chunks = matrix_chunks(problem, space, 8) if sides is None else over_sides(problem, sides, side_order(space))
        for chunk in chunks:
            for cut in cut_rules(chunk, switches, evaluate, space.degree, FOR_TERMS):
                gauss = chunk.only(cut.places)
                yield Front(term, gauss, cut, None if sides is None else sides[gauss.places])


def may_cross(switches: list[Switch], nodal: ndarray) -> bool:
    """Tell cheaply whether a function with these values (nodes, cells) may have a front."""
    low, high = nodal.min(axis=0), nodal.max(axis=0)
    return any(
        one.part is not U or (one.pieces(2 * low - high) != one.pieces(2 * high - low)).any() for one in switches
    )


def _values(problem: Problem, expression: Expression, points: CellPoints, is_dual: bool = False) -> Any:
    state = problem.integrand(points).state
    if expression is U and not is_dual:
        return state.u
    found = PointValues(state, is_dual).evaluate(expression, points, finite=False)
    return found if is_dual else np.broadcast_to(found, state.u.shape)


def _loads(rule: Quadrature, term: Term, space: Space) -> ndarray:
    """Return ∫ source φ + flux·∇φ, as (cells, nodes)."""
    at = rule.problem.integrand(rule.points, (term,))
    parts = [rule.flux_moments(space, at.flux_for(at.state.gradient))] if term.gives("flux") else []
    parts += [rule.points.moments(space.degree, at.source * rule.measures)] if term.gives("source") else []
    return np.sum(parts, axis=0)


def _gains(rule: Quadrature, term: Term, degree: int) -> ndarray:
    """Return what each point adds to those, as (cells, q, nodes)."""
    at, points = rule.problem.integrand(rule.points, (term,)), rule.points
    gains = (at.source * rule.measures).T[..., None] * points.shapes_by_cell(degree)
    if term.gives("flux"):
        fluxes = rule.in_reference(at.flux_for(at.state.gradient))
        gains += np.einsum("aqc,acqn->cqn", fluxes, points.gradients_by_cell(degree))
    return np.asarray(gains)


def _jacobians(rule: Quadrature, term: Term, degree: int, sign: int) -> Iterator[tuple[str, ndarray]]:
    at, identity = rule.problem.integrand(rule.points, (term,)), np.eye(rule.points.mesh.dim)[..., None, None]
    diffusion = (at.diffusion if at.diffusion.ndim == 4 else identity * at.diffusion) if term.gives("flux") else None
    for field, slopes in [("", Slopes(None, diffusion, at.mass)), *at.rest.items()]:
        yield field, sign * SlopeForm.of(rule, slopes, degree).matrices()
