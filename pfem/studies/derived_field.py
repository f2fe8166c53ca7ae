"""The `of` of a view or a line: an expression over the solution, with its bar at every point.

Draws of u and its gradient, with the field's variances and correlations, are passed through the expression. So the
bar also holds at a kink or a threshold, where a derivative would miss it.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy import ndarray
from scipy.special import ndtri

from pfem.base.expressions import Expression
from pfem.base.expressions.syntax import SOLUTION
from pfem.case import Case
from pfem.fem.dual import conduct
from pfem.fem.mesh_arrays import MeshArray
from pfem.fem.problem import Problem
from pfem.fem.site_conductivity import conductivity_at
from pfem.field import Z95, Field
from pfem.field.parts import secants
from pfem.mesh.geometry import positions
from pfem.mesh.locate import LocatedPoints
from pfem.model.model import Model
from pfem.model.views import FLUX_NAMES, solution_names

_DRAWS_IN_ALL = 2**22  # The sites share this many, so a line has more at each point than a map.
_FEWEST_DRAWS = 128  # They find the ends of a 95% interval to within 3%.
_MOST_DRAWS = 4096  # They reach 3.7 standard deviations.
_DRAWS_AT_ONCE = 2**19  # This bounds the memory.
_FIELD_SAMPLES = 64  # Their correlations give a standard deviation to within about 6%.
_SECANT = 0.08  # The slope of a sample is taken over this share of a cell, each way.
_SKEWS = np.linspace(0.001, 1.2, 100)  # These stds of a logarithm make an interval ever more lopsided.


class PointStatistics(NamedTuple):
    """Each is (sites,), and nan where the expression has no finite value. `low` and `high` end the central 95%."""

    mean: ndarray
    std: ndarray
    low: ndarray
    high: ndarray


def is_averaged(case: Case) -> bool:
    """Say whether the mean is taken over the draws. Otherwise it is the value for the best estimate of the field."""
    return bool(case.uncertain) and not case.measurements


def last_problem(model: Model) -> Problem:
    """Return the problem at the time of a result's field, which is the end of a run."""
    return model.problem.at_time(model.case.time.end) if model.case.time else model.problem


@dataclass(frozen=True, eq=False)
class DerivedField:
    """An expression over the last field of a result. Those whose bar cannot be had are refused before the solve."""

    model: Model
    field: Field
    expression: Expression

    @cached_property
    def _problem(self) -> Problem:
        return last_problem(self.model)

    @cached_property
    def _names(self) -> frozenset[str]:
        return solution_names(self.model.case, self.expression)

    def mean_at(self, sites: LocatedPoints) -> ndarray:
        if is_averaged(self.model.case):
            return self.statistics(sites).mean
        state = self._mean_state(sites)
        return self._evaluate(sites, state[:, None], {})[0]

    def variance_at(self, sites: LocatedPoints) -> ndarray:
        return self.statistics(sites).std ** 2

    def interval_at(self, sites: LocatedPoints) -> tuple[ndarray, ndarray]:
        found = self.statistics(sites)
        return found.low, found.high

    def statistics(self, sites: LocatedPoints) -> PointStatistics:
        draws = int(np.clip(_DRAWS_IN_ALL // len(sites), _FEWEST_DRAWS, _MOST_DRAWS))
        batches = np.array_split(np.arange(len(sites)), len(sites) * draws // _DRAWS_AT_ONCE + 1)
        return PointStatistics(*np.hstack([self._statistics(sites[batch], draws) for batch in batches]))

    def _statistics(self, sites: LocatedPoints, draws: int) -> PointStatistics:
        state, uncertain = self._mean_state(sites), self.model.case.uncertain
        used = sorted(self.model.scope.depends_on(self.expression).intersection(uncertain))
        scores = _scores(len(used) or len(state), draws)
        inputs = {name: uncertain[name].from_normal(row)[:, None] for name, row in zip(used, scores, strict=False)}
        states = state[:, None] + (self._errors(sites, scores) if self._names else 0)
        central, values = self._evaluate(sites, state[:, None], {})[0], self._evaluate(sites, states, inputs)
        # A draw that leaves the expression's domain, as under a root, stays at the central value.
        shifts = np.nan_to_num(values - central)
        bias = shifts.mean(axis=0) * is_averaged(self.model.case)
        rounding = np.finfo(float).eps * central * bool(self._names)
        std = np.sqrt(((shifts - bias) ** 2).mean(axis=0) + rounding**2)
        low, high = np.percentile(shifts, [2.5, 97.5], axis=0, method="hazen")
        return PointStatistics(central + bias, std, central + np.minimum(low, bias), central + np.maximum(high, bias))

    def _mean_state(self, sites: LocatedPoints) -> ndarray:
        """Return u, and under it the gradient if the expression needs that, as (1 or 1 + dim, sites)."""
        gradient = self.field.gradient_at(sites).T if self._names - {SOLUTION} else np.empty(0)
        return np.array([self.field.mean_at(sites), *gradient])

    def _errors(self, sites: LocatedPoints, scores: ndarray) -> ndarray:
        """Turn standard normal scores (variables, draws) into errors (variables, draws, sites) of the state."""
        field = self.field
        stds, own = np.sqrt(field.variance_at(sites)), np.repeat(scores[..., None], len(sites), axis=2)
        if is_averaged(self.model.case):  # The gradient has as much of this skew as it has in common with u.
            own[0] = _skewed(own[0], field.mean_at(sites), *field.interval_at(sites))
        if len(scores) == 1:
            return stds * own
        stds = np.vstack([stds, np.sqrt(field.gradient_variance_at(sites)).T])
        return stds[:, None] * np.einsum("nij,jdn->idn", _correlation_roots(field, sites), own)

    def _evaluate(self, sites: LocatedPoints, states: ndarray, inputs: dict[str, ndarray]) -> ndarray:
        """Return the values (draws, sites) for states (variables, draws, sites), and inputs (draws, 1)."""
        mesh, scope, u, gradient = self.model.mesh, self._problem.scope, states[0], states[1:]
        known = {SOLUTION: u}
        vectors = {("u", "gradient"): gradient} if len(gradient) else {}
        if self._names & FLUX_NAMES:
            vectors["q", "flux"] = -conduct(self._conductivity(sites, u), gradient)
        for (prefix, size), vector in vectors.items():
            in_world = vector if mesh.frame is None else np.tensordot(mesh.frame.axes, vector, (0, 0))
            known |= {prefix + axis: in_world[i] if i < len(in_world) else 0 * u for i, axis in enumerate("xyz")}
            known[size] = np.linalg.norm(vector, axis=0)
        given = {name: known[name] for name in self._names} | inputs
        for name, array in scope.values.items():
            if isinstance(array, MeshArray) and array.is_per_cell:
                given[name] = mesh.cell_arrays[name][sites.cells]
        places = mesh.to_world(positions(mesh, sites.cells, sites.local)).T
        values = scope.with_values(given).evaluate(self.expression, places, finite=False)
        return np.where(np.isfinite(values), values, np.nan) + np.zeros(u.shape)

    def _conductivity(self, sites: LocatedPoints, u: ndarray) -> ndarray:
        """Return it for draws (draws, sites) of u. Over their spread, it is taken to be linear in u."""
        middle, reach = u.mean(axis=0), Z95 * u.std(axis=0)

        def at(values: ndarray) -> ndarray:
            return conductivity_at(self._problem, self.field.space, sites, values)

        if len(u) == 1 or not self._problem.is_nonlinear:
            return at(middle)
        return at(middle) + (at(middle + reach) - at(middle - reach)) * (u - middle) / np.where(reach, 2 * reach, 1)


def _scores(variables: int, draws: int) -> ndarray:
    """Return a Latin hypercube (variables, draws) whose rows are uncorrelated, so that a linear bar is exact."""
    strata = np.tile(ndtri((np.arange(draws) + 0.5) / draws), (variables, 1))
    scores = np.random.default_rng(0).permuted(strata, axis=1)
    return np.linalg.solve(np.linalg.cholesky(scores @ scores.T / draws), scores)


def _correlation_roots(field: Field, sites: LocatedPoints) -> ndarray:
    """Return the Cholesky factor (sites, 1 + dim, 1 + dim) of the correlations of u and its gradient."""
    stencil = [sites, *(end for before, after, _ in secants(field.space, sites, _SECANT) for end in (before, after))]
    together = LocatedPoints(np.tile(sites.cells, len(stencil)), np.concatenate([one.local for one in stencil]))
    samples = field.sample_at(together, _FIELD_SAMPLES, np.random.default_rng(0))
    samples = (samples - samples.mean(axis=0)).reshape(_FIELD_SAMPLES, len(stencil), -1).T
    samples = np.concatenate([samples[:, :1], samples[:, 2::2] - samples[:, 1::2]], axis=1)
    samples /= np.linalg.norm(samples, axis=2, keepdims=True).clip(min=1e-150)
    # Correlations a hair under 1 keep the matrix positive where all errors go together.
    correlations = (1 - 1e-12) * samples @ samples.swapaxes(1, 2)
    return np.linalg.cholesky(np.where(np.eye(samples.shape[1]), 1, correlations))


def _skewed(scores: ndarray, mean: ndarray, low: ndarray, high: ndarray) -> ndarray:
    """Give normal scores (draws, sites) the shape of a lognormal whose 95% interval is as lopsided as this one."""
    lopsidedness = (high + low - 2 * mean) / np.where(high > low, high - low, np.inf)
    of_lognormals = (np.cosh(Z95 * _SKEWS) - np.exp(_SKEWS**2 / 2)) / np.sinh(Z95 * _SKEWS)
    skew = np.copysign(np.interp(np.abs(lopsidedness), of_lognormals, _SKEWS), lopsidedness)
    shaped = np.exp(skew * scores) / skew
    return (shaped - shaped.mean(axis=0)) / shaped.std(axis=0)
