"""How often the bar of a flow holds the truth, where sensors show the model to miss something."""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "support"))
from flow_experiments import FAULTS, WALLS, experiment


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dimension", type=int, default=1, choices=(1, 2, 3))
    parser.add_argument("--experiments", type=int, default=32, help="for each fault")
    parser.add_argument("--fitted", action="store_true", help="make the conductivity an uncertain parameter")
    options = parser.parse_args()
    for number, fault in enumerate(FAULTS):
        rows = []
        for index in range(options.experiments):
            wall, layered = list(WALLS)[index % 4], index % 8 >= 4
            with tempfile.TemporaryDirectory() as folder:
                found, true, modelled = experiment(
                    Path(folder), options.dimension, fault, 1000 * number + index, wall, layered, options.fitted
                )
            rows.append([found.mean - true, found.std, modelled - true, true])
        error, std, before, true = np.abs(rows).T
        print(
            f"{fault:13} covered {np.mean(error <= 1.96 * std):.2f}, worst {np.max(error / std):.1f} std. Medians, of "
            f"the flow: bar {np.median(1.96 * std / true):.1%}, error {np.median(error / true):.1%}, "
            f"error without sensors {np.median(before / true):.1%}",
            flush=True,
        )


if __name__ == "__main__":
    main()
