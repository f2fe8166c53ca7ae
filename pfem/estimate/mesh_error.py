"""The mesh error of one solution, in its field and in its quantities."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from dataclasses import field as member
from functools import partial

import numpy as np
import scipy.sparse as sp
from numpy import ndarray

from pfem.base import tuning
from pfem.base.parallel import meanwhile
from pfem.base.parallel.cached import cached_property
from pfem.errors import NoSolution
from pfem.estimate.coarse import CoarseSolution
from pfem.estimate.dwr import FunctionalError, ReferenceSolution
from pfem.estimate.errors import Difference, MeshEstimate
from pfem.estimate.mesh_part import MeshPart
from pfem.estimate.quantity_errors import errors_in
from pfem.estimate.reference_mesh import PreparedReference, reference_base
from pfem.estimate.settling import (
    cause_of_growth,
    finer_base,
    keeps_growing,
    left_by_last_round,
    needs_finer,
    unsettled_part,
)
from pfem.fem.conforming import for_one_draw
from pfem.fem.derived import Derived
from pfem.fem.quantities import Extreme, QuantityOfInterest
from pfem.fem.system import System
from pfem.field.parts import gram

_ROUNDING = 1e-9  # of the field's range: a change this small in a quantity says nothing


@dataclass(frozen=True, eq=False)
class MeshError(MeshEstimate):
    """A quantity's variance is (Q(reference) - Q(best))² + Σ η_K², plus the field's local term at a point.

    Arrays run over `quantities`. One that is None has no finite value, and gets zeros, which are never shown.
    """

    solution: ReferenceSolution
    quantities: Mapping[str, QuantityOfInterest | None]
    goals: Collection[str]  # the quantities that refinement will be steered by
    progress: Callable[[str], object]
    follows_inputs: bool  # whether the reference's mesh was made for these values of the data
    is_settled: bool = False
    is_ample: bool = False  # it settled at once and with room to spare, so nearly the same problem needs no check
    widening: float = 1.0  # of all bars, where the reference's field did not settle
    leftovers: Mapping[str, float] = member(default_factory=dict)  # in the quantities that did not
    diverging: Mapping[str, str] = member(default_factory=dict)

    @cached_property
    def field(self) -> MeshPart:
        return self.solution.part.widened(self.widening)

    def part(self, time: float | None = None) -> MeshPart:
        return self.field

    @property
    def differences(self) -> list[Difference]:
        return [Difference.steady(self.corrections)]

    @property
    def infinite(self) -> Mapping[str, str]:
        return self.diverging

    def with_leftovers(self, stds: Mapping[str, float], causes: Mapping[str, str]) -> "MeshError":
        return replace(self, leftovers={**self.leftovers, **stds}, diverging={**self.diverging, **causes})

    def settled(self) -> "MeshError":
        return _settled(self)

    @cached_property
    def errors(self) -> dict[str, FunctionalError]:
        """The error of each finite quantity."""
        if not self.solution.quantity_errors:
            finite = {name: quantity for name, quantity in self.quantities.items() if quantity is not None}
            self.solution.quantity_errors = errors_in(self.solution, finite, self.goals, self.progress)
        return self.solution.quantity_errors

    @property
    def corrections(self) -> ndarray:
        """The estimate of each quantity's error, which is the part of it that goes with the field's d(x)."""
        errors = self.errors
        return self.widening * np.array([errors[name].difference if name in errors else 0 for name in self.quantities])

    @cached_property
    def covariance(self) -> ndarray:
        part, refinement = self.field, self.solution.grading.refinement
        local = [sp.csr_array((1, len(refinement.coarse.points))) for _ in self.quantities]
        contributions = {}
        for index, name in enumerate(self.quantities):
            error = self.errors.get(name)
            if error is not None and error.contributions.size:
                contributions[index] = self.widening * error.contributions
            if error is not None and (site := error.site) is not None:
                local[index] = part.local_factor(refinement.to_coarse(site), part.fine.evaluation(site))
        covariance = np.outer(self.corrections, self.corrections)
        covariance += np.diag([self.leftovers.get(name, 0.0) ** 2 for name in self.quantities])
        if contributions:
            rows = np.array(list(contributions.values()))
            covariance[np.ix_(list(contributions), list(contributions))] += rows @ rows.T
        return covariance + gram(*[[sp.vstack(local, format="csr")]] * 2) if local else covariance

    def field_indicators(self, weights: ndarray) -> ndarray:
        return self.solution.field_indicators(weights)

    def indicators(self, name: str) -> ndarray:
        error = self.errors[name]
        near_site = 0 if error.site is None else self.field.local_indicators(error.site)
        return error.indicators + error.unexplained + near_site


def _settled(error: MeshError) -> MeshError:
    """Return the same error from a reference that has settled. If it does not, what it may leave widens the bars."""
    if error.is_settled:
        return error
    history, cell_errors, roundings = [], [], _roundings(error)
    size = before = error.solution.space.size
    cost = tuning.NONLINEAR_SOLVE_COST if error.solution.system.problem.is_nonlinear else 1
    cost *= tuning.OPEN_SPACE_SOLVE_COST if error.solution.space.mesh.is_open_solid else 1
    cost *= tuning.FRONT_SOLVE_COST[error.solution.space.mesh.dim] if error.solution.system.fronts else 1
    budget = max(tuning.REFERENCE_NODE_BUDGET / cost, tuning.REFERENCE_SOLVE_BUDGET * size) - size
    _check(error)
    while True:
        history.append(error.corrections)
        cell_errors.append(np.sqrt(error.solution.part.cell_squares))
        stds, saturation = np.sqrt(error.covariance.diagonal()) + roundings, unsettled_part(error.solution, cell_errors)
        remaining = [_remaining(error, name) for name in error.quantities]
        sizes = np.array(
            [error.errors[name].indicators.sum() if name in error.errors else 0 for name in error.quantities]
        )
        ratios = np.array([indicators.sum() for indicators in remaining]) / np.where(
            sizes + roundings > 0, sizes + roundings, 1
        )
        limit = tuning.SMALL_QUANTITY_SATURATION if size < tuning.SMALL_REFERENCE_NODES else tuning.QUANTITY_SATURATION
        is_open = needs_finer(np.array(history), stds, ratios, limit)
        wanted = [indicators for indicators, is_wanted in zip(remaining, is_open, strict=True) if is_wanted]
        wanted = [
            indicators
            for indicators in wanted + [saturation] * bool(saturation.sum() > tuning.SATURATION_LIMIT**2)
            if indicators.any()
        ]
        if not wanted:
            has_room = 0 < saturation.sum() < tuning.SATURATION_LIMIT**2 / 2
            is_ample = len(history) == 1 and has_room and (ratios < tuning.QUANTITY_SATURATION / 2).all()
            return replace(error, is_settled=True, is_ample=bool(is_ample))
        if len(history) > tuning.REFERENCE_MOST_ROUNDS or budget < size:
            break
        is_slow = len(history) > 1 and size < tuning.REFERENCE_SLOW_GROWTH * before
        base = finer_base(error.solution, wanted, 2 if is_slow else 1)
        if base is None:
            break
        finer = replace(error, solution=ReferenceSolution(error.solution.coarse, base))
        try:
            _check(finer)
        except NoSolution:  # its adjoints fail where a conductivity all but vanishes, and the last reference must do
            break
        error = finer
        size, before = error.solution.space.size, size
        budget -= size
    left = np.maximum(np.minimum(ratios, 2) * stds, left_by_last_round(np.array(history)))
    leftovers = {name: float(left[index]) for index, name in enumerate(error.quantities) if is_open[index]}
    widening = (1 + min(float(saturation.sum()), 3)) ** 0.5 if saturation.sum() > tuning.SATURATION_LIMIT**2 else 1.0
    # A maximum that keeps falling is only passing from one of many peaks to the next.
    ways = np.array([one.sign if isinstance(one, Extreme) else 0 for one in error.quantities.values()])
    is_growing = is_open & keeps_growing(np.array(history)) & (ways * (history[-1] - history[0]) >= 0)
    diverging = {
        name: cause_of_growth(error.solution, remaining[index])
        for index, name in enumerate(error.quantities)
        if is_growing[index]
    }
    return replace(error, is_settled=True, widening=widening, leftovers=leftovers, diverging=diverging)


def _check(error: MeshError) -> None:
    """Find the quantities' errors and the reference's own, side by side."""
    with meanwhile(partial(getattr, error.solution, "saturation")) as saturation:
        error.errors  # noqa: B018
    saturation()


def _roundings(error: MeshError) -> ndarray:
    """Return, for each quantity, a change so small that it may come from rounding alone."""
    coarse, space = error.solution.coarse, error.solution.coarse.system.space
    scales = space.by_field(coarse.values, lambda values: np.ptp(values) + 1e-3 * np.abs(values).max())

    def size(quantity: QuantityOfInterest) -> float:
        if isinstance(quantity, Derived):
            value, noise = coarse.adjoints.value_of(quantity)
            return abs(value) + noise / _ROUNDING
        return float(space.by_field(np.abs(coarse.functional(quantity).weights), np.sum) @ scales)

    return _ROUNDING * np.array([size(one) if one else 0 for one in error.quantities.values()])


def _remaining(error: MeshError, name: str) -> ndarray:
    remaining = error.errors[name].remaining if name in error.errors else None
    return np.zeros(1) if remaining is None else remaining()


def estimate_mesh_error(
    coarse: CoarseSolution,
    quantities: Mapping[str, QuantityOfInterest | None],
    goals: Collection[str] = (),
    near: MeshError | None = None,
    progress: Callable[[str], object] = str,
    ready: PreparedReference | None = None,
) -> MeshError:
    """Estimate the error from a first reference, which `settled` must check before the bars are trusted.

    `near` is the mesh error of a problem on the same space with nearly the same matrix.
    """
    if ready:
        solution = ReferenceSolution(coarse, ready.base, ready=ready.reference)
        return MeshError(solution, quantities, goals, progress, ready.follows_inputs)
    problem = for_one_draw(coarse.system.problem)
    known = near.solution.base if near and not (problem.is_nonlinear or near.follows_inputs) else None
    base, follows_inputs = reference_base(problem, known=known)
    if near is None or base is not known:
        solution = ReferenceSolution(coarse, base)
        return MeshError(solution, quantities, goals, progress, follows_inputs)
    coarse.starts.update(near.solution.coarse.starts)
    solution = ReferenceSolution(coarse, near.solution.base, near.solution)
    is_ample = near.is_ample and _differ_in_constants_only(near.solution.coarse.system, coarse.system)
    return MeshError(solution, quantities, goals, progress, False, is_settled=is_ample, is_ample=is_ample)


def _differ_in_constants_only(a: System, b: System) -> bool:
    """Return whether the loads are the same and no coefficient varies inside cells, so no feature can appear."""
    varies = any(system.problem.varies("diffusion", "mass") for system in (a, b))
    return not varies and np.array_equal(a.load, b.load) and np.array_equal(a.dofs.offsets, b.dofs.offsets)
