"""The result of one solve in an archive."""

from collections.abc import Mapping
from copy import copy
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any

import numpy as np

from pfem.case import Case
from pfem.errors import InputError
from pfem.fem.flows import Flows, cell_flux
from pfem.field import Field, Quantity
from pfem.io.store.archive import ArchiveReader, ArchiveWriter, reading
from pfem.io.store.cases import is_whole, outline_of_case, read_case, write_case
from pfem.io.store.fields import read_field, read_input, write_field, write_input
from pfem.io.store.meshes import read_arrays, write_arrays
from pfem.model.bind import pose
from pfem.model.model import Model
from pfem.studies.history import History
from pfem.studies.result import Level, Result, SolverRecord

ARCHIVE = "solution.npz"
_FIELD = "solution"
# The only classes that a file can ask for. Each is made of its fields alone.
_RECORDS = {kind.__name__: kind for kind in (Quantity, Level, SolverRecord, Flows)}


def write_result(path: Path, result: Result) -> None:
    field = result.field
    if field.flux is None and not is_whole(result.case):
        field = copy(field)
        field.flux = cell_flux(result.model.problem, field.space, field.values)
    with ArchiveWriter(path) as archive:
        write_field(archive, _FIELD, field)
        others = {
            name: value
            for name, value in vars(result).items()
            if name not in ("model", "field", "history", "draws", "inputs")
        }
        archive.index["result"] = _as_json(others)
        if result.history:
            archive.index["history"] = _write_history(archive, result.history)
        if result.draws or result.inputs:
            archive.index["draws"] = write_arrays(archive, result.draws)
            archive.index["inputs"] = {name: write_input(archive, one) for name, one in result.inputs.items()}
        archive.index["case"] = write_case(archive, result.case)


def read_result(path: Path, summary: Mapping[str, Any]) -> Result:
    archive = ArchiveReader(path)
    field = read_field(archive, _FIELD)
    with reading(path):
        try:
            model = model_for(read_case(archive, archive.index["case"]).with_varied_quantities(), field)
        except InputError:  # it needs a Python function for its numbers, or has the keys of another version
            model = model_for(outline_of_case(summary), field)
        history = _read_history(archive, archive.index["history"]) if "history" in archive.index else None
        fitted = {
            "draws": read_arrays(archive, archive.index.get("draws", {})),
            "inputs": {
                name: read_input(archive, one, model.mesh) for name, one in archive.index.get("inputs", {}).items()
            },
        }
        entries = _from_json(archive.index["result"]) | fitted
        return _made(Result, entries | {"model": model, "field": field, "history": history})


def _write_history(archive: ArchiveWriter, history: History) -> dict[str, Any]:
    for index in range(len(history.field_times) - 1):
        write_field(archive, f"{_FIELD} {index}", history.field_at(index))
    curves = {name: archive.array(np.array([mean, history.stds[name]])) for name, mean in history.means.items()}
    return {"times": archive.array(history.times), "curves": curves, "fields": history.field_times}


def _read_history(archive: ArchiveReader, record: dict[str, Any]) -> History:
    curves = {name: archive.array(entry) for name, entry in record["curves"].items()}
    return History(
        archive.array(record["times"]),
        {name: curve[0] for name, curve in curves.items()},
        {name: curve[1] for name, curve in curves.items()},
        field_times=tuple(record["fields"]),
        field_at=lambda index: read_field(archive, f"{_FIELD} {index}"),
    )


def model_for(case: Case, field: Field) -> Model:
    """Return enough of a model to draw and write the field, whose mesh has all the groups already."""
    problem = pose(case, field.space.mesh)
    return Model(case, problem.about(field.space, field.values), field.space, {}, case.solver)


def _as_json(value: Any) -> Any:
    """Turn each table, tuple, array and record into a table whose one key says which it is."""
    if is_dataclass(value) and type(value).__name__ in _RECORDS:
        return {type(value).__name__: {member.name: _as_json(getattr(value, member.name)) for member in fields(value)}}
    if isinstance(value, Mapping):
        return {"table": {key: _as_json(entry) for key, entry in value.items()}}
    if isinstance(value, list | tuple):
        return list(map(_as_json, value)) if isinstance(value, list) else {"tuple": list(map(_as_json, value))}
    if isinstance(value, np.ndarray):
        return {"array": value.tolist()}
    return value.item() if isinstance(value, np.generic) else value


def _from_json(value: Any) -> Any:
    if not isinstance(value, dict):
        return list(map(_from_json, value)) if isinstance(value, list) else value
    ((kind, content),) = value.items()
    if kind in ("tuple", "array"):
        return tuple(map(_from_json, content)) if kind == "tuple" else np.array(content)
    entries = {key: _from_json(entry) for key, entry in content.items()}
    return entries if kind == "table" else _made(_RECORDS[kind], entries)


def _made(kind: Any, entries: dict[str, Any]) -> Any:
    """Make a record from its entries, passing over what a later version has added."""
    return kind(**{member.name: entries[member.name] for member in fields(kind) if member.name in entries})
