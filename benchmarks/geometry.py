"""Whole runs of `pfem solve` on geometry, beside the starter case: python benchmarks/geometry.py"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

CASES = Path(__file__).parents[1] / "cases"
RUNS = 3


def section() -> str:
    """A wall with 49 stones of five to seven sides, which conduct 20 times as well as its mortar."""
    rng = np.random.default_rng(0)
    blocks = ['{ region = "mortar", polygon = [[0, 0], [7, 0], [7, 7], [0, 7]] }']
    for centre in np.ndindex(7, 7):
        count = rng.integers(5, 8)
        angles = 2 * np.pi * (np.arange(count) + rng.uniform(0, 0.5, count)) / count
        corners = np.add(centre, 0.5) + rng.uniform(0.3, 0.45) * np.column_stack([np.cos(angles), np.sin(angles)])
        blocks.append(f'{{ region = "stone", polygon = {json.dumps(corners.tolist())} }}')
    return f"""mesh.blocks = [{", ".join(blocks)}]
regions = {{ mortar.conductivity = 0.1, stone.conductivity = 2 }}
boundaries = {{ warm = {{ where = "x == 0", value = 1 }}, cold = {{ where = "x == 7", value = 0 }} }}
quantities.flow = {{ inflow = "warm", tolerance = "0.1%" }}
"""


def seconds(case: Path, out: Path) -> float:
    start = time.perf_counter()
    subprocess.run([sys.executable, "-m", "pfem", "solve", case, "--out", out], check=True, capture_output=True)
    return time.perf_counter() - start


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "fifty_polygons.toml").write_text(section(), encoding="utf-8")
        cases = [CASES / "plate.toml", folder / "fifty_polygons.toml"]
        times = np.min([[seconds(case, folder / case.stem) for case in cases] for _ in range(RUNS)], axis=0)
    for case, taken in zip(cases, times, strict=True):
        print(f"{case.stem:<16} {taken:5.2f} s   {taken / times[0]:.1f} times the starter")
