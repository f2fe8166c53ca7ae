"""The table of sensor readings."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy import ndarray

from pfem.case.csv_table import CsvTable, TableRow, read_csv_table
from pfem.errors import InputError

MAX_SENSORS = 10_000
_NAME_HEADINGS = ("name", "sensor", "sensor name", "sensor id", "label", "tag", "id", "channel")


@dataclass(frozen=True, eq=False)
class SensorTable:
    """`rows` count from 1 at the top of the file, as a spreadsheet does."""

    rows: list[int]
    names: list[str]
    points: ndarray  # (sensors, as many of x, y, z as are needed or given)
    readings: ndarray
    noise: ndarray
    unused: list[str]  # the headings of the other columns
    notes: list[str]  # for the user: the rows that were skipped, and an encoding that was assumed
    times: ndarray | None = None  # in a case with [time]


def read_sensor_table(path: Path, dimension: int, noise: float | None, end: float | None = None) -> SensorTable:
    """`noise` stands in for a missing `std`. `end` is that of a run in time. Errors leave out the file's name."""
    required, optional = [*"xyz"[:dimension], "value"], [*"xyz"[dimension:], "std", *["time"] * (end is not None)]
    table = read_csv_table(path, required, optional, max_rows=MAX_SENSORS)
    if "std" not in table.columns and noise is None:
        raise InputError(
            "the noise of the readings is not given. Set measurements.noise to their standard deviation, "
            "or add a column 'std'."
        )
    if not table.rows:
        missing = f"there are no readings under the headings in row {table.headings.number}. Add a row for each sensor."
        raise InputError(" Note: ".join([missing, *table.notes]))
    axes = "xyz"[: 3 if "z" in table.columns else 2 if "y" in table.columns else 1]
    numbers = np.array(
        [
            [
                *(table.number(row, key) if key in table.columns else 0.0 for key in (*axes, "value")),
                _noise(table, row, noise),
            ]
            for row in table.rows
        ]
    )
    name_column = table.find_column(_NAME_HEADINGS)
    used = (name_column, *table.columns.values())
    return SensorTable(
        rows=[row.number for row in table.rows],
        names=[("" if name_column is None else row.cells[name_column]) or f"row {row.number}" for row in table.rows],
        points=numbers[:, :-2],
        readings=numbers[:, -2],
        noise=numbers[:, -1],
        unused=[text for column, text in enumerate(table.headings.cells) if text and column not in used],
        notes=[f"{path.name}: {note}" for note in table.notes],
        times=None if end is None else np.array([_time(table, row, end) for row in table.rows]),
    )


def _time(table: CsvTable, row: TableRow, end: float) -> float:
    if "time" not in table.columns:
        if table.find_column(("t",)) is not None:
            raise InputError("the column 't' would be left unused. Name it 'time' if it holds the readings' times.")
        return end
    time = table.number(row, "time")
    if not 0 <= time <= end * (1 + 1e-12):
        raise InputError(
            f"row {row.number}: time is {time:g}, outside the run, which is from 0 to {end:g}. Check its unit, or "
            "lengthen the run."
        )
    return min(time, end)


def _noise(table: CsvTable, row: TableRow, default: float | None) -> float:
    text = row.cells[table.columns["std"]] if "std" in table.columns else ""
    if not text and default is not None:
        return default
    std = table.number(row, "std", "Fill it in, or empty it and set measurements.noise")
    if std <= 0:
        raise InputError(
            f"row {row.number}: std is {text}, but must be positive. Give the reading's standard deviation."
        )
    return std
