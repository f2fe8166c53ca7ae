"""The case of a stored solution, which pictures need. Python functions and large data are left out of it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from pfem.base.expressions.tables import LookupTable, Span
from pfem.base.in_memory import InMemory
from pfem.case import Case
from pfem.case.load import recall_case
from pfem.errors import InputError
from pfem.io.store.archive import ArchiveReader, ArchiveWriter, Record

_MOST_ENTRIES = 20_000  # of a table that is kept: two years of hours
_LEFT_OUT = {"left out": True}
_FILES = ("mesh", "measurements")


def left_out(x: object) -> NoReturn:
    raise InputError("it was not stored with the solution. Solve the case again to use it")


def is_whole(case: Case) -> bool:
    """Return whether the stored case can still evaluate its coefficients."""
    return all(_is_kept(function) for expression in case.expressions for function in expression.functions)


def _is_kept(function: object) -> bool:
    return isinstance(function, LookupTable) and function.values.size <= _MOST_ENTRIES


def write_case(archive: ArchiveWriter, case: Case) -> Record:
    """Store the case. Files go by their names alone, so that results give no path away."""
    tables = {name: table for name, table in case.written.items() if name not in ("tables", "sweep", "scenarios")}
    if "object" in tables["mesh"]:
        tables["mesh"] = {key: value for key, value in tables["mesh"].items() if key != "object"} | {
            "file": "solution.vtu"
        }
    for name in _FILES:
        if "file" in tables.get(name, {}):
            tables[name] = tables[name] | {"file": Path(tables[name]["file"]).name}
    functions = {name: _write_table(archive, table.function) for name, table in case.tables.items() if table.function}
    return {"tables": _as_json(tables | {"title": case.title}), "functions": functions}


def read_case(archive: ArchiveReader, record: Record) -> Case:
    functions = {
        name: LookupTable(
            name,
            list(map(archive.array, table["axes"])),
            archive.array(table["values"]),
            table["interpolation"],
            [Span(*period) for period in table.get("periods", ())],
        )
        for name, table in record["functions"].items()
    }
    return recall_case(_from_json(record["tables"]), functions)


def outline_of_case(summary: Mapping[str, Any]) -> Case:
    """Return what the summary shows of a case that cannot be read again. It has no conditions, and no usable data."""
    tables = {
        "title": summary["title"],
        "mesh": {"file": "solution.vtu", "axisymmetric": summary["mesh"]["axisymmetric"]},
        "equation": {"conductivity": left_out},
        "solver": {key: summary["solver"][key] for key in ("policy", "prior", "error_model") if summary["solver"][key]},
        "quantities": {
            name: {"formula": 0, "unit": entry.get("unit")} for name, entry in summary["quantities"].items()
        },
    }
    return recall_case(tables, {})


def _write_table(archive: ArchiveWriter, table: LookupTable) -> Record:
    axes, values = (
        (table.axes, table.given)
        if _is_kept(table)
        else ([np.zeros(1)] * len(table.axes), np.full((1,) * len(table.axes), np.nan))
    )
    return {
        "axes": list(map(archive.array, axes)),
        "values": archive.array(values),
        "interpolation": table.interpolation,
        "periods": table.periods,
    }


def _as_json(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _as_json(entry) for key, entry in value.items()}
    if isinstance(value, list):
        return list(map(_as_json, value))
    if isinstance(value, InMemory):
        return _LEFT_OUT
    return value if isinstance(value, str | int | float | None) else str(value)


def _from_json(value: Any) -> Any:
    if isinstance(value, dict):
        return left_out if value == _LEFT_OUT else {key: _from_json(entry) for key, entry in value.items()}
    return list(map(_from_json, value)) if isinstance(value, list) else value
