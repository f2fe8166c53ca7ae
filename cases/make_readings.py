"""Write plate_sensors.csv and aquifer.csv: SYNTHETIC readings for the cases of those names. Nothing was measured.

They come from a fine solve with the true parameters below, plus Gaussian noise. One sensor of the plate is then given
a fault.
"""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from scipy.stats import qmc

import pfem


@dataclass(frozen=True)
class Experiment:
    truth: dict[str, float | str]
    corners: tuple[list[float], list[float]]  # of the box that the sensors lie in
    decimals: int  # of their coordinates
    prefix: str
    count: int
    noise: float
    faults: dict[str, float] = field(default_factory=dict)


CHANNEL = "100 + 500 * exp(-((y - 450 + 0.3 * x) / 130)^2)"
EXPERIMENTS = {
    "plate_sensors": Experiment({"k": 45, "h": 25}, ([0.01, 0.01], [0.39, 0.19]), 3, "TC", 30, 0.1, {"TC17": 3.0}),
    "aquifer": Experiment({"T": CHANNEL}, ([50, 30], [950, 570]), 0, "P", 20, 0.02),
}


def write_readings(case: str, folder: Path) -> None:
    rng, one = np.random.default_rng(0), EXPERIMENTS[case]
    points = qmc.scale(qmc.Halton(2, rng=rng).random(one.count), *one.corners).round(one.decimals)
    changes = {f"parameters.{name}": value for name, value in one.truth.items()}
    known = pfem.load_case(
        Path(__file__).with_name(f"{case}.toml"), changes | {"measurements": None, "placement": None, "mesh.refine": 2}
    )
    readings = pfem.solve(known).field.mean(points) + one.noise * rng.standard_normal(one.count)
    lines = ["# SYNTHETIC readings, written by make_readings.py. Nothing was measured.", "name,x,y,value"]
    for number, ((x, y), reading) in enumerate(zip(points, readings, strict=True), 1):
        name = f"{one.prefix}{number:02d}"
        lines.append(f"{name},{x:.{one.decimals}f},{y:.{one.decimals}f},{reading + one.faults.get(name, 0):.2f}")
    (folder / f"{case}.csv").write_text("\n".join(lines) + "\n", encoding="utf-8")


if __name__ == "__main__":
    for case in EXPERIMENTS:
        write_readings(case, Path(__file__).parent)
