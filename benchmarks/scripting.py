"""What a script waits for: a tiny solve in a loop, a million points, a large raster, and the stored form.

Run `python benchmarks/scripting.py`. Each time is the lesser of two, in seconds of processor time over all threads.
"""

import tempfile
import time
from pathlib import Path

import numpy as np

import pfem
from pfem.io.store.results import ARCHIVE, write_result

REPEATS = 2


def slab(cells, conductivity, **tables):
    return {
        "mesh": {"box": [[0, 1], [0, 1]], "cells": cells},
        "equation": {"conductivity": conductivity, "source": 1},
        "boundaries": {"xmin": {"value": 0}, "xmax": {"value": 1}},
        "quantities": {"q": {"inflow": "xmax"}},
    } | tables


def report(label, work, count=1):
    times = []
    for _ in range(REPEATS):
        start = time.process_time()
        for _ in range(count):
            work()
        times.append((time.process_time() - start) / count)
    print(f"{label:55}{min(times):8.3f} s", flush=True)


def tiny_solves():
    report("a solve on 128 cells", lambda: pfem.solve(slab(8, "1 + x")), 10)
    report("  with a Python function", lambda: pfem.solve(slab(8, lambda x: 1 + x)), 10)
    report("  without the mesh error", lambda: pfem.solve(slab(8, "1 + x", accuracy={"mesh_error": False})), 10)


def rasters(folder):
    centres, k = (np.arange(1000) + 0.5) / 1000, np.random.default_rng(0).lognormal(size=(1000, 1000))
    table = {"k": {"axes": [centres, centres], "values": k, "interpolation": "nearest"}}
    for cells in (50, 300):
        report(
            f"a smooth expression on {2 * cells**2:,} cells",
            lambda n=cells: pfem.solve(slab(n, "exp(sin(5*x) * cos(4*y))")),
        )
        report(
            "  a raster of 1,000 by 1,000 random values", lambda n=cells: pfem.solve(slab(n, "k(x, y)", tables=table))
        )
    rows = np.c_[centres.repeat(1000), np.tile(centres, 1000), k.ravel()]
    files = [folder / f"{number}.csv" for number in range(REPEATS)]
    np.savetxt(files[0], rows, "%.6g", ",", header="x,y,K", comments="")
    for file in files[1:]:
        file.write_bytes(files[0].read_bytes())
    report(
        "  reading it from a CSV file",
        lambda: pfem.load_case(slab(1, "k(x, y)", tables={"k": {"file": files.pop(), "columns": ["x", "y", "K"]}})),
    )


def points_and_files(folder):
    solution, points = pfem.solve(slab(300, "1 + x")), np.random.default_rng(0).random((1_000_000, 2))
    for method in ("mean", "std", "gradient", "gradient_std"):
        report(
            f"{method} at a million points in 180,000 cells", lambda name=method: getattr(solution.field, name)(points)
        )
    report("solving that case", lambda: pfem.solve(solution.case))
    report("writing its folder", lambda: solution.write(folder / "results"))
    report(f"  of which {ARCHIVE}", lambda: write_result(folder / ARCHIVE, solution.result))
    report("pfem.load", lambda: pfem.load(folder / "results"))
    for name in ("solution.vtu", ARCHIVE):
        print(f"{name:55}{(folder / 'results' / name).stat().st_size / 1e6:8.1f} MB")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        tiny_solves()
        rasters(Path(temporary))
        points_and_files(Path(temporary))
