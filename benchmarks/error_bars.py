"""How true the bars are: python benchmarks/error_bars.py [exact | random | published]"""

import argparse
import sys
from pathlib import Path

import numpy as np

import pfem
from pfem.io.output.digits import with_bar

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "support"))
from problems import PROBLEMS, score
from published import BENCHMARKS, CASES, errors_in_stds
from random_problems import exact_quantities, random_problem


def row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def head(*cells):
    print()
    row(*cells)
    print("|---" * len(cells) + "|")


def describe(scores):
    inside = np.mean(np.less_equal(scores, 1.96))
    print(f"\n{len(scores)} values, {inside:.1%} inside the interval.", end=" ")
    print(f"Error in stds: median {np.median(scores):.2f}, largest {max(scores):.2f}.")


def exact():
    """The worst coverage, and the range of widths, on each mesh as given and refined once."""
    head("Problem", "Coverage, degree 1", "Width", "Coverage, degree 2", "Width")
    for name, problem in PROBLEMS.items():
        cells = []
        for degree in (1, 2):
            results = (problem.solve(mesh__degree=degree, mesh__refine=times) for times in (0, 1))
            coverages, widths = zip(*map(score, results), strict=True)
            cells += [f"{min(coverages):.2f}", f"{min(widths):.2f} to {max(widths):.2f}"]
        row(name, *cells)


def random(count=300):
    fields, scores = [], []
    for seed in range(count):
        result = random_problem(seed).solve()
        truth = exact_quantities(result.case)
        fields.append(score(result))
        scores += [abs(found.mean - truth[name]) / found.std for name, found in result.quantities.items()]
    coverages, widths = np.transpose(fields)
    print(f"\n{count} random problems: coverage from {coverages.min():.2f},", end=" ")
    print(f"width {widths.min():.2f} to {widths.max():.2f}.")
    describe(scores)


def published():
    head("Case", "Quantity", "Published", "Converged", "pfem, ± 95%", "Unknowns")
    for name, known in BENCHMARKS.items():
        solution = pfem.solve(CASES / f"{name}.toml")
        for key, (converged, _, figure) in known.items():
            found, unknowns = solution.quantities[key], solution.summary["unknowns"]
            row(name, key, figure or "", f"{converged:.9g}", with_bar(found.mean, 1.96 * found.std), f"{unknowns:,}")
    print("\nWithout tolerances, at degree 1 and 2, on each mesh as given and refined once:")
    describe(
        [z for name in BENCHMARKS for degree in (1, 2) for times in (0, 1) for z in errors_in_stds(name, degree, times)]
    )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (exact, random, published)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts, nargs="?")
    chosen = parser.parse_args().part
    for name in [chosen] if chosen else parts:
        parts[name]()
