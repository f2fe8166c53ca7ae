"""Families in time: sudden changes, pulses, cycles, wells, and data that change with the time or with u."""

import math

import numpy as np
from scipy.integrate import quad
from scipy.optimize import minimize_scalar
from scipy.special import erfc, erfcx, exp1


def _slab(dice, dims=(1, 1, 2, 2, 3)):
    """A box whose solution depends on x alone: its case, depth, conductivity, capacity, face area and points."""
    dim, depth, k, capacity = dice.pick(*dims), dice.decades(-3, 1), dice.decades(-2, 2), dice.decades(0, 7)
    sides = [[0, depth]] + [[0, depth * dice.decades(-1, 1)] for _ in range(dim - 1)]
    across = [dice.between(0, side[1]) for side in sides[1:]]
    case = {"mesh": dice.box(sides), "equation": {"conductivity": k, "capacity": capacity}}
    return case, depth, k, capacity, math.prod(side[1] for side in sides[1:]), lambda x: [x, *across]


def sudden_change(dice):
    """A deep wall whose surface or air jumps, seen while the layer is far thinner than the cells."""
    case, depth, k, capacity, area, at = _slab(dice)
    reach, start, step = depth * dice.decades(-3, -1.1), dice.pick(0, 293), dice.between(1, 100)
    time, h = reach**2 * capacity / k, dice.pick(None, k / reach * dice.decades(-1, 2))
    delay = dice.pick(0, time * dice.decades(-1, 2))
    outside = f"{start} + where(t > {delay}, {step}, 0)" if delay else start + step
    case["boundaries"] = {"xmin": {"value": outside} if h is None else {"h": h, "ambient": outside}}
    case["time"] = {"end": delay + time, "initial": start, "outputs": 2}
    z = dice.between(0.05, 1.2)
    case["quantities"] = {
        "skin": {"point": at(2 * z * reach)},
        "flow": {"inflow": "xmin"},
        "heat": {"inflow": "xmin", "over_time": "integral"},
    }
    skin, flow, heat = erfc(z), k / (reach * math.sqrt(math.pi)), 2 * capacity * reach / math.sqrt(math.pi)
    if h is not None:
        biot = h * reach / k
        skin, flow = skin - math.exp(-z * z) * erfcx(z + biot), h * erfcx(biot)
        heat += capacity * k / h * (erfcx(biot) - 1)
    return case, {"skin": start + step * skin, "flow": step * flow * area, "heat": step * heat * area}


def pulse(dice):
    """A source in the shape of one mode, which is on for as little as a millionth of the run."""
    case, depth, k, capacity, _, at = _slab(dice)
    rate = k / capacity * (math.pi / depth) ** 2
    end = dice.between(1, 4) / rate
    middle, width, x = end * dice.between(0.2, 0.7), end * dice.decades(-6, -1.5), depth * dice.between(0.1, 0.9)
    text, shape = dice.pick(
        (f"where(abs(t - {middle}) < {width}, 1, 0)", lambda s: abs(s) < 1),
        (f"max(1 - abs(t - {middle}) / {width}, 0)", lambda s: max(1 - abs(s), 0)),
        (f"exp(-((t - {middle}) / {width})^2)", lambda s: math.exp(-s * s)),
    )
    case["equation"]["source"] = f"{capacity / width} * sin(pi * x / {depth}) * {text}"
    case["boundaries"] = {"xmin": {"value": 0}, "xmax": {"value": 0}}
    case["time"] = {"end": end, "initial": 0, "outputs": 3}
    case["quantities"] = {
        "late": {"point": at(x)},
        "peak": {"max": "all", "over_time": "max"},
        "mean": {"average": "all", "over_time": "average"},
    }

    def height(until, weight=lambda age: math.exp(-rate * age)):
        stops = [s for s in (-1, 0, 1) if s < until]
        return quad(lambda s: shape(s) * weight(width * (until - s)), -6, min(until, 6), points=stops, epsabs=1e-13)[0]

    last = (end - middle) / width
    found = minimize_scalar(lambda s: -height(s), bounds=(0, 6), method="bounded", options={"xatol": 1e-9})
    return case, {
        "late": height(last) * math.sin(math.pi * x / depth),
        "peak": max(-found.fun, height(1)),
        "mean": 2 / math.pi * height(last, lambda age: -math.expm1(-rate * age) / rate) / end,
    }


def daily_wave(dice):
    """A wall under a harmonic ambient, from one that follows it at once to one whose skin alone does."""
    case, depth, k, capacity, area, at = _slab(dice)
    skin, h, level = depth * dice.decades(-2, 0.7), k / depth * dice.decades(-1, 2), dice.pick(0, 20)
    period, phase = math.pi * skin**2 * capacity / k, dice.between(0, 6)
    case["boundaries"] = {
        "xmin": {"h": h, "ambient": f"{level} + cos(2 * pi * t / {period} - {phase})"},
        "xmax": {"value": 0},
    }
    case["time"], x, m = {"period": period, "outputs": 4}, min(skin, depth / 2) * dice.between(0, 1.5), (1 + 1j) / skin
    case["quantities"] = {
        "swing": {"inflow": "xmin", "over_time": "amplitude"},
        "lag": {"point": at(x), "over_time": "lag"},
        "warmest": {"point": at(x), "over_time": "max"},
    }
    scale = h / (h * np.sinh(m * depth) + k * m * np.cosh(m * depth))
    wave = scale * np.sinh(m * (depth - x)) * np.exp(-1j * phase)
    return case, {
        "swing": abs(scale * k * m * np.cosh(m * depth)) * area,
        "lag": -np.angle(wave) / (2 * math.pi) % 1 * period,
        "warmest": level * h * (depth - x) / (k + h * depth) + abs(wave),
    }


def stopped_well(dice):
    """A point source in a wide aquifer, which is switched off before the end."""
    size, k, capacity = dice.decades(1, 4), dice.decades(-5, -1), dice.decades(-5, -1)
    reach = size * dice.decades(-2, -1.1)
    end, well = reach**2 * capacity / k, [size * dice.between(-0.1, 0.1) for _ in range(2)]
    stop, radius, angle = end * dice.between(0.3, 0.8), reach * dice.decades(-1, 0.2), dice.between(0, 6)
    place = [well[0] + radius * math.cos(angle), well[1] + radius * math.sin(angle)]
    case = {
        "mesh": dice.box([[-size, size]] * 2),
        "equation": {"conductivity": k, "capacity": capacity},
        "sources": {"well": {"point": well, "rate": f"where(t < {stop}, {4 * math.pi * k}, 0)"}},
        "time": {"end": end, "initial": 0, "outputs": 2},
        "quantities": {"pumping": {"point": place, "time": stop}, "recovering": {"point": place}},
    }
    a = radius**2 * capacity / (4 * k)
    return case, {"pumping": exp1(a / stop), "recovering": exp1(a / end) - exp1(a / (end - stop))}


def changing_material(dice):
    """One mode, which decays while the conductivity or the capacity changes in time."""
    case, depth, k, capacity, area, at = _slab(dice, (1, 1, 2))
    rate = k / capacity * (math.pi / depth) ** 2
    end, gain, x = dice.between(0.2, 1) / rate, dice.between(0.5, 3), depth * dice.between(0.1, 0.9)
    text, factor = dice.pick(
        (f"(1 + {gain} * t / {end})", lambda s: 1 + gain * s),
        (f"where(t < {0.4 * end}, 1, {gain})", lambda s: 1 if s < 0.4 else gain),
    )
    key, power = dice.pick(("conductivity", 1), ("capacity", -1))
    case["equation"][key] = f"{case['equation'][key]} * {text}"
    case["boundaries"] = {"xmin": {"value": 0}, "xmax": {"value": 0}}
    case["time"] = {"end": end, "initial": f"sin(pi * x / {depth})", "outputs": 2}
    case["quantities"] = {"left": {"point": at(x)}, "flow": {"inflow": "xmin"}}
    height = math.exp(-rate * end * quad(lambda s: factor(s) ** power, 0, 1, points=[0.4])[0])
    flow = -k * factor(1) ** max(power, 0) * math.pi / depth * height * area
    return case, {"left": height * math.sin(math.pi * x / depth), "flow": flow}


def warming_solid(dice):
    """The conductivity and the capacity grow alike with u, so that the enthalpy diffuses as in a linear wall."""
    case, depth, k, capacity, area, at = _slab(dice, (1, 1, 1, 2))
    reach, growth, z = depth * dice.decades(-2, -1.1), dice.between(-0.7, 5), dice.between(0.1, 1)
    case["equation"] = {key: f"{value} * (1 + {growth} * u)" for key, value in case["equation"].items()}
    case["boundaries"] = {"xmin": {"value": 1}}
    case["time"] = {"end": reach**2 * capacity / k, "initial": 0, "outputs": 1}
    case["quantities"] = {"skin": {"point": at(2 * z * reach)}, "heat": {"inflow": "xmin", "over_time": "integral"}}
    wall = 1 + growth / 2
    skin = (math.sqrt(1 + 2 * growth * wall * erfc(z)) - 1) / growth
    return case, {"skin": skin, "heat": wall * 2 * capacity * reach / math.sqrt(math.pi) * area}


def freezing_front(dice):
    """Neumann's solution, with a band between the frozen and the wet ground in which the capacity is far higher."""
    case, depth, k, capacity, _, at = _slab(dice, (1,))
    reach, front, peak = depth * dice.decades(-1.6, -1.1), dice.between(0.2, 0.6), dice.decades(1, 3.5)
    # In x / (2 reach), the slope of u falls by this share across the band, whose width and start follow from that.
    fall, half = dice.between(0.05, 0.7), math.sqrt(math.pi) / 2
    behind = math.sqrt(front**2 - math.log(fall) / peak)
    across = half / peak**0.5 * (erfcx(peak**0.5 * front) - fall * erfcx(peak**0.5 * behind))
    slope = 1 / (half * math.exp(front**2) * math.erf(front) + across)
    case["equation"]["capacity"] = f"{capacity} * where(-{slope * across} < u < 0, {peak}, 1)"
    case["boundaries"] = {"xmin": {"value": -1}}
    case["time"] = {"end": reach**2 * capacity / k, "initial": slope * fall * half * erfcx(behind), "outputs": 1}
    z, at_wall = front * dice.between(0.2, 0.7), slope * math.exp(front**2)
    case["quantities"] = {"frozen": {"point": at(2 * z * reach)}, "heat": {"inflow": "xmin", "over_time": "integral"}}
    if dice.pick(True, False):
        # With its capacity, the conductivity of the wet ground scales away under Kirchhoff's transform.
        wet = f"where(u > 0, {(share := dice.decades(-1, 0.5))}, 1)"
        case["equation"] = {key: f"{value} * {wet}" for key, value in case["equation"].items()}
        case["time"]["initial"] /= share
    return case, {"frozen": at_wall * half * math.erf(z) - 1, "heat": -at_wall * capacity * reach}


FAMILIES = [sudden_change, pulse, daily_wave, stopped_well, changing_material, warming_solid, freezing_front]
