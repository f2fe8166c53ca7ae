"""The integral of a capacity over u, which a step conserves however narrow its peaks are."""

import numpy as np
from numpy import ndarray

from pfem.transient.signals import Channels, Signals

_ACCURACY = 1e-10
_NEGLIGIBLE = 1e-14  # of a piece's own polynomial: a power that is this small on every piece comes from rounding
_WIDENING = 2.0  # a state that leaves the table widens it by this many times its range, at both ends


class Enthalpy:
    """The capacity is Σ aⱼ(u) cⱼ(x), as `Channels` splits it. This has each aⱼ and its integral from `origin`."""

    def __init__(self, signals: Signals, low: float, high: float) -> None:
        self._signals, self._origin = signals, (low + high) / 2
        self._cover(low, high)

    def _cover(self, low: float, high: float) -> None:
        margin = _WIDENING * max(high - low, 1e-3 * abs(high), 1e-3 * abs(low)) or 1.0
        self._low, self._high = low - margin, high + margin
        edges = np.concatenate([[self._low], self._signals.breaks(self._low, self._high), [self._high]])
        self._edges = edges = self._signals.pieces(edges, _ACCURACY)
        self.channels, widths = Channels(self._signals, edges), np.diff(edges)
        powers = self.channels.powers(edges).transpose(2, 0, 1)
        is_used = (np.abs(powers) > _NEGLIGIBLE * np.abs(powers).max(axis=(0, 1))).any(axis=(1, 2))
        orders = np.arange(1, np.flatnonzero(is_used).max() + 2)[:, None, None]
        rises = powers[: len(orders)] / orders
        totals = rises.sum(axis=0) * widths
        self.table = np.concatenate([[totals.cumsum(axis=1) - totals], rises / widths ** (orders - 1)])
        self.table[0] -= self(np.array([self._origin]), self.table)

    def reach(self, values: ndarray) -> None:
        """Make the table hold these values. That may change it and the `channels`."""
        low, high = values.min(), values.max()
        if low < self._low or high > self._high:
            self._cover(min(low, self._low), max(high, self._high))

    def __call__(self, u: ndarray, table: ndarray) -> ndarray:
        """(..., *u.shape), from the `table` (powers, channels, pieces) or from sums of its channels."""
        pieces = self._edges[1:-1].searchsorted(u, side="right")
        offsets, (*lower, total) = u - self._edges.take(pieces), table.take(pieces, axis=-1)
        for coefficient in reversed(lower):
            total *= offsets
            total += coefficient
        return total
