"""Families that ask at a corner or beside it, where an answer may be infinite."""

import cmath
import math

import numpy as np
from truths import FIELD, FieldValues, Roughly, field_in


def _wedge(dice, degrees):
    """Return a fan between two earthed walls in which u is r^λ cos λθ, with λ, its size, a placer and its field."""
    size, half, turn = dice.decades(-4, 2), math.radians(degrees) / 2, dice.pick(0, dice.between(0, 6))
    power, cos, sin = 180 / degrees, math.cos(turn), math.sin(turn)

    def place(r, angle):
        return [size * r * math.cos(angle + turn), size * r * math.sin(angle + turn)]

    rim = [place(1, angle) for angle in np.linspace(-half, half, 6)]
    blocks = [{"region": "gap", "polygon": [[0, 0], *rim]}, {"boundary": "wall", "line": [rim[0], [0, 0], rim[-1]]}]
    theta = f"atan2({cos} * y - {sin} * x, {cos} * x + {sin} * y)"
    case = {
        "mesh": {"blocks": blocks, "size": size * dice.between(0.15, 0.6)},
        "equation": {"conductivity": dice.decades(-2, 2)},
        "boundaries": {
            "wall": {"value": 0},
            "rest": {"value": f"(hypot(x, y) / {size})^{power} * cos({power} * {theta})"},
        },
    }
    r, angles = 0.8 * np.sqrt(dice.rng.random(1500)), dice.rng.uniform(-half, half, 1500)
    points = np.array([place(*polar) for polar in zip(r, angles, strict=True)])
    return case, power, size, place, {FIELD: FieldValues(points, r**power * np.cos(power * angles))}


def blunt_wedge(dice):
    """The gradient at the tip of a wedge is 0 under 180°, and infinite over it."""
    degrees = 180 + dice.pick(-1, -1, 1) * dice.decades(0.3, 1.9)
    case, power, size, _, right = _wedge(dice, degrees)
    case["quantities"] = {"tip": {"point": [0, 0], "of": "gradient"}, "steepest": {"max": "wall", "of": "gradient"}}
    if power < 1:
        return case, right | {"tip": math.inf, "steepest": math.inf}
    return case, right | {"tip": Roughly(0, 1e-10 / size), "steepest": power / size}


def force_on_an_edge(dice):
    """A power of the gradient is integrated over the walls of a sharp edge, and may or may not be finite."""
    case, power, size, _, right = _wedge(dice, dice.between(200, 350))
    order = dice.pick(1, 2, 2, 2, 3, 4)
    exponent = order * (power - 1) + 1
    case["quantities"] = {"force": {"integral": "wall", "of": f"gradient^{order}"}}
    return case, right | {"force": 2 * size * (power / size) ** order / exponent if exponent > 0 else math.inf}


def probe_near_a_corner(dice):
    """A probe lies as near to the tip of a wedge as a millionth of its size."""
    degrees = dice.between(120, 350)
    case, power, size, place, right = _wedge(dice, degrees)
    r, angle = dice.decades(-6, -1), math.radians(degrees) * dice.between(-0.45, 0.45)
    case["quantities"] = {"probe": {"point": place(r, angle)}, "slope": {"point": place(r, angle), "of": "gradient"}}
    return case, right | {"probe": r**power * math.cos(power * angle), "slope": power * r ** (power - 1) / size}


def probe_near_an_electrode(dice):
    """A probe lies near the edge of an electrode on a floor, in 2D or 3D, where u is the real part of a root."""
    dim, size = dice.pick(2, 2, 2, 3), dice.decades(-4, 2)
    edge, r, angle = size * dice.between(0.3, 0.7), dice.decades(-5.5, -1), dice.pick(0, dice.between(0, 3))
    probe = [edge + size * r * math.cos(angle), size * r * math.sin(angle), size * 0.4][:dim]
    case = {
        "mesh": dice.box([[0, size]] * dim),
        "equation": {"conductivity": dice.decades(-2, 2)},
        "boundaries": {
            "electrode": {"where": f"y == 0 and x < {edge}", "value": 0},
            "gap": {"where": f"y == 0 and x > {edge}", "influx": 0},
            "rest": {"value": f"sqrt((hypot(x - {edge}, y) + (x - {edge})) / {2 * size})"},
        },
        "quantities": {
            "probe": {"point": probe},
            "slope": {"point": probe, "of": "gradient"},
            "tip": {"point": [edge, 0, size * 0.4][:dim], "of": "gradient"},
        },
    }
    return case, {
        "probe": cmath.sqrt(cmath.rect(r, angle)).real,
        "slope": 1 / (2 * size * math.sqrt(r)),
        "tip": math.inf,
        FIELD: field_in([[0, size]] * dim, lambda x, y, *_: np.sqrt((x - edge + 1j * y) / size).real),
    }


def vertex_of_a_notch(dice):
    """A brick is cut from the corner of another. The gradient at its vertex and along its edges is infinite.

    There u goes as r^0.454 and r^(2/3). It is positive all round, so neither term can vanish.
    """
    size = dice.decades(-4, 2)
    vertex = [size * dice.between(0.3, 0.7) for _ in "xyz"]
    blocks = [{"region": "gap", "box": [[0, size]] * 3}, {"boundary": "notch", "box": [[at, size] for at in vertex]}]
    place = dice.pick(vertex, vertex, [*vertex[:2], (vertex[2] + size) / 2])
    asked = {"point": place, "of": dice.pick("gradient", "flux")}
    case = {
        "mesh": {"blocks": blocks, "size": size * dice.between(0.3, 0.7), "cell_type": dice.pick("tet", "hex")},
        "equation": {"conductivity": dice.decades(-2, 2)},
        "boundaries": {"notch": {"value": 0}, "live": {"where": f"{dice.pick(*'xyz')} == 0", "value": 1}},
        "quantities": {"tip": dice.pick(asked, asked, {"max": "notch", "of": "gradient"}), "top": {"max": "all"}},
    }
    return case, {"tip": math.inf, "top": 1}


def vertex_of_a_brick(dice):
    """The gradient at the vertex of a plain brick is finite, whether its walls are held or insulated."""
    size = dice.decades(-4, 2)
    sides = [[0, size * dice.decades(-0.3, 0.3)] for _ in "xyz"]
    a, b = (dice.between(0.5, 2) / side[1] for side in sides[:2])
    c, shapes = math.hypot(a, b), [dice.pick("sin", "cos", "cos") for _ in "xy"]
    walls = {f"{x}min": {"value" if shape == "sin" else "influx": 0} for x, shape in zip("xy", shapes, strict=True)}
    walls |= {"zmin": {"value": 0}, "rest": {"value": f"{shapes[0]}({a} * x) * {shapes[1]}({b} * y) * sinh({c} * z)"}}
    case = {
        "mesh": dice.box(sides),
        "equation": {"conductivity": dice.decades(-2, 2)},
        "boundaries": walls,
        "quantities": {"tip": {"point": [0, 0, 0], "of": "gradient"}},
    }
    along_x, along_y = (getattr(np, shape) for shape in shapes)
    field = field_in(sides, lambda x, y, z: along_x(a * x) * along_y(b * y) * np.sinh(c * z))
    return case, {"tip": Roughly(0 if "sin" in shapes else c, 1e-10 * c), FIELD: field}


FAMILIES = [
    blunt_wedge,
    force_on_an_edge,
    probe_near_a_corner,
    probe_near_an_electrode,
    vertex_of_a_notch,
    vertex_of_a_brick,
]
