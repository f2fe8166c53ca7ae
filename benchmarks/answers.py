"""What matrices, many tolerances and nonlinear terms cost, each beside its plain case: python benchmarks/answers.py"""

import time

import numpy as np

import pfem


def terminals(count: int) -> dict:
    """Ten strips on a board, of which so many are in the matrix."""
    names = [f"strip{number}" for number in range(10)]
    blocks = [{"region": "board", "box": [[-2, 12], [-0.5, 0.5]]}]
    blocks += [{"boundary": name, "box": [[x + 0.2, x + 0.8], [0, 0]]} for x, name in enumerate(names)]
    return {
        "mesh": {"blocks": blocks, "size": 0.025, "degree": 2},
        "equation": {"conductivity": 1},
        "boundaries": {name: {"value": int(name == names[0])} for name in (*names, "rest")},
        "matrices": {"C": {"terminals": names[:count]}},
    }


def probes(count: int) -> dict:
    places = np.random.default_rng(0).uniform(0.05, 0.95, (count, 2))
    return {
        "mesh": {"box": [[0, 1], [0, 1]], "cells": 120, "degree": 2},
        "equation": {"conductivity": 1, "source": "10 * exp(x * y)"},
        "boundaries": {"rest": {"value": 0}},
        "quantities": {f"p{number}": {"point": place, "tolerance": 1e-5} for number, place in enumerate(places)},
    }


def block(is_nonlinear: bool) -> dict:
    """250,000 unknowns, with a conductivity that falls to a third, and radiation."""
    wall = {"h": 20, "ambient": 300} | ({"emissivity": 0.8} if is_nonlinear else {})
    return {
        "mesh": {"box": [[0, 0.1]] * 3, "cells": 62},
        "equation": {"conductivity": "6000 / u" if is_nonlinear else 10, "absolute_zero": 0},
        "boundaries": {"xmin": {"value": "300 + 600 * sin(10 * pi * y)^2"}, "xmax": wall},
        "quantities": {"flow": {"inflow": "xmax"}},
    }


def seconds(case: dict) -> float:
    start = time.process_time()
    pfem.solve(case)
    return time.process_time() - start


if __name__ == "__main__":
    seconds(probes(1))
    for title, plain, harder in (
        ("10 terminals, beside 1", terminals(1), terminals(10)),
        ("50 points with tolerances, beside 1", probes(1), probes(50)),
        ("nonlinear, beside linear", block(False), block(True)),
    ):
        first, second = seconds(plain), seconds(harder)
        print(f"{title:<38} {second:6.1f} s of CPU, {first:5.1f} s: {second / first:.1f} times", flush=True)
