"""Coverage of the propagation error where inputs have rare branches, narrow peaks or heavy tails."""

import argparse
import sys
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "support"))
from hard_inputs import CASES, solve


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--max-runs", type=int, default=1000)
    parser.add_argument("--only", default="", help="the cases whose names hold this")
    options, everything = parser.parse_args(), []
    for name in filter(lambda name: options.only in name, CASES):
        rows, (_, mean, spread) = [], CASES[name]
        for seed in range(options.seeds):
            solution, errors = solve(name, seed=seed, max_runs=options.max_runs)
            found, plan = solution.quantities["F"], solution.summary["propagation"]
            rows.append([*errors, found.parts["propagation"] / (spread or mean), plan["runs"], found.interval[0]])
        errors, bars, runs, lows = np.array(rows)[:, :2], *np.array(rows).T[2:]
        everything.append(errors.max(axis=1))
        print(
            f"{name:27} {plan['method']:10} {np.median(runs):4.0f} runs, error {np.median(bars):7.2%}, covered "
            f"{np.mean(everything[-1] <= 1.96):.2f}, worst {errors.max():.1f} std, lowest end {lows.min():.3g}",
            flush=True,
        )
    print(f"All: covered {np.mean(np.array(everything) <= 1.96):.3f}, worst {np.max(everything):.1f} std")


if __name__ == "__main__":
    main()
