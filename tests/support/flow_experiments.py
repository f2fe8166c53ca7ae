"""Models that miss something, with the readings and the true flows of the same model set right."""

import numpy as np
from experiments import lognormal, measured

import pfem

WALLS = {
    "value": {"value": 0},
    "exchange": {"h": 4, "ambient": 0},
    "strong exchange": {"h": 1e4, "ambient": 0},
    "influx": {"influx": 5},
}
FAULTS = ("nothing", "tilt", "hot spot", "source", "conductivity", "wall", "tilt and conductivity")


def experiment(folder, dim, fault, seed, wall="value", layered=False, fitted=False):
    """The flow through `xmin` as (found, true, the model's). `wall` is at `xmin`, or at `xmax` if it is an influx."""
    rng = np.random.default_rng(seed)
    size = rng.uniform(0.2, 0.6) * rng.choice([-1, 1])
    distance = " + ".join(f"({axis} - {rng.uniform(0.2, 0.8)})^2" for axis in "xyz"[:dim])
    extra = {"tilt": f"{size} * (2 * x - 1)", "hot spot": f"{5 * size} * exp(-40 * ({distance}))", "source": size}

    def case(is_true):
        factor = 1 + size / 2 * is_true
        condition = {key: number * factor if fault == "wall" else number for key, number in WALLS[wall].items()}
        sides = ("xmax", "xmin") if wall == "influx" else ("xmin", "xmax")
        return {
            "parameters": {"k": lognormal(1, 0.3) if fitted and not is_true else factor ** ("conductivity" in fault)},
            "mesh": {
                "box": [[0, 1]] * dim,
                "cells": [(64, 16, 8)[dim - 1] if is_true else 8 // max(dim - 1, 1)] * dim,
                "degree": 2,
            },
            "equation": {
                "conductivity": "k",
                "source": f"40 * (1 + {extra.get(fault.partition(' and ')[0], 0) if is_true else 0})",
            },
            "regions": {"metal": {"where": "x < 0.25", "conductivity": 1000}} if layered else {},
            "boundaries": {sides[0]: condition, sides[1]: {"value": 0}},
            "quantities": {"Q": {"inflow": "xmin"}},
            "accuracy": {"mesh_error": not is_true},
        }

    truth = pfem.solve(case(True))
    points = rng.uniform(0.03, 0.97, ((10, 30, 60)[dim - 1], dim))
    readings = truth.field.mean(points) + 0.02 * rng.normal(size=len(points))
    found = measured(folder, case(False), points, readings, 0.02, True).quantities["Q"]
    return found, truth.quantities["Q"].mean, found.prior.mean
