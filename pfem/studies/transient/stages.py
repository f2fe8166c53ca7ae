"""One step of Kennedy and Carpenter's L-stable ESDIRK of order 4, and the implicit solves that it is made of."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy import ndarray

from pfem.base.parallel.threads import stop_if_unwanted
from pfem.case.schema import SolverSpec
from pfem.errors import InputError
from pfem.fem.operator import Balance
from pfem.mesh.planes import has_planes
from pfem.solvers.linear import MANY_LOADS, LinearSolver, is_factor_quicker
from pfem.solvers.nonlinear import LastStep, iterate
from pfem.solvers.series import GridSolvers, LinearSolvers
from pfem.studies.transient.equations import TimedEquations
from pfem.studies.transient.instants import storing_fields

GAMMA = 1 / 4
# The rows below the diagonal. The last one, with GAMMA, is the weights.
TABLEAU = (
    (1 / 4,),
    (8611 / 62500, -1743 / 31250),
    (5012029 / 34652500, -654441 / 2922500, 174375 / 388108),
    (15267082809 / 155376265600, -71443401 / 120774400, 730878875 / 902184768, 2285395 / 8070912),
    (82889 / 524892, 0, 15625 / 83664, 69875 / 102672, -2260 / 8211),
)
SHARES = np.array([0, 1 / 2, 83 / 250, 31 / 50, 17 / 20, 1])
WEIGHTS = np.array([*TABLEAU[-1], GAMMA])
EMBEDDED = np.array(
    [4586570599 / 29645900160, 0, 178811875 / 945068544, 814220225 / 1159782912, -3700637 / 11593932, 61727 / 225920]
)
_MOST_ITERATIONS = 60
_LOOSE_LOADS = 3  # in 3D, the loose solves with a matrix that is soon renewed cost as much as so many tight ones
_SLOW = 0.15  # a correction that is more than this share of the last calls for a new matrix
# The relative residuals of an iterative linear solve.
_SIZING_RTOL = 0.05  # one that only sizes an error needs a digit
_FROZEN_RTOL = 1e-2  # a matrix that is only near the Jacobian is worth two
_EXACT_RTOL = 1e-4
_ROUNDING = 1e-12  # of the values
Allowed = Callable[[ndarray], Any]  # for a state, the largest correction that may be left out


def _guessing(stage: int) -> ndarray:
    """Return the weights of the earlier stages in a polynomial through the first and the last two, at this one."""
    used, weights = [0, *range(1, stage)[-2:]], np.zeros(stage)
    weights[used] = np.linalg.solve(np.vander(SHARES[used], increasing=True).T, SHARES[stage] ** np.arange(len(used)))
    return weights


_ROWS = [(np.array(row), _guessing(stage), float(SHARES[stage])) for stage, row in enumerate(TABLEAU, 1)]


class NotConverged(Exception):
    """An implicit solve that has not converged, perhaps for a reason that the user can mend."""

    def __init__(self, cause: str | None = None) -> None:
        self.cause = cause


@dataclass(frozen=True, eq=False)
class Stage:
    time: float
    balance: Balance
    slope: ndarray  # of the content
    left: ndarray  # the correction that the iteration would have made next


class StagePolicy:
    """The probabilistic solver, which does the last linear system of each stage from the state of the stage before."""

    def __init__(self, spec: SolverSpec, rng: np.random.Generator | None = None) -> None:
        """With `rng`, a stage takes a draw from the belief in place of its mean."""
        self._spec, self._rng = spec, rng
        self.iterations, self.status = 0, "converged"

    def solved(self, solver: LinearSolver, exact: ndarray, start: ndarray) -> ndarray:
        belief = solver.belief(solver.A @ (exact - start), None, self._spec)
        self.iterations += belief.iterations
        self.status = self.status if belief.status == "converged" else belief.status
        return start + (belief.mean if self._rng is None else belief.sample(1, self._rng)[0])


class StageSolver:
    """The solver of a stage's implicit equations. The matrix is kept from stage to stage for as long as it serves."""

    def __init__(self, equations: TimedEquations, policy: StagePolicy | None = None) -> None:
        self.equations, self.operator, self.solves, self._policy = equations, equations.operator, 0, policy
        self.fields = equations.space.node_fields if equations.problem.is_unsymmetric else None
        self._solver: LinearSolver | None = None
        self._time, self._rate, self._matrix_rate, self._allowance, self._known = 0.0, 0.0, -1.0, 0.0, np.empty(0)

    @cached_property
    def _solvers(self) -> LinearSolvers | GridSolvers:
        equations, space = self.equations, self.equations.space
        is_plain = not equations.has_enthalpy and self.fields is None
        loads = _LOOSE_LOADS if is_plain and space.mesh.dim == 3 and not equations.is_constant else MANY_LOADS
        if has_planes(space.mesh) and is_plain and not (self._policy or is_factor_quicker(space.size, 3, loads)):
            return GridSolvers()
        return LinearSolvers(equations.system, self.operator.pattern, 0 if self._policy else loads)

    def _renewed(self, values: ndarray, change: ndarray | None) -> LinearSolver:
        """Return a solver for the Jacobian at these values, which the last step has changed by so much."""
        if isinstance(self._solvers, GridSolvers):
            system = self.operator.linearised(values, self._time, self._rate)
            system.dofs = self.operator.dofs
            return self._solvers.of(system)
        entries = self.operator.entries(values, self._time, self._rate, change)
        return self._solvers.of(entries, None if self.fields is None else self.operator.linearised(values, self._time))

    @cached_property
    def _stores(self) -> ndarray | float:
        """1 for the nodes of the fields that have a capacity."""
        return self.equations.space.at_nodes(storing_fields(self.equations.problem))

    def at(self, values: ndarray) -> Balance:
        return self.operator.balance(values, self._time, self._rate, self._known)

    def correction(self, state: Balance, last: LastStep | None) -> ndarray:
        is_constant = self.equations.is_constant
        is_stale = abs(self._rate - self._matrix_rate) > (1e-9 if is_constant else _SLOW / 2) * self._rate
        if is_stale or (last is not None and not is_constant and last.contraction > _SLOW):
            self._solver, self._matrix_rate = self._renewed(state.values, last.change if last else None), self._rate
        tightest = _EXACT_RTOL if is_constant else _FROZEN_RTOL
        return self._solved(
            state.residual, _SIZING_RTOL if last and last.size * tightest < self._allowance else tightest
        )

    def _solved(self, load: ndarray, rtol: float = _SIZING_RTOL) -> ndarray:
        dofs, self.solves = self.operator.dofs, self.solves + 1
        assert self._solver is not None
        try:
            return dofs.expand(self._solver.solve(dofs.restrict(load), rtol))
        except RuntimeError:  # an exactly singular factor
            self._matrix_rate = -1.0
            raise NotConverged from None

    def solve(
        self, time: float, before: ndarray, guess: ndarray, rate: float, known: ndarray, allowed: Allowed
    ) -> Stage:
        """Solve one stage. `before` is the state of the last stage, and `guess` is near this one's."""
        stop_if_unwanted()
        self._time, self._rate, self._known, self._allowance = time, rate, known, np.min(allowed(guess))
        space, guess = self.equations.space, self.equations.constrained(time, guess)
        floor = _ROUNDING * space.at_nodes(space.by_field(np.abs(guess), ndarray.max))
        try:
            found = iterate(
                self, guess, lambda values: np.maximum(allowed(values), floor), _MOST_ITERATIONS, 0, fewest=1
            )
        except InputError as error:
            raise NotConverged(str(error)) from None
        if not found.is_converged:
            raise NotConverged
        now, dofs = found.state, self.operator.dofs
        if self._policy is not None and self._solver is not None:
            exact, start = (dofs.unknowns_of(values) for values in (now.values, before))
            now = self.at(now.values + dofs.expand(self._policy.solved(self._solver, exact, start) - exact))
        elif self.operator.is_conservative and rate:
            # What the iteration leaves stays in the content, so no heat is lost and the next solve finds it.
            now = replace(now, content=now.content + self._stores * dofs.fold(now.residual.copy()) / rate)
        return Stage(time, now, rate * (now.content - known), found.next_step)

    def euler(self, start: Balance, length: float, end: float, allowed: Allowed) -> Stage:
        """Take a first short step, which needs no slope and takes up any jump in the data."""
        return self.solve(end, start.values, start.values, 1 / length, start.content, allowed)

    def step(
        self, start: Stage, drift: ndarray, begin: float, length: float, end: float, allowed: Allowed
    ) -> list[Stage]:
        """Take one step. `drift` is a guess at du/dt. The data of the last stage are those at `end`."""
        stages, first = [start], start.balance
        states, slopes = np.empty((2, len(TABLEAU), len(drift)))
        for count, (row, guessing, share) in enumerate(_ROWS, 1):
            states[count - 1], slopes[count - 1] = stages[-1].balance.values, stages[-1].slope
            known = first.content + (length * row) @ slopes[:count]
            guess = guessing @ states[:count] if count > 1 else first.values + share * length * drift
            time = min(begin + share * length, end)
            stages.append(self.solve(time, states[count - 1], guess, 1 / (GAMMA * length), known, allowed))
        return stages

    def error_of(self, stages: list[Stage], length: float) -> ndarray:
        """Return the error of the embedded formula, without the stiff part that the next step would damp."""
        embedded = length * (WEIGHTS - EMBEDDED) @ np.array([stage.slope for stage in stages])
        rate, last = 1 / (GAMMA * length), stages[-1]
        if self.operator.is_conservative:
            return self._solved(rate * embedded)
        values = last.balance.values
        return self._solved(self.operator.balance(values, last.time, rate, values - embedded).storing)
