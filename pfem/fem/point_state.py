"""The solution at some points, by the names that expressions use, and what a term sees of it there."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from numpy import ndarray

from pfem.base import tuning
from pfem.base.expressions import Expression
from pfem.base.expressions.derivatives import derivative
from pfem.base.expressions.switches import Switches, U
from pfem.base.expressions.syntax import GRADIENT_NAMES, SOLUTION
from pfem.base.expressions.variables import FieldVariable, variables_in
from pfem.fem.coefficients import Coefficient
from pfem.fem.dual import GRADIENT, MEAN, VALUE, Dual, Unknown, along, chained, component, conduct, linear_map, value_of
from pfem.fem.mesh_arrays import in_cells
from pfem.fem.point_values import PointData
from pfem.fem.space import Space
from pfem.mesh.geometry import CellPoints, crossing_times, side_shares
from pfem.mesh.links import Link

# The size of a gradient is kept above this share of its field's range over the mesh's extent, so that a law such as
# H(B) / B has a value at rest.
_LEAST_GRADIENT = 1e-12
GRADIENT_AT_REST = 1e-9  # the same for a field that has no range yet
_TINY = 1e-150  # which gives the size of a vector a slope at zero


@dataclass(frozen=True, eq=False)
class SolutionState:
    """A function u on a mesh."""

    space: Space
    values: ndarray

    def at(self, points: CellPoints) -> ndarray:
        """Return its values (q, cells)."""
        return points.interpolate(self.space.degree, self.values[self.space.cell_dofs[points.cells].T])

    def jump_at(self, points: CellPoints, link: Link) -> ndarray:
        """Return its values on one face of an interface, less those on the other."""
        nodal = self.values[self.space.cell_dofs[points.cells]] - self.values[self.space.dofs_across(link, points)]
        return points.interpolate(self.space.degree, nodal.T)

    @cached_property
    def kept(self) -> WeakKeyDictionary[Any, Any]:
        """What others have worked out from it."""
        return WeakKeyDictionary()

    @cached_property
    def least_gradients(self) -> ndarray:
        ranges = self.space.by_field(self.values, np.ptp)
        return np.where(ranges > 0, _LEAST_GRADIENT * ranges / self.space.mesh.extent, GRADIENT_AT_REST)


class Ramp(NamedTuple):
    """At each point, a coefficient takes a share of its value at the mirror image of u in a level."""

    levels: ndarray
    shares: ndarray


class PointState:
    """The solution at the points of some data, and at one time. With no solution, each field has its typical value."""

    def __init__(
        self,
        data: PointData,
        solution: SolutionState | None,
        time: float = 0.0,
        u: Callable[[], ndarray] | None = None,
        gradient: Callable[[], ndarray] | None = None,
        jump: Callable[[], ndarray] | None = None,
    ) -> None:
        """`u` and `gradient` take the place of those of the solution. They are called only if they are needed.

        On a contact, the `jump` is this face's value less the other's, and the state's u is the mean of the two.
        """
        self._jump = jump
        self.data, self.solution, self.time, self._u, self._gradient = data, solution, time, u, gradient
        self._known: dict[object, Any] = {}

    @property
    def points(self) -> CellPoints:
        return self.data.chunks[0]

    @cached_property
    def u(self) -> ndarray:
        return self._own() if self._jump is None else self._own() - self.acting / 2

    @cached_property
    def acting(self) -> ndarray:
        """What the terms take for u."""
        return self.u if self._jump is None else self._jump()

    def _own(self) -> ndarray:
        if self._u is not None:
            return self._u()
        return self.solution.at(self.points) if self.solution else self.data.typical_u + np.zeros((1, self.data.size))

    @cached_property
    def gradient(self) -> ndarray:
        if self._gradient is not None:
            return self._gradient()
        if self.solution is None:
            return np.zeros((self.points.mesh.dim, 1, self.data.size))
        return self.solution.space.gradients(self.solution.values, self.points)

    @property
    def least_gradient(self) -> ndarray | float:
        points = self.points
        return (
            self.solution.least_gradients[points.mesh.cell_fields[points.cells]] if self.solution else GRADIENT_AT_REST
        )

    def ramp(self, search: Switches) -> Ramp | None:
        """Spread each jump in u over a share of the cell that it crosses, or return None if none is near.

        A Gauss point that switched all at once could leave an implicit step with no solution. The ramp keeps the
        integral over u, and so the flow through the front, and finer cells close in on the jump.
        """
        assert self.solution is not None
        space, values = self.solution.space, self.solution.values
        levels = next((one.levels for one in search.within(values.min(), values.max()) if one.part is U), None)
        if levels is None:
            return None
        nearest = np.searchsorted((levels[1:] + levels[:-1]) / 2, self.u) if len(levels) > 1 else 0
        widths = tuning.RAMP_SHARE / space.degree * np.ptp(values.take(space.cell_dofs[self.data.cells].T), axis=0)
        widths = widths.clip(1e-300, np.diff(levels).min(initial=np.inf) / 2)
        shares = (widths - np.abs(self.u - levels[nearest])).clip(min=0) / (2 * widths)
        return Ramp(np.where(shares > 0, levels[nearest], self.u), shares) if shares.any() else None

    def with_u(self, u: ndarray) -> "PointState":
        return PointState(self.data, self.solution, self.time, lambda: u, lambda: self.gradient)

    def variable(self, variable: FieldVariable, is_dual: bool) -> Any:
        """Return a variable of this field or of another, as (q, cells). Either axis may have length 1."""
        field, kind = variable
        if kind == SOLUTION and not field:
            return Dual(self.u, {VALUE if self._jump is None else MEAN: 1.0}) if is_dual else self.u
        if (key := (variable, is_dual)) not in self._known:
            if field and not self.points.mesh.is_stacked:  # a field by itself sees the others' typical values
                self._known[key] = np.full((1, 1), self.data.problem.scope.values.get(f"{field}.{kind}", 0.0))
            elif field:
                if field not in self._known:
                    self._known[field] = PointState(self.data.twin(field), self.solution, self.time)
                self._known[key] = _seen_from_outside(
                    self._known[field].variable(FieldVariable("", kind), is_dual), field
                )
            else:
                self._known[key] = PointValues(self, is_dual).own(kind, self.least_gradient)
        return self._known[key]


def _seen_from_outside(number: Any, field: str) -> Any:
    if not isinstance(number, Dual):
        return number
    found = Dual(number.value, {})
    for by, slope in number.slopes.items():
        found += Dual(0.0, {Unknown(by.field or field, by.axis): slope})
    return found


class PointValues:
    """What a term sees. Its coefficients are those of the state, and with `is_dual` they carry their slopes.

    `u` and `gradient` are the state's too, unless others are given.
    """

    __slots__ = ("_gradient", "_is_dual", "_state", "_u")

    def __init__(self, state: PointState, is_dual: bool = False, u: Any = None, gradient: Any = None) -> None:
        self._state, self._is_dual, self._u, self._gradient = state, is_dual, u, gradient

    @property
    def u(self) -> Any:
        if self._u is not None:
            return self._u
        return Dual(self._state.acting, {VALUE: 1.0}) if self._is_dual else self._state.acting

    @property
    def gradient(self) -> Any:
        if self._gradient is not None:
            return self._gradient
        return Dual(self._state.gradient, {GRADIENT: 1.0}) if self._is_dual else self._state.gradient

    def __call__(self, coefficient: Coefficient) -> Any:
        state = self._state
        found = state.data.of(coefficient)
        if isinstance(found, ndarray):
            return found
        variables = {name: state.variable(one, self._is_dual) for name, one in found.variables.items()}
        values, search = found.at(state.time, variables), state.data.problem.ramped.get(id(coefficient))
        if search and state.solution and SOLUTION in variables and (ramp := state.ramp(search)):
            beyond = found.at(state.time, variables | {SOLUTION: 2 * ramp.levels - variables[SOLUTION]})
            return values + ramp.shares * (beyond - values)
        return values

    def vector(self, components: tuple[Coefficient, ...]) -> list[Any]:
        mesh, values = self._state.points.mesh, list(map(self, components))
        if mesh.frame is None or len(values) == mesh.dim:
            return values[: mesh.dim]
        return [sum(share * value for share, value in zip(axis, values, strict=True)) for axis in mesh.frame.axes]

    def spread(self, total: Coefficient) -> Any:
        return self(total) / self._state.data.measures_for(total)

    def integral(self, coefficient: Coefficient) -> Any:
        if self._is_dual:  # only a run by steps needs the value, and it asks without slopes
            return Dual(0.0, {VALUE: PointValues(self._state)(coefficient)})
        content = self._state.data.content_of(coefficient)
        return self(coefficient) * self.u if content is None else content(self.u)

    def source_of(self, term: Any) -> Any:
        """Return a term's source, for each unit of the mesh's measure."""
        data, source = self._state.data, term.source(self)
        return source if data.stretch is None else source * (data.areas if term.boundary else data.stretch.volumes)

    def inside(self, datum: Any) -> Any:
        points = self._state.points
        return datum if self._state.data.stretch is None else datum * ~points.mesh.in_shell[points.cells][None]

    def stored_in(self, term: Any) -> Any:
        data = self._state.data
        if term.boundary:
            return term.stored(self) * (data.areas * side_shares(data.chunks[0].mesh, data.sides))
        return term.stored(self) if data.stretch is None else term.stored(self) * data.stretch.volumes

    def _pulled_back(self, conductivity: Any, sizes: Any) -> Any:
        stretch = self._state.data.stretch
        assert stretch is not None

        def pulled(one: ndarray) -> ndarray:
            if np.ndim(one) == 4:
                return np.asarray(sizes * np.einsum("ai...,ij...,bj...->ab...", stretch.inverse, one, stretch.inverse))
            return np.asarray(sizes * one * np.einsum("ai...,bi...->ab...", stretch.inverse, stretch.inverse))

        return linear_map(pulled, conductivity)

    def effective(self, conductivity: Any) -> Any:
        data, stretch = self._state.data, self._state.data.stretch
        if (layers := data.problem.homogenised) is not None:
            conductivity = linear_map(lambda one: layers.applied(one, layers.rows[data.cells]), conductivity)
        return conductivity if stretch is None else self._pulled_back(conductivity, stretch.volumes)

    def effective_flux(self, flux: Any) -> Any:
        data, layers = self._state.data, self._state.data.problem.homogenised
        if layers is None or layers.flux_shifts is None:
            return flux
        rows = layers.rows[data.cells]
        return flux + layers.flux_shifts[:, None, rows] * (rows >= 0)

    def along_wall(self, conductance: Any) -> Any:
        data, mesh = self._state.data, self._state.points.mesh
        along = np.eye(mesh.dim)[..., None, None] - data.normals[:, None] * data.normals
        tensor = conductance * (along * side_shares(mesh, data.sides))
        return tensor if data.stretch is None else self._pulled_back(tensor, data.areas)

    @property
    def extent(self) -> float:
        return self._state.points.mesh.extent

    @property
    def _degree(self) -> int:
        return self._state.solution.space.degree if self._state.solution else 1

    def resolution(self, direction: Any) -> Any:
        return crossing_times(self._state.points, direction) * (direction**2).sum(axis=0) / self._degree**2

    @property
    def normal(self) -> Any:
        return self._state.data.normals

    def outflux(self) -> Any:
        fluxes = [term.flux(self) for term in self._state.data.problem.flux_terms]
        return along(list(self._state.data.normals), sum(fluxes[1:], fluxes[0])) / self._state.data.areas

    def stiffness(self) -> Any:
        data, points = self._state.data, self._state.points
        tensor = data.problem.flux_terms[0].tensor(PointValues(self._state))
        across = np.tensordot(points.mesh.kind.facet_normal(points.facet or 0), points.inverse, 1)
        return (across * conduct(tensor, data.normals)).sum(axis=0) * self._degree**2 / data.areas

    def irradiation(self, otherwise: Any, is_gas: bool) -> Any:
        if self._state.solution is None:
            return otherwise
        received = self._state.data.problem.irradiation(self._state, is_gas)
        return np.where(np.isnan(received), value_of(otherwise), received) if np.isfinite(received).any() else otherwise

    def own(self, kind: str, least: ndarray | float = _TINY) -> Any:
        """Return one of the `VARIABLES` of this field. The size of the gradient is kept above `least`."""
        mesh = self._state.points.mesh
        if kind == SOLUTION:
            return self.u
        if kind == "wet":
            term = self._state.data.problem.flux_terms[0]
            return (
                term.wetness(self, self._state.points.facet is not None)
                if hasattr(term, "wetness")
                else np.ones((1, 1))
            )
        vector = self.gradient
        if kind not in GRADIENT_NAMES:
            terms = self._state.data.problem.flux_terms
            fluxes = [one.flux(self) for one in terms if kind != "loss" or "diffusion" in one.structure.densities]
            vector, least = sum(fluxes[1:], fluxes[0]), _TINY
        parts = [component(vector, axis) for axis in range(mesh.dim)]
        if kind == "loss":
            return -along(parts, self.gradient)
        if kind in ("gradient", "flux"):
            return sum((part * part for part in parts), least**2) ** 0.5
        axes = np.eye(mesh.dim, 3) if mesh.frame is None else mesh.frame.axes
        shares = axes[:, "xyz".index(kind[1])].tolist()
        return sum((share * part for share, part in zip(shares, parts, strict=True) if share), np.zeros((1, 1)))

    def evaluate(self, expression: Expression, points: CellPoints, finite: bool = True) -> Any:
        """Return any expression, with these values of u and the gradient. A jump adds nothing to its slopes."""
        state, scope = self._state, self._state.data.problem.scope
        known = {
            name: state.variable(one, self._is_dual) if one.field else self.own(one.kind)
            for name, one in variables_in(expression.names, scope.parameters).items()
        }
        scope = in_cells(scope, points).with_values({name: value_of(number) for name, number in known.items()})
        places = points.mesh.to_world(points.coordinates.T).T

        def slope_by(name: str) -> ndarray | float:
            slope = derivative(scope, expression, name)
            return np.nan_to_num(scope.evaluate(slope, places, finite=False), posinf=0, neginf=0) if slope else 0.0

        return chained(scope.evaluate(expression, places, finite=finite), known, slope_by)
