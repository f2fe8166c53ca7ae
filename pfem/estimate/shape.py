"""The error that comes from the shape of the cells: the first-order response of a solution to moves of its walls."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import scipy.sparse as sp
from numpy import ndarray

from pfem.estimate.coarse import CoarseSolution
from pfem.estimate.loose_solve import solve_loosely
from pfem.estimate.shape_part import ShapePart
from pfem.fem.derived import Adjoint, Adjoints, Derived
from pfem.fem.iteration import fixed_point
from pfem.fem.operator import MatrixFreeOperator
from pfem.fem.quantities import Extreme, Functional, PointValue, QuantityOfInterest
from pfem.fem.system import Discretisation, MatrixFreeSystem, System
from pfem.field.parts import Factor, gram
from pfem.mesh.geometry import CellPoints, positions
from pfem.mesh.locate import LocatedPoints
from pfem.mesh.smooth.motion import Motion, motions_of
from pfem.mesh.smooth.shape import CURVED
from pfem.parallel.cached import cached_property

_STEP = 1e-5  # of a cell's width: the difference is then linear, and still far above rounding
_LONG_STEP = 5e-3  # for a difference of differences, or coordinates far from the origin
_ROUNDINGS = 1e4  # the least step, in units of the last place of the coordinates
_SETTLED = 0.1  # a response needs one digit


class _MovedSystem(Discretisation):
    """A system on a mesh of which some cells have moved. Only those are integrated again."""

    def __init__(self, base: System, motion: Motion, step: float) -> None:
        mesh = motion.moved(step)
        super().__init__(replace(base.problem, mesh=mesh), base.space.on(mesh))  # a nonlinear one keeps its state
        self._base = base
        self._before, self._after = (MatrixFreeOperator(one.problem, one.space, motion.cells) for one in (base, self))

    def change(self, values: ndarray) -> ndarray:
        """What the move adds to A u."""
        on_walls = self.boundary.matrix @ values - self._base.boundary.matrix @ values
        return self._after.apply(values) - self._before.apply(values) + on_walls

    def apply(self, values: ndarray) -> ndarray:
        return self._base.apply(values) + self.change(values)

    @property
    def diagonal(self) -> ndarray:
        return self._base.diagonal


@dataclass(frozen=True, eq=False)
class ShapeError:
    """Arrays run over the quantities. One that has no finite value gets zeros, which are never shown."""

    field: ShapePart
    changes: ndarray  # (quantities, motions), which go with the field's first term
    sites: list[LocatedPoints | None]  # of the quantities that are values at a point
    variances: ndarray | None = None  # of those that were solved for on the smooth shape itself

    @property
    def diverging(self) -> Mapping[str, str]:
        return {}

    @cached_property
    def covariance(self) -> ndarray:
        space = self.field.space
        local = [sp.csr_array((0, len(space.mesh.points)))] + [
            sp.csr_array((1, len(space.mesh.points)))
            if site is None
            else self.field.local_factor(site, space.evaluation(site))
            for site in self.sites
        ]
        factors: list[Factor] = [self.changes, sp.vstack(local, format="csr")]
        return gram(factors, factors) + (0 if self.variances is None else np.diag(self.variances))


def feels_kinks(quantity: QuantityOfInterest, system: System, values: ndarray) -> bool:
    """Whether it is a gradient beside flat facets that stand for a curve. Between those it may well be infinite."""
    mesh = system.problem.mesh
    if (
        mesh.shape is None
        or mesh.shape.is_followed
        or not isinstance(quantity, PointValue | Extreme)
        or not quantity.of
    ):
        return False
    observed = quantity.linearise(system, values).observed
    if observed is None or not observed.uses_gradient:
        return False
    near = mesh.cells[observed.points.cells]
    if isinstance(quantity, Extreme):
        members = quantity.group.members(mesh)
        near = mesh.cells[members] if quantity.group.role == "region" else mesh.side_vertices(members)
    return bool(np.isin(near, mesh.side_vertices(mesh.marks[CURVED])).any())


def estimate_shape_error(
    solution: CoarseSolution, quantities: Mapping[str, QuantityOfInterest | None]
) -> ShapeError | None:
    """None if the cells are known to be the true shape.

    The equations and the quantities are taken again on a slightly moved mesh, so this serves any term and quantity.
    """
    system, values, mesh = solution.system, solution.values, solution.system.problem.mesh
    onto, open_moves = motions_of(mesh)
    motions = [motion for motion in (onto, *open_moves) if motion is not None and motion.strain > 0]
    if not motions:
        return None
    plain = {name: one for name, one in quantities.items() if one is not None and not isinstance(one, Derived)}
    linear = {name: solution.functional(one) for name, one in plain.items()}
    derived = {name: one for name, one in quantities.items() if isinstance(one, Derived)}
    responses, changes = np.empty((system.space.size, len(motions))), np.zeros((len(quantities), len(motions)))
    for column, motion in enumerate(motions):
        least = _ROUNDINGS * np.spacing(np.abs(mesh.bounds).max()) / np.median(motion.widths)
        step = float(np.clip(least, _STEP, _LONG_STEP)) / motion.strain
        moved = _MovedSystem(system, motion, step)
        responses[:, column] = response = _response(solution, moved) / step
        found = _derived_changes(solution, derived, motion, response, motion is onto) if derived else {}
        for name, before in linear.items():
            after = kept_in_place(plain[name], before, motion, step, motion is onto).linearise(moved, values)
            difference = (after.weights - before.weights) @ values + (after.constant - before.constant)
            found[name] = difference / step + before.weights @ response
        changes[:, column] = [found.get(name, 0) for name in quantities]
    sites = [linear[name].site if name in linear and plain[name].of is None else None for name in quantities]
    return ShapeError(ShapePart.of(system, values, motions, responses, motions[0] is onto), changes, sites)


def _response(solution: CoarseSolution, moved: _MovedSystem) -> ndarray:
    """What the move adds to the values at the nodes."""
    system, values, dofs = solution.system, solution.values, solution.system.dofs
    unknowns = dofs.unknowns_of(values)
    held = moved.dofs.complete(unknowns) - dofs.complete(unknowns)
    load = moved.load - system.load - moved.change(values)
    response = held + _solved(solution, load - system.apply(held))
    if system.jacobian_rest is None or not response.any():
        return response

    def residual(state: ndarray) -> ndarray:
        frozen = MatrixFreeSystem(system.problem.about(system.space, state), system.space)
        return frozen.load - frozen.apply(state)

    # The matrix of a nonlinear problem is only a part of its Jacobian, whose products are differences of residuals.
    at_mean, scale = residual(values), _STEP * (np.ptp(values) or 1) / np.abs(response).max()
    return fixed_point(
        lambda x: _solved(solution, load + (residual(values + scale * x) - at_mean) / scale), response, _SETTLED
    )


def _solved(solution: CoarseSolution, load: ndarray) -> ndarray:
    system = solution.system
    load = system.dofs.restrict(load)
    if solution.cycle is None or not load.any():
        return np.zeros(system.space.size)
    return system.dofs.expand(solve_loosely(system.A.__matmul__, solution.cycle.cycle, 0 * load, load, _SETTLED).values)


def _derived_changes(
    solution: CoarseSolution, quantities: Mapping[str, Derived], motion: Motion, response: ndarray, is_onto: bool
) -> dict[str, float]:
    """For the numbers that come from adjoints, which respond to the move as u does."""
    step = _LONG_STEP / motion.strain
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
            residual += 0 if rest is None else sign * rest.transposed(before.test_function)
        return Adjoint(system, quantity, functional, start + _solved(solution, residual))

    moved = Adjoints(system, values, adjoint_of)
    return {
        name: (one.evaluate(moved)[0] - one.evaluate(solution.adjoints)[0]) / step for name, one in quantities.items()
    }


def kept_in_place(
    quantity: QuantityOfInterest, before: Functional, motion: Motion, step: float, is_onto: bool
) -> QuantityOfInterest:
    """A given point stays where it is. One between a facet and the smooth wall was read inside, and is reached."""
    if not isinstance(quantity, PointValue) or before.site is None:
        return quantity
    mesh, site = motion.mesh, before.site
    shift = -motion.at(site.cells, site.local)
    if is_onto:
        point = np.array([quantity.point])
        point = (point - mesh.frame.origin) @ mesh.frame.axes.T if mesh.frame and point.size == 3 else point
        shift += point[:, : mesh.dim] - positions(mesh, site.cells, site.local)
    inverse = CellPoints(mesh, site.cells, site.local).inverse[:, :, 0, 0]
    return replace(quantity, known_site=LocatedPoints(site.cells, site.local + step * shift @ inverse.T))
