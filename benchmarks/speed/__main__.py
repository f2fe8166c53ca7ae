"""Whole processes, timed in turn: python benchmarks/speed [PART]... [--runs N] [--meshes DIR]

`file` needs `pip install gmsh`. With `pip install ngsolve`, `box` and `file` time that too, and `adaptive` runs.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import inclusions
import numpy as np

HERE = Path(__file__).parent
CASES = HERE.parents[1] / "cases"
SIZES = {(2, 1): 1000, (2, 2): 500, (3, 1): 64, (3, 2): 32}  # cells a side, for a dimension and a degree
# NGSolve gets the best of these. The likeliest is first, and cuts the others short.
NGSOLVE_METHODS = {
    (2, 1): ["sparsecholesky", "h1amg"],
    (2, 2): ["multigrid", "sparsecholesky", "bddc"],
    (3, 1): ["local", "h1amg"],
    (3, 2): ["local", "multigrid", "bddc"],
}
GOALS = {"iso10211_case4": (1e-3, {"Q": 0.539984, "T_max": 0.804131}), "sheet_pile": (1e-4, {"q": 0.5})}
RACES = [("iso10211_case4", 0.539984, 1e-3), ("iso10211_case4", 0.539984, 1e-4), ("iso10211_case2", 9.491448, 1e-6)]
CAP = 300  # seconds for one level of uniform refinement


class Cost(NamedTuple):
    seconds: float
    gigabytes: float
    output: str | None  # None if the process was cut short


def measure(*command, runs=1, patience=3600):
    costs = []
    for _ in range(runs):
        start = time.perf_counter()
        process = subprocess.Popen(
            [sys.executable, *map(str, command)], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
        )
        timer = threading.Timer(patience, process.kill)
        timer.start()
        output = process.stdout.read()
        timer.cancel()
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        if status and seconds < patience:
            raise SystemExit(f"This failed: python {' '.join(map(str, command))}")
        costs.append(Cost(seconds, usage.ru_maxrss / 2**20, None if status else output))
    return sorted(costs)[runs // 2]


def row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def head(*cells):
    print()
    row(*cells)
    print("|---" * len(cells) + "|")


def pfem(case, *settings, runs=1):
    sets = [word for setting in settings for word in ("--set", setting)]
    cost = measure("-m", "pfem", "solve", case, "--json", "--out", scratch / "results", *sets, runs=runs)
    return cost, json.loads(cost.output)


def write_case(source, dim, degree):
    if isinstance(source, int):
        text = f"mesh = {{ box = {[[0, 1]] * dim}, cells = {source} }}\nboundaries.rest.value = 0\n"
    else:
        text = f"mesh = {{ file = '{source}' }}\nboundaries.wall.value = 0\n"
        text += "".join(f"regions.{name}.conductivity = {k}\n" for name, k in inclusions.CONDUCTIVITIES.items())
    text = text.replace(" }", f", degree = {degree} }}") + "equation = { conductivity = 1, source = 1 }\n"
    (scratch / "case.toml").write_text(text + 'solver.rtol = 1e-8\nquantities.total.integral = "all"\n')
    return scratch / "case.toml"


def compare(source_for):
    head("Problem", "Unknowns", "Plain script", "`mesh_error = false`", "Default", "NGSolve")
    for dim, degree in SIZES:
        source = source_for(dim, degree)
        arguments, case = (source, dim, degree, scratch / "plain.vtu"), write_case(source, dim, degree)
        plain = measure(HERE / "with_skfem.py", *arguments, runs=options.runs)
        total = float(plain.output.split()[-1])

        def ratios(cost, value, plain=plain, total=total):
            assert abs(float(value) / total - 1) < 2e-3, "the programs disagree"
            return f"{cost.seconds / plain.seconds:.2f} ({cost.gigabytes / plain.gigabytes:.2f})"

        cells = [f"{plain.seconds:.1f} s, {plain.gigabytes:.1f} GB"]
        for wanted in ("false", "true"):
            cost, summary = pfem(case, f"accuracy.mesh_error={wanted}", runs=options.runs)
            cells.append(ratios(cost, summary["quantities"]["total"]["mean"]))
        best, rival = 3600, "not installed"
        for method in NGSOLVE_METHODS[dim, degree] if find_spec("ngsolve") else ():
            cost = measure(HERE / "with_ngsolve.py", *arguments, method, patience=best)
            if cost.output:
                best, rival = cost.seconds, f"{ratios(cost, cost.output.split()[-1])}, `{method}`"
        row(f"{dim}D, degree {degree}", f"{summary['unknowns']:,}", *cells, rival)


def box():
    compare(lambda dim, degree: SIZES[dim, degree])


def file():
    def made(dim, degree):
        path = (options.meshes or scratch).absolute() / f"{dim}d-p{degree}.msh"
        if not path.exists():
            # Another process, since those started from here inherit this one's peak of memory.
            measure(HERE / "inclusions.py", path, dim, {2: 1_000_000, 3: 250_000}[dim] // degree**dim)
        return path

    compare(made)


def growth():
    head("Problem", "Unknowns", "Seconds", "GB", "Ten times the unknowns", "Seconds", "GB")
    for dim, degree in SIZES:
        cells = []
        for unknowns in np.array([0.1, 1]) * {2: 4e6, 3: 1e6}[dim]:
            case = write_case(round((unknowns ** (1 / dim) + 1) / degree), dim, degree)
            cost, summary = pfem(case, runs=options.runs)
            cells += [f"{summary['unknowns']:,}", f"{cost.seconds:.1f}", f"{cost.gigabytes:.1f}"]
        row(f"{dim}D, degree {degree}", *cells)


def small():
    imports = measure("-c", "import numpy, scipy.sparse.linalg, skfem, pyamg, meshio", runs=9).seconds
    solving = pfem(CASES / "iso10211_case2.toml", runs=9)[0].seconds
    print(f"\nISO 10211 case 2: {solving:.2f} s, {solving / imports:.2f} times the imports' {imports:.2f} s")


def tolerance():
    head("Case", "Tolerance", "pfem", "Its error", "Uniform refinement", "Its error", "Ratio")
    for name, (allowed, truths) in GOALS.items():

        def error(values, truths=truths):
            return np.abs(np.array(values, dtype=float) / list(truths.values()) - 1).max()

        settings = [f'quantities.{key}.tolerance="{100 * allowed}%"' for key in truths]
        ours, summary = pfem(CASES / f"{name}.toml", *settings, runs=options.runs)
        # Only the last level is timed, as if the user knew which one to take.
        times, theirs = 0, measure(HERE / "uniformly.py", name, 0)
        growth = 2 ** summary["mesh"]["dimension"]
        while (missed := error(theirs.output.split()[-len(truths) :])) > allowed:
            if growth * theirs.seconds > CAP or growth * theirs.gigabytes > 20:
                break
            times += 1
            theirs = measure(HERE / "uniformly.py", name, times)
        row(
            name,
            f"{allowed:.2%}",
            f"{ours.seconds:.1f} s",
            f"{error([summary['quantities'][key]['mean'] for key in truths]):.4%}",
            f"{theirs.seconds:.0f} s, {theirs.gigabytes:.1f} GB, refined {times} times"
            + ", capped" * int(missed > allowed),
            f"{missed:.4%}",
            "over " * int(missed > allowed) + f"{theirs.seconds / ours.seconds:.0f}",
        )


def adaptive():
    """NGSolve takes its better degree, and is stopped at half the tolerance, where a 95% bar leaves the truth."""
    head("Case", "Tolerance", "pfem", "Adaptive NGSolve", "Ratio")
    for name, truth, relative in RACES if find_spec("ngsolve") else ():
        case, allowed = CASES / f"{name}.toml", relative * truth
        theirs = min(
            measure(HERE / "adaptively.py", case, degree, "interior", truth, allowed / 2, runs=options.runs).seconds
            for degree in (3, 4)
        )
        flow = f'quantities={{ Q = {{ inflow = "interior", tolerance = {allowed} }} }}'
        ours, summary = pfem(case, flow, runs=options.runs)
        assert abs(summary["quantities"]["Q"]["mean"] - truth) <= allowed, "the tolerance was missed"
        row(name, f"{relative:g}", f"{ours.seconds:.1f} s", f"{theirs:.1f} s", f"{ours.seconds / theirs:.2f}")


parts = {part.__name__: part for part in (box, file, growth, small, tolerance, adaptive)}
parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(parts))
parser.add_argument("--runs", type=int, default=3, help="take the median of this many")
parser.add_argument("--meshes", type=Path, metavar="DIR", help="keep Gmsh's meshes here, since they take minutes")
options = parser.parse_args()
with tempfile.TemporaryDirectory() as folder:
    scratch = Path(folder)
    for part in options.parts or parts:
        parts[part]()
