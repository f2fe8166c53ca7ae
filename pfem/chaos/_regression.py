"""Weighted least squares on scrambled Sobol points. Leave-one-out error picks the terms and the Tikhonov filter."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import comb
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.special import ndtr, ndtri

from pfem.chaos._expansion import Expansion
from pfem.chaos._runs import Runs
from pfem.chaos._terms import design_matrix, terms_up_to
from pfem.chaos._variable import MAX_DEGREE, REACH, Variable
from pfem.errors import InputError

_FILTERS = (0.0, 1e-10, 1e-8, 1e-6, 1e-5, 1e-4, 1e-3, 1e-2)  # Tikhonov parameters that are tried
_SKETCH_COLUMNS = 16  # random sums that stand for a group of outputs while terms are chosen
_MOST_TERMS = 1500  # with more, an SVD takes seconds
_MOST_SAMPLE_TERMS = 300  # a fit for Sobol indices alone needs fewer
_MOST_ENTRIES = 30_000_000  # of the design matrix


class _LeastSquares(NamedTuple):
    """A fit whose coefficients are V diag(f / σ) Uᵀ y, for the weighted design U diag(σ) Vᵀ and filter factors f."""

    score: float
    terms: np.ndarray
    U: np.ndarray
    filters: np.ndarray
    to_coefficients: np.ndarray
    leverage: np.ndarray
    # What the error at a point does to the coefficients can exceed that error, where terms are large beyond all points.
    amplification: np.ndarray

    def left_out(self, projected: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Return the error at each point of the fit that leaves it out, given Uᵀ values."""
        residual = values - self.U @ (self.filters[:, None] * projected)
        return residual / np.maximum(1 - self.leverage, 1e-12)[:, None]


@dataclass(frozen=True, eq=False)
class _Regression:
    fit: _LeastSquares
    root: np.ndarray  # of the weights of the last runs, which are those that are fitted
    runs: int
    method = "regression"

    @property
    def terms(self) -> np.ndarray:
        return self.fit.terms

    @property
    def weights(self) -> np.ndarray:
        return np.pad(self.root**2, (self.runs - len(self.root), 0))

    @property
    def mean_weights(self) -> np.ndarray:
        fitted = np.pad(self.root * (self.fit.U @ self.fit.to_coefficients[0]), (self.runs - len(self.root), 0))
        return fitted + (1 - fitted.sum()) * self.weights

    def apply(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        fit, root, values = self.fit, self.root, values[-len(self.root) :]
        centre = root**2 @ values
        values = root[:, None] * (values - centre)
        projected = fit.U.T @ values
        coefficients = fit.to_coefficients @ projected
        coefficients[0] += centre
        squares = fit.left_out(projected, values) ** 2
        # The mean is linear in the runs, so the jackknife gives its error from these weights.
        influence = fit.U @ fit.to_coefficients[0]
        error, mean_error = np.sqrt(fit.amplification @ squares), np.sqrt(influence**2 @ squares)
        variance = np.maximum((values**2).sum(axis=0), np.finfo(float).tiny)
        # What the filter takes away is in step with the fit, so it shows in the spread to first order.
        lost = error**2 / 2 + (fit.filters * (1 - fit.filters)) @ projected**2
        std_error = np.hypot(_std_error(fit, coefficients, squares), lost / np.sqrt(variance))
        return coefficients, np.array([error, mean_error, std_error])


def _std_error(fit: _LeastSquares, coefficients: np.ndarray, squares: np.ndarray) -> np.ndarray:
    """Return the jackknife error of the standard deviation, from the squared leave-one-out errors (runs, outputs).

    The runs' influences on it have a norm of 1 where they cover the variance. A larger norm says that much of it lies
    in a tail beyond them. The fit is then an extrapolation, whose errors add up and do not average out.
    """
    directions = coefficients[1:] / np.maximum(np.linalg.norm(coefficients[1:], axis=0), np.finfo(float).tiny)
    influences = fit.U @ (fit.to_coefficients[1:].T @ directions)
    shifts = np.abs(influences) * np.sqrt(squares)
    independent, aligned = np.linalg.norm(shifts, axis=0), shifts.sum(axis=0)
    extrapolated = (1 - 1 / np.maximum(np.linalg.norm(influences, axis=0), 1)) ** 2
    return independent + extrapolated * (aligned - independent)


def regress(variables: Sequence[Variable], runs: Runs, order: int | None, seed: int) -> Expansion:
    inputs = len(variables)
    least = comb(inputs + (1 if order is None else order), inputs)
    if least + 2 > runs.left:
        raise InputError(
            f"Regression on {inputs} inputs needs at least {least + 2} runs at this order, and max_runs leaves "
            f"{runs.left}. Raise max_runs, or lower the order."
        )
    points, weights = _design(variables, runs.left if order is None else min(runs.left, max(4 * least, 32)), seed)
    outputs: list[np.ndarray] = []
    costs = np.ones(inputs)
    for count in _batch_ends(4 * least if order is None else len(points), len(points)):
        outputs += runs.at(points[len(outputs) : count])
        selection = _Selection(variables, points[:count], weights[:count], outputs, runs.groups)
        if order is None:
            fit = selection.best(costs)
            costs = selection.costs(fit)
        else:
            fit = selection.fit(terms_up_to(order, costs, least))
        expansion = runs.expansion(variables, _Regression(fit, selection.root, runs.count))
        if expansion.settled:
            break
    return expansion


def fit_samples(variables: Sequence[Variable], runs: Runs, points: np.ndarray, weights: np.ndarray) -> Expansion:
    """Fit an expansion to draws of the inputs that have been run already."""
    selection = _Selection(variables, points, weights, runs.at(points), runs.groups)
    costs = np.ones(len(variables))
    linear = selection.fit(terms_up_to(1, costs, len(variables) + 1))
    fit = selection.best(selection.costs(linear), _MOST_SAMPLE_TERMS)
    return runs.expansion(variables, _Regression(fit, selection.root, runs.count))


def _batch_ends(first: int, last: int) -> Iterator[int]:
    """Yield powers of two, at which Sobol points are balanced, and for dear batches the sizes halfway between."""
    count = max(32, 1 << (first - 1).bit_length())
    while count < last:
        yield count
        if count >= 128 and 1.5 * count < last:
            yield 3 * count // 2
        count *= 2
    yield last


def _design(variables: Sequence[Variable], count: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Return points and weights, spread wider than the inputs, since polynomials go wrong at the edges."""
    from scipy.stats import qmc

    widening = np.sqrt(1 + 2 / len(variables))
    tail = ndtr(-REACH / widening)
    uniform = qmc.Sobol(len(variables), rng=seed).random_base2((count - 1).bit_length())[:count]
    scores = widening * ndtri(tail + (1 - 2 * tail) * uniform)
    points = np.column_stack([variable.at_score(column) for variable, column in zip(variables, scores.T, strict=True)])
    return points, np.exp(-(1 - widening**-2) * (scores**2).sum(axis=1) / 2)


class _Selection:
    """A comparison of sets of terms on a few random combinations of each watched group, however many outputs it has."""

    def __init__(
        self,
        variables: Sequence[Variable],
        points: np.ndarray,
        weights: np.ndarray,
        outputs: list[np.ndarray],
        groups: list[np.ndarray],
    ) -> None:
        self._variables, self._points, self.root = variables, points, np.sqrt(weights / weights.sum())
        rng, sketches = np.random.default_rng(0), []
        for group in groups:
            columns = np.arange(group.size) % _SKETCH_COLUMNS
            mix = sp.csr_array((rng.choice([-1.0, 1.0], group.size), (columns, np.arange(group.size))))
            values = np.array([mix @ output[group] for output in outputs])
            values = self.root[:, None] * (values - values[0] - self.root**2 @ (values - values[0]))
            sketches.append(values / (np.linalg.norm(values) or 1))
        self._values = np.hstack(sketches)
        self._starts = np.cumsum([0, *(sketch.shape[1] for sketch in sketches[:-1])])

    def fit(self, terms: np.ndarray | None) -> _LeastSquares:
        assert terms is not None
        design = self.root[:, None] * design_matrix(self._variables, terms, self._points)
        U, sigma, Vt = np.linalg.svd(design, full_matrices=False)
        sigma = np.maximum(sigma, 1e-14 * sigma[0])
        projected, U_squared, trials = U.T @ self._values, U**2, []
        for epsilon in _FILTERS:
            # What the points determine well has σ near 1. Damping that too would shrink the spread.
            filters = np.minimum((1 + epsilon) * sigma**2 / (sigma**2 + epsilon), 1)
            leverage = U_squared @ filters
            amplification = np.maximum(1, 1 - leverage + U_squared @ (filters / sigma) ** 2)
            trial = _LeastSquares(0, terms, U, filters, Vt.T, leverage, amplification)
            squares = np.add.reduceat(amplification @ trial.left_out(projected, self._values) ** 2, self._starts)
            # A low power keeps a group that is all noise from outvoting the rest.
            trials.append(trial._replace(score=float((squares**0.25).sum())))
        best = min(trials, key=lambda trial: trial.score)
        return best._replace(to_coefficients=Vt.T * (best.filters / sigma))

    def best(self, costs: np.ndarray, most: int = _MOST_TERMS) -> _LeastSquares:
        """Raise the order while that helps, in two families: all interactions, and only low ones."""
        most = min(most, _MOST_ENTRIES // len(self._points))
        limit = min(max(int(0.6 * len(self._points)), len(costs) + 1), max(most, len(costs) + 1))
        best = self.fit(terms_up_to(1, costs, limit))
        for power in (1, 0.6) if len(costs) > 1 else (1,):
            size, lowest, misses = len(costs) + 1, np.inf, 0
            for order in np.arange(2, MAX_DEGREE + 0.1, 0.5):
                terms = terms_up_to(order, costs, limit, power)
                if terms is None or misses == 3:
                    break
                if len(terms) >= 1.25 * size:
                    fit, size = self.fit(terms), len(terms)
                    lowest, misses = min(lowest, fit.score), 0 if fit.score < lowest else misses + 1
                    # More terms must earn their place, or the choice itself would fit the noise.
                    best = fit if fit.score + 1e-6 < 0.98 * best.score else best
        return best

    def costs(self, fit: _LeastSquares) -> np.ndarray:
        """Return the price of a degree in each input: higher for those that matter little to every group."""
        squares = np.add.reduceat((fit.to_coefficients @ (fit.U.T @ self._values)) ** 2, self._starts, axis=1)
        shares = ((fit.terms > 0).T @ squares).max(axis=1) + 1e-12
        return 1 + np.log(shares.max() / shares) / 8
