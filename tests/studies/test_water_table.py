"""One-sided walls and the water table. Charny's flow is exact between upright faces."""

import math

import pytest
from bars import assert_covers
from surface_models import seepage_walls
from variants import assert_spread, found, solved, uniform

import pfem

DAM = {
    "parameters": {"H": 10, "h": 2, "L": 10, "k": 1},
    "mesh": {"box": [[0, "L"], [0, 12]], "cells": 8},
    "equation": {"conductivity": "k", "water_table": "y"},
    "boundaries": seepage_walls(0, "L"),
    "quantities": {"q": {"inflow": "up"}},
}
STORAGE = {"equation.capacity": 1e-4, "equation.specific_yield": 0.2, "time": {"end": 60, "initial": 10}}
ROD = {
    "mesh": {"box": [[0, 1]], "cells": 4},
    "equation": {"conductivity": 1},
    "boundaries": {"xmin": {"value": 0}, "xmax": {"influx": 3}},
    "quantities": {"T": {"point": [1]}, "q": {"inflow": "xmax"}},
}


@pytest.mark.parametrize(
    ("limit", "value"), [({"at_most": 2}, 2), ({"at_most": 4}, 3), ({"at_least": 2}, 3), ({"at_least": 4}, 4)]
)
def test_a_limit_acts_only_where_it_would_be_passed(limit, value):
    quantities = found(ROD, {"boundaries.xmax": {"influx": 3} | limit})
    assert_covers(quantities["T"], value, 1e-5)
    assert_covers(quantities["q"], value, 1e-5)


@pytest.mark.parametrize(("sign", "limit"), [(-1, "at_most"), (1, "at_least")])
def test_a_wall_lets_go_at_a_point_between_nodes(sign, limit):
    value = f"{sign} * hypot(x - 0.13, y)^1.5 * cos(1.5 * atan2(y, x - 0.13))"
    case = {
        "mesh": {"box": [[-1, 1], [0, 1]], "cells": [8, 4]},
        "equation": {"conductivity": 1},
        "boundaries": {"ymin": {limit: 0}, "rest": {"value": value}},
        "quantities": {"free": {"point": [0.5, 0], "tolerance": "0.5%"}},
    }
    assert_covers(found(case)["free"], sign * 0.37**1.5, 0.005)


@pytest.mark.parametrize(
    ("conductivity", "flow"),
    [(1, 4.8), ([1, 0.2], 4.8), ("where(4 < x < 6, 0.001, 1)", 48 / 2008), ("where(y < 5, 3, 1)", 4.8 + 7.1)],
)
def test_a_dam_passes_charnys_flow(conductivity, flow):
    assert_covers(found(DAM, {"equation.conductivity": conductivity, "quantities.q.tolerance": "1%"})["q"], flow, 0.01)


def test_a_dam_in_3d():
    case = DAM | {"mesh": {"box": [[0, 10], [0, 12], [0, 2]], "cells": [6, 6, 1]}}
    assert_covers(found(case)["q"], 9.6, 0.03)


def test_a_well_passes_dupuits_flow():
    changes = {"mesh.box.0": [0.5, 20], "mesh.axisymmetric": True, "boundaries": seepage_walls(20, 0.5)}
    assert_covers(found(DAM, changes | {"quantities.q.tolerance": "1%"})["q"], 96 * math.pi / math.log(40), 0.01)


def test_rain_falls_through_the_dry_ground():
    assert_covers(found(DAM, {"boundaries.ymax.influx": 0.05})["q"], 4.8 - 0.25, 0.03)


def test_the_length_of_the_seepage_face():
    """In Polubarinova-Kochina's solution, a dam of length H / √2 with no tailwater is wet to half its head."""
    changes = {
        "parameters.L": math.sqrt(50),
        "mesh.cells": 32,
        "mesh.degree": 2,
        "boundaries.tail": None,
        "boundaries.face.where": "x == L",
        "quantities.length": {"integral": "face", "of": "wet"},
    }
    assert_covers(found(DAM, changes)["length"], 5, 0.2)


def test_derivatives_by_the_tailwater_and_the_length():
    quantities = found(DAM, {"quantities.q.sensitivity": ["h", "L"]})
    assert_covers(quantities["dq/dh"], -0.2, 0.1)
    assert_covers(quantities["dq/dL"], -0.48, 0.1)


def test_an_uncertain_conductivity():
    assert_spread(found(DAM, {"parameters.k": uniform(0.5, 1.5)})["q"], 4.8, 4.8 / math.sqrt(12), 0.03)


def test_a_full_dam_drains_to_its_steady_flow():
    assert_covers(found(DAM, STORAGE)["q"], 4.8, 0.03)


def test_a_limit_alone_may_hold_the_level():
    assert_covers(found(ROD, {"boundaries.xmin": {"at_most": 2}})["T"], 5, 0.01)


@pytest.mark.parametrize(
    ("case", "changes", "message"),
    [
        (DAM, {key: value for key, value in STORAGE.items() if "yield" not in key}, "in time, needs `specific_yield`"),
        (ROD, {"boundaries.xmax": {"at_most": 0, "at_least": 1}}, "must be below `at_most`"),
        (ROD, {"boundaries.xmin": {"at_least": 0}}, "nothing holds the level"),
        (ROD, {"quantities.T": {"integral": "xmax", "of": "wet"}}, "needs a `water_table`"),
    ],
)
def test_refusals(case, changes, message):
    with pytest.raises(pfem.InputError, match=message):
        solved(case, changes)
