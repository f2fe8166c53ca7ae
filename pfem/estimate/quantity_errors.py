"""The mesh error of each kind of quantity, from one reference."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from functools import cache, partial
from weakref import proxy

import numpy as np
from numpy import ndarray

from pfem.base import tuning
from pfem.base.expressions import Expression
from pfem.base.expressions.scope import STEP
from pfem.base.expressions.variables import variables_in
from pfem.base.parallel.cached import cached_property
from pfem.estimate.detail import relative_spread
from pfem.estimate.dwr import FunctionalError, ReferenceSolution
from pfem.estimate.integrands import extreme_in_averages, missed_at_corners, missed_in_averages
from pfem.estimate.saturation import remaining_error
from pfem.fem.derived import Adjoint, Adjoints, MatrixEntry, Sensitivity
from pfem.fem.matrix_free import MatrixFreeOperator
from pfem.fem.observables import Observed, switches_of
from pfem.fem.quantities import Extreme, Functional, Integral, PointValue, QuantityOfInterest
from pfem.fem.system import Discretisation, MatrixFreeSystem
from pfem.mesh.geometry import CellPoints
from pfem.mesh.quadrature import cell_rule

Errors = dict[str, FunctionalError]


def slack_for(quantities: Mapping[str, QuantityOfInterest]) -> float:
    """Return how loosely the reference may be solved."""
    if any(isinstance(quantity, Sensitivity) for quantity in quantities.values()):
        return tuning.DERIVATIVE_SLACK
    return tuning.MANY_POINTS_SLACK if _many_points(quantities) else 1.0


def _many_points(quantities: Mapping[str, QuantityOfInterest]) -> dict[str, PointValue]:
    points = {
        name: one
        for name, one in quantities.items()
        if isinstance(one, PointValue) and one.of is None and not one.field
    }
    return points if len(points) > tuning.MOST_POINT_ADJOINTS else {}


def errors_in(
    solution: ReferenceSolution,
    quantities: Mapping[str, QuantityOfInterest],
    goals: Collection[str],
    progress: Callable[[str], object],
) -> Errors:
    points = _many_points(quantities)
    errors = _errors_at_points(solution, points) if points else {}
    derived = _DerivedErrors(solution)
    for name, quantity in quantities.items():
        progress(f"measuring the mesh error of {name}")
        if isinstance(quantity, MatrixEntry):
            errors[name] = derived.in_entry(quantity)
        elif isinstance(quantity, Sensitivity):
            known = (error for other, error in errors.items() if quantities[other] == quantity.quantity)
            base = next(known, None) or _error_in(solution, quantity.quantity, False)
            errors[name] = derived.in_sensitivity(quantity, base)
        elif name not in errors:
            errors[name] = _error_in(solution, quantity, name in goals)
    return errors


def _functionals(solution: ReferenceSolution, quantity: QuantityOfInterest) -> tuple[Functional, Functional]:
    coarse = solution.coarse.functional(quantity)
    return coarse, quantity.refined(coarse, solution.grading.refinement).linearise(solution.system, solution.values)


def _error_in(solution: ReferenceSolution, quantity: QuantityOfInterest, is_goal: bool) -> FunctionalError:
    (coarse, fine), best, transfer = _functionals(solution, quantity), solution.coarse.values, solution.grading.transfer
    if isinstance(quantity, Integral) and (wet := _wet_on_wall(solution, quantity)):
        return _error_of_wet_wall(solution, quantity, wet)
    if isinstance(quantity, Integral):
        return _error_in_integral(solution, quantity, coarse, fine)
    if fine.site is None or fine.is_on_walls:
        return solution.error_in(quantity, coarse, fine)
    # An extreme may lie elsewhere in the reference, and its adjoint belongs to that place.
    error = solution.error_in(quantity, Functional(fine.weights @ transfer, fine.constant), fine)
    error = replace(error, difference=error.difference + fine(solution.values - solution.difference) - coarse(best))
    grading, cell = solution.grading, fine.site.cells[0]
    # Only the grading towards a corner counts, and not the refinement that came before it.
    before = solution.space.measures[grading.layered_cells == grading.layered_cells[cell]].sum()
    is_graded = solution.space.measures[cell] < tuning.GRADED_PROBE_SHARE * before
    if is_graded and isinstance(quantity, PointValue):
        # The errors elsewhere in the mean's cell, and their cancelling around the corner, say nothing of this point.
        return replace(
            error, contributions=np.append(0 * error.indicators, tuning.GRADED_PROBE_DOUBT * error.difference)
        )
    if fine.observed is None:
        return replace(error, site=fine.site)
    parent, local = _local_error(solution, fine.observed)
    indicators = error.indicators
    if isinstance(quantity, Extreme):
        beyond = np.zeros(len(indicators))
        np.maximum.at(
            beyond, grading.refinement.parents, extreme_in_averages(solution, quantity, fine(solution.values))
        )
        local = max(local, tuning.SUBCELL_EXTREME_SHARE * beyond.max())
        indicators = indicators + beyond + (_rival_errors(solution, quantity) if is_goal else 0)
    contributions = error.contributions.copy()
    contributions[parent] = np.hypot(contributions[parent], local)
    return replace(error, contributions=contributions, indicators=indicators)


def _wet_on_wall(solution: ReferenceSolution, integral: Integral) -> Expression | None:
    if integral.of is None or integral.group.role != "boundary":
        return None
    used = variables_in(integral.of.names, solution.system.problem.scope.parameters)
    return next((Expression.of_steps((name,), name) for name, one in used.items() if one.kind == "wet"), None)


def _error_of_wet_wall(solution: ReferenceSolution, integral: Integral, wet: Expression) -> FunctionalError:
    """Compare a seepage face side by side, since its adjoint would follow each wiggle of the flux out of it.

    The exit point may lie wherever the mean and the reference disagree, or a side is partly wet. All of the flow
    decides where.
    """
    totals, wetted, whole = (
        replace(integral, of=of).cell_totals(solution.coarse.system, solution.coarse.values)
        for of in (integral.of, wet, Expression("1"))
    )
    finer = solution.grading.refinement.sum_in_parents(integral.cell_totals(solution.system, solution.values))
    partly = np.minimum(wetted, whole - wetted).clip(min=0) * np.abs(totals).sum() / (wetted.sum() or 1)
    doubts, energies = np.maximum(np.abs(finer - totals), partly), solution.cell_energies
    indicators = doubts + doubts.sum() * energies / (energies.sum() or 1)
    contributions = np.append(0 * doubts, tuning.WET_WALL_DOUBT * doubts.sum())
    return FunctionalError(float(finer.sum() - totals.sum()), contributions, indicators)


def _error_in_integral(
    solution: ReferenceSolution, integral: Integral, coarse: Functional, fine: Functional
) -> FunctionalError:
    """Count what the rule of each mean's cell misses too: of a weight, at a front, or of a group's rough edge."""
    system, best, grading = solution.coarse.system, solution.coarse.values, solution.grading
    is_rough, missed = bool(solution.system.problem.curved), np.zeros(system.space.mesh.n_cells)
    if integral.of is None:
        if is_rough:
            by_node = (fine.weights @ grading.transfer - coarse.weights) * (best - integral.is_average * coarse(best))
            missed += np.bincount(system.space.node_sites().cells, by_node, len(missed))
        return solution.error_in(integral, coarse, fine, missed)
    is_weighted = is_rough or system.problem.scope.varies(integral.of)
    has_fronts = bool(switches_of(integral.of, system.problem, system.space, best))
    if is_weighted or has_fronts:
        refined = integral.refined(coarse, grading.refinement)
        finer = refined.cell_totals(solution.system, solution.values - solution.difference)
        missed = grading.refinement.sum_in_parents(finer) - integral.cell_totals(system, best)
    error = solution.error_in(integral, coarse, fine, is_weighted * missed)
    return _with_missed(solution, integral, error, has_fronts * missed)


def _with_missed(
    solution: ReferenceSolution, integral: Integral, error: FunctionalError, at_fronts: ndarray
) -> FunctionalError:
    """Add what the reference misses too. Where a front turns inside a cell, its rule is little better."""
    at_corners, in_averages = missed_at_corners(solution, integral), missed_in_averages(solution, integral)
    contributions = error.contributions.copy()
    doubts = [contributions[-1], tuning.CORE_DOUBT * at_corners.sum(), in_averages.sum(), np.linalg.norm(at_fronts)]
    # A higher degree does little for a kink inside cells, which moves the edge of the integral the same way all along.
    is_kinked = at_fronts.any() and any(front.term.gives("flux") for front in solution.system.fronts)
    at_kinks = tuning.KINK_DOUBT * error.remaining() if is_kinked and error.remaining else 0 * at_corners
    contributions[-1] = np.linalg.norm([*doubts, at_kinks.sum()])
    sizes = solution.grading.refinement.sum_in_parents(np.abs(at_corners) + in_averages + at_kinks) + np.abs(at_fronts)
    return FunctionalError(
        error.difference + at_corners.sum(), contributions, error.indicators + sizes, error.remaining
    )


def _local_error(solution: ReferenceSolution, at: Observed) -> tuple[int, float]:
    """Return the mean's cell at a site, and a share of the typical error there, which may be zero at the site."""
    mesh, space, parents = at.points.mesh, solution.space, solution.grading.refinement.parents
    parent = int(parents[at.points.cells[0]])
    local, weights = cell_rule(mesh.kind, 2 * space.degree)
    # Only the cells beside the site count, since one that is graded may hold far larger errors elsewhere.
    is_near = (parents == parent) & np.isin(mesh.cells, mesh.cells[at.points.cells]).any(axis=1)
    near = Observed(
        at.expression, at.problem, space, solution.difference, CellPoints(mesh, np.flatnonzero(is_near), local)
    )
    u, gradient = near.u.reshape(-1, 1), near.gradient.reshape(mesh.dim, -1, 1)
    changes = np.nan_to_num(at.at(at.u - u, at.gradient - gradient, finite=False) - at.values).reshape(near.u.shape)
    square = np.average(weights @ changes**2 / weights.sum(), weights=space.measures[is_near])
    scatter = 0.0
    if solution.log_variances is not None:
        # Detail scatters the gradient about its average. The reference's own gradient has some scatter in it already.
        average = at.gradient - space.gradients(solution.difference, at.points)
        variance = np.average(solution.log_variances[1, is_near], weights=space.measures[is_near])
        spread = relative_spread(np.asarray(variance)) * np.linalg.norm(average)
        moved = at.at(at.u.repeat(mesh.dim, axis=0), at.gradient + spread * np.eye(mesh.dim)[:, :, None], finite=False)
        # The reference's difference at the site, which the bar has anyway, is one draw of that scatter.
        counted = at.at(at.u, average, finite=False) - at.values
        scatter = float(np.sum(np.nan_to_num(moved - at.values) ** 2) - np.sum(np.nan_to_num(counted) ** 2))
    return parent, float(np.sqrt(tuning.GRADIENT_LOCAL_VARIANCE_SHARE * square + max(scatter, 0)))


def _rival_errors(solution: ReferenceSolution, extreme: Extreme) -> ndarray:
    """Return how far its error could carry each of the mean's cells past the extreme, which may move there next."""
    coarse = extreme.cell_heights(solution.coarse.system, solution.coarse.values)
    fine = np.full(len(coarse), -np.inf)
    np.maximum.at(fine, solution.grading.refinement.parents, extreme.cell_heights(solution.system, solution.values))
    is_in, rivals = np.isfinite(coarse) & np.isfinite(fine), np.zeros(len(coarse))
    errors = coarse[is_in] - fine[is_in]
    # An error that all share moves nothing.
    errors = np.minimum(np.abs(errors), np.abs(errors - errors[fine[is_in].argmax()]))
    rivals[is_in] = (fine[is_in] + 2 * errors - fine.max()).clip(0, errors)
    return rivals


def _errors_at_points(solution: ReferenceSolution, points: Mapping[str, PointValue]) -> Errors:
    """Give many points the field's own bar and one shared adjoint, that of the sum of their errors' sizes."""
    coarse_space, refinement = solution.coarse.system.space, solution.grading.refinement
    sites = refinement.to_fine(coarse_space.locator.locate([one.point for one in points.values()]))
    rows = solution.space.evaluation(sites)
    weights = np.where(rows @ solution.difference < 0, -1.0, 1.0) @ rows / len(points)
    shared = solution.error_in("points", Functional(weights @ solution.grading.transfer), Functional(weights))
    assert shared.remaining is not None
    shared = replace(shared, contributions=np.empty(0), remaining=cache(shared.remaining))
    differences = rows @ solution.difference
    return {
        name: replace(shared, difference=float(differences[row]), site=sites[row : row + 1])
        for row, name in enumerate(points)
    }


class _DerivedErrors:
    """The numbers that come from adjoints are worked out again from the reference's."""

    def __init__(self, solution: ReferenceSolution) -> None:
        self._solution = proxy(solution)
        self._known: dict[QuantityOfInterest, Adjoint] = {}
        self._energies: dict[QuantityOfInterest, ndarray] = {}
        self._remaining: dict[QuantityOfInterest, tuple[ndarray, ndarray]] = {}

    def _adjoint(self, quantity: QuantityOfInterest) -> Adjoint:
        if quantity not in self._known:
            solution, coarse = self._solution, self._solution.coarse.adjoints.of(quantity)
            refined = quantity.refined(coarse.functional, solution.grading.refinement)
            fine, start = refined.linearise(solution.system, solution.values), coarse.values
            if isinstance(quantity, Extreme):  # it may lie elsewhere here
                start = solution.coarse.adjoint(quantity, Functional(fine.weights @ solution.grading.transfer))
            lifted = solution.grading.transfer @ start
            correction, load, _ = solution.adjoint_correction(quantity, lifted, fine, solution.coarse.slack)
            if solution.coarse.slack == tuning.DERIVATIVE_SLACK:
                # A derivative feels the smooth part of what the solve has left, which the mean's space can remove.
                left = solution.system.dofs.fold(load) - solution.reference.apply(correction)
                lifted += solution.grading.transfer @ solution.coarse.adjoint(
                    "left", Functional(left @ solution.grading.transfer)
                )
            self._known[quantity] = Adjoint(solution.system, refined, fine, lifted + correction, correction=correction)
            self._energies[quantity] = solution.system.operator.cell_products(correction, [correction])[0]
        return self._known[quantity]

    @cached_property
    def _adjoints(self) -> Adjoints:
        solution, factors = self._solution, 1 - self._solution.reference.stiffness_factors

        def softening(system: Discretisation) -> MatrixFreeOperator:
            assert isinstance(system, MatrixFreeSystem)
            return system.operator.scaled(factors)

        return Adjoints(
            solution.system,
            solution.values,
            partial(_DerivedErrors._adjoint, proxy(self)),
            solution.difference,
            softening,
        )

    def _difference(self, quantity: MatrixEntry | Sensitivity) -> float:
        return self._adjoints.value_of(quantity).value - self._solution.coarse.adjoints.value_of(quantity).value

    def in_entry(self, entry: MatrixEntry) -> FunctionalError:
        solution, difference = self._solution, self._difference(entry)
        a, b = (self._adjoint(base).correction for base in entry.bases)
        products = solution.system.operator.cell_products(a, [b])[0] * solution.reference.stiffness_factors
        contributions = np.append(solution.grading.refinement.sum_in_parents(entry.sign * products), 0)
        sizes = solution.sizes_of(self._energies[entry.row], self._energies[entry.column])
        return FunctionalError(difference, contributions, sizes, partial(self._remaining_in, entry))

    def _remaining_in(self, entry: MatrixEntry) -> ndarray:
        system, is_core = self._solution.system, self._solution.reference.is_core
        for base in entry.bases:
            if base not in self._remaining:
                values = self._adjoint(base).values
                left = remaining_error(system, values, has_data=False).energies * ~is_core
                self._remaining[base] = left, system.operator.top_energies(values).clip(min=0)
        (left_a, top_a), (left_b, top_b) = (self._remaining[base] for base in entry.bases)
        return (np.sqrt(left_a * top_b) + np.sqrt(left_b * top_a)) / 2

    def in_sensitivity(self, sensitivity: Sensitivity, base: FunctionalError) -> FunctionalError:
        """Return the error in a derivative, whose parts may happen to cancel.

        So those from u and from the adjoint also count apart, as does a share of each cell's error in the quantity.
        """
        solution, adjoints, difference = self._solution, self._adjoints, self._difference(sensitivity)
        adjoint, (below, above) = self._adjoint(sensitivity.quantity), sensitivity.ends(adjoints)
        width, (low, high) = above.parameter - below.parameter, sensitivity.ends(solution.coarse.adjoints)
        loads = (above.residual - below.residual) / width
        if (moved := (above.values - below.values) / width).any():
            # A wall's value must move as it does in the mean's space, or both parts get the same large term.
            lifted = solution.grading.transfer @ (high.values - low.values) / (high.parameter - low.parameter)
            loads = loads + solution.system.jacobian(moved - lifted)
        from_adjoint = float(adjoint.correction @ loads)
        slope, value = (
            abs(solution.coarse.adjoints.value_of(sensitivity).value),
            abs(adjoint.functional(solution.values)),
        )
        proportion = slope / max(
            value, slope * sensitivity.value_and_step(solution.system, solution.values)[1] / STEP, 1e-300
        )
        apart = min(abs(from_adjoint), abs(difference - from_adjoint)) / 2
        contributions = np.append(
            proportion * (base.contributions[:-1] if base.contributions.size else 0 * base.indicators), apart
        )
        # What the reference leaves at a front swings as that crosses a cell, which a derivative magnifies.
        gain, of_quantity = proportion * tuning.FRONT_DERIVATIVE_GAIN, base.remaining
        remaining = (lambda: gain * of_quantity()) if of_quantity and solution.system.fronts else None
        indicators = proportion * base.indicators
        # The cells may hold u exactly and still miss its derivative, so the rest is placed by the adjoint's error.
        unexplained = max(abs(from_adjoint) - indicators.sum(), 0)
        in_cells = np.abs(adjoint.correction * loads)[solution.space.cell_dofs].sum(axis=1)
        shares = solution.grading.refinement.sum_in_parents(in_cells) / (in_cells.sum() or 1)
        return FunctionalError(difference, contributions, indicators, remaining, unexplained=unexplained * shares)
