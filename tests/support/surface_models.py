"""Families with radiation between faces, sheets, open space, water tables and one-sided walls, in closed form."""

import math

import numpy as np
from dice import CELL_TYPES, Slab
from questions import WAYS, asked
from scipy.optimize import brentq
from scipy.special import ellipk, ellipkm1, erfc
from truths import FIELD, Roughly, field_in, integral

SIGMA = 5.670374419e-8


def ball(radius, centre=(0, 0), **name):
    return {"circle" if len(centre) == 2 else "sphere": {"centre": list(centre), "radius": radius}, **name}


def root(function, low, high):
    return brentq(function, low, high, xtol=1e-15 * abs(high), rtol=1e-14)


def shells_flow(radii, conductivities, emissivities, hot, cold, is_sphere=False):
    """Return the flow through a pipe, a grey gap and a shell, and the temperature of the pipe's outer face."""
    areas = [4 * math.pi * r**2 if is_sphere else 2 * math.pi * r for r in radii[1:3]]
    pipe, gap, shell = (
        k * (4 * math.pi / (1 / a - 1 / b) if is_sphere else 2 * math.pi / math.log(b / a))
        for k, a, b in zip(conductivities, radii, radii[1:], strict=False)
    )
    exchange = SIGMA * areas[0] / (1 / emissivities[0] + areas[0] / areas[1] * (1 / emissivities[1] - 1))

    def excess(flow):
        inner, outer = hot - flow / pipe, cold + flow / shell
        return exchange * (inner**4 - outer**4) + gap * (inner - outer) - flow

    flow = root(excess, 0, (hot - cold) / (1 / pipe + 1 / shell))
    return flow, hot - flow / pipe


def grey_shells(dice):
    """A hot pipe or ball inside a cold shell, across a vacuum or a clear gas."""
    is_sphere, is_gas, zero = dice.pick(True, False), dice.pick(True, False), dice.pick(0, -273.15)
    r, cold, hot = dice.decades(-2.5, 0.5), dice.between(80, 400), dice.between(450, 1400)
    gap = r * dice.decades(-1.2, 0.3)
    bore, wall, outer = r * dice.between(0.3, 0.8), r + gap, (r + gap) * dice.between(1.15, 1.6)
    unit, far = SIGMA * hot**3 * r, dice.between(0.1, 1)
    pipe, gas, shell = unit * dice.decades(-0.5, 2), unit * dice.decades(-3, 0) * is_gas, unit * dice.decades(-0.5, 2)
    emissivity = f"where(hypot(x, y) < {r + gap / 2}, e, {far})"
    blocks = [ball(outer, region="shell"), ball(wall, **{"region" if is_gas else "boundary": "gap"})]
    case = {
        "parameters": {"e": dice.between(0.1, 0.9), "k": pipe, "r": r},
        "mesh": {"blocks": [*blocks, ball("r", region="pipe"), ball(bore, boundary="bore")], "axisymmetric": is_sphere},
        "equation": {"absolute_zero": zero},
        "regions": {"shell": {"conductivity": shell}, "pipe": {"conductivity": "k"}},
        "boundaries": {"bore": {"value": hot + zero}, "rest": {"value": cold + zero}},
        "quantities": {"flow": {"inflow": "bore"}, "coolest": {"min": "pipe"}},
    }
    case["regions" if is_gas else "boundaries"]["gap"] = {"emissivity": emissivity}
    if is_gas:
        case["regions"]["gap"]["conductivity"] = gas
    if is_half := dice.pick(True, False, False):
        case["mesh"]["blocks"].append({"boundary": "cut", "box": [[-2 * outer, 2 * outer], [-2 * outer, 0]]})
        case["boundaries"]["cut"] = {"symmetry": True}

    def answers(e, k, r):
        flow, face = shells_flow([bore, r, wall, outer], [k, gas, shell], [e, far], hot, cold, is_sphere)
        return {"flow": flow / (1 + is_half), "coolest": face + zero}

    return asked(dice, case, answers, {"e": 0.08, "k": pipe / 2, "r": min(gap, r - bore) / 4}, no_slope="r")


def round_cavity(dice):
    """A grey cavity in a body with a uniform gradient, which an influx keeps up.

    All of a sphere's wall receives the same. In a circle, wave n of what leaves arrives times -1 / (4 n² - 1).
    """
    shape, r, level = dice.pick("plane", "plane", "ring", "ring", "solid"), dice.decades(-3, 0), dice.between(300, 1200)
    dim, rise, emissivity = 2 + (shape == "solid"), level * dice.between(0.05, 0.3), dice.pick(1, dice.between(0.1, 1))
    k, side = SIGMA * level**3 * r * dice.decades(-1, 1.5), r * dice.between(1.3, 2.2)
    powers = SIGMA * np.polynomial.Polynomial([level, rise]) ** 4
    if shape == "plane":
        waves, arriving = powers.convert(kind=np.polynomial.Chebyshev), -1 / (4 * np.arange(5) ** 2 - 1)
        net = np.polynomial.Chebyshev(waves.coef * (1 - arriving) / (1 - (1 - emissivity) * arriving))
        net = net.convert(kind=np.polynomial.Polynomial)
    else:
        net = powers - (powers.integ()(1) - powers.integ()(-1)) / 2
    influx = emissivity * net - np.polynomial.Polynomial([0, k * rise / r])
    sides = [[-side * (shape != "ring"), side], *[[-side, side]] * (dim - 1)]
    turn = dice.between(0.1, 3)
    probe = [1.1 * r * math.sin(turn), 1.1 * r * math.cos(turn), 0][:dim]
    blocks = [{"region": "body", "box": sides}, ball(r, [0] * dim, boundary="cavity")]
    text = " + ".join(f"{factor} * (y / {r})^{power}" for power, factor in enumerate(influx.coef))
    case = {
        "mesh": {"blocks": blocks, "axisymmetric": shape == "ring", "size": side * dice.between(0.3 * dim - 0.3, 1)},
        "equation": {"conductivity": k, "absolute_zero": 0},
        "boundaries": {
            "cavity": {"emissivity": emissivity, "influx": text},
            "rest": {"value": f"{level} + {rise / r} * y"},
        },
        "quantities": {"probe": {"point": probe}, "hottest": {"max": "cavity"}, "wall": {"average": "cavity"}},
    }
    return case, {"probe": level + rise * probe[1] / r, "hottest": level + rise, "wall": level}


def facing_share(shape, width, gap):
    """Return the view factor between equal strips, discs of this radius, or squares."""
    x = width / gap
    if shape == "plane":
        return math.hypot(1, 1 / x) - 1 / x
    if shape == "ring":
        return 1 + (1 - math.hypot(1, 2 * x)) / (2 * x**2)
    s = math.hypot(1, x)
    terms = math.log(s**2 / math.sqrt(1 + 2 * x**2)) + 2 * x * (s * math.atan(x / s) - math.atan(x))
    return 2 * terms / (math.pi * x**2)


def facing_plates(dice):
    """Two black plates face each other in a room. They conduct so well that each has one temperature."""
    shape, width = dice.pick("plane", "ring", "solid"), dice.decades(-2, 1)
    gap, thickness, dim = width * dice.decades(-1.3, 0.3), width * dice.between(0.1, 0.3), 2 + (shape == "solid")
    hot, cold, room = dice.between(700, 1200), dice.between(100, 400), dice.between(100, 400)
    area = width if shape == "plane" else width**2 * (math.pi if shape == "ring" else 1)
    heights = {"lower": [-thickness, 0], "upper": ["gap", f"gap + {thickness}"]}
    blocks = [{"region": name, "box": [[0, width], span, [0, width]][:dim]} for name, span in heights.items()]
    case = {
        "parameters": {"gap": gap, "hot": hot},
        "mesh": {"blocks": blocks, "axisymmetric": shape == "ring", "size": width * dice.between(0.15 * dim, 0.7)},
        "equation": {"conductivity": 1e7 * SIGMA * hot**3 * thickness, "absolute_zero": 0},
        "boundaries": {
            "heater": {"where": f"y == {-thickness}", "value": "hot"},
            "cooler": {"where": f"y == gap + {thickness}", "value": cold},
            "faces": {"where": "y == 0 or y == gap", "emissivity": 1, "ambient": room},
        },
        "quantities": {"taken": {"inflow": "cooler"}, "given": {"inflow": "heater"}},
    }
    case["mesh"]["cell_type"] = dice.pick(*CELL_TYPES[dim])

    def answers(gap, hot):
        share = facing_share(shape, width, gap)
        taken = SIGMA * area * (cold**4 - share * hot**4 - (1 - share) * room**4)
        return {"taken": taken, "given": SIGMA * area * (hot**4 - share * cold**4 - (1 - share) * room**4)}

    return asked(dice, case, answers, {"gap": gap / 3, "hot": 100}, ("value", "value", "slope"), 3e-6, "gap")


def finned_block(dice):
    """Black fins at one temperature lose what their envelope would, at rest or as they cool."""
    shape, width, count = dice.pick("plane", "plane", "ring", "solid"), dice.decades(-2, 0), dice.pick(1, 2, 4)
    dim, height, hot, room = 2 + (shape == "solid"), width * dice.decades(-0.3, 0.3), dice.between(400, 900), 290
    pitch, depth, share = width / count, height * dice.between(0.2, 0.8), dice.between(0.3, 0.8)
    sides = [[0, width], [0, height], [0, width]][:dim]
    slots = [[(n + 0.5 - share / 2) * pitch, (n + 0.5 + share / 2) * pitch] for n in range(count)]
    # In 3D the slots are closed at their ends, since rays would otherwise pass right through the envelope.
    across = [[height - depth, height], [0.1 * width, 0.9 * width]]
    blocks = [{"boundary": "slots", "box": [span, *across][:dim]} for span in slots]
    area = {"plane": 2, "ring": 2 * math.pi * width, "solid": 2 * width}[shape] * (width + (dim - 1) * height)
    volume = (height - share * depth) * width * (math.pi * width if shape == "ring" else 1)
    k, capacity = 1e7 * SIGMA * hot**3 * width, dice.decades(5, 7)
    case = {
        "mesh": {"blocks": [{"region": "sink", "box": sides}, *blocks], "axisymmetric": shape == "ring"},
        "equation": {"conductivity": k, "absolute_zero": 0},
        "boundaries": {name: {"emissivity": 1, "ambient": room} for name in ("slots", "rest")},
        "quantities": {"mean": {"average": "all"}},
    }
    case["mesh"] |= {"cell_type": dice.pick(*CELL_TYPES[dim]), "size": width * dice.between(0.15 * dim, 0.7)}
    if dim == 2 and dice.pick(True, False):
        start = hot * dice.between(1.1, 1.6)
        end = integral(lambda u: capacity * volume / (SIGMA * area * (u**4 - room**4)), hot, start)
        case["equation"]["capacity"], case["time"] = capacity, {"end": end, "initial": start}
    else:
        case["equation"]["power"] = SIGMA * area * (hot**4 - room**4)
    return case, {"mean": Roughly(hot, 3e-6 * hot)}


def thin_gap(dice):
    """Two slabs that radiate across a joint, whose gas conducts better when it is hot."""
    slab, cold, hot = Slab(dice), dice.between(80, 400), dice.between(450, 1400)
    unit, zero = SIGMA * hot**3, dice.pick(0, -273.15)
    k, gas = unit * slab.depth * dice.decades(-1, 1.5), dice.pick(0, unit * dice.decades(-2, 0) / hot)
    joint = {"where": "x == a", "emissivity": "e", "towards": [1, 0, 0][: len(slab.sides)]}
    case = {
        "parameters": {"e": dice.between(0.1, 0.9), "k": k, "a": slab.depth * dice.between(0.3, 0.7)},
        "mesh": slab.mesh,
        "equation": {"conductivity": "k", "absolute_zero": zero},
        "boundaries": {"xmin": {"value": hot + zero}, "xmax": {"value": cold + zero}},
        "interfaces": {"joint": joint | ({"conductance": f"{gas} * (u - {zero})"} if gas else {})},
        "quantities": {"flow": {"flow": "joint"}, "probe": {"point": slab.at(0.1)}},
    }

    def answers(e, k, a):
        def excess(flux):
            near, far = hot - flux * a / k, cold + flux * (slab.depth - a) / k
            return e * SIGMA * (near**4 - far**4) + gas * (near**2 - far**2) / 2 - flux

        flux = root(excess, 0, k * (hot - cold) / slab.depth)
        return {"flow": flux * slab.area, "probe": hot + zero - flux * 0.1 * slab.depth / k}

    return asked(dice, case, answers, {"e": 0.08, "k": k / 2, "a": 0.15 * slab.depth})


def clad_plate(dice):
    """A wave of heat enters a plate through a foil, which lies on its face or inside it. It may grow in time."""
    dim, height, k = dice.pick(2, 2, 3), dice.decades(-3, 1), dice.decades(-1, 2)
    sides = [[0, height * dice.decades(0, 1)], [0, height], [0, height * dice.decades(0, 0.7)]][:dim]
    waves = [math.pi / sides[0][1], math.pi / sides[2][1] * dice.pick(0, 1) if dim == 3 else 0]
    wave, is_inside, is_timed = math.hypot(*waves), dice.pick(True, False), dice.pick(True, False, False)
    thickness, capacity = height * dice.decades(-3, -1), dice.decades(3, 6)
    rate = is_timed * k / capacity / height**2 * dice.decades(-1, 1)
    held = capacity * height / thickness * dice.decades(-1, 1)
    decay, shape = math.sqrt(wave**2 + rate * capacity / k), f"cos({waves[0]} * x) * cos({waves[1]} * z)"
    sheet = {"conductivity": k / (wave * thickness) * dice.decades(-1.5, 2), "thickness": "d"}
    load = f"{k * wave} * {shape}" + f" * exp({rate} * t)" * is_timed
    x, at = sides[0][1] * dice.between(0, 0.4), height * dice.between(0.2, 0.6) * is_inside
    case = {
        "parameters": {"d": thickness, "k": k},
        "mesh": dice.box(sides),
        "equation": {"conductivity": "k"},
        "boundaries": {"ymax": {"value": 0}},
        "quantities": {"probe": {"point": [x, 0.8 * height, 0][:dim]}, "hottest": {"max": "all"}},
    }
    if is_inside:
        case["interfaces"] = {"foil": {"where": f"y == {at}", "source": load, "sheet": sheet}}
    else:
        case["boundaries"]["ymin"] = {"influx": load, "sheet": sheet}
    drive = k * wave

    def peak(d, k):
        plate = k * decay * (1 / math.tanh(decay * (height - at)) + math.tanh(decay * at))
        return drive / (plate + d * (sheet["conductivity"] * wave**2 + held * rate))

    def answers(d, k):
        share = math.sinh(0.2 * decay * height) / math.sinh(decay * (height - at)) * math.cos(waves[0] * x)
        return {"probe": peak(d, k) * share * math.e**is_timed, "hottest": peak(d, k) * math.e**is_timed}

    if not is_timed:
        return asked(dice, case, answers, {"d": thickness / 2, "k": k / 2})
    above = f"sinh({decay} * ({height} - y)) / {math.sinh(decay * (height - at))}"
    below = f"cosh({decay} * y) / {math.cosh(decay * at)}"
    sheet["capacity"], case["equation"]["capacity"] = held, capacity
    case["time"] = {"end": 1 / rate, "initial": f"{peak(thickness, k)} * {shape} * where(y >= {at}, {above}, {below})"}
    return case, answers(thickness, k)


def coated_core(dice):
    """A round core in a uniform field. Its coat adds to the core's conductivity, as seen from outside."""
    shape, outer, k = dice.pick("plane", "plane", "ring", "ring", "solid"), dice.decades(-3, 2), dice.decades(-2, 2)
    dim, power, r = 2 + (shape == "solid"), 2 + (shape != "plane"), outer * dice.between(0.25, 0.65)
    inner, thickness = k * dice.pick(0, dice.decades(-2, 1)), r * dice.decades(-3, -1)
    sheet = {"conductivity": k * r / thickness * dice.decades(-1, 1.5), "thickness": "d"}
    core = ball("r", [0] * dim, **{"region" if inner else "boundary": "core"})
    case = {
        "parameters": {"r": r, "d": thickness},
        "mesh": {"blocks": [ball(outer, [0] * dim, region="body"), core], "axisymmetric": shape == "ring"},
        "equation": {"conductivity": k},
        "boundaries": {"rest": {"value": f"y / {outer}"}},
        "quantities": {"probe": {"point": [0.48 * outer, 0.64 * outer, 0][:dim]}, "top": {"max": "core"}},
    }
    case["mesh"]["size"] = outer * dice.between(0.25 * dim - 0.3, 0.7)
    if inner:
        case["regions"] = {"core": {"conductivity": inner}}
        case["interfaces"] = {"coat": {"between": ["core", "body"], "sheet": sheet}}
    else:
        case["boundaries"]["core"] = {"sheet": sheet, "influx": 0}

    def answers(r, d):
        contrast = (inner + (power - 1) * sheet["conductivity"] * d / r) / k
        beta = (1 - contrast) / (contrast + power - 1)
        scale = 1 + beta * (r / outer) ** power
        return {"probe": 0.64 * (1 + beta * (r / outer / 0.8) ** power) / scale, "top": r / outer * (1 + beta) / scale}

    return asked(dice, case, answers, {"r": 0.08 * outer, "d": thickness / 2}, ["value"] if dim == 3 else WAYS)


def buried_body(dice):
    """A pipe or a tank under a held surface that runs on for ever, in a box that is cut anywhere."""
    is_tank, depth, k, (level, span) = dice.pick(True, False), dice.decades(-2, 2), dice.decades(-2, 2), (10, 60)
    r = depth * dice.decades(-1.3, -0.25)
    left, right, below = (1.3 * r + depth * dice.decades(-0.6, 0.7) for _ in range(3))
    blocks = [{"region": "soil", "box": [[-left * (not is_tank), right], [-depth - below, 0]]}]
    case = {
        "parameters": {"depth": depth, "r": r, "k": k},
        "mesh": {"blocks": [*blocks, ball("r", [0, "-depth"], boundary="body")], "axisymmetric": is_tank},
        "equation": {"conductivity": "k"},
        "boundaries": {"body": {"value": level + span}, "ground": {"where": "y == 0", "value": level}},
        "quantities": {"flow": {"inflow": "body"}},
    }
    case["boundaries"]["rest"] = {"open": True}

    def answers(depth, r, k):
        angle, n = math.acosh(depth / r), np.arange(1, 80)
        factor = 2 * r * math.sinh(angle) * (1 / np.sinh(n * angle)).sum() if is_tank else 1 / angle
        return {"flow": 2 * math.pi * k * span * factor}

    return asked(dice, case, answers, {"depth": 0.15 * depth, "r": 0.2 * r, "k": k / 2})


def ball_in_space(dice):
    """A held ball off the centre of a box or a sphere, at rest, in a medium that absorbs, or just switched on."""
    dim, r, k, (level, span) = dice.pick(2, 2, 2, 3), dice.decades(-3, 2), dice.decades(-2, 2), dice.temperatures()
    outer, kind = r * dice.decades(0.35, 0.9), dice.pick("rest", "absorbing", "switched" if dim == 2 else "rest")
    centre, length = [0, 0.2 * outer * dice.between(-1, 1), 0][:dim], r * dice.decades(-0.3, 1.5)
    sides = [[-outer * (dim == 3), outer], *[[-outer, outer * dice.between(1, 2)] for _ in range(dim - 1)]]
    space = dice.pick({"region": "air", "box": sides}, ball(outer, [0] * dim, region="air"))
    reach = dice.between(1.3 * r, 0.78 * outer)
    case = {
        "parameters": {"r": r, "k": k},
        "mesh": {"blocks": [space, ball("r", centre, boundary="ball")], "axisymmetric": dim == 2},
        "equation": {"conductivity": "k"},
        "boundaries": {"ball": {"value": level + span}, "rest": {"open": True, "ambient": level}},
        "quantities": {"flow": {"inflow": "ball"}, "probe": {"point": [reach, *centre[1:]]}},
    }
    loss = k / length**2
    if kind == "absorbing":
        case["equation"] |= {"reaction": loss, "source": loss * level}
    elif kind == "switched":
        case["equation"]["capacity"], case["time"] = loss * 100, {"end": 100, "initial": level}

    def answers(r, k):
        length, share, extra = math.sqrt(k / loss), 1, 0
        if kind == "absorbing":
            share, extra = math.exp((r - reach) / length), r / length
        elif kind == "switched":
            share, extra = erfc((reach - r) / (2 * length)), r / (length * math.sqrt(math.pi))
        return {"flow": 4 * math.pi * k * r * span * (1 + extra), "probe": level + span * share * r / reach}

    return asked(dice, case, answers, {"r": 0.2 * r, "k": k / 2}, ["value"] if dim == 3 else WAYS)


def layered_ground(dice):
    """A current enters two layers of ground at a point. Its images give the potential of the surface."""
    dim, top, k = dice.pick(2, 2, 2, 3), dice.decades(-1, 2), dice.decades(-3, 0)
    lower, width, depth = k * dice.decades(-1.3, 1.5), top * dice.decades(0, 1), top * dice.between(1.6, 5)
    x = width * dice.between(0.3, 1)
    case = {
        "parameters": {"top": top, "lower": lower},
        "mesh": dice.box([[0, width], [-depth, 0], [0, width]][:dim], axisymmetric=dim == 2),
        "equation": {"conductivity": f"where(y > -top, {k}, lower)"},
        "sources": {"rod": {"point": [0] * dim, "rate": 1 if dim == 2 else 0.25}},
        "boundaries": {name: {"open": True, "ambient": 0} for name in ["xmax", "ymin", "zmax"][:dim]},
        "quantities": {"probe": {"point": [x, 0, 0][:dim]}},
    }

    def answers(top, lower):
        n = np.arange(1, 1500)
        images = ((k - lower) / (k + lower)) ** n / np.hypot(x, 2 * n * top)
        return {"probe": (1 / x + 2 * images.sum()) / (2 * math.pi * k)}

    return asked(dice, case, answers, {"top": 0.3 * top, "lower": lower / 2}, ["value"] if dim == 3 else WAYS)


def coplanar_strips(dice):
    """Two strips on a substrate that runs on, in a box or a circle."""
    outer, substrate = dice.decades(-4, 0), dice.between(2, 12)
    inner, reach = outer * dice.between(0.1, 0.6), outer * dice.decades(0.15, 0.8)
    height = outer * dice.decades(-0.5, 0.7)
    space = dice.pick({"region": "air", "box": [[-reach, reach], [-height, height]]}, ball(reach, region="air"))
    lines = {"left": [["-b", 0], ["-a", 0]], "right": [["a", 0], ["b", 0]]}
    case = {
        "parameters": {"a": inner, "b": outer, "substrate": substrate},
        "mesh": {"blocks": [space, *({"boundary": name, "line": line} for name, line in lines.items())]},
        "equation": {"conductivity": "where(y < 0, substrate, 1)"},
        "boundaries": {"left": {"value": 0}, "right": {"value": 1}, "rest": {"open": True}},
        "quantities": {"C": {"inflow": "right"}},
    }

    def answers(a, b, substrate):
        return {"C": (1 + substrate) / 2 * ellipk(1 - (a / b) ** 2) / ellipk((a / b) ** 2)}

    return asked(dice, case, answers, {"a": 0.3 * inner, "b": 0.15 * outer, "substrate": 1})


def seepage_walls(inlet, outlet):
    """The walls of a dam or of the ground round a well, with water at the levels `H` and `h`."""
    return {
        "up": {"where": f"x == {inlet} and y <= H", "value": "H"},
        "tail": {"where": f"x == {outlet} and y <= h", "value": "h"},
        "face": {"where": f"x == {outlet} and y > h", "at_most": "y"},
    }


def upright_dam(dice):
    """Charny's flow is exact between upright faces, with a core or with level strata, and for any anisotropy."""
    head, k, kind = dice.decades(0, 2), dice.decades(-7, 0), dice.pick("plain", "bedded", "core", "strata")
    length, tail = head * dice.decades(-0.3, 0.6), head * dice.between(0.1, 0.6)
    other, bed = k * dice.decades(-3, 0) if kind == "core" else k * dice.decades(-1, 1), head * dice.between(0.2, 0.8)
    start, stop = length * dice.between(0.25, 0.45), length * dice.between(0.55, 0.75)
    conductivity = {
        "plain": "k",
        "bedded": ["k", f"k * {dice.decades(-1, 0)}"],
        "core": f"where({start} < x < {stop}, {other}, k)",
        "strata": f"where(y < {bed}, {other}, k)",
    }
    case = {
        "parameters": {"H": head, "h": tail, "L": length, "k": k},
        "mesh": dice.box([[0, "L"], [0, head * dice.between(1.15, 1.4)]]),
        "equation": {"conductivity": conductivity[kind], "water_table": "y"},
        "boundaries": seepage_walls(0, "L"),
        "quantities": {"flow": {"inflow": "up"}},
    }

    def answers(H, h, L, k):
        def potential(level):
            above = max(level - bed, 0) ** 2
            return (other * (level**2 - above) + k * above if kind == "strata" else k * level**2) / 2

        return {"flow": (potential(H) - potential(h)) / (L + (kind == "core") * (stop - start) * (k / other - 1))}

    reaches = {"H": 0.1 * head, "L": 0.15 * length, "k": k / 2} | ({} if kind == "strata" else {"h": 0.4 * tail})
    return asked(dice, case, lambda h=tail, **rest: answers(h=h, **rest), reaches)


def seepage_face(dice):
    """Polubarinova-Kochina's integrals give the length, the two levels and the seepage face of an upright dam."""
    b, head, k = dice.between(0.3, 0.95), dice.decades(0, 2), dice.decades(-7, 0)
    a = b * dice.between(0.05, 0.8)
    integrands = (
        lambda s: ellipkm1((1 - b) * s) / math.sqrt(1 - a - (1 - b) * s),
        lambda s: ellipk(a + (b - a) * s) / math.sqrt(1 - a - (b - a) * s),
        lambda s: ellipk(a * s) * math.sqrt(a * s / ((1 - a * s) * (b - a * s))),
        lambda s: ellipkm1(s) * math.sqrt(s * (1 - s) / ((1 - (1 - a) * s) * (1 - (1 - b) * s))),
    )
    unit, *sizes = (integral(lambda turn, one=one: one(math.sin(turn) ** 2), 0, math.pi / 2) for one in integrands)
    length, tail, face = (head * size / unit for size in sizes)
    case = {
        "parameters": {"H": head, "h": tail},
        "mesh": dice.box([[0, length], [0, head * dice.between(1.05, 1.4)]]),
        "equation": {"conductivity": k, "water_table": "y"},
        "boundaries": seepage_walls(0, length),
        "quantities": {"length": {"integral": "face", "of": "wet"}, "flow": {"inflow": "up"}},
    }
    return case, {"length": face, "flow": k * (head**2 - tail**2) / (2 * length)}


def unconfined_well(dice):
    """Dupuit's flow into a well is exact, though the water leaves the ground above the level in the well."""
    head, k = dice.decades(0, 2), dice.decades(-6, 0)
    outer, tail = head * dice.decades(0, 1), head * dice.between(0.2, 0.8)
    inner = outer * dice.decades(-2.5, -0.7)
    case = {
        "parameters": {"H": head, "h": tail, "k": k},
        "mesh": dice.box([[inner, outer], [0, head * dice.between(1.15, 1.4)]], axisymmetric=True),
        "equation": {"conductivity": "k", "water_table": "y"},
        "boundaries": seepage_walls(outer, inner),
        "quantities": {"flow": {"inflow": "up"}},
    }

    def answers(H, h, k):
        return {"flow": math.pi * k * (H**2 - h**2) / math.log(outer / inner)}

    return asked(dice, case, answers, {"H": 0.08 * head, "h": 0.1 * tail, "k": k / 2})


def one_sided_wall(dice):
    """A wall holds u at a limit up to a point, and lets it go beyond, where it varies as the distance to the 1.5."""
    size, sign, (level, span) = dice.decades(-2, 2), dice.pick(1, -1), dice.temperatures()
    sides, k = [[0, 2 * size], [0, size * dice.between(0.5, 1.5)]], dice.decades(-2, 2)
    edge, probe = size * dice.between(0.6, 1.4), [size * dice.between(0.2, 1.8), size * dice.between(0, 0.4)]
    # This is the real part of z^1.5, with no angle that jumps along the wall.
    value = f"{level} - {sign * span / size**1.5} * sqrt(abs(r + x - a) / 2) * (2 * (x - a) - r)"
    case = {
        "parameters": {"a": edge, "r": "hypot(x - a, y)"},
        "mesh": dice.box(sides),
        "equation": {"conductivity": k},
        "boundaries": {"ymin": {"at_most" if sign > 0 else "at_least": level}, "rest": {"value": value}},
        "quantities": {"probe": {"point": probe}, "wall": {"average": "ymin"}},
    }

    def u(x, y, a=edge):
        return level - sign * span * (np.hypot(x - a, y) / size) ** 1.5 * np.cos(1.5 * np.arctan2(y, x - a))

    def answers(a):
        return {"probe": u(*probe, a), "wall": level - sign * span * (2 - a / size) ** 2.5 / 5}

    case, right = asked(dice, case, answers, {"a": 0.3 * size}, ("value", "value", "slope", "spread"))
    return case, right if callable(right) else right | {FIELD: field_in(sides, u)}


def capped_face(dice):
    """A face is heated until it reaches a limit, and is held there. The series starts anew at that moment."""
    slab, k, capacity, (level, span) = Slab(dice, (1, 1, 2)), dice.decades(-1, 2), dice.decades(3, 6), (20, 50)
    reached, later, unit = dice.between(0.05, 0.6), dice.decades(-1.5, -0.3), capacity * slab.depth**2 / k
    n, m = np.arange(1, 60) * np.pi, (np.arange(60)[:, None] + 0.5) * np.pi
    waves = -2 * np.exp(-(n**2) * reached) / n**2
    limit = reached + 1 / 3 + waves.sum()
    # These are the sine terms of x² / 2 - x + the sum of the waves times (cos n x - 1).
    terms = 2 * (-1 / m**3 + (waves * (m / (m**2 - n**2) - 1 / m)).sum(axis=1, keepdims=True)) * np.exp(-(m**2) * later)
    case = {
        "mesh": slab.mesh,
        "equation": {"conductivity": k, "capacity": capacity},
        "boundaries": {"xmin": {"influx": k * span / slab.depth, "at_most": level + span * limit}},
        "time": {"end": (reached + later) * unit, "initial": level},
        "quantities": {"back": {"point": slab.at(1)}, "mean": {"average": "all"}},
    }
    back, mean = (level + span * (limit + (terms * weights).sum()) for weights in (np.sin(m), 1 / m))
    return case, {"back": back, "mean": mean}


FAMILIES = [
    grey_shells,
    round_cavity,
    facing_plates,
    finned_block,
    thin_gap,
    clad_plate,
    coated_core,
    buried_body,
    ball_in_space,
    layered_ground,
    coplanar_strips,
    upright_dam,
    seepage_face,
    unconfined_well,
    one_sided_wall,
    capped_face,
]
