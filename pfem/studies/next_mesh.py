"""The mesh and the degree that the next level of a refinement is solved with."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy import ndarray

from pfem.base import tuning
from pfem.base.memory import fits_in_memory
from pfem.estimate.edge_grading import choose_edges, grade_edges
from pfem.estimate.marking import refinements, shares_after_raising
from pfem.estimate.plane_marking import plane_refinements, shares_of_axes
from pfem.fem.space import Space
from pfem.fem.system import count_unknowns
from pfem.mesh.mesh import Mesh
from pfem.mesh.planes import has_planes
from pfem.mesh.refine import shortest_edge
from pfem.mesh.refinement_map import RefinementMap
from pfem.mesh.simplices import as_simplices
from pfem.model.limits import bytes_needed
from pfem.model.model import Model
from pfem.studies.degree import degree_of_grid, degree_to_reach, gains_from_degree
from pfem.studies.goals import Goal
from pfem.studies.run import Run

_ROUNDING = "rounding error allows no less"
BEYOND_SHAPE = (
    "the mesh does not tell the shape of its curved walls more closely. Give them more facets or cells of a higher "
    'order, give the geometry itself as mesh.file, or set mesh.shape = "faceted" if the cells are the true shape'
)


class Forecast(NamedTuple):
    """What halving cells is predicted to do for one goal."""

    goal: Goal
    reduction: float


@dataclass(frozen=True, eq=False)
class LevelPlan:
    """How a level's mesh was made."""

    grading: RefinementMap  # from the mesh in which refinement will go on, to the level's
    refinement: RefinementMap | None = None  # from the last level's mesh, if this one is a refinement of that
    forecast: Forecast | None = None

    def pace(self, goals: list[Goal]) -> float:
        """Return the power of the predicted reduction that came true. The next prediction will be off alike."""
        if self.forecast is None:
            return 1.0
        before, predicted = self.forecast
        if predicted > tuning.FORECAST_MOST_SHARE or not predicted * before.mesh > 0:
            return 1.0
        now = next((goal.mesh for goal in goals if goal.name == before.name and goal.mesh), predicted * before.mesh)
        return float(np.clip(np.log(now / before.mesh) / np.log(predicted), *tuning.FORECAST_POWER_RANGE))


def next_level(
    run: Run, last: LevelPlan, unmet: list[Goal], indicators_of: Callable[[Goal], ndarray]
) -> tuple[Model, LevelPlan] | str:
    """Return the next mesh and degree, or the reason why refinement stops. `last` is the plan of the run's level."""
    helped = _goals_to_follow(run, unmet)
    if isinstance(helped, str):
        return helped
    model, mesh = run.model, run.model.mesh
    is_too_small = np.ptp(mesh.points[mesh.cells], axis=1).max(axis=1) < 2 * shortest_edge(mesh)
    goals, indicators = list[Goal](), list[ndarray]()  # each cell's share of each goal's error
    for goal in sorted(helped, key=_aim):
        sizes = indicators_of(goal)
        if sizes[is_too_small].sum() < sizes.sum() / 2:
            goals.append(goal)
            indicators.append(last.grading.sum_in_parents(sizes / sizes.sum()))
    if not goals:
        return _ROUNDING

    if has_planes(mesh):
        return _with_more_planes(run, indicators, np.array([_aim(goal) for goal in goals]))
    base, candidates = last.grading.coarse, list[tuple[RefinementMap, Forecast | None]]()
    if cure := _without_halving(run, base, indicators, _aim(goals[0])):
        model, base, indicators = cure
        candidates.append((RefinementMap.unchanged(base), None))
    most = tuning.LEVEL_MOST_REDUCTION if model.degree <= 2 else tuning.HIGH_DEGREE_MOST_REDUCTION
    pace = last.pace(goals)
    aims = [_aim(goal) / sizes.sum() for goal, sizes in zip(goals, indicators, strict=True)]
    reductions = [max(aim ** (1 / pace), most) for aim in aims]
    indicators, reductions = _fewer(indicators, reductions)
    for refinement, predicted in refinements(model.problem.on(base), model.degree, indicators, reductions):
        candidates.append((refinement, None if cure else Forecast(goals[0], predicted[0])))
        growth = tuning.LEVEL_MOST_GROWTH_IN_3D if base.dim == 3 and not cure else tuning.LEVEL_MOST_GROWTH
        growth *= 2 if (reductions / predicted).min() > tuning.LEVEL_WITHIN_REACH else 1
        if refinement.fine.n_cells >= growth * base.n_cells or _is_at_the_limit(model, refinement):
            break
    reason = _ROUNDING
    for refinement, forecast in reversed(candidates):
        grading = grade_edges(model.problem.on(refinement.fine), model.degree)
        finer = model.on(grading.fine)
        if reason != _ROUNDING and finer.space.size < tuning.LEVEL_LEAST_GROWTH * run.model.space.size:
            break
        if not (reason := _too_large(finer)):
            is_nested = refinement.coarse is mesh and grading.fine is refinement.fine
            return finer, LevelPlan(grading, refinement if is_nested else None, forecast)
    return reason


def _with_more_planes(run: Run, indicators: list[ndarray], aims: ndarray) -> tuple[Model, LevelPlan] | str:
    """Return the next level of a grid of hexes, for which a higher degree is cheap."""
    model, mesh = run.model, run.model.mesh
    degree = degree_of_grid(model, float(aims.min()))
    if _too_large(replace(model, space=Space(mesh, degree))):
        degree = model.degree
    errors = np.array(indicators) * (
        shares_after_raising(model.problem, model.degree, degree) if degree > model.degree else 1
    )
    reductions = (aims / errors.sum(axis=1)).clip(min=tuning.LEVEL_MOST_REDUCTION)
    # The check of a small level often widens its bar, and to overshoot from there costs little.
    is_small = model.space.size * (1 + 1 / model.degree) ** 3 < tuning.PLANE_CHECKED_NODES
    reductions *= tuning.PLANE_SMALL_AIM if is_small else 1
    errors = errors[..., None] * shares_of_axes(model.problem, model.space, run.mean.best)
    candidates, reason = [RefinementMap.unchanged(mesh)] * (degree > model.degree), _ROUNDING
    for refinement in plane_refinements(model.problem, degree, errors, reductions):
        candidates.append(refinement)
        if refinement.fine.n_cells > tuning.LEVEL_MOST_GROWTH_IN_3D * mesh.n_cells:
            break
    for refinement in reversed(candidates):
        finer = replace(model.on(refinement.fine), space=Space(refinement.fine, degree))
        if not (reason := _too_large(finer)):
            return finer, LevelPlan(RefinementMap.unchanged(refinement.fine), refinement)
    return reason


def _aim(goal: Goal) -> float:
    """Return the share of its mesh error that a goal may keep."""
    rest = np.hypot(goal.solver, goal.shape)
    wanted = max(goal.allowed**2 - rest**2, (goal.solver / 2) ** 2, (goal.shape / 3) ** 2) ** 0.5
    return tuning.LEVEL_AIM * min(wanted / goal.mesh, 1) if goal.mesh else tuning.LEVEL_AIM


def _without_halving(
    run: Run, base: Mesh, indicators: list[ndarray], aim: float
) -> tuple[Model, Mesh, list[ndarray]] | None:
    """Return a higher degree, or more edges to grade towards, with what is predicted to be left of the indicators."""
    model, values = run.model, np.append(run.mean.best, run.model.problem.typical_values[0])
    if (degree := degree_to_reach(model, aim, values)) > model.degree:
        raised = replace(model.on(model.mesh), space=Space(model.mesh, degree))
        if not _too_large(raised):
            shares = shares_after_raising(model.problem.on(base), model.degree, degree)
            return raised, base, [sizes * shares for sizes in indicators]
    if base.dim < 3 or aim > tuning.EDGE_GRADING_AIM or not gains_from_degree(model):
        return None
    split = as_simplices(base)
    indicators = [(sizes / np.bincount(split.parents))[split.parents] for sizes in indicators]
    marked, shares = choose_edges(model.problem.on(split.fine), model.degree, indicators)
    return None if marked is split.fine else (model, marked, [sizes * shares for sizes in indicators])


def _goals_to_follow(run: Run, unmet: list[Goal]) -> list[Goal] | str:
    """Return the goals that a finer mesh can help, or the reason why there are none."""
    helped = [goal for goal in unmet if not goal.is_beyond_shape]
    if not helped:
        return BEYOND_SHAPE
    helped = [goal for goal in helped if goal.solver < goal.allowed or goal.mesh > goal.solver]
    if run.mean.system.dofs.count > tuning.HOPELESS_UNKNOWNS:
        has_zero = any(goal.is_zero for goal in helped)
        helped = [goal for goal in helped if not goal.is_zero and not goal.is_under_rounding]
        if has_zero and not helped:
            return "its value cannot be told from zero, and no mesh meets a percentage of that"
    if not helped:
        return _ROUNDING if run.mean.record.status == "converged" else "the solver stopped early; raise solver.maxiter"
    return helped


def _fewer(indicators: list[ndarray], reductions: list[float]) -> tuple[list[ndarray], list[float]]:
    """Pool the nearer of many goals, which come last, so that each steers by how far it has to go."""
    if len(indicators) <= tuning.MARKING_MOST_GOALS:
        return indicators, reductions
    far = tuning.MARKING_MOST_GOALS - 1
    joint = np.sum(
        [sizes / (sizes.sum() * aim) for sizes, aim in zip(indicators[far:], reductions[far:], strict=True)], 0
    )
    return [*indicators[:far], joint], reductions[: tuning.MARKING_MOST_GOALS]


def _is_at_the_limit(model: Model, refinement: RefinementMap) -> bool:
    """Return whether a further pass would exceed the limit on unknowns, without numbering the nodes."""
    return len(refinement.fine.points) * model.degree**model.mesh.dim > model.case.accuracy.max_unknowns


def _too_large(model: Model) -> str:
    """Say why the model is too large, or nothing if it may be solved."""
    most = model.case.accuracy.max_unknowns
    if count_unknowns(model.problem, model.space) > most:
        return f"a finer mesh would pass accuracy.max_unknowns = {most:,}"
    fits = fits_in_memory(bytes_needed(model.case, model.mesh, model.degree))
    return "" if fits else "a finer mesh would not fit in memory"
