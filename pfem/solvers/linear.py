"""The one place that chooses how a linear system is solved. `pls` does the solving."""

from collections.abc import Callable
from contextlib import suppress
from copy import copy
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy import ndarray

from pfem import pls
from pfem.base.parallel.cached import cached_property
from pfem.base.parallel.sparse import multiplier
from pfem.case.schema import SolverSpec
from pfem.errors import InputError
from pfem.fem.low_order import LowOrderCycle
from pfem.fem.space import Space
from pfem.fem.system import Discretisation, System
from pfem.mesh.planes import has_planes
from pfem.pls.corrections import MOST_STEPS, Correction, solve_to, solve_unsymmetric
from pfem.pls.factor import Factor, Inverse
from pfem.solvers.field_cycle import FieldCycle
from pfem.solvers.nonlinear import sizes_by_field

Belief = pls.LookaheadBelief | pls.ConditionedBelief
# About how many loads a matrix is solved for.
ONE_LOAD = 1
SEVERAL_LOADS = 10  # a solution and its adjoints
MANY_LOADS = 37  # the stages of some steps in time, or the vectors of a reduced basis
_FACTORED = {1: 10_000_000, 2: 4000, 3: 1200}  # unknowns, up to which a factor is quicker for one load
_FACTORED_GROWTH = {1: 0, 2: 1, 3: 0.6}  # the power of the number of loads by which that grows
_LOADS_AT_HIGH_DEGREE = {1: 1, 2: 8, 3: 32}  # multigrid then takes more steps, and the factor fills less
_LOADS_WITHOUT_SYMMETRY = {1: 1, 2: 10, 3: 10}  # multigrid then costs as much as for so many
_LOADS_WHEN_STABILISED = 200
_LARGEST_FACTOR = {1: 50_000_000, 2: 1_500_000, 3: 150_000}  # unknowns, for a few GB
MOST_DRIFT = 1.5  # the factor by which a matrix may move from that of its multigrid
_MEAN_SLACK = 0.03  # gives multigrid at least three times the steps that it usually takes for the mean


def is_factor_quicker(unknowns: int, dim: int, loads: int) -> bool:
    return unknowns <= _FACTORED[dim] * loads ** _FACTORED_GROWTH[dim]


def loads_of_one_solve(space: Space) -> int:
    return _LOADS_AT_HIGH_DEGREE[space.mesh.dim] if space.degree > 2 and not has_planes(space.mesh) else ONE_LOAD


def steps_worth_a_factor(space: Space, slack: float) -> int:
    """Return the steps after which a factor is likely to cost less than the rest, as on stretched cells."""
    if space.size > _LARGEST_FACTOR[space.mesh.dim]:
        return MOST_STEPS
    digits = 1 - np.log10(min(slack, 1))
    return min(int(30 * digits) + space.size // (20_000 if space.mesh.dim < 3 else 400), MOST_STEPS - 1)


class _Stalled(Exception):
    pass


class LinearSolver:
    """A solver for the unknowns of a system, by a factor or by multigrid. A factor takes over if multigrid stalls."""

    def __init__(
        self,
        system: System,
        loads: int,
        cycle: pls.Multigrid | None = None,
        matrix: sp.csr_array | None = None,
        factorise: Callable[[], Inverse] | None = None,
    ) -> None:
        """With no `loads`, multigrid is always tried. `cycle` is multigrid for this matrix or a nearby one.

        `matrix` takes the place of the system's, and `factorise` is a quicker way to its factor.
        """
        self.A = self._symmetric = system.product if matrix is None else matrix
        self._system, self._cycle, self._factorise = system, cycle, factorise
        self._space = system.space
        self._is_direct = bool(loads) and is_factor_quicker(self.A.shape[0], system.space.mesh.dim, loads)

    @cached_property
    def _factor(self) -> pls.Multigrid:
        """An exactly singular matrix raises RuntimeError."""
        if self._cycle is not None and self._cycle.is_factorisation and self._cycle.serves(self.A):
            return self._cycle
        matrix = self.A if sp.issparse(self.A) else self._system.A
        return pls.Multigrid.exact(self.A, self._factorise() if self._factorise else Factor(matrix).solve)

    @property
    def preconditioner(self) -> pls.Multigrid | None:
        """The factor or the multigrid cycle. There is none without unknowns."""
        if self._is_direct and self.A.shape[0]:
            with suppress(RuntimeError):  # the iteration then says what is wrong
                return self._factor
        if self._cycle is None and self.A.shape[0]:
            self._cycle = self._multigrid()
        return self._cycle

    def _multigrid(self) -> pls.Multigrid:
        if has_planes(self._space.mesh):
            return pls.Multigrid.given(self.A, self._low_order_cycle())
        return pls.multigrid(self.A, self._system.linear_embedding)

    def _low_order_cycle(self) -> LowOrderCycle:
        system, own = self._system, self._symmetric
        ones = np.ones(own.shape[0])
        added = 0.0 if own is system.product else system.dofs.expand(own @ ones - system.product @ ones)
        return LowOrderCycle(system, added=added)

    @property
    def transposed(self) -> "LinearSolver":
        return self

    def _iterated(
        self, cycle: pls.Multigrid, load: ndarray, start: ndarray | None, rtol: float, limit: int
    ) -> Correction:
        return solve_to(multiplier(self.A), cycle.cycle, load, start, rtol, limit)

    def solve(self, load: ndarray, rtol: float, start: ndarray | None = None) -> ndarray:
        """Return A⁻¹ load, with a residual of at most this share of the load."""
        if not load.any():
            return load
        if not self._is_direct:
            cycle, limit = self.preconditioner, steps_worth_a_factor(self._space, rtol)
            assert cycle is not None
            found = self._iterated(cycle, load, start, rtol, limit)
            if found.is_converged or limit == MOST_STEPS:
                return found.checked()
            self._is_direct = True
        return self._factor.cycle(load)

    def belief(
        self, load: ndarray, start: ndarray | None, spec: SolverSpec, progress: Callable[[str], object] = str
    ) -> Belief:
        """Return the probabilistic solver's belief about A⁻¹ load, under the case's policy and stopping rules."""
        options = {key: value for key, value in vars(spec).items() if key != "start"}

        def solve(most_steps: float) -> Belief:
            def report(iteration: int, residual: float) -> None:
                progress(f"solving {len(load):,} unknowns: step {iteration}, residual {residual:.1e}")
                if iteration > most_steps:
                    raise _Stalled

            try:
                solver = pls.Solver(self.A, preconditioner=preconditioner, callback=report, **options)
                return solver.solve(load, start, lazy=True)
            except InputError as error:
                raise InputError(f"solver: {error}") from None

        preconditioner, limit = self.preconditioner, steps_worth_a_factor(self._space, _MEAN_SLACK)
        if spec.is_plain and limit < MOST_STEPS:
            with suppress(_Stalled):
                return solve(limit)
            self._is_direct = True
            preconditioner = self.preconditioner
        return solve(np.inf)


class UnsymmetricSolver(LinearSolver):
    """The same for the matrix plus the strong part of the Jacobian, or for the transpose of that."""

    def __init__(
        self, system: Discretisation, loads: int, matrix: sp.csr_array, near: LinearSolver | None = None
    ) -> None:
        """`matrix` is the symmetric part, for the unknowns. An earlier solver lends its multigrid, if that is near."""
        rest, dofs = system.jacobian_rest, system.dofs
        whole = matrix if rest is None else sp.csr_array(matrix + dofs.reduce(rest.strong_matrix()))
        super().__init__(system, max(loads, _LOADS_WITHOUT_SYMMETRY[system.space.mesh.dim]) * bool(loads), None, whole)  # type: ignore[arg-type]
        self._symmetric = matrix
        if (
            loads and system.stabilisation and system.space.degree > 1
        ):  # multigrid then misses what varies across the flow
            self._is_direct |= is_factor_quicker(dofs.count, system.space.mesh.dim, _LOADS_WHEN_STABILISED)
        self._fields, self._is_transposed, self._shared = system.space.node_fields[dofs.free], False, dict[str, Any]()
        if isinstance(near, UnsymmetricSolver) and "cycle" in near._shared and not near._is_direct:
            drifts = np.log(self.A.diagonal() / near._shared["diagonal"])
            if np.abs(drifts).max() <= np.log(MOST_DRIFT) and not system.problem.has_advection:
                self._shared |= {key: near._shared[key] for key in ("cycle", "diagonal")}

    @cached_property
    def transposed(self) -> "UnsymmetricSolver":
        other = copy(self)
        vars(other).pop("_factor", None)
        other.A, other._is_transposed, other._cycle = sp.csr_array(self.A.T), True, None
        return other

    @cached_property
    def _factor(self) -> pls.Multigrid:
        if "factor" not in self._shared:
            self._shared["factor"] = Factor(self.A.T if self._is_transposed else self.A)
        return pls.Multigrid.exact(
            self.A, partial(self._shared["factor"].solve_unsymmetric, is_transposed=self._is_transposed)
        )

    def _multigrid(self) -> pls.Multigrid:
        if "cycle" not in self._shared:
            system, A = self._system, sp.csr_array(self.A.T) if self._is_transposed else self.A
            if has_planes(self._space.mesh):  # it has no advection, so only the coupling of fields is left out
                symmetric = self._low_order_cycle()
                self._shared["cycle"] = lambda load, is_transposed: symmetric(load)
            else:
                self._shared["cycle"] = FieldCycle(A, self._fields, system.linear_embedding)
            self._shared["diagonal"] = A.diagonal()
        return pls.Multigrid.given(self.A, partial(self._shared["cycle"], is_transposed=self._is_transposed))

    def _iterated(
        self, cycle: pls.Multigrid, load: ndarray, start: ndarray | None, rtol: float, limit: int
    ) -> Correction:
        return solve_fields(multiplier(self.A), cycle.cycle, load, self._diagonal, self._fields, rtol, limit)

    @cached_property
    def _diagonal(self) -> ndarray:
        return self.A.diagonal()


def solve_fields(
    apply: Callable[[ndarray], ndarray],
    precondition: Callable[[ndarray], ndarray],
    load: ndarray,
    diagonal: ndarray,
    fields: ndarray,
    rtol: float,
    limit: int,
) -> Correction:
    """Solve by conjugate residuals. The size of each field's answer puts the residuals of all in one unit."""
    first = [precondition(load)]
    sizes = sizes_by_field(fields, first[0]) if fields.any() else 1.0
    return solve_unsymmetric(
        apply, lambda left: first.pop() if first else precondition(left), load, 1 / (sizes * diagonal), rtol, limit
    )


def solver_for(
    system: System, loads: int, cycle: pls.Multigrid | None = None, near: LinearSolver | None = None
) -> LinearSolver:
    """Return the solver for the corrections of a system.

    `cycle` is multigrid for a symmetric matrix near its own, and `near` an earlier solver for one that is not.
    """
    if system.problem.is_unsymmetric:
        return UnsymmetricSolver(system, loads, system.A, near)
    return LinearSolver(system, loads, cycle)
