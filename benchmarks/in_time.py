"""What a run in time costs: python benchmarks/in_time.py [year] [power] [--cells 58]

Times are those of the processor, in one process. `year` is set beside a Crank-Nicolson script with no error bar, which
is timed over a tenth of the year. `power` is set beside a steady run of the same model.
"""

import argparse
import time

import numpy as np
import skfem
from scipy.sparse.linalg import splu
from skfem.models.poisson import laplace, mass, unit_load

import pfem

HOURS = np.arange(8761)
WEATHER = np.convolve(np.random.default_rng(0).normal(size=8784), np.ones(24) / 8, "valid")
AIR = 10 * np.sin(2 * np.pi * HOURS / 8760) + 5 * np.sin(2 * np.pi * HOURS / 24) + WEATHER


def timed(work):
    start = time.process_time()
    return work(), time.process_time() - start


def crank_nicolson(steps):
    basis = skfem.Basis(skfem.MeshTri.init_tensor(*[np.linspace(0, 0.5, 93)] * 2), skfem.ElementTriP2())
    outside = basis.boundary(lambda x: (x[0] == 0) | (x[1] == 0))
    K, M = 1.8 * laplace.assemble(basis) + 25 * mass.assemble(outside), 2.4e6 * mass.assemble(basis)
    factor, back, load = splu((M + 1800 * K).tocsc(), "MMD_AT_PLUS_A"), M - 1800 * K, 25 * unit_load.assemble(outside)

    def march():
        u = basis.zeros()
        for air in (AIR[1:] + AIR[:-1])[:steps] / 2:
            u = factor.solve(back @ u + 3600 * air * load)

    return timed(march)[1] * (len(AIR) - 1) / steps


def year(_):
    case = {
        "tables": {"air": {"points": np.c_[3600 * HOURS, AIR]}},
        "mesh": {"box": [[0, 0.5], [0, 0.5]], "cells": 92, "degree": 2},
        "equation": {"conductivity": 1.8, "capacity": 2.4e6},
        "boundaries": {"outside": {"where": "x == 0 or y == 0", "h": 25, "ambient": "air(t)"}},
        "time": {"end": 3600 * 8760, "initial": 0, "outputs": 8760},
        "quantities": {"inside": {"point": [0.2, 0.2]}},
    }
    return *timed(lambda: pfem.solve(case)), crank_nicolson(876)


def power(cells):
    steady = {
        "mesh": {"box": [[0, 1]] * 3, "cells": cells, "degree": 1},
        "equation": {"conductivity": 1, "capacity": 1, "source": "exp(-20 * (x^2 + y^2 + (z - 1)^2))"},
        "boundaries": {"zmin": {"value": 0}},
        "quantities": {"hot": {"point": [0, 0, 1]}},
    }
    in_time = steady | {"time": {"end": 10, "initial": 0, "outputs": np.geomspace(1e-4, 10, 21), "fields": 1}}
    pfem.solve(pfem.load_case(steady, {"mesh.cells": 12}))  # loads the compiled code
    return *timed(lambda: pfem.solve(in_time)), timed(lambda: pfem.solve(steady))[1]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=["year", "power"])
    parser.add_argument("--cells", type=int, default=58, help="along each side of the cube")
    options = parser.parse_args()
    print("| Model | Unknowns | Seconds | The other | Ratio | Parts of the bar |\n|---|---|---|---|---|---|")
    for name in options.models:
        solution, ours, theirs = {"year": year, "power": power}[name](options.cells)
        parts = ", ".join(f"{part} {std:.1e}" for part, std in next(iter(solution.quantities.values())).parts.items())
        print(f"| {name} | {solution.result.unknowns:,} | {ours:.1f} | {theirs:.1f} | {ours / theirs:.2f} | {parts} |")
