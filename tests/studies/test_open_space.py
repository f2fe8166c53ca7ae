"""Open boundaries against the closed forms of unbounded space."""

import math

import numpy as np
import pytest
from bars import assert_covers
from scipy.special import ellipk
from surface_models import ball
from truths import integral
from variants import assert_fitted, found, readings, solved, uniform

import pfem

PIPE = {
    "parameters": {"d": 1, "T": 70},
    "mesh": {"blocks": [{"region": "soil", "box": [[-1.5, 1.5], [-2, 0]]}, ball(0.2, [0, "-d"], boundary="pipe")]},
    "equation": {"conductivity": 1.5},
    "boundaries": {"pipe": {"value": "T"}, "ground": {"where": "y == 0", "value": 10}, "rest": {"open": True}},
    "quantities": {"q": {"inflow": "pipe"}},
}
LOSS = 2 * math.pi * 1.5 * 60 / math.acosh(5)
BALL = {
    "mesh": {"blocks": [ball(3, region="air"), ball(1, [0, 0.5], boundary="ball")], "axisymmetric": True},
    "equation": {"conductivity": 1},
    "boundaries": {"ball": {"value": 3}, "rest": {"open": True, "ambient": 2}},
    "quantities": {"q": {"inflow": "ball"}},
}
GROUND = {
    "mesh": {"box": [[0, 2], [-2, 0]], "cells": 4, "axisymmetric": True},
    "equation": {"conductivity": 1},
    "sources": {"rod": {"point": [0, 0], "rate": 2 * math.pi}},
    "boundaries": {name: {"open": True, "ambient": 0} for name in ("xmax", "ymin")},
    "quantities": {"V": {"point": [1.5, 0], "tolerance": "0.5%"}},
}
PLANE = {
    "mesh": {"box": [[-1, 1], [-1, 1]], "cells": 4, "degree": 2},
    "equation": {"conductivity": 1},
    "sources": {"a": {"point": [0.2, 0], "rate": 1}, "b": {"point": [-0.2, 0], "rate": -1}},
    "boundaries": {"rest": {"open": True, "ambient": 0}},
    "quantities": {"V": {"point": [0.9, 0], "tolerance": "1%"}},
}


@pytest.mark.parametrize("box", [[[-0.4, 0.5], [-1.4, 0]], [[-8, 3], [-6, 0]]])
def test_the_loss_of_a_buried_pipe_does_not_depend_on_the_box(box):
    assert_covers(found(PIPE, {"mesh.blocks.0.box": box, "quantities.q.tolerance": "0.05%"})["q"], LOSS, 5e-4)


@pytest.mark.parametrize("space", [ball(3, region="air"), {"region": "air", "box": [[0, 2], [-1, 3]]}])
def test_a_ball_has_its_capacitance_in_a_sphere_or_a_box(space):
    assert_covers(found(BALL, {"mesh.blocks.0": space, "quantities.q.tolerance": "0.5%"})["q"], 4 * math.pi, 0.005)


def test_a_duct_runs_on_in_3d():
    case = {
        "mesh": {"box": [[0, 0.25], [0, 1], [0, 1]], "cells": [1, 2, 2], "cell_type": "hex", "degree": 2},
        "equation": {"conductivity": 1},
        "boundaries": {
            "xmin": {"value": "sin(pi * y) * sin(pi * z)"},
            "xmax": {"open": True},
            "rest": {"value": 0},
        },
        "quantities": {"V": {"point": [0.25, 0.5, 0.5]}},
    }
    assert_covers(found(case)["V"], math.exp(-math.pi / math.sqrt(8)), 0.1)


def test_layers_run_on():
    n = np.arange(1, 200)
    images = (-0.6) ** n / np.hypot(1.5, 2 * n)
    assert_covers(
        found(GROUND, {"equation.conductivity": "where(y > -1, 1, 4)"})["V"], 1 / 1.5 + 2 * images.sum(), 0.005
    )


def test_a_sheet_runs_on():
    changes = {"boundaries.ymax.sheet": {"conductivity": 100, "thickness": 0.01}, "quantities.V.point": [0, -0.5]}
    assert_covers(found(GROUND, changes)["V"], integral(lambda s: math.exp(-s / 2) / (1 + s), 0, 80), 0.005)


def test_nothing_flows_to_infinity_in_a_plane():
    lines = {"left": [[-1.5, 0], [-0.5, 0]], "right": [[0.5, 0], [1.5, 0]]}
    blocks = [{"boundary": name, "line": line} for name, line in lines.items()]
    case = {
        "mesh": {"blocks": [{"region": "air", "box": [[-2, 4], [-1, 1]]}, *blocks]},
        "equation": {"conductivity": "where(y < 0, 4.4, 1)"},
        "boundaries": {"left": {"value": 0}, "right": {"value": 1}, "rest": {"open": True}},
        "quantities": {"C": {"inflow": "right", "tolerance": "0.5%"}},
    }
    assert_covers(found(case)["C"], 2.7 * ellipk(8 / 9) / ellipk(1 / 9), 0.005)


def test_sources_that_balance_have_a_solution_in_a_plane():
    assert_covers(found(PLANE)["V"], math.log(1.1 / 0.7) / (2 * math.pi), 0.01)


def test_an_integral_covers_only_what_was_drawn():
    assert_covers(found(PIPE, {"quantities.q": {"integral": "all", "of": "1"}})["q"], 6 - 0.04 * math.pi, 1e-6)


def test_heat_soaks_far_beyond_the_box():
    changes = {"equation.capacity": 1, "time": {"end": 25, "initial": 2}}
    assert_covers(found(BALL, changes)["q"], 4 * math.pi * (1 + 1 / math.sqrt(25 * math.pi)), 0.01)


@pytest.mark.parametrize("degree", [1, 2])
def test_a_reaction_draws_the_far_field_to_the_ambient(degree):
    """Beside a ball in perfused tissue, the excess falls off as exp(-r / 4) / r."""
    changes = {"equation.reaction": 1 / 16, "equation.source": 2 / 16, "mesh.degree": degree}
    assert_covers(found(BALL, changes)["q"], 4 * math.pi * (1 + 1 / 4), 0.1**degree)


def test_a_conductivity_of_u_holds_out_to_infinity():
    assert_covers(found(PIPE, {"equation.conductivity": "1.5 * (1 + (u - 10) / 60)"})["q"], 1.5 * LOSS, 0.01)


def test_the_derivative_by_the_depth():
    assert_covers(found(PIPE, {"quantities.q.sensitivity": "d"})["dq/dd"], -LOSS / math.acosh(5) / math.sqrt(0.96))


def test_a_sensor_finds_the_temperature_of_the_pipe(tmp_path):
    focus = math.sqrt(0.96)
    reading = 10 + 60 * math.log((focus + 0.4) / (focus - 0.4)) / math.acosh(5)
    measurements = readings(tmp_path, "x,y,value", [[0, -0.4, reading]], 0.05)
    assert_fitted(solved(PIPE, {"parameters.T": uniform(40, 90), "measurements": measurements}), "T", 70, 0.02)


@pytest.mark.parametrize(
    ("case", "changes", "message"),
    [
        (PLANE, {"sources.b.rate": 1}, "the sources add up to 2, and in a plane"),
        (BALL, {"boundaries.rest.ambient": None}, "needs `ambient`"),
        (GROUND, {"equation.reaction": 1, "boundaries.ymin.ambient": 1}, "only one value at infinity"),
        (PIPE, {"boundaries.rest.ambient": 0}, "'rest' is at 0 and 'ground' at 10"),
        (PIPE, {"boundaries.pipe": {"open": True}}, "must be faces of the box"),
        (PIPE, {"boundaries.rest.value": 3}, "cannot stand beside `open`"),
        (PIPE, {"equation.advection": [1, 0]}, "advection cannot run on for ever"),
        (PIPE, {"quantities.q": {"point": [2, -1]}}, "is outside the mesh"),
        (
            PIPE,
            {"fields.V": {"equation": {"conductivity": 1}, "boundaries": {"pipe": {"value": 1}}}},
            "V reaches an open",
        ),
    ],
)
def test_refusals(case, changes, message):
    with pytest.raises(pfem.InputError, match=message):
        solved(case, changes)
