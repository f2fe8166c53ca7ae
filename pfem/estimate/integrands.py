"""What the reference itself misses of a quantity of the gradient: at a singular corner, and inside averaged cells."""

import numpy as np
from numpy import ndarray

from pfem.base import tuning
from pfem.base.expressions.syntax import FLUX_NAMES, SOLUTION
from pfem.base.expressions.variables import variables_in
from pfem.estimate.detail import log_reaches, relative_spread
from pfem.estimate.dwr import ReferenceSolution
from pfem.fem.extremes import lattices
from pfem.fem.observables import Observed
from pfem.fem.quantities import Extreme, Integral

_NORMAL_POINTS = np.polynomial.hermite_e.hermegauss(7)


def missed_at_corners(solution: ReferenceSolution, integral: Integral) -> ndarray:
    """Return, for each reference cell, what its polynomial lacks of an integrand that goes as a power of r."""
    mesh, missed = solution.space.mesh, np.zeros(solution.space.mesh.n_cells)
    if not solution.reference.is_core.any():
        return missed
    exponents = solution.reference.corners.exponents_at_vertices(len(mesh.points))
    for observed, measures in integral.observations(solution.system, solution.values, solution.reference.is_core):
        if not observed.uses_gradient:
            continue
        points, facet = observed.points, observed.facet
        is_member = np.isin(np.arange(len(mesh.kind.vertices)), mesh.kind.facets[facet]) if facet is not None else True
        at_vertices = np.where(is_member, exponents[mesh.cells[points.cells]], np.inf)
        is_singular, least = at_vertices < 1, at_vertices.min(axis=1).clip(max=1)
        radii = 1 - points.interpolate(1, 1.0 * is_singular.T)  # from 0 at the corner to 1 at the far side
        across = mesh.dim - (facet is not None) - (is_singular.sum(axis=1) - 1)
        power = np.median(observed.growth()[0], axis=0) * (1 - least)
        is_slow = (least < 1) & (across > power) & (across - power < tuning.SLOW_CORE_RATE)
        # The outer part of the cell shows the integrand's factor.
        weights = measures * radii**2
        factors = (weights * observed.values).sum(axis=0) / (weights * radii.clip(min=1e-9) ** -power).sum(axis=0)
        whole = factors * measures.sum(axis=0) * across / np.where(is_slow, across - power, 1)
        np.add.at(missed, points.cells, np.where(is_slow, whole - (measures * observed.values).sum(axis=0), 0))
    return missed


def missed_in_averages(solution: ReferenceSolution, integral: Integral) -> ndarray:
    """Return, for each of the reference's cells, how far the gradient's spread inside it may move the integral."""
    missed, variances = np.zeros(solution.space.mesh.n_cells), solution.log_variances
    if variances is None:
        return missed
    for observed, measures in integral.observations(solution.system, solution.values, variances[1] > 0):
        if observed.uses_gradient:
            changes = _changes(observed, variances[1, observed.points.cells])
            np.add.at(missed, observed.points.cells, np.abs((measures * changes).sum(axis=0)))
    return missed


def extreme_in_averages(solution: ReferenceSolution, extreme: Extreme, value: float) -> ndarray:
    """Return, for each reference cell, how far the gradient in its most unusual layer may pass the extreme `value`."""
    problem, space = solution.system.problem, solution.space
    beyond = np.zeros(space.mesh.n_cells)
    if solution.log_variances is None or extreme.of is None:
        return beyond
    # The gradient is steepest in the poorest layer that heat crosses, and the flux largest in the best that it follows.
    logs, kinds = log_reaches(problem) * [[1], [-1]], variables_in(extreme.of.names, problem.scope.parameters).values()
    signs = {-1 if kind in FLUX_NAMES else 1 for _, kind in kinds if kind != SOLUTION}
    logs = np.reshape([sign * logs for sign in sorted(signs)], (-1, space.mesh.n_cells))
    for points, facet in lattices(space.mesh, extreme.group.role, extreme.group.members(space.mesh), 1):
        observed = Observed(extreme.of, problem, space, solution.values, points, facet)
        for factors in np.exp(logs[:, points.cells]):
            rises = extreme.sign * (observed.at(observed.u, factors * observed.gradient, finite=False) - value)
            np.maximum.at(beyond, points.cells, np.nan_to_num(rises, posinf=0).max(axis=0) * (factors != 1))
    return beyond


def _changes(observed: Observed, variances: ndarray) -> ndarray:
    """Return how the spread moves the integrand: to first order only on a wall, which may lie all in one layer."""

    def change(factors: ndarray) -> ndarray:
        return np.nan_to_num(observed.at(observed.u, factors * observed.gradient, finite=False) - observed.values)

    if observed.facet is not None:
        return change(1 + relative_spread(variances))
    scores, weights = _NORMAL_POINTS
    factors = np.exp(scores[:, None] * np.sqrt(variances))
    factors /= weights @ factors / weights.sum()
    return np.tensordot(weights / weights.sum(), list(map(change, factors)), 1)
