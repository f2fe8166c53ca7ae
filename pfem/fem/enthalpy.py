"""The integral of a capacity over u, which a step conserves however narrow its peaks are."""

from collections.abc import Callable

import numpy as np
from numpy import ndarray

from pfem.base.expressions import Expression, Scope
from pfem.base.expressions.signals import Channels, Signals
from pfem.base.expressions.syntax import SOLUTION, Call
from pfem.errors import InputError

_ACCURACY = 1e-10
_NEGLIGIBLE = 1e-14  # of a piece's own polynomial: a power that is this small on every piece comes from rounding
_WIDENING = 2.0  # a state that leaves the table widens it by this many times its range, at both ends


class Enthalpy:
    """The capacity is Σ aⱼ(u) cⱼ(x), as `Channels` splits it. This has each aⱼ and its integral from `origin`."""

    def __init__(self, scope: Scope, capacity: Expression, low: float, high: float) -> None:
        """The last two are about the range of u."""
        # Its size keeps the enthalpy rising where an iterate strays.
        size = Expression.of_steps((*capacity.steps, Call("abs", 1)), capacity.key)
        self._signals = Signals(scope, [capacity if scope.varies(capacity) else size], SOLUTION, np.zeros((3, 1)))
        if self._signals.factors is None:
            raise InputError(
                f"{capacity.key}: mixes u and the place inside one function, so its enthalpy is not known. Write it "
                "as a sum of products of each alone, or give each region a formula of its own."
            )
        self._origin = (low + high) / 2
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
        """Evaluate the `table` (powers, channels, pieces), or sums of its channels, as (..., *u.shape)."""
        pieces = self._edges[1:-1].searchsorted(u, side="right")
        offsets, (*lower, total) = u - self._edges.take(pieces), table.take(pieces, axis=-1)
        for coefficient in reversed(lower):
            total *= offsets
            total += coefficient
        return total


class EnthalpyAtPoints:
    """The enthalpy at the points of a quadrature. `capacity` gives the capacity there for one value of u."""

    def __init__(self, enthalpy: Enthalpy, capacity: Callable[[float], ndarray]) -> None:
        self._enthalpy, self._capacity, self._source = enthalpy, capacity, np.empty(0)

    def __call__(self, u: ndarray) -> ndarray:
        enthalpy = self._enthalpy
        enthalpy.reach(u)
        if self._source is not enthalpy.table:
            self._read_table()
        found = enthalpy(u, self._table)
        return found if self._in_space is None else np.einsum("c...,c...->...", found, self._in_space)

    def _read_table(self) -> None:
        self._source = self._enthalpy.table
        shapes = [np.atleast_2d(self._capacity(place)) for place in self._enthalpy.channels.places]
        steps = np.nan_to_num(np.stack(np.broadcast_arrays(*shapes)), posinf=0, neginf=0)
        is_uniform = steps[0].size == 1
        steps = np.abs(steps) if is_uniform else steps
        steps[1:] -= steps[:1]
        self._table = steps.ravel() @ self._source if is_uniform else self._source
        self._in_space = None if is_uniform else steps
