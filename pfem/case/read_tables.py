"""`[tables]`: functions for expressions, from points in the case or from the columns of a file."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
from numpy import ndarray

from pfem.base.expressions.operations import FUNCTIONS
from pfem.base.expressions.python_values import ArrayValue
from pfem.base.expressions.syntax import NAME, RESERVED
from pfem.base.expressions.tables import LookupTable
from pfem.case.data_schema import TableSpec
from pfem.case.entry import Entry, Table
from pfem.case.grids import TableGrid, as_grid, with_steps
from pfem.case.table_files import FileContents, read_table_file, table_from_file
from pfem.errors import InputError


def read_tables(tables: Table) -> dict[str, TableSpec]:
    """Read the tables, and add each to the functions that expressions may call from now on."""
    # The files come first, since the earliest date in any of them is t = 0 in all.
    context = tables.context
    files = {name: _read_file(table) for name, table in tables.named_tables() if "file" in table}
    context.dates = context.dates.including(stamps for file in files.values() for stamps in file.timestamps)
    found = {}
    for name, table in tables.named_tables():
        if name in RESERVED or name.lower() in (*FUNCTIONS, "and", "or", "not"):
            table.fail(f"'{name}' already has a meaning in expressions. Choose another name.")
        if not NAME.fullmatch(name):
            table.fail("cannot be used in an expression. Use letters, digits and _, starting with a letter.")
        found[name] = spec = _read_table(name, table, files.get(name))
        assert spec.function is not None
        context.functions[name] = spec.function
    return found


def calls_table(text: object, tables: Table) -> bool:
    return isinstance(text, str) and any(name in tables for name in re.findall(rf"({NAME.pattern})\s*\(", text))


def _read_keys(table: Table) -> TableSpec:
    form = table.exactly_one("points", "file", "values")
    for partner, keys in (("file", ("columns", "missing", "decimal", "dates")), ("values", ("axes",))):
        if form != partner:
            table.refuse(*keys, because=f"it goes with `{partner}`, and this table has `{form}`")
    return table.read(TableSpec, points=None, axes=None, values=None)


def _read_file(table: Table) -> FileContents:
    spec = _read_keys(table)
    with _blaming(table, spec):
        return read_table_file(spec)


def _read_table(name: str, table: Table, contents: FileContents | None) -> TableSpec:
    spec, origin = _read_keys(table), table.context.dates.origin
    if contents is not None:
        with _blaming(table, spec):
            return table_from_file(name, spec, contents, origin)
    if "values" in table:
        grid = _read_grid(table)
    else:
        rows = _read_points(table["points"])
        with _blaming(table, spec):
            grid = as_grid(with_steps(rows), np.arange(len(rows)), "point")
    periods = grid.spans if spec.beyond == "repeat" else ()
    return replace(spec, function=LookupTable(name, grid.axes, grid.values, spec.interpolation, periods))


@contextmanager
def _blaming(table: Table, spec: TableSpec) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        table["file" if spec.file else "points"].fail(f"{spec.file.name}: {error}" if spec.file else str(error))


def _plain(value: object) -> object:
    if isinstance(value, list):
        return list(map(_plain, value))
    return value.values if isinstance(value, ArrayValue) else value


def _numbers(entry: Entry) -> ndarray | None:
    """Read it all at once, if it is a regular nest of plain, finite numbers."""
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


def _read_grid(table: Table) -> TableGrid:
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
    return TableGrid(axes, values)
