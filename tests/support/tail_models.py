"""Families with uncertain inputs whose answer is decided far out: small probabilities, and extremes that move."""

import math

from dice import Slab
from scipy.optimize import brentq
from scipy.special import expit, ndtr, ndtri
from truths import Spread, integral


def _over_normal(function, stops=()):
    return integral(lambda z: function(z) * math.exp(-z * z / 2), -12, 12, [-3, 0, 3, *stops]) / math.sqrt(2 * math.pi)


def _lognormal(median, sigma):
    mean = median * math.exp(sigma**2 / 2)
    return {"distribution": "lognormal", "mean": mean, "std": mean * math.sqrt(math.expm1(sigma**2))}


def rare_exit_gradient(dice):
    """Two lognormal layers under a normal head. The ratio of the layers is lognormal, which leaves one integral."""
    slab, k, ratio = Slab(dice, (1,)), dice.decades(-6, 1), dice.decades(-0.5, 1)
    sigmas, scatter, chance = [dice.between(0.2, 0.9) for _ in "12"], dice.between(0.03, 0.15), dice.decades(-5.5, -1.5)
    head, sigma = dice.decades(0, 1.5), math.hypot(*sigmas)
    unit = 2 * head / slab.depth

    def share(z):
        return expit(sigma * z - math.log(ratio))

    def beyond(limit):
        return _over_normal(lambda z: ndtr((1 - limit / share(z)) / scatter))

    limit = brentq(lambda limit: beyond(limit) - chance, 1e-3, 3, xtol=1e-14)
    case = {
        "parameters": {
            "k1": _lognormal(k, sigmas[0]),
            "k2": _lognormal(k * ratio, sigmas[1]),
            "H": {"distribution": "normal", "mean": head, "std": scatter * head},
        },
        "mesh": slab.mesh,
        "equation": {"conductivity": f"where(x < {slab.depth / 2}, k1, k2)"},
        "boundaries": {"xmin": {"value": "H"}, "xmax": {"value": 0}},
        "quantities": {"exit": {"point": slab.at(1), "of": "-ux"}, "P": {"formula": f"exit > {limit * unit}"}},
    }
    mean, square = _over_normal(share), (1 + scatter**2) * _over_normal(lambda z: share(z) ** 2)
    return case, {"exit": Spread(unit * mean, unit * math.sqrt(square - mean**2)), "P": chance}


def rare_overheating(dice):
    """A heated wall whose peak is a quotient of lognormals, and so is lognormal itself."""
    slab, k, (base, span) = Slab(dice, (1, 1, 2)), dice.decades(-2, 2), dice.temperatures()
    sigmas, chance = [dice.between(0.1, 0.7) for _ in "12"], dice.decades(-6, -1.5)
    sigma = math.hypot(*sigmas)
    case = {
        "parameters": {"k": _lognormal(k, sigmas[0]), "q": _lognormal(8 * k * span / slab.depth**2, sigmas[1])},
        "mesh": slab.mesh,
        "equation": {"conductivity": "k", "source": "q"},
        "boundaries": {"xmin": {"value": base}, "xmax": {"value": base}},
        "quantities": {"T": {"max": "all"}, "P": {"formula": f"T > {base + span * math.exp(-sigma * ndtri(chance))}"}},
    }
    rise = _lognormal(span, sigma)
    return case, {"T": Spread(base + rise["mean"], rise["std"]), "P": chance}


def hottest_wall_changes(dice):
    """The hottest place moves to the other wall only if a sum of inputs is near its top, or far in its tail."""
    slab, count, (base, span) = Slab(dice, (1, 1, 2)), dice.pick(1, 2, 2, 3, 4), dice.temperatures()
    if dice.pick(True, False):
        # The sum of uniform inputs lies within d of its top with a chance of dⁿ / n!, for d up to 1.
        law, gap = {"distribution": "uniform", "low": 0, "high": 1}, dice.between(0.03, 0.2) * count
        level = count - gap

        def beyond(excess):
            return max(gap - excess, 0) ** count / math.factorial(count)
    else:
        law, gap = {"distribution": "normal", "mean": 0, "std": count**-0.5}, 1
        level = dice.between(1.5, 3.7)

        def beyond(excess):
            return ndtr(-level - excess)

    names, margin = [f"a{number}" for number in range(count)], gap * dice.between(0.05, 0.4)
    case = {
        "parameters": dict.fromkeys(names, law),
        "mesh": slab.mesh,
        "equation": {"conductivity": dice.decades(-2, 2)},
        "boundaries": {
            "xmin": {"value": base + span * level},
            "xmax": {"value": f"{base} + {span} * ({' + '.join(names)})"},
        },
        "quantities": {"T": {"max": "all"}, "P": {"formula": f"T > {base + span * (level + margin)}"}},
    }
    mean, square = integral(beyond, 0, 10, [gap]), integral(lambda excess: 2 * excess * beyond(excess), 0, 10, [gap])
    return case, {"T": Spread(base + span * (level + mean), span * math.sqrt(square - mean**2)), "P": beyond(margin)}


FAMILIES = [rare_exit_gradient, rare_overheating, hottest_wall_changes]
