"""Time sweeps and random fields: python benchmarks/sweeps.py [speed | memory | field] [--runs N] [--cells N]

Times are by the clock, so the machine must be otherwise idle.
"""

import argparse
import tempfile
import threading
import time
from contextlib import contextmanager, suppress

import numpy as np
import psutil

import pfem


def plate(cells):
    return {
        "parameters": {"k": 1},
        "mesh": {"box": [[0, 1], [0, 1]], "cells": [cells, cells]},
        "equation": {"conductivity": 1, "source": 1},
        "regions": {"inclusion": {"where": "0.25 < x < 0.5 and 0.25 < y < 0.75", "conductivity": "k"}},
        "boundaries": {"rest": {"value": 0}},
        "quantities": {"u": {"point": [0.6, 0.5]}, "average": {"average": "all"}},
    }


@contextmanager
def measured():
    """Gives a dict that gets the seconds, and the peak megabytes of this process with its workers."""
    found, done = {"megabytes": 0}, threading.Event()

    def watch():
        while not done.wait(0.2):
            with suppress(psutil.Error):
                family = [psutil.Process(), *psutil.Process().children()]
                found["megabytes"] = max(found["megabytes"], sum(process.memory_info().rss for process in family) / 1e6)

    threading.Thread(target=watch, daemon=True).start()
    start = time.perf_counter()
    yield found
    found["seconds"] = time.perf_counter() - start
    done.set()


def timed_sweep(case, values, jobs):
    with tempfile.TemporaryDirectory() as folder, measured() as cost:
        rows = pfem.sweep(case, {"parameters.k": values}, jobs=jobs, out=folder, fields=False, progress=False)
    assert all(row["status"] == "ok" for row in rows)
    return rows, cost


def speed(runs, cells):
    """The loop is timed on every tenth value. It uses the threads that `pfem.solve` uses by default."""
    case, values = plate(cells), np.geomspace(0.1, 10, runs)
    pfem.solve(plate(8))
    with measured() as loop:
        alone = [pfem.solve(pfem.load_case(case, {"parameters.k": k})).quantities for k in values[5::10]]
    whole_loop = loop["seconds"] * runs / len(alone)
    (rows, one), (same, two) = timed_sweep(case, values, 1), timed_sweep(case, values, 2)
    pairs = [
        (row, name, single) for row, found in zip(rows[5::10], alone, strict=True) for name, single in found.items()
    ]
    differences = [abs(row[f"{name}.mean"] / single.mean - 1) for row, name, single in pairs]
    widths = [row[f"{name}.std"] / single.std for row, name, single in pairs]
    steps = np.mean([row["iterations"] for row in rows])
    print(f"{runs} runs of {rows[0]['unknowns']:,} unknowns, {steps:.1f} steps each")
    print(f"loop over pfem.solve: {whole_loop:.0f} s")
    print(f"sweep, one job: {one['seconds']:.1f} s, {whole_loop / one['seconds']:.1f} times faster than the loop")
    print(f"sweep, two jobs: {two['seconds']:.1f} s, {whole_loop / two['seconds']:.1f} times faster than the loop")
    print(f"two jobs are {one['seconds'] / two['seconds']:.2f} times faster than one; same rows: {rows == same}")
    print(f"means differ by {max(differences):.0e}, bars are {min(widths):.2f} to {max(widths):.2f} as wide")


def memory(runs, cells):
    for count in (runs, 3 * runs):
        _, cost = timed_sweep(plate(cells), np.geomspace(0.1, 10, count), 2)
        print(f"{count} runs on two jobs: {cost['megabytes']:.0f} MB at the peak", flush=True)


def field(runs, cells):
    """A lognormal conductivity on 100,000 triangles, by default."""
    case = plate(cells * 7 // 10) | {"regions": {}, "propagation": {"max_runs": runs}}
    case["parameters"]["k"] = {"distribution": "lognormal", "mean": 1, "std": 0.5, "kernel": "matern32", "length": 0.1}
    case["equation"]["conductivity"] = "k"
    with measured() as cost:
        summary = pfem.solve(case).summary
    propagation, u = summary["propagation"], summary["quantities"]["u"]
    print(f"{summary['mesh']['cells']:,} cells, {propagation['runs']} + {propagation['check_runs']} runs")
    print(f"{cost['seconds']:.0f} s, {cost['megabytes']:.0f} MB at the peak")
    print(f"the grid loses {propagation['inputs']['k']['lost_variance']:.2%} of the variance")
    print(f"propagation error of u: {u['std_propagation'] / u['std_inputs']:.1%} of its spread")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["speed", "memory", "field"], nargs="?", default="speed")
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--cells", type=int, default=320, help="along each side of the square")
    arguments = parser.parse_args()
    {"speed": speed, "memory": memory, "field": field}[arguments.part](arguments.runs, arguments.cells)
