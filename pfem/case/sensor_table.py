"""The table of sensor readings."""

import re
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from numpy import ndarray

from pfem.base.expressions.tables import Span
from pfem.case.case_dates import CaseDates
from pfem.case.csv_table import MAX_BYTES, CsvTable, TableRow, as_text, read_bytes
from pfem.case.entry import Table
from pfem.case.headings import Heading, match_headings
from pfem.case.no_data import find_no_data
from pfem.case.schema import Measurements
from pfem.case.time_schema import read_start
from pfem.case.written_numbers import is_number
from pfem.case.written_times import Timestamps, is_timestamp, read_timestamps, timestamp_columns
from pfem.errors import InputError

MAX_SENSORS = 10_000
_NAME_HEADINGS = ("name", "sensor", "sensor name", "sensor id", "label", "tag", "id", "channel")
_SERIAL_YEARS = Span(36_526, 54_789)  # 2000 to 2050, in the days that a spreadsheet counts
_LONGEST_SERIAL_LOG = 1000  # days
_DAYS_A_WEEK = 7
_TIME_WORD = re.compile(r"time|\b(dates?|elapsed|epoch|zeit|temps|tiempo|tijd|(sec|second|minute|hour|hr|day)s?)\b")
_TIME_UNIT = re.compile(r"m?s|secs?|seconds?|mins?|minutes?|h|hrs?|hours?|d|days?")


@dataclass(frozen=True, eq=False)
class SensorTable:
    """The readings. `rows` count from 1 at the top of the file, as a spreadsheet does."""

    rows: list[int]
    names: list[str]
    points: ndarray  # (sensors, as many of x, y, z as are needed or given)
    readings: ndarray
    noise: ndarray
    unused: list[str]  # the headings of the other columns
    notes: list[str]  # for the user: the rows that were skipped, and an encoding that was assumed
    source_key: str
    times: ndarray | None = None  # in a case with [time]

    def refuse_no_data(self, is_used: ndarray) -> None:
        """Refuse a value such as -9999, unless the fit has left it out as that of a faulty sensor."""
        for index in find_no_data(self.readings):
            if is_used[index]:
                raise InputError(
                    f"{self.source_key}: row {self.rows[index]}: value is {self.readings[index]:.8g}, which usually "
                    "stands for no data. Delete the row."
                )


def read_case_dates(root: Table) -> CaseDates:
    """Return the start of a case and the dates of its sensors, which are needed before any table is made."""
    time, measurements = root.section("time"), root.section("measurements")
    dates = CaseDates(read_start(time["start"]) if "start" in time else None)
    if "time" not in root:
        measurements.section("columns").refuse("time", because="needs a [time] table, and this case is steady")
    elif ("file" in measurements or "data" in measurements) and root.context.has_files:
        spec = measurements.read(Measurements, noise=None, discrepancy=None, quantities=None)
        with suppress(InputError):  # a fault is reported when the whole table is read
            file = _SensorFile(spec, 1, has_time=True)
            return dates.including(filter(None, [file.timestamps()]))
    return dates


def read_sensor_table(spec: Measurements, dimension: int, end: float | None = None) -> SensorTable:
    """Read the sensors' file. `end` is that of a run in time. Errors leave out the file's name."""
    file = _SensorFile(spec, dimension, has_time=end is not None)
    table = file.table
    if not file.has("std") and spec.noise is None:
        raise InputError(
            "the noise of the readings is not given. Set measurements.noise to their standard deviation, "
            "or add a column 'std'."
        )
    points, readings = file.points(), file.numbers("value")
    noise, name_column = np.array([file.noise(row) for row in table.rows]), file.name_column()
    used = {name_column, *table.columns.values(), *file.time_columns}
    unused = [column for column, text in enumerate(table.headings.cells) if text and column not in used]
    times = None if end is None else file.times(end, unused)
    return SensorTable(
        rows=[row.number for row in table.rows],
        names=[("" if name_column is None else row.cells[name_column]) or f"row {row.number}" for row in table.rows],
        points=points,
        readings=readings,
        noise=noise,
        unused=[table.headings.cells[column] for column in unused],
        notes=[f"{spec.file_name or spec.source_key}: {note}" for note in file.notes],
        source_key=spec.source_key,
        times=times,
    )


def _are_serial_dates(times: ndarray, heading: str) -> bool:
    """Return whether they count days. As seconds, they would all lie within minutes, half a day into the run."""
    if not _SERIAL_YEARS.low <= times.min() <= times.max() <= _SERIAL_YEARS.high:
        return False
    is_daily = (times % 1).any() or (np.diff(np.unique(times)) <= _DAYS_A_WEEK).any()
    return "date" in heading.lower() or bool(is_daily and np.ptp(times) <= _LONGEST_SERIAL_LOG)


class _SensorFile:
    """A sensor table whose columns go by their usual names, whatever their headings."""

    def __init__(self, spec: Measurements, dimension: int, has_time: bool) -> None:
        keys, named = ["x", "y", "z", "value", "std", *["time"] * has_time], vars(spec.columns)
        # A usual heading that the case gives to another column no longer has its usual meaning.
        self._headings = {key: named[key] or key for key in keys if named[key] or key not in named.values()}
        needed = [*"xyz"[:dimension], "value", *(key for key in keys if named[key])]
        required = list(dict.fromkeys(self._headings.get(key, "") for key in needed))
        if "" in required or len(set(self._headings.values())) < len(self._headings):
            raise InputError("two of its columns would have one heading. Give each its own in measurements.columns.")
        text, notes = as_text(read_bytes(spec.file, MAX_BYTES)) if spec.file else (getattr(spec.data, "text", ""), [])
        optional = [heading for heading in self._headings.values() if heading not in required]
        self._spec, self.table = (
            spec,
            CsvTable(text, required, optional, spec.decimal if spec.file else ".", MAX_SENSORS),
        )
        self.table.add_rows(text)
        self.notes = self.table.notes + notes
        if not self.table.rows:
            missing = f"there are no readings under the headings in row {self.table.headings.number}."
            raise InputError(" Note: ".join([f"{missing} Add a row for each sensor.", *self.notes]))
        self.time_columns = timestamp_columns(self.table, self._column("time")) if self.has("time") else []

    def has(self, key: str) -> bool:
        return self._headings.get(key) in self.table.columns

    def _column(self, key: str) -> int:
        return self.table.columns[self._headings[key]]

    def numbers(self, key: str) -> ndarray:
        return np.array([self.table.number(row, self._headings[key]) for row in self.table.rows])

    def points(self) -> ndarray:
        axes = "xyz"[: 3 if self.has("z") else 2 if self.has("y") else 1]
        zeros = np.zeros(len(self.table.rows))
        return np.column_stack([self.numbers(axis) if self.has(axis) else zeros for axis in axes])

    def name_column(self) -> int | None:
        named = self._spec.columns.name
        found = match_headings([named] if named else _NAME_HEADINGS, self.table.headings.cells)
        if named and not found:
            raise InputError(f"has no column '{named}'. Correct measurements.columns.name.")
        return next((found[name][0] for name in (named, *_NAME_HEADINGS) if name in found), None)

    def noise(self, row: TableRow) -> float:
        text = row.cells[self._column("std")] if self.has("std") else ""
        if not text and self._spec.noise is not None:
            return self._spec.noise
        std = self.table.number(row, self._headings["std"], "Fill it in, or empty it and set measurements.noise")
        if std <= 0:
            raise InputError(
                f"row {row.number}: std is {text}, but must be positive. Give the reading's standard deviation."
            )
        return std

    def timestamps(self) -> Timestamps | None:
        if not self.time_columns:
            return None
        cells = [" ".join(row.cells[column] for column in self.time_columns) for row in self.table.rows]
        return read_timestamps(cells, [row.number for row in self.table.rows], self._spec.dates, self.points())

    def times(self, end: float, unused: list[int]) -> ndarray:
        if not self.has("time"):
            for heading in (self.table.headings.cells[column] for column in self._like_times(unused)):
                raise InputError(
                    f"the column '{heading}' seems to hold times, but would be left unused. Set measurements.columns = "
                    f'{{ time = "{heading}" }}, or delete the column if all readings are from the end of the run.'
                )
            return np.full(len(self.table.rows), end)
        if stamps := self.timestamps():
            assert self._spec.origin is not None
            times = self._spec.origin.seconds(stamps)
            self.notes.append(self._spec.origin.note(stamps))
        else:
            times = self.numbers("time")
            if _are_serial_dates(times, self.table.headings.cells[self._column("time")]):
                raise InputError(
                    f"row {self.table.rows[0].number}: time is {times[0]:.10g}, which seems to be a spreadsheet's "
                    "count of days. Format the column as dates or as hh:mm:ss, and save it again."
                )
        for index in np.flatnonzero((times < 0) | (times > end * (1 + 1e-12))):
            raise InputError(
                f"row {self.table.rows[index].number}: time is {times[index]:g}, outside the run, which is from 0 to "
                f"{end:g}. Check {'time.start' if stamps else 'its unit'}, or lengthen the run."
            )
        return np.minimum(times, end)

    def _like_times(self, columns: list[int]) -> list[int]:
        """Return the columns with the heading or cells of a time, then those that change between one place's rows."""
        logs: dict[bytes, list[list[str]]] = {}
        for point, row in zip(self.points(), self.table.rows, strict=True):
            logs.setdefault(point.tobytes(), []).append(row.cells)
        named, changing = [], []
        for column in columns:
            heading, first = Heading.of(self.table.headings.cells[column]), self.table.rows[0].cells[column]
            is_t = re.match(r"t(\b|_)", heading.bare) and not heading.brackets
            has_unit = any(map(_TIME_UNIT.fullmatch, heading.brackets))
            if is_t or _TIME_WORD.search(heading.folded) or has_unit or is_timestamp(first):
                named.append(column)
            elif is_number(first) and any(len({cells[column] for cells in log}) > 1 for log in logs.values()):
                changing.append(column)
        return named + changing
