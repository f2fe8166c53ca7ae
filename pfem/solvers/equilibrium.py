"""The state at which a problem that depends on u is in balance."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray

from pfem import pls
from pfem.base.expressions import Expression
from pfem.errors import InputError, NoSolution
from pfem.fem.constraints import DofMap
from pfem.fem.kirchhoff import through_kirchhoff
from pfem.fem.operator import Balance, Operator
from pfem.fem.problem import Problem
from pfem.fem.space import Space
from pfem.fem.system import System
from pfem.solvers.linear import MOST_DRIFT, LinearSolver, loads_of_one_solve, solver_for
from pfem.solvers.nonlinear import KEEP, LastStep, iterate, no_solution

_LEAST_RTOL = 1e-12  # of the range of u, for the last step
_INNER_RTOL = 0.02  # the corrections need no more, since each is followed by another
_SPREAD_RTOL = 1e-3  # for the first state
_KIRCHHOFF_RTOL = 1e-8  # for one whose small values decide u, where the conductivity is low
_MOST_STEPS = 120
_MOST_PLAIN_STEPS = 300  # without acceleration
_PLAIN_WORK = 1e7  # nodes times steps, up to which those are tried
_NEAR = 0.01  # of the range of u: the matrix is kept while the state moves by less
_SLOW = 0.5  # a correction that is more than this share of the last calls for a new matrix anyway


class Equilibrium(NamedTuple):
    values: ndarray
    system: System  # made linear about those
    cycle: pls.Multigrid | None  # for a matrix near the system's
    next_step: ndarray
    steps: int
    solver: LinearSolver | None = None  # the last that the iteration used


class _SteadyEquations:
    def __init__(self, operator: Operator, progress: Callable[[str], object]) -> None:
        self._operator, self._progress, self._count = operator, progress, 0
        self.fields = operator.space.node_fields if operator.problem.is_unsymmetric else None
        self.solver: LinearSolver | None = None
        self._kept: tuple[Balance, ndarray] | None = None  # the correction that judged the last step
        self._cycle: pls.Multigrid | None = None
        self._linearised_at = self._diagonal = np.empty(0)

    def at(self, values: ndarray) -> Balance:
        return self._operator.balance(values)

    def cycle_for(self, system: System) -> pls.Multigrid | None:
        """Return the last multigrid hierarchy, if it suits this matrix."""
        is_near = self._cycle and np.ptp(np.log(system.product.diagonal() / self._diagonal)) <= np.log(MOST_DRIFT)
        return self._cycle if is_near else None

    def correction(self, state: Balance, last: LastStep | None) -> ndarray:
        dofs, values, self._count = self._operator.dofs, state.values, self._count + (last is not KEEP)
        self._progress(f"solving {dofs.count:,} unknowns: nonlinear step {self._count}")
        load = dofs.restrict(state.residual)
        if not load.any() or not np.isfinite(load @ load):
            return dofs.expand(load)
        try:
            is_stale = self.solver is None or last is None or last.contraction > _SLOW
            if is_stale or (last is not KEEP and self._has_moved(values)):
                self._linearise(values)
            elif self._kept and self._kept[0] is state:
                return self._kept[1]
            assert self.solver is not None
            self._kept = state, dofs.expand(self.solver.solve(load, _INNER_RTOL))
            return self._kept[1]
        except (RuntimeError, InputError):  # nothing holds the level at this state
            return np.full(len(values), np.inf)

    def _has_moved(self, values: ndarray) -> bool:
        if self._operator.problem.is_affine:
            return False
        by_field = self._operator.space.by_field
        return bool((by_field(np.abs(values - self._linearised_at), np.max) > _NEAR * by_field(values, np.ptp)).any())

    def _linearise(self, values: ndarray) -> None:
        near = None if self.fields is None else self.solver
        self.solver, self._linearised_at, system = None, values, self._operator.linearised(values)
        self.solver = solver_for(system, loads_of_one_solve(system.space), self.cycle_for(system), near)
        if self.fields is not None:
            return
        if (cycle := self.solver.preconditioner) is not self._cycle and cycle and not cycle.is_factorisation:
            self._cycle, self._diagonal = cycle, system.product.diagonal()


def find_equilibrium(
    problem: Problem,
    space: Space,
    start: ndarray | Expression | None,
    progress: Callable[[str], object],
    rtol: float,
    held: ndarray | None = None,
) -> Equilibrium:
    """Solve the steady equations from `start`, which is node values or a guess, or else from the typical u.

    The nodes that are `held` keep their values from the start.
    """
    dofs = System(problem, space).dofs
    operator = Operator(problem, space, dofs if held is None else dofs.holding(held, np.asarray(start)))
    equations, first = _SteadyEquations(operator, progress), _first_state(operator, start, held)

    def allowed(values: ndarray) -> Any:
        sizes = space.by_field(np.maximum(np.abs(values), np.abs(first)), np.max)
        return space.at_nodes(max(rtol, _LEAST_RTOL) * space.by_field(values, np.ptp) + 1e-13 * sizes)

    found = iterate(equations, first, allowed, _MOST_STEPS)
    if not found.is_converged and space.size * _MOST_PLAIN_STEPS < _PLAIN_WORK:
        # Acceleration may have leapt past the stable solution.
        found = iterate(equations, first, allowed, _MOST_PLAIN_STEPS, depth=0)
    if not found.is_converged and start is not None and held is None:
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
    return Equilibrium(values, system, equations.cycle_for(system), found.next_step, len(found.sizes), equations.solver)


def _first_state(operator: Operator, start: ndarray | Expression | None, held: ndarray | None) -> ndarray:
    problem, space, dofs = operator.problem, operator.space, operator.dofs
    guess = (
        np.broadcast_to(space.at_nodes(problem.typical_values), space.size) if not isinstance(start, ndarray) else start
    )
    if isinstance(start, Expression):
        guess = np.where(space.node_fields, guess, problem.scope.evaluate(start, space.mesh.to_world(space.points).T))
    first = dofs.complete(dofs.unknowns_of(guess))
    is_given = np.arange(len(space.mesh.fields)) < (np.inf if isinstance(start, ndarray) else start is not None)
    is_even = (space.by_field(first, np.ptp) == 0) | (is_given if held is None else space.by_field(held, np.any))
    if is_even.all():
        return first
    # Without this, the first state would be a cliff at each wall that has a value.
    dofs = dofs.holding(is_even[space.node_fields], first) if is_even.any() else dofs
    steep = _by_kirchhoff(problem, space, dofs, first)
    return _spread(problem, space, dofs, _SPREAD_RTOL, first) if steep is None else steep


def steep_guess(problem: Problem, space: Space) -> ndarray | None:
    """Return the state that the walls' values alone would give, if the conductivity changes steeply between them."""
    dofs = System(problem, space).dofs
    return _by_kirchhoff(problem, space, dofs, dofs.complete(np.full(dofs.count, problem.typical_values[0])))


def _by_kirchhoff(problem: Problem, space: Space, dofs: DofMap, first: ndarray) -> ndarray | None:
    guess = through_kirchhoff(problem, space, first, partial(_spread, problem, space, dofs, _KIRCHHOFF_RTOL))
    return None if guess is None else dofs.complete(dofs.unknowns_of(guess))


def _spread(problem: Problem, space: Space, dofs: DofMap, rtol: float, values: ndarray) -> ndarray:
    """Return the values with those that are not held in balance under conduction alone, at the typical u."""
    even = System(replace(problem, terms=tuple(term for term in problem.terms if term.gives("flux"))), space)
    even.dofs = dofs
    try:
        solver = solver_for(even, loads_of_one_solve(space))
        return values + dofs.expand(solver.solve(dofs.restrict(even.load - even.apply(values)), rtol))
    except (RuntimeError, InputError):  # a piece of the mesh is held by other terms alone
        return values
