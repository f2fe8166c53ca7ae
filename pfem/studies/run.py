"""One solve of one model on one mesh, and its errors."""

from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from numpy import ndarray

from pfem.base import tuning
from pfem.base.parallel import meanwhile
from pfem.base.parallel.cached import cached_property
from pfem.case.derivatives import derivative_name
from pfem.estimate.cancelling import narrowed_parts
from pfem.estimate.errors import ErrorEstimate, MeshEstimate
from pfem.estimate.mesh_error import MeshError
from pfem.estimate.reference_mesh import PreparedReference
from pfem.estimate.shape import ShapeError
from pfem.fem.flows import cell_flux, flows_of
from pfem.fem.quantities import Extreme
from pfem.fem.system import System
from pfem.field import Field, Quantity
from pfem.mesh.smooth.bend import bent
from pfem.model.formulas import QuantityBelief, inputs_of
from pfem.model.model import Model
from pfem.studies.goals import Goal, field_weights, goals_of
from pfem.studies.history import History
from pfem.studies.result import Progress, Result, silent
from pfem.studies.solution import MeanSolution, history_of
from pfem.studies.steady import SteadySolution

_WORTH_A_THREAD = 3000  # nodes; a smaller reference is mostly work for the interpreter, which threads cannot share


@dataclass(frozen=True, eq=False)
class Run:
    """A mean, and the parts of its error that have been measured so far besides the solver's."""

    mean: MeanSolution
    measured: Mapping[str, ErrorEstimate]

    @property
    def model(self) -> Model:
        return self.mean.model

    @property
    def errors(self) -> dict[str, ErrorEstimate]:
        return {"solver": self.mean.solver_error, **self.measured}

    @property
    def mesh_error(self) -> MeshEstimate | None:
        error = self.measured.get("mesh")
        return error if isinstance(error, MeshEstimate) else None

    @property
    def shape_error(self) -> ShapeError | None:
        error = self.measured.get("shape")
        return error if isinstance(error, ShapeError) else None

    def with_errors(self, **errors: ErrorEstimate | None) -> "Run":
        return Run(self.mean, {**self.measured, **{name: one for name, one in errors.items() if one is not None}})

    @cached_property
    def field(self) -> Field:
        return self.field_at(None)

    def field_at(self, time: float | None) -> Field:
        mean, space = self.mean, self.model.space
        parts = {name: error.part(time) for name, error in self.errors.items()}
        # Readings of sensors weigh each error by itself.
        if isinstance(self.mesh_error, MeshError) and self.shape_error and not self.model.case.measurements:
            parts |= narrowed_parts(self.mesh_error, self.shape_error)
        field = Field(space, mean.state(time), parts)
        if (problem := mean.problem_at(time)) is not self.model.problem:
            field.flux = cell_flux(problem, space, field.values)
        return field

    @cached_property
    def quantity_belief(self) -> QuantityBelief:
        covariances = {name: error.covariance for name, error in self.errors.items()}
        infinite = {name: cause for error in self.errors.values() for name, cause in error.infinite.items()}
        return QuantityBelief(list(self.model.quantities), self.mean.means, covariances, infinite)

    @cached_property
    def quantities(self) -> dict[str, Quantity]:
        return self.quantity_belief.quantities(self.model.case, self.model.scope)

    @cached_property
    def corrected(self) -> Mapping[str, ndarray]:
        """The reference's value of each quantity."""
        belief, corrections = self.quantity_belief, self.mesh_error.differences[0].answers if self.mesh_error else 0
        return belief.evaluate(self.model.case, self.model.scope, belief.means + corrections)

    @cached_property
    def goals(self) -> list[Goal]:
        """The field's tolerance is for the worst of those that are kept, against the range of them all."""
        case, worst, least_range = self.model.case, self.field, self.mean.least_range
        for field in map(self.field_at, filter(None, self.mean.field_times) if case.accuracy.tolerance else ()):
            worst = max(worst, field, key=lambda one: one.rms_stds()["std"])
            least_range = max(least_range, field.space.by_field(field.values, np.ptp)[0])
        return goals_of(case, worst, self.quantities, least_range, self.corrected)

    def indicators(self, goal: Goal) -> ndarray:
        """Return what each cell adds to the mesh error of a goal. A formula's is its inputs' times its slopes."""
        model, belief, error = self.model, self.quantity_belief, self.mesh_error
        assert error is not None
        if goal.name is None:
            return error.field_indicators(field_weights(model.case, self.field))
        if goal.name in model.quantities and goal.is_explained_by(sizes := error.indicators(goal.name)):
            return sizes
        steps = np.sqrt(error.covariance.diagonal())
        centre = belief.evaluate(model.case, model.scope, belief.means)[goal.name]
        moved = belief.evaluate(model.case, model.scope, belief.means[:, None] + np.diag(steps))[goal.name]
        slopes = dict(
            zip(belief.names, np.nan_to_num(np.abs(moved - centre)) / np.where(steps > 0, steps, 1), strict=True)
        )
        total = np.zeros(model.mesh.n_cells)
        for name in inputs_of(model.case, goal.name):
            total += slopes[name] * error.indicators(name)
        # An error that no cell accounts for comes from the data, through quadrature or boundary values.
        return total if goal.is_explained_by(total) else error.part().cell_squares + 1e-300

    @cached_property
    def history(self) -> History | None:
        return history_of(self.mean, self.errors.values(), self.field_at) if len(self.mean.output_times) else None


def solve_model(model: Model, progress: Progress = silent, start: ndarray | None = None) -> Run:
    """Solve for the mean, with the solver's error alone. `start` is near a steady solution, at all nodes."""
    if not model.case.time:
        return Run(SteadySolution.of(model, progress, start=start), {})
    from pfem.studies.transient.solution import TransientSolution  # it is slow to import

    run = Run(TransientSolution.of(model, progress), {})
    # Runs over uncertain inputs are not all measured, and modes have their time error at hand, so both see to it now.
    return _accurate_in_time(run) if model.case.uncertain or run.mean.record.time_method == "modes" else run


def solve_and_measure(model: Model, progress: Progress = silent, start: ndarray | None = None) -> Run:
    """Do `solve_model` and then `measure`. The solver takes one core, so another makes the reference ready."""
    case, problem = model.case, model.problem
    if case.time or problem.is_nonlinear or not case.accuracy.mesh_error or model.space.size < _WORTH_A_THREAD:
        return measure(solve_model(model, progress, start), progress)
    with meanwhile(lambda: PreparedReference.of(problem, model.space)) as prepared:
        mean = SteadySolution.of(model, progress, start=start)
        mean.solver_error.covariance  # noqa: B018 (it may take adjoints, and the reference is often not ready yet)
    mean.prepared.append(prepared())
    return measure(Run(mean, {}), progress)


def measure(run: Run, progress: Progress = silent, near: MeshEstimate | None = None) -> Run:
    """Add a first estimate of the errors of the mesh and its shape. That can steer refinement, but is no bar yet."""
    mean, case = run.mean, run.model.case
    if "mesh" in run.measured or not case.accuracy.mesh_error:
        return run
    progress("measuring the mesh error")
    goals = {used for name, spec in case.quantities.items() if spec.tolerance for used in inputs_of(case, name)}
    find_shape = partial(ShapeError.of, mean)
    with meanwhile(find_shape) if mean.is_shared_by_threads else nullcontext(find_shape) as shape:
        mesh_error = mean.mesh_error(goals, progress, near)
    return run.with_errors(mesh=mesh_error, shape=shape())


def confirm(run: Run, progress: Progress = silent) -> Run:
    """Add every part of the error, from a reference that has settled."""
    run = measure(run, progress)
    if "time" not in run.measured and (in_time := run.mean.time_error()):
        run = Run(run.mean, {"time": in_time, **run.measured})
    if run.mesh_error is None or run.mesh_error.is_settled:
        return _with_errors_at_kinks(run)
    run = _with_errors_at_kinks(run.with_errors(mesh=run.mesh_error.settled()))
    return run if run.model.case.uncertain else _accurate_in_time(run)


def _accurate_in_time(run: Run) -> Run:
    """Leave so little error in time that any tolerance is left to the mesh."""
    if not run.model.case.has_tolerance or (in_time := run.measured.get("time") or run.mean.time_error()) is None:
        return run
    now, before = run.with_errors(time=in_time), np.inf
    while True:
        goals = [goal for goal in now.goals if not goal.may_be_zero]
        excess = max((np.hypot(goal.parts["time"], goal.solver) / goal.allowed for goal in goals), default=0)
        if not tuning.TIME_MOST_SHARE < excess < before or (mean := now.mean.tightened()) is None:
            break
        now, before = Run(mean, now.measured).with_errors(time=mean.time_error()), excess
    is_new = now.mean is not run.mean and run.mesh_error is not None
    return now.with_errors(mesh=now.mean.mesh_error((), silent, run.mesh_error)) if is_new else now


def _with_errors_at_kinks(run: Run) -> Run:
    """Give a gradient beside flat facets that stand for a curve its bar from a second solve, on the smooth shape."""
    mesh, shape, model = run.mesh_error, run.shape_error, run.model
    if mesh is None or shape is None or shape.variances is not None or not (wanted := run.mean.at_kinks):
        return run
    on_smooth = model.on(bent(model.mesh, tuning.SMOOTH_WALL_TOLERANCE))
    smooth, is_wanted = confirm(solve_model(on_smooth)).quantity_belief, np.isin(list(model.quantities), list(wanted))
    variances = (smooth.means - run.mean.means) ** 2 + smooth.covariances["shape"].diagonal()
    stds = dict(zip(model.quantities, np.sqrt(smooth.covariances["mesh"].diagonal()), strict=True))
    causes = {name: cause for name, cause in smooth.diverging.items() if name in wanted}
    mesh = mesh.with_leftovers({name: stds[name] for name in wanted}, causes)
    return run.with_errors(mesh=mesh, shape=replace(shape, variances=variances * is_wanted))


def result_of(run: Run, progress: Progress = silent) -> Result:
    run = confirm(run, progress)
    mean = run.mean
    # Every summary needs the variances of the cells.
    with meanwhile(lambda: run.field.cell_variances) if run.model.space.size >= _WORTH_A_THREAD else nullcontext():
        flows = flows_of(mean.system, mean.values)
    return Result(
        replace(run.model, problem=mean.problem_at()),
        run.field,
        run.quantities,
        mean.system.dofs.count,
        mean.record,
        flows,
        history=run.history,
    )


def with_details(result: Result, mean: MeanSolution) -> dict[str, Quantity]:
    """Give each quantity its derivatives, and each extreme its place in the mean field at its time."""
    model, found = result.model, {}
    for name, quantity in result.quantities.items():
        parameters, extreme = result.case.quantities[name].sensitivity, model.quantities.get(name)
        derivatives = {parameter: result.quantities[derivative_name(name, parameter)] for parameter in parameters}
        found[name] = replace(quantity, sensitivity=derivatives)
        if isinstance(extreme, Extreme) and quantity.mean is not None and not result.case.quantities[name].over_time:
            time = mean.time_of(name)
            problem, values = (
                (model.problem, result.field.values) if time is None else (mean.problem_at(time), mean.state(time))
            )
            found[name] = replace(found[name], location=extreme.place(System(problem, result.field.space), values))
    return found
