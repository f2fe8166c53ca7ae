"""From the file of a table to its function: a raster or columns, with their gaps, steps and period."""

import hashlib
from dataclasses import dataclass, replace
from functools import lru_cache
from math import ceil

import numpy as np
from numpy import ndarray

from pfem.base.expressions.tables import LookupTable, Span
from pfem.case.case_dates import Origin
from pfem.case.csv_table import as_text, read_bytes
from pfem.case.data_schema import TableSpec
from pfem.case.grids import TableGrid, as_grid, with_steps
from pfem.case.long_table import Columns, read_columns
from pfem.case.no_data import find_no_data, is_among
from pfem.case.rasters import TIFF_SIGNATURES, Raster, is_esri_ascii, read_esri_ascii, read_geotiff
from pfem.case.written_times import DAY, SECOND, Timestamps
from pfem.errors import InputError

_MAX_BYTES = 1_000_000_000
_KEPT_FILES = 8  # a sweep reads its case once for each run
_HOURS_A_DAY = 24
_SECONDS_A_DAY = DAY // SECOND
_SECONDS_A_YEAR = 365 * _SECONDS_A_DAY


@dataclass(frozen=True, eq=False)
class FileContents:
    data: Raster | Columns
    notes: list[str]

    @property
    def timestamps(self) -> list[Timestamps]:
        arguments = self.data.arguments if isinstance(self.data, Columns) else ()
        return [argument for argument in arguments if isinstance(argument, Timestamps)]


def read_table_file(spec: TableSpec) -> FileContents:
    assert spec.file is not None
    return _read(spec, hashlib.sha256(read_bytes(spec.file, _MAX_BYTES)).digest())


@lru_cache(maxsize=_KEPT_FILES)
def _read(spec: TableSpec, _digest: bytes) -> FileContents:
    assert spec.file is not None
    data = read_bytes(spec.file, _MAX_BYTES)
    if data.startswith(TIFF_SIGNATURES):
        return FileContents(read_geotiff(data), [])
    text, notes = as_text(data)
    if is_esri_ascii(text):
        return FileContents(read_esri_ascii(text), [])
    if not spec.columns:
        raise InputError('is no ESRI ASCII grid or GeoTIFF, so it needs its headings. Add `columns = ["x", "K"]`.')
    columns = read_columns(text, spec)
    return FileContents(columns, columns.notes + notes)


@lru_cache(maxsize=_KEPT_FILES)
def table_from_file(name: str, spec: TableSpec, contents: FileContents, origin: Origin | None) -> TableSpec:
    """Return the keys of a table, with its function, its spans and its notes."""
    assert spec.file is not None
    data, notes, markers = contents.data, list(contents.notes), spec.missing or ()
    if isinstance(data, Raster):
        grid, spans = TableGrid(data.grid.axes, _with_gaps(data.grid.values, spec, None, notes)), data.spans
        markers = (*markers, data.no_data) if data.no_data is not None else markers
    else:
        grid = _grid_of(data, spec, origin, notes)
        if spec.beyond == "repeat" and len(grid.axes) == 1:
            grid = _closed_cycle(grid, is_daily=any(not stamps.has_dates for stamps in contents.timestamps))
            spans = grid.spans
            notes.append(f"it repeats with a period of {spans[0].high - spans[0].low:.10g}.")
        else:
            spans = grid.spans_of_cells if spec.interpolation == "nearest" else grid.spans
    why_undefined = ""
    if np.isnan(grid.values).any():
        shown = "".join(f" ({marker:g})" for marker in markers)
        why_undefined = (
            f"The table '{name}' has gaps, where {spec.file.name} has no data{shown}. "
            "If the model lies over one, fill in the missing values."
        )
    periods: tuple[Span, ...] = spans if spec.beyond == "repeat" else ()
    function = LookupTable(name, grid.axes, grid.values, spec.interpolation, periods, why_undefined)
    return replace(spec, function=function, spans=spans, notes=tuple(f"{spec.file.name}: {note}" for note in notes))


def _with_gaps(values: ndarray, spec: TableSpec, rows: ndarray | None, notes: list[str]) -> ndarray:
    """Return the values with nan for those that are `missing`."""
    values = np.where(is_among(values, spec.missing or ()), np.nan, values)
    if np.isnan(values).all():
        raise InputError("all its values are missing. Give a file with data.")
    for suspect in find_no_data(values)[:1]:
        value, place = f"{values.flat[suspect]:.8g}", "a cell" if rows is None else f"row {rows[suspect]}"
        found = f"{place} has {value}, which usually stands for no data."
        if spec.missing is None:
            raise InputError(f"{found} Set `missing = {value}` to make it a gap, or `missing = []` if it is a value.")
        notes += [f"{found} It is used as a value, since `missing` does not list it."] * bool(spec.missing)
    return values


def _grid_of(columns: Columns, spec: TableSpec, origin: Origin | None, notes: list[str]) -> TableGrid:
    arguments = []
    for argument in columns.arguments:
        if isinstance(argument, Timestamps):
            assert origin is not None
            notes.append(origin.note(argument))
            argument = origin.seconds(argument)
        arguments.append(argument)
    rows, numbers = np.column_stack([*arguments, _with_gaps(columns.values, spec, columns.rows, notes)]), columns.rows
    if len(arguments) > 1:
        return as_grid(rows, numbers, "row")

    if (is_gap := np.isnan(rows[:, 1])).any():
        notes.append(f"missing values are bridged: {is_gap.sum():,} in all, the first in row {numbers[is_gap][0]}.")
        rows, numbers = rows[~is_gap], numbers[~is_gap]
    if rows[0, 0] > rows[-1, 0]:  # some loggers write the newest row first
        rows, numbers = rows[::-1], numbers[::-1]
    stepped = rows if _is_in_pairs(rows) else with_steps(rows)
    if (steps := numbers[stepped[:, 0] != rows[:, 0]]).size:
        notes.append(f"arguments that are given twice make steps: {steps.size:,} in all, the first in row {steps[0]}.")
    return as_grid(stepped, numbers, "row")


def _is_in_pairs(rows: ndarray) -> bool:
    """Return whether all times come twice, as for two sensors or after rounding, and make no staircase."""
    is_repeat, rises = np.diff(rows[:, 0]) == 0, np.diff(rows[:, 1])
    return bool(is_repeat.sum() > 1 and is_repeat[::2].all() and rises[~is_repeat].any())


def _closed_cycle(series: TableGrid, is_daily: bool) -> TableGrid:
    """Return a log of whole days or of a year may lack the midnight that ends it, which has the first value again."""
    (axis,), values = series
    span = np.ptp(axis)
    period = _SECONDS_A_DAY * ceil(span / _SECONDS_A_DAY) if is_daily else span
    if len(axis) > 2:
        step = np.median(np.diff(axis))
        day = _HOURS_A_DAY if step <= 1 else _SECONDS_A_DAY
        days = (span + step) / day
        period = day * round(days) if step < day and np.isclose(days, round(days), rtol=1e-9) else period
        period = _SECONDS_A_YEAR if span < _SECONDS_A_YEAR <= span + np.diff(axis).max() else period
    return TableGrid([np.append(axis, axis[0] + period)], np.append(values, values[0])) if period > span else series
