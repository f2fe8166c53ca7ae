"""Bars on models as engineers build them: python benchmarks/hunt.py [--count 500] [--jobs 2]"""

import argparse
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "support"))
from engineering_models import trials


def summary(name, found):
    errors = np.array([trial.error_in_stds for trial in found])
    median = np.median([trial.error_in_stds for trial in found if not trial.is_exact])
    return f"| {name} | {len(found)} | {np.count_nonzero(errors > 1.96)} | {median:.2f} | {errors.max():.2f} |"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=500)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--jobs", type=int)
    options, every = parser.parse_args(), []
    with ProcessPoolExecutor(options.jobs) as pool:
        for found in pool.map(trials, range(options.first, options.first + options.count)):
            every += found
            for trial in found:
                if trial.error_in_stds > 1.96 or trial.is_met_falsely:
                    print("miss:", trial, flush=True)
    print("\n| Family | Numbers | Outside the bar | Median error, in stds | Largest |\n|---|---|---|---|---|")
    for family in dict.fromkeys(trial.family for trial in every):
        print(summary(family.replace("_", " "), [trial for trial in every if trial.family == family]))
    print(summary("all", every))
