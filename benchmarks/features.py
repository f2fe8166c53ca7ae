"""What a feature costs, beside the same model without it: python benchmarks/features.py [NAME ...]

Each time is the least of some whole solves with their error bars, after a small one has done the imports.
"""

import argparse
import timeit
from functools import partial

import pfem

UNKNOWNS = 250_000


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


def fins(count=20):
    """A radiating heat sink, beside the same with faces that see only the room."""
    channels = [
        {"boundary": "channel", "box": [[0.0015 + 0.005 * n, 0.005 * (n + 1)], [0, 0.08], [0.005, 0.035]]}
        for n in range(count - 1)
    ]
    sink = {"region": "sink", "box": [[0, 0.005 * count - 0.0035], [0, 0.08], [0, 0.035]]}

    def case(**more):
        face = {"h": 4, "emissivity": 0.85, "ambient": 25, **more}
        return {
            "mesh": {"blocks": [sink, *channels]},
            "equation": {"conductivity": 180, "absolute_zero": -273.15},
            "boundaries": {"base": {"where": "z == 0", "inflow": 40}, "channel": face, "rest": face},
            "quantities": {"base": {"average": "base", "tolerance": 0.5}},
        }

    return case(), case(view_factors=False), 1


def ten_dimensions(is_round):
    """The derivatives of a flow by the places and the sizes of five inclusions, beside the flow alone."""
    parameters = {f"x{n}": 0.5 + n for n in range(5)} | {f"r{n}": 0.15 + 0.03 * n for n in range(5)}
    shapes = [
        {"circle": {"centre": [f"x{n}", 0.5], "radius": f"r{n}"}}
        if is_round
        else {"box": [[f"x{n} - r{n}", f"x{n} + r{n}"], [f"0.5 - r{n}", f"0.5 + r{n}"]]}
        for n in range(5)
    ]
    blocks = [{"region": "wall", "box": [[0, 5], [0, 1]]}, *({"region": "stud", **shape} for shape in shapes)]
    flow = {"inflow": "warm"}
    plain = {
        "parameters": parameters,
        "mesh": {"blocks": blocks, "size": 0.02, "degree": 2},
        "regions": {"wall": {"conductivity": 1}, "stud": {"conductivity": 20}},
        "boundaries": {"warm": {"where": "y == 0", "value": 1}, "cold": {"where": "y == 1", "value": 0}},
        "quantities": {"flow": flow},
    }
    return plain | {"quantities": {"flow": flow | {"sensitivity": list(parameters)}}}, plain, 1


def design():
    """The lightest fin that carries a given heat, beside one solve of it to the same tolerance."""
    plain = {
        "parameters": {"length": 0.05, "width": 0.004},
        "mesh": {"blocks": [{"region": "fin", "box": [[0, "length"], [0, "width"]]}]},
        "equation": {"conductivity": 20},
        "boundaries": {"root": {"where": "x == 0", "value": 80}, "rest": {"h": 200, "ambient": 20}},
        "quantities": {"heat": {"inflow": "root", "tolerance": "0.001%"}},
    }
    asked = {"vary": {"length": [0.005, 0.1], "width": [0.001, 0.02]}, "tolerance": {"length": "1%", "width": "1%"}}
    return plain | {"design": asked | {"minimise": "length * width", "require": ["heat >= 300"]}}, plain, 1


FEATURES = {
    f"{model.__name__}_{dim}d_p{degree}": partial(model, dim, degree, UNKNOWNS)
    for model in (two_fields, advection)
    for dim in (2, 3)
    for degree in (1, 2)
} | {
    "20_fins": fins,
    "ten_dimensions_of_boxes": partial(ten_dimensions, False),
    "ten_dimensions_of_circles": partial(ten_dimensions, True),
    "design": design,
}


def seconds(case, repeats):
    return min(timeit.repeat(partial(pfem.solve, case), number=1, repeat=repeats))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(FEATURES)}")
    parser.add_argument("--repeats", type=int, default=2)
    options = parser.parse_args()
    pfem.solve(two_fields(2, 2, 500)[0])
    print("| Model | Seconds | Without the feature | Ratio |\n|---|---|---|---|")
    for name in options.names or FEATURES:
        case, plain, times = FEATURES[name]()
        taken, usual = seconds(case, options.repeats), times * seconds(plain, options.repeats)
        print(f"| {name} | {taken:.2g} | {usual:.2g} | {taken / usual:.2g} |", flush=True)


if __name__ == "__main__":
    main()
