"""Bars on models as engineers build them: python benchmarks/hunt.py [--count 500] [--jobs 2] [--seconds 10]"""

import argparse
import signal
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "support"))
from engineering_models import trials

from pfem import InputError


class TooSlow(BaseException):
    pass


def give_up(*_):
    raise TooSlow


def trials_within(seconds, degrees, seed):
    """Nothing for a model that takes longer, or is refused."""
    signal.signal(signal.SIGALRM, give_up)
    signal.alarm(seconds)
    try:
        return trials(seed, degrees=degrees)
    except (TooSlow, InputError) as error:
        print(f"left out: seed {seed}, {error!r}", flush=True)
        return []
    finally:
        signal.alarm(0)


def summary(name, found):
    errors = np.array([trial.error_in_stds for trial in found])
    median = np.median([trial.error_in_stds for trial in found if not trial.is_exact] or [0])
    return f"| {name} | {len(found)} | {np.count_nonzero(errors > 1.96)} | {median:.2f} | {errors.max():.2f} |"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=500)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--seconds", type=int, default=0, help="the most for one model; 0 sets no limit")
    parser.add_argument("--degrees", type=int, nargs=2, default=(1, 2), help="each model gets one of the two")
    parser.add_argument("--jobs", type=int)
    options, every = parser.parse_args(), []
    seeds = range(options.first, options.first + options.count)
    with ProcessPoolExecutor(options.jobs) as pool:
        for found in pool.map(partial(trials_within, options.seconds, options.degrees), seeds):
            every += found
            for trial in found:
                if trial.error_in_stds > 1.96 or trial.is_met_falsely:
                    print("miss:", trial, flush=True)
    print("\n| Family | Numbers | Outside the bar | Median error, in stds | Largest |\n|---|---|---|---|---|")
    for family in dict.fromkeys(trial.family for trial in every):
        print(summary(family.replace("_", " "), [trial for trial in every if trial.family == family]))
    print(summary("all", every))
