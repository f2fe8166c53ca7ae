"""Hunt for false bars in models that are drawn from seeds: python benchmarks/hunt.py [--count 500] [--jobs 2]

Each seed gives one model from each of three groups of families: `plain`, `aimed` at weak spots, and `combined`. The
exit status is 1 if over 1% of the numbers lie outside their bars, or if there is any other finding. Three more
groups are drawn only if `--families` names them. `coupled` has further fields, advection and laws of the gradient.
`surfaces` has radiation, sheets, open space and water tables. `dimensions` has moving shapes, designs and rare events.
"""

import argparse
import math
import signal
import sys
import time
import traceback
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from pprint import pprint

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "support"))
from engineering_models import BY_NAME, GROUPS, engineering_model
from judging import Band, judge_field, judge_numbers, worked_out

import pfem

OUTSIDE = "outside its bar"  # the one finding that is allowed, for a hundredth of the numbers


class TooSlow(BaseException):
    pass


def give_up(*_):
    raise TooSlow


@dataclass
class Outcome:
    seed: int
    family: str
    seconds: float
    trials: tuple = ()
    band: Band | None = None
    failure: tuple[str, str] | None = None  # why there is no answer

    def findings(self):
        """Yield the kind and the text of each."""
        if self.failure:
            yield self.failure
        for trial in self.trials:
            if math.isinf(trial.mean) != math.isinf(trial.right):
                yield "false infinity" if math.isinf(trial.mean) else "missed infinity", str(trial)
            elif trial.is_met_falsely:
                yield "met falsely", str(trial)
            elif trial.error_in_stds > 1.96:
                yield "past 4 std" if trial.error_in_stds > 4 else OUTSIDE, str(trial)
        if self.band and not self.band.is_sound:
            yield "field", str(self.band)


def solve_within(seconds, case):
    """The limit is on processor time, so that a busy machine makes no findings."""
    signal.signal(signal.SIGPROF, give_up)
    signal.setitimer(signal.ITIMER_PROF, seconds)
    try:
        return pfem.solve(case, jobs=1)
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


def outcome(seconds, degrees, draw):
    _, case, right = engineering_model(*draw, degrees)
    right, start = worked_out(right), time.process_time()
    try:
        solution = solve_within(seconds, case)
        return Outcome(*draw, time.process_time() - start, judge_numbers(solution, right), judge_field(solution, right))
    except TooSlow:
        failure = "time-out", f"no answer in {seconds:g} s"
    except pfem.InputError as error:
        failure = "refusal", str(error)
    except Exception as error:
        place = traceback.extract_tb(error.__traceback__)[-1]
        failure = "crash", f"{error!r} in {Path(place.filename).name}, line {place.lineno}"
    return Outcome(*draw, time.process_time() - start, failure=failure)


def draws(seeds, names):
    """Each seed gives a model of each named family, and of the family whose turn it is in each named group."""
    return [
        (seed, GROUPS[name][seed % len(GROUPS[name])].__name__ if name in GROUPS else name)
        for seed in seeds
        for name in names
    ]


def row(name, outcomes):
    trials, bands = [trial for one in outcomes for trial in one.trials], [one.band for one in outcomes if one.band]
    errors = [trial.error_in_stds for trial in trials]

    def shown(statistic, values):
        return f"{statistic(values):.3g}" if values else ""

    cells = [
        name,
        len(outcomes),
        sum(one.failure is not None for one in outcomes),
        len(trials),
        sum(error > 1.96 for error in errors),
        shown(np.median, [trial.error_in_stds for trial in trials if not trial.is_exact]),
        shown(max, errors),
        shown(min, [band.coverage for band in bands]),
        shown(np.median, [band.width for band in bands if band.width]),
        f"{max(one.seconds for one in outcomes):.1f}",
    ]
    return "| " + " | ".join(map(str, cells)) + " |"


def report(outcomes):
    """Print the findings as they come and then a table, and return whether the hunt passes."""
    every, kinds = [], Counter()
    for one in outcomes:
        every.append(one)
        for kind, text in one.findings():
            kinds[kind] += 1
            print(f"{kind}: seed {one.seed}, {one.family}: {text}", flush=True)
    print("\n| Family | Models | Unsolved | Numbers | Outside the bar | Median error, in stds | Largest ", end="")
    print("| Least coverage of a field | Median width | Most seconds |\n" + "|---" * 10 + "|")
    for family in BY_NAME:
        if found := [one for one in every if one.family == family]:
            print(row(family, found))
    print(row("all", every))
    errors = [trial.error_in_stds for one in every for trial in one.trials]
    share = sum(error > 1.96 for error in errors) / max(len(errors), 1)
    counts = ", ".join(f"{kind} {count}" for kind, count in kinds.most_common()) or "none"
    print(f"\n{share:.1%} of the numbers lie outside their bars. Findings: {counts}.")
    return share <= 0.01 and set(kinds) <= {OUTSIDE}


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=500, help="the number of seeds")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument(
        "--families",
        nargs="+",
        choices=[*GROUPS, *BY_NAME],
        default=["plain", "aimed", "combined"],
        metavar="NAME",
        help="families or groups, each of which gives a model for every seed",
    )
    parser.add_argument("--show", type=int, metavar="SEED", help="print this seed's cases as dicts, and solve nothing")
    parser.add_argument("--seconds", type=float, default=60, help="the most for one solve; 0 sets no limit")
    parser.add_argument("--degrees", type=int, nargs=2, default=(1, 2), help="each gets one; 0 leaves it to pfem")
    parser.add_argument("--jobs", type=int)
    options = parser.parse_args(arguments)
    if options.show is not None:
        for draw in draws([options.show], options.families):
            print(f"# seed {draw[0]}, {draw[1]}")
            pprint(engineering_model(*draw, options.degrees)[1], width=120, compact=True, sort_dicts=False)
        return 0
    if options.count < 1:
        parser.error("--count must be at least 1")
    hunt = partial(outcome, options.seconds, options.degrees)
    chosen = draws(range(options.first, options.first + options.count), options.families)
    if options.jobs == 1:
        return 0 if report(map(hunt, chosen)) else 1
    with ProcessPoolExecutor(options.jobs) as pool:
        return 0 if report(pool.map(hunt, chosen)) else 1


if __name__ == "__main__":
    sys.exit(main())
