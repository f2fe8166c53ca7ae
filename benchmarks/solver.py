"""Time the solver: python benchmarks/solver.py [iterations | variance] [--unknowns N]

Set OMP_NUM_THREADS=1 for the figures in docs/solver.md.
"""

import argparse
import sys
import time
from pathlib import Path

import pyamg
from scipy.sparse.linalg import splu

from pfem import pls

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "support"))
from pls_systems import finite_elements

MESHES = {
    "regular": {"regular": True},
    "shaken": {},
    "graded": {"regular": True, "grading": 3},
    "contrast": {"contrast": 1e6},
}
BASELINE_STEPS = 100


def system(dim, unknowns, degree, **options):
    return finite_elements(dim, round(unknowns ** (1 / dim) / degree), degree, **options)


def iterations(unknowns):
    """Setup, solve and look-ahead, beside PyAMG's default solver, which gives no error bar."""
    print("| Dimension | Degree | Mesh | Actions at 1%, 10%, 100% of the size | Seconds | PyAMG's steps | Seconds |")
    print("|---" * 7 + "|")
    for dim, largest in ((2, unknowns), (3, unknowns / 4)):
        for degree in (1, 2):
            for name, options in MESHES.items():
                counts = []
                for size in (largest / 100, largest / 10, largest):
                    A, b, embedding = system(dim, size, degree, **options)
                    start = time.process_time()
                    counts.append(pls.solve(A, b, preconditioner=pls.multigrid(A, embedding)).iterations)
                    ours = time.process_time() - start
                start, history = time.process_time(), []
                A.indices, A.indptr = A.indices.astype("int32"), A.indptr.astype("int32")
                baseline = pyamg.smoothed_aggregation_solver(A)
                baseline.solve(b, tol=1e-10, accel="cg", maxiter=BASELINE_STEPS, residuals=history)
                theirs = time.process_time() - start
                steps = len(history) - 1 if len(history) <= BASELINE_STEPS else f"over {BASELINE_STEPS}"
                cells = dim, degree, name, ", ".join(map(str, counts)), f"{ours:.1f}", steps, f"{theirs:.1f}"
                print("|", " | ".join(map(str, cells)), "|", flush=True)


def variance(unknowns):
    """The conditioned variance: in 2D beside SciPy's factorisation, and in 3D, where it may come from draws."""
    for dim, size in ((2, 2000), (2, unknowns), (3, unknowns / 4)):  # the first loads the compiled kernels
        A, b, _ = system(dim, size, 1)
        belief = pls.solve(A, b, policy="cg", error_model="conditioned", maxiter=10)
        start = time.process_time()
        belief.variance()
        ours = time.process_time() - start
        line = f"{dim}D, {b.size} unknowns: variance {ours:.1f} s, sampling error {belief.sampling_error}"
        if dim == 2:
            start = time.process_time()
            splu(A.tocsc())
            line += f", {ours / (time.process_time() - start):.2f} times splu"
        print(line, flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["iterations", "variance"], nargs="?", default="iterations")
    parser.add_argument("--unknowns", type=int, default=10**6, help="in 2D; a quarter as many in 3D")
    arguments = parser.parse_args()
    {"iterations": iterations, "variance": variance}[arguments.part](arguments.unknowns)
