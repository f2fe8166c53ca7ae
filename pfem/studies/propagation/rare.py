"""Small probabilities: the likeliest inputs at which a condition holds, and real solves that are drawn about those.

Inputs are in their normal scores. The point of each way to fail that lies nearest the middle is its design point.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import product
from typing import NamedTuple

import numpy as np
from numpy import ndarray
from scipy.optimize import nnls
from scipy.special import erfcx, logsumexp, ndtr, stdtrit

from pfem.base.expressions import Expression, Scope
from pfem.base.expressions.syntax import Call, Step, arguments_of
from pfem.errors import InputError
from pfem.field import Z95, Quantity
from pfem.field.quantity import FailureMode
from pfem.model.formulas import inputs_of, with_formulas
from pfem.studies.propagation.inputs import Draw, sobol_scores
from pfem.studies.propagation.record import Record

_RARE = 0.02  # a likelier event is met often enough by the ordinary runs
_FEWEST_RUNS = 100  # that `max_runs` must allow for a search
_GOOD_ENOUGH = 0.12  # the half-width of a probability's bar, as a share of it
_DISAGREEMENT = 3  # the factor between an estimate and that of the design points, at which it is not believed
_FURTHEST = 8.0  # normal scores, past which a chance is under 1e-15
_PROBED = 5.0  # normal scores, at which further ways to fail are looked for
_PROBED_AXES = 12
_UNEXPLAINED = 0.3  # of the way to failure: a probe that gets so much further than the known ways starts a search
_MOST_STARTS = 6  # from probes
_MOST_WAYS = 16
_MOST_STEPS = 12
_LONGEST_STEP = 2.5  # normal scores
_SETTLED = 0.05  # normal scores
_SAME_POINT = 0.7  # normal scores
_SLOPE_STEP = 0.02  # normal scores
_NEGLIGIBLE = 1e-3  # of the likeliest way's chance
_REPLICATES = 8
_CURVED_SCATTER = 2  # times the error across a flat edge: replicates that scatter more show a curved one
_CURVED_INPUTS = 3  # the most along which such an edge is taken to curve
_FIRST_POINTS = 16  # in each replicate

Way = list[Expression]  # margins, all of which are positive where the event happens in this way


def ways_of(steps: tuple[Step, ...], scope: Scope, holds: bool) -> list[Way]:
    """Split a condition, or its opposite, into the ways in which it can hold. An equality has none.

    >>> [[one.text for one in way] for way in ways_of(Expression("a > 1 or b < 2").steps, Scope({}, 1), True)]
    [['(a - 1.0)'], ['(2.0 - b)']]
    """
    last = steps[-1]
    if isinstance(last, str) and (definition := scope.definition(last)):
        return ways_of(definition.steps, scope, holds)
    if not isinstance(last, Call):
        return []
    operation, arguments = last.operation, arguments_of(steps)
    if operation == "not" or (operation == "where" and set(arguments[1:]) == {(0.0,), (1.0,)}):
        return ways_of(arguments[0], scope, holds == (arguments[1:] == [(1.0,), (0.0,)]))
    if isinstance(operation, tuple) and not {"==", "!="}.intersection(operation):
        sides = [
            pair[:: 1 if (">" in one) == holds else -1]
            for one, *pair in zip(operation, arguments, arguments[1:], strict=False)
        ]
        parts = [[[Expression.of_steps((*above, *below, Call("-", 2)), "margin")]] for above, below in sides]
    else:
        parts = [ways_of(one, scope, holds) for one in arguments] if operation in ("and", "or", "*") else [[]]
    if (operation == "or") == holds:
        return [way for part in parts for way in part][:_MOST_WAYS]
    return [[one for way in ways for one in way] for ways, _ in zip(product(*parts), range(_MOST_WAYS), strict=False)]


class _DesignPoint(NamedTuple):
    scores: ndarray
    way: Way
    slopes: ndarray  # (margins, scores)

    @property
    def distance(self) -> float:
        return float(np.linalg.norm(self.scores))


class _OutOfRuns(Exception):
    pass


@dataclass
class RareEvents:
    """Improves the small probabilities of a propagation, each within as many runs as that may take."""

    record: Record
    runs: int = 0
    _allowed: int = 0

    def improved(self, name: str, rough: Quantity) -> Quantity:
        model = self.record.ensemble.model
        case, chance = model.case, rough.mean or 0.0
        if not rough.is_probability or _RARE < chance < 1 - _RARE or case.propagation.max_runs < _FEWEST_RUNS:
            return rough
        formulas = {other: spec.formula for other, spec in case.quantities.items() if spec.formula is not None}
        holds, self._allowed = chance < 0.5, self.runs + case.propagation.max_runs
        chance, ways = min(chance, 1 - chance), ways_of((name,), Scope({**formulas, **case.parameters}, 0), holds)
        try:
            if not (points := self._design_points(ways)):
                return rough
            chances = ndtr([-point.distance for point in points])
            rough = replace(rough, failures=tuple(map(self._described, points)))
            # The errors of ordinary runs may be far smaller than those out where the event happens.
            numerical = self._numerical(name, points[0])
            parts = {part: max(std, chance * numerical.get(part, 0.0)) for part, std in rough.parts.items()}
            rough = rough.as_probability(rough.mean or 0.0, parts)
            is_believed = 1 / _DISAGREEMENT < chance / chances.sum() < _DISAGREEMENT
            if is_believed and Z95 * rough.parts["propagation"] <= _GOOD_ENOUGH * chance:
                return rough
            found, error = self._sampled(name, holds, points, chances)
        except (InputError, _OutOfRuns):  # a valid case need not have a solution that far out
            return rough
        if (
            not found
            or found < chance - 2 * Z95 * rough.parts["propagation"]
            or (is_believed and error > rough.parts["propagation"])
        ):
            return rough
        parts = {part: found * numerical.get(part, 0.0) for part in rough.parts} | {"propagation": error}
        # Too few of the ordinary draws meet the event to share it out among the inputs.
        return replace(rough, cure=None, sobol=None, sobol_unexplained=None).as_probability(
            found if holds else 1 - found, parts
        )

    def _values(self, draws: list[Draw], outputs: ndarray) -> dict[str, ndarray]:
        """Return the inputs and the quantities of some runs by name."""
        case, names = self.record.ensemble.model.case, draws[0].values
        inputs = case.joint.real({name: np.array([draw.values[name] for draw in draws]) for name in names})
        return inputs | dict(zip(case.quantities, outputs.T, strict=True))

    def _solved(self, draws: list[Draw]) -> dict[str, ndarray]:
        if self.runs + len(draws) > self._allowed:
            raise _OutOfRuns
        found, self.runs = dict(self.record.ensemble.solved(draws, "solving near a rare event")), self.runs + len(draws)
        return self._values(draws, np.array([found[place].quantities for place in range(len(draws))]))

    def _draws(self, scores: ndarray, seed: tuple[int, ...] = ()) -> list[Draw]:
        """Return draws whose fields are not cut off. Without a seed, they have their broad features alone."""
        draws = self.record.ensemble.inputs.draws(scores, seed)
        return [replace(draw, seed=draw.seed if seed else (), reach=np.inf) for draw in draws]

    def _margins(self, way: Way, values: Mapping[str, ndarray]) -> ndarray:
        scope, count = self.record.ensemble.model.scope.with_values(values), len(next(iter(values.values())))
        return np.nan_to_num([np.broadcast_to(scope.evaluate(one, finite=False), count) for one in way])

    def _design_points(self, ways: list[Way]) -> list[_DesignPoint]:
        """Search from the middle, and then from each run that comes nearer to failing than the known ways explain."""
        record, inputs = self.record, self.record.ensemble.inputs
        axes = np.eye(size := len(inputs.owners))[:_PROBED_AXES]
        corners = np.random.default_rng(0).choice([-1, 1], (len(axes) * (len(axes) > 1), len(axes))) @ axes
        far = np.unique(np.vstack([axes, corners / len(axes) ** 0.5]), axis=0)
        probes = np.vstack([np.zeros(size), _PROBED * far, -_PROBED * far])
        probed = self._solved(self._draws(probes)) if ways else {}
        known, found = self._values(record.draws, np.array(record.outputs)[:, record.quantities]), list[_DesignPoint]()
        starts, last = np.vstack([probes, inputs.scores_of(record.draws)]), self._allowed - _REPLICATES * _FIRST_POINTS
        for way in ways:
            margins = np.hstack([self._margins(way, probed), self._margins(way, known)])
            lacking = (margins[:, :1] < 0)[:, 0]
            progress = (1 - margins[lacking] / margins[lacking, :1]).min(axis=0, initial=np.inf)
            start = 0
            for _ in range(1 + _MOST_STARTS if lacking.any() else 0):
                if self.runs + 4 * size > (self._allowed + last) // 2 - size * _MOST_STEPS // 2:
                    break
                found += filter(None, [self._searched(way, starts[start], found)])
                explained = np.max([starts @ one.scores / one.distance**2 for one in found] or [0], axis=0)
                is_near = starts @ starts[start] > 0.8 * np.linalg.norm(starts, axis=1) * np.linalg.norm(starts[start])
                progress[is_near] = -np.inf
                surplus = np.minimum(progress, 1) - np.maximum(explained, 0)
                if surplus[start := int(surplus.argmax())] < _UNEXPLAINED:
                    break
        found.sort(key=lambda point: point.distance)
        return [one for one in found if ndtr(-one.distance) >= _NEGLIGIBLE * ndtr(-found[0].distance)]

    def _searched(self, way: Way, scores: ndarray, known: list[_DesignPoint]) -> _DesignPoint | None:
        """Go to the nearest point of the margins made linear, again and again. Return None if that is no new one."""
        reach, last = _LONGEST_STEP, 0 * scores
        for _ in range(_MOST_STEPS):
            if any(np.linalg.norm(scores - one.scores) < _SAME_POINT for one in known):
                return None
            around = scores + _SLOPE_STEP * np.eye(len(scores) + 1, len(scores), -1)
            margins = self._margins(way, self._solved(self._draws(around)))
            slopes = (margins[:, 1:] - margins[:, :1]) / _SLOPE_STEP
            if (nearest := _nearest(slopes, slopes @ scores - margins[:, 0])) is None:
                return None
            step = nearest - scores
            if (length := float(np.linalg.norm(step))) < _SETTLED:
                return _DesignPoint(nearest, way, slopes) if nearest.any() else None
            reach = min(reach, float(np.linalg.norm(last))) / 2 if step @ last < 0 else reach
            scores = scores + (last := step * min(reach / length, 1))
            if np.linalg.norm(scores) > _FURTHEST + (length < _LONGEST_STEP) * _LONGEST_STEP:
                return None
        return _DesignPoint(scores, way, slopes) if length < 1 else None

    def _sampled(self, name: str, holds: bool, points: list[_DesignPoint], chances: ndarray) -> tuple[float, float]:
        """Return the probability and its standard error, from draws about each design point."""
        seed = self.record.ensemble.model.case.propagation.seed
        centres = np.array([point.scores for point in points])
        first = 2 ** np.round(np.log2(_FIRST_POINTS * chances / chances.sum())).clip(min=0).astype(int)
        sums, squares, done = np.zeros(_REPLICATES), 0.0, 0 * first
        while True:
            counts, blocks = np.maximum(2 * done, first), []
            for replicate, (number, centre) in product(range(_REPLICATES), enumerate(centres)):
                # The evenest coordinate of the points runs along the way to failure.
                turn = np.linalg.qr(centre[:, None], mode="complete").Q
                drawn = sobol_scores(len(centre), int(counts[number]), (seed, 6, replicate, number))[done[number] :]
                blocks.append(centre + drawn @ turn.T)
            scores = np.vstack(blocks)
            happens = self._solved(self._draws(scores, (seed, 6, int(done.sum()))))[name] == holds
            densities = logsumexp(scores @ centres.T - (centres**2).sum(axis=1) / 2, 1, first / first.sum())
            weighted = happens * np.exp(-densities)
            sums += weighted.reshape(_REPLICATES, -1).sum(axis=1)
            estimates, done, squares = sums / counts.sum(), counts, squares + weighted @ weighted
            scatter = stdtrit(_REPLICATES - 1, 0.975) / Z95 * estimates.std(ddof=1)
            # So few replicates may agree by luck. Across a jump, the error of even points falls as 1 / n at best.
            variance = max(squares / (_REPLICATES * counts.sum()) - estimates.mean() ** 2, 0.0)
            least = variance**0.5 / counts.sum()
            if scatter > _CURVED_SCATTER * least:
                # The edge of the event then crosses all d coordinates, and the error falls as n^-(1/2 + 1/2d).
                least *= counts.sum() ** (0.5 - 0.5 / min(centres.shape[1], _CURVED_INPUTS))
            error = max(scatter, least) / _REPLICATES**0.5
            if Z95 * error < _GOOD_ENOUGH * estimates.mean() or self.runs + _REPLICATES * done.sum() > self._allowed:
                return float(estimates.mean()), float(error)

    def _numerical(self, name: str, point: _DesignPoint) -> dict[str, float]:
        """Return the share by which each numerical error at the design point moves the probability."""
        model, draws = self.record.ensemble.model, self._draws(point.scores[None])
        ((_, checked),) = self.record.ensemble.checked(draws)
        means = self._values(draws, np.array([[one.mean or 0.0 for one in checked.quantities.values()]]))
        hazard, shares = np.sqrt(2 / np.pi) / erfcx(point.distance / np.sqrt(2)), dict[str, float]()
        for used in inputs_of(model.case, name):
            for part, std in checked.quantities[used].parts.items():
                moved = with_formulas(model.case, model.scope.with_values(means), means | {used: means[used] + std})
                changes = np.abs(self._margins(point.way, moved) - self._margins(point.way, means))[:, 0]
                distance = (changes / np.linalg.norm(point.slopes, axis=1).clip(min=1e-300)).max()
                shares[part] = shares.get(part, 0.0) + float(np.expm1(min(hazard * distance, 50)))
        return shares

    def _described(self, point: _DesignPoint) -> FailureMode:
        (draw,) = self._draws(point.scores[None])
        inputs = self.record.ensemble.model.case.joint.real(draw.values)
        return FailureMode(
            inputs={name: float(value) for name, value in inputs.items()}, reliability_index=point.distance
        )


def _nearest(rows: ndarray, least: ndarray) -> ndarray | None:
    """Return the shortest z with rows @ z >= least, by Lawson and Hanson's method, or None if there is none."""
    sizes = np.linalg.norm(rows, axis=1)
    if (least[sizes == 0] > 0).any() or not sizes.any():
        return None
    matrix = np.column_stack([rows, least])[sizes > 0].T / sizes[sizes > 0]
    residual = matrix @ nnls(matrix, target := np.eye(len(matrix))[-1])[0] - target
    return -residual[:-1] / residual[-1] if residual[-1] < -1e-12 else None
