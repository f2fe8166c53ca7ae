"""Which keys a case may hold, and their one spelling."""

import datetime
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import fields
from typing import Any

import numpy as np

from pfem.base.expressions.distributions import FrozenValue
from pfem.base.expressions.python_values import ArrayValue, FunctionValue
from pfem.base.in_memory import InMemory
from pfem.case.entry import INDEXED, NAMED, join_key
from pfem.case.schema import Case
from pfem.case.sensor_data import SensorData
from pfem.errors import InputError, suggest
from pfem.mesh.objects import MeshObject, is_mesh_object

_MAX_NESTING = 20
# What other programs and fields call a key. These come before the tables that have a key of that very name.
_OTHER_WORDS = {
    **dict.fromkeys(("points", "wells", "point_sources", "charges", "source"), ("sources",)),
    **dict.fromkeys(("contacts", "joints", "interface"), ("interfaces",)),
    **dict.fromkeys(("flux", "heat_flux", "neumann"), ("influx", "inflow")),
    **dict.fromkeys(("flow", "power", "charge", "heat", "rate", "strength"), ("inflow", "power", "rate")),
    **dict.fromkeys(("temperature", "head", "potential", "voltage", "dirichlet"), ("value",)),
    **dict.fromkeys(("h", "conductance"), ("h", "conductance")),
    **dict.fromkeys(("rotation", "dip"), ("angle",)),
    **dict.fromkeys(("derivative", "sensitivities"), ("sensitivity",)),
    "inflow": ("rate", "power"),
}
_WITH_ARRAYS = ("parameters", "tables", "equation", "regions", "boundaries", "interfaces", "fields", "scenarios")

# None is a value; anything else is a table.
Layout = dict[str, Any] | None


def _layout_of(schema: type) -> dict[str, Any]:
    layout: dict[str, Any] = {}
    for member in fields(schema):
        if member.metadata:
            inner = member.metadata["holds"] and _layout_of(member.metadata["holds"])
            layout[member.metadata["spelt"] or member.name] = (
                {member.metadata["under"]: inner} if member.metadata["under"] else inner
            )
    return layout


LAYOUT = _layout_of(Case)

_PART = r"""\s*(?:"((?:[^"\\]|\\.)*)"|'([^']*)'|([^."'\s](?:[^."']*[^."'\s])?))\s*"""


def split_key(key: str) -> list[str]:
    """Return the parts of a dotted key, spelt as in LAYOUT."""
    if not isinstance(key, str) or not re.fullmatch(rf"{_PART}(?:\.{_PART})*", key):
        raise InputError(f'{key!r} is not a key. Write one such as mesh.degree or boundaries."hot side".value.')
    parts: list[str] = []
    layout: Layout = LAYOUT
    for escaped, literal, bare in re.findall(_PART, key):
        part, layout = _child(layout, re.sub(r'\\(["\\])', r"\1", escaped) or literal or bare, parts)
        parts.append(part)
    return parts


def clean_copy(value: Any, layout: Layout = LAYOUT, path: tuple[str, ...] = ()) -> Any:
    """Return a copy in TOML's own types, with known keys in their one spelling. Keys set to None are left out.

    Functions, meshes and arrays of data become `InMemory` values.
    """
    if len(path) > _MAX_NESTING:
        raise InputError(f"{join_key(*path[:2])}: is nested more than {_MAX_NESTING} levels deep. Flatten it.")
    if path == ("measurements", "data") and not (isinstance(value, InMemory) or callable(value)):
        try:
            return SensorData(value)
        except InputError as error:
            raise InputError(f"measurements.data: {error}") from None
    if isinstance(value, ArrayValue):
        if _holds_data(value.values, path) and (value.values.ndim == 1 or path[-1] != "conductivity"):
            return value
        value = value.values
    if hasattr(value, "__array__"):
        value = _from_array(
            np.ma.filled(value.astype(float), np.nan) if np.ma.is_masked(value) else np.asarray(value), path
        )
    if isinstance(value, InMemory):
        return value
    if isinstance(value, Mapping):
        if layout and INDEXED in layout:
            raise InputError(f"{join_key(*path)}: is a list of tables. Start each with [[{join_key(*path)}]].")
        table = {}
        for typed, entry in value.items():
            name, inner = _child(layout, str(typed), list(path))
            if name in table:
                raise InputError(f"{join_key(*path, name)}: is given twice, in two spellings. Keep one.")
            if entry is not None or (path[:1] == ("scenarios",) and len(path) > 1):  # there, it removes a key
                table[name] = clean_copy(entry, inner, (*path, name))
        return table
    if isinstance(value, list | tuple | range):
        inner = layout.get(INDEXED) if layout else None
        return [clean_copy(entry, inner, (*path, str(index))) for index, entry in enumerate(value)]
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if value is None or isinstance(value, str | int | float | datetime.date | datetime.time):
        return value
    if is_mesh_object(value):
        try:
            return MeshObject(value)
        except InputError as error:
            raise InputError(f"{join_key(*path)}: {error}") from None
    if hasattr(value, "dist") and hasattr(value, "pdf") and path[:1] == ("parameters",):
        return FrozenValue(value) if len(path) > 2 else {"distribution": FrozenValue(value)}
    if callable(value):
        return FunctionValue(value)
    raise InputError(f"{join_key(*path)}: cannot be a {type(value).__name__}. Give a number, text, list or table.")


def _holds_data(array: np.ndarray, path: tuple[str, ...]) -> bool:
    """Return whether it is data. Up to three rows are a point or a tensor, and a sweep's array lists its values."""
    is_there = bool(path) and (path[0] in _WITH_ARRAYS or (path[0] == "sweep" and path[-1].isdigit()))
    return is_there and array.ndim > 0 and len(array) > 3 and array.dtype.kind in "fiub" and path[-1] != "axes"


def _from_array(array: np.ndarray, path: tuple[str, ...]) -> Any:
    if not _holds_data(array, path):
        return list(array) if array.ndim > 1 else array.tolist()
    is_tensor = array.ndim > 1 and path[-1] == "conductivity" and max(array.shape[1:]) <= 3
    return _by_entry(array) if is_tensor else ArrayValue(array)


def _by_entry(tensors: np.ndarray) -> Any:
    """Turn (cells, dim) or (cells, dim, dim) into lists of arrays (cells,)."""
    return ArrayValue(tensors) if tensors.ndim == 1 else [_by_entry(part) for part in tensors.swapaxes(0, 1)]


def _child(layout: Layout, typed: str, path: list[str]) -> tuple[str, Layout]:
    if layout is None:
        return typed, None
    for wildcard in (NAMED, INDEXED):
        if wildcard in layout:
            return typed, layout[wildcard]
    name = re.sub(r"[- ]", "_", typed.strip().lower())
    if name in layout:
        return name, layout[name]
    if meant := [key for key in _OTHER_WORDS.get(name, ()) if key in layout]:
        raise InputError(f"{join_key(*path, typed)}: unknown key. Did you mean {' or '.join(map(repr, meant))}?")
    homes = [f"[{'.'.join(home)}]" if home else "the top of the file" for home in _tables_with(name, LAYOUT, ())]
    cure = f"It belongs in {' or '.join(homes)}." if homes else suggest(typed, layout)
    raise InputError(f"{join_key(*path, typed)}: unknown key. {cure}")


def _tables_with(name: str, layout: dict[str, Any], path: tuple[str, ...]) -> Iterator[tuple[str, ...]]:
    if name in layout and name not in (NAMED, INDEXED):
        yield path
    for key, inner in layout.items():
        if inner:
            yield from _tables_with(name, inner, path if key == INDEXED else (*path, "NAME" if key == NAMED else key))
