"""The probabilistic solve for the mean, with a preconditioner that suits the matrix."""

from contextlib import suppress

import numpy as np
from numpy import ndarray

from pfem import pls
from pfem.choices import RTOL
from pfem.errors import InputError
from pfem.estimate.loose_solve import MOST_STEPS
from pfem.estimate.reference import steps_worth_a_factor
from pfem.fem.factor import Factor
from pfem.fem.system import System
from pfem.model.model import Model
from pfem.study.result import Progress

Belief = pls.LookaheadBelief | pls.ConditionedBelief
_SLACK = 0.03  # gives multigrid at least three times the steps that it usually takes
# Up to so many unknowns a factor is quicker. At degrees 3 and 4, multigrid takes more steps and the factor fills less.
_FACTORED, _AT_HIGH_DEGREE = {1: 1_000_000, 2: 4000, 3: 1200}, 8


class _Stalled(Exception):
    pass


def solve_system(
    model: Model, system: System, cycle: pls.Multigrid | None, start: ndarray | None, progress: Progress
) -> tuple[Belief, pls.Multigrid | None]:
    """The belief, and the preconditioner that served. Slivers can stall multigrid, and a factor then takes its place.

    `cycle` is multigrid for this matrix or a nearby one, if there is one already. `start` is at all nodes.
    """
    spec = model.solver
    if cycle is None and _is_factor_quicker(model, system.dofs.count):
        cycle = _factor(system)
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
        cycle = _factor(system) or cycle
    return solve(cycle, np.inf), cycle


def _is_factor_quicker(model: Model, unknowns: int) -> bool:
    """Only for the many solves of a refinement or of uncertain inputs. A single one shows how the solver converges."""
    case, spec = model.case, model.solver
    is_routine = (case.has_tolerance or case.uncertain) and spec.is_plain and spec.rtol <= RTOL and not spec.atol
    return bool(is_routine) and 0 < unknowns <= _FACTORED[model.mesh.dim] * (_AT_HIGH_DEGREE if model.degree > 2 else 1)


def _factor(system: System) -> pls.Multigrid | None:
    """None if the matrix is singular, which the solver explains."""
    with suppress(RuntimeError):
        return pls.Multigrid.exact(system.A, Factor(system.A).solve)
    return None
