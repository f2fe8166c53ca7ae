"""The grid of a table, and how rows of arguments and a value fill it."""

from math import prod
from typing import NamedTuple

import numpy as np
from numpy import ndarray

from pfem.base.expressions.tables import Span
from pfem.errors import InputError

_SAME_LINE = 1e-9  # of an axis's span: coordinates of a grid that differ by less were rounded differently


class TableGrid(NamedTuple):
    axes: list[ndarray]  # each ascends
    values: ndarray  # nan in a gap

    @property
    def spans(self) -> tuple[Span, ...]:
        """The span of each axis, from the first point to the last."""
        return tuple(Span(float(axis[0]), float(axis[-1])) for axis in self.axes)

    @property
    def spans_of_cells(self) -> tuple[Span, ...]:
        """The same if each point is the centre of a cell."""
        return tuple(
            Span(float(axis[0] - np.ptp(axis[:2]) / 2), float(axis[-1] + np.ptp(axis[-2:]) / 2)) for axis in self.axes
        )


def with_steps(rows: ndarray) -> ndarray:
    """Make a step, which takes the later value, of each argument that an ascending list gives twice in a row."""
    if rows.shape[1] == 2 and (np.diff(rows[:, 0]) >= 0).all():
        places, values = rows.T
        last_there = np.searchsorted(places, places, side="right") - 1
        return np.c_[np.where(values != values[last_there], np.nextafter(places, -np.inf), places), values]
    return rows


def as_grid(rows: ndarray, numbers: ndarray, noun: str) -> TableGrid:
    """Return the axes and the values, from rows of arguments and a value in any order. `numbers` name the rows."""
    axes = []
    for column in rows.T[:-1]:
        axis = np.unique(column)
        axes.append(axis[np.diff(axis, prepend=-np.inf) > _SAME_LINE * np.ptp(axis) * (rows.shape[1] > 2)])
    shape = tuple(map(len, axes))
    cure = "Give a value for each combination of the arguments; scattered points must be put on a grid first."
    if prod(shape) > 2 * len(rows):
        raise InputError(f"its {len(rows):,} {noun}s do not fill a grid of {' by '.join(map(str, shape))}. {cure}")
    indices = tuple(np.searchsorted(axis, column, side="right") - 1 for axis, column in zip(axes, rows.T, strict=False))
    values = np.full(shape, np.inf)
    values[indices] = rows[:, -1]
    is_gap = np.isnan(values[indices]) & np.isnan(rows[:, -1])
    for row in np.flatnonzero((values[indices] != rows[:, -1]) & ~is_gap)[:1]:
        is_rival = np.all([index == index[row] for index in indices], axis=0) & (rows[:, -1] != rows[row, -1])
        is_rival[row] = False
        first, second = sorted(numbers[[row, np.argmax(is_rival)]])
        place = ", ".join(f"{number:.10g}" for number in rows[row, :-1])
        raise InputError(f"{noun}s {first} and {second} give different values at {place}. Keep one of them.")
    for gap in np.argwhere(np.isinf(values))[:1]:
        place = ", ".join(f"{axis[index]:.10g}" for axis, index in zip(axes, gap, strict=True))
        raise InputError(f"has no value at {place}. {cure}")
    return TableGrid(axes, values)
