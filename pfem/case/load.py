"""From a file or a dict to a checked `Case`."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pfem.case.overrides import read_sweep, with_overrides
from pfem.case.read_mesh import known_dimension, read_mesh
from pfem.case.read_methods import read_accuracy, read_measurements, read_propagation, read_solver
from pfem.case.read_parameters import read_parameters
from pfem.case.read_physics import read_boundaries, read_material, read_regions
from pfem.case.read_quantities import read_line, read_quantities
from pfem.case.schema import Case
from pfem.case.table import Table
from pfem.case.toml_file import read_toml
from pfem.errors import InputError
from pfem.expressions.distributions import Distribution
from pfem.expressions.scope import Scope
from pfem.expressions.syntax import Expression

MAX_SAMPLES = 1000


def load_case(
    source: str | os.PathLike[str] | Mapping[str, Any] | Case, overrides: Mapping[str, Any] | None = None
) -> Case:
    """Read and check a case. `overrides` sets dotted keys, such as `{"mesh.degree": 2}`; None removes a key."""
    path, text = None, None
    try:
        if isinstance(source, Case):
            path, text, tables = source.path, source.text, source.tables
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


def _read_case(tables: dict[str, Any], path: Path | None, text: str | None) -> Case:
    folder = path.parent if path else Path.cwd()
    parameters: dict[str, Expression | Distribution] = {}
    root = Table(tables, (), Scope(parameters, extent=0))
    read_parameters(root.section("parameters"), parameters)
    mesh = read_mesh(root.section("mesh"), folder)
    dimension = known_dimension(mesh)
    solver = read_solver(root.section("solver"))
    output = root.section("output")
    case = Case(
        title=root["title"].text() if "title" in root else path.stem if path else "",
        parameters=parameters,
        mesh=mesh,
        equation=read_material(root.section("equation"), dimension),
        regions=read_regions(root.section("regions"), dimension),
        boundaries=read_boundaries(root.section("boundaries")),
        solver=solver,
        accuracy=read_accuracy(root.section("accuracy"), solver, root.section("quantities")),
        quantities=read_quantities(root.section("quantities"), dimension),
        sweep=read_sweep(tables.get("sweep", {}), list(parameters)),
        propagation=read_propagation(root.section("propagation")),
        measurements=read_measurements(root.section("measurements"), folder) if "measurements" in root else None,
        lines={name: read_line(table, dimension) for name, table in root.section("lines").named_tables()},
        samples=output["samples"].integer(0, MAX_SAMPLES) if "samples" in output else 0,
        tables=tables,
        path=path,
        text=text,
    )
    if mesh.file:
        tables["mesh"]["file"] = str(mesh.file)
    if case.measurements:
        tables["measurements"]["file"] = str(case.measurements.file)
    return case
