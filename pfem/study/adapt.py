"""Refining the mesh until the tolerances are met."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy import ndarray

from pfem.case import Case
from pfem.estimate.layers import refine_across_layers
from pfem.estimate.marking import dorfler_mark, refinements
from pfem.fem.space import Space
from pfem.fem.system import System, count_unknowns
from pfem.field import Z95, Field, Quantity
from pfem.field.quantity import inputs_of
from pfem.memory import fits_in_memory
from pfem.mesh.refine import shortest_edge
from pfem.mesh.refinement_map import RefinementMap
from pfem.model.limits import bytes_needed
from pfem.study.result import Level
from pfem.study.run import Run

_MOST_LEVELS = 100
# What one level tries for: a little under the tolerance, but no more than predictions from its mesh can be trusted.
_AIM, _MOST_REDUCTION, _MOST_GROWTH = 0.7, 0.05, 3
# A tolerance that no mesh can meet is followed up to this many unknowns, so that its answer is still a good one.
_HOPELESS_UNKNOWNS = 15_000
_LAYERED_UNKNOWNS = 200_000  # a trial that may be thrown away stays under this
# Rounding error grows by this factor or more while refinement shrinks the mesh error by that one.
_ROUNDING_GROWTH, _MESH_SHRINKAGE = 10, 1000


@dataclass(frozen=True)
class Goal:
    """A tolerance and the 95% half-widths that count against it. The field's has no name."""

    name: str | None
    allowed: float
    solver: float
    mesh: float
    is_share_of_nothing: bool = False  # the tolerance is relative, and the value may be zero

    @property
    def half_width(self) -> float:
        return float(np.hypot(self.solver, self.mesh))

    @property
    def is_met(self) -> bool:
        return self.half_width <= self.allowed

    @property
    def needs_tighter_solver(self) -> bool:
        return self.solver > min(0.3 * self.half_width, self.allowed / _ROUNDING_GROWTH)

    @property
    def is_under_rounding(self) -> bool:
        """Once the solver has gone as far as it can."""
        is_far = self.mesh > _MESH_SHRINKAGE * self.allowed
        return self.solver * (_ROUNDING_GROWTH if is_far else 1) >= self.allowed

    def shortfall(self, reason: str) -> str:
        what = "the field" if self.name is None else self.name
        cure = " Its value may be zero, so give the tolerance as a number." * self.is_share_of_nothing
        return f"The tolerance on {what} is {self.allowed:.3g}, but its bar is ± {self.half_width:.3g}: {reason}.{cure}"


def goals_of(case: Case, field: Field, quantities: dict[str, Quantity], least_range: float = 0) -> list[Goal]:
    goals = []
    if case.accuracy.tolerance is not None:
        solver, mesh = (Z95 * field.rms_stds().get(part, 0) for part in ("std_solver", "std_mesh"))
        # A constant field has no range to take a share of.
        scale = max(float(np.ptp(field.values)), 1e-6 * float(np.abs(field.values).max()), least_range)
        goals.append(Goal(None, case.accuracy.tolerance.absolute(scale), solver, mesh))
    for name, quantity in quantities.items():
        tolerance = case.quantities[name].tolerance
        if tolerance is not None and quantity.mean is not None:
            solver, mesh = (Z95 * quantity.parts.get(part, 0) for part in ("solver", "mesh"))
            is_share_of_nothing = tolerance.relative and abs(quantity.mean) <= solver + mesh
            goals.append(Goal(name, tolerance.absolute(quantity.mean), solver, mesh, is_share_of_nothing))
    return goals


def refine_to_tolerance(run: Run) -> tuple[Run, list[Level], list[str]]:
    """The last run, the convergence table, and a sentence for each tolerance that was not met."""
    levels: list[Level] = []
    options: dict[str, Any] = {}
    may_layer = True
    while True:
        field, quantities = run.field(), run.quantities()
        unmet = [goal for goal in goals_of(run.model.case, field, quantities) if not goal.is_met]
        if run.model.case.uncertain:  # over the inputs, such a tolerance becomes a share of the spread
            unmet = [goal for goal in unmet if not goal.is_share_of_nothing]
        if run.belief.status == "converged" and not options and any(goal.needs_tighter_solver for goal in unmet):
            options = {"rtol": 0, "atol": 0}
            run = Run(run.system, run.best[run.system.free], run.progress, run.cycle, **options)
            continue
        step = next_mesh(run, unmet) if unmet and len(levels) < _MOST_LEVELS else "refinement no longer shrinks it"
        # Only a mesh that may be the last needs a reference that has been checked.
        if isinstance(step, str) and run.mesh_bars and run.mesh_bars.settle():
            continue
        levels.append(Level(len(run.system.free), run.model.mesh.n_cells, field.rms_stds()["std"], quantities))
        if isinstance(step, str):
            return run, levels, [goal.shortfall(step) for goal in unmet]
        refinement, space = step
        # A layer costs far fewer cells if they shrink only across it. That is tried for as long as it pays.
        if may_layer and (layered := _across_layers(run, unmet, options)):
            run = layered
            continue
        may_layer = False
        run.progress(f"refining to {space.mesh.n_cells:,} cells, level {len(levels)}")
        start, model, progress = space.interpolation(run.space, refinement) @ run.best, run.model, run.progress
        del run, field
        system = System(replace(model, mesh=space.mesh), space)
        run = Run(system, start[system.free], progress, None, **options)


def _across_layers(run: Run, unmet: list[Goal], options: dict[str, Any]) -> Run | None:
    worst = max(unmet, key=lambda goal: goal.mesh / (goal.allowed or 1e-300))
    refinement = refine_across_layers(run.model, dorfler_mark(indicators_for(run, worst), 0.7))
    if refinement is None:
        return None
    refinement = run.model.follow_jumps(refinement)
    model, space = run.model.on(refinement.fine), Space(refinement.fine, run.space.degree)
    if count_unknowns(model, space) > model.case.accuracy.max_unknowns or space.size > _LAYERED_UNKNOWNS:
        return None
    system = System(model, space)
    finer = Run(system, (space.interpolation(run.space, refinement) @ run.best)[system.free], run.progress, **options)
    goals = {goal.name: goal for goal in goals_of(model.case, finer.field(), finer.quantities())}
    return finer if worst.name in goals and goals[worst.name].mesh < worst.mesh / 2 else None


def next_mesh(
    run: Run, unmet: list[Goal], indicators_of: Callable[[Goal], ndarray] | None = None
) -> tuple[RefinementMap, Space] | str:
    """The refined mesh, or the reason why there is none. The indicators are the run's own, unless others are given."""
    rounding = "rounding error allows no less"
    helped = [goal for goal in unmet if goal.solver < goal.allowed or goal.mesh > goal.solver]
    if len(run.system.free) > _HOPELESS_UNKNOWNS:
        zero = [goal for goal in helped if goal.is_share_of_nothing and _is_zero_in_reference(run, goal)]
        helped = [goal for goal in helped if goal not in zero and not goal.is_under_rounding]
        if zero and not helped:
            return "its value cannot be told from zero, and no mesh meets a percentage of that"
    if not helped:
        return rounding if run.belief.status == "converged" else "the solver stopped early; raise solver.maxiter"
    case, mesh = run.model.case, run.model.mesh
    too_small = np.ptp(mesh.points[mesh.cells], axis=1).max(axis=1) < 2 * shortest_edge(mesh)
    indicators, reductions = [], []
    for goal in helped:
        own = indicators_of(goal) if indicators_of else indicators_for(run, goal)
        if own[too_small].sum() < own.sum() / 2:
            indicators.append(own)
            wanted = max(goal.allowed**2 - goal.solver**2, (goal.solver / 2) ** 2) ** 0.5
            reductions.append(float(np.clip(_AIM * wanted / goal.mesh, _MOST_REDUCTION, _AIM)))
    found: tuple[RefinementMap, Space] | str = rounding
    for refinement in refinements(run.model, indicators, reductions) if indicators else ():
        space = Space(refinement.fine, run.space.degree)
        if count_unknowns(replace(run.model, mesh=space.mesh), space) > case.accuracy.max_unknowns:
            reason = f"a finer mesh would pass accuracy.max_unknowns = {case.accuracy.max_unknowns:,}"
        elif not fits_in_memory(bytes_needed(case, space.mesh, space.degree)):
            reason = "a finer mesh would not fit in memory"
        else:
            found = refinement, space
            if space.size < _MOST_GROWTH * run.space.size:
                continue
            break
        return reason if isinstance(found, str) else found
    return found


def _is_zero_in_reference(run: Run, goal: Goal) -> bool:
    """A mean that is merely wrong, as when it misses a small source, is not zero there."""
    assert run.mesh_bars is not None and goal.name is not None
    model, belief = run.model, run.quantity_belief()
    corrected = belief.means + run.mesh_bars.differences(belief.names)
    return bool(abs(belief.evaluate(model.case, model.scope, corrected)[goal.name]) <= 0.3 * goal.half_width)


def indicators_for(run: Run, goal: Goal) -> ndarray:
    assert run.mesh_bars is not None
    if goal.name is None:
        return run.mesh_bars.error.field_indicators()
    model, belief = run.model, run.quantity_belief()
    steps = np.sqrt(belief.covariances["mesh"].diagonal())
    centre = belief.evaluate(model.case, model.scope, belief.means)[goal.name]
    moved = belief.evaluate(model.case, model.scope, belief.means[:, None] + np.diag(steps))[goal.name]
    slopes = dict(zip(belief.names, np.nan_to_num(np.abs(moved - centre)) / np.where(steps > 0, steps, 1), strict=True))
    total = np.zeros(model.mesh.n_cells)
    for name in inputs_of(model.case, goal.name):
        total += slopes[name] * run.mesh_bars.indicators(name)
    # An error that no cell accounts for comes from the data, through quadrature or boundary values.
    return total if total.sum() > 0.02 * goal.mesh else run.mesh_bars.error.part.cell_squares + 1e-300
