"""Advection against closed forms, from a slow stream to one whose layers no cell resolves."""

import math

import numpy as np
import pytest
from bars import assert_covers
from coupled_models import rise
from jacobians import assert_jacobian_is_the_slope
from scipy.special import k0

import pfem

SQUARE = [[0, 1], [0, 1]]


def stream(speed, dim=1, **changes):
    return {
        "parameters": {"b": speed},
        "mesh": {"box": [[0, 1]] * dim, "cells": [8, 2, 2][:dim]},
        "equation": {"conductivity": 1, "advection": ["b", 0, 0][:dim]},
        "boundaries": {"xmin": {"value": 0}, "xmax": {"value": 1}},
        "quantities": {"mean": {"average": "all"}, "wall": {"inflow": "xmax"}},
    } | changes


@pytest.mark.parametrize("degree", [1, 2])
@pytest.mark.parametrize("velocity", [["300 * y", "-100 * x"], ["u", "u^2"], ["0.1 * H.qx", "0.2 * H.qy"]])
def test_the_jacobian_is_that_of_the_stabilised_residual(velocity, degree):
    """The strength of the stabilisation is held, so a velocity that uses the solution is slow enough to need none."""
    case = {
        "mesh": {"box": SQUARE, "cells": 2, "degree": degree},
        "equation": {"conductivity": 1, "advection": velocity},
        "boundaries": {"rest": {"value": 0}},
        "fields": {"H": {"equation": {"conductivity": 1}, "boundaries": {"rest": {"value": "x"}}}},
    }
    assert_jacobian_is_the_slope(case)


@pytest.mark.parametrize(("dim", "degree"), [(1, 1), (1, 3), (2, 1), (2, 2), (3, 1)])
@pytest.mark.parametrize("speed", [1, 80, 8e4])
def test_an_outflow_layer_has_true_bars_and_balances(speed, dim, degree):
    case = stream(speed, dim)
    case["mesh"]["degree"] = degree
    solution, scale = pfem.solve(case, jobs=1), -math.expm1(-speed)
    assert_covers(solution.quantities["mean"], 1 / speed - math.exp(-speed) / scale, math.inf)
    assert_covers(solution.quantities["wall"], speed / scale, math.inf)
    balance = solution.summary["balance"]
    assert abs(balance["imbalance"]) < 1e-7 * speed and balance["advection"] == pytest.approx(-speed)


@pytest.mark.parametrize("speed", [80, 8e4])
def test_the_bar_of_a_flow_that_the_balance_fixes_is_narrow(speed):
    assert_covers(pfem.solve(stream(speed), jobs=1).quantities["wall"], speed, 0.1)


def test_a_tolerance_and_a_derivative_inside_the_layer():
    near = {"point": [0.995], "tolerance": "0.5%", "sensitivity": "b"}
    found = pfem.solve(stream(400, quantities={"near": near}), jobs=1).quantities
    assert_covers(found["near"], math.exp(-2), 0.005)
    assert_covers(found["dnear/db"], -0.005 * math.exp(-2), 0.3)


def test_the_plume_of_a_line_source():
    case = stream(20, 2, mesh={"box": [[-2, 6], [-4, 4]], "cells": 8}, boundaries={"xmin": {"value": 0}})
    case |= {"sources": {"hole": {"point": [0, 0], "rate": 1}}}
    case["quantities"] = {"behind": {"point": [2, 0], "tolerance": "2%"}}
    assert_covers(pfem.solve(case, jobs=1).quantities["behind"], math.exp(20) * k0(20) / (2 * math.pi))


def test_a_pipe_carries_off_what_its_wall_gives():
    profile = "200 * (1 - x^2)"
    case = {
        "mesh": {"box": SQUARE, "cells": 4, "axisymmetric": True},
        "equation": {"conductivity": 1, "advection": [0, profile]},
        "boundaries": {"ymin": {"ambient": 20, "h": profile}, "xmax": {"influx": 50}},
        "quantities": {"mixed": {"average": "ymax", "of": "2 * u * (1 - x^2)"}},
    }
    assert_covers(pfem.solve(case, jobs=1).quantities["mixed"], 21, 1e-4)


def test_a_wave_drifts_round_periodic_walls():
    case = stream(0, boundaries={"xmax": {"periodic": "xmin"}}, time={"end": 1.25, "initial": "sin(2 * pi * x)"})
    case["equation"] = {"conductivity": 0.002, "capacity": 2, "advection": [2]}
    case["quantities"] = {"crest": {"point": [0.5], "tolerance": "1%"}}
    assert_covers(pfem.solve(case, jobs=1).quantities["crest"], math.exp(-0.005 * math.pi**2), 0.01)


def test_the_flux_of_one_field_carries_another():
    case = stream(0, 2, quantities={"probe": {"point": [0.9, 0.3], "tolerance": "1%"}})
    case["equation"]["advection"] = ["H.qx", "H.qy"]
    walls = {"xmin": {"value": 10}, "xmax": {"value": 0}}
    case["fields"] = {"H": {"equation": {"conductivity": "exp(x)"}, "boundaries": walls}}
    assert_covers(pfem.solve(case, jobs=1).quantities["probe"], rise(10 / -math.expm1(-1), 0.9), 0.01)


def test_a_velocity_that_is_u_makes_a_standing_shock():
    case = stream(0, quantities={"probe": {"point": [0.95], "tolerance": "0.1%"}})
    case["equation"] = {"conductivity": 0.02, "advection": ["u"]}
    case["boundaries"] = {"xmin": {"value": math.tanh(25)}, "xmax": {"value": 0}}
    assert_covers(pfem.solve(case, jobs=1).quantities["probe"], math.tanh(1.25), 0.001)


def test_an_uncertain_speed():
    found = pfem.solve(stream({"distribution": "uniform", "low": 30, "high": 60}), jobs=1).quantities["wall"]
    assert (found.mean, found.parts["inputs"]) == pytest.approx((45, 30 / np.sqrt(12)), rel=1e-3)


def test_the_matrix_of_a_stream_is_not_symmetric():
    found = pfem.solve(stream(2, matrices={"G": {"terminals": ["xmin", "xmax"]}}), jobs=1).quantities
    assert_covers(found["G_xmin_xmax"], -2 / math.expm1(2))
    assert_covers(found["G_xmax_xmin"], 2 / math.expm1(-2))


@pytest.mark.parametrize("time", [{}, {"time": {"end": 1, "initial": 0}}])
@pytest.mark.parametrize("velocity", ["b", "H.qx"])
def test_an_inlet_with_no_condition_is_refused(velocity, time):
    case = stream(10, boundaries={"xmax": {"value": 1}}, **time)
    case["equation"] |= {"advection": [velocity]} | ({"capacity": 1} if time else {})
    walls = {"xmin": {"value": 10}, "xmax": {"value": 0}}
    case["fields"] = {"H": {"equation": {"conductivity": 1}, "boundaries": walls}}
    with pytest.raises(pfem.InputError, match="advection enters"):
        pfem.solve(case, jobs=1)


def test_an_insulated_corner_is_no_inlet_for_the_flux_of_a_field():
    blocks = [{"region": "sand", "box": box} for box in ([[0, 2], [0, 1]], [[0, 1], [0, 2]])]
    case = {
        "mesh": {"blocks": blocks},
        "equation": {"conductivity": 1, "advection": ["H.qx", "H.qy"]},
        "boundaries": {"a": {"where": "x == 2", "value": 0}, "b": {"where": "y == 2", "value": 1}},
        "fields": {"H": {"equation": {"conductivity": 1}, "boundaries": {"a": {"value": 2}, "b": {"value": 0}}}},
        "quantities": {"probe": {"point": [0.5, 0.5]}},
    }
    assert_covers(pfem.solve(case, jobs=1).quantities["probe"], rise(2, 0.5), 0.1)
