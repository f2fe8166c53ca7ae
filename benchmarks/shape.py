"""What the smooth shape adds to a run of a million unknowns: python benchmarks/shape.py [--unknowns 1e6]"""

import argparse
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import pfem
from pfem.base.parallel import limited_threads
from pfem.estimate.cancelling import narrowed_parts
from pfem.estimate.mesh_error import estimate_mesh_error
from pfem.estimate.shape import ShapeError
from pfem.mesh.coordinates import rounding_of
from pfem.mesh.read import read_mesh
from pfem.mesh.smooth.recover import with_smooth_shape
from pfem.model.model import Model
from pfem.studies.run import solve_model

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "support"))
from faceted_models import oval, ring, write_mapped

MODELS = {
    "circles, triangles of degree 2": ("triangle", (1, 6), ring(1, 2), 2),
    "free-form curves, triangles of degree 1": ("triangle", (1, 6), oval(1.5, 4), 1),
    "cylinders, tets of degree 2": ("tet", (1, 6, 2), ring(1, 2), 2),
}


def timed(work):
    start = time.perf_counter()
    return work(), time.perf_counter() - start


def seconds(file, degree):
    """From reading the file to the bars of the field and of two quantities: without the shape, and what that adds."""
    case = {
        "mesh": {"file": str(file), "degree": degree},
        "equation": {"conductivity": 1, "source": 1},
        "boundaries": {"inner": {"value": 1}, "outer": {"h": 2, "ambient": 0}},
        "quantities": {"flow": {"inflow": "inner"}, "mean": {"average": "all"}},
    }

    def with_bars(error):
        _ = error.part().node_variance(), error.part().cell_variance(), error.covariance
        return error

    with limited_threads():
        mesh, reading = timed(lambda: read_mesh(file, smooth=False))
        smooth, recovering = timed(lambda: with_smooth_shape(mesh, rounding_of(mesh.points)))
        mean, solving = timed(lambda: solve_model(Model.of(pfem.load_case(case), smooth)).mean)
        error, of_mesh = timed(lambda: with_bars(estimate_mesh_error(mean.coarse, mean.finite).settled()))
        _, of_shape = timed(lambda: narrowed_parts(error, with_bars(ShapeError.of(mean))))
    return reading + solving + of_mesh, recovering + of_shape


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--unknowns", type=float, default=1e6)
    options = parser.parse_args()
    print("| Model | The rest of the run | The shape | Added |\n|---|---|---|---|")
    for name, (kind, shares, place, degree) in MODELS.items():
        count = round((options.unknowns / np.prod(shares)) ** (1 / len(shares)) / degree)
        with tempfile.TemporaryDirectory() as folder:
            rest, shape = seconds(write_mapped(folder, kind, [count * share for share in shares], place), degree)
        print(f"| {name} | {rest:.1f} s | {shape:.1f} s | {shape / rest:.0%} |", flush=True)
