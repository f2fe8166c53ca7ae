"""`[time]`, and what it allows and forbids in the rest of a case."""

from dataclasses import dataclass
from difflib import get_close_matches
from math import ceil, log10
from unicodedata import normalize

import numpy as np

from pfem.base.expressions.syntax import TIME, Expression
from pfem.case.entry import Entry, Table, key
from pfem.case.written_times import Timestamps, read_timestamps
from pfem.errors import InputError

MAX_OUTPUTS = 1_000_000  # times at which the quantities are reported
MAX_FIELDS = 1000  # times at which the field is kept
OVER_TIME = ("min", "max", "integral", "average", "amplitude", "lag")
_OUTPUTS = 100  # evenly spaced, if the case names none
_FIELDS = 20  # the most that are kept if the case names none
_PER_DECADE = 5  # times in a decade, if the case names no count
_SAME = 1e-12  # of the run: a time this near to its end is the end


def read_initial(entry: Entry) -> Expression | None:
    is_steady = str(entry.value).strip().lower() == "steady" and entry.value not in entry.scope.parameters
    try:
        return None if is_steady else entry.expression()
    except InputError:
        if get_close_matches(normalize("NFKC", str(entry.value)).lower(), ["steady", "steady state"]):
            entry.expected('an expression, or just "steady"')
        raise


def read_start(entry: Entry) -> Timestamps:
    try:
        return read_timestamps([entry.text()], [1], "year-first")
    except InputError:
        entry.expected("a date and a time, such as 2024-01-31T06:00:00, or a time of day, such as 06:00:00")


@dataclass(frozen=True)
class TimeSpec:
    """The `[time]` table. `end` is the period if there is one, and `initial` is None for a steady or periodic start."""

    end: float = key(Entry.positive, 0.0)
    period: float | None = key(Entry.positive)
    start: str | None = key(Entry.text)
    initial: Expression | None = key(read_initial)
    outputs: tuple[float, ...] = key(Entry.point, ())
    fields: tuple[float, ...] = key(Entry.point, ())  # the end is always one of them


def declare_time(root: Table, parameters: dict) -> None:
    """Make the time a parameter that is 0 until a solver sets it, so that the data are checked at the start."""
    if "time" in root:
        if TIME in root.section("parameters"):
            root.section("parameters")[TIME].fail("'t' is the time in a case with [time]. Choose another name.")
        parameters[TIME], root.context.has_time = Expression("0", "time"), True


def read_time(root: Table) -> TimeSpec | None:
    quantities = [table for _, table in root.section("quantities").named_tables()]
    if "time" not in root:
        for table in quantities:
            table.refuse("time", "over_time", because="needs a [time] table, and this case is steady")
        return None
    table = root.section("time")
    is_periodic = table.exactly_one("end", "period") == "period"
    if is_periodic:
        table.refuse("initial", because="a state that repeats has no start")
    elif "initial" not in table:
        table.fail('has no `initial`. Give the value at t = 0, or "steady" for the steady state under the data then.')
    end = table["period" if is_periodic else "end"].positive()
    outputs = _read_times(table["outputs"], end, MAX_OUTPUTS) if "outputs" in table else _even(end, _OUTPUTS)
    fields = outputs if len(outputs) <= _FIELDS else _even(end, _FIELDS)
    if isinstance(table.value.get("outputs"), dict):
        fields = outputs[:: ceil(len(outputs) / (_FIELDS - 1))] if len(outputs) > _FIELDS else outputs
    fields = _read_times(table["fields"], end, MAX_FIELDS) if "fields" in table else fields
    for quantity in quantities:
        _check_quantity(quantity, end, is_periodic)
    _check_pairings(root)
    return table.read(TimeSpec, end=end, outputs=outputs, fields=tuple(sorted({*fields, end})))


def _even(end: float, count: int) -> tuple[float, ...]:
    """Return evenly spaced times, rounded so that the third tenth of 1 is 0.3."""
    return (*(float(f"{time:.14g}") for time in end * np.arange(1, count) / count), end)


def _by_decades(table: Table, end: float, most: int) -> tuple[float, ...]:
    """Space times evenly in their logarithm, from the first to the end of the run."""
    table.refuse(*sorted(table.value.keys() - {"from", "per_decade"}), because="is neither `from` nor `per_decade`")
    per_decade = table["per_decade"].integer(1, 1000) if "per_decade" in table else _PER_DECADE
    first = table["from"].positive() and _read_instant(table["from"], end)
    count = ceil(per_decade * (log10(end) - log10(first)) - 1e-6)
    if count >= most:
        table.fail(f"gives {count + 1:,} times, and the limit is {most:,}. Lower per_decade, or start later.")
    # Four digits make times that can be typed, and still tell a thousand in a decade apart.
    times = (float(f"{10 ** (log10(first) + step / per_decade):.4g}") for step in range(1, count))
    return tuple(sorted({first, *(time for time in times if time < end), end}))


def _read_times(entry: Entry, end: float, most: int) -> tuple[float, ...]:
    if isinstance(entry.value, dict):
        return _by_decades(entry.table(), end, most)
    if not isinstance(entry.value, list):
        return _even(end, entry.integer(1, most))
    return tuple(
        sorted({_read_instant(item, end) for item in entry.items(f"a count, or 1 to {most:,} times", 1, most)})
    )


def _read_instant(entry: Entry, end: float) -> float:
    time = entry.number()
    if not 0 <= time <= end * (1 + _SAME):
        entry.expected(f"a time from 0 to the end of the run, {end:g}")
    return end if time >= end * (1 - _SAME) else time


def _check_quantity(table: Table, end: float, is_periodic: bool) -> None:
    if "formula" in table:
        table.refuse("time", "over_time", because="a formula takes each quantity at the time that it names")
        if TIME in table.scope.depends_on(table["formula"].unchecked_expression()):
            table["formula"].fail("cannot use the time. Use `of` in a quantity, or write the time as a number.")
    given = table.at_most_one("time", "over_time")
    if given == "time":
        _read_instant(table["time"], end)
    if given == "over_time" and table["over_time"].choice(OVER_TIME) in ("amplitude", "lag") and not is_periodic:
        table["over_time"].fail("is that of a repeating state. Give [time] a `period` in place of `end` and `initial`.")


def _check_pairings(root: Table) -> None:
    if "period" in root.section("time"):
        root.refuse("matrices", because="a matrix in time is the response to a step, and a state that repeats has none")
    root.section("equation").refuse("average", because="with [time], the initial state fixes the level")
    check_still(root)


def check_still(root: Table) -> None:
    """Refuse a group that moves in time, among those of the case or of one field."""
    for group in ("regions", "boundaries"):
        for _, table in root.section(group).named_tables():
            if "where" in table and TIME in table.scope.depends_on(table["where"].expression()):
                table["where"].fail("cannot move in time. Put the condition in the datum, as in `where(x < t, 1, 0)`.")
