"""Families in time with a jump, a kink or a narrow peak in u, in the data or in the initial state."""

import math

import numpy as np
from bumps import PEAKED, Bump
from dice import Slab
from scipy.optimize import brentq, minimize_scalar
from scipy.special import erf, erfc, erfcinv
from truths import FIELD, Roughly, field_in, integral, slope


def quench(dice):
    """A uniform body cools through a bump in its loss or in its capacity. The time is an integral over u."""
    (air, span), capacity, rate = dice.temperatures(), dice.decades(0, 7), dice.decades(-4, 1)
    bump, gain = Bump.within(dice, 0.2 * span, span), dice.decades(-1, 1.7) - 1
    power, last, level = dice.pick(1, 1, -1), span * dice.between(0.05, 0.25), span * dice.between(0.3, 0.9)
    factor = f"(1 + gain * {bump.text('u')})"
    loss = f"{capacity * rate} * (u - {air})" + (f" * {factor}" if power == 1 else "")

    def time_to(rise, gain=gain):
        return integral(lambda v: 1 / (rate * v * (1 + gain * bump(v)) ** power), rise, span, bump.stops)

    def rise_at_end(gain):
        return brentq(lambda v: time_to(v, gain) - end, last / 2, 2 * last, xtol=1e-14 * span)

    end, varied = time_to(last), {"sensitivity": ["gain"]} if dice.pick(True, False) else {}
    case = {
        "parameters": {"at": air + bump.at, "gain": gain},
        "mesh": {"box": [[0, 1]], "cells": dice.pick(1, 2, 3)},
        "equation": {
            "conductivity": capacity * rate * 1e3,
            "capacity": capacity if power == 1 else f"{capacity} * {factor}",
            "source": f"-{loss}",
        },
        "time": {"end": end, "initial": air + span, "outputs": dice.pick(1, 3, 20)},
        "quantities": {
            "last": {"point": [0.4]} | varied,
            "reached": {"point": [0.4], "of": f"u > {air + level}", "over_time": "integral"} | varied,
            "peak": {"point": [0.4], "of": loss, "over_time": "max"},
        },
    }

    def lost(v):
        return capacity * rate * v * (1 + gain * bump(v) * (power == 1))

    ends = np.unique(np.clip([last, span, *bump.stops], last, span))
    tops = [lost(v + nudge * span) for v in ends for nudge in (-1e-13, 1e-13)]
    for low, width in zip(ends, np.diff(ends), strict=False):
        options = {"bounds": (0, 1), "method": "bounded", "options": {"xatol": 1e-10}}
        tops.append(-minimize_scalar(lambda s, low, width: -lost(low + s * width), args=(low, width), **options).fun)
    step = 1e-4 * (1 + gain)
    return case, {
        "last": air + last,
        "reached": time_to(level),
        "peak": Roughly(max(tops), 1e-8 * max(tops)),
        "dlast/dgain": slope(rise_at_end, gain, step),
        "dreached/dgain": slope(lambda gain: time_to(level, gain), gain, step),
    }


def time_to_reach(dice):
    """A deep wall whose face jumps: when a point reaches a level, and how deep that level is at the end."""
    slab, k, capacity, (start, span) = (
        Slab(dice, (1, 1, 1, 2)),
        dice.decades(-2, 2),
        dice.decades(0, 7),
        dice.temperatures(),
    )
    reach, level = slab.depth * dice.decades(-1.7, -1.1), dice.between(0.1, 0.9)
    end, front, share = reach**2 * capacity / k, 2 * reach * float(erfcinv(level)), dice.between(0.3, 0.95)
    threshold, varied = start + span * level, {"sensitivity": ["k"]} if dice.pick(True, False) else {}
    case = {
        "parameters": {"k": k},
        "mesh": slab.mesh,
        "equation": {"conductivity": "k", "capacity": capacity},
        "boundaries": {"xmin": {"value": start + span}},
        "time": {"end": end, "initial": start, "outputs": dice.pick(1, 4, 30)},
        "quantities": {
            "reached": {"point": slab.at(share * front / slab.depth), "of": f"u < {threshold}", "over_time": "integral"}
            | varied,
            "warmed": {"integral": "all", "of": f"u > {threshold}"} | varied,
        },
    }
    return case, {
        "reached": end * share**2,
        "dreached/dk": -end * share**2 / k,
        "warmed": front * slab.area,
        "dwarmed/dk": front * slab.area / (2 * k),
        FIELD: field_in([[0, 6 * reach], *slab.sides[1:]], lambda x, *_: start + span * erfc(x / (2 * reach))),
    }


def _mode(dice, dims):
    """Return a slab, a case in which one sine decays, the rate of that decay, and the end."""
    slab, k, capacity = Slab(dice, dims), dice.decades(-2, 2), dice.decades(0, 7)
    rate = k / capacity * (math.pi / slab.depth) ** 2
    end = dice.between(0.5, 2) / rate
    case = {
        "parameters": {"k": k},
        "mesh": slab.mesh,
        "equation": {"conductivity": "k", "capacity": capacity},
        "boundaries": {"xmin": {"value": 0}, "xmax": {"value": 0}},
        "time": {"end": end, "initial": f"sin(pi * x / {slab.depth})", "outputs": dice.pick(1, 3, 10)},
    }
    return slab, case, rate, end


def dose_in_a_window(dice):
    """A sine decays, and a point is weighed by a bump in u, as a rate of curing would be."""
    slab, case, rate, end = _mode(dice, (1, 1, 2, 3))
    share = dice.between(0.2, 0.8)
    first = math.sin(math.pi * share)
    last = first * math.exp(-rate * end)
    bump = Bump.within(dice, last, first, PEAKED)
    asked = {"point": slab.at(share), "of": bump.text("u")}
    case["parameters"]["at"] = bump.at
    case["quantities"] = {"dose": asked | {"over_time": "integral"}, "peak": asked | {"over_time": "max"}}
    if dice.pick(True, False):
        case["quantities"]["dose"]["sensitivity"] = ["k"]
    dose = integral(lambda u: bump(u) / (rate * u), last, first, bump.stops)
    return case, {"dose": dose, "peak": 1, "ddose/dk": (end * bump(last) - dose) / case["parameters"]["k"]}


def bump_in_time(dice):
    """A sine decays while the conductivity or a reaction has a bump in time, with derivatives by its time."""
    slab, case, rate, end = _mode(dice, (1, 1, 2))
    bump, share, k = Bump.within(dice, 0, end), dice.between(0.2, 0.8), case["parameters"]["k"]
    gain, in_k = dice.between(0.2, 1) / (rate * float(bump.area(0, end))), dice.pick(True, False)
    if in_k:
        case["equation"]["conductivity"] = f"k * (1 + {gain} * {bump.text('t')})"
    else:
        case["equation"]["reaction"] = f"{gain * rate * case['equation']['capacity']} * {bump.text('t')}"
    case["parameters"]["at"] = bump.at
    case["quantities"] = {"last": {"point": slab.at(share), "sensitivity": ["k", "at"]}}
    extra = gain * rate * bump.area(0, end)
    height = math.exp(-rate * end - extra)
    last = height * math.sin(math.pi * share)
    return case, {
        "last": last,
        "dlast/dk": -last * (rate * end + in_k * extra) / k,
        "dlast/dat": Roughly(last * gain * rate * (bump(end) - bump(0)), 1e-9 * last / end),
        FIELD: field_in(slab.sides, lambda x, *_: height * np.sin(np.pi * x / slab.depth)),
    }


def hot_insert(dice):
    """A block starts hotter than the insulated body round it. The field is a product of sums over images."""
    dim, size, k, capacity = dice.pick(1, 1, 2, 2, 2, 3), dice.decades(-2, 1), dice.decades(-1, 2), dice.decades(3, 7)
    (cold, span), reach, sides = dice.temperatures(), size * dice.decades(-1.6, -0.7), [[0, size]] * dim
    starts = [size * dice.between(0.15, 0.5) for _ in range(dice.pick(1, min(dim, 2)))]
    block = [(start, start + size * dice.decades(-1.3, -0.5)) for start in starts]
    inside = " and ".join(f"{low} < {axis} < {high}" for axis, (low, high) in zip("xy", block, strict=False))
    probe = [block[0][1] + reach * dice.between(-0.9, 0.9)] + [sum(block[-1]) / 2] * (dim - 1)
    case = {
        "mesh": dice.box(sides),
        "equation": {"conductivity": k, "capacity": capacity},
        "time": {"end": reach**2 * capacity / k, "initial": f"where({inside}, {cold + span}, {cold})", "outputs": 2},
        "quantities": {
            "probe": {"point": [min(probe[0], size), *probe[1:]]},
            "hottest": {"max": "all", "over_time": "max"},
            "coldest": {"min": "all", "over_time": "min"},
        },
    }

    def exact(*point):
        share = 1
        for x, (low, high) in zip(point, block, strict=False):
            images = [sign * x + 2 * n * size for sign in (1, -1) for n in range(-2, 3)]
            share *= sum(erf((at - low) / (2 * reach)) - erf((at - high) / (2 * reach)) for at in images) / 2
        return cold + span * share

    right = {"probe": exact(*case["quantities"]["probe"]["point"]), "hottest": cold + span}
    return case, right | {"coldest": Roughly(cold, 1e-10 * span), FIELD: field_in(sides, exact)}


FAMILIES = [quench, time_to_reach, dose_in_a_window, bump_in_time, hot_insert]
