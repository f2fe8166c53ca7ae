"""Derivatives of a run in time by its parameters, from runs at nearby values that take the same steps."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pfem.base.expressions.scope import STEP
from pfem.base.parallel.cached import cached_property
from pfem.errors import InputError
from pfem.estimate.reference import Grading
from pfem.fem.moving import moved
from pfem.fem.problem import Problem
from pfem.fem.space import Space
from pfem.fem.system import System
from pfem.studies.transient.methods import Method, Pair, Probes, nudged
from pfem.studies.transient.probes import Shifted, Trajectory
from pfem.studies.transient.timeline import Timeline

_LINEAR_STEP = 1e3 / STEP  # times the usual step: a linear response to a unit step then outweighs all else in a basis
_LEAST_CHANGE = 1e-5  # of the range of u
_STEP_GROWTH = 30


class _Neighbours(NamedTuple):
    """The runs a little below one parameter's value, and a little above."""

    values: tuple[float, float]
    below: Method
    above: Method
    is_central: bool


class WithDerivatives(Method):
    """Each run of a method, with the derivatives among its readings."""

    def __init__(self, method: Method, neighbours: Mapping[str, _Neighbours], columns: Mapping[int, list[int]]) -> None:
        """`columns` are the probes that belong to each quantity."""
        self._method, self._neighbours, self._columns = method, neighbours, columns
        self.name, self.check_size, self.has_fronts = method.name, method.check_size, method.has_fronts
        self.timeline, self.policy = method.timeline, method.policy
        self.mean = self._joined(method.mean, lambda one: one.mean)

    @classmethod
    def of(cls, method: Method, columns: Mapping[int, list[int]]) -> "WithDerivatives":
        timeline, mean, neighbours = method.timeline, method.mean, {}
        model, states = timeline.model, np.array([mean.state(0), mean.state(len(timeline.marks) - 1)])
        for derivative in {one.parameter: one for one in timeline.derivatives.values()}.values():
            value, step = derivative.value_and_step(System(model.problem.at_time(0), model.space), states)
            is_linear = derivative.is_of_a_load and not model.problem.is_nonlinear
            step, share = (_LINEAR_STEP * step, 1.0) if is_linear else (step, STEP)
            above = method.nearby(_shifted(timeline, derivative.parameter, value + step), share)
            # A value of zero says nothing of the parameter's scale, so the step grows until it shows.
            while not (value or is_linear) and step < 1 and _change(mean, above.mean) < _LEAST_CHANGE * mean.swing:
                above = method.nearby(_shifted(timeline, derivative.parameter, (step := _STEP_GROWTH * step)), share)
            try:
                below = method.nearby(_shifted(timeline, derivative.parameter, (low := value - step)), share, above)
            except InputError:  # as below a reaction of zero
                below = method.nearby(_shifted(timeline, derivative.parameter, (low := value)), share, above)
            neighbours[derivative.parameter] = _Neighbours((low, value + step), below, above, low < value)
        return cls(method, neighbours, columns)

    def _with(self, run: Trajectory, runs: Mapping[str, Pair]) -> Trajectory:
        readings, shifted = run.readings.copy(), {}
        for index, derivative in self.timeline.derivatives.items():
            (below, above), near = runs[derivative.parameter], self._neighbours[derivative.parameter]
            shifted[index] = Shifted(below, above, near.values[1] - near.values[0], run if near.is_central else None)
            columns = self._columns[index]
            readings[:, columns] = (above.readings - below.readings)[:, columns] / shifted[index].width
        return replace(run, readings=readings, shifted=shifted)

    def _joined(self, run: Trajectory, run_of: Callable[[Method], Trajectory]) -> Trajectory:
        return self._with(
            run, {name: Pair(run_of(one.below), run_of(one.above)) for name, one in self._neighbours.items()}
        )

    def _paired(
        self,
        problem: Problem,
        space: Space,
        probes: Probes,
        pair_of: Callable[[Method, Problem, Space, Probes, Trajectory | None], Pair],
    ) -> Pair:
        def at(method: Method, values: Mapping[str, float], like: Trajectory | None) -> Pair:
            posed = moved(problem.on(space.mesh), values)
            return pair_of(method, posed, space.following(posed.mesh), nudged(probes, space, posed), like)

        firsts, seconds = {}, {}
        for name, near in self._neighbours.items():
            below = at(near.below, {name: near.values[0]}, None)
            above = at(near.above, {name: near.values[1]}, below.second)
            firsts[name], seconds[name] = map(Pair, below, above)
        first, second = pair_of(self._method, problem, space, probes, None)
        return Pair(self._with(first, firsts), self._with(second, seconds))

    @cached_property
    def converged(self) -> Trajectory:
        return self._joined(self._method.converged, lambda one: one.mean) if self.policy else self.mean

    @cached_property
    def better(self) -> Trajectory:
        return self._joined(self._method.better, lambda one: one.better)

    def draws(self) -> list[Trajectory]:
        return [self._joined(draw, lambda one: one.mean) for draw in self._method.draws()]

    def tightened(self) -> "WithDerivatives | None":
        if (method := self._method.tightened()) is None:
            return None
        neighbours = {
            name: one._replace(below=one.below.tightened() or one.below, above=one.above.tightened() or one.above)
            for name, one in self._neighbours.items()
        }
        return WithDerivatives(method, neighbours, self._columns)

    def reference(self, problem: Problem, grading: Grading, probes: Probes, like: Trajectory | None = None) -> Pair:
        def pair_of(method: Method, posed: Problem, space: Space, read: Probes, other: Trajectory | None) -> Pair:
            return method.reference(
                posed, grading if space is grading.space else replace(grading, space=space), read, other
            )

        return self._paired(problem, grading.space, probes, pair_of)

    def moved(self, problem: Problem, space: Space, probes: Probes) -> Pair:
        return self._paired(problem, space, probes, lambda method, *posed: method.moved(*posed[:3]))


def _change(before: Trajectory, after: Trajectory) -> float:
    last = len(before.readings) - 1
    return float(np.abs(after.state(last) - before.state(last)).max())


def _shifted(timeline: Timeline, parameter: str, value: float) -> Timeline:
    model, problem = timeline.model, moved(timeline.model.problem, {parameter: value})
    return timeline.for_model(replace(model, problem=problem, space=model.space.following(problem.mesh)))
