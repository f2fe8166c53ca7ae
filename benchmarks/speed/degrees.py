"""Processor time to a tolerance on one thread, at degree 2 and at the degree that pfem chooses."""

import time
from pathlib import Path

from pfem.base.parallel import limited_threads
from pfem.case import load_case
from pfem.model.prepare import prepare
from pfem.studies.solve import solve_prepared

CASES = Path(__file__).parents[2] / "cases"
GOALS = [
    ("iso10211_case2", "interior", "0.0001%"),
    ("sheet_pile", "below_pile", 1e-6),
    ("sheet_pile", "below_pile", 1e-8),
]

print("| Case | Tolerance | Degree 2 | Chosen |\n|---|---|---|---|")
for name, wall, tolerance in GOALS:
    cells = []
    for given in ({"mesh.degree": 2}, {}):
        flow = {"quantities": {"Q": {"inflow": wall, "tolerance": tolerance}}}
        case, times = load_case(CASES / f"{name}.toml", overrides=flow | given), []
        for _ in range(3):
            start = time.process_time()
            with limited_threads(1):
                result = solve_prepared(prepare(case))
            times.append(time.process_time() - start)
        cells.append(f"{min(times):.2f} s, {result.levels[-1].unknowns:,} unknowns of degree {result.model.degree}")
    print(f"| {name} | {tolerance} | {' | '.join(cells)} |", flush=True)
