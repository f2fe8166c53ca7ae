"""A linear problem with constant matrices, reduced to a few modes that are each integrated exactly."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import factorial

import numpy as np
from numpy import ndarray

from pfem.base.expressions.signals import Channels, merged, nearest
from pfem.fem.quantities import QuantityOfInterest
from pfem.studies.transient.basis import Basis, Loads, Modes
from pfem.studies.transient.events import NEAREST, Events
from pfem.studies.transient.instants import projected
from pfem.studies.transient.operators import Operators
from pfem.studies.transient.probes import (
    Reader,
    Samples,
    Trajectory,
    is_affine,
    is_flow,
    kernels,
    point_rows,
    reader_of,
)
from pfem.studies.transient.timeline import Timeline

# Radau's rule of order 7, whose last point is the end of the piece.
_POINTS = np.array([0.08858795951270395, 0.4094668644407347, 0.7876594617608471, 1.0])
_WEIGHTS = np.linalg.solve(np.vander(_POINTS, increasing=True).T, 1 / np.arange(1, 5))
_PIECES_AT_ONCE = 2048  # of time, in one block
_NUMBERS_AT_ONCE = 2_000_000  # in the states that are formed together
_NEGLIGIBLE = 1e-11  # a power that is this small on every piece comes from rounding
_SERIES_BELOW = 2.0  # a smaller decay over a piece is integrated by a series
_SERIES_TERMS = 22  # enough for that series to reach rounding
_FINEST = 1e-10  # of the run: the shortest piece after a jump
_MOST_LANDINGS = 40  # rounds, each of which at least halves a piece that holds a break
_PAST = 1.04  # times the way to just before a break


def phi(decays: ndarray, count: int) -> list[ndarray]:
    """Return ∫ exp(-decay (1 - θ)) θᵏ dθ over [0, 1], for k below the count.

    >>> np.round(phi(np.array([0.0, 50.0]), 2), 4).tolist()
    [[1.0, 0.02], [0.5, 0.0196]]
    """
    is_small = decays < _SERIES_BELOW
    small, large = decays[is_small], decays[~is_small]
    found = [np.empty(decays.shape) for _ in range(count)]
    # Each recurrence runs in the direction in which it is stable.
    series = np.zeros(len(small))
    for k in range(count + _SERIES_TERMS, 0, -1):
        series = 1 / factorial(k) - small * series
        if k <= count:
            found[k - 1][is_small] = factorial(k - 1) * series
    term = -np.expm1(-large) / large
    for k in range(count):
        found[k][~is_small] = term
        term = (1 - (k + 1) * term) / large
    return found


class ReducedModel:
    """The first probes are the model's quantities, in their order."""

    def __init__(
        self, timeline: Timeline, channels: Channels, operators: Operators, probes: Sequence[QuantityOfInterest]
    ) -> None:
        self.timeline, self.channels, self.operators, self.probes = timeline, channels, operators, probes
        spec, system = timeline.spec, operators.system
        self._systems = [operators.system_at(time) for time in channels.places]
        forces, lifts = np.array([(one.load, one.dofs.offsets) for one in self._systems]).swapaxes(0, 1).copy()
        forces[1:] -= forces[0]
        lifts[1:] -= lifts[0]
        initial = None
        if not spec.period:
            initial = projected(system.problem, system.space) if spec.initial else operators.steady()
            lifts[0] += system.dofs.expand(system.dofs.unknowns_of(initial - lifts[0]))
        self._points = point_rows(probes, system.space)
        self.basis = Basis(operators, Loads(forces, lifts, initial), timeline.earliest, timeline.end)

    @cached_property
    def _readers(self) -> dict[int, Reader]:
        operators = self.operators
        return {
            index: reader_of(probe, operators.system, lambda time, _: operators.system_at(time))
            for index, probe in enumerate(self.probes)
            if not is_affine(probe, operators.system)
        }

    @cached_property
    def _events(self) -> Events:
        operators, followed = self.operators, [self.probes[index] for index in self.timeline.followed]
        return Events(operators.system, lambda time, _: operators.system_at(time), followed)

    def _landing(self, modes: Modes, edges: ndarray, y: ndarray, states: Callable[[ndarray], ndarray]) -> ndarray:
        """Add edges on both sides of each moment at which a quantity passes a break."""
        timeline, step = self.timeline, _NUMBERS_AT_ONCE // self.operators.space.size + 1
        for _ in range(_MOST_LANDINGS if self._events else 0):
            blocks = self._integrate(modes, edges, y, _POINTS[-1:])
            ends = np.vstack([np.hstack([block.y[0], block.a[0]]) for block in blocks])
            ends = np.vstack(
                [np.append(y, ends[0, len(y) :]) if self.basis.loads.initial is not None else ends[-1], ends]
            )
            parts = [slice(first, first + step + 1) for first in range(0, len(edges) - 1, step)]
            times = (edges - timeline.gap).clip(min=0)
            shares = np.concatenate([self._events.shares(times[part], states(ends[part])) for part in parts])
            pieces = np.flatnonzero((shares < 1) & (np.diff(edges) > _FINEST * timeline.end))
            if not len(pieces):
                break
            ways = np.array(
                [shares[pieces], np.minimum(_PAST * shares[pieces], (1 + shares[pieces]) / 2), 0.5 + 0 * pieces]
            )
            edges = merged(edges, (edges[pieces] + ways * np.diff(edges)[pieces]).ravel())
        return edges

    def _rows(self, size: int) -> "_Rows":
        operators, loads = self.operators, self.basis.loads
        vectors, system, count = self.basis.vectors[:size], operators.system, len(self.probes)
        of_state, of_rate = np.zeros((2, count, size + len(loads.lifts)))
        at_start, stored, gains = np.zeros(count), np.zeros(count), np.ones(count)
        initial = np.zeros(system.space.size) if loads.initial is None else loads.initial

        def reduced(weights: ndarray) -> ndarray:
            used = np.flatnonzero(weights)
            columns = used if 4 * len(used) < len(weights) else slice(None)
            return np.concatenate([vectors[:, columns] @ weights[columns], loads.lifts[:, columns] @ weights[columns]])

        points, rows = self._points
        nodes = np.unique(rows.indices)
        of_state[points] = rows[:, nodes] @ np.vstack([vectors[:, nodes], loads.lifts[:, nodes]]).T
        at_start[points], gains[points] = rows @ initial, abs(rows).sum(axis=1)
        for index in sorted(set(range(count)) - {*points, *self._readers}):
            probe = self.probes[index]
            functional = probe.linearise(system, initial)
            weights, constants = functional.weights, np.full(len(self._systems), functional.constant)
            if functional.lift is not None:
                weights = weights + operators.stiffness(functional.lift) - system.apply(functional.lift)
                heavy = operators.mass(functional.lift)
                of_rate[index], stored[index] = reduced(heavy), heavy @ initial
            if is_flow(probe):
                constants = np.array([self._flow_constant(probe, one) for one in range(len(self._systems))])
            of_state[index] = reduced(weights)
            of_state[index, size:] += constants - constants[0] * (np.arange(len(constants)) > 0)
            at_start[index], gains[index] = weights @ initial + functional.constant, np.abs(weights).sum()
        return _Rows(of_state, of_rate, at_start, stored, gains)

    def _flow_constant(self, flow: QuantityOfInterest, channel: int) -> float:
        system = self._systems[channel]
        system.apply = self.operators.system.apply  # type: ignore[method-assign]  # its matrix is the same
        return flow.linearise(system, system.dofs.offsets).constant

    def _edges(self, modes: Modes) -> ndarray:
        timeline = self.timeline
        edges = merged(timeline.exact_edges, timeline.marks)
        if not timeline.over_time:
            return edges
        finest = max(_FINEST * timeline.end, min(0.25 / modes.rates.max(initial=1e-300), 1e-3 * timeline.earliest))
        ages = finest * 2.0 ** np.arange(np.ceil(np.log2(timeline.end / finest)))
        graded, ends = timeline.jumps[:, None] + ages, np.append(timeline.jumps[1:], timeline.end)[:, None]
        return merged(edges, graded[graded < ends[: len(graded)]])

    def _integrate(self, modes: Modes, edges: ndarray, y: ndarray, points: ndarray) -> Iterator["_Block"]:
        """Yield the pieces in blocks, each seen at these shares of its length, of which the last is 1."""
        for first in range(0, len(edges) - 1, _PIECES_AT_ONCE):
            ends = edges[first : first + _PIECES_AT_ONCE + 1]
            widths, powers = np.diff(ends), self.channels.powers(ends)
            count = 1 + int(np.flatnonzero(np.abs(powers).max(axis=(0, 1)) > _NEGLIGIBLE).max())
            forcing = np.einsum("mc,cpk->kpm", modes.drives, powers[..., :count], optimize=True)
            lengths, kinds = np.unique(widths, return_inverse=True)
            decays, gains = np.empty((2, len(points), len(widths), len(y)))
            for row, point in enumerate(points):
                exponents = point * lengths[:, None] * modes.rates
                decays[row], gains[row] = np.exp(-exponents)[kinds], 0
                for k, integral in enumerate(phi(exponents, count)):
                    gains[row] += (integral * (lengths * point ** (k + 1))[:, None])[kinds] * forcing[k]
            starts = np.empty((len(widths), len(y)))
            for piece, (decay, gain) in enumerate(zip(decays[-1], gains[-1], strict=True)):
                starts[piece], y = y, decay * y + gain
            table = np.vander(points, count, increasing=True)
            a = np.einsum("cpk,qk->qpc", powers[..., :count], table)
            slopes = np.einsum("cpk,qk->qpc", powers[..., 1:count] * np.arange(1, count), table[:, :-1])
            yield _Block(first, ends, decays * starts + gains, a, slopes / widths[:, None])

    def trajectory(self, size: int, halvings: int = 0) -> Trajectory:
        """Return the run on the first so many vectors. `halvings` refines the rule for integrals and peaks."""
        timeline, basis, modes, rows = self.timeline, self.basis, self.basis.modes(size), self._rows(size)
        edges, initial, y = self._edges(modes), basis.loads.initial, modes.start
        vectors, lifts = basis.vectors[:size], basis.loads.lifts
        # From [y, a] to the multiples of the vectors and the lifts.
        mixing = np.block(
            [[modes.shapes, -modes.shapes @ modes.held], [np.zeros(modes.held.T.shape), np.eye(len(lifts))]]
        )
        of_state, of_rate = rows.of_state @ mixing, rows.of_rate @ mixing

        def states(coordinates: ndarray) -> ndarray:
            multiples = coordinates @ mixing.T
            return multiples[..., :size] @ vectors + multiples[..., size:] @ lifts

        def read(times: ndarray, coordinates: ndarray, rates: ndarray, probes: Sequence[int]) -> ndarray:
            values = coordinates @ of_state[probes].T + rates @ of_rate[probes].T
            readers = [(column, self._readers[one]) for column, one in enumerate(probes) if one in self._readers]
            step = _NUMBERS_AT_ONCE // lifts.shape[1] + 1
            for part in (slice(start, start + step) for start in range(0, len(times) * bool(readers), step)):
                full = states(coordinates[part])
                for column, reader in readers:
                    values[part, column] = reader(times[part] - timeline.gap, full)
            return values

        if initial is None:
            *_, last = self._integrate(modes, edges, 0 * y, _POINTS[-1:])
            y = last.y[-1, -1] / -np.expm1(-modes.rates * timeline.end)
        followed, edges = list(timeline.followed), self._landing(modes, edges, y, states)
        for _ in range(halvings if followed else 0):
            edges = merged(edges, (edges[1:] + edges[:-1]) / 2)
        points, every = _POINTS if followed else _POINTS[-1:], list(range(len(self.probes)))
        readings, kept = np.empty((len(timeline.marks), len(every))), dict[int, ndarray]()
        marked, sampled = nearest(edges, timeline.marks) - 1, [(np.empty(0), np.empty((0, len(followed))))]
        sums = np.zeros((2, len(mixing) + len(followed)), dtype=complex)
        for block in self._integrate(modes, edges, y, points):
            coordinates = np.concatenate([block.y, block.a], axis=2)
            rates = np.concatenate([block.a @ modes.drives.T - modes.rates * block.y, block.slopes], axis=2)
            marks = block.holding(marked)
            pieces = marked[marks] - block.first
            readings[marks] = read(timeline.marks[marks], coordinates[-1, pieces], rates[-1, pieces], every)
            kept |= {
                m: coordinates[-1, p].copy() for m, p in zip(marks.tolist(), pieces, strict=True) if m in timeline.kept
            }
            if followed:
                widths = np.diff(block.ends)[:, None]
                times = (block.ends[1:, None] - widths * (1 - points)).ravel()
                flat = [array.swapaxes(0, 1).reshape(len(times), -1) for array in (coordinates, rates)]
                sampled.append((times, read(times, flat[0], flat[1], followed)))
                sums += (kernels(times, timeline.end) * (widths * _WEIGHTS).ravel()) @ np.hstack(
                    [flat[0], sampled[-1][1]]
                )
        if initial is None:
            readings[0], kept[0] = readings[-1], coordinates[-1, -1]
        else:
            readings[0] = rows.at_start
            for index, reader in self._readers.items():
                readings[0, index] = reader(np.zeros(1), initial[None])[0]
        # An affine quantity needs no quadrature, which would miss the impulse in a flow where a value jumps.
        totals = _integrals(modes, sums[:, : len(mixing)], coordinates[-1, -1, :size] - y, timeline.end)
        stored = of_rate @ coordinates[-1, -1] - rows.stored if initial is not None else np.zeros(len(every))
        exact = totals @ of_state.T + [stored, -2j * np.pi / timeline.end * (of_rate @ totals[1])]
        is_read = [index in self._readers for index in followed]
        times, values = map(np.concatenate, zip(*sampled, strict=True))
        samples = Samples(times, values, np.where(is_read, sums[:, len(mixing) :], exact[:, followed]))
        last_rate = rates[-1, -1].copy()

        def state(mark: int) -> ndarray:
            return initial if mark == 0 and initial is not None else states(kept[mark])

        largest = max(np.abs(state(mark)).max() for mark in (0, len(readings) - 1))
        noise = basis.noise(size) * largest
        mass = self.operators.mass
        return Trajectory(
            readings,
            samples,
            state,
            lambda: mass(states(last_rate)),
            noise,
            rows.gains,
            basis.solves,
            NEAREST * bool(self._events),
            vectors,
        )


def _integrals(modes: Modes, sums: ndarray, change: ndarray, end: float) -> ndarray:
    """Integrate [y, a] against the kernels, from their `sums` by quadrature and the `change` in y over the run.

    The sums are exact for a and for slow modes, and the equations give the rest. The second row needs a period.
    """
    size, totals = len(change), sums.copy()
    driven = sums[:, size:] @ modes.drives.T
    totals[0, :size] = np.where(modes.rates * end > 1, (driven[0] - change) / modes.rates, sums[0, :size])
    totals[1, :size] = driven[1] / (modes.rates - 2j * np.pi / end)
    return totals


@dataclass(frozen=True, eq=False)
class _Rows:
    """For each affine probe, its weights on the vectors and the lifts, and on their rates of change."""

    of_state: ndarray
    of_rate: ndarray
    at_start: ndarray
    stored: ndarray  # the weights of the rate, on the initial state
    gains: ndarray


@dataclass(frozen=True, eq=False)
class _Block:
    first: int
    ends: ndarray
    y: ndarray  # (points, pieces, modes)
    a: ndarray  # (points, pieces, channels)
    slopes: ndarray  # of a

    def holding(self, pieces: ndarray) -> ndarray:
        """Return the places in a sorted list of the pieces that are in this block."""
        return np.arange(*np.searchsorted(pieces, [self.first, self.first + len(self.ends) - 1]))
