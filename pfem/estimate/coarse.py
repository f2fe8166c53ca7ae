"""The solution on the mean's mesh, and the adjoints of its quantities there."""

from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from functools import cache
from weakref import proxy

import numpy as np
from numpy import ndarray

from pfem import pls
from pfem.base import tuning
from pfem.base.parallel.cached import cached_property
from pfem.fem.derived import Adjoint, Adjoints
from pfem.fem.matrix_free import MatrixFreeOperator
from pfem.fem.quantities import Functional, QuantityOfInterest
from pfem.fem.system import System
from pfem.solvers.linear import SEVERAL_LOADS, LinearSolver, solver_for
from pfem.solvers.nonlinear import fixed_point

_MOST_KEPT = 8  # adjoints that others may be sums of
_KEPT_UNKNOWNS = 2_000_000  # in all of those together


@dataclass(frozen=True, eq=False)
class CoarseSolution:
    """The best solution known on the mean's mesh, with the means to solve adjoints there."""

    system: System
    values: ndarray
    cycle: pls.Multigrid | None
    slack: float = 1.0  # of the reference's solve, which must be tighter where no adjoint makes up for it
    starts: dict[Hashable, ndarray] = field(default_factory=dict)  # the last adjoint under each key
    functionals: dict[QuantityOfInterest, Functional] = field(default_factory=dict)  # those found so far

    def functional(self, quantity: QuantityOfInterest) -> Functional:
        """Return the quantity linearised at these values."""
        if quantity not in self.functionals:
            self.functionals[quantity] = quantity.linearise(self.system, self.values)
        return self.functionals[quantity]

    @cached_property
    def solver(self) -> LinearSolver:
        return solver_for(self.system, SEVERAL_LOADS, self.cycle)

    @cached_property
    def operator(self) -> MatrixFreeOperator | None:
        """The mean's own cell terms, if they are not those of the reference."""
        problem = self.system.problem
        return (
            MatrixFreeOperator(problem, self.system.space)
            if problem.curved or problem.varies("diffusion", "mass")
            else None
        )

    @cached_property
    def adjoints(self) -> Adjoints:
        """The adjoints, solved tightly for the numbers that are made of them."""

        @cache
        def adjoint_of(quantity: QuantityOfInterest) -> Adjoint:
            functional = solver.functional(quantity)
            found = solver.adjoint(quantity, functional, tuning.TIGHT_ADJOINT_RTOL)
            adjoint = Adjoint(system, quantity, functional, found)
            residual = system.dofs.restrict(adjoint.residual)
            energy = abs(float(residual @ (solver.cycle @ residual))) if solver.cycle else 0.0
            return replace(adjoint, energy_left=tuning.CYCLE_ENERGY_FACTOR * energy)

        system, values, solver = self.system, self.values, proxy(self)
        return Adjoints(system, values, adjoint_of)

    def adjoint(self, key: Hashable, functional: Functional, rtol: float | None = None) -> ndarray:
        rtol = rtol or tuning.ADJOINT_RTOL
        system, dofs, lift = self.system, self.system.dofs, 0 if functional.lift is None else functional.lift
        load, rest = dofs.restrict(functional.weights), system.jacobian_rest
        if rest is None:
            unknowns = self._solve(load, self.starts.get(key), rtol)
        else:

            def correct(x: ndarray) -> ndarray:
                residual = (
                    load - system.product @ x - dofs.restrict(rest.apply(dofs.expand(x) - lift, is_transposed=True))
                )
                return self._solve(residual, None, tuning.INNER_ADJOINT_RTOL if rest.has_weak_part else rtol)

            start, fields = np.zeros(len(load)), system.space.node_fields[dofs.free]
            if rest.has_weak_part:
                unknowns = fixed_point(correct, start, rtol, fields=fields, units=system.field_units(is_adjoint=True))
            else:
                unknowns = correct(start)
        self.starts[key] = unknowns
        return dofs.expand(unknowns) - lift

    def response(self, load: ndarray, held: ndarray) -> ndarray:
        """Return what a change of the residual and of the fixed values adds to the solution, to first order."""
        system, dofs = self.system, self.system.dofs

        def correct(values: ndarray) -> ndarray:
            left = load - system.jacobian(values) if values.any() else load
            return dofs.expand(self.solver.solve(dofs.restrict(left), tuning.ADJOINT_RTOL))

        if system.jacobian_rest is None:
            return held + correct(held)
        return fixed_point(
            correct, held, tuning.ADJOINT_RTOL, fields=system.space.node_fields, units=system.field_units()
        )

    def _solve(self, load: ndarray, start: ndarray | None, rtol: float) -> ndarray:
        if not load.any():
            return load
        if self.system.problem.is_unsymmetric:
            return self.solver.transposed.solve(load, rtol)
        # The adjoint of a flow between two terminals, or of the work of the load, is a u + b and needs no solve. Nor
        # do those of the last two of several terminals.
        guess = self._known.start(self.system.product, load)
        if np.linalg.norm(load - self.system.product @ guess) <= rtol * np.linalg.norm(load):
            return guess
        found = self.solver.solve(load, rtol, guess if start is None else start)
        if rtol <= tuning.TIGHT_ADJOINT_RTOL:
            self._known.add(found)
        return found

    @cached_property
    def _known(self) -> pls.ReducedBasis:
        unknowns = self.system.dofs.unknowns_of(self.values)
        basis = pls.ReducedBasis(len(unknowns), 2 + min(_KEPT_UNKNOWNS // len(unknowns), _MOST_KEPT))
        basis.add(np.ones(len(unknowns)))
        basis.add(unknowns)
        return basis
