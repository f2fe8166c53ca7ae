"""Whether the tables that come from files cover the places, times and values at which a model uses them."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy import ndarray

from pfem.base.expressions import Expression, Scope
from pfem.base.expressions.functions import Function
from pfem.base.expressions.syntax import COORDINATES, TIME, expressions_in
from pfem.base.expressions.table_calls import Steps, call_of, rewritten
from pfem.base.expressions.tables import LookupTable, Span
from pfem.base.expressions.variables import FieldVariable, variables_in
from pfem.case import Case
from pfem.case.data_schema import TableSpec
from pfem.errors import InputError
from pfem.fem.point_state import PointState, SolutionState
from pfem.fem.point_values import PointData
from pfem.mesh.geometry import CellPoints, cell_measures, positions, side_measures
from pfem.mesh.mesh import Mesh
from pfem.model.groups import find, find_either
from pfem.model.model import Model
from pfem.studies.result import Result

_SAMPLES = 4000
_MOSTLY = 0.5  # of a table's use: more than this outside its range is refused
_NOTED = 0.01  # and more than this is worth a note
_ROUNDING = 1e-6  # of a range: this far outside it is inside
_MOST_FIELDS = 8  # of a run in time, at which u is read


@dataclass(frozen=True)
class _Use:
    expression: Expression
    members: ndarray | None = None  # the cells or sides on which it holds; by default, all cells
    on_sides: bool = False
    at_start: bool = False
    field: int = 0


class _Probe(Function):
    """A table that is nan outside some spans. The nan shows in an expression only where that needs the table."""

    def __init__(self, table: LookupTable, spans: tuple[Span, ...] | None) -> None:
        """With no spans, it is nan everywhere."""
        self.name, self.identity, self._table, self._spans = table.name, f"probe {spans}", table, spans
        self.asked: list[tuple[Any, ...]] = []

    def __call__(self, *arguments: Any) -> Any:
        self.asked.append(arguments)
        is_outside: Any = self._spans is None
        for at, (low, high) in zip(arguments, self._spans or (), strict=False):
            slack = _ROUNDING * (high - low) or np.inf  # one point stands for all of its axis
            is_outside = is_outside | (at < low - slack) | (at > high + slack)
        return np.where(is_outside, np.nan, self._table(*arguments))

    def put_into(self, expression: Expression) -> Expression:
        def call(table: LookupTable, arguments: list[Steps]) -> Steps:
            return call_of(self if table == self._table else table, arguments)

        return rewritten(expression, call)


def check_table_ranges(model: Model, result: Result | None = None) -> list[str]:
    """Refuse a table that is used mostly outside its range, and return notes on those that are partly so used.

    Without a result, data that depend on the solution are passed over.
    """
    tables = {name: spec for name, spec in model.case.tables.items() if spec.file and not spec.beyond}
    notes: dict[str, str] = {}
    for use in _uses(model) if tables else ():
        scope, expression = model.scope, use.expression
        called = {name: spec for name, spec in tables.items() if spec.function in scope.functions(expression)}
        variables = scope.depends_on(expression) - {*scope.parameters, *COORDINATES}
        of_solution = variables_in(variables, scope.parameters)
        if not called or not variables <= {*scope.values, *of_solution} or (of_solution and result is None):
            continue
        rng = np.random.default_rng(0)
        points = _sample_points(model.mesh, use, rng) if scope.varies(expression) or variables else None
        values: dict[str, ndarray] = {}
        if model.case.time and not use.at_start:
            values[TIME] = model.case.time.end * (np.arange(_SAMPLES) + 0.5) / _SAMPLES
        if of_solution and result is not None and points is not None:
            values |= _sample_solution(result, points, use.field, of_solution)
        for name, spec in called.items():
            if note := _check_use(name, spec, expression, scope.with_values(values), points):
                notes.setdefault(name, note)
    return list(notes.values())


def _check_use(name: str, spec: TableSpec, expression: Expression, scope: Scope, points: ndarray | None) -> str | None:
    assert spec.function is not None and spec.file is not None
    is_defined = np.isfinite(scope.evaluate(expression, points, finite=False))

    def count_undefined(probe: _Probe) -> int:
        parameters = {
            name: probe.put_into(one) if isinstance(one, Expression) else one for name, one in scope.parameters.items()
        }
        probed = Scope(parameters, scope.extent, scope.values, scope.dimension)
        values = probed.evaluate(probe.put_into(expression), points, finite=False)
        return int(np.count_nonzero(is_defined & np.isnan(values)))

    probe = _Probe(spec.function, spec.spans)
    share = count_undefined(probe) / max(count_undefined(_Probe(spec.function, None)), 1)
    if share <= _NOTED:
        return None
    asked = [np.concatenate(list(map(np.ravel, calls))) for calls in zip(*probe.asked, strict=True)]
    covered = " by ".join(f"{low:.10g} to {high:.10g}" for low, high in spec.spans)
    needed = " by ".join(f"{np.nanmin(at):.7g} to {np.nanmax(at):.7g}" for at in asked)
    found = f"{spec.file.name} covers {covered}, but {expression.key} uses it from about {needed}"
    if share > _MOSTLY:
        raise InputError(
            f"tables.{name}: {found}, which is mostly outside. Check the unit and the origin of the arguments, or set "
            '`beyond = "hold"` or `"repeat"` to say what holds past the ends.'
        )
    return f"{found}. In the {share:.0%} of that use which is outside, the table holds the value at its end."


def _uses(model: Model) -> Iterator[_Use]:
    for field, name in enumerate(model.mesh.fields):
        yield from (replace(use, field=field) for use in _uses_in(model.case.of_field(name), model.mesh, field))


def _uses_in(case: Case, mesh: Mesh, field: int) -> Iterator[_Use]:
    regions = [(one, mesh.regions[find(mesh, word, "region", "regions", field)]) for word, one in case.regions.items()]
    for key, formula in vars(case.equation).items():
        is_left = mesh.cell_fields == field
        for region, cells in regions:
            is_left[cells] &= getattr(region, key, None) is None
        yield from (_Use(one, np.flatnonzero(is_left)) for one in expressions_in(formula) if is_left.any())
    groups: list[tuple[object, ndarray, bool]] = [(region, cells, False) for region, cells in regions]
    for kind, walls in (("boundaries", case.boundaries), ("interfaces", case.interfaces)):
        groups += [
            (wall, mesh.boundaries[find(mesh, word, "boundary", kind, field)], True) for word, wall in walls.items()
        ]
    for name, quantity in case.quantities.items():
        for group in (find_either(mesh, word, f"quantities.{name}", field) for word in quantity.groups if quantity.of):
            groups.append((quantity, group.members(mesh), group.role == "boundary"))
    for table, members, on_sides in groups:
        formulas = (
            value
            for key, value in vars(table).items()
            if key in ("conductivity", "advection", "imposed_flux") or type(value) is Expression
        )
        yield from (_Use(one, members, on_sides) for one in expressions_in(formulas) if len(members))
    yield from (_Use(source.rate) for source in case.sources.values())
    if case.time and case.time.initial:
        yield _Use(case.time.initial, at_start=True)


def _sample_points(mesh: Mesh, use: _Use, rng: np.random.Generator) -> ndarray:
    """Return points (dim, samples) in the case's coordinates, spread evenly over the cells or the sides."""
    members = mesh.cells_of(use.field) if use.members is None else use.members
    measures = side_measures(mesh, members) if use.on_sides else cell_measures(mesh)[members]
    cells, corners = rng.choice(members, _SAMPLES, p=measures / measures.sum()), mesh.kind.vertices[None]
    if use.on_sides:
        cells, facets = mesh.split_sides(cells)
        corners = mesh.kind.vertices[np.array(mesh.kind.facets)[facets]]
    if mesh.kind.is_simplex:
        weights = rng.dirichlet(np.ones(corners.shape[1]), _SAMPLES)
        local = (weights[:, :, None] * corners).sum(axis=1)
    else:
        local = rng.uniform(corners.min(axis=1), corners.max(axis=1), (_SAMPLES, mesh.dim))
    return mesh.to_world(positions(mesh, cells, local)).T


def _sample_solution(
    result: Result, points: ndarray, own: int, variables: Mapping[str, FieldVariable]
) -> dict[str, ndarray]:
    """Return the variables at each point. In time, the points share out the kept fields, from first to last."""
    earlier = range(len(result.history.field_times) - 1 if result.history else 0)
    chosen = earlier[:: len(earlier) // _MOST_FIELDS + 1]
    fields = [*(result.history.field_at(index) for index in chosen if result.history), result.field]
    problem, states = result.model.problem, []
    for field, part in zip(fields, np.array_split(points.T, len(fields)), strict=True):
        sites = field.space.locator_of(own).nearest(part)
        data = PointData(problem, [CellPoints(problem.mesh, sites.cells, sites.local[None])])
        states.append(PointState(data, SolutionState(field.space, field.values)))
    return {
        name: np.concatenate([np.broadcast_to(one.variable(variable, False), one.u.shape)[0] for one in states])
        for name, variable in variables.items()
    }
