"""A run by steps, for problems that are nonlinear, or whose matrices or shapes of load change in time."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray

from pfem.errors import InputError
from pfem.fem.operator import Balance
from pfem.fem.quantities import QuantityOfInterest
from pfem.solvers.equilibrium import find_equilibrium
from pfem.solvers.nonlinear import Anderson
from pfem.studies.transient.equations import TimedEquations
from pfem.studies.transient.instants import projected
from pfem.studies.transient.probe_reader import ProbeReader
from pfem.studies.transient.probes import Trajectory
from pfem.studies.transient.stages import NotConverged, StagePolicy, StageSolver
from pfem.studies.transient.time_loop import ABSOLUTE_FLOOR, FieldRanges, StepPlan, TimeLoop
from pfem.studies.transient.timeline import Timeline

_FORESEEN_SHARE = 0.1  # of the range of u in a rough first pass, as the least scale of the steps' errors
_START_RTOL = 1e-11  # of the range of u, for a state at the start that has to be found
_MOST_FORESEEN = 1000  # steps in that pass
_MOST_CYCLES = 80  # periods that are run in search of the periodic state
_REPLANNED = (0, 3)  # the periods in which the steps are chosen afresh
_CYCLES_KEPT = 20  # by Anderson's acceleration


class Stepped(NamedTuple):
    trajectory: Trajectory
    plan: StepPlan


class Stepper:
    def __init__(
        self,
        timeline: Timeline,
        equations: TimedEquations,
        probes: Sequence[QuantityOfInterest],
        progress: Callable[[str], object],
        guess: ndarray | None = None,
        policy: StagePolicy | None = None,
    ) -> None:
        """`guess` is near the state at t = 0, where that has to be found."""
        self.timeline, self.equations, self.progress = timeline, equations, progress
        self.solver, self._space = StageSolver(equations, policy), equations.space
        if timeline.spec.initial:
            self._start = self._initial()
        else:
            self._start = self._balance(guess) if guess is not None and timeline.spec.period else self._steady(guess)
        self.reader = ProbeReader(equations, probes, self._start.values)

    def _balance(self, values: ndarray) -> Balance:
        return self.equations.operator.balance(values, known=values)

    def _initial(self) -> Balance:
        """Return the given state. A field that is given none is in balance with the others."""
        problem, space, operator = self.equations.problem, self._space, self.equations.operator
        assert problem.initial is not None
        further = self.timeline.model.case.fields.values()
        is_given = np.array([True, *(field.initial is not None for field in further)])[space.node_fields]
        values = np.where(is_given, projected(problem, space), problem.typical_values[space.node_fields])
        if not is_given.all():
            values = find_equilibrium(problem, space, values, self.progress, _START_RTOL, is_given).values
        start = self._balance(values)
        if not operator.is_conservative:
            return start
        return replace(start, content=np.where(is_given, operator.content_of(problem.initial), start.content))

    def _ranges(self, values: ndarray) -> Any:
        return self._space.at_nodes(self._space.by_field(values, np.ptp))

    def _steady(self, guess: ndarray | None) -> Balance:
        guess = np.zeros(self.equations.space.size) if guess is None else guess
        try:
            return self.solver.solve(
                0, guess, guess, 0, guess, lambda values: _START_RTOL * self._ranges(values)
            ).balance
        except NotConverged as stuck:
            raise InputError(stuck.cause or "time: no steady state was found under the data at t = 0.") from None

    def run(self, plan: StepPlan | None = None) -> Stepped:
        """Run by these steps, or by steps of its own choice."""
        if self.timeline.spec.period:
            return self._repeat(plan)
        done, plan = self._once(plan)
        return Stepped(done.trajectory(), plan)

    def _once(self, plan: StepPlan | None) -> tuple[TimeLoop, StepPlan]:
        least_scale, looseness = (plan.least_scale, plan.looseness) if plan else (self._foresee(), StepPlan.looseness)
        done = TimeLoop(self.timeline, self.solver, self.reader, self.progress, self._start, least_scale, looseness)
        done.follow(plan) if plan else done.adapt()
        return done, plan or StepPlan(np.array(done.ends), np.array(done.is_first_order), done.least_scale)

    def _foresee(self) -> ndarray:
        """Return a share of the range that each field reaches in a rough run by Euler's method, if the data change."""
        timeline, now = self.timeline, self._start
        ranges = FieldRanges(self._space, now.values)
        edges = timeline.rough_edges[: _MOST_FORESEEN * bool(timeline.signals.expressions)]
        with suppress(NotConverged):
            for begin, end in pairwise(edges.tolist()):
                stage = self.solver.euler(
                    now, end - begin, end - timeline.gap, lambda values: 1e-2 * self._ranges(values) + ABSOLUTE_FLOOR
                )
                ranges.include((now := stage.balance).values)
        return _FORESEEN_SHARE * (ranges.high - ranges.low)

    def _repeat(self, given: StepPlan | None) -> Stepped:
        """Run period after period, with Anderson's acceleration, until the state comes back."""
        plan, anderson, cycles = given, Anderson(_CYCLES_KEPT), 0
        for number in range(_MOST_CYCLES):
            if given is None and number in _REPLANNED:
                plan, anderson, cycles = None, Anderson(_CYCLES_KEPT), 0
            done, plan = self._once(plan)
            start, end, cycles = self._start.values, done.stage.balance.values, cycles + 1
            step = anderson.step(start, end - start, 1 / self._space.at_nodes(done.units))
            left = self._space.by_field(np.maximum(np.abs(step), np.abs(end - start)), np.max)
            if cycles > 2 and (left <= 10 * plan.looseness * done.scales(end) + 10 * done.noise).all():
                break
            self._start = self._balance(start + step)
        assert plan is not None
        done.noise += left
        done.readings[0], done.kept[0] = done.readings[-1], end
        return Stepped(done.trajectory(), plan)
