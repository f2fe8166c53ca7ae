"""Whole processes, timed in turn: python benchmarks/speed [PART]... [--runs N] [--meshes DIR]

`box`, `file` and `adaptive` need `pip install ngsolve`, and `file` needs `pip install gmsh` too.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import NamedTuple

import inclusions
import numpy as np
from features import FEATURES
from models import MODELS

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
RACES = [("iso10211_case4", 0.539984, 1e-3), ("iso10211_case4", 0.539984, 1e-4), ("iso10211_case2", 9.491448, 1e-6)]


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
    head("Problem", "Unknowns", "NGSolve", "`mesh_error = false`", "Default")
    for dim, degree in SIZES:
        source, best, method = source_for(dim, degree), 3600, None
        peer, case = (
            (HERE / "with_ngsolve.py", source, dim, degree, scratch / "peer.vtu"),
            write_case(source, dim, degree),
        )
        for tried in NGSOLVE_METHODS[dim, degree]:
            if (cost := measure(*peer, tried, patience=best)).output:
                best, method, theirs = cost.seconds, tried, cost
        rounds = []
        for number in range(options.runs):
            theirs = measure(*peer, method) if number else theirs
            rounds.append([theirs[:2]])
            for wanted in ("false", "true"):
                cost, summary = pfem(case, f"accuracy.mesh_error={wanted}")
                ratio = summary["quantities"]["total"]["mean"] / float(theirs.output.split()[-1])
                assert abs(ratio - 1) < 2e-3, "the programs disagree"
                rounds[-1].append(np.divide(cost[:2], theirs[:2]))
        (seconds, gigabytes), *ratios = np.median(rounds, axis=0)
        cells = [f"{seconds:.1f} s, {gigabytes:.1f} GB, `{method}`", *(f"{a:.2f} ({b:.1f})" for a, b in ratios)]
        row(f"{dim}D, degree {degree}", f"{summary['unknowns']:,}", *cells)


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


def adaptive():
    """NGSolve takes its better degree, and is stopped at half the tolerance, where a 95% bar leaves the truth."""
    head("Case", "Tolerance", "pfem", "Adaptive NGSolve", "Ratio")
    for name, truth, relative in RACES:
        case, allowed = CASES / f"{name}.toml", relative * truth
        theirs = min(
            measure(HERE / "adaptively.py", case, degree, "interior", truth, allowed / 2, runs=options.runs).seconds
            for degree in (3, 4)
        )
        flow = f'quantities={{ Q = {{ inflow = "interior", tolerance = {allowed} }} }}'
        ours, summary = pfem(case, flow, runs=options.runs)
        assert abs(summary["quantities"]["Q"]["mean"] - truth) <= allowed, "the tolerance was missed"
        row(name, f"{relative:g}", f"{ours.seconds:.1f} s", f"{theirs:.1f} s", f"{ours.seconds / theirs:.2f}")


def features():
    def seconds(feature, size, is_python):
        case, folder = scratch / "feature.toml", scratch / feature.command[0]
        case.write_text(feature.write(size, scratch))
        if not is_python:
            return measure("-m", "pfem", *feature.command, case, "--out", folder).seconds
        return float(measure(HERE / "features.py", case, folder, *feature.command).output)

    head("Feature", "Small", "Command", "Python", "Large", "Command", "Python", "Growth")
    for name, feature in FEATURES.items():
        if re.search(options.only, name, re.IGNORECASE):
            has_python, cells = "compare" not in feature.command, []
            for size in feature.small, feature.large:
                times = [seconds(feature, size, way) for way in (False, True)[: 1 + has_python]]
                cells += [f"{size:,} {feature.counted}", *(f"{one:.2g} s" for one in times), *[""] * (not has_python)]
            row(name, *cells, f"{times[-1] / seconds(feature, feature.large // 10, has_python):.1f}")


def models():
    head("Model", "Cells", "Steady", "Unknowns", "In time", "Unknowns", "Ratio")
    for name, model in MODELS.items():
        (case := scratch / "model.toml").write_text(model.text)
        steady, summary = pfem(case, runs=options.runs)
        timed, in_time = pfem(case, f"time={{ end = {model.end}, initial = 20 }}", runs=options.runs)
        cells = f"{steady.seconds:.1f} s", f"{summary['unknowns']:,}", f"{timed.seconds:.1f} s"
        ratio = f"{timed.seconds / steady.seconds:.1f}"
        row(name, summary["mesh"]["cell_type"], *cells, f"{in_time['unknowns']:,}", ratio)


parts = {part.__name__: part for part in (box, file, growth, adaptive, features, models)}
parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(parts))
parser.add_argument("--runs", type=int, default=3, help="take the median of this many")
parser.add_argument("--meshes", type=Path, metavar="DIR", help="keep Gmsh's meshes here, since they take minutes")
parser.add_argument("--only", default="", metavar="PATTERN", help="time only the features whose names match")
options = parser.parse_args()
with tempfile.TemporaryDirectory() as folder:
    scratch = Path(folder)
    for part in options.parts or parts:
        parts[part]()
