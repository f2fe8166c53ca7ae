"""The coefficients at the points of a quadrature, for any time and any state."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Protocol

import numpy as np
from numpy import ndarray

from pfem.base.expressions import Expression, Scope
from pfem.base.expressions.prepared import Prepared
from pfem.base.expressions.switches import Switches
from pfem.base.expressions.syntax import SOLUTION, TIME, expressions_in
from pfem.base.expressions.variables import FieldVariable, as_typed
from pfem.errors import InputError
from pfem.fem.coefficient_values import CoefficientOnMesh, Places
from pfem.fem.coefficients import Coefficient
from pfem.fem.dual import chained, value_of
from pfem.fem.enthalpy import Enthalpy, EnthalpyAtPoints
from pfem.fem.homogenised import Homogenised
from pfem.mesh.geometry import CellPoints
from pfem.mesh.open_space import Stretch, stretch_at

# Where a coefficient has no value, u is moved by these shares of the way to its typical value until it has one.
_PULLS = (1e-6, 1e-4, 1e-2, 0.03, 0.1, 0.3, 0.6, 0.9, 1.0)
_UNDERSHOOT = 1e-2  # of that way: a polynomial may swing this far out of the range where a coefficient is valid
_ALL = slice(None)

State = Mapping[str, Any]  # the variables that a coefficient uses, each (q, cells)


class Data(Protocol):
    """The part of a problem that gives its coefficients their values."""

    @property
    def scope(self) -> Scope: ...

    @property
    def typical_values(self) -> ndarray: ...

    @property
    def variables(self) -> Mapping[str, FieldVariable]: ...

    @property
    def nonlinear_terms(self) -> Sequence[Any]: ...

    @property
    def flux_terms(self) -> Sequence[Any]: ...

    @property
    def has_gradient_law(self) -> bool: ...

    @property
    def axisymmetric(self) -> bool: ...

    @property
    def homogenised(self) -> Homogenised | None: ...

    @property
    def ramped(self) -> Mapping[int, Switches]: ...

    def irradiation(self, state: Any, is_gas: bool) -> ndarray: ...

    def densities_of(self, term: Any) -> Collection[str]: ...

    def values_of(self, coefficient: Coefficient) -> CoefficientOnMesh: ...

    def measures_for(self, total: Coefficient) -> ndarray: ...


@dataclass(frozen=True, eq=False)
class Fault:
    """The points at which a coefficient is not valid for the state. An iterate may have some, and so may a polynomial
    that swings past the data, so the solver judges them."""

    key: str
    demand: str
    values: ndarray
    name: str  # of a variable that it uses
    u: ndarray  # the values of that
    is_slight: Callable[[], ndarray]  # for each, whether a slight change of u would mend it

    def error(self, chosen: Places, context: str) -> InputError:
        value, u = self.values[chosen][0], self.u[chosen][0]
        return InputError(f"{self.key}: is {value:.4g} at {self.name} = {u:.6g}, but must be {self.demand}. {context}")


class PointData:
    """The coefficients at some points, with all that depends on neither t nor u worked out once.

    `chunks` lie side by side along the axis of cells. There may be several only where every coefficient is a scalar.
    """

    def __init__(
        self, problem: Data, chunks: Sequence[CellPoints], enthalpies: Mapping[Expression, Enthalpy] | None = None
    ) -> None:
        """A run by steps gives its `enthalpies`. Without those, the time is that of the problem's scope."""
        self.problem, self.chunks, self.enthalpies = problem, chunks, enthalpies
        self.size = sum(len(points.cells) for points in chunks)
        self.variables = (*problem.variables, *(TIME,) * (enthalpies is not None))
        self._twins: dict[str, PointData] = {}
        self.faults: list[Fault] = []
        self._known: dict[int, ndarray | _Changing] = {}
        self._contents: dict[int, EnthalpyAtPoints | None] = {}

    @property
    def typical_u(self) -> Any:
        """The typical value of the field of each cell, or just one number."""
        points, values = self.chunks[0], self.problem.typical_values
        return (
            values[0] if len(values) == 1 else self.side_by_side(lambda one: values[points.mesh.cell_fields[one.cells]])
        )

    @cached_property
    def stretch(self) -> Stretch | None:
        return stretch_at(self.chunks[0], self.problem.axisymmetric)

    @cached_property
    def normals(self) -> ndarray:
        """The outward unit normals (dim, q, sides) of a wall."""
        points = self.chunks[0]
        assert points.facet is not None
        return (normals := points.area_vectors(points.facet)) / np.linalg.norm(normals, axis=0)

    @cached_property
    def sides(self) -> ndarray:
        return self.side_by_side(lambda points: points.cells * len(points.mesh.kind.facets) + (points.facet or 0))

    @cached_property
    def cells(self) -> ndarray:
        return self.side_by_side(lambda points: points.cells)

    @cached_property
    def areas(self) -> ndarray | float:
        """The true area of a wall over that in the mesh."""
        if self.stretch is None:
            return 1.0
        across = np.einsum("ai...,a...->i...", self.stretch.inverse, self.normals)
        return np.asarray(self.stretch.volumes * np.linalg.norm(across, axis=0))

    def twin(self, field: str) -> "PointData":
        """Return the data at the same points in another field's cells. Those are judged for faults elsewhere."""
        if field not in self._twins:
            chunks = [one.in_twins(one.mesh.twins_in(field, one.cells)) for one in self.chunks]
            self._twins[field] = PointData(self.problem, chunks, self.enthalpies)
        self._twins[field].faults.clear()
        return self._twins[field]

    def of(self, coefficient: Coefficient) -> "ndarray | _Changing":
        if (found := self._known.get(id(coefficient))) is None:
            on_mesh = self.problem.values_of(coefficient)
            is_changing = TIME in self.variables or not coefficient.names.isdisjoint(self.variables)
            found = _Changing.of(self, on_mesh) if is_changing else None
            found = self._known[id(coefficient)] = found or self.side_by_side(on_mesh.at)
        return found

    def side_by_side(self, values_at: Callable[[CellPoints], ndarray]) -> ndarray:
        first, *others = map(values_at, self.chunks)
        return np.concatenate([first, *others], axis=-1) if others and first.ndim else first

    def measures_for(self, total: Coefficient) -> ndarray:
        choices = self.problem.values_of(total).choices
        return self.problem.measures_for(total)[choices[self.cells]]

    def content_of(self, capacity: Coefficient) -> EnthalpyAtPoints | None:
        """Return the integral of a capacity over u, or None if that is just the capacity times u."""
        if id(capacity) not in self._contents:
            found, self._contents[id(capacity)] = self.of(capacity), None
            if isinstance(found, _Changing) and (enthalpy := (self.enthalpies or {}).get(found.plain)):  # type: ignore[arg-type]
                self._contents[id(capacity)] = EnthalpyAtPoints(
                    enthalpy, lambda u: found.unchecked(found.plain, _ALL, 0, {SOLUTION: u})
                )
        return self._contents[id(capacity)]


class _Changing:
    """A coefficient that depends on the time or on the solution at these points."""

    def __init__(self, owner: PointData, on_mesh: CoefficientOnMesh, formulas: list, used: set[str]) -> None:
        self._chunks, self._faults, self._typical = owner.chunks, owner.faults, owner.typical_u
        self._on_mesh, self._variables = on_mesh, owner.variables
        self.variables = {name: one for name, one in owner.problem.variables.items() if name in used}
        self._typical_of = {name: on_mesh.scope.values.get(name, 0.0) for name in self.variables}
        is_plain = len(formulas) == 1 and isinstance(formulas[0], Expression) and not on_mesh.is_tensor
        self.plain: Any = formulas[0] if is_plain else None  # the one scalar formula, which needs no dispatch
        self._prepared: dict[object, Prepared | None] = {}
        self._last_time, self._last = np.nan, np.empty(0)

    @classmethod
    def of(cls, owner: PointData, on_mesh: CoefficientOnMesh) -> "_Changing | None":
        present = on_mesh.used if len(on_mesh.used) == 1 else np.unique(on_mesh.choices[owner.chunks[0].cells])
        formulas = [on_mesh.formulas[number] for number in present]
        used = {name for one in expressions_in(formulas) for name in on_mesh.scope.depends_on(one)} & {*owner.variables}
        return cls(owner, on_mesh, formulas, used) if used else None

    def at(self, time: float, state: State) -> Any:
        """Return the values, with their slopes if the variables are dual numbers."""
        if not state:
            if time != self._last_time:
                self._last_time, self._last = time, self._gathered(self._valid, time, state)
            return self._last
        plain = {name: value_of(number) for name, number in state.items()}
        values = self._gathered(self._valid, time, plain)
        return chained(values, state, lambda by: self._gathered(partial(self._slopes, by), time, plain, False))

    def _gathered(self, scalars: Callable[..., ndarray], time: float, state: State, is_checked: bool = True) -> ndarray:
        if self.plain is not None:
            return scalars(self.plain, _ALL, time, state)

        def in_region(expression: Expression, _: CellPoints, places: Places) -> ndarray:
            return scalars(expression, places, time, {name: _only(values, places) for name, values in state.items()})

        return self._on_mesh.at(self._chunks[0], in_region, is_checked, max(map(len, state.values()), default=1))

    def _in_chunks(self, values_at: Callable[..., ndarray], expression: Expression, places: Places) -> ndarray:
        first, *others = (values_at(expression, points, places) for points in self._chunks)
        return np.concatenate([first, *others], axis=-1) if others and first.size > 1 else first

    def unchecked(
        self, expression: Expression, places: Places, time: float, state: State, by: str | None = None
    ) -> ndarray:
        """Evaluate one expression, or its derivative by a variable."""
        key = expression, by, places is _ALL or np.asarray(places).tobytes()
        if key not in self._prepared:
            separated, given = self._on_mesh.separated(expression, self._variables, by), self._on_mesh.as_given
            self._prepared[key] = separated and separated.prepared(
                lambda part: self._in_chunks(partial(given, finite=False), part, places)
            )
        prepared = self._prepared[key]
        return np.atleast_2d(prepared({TIME: time, **state}) if prepared else 0.0)

    def _valid(self, expression: Expression, places: Places, time: float, state: State) -> ndarray:
        """Evaluate one expression, with a stand-in wherever the state makes it invalid."""
        on_mesh, of_state = self._on_mesh, not expression.names.isdisjoint(state)
        if not of_state and (self.plain is None or expression in (on_mesh.curved or ()) or on_mesh.is_averaged):
            return self._at_instant(expression, places, time)
        values = self.unchecked(expression, places, time, state)
        if not (np.isfinite(values.sum()) and (on_mesh.sign is None or values.min() > 0)):
            values = (
                self._mended(expression, places, time, state)
                if of_state
                else self._at_instant(expression, places, time)
            )
        return self._with_detail(expression, places, values) if of_state and on_mesh.sampled else values

    def _at_instant(self, expression: Expression, places: Places, time: float) -> ndarray:
        """Evaluate an expression that is free of u the slow way, which says what is wrong with a value."""
        on_mesh = self._on_mesh
        if TIME in self._variables and TIME in on_mesh.scope.depends_on(expression):
            on_mesh = on_mesh.at_time(time)
        if self.plain is not None:
            return np.concatenate([on_mesh.at(points) for points in self._chunks], axis=-1)
        return on_mesh.scalars(expression, self._chunks[0], places)

    def _mended(self, expression: Expression, places: Places, time: float, state: State) -> ndarray:
        """Mirror a value of the wrong sign or cut it off at zero, both of which keep the residual continuous."""
        sign, typical = self._on_mesh.sign_of(expression), self._typical_of | {SOLUTION: _only(self._typical, places)}
        shown = SOLUTION if SOLUTION in expression.names else min(expression.names.intersection(state))

        def pulled(share: float) -> ndarray:
            moved = {name: values + share * (typical[name] - values) for name, values in state.items()}
            return self.unchecked(expression, places, time, moved)

        def is_valid(values: ndarray) -> ndarray:
            return np.isfinite(values) & (sign is None or (values >= 0 if sign.allows_zero else values > 0))

        values, at = np.broadcast_arrays(pulled(0), state[shown])
        # A zero at the very edge of the valid range, as of k = u at u = 0, is no fault.
        if (wrong := ~is_valid(np.where(values == 0, pulled(_PULLS[0]), values))).any():
            demand = sign.demand if sign and np.isfinite(values).all() else "a finite number"
            points = self._chunks[0]
            field = points.mesh.fields[points.mesh.cell_fields[points.cells[places][0]]]
            name = as_typed(self.variables[shown], field)
            self._faults.append(
                Fault(
                    expression.key, demand, values[wrong], name, at[wrong], lambda: is_valid(pulled(_UNDERSHOOT))[wrong]
                )
            )
        if sign is not None:
            values = np.where(np.isfinite(values), values.clip(min=0) if sign.allows_zero else np.abs(values), np.nan)
        for share in _PULLS:
            if (holds := is_valid(values)).all():
                return values
            values = np.where(holds, values, pulled(share))
        if not is_valid(values).all():
            raise self._faults[-1].error(_ALL, "Check its sign and formula.")
        return values

    def _slopes(self, by: str, expression: Expression, places: Places, time: float, state: State) -> ndarray:
        slopes = np.nan_to_num(self.unchecked(expression, places, time, state, by), posinf=0, neginf=0)
        if self._on_mesh.sign is not None and not self._on_mesh.is_tensor and self._faults:
            is_negative = self.unchecked(expression, places, time, state) < 0
            slopes = np.where(is_negative, 0 if self._on_mesh.sign.allows_zero else -slopes, slopes)
        return self._with_detail(expression, places, slopes, is_slope=True) if self._on_mesh.sampled else slopes

    def _with_detail(self, expression: Expression, places: Places, values: ndarray, is_slope: bool = False) -> ndarray:
        """Change the values by as much as detail that is finer than the cells does at the typical u."""
        on_mesh, points = self._on_mesh, self._chunks[0]
        if not on_mesh.takes_averages(expression):
            return values
        averaged, plain = on_mesh.scalars(expression, points, places), on_mesh.as_given(expression, points, places)
        is_scaled = (plain != 0) & (on_mesh.sign is not None)
        shifted = values if is_slope else values + averaged - plain
        return np.where(is_scaled, values * averaged / np.where(is_scaled, plain, 1), shifted)


def _only(values: Any, places: Places) -> Any:
    return values[..., places] if np.shape(values)[-1:] > (1,) else values
