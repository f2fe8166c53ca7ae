"""Which tuned constants change nothing: python benchmarks/perturb.py [--factor 2] [--seeds 1] [--models 4] [NAME ...]

Each family of the hunt gives `--seeds` models. Each constant is multiplied and divided by the factor, in up to
`--models` of those that read it. One that is listed may still matter to a model that is not among them.
"""

import argparse
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import product
from pathlib import Path
from types import ModuleType
from typing import NamedTuple
from unittest.mock import patch

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "support"))
from engineering_models import BY_NAME, engineering_model

import pfem
from pfem.base import tuning

UNCHANGED = 1e-3  # of a standard deviation
MOST_SECONDS = 2  # a model that takes longer serves only the constants that no quicker one reads
READ = set()


class Watched(ModuleType):
    def __getattribute__(self, name):
        READ.add(name)
        return super().__getattribute__(name)


class Solved(NamedTuple):
    model: tuple  # its seed and its family
    answers: np.ndarray  # the means and the standard deviations, as (2, quantities and the field)
    constants: set  # that the solve read
    seconds: float


def scaled(value, factor):
    """Return a constant of the same form. A whole number stays whole and positive."""
    if isinstance(value, dict):
        return {key: scaled(one, factor) for key, one in value.items()}
    if isinstance(value, tuple):
        return tuple(scaled(one, factor) for one in value)
    return max(round(value * factor), 1) if isinstance(value, int) else value * factor


def solved(model):
    tuning.__class__, case, start = Watched, engineering_model(*model)[1], time.process_time()
    READ.clear()
    solution = pfem.solve(case, jobs=1)
    answers = [(one.mean, one.std) for one in solution.quantities.values()] + [(0, solution.field.rms_stds()["std"])]
    return Solved(model, np.array(answers, float).T, set(READ), time.process_time() - start)


def change(before, after):
    """Return the largest change in a mean or a standard deviation, in standard deviations that rounding did not set."""
    if (np.isnan(after) != np.isnan(before)).any():
        return np.inf
    return np.nanmax(np.abs(after - before) / (before[1] + 1e-8 * np.abs(before[0]) + 1e-300))


def effect(known, options, name):
    """Return how many models read a constant, and the first change that it makes in one of them."""
    readers = [one for one in known if name in one.constants]
    quick = [one for one in readers if one.seconds < MOST_SECONDS] or sorted(readers, key=lambda one: one.seconds)[:1]
    order = np.random.default_rng(0).permutation(len(quick))[: options.models]
    for index, factor in product(order, (options.factor, 1 / options.factor)):
        with patch.object(tuning, name, scaled(getattr(tuning, name), factor)):
            try:
                found = change(quick[index].answers, solved(quick[index].model).answers)
            except Exception:  # a solve that breaks has changed
                found = np.inf
        if found > UNCHANGED:
            return len(readers), found
    return len(readers), 0


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=[name for name in vars(tuning) if name.isupper()])
    parser.add_argument("--factor", type=float, default=2)
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--models", type=int, default=4)
    parser.add_argument("--jobs", type=int)
    options, unread, idle = parser.parse_args(), [], []
    print("| Constant | Models that read it | Change, in stds |\n|---|---|---|", flush=True)
    with ProcessPoolExecutor(options.jobs) as pool:
        known = list(pool.map(solved, product(range(options.seeds), BY_NAME)))
        effects = pool.map(partial(effect, known, options), options.names)
        for name, (readers, found) in zip(options.names, effects, strict=True):
            print(f"| {name} | {readers} | {found:.2g} |", flush=True)
            if not found:
                (idle if readers else unread).append(name)
    print("\nNo model read:", ", ".join(unread) or "none")
    print("No mean and no bar changed with:", ", ".join(idle) or "none")
