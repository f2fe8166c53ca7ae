"""The bars of fields, quantities and histories in time, against closed forms."""

import meshio
import numpy as np
import pytest
import skfem
import transient_models
from engineering_models import Dice, engineering_model
from scipy.special import erfc, j0, j1, jn_zeros

import pfem

POINTS = np.random.default_rng(0).uniform(0, 1, (400, 2))


def assert_true_band(errors, stds, widest=2):
    assert np.mean(np.abs(errors) <= 1.96 * stds) >= 0.9
    assert 0.7 <= np.linalg.norm(stds) / np.linalg.norm(errors) <= widest


@pytest.mark.slow
def test_the_mesh_error_at_a_front_is_measured_again_after_the_steps_were_shortened():
    _, case, right = engineering_model(5164, "freezing_front")
    case["mesh"]["degree"], case["quantities"]["frozen"]["tolerance"] = 2, "0.3%"
    found = pfem.solve(case).quantities["frozen"]
    assert abs(found.mean - right["frozen"]) < 1.5 * found.std


@pytest.mark.parametrize("family", transient_models.FAMILIES, ids=lambda family: family.__name__)
def test_a_drawn_model_has_true_bars(family):
    case, right = family(Dice(1))
    for name, quantity in pfem.solve(case).quantities.items():
        assert abs(quantity.mean - right[name]) <= 1.96 * quantity.std


def sudden_wall(degree, **more):
    return {
        "mesh": {"box": [[0, 1], [0, 1]], "cells": 4, "degree": degree},
        "equation": {"conductivity": 1, "capacity": 1},
        "boundaries": {"xmin": {"value": 1}},
        "time": {"end": 1e-2, "initial": 0, "outputs": [1e-6, 1e-4, 1e-2]},
        **more,
    }


@pytest.mark.parametrize("degree", [1, 2])
def test_the_field_just_after_a_wall_jumps(degree):
    solution = pfem.solve(sudden_wall(degree))
    for time in solution.times:
        field, points = solution.at(time).field, POINTS * [5 * time**0.5, 1]
        assert_true_band(erfc(2.5 * POINTS[:, 0]) - field.mean(points), field.std(points))
        assert field.values.min() > -0.1 and field.values.max() < 1.03


def test_a_tolerance_on_the_field_holds_at_each_time():
    solution = pfem.solve(sudden_wall(2, accuracy={"tolerance": 1e-3}))
    for time in solution.times:
        errors = erfc(POINTS[:, 0] / (2 * time**0.5)) - solution.at(time).field.mean(POINTS)
        assert np.sqrt(np.mean(errors**2)) < 1e-3
    assert solution.summary["status"] == "ok"


def test_the_history_of_a_flow_and_of_a_formula():
    quantities = {"q": {"inflow": "xmin"}, "twice": {"formula": "2 * q"}, "top": {"inflow": "xmin", "over_time": "max"}}
    solution = pfem.solve(sudden_wall(2, quantities=quantities))
    history = solution.history
    assert (np.abs(history.means["q"] - (np.pi * history.times) ** -0.5) <= 1.96 * history.stds["q"]).all()
    assert history.stds["twice"] == pytest.approx(2 * history.stds["q"])
    assert solution.quantities["top"].status == "diverges" and "jumps at t = 0" in solution.quantities["top"].cause


def test_a_disc_of_flat_facets_has_a_part_for_its_shape(tmp_path):
    disc, zeros = skfem.MeshTri.init_circle(2), jn_zeros(0, 40)
    meshio.write(tmp_path / "disc.vtu", meshio.Mesh(np.c_[disc.p.T, 0 * disc.p[0]], [("triangle", disc.t.T)]))
    solution = pfem.solve(
        {
            "mesh": {"file": tmp_path / "disc.vtu", "degree": 2},
            "equation": {"conductivity": 1, "capacity": 1},
            "boundaries": {"rest": {"value": 0}},
            "time": {"end": 0.2, "initial": 1, "outputs": [0.05, 0.2]},
            "quantities": {"centre": {"point": [0, 0]}},
        }
    )

    def exact(radii, time):
        return j0(np.outer(radii, zeros)) @ (2 / (zeros * j1(zeros)) * np.exp(-(zeros**2) * time))

    radii, angles = 0.95 * POINTS[:, 0], 2 * np.pi * POINTS[:, 1]
    points, field = (radii * [np.cos(angles), np.sin(angles)]).T, solution.at(0.05).field
    assert_true_band(exact(radii, 0.05) - field.mean(points), field.std(points))
    centre, right = solution.quantities["centre"], np.array([exact([0], time)[0] for time in (0.05, 0.2)])
    assert centre.parts["shape"] == pytest.approx(abs(centre.mean - right[1]), rel=0.3)
    assert (np.abs(solution.history.means["centre"] - right) <= 1.96 * solution.history.stds["centre"]).all()


@pytest.mark.parametrize("wall", [{}, {"xmax": {"value": 1}}], ids=["insulated", "jumping"])
def test_a_peak_long_before_the_first_output(wall):
    """Heat spreads from a thin layer, and passes a point beside it after a millionth of the run."""
    case = {
        "mesh": {"box": [[0, 1]], "cells": 4},
        "equation": {"conductivity": 1, "capacity": 1},
        "boundaries": wall,
        "time": {"end": 0.02, "initial": "100 * exp(-(x / 1e-4)^2)", "outputs": 1},
        "quantities": {"top": {"point": [3e-4], "over_time": "max", "tolerance": "0.1%"}},
    }
    top = pfem.solve(case).quantities["top"]
    assert abs(top.mean - 100 / (18 * np.e) ** 0.5) <= 1.96 * top.std < 0.015


def test_a_wave_that_travels_through_the_source():
    case = {
        "mesh": {"box": [[0, 1]], "cells": 6, "degree": 2},
        "equation": {"conductivity": 1, "capacity": 1, "source": "25 * sin(5*x - 9*t) - 9 * cos(5*x - 9*t)"},
        "boundaries": {"rest": {"value": "sin(5*x - 9*t)"}},
        "time": {"end": 1, "initial": "sin(5*x)", "outputs": 200, "fields": 1},
        "quantities": {"u": {"point": [0.4]}},
    }
    solution = pfem.solve(case)
    history, x = solution.history, POINTS[:, :1]
    assert_true_band(np.sin(5 * x[:, 0] - 9) - solution.field.mean(x), solution.field.std(x))
    assert_true_band(np.sin(2 - 9 * history.times) - history.means["u"], history.stds["u"])
