"""Everything that `pfem solve` computes."""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from pfem.base.parallel import limited_threads
from pfem.errors import NoSolution
from pfem.fem.system import count_unknowns
from pfem.model.inlets import check_inlets
from pfem.model.limits import bytes_needed
from pfem.model.model import Model
from pfem.model.prepare import blaming
from pfem.pls import check_policy
from pfem.studies.adapt import refine_to_tolerance
from pfem.studies.degree import with_first_degree
from pfem.studies.finer_cells import finer_models, with_steep_layers
from pfem.studies.remarks import model_notes, unmet_expectations
from pfem.studies.result import Execution, Level, Progress, Result, silent
from pfem.studies.reuse import WarmStartCache
from pfem.studies.run import Run, confirm, result_of, solve_and_measure, with_details
from pfem.studies.table_ranges import check_table_ranges

if TYPE_CHECKING:
    from pfem.base.parallel.pool import WorkerPool

_QUICK_NODES = 5000  # a model this small may be done before the workers would have started
_PATIENCE_SECONDS = 1.5  # of work, which is worth starting them for


def check_study(model: Model) -> None:
    """Run the checks that need no solve. The modules for uncertain inputs and sensors are slow to import."""
    with blaming(model.case), limited_threads():
        check_table_ranges(model)
        solver = model.solver
        if solver.policy != "pcg":
            check_policy(solver.policy, solver.prior, solver.maxiter, count_unknowns(model.problem, model.space))
        if model.case.time:
            from pfem.studies.transient.readiness import check_in_time

            check_in_time(model)
        if model.case.needs_inversion or model.case.placement:
            from pfem.studies.inversion.study import check_inversion

            check_inversion(model)
        if model.case.measurements and not model.case.needs_inversion:
            from pfem.studies.calibration import check_measurements

            check_measurements(model)
        if model.case.uncertain:
            from pfem.studies.propagation import check_inputs

            check_inputs(model)


def solve_prepared(
    model: Model, progress: Progress = silent, execution: Execution | None = None, cache: WarmStartCache | None = None
) -> Result:
    """Refine, propagate and condition. `cache` holds what earlier runs on this space have left."""
    if not model.case.design:
        return _solve_one_design(model, progress, execution, cache)
    from pfem.studies.design import find_design

    with blaming(model.case), limited_threads():
        return find_design(model.case, partial(_solve_one_design, progress=progress, execution=execution), progress)


def _solve_one_design(
    model: Model, progress: Progress, execution: Execution | None, cache: WarmStartCache | None = None
) -> Result:
    if not (model.case.uncertain or model.case.measurements or model.case.readings or model.case.placement):
        return _solve_study(model, progress, cache)
    from pfem.base.parallel.pool import WorkerPool

    # The workers start beside the first solve, and a scheduler that does not answer is refused before it.
    with WorkerPool(execution if execution and model.case.uncertain else Execution(jobs=1)) as workers:
        _size_pool(workers, model)
        workers.start_workers("pfem.studies.propagation.runner")
        return _solve_study(model, progress, cache, workers)


def _size_pool(workers: "WorkerPool", model: Model) -> None:
    patience = _PATIENCE_SECONDS * (model.space.size < _QUICK_NODES)
    workers.expect(bytes_needed(model.case, model.mesh, model.degree), patience)


def _solve_study(
    model: Model, progress: Progress, cache: WarmStartCache | None, workers: "WorkerPool | None" = None
) -> Result:
    check_study(model)
    case = model.case
    with blaming(case), limited_threads():
        notes = model_notes(model)
        if case.time:
            from pfem.studies.transient.readiness import with_wall_layers

            (model, note), cache = with_wall_layers(model), None
            model, notes = with_first_degree(model), [*notes, *filter(None, [note])]
        elif graded := with_steep_layers(model):
            model, cache = graded, None
            notes.append(f"The cells were made thinner where the conductivity is steep, to {model.mesh.n_cells:,}.")
        run, levels, unmet = _solved_on_fine_enough_cells(model, progress, cache, notes)
        if run.model.mesh.kind != model.mesh.kind:
            notes.append(f"The {model.mesh.kind.name} cells were split into simplices, so that they could be refined.")
        if model.problem.variables:
            check_inlets(run.mean.problem_at())
        result = result_of(run)
        notes += check_table_ranges(model, result)
        result = replace(result, levels=levels, notes=tuple(notes), unmet=(*result.unmet, *unmet))
        if workers is not None:
            run, result = _over_inputs(run, result, workers, progress)
        return replace(
            result, quantities=with_details(result, run.mean), unmet=(*result.unmet, *unmet_expectations(result))
        )


def _over_inputs(run: Run, result: Result, workers: "WorkerPool", progress: Progress) -> tuple[Run, Result]:
    case = run.model.case
    _size_pool(workers, run.model)
    if case.needs_inversion:
        from pfem.studies.inversion.study import invert

        return invert(run, result, workers, progress)
    if case.uncertain:
        from pfem.studies.propagation import propagate

        run, result = propagate(run, result, workers, progress)
    if case.measurements:
        from pfem.studies.calibration import condition

        run, result = condition(run, result, workers, progress)
    if case.placement:
        from pfem.studies.inversion.study import placement_of

        result = replace(result, placement=placement_of(run, workers, progress))
    return run, result


class _Solved(NamedTuple):
    run: Run
    levels: tuple[Level, ...] = ()
    unmet: tuple[str, ...] = ()


def _solved(model: Model, progress: Progress, cache: WarmStartCache | None) -> _Solved:
    if model.case.has_tolerance:
        refined = refine_to_tolerance(solve_and_measure(model, progress), progress)
        return _Solved(refined.last.run, refined.levels, refined.shortfalls)
    return _Solved(
        cache.confirm(cache.solve(model)) if cache else confirm(solve_and_measure(model, progress), progress)
    )


def _solved_on_fine_enough_cells(
    model: Model, progress: Progress, cache: WarmStartCache | None, notes: list[str]
) -> _Solved:
    """Solve the model, and try finer cells before giving up, since coarse ones may lack a solution that it has."""
    try:
        return _solved(model, progress, cache)
    except NoSolution as error:
        failure = error
    for finer, change in () if model.case.time else finer_models(model):
        with suppress(NoSolution):
            solved = _solved(finer, progress, None)
            notes.append(f"No solution was found on the given cells, so they were {change}, to {finer.mesh.n_cells:,}.")
            return solved
    raise failure
