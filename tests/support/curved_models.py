"""Families for the hunt whose blocks are curved or slanted, each with a closed form."""

import math

FAMILIES = []


def family(function):
    FAMILIES.append(function)
    return function


def _circle(x, y, radius, **role):
    return {"circle": {"centre": [x, y], "radius": radius}, **role}


@family
def eccentric_cable(dice):
    """A core that may nearly touch its sheath, far from the origin."""
    outer, k, angle = dice.decades(-6, 2), dice.decades(-2, 2), dice.between(0, 2 * math.pi)
    inner = outer * dice.decades(-2, -0.1)
    offset, x = (outer - inner) * (1 - dice.decades(-2, 0)), outer * dice.pick(0, 3, 1000)
    core = _circle(x + offset * math.cos(angle), offset * math.sin(angle), inner, boundary="core")
    case = {
        "mesh": {"blocks": [_circle(x, 0, outer, region="gap"), core]},
        "equation": {"conductivity": k},
        "boundaries": {"core": {"value": 1}, "rest": {"value": 0}},
        "quantities": {"C": {"inflow": "core"}},
    }
    return case, {"C": 2 * math.pi * k / math.acosh((outer**2 + inner**2 - offset**2) / (2 * outer * inner))}


@family
def lagged_vessel(dice):
    """A pipe or a sphere with two layers and a film: as a section, about an axis, or in space."""
    form, radii = dice.pick("section", "section", "revolved", "revolved", "space"), [dice.decades(-3, 1)]
    for _ in range(2):
        radii.append(radii[-1] * (1 + dice.decades(-0.7 if form == "space" else -2.5, 0.3)))
    (a, b, c), steel, wool = radii, dice.decades(0, 2), dice.decades(-2, 0)
    h, dim = dice.decades(-1, 2) * wool / c, 2 + (form == "space")
    roles = [(c, {"region": "wool"}), (b, {"region": "steel"}), (a, {"boundary": "bore"})]
    blocks = [{("circle", "sphere")[dim - 2]: {"centre": [0] * dim, "radius": r}, **role} for r, role in roles]
    if form == "section":
        film = 1 / (2 * math.pi * c * h)
        resistance = film + (math.log(b / a) / steel + math.log(c / b) / wool) / (2 * math.pi)
    else:
        film = 1 / (4 * math.pi * c**2 * h)
        resistance = film + ((1 / a - 1 / b) / steel + (1 / b - 1 / c) / wool) / (4 * math.pi)
    angle = dice.between(-1.5, 1.5)
    case = {
        "mesh": {"blocks": blocks, "axisymmetric": form == "revolved"},
        "regions": {"steel": {"conductivity": steel}, "wool": {"conductivity": wool}},
        "boundaries": {"bore": {"value": 1}, "rest": {"h": h, "ambient": 0}},
        "quantities": {
            "loss": {"inflow": "bore"},
            "skin": {"point": [c * math.cos(angle), c * math.sin(angle), 0][:dim]},
        },
    }
    return case, {"loss": 1 / resistance, "skin": film / resistance}


@family
def grooved_shaft(dice):
    """Weber's torsion of a round shaft with a round groove, whose centre is on its rim."""
    a = dice.decades(-3, 1)
    b, angle = a * dice.decades(-1.5, 0), dice.between(-0.5, 0.5)
    r = b + (2 * a * math.cos(angle) - b) * dice.between(0.05, 0.9)
    case = {
        "mesh": {"blocks": [_circle(a, 0, a, region="shaft"), _circle(0, 0, b, boundary="groove")]},
        "equation": {"conductivity": 1, "source": 2},
        "boundaries": {"groove": {"value": 0}, "rest": {"value": 0}},
        "quantities": {"stress": {"point": [r * math.cos(angle), r * math.sin(angle)]}},
    }
    return case, {"stress": (r**2 - b**2) * (2 * a * math.cos(angle) / r - 1) / 2}


@family
def turned_triangle(dice):
    """Torsion of an equilateral triangle, at any angle and in either direction."""
    radius, start, way = dice.decades(-4, 2), dice.between(0, 7), dice.pick(1, -1)
    angles = [start + way * 2 * math.pi * corner / 3 for corner in range(3)]
    case = {
        "mesh": {
            "blocks": [{"region": "bar", "polygon": [[radius * math.cos(t), radius * math.sin(t)] for t in angles]}]
        },
        "equation": {"conductivity": 1, "source": 2},
        "boundaries": {"rest": {"value": 0}},
        "quantities": {"half_J": {"integral": "all"}, "peak": {"max": "all"}},
    }
    return case, {"half_J": 9 * math.sqrt(3) * radius**4 / 160, "peak": radius**2 / 6}
