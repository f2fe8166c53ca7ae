"""Fitting a field of conductivity to heads: python benchmarks/inversion.py coverage|cost

`coverage` draws true fields from the prior by dense algebra, solves each on a finer mesh, and counts how often the
95% bands hold the truth. `cost` times a fit of 100 readings beside one solve with its bar.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np

import pfem

LENGTH, NOISE, LINES = 0.4, 1e-3, 41
AXIS = np.linspace(0, 1, LINES)
GRID = np.stack(np.meshgrid(AXIS, AXIS, indexing="ij"), -1).reshape(-1, 2)


def aquifer(cells):
    return {
        "mesh": {"box": [[0, 1], [0, 1]], "cells": cells, "degree": 2},
        "equation": {"conductivity": "k", "source": 1},
        "boundaries": {"xmin": {"value": 0}, "xmax": {"value": 0.2}},
        "quantities": {"flow": {"inflow": "xmin"}},
    }


def experiment(rng, sigma, sensors, cells, folder):
    """Return the logarithms of a true field, its case, its solution, and the case that fits its readings."""
    distances = 3**0.5 * np.linalg.norm(GRID[:, None] - GRID, axis=2) / LENGTH
    root = np.linalg.cholesky((1 + distances) * np.exp(-distances) + 1e-10 * np.eye(len(GRID)))
    logs = sigma * root @ rng.normal(size=len(GRID)) - sigma**2 / 2
    table = {"axes": [AXIS.tolist()] * 2, "values": logs.reshape(LINES, LINES).tolist()}
    truth = {"tables": {"K": table}, "parameters": {"k": "exp(K(x, y))"}}
    solution = pfem.solve(aquifer(2 * (LINES - 1)) | truth | {"accuracy": {"mesh_error": False}})
    points, file = rng.uniform(0.05, 0.95, (sensors, 2)), Path(folder, "heads.csv")
    heads = solution.field.mean(points) + NOISE * rng.normal(size=sensors)
    np.savetxt(file, np.column_stack([points, heads]), delimiter=",", header="x,y,value", comments="")
    prior = {"distribution": "lognormal", "mean": 1, "std": np.expm1(sigma**2) ** 0.5}
    prior |= {"kernel": "matern32", "length": LENGTH}
    return logs, solution, aquifer(cells) | {"parameters": {"k": prior}, "measurements": {"file": file, "noise": NOISE}}


def coverage(options, folder):
    print("| Contrast | Conductivity covered | Its band over the prior's | Head covered | Flow covered |")
    print("|---" * 5 + "|")
    for contrast in options.contrasts:
        sigma, rows = np.log(contrast) / (2 * 1.96), []
        for rng in map(np.random.default_rng, range(options.count)):
            logs, truth, case = experiment(rng, sigma, 20, 20, folder)
            found, inside = pfem.solve(case, jobs=1), rng.uniform(size=(200, 2))
            (low, high), heads = np.log(found.inputs["k"].interval(GRID)), truth.field.mean(inside)
            (below, above), (least, most) = found.field.interval(inside), found.quantities["flow"].interval
            rows.append([
                np.mean((low <= logs) & (logs <= high)),
                np.mean(high - low) / np.log(contrast),
                np.mean((below <= heads) & (heads <= above)),
                least <= truth.quantities["flow"].mean <= most,
            ])  # fmt: skip
        print(f"| {contrast:g} | " + " | ".join(f"{one:.0%}" for one in np.mean(rows, axis=0)) + " |", flush=True)


def cost(options, folder):
    case = experiment(np.random.default_rng(0), 0.7, 100, round(options.unknowns**0.5 / 2), folder)[2]
    plain = aquifer(case["mesh"]["cells"]) | {"parameters": {"k": "exp(sin(5 * x) * cos(4 * y))"}}
    seconds = []
    for one in (plain, plain, case):
        start = time.perf_counter()
        pfem.solve(one)
        seconds.append(time.perf_counter() - start)
    print(f"One solve: {seconds[1]:.2f} s. The fit: {seconds[2]:.1f} s, or {seconds[2] / seconds[1]:.0f} solves.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["coverage", "cost"])
    parser.add_argument("--count", type=int, default=50, help="the experiments at each contrast")
    parser.add_argument("--contrasts", type=float, nargs="+", default=[10, 100], help="across the prior's central 95%%")
    parser.add_argument("--unknowns", type=int, default=100_000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        {"coverage": coverage, "cost": cost}[options.part](options, folder)


if __name__ == "__main__":
    main()
