"""Sheets on walls and inside bodies, against closed forms."""

import cmath
import math

import pytest
from bars import assert_covers
from surface_models import ball
from variants import assert_fitted, assert_spread, found, readings, solved, uniform

import pfem

FOIL = {
    "parameters": {"d": 0.005},
    "mesh": {"box": [[0, 1], [0, 1]], "cells": 6, "degree": 2},
    "equation": {"conductivity": 1},
    "boundaries": {
        "ymin": {"influx": "cos(pi * x)", "sheet": {"conductivity": 400, "thickness": "d"}},
        "ymax": {"value": 0},
    },
    "quantities": {"T": {"point": [0, 0]}},
}
BOARD = {
    "mesh": {"box": [[0, 0.05], [0, 0.02], [0, 0.0016]], "cells": 2},
    "equation": {"conductivity": 0.3},
    "interfaces": {"copper": {"where": "z == 0.0003", "sheet": {"conductivity": 390, "thickness": 35e-6}}},
    "boundaries": {"xmin": {"value": 1}, "xmax": {"value": 0}},
    "quantities": {"q": {"inflow": "xmin"}},
}
BOARD_FLOW = (0.3 * 0.0016 + 390 * 35e-6) * 0.02 / 0.05


def peak(d=0.005):
    return 1 / (math.pi / math.tanh(math.pi) + 400 * d * math.pi**2)


def test_a_foil_spreads_a_wave_of_heat_to_a_tolerance():
    quantities = found(FOIL, {"quantities.T.tolerance": "0.001%", "quantities.T.sensitivity": "d"})
    assert_covers(quantities["T"], peak(), 1e-5)
    assert_covers(quantities["dT/dd"], -400 * math.pi**2 * peak() ** 2, 1e-3)


def test_a_copper_plane_carries_its_share_into_the_walls():
    assert_covers(found(BOARD)["q"], BOARD_FLOW, 1e-9)


def test_a_sheet_may_conduct_by_its_temperature():
    changes = {"equation.conductivity": "0.3 * (1 + u)", "interfaces.copper.sheet.conductivity": "390 * (1 + u)"}
    assert_covers(found(BOARD, changes)["q"], 1.5 * BOARD_FLOW, 1e-6)


def test_sheets_that_cross_add_up():
    other = {"where": "y == 0.007", "sheet": {"conductivity": 390, "thickness": 1e-4}}
    assert_covers(found(BOARD, {"interfaces.other": other})["q"], BOARD_FLOW + 390 * 1e-4 * 0.0016 / 0.05, 1e-9)


def test_a_sheet_over_part_of_a_plane_shorts_only_that_part():
    """The board conducts so well across that u depends on x alone."""
    changes = {
        "mesh.box": [[0, 0.05], [0, 0.0016]],
        "interfaces.copper.where": "y == 0.0003 and x < 0.02",
        "equation.conductivity": [0.3, 1e3],
    }
    bare = 0.3 * 0.0016 * 0.02
    assert found(BOARD, changes)["q"].mean == pytest.approx(50 / (0.4 / BOARD_FLOW + 0.03 / bare), rel=2e-3)


@pytest.mark.parametrize("power", [2, 3])
def test_a_coat_adds_to_the_conductivity_of_a_disc_or_a_ball(power):
    case = {
        "mesh": {"blocks": [ball(1, region="body"), ball(0.5, region="core")], "axisymmetric": power == 3},
        "equation": {"conductivity": 1},
        "interfaces": {"coat": {"between": ["core", "body"], "sheet": {"conductivity": 100, "thickness": 0.01}}},
        "boundaries": {"rest": {"value": "y"}},
        "quantities": {"T": {"point": [0.1, 0.3], "tolerance": "1%"}},
    }
    contrast = 1 + (power - 1) / 0.5
    beta = (1 - contrast) / (contrast + power - 1)
    assert_covers(found(case)["T"], 0.3 * (1 + beta) / (1 + beta * 0.5**power), 0.01)


def test_the_capacity_of_a_sheet_damps_a_cycle():
    changes = {
        "equation.capacity": 1,
        "boundaries.ymin.influx": "cos(pi * x) * cos(2 * pi * t)",
        "boundaries.ymin.sheet.capacity": 400,
        "time": {"period": 1},
        "quantities.T.over_time": "amplitude",
    }
    decay = cmath.sqrt(math.pi**2 + 2j * math.pi)
    assert_covers(found(FOIL, changes)["T"], 1 / abs(decay / cmath.tanh(decay) + 2 * math.pi**2 + 4j * math.pi), 1e-3)


def test_an_uncertain_thickness():
    mean = math.log(peak(0.004) / peak(0.006)) / (400 * math.pi**2 * 0.002)
    T = found(FOIL, {"parameters.d": uniform(0.004, 0.006)})["T"]
    assert_spread(T, mean, math.sqrt(peak(0.004) * peak(0.006) - mean**2), 0.01)


def test_a_sensor_finds_the_thickness(tmp_path):
    measurements = readings(tmp_path, "x,y,value", [[0, 0, peak()]], 1e-4)
    assert_fitted(solved(FOIL, {"parameters.d": uniform(0.002, 0.01), "measurements": measurements}), "d", 0.005, 0.02)


def test_a_further_field_has_its_own_sheet():
    walls = {"xmin": {"value": 0}, "xmax": {"value": 1}, "ymax": {"sheet": {"conductivity": 100, "thickness": 0.02}}}
    changes = {
        "fields.V": {"equation": {"conductivity": 1}, "boundaries": walls},
        "quantities.I": {"field": "V", "inflow": "xmax"},
    }
    quantities = found(FOIL, changes)
    assert_covers(quantities["I"], 3, 1e-9)
    assert_covers(quantities["T"], peak(), 0.01)


@pytest.mark.parametrize(("thickness", "message"), [(None, "is missing"), (-1, "negative|positive|greater than 0")])
def test_a_sheet_needs_a_thickness(thickness, message):
    with pytest.raises(pfem.InputError, match=f"boundaries.ymin.sheet.thickness: .*({message})"):
        solved(FOIL, {"boundaries.ymin.sheet.thickness": thickness})
