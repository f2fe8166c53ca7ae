"""Families whose dimensions are differentiated, uncertain, fitted or designed, and inputs as engineers know them."""

import math

import numpy as np
from dice import Slab
from questions import asked, at_scores, draw_law, frozen, spreads
from scipy.optimize import brentq
from scipy.special import ellipk, ndtri
from surface_models import ball, root
from truths import AtDesign, Roughly, Spread, gauss, integral

MOVING = ("slope", "slope", "spread", "spread", "fit")
ODD = np.arange(1, 400, 2)


def lognormal(median, sigma):
    mean = median * math.exp(sigma**2 / 2)
    return {"distribution": "lognormal", "mean": mean, "std": mean * math.sqrt(math.expm1(sigma**2))}


def spread_of(law):
    return Spread(frozen(law).mean(), frozen(law).std())


def moving_layer(dice):
    """A wall with a layer, as a block, a region or an expression. The wall, the layer and a probe all move."""
    slab, k, form = Slab(dice), dice.decades(-2, 2), dice.pick("block", "region", "expression")
    depth, inner, h = slab.depth, k * dice.decades(-2.5, 1.5), k / slab.depth * dice.decades(-0.5, 1.5)
    thickness, across = depth * dice.decades(-2.5, -0.7), slab.sides[1:]
    case = {
        "parameters": {"L": depth, "a": depth * dice.between(0.25, 0.4), "d": thickness, "p": 0.1 * depth},
        "mesh": slab.mesh | {"box": [[0, "L"], *across]},
        "equation": {"conductivity": k},
        "boundaries": {"warm": {"where": "x == 0", "value": 1}, "cold": {"where": "x == L", "h": h, "ambient": 0}},
        "quantities": {"probe": {"point": ["L - p", *slab.at(0)[1:]]}, "flow": {"inflow": "warm"}},
    }
    condition = dice.pick("a < x < a + d", "abs(x - a - d / 2) < d / 2")
    if form == "block":
        spans = {"wall": [0, "L"], "layer": ["a", "a + d"]}
        case["mesh"] = {"blocks": [{"region": name, "box": [span, *across]} for name, span in spans.items()]}
        case["mesh"] |= {"size": depth * dice.between(0.4, 1), "cell_type": slab.mesh["cell_type"]}
        case["regions"] = {"layer": {"conductivity": inner}}
    elif form == "region":
        case["regions"] = {"layer": {"where": condition, "conductivity": inner}}
    else:
        case["equation"]["conductivity"] = f"where({condition}, {inner}, {k})"
    source = case["equation"]["source"] = dice.pick(0, k / depth**2 * dice.between(1, 5))

    def answers(L, a, d, p):
        def weighted(power, x):
            return (x**power / k + ((a + d) ** power - a**power) * (1 / inner - 1 / k)) / power

        flux = (1 - source * (weighted(2, L) + L / h)) / (weighted(1, L) + 1 / h)
        return {"probe": 1 - flux * weighted(1, L - p) - source * weighted(2, L - p), "flow": flux * slab.area}

    reaches = {"L": 0.1 * depth, "a": 0.1 * depth, "d": 0.45 * thickness, "p": 0.05 * depth}
    return asked(dice, case, answers, reaches, MOVING)


def eccentric_core(dice):
    """A round core in a round sheath, off its centre."""
    outer, k = dice.decades(-3, 1), dice.decades(-2, 2)
    r, offset = outer * dice.between(0.08, 0.3), outer * dice.between(0.1, 0.35)
    case = {
        "parameters": {"R": outer, "r": r, "e": offset},
        "mesh": {"blocks": [ball("R", region="gap"), ball("r", ["e", 0], boundary="core")]},
        "equation": {"conductivity": k},
        "boundaries": {"core": {"value": 1}, "rest": {"value": 0}},
        "quantities": {"C": {"inflow": "core"}},
    }
    case["mesh"]["size"] = outer * dice.between(0.2, 0.7)

    def answers(R, r, e):
        return {"C": 2 * math.pi * k / math.acosh((R**2 + r**2 - e**2) / (2 * R * r))}

    return asked(dice, case, answers, {"R": 0.08 * outer, "r": 0.4 * r, "e": 0.18 * outer}, MOVING)


def driven_pile(dice):
    """The flow under a sheet pile, whose singular tip moves. The layer is so long that its ends change nothing."""
    layer, k = dice.decades(-1, 2), dice.decades(-6, 0)
    blocks = [{"region": "soil", "box": [[-9 * layer, 9 * layer], ["-T", 0]]}]
    case = {
        "parameters": {"T": layer, "s": layer * dice.between(0.3, 0.6)},
        "mesh": {"blocks": [*blocks, {"boundary": "pile", "line": [[0, 0], [0, "-s"]]}]},
        "equation": {"conductivity": k},
        "boundaries": {
            "up": {"where": "y == 0 and x < 0", "value": 1},
            "down": {"where": "y == 0 and x > 0", "value": 0},
        },
        "quantities": {"flow": {"inflow": "up"}},
    }
    case["mesh"]["size"] = layer * dice.between(0.5, 2)

    def answers(T, s):
        m = math.sin(math.pi * s / (2 * T)) ** 2
        return {"flow": k * ellipk(1 - m) / (2 * ellipk(m))}

    return asked(dice, case, answers, {"T": 0.1 * layer, "s": 0.2 * layer}, MOVING)


def torsion(w, h):
    """Return the integral of u over a rectangle with a unit source and cold walls."""
    waves = np.arange(1, 4000, 2)
    return w**3 * h / 12 * (1 - 192 * w / (math.pi**5 * h) * (np.tanh(waves * math.pi * h / (2 * w)) / waves**5).sum())


def heated_bar(dice):
    """A heated rectangle of any sides, or a prism of it, with a probe that stays or that moves along."""
    dim, width, k = dice.pick(2, 2, 2, 3), dice.decades(-2, 2), dice.decades(-2, 2)
    height, is_fixed, source = width * dice.decades(-0.5, 0.5), dice.pick(True, False), k / width**2
    mesh, along = dice.box([[0, "w"], [0, "h"], [0, width]][:dim]), dice.between(0.2, 0.7)
    probe = [along * width, 0.4 * height] if is_fixed else [f"{along} * w", "0.4 * h"]
    quantities = [("total", {"integral": "all"}), ("probe", {"point": [*probe, 0][:dim]}), ("peak", {"max": "all"})]
    case = {
        "parameters": {"w": width, "h": height},
        "mesh": mesh,
        "equation": {"conductivity": k, "source": source},
        "boundaries": {name: {"value": 0} for name in ("xmin", "xmax", "ymin", "ymax")},
        "quantities": dict(quantities[index] for index in dice.rng.permutation(3)),
    }

    def answers(w, h):
        def u(x, y):
            waves = ODD * math.pi / w
            ends = (np.exp(-waves * y) + np.exp(waves * (y - h))) / (1 + np.exp(-waves * h))
            return (x * (w - x) / 2 - 4 / w * (ends * np.sin(waves * x) / waves**3).sum()) / width**2

        total = torsion(w, h) / width ** (4 - dim)
        return {"total": total, "probe": u(*(probe if is_fixed else (along * w, 0.4 * h))), "peak": u(w / 2, h / 2)}

    return asked(dice, case, answers, {"w": 0.2 * width, "h": 0.2 * height}, MOVING)


def moving_source(dice):
    """A point source in a disc with a cold rim has one image. The source and the probe both move."""
    outer, k = dice.decades(-2, 2), dice.decades(-2, 2)
    case = {
        "parameters": {"a": outer * dice.between(0.2, 0.6), "b": outer * dice.between(0.2, 0.5)},
        "mesh": {"blocks": [ball(outer, region="disc")], "size": outer * dice.between(0.15, 0.5)},
        "equation": {"conductivity": k},
        "boundaries": {"rest": {"value": 0}},
        "sources": {"well": {"point": ["a", 0], "rate": k}},
        "quantities": {"probe": {"point": [-0.4 * outer, "b"]}, "total": {"integral": "all"}},
    }

    def answers(a, b):
        z = complex(-0.4 * outer, b)
        probe = math.log(abs(outer**2 - a * z) / (outer * abs(z - a))) / (2 * math.pi)
        return {"probe": probe, "total": (outer**2 - a**2) / 4}

    return asked(dice, case, answers, {"a": 0.2 * outer, "b": 0.2 * outer}, MOVING)


def sunken_heater(dice):
    """A round heater of another material, which a curved `where` places in a disc or a ball."""
    is_ball, outer, k = dice.pick(True, False), dice.decades(-2, 2), dice.decades(-2, 2)
    inner, dim, source = k * dice.decades(-1, 1.5), 2 + is_ball, k / outer**2
    case = {
        "parameters": {"r": outer * dice.between(0.2, 0.6), "R": outer},
        "mesh": {"blocks": [ball("R", region="body")], "axisymmetric": is_ball, "size": outer * dice.between(0.2, 0.5)},
        "equation": {"conductivity": k},
        "regions": {"heater": {"where": "hypot(x, y) < r", "conductivity": inner, "source": source}},
        "boundaries": {"rest": {"value": 0}},
        "quantities": {"centre": {"point": [0, 0]}, "flow": {"inflow": "all"}},
    }

    def answers(r, R):
        centre = source * r**2 / dim * (1 / (2 * inner) + (1 - r / R if is_ball else math.log(R / r)) / k)
        return {"centre": centre, "flow": -source * math.pi * r**dim * (4 / 3 if is_ball else 1)}

    return asked(dice, case, answers, {"r": 0.12 * outer, "R": 0.1 * outer}, MOVING)


def warmed(fourier):
    """Return u at the back of a slab whose face was raised from 0 to 1, and the mean of u."""
    waves = ODD * math.pi / 2
    terms = 2 * np.exp(-(waves**2) * fourier) / waves
    return 1 - terms @ np.sin(waves), 1 - terms @ (1 / waves)


def warming_slab(dice):
    """A slab of any thickness warms through."""
    slab, k, capacity = Slab(dice, (1, 1, 2)), dice.decades(-1, 2), dice.decades(3, 6)
    end = capacity * slab.depth**2 / k * dice.decades(-0.9, 0)
    case = {
        "parameters": {"L": slab.depth, "k": k},
        "mesh": slab.mesh | {"box": [[0, "L"], *slab.sides[1:]]},
        "equation": {"conductivity": "k", "capacity": capacity},
        "boundaries": {"xmin": {"value": 1}},
        "time": {"end": end, "initial": 0},
        "quantities": {"back": {"average": "xmax"}, "mean": {"average": "all"}},
    }

    def answers(L, k):
        return dict(zip(("back", "mean"), warmed(k * end / (capacity * L**2)), strict=True))

    return asked(dice, case, answers, {"L": 0.25 * slab.depth, "k": 0.3 * k}, MOVING)


def related_inputs(dice):
    """A wall behind a film, with two wide inputs of any laws that go together or against each other."""
    slab, k, correlation = Slab(dice, (1, 1, 2)), dice.decades(-2, 2), dice.pick(0, *[dice.between(-0.9, 0.9)] * 3)
    laws, values = {}, {"k": k, "h": k / slab.depth * dice.decades(-1, 1)}
    for name, value in values.items():
        laws[name] = draw_law(dice, value, 0.8 * value, ("uniform", "triangular", "lognormal", "gumbel", "weibull"))
        if "std" in laws[name]:
            laws[name]["std"] = value * dice.between(0.1, 0.25)
    case = {
        "parameters": laws,
        "mesh": slab.mesh,
        "equation": {"conductivity": "k"},
        "boundaries": {"xmin": {"value": 1}, "xmax": {"h": "h", "ambient": 0}},
        "quantities": {"flow": {"inflow": "xmin"}, "face": {"average": "xmax"}},
    } | ({"correlations": [["k", "h", correlation]]} if correlation else {})

    def answers(k, h):
        return {"flow": slab.area / (slab.depth / k + 1 / h), "face": 1 / (1 + h * slab.depth / k)}

    return case, lambda: spreads(answers, laws, correlation)


def designed(dice, case, best, ranges, answers, **aims):
    """Add a design whose answer is `best`, from any start and perhaps with a tolerance."""
    case["parameters"] = case.get("parameters", {}) | {name: dice.between(*ends) for name, ends in ranges.items()}
    case["design"] = {"vary": ranges, **aims}
    if share := dice.pick(0, 0.02, 0.003):
        case["design"]["tolerance"] = {name: share * value for name, value in best.items()}
    right = {name: Roughly(value, 1e-9 * value) for name, value in best.items()}
    for name in case["quantities"]:
        right[name] = AtDesign(lambda found, name=name: answers(**{one: found[one] for one in best})[name])
    return case, right


def radius_of_lagging(dice):
    """The lagging of a pipe or a ball that loses most, that just meets a limit, or that is cheapest in all."""
    is_ball, bore, k = dice.pick(True, False), dice.decades(-3, 0), dice.decades(-2, 0)
    critical, aim = bore * dice.between(1.6, 3.5), dice.pick("most", "equal", "least", "cost")
    h, best = (1 + is_ball) * k / critical, critical * (1 if aim == "most" else dice.between(1.6, 3))
    case = {
        "mesh": {"blocks": [ball("r", region="lagging"), ball(bore, boundary="pipe")], "axisymmetric": is_ball},
        "equation": {"conductivity": k},
        "boundaries": {"pipe": {"value": 80}, "rest": {"h": h, "ambient": 20}},
        "quantities": {"loss": {"inflow": "pipe"}},
    }

    def loss(r):
        lagging = (1 / bore - 1 / r) / 2 if is_ball else np.log(r / bore)
        return 120 * math.pi / (lagging / k + 1 / (h * r * (2 * r if is_ball else 1)))

    price = -loss(complex(best, 1e-20)).imag / 1e-20 / (2 * best)
    aims = {
        "most": {"maximise": "loss"},
        "equal": {"require": [f"loss == {loss(best)}"]},
        "least": {"minimise": "r", "require": [f"loss <= {loss(best)}"]},
        "cost": {"minimise": f"loss + {price} * r^2"},
    }
    low = {"most": 1.2 * bore, "cost": 0.85 * best}.get(aim, 1.2 * critical)
    ranges = {"r": [low, best * dice.between(1.3, 2.5)]}
    return designed(dice, case, {"r": best}, ranges, lambda r: {"loss": loss(r)}, **aims[aim])


def best_fin(dice):
    """The fin that sheds most for its metal has a thickness and a length that make m L equal to 1.419."""
    k, h, thickness = dice.decades(1, 2.6), dice.decades(0.7, 2), dice.decades(-3.5, -2.5)
    reach = root(lambda s: math.sinh(2 * s) - 6 * s, 1, 2)
    length = reach / math.sqrt(2 * h / (k * thickness))
    case = {
        "mesh": dice.box([[0, "L"]]),
        "equation": {"conductivity": f"{k} * d", "reaction": 2 * h},
        "boundaries": {"xmin": {"value": 1}},
        "quantities": {"flow": {"inflow": "xmin"}, "metal": {"formula": "L * d"}},
    }

    def answers(L, d):
        return {"flow": math.sqrt(2 * h * k * d) * math.tanh(L * math.sqrt(2 * h / (k * d))), "metal": L * d}

    best = {"L": length, "d": thickness}
    ranges = {name: [value * dice.between(0.2, 0.7), value * dice.between(1.5, 4)] for name, value in best.items()}
    aims = dice.pick(
        {"maximise": "flow", "require": [f"metal <= {length * thickness}"]},
        {"minimise": "metal", "require": [f"flow >= {answers(**best)['flow']}"]},
    )
    return designed(dice, case, best, ranges, answers, **aims)


def stiffest_section(dice):
    """The least rectangle with a given stiffness in torsion is a square, unless its height is limited."""
    side, share = dice.decades(-2, 1), dice.pick(dice.between(0.6, 0.9), dice.between(1.3, 3))
    stiffness, height = torsion(side, side), side * min(share, 1)
    case = {
        "mesh": dice.box([[0, "w"], [0, "h"]]),
        "equation": {"conductivity": 1, "source": 1},
        "boundaries": {"rest": {"value": 0}},
        "quantities": {"J": {"integral": "all"}},
    }
    best = {"w": root(lambda w: torsion(w, height) - stiffness, side / 2, 5 * side), "h": height}
    ranges = {"w": [0.4 * side, 2 * best["w"]], "h": [0.4 * side, share * side]}
    aims = {"minimise": "w * h", "require": [f"J >= {stiffness}"]}
    return designed(dice, case, best, ranges, lambda w, h: {"J": torsion(w, h)}, **aims)


def fire_wall(dice):
    """The thinnest wall whose back stays cool for a given time."""
    slab, k, capacity = Slab(dice, (1, 1, 2)), dice.decades(-1, 1), dice.decades(5, 6.5)
    end = capacity * slab.depth**2 / k * dice.decades(-0.9, -0.2)
    case = {
        "mesh": slab.mesh | {"box": [[0, "L"], *slab.sides[1:]]},
        "equation": {"conductivity": k, "capacity": capacity},
        "boundaries": {"xmin": {"value": 1}},
        "time": {"end": end, "initial": 0},
        "quantities": {"back": {"average": "xmax"} | dice.pick({}, {"over_time": "max"})},
    }

    def answers(L):
        return {"back": warmed(k * end / (capacity * L**2))[0]}

    ranges = {"L": [slab.depth * dice.between(0.4, 0.8), slab.depth * dice.between(1.2, 2)]}
    aims = {"minimise": "L", "require": [f"back <= {answers(slab.depth)['back']}"]}
    return designed(dice, case, {"L": slab.depth}, ranges, answers, **aims)


def reliable_wall(dice):
    """The thinnest wall that meets a limit on average, or that fails only with a given chance."""
    depth, k, chance = dice.decades(-2, 0), dice.decades(-2, 1), dice.decades(-4, -1)
    law = {"distribution": dice.pick("lognormal", "gumbel"), "mean": k, "std": k * dice.between(0.05, 0.2)}
    limit, is_mean = frozen(law).isf(chance) / depth, dice.pick(True, False, False)
    case = {
        "parameters": {"k": law},
        "mesh": dice.box([[0, "d"]]),
        "equation": {"conductivity": "k"},
        "boundaries": {"xmin": {"value": 1}, "xmax": {"value": 0}},
        "quantities": {"U": {"inflow": "xmin"}} | ({} if is_mean else {"fails": {"formula": f"U > {limit}"}}),
    }

    def answers(d):
        return {"U": Spread(k / d, law["std"] / d), "fails": frozen(law).sf(limit * d)}

    ranges = {"d": [depth * dice.between(0.3, 0.8), depth * dice.between(1.2, 3)]}
    require = [f"U <= {k / depth}" if is_mean else f"fails <= {chance}"]
    return designed(dice, case, {"d": depth}, ranges, answers, minimise="d", require=require)


def rare_thin_wall(dice):
    """A heated wall of uncertain thickness. Its peak is a product of correlated lognormals."""
    slab, k, chance = Slab(dice, (1, 1, 2)), dice.decades(-2, 2), dice.decades(-7, -3)
    thick, loose, correlation = dice.between(0.02, 0.12), dice.between(0.05, 0.5), dice.pick(0, dice.between(-0.7, 0.7))
    sigma = math.sqrt(4 * thick**2 + loose**2 - 4 * correlation * thick * loose)
    case = {
        "parameters": {"L": lognormal(slab.depth, thick), "k": lognormal(k, loose)},
        "mesh": slab.mesh | {"box": [[0, "L"], *slab.sides[1:]]},
        "equation": {"conductivity": "k", "source": 2 * k / slab.depth**2},
        "boundaries": {"xmin": {"value": 0}},
        "quantities": {"T": {"average": "xmax"}, "P": {"formula": f"T > {math.exp(-sigma * ndtri(chance))}"}},
    } | ({"correlations": [["L", "k", correlation]]} if correlation else {})
    return case, {"T": spread_of(lognormal(1, sigma)), "P": chance}


def rare_in_several_ways(dice):
    """A wall fails if either face is too warm, or one is too cold. Each face has a law of its own."""
    slab, chances = Slab(dice, (1, 1, 2)), dice.decades(-7, -3) * dice.rng.uniform(0.2, 1, 3)
    laws = {
        name: {"distribution": dice.pick("normal", "lognormal", "gumbel", "weibull"), "mean": 20, "std": std}
        for name, std in (("a", dice.between(1, 4)), ("b", dice.between(1, 4)))
    }
    high, other, low = (
        frozen(laws["a"]).isf(chances[0]),
        frozen(laws["b"]).isf(chances[1]),
        frozen(laws["a"]).ppf(chances[2]),
    )
    is_cold = dice.pick(True, False)
    case = {
        "parameters": laws,
        "mesh": slab.mesh,
        "equation": {"conductivity": dice.decades(-2, 2)},
        "boundaries": {"xmin": {"value": "a"}, "xmax": {"value": "b"}},
        "quantities": {
            "left": {"average": "xmin"},
            "right": {"average": "xmax"},
            "P": {"formula": f"left > {high} or right > {other}" + f" or left < {low}" * is_cold},
        },
    }
    first = chances[0] + is_cold * chances[2]
    return case, {"left": spread_of(laws["a"]), "right": spread_of(laws["b"]), "P": first + (1 - first) * chances[1]}


def rare_flood(dice):
    """A head of any law acts on a lognormal seal, whose thickness a `where` sets."""
    slab, chance, sigma = Slab(dice, (1, 1, 2)), dice.decades(-7, -3), dice.between(0.1, 0.3)
    head = {"distribution": dice.pick("gumbel", "weibull", "lognormal"), "mean": 5, "std": dice.between(0.3, 1.5)}
    seal, tightness = lognormal(0.1 * slab.depth, sigma), dice.decades(-2, -0.5)
    case = {
        "parameters": {"H": head, "d": seal},
        "mesh": slab.mesh,
        "equation": {"conductivity": f"where(x < d, {tightness}, 1)"},
        "boundaries": {"xmin": {"value": "H"}, "xmax": {"value": 0}},
    }

    def flow(H, d):
        return H * slab.area / (slab.depth - d + d / tightness)

    scores, weights = gauss(-9, 9, 400)
    unit, weights = flow(1, at_scores(seal, scores)), weights * np.exp(-(scores**2) / 2) / math.sqrt(2 * math.pi)
    law = frozen(head)
    limit = brentq(lambda limit: weights @ law.sf(limit / unit) - chance, unit.min(), 100 * unit.max(), xtol=1e-20)
    case["quantities"] = {"flow": {"inflow": "xmin"}, "P": {"formula": f"flow > {limit}"}}
    mean, square = 5 * weights @ unit, (25 + head["std"] ** 2) * weights @ unit**2
    return case, {"flow": Spread(mean, math.sqrt(square - mean**2)), "P": chance}


def rare_under_a_field(dice):
    """A Gaussian random source gives a Gaussian temperature, whose variance is a double integral."""
    length, chance, kernel = dice.decades(-1, 0), dice.decades(-7, -3), dice.pick("matern32", "gaussian")

    def covariance(s):
        return (1 + 3**0.5 * s) * math.exp(-(3**0.5) * s) if kernel == "matern32" else math.exp(-(s**2) / 2)

    def overlap(lag):
        """The integral of Green's function at the middle times itself, shifted by this lag."""
        return (1 - 6 * lag**2 + 6 * lag**3 if lag < 0.5 else 2 * (1 - lag) ** 3) / 48

    std = math.sqrt(2 * integral(lambda lag: overlap(lag) * covariance(lag / length), 0, 1, [0.5]))
    limit = 0.125 - std * ndtri(chance)
    case = {
        "parameters": {"f": {"distribution": "normal", "mean": 1, "std": 1, "kernel": kernel, "length": length}},
        "mesh": {"box": [[0, 1]], "cells": dice.pick(16, 32, 64)},
        "equation": {"conductivity": 1, "source": "f"},
        "boundaries": {"rest": {"value": 0}},
        "quantities": {"T": {"point": [0.5]}, "P": {"formula": f"T > {limit}"}},
    }
    return case, {"T": Spread(0.125, std), "P": chance}


FAMILIES = [
    moving_layer,
    eccentric_core,
    driven_pile,
    heated_bar,
    moving_source,
    sunken_heater,
    warming_slab,
    related_inputs,
    radius_of_lagging,
    best_fin,
    stiffest_section,
    fire_wall,
    reliable_wall,
    rare_thin_wall,
    rare_in_several_ways,
    rare_flood,
    rare_under_a_field,
]
