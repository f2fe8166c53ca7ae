"""Changing a case by dotted keys: `--set`, `--vary`, `[sweep]` and `[scenarios]`."""

import re
import tomllib
from collections.abc import Iterator, Mapping
from typing import Any

from pfem.case.entry import join_key
from pfem.case.keys import clean_copy, split_key
from pfem.errors import InputError, suggest

_QUOTED = r""""(?:[^"\\]|\\.)*"|'[^']*'"""


def parse_setting(setting: str) -> tuple[str, Any]:
    """Parse `KEY=VALUE`, where the value is TOML or a bare word."""
    key, text = _split_setting(setting, "KEY=VALUE, such as mesh.degree=2")
    return key, _parse_value(text)


def parse_variation(variation: str) -> tuple[str, list[Any]]:
    """Parse `KEY=V1,V2,...`, split at the commas outside brackets and quotes."""
    key, text = _split_setting(variation, "KEY=V1,V2,..., such as parameters.k=1,2,4")
    pieces, depth = [""], 0
    for token in re.findall(rf"{_QUOTED}|.", text, re.DOTALL):
        depth += (token in "([{") - (token in ")]}")
        if token == "," and depth == 0:
            pieces.append("")
        else:
            pieces[-1] += token
    if depth or not all(piece.strip() for piece in pieces):
        problem = "brackets that do not match" if depth else "an empty value"
        raise InputError(f"{key}: '{text}' has {problem}. Write values such as 1,2,4 or [4,4],[8,8].")
    return key, [_parse_value(piece.strip()) for piece in pieces]


def _split_setting(setting: str, form: str) -> tuple[str, str]:
    match = re.fullmatch(rf"""((?:{_QUOTED}|[^="'])+)=\s*(\S.*)""", setting.strip(), re.DOTALL)
    if not match:
        raise InputError(f"'{setting}' lacks a key or a value. Write {form}.")
    return match[1].strip(), match[2]


def _parse_value(text: str) -> Any:
    try:
        # Inside a list, a '#' in a bare word cannot pass for a comment.
        (values,) = tomllib.loads(f"value = [{text}]").values()
        (value,) = values
    except (ValueError, RecursionError):
        return text
    return value


def with_overrides(tables: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Return a clean copy of the tables with each dotted key set, or removed if its value is None."""
    result = clean_copy(tables)
    declared = list(result["parameters"]) if isinstance(result.get("parameters"), dict) else []
    for key, value in overrides.items():
        parts = _settable_parts(key, declared)
        _assign(result, parts, value)
        result = clean_copy(result)
        if parts == ["parameters"] and isinstance(value, Mapping):
            for name in value:
                _settable_parts(join_key("parameters", str(name)), declared)
    return result


def read_sweep(table: Any, parameters: list[str]) -> dict[str, tuple[Any, ...]]:
    if not isinstance(table, dict):
        raise InputError('sweep: must be a table. Write [sweep], then lines such as "parameters.k" = [1, 2].')
    sweep = {}
    for typed, values in _flatten(table):
        try:
            parts = _settable_parts(typed, parameters)
        except InputError as error:
            raise InputError(f"sweep: {error}") from None
        key = join_key(*parts)
        if parts[0] in ("sweep", "scenarios") or key in sweep:
            raise InputError(f"sweep: {key}: is given twice, or is part of the sweep itself. Remove it.")
        if not isinstance(values, list) or not values:
            raise InputError(f"sweep: {key}: needs a list of values to try, such as [1, 2, 4].")
        sweep[key] = tuple(values)
    return sweep


def read_scenarios(tables: Any, parameters: list[str]) -> dict[str, dict[str, Any]]:
    if not isinstance(tables, dict):
        raise InputError("scenarios: must be tables with names. Write [scenarios.NAME], with its changes below.")
    return {name: read_changes(table, join_key("scenarios", name), parameters) for name, table in tables.items()}


def read_changes(table: Any, where: str, parameters: list[str]) -> dict[str, Any]:
    """Read overrides by dotted key. Nested tables change the keys that they name; a quoted key is replaced whole."""
    if not isinstance(table, dict):
        raise InputError(f"{where}: must be a table of keys and their values, such as parameters.h = 8.")
    changes = {}
    try:
        for typed, value in table.items():
            for parts, entry in _leaves(_settable_parts(typed, parameters), value, is_whole="." in typed):
                key = join_key(*_settable_parts(join_key(*parts), parameters))
                if parts[0] in ("sweep", "scenarios") or key in changes:
                    raise InputError(f"{key}: is given twice, or is no part of a single run. Remove it.")
                changes[key] = entry
    except InputError as error:
        raise InputError(f"{where}: {error}") from None
    return changes


def _leaves(parts: list[str], value: Any, is_whole: bool) -> Iterator[tuple[list[str], Any]]:
    if isinstance(value, dict) and value and not is_whole:
        for name, entry in value.items():
            is_parameter = (
                parts[0] == "parameters" and isinstance(entry, dict) and entry.keys() & {"distribution", "array"}
            )
            yield from _leaves([*parts, name], entry, bool(is_parameter))
    else:
        yield parts, value


def _flatten(table: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield dotted keys and their values, since TOML reads an unquoted `parameters.k = [...]` as nested tables."""
    for name, entry in table.items():
        key = f"{prefix}.{join_key(name)}" if prefix else name
        if isinstance(entry, dict) and entry:
            yield from _flatten(entry, key)
        else:
            yield key, entry


def _settable_parts(key: str, declared: list[str]) -> list[str]:
    if key in declared:
        try:
            split_key(key)
        except InputError:
            raise InputError(f"{key}: unknown key. Did you mean 'parameters.{key}'?") from None
    parts = split_key(key)
    if parts[0] == "parameters" and len(parts) > 1 and parts[1] not in declared:
        raise InputError(f"{key}: the case declares no parameter '{parts[1]}'. {suggest(parts[1], declared)}")
    return parts


def _assign(tables: dict[str, Any], parts: list[str], value: Any) -> None:
    holder: Any = tables
    for depth, part in enumerate(parts):
        slot: Any = part
        above = join_key(*parts[:depth])
        if isinstance(holder, list):
            if part not in map(str, range(len(holder))):
                raise InputError(
                    f"{join_key(*parts)}: {above} is a list of {len(holder)}, with no entry '{part}'. Count from 0."
                )
            slot = int(part)
        elif not isinstance(holder, dict):
            raise InputError(f"{join_key(*parts)}: {above} is a single value, not a table. Set {above} itself.")
        # `discrepancy = true` is short for a table with nothing in it.
        elif part not in holder or holder[part] is True:
            holder[part] = {}
        if depth == len(parts) - 1:
            holder[slot] = value
        else:
            holder = holder[slot]
