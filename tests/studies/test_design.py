"""Designs whose true values are known, and what is said when there is none or several."""

import math

import pytest
from bars import assert_covers
from dimension_models import torsion, warmed
from scipy.optimize import brentq
from surface_models import ball
from variants import found, solved, uniform

import pfem

WALL = {
    "parameters": {"d": 0.1, "k": 0.04},
    "mesh": {"box": [[0, "d"]], "cells": 2},
    "equation": {"conductivity": "k"},
    "boundaries": {"xmin": {"value": 1}, "xmax": {"value": 0}},
    "quantities": {"U": {"inflow": "xmin"}},
}
IN_TIME = {
    "equation.capacity": 1,
    "boundaries.xmax": None,
    "time": {"end": 0.3, "initial": 0},
    "mesh.cells": 12,
    "quantities.U": {"average": "xmax"},
}


def wall(**design):
    """Its U is 0.04 / d."""
    return WALL | {"design": {"vary": {"d": [0.05, 0.5]}} | design}


@pytest.mark.parametrize(
    ("design", "best"),
    [
        ({"require": ["U == 0.2"]}, 0.2),
        ({"minimise": "d", "require": ["0.1 <= U <= 0.2"]}, 0.2),
        ({"maximize": "d", "require": ["0.1 <= U <= 0.2"]}, 0.4),
        ({"minimise": "U + d"}, 0.2),
        ({"minimise": "max(U, d)"}, 0.2),
        ({"minimise": "U"}, 0.5),
        ({"minimise": "U + 1e4 * d", "vary": {"d": [1e-4, 100]}}, 0.002),
        ({"require": ["U == 20"], "vary": {"d": [1e-4, 100]}}, 0.002),
    ],
)
def test_the_thickness_of_a_wall(design, best):
    solution = solved(wall(**design))
    assert_covers(solution.quantities["d"], best, 1e-3)
    assert solution.summary["status"] == "ok"


@pytest.mark.slow
def test_the_bar_of_a_flat_optimum_meets_its_tolerance():
    """Lagging loses most at a radius of k / h."""
    case = {
        "parameters": {"r": 0.05},
        "mesh": {"blocks": [ball("r", region="lagging"), ball(0.01, boundary="pipe")]},
        "equation": {"conductivity": 0.2},
        "boundaries": {"pipe": {"value": 80}, "rest": {"h": 8, "ambient": 20}},
        "quantities": {"loss": {"inflow": "pipe"}},
        "design": {"vary": {"r": [0.012, 0.1]}, "maximise": "loss", "tolerance": {"r": 1e-4}},
    }
    assert_covers(found(case)["r"], 0.025, 0.004)


def test_the_least_section_of_a_given_stiffness_is_a_square():
    require = [f"J >= {torsion(1, 1)}", "w <= 2 * h"]
    case = {
        "parameters": {"w": 2, "h": 0.7},
        "mesh": {"box": [[0, "w"], [0, "h"]], "cells": 4, "degree": 2},
        "equation": {"conductivity": 1, "source": 1},
        "boundaries": {"rest": {"value": 0}},
        "quantities": {"J": {"integral": "all"}},
        "design": {"vary": {"w": [0.3, 3], "h": [0.3, 3]}, "minimise": "w * h", "require": require},
    }
    solution = solved(case)
    assert_covers(solution.quantities["w"], 1)
    assert_covers(solution.quantities["h"], 1)
    assert [one["binds"] for one in solution.summary["design"]["requirements"]] == [True, False]


def test_a_design_in_time():
    assert_covers(found(wall(require=[f"U == {warmed(0.3)[0]}"]), IN_TIME)["d"], 0.2, 0.01)


def test_a_quantity_means_its_mean_under_uncertain_inputs():
    assert_covers(found(wall(require=["U == 0.2"]), {"parameters.k": uniform(0.04, 0.08)})["d"], 0.3, 1e-3)


@pytest.mark.slow
def test_a_condition_means_its_probability():
    changes = {"parameters.k": uniform(0.03, 0.05), "quantities.fails.formula": "U > 0.2"}
    assert_covers(found(wall(minimise="d", require=["fails <= 0.1"]), changes)["d"], 0.24, 0.01)


def test_a_design_that_is_one_of_many_says_so():
    assert any("Many designs" in note for note in solved(wall(require=["U <= 0.2"])).summary["notes"])


def test_the_best_of_several_optima_is_kept_with_a_note():
    solution = solved(wall(minimise="U + cos(40 * d)"))
    assert_covers(solution.quantities["d"], brentq(lambda d: 0.04 / d**2 + 40 * math.sin(40 * d), 0.37, 0.42), 1e-3)
    assert any("disagree" in note for note in solution.summary["notes"])


def test_a_requirement_out_of_reach_gives_the_nearest_design():
    solution = solved(wall(minimise="d", require=["U <= 0.01"]))
    assert solution.quantities["d"].mean == pytest.approx(0.5) and solution.summary["status"] == "unmet"
    assert ["No design in the ranges meets 'U <= 0.01'" in line for line in solution.summary["unmet"]] == [True]


def test_a_design_is_stored(tmp_path):
    solution = solved(wall(require=["U == 0.2"]))
    solution.write(tmp_path / "wall")
    again = pfem.load(tmp_path / "wall")
    assert again.quantities == solution.quantities and again.summary["design"] == solution.summary["design"]


def test_each_run_of_a_sweep_has_its_own_design():
    rows = pfem.sweep(wall(require=["U == 0.2"]), {"parameters.k": [0.06, 0.4]}, jobs=1)
    assert [row["d.mean"] for row in rows] == pytest.approx([0.3, 0.5], rel=1e-4)
    assert [row["status"] for row in rows] == ["ok", "unmet"]


@pytest.mark.parametrize(
    ("design", "changes", "message"),
    [
        ({}, {}, "asks for nothing"),
        ({"minimise": "V"}, {}, "'V', which is not defined"),
        ({"require": ["U"]}, {}, "a comparison"),
        ({"minimise": "U", "tolerance": {"k": 1}}, {}, "is not varied"),
        ({"minimise": "U"}, {"parameters.d": uniform(0.1, 0.2)}, "is uncertain"),
        ({"require": ["U == 0.2"], "vary": {"d": [-0.1, 0.5]}}, {}, "with d = -.* narrow `vary`"),
        ({"require": ["bad <= 0.1"]}, {"quantities.bad.formula": "U > 0.2"}, "no input is uncertain"),
    ],
)
def test_refusals(design, changes, message):
    with pytest.raises(pfem.InputError, match=message):
        solved(wall(**design), changes)
