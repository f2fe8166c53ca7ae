"""`[tables]`: functions for expressions, from points in the case or from the columns of a file."""

import hashlib
import re
from dataclasses import replace
from functools import lru_cache
from math import prod
from pathlib import Path

import numpy as np
from numpy import ndarray

from pfem.case.csv_table import read_numbers
from pfem.case.data_schema import TableSpec
from pfem.case.entry import Entry, Table
from pfem.errors import InputError
from pfem.expressions.operations import FUNCTIONS
from pfem.expressions.python_values import ArrayValue
from pfem.expressions.syntax import NAME, RESERVED
from pfem.expressions.tables import LookupTable

_MOST_ROWS = 20_000_000
_SAME_LINE = 1e-9  # of an axis's span: coordinates of a grid that differ by less were rounded differently


def read_tables(tables: Table) -> dict[str, TableSpec]:
    """Each table also joins the functions that expressions may call from now on."""
    found = {}
    for name, table in tables.named_tables():
        if name in RESERVED or name.lower() in (*FUNCTIONS, "and", "or", "not"):
            table.fail(f"'{name}' already has a meaning in expressions. Choose another name.")
        if not NAME.fullmatch(name):
            table.fail("cannot be used in an expression. Use letters, digits and _, starting with a letter.")
        found[name] = spec = _read_table(name, table)
        assert spec.function is not None
        tables.context.functions[name] = spec.function
    return found


def calls_table(text: object, tables: Table) -> bool:
    return isinstance(text, str) and any(name in tables for name in re.findall(rf"({NAME.pattern})\s*\(", text))


def _read_table(name: str, table: Table) -> TableSpec:
    form = table.exactly_one("points", "file", "values")
    for key, partner in (("columns", "file"), ("axes", "values")):
        if form == partner:
            table.require(key)
        else:
            table.refuse(key, because=f"it goes with `{partner}`, and this table has `{form}`")
    spec = table.read(TableSpec, points=None, axes=None, values=None)
    if form == "values":
        return replace(spec, function=LookupTable(name, *_read_grid(table), spec.interpolation))
    rows = _read_points(table["points"]) if form == "points" else np.empty(0)
    try:
        if spec.file is None:
            function = LookupTable(
                name, *_as_grid(_with_steps(rows), np.arange(len(rows)), "point"), spec.interpolation
            )
            return replace(spec, function=function)
        function, notes = _from_file(name, spec.file, _digest(spec.file), spec.columns, spec.interpolation)
        return replace(spec, function=function, notes=notes)
    except InputError as error:
        table[form].fail(f"{spec.file.name}: {error}" if spec.file else str(error))


def _plain(value: object) -> object:
    if isinstance(value, list):
        return list(map(_plain, value))
    return value.values if isinstance(value, ArrayValue) else value


def _numbers(entry: Entry) -> ndarray | None:
    """All at once, if it is a regular nest of plain, finite numbers."""
    try:
        array = np.asarray(_plain(entry.value))
    except ValueError:
        return None
    return array.astype(float) if array.dtype.kind in "fiu" and array.size and np.isfinite(array).all() else None


def _read_points(entry: Entry) -> ndarray:
    if (plain := _numbers(entry)) is not None and plain.ndim == 2 and 2 <= plain.shape[1] <= 4:
        return plain
    points = entry.items("a list of points, such as [[0, 1.5], [200, 0.7]]")
    size = len(points[0].items("1 to 3 arguments and a value, such as [0, 1.5]", 2, 4))
    form = f"{size} numbers with decimal points, like the first point"
    return np.array([[number.number() for number in point.items(form, size, size)] for point in points])


def _read_grid(table: Table) -> tuple[list[ndarray], ndarray]:
    values, axes = _numbers(table["values"]), []
    if values is None:
        table["values"].expected("an array of finite numbers, with an axis for each argument")
    for index, entry in enumerate(table["axes"].items("1 to 3 lists, one for each argument", 1, 3)):
        axis = _numbers(entry)
        if axis is None or axis.ndim != 1 or not ((np.diff(axis) > 0).all() or (np.diff(axis) < 0).all()):
            entry.expected("a list of numbers that rise or fall")
        axes.append(np.sort(axis))
        values = np.flip(values, index) if axis[0] > axis[-1] and index < values.ndim else values
    if values.shape != (shape := tuple(map(len, axes))):
        cure = "Transpose it" if values.shape == shape[::-1] else "Give a value for each point of the grid"
        table["values"].fail(f"has the shape {values.shape}, but the axes make {shape}. {cure}.")
    return axes, values


def _with_steps(rows: ndarray) -> ndarray:
    """In an ascending list, an argument that is given twice in a row is a step, which takes the later value."""
    if rows.shape[1] == 2 and (np.diff(rows[:, 0]) >= 0).all():
        repeated = np.flatnonzero(np.diff(rows[:, 0]) == 0)
        rows[repeated, 0] = np.nextafter(rows[repeated, 0], -np.inf)
    return rows


def _digest(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").digest()
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror}. Check the path and its permissions.") from None


@lru_cache(maxsize=8)  # a sweep reads its case once for each run
def _from_file(
    name: str, path: Path, _contents: bytes, columns: tuple[str, ...], interpolation: str
) -> tuple[LookupTable, tuple[str, ...]]:
    rows, numbers, notes = read_numbers(path, columns, max_rows=_MOST_ROWS)
    function = LookupTable(name, *_as_grid(rows, numbers, "row"), interpolation)
    return function, tuple(f"{path.name}: {note}" for note in notes)


def _as_grid(rows: ndarray, numbers: ndarray, noun: str) -> tuple[list[ndarray], ndarray]:
    """The axes and the values, from rows of arguments and a value in any order. `numbers` name the rows."""
    axes = []
    for column in rows.T[:-1]:
        axis = np.unique(column)
        axes.append(axis[np.diff(axis, prepend=-np.inf) > _SAME_LINE * np.ptp(axis) * (rows.shape[1] > 2)])
    shape = tuple(map(len, axes))
    cure = "Give a value for each combination of the arguments; scattered points must be put on a grid first."
    if prod(shape) > 2 * len(rows):
        raise InputError(f"its {len(rows):,} {noun}s do not fill a grid of {' by '.join(map(str, shape))}. {cure}")
    indices = tuple(np.searchsorted(axis, column, side="right") - 1 for axis, column in zip(axes, rows.T, strict=False))
    values = np.full(shape, np.nan)
    values[indices] = rows[:, -1]
    for row in np.flatnonzero(values[indices] != rows[:, -1])[:1]:
        is_rival = np.all([index == index[row] for index in indices], axis=0) & (rows[:, -1] != rows[row, -1])
        first, second = sorted(numbers[[row, np.argmax(is_rival)]])
        place = ", ".join(f"{number:.10g}" for number in rows[row, :-1])
        raise InputError(f"{noun}s {first} and {second} give different values at {place}. Keep one of them.")
    for gap in np.argwhere(np.isnan(values))[:1]:
        place = ", ".join(f"{axis[index]:.10g}" for axis, index in zip(axes, gap, strict=True))
        raise InputError(f"has no value at {place}. {cure}")
    return axes, values
