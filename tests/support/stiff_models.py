"""Strongly nonlinear families that have exactly one solution, so that a refusal is always wrong."""

import math

import numpy as np
from dice import Slab
from scipy.optimize import brentq
from truths import FIELD, field_in, integral, slope


def fin_in_a_warm_room(dice):
    """A fin only radiates, and its tip is nearly at the room's temperature. The first integral gives its length."""
    k, loss, room, zero = dice.decades(-1, 2.5), dice.decades(-8, -5), dice.between(50, 400), dice.pick(0, -273.15)
    root = room + dice.decades(2, 3.3)
    excess = (root - room) * dice.decades(-9, -1)
    tip, level = room + excess, room + (root - room) * dice.between(0.2, 0.9)
    at_tip = excess * (tip + room) * (tip**2 + room**2)

    def gradient(d):
        """Return it where the fin is warmer than its tip by `d`."""
        return math.sqrt(2 * loss / k * d * np.polyval([1 / 5, tip, 2 * tip**2, 2 * tip**3, at_tip], d))

    def distance(u):
        ends = (math.asinh(math.sqrt((one - tip) / excess)) for one in (u, root))
        return integral(lambda v: excess * math.sinh(2 * v) / gradient(excess * math.sinh(v) ** 2), *ends)

    slab = Slab(dice, depth=distance(tip))
    wall = dice.pick({"value": root + zero}, {"value": root + zero}, {"influx": k * gradient(root - tip)})
    case = {
        "mesh": slab.mesh,
        "equation": {"conductivity": k, "source": f"-{loss} * ((u - ({zero}))^4 - {room}^4)"},
        "boundaries": {"xmin": wall},
        "quantities": {"flow": {"inflow": "xmin"}, "probe": {"point": slab.at(distance(level) / slab.depth)}},
    }
    return case, {"flow": k * gradient(root - tip) * slab.area, "probe": level + zero}


def thermostat(dice):
    """A source switches off above a level, so that a parabola joins a line."""
    slab, k, (cold, span) = Slab(dice), dice.decades(-2, 2), dice.temperatures()
    front, load = dice.between(0.1, 0.8), dice.decades(0, 2.5)
    level = front + load * front**2 / 2
    hot, conductance = level + 1 - front, k * slab.area / slab.depth
    source = f"where(u < {cold + span * level}, {load * span * k / slab.depth**2}, 0)"
    case = {
        "parameters": {"hot": hot},
        "mesh": slab.mesh,
        "equation": {"conductivity": k, "source": source},
        "boundaries": {"xmin": {"value": cold}, "xmax": {"value": f"{cold} + {span} * hot"}},
        "quantities": {"flow": {"inflow": "xmin"} | dice.pick({}, {"sensitivity": ["hot"]})},
    }

    def flow(hot):
        s = brentq(lambda s: (hot - level) * s / (1 - s) + load * s * s / 2 - level, 0, 0.999, xtol=1e-15)
        return -conductance * span * ((hot - level) / (1 - s) + load * s)

    def exact(x, *_):
        return cold + span * (level + x / slab.depth - front - load * np.minimum(x / slab.depth - front, 0) ** 2 / 2)

    return case, {"flow": flow(hot), "dflow/dhot": slope(flow, hot, 1e-4), FIELD: field_in(slab.sides, exact)}


def steep_conductivity(dice):
    """The conductivity changes up to a millionfold across a wall, as an exponential or as a power."""
    slab, k, (cold, span) = Slab(dice), dice.decades(-2, 2), dice.temperatures()
    rate, order, share = dice.between(2, 14), dice.pick(3, 5, -2.5), dice.between(0.1, 0.9)
    scaled, grow = f"(u - {cold}) / {span}", math.expm1(rate / abs(order))
    law, kirchhoff, undo = dice.pick(
        (f"exp({rate} * {scaled})", math.expm1(rate) / rate, lambda v: np.log1p(rate * v) / rate),
        (
            f"(1 + {grow} * {scaled})^({order})",
            ((1 + grow) ** (order + 1) - 1) / (grow * (order + 1)),
            lambda v: ((1 + grow * (order + 1) * v) ** (1 / (order + 1)) - 1) / grow,
        ),
    )
    case = {
        "mesh": slab.mesh,
        "equation": {"conductivity": f"{k} * {law}"},
        "boundaries": {"xmin": {"value": cold}, "xmax": {"value": cold + span}},
        "quantities": {"flow": {"inflow": "xmax"}, "probe": {"point": slab.at(share)}},
    }
    return case, {
        "flow": k * span * kirchhoff * slab.area / slab.depth,
        "probe": cold + span * undo(share * kirchhoff),
        FIELD: field_in(slab.sides, lambda x, *_: cold + span * undo(x / slab.depth * kirchhoff)),
    }


FAMILIES = [fin_in_a_warm_room, thermostat, steep_conductivity]
