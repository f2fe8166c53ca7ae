"""Flows, where the readings show that the model misses something."""

import numpy as np
import pytest
from experiments import measured, noisy, rod
from flow_experiments import experiment

PLACES = np.linspace(0.05, 0.95, 10)


@pytest.mark.parametrize(("tilt", "widest"), [(0, 0.4), (0.3, 1.5), (-1, 3)])
def test_the_flows_of_a_tilted_source(tmp_path, tilt, widest):
    """The true source is 40 (1 + tilt (2 x - 1)), and the model's is 40."""
    readings = noisy(20 * PLACES * (1 - PLACES) * (1 + tilt * (2 * PLACES - 1) / 3), 0.02)
    quantities = {"left": {"inflow": "xmin"}, "right": {"inflow": "xmax"}, "both": {"formula": "left + right"}}
    case = rod({}, 1, 40) | {"quantities": quantities | {"all": {"inflow": "all"}}}
    solution = measured(tmp_path, case, PLACES[:, None], readings, 0.02, True)
    found, summary = solution.quantities, solution.summary
    for name, truth in {"left": -20 * (1 - tilt / 3), "right": -20 * (1 + tilt / 3)}.items():
        assert abs(found[name].mean - truth) <= 1.96 * found[name].std <= widest
    assert (found["both"].mean, found["both"].std) == pytest.approx((found["all"].mean, found["all"].std), rel=1e-3)
    assert summary["boundaries"]["xmin"]["inflow"] == pytest.approx(found["left"].mean)
    assert abs(summary["balance"]["imbalance"]) < 1e-8


@pytest.mark.parametrize(
    ("dim", "fault", "wall", "layered"),
    [
        (1, "tilt", "strong exchange", False),
        (1, "tilt", "value", True),
        (1, "conductivity", "value", False),
        (1, "wall", "exchange", False),
        (2, "hot spot", "exchange", False),
        (2, "wall", "influx", False),
        (3, "tilt", "value", False),
    ],
)
def test_the_bar_of_a_flow_holds_the_truth(tmp_path, dim, fault, wall, layered):
    found, true, _ = experiment(tmp_path, dim, fault, 0, wall, layered)
    assert abs(found.mean - true) <= 1.96 * found.std <= (0.4 if layered else 0.3) * abs(true)


def test_a_source_of_the_wrong_shape_hides_no_wrong_conductivity(tmp_path):
    runs = [experiment(tmp_path, 1, "tilt and conductivity", seed, "exchange") for seed in range(6)]
    assert max(abs(found.mean - true) / found.std for found, true, _ in runs) < 1.96


def test_a_well_in_an_aquifer_with_unmodelled_recharge(tmp_path):
    """u = (1 - r²) / 4 - a log r, which is zero at the well and at r = 1."""
    radius, places = 0.01, np.geomspace(0.02, 0.9, 12)
    a = (1 - radius**2) / 4 / np.log(radius)
    case = rod({}, 1, 0) | {"quantities": {"well": {"inflow": "xmin"}}}
    case["mesh"] = {"box": [[radius, 1]], "cells": [100], "degree": 2, "axisymmetric": True}
    readings = noisy((1 - places**2) / 4 - a * np.log(places), 0.001)
    found = measured(tmp_path, case, places[:, None], readings, 0.001, True).quantities["well"]
    true = np.pi * (radius**2 + 2 * a)
    assert abs(found.mean - true) <= 1.96 * found.std <= 0.1 * abs(true)
