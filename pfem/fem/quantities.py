"""Quantities of interest, each of which can be linearised into a functional of the solution."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from typing import ClassVar

import numpy as np
from numpy import ndarray

from pfem.errors import InputError
from pfem.fem.data import Role
from pfem.fem.extremes import highest_site
from pfem.fem.flows import has_flow
from pfem.fem.integrate import load_vector, over_cells, over_sides, side_order
from pfem.fem.jumps import ValueJumps
from pfem.fem.problem import Problem
from pfem.fem.selections import off_axis
from pfem.fem.space import Space
from pfem.fem.system import Discretisation
from pfem.mesh.geometry import determinant_order, side_centres, side_shares
from pfem.mesh.locate import LocatedPoints
from pfem.mesh.mesh import Mesh
from pfem.mesh.refinement_map import RefinementMap


@dataclass(frozen=True, eq=False)
class Functional:
    """u ↦ weights @ u + constant"""

    weights: ndarray
    constant: float = 0.0
    site: LocatedPoints | None = None  # where it is a value at a point
    lift: ndarray | None = None  # for a flow: minus the adjoint's values at the fixed nodes

    def __call__(self, values: ndarray) -> float:
        return float(self.weights @ values + self.constant)


@dataclass(frozen=True)
class Group:
    """Regions or boundaries of a mesh, by its own names. With no name, it is all cells or all outer sides."""

    role: Role
    names: tuple[str, ...] = ()

    def members(self, mesh: Mesh) -> ndarray:
        if not self.names:
            return np.arange(mesh.n_cells) if self.role == "region" else mesh.outer
        groups = [(mesh.regions if self.role == "region" else mesh.boundaries)[name] for name in self.names]
        return groups[0] if len(groups) == 1 else np.unique(np.concatenate(groups))

    def __str__(self) -> str:
        return "' and '".join(self.names) or "all"


@dataclass(frozen=True)
class QuantityOfInterest(ABC):
    key: str = field(compare=False)  # its place in the case, for messages
    is_linear: ClassVar[bool] = True
    uses_equations: ClassVar[bool] = False  # or only the space and the groups

    @abstractmethod
    def linearise(self, system: Discretisation, values: ndarray) -> Functional:
        """The functional that agrees with the quantity at these values, and to first order near them."""

    @abstractmethod
    def check(self, problem: Problem, space: Space) -> None:
        """Raise `InputError` if the quantity has no meaning here."""

    def refined(self, coarse: Functional, refinement: RefinementMap) -> "QuantityOfInterest":
        """The same quantity, with what its functional on a coarser mesh tells of it."""
        return self

    def divergence(self, problem: Problem, jumps: ValueJumps) -> str | None:
        """Why the exact value is infinite, if that is known beforehand."""
        return None

    def moved_weights(self, coarse: Functional, fine_weights: ndarray, values: ndarray) -> ndarray | float:
        """For each node, the error from taking the quantity over a group that the mesh follows only roughly."""
        return 0.0


@dataclass(frozen=True)
class PointValue(QuantityOfInterest):
    point: tuple[float, ...]
    known_site: LocatedPoints | None = field(default=None, compare=False)

    def site(self, space: Space) -> LocatedPoints:
        try:
            return self.known_site or space.locator.locate(np.array([self.point]))
        except InputError as error:
            raise InputError(f"{self.key}: {error}") from None

    def linearise(self, system: Discretisation, values: ndarray) -> Functional:
        return value_at(system.space, self.site(system.space))

    def check(self, problem: Problem, space: Space) -> None:
        self.site(space)

    def refined(self, coarse: Functional, refinement: RefinementMap) -> "PointValue":
        assert coarse.site is not None
        return replace(self, known_site=refinement.to_fine(coarse.site))


@dataclass(frozen=True)
class OverGroup(QuantityOfInterest):
    group: Group

    def check(self, problem: Problem, space: Space) -> None:
        if not len(self.group.members(problem.mesh)):
            raise InputError(
                f"{self.key}: this group is empty. Check how the mesh defines it, or what was laid over it."
            )


@dataclass(frozen=True)
class Integral(OverGroup):
    is_average: bool = False

    def linearise(self, system: Discretisation, values: ndarray) -> Functional:
        weights = integral_weights(system.problem, system.space, self.group)
        return Functional(weights / weights.sum() if self.is_average else weights)

    def check(self, problem: Problem, space: Space) -> None:
        super().check(problem, space)
        sides = self.group.members(problem.mesh)
        if self.is_average and self.group.role == "boundary" and not len(off_axis(problem.mesh, sides)):
            raise InputError(f"{self.key}: '{self.group}' lies on the axis and has no area. Use a point, min or max.")

    def moved_weights(self, coarse: Functional, fine_weights: ndarray, values: ndarray) -> ndarray:
        return (fine_weights - coarse.weights) * (values - self.is_average * coarse(values))


@dataclass(frozen=True)
class Extreme(OverGroup):
    """It is linearised as the value at the place where it lies."""

    sign: int  # 1 for a maximum, and -1 for a minimum
    is_linear = False

    def site(self, space: Space, mesh: Mesh, values: ndarray) -> LocatedPoints:
        return highest_site(space, self.sign * values, self.group.role, self.group.members(mesh))

    def linearise(self, system: Discretisation, values: ndarray) -> Functional:
        return value_at(system.space, self.site(system.space, system.problem.mesh, values))


@dataclass(frozen=True)
class Inflow(OverGroup):
    uses_equations = True

    def linearise(self, system: Discretisation, values: ndarray) -> Functional:
        return inflow(system, self.group.members(system.problem.mesh))

    def check(self, problem: Problem, space: Space) -> None:
        super().check(problem, space)
        mesh, sides = problem.mesh, self.group.members(problem.mesh)
        if (inner := sides[~has_flow(problem, sides)]).size:
            raise InputError(
                f"{self.key}: '{self.group}' has facets inside the mesh, as at "
                f"{mesh.place(side_centres(mesh, inner[:1])[0])}, where nothing enters the body. Name an outer "
                "boundary, or an inner one that has a `value`."
            )

    def divergence(self, problem: Problem, jumps: ValueJumps) -> str | None:
        return jumps.cause(self.group.members(problem.mesh))


def value_at(space: Space, site: LocatedPoints) -> Functional:
    return Functional(space.evaluation(site).toarray()[0], site=site)


def inflow(system: Discretisation, sides: ndarray) -> Functional:
    lift, weights, constant = system.boundary.flow_terms(sides)
    if not lift.any():
        return Functional(weights, constant)
    return Functional(weights + system.apply(lift), constant - float(lift @ system.load), lift=lift)


def integral_weights(problem: Problem, space: Space, group: Group) -> ndarray:
    """The weights of ∫ u."""
    mesh, members = problem.mesh, group.members(problem.mesh)
    if group.role == "boundary":
        shares = side_shares(mesh, members)
        return load_vector(space, over_sides(problem, members, side_order(space)), lambda chunk: shares[chunk.places])

    def order(affine: bool) -> int:
        return space.degree + problem.axisymmetric + (0 if affine else determinant_order(mesh))

    return load_vector(space, over_cells(problem, order, space.dofs_per_cell, members), lambda _: 1.0)
