"""Settling on the one mesh that all runs share. It must meet the tolerances over the inputs, not just at the means."""

from dataclasses import dataclass, replace

from pfem.case import Case
from pfem.field import Field, Quantity
from pfem.parallel.pool import WorkerPool
from pfem.propagation.inputs import Inputs, with_values
from pfem.propagation.numerical import NumericalError, measure
from pfem.propagation.runner import Batches
from pfem.propagation.strata import Strata
from pfem.propagation.truncation import Truncation, resolve_fields
from pfem.study.adapt import Goal, goals_of, next_mesh
from pfem.study.result import Level, Progress, Result
from pfem.study.run import Run

_MOST_ROUNDS = 20  # a last resort: the limit on unknowns usually ends the refinement first
# The means that relative tolerances are shares of are still rough here, so a goal needs some room.
_ROOM, _MEAN_ERROR = 0.9, 0.3
_SOLVER_SHARE = 0.3  # of a bar: beyond it, solving further is cheaper than refining


@dataclass(frozen=True, eq=False)
class SharedMesh:
    run: Run  # at the nominal inputs
    batches: Batches
    error: NumericalError
    truncation: Truncation
    levels: tuple[Level, ...]
    check_runs: int
    obstacle: str  # why the mesh was refined no further


def goals_over_inputs(
    case: Case, field: Field, quantities: dict[str, Quantity], field_spread: float, mean_error: float = 0
) -> list[Goal]:
    """A relative tolerance is a share of the mean, or of the spread where that is larger, less `mean_error` spreads."""
    sized = dict(quantities)
    for name, quantity in quantities.items():
        if quantity.mean is not None:
            sized[name] = replace(
                quantity, mean=max(abs(quantity.mean), quantity.parts["inputs"]) - mean_error * quantity.parts["inputs"]
            )
    return goals_of(case, field, sized, (1 - mean_error) * field_spread)


def choose_mesh(
    run: Run, strata: Strata | None, nominal: Result, workers: WorkerPool, progress: Progress
) -> SharedMesh:
    """Each mesh is judged at fresh draws, and not at those that it was refined for."""
    case, levels, check_runs = run.model.case, nominal.levels, 0
    inputs, solver, is_refined = replace(Inputs.of(run.model, run.space), strata=strata), case.solver, False
    round_number = 0
    while True:
        round_number += 1
        model = replace(run.model, case=replace(case, solver=solver))
        batches, truncation = resolve_fields(Batches(model, run.space, inputs, workers, progress))
        error, inputs = measure(batches, round_number), batches.inputs
        check_runs += truncation.runs + len(error.draws)
        quantities, field = {name: error.quantity(name) for name in case.quantities}, error.field
        if is_refined:
            bars = {name: _numerical_only(quantity) for name, quantity in quantities.items()}
            levels += (Level(len(run.system.free), model.mesh.n_cells, field.rms_stds()["std"], bars),)
        goals = goals_over_inputs(case, field, quantities, error.field_spread, _MEAN_ERROR)
        unmet = [
            replace(goal, allowed=_ROOM * goal.allowed) for goal in goals if goal.half_width > _ROOM * goal.allowed
        ]
        if (
            solver.rtol
            and solver.maxiter is None
            and any(goal.solver > _SOLVER_SHARE * goal.half_width for goal in unmet)
        ):
            solver, is_refined = replace(solver, rtol=0, atol=0), False
            continue
        is_last = not unmet or round_number >= _MOST_ROUNDS
        step = "refinement no longer shrinks it" if is_last else next_mesh(run, unmet, error.indicators_of)
        if isinstance(step, str):
            return SharedMesh(run, batches, error, truncation, levels, check_runs, step)
        space, is_refined = step[1], True
        progress(f"refining to {space.mesh.n_cells:,} cells, for the error away from the nominal inputs")
        run = Run.of(*with_values(replace(run.model, mesh=space.mesh), space, {}), progress)


def _numerical_only(quantity: Quantity) -> Quantity:
    return replace(quantity, parts={part: std for part, std in quantity.parts.items() if part != "inputs"})
