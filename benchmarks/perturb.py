"""Which tuned constants change nothing: python benchmarks/perturb.py [--factor 1.5] [--count N] [NAME ...]

The models are those of the hunt. A constant that is listed may still matter to a kind of model that is not among them.
"""

import argparse
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "support"))
from engineering_models import FAMILIES, engineering_model

import pfem
from pfem.base import tuning

UNCHANGED = 1e-6  # of a standard deviation


def scaled(value, factor):
    """Return a constant of the same form. A whole number stays whole, and moves by at least one."""
    if isinstance(value, dict):
        return {key: scaled(one, factor) for key, one in value.items()}
    if isinstance(value, tuple):
        return tuple(scaled(one, factor) for one in value)
    if isinstance(value, int):
        return int(np.ceil(value * factor) if factor > 1 else np.floor(value * factor))
    return value * factor


def answers(seeds):
    """Return the means and the standard deviations of all quantities, as (2, quantities)."""
    solutions = (pfem.solve(engineering_model(seed)[1]) for seed in seeds)
    return np.array([(one.mean, one.std) for solution in solutions for one in solution.quantities.values()], float).T


def effect(seeds, factor, before, name):
    """Return the largest change in a mean or a standard deviation, in standard deviations."""
    with patch.object(tuning, name, scaled(getattr(tuning, name), factor)):
        try:
            after = answers(seeds)
        except Exception as error:
            print(f"{name} breaks a solve: {error!r}", flush=True)
            return np.inf
    if (np.isnan(after) != np.isnan(before)).any():
        return np.inf
    return np.nanmax(np.abs(after - before) / before[1].clip(min=1e-300))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=[name for name in vars(tuning) if name.isupper()])
    parser.add_argument("--factor", type=float, default=1.5)
    parser.add_argument("--count", type=int, default=len(FAMILIES), help="of models; by default, one of each family")
    parser.add_argument("--jobs", type=int)
    options, idle = parser.parse_args(), []
    seeds = range(options.count)
    print("| Constant | Largest change, in stds |\n|---|---|", flush=True)
    with ProcessPoolExecutor(options.jobs) as pool:
        before = pool.submit(answers, seeds).result()
        changes = pool.map(partial(effect, seeds, options.factor, before), options.names)
        for name, change in zip(options.names, changes, strict=True):
            print(f"| {name} | {change:.2g} |", flush=True)
            if change < UNCHANGED:
                idle.append(name)
    print("\nNo mean and no bar changed with:", ", ".join(idle) or "none")
