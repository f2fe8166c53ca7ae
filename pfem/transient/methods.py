"""The two ways through time. Each gives a mean, a better run that measures its error, and a run on a reference."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial

import numpy as np
from numpy import ndarray

from pfem.estimate.reference import DIRECT, Grading, Reference
from pfem.fem.dofs import dof_map
from pfem.fem.problem import Problem
from pfem.fem.quantities import QuantityOfInterest
from pfem.fem.space import Space
from pfem.parallel import meanwhile
from pfem.parallel.cached import cached_property
from pfem.transient.equations import Equations, Shared
from pfem.transient.instants import at_time, changing, matrix_data
from pfem.transient.modal import ReducedModel
from pfem.transient.operators import FACTORED, Assembled, MatrixFree, Operators
from pfem.transient.probes import Trajectory
from pfem.transient.signals import Channels
from pfem.transient.stepping import Stepper
from pfem.transient.timeline import Timeline

Progress = Callable[[str], object]
Probes = Sequence[QuantityOfInterest]
_MOST_CHANNELS = 24
# Of a step response. A small model is solved far past its mesh error, since that is nearly free.
_SMALL, _WHEN_SMALL, _WHEN_LARGE = 20_000, 1e-6, {1: 1e-3, 2: 1e-4}
_WHEN_MANY = 1e-4  # over uncertain inputs, whose hundreds of runs make that no longer free
_TIGHTER, _TIGHTEST = 0.03, 1e-12
_MOST_LOOSE = 24
_SETTLED = 0.3  # the last round of a large reference, next to all that it has added to the mean
_MOST_HALVINGS = 5
_WORTH_A_THREAD = 6000  # nodes; smaller steps are mostly work for the interpreter, which threads cannot share


class Method(ABC):
    name: str
    mean: Trajectory
    check_size: int  # a reference of up to so many nodes is cheap enough to be solved only as a check
    has_fronts = False  # whether fronts of latent heat cross the nodes, which makes the error of the steps erratic

    @property
    @abstractmethod
    def better(self) -> Trajectory:
        """On the same space, with far less error in time."""

    @abstractmethod
    def tighten(self) -> bool:
        """Make both more accurate, if that can be done."""

    @abstractmethod
    def reference(self, problem: Problem, grading: Grading, probes: Probes) -> tuple[Trajectory, Trajectory]:
        """A run on the mean's space and one on the reference's, which differ by the mesh error alone."""

    @abstractmethod
    def moved(self, problem: Problem, space: Space, probes: Probes) -> tuple[Trajectory, Trajectory]:
        """A run on the mean's cells and one on the same cells in other places, which differ by that alone."""

    def release(self) -> None:  # noqa: B027 (a method need not hold anything)
        """Let go of what only further solves on the mean's space need."""


def method_for(timeline: Timeline, probes: Probes, progress: Progress, guess: ndarray | None) -> Method:
    """`guess` is near the state at t = 0, for a nonlinear run that is given none."""
    problem = timeline.model.problem
    if (
        not problem.is_nonlinear
        and not changing(problem, matrix_data(problem))
        and timeline.signals.factors is not None
    ):
        channels = Channels(timeline.signals, timeline.exact_edges)
        if len(channels.places) <= _MOST_CHANNELS:
            return ByModes(timeline, channels, probes, progress)
    return BySteps(timeline, probes, progress, guess)


class ByModes(Method):
    name = "modes"

    def __init__(self, timeline: Timeline, channels: Channels, probes: Probes, progress: Progress) -> None:
        model, self._progress, self._halvings = timeline.model, progress, 0
        self.check_size = 40_000 if model.mesh.dim < 3 else FACTORED[3]
        self._home = model.space if model.case.uncertain else None
        self._when_small = _WHEN_MANY if model.case.uncertain else _WHEN_SMALL
        is_small = model.space.size <= min(_SMALL, FACTORED[model.mesh.dim])
        self._accuracy = self._when_small if is_small else _WHEN_LARGE.get(model.degree, 1e-5)
        progress(f"assembling {model.mesh.n_cells:,} cells")
        operators = Assembled(model.problem, model.space, home=self._home)
        self._model = ReducedModel(timeline, channels, operators, probes)
        self._grow()

    def _grow(self) -> None:
        basis = self._model.basis
        basis.grow(partial(basis.is_within, self._accuracy), self._progress)
        self.mean = self._model.trajectory(basis.sizes[-2], self._halvings)
        vars(self).pop("better", None)

    @cached_property
    def better(self) -> Trajectory:
        return self._model.trajectory(self._model.basis.size, self._halvings + 1)

    def tighten(self) -> bool:
        if self._accuracy <= _TIGHTEST:
            return False
        self._accuracy, self._halvings = self._accuracy * _TIGHTER, min(self._halvings + 1, _MOST_HALVINGS)
        self._grow()
        return True

    def release(self) -> None:
        self._model.operators.release()

    def reference(self, problem: Problem, grading: Grading, probes: Probes) -> tuple[Trajectory, Trajectory]:
        coarse, reference = self._model, Reference(at_time(problem, 0), grading, grading.corners)
        is_large = grading.space.size > max(DIRECT[problem.mesh.dim], self.check_size)
        operators: Operators
        if is_large:
            operators = MatrixFree(reference)
        else:
            operators = Assembled(reference.system.problem, grading.space, reference.softening, self._home)
        fine = ReducedModel(coarse.timeline, coarse.channels, operators, probes)
        basis = fine.basis
        if is_large:
            # It starts from all that the mean holds, so its few loose solves go to the difference alone.
            for vector in (*coarse.basis.loads.lifts, *coarse.basis.vectors):
                basis.add(operators.dofs.expand(operators.dofs.unknowns_of(grading.transfer @ vector)))
            held = basis.size

            def is_enough(before: ndarray, after: ndarray) -> bool:
                last, added = (np.linalg.norm(after - one, axis=0) for one in (before, basis.responses(held)))
                return bool((last <= _SETTLED * added).all()) or basis.size >= held + _MOST_LOOSE

            basis.grow(is_enough, self._progress)
        else:
            basis.grow(partial(basis.is_within, min(self._accuracy, self._when_small)), self._progress)
        operators.release()
        return self.better, fine.trajectory(basis.size, self._halvings + 1)

    def moved(self, problem: Problem, space: Space, probes: Probes) -> tuple[Trajectory, Trajectory]:
        """Both have the same basis, so that what it lacks cancels."""
        mean = self._model
        after = ReducedModel(mean.timeline, mean.channels, Assembled(problem, space), probes)
        for vector in mean.basis.vectors:
            after.basis.add(vector)
        after.basis.grow(partial(after.basis.is_within, self._accuracy), self._progress)
        after.operators.release()
        before = ReducedModel(mean.timeline, mean.channels, mean.operators, mean.probes)
        for vector in after.basis.vectors:
            before.basis.add(vector)
        return before.trajectory(before.basis.size, self._halvings), after.trajectory(after.basis.size, self._halvings)


class BySteps(Method):
    name, check_size = "steps", 2500

    def __init__(self, timeline: Timeline, probes: Probes, progress: Progress, guess: ndarray | None) -> None:
        model, self._timeline, self._progress, self._halvings = timeline.model, timeline, progress, 0
        self._shared = Shared.of(timeline, self._span())
        self.has_fronts = bool(self._shared.enthalpies)
        self._stepper = Stepper(timeline, Equations(model.problem, model.space, self._shared), probes, progress, guess)
        self.mean, self._plan = self._stepper.run()

    def _span(self) -> tuple[float, float]:
        """About the range of u, from the initial state and the fixed values."""
        model, spec = self._timeline.model, self._timeline.spec
        dofs = dof_map(at_time(model.problem, spec.end), model.space)
        values = [dofs.offsets[dofs.fixed], np.full(1, model.problem.typical_u if model.problem.is_nonlinear else 0)]
        if spec.initial:
            values.append(model.scope.evaluate(spec.initial, self._timeline.signals.points, finite=False).ravel())
        return float(np.nanmin(np.concatenate(values))), float(np.nanmax(np.concatenate(values)))

    @cached_property
    def better(self) -> Trajectory:
        return self._stepper.run(self._plan.halved())[0]

    def tighten(self) -> bool:
        if self._halvings == _MOST_HALVINGS:
            return False
        self.mean, self._plan, self._halvings = self.better, self._plan.halved(), self._halvings + 1
        del self.better
        return True

    def reference(self, problem: Problem, grading: Grading, probes: Probes) -> tuple[Trajectory, Trajectory]:
        model, start = self._timeline.model, grading.transfer @ self.mean.state(0)
        # Under a tolerance only the last mesh needs the better run, and a table of the enthalpy cannot be shared.
        is_parallel = model.space.size >= _WORTH_A_THREAD and not (model.case.has_tolerance or self.has_fronts)
        with meanwhile(lambda: self.better) if is_parallel else nullcontext():
            equations = Equations(problem.on(grading.space.mesh), grading.space, self._shared, is_reference=True)
            return self.mean, Stepper(self._timeline, equations, probes, self._progress, start).run(self._plan)[0]

    def moved(self, problem: Problem, space: Space, probes: Probes) -> tuple[Trajectory, Trajectory]:
        stepper = Stepper(
            self._timeline, Equations(problem, space, self._shared), probes, self._progress, self.mean.state(0)
        )
        return self.mean, stepper.run(self._plan)[0]
