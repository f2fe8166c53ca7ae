"""Steady families with a jump, a kink or a narrow peak, in u or in space."""

import math

import numpy as np
from bumps import Bump
from dice import Slab
from scipy.optimize import brentq
from truths import FIELD, Roughly, field_in, gauss, integral, inverse, slope


def bump_in_k_of_u(dice):
    """A wall whose conductivity has a bump in u. Kirchhoff's variable, the integral of k du, is linear."""
    slab, k, (cold, span) = Slab(dice), dice.decades(-2, 2), dice.temperatures()
    bump, gain, share = Bump.within(dice, cold, cold + span), dice.decades(-1, 1.7) - 1, dice.between(0.1, 0.9)
    hot, conductance = cold + span, k * slab.area / slab.depth
    case = {
        "parameters": {"at": bump.at, "cold": cold},
        "mesh": slab.mesh,
        "equation": {"conductivity": f"{k} * (1 + {gain} * {bump.text('u')})"},
        "boundaries": {"xmin": {"value": "cold"}, "xmax": {"value": hot}},
        "quantities": {"flow": {"inflow": "xmax"}, "probe": {"point": slab.at(share)}},
    }
    if dice.pick(True, False):
        case["quantities"]["flow"]["sensitivity"] = ["cold", "at"]
        case["quantities"]["probe"]["sensitivity"] = ["cold"]

    def kirchhoff(u):
        return u - cold + gain * bump.area(cold, u)

    probe = inverse(kirchhoff, share * kirchhoff(hot), cold, hot)
    return case, {
        "flow": conductance * kirchhoff(hot),
        "probe": probe,
        "dflow/dcold": -conductance * (1 + gain * bump(cold)),
        "dflow/dat": Roughly(conductance * gain * (bump(cold) - bump(hot)), 1e-9 * conductance),
        "dprobe/dcold": (1 - share) * (1 + gain * bump(cold)) / (1 + gain * bump(probe)),
        FIELD: field_in(slab.sides, lambda x, *_: inverse(kirchhoff, x / slab.depth * kirchhoff(hot), cold, hot)),
    }


class _Oval:
    """A box with an ellipse or an ellipsoid inside it, on whose rim the parameter `s` is 1."""

    def __init__(self, dice, dims):
        self.dim, size = dice.pick(*dims), dice.decades(-3, 2)
        self.sides = [[0, size]] * self.dim
        self.mesh = dice.box(self.sides)
        self.centre = [size * dice.between(0.4, 0.6) for _ in self.sides]
        self.radii = [size * dice.between(0.25, 0.39) for _ in self.sides]
        self.measure = (2, math.pi, 4 * math.pi / 3)[self.dim - 1] * math.prod(self.radii)
        self.offsets = [f"(({x} - {c}) / {r})" for x, c, r in zip("xyz", self.centre, self.radii, strict=False)]
        self.text = " + ".join(f"{offset}^2" for offset in self.offsets)
        self.laplacian = sum(2 / r**2 for r in self.radii)

    def s(self, *point):
        return sum(((x - c) / r) ** 2 for x, c, r in zip(point, self.centre, self.radii, strict=True))


def hot_area(dice):
    """The integral of a threshold in u, whose edge is an ellipse or an ellipsoid that crosses the cells."""
    oval, k, (base, span) = _Oval(dice, (1, 2, 2, 2, 3)), dice.decades(-2, 2), dice.temperatures()
    steepness = " + ".join(f"4 * {offset}^2 / {r**2}" for offset, r in zip(oval.offsets, oval.radii, strict=True))
    text, source, height, s_at = dice.pick(
        ("(1 - s)", oval.laplacian, lambda s: 1 - s, lambda v: 1 - v),
        (
            f"(exp(-s) - {1 / math.e})",
            f"exp(-s) * ({oval.laplacian} - ({steepness}))",
            lambda s: np.exp(-s) - 1 / math.e,
            lambda v: -math.log(v + 1 / math.e),
        ),
    )
    # These shapes are 0 outside the rim, where u is under `base`.
    bump = Bump.within(dice, 0, span * float(height(0)), ("jump", "jump", "ramp", "band", "spike"))
    case = {
        "parameters": {"s": oval.text, "at": base + bump.at, "load": span},
        "mesh": oval.mesh,
        "equation": {"conductivity": k, "source": f"{k} * load * {source}"},
        "boundaries": {"rest": {"value": f"{base} + load * {text}"}},
        "quantities": {"hot": {"integral": "all", "of": bump.text("u")}},
    }
    if dice.pick(True, False):
        case["quantities"]["hot"]["sensitivity"] = ["load", "at"]

    def hot(load=span, at=bump.at):
        moved = bump.moved(at)
        stops = [math.sqrt(s_at(u / load)) for u in moved.stops if 0 < u < load * height(0)]
        return (
            oval.measure * oval.dim * integral(lambda r: moved(load * height(r * r)) * r ** (oval.dim - 1), 0, 1, stops)
        )

    return case, {
        "hot": hot(),
        "dhot/dload": slope(hot, span, 1e-4 * span),
        "dhot/dat": slope(lambda at: hot(at=at), bump.at, 1e-4 * span),
        FIELD: field_in(oval.sides, lambda *point: base + span * height(oval.s(*point))),
    }


def thawed_core(dice):
    """A heated body whose conductivity jumps on a closed front. Kirchhoff's variable is a paraboloid."""
    oval, k, (level, span) = _Oval(dice, (2, 2, 2, 3)), dice.decades(-2, 2), dice.temperatures()
    ratio, top = dice.decades(-1, 1), dice.between(0.2, 0.9)
    probe = [c + r * dice.between(-0.6, 0.6) for c, r in zip(oval.centre, oval.radii, strict=True)]
    varied = {"sensitivity": ["top"]} if dice.pick(True, False) else {}
    case = {
        "parameters": {"s": oval.text, "top": top},
        "mesh": oval.mesh,
        "equation": {"conductivity": f"where(u > {level}, {k * ratio}, {k})", "source": k * span * oval.laplacian},
        "boundaries": {"rest": {"value": f"{level} + {span} * (top - s)"}},
        "quantities": {"probe": {"point": probe} | varied, "core": {"integral": "all", "of": f"u > {level}"} | varied},
    }

    def exact(*point):
        return level + span * (top - oval.s(*point)) / np.where(oval.s(*point) < top, ratio, 1)

    core = oval.measure * top ** (oval.dim / 2)
    return case, {
        "probe": exact(*probe),
        "dprobe/dtop": span / (ratio if oval.s(*probe) < top else 1),
        "core": core,
        "dcore/dtop": oval.dim / 2 * core / top,
        FIELD: field_in(oval.sides, exact),
    }


def bump_in_space(dice):
    """A wall with a bump along x in its resistivity, in its source or in the weight of an integral."""
    slab, k = Slab(dice), dice.decades(-2, 2)
    bump, depth, share = Bump.within(dice, 0, slab.depth), slab.depth, dice.between(0.1, 0.9)
    resists, heats = dice.pick((dice.decades(-1, 2.5) - 1, 0), (0, dice.decades(0, 2.5) / depth**2), (0, 0))
    varied = {"sensitivity": ["at"]} if dice.pick(True, False) else {}
    case = {
        "parameters": {"at": bump.at},
        "mesh": slab.mesh,
        "equation": {
            "conductivity": f"{k} / (1 + {resists} * {bump.text('x')})" if resists else k,
            "source": f"{k * heats} * {bump.text('x')}" if heats else 0,
        },
        "boundaries": {"xmin": {"value": 0}, "xmax": {"value": 1}},
        "quantities": {"weighted": {"integral": "all", "of": f"u * {bump.text('x')}"} | varied},
    }
    if resists or heats:
        case["quantities"] = {"flow": {"inflow": "xmin"} | varied, "probe": {"point": slab.at(share)} | varied}

    def answers(at):
        moved = bump.moved(at)

        def sag(x):
            return heats * integral(lambda s: (x - s) * moved(s), 0, x, moved.stops) if heats else 0

        start = (1 + sag(depth)) / (depth + resists * moved.area(0, depth))
        return {
            "flow": -k * slab.area * start,
            "probe": start * (share * depth + resists * moved.area(0, share * depth)) - sag(share * depth),
            "weighted": slab.area * integral(lambda x: x / depth * moved(x), 0, depth, moved.stops),
        }

    slopes = {
        f"d{name}/dat": slope(lambda at, name=name: answers(at)[name], bump.at, bump.width / 100)
        for name in case["quantities"]
    }
    return case, answers(bump.at) | slopes


def bump_in_a_film(dice):
    """A plate whose film has a bump along the face. A cosine series on that face gives the answers."""
    size, k, depth = dice.decades(-3, 2), dice.decades(-2, 2), dice.decades(-0.5, 0.3)
    bump = Bump.within(dice, 0, 1)
    biot, gain = dice.decades(-1, 0.5), dice.decades(0, 1.5)
    sides = [[0, depth * size], [0, size], [0, size]][: dice.pick(2, 2, 2, 3)]
    probe = [dice.between(0.3, 0.8) * side[1] for side in sides]
    film = f"{biot * k / size} * (1 + {gain} * {bump.text(f'y / {size}')})"
    case = {
        "parameters": {"at": bump.at},
        "mesh": dice.box(sides),
        "equation": {"conductivity": k},
        "boundaries": {"xmin": {"value": 0}, "xmax": {"h": film, "ambient": 1}},
        "quantities": {"flow": {"inflow": "xmax"}, "probe": {"point": probe}},
    }
    ends = np.unique(np.clip([*np.linspace(0, 1, 301), *bump.stops], 0, 1))
    y, weights = (part.ravel() for part in gauss(ends[:-1, None], ends[1:, None], 16))
    moments = np.cos(np.pi * np.outer(np.arange(1200), y)) @ (weights * biot * (1 + gain * bump(y)))

    def answers(count):
        n = np.arange(count)
        m, x = np.pi * n[1:], probe[0] / size
        matrix = (moments[n[:, None] + n] + moments[abs(n[:, None] - n)]) / 2
        face = np.linalg.solve(matrix + np.diag([1 / depth, *(m / np.tanh(m * depth) / 2)]), moments[:count])
        decay = np.exp(m * (x - depth)) * np.expm1(-2 * m * x) / np.expm1(-2 * m * depth)
        value = face[0] * x / depth + face[1:] @ (decay * np.cos(m * probe[1] / size))
        return {"flow": k * face[0] / depth * size ** (len(sides) - 2), "probe": value}

    fine, coarse = answers(600), answers(300)
    return case, {name: Roughly(value, 2 * abs(value - coarse[name])) for name, value in fine.items()}


def steep_film(dice):
    """A wall whose film rises steeply with u, and whose face settles on that rise."""
    slab, k, (air, span) = Slab(dice), dice.decades(-2, 2), dice.temperatures()
    bump = Bump.within(dice, air, air + span, ("smooth jump", "ramp"))
    biot, gain, face = dice.decades(-1, 1), dice.decades(0, 2), bump.at + bump.width * dice.between(0.05, 0.95)

    def wall_for(face):
        return face + biot * (1 + gain * float(bump(face))) * (face - air)

    def face_for(wall):
        return brentq(lambda u: wall_for(u) - wall, air, wall, xtol=1e-15 * span, rtol=1e-15)

    wall = wall_for(face)
    film = f"{biot * k / slab.depth} * (1 + {gain} * {bump.text('u')})"
    case = {
        "parameters": {"at": bump.at, "wall": wall},
        "mesh": slab.mesh,
        "equation": {"conductivity": k},
        "boundaries": {"xmin": {"value": "wall"}, "xmax": {"h": film, "ambient": air}},
        "quantities": {"face": {"average": "xmax", "sensitivity": ["wall"]}, "flow": {"inflow": "xmin"}},
    }
    flow = k * slab.area * (wall - face) / slab.depth
    return case, {"face": face, "flow": flow, "dface/dwall": slope(face_for, wall, 1e-3 * (wall - face))}


FAMILIES = [bump_in_k_of_u, hot_area, thawed_core, bump_in_space, bump_in_a_film, steep_film]
