"""Tables of values on a grid, as functions of one to three arguments."""

from collections.abc import Sequence
from functools import reduce
from itertools import product
from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray
from numpy.typing import ArrayLike

from pfem.base.expressions.functions import Function
from pfem.base.expressions.intervals import Interval
from pfem.base.in_memory import digest_of
from pfem.base.parallel.cached import cached_property

INTERPOLATIONS = ("linear", "nearest", "previous")
_MOST_LINES = {1: 128, 2: 128, 3: 16}  # by dimension; cutting a mesh along more lines takes over a few seconds
_MOST_PIECES = {1: 1100, 2: 1100, 3: 64}  # and so does cutting it into more pieces
_STRAIGHT = 1e-12  # of the largest value: a point that lies this near its neighbours' line makes no kink
_EVEN = 1e-3  # of a step: lines this near to an even spacing are found by a division
_ON_EDGE = 1e-6  # of a step: a place this near to the edge of a gap is outside it


class Span(NamedTuple):
    low: float
    high: float


class LookupTable(Function):
    """A table that is constant beyond its ends. Two neighbouring floats in a linear one make a jump.

    A value of nan is a gap. The table is nan in the cell around that point, and is interpolated without it elsewhere.

    >>> k = LookupTable("k", [[0, 200]], [1.5, 0.7])
    >>> k(np.array([-5, 100, 300])).tolist()
    [1.5, 1.1, 0.7]
    """

    def __init__(
        self,
        name: str,
        axes: Sequence[ArrayLike],
        values: ArrayLike,
        interpolation: str = "linear",
        periods: Sequence[Span] = (),
        why_undefined: str = "",
    ) -> None:
        """`axes` ascend, and `values` has an axis for each. Expressions wrap each argument into its `periods`."""
        self.name, self.interpolation, self.periods = name, interpolation, tuple(periods)
        self.why_undefined = why_undefined
        self.axes = tuple(np.array(axis, dtype=float) for axis in axes)
        self.given = np.array(values, dtype=float, order="C")
        self.identity = digest_of((interpolation, self.periods), [*self.axes, self.given])
        gaps = np.isnan(self.given)
        self._gaps = gaps if gaps.any() and not gaps.all() else None
        self.values = self.given if self._gaps is None else _filled(self.given, gaps)
        self._blocks: dict[tuple[int, ...], tuple[ndarray, ndarray]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return LookupTable, (self.name, self.axes, self.given, self.interpolation, self.periods, self.why_undefined)

    @property
    def is_stepped(self) -> bool:
        return self.interpolation != "linear"

    @cached_property
    def _lines(self) -> list[ndarray]:
        """Along each axis, where one piece ends and the next begins."""
        if self.interpolation == "nearest":
            return self._midpoints
        return [axis[1:] if self.is_stepped else axis[1:-1] for axis in self.axes]

    @cached_property
    def _midpoints(self) -> list[ndarray]:
        return [(axis[:-1] + axis[1:]) / 2 for axis in self.axes]

    @cached_property
    def _spacings(self) -> list[float | None]:
        def spacing(lines: ndarray) -> float | None:
            even, step = np.linspace(lines[0], lines[-1], len(lines), retstep=True)
            return float(step) if np.abs(lines - even).max() < _EVEN * step else None

        return [spacing(lines) if len(lines) > 1 else None for lines in self._lines]

    def _piece(self, axis: int, at: Any) -> ndarray:
        """Return how many lines lie at or before each place."""
        lines, step = self._lines[axis], self._spacings[axis]
        if step is None:
            return np.searchsorted(lines, at, side="right")
        nearest = np.fmin(np.fmax((at - lines[0]) / step + 0.5, 0), len(lines) - 1).astype(np.intp)
        return nearest + (at >= lines.take(nearest))

    def __call__(self, *arguments: Any) -> Any:
        places = [np.asarray(argument, dtype=float) for argument in arguments]
        found = self._interpolate(places)
        if self._gaps is None:
            return found
        sides = []
        for axis, lines, at in zip(self.axes, self._gap_lines, places, strict=True):
            slack = _ON_EDGE * np.ptp(axis) / len(axis)
            sides.append((np.searchsorted(lines, at - slack), np.searchsorted(lines, at + slack)))
        return np.where(reduce(np.logical_and, (self._gaps[index] for index in product(*sides))), np.nan, found)

    @property
    def _gap_lines(self) -> list[ndarray]:
        """Along each axis, where a gap can begin or end."""
        return self._lines if self.is_stepped else self._midpoints

    def _interpolate(self, places: list[ndarray]) -> Any:
        if len(places) == 1 and not self.is_stepped and len(self.values) > 1:
            return np.interp(places[0], self.axes[0], self.values)  # several times sooner than the general way
        strides = [stride // self.values.itemsize for stride in self.values.strides]
        pieces = [self._piece(axis, at) for axis, at in enumerate(places)]
        first, flat = sum(piece * stride for piece, stride in zip(pieces, strides, strict=True)), self.values.ravel()
        if self.is_stepped:
            return np.where(reduce(np.logical_or, map(np.isnan, places)), np.nan, flat.take(first))
        shares = [
            (stride, (at.clip(axis[0], axis[-1]) - axis.take(piece)) / np.diff(axis).take(piece))
            for axis, at, piece, stride in zip(self.axes, places, pieces, strides, strict=True)
            if len(axis) > 1
        ]

        def blend(offset: int, depth: int) -> Any:
            if depth == len(shares):
                return flat[offset:].take(first)
            stride, share = shares[depth]
            start, end = blend(offset, depth + 1), blend(offset + stride, depth + 1)
            return np.where(share == 1, end, start + share * (end - start))

        return blend(0, 0)

    @cached_property
    def breaks(self) -> list[ndarray]:
        """For each argument, its values at which the table jumps, has a kink or meets a gap."""
        found = []
        for index, axis in enumerate(self.axes):
            rises = _rises(self.values, index)
            if self.is_stepped:
                found.append(self._lines[index][rises.any(axis=1)])
                continue
            rises, steps = np.pad(rises, ((1, 1), (0, 0))), np.pad(np.diff(axis), 1, constant_values=1)[:, None]
            before, after = steps[:-1], steps[1:]
            bends = np.abs(rises[1:] * before - rises[:-1] * after).max(axis=1) / (before + after)[:, 0]
            is_break = bends > _STRAIGHT * np.abs(self.values).max()
            is_jump = _is_jump(axis)
            is_break[:-1] &= ~is_jump
            is_break[1:] |= is_jump
            found.append(axis[is_break])
        return found if self._gaps is None else list(map(np.union1d, found, self._gap_edges))

    @cached_property
    def _gap_edges(self) -> list[ndarray]:
        assert self._gaps is not None
        return [lines[_rises(self._gaps, index).any(axis=1)] for index, lines in enumerate(self._gap_lines)]

    @cached_property
    def jumps(self) -> list[ndarray]:
        """The breaks at which it is not continuous."""
        return self.breaks if self.is_stepped else [axis[1:][_is_jump(axis)] for axis in self.axes]

    def has_fine_detail(self, in_space: list[bool], dimension: int) -> bool:
        counts = [len(lines) for lines, varies in zip(self.breaks, in_space, strict=True) if varies and len(lines)]
        return bool(counts) and (
            sum(counts) > _MOST_LINES[dimension] or prod(n + 1 for n in counts) > _MOST_PIECES[dimension]
        )

    def enclose(self, arguments: list[Interval], as_sampled: bool) -> Interval | None:
        if as_sampled and (self.is_stepped or self.has_fine_detail([np.ndim(one.low) > 0 for one in arguments], 1)):
            return None
        ends = np.broadcast_arrays(*(np.asarray(end, dtype=float) for one in arguments for end in (one.low, one.high)))
        shape, lows, highs = ends[0].shape, [end.ravel() for end in ends[::2]], [end.ravel() for end in ends[1::2]]
        low, high = self._stepped_range(lows, highs) if self.is_stepped else self._linear_range(lows, highs)

        def meets(lines: list[ndarray], side: Any) -> ndarray:
            crossings = (
                np.searchsorted(line, end, side=side) > np.searchsorted(line, start, side="right")
                for line, start, end in zip(lines, lows, highs, strict=True)
            )
            return reduce(np.logical_or, crossings).reshape(shape)

        low, high = low.reshape(shape), high.reshape(shape)
        steep = False if self.is_stepped else meets(self.breaks, "left") & (low < high)
        jumps = meets(self.jumps, "right") & (low < high)
        if self._gaps is not None:  # the mesh is then cut around a gap, which its integration points cannot miss
            jumps |= meets(self._gap_edges, "right")
        return Interval(low, high, jumps=jumps, steep=steep)

    def _stepped_range(self, lows: list[ndarray], highs: list[ndarray]) -> tuple[ndarray, ndarray]:
        first, last = (np.array([self._piece(axis, at) for axis, at in enumerate(ends)]) for ends in (lows, highs))
        return self._range_of_entries(first, last)

    def _linear_range(self, lows: list[ndarray], highs: list[ndarray]) -> tuple[ndarray, ndarray]:
        """Return bounds that are exact for a box with at most one point along each axis, and so shrink with it."""
        first = np.array([np.searchsorted(axis, at, side="right") for axis, at in zip(self.axes, lows, strict=True)])
        last = np.array([np.searchsorted(axis, at) for axis, at in zip(self.axes, highs, strict=True)])
        is_small, limits = (last - first <= 1).all(axis=0), np.array(self.values.shape)[:, None] - 1
        low, high = np.empty((2, first.shape[1]))
        low[~is_small], high[~is_small] = self._range_of_entries(
            (first[:, ~is_small] - 1).clip(0, limits), last[:, ~is_small].clip(0, limits)
        )
        stations = [
            (
                start[is_small],
                axis.take(inner[is_small], mode="clip").clip(start[is_small], end[is_small]),
                end[is_small],
            )
            for axis, inner, start, end in zip(self.axes, first, lows, highs, strict=True)
        ]
        values = np.array([self._interpolate(list(corner)) for corner in product(*stations)])
        low[is_small], high[is_small] = values.min(axis=0), values.max(axis=0)
        return low, high

    def _range_of_entries(self, first: ndarray, last: ndarray) -> tuple[ndarray, ndarray]:
        """Bound the entries between two indices (axes, boxes), from at most three blocks along each axis."""
        levels = np.ceil(np.log2(np.maximum(last - first, 2))).astype(int) - 1
        kinds = np.ravel_multi_index(tuple(levels), (64,) * len(levels))
        low, high = np.empty((2, len(kinds)))
        for kind in np.unique(kinds):
            chosen = np.flatnonzero(kinds == kind)
            level = levels[:, chosen[:1]]
            least, most = self._block_ranges(tuple(level[:, 0].tolist()))
            start, end = first[:, chosen] >> level, last[:, chosen] >> level
            blocks = list(product(*zip(start, (start + end) // 2, end, strict=True)))
            low[chosen] = reduce(np.minimum, (least[block] for block in blocks))
            high[chosen] = reduce(np.maximum, (most[block] for block in blocks))
        return low, high

    def _block_ranges(self, levels: tuple[int, ...]) -> tuple[ndarray, ndarray]:
        """Return the least and the greatest entry in blocks of 2**level along each axis."""
        if not any(levels):
            return self.values, self.values
        if levels not in self._blocks:
            axis = int(np.argmax(levels))
            least, most = self._block_ranges((*levels[:axis], levels[axis] - 1, *levels[axis + 1 :]))
            even = np.arange(0, least.shape[axis], 2)
            self._blocks[levels] = (
                np.minimum(least.take(even, axis), least.take(even + 1, axis, mode="clip")),
                np.maximum(most.take(even, axis), most.take(even + 1, axis, mode="clip")),
            )
        return self._blocks[levels]


def _filled(values: ndarray, gaps: ndarray) -> ndarray:
    """Give each gap the nearest value, so that the table can be interpolated up to the gap's edge."""
    from scipy.ndimage import distance_transform_edt  # slow to import

    return values[tuple(distance_transform_edt(gaps, return_distances=False, return_indices=True))]


def _rises(values: ndarray, axis: int) -> ndarray:
    """Return the steps along one axis, with a row for each."""
    return np.diff(np.moveaxis(values, axis, 0).reshape(values.shape[axis], -1), axis=0)


def _is_jump(axis: ndarray) -> ndarray:
    return np.nextafter(axis[:-1], np.inf) == axis[1:]
