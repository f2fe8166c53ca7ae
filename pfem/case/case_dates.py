"""The instant t = 0, from which the dates and clock times in all the files of a case are counted."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import timedelta
from typing import NamedTuple

import numpy as np
from numpy import ndarray

from pfem.case.written_times import DAY, EPOCH, SECOND, Timestamps
from pfem.errors import InputError

_GIVE_OFFSET = "Give the start with its offset from UTC, as in 2024-01-31T06:00:00+01:00."


class Origin(NamedTuple):
    local: int  # what the clock showed, as in `Timestamps`
    offset: int  # of that clock from UTC
    has_date: bool
    dates_matter: bool  # false if all is counted within one file

    def seconds(self, stamps: Timestamps) -> ndarray:
        if stamps.doubt and self.dates_matter:
            raise InputError(stamps.doubt)
        if not stamps.has_dates:
            return (stamps.local - (self.local % DAY if self.has_date else self.local)) / SECOND
        return (stamps.universal - (self.local if stamps.offsets is None else self.local - self.offset)) / SECOND

    def note(self, stamps: Timestamps) -> str:
        instant = EPOCH + timedelta(microseconds=self.local)
        shown = instant if stamps.has_dates and not stamps.doubt else instant.time()
        return f"its times are read as seconds from {shown}."


@dataclass(frozen=True)
class CaseDates:
    start: Timestamps | None = None  # time.start
    logs: tuple[Timestamps, ...] = ()

    def including(self, logs: Iterable[Timestamps]) -> "CaseDates":
        return CaseDates(self.start, (*self.logs, *logs))

    @property
    def origin(self) -> Origin | None:
        """The start, or else the earliest time in the files. None if they have no dates or clock times."""
        start, dated = self.start, [log for log in self.logs if log.has_dates]
        if not dated:
            clocks = [int(log.local.min()) for log in ([start] if start else self.logs)]
            return Origin(min(clocks), 0, bool(start and start.has_dates), False) if self.logs else None
        if start and start.offsets is not None:
            return Origin(int(start.local[0]), int(start.offsets[0]), True, True)
        if len({log.offsets is None for log in dated}) > 1:
            raise InputError(
                f"time.start: one file gives its time zone and another does not. {_GIVE_OFFSET} Times without a "
                "zone are then taken to be in that one."
            )
        first = min(dated, key=lambda log: log.universal.min())
        local = int(first.local[first.universal.argmin()])
        if start:
            local = int(start.local[0]) + (0 if start.has_dates else local - local % DAY)
        offsets = {_offset_near(log, local) for log in (dated if start else [first])}
        if len(offsets) > 1:
            raise InputError(f"time.start: has no time zone, and the files differ in theirs. {_GIVE_OFFSET}")
        is_alone = all(np.array_equal(log.local, first.local) and log.doubt for log in dated)
        return Origin(local, offsets.pop(), True, bool(start and start.has_dates) or not is_alone)


def _offset_near(log: Timestamps, local: int) -> int:
    return 0 if log.offsets is None else int(log.offsets[np.abs(log.local - local).argmin()])
