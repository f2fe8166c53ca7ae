"""The highest value of a quantity over time, from samples of it."""

from typing import NamedTuple

import numpy as np
from numpy import ndarray

_CANDIDATES = 12  # local peaks, one of which may be the highest
_STENCIL = 5  # samples, through which a polynomial finds a peak between them
_EVEN = 0.02  # of an interval: samples that are closer lie at a break, which no polynomial follows
_APART = 1e-3  # of an interval: the least distance over which a slope is more than noise
_SUSTAINED = 0.5  # of a slope, which a curve keeps further from its peak, but a jump does not


class Peak(NamedTuple):
    height: float
    time: float
    doubt: float = 0.0  # about how far the samples may leave the height open


def peak(times: ndarray, values: ndarray, breaks: ndarray, jumps: ndarray) -> Peak:
    """Return the highest value, between the samples too. A sample at a break is the limit from before it.

    >>> times = np.linspace(0, 3, 30)
    >>> np.round(peak(times, np.sin(times), np.array([0, 3]), np.empty(0))[:2], 6).tolist()
    [1.0, 1.570796]
    """
    gap = 1e-11 * breaks[-1]
    spans, best = np.searchsorted(breaks, times - gap), Peak(float(values.max()), float(times[values.argmax()]))
    is_top = (values >= np.roll(values, 1)) & (values >= np.roll(values, -1))
    is_top[[0, -1]] = True
    tops, reach = np.flatnonzero(is_top), best.height
    for top in tops[np.argsort(-values[tops], kind="stable")[:_CANDIDATES]]:
        for left in range(max(top - 1, 0), min(top + 1, len(times) - 1)):
            span = spans[left + 1]
            first, last = np.searchsorted(spans, [span, span + 1])
            if first and not np.isin(breaks[span - 1], jumps) and abs(times[first - 1] - breaks[span - 1]) <= gap:
                first -= 1
            start = int(np.clip(top - _STENCIL // 2, first, max(last - _STENCIL, first)))
            used = slice(start, min(start + _STENCIL, last))
            width = times[left + 1] - times[left]
            if left < first or width <= gap:
                continue
            if (np.diff(times[used]) < _EVEN * width).any():
                reach = max(reach, _under_tangents(times, values, left))
                continue
            at = (times[used] - times[left]) / width
            curve = np.polynomial.Polynomial(
                np.linalg.solve(np.vander(at, increasing=True), values[used] - values[top])
            )
            for place in curve.deriv().roots().real.clip(0, 1):
                doubt = abs(curve.coef[-1] * np.sort(np.abs(at - place))[:-1].prod()) * (len(at) == _STENCIL)
                best = max(best, Peak(float(curve(place) + values[top]), float(times[left] + place * width), doubt))
    return best._replace(doubt=max(best.doubt, (reach - best.height) / 2))


def _under_tangents(times: ndarray, values: ndarray, left: int) -> float:
    """Return the most that a concave curve can reach after one sample, by its slopes before that and after the next."""
    (start, end), (first, last) = times[left : left + 2], values[left : left + 2]
    width = end - start
    before, after = np.searchsorted(times, [start - _APART * width, end + _APART * width]) - [1, 0]
    if before < 0 or after == len(times):
        return -np.inf
    rise = (first - values[before]) / (start - times[before]) * width
    fall = (last - values[after]) / (times[after] - end) * width
    if rise <= 0 or fall <= 0:
        return -np.inf
    crossing = float(first + rise * (last + fall - first) / (rise + fall))
    if max(_slope(times, values, before - 1) / rise, -_slope(times, values, after) / fall) * width > _SUSTAINED:
        return crossing
    # Between two jumps the slopes mean nothing, so the change across the interval bounds what they add.
    return float(min(crossing, max(first, last) + abs(last - first)))


def _slope(times: ndarray, values: ndarray, left: int) -> float:
    """Return that from one sample to the next, or zero if there are no two such times."""
    if not 0 <= left < len(times) - 1 or times[left] == times[left + 1]:
        return 0.0
    return float((values[left + 1] - values[left]) / (times[left + 1] - times[left]))
