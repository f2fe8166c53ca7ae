"""A case for each feature, at any size. `size` is about the number of unknowns, or of whatever else the row names."""

import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np


class Feature(NamedTuple):
    write: Callable[[int, Path], str]  # the case's text, after any files that it names
    counted: str
    small: int
    large: int
    command: tuple[str, ...] = ("solve",)


def plate(size, more="", conductivity=2):
    """A plate with a patch of another material, heated from below and cooled on one side."""
    cells = 4 * max(round((size / 128) ** 0.5), 1)
    return f"""
        mesh = {{ box = [[0, 2], [0, 1]], cells = {[2 * cells, cells]}, degree = 2 }}
        equation = {{ conductivity = {conductivity}, capacity = 1, source = "3 * exp(-x)", absolute_zero = -273.15 }}
        regions.patch = {{ where = "0.5 < x < 1 and y > 0.5", conductivity = 20 }}
        boundaries.ymin.influx = 4
        quantities.warmest.max = "all"
        {more if "xmax" in more else "boundaries.xmax = { h = 8, ambient = 10 }"}
        {"" if "xmax" in more else more}
        """


def package(size, _):
    cells = 4 * max(round((size / 8) ** (1 / 3) / 4), 1)
    return f"""
        mesh = {{ box = [[0, 1], [0, 1], [0, 1]], cells = {cells}, degree = 2 }}
        equation.conductivity = 1
        regions.die = {{ where = "x < 0.5 and y < 0.5 and z > 0.75", conductivity = 100, power = 1 }}
        boundaries.zmin = {{ h = 20, ambient = 25 }}
        quantities.junction.max = "die"
        """


def fibres(count, _):
    places = np.indices((side := int(np.ceil(count**0.5)), side)).reshape(2, -1).T[:count] + 0.5
    places += np.random.default_rng(0).uniform(-0.1, 0.1, places.shape)
    circles = "".join(f'{{ region = "fibre", circle = {{ centre = {at}, radius = 0.3 }} }},' for at in places.tolist())
    return f"""
        mesh.blocks = [{{ region = "resin", box = [[0, {side}], [0, {side}]] }}, {circles}]
        regions = {{ resin.conductivity = 0.2, fibre.conductivity = 5 }}
        boundaries = {{ hot = {{ where = "x == 0", value = 1 }}, cold = {{ where = "x == {side}", value = 0 }} }}
        quantities.flow = {{ inflow = "hot", tolerance = "0.1%" }}
        """


def interface(size, _):
    return plate(size, 'interfaces.joint = { where = "x == 1.5", resistance = 0.3 }')


def matrix(size, _):
    pads = "".join(
        f'boundaries.pad{n} = {{ where = "y == 1 and {n / 2} < x < {n / 2 + 0.25}", value = 0 }}\n' for n in range(4)
    )
    return plate(size, pads + 'matrices.G.terminals = ["pad0", "pad1", "pad2", "pad3"]')


def gradient(size, _):
    return plate(size, 'quantities.slope = { point = [1.6, 0.3], of = "ux" }')


def derivative(size, _):
    more = 'parameters.k = 2\nquantities.probe = { point = [0.3, 0.3], sensitivity = ["k"] }'
    return plate(size, more, '"k"')


def in_time(size, _):
    return plate(size, 'boundaries.xmax = { h = 8, ambient = "10 + 5 * sin(6 * t)" }\ntime = { end = 3, initial = 10 }')


def nonlinear(size, _):
    return plate(size, "boundaries.xmax = { h = 1, emissivity = 0.9, ambient = 10 }", '"1 + u / 20"')


def nonlinear_in_time(size, _):
    return nonlinear(size, _) + "time = { end = 1, initial = 10, outputs = 10 }"


def uncertain(size, _):
    inputs = """
        parameters.k = { distribution = "lognormal", mean = 2, std = 0.4 }
        parameters.film = { distribution = "uniform", low = 5, high = 11 }
        parameters.air = { distribution = "normal", mean = 10, std = 1 }
        boundaries.xmax = { h = "film", ambient = "air" }
        """
    return plate(size, inputs, '"k"')


def measured(size, folder):
    import pfem

    (folder / "truth.toml").write_text(plate(3000, conductivity=2.3))
    dice = np.random.default_rng(0)
    places = dice.uniform(0.05, 0.95, (30, 2)) * [2, 1]
    readings = pfem.solve(folder / "truth.toml").field.mean(places) + 0.02 * dice.standard_normal(30)
    np.savetxt(folder / "sensors.csv", np.c_[places, readings], delimiter=",", header="x,y,value", comments="")
    return uncertain(size, folder) + 'measurements = { file = "sensors.csv", noise = 0.02 }'


def swept(size, _):
    return plate(size, f'sweep."boundaries.ymin.influx" = {list(range(1, 21))}')


def plain(size, _):
    return plate(size)


FEATURES = {
    "A steady plate": Feature(plain, "unknowns", 500, 500_000),
    "A steady 3D package": Feature(package, "unknowns", 700, 270_000),
    "Geometry, to 0.1%": Feature(fibres, "circles", 1, 200),
    "An interface": Feature(interface, "unknowns", 500, 500_000),
    "A matrix of 4 terminals": Feature(matrix, "unknowns", 500, 500_000),
    "A gradient": Feature(gradient, "unknowns", 500, 500_000),
    "A derivative": Feature(derivative, "unknowns", 500, 500_000),
    "Time": Feature(in_time, "unknowns", 500, 100_000),
    "Nonlinear terms": Feature(nonlinear, "unknowns", 500, 200_000),
    "Nonlinear terms in time": Feature(nonlinear_in_time, "unknowns", 500, 10_000),
    "3 uncertain inputs": Feature(uncertain, "unknowns", 500, 50_000),
    "30 sensors": Feature(measured, "unknowns", 500, 50_000),
    "A sweep of 20 runs": Feature(swept, "unknowns", 500, 100_000, ("sweep",)),
    "`--report`": Feature(plain, "unknowns", 500, 500_000, ("solve", "--report")),
    "`pfem compare`": Feature(plain, "unknowns", 150, 10_000, ("compare",)),
}


def in_python(case, command, folder):
    """The seconds that a script takes after its imports. It writes no file, unless that is the feature."""
    import pfem.api

    start = time.perf_counter()
    if "sweep" in command:
        pfem.sweep(case, pfem.load_case(case).sweep)
    else:
        solution = pfem.solve(case)
        if "--report" in command:
            solution.write(folder, report=True)
    return time.perf_counter() - start


if __name__ == "__main__":
    print(in_python(sys.argv[1], sys.argv[3:], sys.argv[2]))
