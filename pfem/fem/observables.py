"""What a quantity is taken `of`: an expression over u, its gradient and its flux."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy import ndarray

from pfem.base.expressions import Expression, Scope
from pfem.base.expressions.switches import Switch, Switches
from pfem.base.expressions.syntax import FLUX_NAMES, NORMALS, SOLUTION, Call, Step, arguments_of
from pfem.base.expressions.variables import FieldVariable, variables_in
from pfem.base.parallel.cached import cached_property
from pfem.fem.dual import Unknown
from pfem.fem.fronts import switches_for
from pfem.fem.point_state import PointState, PointValues, SolutionState
from pfem.fem.point_values import PointData
from pfem.fem.problem import Problem
from pfem.fem.space import Space
from pfem.mesh.geometry import CellPoints

ENERGY = Expression.of_steps((".loss", 0.5, Call("*", 2)), "energy")  # no parameter can take a name with a dot
_JUST_INSIDE = 1e-9  # of the way to the centre, so that a conductivity that jumps at a facet is read on this side
_ROUNDING = 1e-9  # of a gradient: a component this small is zero, as along a wall that has a value


@dataclass(frozen=True, eq=False)
class Observed:
    """An expression at some points (q, cells), which may lie on one facet of each cell."""

    expression: Expression
    problem: Problem
    space: Space
    nodal: ndarray  # the solution
    points: CellPoints
    facet: int | None = None

    @cached_property
    def variables(self) -> list[FieldVariable]:
        return list(variables_in(self.expression.names, self.problem.scope.parameters).values())

    @cached_property
    def u(self) -> ndarray:
        return self.points.interpolate(self.space.degree, self.nodal[self.space.cell_dofs[self.points.cells].T])

    @cached_property
    def gradient(self) -> ndarray:
        return self.space.gradients(self.nodal, self.points)

    @cached_property
    def _state(self) -> PointState:
        points, centre = self.points, self.points.mesh.kind.centre
        inside = CellPoints(
            points.mesh, points.cells, points.local + _JUST_INSIDE * (centre - points.local), self.facet
        )
        solution, u, gradient = (
            SolutionState(self.space, self.nodal),
            self.u,
            self.gradient if self.uses_gradient else None,
        )
        return PointState(PointData(self.problem, [inside]), solution, 0.0, lambda: u, lambda: gradient)  # type: ignore[arg-type, return-value]

    @cached_property
    def _on_facet(self) -> CellPoints:
        return self.points if self.points.facet == self.facet else replace(self.points, facet=self.facet)

    def _evaluate(self, at: PointValues, finite: bool = True) -> Any:
        return at.evaluate(self.expression, self._on_facet, finite)

    def at(self, u: ndarray, gradient: ndarray, finite: bool = True) -> ndarray:
        """Return the values that it would have for another u and gradient, under the same conductivity."""
        return np.broadcast_to(self._evaluate(PointValues(self._state, False, u, gradient), finite), u.shape)

    def unchecked(self) -> ndarray:
        return np.broadcast_to(self._evaluate(PointValues(self._state), False), self.u.shape)

    @cached_property
    def values(self) -> ndarray:
        return np.broadcast_to(self._evaluate(PointValues(self._state)), self.u.shape)

    @property
    def uses_gradient(self) -> bool:
        """Whether it uses that of its own field."""
        return any(kind != SOLUTION and not field for field, kind in self.variables)

    @property
    def uses_other_fields(self) -> bool:
        return any(field for field, _ in self.variables)

    def slopes(self) -> dict[Unknown, ndarray]:
        """Return its derivatives (q, cells) by the value and the gradient of each field that it uses."""
        found = getattr(self._evaluate(PointValues(self._state, True), False), "slopes", {})
        return {by: np.nan_to_num(slope, posinf=0, neginf=0) + np.zeros(self.u.shape) for by, slope in found.items()}

    def weights(self, measures: ndarray | float) -> ndarray:
        """Return the derivative of Σ measures × values by the value at each of the `field_dofs` of each cell."""
        points, fields, slopes = self.points, self.space.mesh.fields, self.slopes()
        shapes, names = points.shapes_by_cell(self.space.degree), ["", *(fields if len(fields) > 1 else ())]
        found = np.zeros((len(points.cells), len(names), self.space.dofs_per_cell))
        for number, field in enumerate(names):
            densities, tables = ([slopes[Unknown(field)]], [shapes]) if Unknown(field) in slopes else ([], [])
            if parts := [
                points.inverse[:, by.axis] * one
                for by, one in slopes.items()
                if by.field == field and by.axis is not None
            ]:
                gradients = points.gradients_by_cell(self.space.degree)
                densities, tables = [*densities, *sum(parts[1:], parts[0])], [*tables, *gradients]
            if densities:
                found[:, number] = sum(map(_moments, [measures * one for one in densities], tables))
        return found.reshape(len(found), -1)

    def growth(self, with_u: float = 0.0, directions: ndarray | None = None) -> tuple[ndarray, ndarray]:
        """Return the power of the gradient's size that it goes as when that is very large, and its sign then.

        With `with_u`, u grows instead, with that sign. With a projection on some `directions`, only those grow.
        """
        size = np.linalg.norm(self.gradient, axis=0)
        gradient = self.gradient if directions is None else np.tensordot(directions, self.gradient, 1)
        gradient = np.where(np.abs(gradient) > _ROUNDING * size, gradient, 0)
        span = with_u * (np.abs(self.u).max() or 1)
        near, far = (
            self.at(self.u + factor * span, gradient * (1 if with_u else factor), finite=False)
            for factor in (1e8, 1e16)
        )
        with np.errstate(all="ignore"):
            return np.nan_to_num(np.log10(np.abs(far / near)) / 8), np.sign(np.nan_to_num(far))


def _moments(density: ndarray, table: ndarray) -> ndarray:
    """Sum a density (q, cells) times a table (cells or 1, q, nodes) over the points."""
    return density.T @ table[0] if len(table) == 1 else (density.T[:, None] @ table)[:, 0]


def switches_of(expression: Expression, problem: Problem, space: Space, values: ndarray) -> list[Switch]:
    """Return the places where an expression of a solution is not smooth, with those of a flux that it uses."""
    variables = variables_in(expression.names, problem.scope.parameters)
    searches = [Switches(problem.scope, [expression], variables)]
    if any(kind in FLUX_NAMES for _, kind in variables.values()):
        searches += [search for term, search in problem.switches.items() if term.gives("flux")]
    return [switch for search in searches if search for switch in switches_for(search, space, values)]


def spatial_parts(scope: Scope, expression: Expression) -> Iterator[Expression]:
    """Yield the largest parts of an expression that vary in space, and do not depend on the solution.

    >>> [part.text for part in spatial_parts(Scope({}, 1), Expression("2 * u * exp(-x)"))]
    ['exp((-x))']
    """
    pending: list[tuple[Step, ...]] = [expression.steps]
    while pending:
        part = Expression.of_steps(pending.pop(), expression.key)
        if variables_in(part.names, scope.parameters) or part.names.intersection(NORMALS).difference(scope.parameters):
            pending += arguments_of(part.steps)
        elif scope.varies(part):
            yield part
