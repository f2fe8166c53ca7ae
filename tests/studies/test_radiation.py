"""Radiation between faces, across a gas and across a joint, against closed forms."""

import math

import numpy as np
import pytest
from bars import assert_covers
from surface_models import SIGMA, ball, facing_share, shells_flow
from truths import slope
from variants import assert_fitted, found, readings, solved, uniform

import pfem

EMISSIVITY = "where(hypot(x, y) < 0.15, e, 0.4)"


def shells(gas=0):
    blocks = [ball(0.25, region="shell"), ball(0.2, **{"region" if gas else "boundary": "gap"})]
    case = {
        "parameters": {"e": 0.8, "r": 0.1},
        "mesh": {"blocks": [*blocks, ball("r", region="pipe"), ball(0.05, boundary="bore")]},
        "equation": {"absolute_zero": 0},
        "regions": {"shell": {"conductivity": 1}, "pipe": {"conductivity": 20}},
        "boundaries": {"bore": {"value": 800}, "rest": {"value": 300}},
        "quantities": {"q": {"inflow": "bore"}},
    }
    case["regions" if gas else "boundaries"]["gap"] = {"emissivity": EMISSIVITY} | (
        {"conductivity": gas} if gas else {}
    )
    return case


def exact(e=0.8, gas=0, is_sphere=False):
    return shells_flow([0.05, 0.1, 0.2, 0.25], [20, gas, 1], [e, 0.4], 800, 300, is_sphere)


def plates(dim, **mesh):
    spans = {"lower": [-0.2, 0], "upper": [0.5, 0.7]}
    blocks = [{"region": name, "box": [[0, 1], span, [0, 1]][:dim]} for name, span in spans.items()]
    return {
        "mesh": {"blocks": blocks, "size": 0.5, **mesh},
        "equation": {"conductivity": 1e9, "absolute_zero": 0},
        "boundaries": {
            "heater": {"where": "y == -0.2", "value": 1000},
            "cooler": {"where": "y == 0.7", "value": 300},
            "faces": {"where": "y == 0 or y == 0.5", "emissivity": 1, "ambient": 300},
        },
        "quantities": {"q": {"inflow": "cooler"}},
    }


@pytest.mark.parametrize("is_sphere", [False, True])
@pytest.mark.parametrize("gas", [0, 0.3])
def test_grey_shells_exchange_what_the_closed_form_says(gas, is_sphere):
    q = found(shells(gas), {"mesh.axisymmetric": is_sphere})["q"]
    assert_covers(q, exact(gas=gas, is_sphere=is_sphere)[0], 0.01)


def test_a_tolerance_shrinks_the_error_of_the_view_factors():
    assert_covers(found(shells(), {"quantities.q.tolerance": "0.02%"})["q"], exact()[0], 2e-4)


def test_a_half_model_sees_its_mirror_image():
    case = shells()
    case["mesh"]["blocks"].append({"boundary": "cut", "box": [[-1, 1], [-1, 0]]})
    assert_covers(found(case, {"boundaries.cut.symmetry": True})["q"], exact()[0] / 2, 0.01)


def test_parallel_planes_of_symmetry_make_a_gap_endless():
    changes = {"boundaries.faces.ambient": None, "boundaries.sides": {"where": "x == 0 or x == 1", "symmetry": True}}
    assert_covers(found(plates(2), changes)["q"], -SIGMA * (1000**4 - 300**4), 0.01)


@pytest.mark.parametrize(("shape", "area"), [("plane", 1), ("ring", math.pi), ("solid", 1)])
def test_black_plates_have_their_view_factor(shape, area):
    q = found(plates(2 + (shape == "solid"), axisymmetric=shape == "ring"))["q"]
    assert_covers(q, -SIGMA * area * facing_share(shape, 1, 0.5) * (1000**4 - 300**4), 0.03)


def test_without_view_factors_a_face_sees_only_its_ambient():
    assert found(plates(2), {"boundaries.faces.view_factors": False})["q"].mean == pytest.approx(0, abs=0.01)


def test_black_fins_lose_what_their_envelope_would():
    case = {
        "mesh": {
            "blocks": [{"region": "sink", "box": [[0, 3], [0, 2]]}, {"boundary": "slot", "box": [[1, 2], [0.5, 2]]}]
        },
        "equation": {"conductivity": 1e9, "absolute_zero": -273.15, "power": 10 * SIGMA * (400**4 - 300**4)},
        "boundaries": {name: {"emissivity": 1, "ambient": 26.85} for name in ("slot", "rest")},
        "quantities": {"T": {"average": "all"}},
    }
    assert_covers(found(case)["T"], 126.85, 0.003)


def test_a_joint_radiates_beside_a_conductance_of_its_mean_temperature():
    """The faces are at 800 and 400, so the conductance is 6."""
    flux = 0.4 * SIGMA * (800**4 - 400**4) + 6 * 400
    case = {
        "mesh": {"box": [[0, 2]], "cells": 2},
        "equation": {"conductivity": flux / 100, "absolute_zero": 0},
        "boundaries": {"xmin": {"value": 900}, "xmax": {"value": 300}},
        "interfaces": {"gap": {"where": "x == 1", "conductance": "0.01 * u", "emissivity": 0.4}},
        "quantities": {"q": {"inflow": "xmin"}},
    }
    assert_covers(found(case)["q"], flux, 1e-5)


def test_a_body_that_only_radiation_cools_finds_its_level():
    changes = {"boundaries.bore": {"inflow": exact()[0]}, "quantities.q": {"average": "bore"}}
    assert_covers(found(shells(), changes)["q"], 800, 0.002)


def test_the_derivative_by_an_emissivity():
    quantities = found(shells(), {"quantities.q.sensitivity": "e"})
    assert_covers(quantities["dq/de"], slope(lambda e: exact(e)[0], 0.8, 1e-3).value, 0.01)


@pytest.mark.slow
def test_a_cavity_settles_in_time():
    changes = {"equation.capacity": 1e3, "time": {"end": 200, "initial": 300, "outputs": 2}, "mesh.size": 0.15}
    assert_covers(found(shells(), changes)["q"], exact()[0], 0.01)


@pytest.mark.slow
def test_a_sensor_finds_the_emissivity(tmp_path):
    measurements = readings(tmp_path, "x,y,value", [[0.099999, 0, exact()[1]]], 0.05)
    changes = {"parameters.e": uniform(0.6, 1), "measurements": measurements}
    assert_fitted(solved(shells(), changes), "e", 0.8, 0.05)


def test_an_emissivity_can_be_designed():
    design = {"vary": {"e": [0.3, 0.9]}, "require": [f"q == {exact(0.5)[0]}"]}
    assert_covers(found(shells(), {"design": design})["e"], 0.5, 0.01)


@pytest.mark.parametrize(
    ("case", "changes", "message"),
    [
        (plates(2), {"boundaries.faces.ambient": None}, "no ambient, and .*% of what it sees is not a radiating face"),
        (shells(), {"boundaries.gap.view_factors": False}, "has emissivity but no ambient"),
        (shells(0.3), {"equation.absolute_zero": None}, "regions.gap.emissivity: needs to know the scale of u"),
        (shells(), {"boundaries.bore": {"symmetry": True}}, "bore.symmetry: must be a plane"),
    ],
)
def test_refusals(case, changes, message):
    with pytest.raises(pfem.InputError, match=message):
        solved(case, changes)


@pytest.mark.parametrize("power", [1e-3, 50, 1e4])
@pytest.mark.slow
def test_a_heater_and_a_shield_that_only_radiate(power):
    """Each gap between long cylinders has the resistance 1/εA + (1 - ε)/εA', in the fourth power of u."""
    radii, emissivity = [0.01, 0.02, 0.021, 0.04, 0.042], 0.4
    spans = {"heater": [0, radii[0]], "shield": radii[1:3], "wall": radii[3:]}
    case = {
        "mesh": {"blocks": [{"region": name, "box": [span]} for name, span in spans.items()], "axisymmetric": True},
        "equation": {"conductivity": 1e6, "absolute_zero": 0},
        "regions": {"heater": {"power": power}},
        "boundaries": {"outside": {"where": "x == 0.042", "value": 300}, "rest": {"emissivity": emissivity}},
        "quantities": {"T": {"average": "heater"}},
    }
    inner, outer = 2 * np.pi * np.reshape(radii[:4], (2, 2)).T
    resistance = np.sum(1 / inner + (1 - emissivity) / outer) / emissivity
    rise = (300**4 + power * resistance / 5.670374419e-8) ** 0.25 - 300
    assert pfem.solve(case).quantities["T"].mean - 300 == pytest.approx(rise, rel=2e-3)
