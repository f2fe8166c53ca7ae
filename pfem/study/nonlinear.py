"""The state at which a problem that depends on u is in balance."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy import ndarray

from pfem import pls
from pfem.errors import InputError
from pfem.estimate.loose_solve import solve_to
from pfem.expressions import Expression
from pfem.fem.factor import Factor
from pfem.fem.iteration import Iterated, iterate, no_solution
from pfem.fem.problem import Problem
from pfem.fem.space import Space
from pfem.fem.system import System

_LEAST_RTOL = 1e-12  # of the range of u, for the last step
_INNER_RTOL = 0.02  # the corrections need no more, since each is followed by another
_MOST_STEPS, _MOST_PLAIN_STEPS = 120, 300
_FACTORED = {
    1: 10_000_000,
    2: 3000,
    3: 800,
}  # unknowns, up to which a new factor for each step costs less than multigrid
_DRIFT = 1.5  # how far the matrix may move from that of the multigrid, beyond a common factor


@dataclass
class _Multigrid:
    """One hierarchy, kept for as long as it suits the matrix."""

    cycle: pls.Multigrid | None = None
    diagonal: ndarray | None = None

    def of(self, system: System) -> pls.Multigrid:
        diagonal = system.A.diagonal()
        if self.cycle is None or np.ptp(np.log(diagonal / self.diagonal)) > np.log(_DRIFT):
            self.cycle, self.diagonal = pls.multigrid(system.A, system.linear_embedding()), diagonal
        return self.cycle


@dataclass(frozen=True, eq=False)
class FrozenSystem:
    system: System
    values: ndarray
    multigrid: _Multigrid

    @cached_property
    def residual(self) -> ndarray:
        return self.system.load - self.system.apply(self.values)

    def correction(self, rtol: float = _INNER_RTOL) -> ndarray:
        system, dofs = self.system, self.system.dofs
        load = dofs.restrict(self.residual)
        if not load.any() or not np.isfinite(load @ load):
            return dofs.expand(load)
        try:
            if dofs.count <= _FACTORED[system.space.mesh.dim]:
                return dofs.expand(Factor(system.A).solve(load))
            return dofs.expand(solve_to(system.A, self.multigrid.of(system).cycle, load, None, rtol))
        except (RuntimeError, InputError):  # nothing holds the level at this state
            return np.full(system.space.size, np.inf)


def balanced_state(
    problem: Problem,
    space: Space,
    start: ndarray | Expression | None,
    progress: Callable[[str], object],
    rtol: float,
) -> Iterated[FrozenSystem]:
    """`start` is the values at the nodes, or a guess. Without one, the first solve takes u at its typical value."""
    plain, multigrid, count = System(problem, space), _Multigrid(), 0
    dofs = plain.dofs

    def about(values: ndarray) -> FrozenSystem:
        nonlocal count
        count += 1
        progress(f"solving {dofs.count:,} unknowns: nonlinear step {count}")
        system = System(problem.about(space, values), space)
        system.dofs = dofs
        return FrozenSystem(system, values, multigrid)

    def allowed(values: ndarray) -> float:
        return max(rtol, _LEAST_RTOL) * float(np.ptp(values)) + 1e-13 * float(
            max(np.abs(values).max(), np.abs(first).max())
        )

    guess = problem.typical_u if start is None else start
    if isinstance(guess, Expression):
        guess = problem.scope.evaluate(guess, space.mesh.to_world(space.points).T)
    first = dofs.complete(dofs.unknowns_of(np.broadcast_to(guess, space.size)))
    if start is None and np.ptp(first) > 0:
        # Without this, the first state would be a cliff at each wall that has a value.
        even = System(
            replace(problem, terms=tuple(one for one in problem.terms if "diffusion" in one.densities)), space
        )
        even.dofs = dofs
        first = first + FrozenSystem(even, first, multigrid).correction(1e-3)
    found = iterate(about, first, allowed, _MOST_STEPS)
    if not found.is_converged and space.size * _MOST_PLAIN_STEPS < 1e7:
        # Acceleration may have leapt past the stable solution.
        found = iterate(about, first, allowed, _MOST_PLAIN_STEPS, depth=0)
    if not found.is_converged and start is not None:
        return balanced_state(problem, space, None, progress, rtol)
    if not found.is_converged:
        raise no_solution(found, space)
    try:
        System(problem.about(space, found.values, is_strict=True), space).b  # noqa: B018
    except InputError as error:
        low, high = found.values.min(), found.values.max()
        raise InputError(
            f"{error} That is at the solution, where u runs from {low:.6g} to {high:.6g}: make it valid there, or "
            "refine the mesh if u should not get so far."
        ) from None
    return found
