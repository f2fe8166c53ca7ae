"""The one refinement loop: solve, estimate, mark, refine, until the tolerances are met."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Generic, Protocol, Self, TypeVar

import numpy as np
from numpy import ndarray

from pfem.estimate.layers import refine_across_layers
from pfem.estimate.marking import dorfler_mark, refinements, shares_after_raising
from pfem.fem.conforming import follow_jumps
from pfem.fem.space import Space
from pfem.fem.system import count_unknowns
from pfem.memory import fits_in_memory
from pfem.mesh.refine import shortest_edge
from pfem.mesh.refinement_map import RefinementMap
from pfem.model.limits import bytes_needed
from pfem.model.model import Model
from pfem.study.degree import degree_to_reach
from pfem.study.goals import Goal, corrected_values, goals_of_run, indicators_for
from pfem.study.result import Level, Progress
from pfem.study.run import Run, confirm, measure, solve_model

_MOST_LEVELS = 100  # a last resort: the limit on unknowns usually ends the refinement first
# What one level tries for: a little under the tolerance, but no more than predictions from its mesh can be trusted.
_AIM, _MOST_REDUCTION, _MOST_GROWTH = 0.7, 0.05, 3
_MOST_REDUCTION_AT_HIGH_DEGREE = 0.005  # the error then lies at corners, whose rates are known
# A tolerance that no mesh can meet is followed up to this many unknowns, so that its answer is still a good one.
_HOPELESS_UNKNOWNS = 15_000
_LAYERED_UNKNOWNS = 200_000  # a trial that may be thrown away stays under this
_LAYERED_SHARE = 0.7  # of the error, which must lie in layers for that trial to be made
_MOST_GOALS = 6  # that are marked for one by one
_ROUNDING = "rounding error allows no less"
_SHAPE = (
    "the mesh does not tell the shape of its curved walls more closely. Give them more facets or cells of a higher "
    'order, give the geometry itself as mesh.file, or set mesh.shape = "faceted" if the cells are the true shape'
)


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
        """With bars that can be reported, or itself if they already can."""


Judged = TypeVar("Judged", bound=Assessment)


@dataclass(frozen=True, eq=False)
class Refined(Generic[Judged]):
    last: Judged
    levels: tuple[Level, ...]
    obstacle: str  # why the mesh was refined no further

    @property
    def shortfalls(self) -> tuple[str, ...]:
        return tuple(goal.shortfall(_SHAPE if goal.is_beyond_shape else self.obstacle) for goal in self.last.unmet)


def refine_until_met(run: Run, assess: Callable[[Run], Judged], progress: Progress) -> Refined[Judged]:
    """Each solve starts from the last. If the solver's error is in the way, it goes on to rounding from then on."""
    now, levels, may_layer = assess(run), list[Level](), True
    del run
    while True:
        mean, model = now.run.mean, now.run.model
        may_tighten = mean.belief.status == "converged" and (model.solver.rtol or model.solver.atol)
        may_tighten = may_tighten and not model.case.time  # a run in time has seen to that itself
        if may_tighten and any(goal.needs_tighter_solver for goal in now.unmet):
            model = replace(model, solver=replace(model.solver, rtol=0, atol=0))
            now = assess(solve_model(model, progress, system=mean.system, start=mean.best, cycle=mean.cycle))
            continue
        step = _next_mesh(now) if now.unmet and len(levels) < _MOST_LEVELS else "refinement no longer shrinks it"
        # Only a mesh that may be the last needs a reference that has been checked.
        if isinstance(step, str) and (checked := now.confirmed()) is not now:
            now = checked
            continue
        levels.append(now.level)
        if isinstance(step, str):
            return Refined(now, tuple(levels), step)
        # A layer costs far fewer cells if they shrink only across it. That is tried for as long as it pays.
        if may_layer and (layered := _across_layers(now, assess, progress)):
            now = layered
            continue
        refinement, finer = step
        progress(f"refining to {finer.mesh.n_cells:,} cells of degree {finer.degree}, level {len(levels)}")
        start, may_layer = finer.space.interpolation(model.space, refinement) @ mean.best, False
        del now, mean, model
        now = assess(solve_model(finer, progress, start=start))


def _across_layers(now: Judged, assess: Callable[[Run], Judged], progress: Progress) -> Judged | None:
    model, worst = now.run.model, max(now.unmet, key=lambda goal: goal.mesh / (goal.allowed or 1e-300))
    refinement = refine_across_layers(model.problem, dorfler_mark(now.indicators(worst), _LAYERED_SHARE))
    if refinement is None:
        return None
    refinement = follow_jumps(model.problem, refinement)
    finer = model.on(refinement.fine)
    if (
        count_unknowns(finer.problem, finer.space) > model.case.accuracy.max_unknowns
        or finer.space.size > _LAYERED_UNKNOWNS
    ):
        return None
    solved = solve_model(finer, progress, start=finer.space.interpolation(model.space, refinement) @ now.run.mean.best)
    if _is_still_far(solved, now.run, worst.name):
        return None
    trial = assess(solved)
    return trial if any(goal.name == worst.name and goal.mesh < worst.mesh / 2 for goal in trial.goals) else None


def _is_still_far(trial: Run, before: Run, name: str | None) -> bool:
    """Whether the reference of the run before shows that a trial has not halved the error. That saves it its own."""
    case = before.model.case
    if name is None or case.time or case.uncertain or (mean := trial.quantities[name].mean) is None:
        return False
    return bool(abs(mean - corrected_values(before)[name]) > before.quantities[name].parts.get("mesh", np.inf) / 2)


def _next_mesh(now: Assessment) -> tuple[RefinementMap, Model] | str:
    """The model on a refined mesh, or the reason why there is none."""
    model, mesh = now.run.model, now.run.model.mesh
    helped = [goal for goal in now.unmet if not goal.is_beyond_shape]
    if not helped:
        return _SHAPE
    helped = [goal for goal in helped if goal.solver < goal.allowed or goal.mesh > goal.solver]
    if now.run.mean.system.dofs.count > _HOPELESS_UNKNOWNS:
        has_zero = any(goal.is_zero for goal in helped)
        helped = [goal for goal in helped if not goal.is_zero and not goal.is_under_rounding]
        if has_zero and not helped:
            return "its value cannot be told from zero, and no mesh meets a percentage of that"
    if not helped:
        return (
            _ROUNDING if now.run.mean.belief.status == "converged" else "the solver stopped early; raise solver.maxiter"
        )
    is_too_small = np.ptp(mesh.points[mesh.cells], axis=1).max(axis=1) < 2 * shortest_edge(mesh)
    indicators, reductions = [], []
    for goal in helped:
        sizes = now.indicators(goal)
        if sizes[is_too_small].sum() < sizes.sum() / 2:
            indicators.append(sizes)
            rest = np.hypot(goal.solver, goal.shape)
            wanted = max(goal.allowed**2 - rest**2, (goal.solver / 2) ** 2, (goal.shape / 3) ** 2) ** 0.5
            reductions.append(min(_AIM * wanted / goal.mesh, _AIM))
    found: tuple[RefinementMap, Model] | str = _ROUNDING
    if indicators and (raised := _at_higher_degree(model, min(reductions))):
        shares = shares_after_raising(model.problem, model.degree, raised.degree)
        reductions = [one * sizes.sum() / (sizes @ shares) for one, sizes in zip(reductions, indicators, strict=True)]
        indicators = [sizes * shares for sizes in indicators]
        model, found = raised, (RefinementMap.unchanged(mesh), raised)
    most = _MOST_REDUCTION if model.degree <= 2 else _MOST_REDUCTION_AT_HIGH_DEGREE
    reductions = [max(one, most) for one in reductions]
    if len(indicators) > _MOST_GOALS:
        # The nearer goals steer together, each by how far it has to go.
        order = np.argsort(reductions, kind="stable")
        far, near = order[: _MOST_GOALS - 1], order[_MOST_GOALS - 1 :]
        joint = np.sum([indicators[one] / (indicators[one].sum() * reductions[one]) for one in near], axis=0)
        indicators = [*(indicators[one] for one in far), joint]
        reductions = [reductions[one] for one in (*far, near[0])]
    for refinement in refinements(model.problem, model.degree, indicators, reductions) if indicators else ():
        finer = model.on(refinement.fine)
        if reason := _too_large(finer):
            return reason if isinstance(found, str) else found
        found = refinement, finer
        if finer.space.size >= _MOST_GROWTH * model.space.size:
            break
    return found


def _at_higher_degree(model: Model, reduction: float) -> Model | None:
    degree = degree_to_reach(model, reduction)
    if degree == model.degree:
        return None
    raised = replace(model.on(model.mesh), space=Space(model.mesh, degree))
    return None if _too_large(raised) else raised


def _too_large(model: Model) -> str | None:
    most = model.case.accuracy.max_unknowns
    if count_unknowns(model.problem, model.space) > most:
        return f"a finer mesh would pass accuracy.max_unknowns = {most:,}"
    return (
        None
        if fits_in_memory(bytes_needed(model.case, model.mesh, model.degree))
        else "a finer mesh would not fit in memory"
    )


@dataclass(frozen=True, eq=False)
class RunAssessment:
    """The bars of one run."""

    run: Run

    @cached_property
    def goals(self) -> list[Goal]:
        return goals_of_run(self.run)

    @property
    def unmet(self) -> list[Goal]:
        # Over uncertain inputs, a percentage of zero becomes a percentage of the spread.
        return [
            goal for goal in self.goals if not goal.is_met and not (goal.may_be_zero and self.run.model.case.uncertain)
        ]

    @property
    def level(self) -> Level:
        run = self.run
        return Level(run.mean.system.dofs.count, run.model.mesh.n_cells, run.field.rms_stds()["std"], run.quantities)

    def indicators(self, goal: Goal) -> ndarray:
        return indicators_for(self.run, goal)

    def confirmed(self) -> "RunAssessment":
        run = confirm(self.run)
        return self if run is self.run else RunAssessment(run)


def refine_to_tolerance(run: Run, progress: Progress) -> Refined[RunAssessment]:
    return refine_until_met(run, lambda solved: RunAssessment(measure(solved, progress)), progress)
