"""Formulas with a jump, a kink or a peak, as `T > 20`. Polynomials fit them badly, but fit their ingredients well."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np
from numpy import ndarray

from pfem.base.expressions import Scope
from pfem.base.expressions.functions import Operation
from pfem.base.expressions.syntax import Call
from pfem.case import Case
from pfem.chaos import Expansion, SobolIndices
from pfem.field import Z95, Quantity
from pfem.model.formulas import inputs_of, is_condition, with_formulas
from pfem.model.model import Model
from pfem.studies.propagation.confirming import Confirmation
from pfem.studies.propagation.features import features_of
from pfem.studies.propagation.sampling import moments
from pfem.studies.propagation.statistics import Statistics, weighted_percentiles
from pfem.studies.propagation.strata import Proposal, notable

_KINKED = ("abs", "min", "max", "where", "and", "or", "not", "%", "atan2")
_POLYNOMIAL = ("+", "-", "*", "negate")
_REPLICATES = 8  # independent sets of points, whose scatter gives the error
_FIRST_POINTS = 1024  # in each, which give a probability of 1% to a few percent
_WORK_PER_RUN = 50_000  # draws times their cost in terms, for each run that `max_runs` allows: 1,000 take a second
_MOST_NUMBERS = 50_000_000  # draws times inputs and quantities, which are all kept
_INPUT_COST = 10  # of drawing an input, in terms of the expansion
_GOOD_ENOUGH = 0.01  # of a probability, or of any other formula's spread
_UNDEFINED = 1e-4  # so rare a failure of a formula is put down to the expansion's far tails, which no run has checked
_LEAST_STEP = 0.03  # of a quantity's spread: a smaller step would carry too few draws across a threshold to count
_RUNS_A_ROUND = 12  # of real solves where the answer is decided
_DEEP_RUNS = 4  # of those, for draws that are well inside a rare event
_MOST_ROUNDS = 8
_ROUNDS_FOR_MEANS = 3
_CONFIRMED = 0.03  # of a probability: a surrogate that moves it by less needs no further round
_RARE = 0.05  # a chance below which every draw on its side is doubted
_LEAST_IN_A_TAIL = 0.007  # of such a chance: a few replicates may agree more closely than that by luck
_FAR_TAIL = 1e-3  # a chance below which Sobol points err as much as independent draws, whatever replicates show
_MEAN_TO_STD = 1.25  # from the mean size of normal errors
_FOR_CONFIRMING = 4  # times the first points, which those solves are chosen among
_NEAR_LIMIT = (0.01, 0.03, 0.1, 0.3, 1.0)  # of a quantity's spread, tried in turn until enough draws are that near


def _formulas_with(case: Case, is_wanted: Callable[[Operation], bool]) -> list[str]:
    formulas = {name: spec.formula for name, spec in case.quantities.items() if spec.formula is not None}
    scope = Scope({**case.parameters, **formulas}, 0)
    found = []
    for name, formula in formulas.items():
        entries = [formula, *filter(None, map(scope.definition, scope.depends_on(formula)))]
        if any(isinstance(step, Call) and is_wanted(step.operation) for entry in entries for step in entry.steps):
            found.append(name)
    return found


def kinked_formulas(case: Case) -> list[str]:
    return _formulas_with(case, lambda operation: not isinstance(operation, str) or operation in _KINKED)


def nonpolynomial_formulas(case: Case) -> list[str]:
    return _formulas_with(case, lambda operation: operation not in _POLYNOMIAL)


def unseen_chance(values: ndarray) -> ndarray:
    """Return a standard error for outputs that never changed: what n draws miss may have a chance of 3 / n."""
    return (np.ptp(values, axis=0) == 0) * 3 / (Z95 * len(values))


@dataclass(frozen=True, eq=False)
class FormulaDraws:
    """Weighted draws of the inputs, and of the quantities that are no formulas."""

    model: Model
    inputs: Mapping[str, ndarray]
    solved: Mapping[str, ndarray]
    weights: ndarray  # they add up to one

    @cached_property
    def values(self) -> dict[str, ndarray]:
        return self._evaluate(self.solved)

    @cached_property
    def _given(self) -> dict[str, ndarray]:
        return self.model.case.joint.real(self.inputs)

    def _evaluate(self, solved: Mapping[str, ndarray]) -> dict[str, ndarray]:
        found = with_formulas(self.model.case, self.model.scope.with_values(self._given), solved)
        return {name: np.broadcast_to(values, len(self.weights)) for name, values in found.items()}

    def spread(self, name: str) -> float:
        values = self.solved[name]
        return float(np.sqrt(self.weights @ (values - self.weights @ values) ** 2))

    def near_limit(self, name: str) -> ndarray:
        """Mark the draws at which a small change in a quantity would turn a condition round."""
        is_near = np.zeros(len(self.weights), dtype=bool)
        for share in _NEAR_LIMIT:
            for used, sign in product(inputs_of(self.model.case, name), (-1, 1)):
                moved = self._evaluate({**self.solved, used: self.solved[used] + sign * share * self.spread(used)})
                is_near |= moved[name] + self.values[name] == 1
            if np.count_nonzero(is_near) >= 2 * _RUNS_A_ROUND:
                break
        return is_near

    def turned(self, name: str, rows: ndarray, misses: Mapping[str, ndarray]) -> ndarray:
        """Tell at which of some draws a condition turns round once its quantities have what they miss."""
        moved = {used: self.solved[used] + np.bincount(rows, miss, len(self.weights)) for used, miss in misses.items()}
        return np.asarray((self._evaluate({**self.solved, **moved})[name] + self.values[name])[rows] == 1)

    def shift(self, name: str, used: str, error: ndarray | float, spread: float) -> float:
        """Return how far a formula's mean moves if a quantity that it uses, with this spread, is off by `error`."""

        def moved_by(step: ndarray | float) -> float:
            up, down = (self._evaluate({**self.solved, used: self.solved[used] + s})[name] for s in (step, -step))
            is_finite = np.isfinite(up) & np.isfinite(down)
            return float(self.weights[is_finite] @ np.abs(up[is_finite] - down[is_finite]) / 2)

        size = float(np.sqrt(self.weights @ np.broadcast_to(error, len(self.weights)) ** 2))
        if not 0 < size < _LEAST_STEP * spread:
            return moved_by(error)
        enlargement = _LEAST_STEP * spread / size
        return moved_by(enlargement * error) / enlargement

    def shift_by_each(self, name: str, used: str, errors: ndarray) -> ndarray:
        """Return the shift that each of some errors would give, in proportion to that of a typical one."""
        typical = float(np.median(sizes := np.abs(errors)) or sizes.max())
        return sizes * self.shift(name, used, typical, self.spread(used)) / (typical or 1)

    def shifts(self, name: str, made_of: Mapping[str, Quantity]) -> dict[str, float]:
        """Return how far each numerical part of the bars of `made_of` moves the formula's mean."""
        found = dict[str, float]()
        for used in inputs_of(self.model.case, name):
            parts = made_of[used].parts
            for part in parts.keys() - {"inputs", "propagation"}:
                found[part] = found.get(part, 0) + self.shift(name, used, parts[part], parts["inputs"])
        return found


class Composition:
    """The formulas at many draws of the expansion of all the quantities."""

    def __init__(self, model: Model, expansion: Expansion, confirmation: Confirmation) -> None:
        self._model, self.expansion, case = model, expansion, model.case
        self._confirmation, self._is_corrected = confirmation, False
        self._rng = np.random.default_rng(case.propagation.seed)
        self._proposal = Proposal(case.joint.independent, notable(features_of(model, of_formulas=True)), reach=np.inf)
        self._rounds: dict[int, tuple[FormulaDraws, ndarray]] = {}
        self._mixed: dict[tuple[str, ...], FormulaDraws] = {}
        cost = len(expansion.terms) + _INPUT_COST * len(case.uncertain)
        kept = len(case.uncertain) + len(case.quantities)
        self._most_draws = min(_WORK_PER_RUN * case.propagation.max_runs / cost, _MOST_NUMBERS / kept)

    def _draws(self, points: int) -> tuple[FormulaDraws, ndarray]:
        """Return the draws, and the replicate that each belongs to."""
        if points not in self._rounds:
            case = self._model.case
            blocks = [self._proposal.draw(points, (case.propagation.seed, 2, number)) for number in range(_REPLICATES)]
            scores, weights = (np.concatenate(arrays) for arrays in zip(*blocks, strict=True))
            laws = case.joint.independent.items()
            inputs = {name: law.from_normal(z) for (name, law), z in zip(laws, scores.T, strict=True)}
            replicates = np.repeat(range(_REPLICATES), [len(block[1]) for block in blocks])
            self._rounds[points] = self._at(inputs, weights / _REPLICATES), replicates
        return self._rounds[points]

    def _at(self, inputs: Mapping[str, ndarray], weights: ndarray) -> FormulaDraws:
        values = self.expansion(**inputs) + (self._confirmation.correction(inputs) if self._is_corrected else 0)
        outputs = zip(self._model.case.quantities.items(), values.T, strict=True)
        return FormulaDraws(
            self._model, inputs, {name: row for (name, spec), row in outputs if not spec.formula}, weights
        )

    def _chosen(self, chances: ndarray, most: int) -> ndarray:
        count = min(most, int(np.count_nonzero(chances)))
        return (
            self._rng.choice(len(chances), count, replace=False, p=chances / chances.sum()) if count else np.arange(0)
        )

    def _solve_at(self, draws: FormulaDraws, rows: ndarray) -> ndarray:
        """Solve at some draws, and return how far off the surrogate was there (draws, quantities)."""
        inputs = {name: values[rows] for name, values in draws.inputs.items()}
        known = self._confirmation.correction(inputs) if self._is_corrected else 0
        return self._confirmation.solve(inputs) - known

    def unseen_spreads(self) -> ndarray:
        """Return the size of what each quantity's expansion lacks, where real solves have shown it to be wrong."""
        draws, confirmation = self._draws(_FIRST_POINTS)[0], self._confirmation
        for _ in range(_ROUNDS_FOR_MEANS):
            parts = draws.weights[:, None] * confirmation.excess(draws.inputs)
            matters = parts.sum(axis=0) > self.expansion.mean_error
            if not matters.any():
                break
            chances = (parts[:, matters] / parts[:, matters].sum(axis=0)).sum(axis=1)
            self._solve_at(draws, self._chosen(chances, _RUNS_A_ROUND))
        return np.sqrt(draws.weights @ confirmation.excess(draws.inputs) ** 2)

    def _confirmed_shift(self, name: str) -> float:
        """Solve where a condition is decided, correct the surrogate there, and return what it may still move."""
        names, used = list(self._model.case.quantities), inputs_of(self._model.case, name)
        if not self._is_corrected and self._confirmation.is_missed[[names.index(one) for one in used]].any():
            self._is_corrected, self._rounds = True, {}
        shifts, solved = [0.0], list[int]()
        for _ in range(_MOST_ROUNDS):
            draws = self._draws(_FIRST_POINTS * _FOR_CONFIRMING)[0]
            chance = float(draws.weights @ np.nan_to_num(draws.values[name]))
            size, is_near, chances = min(chance, 1 - chance), draws.near_limit(name), draws.weights.copy()
            # A polynomial that overshoots puts draws deep on the rare side that do not belong there.
            is_deep = (draws.values[name] == (chance < 0.5)) & (size < _RARE) & ~is_near
            chances[solved] = 0
            deep = self._chosen(chances * is_deep, _DEEP_RUNS)
            near = self._chosen(chances * is_near, _RUNS_A_ROUND - len(deep))
            if not len(rows := np.concatenate([near, deep])):
                break
            errors = self._solve_at(draws, rows)
            misses = {one: errors[:, names.index(one)] for one in used}
            # Only a miss at the limit moves that limit, and misses may be far smaller on either side of it.
            moves = sum(draws.shift_by_each(name, one, miss[: len(near) or None]) for one, miss in misses.items())
            shift = _MEAN_TO_STD * np.mean(np.minimum(moves, size or np.inf))
            turned = draws.turned(name, rows, misses)[len(near) :].sum() / max(len(deep), 1)
            shifts.append(max(shift, turned * (draws.weights @ is_deep)))
            solved.extend(rows)
            is_close = shifts[-1] <= _CONFIRMED * size
            if self._is_corrected or not is_close:
                self._is_corrected, self._rounds = True, {}
            if is_close and max(shifts[-2:]) <= 2 * _CONFIRMED * size:
                break
        return max(shifts[-2:])

    def statistics(self, name: str, made_of: Mapping[str, Quantity]) -> tuple[Statistics, dict[str, float]] | None:
        """Return a formula's statistics and the shift from each part of `made_of`, or None unless always finite."""
        points, is_probability = _FIRST_POINTS, is_condition(self._model.case, name)
        confirmed = self._confirmed_shift(name) if is_probability else 0.0
        while True:
            draws, replicates = self._draws(points)
            is_finite = np.isfinite(draws.values[name])
            if draws.weights @ ~is_finite > _UNDEFINED:
                return None
            values, weights = draws.values[name][is_finite, None], draws.weights[is_finite]
            mean, variance, error = moments(values, replicates[is_finite], weights, of_mean_alone=is_probability)
            error = np.hypot(error, unseen_chance(values))
            size = np.minimum(mean, 1 - mean) if is_probability else np.sqrt(variance)
            if error <= _GOOD_ENOUGH * size or 4 * len(replicates) > self._most_draws:
                break
            points *= 4
        if is_probability and size < _RARE:
            error = np.maximum(error, _LEAST_IN_A_TAIL * size)
        if is_probability and size < _FAR_TAIL:
            error = np.maximum(error, np.linalg.norm(weights[values[:, 0] == (mean < 0.5)]))
        percentiles, sobol = weighted_percentiles(values, weights), self._sobol(name, mean[0])
        found = Statistics(mean, variance, np.empty((0, 1)), error, percentiles, sobol, np.zeros(1))
        of_fit = 0.0 if self._is_corrected and confirmed else self._fit_shift(draws, name, made_of)
        return found, draws.shifts(name, made_of) | {"propagation": max(confirmed, of_fit)}

    def _fit_shift(self, draws: FormulaDraws, name: str, made_of: Mapping[str, Quantity]) -> float:
        """Return how far the expansion's misfit moves the mean. It is largest in the tails, where small chances lie."""
        names, growth, total = list(self._model.case.quantities), self.expansion.error_growth(**draws.inputs), 0.0
        for used in inputs_of(self._model.case, name):
            parts = made_of[used].parts
            error = np.hypot(parts["propagation"], self.expansion.error[names.index(used)] * growth)
            total += draws.shift(name, used, error, parts["inputs"])
        return total

    def _redrawn(self, names: tuple[str, ...]) -> FormulaDraws:
        """Return the first draws with these inputs drawn afresh."""
        draws, laws = self._draws(_FIRST_POINTS)[0], self._model.case.joint.independent
        rng = np.random.default_rng([self._model.case.propagation.seed, 5])
        fresh = {name: law.from_normal(rng.standard_normal(len(draws.weights))) for name, law in laws.items()}
        return self._at({**draws.inputs, **{name: fresh[name] for name in names}}, draws.weights)

    def _sobol(self, name: str, mean: float) -> dict[str, SobolIndices]:
        """Return total indices, from drawing each input afresh, and first ones, from binned means."""
        draws, joint = self._draws(_FIRST_POINTS)[0], self._model.case.joint
        values, weights = np.nan_to_num(draws.values[name] - mean, posinf=0, neginf=0), draws.weights
        variance, found = weights @ values**2 if np.ptp(values) else np.inf, {}

        def total_of(names: tuple[str, ...]) -> ndarray:
            if names not in self._mixed:
                self._mixed[names] = self._redrawn(names)
            others = np.nan_to_num(self._mixed[names].values[name] - mean, posinf=0, neginf=0)
            return np.clip([weights @ (values * (values - others)) / variance], 0, 1)

        for group in dict.fromkeys(tuple(joint.group(one)) for one in joint.laws):
            if len(group) > 1:
                first = 1 - total_of(tuple(one for one in joint.laws if one not in group))
            else:
                bins = np.array_split(np.argsort(draws.inputs[group[0]]), int(len(values) ** 0.5))
                first = sum((weights[part] @ values[part]) ** 2 / weights[part].sum() for part in bins) / variance
            found[joint.owner(group[0])] = SobolIndices(np.minimum(first, total_of(group)), total_of(group))
        return found
