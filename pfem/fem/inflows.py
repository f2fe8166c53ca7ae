"""The quantities that are flows through sides, which come from the residual."""

from abc import abstractmethod
from dataclasses import dataclass

import numpy as np
from numpy import ndarray

from pfem.errors import InputError
from pfem.fem.flows import has_flow
from pfem.fem.jumps import ValueJumps
from pfem.fem.problem import Problem
from pfem.fem.quantities import Functional, OverGroup, QuantityOfInterest
from pfem.fem.selections import Group
from pfem.fem.space import Space
from pfem.fem.system import Discretisation
from pfem.mesh.geometry import side_centres
from pfem.mesh.mesh import Mesh


@dataclass(frozen=True)
class SumOfInflows(QuantityOfInterest):
    @property
    def uses_equations(self) -> bool:
        return True

    @abstractmethod
    def sides_and_factors(self, mesh: Mesh) -> tuple[ndarray, ndarray]:
        """Return the sides and the factors whose weighted inflows add up to this quantity."""

    def linearise(self, system: Discretisation, values: ndarray) -> Functional:
        return inflow(system, *self.sides_and_factors(system.problem.mesh))

    def value(self, system: Discretisation, values: ndarray) -> float:
        is_at_state = (state := system.problem.state) is not None and np.array_equal(state.values, values)
        return inflow(system, *self.sides_and_factors(system.problem.mesh), with_slopes=not is_at_state)(values)


@dataclass(frozen=True)
class Inflow(OverGroup, SumOfInflows):
    def sides_and_factors(self, mesh: Mesh) -> tuple[ndarray, ndarray]:
        sides = self.group.members(mesh)
        return sides, np.ones(len(sides))

    def check(self, problem: Problem, space: Space) -> None:
        super().check(problem, space)
        mesh, sides = problem.mesh, self.group.members(problem.mesh)
        if (inner := sides[~has_flow(problem, sides)]).size:
            raise InputError(
                f"{self.key}: '{self.group}' has facets inside the mesh, as at "
                f"{mesh.place(side_centres(mesh, inner[:1])[0])}, where nothing enters the body. Name an outer "
                "boundary, or use `flow` with an [interfaces] table."
            )

    def divergence(self, problem: Problem, jumps: ValueJumps) -> str | None:
        return jumps.cause(self.group.members(problem.mesh))


@dataclass(frozen=True)
class Flow(SumOfInflows):
    """The flow across interfaces. With a source on one, that is the mean of the flows at its two faces."""

    interfaces: tuple[str, ...]

    def sides_and_factors(self, mesh: Mesh) -> tuple[ndarray, ndarray]:
        twins = np.hstack([mesh.twin_sides[name] for name in self.interfaces])
        return twins.ravel(), np.repeat([-0.5, 0.5], twins.shape[1])

    def check(self, problem: Problem, space: Space) -> None:
        for one in problem.selections.interfaces:
            if one.name in self.interfaces and not one.between and one.towards is None:
                raise InputError(
                    f"{self.key}: the interface '{one.name}' has no direction. Give it one, as in `towards = [1, 0]`."
                )

    def divergence(self, problem: Problem, jumps: ValueJumps) -> str | None:
        ends = problem.mesh.side_vertices(Group("boundary", self.interfaces).members(problem.mesh))
        return jumps.cause(jumps.sides[np.isin(jumps.ends, ends).all(axis=1)][:1])


def inflow(
    system: Discretisation, sides: ndarray, factors: ndarray | float = 1.0, with_slopes: bool = True
) -> Functional:
    """Return the weighted sum of the sides' inflows. Without slopes, it is right only at the system's own state."""
    lift, weights, constant = system.boundary.flow_terms(sides, factors)
    if any(wall.has_jump for wall in system.problem.walls):
        # Through a good contact, the flow is a tiny jump over a tiny resistance. The residual beside it says the same.
        is_contact = np.isin(sides, np.concatenate([wall.sides for wall in system.problem.walls if wall.has_jump]))
        test = np.zeros(len(weights))
        test[system.space.side_nodes(sides[is_contact])] = np.broadcast_to(factors, len(sides))[is_contact, None]
        lift = lift + system.dofs.expand(system.dofs.unknowns_of(test))
    if with_slopes and system.problem.state and system.problem.walls and (rest := system.jacobian_rest):
        more = rest.inflow_weights(sides, np.broadcast_to(factors, len(sides)))
        weights, constant = weights + more, constant - float(more @ system.problem.state.values)
    inflows = sides, np.broadcast_to(factors, len(sides))
    if not lift.any():
        return Functional(weights, constant, inflows=inflows)
    return Functional(weights + system.apply(lift), constant - float(lift @ system.load), lift=lift, inflows=inflows)
