"""The entry point: check the request, and choose the variables and the method."""

from collections.abc import Callable, Mapping, Sequence
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from pfem.chaos import _quadrature
from pfem.chaos._expansion import Expansion
from pfem.chaos._regression import fit_samples, regress
from pfem.chaos._runs import Evaluate, OutputGroup, Runs
from pfem.chaos._variable import MAX_DEGREE, ContinuousDistribution, Variable
from pfem.errors import InputError, suggest

METHODS = ("auto", "quadrature", "regression")
_GRID_INPUTS = 2  # with more, a tensor grid costs more runs than regression
_PILOT_SCORES = np.array([-2.5, -1.5, -0.6, 0.3, 1.1, 2.2])  # uneven, so that symmetry hides nothing


def expand(
    f: Callable[..., ArrayLike] | None,
    inputs: Mapping[str, ContinuousDistribution],
    *,
    method: str = "auto",
    order: int | None = None,
    nodes: int | None = None,
    max_runs: int = 1000,
    seed: int = 0,
    evaluate: Evaluate | None = None,
    watch: Sequence[OutputGroup] | None = None,
    confirm: Callable[[Expansion], bool] | None = None,
) -> Expansion:
    """Return the polynomial chaos expansion of `f(**inputs)`.

    Without `order` or `nodes`, runs are added until mean and std have settled to 0.1% of the spread.

    Args:
        f: Takes a number for each input, and returns a number or an array whose shape never changes.
        inputs: Independent, frozen, continuous `scipy.stats` distributions, by name.
        method: "quadrature", "regression", or "auto" to choose by the number of inputs.
        order: The total degree.
        nodes: The Gauss points for each input.
        max_runs: The most calls of `f`.
        seed: For the points of regression.
        evaluate: Takes a list of input dicts and returns their outputs in order, in place of a loop over `f`.
        watch: Groups of flat output indices that must each settle. By default each output is a group if there are up
            to 64, and else all are one.
        confirm: A further test, such as against other runs, that an expansion must pass to count as settled.

    Returns:
        An expansion whose statistics have the shape of what `f` returns.

    >>> from scipy import stats
    >>> found = expand(lambda a, b: [a + b, a * b], {"a": stats.norm(1, 3), "b": stats.norm(2, 4)})
    >>> found.mean.round(6).tolist(), found.std.round(6).tolist()
    ([3.0, 2.0], [5.0, 14.0])
    """
    _check(inputs, method, order, nodes, max_runs, seed)
    if evaluate is None:
        if not callable(f):
            raise InputError("f must be a function of the inputs, unless evaluate is given.")
        # Outputs are copied, since f may fill the same array each time.
        evaluate = lambda batch: [np.array(f(**point)) for point in batch]  # noqa: E731
    variables = [Variable(name, distribution) for name, distribution in inputs.items()]
    runs, count = Runs(evaluate, list(inputs), max_runs, watch, confirm), len(variables)
    if nodes is not None:
        return _quadrature.on_given_grid(variables, runs, nodes, order)
    if order is None:
        variables = _on_better_scales(variables, runs)
    wanted_nodes = 4 if order is None else min(order + 2, MAX_DEGREE + 1)
    grid_fits = _quadrature.grid_runs(count, wanted_nodes) <= runs.left
    if method == "regression" or (method == "auto" and not (count <= _GRID_INPUTS and grid_fits)):
        return regress(variables, runs, order, seed)
    if order is not None:
        return _quadrature.on_given_grid(variables, runs, wanted_nodes if grid_fits else order + 1, order)
    expansion = _quadrature.until_settled(variables, runs)
    if method == "auto" and not expansion.settled and runs.left >= runs.count:
        return regress(variables, runs, None, seed)
    return expansion


def fit(
    inputs: Mapping[str, ContinuousDistribution],
    points: ArrayLike,
    outputs: Sequence[ArrayLike] | np.ndarray,
    weights: ArrayLike = 1,
    watch: Sequence[OutputGroup] | None = None,
) -> Expansion:
    """Return the expansion of runs that are already made, by regression.

    Args:
        inputs: Independent, frozen, continuous `scipy.stats` distributions, by name.
        points: Draws (runs, inputs) of the inputs, in their order.
        outputs: What each run gave, as (runs, ...).
        weights: One for each run, where the points were drawn from another distribution.
        watch: Groups of flat output indices that choose the terms, as for `expand`.

    Returns:
        An expansion whose statistics have the shape of one run's output.

    >>> from scipy import stats
    >>> points = np.random.default_rng(0).normal(size=(30, 1))
    >>> float(fit({"a": stats.norm()}, points, points[:, 0] ** 2).variance.round(6))
    2.0
    """
    _check(inputs, "regression", None, None, 3, 0)
    draws = np.asarray(points, dtype=float)
    if draws.shape != (len(outputs), len(inputs)) or len(draws) < len(inputs) + 3:
        raise InputError(
            f"points has shape {draws.shape}. It needs a column for each of the {len(inputs)} inputs, a row for each "
            f"of the {len(outputs)} outputs, and at least {len(inputs) + 3} rows."
        )
    variables = [Variable(name, distribution) for name, distribution in inputs.items()]
    runs = Runs(lambda _: outputs, list(inputs), len(draws), watch)
    return fit_samples(variables, runs, draws, np.ones(len(draws)) * np.asarray(weights))


def _check(inputs: object, method: str, order: int | None, nodes: int | None, max_runs: int, seed: int) -> None:
    if not isinstance(inputs, Mapping) or not inputs:
        raise InputError("inputs must name at least one distribution, as in {'a': scipy.stats.norm(10, 2)}.")
    if method not in METHODS:
        raise InputError(f"There is no method '{method}'. {suggest(str(method), METHODS)}")
    ranges: list[tuple[str, Any, int, int]] = [
        ("order", 1 if order is None else order, 1, MAX_DEGREE),
        ("nodes", 2 if nodes is None else nodes, 2, MAX_DEGREE + 1),
        ("max_runs", max_runs, 3, 10**6),
        ("seed", seed, 0, 2**64),
    ]
    for name, value, low, high in ranges:
        if not (isinstance(value, Integral) and low <= int(value) <= high):
            raise InputError(f"{name} must be a whole number from {low} to {high}, not {value!r}.")
    if nodes is not None and method == "regression":
        raise InputError("nodes belongs to quadrature. Remove it, or change the method.")
    if nodes is not None and order is not None and nodes <= order:
        raise InputError(f"{nodes} nodes cannot resolve order {order}. Give at least {order + 1}.")


def _on_better_scales(variables: list[Variable], runs: Runs) -> list[Variable]:
    """Put an input on a logarithmic scale where a few runs along its axis are fitted better so, as 1/k is."""
    wide = [index for index, variable in enumerate(variables) if variable.spans_magnitudes]
    count = _PILOT_SCORES.size
    if not wide or 4 * count * len(wide) > runs.left:
        return variables
    points = np.tile([variable.at_score(np.zeros(())) for variable in variables], (len(wide), count, 1))
    for line, index in zip(points, wide, strict=True):
        line[:, index] = variables[index].at_score(_PILOT_SCORES)
    outputs, chosen = runs.at(points.reshape(-1, len(variables))), list(variables)
    for number, index in enumerate(wide):
        values = np.array(outputs[number * count : (number + 1) * count])
        values -= values[0].copy()
        linear = variables[index]
        logarithmic = Variable(linear.name, linear.distribution, logarithmic=True)
        misfits = []
        for variable in (linear, logarithmic):
            basis = np.linalg.qr(variable.polynomials(points[number, :, index], 3).T)[0]
            left = values - basis @ (basis.T @ values)
            shares = [np.linalg.norm(left[:, g]) / (np.linalg.norm(values[:, g]) or 1) for g in runs.groups]
            misfits.append(sum(shares))
        if misfits[1] + 1e-9 < 0.8 * misfits[0]:
            chosen[index] = logarithmic
    return chosen
