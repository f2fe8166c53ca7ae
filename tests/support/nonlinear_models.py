"""Families that depend on u, with closed forms from the Kirchhoff transform or from one scalar equation."""

import math

import numpy as np
from scipy.optimize import brentq


def kirchhoff(dice):
    """A conductivity that changes up to a thousandfold. Its integral over u is harmonic, and may be singular."""
    dim, size, k, base, span = (
        dice.pick(2, 2, 2, 3),
        dice.decades(-3, 2),
        dice.decades(-3, 2),
        dice.pick(0, 300),
        dice.decades(-1, 2),
    )
    ratio, wave = dice.decades(0.3, 3) ** dice.pick(1, -1), dice.between(1, 3) / size
    harmonic = f"sin({wave} * x) * exp(-{wave} * y)"
    rate, is_linear = math.log(ratio), dice.pick(False, True)
    laws = {
        True: (
            f"1 + {ratio - 1} * (u - {base}) / {span}",
            f"(sqrt(1 + {ratio**2 - 1} * {harmonic}) - 1) / {ratio - 1}",
            (ratio + 1) / 2,
        ),
        False: (f"{ratio}^((u - {base}) / {span})", f"log(1 + {ratio - 1} * {harmonic}) / {rate}", (ratio - 1) / rate),
    }
    law, inverse, mean = laws[is_linear]
    probe = [size * dice.between(0.05, 0.95) for _ in range(dim)]
    level = math.sin(wave * probe[0]) * math.exp(-wave * probe[1])
    case = {
        "parameters": {"k": k},
        "mesh": dice.box([[0, size]] * dim),
        "equation": {"conductivity": f"k * ({law})"},
        "boundaries": {name: {"value": f"{base} + {span} * {inverse}"} for name in ("xmin", "xmax", "ymax")},
        "quantities": {"probe": {"point": probe, "sensitivity": "k"}, "flux": {"point": probe, "of": "qy"}},
    }
    case["boundaries"]["ymin"] = {"influx": f"k * {mean * span * wave} * sin({wave} * x)"}
    case["quantities"]["leaving"] = {"inflow": "xmin", "sensitivity": "k"}
    share = (
        (math.sqrt(1 + (ratio**2 - 1) * level) - 1) / (ratio - 1)
        if is_linear
        else math.log(1 + (ratio - 1) * level) / rate
    )
    leaving = mean * span * (math.exp(-wave * size) - 1) * size ** (dim - 2)
    right = {"probe": base + span * share, "flux": k * mean * span * wave * level, "leaving": k * leaving}
    return case, right | {"dprobe/dk": 0, "dleaving/dk": leaving}


def radiating_fin(dice):
    """A long fin that only radiates to cold space, from a root that is held or heated."""
    k, root, loss = dice.decades(0, 2.5), dice.between(300, 1500), dice.decades(-7, -4)
    # u = root (1 + x / scale)^(-2/3) solves k u'' = loss u⁴.
    scale, dim = math.sqrt(10 * k / (9 * loss * root**3)), dice.pick(1, 2)
    length, flow = scale * dice.decades(-0.5, 1.7), 2 * k * root / (3 * scale)
    tip, x = root * (1 + length / scale) ** (-2 / 3), length * dice.decades(-2, 0)
    emissivity, zero = dice.between(0.1, 1), dice.pick(0, -273.15)
    constant = 2 * k * tip / (3 * (scale + length)) / (emissivity * tip**4)
    case = {
        "mesh": dice.box([[0, length], [0, length / 3]][:dim]),
        "equation": {
            "conductivity": k,
            "source": f"-{loss} * (u - ({zero}))^4",
            "absolute_zero": zero,
            "stefan_boltzmann": constant,
        },
        "boundaries": {
            "xmin": dice.pick({"value": root + zero}, {"influx": flow}),
            "xmax": {"emissivity": emissivity, "ambient": zero},
        },
        "quantities": {"probe": {"point": [x, length / 7][:dim]}, "flow": {"inflow": "xmin"}, "tip": {"min": "all"}},
    }
    return case, {
        "probe": root * (1 + x / scale) ** (-2 / 3) + zero,
        "flow": flow * (length / 3) ** (dim - 1),
        "tip": tip + zero,
    }


def self_heating(dice):
    """A slab or a cylinder whose source grows with u, up to a hundredth short of runaway."""
    is_round, size, k = dice.pick(False, True), dice.decades(-2, 1), dice.decades(-1, 1)
    load = (2 if is_round else 0.8784576797) * (1 - dice.decades(-2, -0.1))

    def centre(load):
        if is_round:
            return math.log(8 * (4 - load - math.sqrt(16 - 8 * load)) / load**2)
        return 2 * math.log(np.cosh(brentq(lambda a: a - math.sqrt(load / 2) * np.cosh(a), 0, 1.19967864, xtol=1e-15)))

    case = {
        "parameters": {"load": load},
        "mesh": dice.box([[0, size], [0, size]][: dice.pick(1, 2)], axisymmetric=is_round),
        "equation": {"conductivity": k, "source": f"load * {k / size**2} * exp(u)"},
        "boundaries": {"xmax": {"value": 0}},
        "quantities": {"centre": {"max": "all", "sensitivity": "load"}},
    }
    return case, {"centre": centre(load), "dcentre/dload": (centre(load + 3e-7) - centre(load - 3e-7)) / 6e-7}


FAMILIES = [kirchhoff, radiating_fin, self_heating]
