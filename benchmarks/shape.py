"""What the smooth shape adds to a run of a million unknowns: python benchmarks/shape.py [--unknowns 1e6] [--runs 3]"""

import argparse
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import pfem
from pfem.mesh.read import read_mesh
from pfem.model.model import Model
from pfem.parallel import limited_threads
from pfem.study.run import confirm, solve_model

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "support"))
from faceted_models import oval, ring, write_mapped

MODELS = {
    "circles, triangles of degree 2": ("triangle", (1, 6), ring(1, 2), 2),
    "free-form curves, triangles of degree 1": ("triangle", (1, 6), oval(1.5, 4), 1),
    "cylinders, tets of degree 2": ("tet", (1, 6, 2), ring(1, 2), 2),
}


def seconds(file, degree, is_smooth):
    """From reading the file to the bars of the field and of two quantities. Nothing is written."""
    start = time.perf_counter()
    case = {
        "mesh": {"file": str(file), "degree": degree},
        "equation": {"conductivity": 1, "source": 1},
        "boundaries": {"inner": {"value": 1}, "outer": {"h": 2, "ambient": 0}},
        "quantities": {"flow": {"inflow": "inner"}, "mean": {"average": "all"}},
    }
    with limited_threads():
        run = confirm(solve_model(Model.of(pfem.load_case(case), read_mesh(file, smooth=is_smooth))))
        run.field.node_arrays(), run.field.rms_stds(), run.quantities
    assert ("shape" in run.errors) == is_smooth
    return time.perf_counter() - start


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--unknowns", type=float, default=1e6)
    parser.add_argument("--runs", type=int, default=3)
    options = parser.parse_args()
    print("| Model | Faceted | Smooth | Added |\n|---|---|---|---|")
    for name, (kind, shares, place, degree) in MODELS.items():
        count = round((options.unknowns / np.prod(shares)) ** (1 / len(shares)) / degree)
        with tempfile.TemporaryDirectory() as folder:
            file = write_mapped(folder, kind, [count * share for share in shares], place)
            times = [[seconds(file, degree, is_smooth) for is_smooth in (False, True)] for _ in range(options.runs)]
        faceted, smooth = np.min(times, axis=0)
        print(f"| {name} | {faceted:.1f} s | {smooth:.1f} s | {smooth / faceted - 1:.0%} |", flush=True)
