"""Which keys a case may hold, and their one spelling."""

import datetime
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import fields
from typing import Any

import numpy as np

from pfem.case.entry import INDEXED, NAMED, join_key
from pfem.case.schema import Case
from pfem.errors import InputError, suggest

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
    """The parts of a dotted key, spelt as in LAYOUT."""
    if not isinstance(key, str) or not re.fullmatch(rf"{_PART}(?:\.{_PART})*", key):
        raise InputError(f'{key!r} is not a key. Write one such as mesh.degree or boundaries."hot side".value.')
    parts: list[str] = []
    layout: Layout = LAYOUT
    for escaped, literal, bare in re.findall(_PART, key):
        part, layout = _child(layout, re.sub(r'\\(["\\])', r"\1", escaped) or literal or bare, parts)
        parts.append(part)
    return parts


def clean_copy(value: Any, layout: Layout = LAYOUT, path: tuple[str, ...] = ()) -> Any:
    """A copy in TOML's own types, with known keys in their one spelling. Keys set to None are left out."""
    if len(path) > _MAX_NESTING:
        raise InputError(f"{join_key(*path[:2])}: is nested more than {_MAX_NESTING} levels deep. Flatten it.")
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        if layout and INDEXED in layout:
            raise InputError(f"{join_key(*path)}: is a list of tables. Start each with [[{join_key(*path)}]].")
        table = {}
        for typed, entry in value.items():
            name, inner = _child(layout, str(typed), list(path))
            if name in table:
                raise InputError(f"{join_key(*path, name)}: is given twice, in two spellings. Keep one.")
            if entry is not None:
                table[name] = clean_copy(entry, inner, (*path, name))
        return table
    if isinstance(value, list | tuple | range):
        inner = layout.get(INDEXED) if layout else None
        return [clean_copy(entry, inner, (*path, str(index))) for index, entry in enumerate(value)]
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if value is None or isinstance(value, str | int | float | datetime.date | datetime.time):
        return value
    raise InputError(f"{join_key(*path)}: cannot be a {type(value).__name__}. Give a number, text, list or table.")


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
