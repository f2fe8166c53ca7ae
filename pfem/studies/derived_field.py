"""The `of` of a view or a line: an expression over the solution, with its bar at every point.

Draws of the fields and their gradients, with their variances and correlations, are passed through the expression. So
the bar also holds at a kink or a threshold, where a derivative would miss it.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, cast

import numpy as np
from numpy import ndarray

from pfem.base.expressions import Expression
from pfem.base.expressions.syntax import SOLUTION
from pfem.base.expressions.variables import FieldVariable
from pfem.case import Case
from pfem.fem.point_state import PointState, PointValues
from pfem.fem.point_values import PointData
from pfem.fem.problem import Problem
from pfem.field import Z95, Field
from pfem.field.parts import secants
from pfem.field.views import FieldView
from pfem.mesh.geometry import CellPoints
from pfem.mesh.locate import LocatedPoints
from pfem.model.model import Model
from pfem.model.views import variables_behind

_DRAWS_IN_ALL = 2**22  # The sites share this many, so a line has more at each point than a map.
_FEWEST_DRAWS = 128  # They find the ends of a 95% interval to within 3%.
_MOST_DRAWS = 4096  # They reach 3.7 standard deviations.
_DRAWS_AT_ONCE = 2**19  # This bounds the memory.
_FIELD_SAMPLES = 64  # Their correlations give a standard deviation to within about 6%.
_SECANT = 0.08  # The slope of a sample is taken over this share of a cell, each way.
_SKEWS = np.linspace(0.001, 1.2, 100)  # These stds of a logarithm make an interval ever more lopsided.

AtSites = Callable[[LocatedPoints], ndarray]


class PointStatistics(NamedTuple):
    """Each is (sites,), and nan where the expression has no finite value. `low` and `high` end the central 95%."""

    mean: ndarray
    std: ndarray
    low: ndarray
    high: ndarray


def is_averaged(case: Case) -> bool:
    """Say whether the mean is taken over the draws. Otherwise it is the value for the best estimate of the field."""
    return bool(case.uncertain) and not case.measurements


class _DrawnState(PointState):
    """One field at some points. `draws` has each field's value and under it any gradient, as (rows, draws, sites)."""

    def __init__(self, data: PointData, draws: dict[str, ndarray], field: str) -> None:
        super().__init__(data, None, u=lambda: draws[field][0], gradient=lambda: draws[field][1:])
        self._draws = draws

    def variable(self, variable: FieldVariable, is_dual: bool) -> Any:
        if not variable.field:
            return super().variable(variable, is_dual)
        twin = _DrawnState(self.data.twin(variable.field), self._draws, variable.field)
        return twin.variable(FieldVariable("", variable.kind), is_dual)


@dataclass(frozen=True, eq=False)
class DerivedField:
    """An expression over the last field of a result. Those whose bar cannot be had are refused before the solve.

    The `model` is that of all fields. If there are several, `field` is the view of the one that the sites lie in.
    """

    model: Model
    field: Field
    expression: Expression

    @cached_property
    def _problem(self) -> Problem:
        time = self.model.case.time
        return self.model.problem.at_time(time.end) if time else self.model.problem

    @property
    def _whole(self) -> Field:
        return self.field.whole if self.model.mesh.is_stacked and isinstance(self.field, FieldView) else self.field

    def _in_whole(self, sites: LocatedPoints) -> LocatedPoints:
        return sites if self._whole is self.field else cast(FieldView, self.field).places(sites)

    @cached_property
    def _own(self) -> str:
        mesh = self.model.mesh
        return mesh.fields[mesh.cell_fields[self._in_whole(self.field.space.node_sites()[:1]).cells[0]]]

    @cached_property
    def _rows(self) -> dict[str, int]:
        """For each field that the expression rests on, 1 for its value, plus the axes if its gradient is needed."""
        rows: dict[str, int] = {}
        for field, kind in variables_behind(self.model.case, self.expression, self._own):
            rows[field] = max(rows.get(field, 1), 1 + self.model.mesh.dim * (kind != SOLUTION))
        return rows

    def _twins(self, sites: LocatedPoints) -> list[tuple[LocatedPoints, bool]]:
        """Return the sites in each of those fields, and whether its gradient is needed."""
        mesh, cells = self.model.mesh, self._in_whole(sites).cells
        return [
            (LocatedPoints(cells if field == self._own else mesh.twins_in(field, cells), sites.local), rows > 1)
            for field, rows in self._rows.items()
        ]

    def mean_at(self, sites: LocatedPoints) -> ndarray:
        return self.statistics(sites).mean if is_averaged(self.model.case) else self.central_at(sites)

    def central_at(self, sites: LocatedPoints) -> ndarray:
        """Return the value for the mean of the fields."""
        return self._evaluate(sites, self._mean_state(sites)[:, None], {})[0]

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
        state, joint = self._mean_state(sites), self.model.case.joint
        used = list(joint.drivers(self.model.scope.depends_on(self.expression)))
        scores = _scores(len(used) or len(state) or 1, draws)
        inputs = joint.from_normal({name: row[:, None] for name, row in zip(used, scores, strict=False)})
        states = state[:, None] + (self._errors(sites, scores) if self._rows else 0)
        central, values = self._evaluate(sites, state[:, None], {})[0], self._evaluate(sites, states, inputs)
        # A draw that leaves the expression's domain, as under a root, stays at the central value.
        shifts = np.nan_to_num(values - central)
        bias = shifts.mean(axis=0) * is_averaged(self.model.case)
        rounding = np.finfo(float).eps * central * bool(self._rows)
        std = np.sqrt(((shifts - bias) ** 2).mean(axis=0) + rounding**2)
        low, high = np.percentile(shifts, [2.5, 97.5], axis=0, method="hazen")
        return PointStatistics(central + bias, std, central + np.minimum(low, bias), central + np.maximum(high, bias))

    def _mean_state(self, sites: LocatedPoints) -> ndarray:
        """Return the rows of all the fields, one under another, as (variables, sites)."""
        return self._stacked(sites, self._whole.mean_at, self._whole.gradient_at)

    def _stacked(self, sites: LocatedPoints, of_value: AtSites, of_gradient: AtSites) -> ndarray:
        rows = [np.empty((0, len(sites)))]
        for twins, has_gradient in self._twins(sites):
            rows += [of_value(twins), of_gradient(twins).T] if has_gradient else [of_value(twins)]
        return np.vstack(rows)

    def _errors(self, sites: LocatedPoints, scores: ndarray) -> ndarray:
        """Turn standard normal scores (variables, draws) into errors (variables, draws, sites) of the state."""
        field, twins = self._whole, self._twins(sites)
        stds = np.sqrt(self._stacked(sites, field.variance_at, field.gradient_variance_at))
        own = np.repeat(scores[..., None], len(sites), axis=2)
        if is_averaged(self.model.case):  # The other rows have as much of this skew as they share with the first.
            own[0] = _skewed(own[0], field.mean_at(twins[0][0]), *field.interval_at(twins[0][0]))
        if len(scores) == 1:
            return stds * own
        return stds[:, None] * np.einsum("nij,jdn->idn", _correlation_roots(field, twins), own)

    def _evaluate(self, sites: LocatedPoints, states: ndarray, inputs: dict[str, ndarray]) -> ndarray:
        """Return the values (draws, sites) for states (variables, draws, sites), and inputs (draws, 1)."""
        problem = replace(self._problem, scope=self._problem.scope.with_values(inputs)) if inputs else self._problem
        points = CellPoints(problem.mesh, self._in_whole(sites).cells, sites.local[None])
        # Coefficients that follow the solution see each draw as one more point of the cell.
        repeated = np.broadcast_to(sites.local, (states.shape[1] if problem.variables else 1, *sites.local.shape))
        draws = dict(zip(self._rows, np.split(states, np.cumsum([*self._rows.values()], dtype=int)), strict=False))
        state = _DrawnState(PointData(problem, [replace(points, local=repeated)]), draws, self._own)
        values = PointValues(state).evaluate(self.expression, points, finite=False)
        return np.where(np.isfinite(values), values, np.nan) + np.zeros(states.shape[1:])


def _scores(variables: int, draws: int) -> ndarray:
    """Return a Latin hypercube (variables, draws) whose rows are uncorrelated, so that a linear bar is exact."""
    from scipy.special import ndtri  # slow to import

    strata = np.tile(ndtri((np.arange(draws) + 0.5) / draws), (variables, 1))
    scores = np.random.default_rng(0).permuted(strata, axis=1)
    return np.linalg.solve(np.linalg.cholesky(scores @ scores.T / draws), scores)


def _correlation_roots(field: Field, twins: list[tuple[LocatedPoints, bool]]) -> ndarray:
    """Return the Cholesky factor (sites, variables, variables) of the correlations of the values and the gradients."""
    stencil, afters = list[LocatedPoints](), []
    for sites, has_gradient in twins:
        stencil.append(sites)
        for before, after, _ in secants(field.space, sites, _SECANT) if has_gradient else ():
            stencil += [before, after]
            afters.append(len(stencil) - 1)
    together = LocatedPoints(*map(np.concatenate, zip(*((one.cells, one.local) for one in stencil), strict=True)))
    samples = field.sample_at(together, _FIELD_SAMPLES, np.random.default_rng(0))
    samples = (samples - samples.mean(axis=0)).reshape(_FIELD_SAMPLES, len(stencil), -1).T
    befores = np.array(afters, dtype=int) - 1
    samples[:, afters] -= samples[:, befores]
    samples = np.delete(samples, befores, axis=1)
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
