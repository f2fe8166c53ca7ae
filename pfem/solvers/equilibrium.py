"""The state at which a problem that depends on u is in balance."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy import ndarray

from pfem import pls
from pfem.base.expressions import Expression
from pfem.errors import InputError, NoSolution
from pfem.fem.operator import Balance, Operator
from pfem.fem.problem import Problem
from pfem.fem.space import Space
from pfem.fem.system import System
from pfem.solvers.linear import LinearSolver, loads_of_one_solve
from pfem.solvers.nonlinear import LastStep, iterate, no_solution

_LEAST_RTOL = 1e-12  # of the range of u, for the last step
_INNER_RTOL = 0.02  # the corrections need no more, since each is followed by another
_MOST_STEPS = 120
_MOST_PLAIN_STEPS = 300  # without acceleration
_PLAIN_WORK = 1e7  # nodes times steps, up to which those are tried
_NEAR = 0.01  # of the range of u: the matrix is kept while the state moves by less
_SLOW = 0.5  # a correction that is more than this share of the last calls for a new matrix anyway
_DRIFT = 1.5  # how far the matrix may move from that of the multigrid, beyond a common factor


class Equilibrium(NamedTuple):
    values: ndarray
    system: System  # made linear about those
    cycle: pls.Multigrid | None  # for a matrix near the system's
    next_step: ndarray
    steps: int


class _SteadyEquations:
    def __init__(self, operator: Operator, progress: Callable[[str], object]) -> None:
        self._operator, self._progress, self._count = operator, progress, 0
        self._solver: LinearSolver | None = None
        self._cycle: pls.Multigrid | None = None
        self._linearised_at = self._diagonal = np.empty(0)

    def at(self, values: ndarray) -> Balance:
        return self._operator.balance(values)

    def cycle_for(self, system: System) -> pls.Multigrid | None:
        """Return the last multigrid hierarchy, if it suits this matrix."""
        is_near = self._cycle and np.ptp(np.log(system.A.diagonal() / self._diagonal)) <= np.log(_DRIFT)
        return self._cycle if is_near else None

    def correction(self, state: Balance, last: LastStep | None) -> ndarray:
        dofs, values, self._count = self._operator.dofs, state.values, self._count + 1
        self._progress(f"solving {dofs.count:,} unknowns: nonlinear step {self._count}")
        load = dofs.restrict(state.residual)
        if not load.any() or not np.isfinite(load @ load):
            return dofs.expand(load)
        try:
            is_stale = self._solver is None or last is None or last.contraction > _SLOW
            if is_stale or np.abs(values - self._linearised_at).max() > _NEAR * np.ptp(values):
                self._linearise(values)
            assert self._solver is not None
            return dofs.expand(self._solver.solve(load, _INNER_RTOL))
        except (RuntimeError, InputError):  # nothing holds the level at this state
            return np.full(len(values), np.inf)

    def _linearise(self, values: ndarray) -> None:
        self._solver, self._linearised_at, system = None, values, self._operator.linearised(values)
        self._solver = LinearSolver(system, loads_of_one_solve(system.space), self.cycle_for(system))
        if (cycle := self._solver.preconditioner) is not self._cycle and cycle and not cycle.is_factorisation:
            self._cycle, self._diagonal = cycle, system.A.diagonal()


def find_equilibrium(
    problem: Problem,
    space: Space,
    start: ndarray | Expression | None,
    progress: Callable[[str], object],
    rtol: float,
) -> Equilibrium:
    """Solve the steady equations from `start`, which is node values or a guess, or else from the typical u."""
    operator = Operator(problem, space, System(problem, space).dofs)
    equations, first = _SteadyEquations(operator, progress), _first_state(operator, start)

    def allowed(values: ndarray) -> float:
        size = max(np.abs(values).max(), np.abs(first).max())
        return float(max(rtol, _LEAST_RTOL) * np.ptp(values) + 1e-13 * size)

    found = iterate(equations, first, allowed, _MOST_STEPS)
    if not found.is_converged and space.size * _MOST_PLAIN_STEPS < _PLAIN_WORK:
        # Acceleration may have leapt past the stable solution.
        found = iterate(equations, first, allowed, _MOST_PLAIN_STEPS, depth=0)
    if not found.is_converged and start is not None:
        return find_equilibrium(problem, space, None, progress, rtol)
    if not found.is_converged:
        raise no_solution(found, space)
    values = found.state.values
    for fault in found.state.faults:
        if (is_real := ~fault.is_slight()).any():
            error = fault.error(
                is_real,
                f"That is at the solution, where u runs from {values.min():.6g} to {values.max():.6g}: make it valid "
                "there, or refine the mesh if u should not get so far.",
            )
            raise NoSolution(str(error))  # coarse cells may overshoot where the true solution does not
    system = operator.linearised(values)
    return Equilibrium(values, system, equations.cycle_for(system), found.next_step, len(found.sizes))


def _first_state(operator: Operator, start: ndarray | Expression | None) -> ndarray:
    problem, space, dofs = operator.problem, operator.space, operator.dofs
    guess = problem.typical_u if start is None else start
    if isinstance(guess, Expression):
        guess = problem.scope.evaluate(guess, space.mesh.to_world(space.points).T)
    first = dofs.complete(dofs.unknowns_of(np.broadcast_to(guess, space.size)))
    if start is not None or not np.ptp(first):
        return first
    # Without this, the first state would be a cliff at each wall that has a value.
    even = System(replace(problem, terms=tuple(term for term in problem.terms if hasattr(term, "flux"))), space)
    even.dofs = dofs
    try:
        solver = LinearSolver(even, loads_of_one_solve(space))
        return first + dofs.expand(solver.solve(dofs.restrict(even.load - even.apply(first)), 1e-3))
    except (RuntimeError, InputError):  # a piece of the mesh is held by other terms alone
        return first
