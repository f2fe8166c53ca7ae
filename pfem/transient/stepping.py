"""A run by steps, for problems that are nonlinear, or whose matrices or shapes of load change in time."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import scipy.sparse as sp
from numpy import ndarray

from pfem.errors import InputError, NoSolution
from pfem.fem.boundary import BoundaryTerms
from pfem.fem.quantities import Flow, Inflow, QuantityOfInterest
from pfem.fem.system import System
from pfem.transient.equations import Balance, Equations
from pfem.transient.instants import at_time, changing
from pfem.transient.patches import uses_state
from pfem.transient.probes import Samples, Trajectory, is_affine, kernels, reader_of
from pfem.transient.signals import merged, nearest
from pfem.transient.stages import GAMMA, WEIGHTS, Stage, StageSolver, Stuck
from pfem.transient.timeline import Timeline

ACCURACY = (
    3e-4  # of the range of u, for the embedded formula in one step; the true error is ten to a hundred times less
)
_ITERATION_SHARE = 2e-4  # of that, for what an implicit solve may leave
_FIRST_STEP = 3e-4  # of the time to the next stop, for the step of first order after a jump
_MOST_GROWTH, _LEAST_GROWTH, _SAFETY = 5.0, 1.5, 0.85
_STENCIL = 5  # ends of steps, through which the outputs between the last two are interpolated
_UNDERSHOOT = 0.25  # of the range of u
_RUNAWAY = 1e-4  # of the time so far: a state that would double in less has run away
_FORESEEN_SHARE, _MOST_FORESEEN = 0.1, 1000
_NOTHING = 1e-60  # in any units
_SHORTEST = 1e-11  # of the run
_MOST_STEPS, _MOST_SPLITS = 2_000_000, 10
_MOST_CYCLES, _REPLANNED, _CYCLES_KEPT = 80, (0, 3), 20


@dataclass(frozen=True, eq=False)
class Plan:
    """The ends of all steps, from 0."""

    times: ndarray
    is_first_order: ndarray  # for each step
    least_scale: float  # of u, so that a state at rest is not followed to a share of nothing
    looseness: float = ACCURACY * _ITERATION_SHARE

    def halved(self) -> "Plan":
        times = np.insert(self.times, range(1, len(self.times)), (self.times[1:] + self.times[:-1]) / 2)
        first_order = np.column_stack([self.is_first_order, np.zeros(len(self.is_first_order), dtype=bool)])
        return Plan(times, first_order.ravel(), self.least_scale, self.looseness / 8)


class Gauges:
    """The probes, read from the balance at a stage."""

    def __init__(self, equations: Equations, probes: Sequence[QuantityOfInterest], values: ndarray) -> None:
        self._equations, self._probes, problem = equations, probes, equations.problem
        conductivities = [one for found in problem.coefficients_in("diffusion") for one in found.expressions]
        self._is_moving = bool(changing(problem, conductivities)) or uses_state(problem.scope, conductivities)
        system, rows = self._system_at(0, values), [sp.csr_array((0, len(values)))]
        self._constants, self.gains = np.zeros(len(probes)), np.ones(len(probes))
        self._flows: dict[int, tuple[ndarray, ndarray, ndarray]] = {}
        self._readers = {}
        for index, probe in enumerate(probes):
            weights = np.zeros(len(values))
            if isinstance(probe, Inflow | Flow):
                self._flows[index] = self._flow_terms(probe, system)
                self.gains[index] = np.abs(probe.linearise(system, values).weights).sum()
            elif is_affine(probe, system) and not (
                self._is_moving and probe.of and probe.of.names & {"qx", "qy", "qz"}
            ):
                functional = probe.linearise(system, values)
                weights, self._constants[index] = functional.weights, functional.constant
                self.gains[index] = np.abs(weights).sum()
            else:
                self._readers[index] = reader_of(probe, system, self._system_at)
            rows.append(sp.csr_array(weights[None]))
        self._rows = sp.vstack(rows, format="csr")

    def _system_at(self, time: float, values: ndarray) -> System:
        space = self._equations.space
        return System(at_time(self._equations.problem, time).about(space, values), space)

    def _flow_terms(self, flow: Inflow | Flow, system: System) -> tuple[ndarray, ndarray, ndarray]:
        """The weights of the residual, of the values, and of the influxes through the walls' terms."""
        problem = system.problem
        if isinstance(flow, Inflow):
            sides = flow.group.members(problem.mesh)
            factors = np.ones(len(sides))
        else:
            twins = np.hstack([problem.mesh.twin_sides[name] for name in flow.interfaces])
            sides, factors = twins.ravel(), np.repeat([-0.5, 0.5], twins.shape[1])
        held = replace(problem, terms=tuple(term for term in problem.terms if term.boundary is None))
        lift, weights, _ = BoundaryTerms(held, system.space).flow_terms(sides, factors)
        walls = self._equations.problem.wall_sides
        of_walls, is_wall = np.zeros(len(walls)), np.isin(sides, walls)
        of_walls[np.searchsorted(walls, sides[is_wall])] = factors[is_wall]
        return lift, weights, of_walls

    def __call__(self, time: float, balance: Balance, chosen: Sequence[int]) -> ndarray:
        values = balance.values
        found = self._rows @ values + self._constants
        for index in chosen:
            if index in self._readers:
                found[index] = self._readers[index](np.array([time]), values[None])[0]
            elif index in self._flows:
                (lift, weights, of_walls), flow = self._flows[index], self._probes[index]
                if self._is_moving and weights.any() and isinstance(flow, Inflow | Flow):
                    weights = self._flow_terms(flow, self._system_at(time, values))[1]
                found[index] = lift @ balance.residual + weights @ values + of_walls @ balance.influxes
        return found[chosen]


class _Pass:
    """Once through the run, keeping what is asked for and nothing of the steps but their times."""

    def __init__(self, stepper: "Stepper", start: Balance, least_scale: float, looseness: float) -> None:
        self.least_scale = least_scale
        self.stepper, self.looseness, timeline = stepper, looseness, stepper.timeline
        self.time, self.drift, self.left = 0.0, 0 * start.values, 0 * start.values
        self.stage = Stage(0.0, start, self.drift, self.drift)
        self.low, self.high, self.noise = start.values.min(), start.values.max(), 0.0
        self._data = self.low, self.high  # the range of the first state and of the fixed values so far
        self._every = list(range(len(stepper.probes)))
        self._followed = [index for index, name in enumerate(timeline.model.quantities) if name in timeline.over_time]
        self.readings, self.kept = np.empty((len(timeline.marks), len(self._every))), {0: start.values}
        self.readings[0] = stepper.gauges(0, start, self._every)
        self._samples: list[list[float]] = []
        self._integrals = np.zeros((2, len(self._followed)), dtype=complex)
        self._recent: list[tuple[float, ndarray]] = []  # the readings at the last ends of steps since a break
        self.ends, self.is_first_order = [0.0], list[bool]()

    def scale(self, values: ndarray) -> float:
        return max(float(max(self.high, values.max()) - min(self.low, values.min())), self.least_scale)

    def attempt(self, end: float, is_first_order: bool) -> list[Stage]:
        solver, timeline, length = self.stepper.solver, self.stepper.timeline, end - self.time
        seen = end - timeline.gap * timeline.is_break(end)

        def allowed(values: ndarray) -> float:
            return self.looseness * self.scale(values) + _NOTHING

        if is_first_order:
            return [solver.euler(self.stage.balance, length, seen, allowed)]
        return solver.step(self.stage, self.drift, self.time, length, seen, allowed)

    def accept(self, end: float, stages: list[Stage]) -> None:
        stepper, timeline, length, last = self.stepper, self.stepper.timeline, end - self.time, stages[-1]
        values, weights = last.balance.values, WEIGHTS if len(stages) > 1 else np.ones(1)
        self._check_signs(end, last)
        self.drift = (
            (values - stages[-2].balance.values) / (last.time - stages[-2].time) if len(stages) > 1 else 0 * values
        )
        self.left += sum(weight * stage.left for weight, stage in zip(weights[1:], stages[1:], strict=True)) / GAMMA
        self.noise = max(self.noise, np.abs(self.left).max(), np.abs(last.left).max())
        self.low, self.high = min(self.low, values.min()), max(self.high, values.max())
        for weight, stage in zip(weights, stages, strict=True) if self._followed else ():
            if weight:
                read = stepper.gauges(stage.time, stage.balance, self._followed)
                self._integrals += weight * length * kernels(np.array([stage.time]), timeline.end) * read
                self._samples += [[end, *read]] * (stage is last and len(stages) > 1)
        self._record(end, last, len(stages) == 1)
        self.time, self.stage = end, last
        self.ends.append(end)
        self.is_first_order.append(len(stages) == 1)
        stepper.progress(
            f"stepping {stepper.equations.dofs.count:,} unknowns: {100 * end / timeline.end:.0f}% of the run"
        )

    def _check_signs(self, end: float, last: Stage) -> None:
        """A coefficient may be negative only where a polynomial swings a little way past the data."""
        equations, values = self.stepper.equations, last.balance.values
        held = np.append(values[equations.dofs.fixed], self._data)
        low, high = self._data = held.min(), held.max()
        if not self.stepper.timeline.is_resolved(np.array([end]))[0]:
            return
        swing = _UNDERSHOOT * self.scale(values)
        for fault in (*last.balance.faults, *equations.capacity_faults(last.time, values)):
            is_real = (fault.u < low - swing) | (fault.u > high + swing) | ((low < fault.u) & (fault.u < high))
            if is_real.any():
                raise InputError(
                    f"{fault.key}: is {fault.values[is_real][0]:.4g} at u = {fault.u[is_real][0]:.6g}, but must be "
                    f"{fault.demand}. The solution reaches that by t = {end:.4g}: make it valid there."
                )

    def _record(self, end: float, last: Stage, is_first_order: bool) -> None:
        timeline = self.stepper.timeline
        reading = self.stepper.gauges(last.time, last.balance, self._every)
        self._recent = [*([] if is_first_order else self._recent[1 - _STENCIL :]), (end, reading)]
        first, stop = np.searchsorted(timeline.marks, [self.time + 2 * timeline.gap, end + 2 * timeline.gap])
        if first < stop:
            times, readings = map(np.array, zip(*self._recent, strict=True))
            weights = np.ones((stop - first, len(times)))
            for column, time in enumerate(times):
                others = np.delete(times, column)
                weights[:, column] = np.prod((timeline.marks[first:stop, None] - others) / (time - others), axis=1)
            self.readings[first:stop] = reading + weights @ (readings - reading)
            self.kept |= {stop - 1: last.balance.values} if stop - 1 in timeline.kept else {}
        if timeline.is_break(end):
            self._recent = self._recent[-1:]

    def follow(self, plan: Plan) -> None:
        for end, is_first_order in zip(plan.times[1:], plan.is_first_order, strict=True):
            self._reach(float(end), bool(is_first_order), 0)

    def _reach(self, end: float, is_first_order: bool, splits: int) -> None:
        try:
            stages = self.attempt(end, is_first_order)
        except Stuck as stuck:
            if splits == _MOST_SPLITS:
                raise self._failure(stuck) from None
            self._reach((self.time + end) / 2, is_first_order, splits + 1)
            return self._reach(end, False, splits + 1)
        return self.accept(end, stages)

    def adapt(self) -> None:
        timeline = self.stepper.timeline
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
                tried, stuck = end - self.time, Stuck()
                try:
                    stages = self.attempt(end, is_first_order)
                    excess = 0.0 if is_first_order else self._excess(stages, tried)
                except Stuck as failure:
                    excess, stuck = np.inf, failure
                factor = float(np.clip(_SAFETY * (excess + 1e-300) ** -0.25, 0.2, _MOST_GROWTH))
                if excess <= 1:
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
        values, error = stages[-1].balance.values, self.stepper.solver.error_of(stages, length)
        allowed = ACCURACY * self.scale(values) + 1e-11 * np.abs(values).max() + _NOTHING
        # Between the mean square and the largest: a small hot part counts, and one node at a front does not rule.
        return float(np.mean((error / allowed).clip(-1e50, 1e50) ** 4) ** 0.25)

    def _failure(self, stuck: Stuck) -> Exception:
        values = self.stage.balance.values
        span = f"{values.min():.4g} to {values.max():.4g}"
        seen = f"No solution was found past t = {self.time:.6g}, where u runs from {span}."
        if np.abs(self.drift).max() * _RUNAWAY * self.time > self.scale(values):
            return NoSolution(
                f"{seen} It runs away then, since gains outgrow losses. Lower the source, or add cooling."
            )
        if stuck.cause and not stuck.cause.startswith("time:"):
            return InputError(f"{stuck.cause.rstrip('.')}. That happens at t = {self.time:.4g}.")
        return NoSolution(
            f"{seen} The iteration does not settle there. Smooth or widen any step in a coefficient of u."
        )

    def trajectory(self) -> Trajectory:
        table = np.array(self._samples).reshape(-1, 1 + len(self._followed))
        storing, stepper = self.stage.balance.storing, self.stepper
        noise = self.noise + 1e-14 * max(abs(self.low), abs(self.high)) * len(self.ends) ** 0.5
        samples = Samples(table[:, 0], table[:, 1:], self._integrals)
        return Trajectory(
            self.readings,
            samples,
            self.kept.__getitem__,
            lambda: storing,
            noise,
            stepper.gauges.gains,
            stepper.solver.solves,
        )


class Stepper:
    def __init__(
        self,
        timeline: Timeline,
        equations: Equations,
        probes: Sequence[QuantityOfInterest],
        progress: Callable[[str], object],
        guess: ndarray | None = None,
    ) -> None:
        """`guess` is near the state at t = 0, where that has to be found."""
        self.timeline, self.equations, self.probes, self.progress = timeline, equations, probes, progress
        self.solver, initial = StageSolver(equations), timeline.spec.initial
        if initial:
            values, content = equations.start(initial)
            self._start = replace(equations.balance(0, values, 0, values), content=content)
        else:
            self._start = self._balance(guess) if guess is not None and timeline.spec.period else self._steady(guess)
        self.gauges = Gauges(equations, probes, self._start.values)

    def _balance(self, values: ndarray) -> Balance:
        return self.equations.balance(0, values, 0, values)

    def _steady(self, guess: ndarray | None) -> Balance:
        guess = np.zeros(self.equations.space.size) if guess is None else guess
        try:
            return self.solver.solve(0, guess, 0, guess, lambda values: 1e-11 * float(np.ptp(values))).balance
        except Stuck as stuck:
            raise InputError(stuck.cause or "time: no steady state was found under the data at t = 0.") from None

    def run(self, plan: Plan | None = None) -> tuple[Trajectory, Plan]:
        """By these steps, or by steps of its own choice."""
        if self.timeline.spec.period:
            return self._repeat(plan)
        done, plan = self._once(plan)
        return done.trajectory(), plan

    def _once(self, plan: Plan | None) -> tuple[_Pass, Plan]:
        done = _Pass(
            self, self._start, *((plan.least_scale, plan.looseness) if plan else (self._foresee(), Plan.looseness))
        )
        done.follow(plan) if plan else done.adapt()
        return done, plan or Plan(np.array(done.ends), np.array(done.is_first_order), done.least_scale)

    def _foresee(self) -> float:
        """A share of the range that u reaches in a rough run by Euler's method, if the data change."""
        timeline, now = self.timeline, self._start
        low, high = now.values.min(), now.values.max()
        edges = timeline.rough_edges[: _MOST_FORESEEN * bool(timeline.signals.expressions)]
        with suppress(Stuck):
            for begin, end in pairwise(edges.tolist()):
                stage = self.solver.euler(
                    now, end - begin, end - timeline.gap, lambda values: 1e-2 * np.ptp(values) + _NOTHING
                )
                now, low, high = (
                    stage.balance,
                    min(low, stage.balance.values.min()),
                    max(high, stage.balance.values.max()),
                )
        return _FORESEEN_SHARE * float(high - low)

    def _repeat(self, given: Plan | None) -> tuple[Trajectory, Plan]:
        """Period after period, with Anderson's acceleration, until the state comes back."""
        plan, ends, gaps = given, list[ndarray](), list[ndarray]()
        for number in range(_MOST_CYCLES):
            if given is None and number in _REPLANNED:
                plan, ends, gaps = None, [], []
            done, plan = self._once(plan)
            start, end = self._start.values, done.stage.balance.values
            ends, gaps = [*ends[-_CYCLES_KEPT:], end], [*gaps[-_CYCLES_KEPT:], end - start]
            following = end
            if len(gaps) > 1:
                shares = np.linalg.lstsq(np.diff(gaps, axis=0).T, gaps[-1], rcond=1e-10)[0]
                following = end - shares @ np.diff(ends, axis=0)
            left = max(np.abs(following - start).max(), np.abs(gaps[-1]).max())
            if len(gaps) > 2 and left <= 10 * plan.looseness * done.scale(end) + 10 * done.noise:
                break
            self._start = self._balance(following)
        assert plan is not None
        done.noise += left
        done.readings[0], done.kept[0] = done.readings[-1], end
        return done.trajectory(), plan
