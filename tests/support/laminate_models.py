"""Families with layers that are finer than the cells, which ask for gradients or have a tensor."""

import math

import numpy as np
from dice import Slab
from truths import FIELD, Roughly, field_in


def _table(edges, values):
    return {"points": np.c_[edges[:-1], values].tolist(), "interpolation": "previous"}


def gradient_in_layers(dice):
    """Heat crosses layers from a table. The gradient in each is the one flux over its conductivity."""
    slab, count, contrast = Slab(dice), dice.pick(12, 60, 300, 1000), dice.decades(0.1, 2)
    powers = dice.pick(np.arange(count) % 2, dice.rng.random(count), dice.rng.random(count) < 0.1)
    k, edges = dice.decades(-3, 2) * contrast ** (dice.pick(1.0, -1.0) * powers), np.linspace(0, slab.depth, count + 1)
    slopes, layer = 1 / (k * np.mean(1 / k) * slab.depth), int(dice.rng.integers(count))
    asked = {
        "square": ({"average": "all", "of": "gradient^2"}, np.mean(slopes**2)),
        "exit": ({"average": "xmax", "of": "gradient"}, slopes[-1]),
        "steepest": ({"max": "all", "of": "gradient"}, slopes.max()),
        "here": ({"point": slab.at((layer + 0.4) / count), "of": "ux"}, slopes[layer]),
        "flux": ({"max": "all", "of": "flux"}, k[0] * slopes[0]),
    }
    case = {
        "mesh": slab.mesh,
        "tables": {"K": _table(edges, k)},
        "equation": {"conductivity": "K(x)"},
        "boundaries": {"xmin": {"value": 0}, "xmax": {"value": 1}},
        "quantities": {str(name): asked[name][0] for name in dice.rng.permutation(list(asked))[:3]},
    }
    heights = np.r_[0, np.cumsum(slopes * np.diff(edges))]
    field = field_in(slab.sides, lambda x, *_: np.interp(x, edges, heights))
    return case, {name: right for name, (_, right) in asked.items()} | {FIELD: field}


def gradient_in_ripples(dice):
    """The resistivity is a sine with up to three hundred waves, so that every gradient is finite."""
    slab, waves, swing = Slab(dice, (1, 1, 2, 2)), int(dice.decades(0.7, 2.5)), dice.between(0.1, 0.95)
    m, share = 2 * math.pi * waves / slab.depth, dice.between(0.1, 0.9)
    case = {
        "mesh": slab.mesh,
        "equation": {"conductivity": f"{dice.decades(-2, 2)} / (1 + {swing} * sin({m} * x))"},
        "boundaries": {"xmin": {"value": 0}, "xmax": {"value": slab.depth}},
        "quantities": {
            "steepest": {"max": "all", "of": "gradient"},
            "square": {"average": "all", "of": "gradient^2"},
            "here": {"point": slab.at(share), "of": "ux"},
        },
    }
    return case, {
        "steepest": 1 + swing,
        "square": 1 + swing**2 / 2,
        "here": 1 + swing * math.sin(m * share * slab.depth),
        FIELD: field_in(slab.sides, lambda x, *_: x + swing * (1 - np.cos(m * x)) / m),
    }


def plies(dice):
    """Plies whose fibres turn, under a gradient along them. The flux across them is the same in each."""
    size, count, ratio = dice.decades(-3, 1), dice.pick(10, 60, 200, 400), dice.decades(-1.5, -0.1)
    turns = dice.pick(dice.between(0.2, 1.3) * (-1) ** np.arange(count), dice.rng.uniform(0, np.pi, count))
    cos, sin, k = np.cos(turns), np.sin(turns), dice.decades(-2, 2)
    xx, xy, yy = k * (cos**2 + ratio * sin**2), k * (1 - ratio) * sin * cos, k * (sin**2 + ratio * cos**2)
    edges, across = np.linspace(0, size, count + 1), dice.pick(0, k * dice.between(-1, 1))
    slopes = (across - xy) / yy
    heights, along = np.r_[0, np.cumsum(slopes * np.diff(edges))], np.mean(xx + xy * slopes)
    walls = {"ymin": {"value": "x"}, "ymax": {"influx": across}}
    walls |= dice.pick(
        {"xmax": {"periodic": "xmin", "offset": size}}, {name: {"value": "x + w(y)"} for name in ("xmin", "xmax")}
    )
    tables = {"Kxx": _table(edges, xx), "Kxy": _table(edges, xy), "Kyy": _table(edges, yy)}
    mesh, equation = dice.box([[0, size]] * 2), {"conductivity": [["Kxx(y)", "Kxy(y)"], ["Kxy(y)", "Kyy(y)"]]}
    if dice.pick(False, True):
        tables, equation = {"A": _table(edges, np.degrees(turns))}, {"conductivity": [k, k * ratio], "angle": "A(y)"}
    case = {
        "mesh": mesh,
        "tables": tables | {"w": {"points": np.c_[edges, heights].tolist()}},
        "equation": equation,
        "boundaries": walls,
        "quantities": {"flow": {"inflow": "xmax"}, "stored": {"energy": "all"}, "qx": {"average": "all", "of": "qx"}},
    }
    return case, {
        "flow": along * size,
        "stored": (along + across * slopes.mean()) * size**2 / 2,
        "qx": -along,
        FIELD: field_in([[0, size]] * 2, lambda x, y: x + np.interp(y, edges, heights)),
    }


def wave_over_layers(dice):
    """A wave on one wall dies away through layers, sooner than in their mean, since they conduct better along."""
    size, count, dim = dice.decades(-3, 2), dice.pick(150, 400, 1000), dice.pick(2, 2, 2, 3)
    contrast = dice.decades(0.3, 1.7)
    layers = dice.pick(np.where(np.arange(count) % 2, 1, contrast), contrast ** dice.rng.uniform(0, 1, count))
    edges, rate = np.linspace(0, size, count + 1), np.pi / size
    cosh, sinh = np.cosh(np.pi / count), np.sinh(np.pi / count)
    states = [np.array([0.0, 1.0])]  # the amplitudes of u and of the flux
    for k in layers:
        states.append([[cosh, sinh / k / rate], [k * rate * sinh, cosh]] @ states[-1])
    heights, fluxes = np.transpose(states) / states[-1][0]
    box, point = [[0, size]] * dim, size * dice.rng.uniform(0.3, 0.9, dim)

    def truth(x, y, *_):
        return np.sin(rate * x) * np.interp(y, edges, heights)

    case = {
        "mesh": dice.box(box),
        "tables": {"K": _table(edges, layers)},
        "equation": {"conductivity": "K(y)"},
        "boundaries": {"ymax": {"value": f"sin({rate!r} * x)"}}
        | {name: {"value": 0} for name in ("ymin", "xmin", "xmax")},
        "quantities": {"flow": {"inflow": "ymax"}, "here": {"point": point.tolist()}},
    }
    return case, {
        "flow": 2 * fluxes[-1] / rate * size ** (dim - 2),
        "here": Roughly(truth(*point), 1e-4),
        FIELD: field_in(box, truth),
    }


FAMILIES = [gradient_in_layers, gradient_in_ripples, plies, wave_over_layers]
