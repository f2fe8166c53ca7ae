"""What a feature costs, beside the same model without it: python benchmarks/features.py [NAME ...] [--unknowns N]

Each time is the least of some whole solves with their error bars, after a small one has done the imports.
"""

import argparse
import time

import pfem


def cube(dim, unknowns, degree):
    return {"box": [[0, 1]] * dim, "cells": max(round((unknowns ** (1 / dim) - 1) / degree), 2), "degree": degree}


def two_fields(dim, degree, unknowns):
    """Joule heating both ways, beside twice a model whose conductivity depends on its own field."""
    walls = {"xmin": {"value": 0}, "xmax": {"value": 0}}
    one = {"mesh": cube(dim, unknowns, degree), "boundaries": walls, "quantities": {"mean": {"average": "all"}}}
    volts = {"equation": {"conductivity": "(1 + y) / (1 + u)"}, "boundaries": walls | {"xmax": {"value": 2}}}
    coupled = one | {"equation": {"conductivity": 1, "source": "V.loss"}, "fields": {"V": volts}}
    return coupled, one | {"equation": {"conductivity": "(1 + y) / (1 + u)", "source": 4}}, 2


def advection(dim, degree, unknowns):
    """A heated stream at an angle to the cells, with a Péclet number of 200 over the whole box."""
    walls = {name: {"value": 0} for name in ("xmin", "ymin")}
    still = {"mesh": cube(dim, unknowns, degree), "boundaries": walls, "quantities": {"mean": {"average": "all"}}}
    equation = {"conductivity": 1, "source": 1}
    return still | {"equation": equation | {"advection": [160, 120, 0][:dim]}}, still | {"equation": equation}, 1


FEATURES = {
    f"{model.__name__}_{dim}d_p{degree}": (model, dim, degree)
    for model in (two_fields, advection)
    for dim in (2, 3)
    for degree in (1, 2)
}


def seconds(case, runs):
    times = []
    for _ in range(runs):
        start = time.perf_counter()
        pfem.solve(case)
        times.append(time.perf_counter() - start)
    return min(times)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"the start of any of {', '.join(FEATURES)}")
    parser.add_argument("--unknowns", type=int, default=250_000, help="of each field")
    parser.add_argument("--runs", type=int, default=2)
    options = parser.parse_args()
    print("| Model | With the feature, s | Without, s | Ratio |\n" + "|---" * 4 + "|")
    for name, (model, *settings) in FEATURES.items():
        if name.startswith(tuple(options.names or [""])):
            seconds(model(*settings, 2000)[0], 1)
            case, plain, count = model(*settings, options.unknowns)
            with_it, without = seconds(case, options.runs), count * seconds(plain, options.runs)
            print(f"| {name} | {with_it:.2f} | {without:.2f} | {with_it / without:.2f} |", flush=True)


if __name__ == "__main__":
    main()
