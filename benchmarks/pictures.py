"""The CPU time that `--report` adds, on meshes of a million cells and on a small one, and that of `pfem compare`."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pfem
from pfem.publish.report import write_report

PLATE = Path(__file__).parents[1] / "cases" / "plate.toml"
MESHES = {
    "200 triangles": [10, 10],
    "1,000,000 lines": [1_000_000],
    "1,002,528 triangles": [708, 708],
    "998,250 tets": [55, 55, 55],
}


def seconds_for_report(cells: list[int]) -> float:
    solution = pfem.solve(
        {
            "mesh": {"box": [[0, 1]] * len(cells), "cells": cells},
            "equation": {"conductivity": 1, "source": 1},
            "boundaries": {"xmin": {"value": 0}, "rest": {"h": 2, "ambient": 0}},
            "quantities": {"mean": {"average": "all"}},
        }
    )
    summary = solution.summary
    with tempfile.TemporaryDirectory() as folder:
        start = time.process_time()
        write_report(lambda name: Path(folder, name), solution.result, summary)
        return time.process_time() - start


def seconds_for_command(*words: str) -> float:
    """The least of three runs on the starter case, with the start of Python and its imports."""
    seconds = []
    for _ in range(3):
        with tempfile.TemporaryDirectory() as folder:
            start = sum(os.times()[2:4])
            command = [sys.executable, "-m", "pfem", *words, str(PLATE), "--out", folder]
            subprocess.run(command, check=True, capture_output=True)
            seconds.append(sum(os.times()[2:4]) - start)
    return min(seconds)


if __name__ == "__main__":
    for name, cells in MESHES.items():
        print(f"{name:>20}  {seconds_for_report(cells):.1f} s", flush=True)
    for command in ("solve", "solve --report", "compare"):
        print(f"{'pfem ' + command:>20}  {seconds_for_command(*command.split()):.1f} s", flush=True)
