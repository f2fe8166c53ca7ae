"""Once through a run by steps: choosing their lengths, and keeping what is asked for."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy import ndarray

from pfem.base import tuning
from pfem.base.expressions.signals import merged, nearest
from pfem.errors import InputError, NoSolution
from pfem.fem.operator import Balance
from pfem.fem.space import Space
from pfem.studies.transient.events import NEAREST, Events
from pfem.studies.transient.probe_reader import ProbeReader
from pfem.studies.transient.probes import Samples, Trajectory, kernels
from pfem.studies.transient.stages import GAMMA, WEIGHTS, NotConverged, Stage, StageSolver
from pfem.studies.transient.timeline import Timeline

# Of the range of u, for the embedded formula in one step. The true error is ten to a hundred times less.
ACCURACY = 3e-4
_ITERATION_SHARE = 2e-4  # of that, for what an implicit solve may leave
_FIRST_STEP = 3e-4  # of the time to the next stop, for the step of first order after a jump
_MOST_GROWTH = 5.0  # of a step over the one before
_LEAST_GROWTH = 1.5  # a step that could grow by less keeps its length
_SAFETY = 0.85  # of the step that the error estimate allows
_STENCIL = 5  # ends of steps, through which the outputs between the last two are interpolated
_UNDERSHOOT = 0.25  # of the range of u
_RUNAWAY = 1e-4  # of the time so far: a state that would double in less has run away
ABSOLUTE_FLOOR = 1e-60  # in any units
_LEAST_UNIT = 1e-6  # of the level of a field that has no range
_SHORTEST = 1e-11  # of the run
_MOST_STEPS = 2_000_000  # in one run
_MOST_SPLITS = 10  # how often a planned step that fails may be halved


@dataclass(frozen=True, eq=False)
class StepPlan:
    """The ends of all steps, from 0."""

    times: ndarray
    is_first_order: ndarray  # for each step
    least_scale: ndarray  # of each field, so that a state at rest is not followed to a share of nothing
    looseness: float = ACCURACY * _ITERATION_SHARE

    def halved(self) -> "StepPlan":
        times = np.insert(self.times, range(1, len(self.times)), (self.times[1:] + self.times[:-1]) / 2)
        first_order = np.column_stack([self.is_first_order, np.zeros(len(self.is_first_order), dtype=bool)])
        return StepPlan(times, first_order.ravel(), self.least_scale, self.looseness / 8)

    def moved(self, old: Timeline, new: Timeline) -> "StepPlan":
        """Return the same steps for data that break at slightly other times."""
        if len(old.breaks) != len(new.breaks):
            raise InputError(
                "sensitivity: a parameter decides whether the data switch within the run at all, so there is no "
                "derivative by it. Move the switch away from the ends of the run and from other switches."
            )
        landed = old.marks[old.is_landed]
        landed = landed[np.abs(old.breaks[nearest(old.breaks, landed)] - landed) > 2 * old.gap]
        knots, targets = (np.sort(np.concatenate([one.breaks, landed])) for one in (old, new))
        return replace(self, times=np.interp(self.times, knots, targets))


class FieldRanges:
    """The lowest and the highest value that each field has had."""

    def __init__(self, space: Space, values: ndarray) -> None:
        self._space, self.low, self.high = space, space.by_field(values, np.min), space.by_field(values, np.max)

    def widened(self, values: ndarray) -> tuple[ndarray, ndarray]:
        by_field = self._space.by_field
        return np.minimum(self.low, by_field(values, ndarray.min)), np.maximum(self.high, by_field(values, ndarray.max))

    def include(self, values: ndarray) -> None:
        self.low, self.high = self.widened(values)


class TimeLoop:
    """One pass through the run, which keeps what is asked for and nothing of the steps but their times."""

    def __init__(
        self,
        timeline: Timeline,
        solver: StageSolver,
        reader: ProbeReader,
        progress: Callable[[str], object],
        start: Balance,
        least_scale: ndarray,
        looseness: float,
    ) -> None:
        self.timeline, self.solver, self.reader, self.progress = timeline, solver, reader, progress
        self.least_scale, self.looseness = least_scale, looseness
        self.time, self.drift, self.left = 0.0, 0 * start.values, 0 * start.values
        self.stage = Stage(0.0, start, self.drift, self.drift)
        self._space = solver.equations.space
        self._ranges, self.noise = FieldRanges(self._space, start.values), np.zeros(len(least_scale))
        self._data = start.values.min(), start.values.max()  # the range of the first state and the fixed values so far
        self._followed = list(timeline.followed)
        equations = solver.equations
        followed = [reader.probes[index] for index in self._followed]
        self._events = Events(
            equations.system, lambda time, state: equations.operator.linearised(state, time), followed
        )
        self._nearest = max(looseness, NEAREST)
        self.readings, self.kept = np.empty((len(timeline.marks), len(reader.gains))), {0: start.values}
        self.readings[0] = self._reading = reader([self.stage], ())[0]
        self._samples: list[list[float]] = []
        self._integrals = np.zeros((2, len(self._followed)), dtype=complex)
        self._recent: list[tuple[float, ndarray]] = []  # the readings at the last ends of steps since a break
        self.ends, self.is_first_order = [0.0], list[bool]()

    def scales(self, values: ndarray) -> ndarray:
        """Return the range of each field so far."""
        low, high = self._ranges.widened(values)
        return np.maximum(high - low, self.least_scale)

    def scale(self, values: ndarray) -> Any:
        return self._space.at_nodes(self.scales(values))

    @property
    def units(self) -> ndarray:
        """The size of each field beside the largest."""
        sizes = np.maximum(self.scales(self.stage.balance.values), _LEAST_UNIT * np.abs(self._ranges.high))
        return (sizes + ABSOLUTE_FLOOR) / (sizes.max() + ABSOLUTE_FLOOR)

    def attempt(self, end: float, is_first_order: bool) -> list[Stage]:
        solver, timeline, length = self.solver, self.timeline, end - self.time
        seen = end - timeline.gap * timeline.is_break(end)

        tolerated = tuning.STAGE_TOLERANCE_SHARE * timeline.tolerated(self.scales(self.stage.balance.values)[0])
        looseness = self.looseness * min(max(tolerated / StepPlan.looseness, 1), tuning.STAGE_MOST_SLACK)

        def allowed(values: ndarray) -> Any:
            return looseness * self.scale(values) + ABSOLUTE_FLOOR

        if is_first_order:
            return [solver.euler(self.stage.balance, length, seen, allowed)]
        return solver.step(self.stage, self.drift, self.time, length, seen, allowed)

    def _end_before_break(self, end: float, values: ndarray | None = None) -> float:
        """Shorten a step that would leap over a break in u, on its way to these values or else at its present rate."""
        length, now, shortest = end - self.time, self.stage.balance.values, 2 * _SHORTEST * self.timeline.end
        if not self._events or length <= 2 * shortest:
            return end
        states, gap = np.array([now, now + length * self.drift if values is None else values]), self.timeline.gap
        share = self._events.shares(np.array([self.time + gap, end - gap]), states, self._nearest)[0]
        return end if share == 1 else self.time + max(share * length, shortest)

    def accept(self, end: float, stages: list[Stage]) -> None:
        timeline, last = self.timeline, stages[-1]
        values, weights = last.balance.values, WEIGHTS if len(stages) > 1 else np.ones(1)
        self._check_signs(end, last)
        self.drift = (
            (values - stages[-2].balance.values) / (last.time - stages[-2].time) if len(stages) > 1 else 0 * values
        )
        self.left += sum(weight * stage.left for weight, stage in zip(weights[1:], stages[1:], strict=True)) / GAMMA
        self.noise = np.maximum(
            self.noise, self._space.by_field(np.maximum(np.abs(self.left), np.abs(last.left)), np.max)
        )
        self._ranges.include(values)
        self._read(end, stages, weights)
        self._record(end, values, len(stages) == 1)
        self.time, self.stage = end, last
        self.ends.append(end)
        self.is_first_order.append(len(stages) == 1)
        self.progress(
            f"stepping {self.solver.equations.dofs.count:,} unknowns: {100 * end / timeline.end:.0f}% of the run"
        )

    def _read(self, end: float, stages: list[Stage], weights: ndarray) -> None:
        """Read the probes at the end of a step, and what it adds to the integrals over time."""
        followed, at_start = self._followed, self._reading
        if not followed:
            self._reading = self.reader(stages[-1:], ())[0]
            return
        used = [stages[index] for index in np.flatnonzero(weights)]
        # A whole step starts from the last stage of the one before, which has been read.
        read = np.vstack([at_start, self.reader(used[1:], followed)]) if len(used) > 1 else self.reader(used, followed)
        factors = kernels(np.array([stage.time for stage in used]), self.timeline.end) * weights[weights != 0]
        self._integrals += (end - self.time) * factors @ read[:, followed]
        self._reading = read[-1]
        self._samples += [[end, *read[-1, followed]]] * (len(used) > 1)

    def _check_signs(self, end: float, last: Stage) -> None:
        """Refuse a negative coefficient, unless a polynomial only swings a little way past the data there."""
        equations, values = self.solver.equations, last.balance.values
        held = np.append(values[equations.dofs.fixed], self._data)
        low, high = self._data = held.min(), held.max()
        if not self.timeline.is_resolved(np.array([end]))[0]:
            return
        swing = _UNDERSHOOT * self.scales(values).max()
        for fault in (*last.balance.faults, *equations.operator.capacity_faults(last.time, values)):
            is_real = (fault.u < low - swing) | (fault.u > high + swing) | ((low < fault.u) & (fault.u < high))
            if is_real.any():
                raise fault.error(is_real, f"The solution reaches that by t = {end:.4g}: make it valid there.")

    def _record(self, end: float, values: ndarray, is_first_order: bool) -> None:
        timeline, reading = self.timeline, self._reading
        self._recent = [*([] if is_first_order else self._recent[1 - _STENCIL :]), (end, reading)]
        first, stop = np.searchsorted(timeline.marks, [self.time + 2 * timeline.gap, end + 2 * timeline.gap])
        if first < stop:
            times, readings = map(np.array, zip(*self._recent, strict=True))
            weights = np.ones((stop - first, len(times)))
            for column, time in enumerate(times):
                others = np.delete(times, column)
                weights[:, column] = np.prod((timeline.marks[first:stop, None] - others) / (time - others), axis=1)
            self.readings[first:stop] = reading + weights @ (readings - reading)
            self.kept |= dict.fromkeys(timeline.kept.intersection(range(first, stop)), values)
        if timeline.is_break(end):
            self._recent = self._recent[-1:]

    def follow(self, plan: StepPlan) -> None:
        for end, is_first_order in zip(plan.times[1:], plan.is_first_order, strict=True):
            self._reach(float(end), bool(is_first_order))

    def _reach(self, goal: float, is_first_order: bool) -> None:
        """Take one step to the goal, or several if the iteration fails or u meets a break."""
        end, splits = goal, 0
        while self.time < goal:
            try:
                stages = self.attempt(end := self._end_before_break(end), is_first_order)
            except NotConverged as stuck:
                if (splits := splits + 1) > _MOST_SPLITS:
                    raise self._failure(stuck) from None
                end = (self.time + end) / 2
                continue
            if (sooner := self._end_before_break(end, stages[-1].balance.values)) < end:
                end = sooner
                continue
            self.accept(end, stages)
            end, is_first_order, splits = goal, False, 0

    def adapt(self) -> None:
        timeline = self.timeline
        stops = merged(timeline.rough_edges, timeline.marks[timeline.is_landed])
        restarts, length = {0, *nearest(stops, timeline.jumps).tolist()}, 0.0
        for number, stop in enumerate(stops[1:].tolist()):
            is_first_order = number in restarts
            if is_first_order:
                length = max(_FIRST_STEP * (stop - self.time), 4 * timeline.gap)
            while self.time < stop:
                count = np.ceil((stop - self.time) / length - 1e-6)
                end = stop if count <= 1 else self.time + (stop - self.time) / count
                if len(self._recent) < _STENCIL - 1:  # too few to interpolate an output from
                    following = timeline.marks[np.searchsorted(timeline.marks, self.time + 2 * timeline.gap)]
                    end = following if following < end - 2 * timeline.gap else end
                wanted, end = end, self._end_before_break(end)
                tried, stuck, sooner = end - self.time, NotConverged(), end
                try:
                    stages = self.attempt(end, is_first_order)
                    sooner = self._end_before_break(end, stages[-1].balance.values)
                    excess = 0.0 if is_first_order else self._excess(stages, tried)
                except NotConverged as failure:
                    excess, stuck = np.inf, failure
                factor = float(np.clip(_SAFETY * (excess + 1e-300) ** -0.25, 0.2, _MOST_GROWTH))
                if sooner < end:
                    length, excess = sooner - self.time, 0.0
                elif excess <= 1 and end < wanted:
                    self.accept(end, stages)
                    is_first_order = False
                elif excess <= 1:
                    self.accept(end, stages)
                    # A step of the same length needs no new factor.
                    length = (
                        max(length, factor * tried) if factor >= _LEAST_GROWTH else tried * min(factor / _SAFETY, 1)
                    )
                    length, is_first_order = 2 * tried if is_first_order else length, False
                else:
                    length = factor * tried
                if (excess > 1 and length < _SHORTEST * timeline.end) or len(self.ends) > _MOST_STEPS:
                    raise self._failure(stuck)

    def _excess(self, stages: list[Stage], length: float) -> float:
        values, error = stages[-1].balance.values, self.solver.error_of(stages, length)
        sizes = self._space.by_field(np.abs(values), np.max)
        allowed = self._space.at_nodes(ACCURACY * self.scales(values) + 1e-11 * sizes + ABSOLUTE_FLOOR)
        # Between the mean square and the largest: a small hot part counts, and one node at a front does not rule.
        return float(np.mean((error / allowed).clip(-1e50, 1e50) ** 4) ** 0.25)

    def _failure(self, stuck: NotConverged) -> Exception:
        values = self.stage.balance.values
        span = f"{values.min():.4g} to {values.max():.4g}"
        seen = f"No solution was found past t = {self.time:.6g}, where u runs from {span}."
        if (np.abs(self.drift) * _RUNAWAY * self.time > self.scale(values)).any():
            return NoSolution(
                f"{seen} It runs away then, since gains outgrow losses. Lower the source, or add cooling."
            )
        if stuck.cause and not stuck.cause.startswith("the state"):
            return InputError(f"{stuck.cause.rstrip('.')}. That happens at t = {self.time:.4g}.")
        return NoSolution(
            f"{seen} The iteration does not settle there. Smooth or widen any step in a coefficient of u."
        )

    def trajectory(self) -> Trajectory:
        table = np.array(self._samples).reshape(-1, 1 + len(self._followed))
        storing = self.stage.balance.storing
        noise = self.noise + 1e-14 * np.maximum(-self._ranges.low, self._ranges.high) * len(self.ends) ** 0.5
        units = self.units
        samples = Samples(table[:, 0], table[:, 1:], self._integrals)
        return Trajectory(
            self.readings,
            samples,
            self.kept.__getitem__,
            lambda: storing,
            float((noise / units).max()),
            self.reader.gains,
            self.solver.solves,
            self._nearest * bool(self._events),
            units=units,
            fields=np.array([probe.field for probe in self.reader.probes], dtype=int),
        )
