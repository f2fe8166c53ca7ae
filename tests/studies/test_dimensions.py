"""Dimensions that are differentiated, uncertain or fitted, and inputs that are correlated or of further laws."""

import math

import pytest
from bars import assert_covers
from dimension_models import torsion, warmed
from scipy import stats
from scipy.special import ellipk
from surface_models import ball
from truths import integral, slope
from variants import assert_fitted, assert_spread, found, normal, readings, solved, uniform

import pfem

WALL = {
    "parameters": {"d": 0.1, "k": 1},
    "mesh": {"box": [[0, "d"]], "cells": 2},
    "equation": {"conductivity": "k"},
    "boundaries": {"xmin": {"value": 1}, "xmax": {"value": 0}},
    "quantities": {"U": {"inflow": "xmin"}},
}
CABLE = {
    "parameters": {"e": 0.5, "r": 0.2},
    "mesh": {"blocks": [ball(1, region="gap"), ball("r", ["e", 0], boundary="core")]},
    "equation": {"conductivity": 1},
    "boundaries": {"core": {"value": 1}, "rest": {"value": 0}},
    "quantities": {"C": {"inflow": "core"}},
}
FACES = WALL | {
    "correlations": [["a", "b", -0.6]],
    "parameters": {"d": 1, "k": 1, "a": normal(10, 2), "b": normal(4, 1)},
    "boundaries": {"xmin": {"value": "a"}, "xmax": {"value": "b"}},
}


def capacitance(e=0.5, r=0.2):
    return 2 * math.pi / math.acosh((1 + r**2 - e**2) / (2 * r))


def over_range(function, low, high):
    """Return the mean and the standard deviation for a uniform input."""
    mean, square = (integral(lambda x, n=n: function(x) ** n, low, high) / (high - low) for n in (1, 2))
    return mean, math.sqrt(square - mean**2)


def test_derivatives_by_a_centre_and_a_radius():
    quantities = found(CABLE, {"quantities.C.sensitivity": ["e", "r"], "quantities.C.sensitivity_tolerance": "0.5%"})
    assert_covers(quantities["dC/de"], slope(capacitance, 0.5, 1e-4).value, 0.005)
    assert_covers(quantities["dC/dr"], slope(lambda r: capacitance(r=r), 0.2, 1e-4).value, 0.005)


def test_the_derivative_by_the_depth_of_a_singular_tip():
    pile = {"boundary": "pile", "line": [[0, 0], [0, "-s"]]}
    case = {
        "parameters": {"s": 0.4},
        "mesh": {"blocks": [{"region": "soil", "box": [[-8, 8], [-1, 0]]}, pile]},
        "equation": {"conductivity": 1},
        "boundaries": {
            "up": {"where": "y == 0 and x < 0", "value": 1},
            "down": {"where": "y == 0 and x > 0", "value": 0},
        },
        "quantities": {"q": {"inflow": "up", "sensitivity": "s", "sensitivity_tolerance": "1%"}},
    }

    def flow(s):
        return ellipk(math.cos(math.pi * s / 2) ** 2) / (2 * ellipk(math.sin(math.pi * s / 2) ** 2))

    assert_covers(found(case)["dq/ds"], slope(flow, 0.4, 1e-4).value, 0.01)


def test_derivatives_by_the_sides_of_a_brick():
    case = {
        "parameters": {"w": 1.5, "L": 2},
        "mesh": {"box": [[0, "w"], [0, 1], [0, "L"]], "cells": [4, 4, 1], "cell_type": "hex", "degree": 2},
        "equation": {"conductivity": 1, "source": 1},
        "boundaries": {name: {"value": 0} for name in ("xmin", "xmax", "ymin", "ymax")},
        "quantities": {"J": {"integral": "all", "sensitivity": ["w", "L"]}},
    }
    quantities = found(case)
    assert_covers(quantities["dJ/dw"], 2 * slope(lambda w: torsion(w, 1), 1.5, 1e-3).value, 0.01)
    assert_covers(quantities["dJ/dL"], torsion(1.5, 1), 0.01)


def test_a_probe_stays_or_moves_as_it_is_written():
    probes = {"fixed": {"point": [0.03], "sensitivity": "d"}, "moving": {"point": ["d - 0.03"], "sensitivity": "d"}}
    quantities = found(WALL, {"quantities": probes})
    assert_covers(quantities["dfixed/dd"], 3, 1e-5)
    assert_covers(quantities["dmoving/dd"], -3, 1e-5)


def test_the_derivative_by_a_thickness_in_time():
    changes = {
        "equation.capacity": 100,
        "boundaries.xmax": None,
        "time": {"end": 0.3, "initial": 0},
        "mesh.cells": 16,
        "quantities.U": {"average": "xmax", "sensitivity": "d"},
    }
    assert_covers(found(WALL, changes)["dU/dd"], slope(lambda d: warmed(0.003 / d**2)[0], 0.1, 1e-5).value, 0.01)


@pytest.mark.slow
def test_an_uncertain_offset():
    assert_spread(found(CABLE, {"parameters.e": uniform(0.3, 0.5)})["C"], *over_range(capacitance, 0.3, 0.5), 0.01)


def test_an_uncertain_layer_that_is_thinner_than_the_cells():
    changes = {
        "parameters.d": uniform(0.002, 0.008),
        "mesh": {"box": [[0, 0.3], [0, 1]], "cells": 3},
        "equation.conductivity": "where(abs(x - 0.13) < d / 2, 0.03, 2)",
    }
    assert_spread(found(WALL, changes)["U"], *over_range(lambda d: 1 / ((0.3 - d) / 2 + d / 0.03), 0.002, 0.008), 1e-3)


def test_sensors_find_a_thickness(tmp_path):
    measurements = readings(tmp_path, "x,value", [[0.02, 0.8], [0.04, 0.6]], 0.002)
    assert_fitted(solved(WALL, {"parameters.d": uniform(0.05, 0.2), "measurements": measurements}), "d", 0.1, 0.02)


def test_correlated_inputs():
    assert_spread(found(FACES)["U"], 6, math.sqrt(4 + 1 + 2 * 0.6 * 2), 1e-6)


def test_a_reading_of_one_input_informs_the_other(tmp_path):
    U = found(FACES, {"measurements": readings(tmp_path, "x,value", [[0, 12]], 0.001)})["U"]
    assert (U.mean, U.std) == pytest.approx((12 - 3.4, 0.8), abs=0.03)


@pytest.mark.parametrize(
    ("law", "mean", "std"),
    [
        ({"distribution": "triangular", "low": 1, "mode": 2, "high": 6}, 3, math.sqrt(7 / 6)),
        ({"distribution": "gumbel", "mean": 5, "std": 1}, 5, 1),
        ({"distribution": "weibull", "mean": 5, "std": 2}, 5, 2),
        (stats.beta(2, 2, 1, 2), 2, math.sqrt(0.2)),
    ],
)
def test_further_laws_have_their_moments(law, mean, std):
    assert_spread(found(WALL | {"parameters": {"d": 1, "k": law}})["U"], mean, std, 0.002)


@pytest.mark.parametrize(
    ("case", "changes", "message"),
    [
        (WALL, {"parameters.d": normal(0.1, 0.04)}, r"mesh\.box\.0: .* That happens with d = -"),
        (WALL, {"parameters.d": uniform(0.05, 0.15), "quantities.U": {"point": [0.08]}}, "outside the mesh"),
        (WALL, {"parameters.d": normal(1, 0.1) | {"kernel": "gaussian", "length": 1}}, r"mesh\.box\.0\.1: "),
        (
            WALL,
            {"parameters.k": {"distribution": "triangular", "low": 1, "mode": 7, "high": 6}},
            "between low and high",
        ),
        (WALL, {"parameters.k": stats.cauchy()}, "no finite standard deviation"),
        (FACES, {"correlations": [["a", "b", 1.2]]}, "between -1 and 1"),
        (FACES, {"correlations": [["a", "k", 0.5]]}, "'k' is no uncertain number"),
        (FACES, {"correlations": [["a", "b", 0.5], ["b", "a", 0.3]]}, "repeats a pair"),
        (
            FACES,
            {"parameters.k": uniform(1, 2), "correlations": [["a", "b", 0.9], ["b", "k", 0.9], ["a", "k", -0.9]]},
            "no distribution has these correlations",
        ),
    ],
)
def test_refusals(case, changes, message):
    with pytest.raises(pfem.InputError, match=message):
        solved(case, changes)
