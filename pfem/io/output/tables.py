"""CSV that a spreadsheet opens safely, and strict JSON."""

import csv
import datetime
import json
import math
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pfem.base.in_memory import InMemory


def write_csv(path: str | os.PathLike[str], rows: Sequence[Mapping[str, Any]], encoding: str = "utf-8-sig") -> None:
    """Write columns in order of first appearance. None, a missing key and a non-finite number are empty cells."""
    columns = list(dict.fromkeys(column for row in rows for column in row))
    with open(path, "w", encoding=encoding, errors="backslashreplace", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(map(_cell, columns))
        writer.writerows([_cell(row.get(column)) for column in columns] for row in rows)


def to_json(data: Any) -> str:
    """Return strict JSON in ASCII, which any console can print. A non-finite number is null."""
    return json.dumps(plain(data), indent=2, allow_nan=False)


def write_json(path: str | os.PathLike[str], data: Any) -> None:
    Path(path).write_text(to_json(data) + "\n", encoding="utf-8")


def _cell(value: Any) -> Any:
    value = plain(value)
    if isinstance(value, bool | list | dict):
        return json.dumps(value, ensure_ascii=False)
    # A spreadsheet would run such text as a formula.
    if isinstance(value, str) and (value.startswith(("\t", "\r")) or value.lstrip().startswith(("=", "+", "-", "@"))):
        return f"'{value}"
    return value


def plain(value: Any) -> Any:
    """Return the same data in the types that JSON has."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, Mapping):
        return {plain(key): plain(entry) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return [plain(entry) for entry in value]
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, InMemory):
        return repr(value)
    return os.fspath(value) if isinstance(value, os.PathLike) else value
