"""Round and oval bodies, given as mesh files whose facets only follow the walls. All have closed forms."""

import math
import tempfile
from pathlib import Path

import numpy as np
from mesh_writing import write_gmsh
from scipy.special import ellipe

from pfem.mesh.cells import CELL_TYPES
from pfem.mesh.grids import box_mesh
from pfem.mesh.smooth.blending import facet_lattices

_FOLDER = tempfile.TemporaryDirectory()


def write_mapped(folder, kind, counts, place, order=1, layers=()):
    """A grid on the unit box, mapped by `place`, with the boundaries `inner` and `outer` at the ends of its first axis.

    Nodes that land on each other are joined. `layers` names the regions along the first axis.
    """
    kind = CELL_TYPES[kind]
    box = box_mesh([(0, 1)] * kind.dim, counts, kind)
    local = kind.shape(1, kind.nodes(order)) @ box.points[box.cells]
    points = np.stack(place(*np.moveaxis(local, -1, 0)), axis=-1).reshape(-1, kind.dim)
    keys = ((points - points[0]) / np.ptp(points) + 0.123456789e-3).round(8)
    _, first, numbers = np.unique(keys, axis=0, return_index=True, return_inverse=True)
    cells = numbers.reshape(local.shape[:2])

    def named(kind):
        return kind.name + str(len(kind.nodes(2))) * (order == 2)

    listed = cells[:, [*range(8), 9, 8]] if named(kind) == "tet10" else cells
    layer = (local[..., 0].mean(axis=1) * max(len(layers), 1)).astype(int)
    groups = [(name, named(kind), listed[layer == i]) for i, name in enumerate(layers or ["body"])]
    for name, side in (("inner", "xmin"), ("outer", "xmax")):
        homes, facets = box.split_sides(box.boundaries[side])
        groups.append((name, named(kind.facet_type), cells[homes[:, None], facet_lattices(kind, order)[facets]]))
    return write_gmsh(Path(tempfile.mkdtemp(dir=folder or _FOLDER.name)), points[first], *groups)


def ring(a, b, turn=2 * math.pi, start=0.0, uneven=0.0):
    def place(s, t, *height):
        r, angle = a * (b / a) ** s, start + turn * (t + uneven * np.sin(2 * np.pi * t))
        return r * np.cos(angle), r * np.sin(angle), *(b * z for z in height)

    return place


def oval(low, high):
    """Between two Cassini ovals, |z² - 1| = low and high, which are no conics."""

    def place(s, t):
        level = low * (high / low) ** s
        z = np.exp(2j * np.pi * t) * np.sqrt(level + np.exp(-4j * np.pi * t))
        return z.real, z.imag

    return place


def _whole(dice, low, high):
    return int(dice.between(low, high + 1))


def _cells(dice):
    return {"kind": dice.pick("triangle", "quad"), "order": dice.pick(1, 1, 2)}


def lagged_pipe(dice):
    """Two layers between a fixed bore and a film, as a section or as a length of pipe."""
    a, is_solid = dice.decades(-3, 1), dice.between(0, 1) < 0.25
    b, k1, k2 = a * (1 + dice.decades(-1, 0.5)), dice.decades(-2, 2), dice.decades(-2, 2)
    middle, h = math.sqrt(a * b), k2 / (b - a) * dice.decades(-1, 1.5)
    counts, cells = [2 * _whole(dice, 1, 2), _whole(dice, 10, 40)], _cells(dice)
    if is_solid:
        counts, cells = [2, _whole(dice, 10, 16), _whole(dice, 1, 2)], {"kind": dice.pick("tet", "hex")}
    elif cells["order"] == 2:
        cells["kind"] = "quad"
    place = ring(a, b, start=dice.between(0, 1), uneven=dice.between(0, 0.02))
    file = write_mapped(None, counts=counts, place=place, layers=("steel", "wool"), **cells)
    flow = 2 * math.pi / (math.log(middle / a) / k1 + math.log(b / middle) / k2 + 1 / (h * b))
    angle, radius = dice.between(0, 6), dice.pick(b, dice.between(middle, b))
    case = {
        "mesh": {"file": str(file), "refine": 0 if is_solid else dice.pick(0, 0, 1, 2)},
        "equation": {"conductivity": k1},
        "regions": {"wool": {"conductivity": k2}},
        "boundaries": {"inner": {"value": 1}, "outer": {"h": h, "ambient": 0}},
        "quantities": {
            "flow": {"inflow": "inner"},
            "skin": {"average": "outer"},
            "probe": {"point": [radius * math.cos(angle), radius * math.sin(angle), b / 3][: len(counts)]},
        },
    }
    skin = flow / (2 * math.pi * h * b)
    probe = skin + flow * math.log(b / radius) / (2 * math.pi * k2)
    return case, {"flow": flow * (b if is_solid else 1), "skin": skin, "probe": probe}


def heated_shell(dice):
    """A hollow sphere by revolution, with a flux on its inner wall, whose outer wall is chosen by its radius."""
    a = dice.decades(-3, 2)
    b, q = a * (1 + dice.decades(-0.7, 0.7)), dice.between(1, 5) / a
    counts = [_whole(dice, 2, 5), _whole(dice, 5, 20)]
    file = write_mapped(None, counts=counts, place=ring(a, b, math.pi, -math.pi / 2), **_cells(dice))
    where = dice.pick(f"x^2 + y^2 > {(0.9999 * b) ** 2}", f"abs(sqrt(x^2 + y^2) / {b} - 1) < 1e-5")
    case = {
        "mesh": {"file": str(file), "axisymmetric": True, "refine": dice.pick(0, 0, 1)},
        "equation": {"conductivity": 1},
        "boundaries": {"inner": {"influx": q}, "cold": {"where": where, "value": 0}},
        "quantities": {"flow": {"inflow": "cold"}, "hottest": {"max": "all"}},
    }
    return case, {"flow": -4 * math.pi * a * a * q, "hottest": q * a * a * (1 / a - 1 / b)}


def oval_line(dice):
    """A line whose two conductors are no conics."""
    low = dice.between(1.4, 3)
    high = low * dice.between(1.5, 4)
    file = write_mapped(None, counts=[_whole(dice, 2, 6), _whole(dice, 20, 60)], place=oval(low, high), **_cells(dice))
    share = dice.between(0.1, 0.9)
    case = {
        "mesh": {"file": str(file), "refine": dice.pick(0, 0, 1)},
        "equation": {"conductivity": 1},
        "boundaries": {"inner": {"value": 0}, "outer": {"value": 1}},
        "quantities": {
            "flow": {"inflow": "outer"},
            "probe": {"point": [float(x) for x in oval(low, high)(share, dice.between(0, 1))]},
            "moment": {"integral": "outer"},
        },
    }
    x, y = oval(low, high)(1, np.linspace(0, 1, 200_001))
    length = float(np.hypot(np.diff(x), np.diff(y)).sum())
    return case, {"flow": 4 * math.pi / math.log(high / low), "probe": share, "moment": length}


def elliptic_tube(dice):
    """Between confocal ellipses, far from the origin."""
    low, focus = dice.between(0.5, 1.2), dice.decades(-1, 2)
    high, centre = low + dice.between(0.3, 1.2), focus * dice.pick(0, 1e3, 1e5)

    def place(s, t):
        z = focus * np.cosh(low + s * (high - low) + 2j * np.pi * t)
        return centre + z.real, centre + z.imag

    file = write_mapped(None, counts=[_whole(dice, 2, 5), _whole(dice, 16, 40)], place=place, **_cells(dice))
    case = {
        "mesh": {"file": str(file)},
        "equation": {"conductivity": 1},
        "boundaries": {"inner": {"value": 0}, "outer": {"value": 1}},
        "quantities": {"flow": {"inflow": "outer"}, "girth": {"integral": "outer"}},
    }
    girth = 4 * focus * math.cosh(high) * float(ellipe(1 / math.cosh(high) ** 2))
    return case, {"flow": 2 * math.pi / (high - low), "girth": girth}


FAMILIES = [lagged_pipe, heated_shell, oval_line, elliptic_tube]
