"""The two ways through time. Each gives a mean, a better run that measures its error, and a run on a reference."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from copy import copy
from dataclasses import replace
from functools import partial
from typing import NamedTuple, Self

import numpy as np
from numpy import ndarray

from pfem.base import tuning
from pfem.base.expressions.signals import Channels
from pfem.base.parallel import meanwhile
from pfem.base.parallel.cached import cached_property
from pfem.estimate.reference import Grading, Reference
from pfem.fem.problem import Problem
from pfem.fem.quantities import QuantityOfInterest
from pfem.fem.space import Space
from pfem.mesh.planes import has_planes
from pfem.solvers.linear import MANY_LOADS, is_factor_quicker
from pfem.studies.transient.equations import TimedEquations, enthalpies_of
from pfem.studies.transient.instants import has_constant_matrices
from pfem.studies.transient.modal import ReducedModel
from pfem.studies.transient.operators import TIGHTEST_RTOL, Assembled, MatrixFree, Operators
from pfem.studies.transient.probes import Trajectory
from pfem.studies.transient.stages import StagePolicy
from pfem.studies.transient.stepping import Stepper
from pfem.studies.transient.time_loop import StepPlan
from pfem.studies.transient.timeline import Timeline

Progress = Callable[[str], object]
Probes = Sequence[QuantityOfInterest]
_TIGHTEST = 1e-12
_WORTH_A_THREAD = 6000  # nodes; smaller steps are mostly work for the interpreter, which threads cannot share


class Pair(NamedTuple):
    """Two runs that differ in one thing alone."""

    first: Trajectory
    second: Trajectory


class Method(ABC):
    name: str
    timeline: Timeline
    mean: Trajectory
    check_size: int  # a reference of up to so many nodes is cheap enough to be solved only as a check
    has_fronts = False  # whether fronts of latent heat cross the nodes, which makes the error of the steps erratic
    policy: StagePolicy | None = None  # if the case's solver stops the mean's solves early

    @property
    def converged(self) -> Trajectory:
        """The mean, with every solve taken to its end."""
        return self.mean

    @property
    @abstractmethod
    def better(self) -> Trajectory:
        """The same on the same space, with far less error in time."""

    def draws(self) -> list[Trajectory]:
        """Return runs whose solves are draws from the solver's beliefs, if those are not of the look-ahead."""
        return []

    @abstractmethod
    def tightened(self) -> Self | None:
        """Return the method with both runs more accurate, if that can be done."""

    def nearby(self, timeline: Timeline, share: float, like: "Method | None" = None) -> "Method":
        """Return the method for slightly other data, with this share of its solves' error, and the basis of `like`."""
        raise NotImplementedError

    @abstractmethod
    def reference(self, problem: Problem, grading: Grading, probes: Probes, like: Trajectory | None = None) -> Pair:
        """Return a run on the mean's space and one on the reference's, which is to err as the run `like` does."""

    @abstractmethod
    def moved(self, problem: Problem, space: Space, probes: Probes) -> Pair:
        """Return a run on the mean's cells, and one on the same cells in other places."""


def nudged(probes: Probes, space: Space, problem: Problem) -> Probes:
    return [probe.nudged(space, problem) for probe in probes]


def method_for(timeline: Timeline, probes: Probes, progress: Progress, guess: ndarray | None) -> Method:
    """Choose modes or steps. `guess` is near the state at t = 0, for a nonlinear run that is given none."""
    model = timeline.model
    if has_constant_matrices(model.problem) and model.solver.runs_to_the_end and timeline.signals.factors is not None:
        channels = Channels(timeline.signals, timeline.exact_edges)
        if len(channels.places) <= tuning.BASIS_MOST_LOADS:
            return ByModes(timeline, channels, probes, progress)
    return BySteps(timeline, probes, progress, guess)


class ByModes(Method):
    name = "modes"

    def __init__(
        self,
        timeline: Timeline,
        channels: Channels,
        probes: Probes,
        progress: Progress,
        near: "ByModes | None" = None,
        share: float = 1.0,
    ) -> None:
        """It starts from the basis of a `near` run, and has this share of its error."""
        model, self.timeline, self._progress, self._halvings = timeline.model, timeline, progress, 0
        self.check_size = tuning.ASSEMBLED_REFERENCE_NODES[model.mesh.dim]
        self._home = model.space if model.case.uncertain else None
        self._when_small: float = (
            share * near._when_small if near else tuning.ENSEMBLE_BASIS_RTOL if self._home else tuning.SMALL_BASIS_RTOL
        )
        size = model.space.size
        is_small = size <= tuning.SMALL_BASIS_NODES and is_factor_quicker(size, model.mesh.dim, MANY_LOADS)
        # A tolerance tightens the basis as far as it needs. A derivative would magnify the noise of looser solves.
        self._is_loose = model.case.has_tolerance and not (is_small or timeline.derivatives)
        when_large = tuning.FIRST_BASIS_RTOL if self._is_loose else tuning.LARGE_BASIS_RTOL[model.degree]
        accuracy = self._when_small if is_small else when_large
        self._accuracy: float = max(share * near._accuracy if near else accuracy, _TIGHTEST)
        progress(f"assembling {model.mesh.n_cells:,} cells")
        self._model = ReducedModel(timeline, channels, Assembled(model.problem, model.space, home=self._home), probes)
        for vector in near._model.basis.vectors if near else ():
            self._model.basis.add(vector)
        self._grow()

    def _grow(self) -> None:
        basis, self._model.operators.rtol = self._model.basis, max(self._accuracy * self._is_loose, TIGHTEST_RTOL)
        basis.grow(partial(basis.is_within, self._accuracy), self._progress)
        self.mean, self._size = self._model.trajectory(basis.sizes[-2], self._halvings), basis.size
        self._model.operators.release()

    @cached_property
    def better(self) -> Trajectory:
        return self._model.trajectory(self._size, self._halvings + 1)

    def tightened(self) -> "ByModes | None":
        """Grow the basis, which stays shared, since further vectors leave the first ones as they are."""
        if self._accuracy <= _TIGHTEST:
            return None
        other = copy(self)
        vars(other).pop("better", None)
        other._accuracy = self._accuracy * tuning.BASIS_TIGHTENING
        other._halvings = min(self._halvings + 1, tuning.STEP_MOST_HALVINGS)
        other._grow()
        return other

    def nearby(self, timeline: Timeline, share: float, like: Method | None = None) -> "ByModes":
        channels = Channels(timeline.signals, timeline.exact_edges)
        near, share = (like, 1.0) if isinstance(like, ByModes) else (self, share)
        return ByModes(
            timeline,
            channels,
            nudged(self._model.probes, self.timeline.model.space, timeline.model.problem),
            self._progress,
            near,
            share,
        )

    def reference(self, problem: Problem, grading: Grading, probes: Probes, like: Trajectory | None = None) -> Pair:
        coarse, reference = self._model, Reference(problem.at_time(0), grading, grading.corners)
        most = tuning.ASSEMBLED_GRID_NODES if has_planes(grading.space.mesh) and not self._home else self.check_size
        is_large = grading.space.size > most and problem.mesh.dim > 1
        operators: Operators
        if is_large:
            operators = MatrixFree(reference)
        else:
            softening = reference.system.operator.matrix(grading.space, 1 - reference.stiffness_factors)
            operators = Assembled(reference.system.problem, grading.space, softening, self._home)
        fine = ReducedModel(coarse.timeline, coarse.channels, operators, probes)
        basis = fine.basis
        if not is_large:
            basis.grow(partial(basis.is_within, max(min(self._accuracy, self._when_small), _TIGHTEST)), self._progress)
        elif like is not None and like.vectors is not None:
            for vector in like.vectors:
                basis.add(vector)
        else:
            # It starts from all that the mean holds, so its few loose solves go to the difference alone.
            for vector in (*coarse.basis.loads.lifts, *coarse.basis.vectors):
                basis.add(operators.dofs.expand(operators.dofs.unknowns_of(grading.transfer @ vector)))
            held = basis.size

            def is_enough(before: ndarray, after: ndarray) -> bool:
                last, added = (basis.norms(after - one) for one in (before, basis.responses(held)))
                is_full = basis.size >= held + tuning.REFERENCE_MOST_VECTORS[problem.mesh.dim]
                return bool((last <= tuning.REFERENCE_BASIS_RTOL * added).all()) or is_full

            basis.grow(is_enough, self._progress)
        operators.release()
        return Pair(self.better, fine.trajectory(basis.size, self._halvings + 1))

    def moved(self, problem: Problem, space: Space, probes: Probes) -> Pair:
        """Return both runs on the same basis, so that what it lacks cancels."""
        mean = self._model
        after = ReducedModel(mean.timeline, mean.channels, Assembled(problem, space), probes)
        after.operators.rtol = min(mean.operators.rtol, tuning.SHAPE_RESPONSE_RTOL)
        for vector in mean.basis.vectors:
            after.basis.add(vector)
        after.basis.grow(partial(after.basis.is_within, self._accuracy), self._progress)
        after.operators.release()
        before = ReducedModel(mean.timeline, mean.channels, mean.operators, mean.probes)
        for vector in after.basis.vectors:
            before.basis.add(vector)
        return Pair(*(one.trajectory(one.basis.size, self._halvings) for one in (before, after)))


class BySteps(Method):
    name = "steps"

    def __init__(
        self,
        timeline: Timeline,
        probes: Probes,
        progress: Progress,
        guess: ndarray | None,
        plan: StepPlan | None = None,
    ) -> None:
        """A run that is given its `plan` only serves another, and takes every solve to its end."""
        model, self.timeline, self._probes, self._progress, self._halvings = (
            timeline.model,
            timeline,
            probes,
            progress,
            0,
        )
        self._enthalpies, self._has_policy = enthalpies_of(timeline), plan is None and not model.solver.runs_to_the_end
        self.has_fronts = bool(self._enthalpies)
        self.check_size = tuning.STEPPED_CHECK_NODES
        equations = TimedEquations(timeline, model.problem, model.space, self._enthalpies)
        self._stepper = Stepper(timeline, equations, probes, progress, guess)
        self._take(*self._stepper.run(plan))

    def _take(self, converged: Trajectory, plan: StepPlan) -> None:
        self._converged, self._plan = converged, plan
        self.policy = StagePolicy(self.timeline.model.solver) if self._has_policy else None
        self.mean = self._run(self._stepper.equations, self._probes, self.policy) if self.policy else converged

    def _run(
        self, equations: TimedEquations, probes: Probes, policy: StagePolicy | None = None, start: ndarray | None = None
    ) -> Trajectory:
        start = self._converged.state(0) if start is None else start
        return Stepper(self.timeline, equations, probes, self._progress, start, policy).run(self._plan).trajectory

    @property
    def converged(self) -> Trajectory:
        return self._converged

    @cached_property
    def better(self) -> Trajectory:
        return self._stepper.run(self._plan.halved()).trajectory

    def draws(self) -> list[Trajectory]:
        spec = self.timeline.model.solver
        streams = np.random.default_rng(spec.seed).spawn(tuning.SOLVER_DRAWS * (spec.error_model == "conditioned"))
        return [self._run(self._stepper.equations, self._probes, StagePolicy(spec, rng)) for rng in streams]

    def tightened(self) -> "BySteps | None":
        if self._halvings == tuning.STEP_MOST_HALVINGS:
            return None
        other = copy(self)
        vars(other).pop("better", None)
        other._halvings += 1
        other._take(self.better, self._plan.halved())
        return other

    def nearby(self, timeline: Timeline, share: float, like: Method | None = None) -> "BySteps":
        plan = replace(self._plan.moved(self.timeline, timeline), looseness=share * self._plan.looseness)
        probes = nudged(self._probes, self.timeline.model.space, timeline.model.problem)
        return BySteps(timeline, probes, self._progress, self._converged.state(0), plan)

    def reference(self, problem: Problem, grading: Grading, probes: Probes, like: Trajectory | None = None) -> Pair:
        model, space = self.timeline.model, grading.space
        # Under a tolerance only the last mesh needs the better run, and a table of the enthalpy cannot be shared.
        is_parallel = model.space.size >= _WORTH_A_THREAD and not (model.case.has_tolerance or self.has_fronts)
        with meanwhile(lambda: self.better) if is_parallel else nullcontext():
            equations = TimedEquations(
                self.timeline, problem.on(space.mesh), space, self._enthalpies, is_reference=True
            )
            return Pair(
                self._converged, self._run(equations, probes, start=grading.transfer @ self._converged.state(0))
            )

    def moved(self, problem: Problem, space: Space, probes: Probes) -> Pair:
        return Pair(self._converged, self._run(TimedEquations(self.timeline, problem, space, self._enthalpies), probes))
