"""A case after checking: typed and frozen. The schemas are the one list of its keys, and say how each is read."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, is_dataclass, replace
from dataclasses import field as member
from functools import cached_property
from html import escape
from pathlib import Path
from typing import Any

from pfem.base.choices import ERROR_MODELS, KERNELS, POLICIES, PRIORS, RTOL
from pfem.base.expressions import Distribution, Expression
from pfem.base.expressions.joint_law import JointLaw
from pfem.base.expressions.syntax import NORMALS, SOLUTION, Formula
from pfem.base.expressions.variables import variables_in
from pfem.case.case_dates import Origin
from pfem.case.data_schema import Notation, ParameterSpec, SensorColumns, TableSpec, read_correlations
from pfem.case.design_schema import DesignSpec
from pfem.case.entry import NAMED, Entry, Tolerance, choice, given, integer, key, section, sections
from pfem.case.mesh_schema import MeshSpec
from pfem.case.output_schema import Output, ViewSpec, read_shown
from pfem.case.sensor_data import SensorData
from pfem.case.signs import check_exchange, read_conductivity
from pfem.case.time_schema import OVER_TIME, TimeSpec, read_initial
from pfem.errors import InputError, suggest

MAX_LINE_POINTS = 1_000_000  # along one line
MAX_ORDER = 40  # of a polynomial chaos expansion
MAX_PLACED = 100  # sensors
MAX_RUNS = 1_000_000  # over uncertain inputs


@dataclass(frozen=True)
class Material:
    """The data of a material. None means not given here."""

    conductivity: Formula | None = key(read_conductivity)
    reaction: Expression | None = key(Entry.coefficient)
    source: Expression | None = key(Entry.coefficient)
    power: Expression | None = key(Entry.uniform_expression)
    angle: Expression | None = key(Entry.expression)
    capacity: Expression | None = key(Entry.coefficient)
    specific_yield: Expression | None = key(Entry.expression)
    advection: tuple[Expression, ...] | None = key(Entry.vector)
    imposed_flux: tuple[Expression, ...] | None = key(Entry.vector)


@dataclass(frozen=True)
class Equation(Material):
    water_table: Expression | None = key(Entry.expression)
    average: Expression | None = key(Entry.uniform_expression)
    absolute_zero: Expression | None = key(Entry.uniform_expression)
    stefan_boltzmann: Expression | None = key(Entry.uniform_expression)


@dataclass(frozen=True)
class Region(Material):
    emissivity: Expression | None = key(Entry.coefficient)
    where: Expression | None = key(Entry.expression)


def _read_sheet_datum(entry: Entry) -> Expression:
    expression = entry.coefficient()
    if any(kind != SOLUTION for _, kind in variables_in(expression.names, entry.scope.parameters).values()):
        entry.fail("may use the values of fields, but not their gradients or fluxes. Remove those.")
    if entry.is_one_number(expression) and (value := float(entry.scope.evaluate(expression))) < 0:
        entry.fail(f"is {value:g}, but cannot be negative. Check its sign.")
    check_exchange(expression, entry, may_be_zero=True)
    return expression


@dataclass(frozen=True)
class SheetSpec:
    conductivity: Expression = key(_read_sheet_datum, given)
    thickness: Expression = key(_read_sheet_datum, given)
    capacity: Expression | None = key(_read_sheet_datum)


def _read_sheet(entry: Entry) -> SheetSpec:
    return entry.table().read(SheetSpec)


@dataclass(frozen=True)
class Boundary:
    """A boundary's table. With no condition, it only names some facets."""

    value: Expression | None = key(Entry.held_value)
    influx: Expression | None = key(Entry.wall_datum)
    h: Expression | None = key(Entry.wall_datum)
    resistance: Expression | None = key(Entry.wall_datum)
    emissivity: Expression | None = key(Entry.wall_datum)
    ambient: Expression | None = key(Entry.wall_datum)
    inflow: Expression | None = key(Entry.uniform_expression)
    floating: bool | None = key(Entry.boolean)
    periodic: str | None = key(Entry.name)
    view_factors: bool | None = key(Entry.boolean)
    symmetry: bool | None = key(Entry.boolean)
    open: bool | None = key(Entry.boolean)
    at_most: Expression | None = key(Entry.held_value)
    at_least: Expression | None = key(Entry.held_value)
    sheet: SheetSpec | None = key(_read_sheet, holds=SheetSpec)
    offset: Expression | None = key(Entry.uniform_expression)
    where: Expression | None = key(Entry.expression)


@dataclass(frozen=True)
class InterfaceSpec:
    between: tuple[str, ...] | None = key(Entry.names)
    where: Expression | None = key(lambda entry: entry.certain_expression(may_be_uncertain=True))
    towards: tuple[float, ...] | None = key(Entry.point)
    resistance: Expression | None = key(Entry.coefficient)
    conductance: Expression | None = key(Entry.coefficient)
    emissivity: Expression | None = key(Entry.coefficient)
    source: Expression | None = key(Entry.coefficient)
    sheet: SheetSpec | None = key(_read_sheet, holds=SheetSpec)


@dataclass(frozen=True)
class SourceSpec:
    point: tuple[float, ...] = key(Entry.point, given)
    rate: Expression = key(Entry.uniform_expression, given)


@dataclass(frozen=True, kw_only=True)
class FieldSpec:
    """A further field. Its tables are those of the main field."""

    equation: Equation = section(Equation)
    regions: Mapping[str, Region] = sections(Region)
    boundaries: Mapping[str, Boundary] = sections(Boundary)
    interfaces: Mapping[str, InterfaceSpec] = sections(InterfaceSpec)
    sources: Mapping[str, SourceSpec] = sections(SourceSpec)
    initial: Expression | None = key(read_initial)
    name: str | None = key(Entry.name)
    unit: str = key(Entry.text, "")
    flow_unit: str = key(Entry.text, "")


@dataclass(frozen=True)
class SolverSpec:
    policy: str = key(choice(POLICIES), POLICIES[0])
    prior: str = key(choice(PRIORS), PRIORS[0])
    error_model: str = key(choice(ERROR_MODELS), ERROR_MODELS[0])
    prior_scale: float = key(Entry.positive, 1.0)
    maxiter: int | None = key(integer(0))
    rtol: float = key(Entry.not_negative, RTOL)
    atol: float = key(Entry.not_negative, 0.0)
    seed: int = key(integer(0), 0)
    start: Expression | None = key(Entry.expression)

    @property
    def is_default(self) -> bool:
        """Whether it has the one policy, prior and error model that need no symmetry."""
        return (self.policy, self.prior, self.error_model) == ("pcg", "inverse", "lookahead")

    @property
    def is_plain(self) -> bool:
        """Whether the answer is all that is wanted, and the solver's path is not."""
        return self.is_default and self.maxiter is None

    @property
    def runs_to_the_end(self) -> bool:
        """Whether nothing stops the solver early either, so that any exact method can stand for it."""
        return self.is_plain and self.rtol <= RTOL and not self.atol


@dataclass(frozen=True)
class Accuracy:
    mesh_error: bool = key(Entry.boolean, True)  # already false under the conditioned error model
    tolerance: Tolerance | None = key(Entry.tolerance)
    max_unknowns: int = key(integer(1), 2_000_000)


@dataclass(frozen=True)
class QuantitySpec:
    """A quantity, with exactly one of the keys in `KINDS`, unless the case asks for it by another table or key."""

    KINDS = ("point", "inflow", "flow", "average", "integral", "min", "max", "energy", "formula")
    point: tuple[float, ...] | None = key(Entry.point)
    inflow: tuple[str, ...] | None = key(Entry.names)
    flow: tuple[str, ...] | None = key(Entry.names)
    average: tuple[str, ...] | None = key(Entry.names)
    integral: tuple[str, ...] | None = key(Entry.names)
    min: tuple[str, ...] | None = key(Entry.names)
    max: tuple[str, ...] | None = key(Entry.names)
    energy: tuple[str, ...] | None = key(Entry.names)
    formula: Expression | None = key(Entry.unchecked_expression)
    field: str | None = key(Entry.field_name)
    of: Expression | None = key(lambda entry: entry.with_variables(NORMALS))
    time: float | None = key(Entry.number)
    over_time: str | None = key(choice(OVER_TIME))
    sensitivity: tuple[str, ...] = key(Entry.names, ())
    sensitivity_tolerance: Tolerance | None = key(Entry.tolerance)
    tolerance: Tolerance | None = key(Entry.tolerance)
    expect: tuple[float, float] | None = key(Entry.interval)
    unit: str = key(Entry.text, "")
    entry: tuple[str, str, str] | None = None  # of a matrix: its name, the row and the column
    derivative: tuple[str, str] | None = None  # of a quantity, by a parameter

    @property
    def kind(self) -> str:
        return next(kind for kind in ("entry", "derivative", *self.KINDS) if getattr(self, kind) is not None)

    @property
    def groups(self) -> tuple[str, ...]:
        return () if self.kind in ("point", "formula", "entry", "derivative") else getattr(self, self.kind)


@dataclass(frozen=True)
class MatrixSpec:
    """A matrix, with exactly one of terminals and sources."""

    terminals: tuple[str, ...] = key(Entry.names, ())
    sources: tuple[str, ...] = key(Entry.names, ())
    field: str | None = key(Entry.field_name)
    tolerance: Tolerance | None = key(Entry.tolerance)
    unit: str = key(Entry.text, "")

    @property
    def names(self) -> tuple[str, ...]:
        return self.terminals or self.sources


@dataclass(frozen=True)
class Propagation:
    method: str = key(choice(("auto", "quadrature", "regression", "sampling")), "auto")
    order: int | None = key(integer(1, MAX_ORDER))
    max_runs: int = key(integer(2, MAX_RUNS), 1000)
    seed: int = key(integer(0), 0)


@dataclass(frozen=True)
class Discrepancy:
    """What the model may miss. None means fitted to the readings."""

    kernel: str = key(choice(KERNELS), "matern32")
    std: float | None = key(Entry.positive)
    length: float | None = key(Entry.positive)


def _read_discrepancy(entry: Entry) -> Discrepancy | None:
    if isinstance(entry.value, dict):
        return entry.table().read(Discrepancy)
    return Discrepancy() if entry.boolean() else None


@dataclass(frozen=True)
class Reading:
    """A measured value of a quantity."""

    value: float = key(Entry.number, given)
    std: float = key(Entry.positive, given)


@dataclass(frozen=True)
class PlacementSpec:
    noise: float = key(Entry.positive, given)
    count: int = key(integer(1, MAX_PLACED), 1)
    target: str | None = key(Entry.name)
    among: str = key(Entry.name, "all")
    field: str | None = key(Entry.field_name)


@dataclass(frozen=True, kw_only=True)
class Measurements(Notation):
    file: Path | None = key(Entry.file)
    data: SensorData | None = key(lambda entry: entry.value)
    columns: SensorColumns = key(lambda entry: entry.table().read(SensorColumns), SensorColumns(), holds=SensorColumns)
    field: str | None = key(Entry.field_name)
    noise: float | None = key(Entry.positive)
    discrepancy: Discrepancy | None = key(_read_discrepancy, Discrepancy(), holds=Discrepancy)
    quantities: None = key(Entry.table, holds=Reading, under=NAMED)  # they are kept as the case's `readings`
    origin: Origin | None = None  # of the dates and clock times in all the case's files

    @property
    def file_name(self) -> str | None:
        return self.file.name if self.file else None

    @property
    def source_key(self) -> str:
        """The key that holds the sensors, for messages."""
        return "measurements.file" if self.file else "measurements.data"


@dataclass(frozen=True)
class Line:
    start: tuple[float, ...] = key(Entry.point, given, spelt="from")
    end: tuple[float, ...] = key(Entry.point, given, spelt="to")
    points: int = key(integer(2, MAX_LINE_POINTS), 200)
    field: str | None = key(Entry.field_name)
    of: Expression | None = key(read_shown)
    name: str | None = key(Entry.name)
    unit: str | None = key(Entry.text)


@dataclass(frozen=True, kw_only=True)
class Case:
    """What `load_case` gives. Its fields follow the tables of the case file.

    >>> from pfem.case import load_case
    >>> case = load_case({"mesh": {"box": [[0, 2]], "cells": 4}, "equation": {"conductivity": "1 + x"}})
    >>> case.mesh.cells, case.equation.conductivity.text, case.solver.policy
    ((4,), '1 + x', 'pcg')
    """

    title: str = key(Entry.text, given)
    parameters: Mapping[str, Expression | Distribution] = sections(ParameterSpec)
    correlations: tuple[tuple[str, str, float], ...] = key(read_correlations, ())
    tables: Mapping[str, TableSpec] = sections(TableSpec)
    mesh: MeshSpec = section(MeshSpec)
    equation: Equation = section(Equation)
    regions: Mapping[str, Region] = sections(Region)
    boundaries: Mapping[str, Boundary] = sections(Boundary)
    interfaces: Mapping[str, InterfaceSpec] = sections(InterfaceSpec)
    sources: Mapping[str, SourceSpec] = sections(SourceSpec)
    fields: Mapping[str, FieldSpec] = sections(FieldSpec)
    matrices: Mapping[str, MatrixSpec] = sections(MatrixSpec)
    time: TimeSpec | None = section(TimeSpec)
    solver: SolverSpec = section(SolverSpec)
    accuracy: Accuracy = section(Accuracy)
    quantities: Mapping[str, QuantitySpec] = sections(QuantitySpec)
    sweep: Mapping[str, tuple[Any, ...]] = key(Entry.table, given)
    scenarios: Mapping[str, Mapping[str, Any]] = key(Entry.table, given)
    propagation: Propagation = section(Propagation)
    measurements: Measurements | None = section(Measurements)
    placement: PlacementSpec | None = section(PlacementSpec)
    design: DesignSpec | None = section(DesignSpec)
    lines: Mapping[str, Line] = sections(Line)
    output: Output = section(Output)
    views: Mapping[str, ViewSpec] = sections(ViewSpec)
    written: Mapping[str, Any]  # the TOML tables after overrides, with absolute paths: enough to load the case again
    readings: Mapping[str, Reading] = member(default_factory=dict)  # `measurements` is None if these are all there is
    path: Path | None = None
    text: str | None = None
    is_point_by_point: bool = False  # the mesh cannot move with an uncertain `where`, which is read at each point
    is_one_of_several: bool = False  # of fields, as `of_field` gives it

    def scenario(self, name: str) -> Mapping[str, Any]:
        """Return the overrides that make one scenario, for `load_case`."""
        if name not in self.scenarios:
            cure = suggest(name, self.scenarios) if self.scenarios else f"Add [scenarios.{name}]."
            raise InputError(f"The case has no scenario '{name}'. {cure}")
        return self.scenarios[name]

    def __repr__(self) -> str:
        return f"<Case {self.title!r}: {'; '.join(f'{name}: {text}' for name, text in self._outline.items())}>"

    def _repr_html_(self) -> str:
        rows = (f"<tr><th>{name}</th><td>{escape(text)}</td></tr>" for name, text in self._outline.items())
        return f"<table><caption>{escape(self.title or 'Case')}</caption>{''.join(rows)}</table>"

    @property
    def _outline(self) -> dict[str, str]:
        """Each table with its keys, or with the names in it."""
        return {name: ", ".join(table) for name, table in self.written.items() if isinstance(table, dict) and table}

    @property
    def uncertain(self) -> dict[str, Distribution]:
        return {name: entry for name, entry in self.parameters.items() if isinstance(entry, Distribution)}

    def with_varied_quantities(self) -> "Case":
        """Return the case of a design that has been found, where each varied parameter is reported as a quantity."""
        values = {name: self.parameters[name] for name in (self.design.vary if self.design else ())}
        varied = {name: QuantitySpec(formula=one) for name, one in values.items() if isinstance(one, Expression)}
        return replace(self, quantities={**varied, **self.quantities})

    @cached_property
    def joint(self) -> JointLaw:
        return JointLaw(self.uncertain, self.correlations)

    @property
    def needs_inversion(self) -> bool:
        """Whether its readings are fitted on the model made linear, as those of quantities and of fields are."""
        return bool(self.readings or (self.measurements and any(law.is_field for law in self.uncertain.values())))

    @property
    def varied(self) -> frozenset[str]:
        """The parameters that are uncertain, that a derivative is taken by, or that a design varies."""
        asked = (name for spec in self.quantities.values() for name in spec.sensitivity)
        return frozenset([*self.uncertain, *asked, *(self.design.vary if self.design else ())])

    @property
    def field_names(self) -> tuple[str, ...]:
        return SOLUTION, *self.fields

    @property
    def field_tables(self) -> "tuple[Case | FieldSpec, ...]":
        """What holds the equation, the regions, the boundaries, the interfaces and the sources of each field."""
        return self, *self.fields.values()

    def of_field(self, name: str) -> "Case":
        """Return the case of one field by itself, with the quantities and the pictures that are of that field."""
        if not self.fields:
            return self
        own = None if name == SOLUTION else name
        parts: dict[str, Any] = {
            kind: {word: spec for word, spec in getattr(self, kind).items() if spec.field == own}
            for kind in ("quantities", "matrices", "lines", "views")
        }
        parts["measurements"] = self.measurements if self.measurements and self.measurements.field == own else None
        if (field := self.fields.get(name)) is not None:
            parts |= {"equation": field.equation, "sources": field.sources}
            for kind in ("regions", "boundaries"):
                shared, tables = getattr(self, kind), getattr(field, kind)
                placed = {word: type(table)(where=table.where) for word, table in shared.items() if table.where}
                parts[kind] = placed | {
                    word: replace(one, where=placed.get(word, one).where) for word, one in tables.items()
                }
            parts["interfaces"] = {
                word: replace(
                    field.interfaces.get(word, InterfaceSpec()),
                    between=one.between,
                    where=one.where,
                    towards=one.towards,
                )
                for word, one in self.interfaces.items()
            }
            parts["time"] = self.time and replace(self.time, initial=field.initial)
            labels: dict[str, Any] = {"name": field.name or name, "unit": field.unit, "flow_unit": field.flow_unit}
            parts |= {
                "output": replace(self.output, contours=None, **labels),
                "solver": replace(self.solver, start=None),
            }
        return replace(self, fields={}, is_one_of_several=True, **parts)

    @property
    def has_advection(self) -> bool:
        return any(table.advection for own in self.field_tables for table in (own.equation, *own.regions.values()))

    @property
    def is_nonlinear(self) -> bool:
        """Whether it is solved by corrections to a state, as advection and several fields are too."""
        data = expressions_under([self.equation, self.regions, self.boundaries, self.interfaces])
        uses_solution = any(variables_in(one.names, self.parameters) for one in data)
        radiates = any(
            one.emissivity for kind in (self.regions, self.boundaries, self.interfaces) for one in kind.values()
        )  # type: ignore[attr-defined]
        is_limited = self.equation.water_table or any(
            wall.at_most or wall.at_least for wall in self.boundaries.values()
        )
        return bool(uses_solution or radiates or is_limited or self.has_advection or self.fields)

    @property
    def has_tolerance(self) -> bool:
        return self.accuracy.tolerance is not None or any(q.tolerance for q in self.quantities.values())

    @property
    def selections(self) -> list[Expression | None]:
        """The `where` of each region, then of each boundary."""
        return [region.where for region in self.regions.values()] + [wall.where for wall in self.boundaries.values()]

    @property
    def expressions(self) -> list[Expression]:
        """All that it holds, in any table."""
        return list(
            expressions_under(
                [
                    value
                    for name, value in vars(self).items()
                    if name not in ("written", "sweep", "scenarios", "design", "joint")
                ]
            )
        )

    @property
    def input_files(self) -> list[Path]:
        files = (self.path, self.mesh.file, self.measurements.file if self.measurements else None)
        return [file for file in (*files, *(table.file for table in self.tables.values())) if file is not None]


def expressions_under(value: Any) -> Iterator[Expression]:
    if isinstance(value, Expression):
        yield value
    elif isinstance(value, list | tuple):
        for item in value:
            yield from expressions_under(item)
    elif isinstance(value, Mapping) or is_dataclass(value):
        yield from expressions_under(list((value if isinstance(value, Mapping) else vars(value)).values()))
