"""Families that ask how a model responds: derivatives of formulas, and matrices in time or about a nonlinear state."""

import math

import numpy as np
from bumps import Bump
from dice import Slab
from truths import integral


def formula_in_kelvin(dice):
    """A formula that bends sharply on the scale of a small difference between two large temperatures."""
    slab, k, cold, drop = Slab(dice), dice.decades(-2, 2), dice.pick(20, 293.15, 1500), dice.decades(-3, 1)
    biot, hot = dice.decades(-1, 1), cold + drop
    unit = k * slab.area / slab.depth * drop * biot / (1 + biot)
    text, function = dice.pick(
        ("1 / flow", lambda q: 1 / q),
        (f"log(flow / {unit / 2})", lambda q: np.log(2 * q / unit)),
        (f"exp(-3 * flow / {unit})", lambda q: np.exp(-3 * q / unit)),
        (f"max(flow - {0.99 * unit}, 0)", lambda q: q - 0.99 * unit),
        ("sqrt(flow)", np.sqrt),
    )
    case = {
        "parameters": {"hot": hot, "k": k},
        "mesh": slab.mesh,
        "equation": {"conductivity": "k"},
        "boundaries": {"xmin": {"value": "hot"}, "xmax": {"h": biot * k / slab.depth, "ambient": cold}},
        "quantities": {"flow": {"inflow": "xmin"}, "rating": {"formula": text, "sensitivity": ["hot", "k"]}},
    }

    def answers(hot, conductivity):
        flow = slab.area * (hot - cold) / (slab.depth / conductivity + slab.depth / (biot * k))
        return {"flow": flow, "rating": function(flow)}

    right = answers(hot, k)
    for parameter, stepped in (("hot", answers(hot + 1e-30j, k)), ("k", answers(hot, k + 1e-30j))):
        right |= {f"d{name}/d{parameter}": 1e30 * value.imag for name, value in stepped.items()}
    return case, right


def step_response(dice):
    """The matrices of a leaky wall in time, from its Fourier series."""
    slab, k, capacity, level = Slab(dice), dice.decades(-2, 2), dice.decades(0, 7), dice.pick(0, 293.15)
    time, leak = dice.decades(-1.7, 0), dice.pick(0, dice.decades(-1, 1))
    reaction, conductance = leak * k / slab.depth**2, k * slab.area / slab.depth
    case = {
        "mesh": slab.mesh,
        "equation": {"conductivity": k, "capacity": capacity, "reaction": reaction, "source": reaction * level},
        "boundaries": {"xmin": {"value": level}, "xmax": {"value": level}},
        "time": {"end": time * slab.depth**2 * capacity / k, "initial": dice.pick(level, "steady"), "outputs": 2},
        "matrices": dice.pick({"G": {"terminals": ["xmin", "xmax"]}}, {"R": {"sources": ["all"]}}),
        "quantities": {},
    }
    n, m = np.arange(1, 20_001), math.sqrt(leak)
    rates = (n * np.pi) ** 2 + leak
    decays = 2 * (n * np.pi) ** 2 / rates * np.exp(-rates * time)
    own = conductance * ((m / math.tanh(m) if m else 1) + decays.sum())
    other = -conductance * ((m / math.sinh(m) if m else 1) + decays @ (-1.0) ** n)
    rise = np.sum((8 / (n * np.pi) ** 2 * -np.expm1(-rates * time) / rates)[::2]) / conductance
    return case, {"G_xmin_xmin": own, "G_xmax_xmax": own, "G_xmin_xmax": other, "G_xmax_xmin": other, "R_all_all": rise}


def small_changes(dice):
    """The matrices of a wall whose conductivity has a bump in u. Kirchhoff's variable responds as a linear wall."""
    slab, k, (cold, span) = Slab(dice, (1, 1, 1, 2)), dice.decades(-2, 2), dice.temperatures()
    bump, gain, hot = Bump.within(dice, cold, cold + span), dice.decades(-0.7, 1) - 1, cold + span
    case = {
        "parameters": {"at": bump.at},
        "mesh": slab.mesh,
        "equation": {"conductivity": f"{k} * (1 + {gain} * {bump.text('u')})"},
        "boundaries": {"xmin": {"value": cold}, "xmax": {"value": hot}},
        "matrices": dice.pick({"G": {"terminals": ["xmin", "xmax"]}}, {"R": {"sources": ["all"]}}),
        "quantities": {},
    }

    def kirchhoff(u):
        return u - cold + gain * bump.area(cold, u)

    def parabola(u):
        share = kirchhoff(u) / kirchhoff(hot)
        return share * (1 - share) / 2

    conductance = k * slab.area / slab.depth
    right = {"R_all_all": integral(parabola, cold, hot, bump.stops) / (conductance * kirchhoff(hot))}
    for row in ("xmin", "xmax"):
        for column, u in (("xmin", cold), ("xmax", hot)):
            right[f"G_{row}_{column}"] = (1 if row == column else -1) * conductance * (1 + gain * bump(u))
    return case, right


FAMILIES = [formula_in_kelvin, step_response, small_changes]
