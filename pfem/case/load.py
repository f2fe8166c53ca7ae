"""From a file or a dict to a checked `Case`."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from pfem.base.expressions.distributions import Distribution
from pfem.base.expressions.syntax import Expression
from pfem.base.expressions.tables import LookupTable
from pfem.case.design_schema import read_design
from pfem.case.entry import Context, Table
from pfem.case.output_schema import ViewSpec
from pfem.case.overrides import read_scenarios, read_sweep, with_overrides
from pfem.case.read_fields import check_fluxes, declare_fields, read_fields, with_shared_groups
from pfem.case.read_measurements import check_readings, read_measurements, read_readings
from pfem.case.read_mesh import read_mesh
from pfem.case.read_methods import read_accuracy, read_solver
from pfem.case.read_parameters import read_parameters
from pfem.case.read_physics import check_water_table, read_boundaries, read_interface, read_regions
from pfem.case.read_quantities import read_line, read_of_a_field, read_quantities
from pfem.case.schema import Case, PlacementSpec
from pfem.case.sensor_table import read_case_dates
from pfem.case.time_schema import declare_time, read_time
from pfem.case.toml_file import read_toml
from pfem.errors import InputError


def load_case(
    source: str | os.PathLike[str] | Mapping[str, Any] | Case, overrides: Mapping[str, Any] | None = None
) -> Case:
    """Read and check a case.

    Args:
        source: the path of a case file, its tables as a dict, or a `Case` to change.
        overrides: values for dotted keys. None removes a key.

    >>> rod = {"parameters": {"L": 1}, "mesh": {"box": [[0, "L"]], "cells": 8}, "equation": {"conductivity": 2}}
    >>> load_case(rod, overrides={"parameters.L": 3}).mesh.box
    ((0.0, 3.0),)
    """
    path, text = None, None
    try:
        if isinstance(source, Case):
            path, text, tables = source.path, source.text, source.written
        elif isinstance(source, Mapping):
            tables = source
        elif isinstance(source, str | os.PathLike):
            path = Path(source).absolute()
            text, tables = read_toml(path)
        else:
            raise InputError(f"A case is the path of a TOML file or a dict, not a {type(source).__name__}.")
        return _read_case(with_overrides(tables, overrides or {}), path, text)
    except InputError as error:
        if path is None:
            raise
        raise InputError(f"{path.name}: {error}") from None


def recall_case(tables: Mapping[str, Any], functions: Mapping[str, LookupTable]) -> Case:
    """Return the case of a stored solution, whose files need not be there. It may call the `functions` as tables."""
    return _read_case(with_overrides(tables, {}), None, None, functions=dict(functions), has_files=False)


def _read_case(tables: dict[str, Any], path: Path | None, text: str | None, **context: Any) -> Case:
    parameters: dict[str, Expression | Distribution] = {}
    root = Table(tables, (), Context(parameters, path.parent if path else Path.cwd(), **context))
    declare_time(root, parameters)
    declare_fields(root)
    root.context.dates = read_case_dates(root)
    table_specs = read_parameters(root.section("parameters"), root.section("tables"), parameters)
    mesh, solver = read_mesh(root.section("mesh")), read_solver(root.section("solver"))
    boundaries = read_boundaries(root.section("boundaries"), root.section("equation"))
    fields = read_fields(root)
    walls = [*boundaries.values(), *(wall for field in fields.values() for wall in field.boundaries.values())]
    case = root.read(
        Case,
        title=root["title"].text() if "title" in root else path.stem if path else "",
        parameters=parameters,
        tables=table_specs,
        mesh=replace(mesh, is_periodic=any(boundary.periodic for boundary in walls)),
        fields=fields,
        views={name: read_of_a_field(table, ViewSpec) for name, table in root.section("views").named_tables()},
        regions=read_regions(root.section("regions"), root.section("equation")),
        boundaries=boundaries,
        time=read_time(root),
        solver=solver,
        accuracy=read_accuracy(root.section("accuracy"), solver, root.section("quantities"), root.section("matrices")),
        interfaces={
            name: read_interface(table, root.section("equation"))
            for name, table in root.section("interfaces").named_tables()
        },
        quantities={},
        design=None,
        sweep=read_sweep(tables.get("sweep", {}), list(parameters)),
        scenarios=read_scenarios(tables.get("scenarios", {}), list(parameters)),
        measurements=read_measurements(root),
        readings=read_readings(root.section("measurements")),
        placement=root.section("placement").read(PlacementSpec) if "placement" in root else None,
        lines={name: read_line(table) for name, table in root.section("lines").named_tables()},
        written=tables,
        path=path,
        text=text,
    )
    quantities = read_quantities(root.section("quantities"), root.section("matrices"), not case.is_nonlinear)
    case = with_shared_groups(replace(case, quantities=quantities, design=read_design(root, quantities)))
    check_fluxes(case)
    check_water_table(case)
    check_readings(case, root)
    if not solver.is_default and (case.fields or case.has_advection or case.equation.water_table):
        root["solver"].fail(
            "advection, a water table and further fields make a matrix that is not symmetric, which only the default "
            "policy, prior and error model can take. Remove the others."
        )
    if mesh.file:
        tables["mesh"]["file"] = str(mesh.file)
    if case.measurements and case.measurements.file:
        tables["measurements"]["file"] = str(case.measurements.file)
    for name, table in case.tables.items():
        if table.file:
            tables["tables"][name]["file"] = str(table.file)
    return case
