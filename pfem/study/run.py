"""One solve of one model on one mesh, and its errors."""

from collections.abc import Mapping, MutableMapping
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Protocol, cast

import numpy as np
import scipy.sparse as sp
from numpy import ndarray

from pfem import pls
from pfem.estimate.cancelling import narrowed_parts
from pfem.estimate.coarse import CoarseSolution
from pfem.estimate.divergence import Divergences
from pfem.estimate.mesh_error import Groundwork, MeshError, estimate_mesh_error
from pfem.estimate.quantity_errors import slack_for
from pfem.estimate.settling import settle
from pfem.estimate.shape import ShapeError, estimate_shape_error, feels_kinks
from pfem.fem.derived import Derived, Sensitivity
from pfem.fem.flows import flows_of
from pfem.fem.quantities import Functional, QuantityOfInterest
from pfem.fem.system import System
from pfem.field import ConditionedPart, Field, Part, Quantity, WeightPart
from pfem.field.parts import gram
from pfem.mesh.smooth.bend import bent
from pfem.model.formulas import QuantityBelief, inputs_of
from pfem.model.model import Model
from pfem.parallel import meanwhile
from pfem.parallel.cached import cached_property
from pfem.study.linear_solve import Belief, solve_system
from pfem.study.result import Progress, Result, SolverRecord, silent

if TYPE_CHECKING:
    from pfem.study.in_time import RunInTime

_LEFTOVER_FACTOR = 3  # the next step finds at least this fraction of what a nonlinear iteration has left
_WORTH_A_THREAD = 3000  # nodes; a smaller reference is mostly work for the interpreter, which threads cannot share
SMOOTH_ENOUGH = 1e-5  # of a cell's width: what cells then miss of a curved wall does not show in a gradient


class ErrorSource(Protocol):
    """One named part of the numerical error, in the field and in the quantities other than formulas."""

    @property
    def field(self) -> Part: ...

    @property
    def covariance(self) -> ndarray:
        """(quantities, quantities)"""

    @property
    def diverging(self) -> Mapping[str, str]:
        """The quantities that it shows to have no finite value, each with the cause."""


@dataclass(frozen=True, eq=False)
class MeanSolution:
    """What the linear solver gives. It is also the source of the solver's part of the error."""

    model: Model
    system: System
    cycle: pls.Multigrid | None
    belief: Belief
    known: (
        MutableMapping[QuantityOfInterest, Functional] | None
    )  # those that depend on the space alone, shared among runs
    nonlinear_steps: int | None = None
    leftover: ndarray | None = None  # the error that a nonlinear iteration has left in the state that it is frozen at

    @cached_property
    def values(self) -> ndarray:
        return self.system.dofs.complete(self.belief.mean)

    @cached_property
    def best(self) -> ndarray:
        """The values with the solver's look-ahead added, so that its error is not counted as the mesh's too."""
        if not isinstance(self.belief, pls.LookaheadBelief):
            return self.values
        return self.values + self.system.dofs.expand(self.belief.correction)

    @cached_property
    def coarse(self) -> CoarseSolution:
        return CoarseSolution(self.system, self.best, self.cycle, slack_for(self.model.quantities))

    @cached_property
    def _derived(self) -> dict[QuantityOfInterest, tuple[float, float]]:
        """The numbers that come from adjoints, each with the error that the solves leave in it."""
        adjoints, found = self.coarse.adjoints, dict[QuantityOfInterest, tuple[float, float]]()
        at_mean = adjoints.at(self.values)
        for quantity in self.model.quantities.values():
            if isinstance(quantity, Derived):
                value, error = adjoints.value_of(quantity)
                lag = abs(at_mean.value_of(quantity)[0] - value) if isinstance(quantity, Sensitivity) else 0
                found[quantity] = value, error + lag
        return found

    def curves(self) -> ndarray:
        """The course of each quantity in time, which a steady run has not."""
        return np.empty((0, 0))

    def functional_of(self, quantity: QuantityOfInterest, values: ndarray) -> Functional:
        """Linearised at these values. A number that comes from adjoints is a constant."""
        if isinstance(quantity, Derived):
            return Functional(np.zeros(len(values)), self._derived[quantity][0])
        if not quantity.is_linear:
            return quantity.linearise(self.system, values)
        functional = (self.known or {}).get(quantity) or self.coarse.functional(quantity)
        if not quantity.uses_equations and self.known is not None:
            self.known[quantity] = functional
        return functional

    @cached_property
    def field(self) -> WeightPart | ConditionedPart:
        dofs, space = self.system.dofs, self.model.space
        if not isinstance(self.belief, pls.LookaheadBelief):
            return ConditionedPart(space, dofs.copies, self.belief)
        # A fixed value is rounded too.
        floor = dofs.copies @ self.belief.floor + np.finfo(float).eps * np.abs(dofs.offsets)
        factor = dofs.expand(self.belief.factor)
        return WeightPart(space, factor if self.leftover is None else np.column_stack([factor, self.leftover]), floor)

    @cached_property
    def functionals(self) -> tuple[sp.csr_array, ndarray]:
        """The quantities, linearised at the mean, as `rows @ u + constants`."""
        rows, constants = [sp.csr_array((0, self.model.space.size))], []
        for quantity in self.model.quantities.values():
            functional = self.functional_of(quantity, self.values)
            rows.append(sp.csr_array(functional.weights[None]))
            constants.append(functional.constant)
        return sp.vstack(rows, format="csr"), np.array(constants)

    @cached_property
    def means(self) -> ndarray:
        rows, constants = self.functionals
        return rows @ self.values + constants

    @cached_property
    def covariance(self) -> ndarray:
        rows, constants = self.functionals
        left = np.array([self._derived.get(quantity, (0, 0))[1] for quantity in self.model.quantities.values()])
        if isinstance(self.field, ConditionedPart):
            return self.field.covariance_of(rows, rows) + np.diag(left**2)
        smooth, rough = self.field.factors_of(rows)
        for index, quantity in enumerate(self.model.quantities.values()):
            if not quantity.is_linear:
                # The look-ahead may move an extreme to another place.
                smooth[index, self.field.CORRECTION] = (
                    quantity.linearise(self.system, self.best)(self.best) - self.means[index]
                )
        rounding = 2 * np.finfo(float).eps * (abs(rows) @ np.abs(self.values) + np.abs(constants))
        return gram([smooth, rough], [smooth, rough]) + np.diag(rounding**2 + left**2)

    @cached_property
    def diverging(self) -> dict[str, str]:
        found = Divergences(self.system, self.best)
        causes = {
            name: found.cause(quantity.quantity if isinstance(quantity, Sensitivity) else quantity)
            for name, quantity in self.model.quantities.items()
        }
        return {name: cause for name, cause in causes.items() if cause}

    @cached_property
    def at_kinks(self) -> dict[str, QuantityOfInterest]:
        """The quantities that are finite on the smooth shape, but perhaps not on its facets."""
        named = self.model.quantities.items()
        return {
            name: one for name, one in named if feels_kinks(one, self.system, self.best) and name not in self.diverging
        }

    @property
    def finite(self) -> dict[str, QuantityOfInterest | None]:
        """The quantities, with None for each that may diverge on these cells."""
        named = self.model.quantities.items()
        return {name: None if name in self.diverging or name in self.at_kinks else one for name, one in named}


@dataclass(frozen=True, eq=False)
class Run:
    """A mean, and the parts of its error that have been measured so far besides the solver's."""

    mean: MeanSolution
    measured: Mapping[str, ErrorSource]

    @property
    def model(self) -> Model:
        return self.mean.model

    @property
    def errors(self) -> dict[str, ErrorSource]:
        return {"solver": self.mean, **self.measured}

    @property
    def mesh_error(self) -> MeshError | None:
        error = self.measured.get("mesh")
        return error if isinstance(error, MeshError) else None

    @property
    def shape_error(self) -> ShapeError | None:
        error = self.measured.get("shape")
        return error if isinstance(error, ShapeError) else None

    @cached_property
    def field(self) -> Field:
        parts = {name: error.field for name, error in self.errors.items()}
        # Readings of sensors weigh each error by itself.
        if self.mesh_error and self.shape_error and not self.model.case.measurements:
            parts |= narrowed_parts(self.mesh_error, self.shape_error)
        return Field(self.model.space, self.mean.values, parts)

    @cached_property
    def judged_field(self) -> tuple[Field, float]:
        """The field that a tolerance is for, and the least range that a percentage is taken of."""
        return self.field, 0.0

    @cached_property
    def quantity_belief(self) -> QuantityBelief:
        covariances = {name: error.covariance for name, error in self.errors.items()}
        diverging = {name: cause for error in self.errors.values() for name, cause in error.diverging.items()}
        return QuantityBelief(list(self.model.quantities), self.mean.means, covariances, diverging)

    @cached_property
    def quantities(self) -> dict[str, Quantity]:
        return self.quantity_belief.quantities(self.model.case, self.model.scope)


def solve_model(
    model: Model,
    progress: Progress = silent,
    *,
    system: System | None = None,
    start: ndarray | None = None,
    cycle: pls.Multigrid | None = None,
    known: MutableMapping[QuantityOfInterest, Functional] | None = None,
) -> Run:
    """The mean with the solver's error alone. The keywords are what earlier runs have left; `start` is at all nodes."""
    if model.case.time:
        from pfem.study.in_time import solve_in_time

        return solve_in_time(model, progress)
    steps = leftover = None
    if model.problem.is_nonlinear:
        from pfem.study.nonlinear import balanced_state

        found = balanced_state(
            model.problem, model.space, model.solver.start if start is None else start, progress, model.solver.rtol
        )
        system, steps, leftover = found.frozen.system, len(found.sizes), _LEFTOVER_FACTOR * found.next_step
        model = replace(model, problem=system.problem)
        # A policy that is being studied solves the last linear system from its own start.
        start, cycle = (
            found.values if model.solver.is_plain else None,
            found.frozen.multigrid.cycle and found.frozen.multigrid.of(system),
        )
    if system is None:
        progress(f"assembling {model.mesh.n_cells:,} cells")
        system = System(model.problem, model.space)
    belief, cycle = solve_system(model, system, cycle, start, progress)
    return Run(MeanSolution(model, system, cycle, belief, known, steps, leftover), {})


def _in_time(run: Run) -> "RunInTime":
    return cast("RunInTime", run)


def solve_and_measure(model: Model, progress: Progress = silent, start: ndarray | None = None) -> Run:
    """`solve_model` and then `measure`. The solver takes one core, so another makes the reference ready meanwhile."""
    case, problem = model.case, model.problem
    if case.time or problem.is_nonlinear or not case.accuracy.mesh_error or model.space.size < _WORTH_A_THREAD:
        return measure(solve_model(model, progress, start=start), progress)
    with meanwhile(lambda: Groundwork.of(problem, model.space)) as groundwork:
        run = solve_model(model, progress, start=start)
        run.mean.covariance  # noqa: B018 (it may take adjoints, and the reference is often not ready yet)
    return measure(run, progress, ready=groundwork())


def measure(
    run: Run, progress: Progress = silent, near: MeshError | None = None, ready: Groundwork | None = None
) -> Run:
    """With a first estimate of the other parts of its error. That steers refinement, but `confirm` makes it a bar."""
    mean, case = run.mean, run.model.case
    if case.time:
        return _in_time(run).measure(progress)
    if run.measured or not case.accuracy.mesh_error:
        return run
    progress("measuring the mesh error")
    goals = {used for name, spec in case.quantities.items() if spec.tolerance for used in inputs_of(case, name)}
    with meanwhile(partial(shape_part, mean)) as shape:
        mesh_error = estimate_mesh_error(mean.coarse, mean.finite, goals, near, progress, ready)
    return Run(mean, {"mesh": mesh_error, **shape()})


def shape_part(mean: MeanSolution) -> dict[str, ErrorSource]:
    """Empty if the cells are the true shape."""
    error = estimate_shape_error(mean.coarse, mean.finite)
    return {} if error is None else {"shape": error}


def confirm(run: Run, progress: Progress = silent) -> Run:
    """With every part of its error, from a reference that has settled."""
    if run.model.case.time:
        return _in_time(run).confirm(progress)
    run = measure(run, progress)
    if run.mesh_error is not None and not run.mesh_error.is_settled:
        run = replace(run, measured={**run.measured, "mesh": settle(run.mesh_error)})
    return _with_errors_at_kinks(run)


def _with_errors_at_kinks(run: Run) -> Run:
    """Those quantities get their bars from a second solve, on the smooth shape."""
    mesh, shape, model, wanted = run.mesh_error, run.shape_error, run.model, run.mean.at_kinks
    if mesh is None or shape is None or shape.variances is not None or not wanted:
        return run
    smooth = confirm(solve_model(replace(model.on(bent(model.mesh, SMOOTH_ENOUGH)), quantities=wanted))).quantity_belief
    places, variances = [list(model.quantities).index(name) for name in wanted], np.zeros(len(model.quantities))
    variances[places] = (smooth.means - run.mean.means[places]) ** 2 + smooth.covariances["shape"].diagonal()
    stds = dict(zip(wanted, np.sqrt(smooth.covariances["mesh"].diagonal()), strict=True))
    mesh = replace(mesh, leftovers={**mesh.leftovers, **stds}, diverging={**mesh.diverging, **smooth.diverging})
    return replace(run, measured={**run.measured, "mesh": mesh, "shape": replace(shape, variances=variances)})


def result_of(run: Run, progress: Progress = silent) -> Result:
    run = confirm(run, progress)
    if run.model.case.time:
        return _in_time(run).result()
    mean, belief = run.mean, run.mean.belief
    record = SolverRecord(
        belief.iterations,
        belief.status,
        belief.residuals,
        getattr(belief, "sampling_error", None),
        mean.nonlinear_steps,
    )
    unmet = (run.mesh_error.unresolved,) if run.mesh_error and run.mesh_error.unresolved else ()
    with meanwhile(lambda: run.field.cell_variances):  # which every summary needs
        flows = flows_of(mean.system, mean.values)
    return Result(
        run.model,
        run.field,
        run.quantities,
        mean.system.dofs.count,
        record,
        flows,
        unmet=unmet,
        is_mesh_error_interpolated="mesh" in run.measured and run.mesh_error is None,
    )
