"""Dates and clock times as loggers and spreadsheets write them. One order of day and month must fit a whole column."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import NamedTuple, NoReturn

import numpy as np
from numpy import ndarray

from pfem.case.csv_table import CsvTable, quoted
from pfem.case.headings import Heading
from pfem.case.written_numbers import is_number
from pfem.errors import InputError

SECOND = 1_000_000  # times are whole microseconds, so that their differences are exact
DAY = 86_400 * SECOND
EPOCH = datetime(1970, 1, 1)
_FORMATS = {
    "year-first": ("%y %m %d",),
    "day-first": ("%d %m %Y", "%d %m %y"),
    "month-first": ("%m %d %Y", "%m %d %y"),
}
_IN_ANY_ORDER = ("%Y %m %d", "%d %b %Y", "%b %d %Y", "%Y %b %d", "%d %b %y", "%b %d %y", "%Y %m", "%b %Y")
DATE_ORDERS = tuple(_FORMATS)
_LONGEST_MONTH = 31 * DAY
_FARTHEST_ZONE = 14  # hours from UTC

_CLOCK = re.compile(
    r"(?<![\d:])(\d{1,3}):([0-5]\d)(?::([0-5]\d(?:[.,]\d+)?|60))?(?![.,:]?\d)"
    r"(?:\s*([AaPp])\.?\s?[Mm]\b\.?)?(?:\s*([A-Z]{1,5})\b)?(?:\s*([-+]\d\d?)(?::?(\d\d))?(?!\d))?"
)
_COMPACT_CLOCK = re.compile(r"T(\d\d)(\d\d)(\d\d)")
_COMPACT_DATE = re.compile(r"^((?:19|20)\d\d)(0\d|1[0-2])([0-3]\d)$")
_FILLER = re.compile(r"t|at|st|nd|rd|th|mon|tue|wed|thu|fri|sat|sun")
_HALF_OF_DAY = re.compile(r"[ap]\.?m\.?", re.IGNORECASE)
_DURATION = re.compile(r"elapsed|duration|run ?time|relative")


@dataclass(frozen=True, eq=False)
class Timestamps:
    local: ndarray  # what the clock showed, from the epoch or else from the first midnight
    offsets: ndarray | None  # of that clock from UTC, where the file says
    has_dates: bool
    doubt: str = ""  # a refusal for the case that the date matters, if all rows have one date that is ambiguous

    @property
    def universal(self) -> ndarray:
        return self.local if self.offsets is None else self.local - self.offsets


class _Stamp(NamedTuple):
    date: str
    clock: int
    zone: int | str  # an offset from UTC, or a name that gives none


def is_timestamp(cell: str) -> bool:
    return not is_number(cell) and bool(_CLOCK.search(_with_colons(cell)) or _readings(cell))


def timestamp_columns(table: CsvTable, column: int) -> list[int]:
    """Return the columns that give the time: this one, and any that has its date or its clock. Numbers have none."""
    headings, first = table.headings.cells, table.rows[0].cells
    if not is_timestamp(first[column]):
        return []
    if re.search(r"(?<![h:])(mm?|min):s", headings[column], re.IGNORECASE):
        raise InputError(f"the column '{headings[column]}' has minutes and seconds. Give seconds, or hh:mm:ss.")
    parts = {place: _stamp(cell) for place, cell in enumerate(first[: len(headings)]) if is_timestamp(cell)}
    clocks = [place for place, part in parts.items() if part and not part.date]
    dates = [place for place in parts if not _CLOCK.search(_with_colons(first[place]))]
    dates += [place for place in range(len(headings)) if _COMPACT_DATE.fullmatch(first[place])]
    found = [column]
    if column in clocks and dates and not _DURATION.search(headings[column].lower()):
        found.insert(0, min(dates, key=lambda place: abs(place - column + 0.5)))
    elif column in dates and clocks:
        nearest = min(clocks, key=lambda place: abs(place - column - 0.5))
        # A daily record may have a clock time that is not its own, such as that of the sunrise.
        if Heading.of(headings[nearest]).folded == "time" or len(set(table.cells(column))) < len(table.rows):
            found.append(nearest)
    return found + [at for at in range(len(headings))[found[-1] + 1 :][:1] if _HALF_OF_DAY.fullmatch(first[at])]


def read_timestamps(
    cells: Sequence[str], rows: Sequence[int] | ndarray, order: str | None, places: ndarray | None = None
) -> Timestamps:
    """Read the cells of these `rows` of the file. Rows with equal `places` (rows, any) are one sensor's log."""

    def refuse(index: int, problem: str) -> NoReturn:
        raise InputError(f"row {rows[index]}: the time is {quoted(cells[index])}, {problem}")

    stamps = []
    for index, cell in enumerate(cells):
        if (stamp := _stamp(cell)) is None:
            refuse(index, "which is no date or clock time. Write it as in 2024-01-31 18:00:00.")
        stamps.append(stamp)
        if bool(stamp.date) != bool(stamps[0].date):
            refuse(index, f"but in row {rows[0]} it is {quoted(cells[0])}. Give every row a date, or none.")
        if stamp.zone != stamps[0].zone and str in (type(stamp.zone), type(stamps[0].zone)):
            refuse(index, f"but in row {rows[0]} it is {quoted(cells[0])}. Give every row an offset such as +01:00.")
    dates, clocks, zones = zip(*stamps, strict=True)
    local, offsets = np.array(clocks), None if isinstance(zones[0], str) else np.array(zones)
    if not dates[0]:
        return Timestamps(
            _past_midnights(local if offsets is None else local - offsets + offsets[0], places), None, False
        )

    days = {date: _readings(date) for date in dict.fromkeys(dates)}
    orders = [order] if order else list(DATE_ORDERS)
    for date, readings in days.items():
        if not (orders := [one for one in orders if one in readings]):
            refuse(
                dates.index(date), f"which is no {order or 'usual'} date like the others. Write it as in 2024-01-31."
            )
    if "day-first" in orders and "." in dates[0]:
        orders = ["day-first"]  # no country writes dots and the month first
    # Orders that agree on every date are one.
    orders = list({tuple(day[one] for day in days.values()): one for one in orders}.values())
    options = [local + np.array([days[date][one] for date in dates]) for one in orders]
    if len(unbroken := list(filter(_is_unbroken, options))) == 1 or len(options) == 1:
        return Timestamps((unbroken or options)[0], offsets, True)
    date = next(date for date, day in days.items() if day[orders[0]] != day[orders[1]])
    cures = " or ".join(f'`dates = "{one}"`' for one in orders)
    doubt = f"row {rows[dates.index(date)]}: the date {quoted(date)} is ambiguous. Set {cures}."
    if len(days) > 1:
        raise InputError(doubt)
    return Timestamps(options[0], offsets, True, doubt)


def _with_colons(cell: str) -> str:
    return cell if ":" in cell else _COMPACT_CLOCK.sub(r"T\1:\2:\3", cell)


def _stamp(cell: str) -> _Stamp | None:
    """Parse a cell, without checking its date yet."""
    cell = _with_colons(cell).removeprefix("'")
    if not (found := _CLOCK.search(cell)):
        return _Stamp(cell.strip(), 0, "") if cell.strip() else None
    hours, minutes, seconds, half, name, zone_hours, zone_minutes = found.groups("")
    date, hour = f"{cell[: found.start()].removesuffix('T')} {cell[found.end() :]}".strip(), int(hours)
    # Only a time since the start passes 24 hours, and 45:10 may be of minutes.
    if hour > (12 if half else 24) and (half or date or not seconds):
        return None
    if half:
        hour = hour % 12 + 12 * (half in "Pp")
    clock = round((3600 * hour + 60 * int(minutes) + float(seconds.replace(",", ".") or 0)) * SECOND)
    if not zone_hours:
        return _Stamp(date, clock, 0 if name in ("Z", "UTC", "GMT") else name)
    offset = (3600 * int(zone_hours) + 60 * int(zone_hours[0] + (zone_minutes or "0"))) * SECOND
    return _Stamp(date, clock, offset) if abs(int(zone_hours)) <= _FARTHEST_ZONE else None


def _readings(date: str) -> dict[str, int]:
    """Return the start of the day under each order that fits."""
    words = re.findall(r"\d+|[^\W\d_]+|[^-/.,:_\s]", _COMPACT_DATE.sub(r"\1-\2-\3", date).lower())
    words = [word if word.isdigit() else word[:3] for word in words]
    text = " ".join(word for word in words if not _FILLER.fullmatch(word))
    for form in _IN_ANY_ORDER:
        if (day := _day(text, form)) is not None:
            return dict.fromkeys(DATE_ORDERS, day)
    return {order: day for order, forms in _FORMATS.items() for form in forms if (day := _day(text, form)) is not None}


def _day(text: str, form: str) -> int | None:
    try:
        return (datetime.strptime(text, form) - EPOCH) // timedelta(microseconds=1)
    except ValueError:
        return None


def _is_unbroken(times: ndarray) -> bool:
    """Return whether a log never skips a day. Daily rows show it only over more than a month."""
    longest = np.diff(np.sort(times)).max(initial=0)
    return bool(longest < DAY or (longest == DAY and np.ptp(times) > _LONGEST_MONTH))


def _past_midnights(clocks: ndarray, places: ndarray | None) -> ndarray:
    """Count clock times from the first midnight. In one log, a fall of half a day or more begins the next day."""
    labels = np.zeros(len(clocks)) if places is None else np.unique(places, axis=0, return_inverse=True)[1]
    by_place, times, starts = np.argsort(labels, kind="stable"), clocks.copy(), []
    for log in np.split(by_place, np.flatnonzero(np.diff(labels[by_place])) + 1):
        for rows in (log, log[::-1]):  # some loggers write the newest row first
            times[rows] = clocks[rows] + DAY * np.cumsum(np.diff(clocks[rows], prepend=0) <= -DAY // 2)
            if (np.diff(times[rows]) >= 0).all():
                starts.append(times[rows[0]])
                break
        else:
            raise InputError("its clock times are out of order, so their days are not known. Sort them, or add dates.")
    if np.ptp(starts) >= DAY // 2:
        raise InputError("its places begin at clock times so far apart that the day of each is not known. Add dates.")
    return times
