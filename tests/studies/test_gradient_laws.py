"""Conductivities that use the gradient, and imposed fluxes, against closed forms."""

import math

import numpy as np
import pytest
from bars import assert_covers
from coupled_models import STEELS
from jacobians import assert_jacobian_is_the_slope
from truths import integral

import pfem


def channel(conductivity, source=1, **changes):
    """The flux is the source times x."""
    return {
        "mesh": {"box": [[0, 1]], "cells": 8, "degree": 2},
        "equation": {"conductivity": conductivity, "source": source},
        "boundaries": {"xmax": {"value": 0}},
        "quantities": {"centre": {"point": [0], "tolerance": "0.1%"}},
    } | changes


@pytest.mark.parametrize(
    "equation",
    [
        {"conductivity": "1 + gradient^3"},
        {"conductivity": ["1 + ux^2", "2 + sin(u * uy)"], "angle": 20},
        {"conductivity": "1 + u^2", "source": "loss + qx * flux"},
        {"conductivity": 1, "imposed_flux": ["u * uy", "gradient"], "source": "qy"},
    ],
)
@pytest.mark.parametrize("is_axisymmetric", [False, True])
def test_the_jacobian_is_that_of_the_residual(equation, is_axisymmetric):
    mesh = {"box": [[0, 1], [0, 1]], "cells": 2, "axisymmetric": is_axisymmetric}
    walls = {"xmax": {"h": "1 + gradient", "ambient": 1}}
    assert_jacobian_is_the_slope({"mesh": mesh, "equation": equation, "boundaries": walls})


@pytest.mark.parametrize("power", [0.3, 0.5, 2, 3])
def test_a_power_law_starts_from_rest(power):
    solution = pfem.solve(channel(f"gradient^({power - 1})"), jobs=1)
    assert_covers(solution.quantities["centre"], power / (1 + power), 0.001)
    assert abs(solution.summary["balance"]["imbalance"]) < 1e-6


def test_forchheimer_flow_and_its_derivative():
    case = channel("2 / (1 + sqrt(1 + 4 * drag * gradient))", parameters={"drag": 30})
    case["quantities"]["centre"]["sensitivity"] = "drag"
    found = pfem.solve(case, jobs=1).quantities
    assert_covers(found["centre"], 10.5, 0.001)
    assert_covers(found["dcentre/ddrag"], 1 / 3)


@pytest.mark.parametrize("current", [100, 3e5])
@pytest.mark.parametrize(("B", "H"), STEELS)
def test_a_table_of_steel_up_to_deep_saturation(B, H, current):
    case = channel("H(gradient) / gradient", current, tables={"H": {"axes": [B], "values": H}})
    right = integral(lambda h: np.interp(h, H, B), 0, current, H) / current
    assert_covers(pfem.solve(case, jobs=1).quantities["centre"], right, 0.001)


def test_a_power_law_decays_in_time():
    """u = (1 - x)³ / (36 (1 - t)) solves du/dt = (|u'| u')'."""
    case = channel("gradient", 0, time={"end": 0.5, "initial": "(1 - x)^3 / 36"})
    case["equation"]["capacity"], case["boundaries"]["xmin"] = 1, {"value": "1 / (36 * (1 - t))"}
    case["quantities"] = {"middle": {"point": [0.5]}}
    assert_covers(pfem.solve(case, jobs=1).quantities["middle"], 1 / 144)


def test_a_round_magnet_in_a_shield():
    circles = [{"region": name, "circle": {"centre": [0, 0], "radius": r}} for name, r in (("air", 2), ("magnet", 1))]
    case = {
        "parameters": {"p": 8},
        "mesh": {"blocks": circles},
        "regions": {"air": {"conductivity": 1}, "magnet": {"conductivity": 1, "imposed_flux": ["p", 0]}},
        "boundaries": {"rest": {"value": 0}},
        "quantities": {"pole": {"point": [1, 0], "sensitivity": "p"}, "flux": {"average": "magnet", "of": "qx"}},
    }
    found = pfem.solve(case, jobs=1).quantities
    for name, right in {"pole": 3, "dpole/dp": 3 / 8, "flux": 5}.items():
        assert_covers(found[name], right)


@pytest.mark.parametrize("dim", [1, 2])
def test_gravity_drains_a_column_at_one_pressure(dim):
    case = {
        "mesh": {"box": [[0, 1]] * dim, "cells": 2},
        "equation": {"conductivity": 3, "imposed_flux": [-3, 0, 0][:dim]},
        "boundaries": {"xmin": {"value": 0}, "xmax": {"value": 0}},
        "quantities": {"top": {"inflow": "xmax"}},
    }
    assert math.isclose(pfem.solve(case, jobs=1).quantities["top"].mean, 3)


def test_an_imposed_flux_may_use_the_gradient():
    """u = exp(x + y)."""
    source = "0.2 * exp(2 * x + 2 * y) - 2 * exp(x + y)"
    case = {
        "mesh": {"box": [[0, 1], [0, 1]], "cells": 6, "degree": 2},
        "equation": {"conductivity": 1, "imposed_flux": ["0.1 * u * uy", 0], "source": source},
        "boundaries": {"rest": {"value": "exp(x + y)"}},
        "quantities": {"middle": {"point": [0.5, 0.5]}},
    }
    assert_covers(pfem.solve(case, jobs=1).quantities["middle"], math.e)
