"""Quantities of interest, each of which can be linearised into a functional of the solution."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from dataclasses import field as member
from typing import NamedTuple

import numpy as np
from numpy import ndarray

from pfem.base import tuning
from pfem.base.expressions import Expression
from pfem.base.expressions.dimensions import dimensions_at
from pfem.base.expressions.switches import Switch, U
from pfem.errors import InputError
from pfem.fem.corner_gradient import CornerGradient, corner_gradient
from pfem.fem.cut_rules import FOR_QUANTITIES, FOR_REFERENCES, CutRule, Fineness, cut_rules
from pfem.fem.extremes import highest_point, highest_site, lattices
from pfem.fem.fine_detail import UNRESOLVED
from pfem.fem.integrate import (
    Quadrature,
    load_vector,
    map_chunks,
    over_cells,
    over_sides,
    sampling_cells,
    side_order,
    volume_weights,
)
from pfem.fem.jumps import ValueJumps
from pfem.fem.observables import Observed, switches_of
from pfem.fem.problem import Problem
from pfem.fem.selections import Group, off_axis
from pfem.fem.space import Space
from pfem.fem.system import Discretisation
from pfem.mesh.geometry import CellPoints, determinant_order, positions, side_shares
from pfem.mesh.locate import LocatedPoints
from pfem.mesh.refinement_map import RefinementMap

_ON_A_FACET = 1e-7  # a shape function that is smaller at a point is zero there
_ON_A_FRONT = 1e-6  # of the range of u


@dataclass(frozen=True, eq=False)
class Functional:
    """The map u ↦ weights @ u + constant."""

    weights: ndarray
    constant: float = 0.0
    site: LocatedPoints | None = None  # where it is a value at a point
    lift: ndarray | None = None  # for a flow: minus the adjoint's values at the fixed nodes
    observed: Observed | None = None  # at that site, unless it is the value of u
    is_on_walls: bool = False  # whether it comes from the conditions on the walls at that site
    inflows: tuple[ndarray, ndarray] = (np.empty(0, dtype=int), np.empty(0))  # the sides that it counts, with factors

    def __call__(self, values: ndarray) -> float:
        return float(self.weights @ values + self.constant)


@dataclass(frozen=True)
class QuantityOfInterest(ABC):
    key: str = member(compare=False)  # its place in the case, for messages
    of: Expression | None = member(default=None, kw_only=True)  # None stands for u
    field: int = member(default=0, kw_only=True)  # the number of the one that is its u

    @property
    def is_linear(self) -> bool:
        return self.of is None

    @property
    def uses_equations(self) -> bool:
        """Whether it depends on the problem's data, or else only on the space and the groups."""
        return self.of is not None

    @property
    def as_judged(self) -> "QuantityOfInterest":
        """The quantity that is infinite just where this one is."""
        return self

    @abstractmethod
    def linearise(self, system: Discretisation, values: ndarray) -> Functional:
        """Return the functional that agrees with the quantity at these values, and to first order near them."""

    def value(self, system: Discretisation, values: ndarray) -> float:
        """Return the quantity at these values, which may cost far less than its functional."""
        return self.linearise(system, values)(values)

    @abstractmethod
    def check(self, problem: Problem, space: Space) -> None:
        """Raise `InputError` if the quantity has no meaning here."""

    def refined(self, coarse: Functional, refinement: RefinementMap) -> "QuantityOfInterest":
        """Return the same quantity, with what its functional on a coarser mesh tells of it."""
        return self

    def nudged(self, space: Space, problem: Problem) -> "QuantityOfInterest":
        """Return the same quantity for a problem whose parameters, and so its mesh, are a small step from a space's."""
        return self

    def divergence(self, problem: Problem, jumps: ValueJumps) -> str | None:
        """Say why the exact value is infinite, if that is known beforehand."""
        return None


@dataclass(frozen=True)
class PointValue(QuantityOfInterest):
    point: tuple[float, ...]
    known_site: LocatedPoints | None = member(default=None, compare=False)

    def site(self, space: Space) -> LocatedPoints:
        try:
            return self.known_site or space.locator_of(self.field).locate(np.array([self.point]))
        except InputError as error:
            raise InputError(f"{self.key}: {error}") from None

    def linearise(self, system: Discretisation, values: ndarray) -> Functional:
        if self.of is None:
            return value_at(system.space, self.site(system.space))
        observed, space = self._observed(self.of, system, values), system.space
        if (corner := self._corner(observed)) is None:
            return _observed_at(observed)
        vars(observed)["gradient"] = (corner.rows @ values + corner.constants)[:, None, None]
        at_site, slopes = value_at(space, self.site(space)).weights, observed.slopes().items()
        weights = sum(
            (one.item() * (at_site if by.axis is None else corner.rows[by.axis]) for by, one in slopes), 0 * at_site
        )
        return Functional(weights, float(observed.values.item() - weights @ values), self.site(space), is_on_walls=True)

    def value(self, system: Discretisation, values: ndarray) -> float:
        observed = self._observed(self.of, system, values) if self.of else None
        if observed is None or self._corner(observed):
            return super().value(system, values)
        return float(observed.values[0, 0])

    def _corner(self, observed: Observed) -> CornerGradient | None:
        problem, space = observed.problem, observed.space
        is_plain = not (observed.uses_other_fields or problem.has("imposed") or problem.mesh.is_stacked)
        return corner_gradient(problem, space, self.site(space)) if observed.uses_gradient and is_plain else None

    def _observed(self, of: Expression, system: Discretisation, values: ndarray) -> Observed:
        site = self.site(system.space)
        points = CellPoints(system.problem.mesh, site.cells, site.local)
        return Observed(of, system.problem, system.space, values, points)

    def check(self, problem: Problem, space: Space) -> None:
        shares = space.evaluation(self.site(space))
        nodes = shares.indices[np.abs(shares.data) > _ON_A_FACET]
        for wall in (wall for wall in problem.walls if wall.has_jump):
            here, across = space.side_nodes(wall.sides), space.nodes_across(problem.link(wall.name), wall.sides)
            if np.isin(nodes, here).all() and np.isin(nodes, here[here != across]).any():
                raise InputError(
                    f"{self.key}: lies on the interface '{wall.name}', where u has two values. Move it a little "
                    "into the region that you mean."
                )

    def nudged(self, space: Space, problem: Problem) -> "PointValue":
        """The point stays in its cell, even if it leaves that a little, so that the answer is smooth in the step."""
        mesh, shift = problem.mesh, np.subtract(point := dimensions_at(self.point, problem.scope), self.point)
        if mesh.placement is space.mesh.placement and not shift.any():
            return self
        site = self.site(space)
        shift = mesh.frame.axes @ shift if mesh.frame and len(shift) == 3 else np.append(shift, [0] * 3)[: mesh.dim]
        shift = shift + positions(space.mesh, site.cells, site.local) - positions(mesh, site.cells, site.local)
        inverse = CellPoints(mesh, site.cells, site.local).inverse[:, :, 0, 0]
        return replace(self, point=point, known_site=LocatedPoints(site.cells, site.local + shift @ inverse.T))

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

    def _chunks(self, system: Discretisation) -> list[Quadrature]:
        problem, space, members = system.problem, system.space, self.group.members(system.problem.mesh)
        is_weighted = bool(self.of and problem.scope.varies(self.of))
        order = 2 * space.degree + problem.axisymmetric + is_weighted
        if self.group.role == "boundary":
            return over_sides(problem, members, order + 2)
        more, width, sampled = determinant_order(problem.mesh), 4 * space.dofs_per_cell, []
        if is_weighted and UNRESOLVED in problem.mesh.cell_arrays:
            is_rough = problem.mesh.cell_arrays[UNRESOLVED][members] > 0
            sampled, members = sampling_cells(problem, tuning.MOST_SAMPLES, members[is_rough]), members[~is_rough]
        return over_cells(problem, lambda affine: order + (0 if affine else more), width, members) + sampled


def _observed(of: Expression, rule: Quadrature, space: Space, values: ndarray) -> Observed:
    return Observed(of, rule.problem, space, values, rule.points, rule.facet)


def _cut(
    chunk: Quadrature, switches: list[Switch], space: Space, values: ndarray, fineness: Fineness = FOR_QUANTITIES
) -> list[CutRule]:
    def evaluate(switch: Switch, points: CellPoints) -> ndarray:
        observed = Observed(switch.part, chunk.problem, space, values, points, chunk.facet)
        return observed.u if switch.part is U else observed.unchecked()

    return cut_rules(chunk, switches, evaluate, space.degree, fineness)


class _Sums(NamedTuple):
    """What some cells, or their sides, add to an integral."""

    cells: ndarray
    totals: ndarray
    measures: ndarray
    weights: ndarray  # (cells, nodes), or empty where they are not wanted


@dataclass(frozen=True)
class Integral(OverGroup):
    is_average: bool = False
    fineness: Fineness = member(default=FOR_QUANTITIES, compare=False)  # of its rule at fronts

    def refined(self, coarse: Functional, refinement: RefinementMap) -> "Integral":
        return replace(self, fineness=FOR_REFERENCES)

    def linearise(self, system: Discretisation, values: ndarray) -> Functional:
        space = system.space
        if self.of is None:
            weights = integral_weights(system.problem, space, self.group)
            return Functional(weights / weights.sum() if self.is_average else weights)
        sums = self._sums(system, values, with_weights=True)
        weights = np.bincount(space.field_dofs(sums.cells).ravel(), sums.weights.ravel(), space.size)
        scale = sums.measures.sum() if self.is_average else 1
        return Functional(weights / scale, float(sums.totals.sum() - weights @ values) / scale)

    def value(self, system: Discretisation, values: ndarray) -> float:
        return float(self.cell_totals(system, values).sum()) if self.of else super().value(system, values)

    def cell_totals(self, system: Discretisation, values: ndarray) -> ndarray:
        """Return what each cell, or its sides, adds to the integral of `of`."""
        sums = self._sums(system, values, with_weights=False)
        totals = np.bincount(sums.cells, sums.totals, system.space.mesh.n_cells)
        return totals / (sums.measures.sum() if self.is_average else 1)

    def observations(
        self, system: Discretisation, values: ndarray, cells: ndarray
    ) -> Iterator[tuple[Observed, ndarray]]:
        """Yield `of` at the Gauss points of the cells in a mask, with each point's weight in the quantity."""
        assert self.of is not None
        chunks = self._chunks(system)
        scale = sum(map_chunks(lambda one: (one.measures * self._shares(one)).sum(), chunks)) if self.is_average else 1
        for chunk in (one.only(chosen) for one in chunks if (chosen := cells[one.points.cells]).any()):
            yield _observed(self.of, chunk, system.space, values), chunk.measures * self._shares(chunk) / scale

    def _shares(self, rule: Quadrature) -> ndarray | float:
        mesh = rule.problem.mesh
        return 1.0 if rule.facet is None else side_shares(mesh, rule.points.cells * len(mesh.kind.facets) + rule.facet)

    def _sums(self, system: Discretisation, values: ndarray, with_weights: bool) -> _Sums:
        space, of = system.space, self.of
        assert of is not None
        switches = switches_of(of, system.problem, space, values)

        def summed(rule: Quadrature) -> _Sums:
            observed, measures = _observed(of, rule, space, values), rule.measures * self._shares(rule)
            weights = observed.weights(measures) if with_weights else np.empty((len(rule.points.cells), 0))
            return _Sums(rule.points.cells, (measures * observed.values).sum(axis=0), measures.sum(axis=0), weights)

        def on_chunk(chunk: Quadrature) -> _Sums:
            sums = summed(chunk)
            for cut in _cut(chunk, switches, space, values, self.fineness):
                _, sums.totals[cut.places], _, sums.weights[cut.places] = summed(cut.rule)
                for switch, rule in cut.fronts if with_weights else ():
                    jumps = rule.measures * self._shares(rule) * _observed(of, rule, space, values).values
                    sums.weights[cut.places] += _observed(switch.part, rule, space, values).weights(jumps)
            return sums

        return _Sums(*map(np.concatenate, zip(*map_chunks(on_chunk, self._chunks(system)), strict=True)))

    def check(self, problem: Problem, space: Space) -> None:
        super().check(problem, space)
        sides = self.group.members(problem.mesh)
        if self.is_average and self.group.role == "boundary" and not len(off_axis(problem.mesh, sides)):
            raise InputError(f"{self.key}: '{self.group}' lies on the axis and has no area. Use a point, min or max.")


@dataclass(frozen=True)
class Extreme(OverGroup):
    """A maximum or a minimum, which is linearised as the value at the place where it lies."""

    sign: int  # 1 for a maximum, and -1 for a minimum

    @property
    def is_linear(self) -> bool:
        return False

    def site(self, space: Space, problem: Problem, values: ndarray) -> LocatedPoints:
        mesh, members = problem.mesh, self.group.members(problem.mesh)
        if mesh.dim > 1 and (opposed := problem.source_vertices[self.sign * problem.source_rates < 0]).size:
            # A polynomial swings far the wrong way in the cells at a point source.
            corners = mesh.cells[members] if self.group.role == "region" else mesh.side_vertices(members)
            is_clear = ~np.isin(corners, opposed).any(axis=1)
            members = members[is_clear] if is_clear.any() else members
        return highest_site(space, self.sign * values, self.group.role, members)

    def linearise(self, system: Discretisation, values: ndarray) -> Functional:
        problem, space, of = system.problem, system.space, self.of
        if of is None:
            return value_at(space, self.site(space, problem, values))

        def heights(points: CellPoints, facet: int | None) -> ndarray:
            return self.sign * Observed(of, problem, space, values, points, facet).values

        switches, members = switches_of(of, problem, space, values), self.group.members(problem.mesh)
        cuts = [
            cut for chunk in (self._chunks(system) if switches else ()) for cut in _cut(chunk, switches, space, values)
        ]
        rules = [rule for cut in cuts for rule in (cut.rule, *(rule for _, rule in cut.fronts))]
        near_fronts = [(rule.points, rule.facet) for rule in rules]
        peak = highest_point(heights, problem.mesh, self.group.role, members, space.degree, near_fronts)
        functional = _observed_at(observed := Observed(of, problem, space, values, *peak))
        of_u_alone = (
            switches and switches[0].part is U and len(observed.variables) == 1 and not problem.scope.varies(of)
        )
        # An extreme at a break in u goes wherever that value of u does, and stays as it is.
        if of_u_alone and np.abs(switches[0].levels - observed.u.item()).min() <= _ON_A_FRONT * np.ptp(values):
            return replace(functional, weights=0 * functional.weights, constant=observed.values.item())
        return functional

    def place(self, system: Discretisation, values: ndarray) -> tuple[float, ...]:
        """Return where it lies, in the user's coordinates."""
        mesh, site = system.problem.mesh, self.linearise(system, values).site
        assert site is not None
        return tuple(mesh.to_world(positions(mesh, site.cells, site.local))[0].tolist())

    def cell_heights(self, system: Discretisation, values: ndarray) -> ndarray:
        """Return, for each cell, about the highest of sign × `of` in it, or minus infinity outside the group."""
        problem, space, mesh = system.problem, system.space, system.problem.mesh
        heights = np.full(mesh.n_cells, -np.inf)
        assert self.of is not None
        for points, facet in lattices(mesh, self.group.role, self.group.members(mesh), space.degree + 1):
            found = self.sign * Observed(self.of, problem, space, values, points, facet).values
            np.maximum.at(heights, points.cells, found.max(axis=0))
        return heights


def _observed_at(observed: Observed) -> Functional:
    space, points = observed.space, observed.points
    weights = np.bincount(space.field_dofs(points.cells)[0], observed.weights(1.0)[0], space.size)
    constant = float(observed.values[0, 0] - weights @ observed.nodal)
    return Functional(weights, constant, LocatedPoints(points.cells, points.local), observed=observed)


def value_at(space: Space, site: LocatedPoints) -> Functional:
    return Functional(space.evaluation(site).toarray()[0], site=site)


def integral_weights(problem: Problem, space: Space, group: Group) -> ndarray:
    """Return the weights of ∫ u."""
    mesh, members = problem.mesh, group.members(problem.mesh)
    if group.role == "boundary":
        shares = side_shares(mesh, members)
        return load_vector(space, over_sides(problem, members, side_order(space)), lambda chunk: shares[chunk.places])
    return volume_weights(problem, space, members)
