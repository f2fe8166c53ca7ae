"""Families with interfaces, ties, point sources, gradients, matrices and derivatives."""

import math
from functools import partial

import numpy as np
from grid_solver import grid_answers


def bonded_layers(dice):
    """A quarter wave on the face of two layers, with a contact and a heater between them."""
    dim, depth, k = dice.pick(2, 2, 3), dice.decades(-3, 1), dice.decades(-2, 2)
    height, joint, other = depth * dice.decades(-0.3, 1), depth * dice.between(0.1, 0.9), k * dice.decades(-2, 2)
    resistance, heater = dice.pick(0, depth / k * dice.decades(-7, 2)), dice.pick(0, k / depth * dice.between(0, 3))
    m, sides = math.pi / (2 * height), [[0, depth], [0, height], [0, depth]][:dim]
    place = dice.pick({"between": ["near", "far"]}, {"where": f"x == {joint}", "towards": [1, 0, 0][:dim]})
    case = {
        "parameters": {"R": resistance, "k": k},
        "mesh": dice.box(sides),
        "regions": {
            "near": {"where": f"x < {joint}", "conductivity": "k"},
            "far": {"where": f"x > {joint}", "conductivity": other},
        },
        "interfaces": {"joint": place | {"resistance": "R", "source": f"{heater} * cos({m} * y)"}},
        "boundaries": {"xmin": {"value": f"cos({m} * y)"}, "xmax": {"value": 0}, "ymax": {"value": 0}},
    }
    probe = [dice.between(joint, depth), *(dice.between(0, 0.8 * side[1]) for side in sides[1:])]
    width = depth ** (dim - 2)

    def answers(resistance, k):
        # u is cosh(m x) + a sinh(m x) before the joint, and b sinh(m (depth - x)) beyond it.
        s, c, far_s, far_c = (
            np.sinh(m * joint),
            np.cosh(m * joint),
            *(f(m * (depth - joint)) for f in (np.sinh, np.cosh)),
        )
        a, b = np.linalg.solve(
            [
                [k * m * c, other * m * far_c],
                [s + resistance * k * m * c / 2, -far_s - resistance * other * m * far_c / 2],
            ],
            [heater - k * m * s, -c - resistance * k * m * s / 2],
        )
        return {
            "across": (other * b * far_c - k * (s + a * c)) / 2 * width,
            "entering": -k * a * width,
            "probe": b * np.sinh(m * (depth - probe[0])) * np.cos(m * probe[1]),
            "flux": other * m * b * np.cosh(m * (depth - probe[0])) * np.cos(m * probe[1]),
        }

    varied = ["k", "R"][: 1 + bool(resistance)]
    case["quantities"] = {
        "across": {"flow": "joint", "sensitivity": varied},
        "entering": {"inflow": "xmin"},
        "probe": {"point": probe, "sensitivity": "k"},
        "flux": {"point": probe, "of": "qx"},
    }
    right, by_k = answers(resistance, k), answers(resistance, k + 1e-30j)
    right |= {f"d{name}/dk": 1e30 * by_k[name].imag for name in ("across", "probe")}
    return case, right | {"dacross/dR": 1e30 * answers(resistance + 1e-30j, k)["across"].imag}


def periodic_cell(dice):
    """A wave on a mean gradient, in a turned material, with nothing fixed."""
    dim, length, k = dice.pick(2, 2, 3), dice.decades(-3, 2), dice.decades(-2, 2)
    sides = [[0, length], [0, length * dice.decades(-0.5, 0.5)], [0, length]][:dim]
    ratio, angle, rise = dice.decades(-1, 1), dice.between(0, 180) * (dim == 2), dice.between(1, 5)
    a, b, phase = 2 * math.pi / length, 2 * math.pi / sides[1][1], dice.between(0, 6)
    cos, sin = math.cos(math.radians(angle)), math.sin(math.radians(angle))
    xx, xy, yy = k * (cos**2 + ratio * sin**2), k * (1 - ratio) * sin * cos, k * (sin**2 + ratio * cos**2)
    rate, volume = xx * a**2 + 2 * xy * a * b + yy * b**2, math.prod(side[1] for side in sides)
    equation = {"conductivity": [k, ratio * k, k][:dim], "source": f"{rate} * sin({a} * x + {b} * y + {phase})"}
    probe = [dice.between(*side) for side in sides]
    case = {
        "mesh": dice.box(sides),
        "equation": equation | {"average": 7} | ({"angle": angle} if dim == 2 else {}),
        "boundaries": {"xmax": {"periodic": "xmin", "offset": rise}, "ymin": {"periodic": "ymax"}},
        "quantities": {
            "through": {"inflow": "xmax"},
            "probe": {"point": probe},
            "stored": {"energy": "all"},
            "steepest": {"max": "all", "of": "ux"},
        },
    }
    return case, {
        "through": xx * rise * volume / length**2,
        "probe": 7 + rise * (probe[0] / length - 0.5) + math.sin(a * probe[0] + b * probe[1] + phase),
        "stored": volume * (xx * (rise / length) ** 2 + rate / 2) / 2,
        "steepest": rise / length + a,
    }


def point_wells(dice):
    """Sources as points in free space, with probes from far off to a thousandth of the box."""
    dim, size, k = dice.pick(2, 2, 3), dice.decades(-2, 3), dice.decades(-4, 2)
    wells = [
        ([size * dice.between(0.1, 0.9) for _ in range(dim)], dice.pick(-1, 1, 2) * k) for _ in range(dice.pick(1, 2))
    ]
    radii = [
        f"hypot({', '.join(f'{axis} - {x}' for axis, x in zip('xyz', point, strict=False))})" for point, _ in wells
    ]
    laws = [f"-log({r} / {size}) / (2 * pi)" if dim == 2 else f"1 / (4 * pi * {r})" for r in radii]
    direction = dice.rng.normal(size=dim)
    probe = np.array(wells[0][0]) + direction / np.linalg.norm(direction) * size * dice.decades(-3, -1)
    case = {
        "mesh": dice.box([[0, size]] * dim),
        "equation": {"conductivity": k},
        "sources": {f"well{number}": {"point": point, "rate": rate} for number, (point, rate) in enumerate(wells)},
        "boundaries": {
            "rest": {"value": " + ".join(f"{rate / k} * ({law})" for (_, rate), law in zip(wells, laws, strict=True))}
        },
        "quantities": {"probe": {"point": probe.tolist()}, "slope": {"point": probe.tolist(), "of": "ux"}},
    }
    right = {"probe": 0.0, "slope": 0.0}
    for point, rate in wells:
        r = np.linalg.norm(probe - point)
        right["probe"] += rate / k * (-math.log(r / size) / (2 * math.pi) if dim == 2 else 1 / (4 * math.pi * r))
        right["slope"] -= rate / k * (probe[0] - point[0]) / (2 * (dim - 1) * math.pi * r**dim)
    return case, right


def peak_field(dice):
    """A charge just outside a wall, on which the field peaks between the nodes."""
    dim, size = dice.pick(2, 2, 2, 3), dice.decades(-4, 2)
    gap, foot = size * dice.decades(-1.7, 0), [size * dice.between(0.2, 0.8) for _ in range(dim - 1)]
    r = f"hypot(x + {gap}, {', '.join(f'{axis} - {x}' for axis, x in zip('yz', foot, strict=False))})"
    case = {
        "mesh": dice.box([[0, size]] * dim),
        "equation": {"conductivity": 3},
        "boundaries": {"rest": {"value": f"log({r})" if dim == 2 else f"-1 / {r}"}},
        "quantities": {
            "peak": {"max": dice.pick("all", "xmin"), "of": "gradient"},
            "least": {"min": "all", "of": "qx"},
        },
    }
    right = {"peak": gap ** (1 - dim), "least": -3 * gap ** (1 - dim)}
    if dim == 2:
        case["quantities"]["passing"] = {"integral": "xmin", "of": "qx * nx + qy * ny"}
        right["passing"] = 3 * (math.atan(foot[0] / gap) + math.atan((size - foot[0]) / gap))
    return case, right


def conductors(dice):
    """Strips and bars over a substrate, one of which may float, or two heated parts in it."""
    size, k = dice.decades(-4, 1), dice.decades(-1, 1.3)
    blocks = [{"region": "air", "box": [[0, 6 * size], [0, 3 * size]]}]
    blocks.append({"region": "board", "box": [[0, 6 * size], [0, size]]})
    is_heated = dice.pick(False, False, True)
    for number, name in enumerate("abc"):
        start, thickness = (2 * number + dice.between(0.2, 0.6)) * size, dice.pick(0.3 * is_heated, 0.3) * size
        box = [[start, start + dice.between(0.3, 1.2) * size], [size, size + thickness]]
        blocks.append({"region" if is_heated else "boundary": name, "box": box})
    case = {
        "parameters": {"k": k},
        "mesh": {"blocks": blocks, "size": size * dice.between(0.4, 2)},
        "equation": {"conductivity": 1},
        "regions": {"board": {"conductivity": "k"}},
        "boundaries": {"ground": {"where": "y == 0"} | dice.pick({"value": 0}, {"h": k / size, "ambient": 0})},
    }
    if is_heated:
        case["regions"]["a"], case["matrices"] = {"power": 2}, {"M": {"sources": ["a", "c"]}}
        case["quantities"] = {"hottest": {"max": ["a", "b"], "sensitivity": "k"}}
    else:
        case["boundaries"] |= {"a": {"value": 1}, "b": {"floating": True, "inflow": dice.pick(0, 1)}, "c": {"value": 0}}
        case["matrices"] = {"M": {"terminals": ["a", "c", "ground"]}}
        case["quantities"] = {"induced": {"average": "b", "sensitivity": "k"}}
    return case, partial(grid_answers, case, [*blocks, {"boundary": "ground", "box": [[0, 6 * size], [0, 0]]}])


FAMILIES = [bonded_layers, periodic_cell, point_wells, peak_field, conductors]
