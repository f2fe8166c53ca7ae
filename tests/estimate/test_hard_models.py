"""Models whose features are far smaller than their cells. Right values with no source are closed forms."""

import math

import numpy as np
import pytest
from judging import trials

import pfem

SQUARE = {"box": [[0, 1], [0, 1]], "cells": 10}
ENDS = {"xmin": {"value": 1}, "xmax": {"value": 0}}
SPOT = "((x - 0.43)^2 + (y - 0.52)^2 + (z - 0.47)^2)"


def case(mesh, boundaries, quantities, **equation):
    return {
        "mesh": mesh,
        "equation": {"conductivity": 1} | equation,
        "boundaries": boundaries,
        "quantities": quantities,
    }


def well(radius):
    return {"box": [[radius, 500], [0, 10]], "cells": [20, 2], "axisymmetric": True, "degree": 2}


def room():
    blocks = [{"region": "wall", "box": [[-0.25, 1]] * 3}, {"boundary": "room", "box": [[0, 2]] * 3}]
    blocks += [{"boundary": "out", "box": np.roll([[-0.25, -0.25], [-1, 1], [-1, 1]], i, axis=0)} for i in range(3)]
    return {"blocks": blocks, "size": 0.5, "degree": 2, "cell_type": "hex", "refine": 1}


HOLE = [{"region": "soil", "box": [[-500, 500]] * 2}, {"boundary": "well", "box": [[12.873, 13.127], [6.873, 7.127]]}]
MODELS = {
    "thin well": (case(well(0.075), ENDS, {"q": {"inflow": "xmin"}}), 20 * math.pi / math.log(500 / 0.075)),
    "pumped well": (case(well(0.001), ENDS | {"xmin": {"influx": 1000}}, {"q": {"average": "xmin"}}), math.log(5e5)),
    "reaction layer": (
        case(SQUARE, {"xmin": {"value": 1}}, {"q": {"point": [1e-4, 0.43], "tolerance": "1%"}}, reaction=1e8),
        math.exp(-1),
    ),
    "end of a long wall": (  # 10 + 8 G / π², with Catalan's constant
        case(
            {"box": [[0, 1000], [0, 1]], "cells": [10, 4]},
            {"xmin": {"influx": 1}, "ymin": {"value": 0}, "ymax": {"influx": 10}},
            {"q": {"max": "all", "tolerance": "1%"}},
        ),
        10 + 8 * 0.915965594177219 / math.pi**2,
    ),
    "strong anisotropy": (  # NGSolve, adaptive at degrees 4 and 5
        case(SQUARE, ENDS, {"q": {"inflow": "xmin"}}, conductivity=[[0.5005, -0.4995], [-0.4995, 0.5005]]),
        0.03165,
    ),
    "small hole": (  # pfem with a tolerance
        case(
            {"blocks": HOLE, "size": 50},
            {"rest": {"value": 0}, "well": {"influx": "-0.01 / (4 * 0.254)"}},
            {"q": {"average": "well"}},
            conductivity=2e-3,
        ),
        -6.529,
    ),
    "corner of a room": (  # pfem with a tolerance
        case(
            room(),
            {"out": {"resistance": 0.04, "ambient": 0}, "room": {"resistance": 0.25, "ambient": 20}},
            {"q": {"point": [0, 0, 0]}},
            conductivity=0.8,
        ),
        6.1672,
    ),
    "spot between the samples": (
        case(
            {"box": [[0, 1]] * 3, "cells": 5},
            {"rest": {"value": f"1 / (4 * pi * sqrt({SPOT}))"}},
            {"q": {"max": "all"}},
            source=f"exp(-{SPOT} / 5e-7) / (pi * 5e-7)^1.5",
        ),
        1 / (2 * math.pi**1.5 * 5e-7**0.5),
    ),
    "narrow dip in the conductivity": (
        case(
            {"box": [[0, 1]], "cells": 10},
            ENDS,
            {"q": {"inflow": "xmin"}},
            conductivity="1 / (1 + 1e5 * exp(-((x - 0.437) / 1e-5)^2))",
        ),
        1 / (1 + math.sqrt(math.pi)),
    ),
    "small cone of influx": (
        case(
            SQUARE,
            {"ymin": {"value": 0}, "ymax": {"influx": "max(0, 1 - abs(x - 0.437) / 1e-5)"}},
            {"q": {"inflow": "ymin"}},
        ),
        -1e-5,
    ),
}


@pytest.mark.parametrize("name", MODELS)
def test_the_bar_is_about_the_size_of_the_error(name):
    tables, right = MODELS[name]
    solution = pfem.solve(tables)
    found = solution.quantities["q"]
    assert 0.1 < abs(found.mean - right) / found.std < 1.6 and not solution.summary["unmet"]


def test_the_bar_is_true_when_the_limit_on_unknowns_stops_a_run():
    tables, right = MODELS["thin well"]
    tables = tables | {"accuracy": {"max_unknowns": 300}, "quantities": {"q": {"inflow": "xmin", "tolerance": 1e-6}}}
    solution = pfem.solve(tables)
    low, high = solution.quantities["q"].interval
    assert low < right < high and "max_unknowns" in solution.summary["unmet"][0]


def test_a_fixed_value_survives_refinement_next_to_the_axis():
    walls = {"ymin": {"value": 0}, "ymax": {"value": 5}, "xmax": {"value": "5 * y^2"}}
    mesh = {"box": [[0, 1], [0, 1]], "cells": 4, "axisymmetric": True}
    quantities = {"tip": {"point": [0, 1]}, "near": {"point": [0, 1 - 1e-7]}}
    quantities["slope"] = {"formula": "(5 - near) / 1e-7", "tolerance": "0.01%"}
    assert pfem.solve(case(mesh, walls, quantities)).quantities["tip"].mean == 5


@pytest.mark.parametrize(("tolerance", "point", "cause"), [("1%", [0.5, 0.3], "zero"), (1e-17, [0.2, 0.3], "rounding")])
def test_a_tolerance_that_no_mesh_can_meet_ends_early(tolerance, point, cause):
    quantities = {"q": {"point": point, "tolerance": tolerance}}
    summary = pfem.solve(case(SQUARE, {"rest": {"value": 0}}, quantities, source="sin(2*pi*x) * sin(pi*y)")).summary
    assert summary["unknowns"] < 70_000 and cause in summary["unmet"][0]


@pytest.mark.parametrize(
    ("family", "seed"),
    [
        ("inclusion", 97),
        ("inclusion", 20257),
        ("layered_wall", 0),
        ("well", 1),
        ("small_source", 4),
        pytest.param("built_up_section", 5, marks=pytest.mark.slow),
        ("heated_patch", 6),
        ("well", 8),
        ("leaky_layer", 9),
        ("layered_wall", 14),
        ("well", 15),
        ("inclusion", 38),
        ("small_source", 207),
        ("bonded_layers", 103),
        ("point_wells", 21),
        ("self_heating", 239),
        ("radiating_fin", 13),
    ],
)
def test_models_as_engineers_build_them(family, seed):
    assert all(trial.error_in_stds < 1.96 and not trial.is_met_falsely for trial in trials(seed, family))
