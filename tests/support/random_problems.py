"""Manufactured problems that nobody chose: the cells, material, walls and solution are all drawn from a seed."""

from dataclasses import replace

import numpy as np
from problems import Problem, jittered
from scipy.optimize import minimize

from pfem.base.expressions import Scope

_CELL_TYPES = {1: ["line"], 2: ["triangle", "quad"], 3: ["tet", "hex"]}
_CELLS_A_SIDE = {1: (4, 30), 2: (4, 14), 3: (3, 5)}


def _linear(coefficients):
    return " + ".join(f"{value!r}*{axis}" for value, axis in zip(coefficients.tolist(), "xyz", strict=False))


def random_problem(seed):
    """A sum of waves in a box, with k = exp(b·x) K. The parameters `q_x`, `q_y`, `q_z` hold k grad u."""
    rng = np.random.default_rng(seed)
    dim = rng.choice([1, 2, 2, 2, 3]).item()
    axes, lengths = "xyz"[:dim], rng.uniform(0.5, 2, dim)
    root = rng.normal(size=(dim, dim))
    tensor = np.eye(dim) + rng.choice([0, 1]) * root @ root.T
    slope, reaction = rng.choice([0, 1]) * rng.normal(size=dim), rng.choice([0, 0, 30]).item()
    waves = [(rng.normal(), rng.normal(0, 3, dim), rng.uniform(0, 6)) for _ in range(3)]

    def total(function, weight):
        return " + ".join(f"{float(size * weight(w))!r}*{function}({_linear(w)} + {phase})" for size, w, phase in waves)

    parameters = {"k": f"exp({_linear(slope)})" if slope.any() else "1"}
    for row, axis in zip(tensor, axes, strict=True):
        parameters[f"q_{axis}"] = f"k * ({total('cos', row.dot)})"
    spreading = total("sin", lambda w: w @ tensor @ w) + " + " + total("cos", (-slope @ tensor).dot)
    equation = {
        "conductivity": [[f"k * {entry!r}" for entry in row] for row in tensor.tolist()],
        "reaction": reaction,
        "source": f"k * ({spreading}) + {reaction} * u",
    }
    boundaries = {}
    for axis in axes:
        for end, sign in (("min", "-"), ("max", "")):
            h, influx = 10 ** rng.uniform(-1, 3), f"{sign}q_{axis}"
            choices = {"value": "u"}, {"h": h, "ambient": f"u + ({influx}) / {h}"}, {"influx": influx}
            boundaries[axis + end] = choices[rng.integers(3 if boundaries else 2)]
    mesh = {
        "box": [[0, length] for length in lengths.tolist()],
        "cells": rng.integers(*_CELLS_A_SIDE[dim], dim, endpoint=True).tolist(),
        "cell_type": str(rng.choice(_CELL_TYPES[dim])),
        "degree": rng.integers(1, 3).item(),
    }
    quantities = {f"at_{i}": {"point": (lengths * rng.uniform(size=dim)).tolist()} for i in range(2)}
    quantities |= {"total": {"integral": "all"}, "flow": {"inflow": "xmin"}, "highest": {"max": "all"}}
    problem = Problem(mesh, total("sin", lambda _: 1), equation, parameters, boundaries, quantities=quantities)
    return replace(problem, warp=jittered) if rng.random() < 0.5 else problem


def exact_quantities(case):
    """By Gauss quadrature and a search, from the expressions alone."""
    scope, lengths = Scope(case.parameters, 1), np.array(case.mesh.box)[:, 1]

    def at(name, points):
        return np.broadcast_to(scope.evaluate(case.parameters[name], np.array(points)), np.shape(points)[1:])

    nodes, weights = np.polynomial.legendre.leggauss(30)
    grid = np.array(np.meshgrid(*[(nodes + 1) * length / 2 for length in lengths], indexing="ij"))

    def integral(values, sides):
        for length in sides:
            values = np.tensordot(weights * length / 2, values, 1)
        return float(values)

    values, wall = at("u", grid), grid[:, 0].copy()
    wall[0] = 0
    starts = grid.reshape(len(lengths), -1).T[np.argsort(values, axis=None)[-1:]]
    peaks = [minimize(lambda x: -at("u", x).item(), start, bounds=case.mesh.box, tol=1e-14).fun for start in starts]
    points = {name: at("u", spec.point).item() for name, spec in case.quantities.items() if spec.point}
    flow = -integral(at("q_x", wall), lengths[1:])
    return points | {"total": integral(values, lengths), "flow": flow, "highest": -min(peaks)}
