"""The probabilistic solve for the mean, with a preconditioner that suits the matrix."""

from contextlib import suppress

import numpy as np
from numpy import ndarray

from pfem import pls
from pfem.case.schema import SolverSpec
from pfem.errors import InputError
from pfem.estimate.loose_solve import MOST_STEPS
from pfem.estimate.reference import factorise, steps_worth_a_factor
from pfem.fem.system import System
from pfem.study.result import Progress

Belief = pls.LookaheadBelief | pls.ConditionedBelief
_SLACK = 0.03  # gives multigrid at least three times the steps that it usually takes


class _Stalled(Exception):
    pass


def solve_system(
    system: System, spec: SolverSpec, cycle: pls.Multigrid | None, start: ndarray | None, progress: Progress
) -> tuple[Belief, pls.Multigrid | None]:
    """The belief, and the preconditioner that served. Slivers can stall multigrid, and a factor then takes its place.

    `cycle` is multigrid for this matrix or a nearby one, if there is one already. `start` is at all nodes.
    """
    if cycle is None and system.dofs.count:
        cycle = pls.multigrid(system.A, system.linear_embedding())
    options = {key: value for key, value in vars(spec).items() if key != "start"}
    unknowns = None if start is None else system.dofs.unknowns_of(start)

    def solve(preconditioner: pls.Multigrid | None, most_steps: float) -> Belief:
        def report(iteration: int, residual: float) -> None:
            progress(f"solving {system.dofs.count:,} unknowns: step {iteration}, residual {residual:.1e}")
            if iteration > most_steps:
                raise _Stalled

        try:
            solver = pls.Solver(system.A, preconditioner=preconditioner, callback=report, **options)
            return solver.solve(system.b, unknowns)
        except InputError as error:
            raise InputError(f"solver: {error}") from None

    limit = steps_worth_a_factor(system.space, _SLACK)
    if cycle is not None and spec.is_plain and limit < MOST_STEPS:
        with suppress(_Stalled):
            return solve(cycle, limit), cycle
        with suppress(RuntimeError):  # the matrix is singular, which the solver explains
            cycle = cycle.replaced_by(factorise(system.A).solve)
    return solve(cycle, np.inf), cycle
