"""Models whose data come as rasters, tables and Python functions. Each family gives a case and its right values."""

import numpy as np

WALLS = {"xmin": {"value": 0}, "xmax": {"value": 1}}


def _strips(dice):
    """The edges of some strips across the unit interval, and a positive value in each."""
    count = dice.pick(7, 60, 300, 1000)
    walk = np.cumsum(dice.rng.normal(size=count))
    logs = dice.pick(
        dice.rng.normal(size=count), (walk - walk.mean()) / walk.std(), 4.0 * (dice.rng.random(count) < 0.05)
    )
    return np.linspace(0, 1, count + 1), np.exp(dice.pick(-1, 1) * dice.decades(-1.5, 0.3) * logs)


def _as_data(dice, case, edges, values, axis="x"):
    """The strips as a table or as a function."""
    if dice.pick(True, True, False):
        points = np.c_[edges[:-1], values]
        case["tables"] = {"data": {"points": points, "interpolation": "previous"}}
        return f"data({axis})"

    def lookup(at):
        return values[np.searchsorted(edges[1:-1], at)]

    return (lambda x: lookup(x)) if axis == "x" else (lambda y: lookup(y))


def _integral(edges, values, end, power=0):
    return float(values @ np.diff(edges.clip(max=end) ** (power + 1)) / (power + 1))


def strata_in_series(dice):
    dim, (edges, k), probe = dice.pick(1, 2, 2, 3), _strips(dice), dice.between(0.1, 0.9)
    case = {"mesh": dice.box([[0, 1]] * dim), "boundaries": WALLS}
    case["equation"] = {"conductivity": _as_data(dice, case, edges, k)}
    case["quantities"] = {"flow": {"inflow": "xmax"}, "probe": {"point": [probe, 0.4, 0.7][:dim]}}
    flow = 1 / _integral(edges, 1 / k, 1)
    return case, {"flow": flow, "probe": flow * _integral(edges, 1 / k, probe)}


def strata_in_parallel(dice):
    edges, k = _strips(dice)
    case = {"mesh": dice.box([[0, 1]] * 2), "boundaries": WALLS, "quantities": {"flow": {"inflow": "xmax"}}}
    case["equation"] = {"conductivity": _as_data(dice, case, edges, k, "y")}
    return case, {"flow": float(k.mean())}


def patchy_recharge(dice):
    dim, (edges, source), probe = dice.pick(1, 2, 2), _strips(dice), dice.between(0.1, 0.9)
    case = {"mesh": dice.box([[0, 1]] * dim), "boundaries": WALLS}
    case["equation"] = {"conductivity": 1, "source": _as_data(dice, case, edges, source)}
    case["quantities"] = {"flow": {"inflow": "xmax"}, "probe": {"point": [probe, 0.4][:dim]}}
    flow = 1 - _integral(edges, source, 1, 1)
    beyond = _integral(edges, source, 1) - _integral(edges, source, probe)
    return case, {"flow": flow, "probe": probe * (flow + beyond) + _integral(edges, source, probe, 1)}


def patchy_influx(dice):
    """By reciprocity, the mean over the heated wall follows from the total influx."""
    edges, influx = _strips(dice)
    case = {
        "mesh": dice.box([[0, 1]] * 2),
        "equation": {"conductivity": 1},
        "quantities": {"level": {"average": "xmax"}},
    }
    case["boundaries"] = {"xmin": {"value": 0}, "xmax": {"influx": _as_data(dice, case, edges, influx, "y")}}
    return case, {"level": float(influx.mean())}


def slanted_jump(dice):
    """A function that jumps across a plane at an angle to the cells, with the exact field held on the walls."""
    angle, start, k = dice.between(0, 1.5), dice.between(0.3, 0.7), dice.decades(-2, 2)
    c, s = float(np.cos(angle)), float(np.sin(angle))
    depth = f"({c} * x + {s} * y - {start})"
    case = {
        "mesh": dice.box([[0, 1]] * 2),
        "equation": {"conductivity": lambda x, y: np.where(c * x + s * y < start, k, 1)},
        "boundaries": {"rest": {"value": f"where({depth} < 0, {depth} / {k}, {depth})"}},
    }
    x, y = dice.between(0.1, 0.9), dice.between(0.1, 0.9)
    here = c * x + s * y - start
    return case | {"quantities": {"probe": {"point": [x, y]}}}, {"probe": here / k if here < 0 else here}


FAMILIES = [strata_in_series, strata_in_parallel, patchy_recharge, patchy_influx, slanted_jump]
