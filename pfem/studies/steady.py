"""The steady solution of a model on one mesh."""

from collections.abc import Collection, MutableMapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple
from weakref import proxy

import numpy as np
import scipy.sparse as sp
from numpy import ndarray

from pfem import pls
from pfem.base import tuning
from pfem.base.parallel.cached import cached_property
from pfem.estimate.coarse import CoarseSolution
from pfem.estimate.divergence import Divergences
from pfem.estimate.errors import Difference, ErrorEstimate, MeshEstimate
from pfem.estimate.mesh_error import MeshError, estimate_mesh_error
from pfem.estimate.moved import steady_response
from pfem.estimate.quantity_errors import slack_for
from pfem.estimate.reference_mesh import PreparedReference
from pfem.estimate.shape import Response
from pfem.fem.derived import Derived, Evaluated, Sensitivity
from pfem.fem.problem import Problem
from pfem.fem.quantities import Functional, Integral, QuantityOfInterest
from pfem.fem.system import System
from pfem.field import ConditionedPart, WeightPart
from pfem.field.parts import gram
from pfem.mesh.locate import LocatedPoints
from pfem.mesh.smooth.motion import Motion
from pfem.model.model import Model
from pfem.solvers.equilibrium import find_equilibrium
from pfem.solvers.linear import SEVERAL_LOADS, Belief, LinearSolver, UnsymmetricSolver, loads_of_one_solve, solver_for
from pfem.studies.result import Progress, SolverRecord
from pfem.studies.solution import MeanSolution

Known = MutableMapping[QuantityOfInterest, Functional]  # those that depend on the space alone, shared among runs


class Functionals(NamedTuple):
    rows: sp.csr_array
    constants: ndarray


class Reused(NamedTuple):
    """What a run takes from the others of its series."""

    system: System | None = None
    cycle: pls.Multigrid | None = None
    known: Known | None = None
    atol: float = 0.0  # a residual that is small enough for the series
    is_in_loop: bool = False


@dataclass(frozen=True, eq=False)
class SteadySolution(MeanSolution):
    model: Model
    equations: System
    solver: LinearSolver
    belief: Belief
    known: Known | None
    nonlinear_steps: int | None = None
    leftover: ndarray | None = None  # the error that a nonlinear iteration has left in the state
    prepared: list[PreparedReference] = field(default_factory=list)  # for the reference, which takes it
    is_shared_by_threads = True

    @classmethod
    def of(
        cls, model: Model, progress: Progress, start: ndarray | None = None, reused: Reused | None = None
    ) -> "SteadySolution":
        """Solve the model, from a `start` at all nodes if there is one."""
        system, cycle, known, atol, is_in_loop = reused or Reused()
        case, spec, steps, leftover, near = model.case, model.solver, None, None, None
        if model.problem.is_affine:
            start = np.full(model.space.size, model.problem.typical_values[0]) if start is None else start
            system = System(model.problem, model.space)
            system = system.about(system.dofs.complete(system.dofs.unknowns_of(start)))
        elif model.problem.is_nonlinear:
            guess = spec.start if start is None else start
            values, system, cycle, step, steps, near = find_equilibrium(
                model.problem, model.space, guess, progress, spec.rtol
            )
            # A policy that is being studied solves the last linear system from its own start.
            start, leftover = values if spec.is_plain else None, tuning.NONLINEAR_ERROR_FACTOR * step
            model = replace(model, problem=system.problem)
        if system is None:
            progress(f"assembling {model.mesh.n_cells:,} cells")
            system = System(model.problem, model.space)
        # A single solve is never done by a factor, so that it shows how the solver converges.
        is_routine = (is_in_loop or case.has_tolerance or case.uncertain) and spec.runs_to_the_end
        loads, dofs = loads_of_one_solve(model.space) if is_routine and cycle is None else 0, system.dofs
        if not system.problem.is_unsymmetric:
            solver, load = LinearSolver(system, loads, cycle), system.b
        else:
            assert system.problem.state is not None
            solver, state = solver_for(system, SEVERAL_LOADS * spec.is_plain, None, near), system.problem.state.values
            load = solver.A @ dofs.unknowns_of(state) + dofs.restrict(system.load - system.apply(state))
        stopping = replace(spec, atol=atol) if atol else spec
        belief = solver.belief(load, None if start is None else dofs.unknowns_of(start), stopping, progress)
        if model.problem.is_affine:
            system = system.about(dofs.complete(belief.mean))
            model = replace(model, problem=system.problem)
        return cls(model, system, solver, belief, known, steps, leftover)

    @property
    def cycle(self) -> pls.Multigrid | None:
        """The preconditioner, if it is that of the symmetric matrix."""
        return None if isinstance(self.solver, UnsymmetricSolver) else self.solver.preconditioner

    @property
    def system(self) -> System:
        return self.equations

    @cached_property
    def values(self) -> ndarray:
        return self.system.dofs.complete(self.belief.mean)

    @cached_property
    def best(self) -> ndarray:
        """The look-ahead is added, so that the solver's error is not counted as the mesh's too."""
        if not isinstance(self.belief, pls.LookaheadBelief):
            return self.values
        return self.values + self.system.dofs.expand(self.belief.correction)

    def state(self, time: float | None = None) -> ndarray:
        return self.values

    def problem_at(self, time: float | None = None) -> Problem:
        return self.model.problem

    def linear_problem(self) -> Problem:
        return self.model.problem

    def readings(self, sites: LocatedPoints) -> ndarray:
        return self.model.space.evaluation(sites) @ self.values

    @property
    def record(self) -> SolverRecord:
        belief, sampling_error = self.belief, getattr(self.belief, "sampling_error", None)
        return SolverRecord(belief.iterations, belief.status, belief.residuals, sampling_error, self.nonlinear_steps)

    @cached_property
    def _functionals(self) -> dict[QuantityOfInterest, Functional]:
        return {}

    @cached_property
    def coarse(self) -> CoarseSolution:
        coarse = CoarseSolution(
            self.system, self.best, self.cycle, slack_for(self.model.quantities), functionals=self._functionals
        )
        vars(coarse).update({"solver": self.solver} if isinstance(self.solver, UnsymmetricSolver) else {})
        return coarse

    @cached_property
    def derived(self) -> dict[QuantityOfInterest, Evaluated]:
        """The numbers that come from adjoints, each with the error that the solves leave in it."""
        adjoints, found = self.coarse.adjoints, dict[QuantityOfInterest, Evaluated]()
        at_mean = adjoints.at(self.values)
        for quantity in self.model.quantities.values():
            if isinstance(quantity, Derived):
                value, error = adjoints.value_of(quantity)
                lag = abs(at_mean.value_of(quantity).value - value) if isinstance(quantity, Sensitivity) else 0
                found[quantity] = Evaluated(value, error + lag)
        return found

    def functional_of(self, name: str) -> Functional:
        """Return the quantity linearised at the mean. A number that comes from adjoints is a constant."""
        quantity = self.model.quantities[name]
        if isinstance(quantity, Derived):
            return Functional(np.zeros(self.model.space.size), self.derived[quantity].value)
        if not (quantity.is_linear or (isinstance(quantity, Integral) and self.model.solver.runs_to_the_end)):
            return quantity.linearise(self.system, self.values)
        # The look-ahead would not change it, and most runs over uncertain inputs never take that.
        functional = (self.known or {}).get(quantity) or self._functionals.get(quantity)
        functional = self._functionals[quantity] = functional or quantity.linearise(self.system, self.values)
        if quantity.is_linear and not quantity.uses_equations and self.known is not None:
            self.known[quantity] = functional
        return functional

    @cached_property
    def functionals(self) -> Functionals:
        """The quantities as `rows @ u + constants`."""
        rows, constants = [sp.csr_array((0, self.model.space.size))], []
        for functional in map(self.functional_of, self.model.quantities):
            rows.append(sp.csr_array(functional.weights[None]))
            constants.append(functional.constant)
        return Functionals(sp.vstack(rows, format="csr"), np.array(constants))

    @cached_property
    def means(self) -> ndarray:
        rows, constants = self.functionals
        return rows @ self.values + constants

    @cached_property
    def solver_error(self) -> "_SolverError":
        return _SolverError(proxy(self))

    @property
    def finite(self) -> dict[str, QuantityOfInterest | None]:
        """The quantities, with None for each that may diverge on these cells."""
        named = self.model.quantities.items()
        return {name: None if name in self.infinite or name in self.at_kinks else one for name, one in named}

    def mesh_error(self, goals: Collection[str], progress: Progress, near: MeshEstimate | None) -> MeshEstimate:
        near = near if isinstance(near, MeshError) else None
        return estimate_mesh_error(
            self.coarse, self.finite, goals, near, progress, self.prepared.pop() if self.prepared else None
        )

    def response_to(self, motion: Motion, is_onto: bool) -> Response:
        return steady_response(self.coarse, self.finite, motion, is_onto)


class _SolverError(ErrorEstimate):
    """The solver's belief, pushed forward."""

    def __init__(self, mean: SteadySolution) -> None:
        self._mean = mean

    @cached_property
    def _part(self) -> WeightPart | ConditionedPart:
        mean = self._mean
        dofs, space, belief = mean.system.dofs, mean.model.space, mean.belief
        if not isinstance(belief, pls.LookaheadBelief):
            return ConditionedPart(space, dofs.copies, belief)
        # A fixed value is rounded too.
        floor = dofs.copies @ belief.floor + np.finfo(float).eps * np.abs(dofs.offsets)
        if space.mesh.is_stacked:  # each field is rounded in its own units
            sizes = np.abs(mean.best)
            floor = 2 * np.finfo(float).eps * (sizes + space.at_nodes(space.by_field(sizes, np.mean)))
        factor = dofs.expand(belief.factor)
        return WeightPart(space, factor if mean.leftover is None else np.column_stack([factor, mean.leftover]), floor)

    def part(self, time: float | None = None) -> WeightPart | ConditionedPart:
        return self._part

    @property
    def differences(self) -> list[Difference]:
        if isinstance(self._part, ConditionedPart):
            return []
        return [Difference.steady(column) for column in (self._mean.functionals.rows @ self._part.factor).T]

    @cached_property
    def covariance(self) -> ndarray:
        mean, part, quantities = self._mean, self._part, self._mean.model.quantities.values()
        rows, constants = mean.functionals
        left = np.array([mean.derived[one].error if isinstance(one, Derived) else 0 for one in quantities])
        if isinstance(part, ConditionedPart):
            return part.covariance_of(rows, rows) + np.diag(left**2)
        smooth, rough = part.factors_of(rows)
        for index, quantity in enumerate(quantities):
            if not quantity.is_linear:
                # The look-ahead may move an extreme to another place.
                smooth[index, part.CORRECTION] = mean.coarse.functional(quantity)(mean.best) - mean.means[index]
        rounding = 2 * np.finfo(float).eps * (abs(rows) @ np.abs(mean.values) + np.abs(constants))
        return gram([smooth, rough], [smooth, rough]) + np.diag(rounding**2 + left**2)

    @cached_property
    def infinite(self) -> dict[str, str]:
        found = Divergences(self._mean.system, self._mean.best)
        found.check_sources()
        causes = {name: found.cause(quantity.as_judged) for name, quantity in self._mean.model.quantities.items()}
        return {name: cause for name, cause in causes.items() if cause}
