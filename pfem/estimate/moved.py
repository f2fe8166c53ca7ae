"""How a steady solution answers to a small move of its mesh."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cache

import numpy as np
from numpy import ndarray

from pfem.base import tuning
from pfem.estimate.coarse import CoarseSolution
from pfem.estimate.errors import Difference
from pfem.estimate.shape import Response, kept_in_place
from pfem.fem.derived import Adjoint, Adjoints, Derived
from pfem.fem.matrix_free import MatrixFreeOperator
from pfem.fem.quantities import QuantityOfInterest
from pfem.fem.system import Discretisation, System
from pfem.mesh.smooth.motion import Motion
from pfem.pls.corrections import solve_loosely
from pfem.solvers.nonlinear import fixed_point

_ROUNDINGS = 1e4  # the least step, in units of the last place of the coordinates


class _MovedSystem(Discretisation):
    """A system on a mesh of which some cells have moved. Only those are integrated again."""

    def __init__(self, base: System, motion: Motion, step: float) -> None:
        mesh = motion.moved(step)
        super().__init__(replace(base.problem, mesh=mesh), base.space.on(mesh))  # a nonlinear one keeps its state
        self._base = base
        self._before, self._after = (MatrixFreeOperator(one.problem, one.space, motion.cells) for one in (base, self))

    def change(self, values: ndarray) -> ndarray:
        """Return what the move adds to A u."""
        on_walls = self.boundary.matrix @ values - self._base.boundary.matrix @ values
        return self._after.apply(values) - self._before.apply(values) + on_walls

    def apply(self, values: ndarray) -> ndarray:
        return self._base.apply(values) + self.change(values)

    @property
    def diagonal(self) -> ndarray:
        return self._base.diagonal


def steady_response(
    solution: CoarseSolution, quantities: Mapping[str, QuantityOfInterest | None], motion: Motion, is_onto: bool
) -> Response:
    """Take the equations and the quantities again on a slightly moved mesh, which serves any term and quantity."""
    system, values, mesh = solution.system, solution.values, solution.system.problem.mesh
    least = _ROUNDINGS * np.spacing(np.abs(mesh.bounds).max()) / np.median(motion.widths)
    step = float(np.clip(least, tuning.SHAPE_STEP, tuning.SHAPE_LONG_STEP)) / motion.strain
    moved = _MovedSystem(system, motion, step)
    response, sites = _response(solution, moved) / step, {}
    derived = {name: one for name, one in quantities.items() if isinstance(one, Derived)}
    found = _derived_changes(solution, derived, motion, response, is_onto) if derived else {}
    for index, (name, quantity) in enumerate(quantities.items()):
        if quantity is not None and name not in derived:
            before = solution.functional(quantity)
            after = kept_in_place(quantity, before, motion, step, is_onto).linearise(moved, values)
            difference = (after.weights - before.weights) @ values + (after.constant - before.constant)
            found[name] = difference / step + before.weights @ response
            if before.site is not None and quantity.of is None:
                sites[index] = before.site
    changes = np.array([found.get(name, 0.0) for name in quantities])
    return Response(lambda _: response, Difference.steady(changes), sites)


def _response(solution: CoarseSolution, moved: _MovedSystem) -> ndarray:
    """Return what the move adds to the values at the nodes."""
    system, values, dofs = solution.system, solution.values, solution.system.dofs
    unknowns = dofs.unknowns_of(values)
    held = moved.dofs.complete(unknowns) - dofs.complete(unknowns)
    load = moved.load - system.load - moved.change(values)
    response = held + _solved(solution, load - system.apply(held))
    if system.jacobian_rest is None or not response.any():
        return response
    return fixed_point(
        lambda x: _solved(solution, load - system.jacobian(x)),
        response,
        tuning.SHAPE_RESPONSE_RTOL,
        fields=system.space.node_fields,
        units=system.field_units(),
    )


def _solved(solution: CoarseSolution, load: ndarray, is_transposed: bool = False) -> ndarray:
    system = solution.system
    load = system.dofs.restrict(load)
    if system.problem.is_unsymmetric:
        solver = solution.solver.transposed if is_transposed else solution.solver
        return system.dofs.expand(solver.solve(load, tuning.SHAPE_RESPONSE_RTOL))
    if solution.cycle is None or not load.any():
        return np.zeros(system.space.size)
    return system.dofs.expand(
        solve_loosely(
            system.product.__matmul__, solution.cycle.cycle, 0 * load, load, tuning.SHAPE_RESPONSE_RTOL
        ).checked()
    )


def _derived_changes(
    solution: CoarseSolution, quantities: Mapping[str, Derived], motion: Motion, response: ndarray, is_onto: bool
) -> dict[str, float]:
    """Return the change in each number that comes from adjoints, which respond to the move as u does."""
    step = tuning.SHAPE_LONG_STEP / motion.strain
    unmoved = {name: solution.adjoints.value_of(one).value for name, one in quantities.items()}
    mesh, values = motion.moved(step), solution.values + step * response
    space = solution.system.space.on(mesh)
    system = System(solution.system.problem.on(mesh).about(space, values), space)

    @cache
    def adjoint_of(quantity: QuantityOfInterest) -> Adjoint:
        before = solution.adjoints.of(quantity)
        quantity = kept_in_place(quantity, before.functional, motion, step, is_onto)
        functional = quantity.linearise(system, values)
        start = before.test_function - (0 if functional.lift is None else functional.lift)
        residual = Adjoint(system, quantity, functional, start).residual - before.residual
        for rest, sign in ((system.jacobian_rest, -1), (solution.system.jacobian_rest, 1)):
            residual += 0 if rest is None else sign * rest.apply(before.test_function, is_transposed=True)
        return Adjoint(system, quantity, functional, start + _solved(solution, residual, is_transposed=True))

    moved = Adjoints(system, values, adjoint_of)
    return {name: (one.evaluate(moved).value - unmoved[name]) / step for name, one in quantities.items()}
