"""Questions about a model whose answers are known for all values of its parameters: slopes, spreads and fits."""

import math
from itertools import product

import numpy as np
from scipy import stats
from scipy.optimize import brentq
from scipy.special import gamma, ndtr, ndtri
from truths import Posterior, Roughly, Spread, gauss, slope

BOUNDED, UNBOUNDED = ("uniform", "triangular"), ("normal", "lognormal", "gumbel", "weibull")
WAYS = ("value", "value", "slope", "spread", "fit")


def frozen(law):
    """Return SciPy's distribution for the table of an uncertain parameter."""
    kind = law["distribution"]
    if kind in BOUNDED:
        low, width = law["low"], law["high"] - law["low"]
        return stats.uniform(low, width) if kind == "uniform" else stats.triang((law["mode"] - low) / width, low, width)
    mean, std = law["mean"], law["std"]
    if kind == "normal":
        return stats.norm(mean, std)
    ratio = 1 + (std / mean) ** 2
    if kind == "lognormal":
        return stats.lognorm(math.sqrt(math.log(ratio)), scale=mean / math.sqrt(ratio))
    if kind == "gumbel":
        scale = std * math.sqrt(6) / math.pi
        return stats.gumbel_r(mean - np.euler_gamma * scale, scale)
    shape = brentq(lambda c: gamma(1 + 2 / c) / gamma(1 + 1 / c) ** 2 - ratio, 0.2, 1e4, xtol=1e-13)
    return stats.weibull_min(shape, scale=mean / gamma(1 + 1 / shape))


def draw_law(dice, value, reach, kinds=BOUNDED + UNBOUNDED):
    """Return a law that stays within `reach` of the value, but for a chance that no run meets."""
    kind = dice.pick(*kinds)
    if kind in UNBOUNDED:
        return {"distribution": kind, "mean": value, "std": reach / (30 if kind in ("gumbel", "weibull") else 9)}
    law = {"distribution": kind, "low": value - reach, "high": value + reach}
    return law | ({"mode": value + reach * dice.between(-0.8, 0.8)} if kind == "triangular" else {})


def at_scores(law, scores):
    """Return the values that have these normal scores, with all their digits in both tails."""
    return np.where(scores < 0, frozen(law).ppf(ndtr(scores)), frozen(law).isf(ndtr(-scores)))


def weighted_values(laws, correlation=0, count=36):
    """Return a quadrature over one or two laws, as the parameters of each node and the weights."""
    scores, weights = [], []
    for law in laws.values():
        kink = ndtri(frozen(law).cdf(law["mode"])) if "mode" in law else 0
        nodes, widths = np.hstack([gauss(-8, kink, count), gauss(kink, 8, count)])
        scores, weights = [*scores, nodes], [*weights, widths]
    covariance = np.array([[1, correlation], [correlation, 1]])[: len(laws), : len(laws)]
    density = stats.multivariate_normal(cov=covariance).pdf(list(product(*scores)))
    weights = density * np.prod(list(product(*weights)), axis=1)
    values = product(*(at_scores(law, nodes).tolist() for law, nodes in zip(laws.values(), scores, strict=True)))
    return [dict(zip(laws, one, strict=True)) for one in values], weights / weights.sum()


def moments(kind, rows, weights):
    """Return the mean and the standard deviation of each answer, as a `Spread` or a `Posterior`."""
    columns = {name: np.array([row[name] for row in rows]) for name in rows[0]}
    return {
        name: kind(weights @ column, math.sqrt(weights @ (column - weights @ column) ** 2))
        for name, column in columns.items()
    }


def spreads(answers, laws, correlation=0):
    nodes, weights = weighted_values(laws, correlation)
    return moments(Spread, [answers(**node) for node in nodes], weights)


def asked(dice, case, answers, reaches, ways=WAYS, slack=0, no_slope=None):
    """Draw a question, and return the case and its right answers.

    `answers` takes all the parameters that have a reach, which is how far each may move from its value. `slack` is the
    share by which they may be wrong, and only values and slopes can allow for it. `no_slope` names a parameter
    by which pfem gives no derivative.
    """
    way, values = dice.pick(*ways), {name: case["parameters"][name] for name in reaches}
    names = dice.rng.permutation([name for name in reaches if way != "slope" or name != no_slope])
    names = names[: dice.pick(1, 1, 2)].tolist()
    first = next(iter(case["quantities"]))

    def at(**changes):
        return answers(**values | changes)

    if way in ("value", "slope"):
        right = {name: Roughly(value, slack * abs(value)) for name, value in at().items()}
        for name in names if way == "slope" else ():
            found = slope(lambda other, name=name: at(**{name: other})[first], values[name], 1e-3 * reaches[name])
            right[f"d{first}/d{name}"] = Roughly(found.value, found.slack + 10 * slack * abs(found.value))
            case["quantities"][first]["sensitivity"] = names
        return case, right
    names = names[:1] if way == "fit" else names
    laws = {name: draw_law(dice, values[name], reaches[name] * dice.between(0.2, 1)) for name in names}
    case["parameters"] |= laws
    if way == "spread":
        correlation = dice.pick(0, dice.between(-0.8, 0.8)) * (len(names) - 1)
        case |= {"correlations": [[*names, correlation]]} if correlation else {}
        return case, lambda: spreads(at, laws, correlation)
    nodes, weights = weighted_values(laws, count=150)
    rows = [at(**node) for node in nodes]
    prior = moments(Spread, rows, weights)[first]
    noise = max(prior.std * dice.between(0.1, 0.6), 1e-4 * abs(prior.mean))
    reading = float(prior.mean + prior.std * dice.between(-1, 1))
    case["measurements"] = {"quantities": {first: {"value": reading, "std": float(noise)}}, "discrepancy": False}
    weights = weights * np.exp(-(((np.array([row[first] for row in rows]) - reading) / noise) ** 2) / 2)
    return case, moments(Posterior, rows, weights / weights.sum())
