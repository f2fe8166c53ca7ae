"""Families with advection, further fields and laws of the gradient, with closed-form or manufactured solutions."""

import math

import numpy as np
from dice import Slab
from scipy.special import erfc, erfcx, k0e
from symbols import Term, cos, derivative, evaluate, exp, sin
from truths import FIELD, FieldValues, Roughly, field_in, integral, slope

X, Y = Term("x"), Term("y")
SQUARE = [[0, 1], [0, 1]]
MU0 = 4e-7 * math.pi
# B in tesla and H in A/m. The last row continues with the slope of empty space.
STEELS = [
    (
        [0, 0.2, 0.5, 0.8, 1.0, 1.2, 1.3, 1.4, 1.5, 1.6, 1.7, 1.8, 1.9, 2.0, 2.1, 2.2, 10],
        [0, 35, 58, 88, 120, 185, 260, 480, 1300, 3400, 6800, 12000, 20500, 38000, 90000, 169000, 6376000],
    ),
    (
        [0, 0.2003, 0.5, 0.8, 1.1, 1.302, 1.524, 1.73, 1.87, 1.99, 2.04, 2.07, 2.2, 10],
        [0, 238.7, 477.5, 795.8, 1273, 1591.5, 3183, 7957.7, 15915, 31831, 47746, 63662, 159155, 6366000],
    ),
    ([0, 0.3, 0.6, 0.7, 0.75, 0.78, 0.8, 10], [0, 2, 6, 15, 80, 1000, 15000, 7336000]),
]


def rise(peclet, share):
    """The solution of u'' = peclet u' that goes from 0 to 1."""
    return np.exp(peclet * (share - 1)) * np.expm1(-peclet * share) / np.expm1(-peclet)


def rise_text(peclet, share):
    return f"((exp({peclet} * ({share} - 1)) - {math.exp(-peclet)}) / {-math.expm1(-peclet)})"


def inside(dice):
    return [dice.between(0.05, 0.95), dice.between(0.05, 0.95)]


def ring(inner, outer, function):
    """The true field at points that are spread evenly over a ring, from a function of the radius and the angle."""
    rng = np.random.default_rng(0)
    r, turn = np.sqrt(rng.uniform((1.01 * inner) ** 2, (0.99 * outer) ** 2, 400)), rng.uniform(0, 2 * np.pi, 400)
    return FieldValues(np.column_stack([r * np.cos(turn), r * np.sin(turn)]), function(r, turn))


def circle(radius, **name):
    return {"circle": {"centre": [0, 0], "radius": radius}, **name}


def outflow_layer(dice):
    """A heated stream runs into a wall that is held."""
    slab, k, (level, span) = Slab(dice), dice.decades(-3, 2), dice.temperatures()
    peclet, heating = dice.decades(-2, 4) * slab.mesh["cells"][0], dice.pick(0, dice.between(-1, 2))
    b, far = peclet * k / slab.depth, dice.between(0.1, 0.95)
    near = 1 - min(dice.decades(-0.5, 0.5) / peclet, 0.5)

    def u(share, peclet=peclet):
        return level + span * (heating * share + (1 - heating) * rise(peclet, share))

    case = {
        "parameters": {"k": k},
        "mesh": slab.mesh,
        "equation": {
            "conductivity": "k",
            "advection": [b, 0, 0][: len(slab.sides)],
            "source": b * span * heating / slab.depth,
        },
        "boundaries": {"xmin": {"value": level}, "xmax": {"value": level + span}},
        "quantities": {
            "far": {"point": slab.at(far)},
            "near": {"point": slab.at(near), "sensitivity": "k"},
            "mean": {"average": "all"},
            "wall": {"inflow": "xmax"},
        },
    }
    scale = -math.expm1(-peclet)
    return case, {
        "far": Roughly(u(far), 1e-10 * span),
        "near": u(near),
        "dnear/dk": slope(lambda other: u(near, peclet * k / other), k, 1e-3 * k),
        "mean": level + span * (heating / 2 + (1 - heating) * (1 / peclet - math.exp(-peclet) / scale)),
        "wall": k * span * slab.area / slab.depth * (heating + (1 - heating) * peclet / scale),
        FIELD: field_in(slab.sides, lambda x, *_: u(x / slab.depth)),
    }


def oblique_layers(dice):
    """A stream at an angle leaves a square through two cold walls."""
    mesh, turn, probe = dice.box(SQUARE), dice.between(0.1, 1.47), inside(dice)
    speed = dice.decades(-1, 4) * mesh["cells"][0]
    bx, by = speed * math.cos(turn), speed * math.sin(turn)
    along, across = (f"({name} - {rise_text(b, name)})" for b, name in ((bx, "x"), (by, "y")))

    def u(x, y):
        return (x - rise(bx, x)) * (y - rise(by, y))

    mean_x, mean_y = (0.5 - 1 / b + math.exp(-b) / -math.expm1(-b) for b in (bx, by))
    case = {
        "mesh": mesh,
        "equation": {"conductivity": 1, "advection": [bx, by], "source": f"{bx} * {across} + {by} * {along}"},
        "boundaries": {name: {"value": 0} for name in ("xmin", "xmax", "ymin", "ymax")},
        "quantities": {"probe": {"point": probe}, "mean": {"average": "all"}, "wall": {"inflow": "xmax"}},
    }
    wall = (1 + bx / math.expm1(-bx)) * mean_y
    return case, {"probe": u(*probe), "mean": mean_x * mean_y, "wall": wall, FIELD: field_in(SQUARE, u)}


def wave(dice):
    along, across = (dice.between(1, 6) * axis + dice.between(0.1, 3) for axis in (X, Y))
    return sin(along) * cos(across)


def source_for(u, k, velocity=(0, 0)):
    """Return -div(k grad u) + velocity · grad u."""
    slopes = {name: derivative(u, name) for name in "xy"}
    return sum(
        -1 * derivative(k * one, name) + b * one for b, (name, one) in zip(velocity, slopes.items(), strict=True)
    )


def answers_of(dice, case, name, u):
    """Ask for a value and the mean of a manufactured field on the square."""
    probe, (nodes, weights) = inside(dice), np.polynomial.legendre.leggauss(30)
    which = {} if name == "u" else {"field": name}
    case["quantities"] |= {f"{name}_probe": {"point": probe, **which}, f"{name}_mean": {"average": "all", **which}}
    mean = weights @ evaluate(u, x=(nodes[:, None] + 1) / 2, y=(nodes + 1) / 2) @ weights / 4
    right = {f"{name}_probe": evaluate(u, x=probe[0], y=probe[1]), f"{name}_mean": mean}
    return right | ({} if which else {FIELD: field_in(SQUARE, lambda x, y: evaluate(u, x=x, y=y))})


def rotating_flow(dice):
    """A smooth field in a flow that turns about a corner or the centre, or in a closed eddy."""
    mesh, u = dice.box(SQUARE), wave(dice)
    eddy = (sin(math.pi * X) * cos(math.pi * Y), -1 * cos(math.pi * X) * sin(math.pi * Y))
    speed = dice.decades(-1, 4) * mesh["cells"][0]
    velocity = [speed * one for one in dice.pick((-1 * Y, X), (0.5 - Y, X - 0.5), eddy)]
    case = {
        "mesh": mesh,
        "equation": {"conductivity": 1, "advection": list(map(str, velocity))},
        "boundaries": {"rest": {"value": str(u)}},
        "quantities": {},
    }
    case["equation"]["source"] = str(source_for(u, 1, velocity))
    return case, answers_of(dice, case, "u", u)


def inner_layer(dice):
    """A plume from upstream of the square, which may be far thinner than a cell. Its Bessel function is of order ½."""
    mesh, turn, start = dice.box(SQUARE), dice.between(-0.35, 0.35), (-dice.decades(-1.5, 0), dice.between(0.4, 0.6))
    speed, c, s = dice.decades(-1, 4) * mesh["cells"][0], math.cos(turn), math.sin(turn)
    dx, dy = f"(x + {-start[0]})", f"(y - {start[1]})"
    r, along = f"sqrt({dx}**2 + {dy}**2)", f"({c} * {dx} + {s} * {dy})"
    text = f"1 + exp({speed / 2} * ({along} - {r})) * sqrt({r} + {along}) / {r}"

    def u(x, y):
        return evaluate(text, x=x, y=y, sqrt=np.sqrt)

    x, probe = dice.between(0.2, 0.9), inside(dice)
    near = [x, float(np.clip(start[1] + s / c * (x - start[0]) + dice.between(-2, 2) / speed**0.5, 0.05, 0.95))]
    case = {
        "mesh": mesh,
        "equation": {"conductivity": 1, "advection": [speed * c, speed * s]},
        "boundaries": {"rest": {"value": text}},
        "quantities": {"near": {"point": near}, "probe": {"point": probe}, "highest": {"max": "all"}},
    }
    highest = Roughly(u(0, start[1] + np.linspace(-0.4, 0.4, 400_001)).max(), 1e-5)
    return case, {"near": u(*near), "probe": u(*probe), "highest": highest, FIELD: field_in(SQUARE, u)}


def travelling_front(dice):
    """Ogata and Banks's front, which has not yet reached the far end."""
    slab, capacity = Slab(dice, (1, 1, 1, 2)), dice.decades(-1, 6)
    speed, way = dice.decades(-3, 1), slab.depth * dice.between(0.2, 0.4)
    spread = speed * slab.depth / max(dice.decades(0, 4) * slab.mesh["cells"][0], 100)
    end = way / speed
    width = 2 * math.sqrt(spread * end)

    def u(x, *_):
        return (erfc((x - way) / width) + np.exp(-(((x - way) / width) ** 2)) * erfcx((x + way) / width)) / 2

    near, behind = way + width * dice.between(-1, 1), way * dice.between(0.2, 0.8)
    case = {
        "mesh": slab.mesh,
        "equation": {
            "conductivity": spread * capacity,
            "capacity": capacity,
            "advection": [speed * capacity, 0][: len(slab.sides)],
        },
        "boundaries": {"xmin": {"value": 1}},
        "time": {"end": end, "initial": 0},
        "quantities": {
            "near": {"point": slab.at(near / slab.depth)},
            "behind": {"point": slab.at(behind / slab.depth)},
            "mean": {"average": "all"},
        },
    }
    mean = integral(u, 0, slab.depth, [way - 6 * width, way, way + 6 * width]) / slab.depth
    return case, {"near": u(near), "behind": u(behind), "mean": mean, FIELD: field_in(slab.sides, u)}


def exchange(dice):
    """Heat enters one field and passes to the other, within a layer that may be far thinner than a cell."""
    slab, k, other = Slab(dice), dice.decades(-2, 2), dice.decades(-2, 2)
    rate, share = dice.decades(-1, 3.5) / slab.depth, dice.between(0.05, 0.95)
    trade, depth = rate**2 / (1 / k + 1 / other), slab.depth

    def gap(x):
        return (np.exp(-rate * x) - np.exp(rate * (x - 2 * depth))) / (1 + np.exp(-2 * rate * depth)) / (k * rate)

    def u(x, *_):
        return (depth - x + other * gap(x)) / (k + other)

    case = {
        "mesh": slab.mesh,
        "equation": {"conductivity": k, "source": f"{trade} * (w - u)"},
        "boundaries": {"xmin": {"influx": 1}, "xmax": {"value": 0}},
        "fields": {
            "w": {
                "equation": {"conductivity": other, "source": f"{trade} * (u - w)"},
                "boundaries": {"xmax": {"value": 0}},
            }
        },
        "quantities": {
            "face": {"average": "xmin"},
            "other": {"field": "w", "point": slab.at(share)},
            "gap": {"average": "xmin", "of": "u - w"},
            "leaving": {"field": "w", "inflow": "xmax"},
        },
    }
    kept = 2 * math.exp(-rate * depth) / (1 + math.exp(-2 * rate * depth))
    return case, {
        "face": u(0),
        "other": u(share * depth) - gap(share * depth),
        "gap": gap(0),
        "leaving": -slab.area * other * (1 - kept) / (k + other),
        FIELD: field_in(slab.sides, u),
    }


def made_pair(dice):
    """One manufactured field drives another by its source, conductivity or velocity, and may be driven in turn."""
    u, w, scale = wave(dice), wave(dice), dice.pick(1, 1, 1e-6, 1e6)
    bend, push, back = dice.pick(0, 0.5, 2), dice.pick(0, dice.decades(0, 3)), dice.pick(0, 0.5)
    carry, named = dice.pick(0, dice.decades(0, 2)), f"(w / {scale})"
    velocity = [carry * derivative(w, "y"), -carry * derivative(w, "x")]
    equation = {
        "conductivity": f"exp({bend} * {named})" if bend else 1,
        "source": f"{source_for(u, exp(bend * w) if bend else 1, velocity)} + {push} * ({named} - {w})",
    }
    if carry:
        equation["advection"] = [f"{carry / scale} * w.uy", f"-{carry / scale} * w.ux"]
    if back:
        equation["source"] += f" - {push} * (u - {u})"
    driver = {
        "conductivity": f"exp({back} * u)" if back else 1,
        "source": str(scale * source_for(w, exp(back * u) if back else 1)),
    }
    case = {
        "mesh": dice.box(SQUARE),
        "equation": equation,
        "boundaries": {"rest": {"value": str(u)}},
        "fields": {"w": {"equation": driver, "boundaries": {"rest": {"value": str(scale * w)}}}},
        "quantities": {},
    }
    return case, answers_of(dice, case, "u", u) | answers_of(dice, case, "w", scale * w)


def joule_bar(dice):
    """Kohlrausch's relation: u + a u² / 2 = V (volts - V) / 2, for a resistivity of 1 + a u."""
    slab, a, volts = Slab(dice), dice.decades(-2, 1), dice.decades(-0.5, 1)
    hottest, turn = (math.sqrt(1 + a * volts**2 / 4) - 1) / a, math.atan(math.sqrt(a) * volts / 2)

    def u(x, *_):
        return (np.cos(turn * (2 * x / slab.depth - 1)) / math.cos(turn) - 1) / a

    case = {
        "parameters": {"volts": volts},
        "mesh": slab.mesh,
        "equation": {"conductivity": 1, "source": "V.loss"},
        "boundaries": {"xmin": {"value": 0}, "xmax": {"value": 0}},
        "fields": {
            "V": {
                "equation": {"conductivity": f"1 / (1 + {a} * u)"},
                "boundaries": {"xmin": {"value": 0}, "xmax": {"value": "volts"}},
            }
        },
        "quantities": {"hottest": {"max": "all", "sensitivity": "volts"}, "current": {"field": "V", "inflow": "xmax"}},
    }
    return case, {
        "hottest": hottest,
        "dhottest/dvolts": volts / 4 / (1 + a * hottest),
        "current": 2 * turn / math.sqrt(a) * slab.area / slab.depth,
        FIELD: field_in(slab.sides, u),
    }


def carried(dice):
    """Where the flux of a head carries heat between the same two walls, u is a function of that head."""
    peclet, K, outer = dice.decades(-1, 3), dice.decades(-6, 1), dice.decades(0.2, 1.5)
    case = {
        "equation": {"conductivity": 1, "advection": [f"{peclet / K} * H.qx", f"{peclet / K} * H.qy"]},
        "boundaries": {"a": {"value": 0}, "b": {"value": 1}},
        "fields": {"H": {"equation": {"conductivity": K}, "boundaries": {"a": {"value": 1}, "b": {"value": 0}}}},
        "quantities": {"heat": {"inflow": "b"}, "water": {"field": "H", "inflow": "a"}},
    }
    if dice.pick(True, False):
        case["mesh"] = {"blocks": [{"region": "sand", "box": box} for box in ([[0, 2], [0, 1]], [[0, 1], [0, 2]])]}
        case["boundaries"]["a"]["where"], case["boundaries"]["b"]["where"] = "x == 2", "y == 2"
        case["quantities"]["probe"] = {"point": [dice.between(0.1, 0.9)] * 2}
        shape, right = 1 / 2.5585231, {"probe": rise(peclet, 0.5)}
    else:
        case["mesh"], r = {"blocks": [circle(outer, region="sand"), circle(1, boundary="a")]}, dice.between(0.3, 0.97)
        case["boundaries"]["rest"] = case["boundaries"].pop("b")
        case["fields"]["H"]["boundaries"]["rest"] = case["fields"]["H"]["boundaries"].pop("b")
        case["quantities"] |= {"heat": {"inflow": "rest"}, "probe": {"point": [0, outer**r]}}
        field = ring(1, outer, lambda r, _: rise(peclet, np.log(r) / math.log(outer)))
        shape, right = 2 * math.pi / math.log(outer), {"probe": rise(peclet, r), FIELD: field}
    flows = {"heat": shape * peclet / -math.expm1(-peclet), "water": K * shape}
    right["probe"] = Roughly(right["probe"], 1e-10)
    return case, right | {name: Roughly(flow, 1e-7 * flow) for name, flow in flows.items()}


def iron_ring(dice):
    """A ring with a B-H table round a wire, up to deep saturation. Ampère's law gives H."""
    (B, H), inner = dice.pick(*STEELS), dice.decades(-2, -1)
    outer, strength = inner * dice.between(1.3, 4), dice.decades(1, 5.5)
    r, turn = dice.between(1.05 * inner, 0.95 * outer), dice.between(0, 6)

    def density(r):
        return np.interp(strength * inner / r, H, B)

    def potential(r, _=None):
        return integral(density, r, outer, [strength * inner / one for one in H[1:]])

    case = {
        "mesh": {
            "blocks": [circle(outer, region="iron"), circle(inner, region="air"), circle(inner / 3, region="wire")]
        },
        "tables": {"H": {"axes": [B], "values": H}},
        "equation": {"conductivity": 1 / MU0},
        "regions": {
            "iron": {"conductivity": "H(gradient) / gradient"},
            "wire": {"power": 2 * math.pi * inner * strength},
        },
        "boundaries": {"rest": {"value": 0}},
        "quantities": {
            "linked": {"point": [inner, 0]},
            "B": {"point": [r * math.cos(turn), r * math.sin(turn)], "of": "gradient"},
        },
    }
    return case, {"linked": potential(inner), "B": density(r), FIELD: ring(inner, outer, np.vectorize(potential))}


def fast_well(dice):
    """Radial flow to a well under Forchheimer's law or a power law."""
    outer, q, dim = dice.decades(0.3, 2), dice.decades(-1, 1), dice.pick(1, 2, 2)
    if dice.pick(True, False):
        drag = dice.decades(-1, 3)
        law, terms = f"2 / (1 + sqrt(1 + {4 * drag} * gradient))", [(1, 1), (drag, 2)]
    else:
        power = dice.pick(0.3, 0.5, 0.8, 1.5, 2, 3)
        law, terms = f"gradient^({1 / power - 1})", [(1, power)]

    def u(r, *_):
        return sum(
            c * q**n * (np.log(outer / r) if n == 1 else (outer ** (1 - n) - r ** (1 - n)) / (1 - n)) for c, n in terms
        )

    sides, r = [[1, outer], [0, 1]][:dim], outer ** dice.between(0.1, 0.9)
    case = {
        "mesh": dice.box(sides, axisymmetric=True),
        "equation": {"conductivity": law},
        "boundaries": {"xmin": dice.pick({"influx": q}, {"value": float(u(1))}), "xmax": {"value": 0}},
        "quantities": {"probe": {"point": [r, 0.4][:dim]}, "flow": {"inflow": "xmax"}},
    }
    return case, {"probe": u(r), "flow": -2 * math.pi * q, FIELD: field_in(sides, u)}


def power_channel(dice):
    """A fluid with a power law in a channel or a pipe. On the axis its conductivity is zero or infinite."""
    power, is_round, load = dice.pick(0.3, 0.5, 0.8, 1.5, 2, 3), dice.pick(False, True), dice.decades(-2, 2)
    sides, x = SQUARE[: dice.pick(1, 2)], dice.between(0.05, 0.95)

    def u(x, *_):
        return (load / (1 + is_round)) ** (1 / power) * (1 - x ** (1 + 1 / power)) / (1 + 1 / power)

    case = {
        "mesh": dice.box(sides, axisymmetric=is_round),
        "equation": {"conductivity": f"gradient^({power - 1})", "source": load},
        "boundaries": {"xmax": {"value": 0}},
        "quantities": {"probe": {"point": [x, 0.4][: len(sides)]}, "fastest": {"max": "all"}},
    }
    return case, {"probe": u(x), "fastest": u(0), FIELD: field_in(sides, u)}


def round_magnet(dice):
    """A cylinder with a uniform imposed flux, inside a shield."""
    outer, k, p, turn = dice.decades(0.1, 1), dice.decades(-2, 2), dice.decades(-2, 6), dice.between(0, 6)
    dipole, (c, s) = p / (k * (1 - outer**-2) + 1 + outer**-2), (math.cos(turn), math.sin(turn))

    def u(r, angle):
        return dipole * np.cos(angle - turn) * (np.minimum(r, 1 / r) - r / outer**2)

    r, within = outer ** dice.between(0.1, 0.9), dipole * (1 - outer**-2)
    case = {
        "mesh": {"blocks": [circle(outer, region="air"), circle(1, region="magnet")]},
        "regions": {"air": {"conductivity": 1}, "magnet": {"conductivity": k, "imposed_flux": [p * c, p * s]}},
        "boundaries": {"rest": {"value": 0}},
        "quantities": {
            "probe": {"point": [r * c, r * s]},
            "within": {"point": [0.2, 0.3], "of": "gradient"},
            "flux": {"average": "magnet", "of": "qx"},
        },
    }
    return case, {"probe": u(r, turn), "within": within, "flux": (p - k * within) * c, FIELD: ring(0, outer, u)}


def bar_magnet(dice):
    """A rectangle with an imposed flux acts as two charged lines, whose field is infinite at their ends."""
    a, b, sides = dice.between(0.05, 0.6), dice.between(0.05, 0.6), [[-1, 1], [-1, 1]]
    pieces = [(f"abs(x - {i * a})", f"(y - {j * b})", i * j) for i in (1, -1) for j in (1, -1)]
    text = " + ".join(
        f"{sign / (2 * math.pi)} * ({y} / 2 * log({x}**2 + {y}**2) + {x} * atan2({y}, {x}))" for x, y, sign in pieces
    )

    def u(x, y):
        return evaluate(text, x=x, y=y, log=np.log, atan2=np.arctan2)

    x, y = a + dice.decades(-2, -0.5), b * dice.between(0, 1.3)
    case = {
        "mesh": {"blocks": [{"region": "air", "box": sides}, {"region": "magnet", "box": [[-a, a], [-b, b]]}]},
        "equation": {"conductivity": 1},
        "regions": {"magnet": {"imposed_flux": [1, 0]}},
        "boundaries": {"rest": {"value": text}},
        "quantities": {"probe": {"point": [x, y]}, "slope": {"point": [x, y], "of": "ux"}, "pole": {"max": "all"}},
    }
    right = {"probe": u(x, y), "slope": slope(lambda x: u(x, y), x, 1e-5), "pole": u(a, 0)}
    return case, right | {FIELD: field_in(sides, u)}


def counterflow(dice):
    """Two streams trade heat, and one of them may stand still. The modes of the pair are exponentials."""
    slab, (level, span) = Slab(dice, (1, 1, 2), depth=1), dice.temperatures()
    b, share = dice.decades(0, 5), dice.between(0.1, 0.9)
    c, trade = b * dice.pick(0, -dice.between(0.2, 0.9), dice.between(0.2, 3)), b * dice.decades(-1, 3)
    rates = np.roots([1, -(b + c), b * c - 2 * trade, trade * (b + c)]).real
    rates = np.append(rates, 0)
    ratios = 1 + (b * rates - rates**2) / trade

    def modes(x):
        return np.exp(rates * (np.asarray(x)[..., None] - (rates > 0)))

    inlet = int(c < 0)
    rows = [modes(0), rates * modes(1), ratios * modes(inlet), ratios * rates * modes(1 - inlet)]
    weights, dim = np.linalg.solve(rows, [span, 0, 0, 0]), len(slab.sides)
    other = {"conductivity": 1, "advection": [c, 0][:dim], "source": f"{trade} * (u - w)"}
    case = {
        "mesh": slab.mesh,
        "equation": {"conductivity": 1, "advection": [b, 0][:dim], "source": f"{trade} * (w - u)"},
        "boundaries": {"xmin": {"value": level + span}},
        "fields": {"w": {"equation": other, "boundaries": {("xmin", "xmax")[inlet]: {"value": level}}}},
        "quantities": {"outlet": {"average": "xmax"}, "other": {"field": "w", "point": slab.at(share)}},
    }
    return case, {
        "outlet": Roughly(level + modes(1) @ weights, 1e-8 * span),
        "other": Roughly(level + modes(share) @ (ratios * weights), 1e-8 * span),
        FIELD: field_in(slab.sides, lambda x, *_: level + modes(x) @ weights),
    }


def line_plume(dice):
    """A line source in a stream, far from the walls in units of the plume's width."""
    speed, turn = dice.decades(1.7, 4), dice.between(-0.2, 0.2)
    (c, s), behind = (math.cos(turn), math.sin(turn)), dice.between(0.2, 1)
    aside = dice.between(0, 3) * math.sqrt(behind / speed)

    def u(along, across):
        r = math.hypot(along, across)
        return math.exp(speed * (along - r) / 2) * k0e(speed * r / 2) / (2 * math.pi)

    case = {
        "mesh": dice.box([[-1, 2], [-1.5, 1.5]]),
        "equation": {"conductivity": 1, "advection": [speed * c, speed * s]},
        "sources": {"hole": {"point": [0, 0], "rate": 1}},
        "boundaries": {"xmin": {"value": 0}, "ymin" if s > 0 else "ymax": {"value": 0}},
        "quantities": {
            "behind": {"point": [behind * c, behind * s]},
            "beside": {"point": [behind * c - aside * s, behind * s + aside * c]},
        },
    }
    return case, {"behind": u(behind, 0), "beside": u(behind, aside)}


def whirled_spot(dice):
    """A Gaussian spot spreads while a rigid rotation carries it round."""
    k, width, end, sides = dice.decades(-5, -2.5), dice.between(0.06, 0.12), dice.between(0.5, 3), [[-1, 1], [-1, 1]]
    spread, centre = width**2 + 4 * k * end, [0.3 * math.cos(end), 0.3 * math.sin(end)]

    def u(x, y):
        return width**2 / spread * np.exp(-((x - centre[0]) ** 2 + (y - centre[1]) ** 2) / spread)

    case = {
        "mesh": dice.box(sides),
        "equation": {"conductivity": k, "capacity": 1, "advection": ["-y", "x"]},
        "boundaries": {"rest": {"value": 0}},
        "time": {"end": end, "initial": f"exp(-((x - 0.3)^2 + y^2) / {width**2})"},
        "quantities": {"centre": {"point": centre}, "highest": {"max": "all"}},
    }
    return case, {"centre": u(*centre), "highest": u(*centre)}


def joule_bend(dice):
    """Kohlrausch's relation in a bend of 2.5585231 squares, whose loss is infinite at the corner."""
    case, right = joule_bar(dice)
    mesh, walls = case["mesh"], case["fields"]["V"]["boundaries"]
    current = right["current"] * mesh["box"][0][1] / math.prod(side[1] for side in mesh["box"][1:]) / 2.5585231
    blocks = [{"region": "bar", "box": box} for box in ([[0, 2], [0, 1]], [[0, 1], [0, 2]])]
    case["mesh"] = {"blocks": blocks, "size": dice.between(0.2, 1), "cell_type": dice.pick("triangle", "quad")}
    case["boundaries"] = {"a": {"where": "x == 2", "value": 0}, "b": {"where": "y == 2", "value": 0}}
    case["fields"]["V"]["boundaries"] = {"a": walls["xmin"], "b": walls["xmax"]}
    case["quantities"]["current"]["inflow"] = "b"
    del right[FIELD]
    return case, right | {"current": Roughly(current, 1e-7 * current)}


def split_inlet(dice):
    """A stream enters hot over a part of its inlet. The answer is a Fourier series."""
    mesh, edge, x = dice.box([[0, 1], [0, 1]]), dice.between(0.2, 0.8), dice.between(0.2, 0.7)
    speed, waves = dice.decades(1, 4) * mesh["cells"][0] + 100, np.pi * np.arange(1, 20_000)
    decay = np.exp(-2 * waves**2 / (speed + np.sqrt(speed**2 + 4 * waves**2)) * x)
    places = {"near": edge + dice.between(-2, 2) * math.sqrt(x / speed), "far": dice.between(0.05, 0.95)}
    case = {
        "mesh": mesh,
        "equation": {"conductivity": 1, "advection": [speed, 0]},
        "boundaries": {"xmin": {"value": f"where(y < {edge}, 2, 1)"}},
        "quantities": {name: {"point": [x, y]} for name, y in places.items()} | {"outlet": {"average": "xmax"}},
    }
    right = {
        name: 1 + edge + 2 * np.sin(waves * edge) / waves * decay @ np.cos(waves * y) for name, y in places.items()
    }
    return case, right | {"outlet": 1 + edge}


FAMILIES = [
    outflow_layer,
    oblique_layers,
    rotating_flow,
    inner_layer,
    travelling_front,
    exchange,
    made_pair,
    joule_bar,
    carried,
    iron_ring,
    fast_well,
    power_channel,
    round_magnet,
    bar_magnet,
    counterflow,
    line_plume,
    whirled_spot,
    joule_bend,
    split_inlet,
]
