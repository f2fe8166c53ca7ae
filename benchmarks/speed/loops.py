"""One call of a prepared model beside a whole `pfem.solve`: python benchmarks/speed/loops.py"""

import time
import tomllib
from functools import partial

import numpy as np
from features import plate

import pfem

CONDUCTIVITIES = np.random.default_rng(0).uniform(1, 3, 20)


def median_milliseconds(solve):
    times = []
    for k in CONDUCTIVITIES:
        start = time.perf_counter()
        assert solve(k=float(k)).quantities["warmest"].std > 0
        times.append(time.perf_counter() - start)
    return 1000 * np.median(times)


def solved(case, k):
    return pfem.solve(pfem.load_case(case, {"parameters.k": k}))


print("| Unknowns | `pfem.solve` | A prepared call |\n|---|---|---|")
for size in 500, 50_000:
    case = pfem.load_case(tomllib.loads(plate(size, "parameters.k = 2", '"k"')))
    whole, prepared = map(median_milliseconds, (partial(solved, case), pfem.prepare(case)))
    print(f"| {size:,} | {whole:.0f} ms | {prepared:.0f} ms |")
