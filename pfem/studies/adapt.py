"""The one refinement loop: solve, estimate, mark, refine, until the tolerances are met."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Generic, Protocol, Self, TypeVar

import numpy as np
from numpy import ndarray

from pfem.base import tuning
from pfem.estimate.layers import refine_across_layers
from pfem.estimate.marking import dorfler_mark
from pfem.fem.conforming import follow_jumps
from pfem.fem.system import count_unknowns
from pfem.field import Field, Quantity
from pfem.mesh.planes import has_planes
from pfem.mesh.refinement_map import RefinementMap
from pfem.model.model import Model
from pfem.studies.goals import Goal
from pfem.studies.next_mesh import BEYOND_SHAPE, LevelPlan, next_level
from pfem.studies.result import Level, Progress
from pfem.studies.run import Run, confirm, measure, solve_and_measure, solve_model
from pfem.studies.steady import Reused, SteadySolution


class Assessment(Protocol):
    """How the bars on one mesh stand against the tolerances: those of one run, or those over uncertain inputs."""

    @property
    def run(self) -> Run: ...

    @property
    def goals(self) -> list[Goal]: ...

    @property
    def unmet(self) -> list[Goal]:
        """The goals that call for a finer mesh."""

    @property
    def level(self) -> Level: ...

    def indicators(self, goal: Goal) -> ndarray: ...

    def confirmed(self) -> Self:
        """Return the assessment with bars that can be reported, or itself if they already can."""


Judged = TypeVar("Judged", bound=Assessment)


@dataclass(frozen=True, eq=False)
class Refined(Generic[Judged]):
    last: Judged
    levels: tuple[Level, ...]
    obstacle: str  # why the mesh was refined no further

    @property
    def shortfalls(self) -> tuple[str, ...]:
        return tuple(
            goal.shortfall(BEYOND_SHAPE if goal.is_beyond_shape else self.obstacle) for goal in self.last.unmet
        )


def refine_until_met(
    run: Run, assess: Callable[[Run], Judged], progress: Progress, solve: Callable[..., Run] = solve_model
) -> Refined[Judged]:
    """Refine until the tolerances are met. If the solver's error is in the way, it goes on to rounding from then on.

    `solve` takes the place of `solve_model` on each finer mesh.
    """
    now, levels, may_layer = assess(run), list[Level](), not has_planes(run.model.mesh)
    plan = LevelPlan(RefinementMap.unchanged(now.run.model.mesh))
    del run
    while True:
        mean, model = now.run.mean, now.run.model
        may_tighten = mean.record.status == "converged" and (model.solver.rtol or model.solver.atol)
        # A run in time has seen to its solves itself.
        if may_tighten and isinstance(mean, SteadySolution) and any(goal.needs_tighter_solver for goal in now.unmet):
            model = replace(model, solver=replace(model.solver, rtol=0, atol=0))
            now = assess(Run(SteadySolution.of(model, progress, mean.best, Reused(mean.system, mean.cycle)), {}))
            continue
        step: tuple[Model, LevelPlan] | str = "refinement no longer shrinks it"
        if now.unmet and len(levels) < tuning.MOST_LEVELS:
            step = next_level(now.run, plan, now.unmet, now.indicators)
        # Only a mesh that may be the last needs a reference that has been checked.
        if isinstance(step, str) and (checked := now.confirmed()) is not now:
            now = checked
            continue
        levels.append(now.level)
        if isinstance(step, str):
            return Refined(now, tuple(levels), step)
        # A layer costs far fewer cells if they shrink only across it. That is tried for as long as it pays.
        if may_layer and (layered := _across_layers(now, assess, progress)):
            now, plan = layered, LevelPlan(RefinementMap.unchanged(layered.run.model.mesh))
            continue
        (finer, plan), may_layer = step, False
        progress(f"refining to {finer.mesh.n_cells:,} cells of degree {finer.degree}, level {len(levels)}")
        start = plan.refinement and finer.space.interpolation(model.space, plan.refinement) @ mean.best
        del now, mean, model, step
        now = assess(solve(finer, progress, start=start))


def _across_layers(now: Judged, assess: Callable[[Run], Judged], progress: Progress) -> Judged | None:
    model, worst = now.run.model, max(now.unmet, key=lambda goal: goal.mesh / (goal.allowed or 1e-300))
    refinement = refine_across_layers(model.problem, dorfler_mark(now.indicators(worst), tuning.LAYER_TRIAL_SHARE))
    if refinement is None:
        return None
    refinement = follow_jumps(model.problem, refinement)
    finer = model.on(refinement.fine)
    if (
        count_unknowns(finer.problem, finer.space) > model.case.accuracy.max_unknowns
        or finer.space.size > tuning.LAYER_TRIAL_MOST_NODES
    ):
        return None
    solved = solve_model(finer, progress, start=finer.space.interpolation(model.space, refinement) @ now.run.mean.best)
    if _is_still_far(solved, now.run, worst.name):
        return None
    trial = assess(solved)
    return trial if any(goal.name == worst.name and goal.mesh < worst.mesh / 2 for goal in trial.goals) else None


def _is_still_far(trial: Run, before: Run, name: str | None) -> bool:
    """Return whether the last run's reference shows that a trial has not halved the error, which saves its own."""
    if name is None or before.model.case.uncertain or (mean := trial.quantities[name].mean) is None:
        return False
    return bool(abs(mean - before.corrected[name]) > before.quantities[name].parts.get("mesh", np.inf) / 2)


@dataclass(frozen=True, eq=False)
class RunAssessment:
    """The bars of one run."""

    run: Run

    @cached_property
    def goals(self) -> list[Goal]:
        return self.run.goals

    @property
    def unmet(self) -> list[Goal]:
        # Over uncertain inputs, a percentage of zero becomes a percentage of the spread.
        return [
            goal for goal in self.goals if not goal.is_met and not (goal.may_be_zero and self.run.model.case.uncertain)
        ]

    @property
    def level(self) -> Level:
        return level_of(self.run, self.run.field, self.run.quantities)

    def indicators(self, goal: Goal) -> ndarray:
        return self.run.indicators(goal)

    def confirmed(self) -> "RunAssessment":
        run = confirm(self.run)
        return self if run is self.run else RunAssessment(run)


def level_of(run: Run, field: Field, quantities: Mapping[str, Quantity]) -> Level:
    model = run.model
    return Level(run.mean.system.dofs.count, model.mesh.n_cells, field.rms_stds()["std"], quantities, model.degree)


def refine_to_tolerance(run: Run, progress: Progress) -> Refined[RunAssessment]:
    return refine_until_met(run, lambda solved: RunAssessment(measure(solved, progress)), progress, solve_and_measure)
