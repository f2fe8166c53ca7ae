"""The objective and the requirements near one design, and the best design by those.

A *place* has a number from 0 to 1 for each varied parameter, over its range. A range of several decades is taken by
its logarithm.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy import ndarray
from scipy.optimize import minimize
from scipy.special import ndtr, ndtri

from pfem.base.expressions import Expression, Scope
from pfem.case import Case
from pfem.case.design_schema import Requirement
from pfem.errors import InputError
from pfem.model.formulas import is_condition

_SLOPE_STEP = 1e-6  # of a range, for differences of expressions that cost no solve
MET = 1e-7  # of a range: a design that would meet a requirement after so short a move meets it
BINDING = 100 * MET  # a requirement with a smaller margin binds
LEAST_CHANCE = 1e-15
_DECADES = 30  # the ratio of the ends of a range, from which it is taken by its logarithm
_FAR_MOVE = 0.1  # of a range, over which a change in the objective shows even where it is flat


class DesignProblem:
    """What a case's design asks. Probabilities are held as their normal scores, in which they are nearly linear."""

    def __init__(self, case: Case) -> None:
        assert case.design is not None
        self.spec, self._scope, self.varied = case.design, Scope(case.parameters, 0), list(case.design.vary)
        self.low, self.high = np.array(list(case.design.vary.values())).T
        used = {name for expression in self.spec.expressions for name in expression.names}
        self.names = [name for name in case.quantities if name in used]
        self.is_chance = np.array([is_condition(case, name) for name in self.names], dtype=bool)
        if self.is_chance.any() and not case.uncertain:
            raise InputError(
                f"design: '{self.names[self.is_chance.argmax()]}' is 1 or 0, since no input is uncertain, so no search "
                "can follow it. Write its comparison in `require`."
            )
        for one in self.spec.require:
            if self._is_of_chance(one) and {(0.0,), (1.0,)}.intersection([one.above.steps, one.below.steps]):
                raise InputError(
                    f"design.require: '{one.text}' asks for certainty, which no runs can confirm. Allow a small "
                    "chance, such as 1e-6."
                )
        self._is_log = (self.low > 0) & (self.high > _DECADES * self.low)
        given = np.array([self._scope.evaluate(Expression.of_steps((name,), name)) for name in self.varied])
        self._origin, top, start = map(self._scaled, (self.low, self.high, given.clip(self.low, self.high)))
        self._lengths = top - self._origin
        self.start = (start - self._origin) / self._lengths
        self.is_equality = np.array([one.is_equality for one in self.spec.require], dtype=bool)

    def _is_of_chance(self, requirement: Requirement) -> bool:
        sides = (requirement.above.steps, requirement.below.steps)
        return any((name,) in sides for name, is_chance in zip(self.names, self.is_chance, strict=True) if is_chance)

    def _scaled(self, values: ndarray) -> ndarray:
        return np.log(values, out=values.astype(float), where=self._is_log)

    def _values(self, places: ndarray) -> ndarray:
        scaled = self._origin + places * self._lengths
        return np.where(
            places == 0, self.low, np.where(places == 1, self.high, np.exp(scaled, scaled, where=self._is_log))
        )

    def spans(self, place: ndarray) -> ndarray:
        """Return the change in each parameter for each unit of the place."""
        return np.asarray(self._lengths * np.where(self._is_log, self._values(place), 1))

    def parameters(self, place: ndarray) -> dict[str, float]:
        return dict(zip(self.varied, self._values(place).tolist(), strict=True))

    def scope(self, places: ndarray, values: ndarray) -> Scope:
        """Return what the names stand for, from places (..., varied) and the quantities (..., names) there."""
        parameters = dict(zip(self.varied, self._values(places).T, strict=True))
        quantities = dict(zip(self.names, np.where(self.is_chance, ndtr(values), values).T, strict=True))
        return self._scope.with_values(parameters | quantities)

    def rows(self, places: ndarray, values: ndarray) -> ndarray:
        """Return the objective, and then by how much each requirement holds, as (1 + requirements, places).

        With no objective, the best design is the one nearest to the case's own parameters.
        """
        scope, spec = self.scope(places, values), self.spec
        rows = [
            spec.sign * scope.evaluate(spec.objective) if spec.objective else ((places - self.start) ** 2).sum(axis=1)
        ]
        for one in spec.require:
            above, below = scope.evaluate(one.above), scope.evaluate(one.below)
            if self._is_of_chance(one):
                above, below = (ndtri(side.clip(LEAST_CHANCE / 2, 1 - LEAST_CHANCE / 2)) for side in (above, below))
            rows.append(above - below)
        return np.array([np.broadcast_to(row, len(places)) for row in rows])


class Standing(NamedTuple):
    """How good a design is, in the units of the slopes at some place."""

    objective: float
    shortfalls: ndarray  # of each requirement


@dataclass(frozen=True, eq=False)
class LocalModel:
    """The quantities as quadratics about a place."""

    program: DesignProblem
    place: ndarray
    values: ndarray  # (names,)
    slopes: ndarray  # (names, varied)
    curvatures: ndarray  # (names, varied, varied)

    def _rows_and_slopes(self, place: ndarray) -> tuple[ndarray, ndarray]:
        steps = _SLOPE_STEP * np.eye(len(place))
        moves = (places := np.vstack([place, place + steps, place - steps])) - self.place
        values = self.values + moves @ self.slopes.T + np.einsum("kij,ni,nj->nk", self.curvatures, moves, moves) / 2
        rows = self.program.rows(places, values)
        return rows[:, 0], np.subtract(*np.split(rows[:, 1:], 2, axis=1)) / (2 * _SLOPE_STEP)

    @property
    def _inwards(self) -> ndarray:
        return np.where(self.place < 0.5, _FAR_MOVE, -_FAR_MOVE)

    @cached_property
    def _scales(self) -> ndarray:
        """The slope of each row, or for the objective its change over a tenth of the ranges, since that may be flat."""
        (rows, slopes), nearby = self._rows_and_slopes(self.place), self.place + self._inwards
        scales = np.linalg.norm(slopes, axis=1)
        scales[0] = max(scales[0], np.linalg.norm(self._rows_and_slopes(nearby)[1][0]))
        return np.where(scales > 1e-9 * np.abs(rows), scales, np.where(rows, np.abs(rows), 1))

    def margins(self, place: ndarray) -> ndarray:
        """Return about how far the place could move before each requirement failed."""
        return self._rows_and_slopes(place)[0][1:] / self._scales[1:]

    def steepening(self, other: "LocalModel") -> float:
        """Return the largest factor between the two models' slopes of a requirement that this one does not meet."""
        is_open = self.standing(self).shortfalls > 0
        return float(np.exp(np.abs(np.log(self._scales / other._scales))[1:][is_open].max(initial=0)))

    def idle(self) -> ndarray:
        """Mark the parameters that move neither the objective nor a requirement that binds."""
        here, binds = self._rows_and_slopes(self.place)[0], self.margins(self.best(1)) < BINDING
        moved = np.array([self._rows_and_slopes(place)[0] for place in self.place + np.diag(self._inwards)])
        counts = np.append(self.program.spec.objective is not None, binds | self.program.is_equality)
        return np.asarray((np.abs(moved - here) <= 1e-9 * (np.abs(here) + self._scales))[:, counts].all(axis=1))

    def standing(self, other: "LocalModel", place: ndarray | None = None) -> Standing:
        objective, *margins = other._rows_and_slopes(other.place if place is None else place)[0] / self._scales
        return Standing(float(objective), np.where(self.program.is_equality, np.abs(margins), -np.minimum(margins, 0)))

    def best(self, reach: float, start: ndarray | None = None) -> ndarray:
        """Return the best place within reach, or the one that comes nearest to meeting the requirements."""
        bounds, known = np.add.outer(self.place, [-reach, reach]).clip(0, 1), dict[bytes, tuple[ndarray, ndarray]]()
        is_equality = self.program.is_equality

        def at(place: ndarray) -> tuple[ndarray, ndarray]:
            if (key := place.tobytes()) not in known:
                rows, slopes = self._rows_and_slopes(place)
                known[key] = rows / self._scales, slopes / self._scales[:, None]
            return known[key]

        def shortfall(place: ndarray) -> tuple[float, ndarray]:
            rows, slopes = (one[1:] for one in at(place))
            lacking = np.where(is_equality, rows, rows.clip(max=0))
            return float(lacking @ lacking), 2 * lacking @ slopes

        constraints = [
            {"type": kind, "fun": lambda x, of=of: at(x)[0][1:][of], "jac": lambda x, of=of: at(x)[1][1:][of]}
            for kind, of in (("eq", is_equality), ("ineq", ~is_equality))
            if of.any()
        ]
        settings = {"jac": True, "method": "SLSQP", "bounds": bounds, "options": {"ftol": 1e-16, "maxiter": 60}}
        start = self.place if start is None else start
        nearest = minimize(shortfall, start, **settings).x if shortfall(start)[0] > MET**2 else start
        if shortfall(nearest)[0] > MET**2:
            return np.asarray(nearest)
        found = minimize(lambda x: (at(x)[0][0], at(x)[1][0]), nearest, constraints=constraints, **settings).x
        return np.asarray(found if shortfall(found)[0] <= (10 * MET) ** 2 else nearest)

    def taught_by(self, other: "LocalModel") -> "LocalModel":
        """Return it with the other's curvatures, mended by the symmetric rank-one rule to fit both slopes."""
        move, curvatures = self.place - other.place, other.curvatures.copy()
        for curvature, miss in zip(curvatures, self.slopes - other.slopes - other.curvatures @ move, strict=True):
            if abs(miss @ move) > 0.05 * np.linalg.norm(miss) * np.linalg.norm(move):
                curvature += np.outer(miss, miss) / (miss @ move)
        return replace(self, curvatures=curvatures)
