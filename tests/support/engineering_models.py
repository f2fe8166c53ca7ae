"""Models as engineers build them, drawn from a seed: coarse meshes, sizes over four decades, probes near features.

Each family gives a case and its right answers, or a function that works them out if that is slow.
"""

import math
from functools import partial

import corner_models
import coupled_models
import curved_models
import data_models
import dimension_models
import edge_models
import faceted_models
import joined_models
import laminate_models
import nonlinear_models
import numpy as np
import response_models
import stiff_models
import surface_models
import tail_models
import threshold_models
import timed_threshold_models
import transient_models
from dice import CELL_TYPES, Dice
from grid_solver import grid_answers
from manufactured_models import manufactured
from truths import FIELD, field_in

FAMILIES = []  # seeds take these in turn, so one more would change the model of every seed. Add to `AIMED`


def family(function):
    FAMILIES.append(function)
    return function


def material(dice, case, name, condition, **values):
    """As a region, or inside the expressions of `[equation]`."""
    if dice.pick(True, False) and not any(isinstance(entry, str) for entry in case["equation"].values()):
        case.setdefault("regions", {})[name] = {"where": condition, **values}
    else:
        for key, value in values.items():
            case["equation"][key] = f"where({condition}, {value}, {case['equation'].get(key, 0)})"


@family
def layered_wall(dice):
    """A heated wall with foils and thick layers, between a fixed face and a film."""
    dim, depth, k = dice.pick(1, 2, 2, 3), dice.decades(-3, 1), dice.decades(-2, 2)
    source, h = dice.between(1, 10) * k / depth**2, dice.decades(-1, 2) * k / depth
    sides = [[0, depth]] + [[0, depth * dice.decades(-1, 2)] for _ in range(dim - 1)]
    case = {"mesh": dice.box(sides), "equation": {"conductivity": k, "source": source}}
    stops, conductivities = [0], [k]
    for number, start in enumerate((dice.between(0.1, 0.2), dice.between(0.5, 0.6))):
        a, b, inner = start * depth, (start + 0.25 * dice.decades(-4, 0)) * depth, k * dice.decades(-3, 2)
        forms = f"{a} < x < {b}", f"abs(x - {(a + b) / 2}) < {(b - a) / 2}", f"x > {a} and x <= {b}"
        material(dice, case, f"layer{number}", dice.pick(*forms), conductivity=inner)
        stops, conductivities = [*stops, a, b], [*conductivities, inner, k]
    stops, conductivities = np.array([*stops, depth]), np.array(conductivities)

    def integral(power, x):
        return float((np.diff(stops.clip(max=x) ** (power + 1)) / conductivities).sum() / (power + 1))

    # The flux is q + f x, and u falls from 1 by its integral over k.
    q = (1 - source * (integral(1, depth) + depth / h)) / (integral(0, depth) + 1 / h)
    probe = [dice.pick(dice.between(0, depth), stops[2] + depth * dice.decades(-4, -1))]
    probe += [dice.between(*side) for side in sides[1:]]
    case["boundaries"] = {"xmin": {"value": 1}, "xmax": {"h": h, "ambient": 0}}
    case["quantities"] = {"flow": {"inflow": "xmin"}, "probe": {"point": probe}, "face": {"average": "xmax"}}
    return case, {
        "flow": q * math.prod(side[1] for side in sides[1:]),
        "probe": 1 - q * integral(0, probe[0]) - source * integral(1, probe[0]),
        "face": (q + source * depth) / h,
    }


@family
def well(dice):
    """A well with a damaged zone round it, pumped or held at a level."""
    outer, k, height = dice.decades(0, 3), dice.decades(-5, 0), dice.decades(0, 1.5)
    inner = outer * dice.decades(-5, -1)
    skin, skin_k = inner * dice.decades(0.1, 0.9), k * dice.pick(1, dice.decades(-1, 1))
    case = {"mesh": dice.box([[inner, outer], [0, height]], axisymmetric=True), "equation": {"conductivity": k}}
    if skin_k != k:
        material(dice, case, "skin", f"x < {skin}", conductivity=skin_k)

    def resistance(r):
        return (math.log(outer / max(r, skin)) / k + math.log(max(skin / r, 1)) / skin_k) / (2 * math.pi * height)

    flow, r, area = 1 / resistance(inner), inner * (outer / inner) ** dice.between(0, 0.9), 2 * math.pi * inner * height
    h = flow / area * dice.decades(-1, 2)
    wall = dice.pick({"value": 1}, {"influx": flow / area}, {"h": h, "ambient": 1 + flow / (area * h)})
    case["boundaries"] = {"xmin": wall, "xmax": {"value": 0}}
    case["quantities"] = {"flow": {"inflow": "xmax"}, "level": {"average": "xmin"}, "probe": {"point": [r, height / 3]}}
    return case, {"flow": -flow, "level": 1, "probe": flow * resistance(r)}


@family
def leaky_layer(dice):
    """A fin or a leaky aquifer, whose decay length may be a ten-thousandth of the body."""
    dim, length, k = dice.pick(1, 2, 2, 3), dice.decades(-2, 3), dice.decades(-3, 2)
    decay = length * dice.decades(-4, -1.5)
    sides = [[0, length]] + [[0, length * dice.decades(-1, 0.5)] for _ in range(dim - 1)]
    area, x = math.prod(side[1] for side in sides[1:]), decay * dice.between(0.2, 3)
    wall = dice.pick({"value": 1}, {"influx": k / decay}, {"h": 3 * k / decay, "ambient": 4 / 3})
    quantities = {"flow": {"inflow": "xmin"}, "total": {"integral": "all"}}
    quantities["probe"] = {"point": [x] + [dice.between(*side) for side in sides[1:]]}
    equation = {"conductivity": k, "reaction": k / decay**2}
    case = {"mesh": dice.box(sides), "equation": equation, "boundaries": {"xmin": wall}, "quantities": quantities}
    return case, {"flow": area * k / decay, "total": area * decay, "probe": math.exp(-x / decay)}


def round_feature(dice, smallest):
    """A box, a centre in it, a radius, the distance from that centre as text, and a direction."""
    dim, size = dice.pick(2, 2, 3), dice.decades(-3, 3)
    centre = [size * dice.between(0.35, 0.65) for _ in range(dim)]
    distance = "hypot(" + ", ".join(f"{axis} - {at}" for axis, at in zip("xyz", centre, strict=False)) + ")"
    direction = dice.rng.normal(size=dim)
    radius = size * 0.25 * dice.decades(smallest, 0)
    return dice.box([[0, size]] * dim), np.array(centre), radius, distance, direction / np.linalg.norm(direction)


@family
def inclusion(dice):
    """A disc or ball of another material in a uniform field, chosen by a `where` that crosses the cells."""
    mesh, centre, radius, distance, direction = round_feature(dice, -2)
    dim, k, contrast = len(centre), dice.decades(-2, 2), dice.decades(-3, 3)
    beta = (1 - contrast) / (contrast + dim - 1)
    case = {"parameters": {"r": distance}, "mesh": mesh, "equation": {"conductivity": k}}
    material(dice, case, "inclusion", dice.pick(f"r < {radius}", f"r^2 <= {radius**2}"), conductivity=k * contrast)
    case["boundaries"] = {"rest": {"value": f"(x - {centre[0]}) / {radius} * (1 + {beta} * ({radius} / r)^{dim})"}}
    reaches = {"inside": dice.between(0.3, 0.95), "outside": dice.between(1.02, 1.35)}
    case["quantities"] = {name: {"point": list(centre + reach * radius * direction)} for name, reach in reaches.items()}
    return case, {name: s * direction[0] * (1 + beta / max(s, 1) ** dim) for name, s in reaches.items()}


@family
def small_source(dice):
    """A unit source in a disc or ball, or a bell, that may fall between all the nodes."""
    mesh, centre, radius, distance, direction = round_feature(dice, -3)
    dim, k = len(centre), dice.decades(-3, 2)
    case = {"parameters": {"r": distance, "a": radius}, "mesh": mesh, "equation": {"conductivity": k}}
    if is_sharp := dice.pick(True, False):
        volume = math.pi * radius**dim * (1 if dim == 2 else 4 / 3)
        material(dice, case, "heater", "r < a", source=1 / volume)
        inner, outer = ("1/2 - (r/a)^2/2", "-log(r/a)") if dim == 2 else ("(3 - (r/a)^2) / (4*a)", "1 / (2*r)")
        case["parameters"]["u"] = f"where(r < a, {inner}, {outer}) / (2*pi*{k})"
    else:
        case["equation"]["source"] = "a^2 / (pi * (r^2 + a^2)^2)" if dim == 2 else "3*a^2 / (4*pi * (r^2 + a^2)^2.5)"
        case["parameters"]["u"] = f"({'-log(1 + (r/a)^2)' if dim == 2 else '1 / hypot(r, a)'}) / (4*pi*{k})"
    case["boundaries"] = {"rest": {"value": "u"}}
    places = {"near": centre + radius * dice.between(0.3, 1.3) * direction, "far": centre * 0.4, "peak": centre}
    case["quantities"] = {name: {"point": list(at)} for name, at in places.items()} | {"peak": {"max": "all"}}

    def exact(*point):
        s = np.linalg.norm(np.transpose(point) - centre, axis=-1) / radius
        if dim == 2:
            inner = np.where(s < 1, (1 - s**2) / 2, -np.log(np.maximum(s, 1)))
            return (inner if is_sharp else -np.log1p(s**2) / 2) / (2 * np.pi * k)
        inner = np.where(s < 1, (3 - s**2) / 2, 1 / np.maximum(s, 1))
        return (inner if is_sharp else 1 / np.hypot(s, 1)) / (4 * np.pi * k * radius)

    return case, {name: float(exact(*at)) for name, at in places.items()} | {FIELD: field_in(mesh["box"], exact)}


@family
def built_up_section(dice):
    """Blocks of very different materials between two films, with a hole or a slit."""
    dim, size, k = dice.pick(2, 2, 2, 3), dice.decades(-2, 2), dice.decades(-2, 1)
    sides = [size * dice.decades(0, 2 if dim == 2 else 0.5), *[size] * (dim - 1)]

    def part(smallest):
        starts = [dice.between(0.1, 0.6) * side for side in sides]
        return [[at, at + 0.3 * side * dice.decades(smallest, 0)] for at, side in zip(starts, sides, strict=True)]

    blocks = [{"region": "body", "box": [[0, side] for side in sides]}]
    blocks += [{"region": f"part{number}", "box": part(-2.5 if dim == 2 else -1)} for number in range(4 - dim)]
    regions = {block["region"]: {"conductivity": k * dice.decades(-2, 3)} for block in blocks[1:]}
    opening = part(-2 if dim == 2 else -1)
    if dice.pick(True, False):
        opening[dice.pick(0, 1)][1:] = [None]
        opening = [[low, high or low] for low, high in opening]
    for number, block in enumerate(blocks[1:], 2):  # a part that is wholly covered is rightly refused
        for cover in [opening, *(later["box"] for later in blocks[number:])]:
            if all(
                low <= first and last <= high for (first, last), (low, high) in zip(block["box"], cover, strict=True)
            ):
                regions.pop(block["region"], None)
    faces = {name: [[0, side] for side in sides] for name in ("cold", "warm")}
    faces["cold"][1], faces["warm"][1] = [0, 0], [size, size]
    blocks += [{"boundary": name, "box": box} for name, box in (faces | {"opening": opening}).items()]
    h = k / size * dice.decades(0, 3)
    boundaries = {"cold": dice.pick({"value": 0}, {"h": h, "ambient": 0}), "warm": {"h": h / 3, "ambient": 20}}
    boundaries["opening"] = dice.pick({}, {"value": 35}, {"h": 10 * h, "ambient": 35})
    corner = [low - size * dice.decades(-3, -1.1) for low, _ in dice.pick(opening, blocks[1]["box"])]
    is_in_hole = all(low <= at <= high for at, (low, high) in zip(corner, opening, strict=True))
    quantities = {"flow": {"inflow": "cold"}, "coldest": {"min": "warm"}, "face": {"average": "opening"}}
    quantities |= {} if is_in_hole else {"probe": {"point": corner}}
    mesh = {"blocks": blocks, "size": max(sides) * dice.between(0.1 * (dim - 1), 0.5)}
    mesh["cell_type"] = dice.pick(*CELL_TYPES[dim])
    equation = {"conductivity": k}
    case = {
        "mesh": mesh,
        "equation": equation,
        "regions": regions,
        "boundaries": boundaries,
        "quantities": quantities,
    }
    return case, partial(grid_answers, case, blocks)


@family
def heated_patch(dice):
    """A small electrode or heater on the face of a long plate, which may conduct far better one way."""
    size, k = dice.decades(-3, 2), dice.decades(-2, 2)
    length, ratio, turn = (
        size * dice.decades(0, 2.5),
        dice.pick(1, dice.decades(-3, 0)),
        dice.pick(0, dice.between(0, 3)),
    )
    axes = np.array([[math.cos(turn), math.sin(turn)], [-math.sin(turn), math.cos(turn)]])
    tensor = k * axes.T @ np.diag([1, ratio]) @ axes
    start, width = length * dice.between(0.2, 0.6), size * 0.3 * dice.decades(-2, 0)
    patch = dice.pick({"value": 1}, {"influx": k / width}, {"h": k / width * dice.decades(-1, 2), "ambient": 1})
    case = {
        "mesh": dice.box([[0, length], [0, size]]),
        "equation": {"conductivity": ((tensor + tensor.T) / 2).tolist()},
        "boundaries": {
            "patch": {"where": f"y == {size} and {start} < x < {start + width}", **patch},
            "ymin": dice.pick({"value": 0}, {"h": k / size * dice.decades(-2, 1), "ambient": 0}),
        },
        "quantities": {
            "flow": {"inflow": "patch"},
            "hottest": {"max": "all"},
            "probe": {"point": [start - width * dice.between(0.05, 0.6), size - width * dice.between(0, 1)]},
        },
    }
    faces = {"patch": [[start, start + width], [size, size]], "ymin": [[0, length], [0, 0]]}
    blocks = [{"region": "plate", "box": case["mesh"]["box"]}]
    return case, partial(grid_answers, case, blocks + [{"boundary": name, "box": box} for name, box in faces.items()])


FAMILIES += (
    curved_models.FAMILIES
    + faceted_models.FAMILIES
    + data_models.FAMILIES
    + joined_models.FAMILIES
    + nonlinear_models.FAMILIES
    + transient_models.FAMILIES
    + edge_models.FAMILIES
)
AIMED = [
    *threshold_models.FAMILIES,
    *timed_threshold_models.FAMILIES,
    *response_models.FAMILIES,
    *tail_models.FAMILIES,
    *laminate_models.FAMILIES,
    *corner_models.FAMILIES,
    *stiff_models.FAMILIES,
]
GROUPS = {
    "plain": FAMILIES,
    "aimed": AIMED,
    "combined": [manufactured],
    "coupled": coupled_models.FAMILIES,
    "surfaces": surface_models.FAMILIES,
    "dimensions": dimension_models.FAMILIES,
}
BY_NAME = {one.__name__: one for group in GROUPS.values() for one in group}
assert len(BY_NAME) == sum(map(len, GROUPS.values())), "a family would hide another of the same name"


def engineering_model(seed, name=None, degrees=(1, 2)):
    """The family's name, the case, and its right answers. With no name, seeds take the plain families in turn.

    A degree of 0 is left to pfem, which chooses one for a tolerance, so such a model always has one.
    """
    dice, make = Dice(seed), BY_NAME[name] if name else FAMILIES[seed % len(FAMILIES)]
    case, right = make(dice)
    case["mesh"]["degree"] = degree = dice.pick(*degrees)
    if not degree:
        del case["mesh"]["degree"]
    # The combined family draws its own tolerances.
    if (dice.between(0, 1) < 0.3 or not degree) and make is not manufactured:
        chosen = dice.pick(*(case["quantities"] or case["matrices"]).values())
        chosen["tolerance"] = dice.pick("3%", "1%", "0.2%") if degree else dice.pick("0.2%", "0.01%", "0.0005%")
        case["accuracy"] = {"max_unknowns": 20_000 if make in FAMILIES else 3000}
    return make.__name__, case, right
