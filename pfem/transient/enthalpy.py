"""The integral of a capacity over u, which a step conserves however narrow its peaks are."""

import numpy as np
from numpy import ndarray
from scipy.interpolate import PPoly

from pfem.transient.signals import DEGREE, Channels, Signals

_ACCURACY = 1e-10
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
        edges = self._signals.pieces(edges, _ACCURACY)
        self.channels = Channels(self._signals, edges)
        powers = self.channels.powers(edges) / np.diff(edges)[:, None] ** np.arange(DEGREE + 1)
        self._integrals = PPoly(powers.T[::-1], edges).antiderivative()
        self._integrals.c[-1] -= self._integrals(self._origin)

    def reach(self, values: ndarray) -> None:
        """Make the table hold these values. That may change the `channels`."""
        low, high = values.min(), values.max()
        if low < self._low or high > self._high:
            self._cover(min(low, self._low), max(high, self._high))

    def __call__(self, u: ndarray) -> ndarray:
        """(*u.shape, channels)"""
        return self._integrals(u)
