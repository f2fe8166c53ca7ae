"""The hunt fails when it should, and its right answers are right."""

import importlib.util
import math
import sys
from pathlib import Path

import numpy as np
import pytest
from dimension_models import lognormal
from engineering_models import AIMED, BY_NAME, GROUPS, engineering_model
from grid_solver import grid_answers
from judging import judge_field, judge_number
from questions import spreads
from scipy.integrate import solve_ivp
from truths import FIELD, FieldValues, Posterior, Spread

import pfem
from pfem.field.quantity import Quantity


def rod(**changes):
    """Its solution is x + x² / 2."""
    return {
        "mesh": {"box": [[0, 1]], "cells": 4},
        "equation": {"conductivity": "1 / (1 + x)"},
        "boundaries": {"xmin": {"value": 0}, "xmax": {"value": 1.5}},
        "quantities": {"probe": {"point": [0.3]}},
    } | changes


@pytest.fixture
def hunt(monkeypatch):
    spec = importlib.util.spec_from_file_location("hunt", Path(__file__).parents[1] / "benchmarks" / "hunt.py")
    monkeypatch.setitem(sys.modules, "hunt", importlib.util.module_from_spec(spec))
    spec.loader.exec_module(sys.modules["hunt"])
    return sys.modules["hunt"]


def crash(*_, **__):
    raise KeyError("lost")


def spin(*_, **__):
    while True:
        pass


@pytest.mark.skipif(sys.platform == "win32", reason="the hunt's timer needs signals")
@pytest.mark.parametrize(
    ("changes", "right", "solve", "printed"),
    [
        ({}, 0.345, pfem.solve, "Findings: none"),
        ({}, 0.5, pfem.solve, "past 4 std: seed 7, rod"),
        ({}, math.inf, pfem.solve, "missed infinity: seed 7, rod"),
        ({"boundaries": {}}, 0.345, pfem.solve, "refusal: seed 7, rod"),
        ({"quantities": {"probe": {"point": [0.3], "tolerance": 0.1}}}, 0.5, pfem.solve, "met falsely: seed 7, rod"),
        ({}, 0.345, crash, "crash: seed 7, rod"),
        ({}, 0.345, spin, "time-out: seed 7, rod"),
    ],
)
def test_each_finding_fails_the_hunt(hunt, changes, right, solve, printed, monkeypatch, capsys):
    monkeypatch.setitem(BY_NAME, "rod", None)
    monkeypatch.setattr(hunt, "engineering_model", lambda *_: ("rod", rod(**changes), {"probe": right}))
    monkeypatch.setattr(pfem, "solve", solve)
    seconds = "0.05" if solve is spin else "0"
    status = hunt.main(["--families", "rod", "--first", "7", "--count", "1", "--jobs", "1", "--seconds", seconds])
    assert printed in capsys.readouterr().out and status == (printed != "Findings: none")


@pytest.mark.parametrize(("outside", "passes"), [(1, True), (2, False)])
def test_one_number_in_a_hundred_may_lie_outside(hunt, outside, passes):
    found = [judge_number("q", Quantity(3.0 * (i < outside), {"mesh": 1}), 0)[0] for i in range(100)]
    assert hunt.report([hunt.Outcome(0, "well", 0, found)]) == passes


def test_the_spread_of_the_inputs_excuses_no_error():
    found = judge_number("q", Quantity(1.0, {"mesh": 0.1, "inputs": 50}), Spread(1.5, 51))
    assert [trial.error_in_stds for trial in found] == pytest.approx([5, 10])


def test_a_bar_that_is_narrower_than_the_posterior_misses():
    assert judge_number("q", Quantity(1.0, {"inputs": 0.1}), Posterior(1, 0.3))[0].error_in_stds == pytest.approx(3)


def test_a_band_must_cover_the_field_and_be_narrow():
    solution, x = pfem.solve(rod()), np.linspace(0.001, 0.999, 200)[:, None]
    true, mean = (x + x**2 / 2).ravel(), solution.field.mean(x)
    bands = [judge_field(solution, {FIELD: FieldValues(x, mean + share * (true - mean))}) for share in (1, 9, 0.01)]
    assert [band.is_sound for band in bands] == [True, False, False]


def test_seeds_keep_their_models():
    name, _, right = engineering_model(91078)
    assert name == "daily_wave" and right["lag"] == pytest.approx(6.788807382974514e-07)


@pytest.mark.parametrize("name", [family.__name__ for family in AIMED] + ["manufactured"])
def test_every_quantity_has_a_right_answer(name):
    for seed in range(3):
        _, case, right = engineering_model(seed, name)
        assert set(pfem.load_case(case).quantities) <= set(right)


@pytest.mark.parametrize("seed", range(3))
def test_the_answers_of_a_quench_are_those_of_small_steps(seed):
    _, case, right = engineering_model(seed, "quench")
    names = {"where": np.where, "tanh": np.tanh, "exp": np.exp, "min": min, "max": max} | case["parameters"]
    source, capacity = (
        compile(str(case["equation"][key]).replace("^", "**"), key, "eval") for key in ("source", "capacity")
    )
    end, level = case["time"]["end"], float(case["quantities"]["reached"]["of"].removeprefix("u >"))

    def rate(_, u):
        return [eval(source, names, {"u": u[0]}) / eval(capacity, names, {"u": u[0]})]

    run = solve_ivp(
        rate, (0, end), [case["time"]["initial"]], events=lambda _, u: u[0] - level, max_step=end / 5000, rtol=1e-11
    )
    assert run.y[0, -1] == pytest.approx(right["last"], abs=1e-5 * np.ptp(run.y))
    assert run.t_events[0][0] == pytest.approx(right["reached"], rel=1e-5)


def test_the_second_solver_finds_the_flow_under_a_sheet_pile():
    """A pile through half of a long layer passes half the conductivity."""
    # The pile reaches into the air, so that it parts the two faces at the surface too.
    boxes = {"up": [[-12, 0], [0, 0]], "down": [[0, 12], [0, 0]], "pile": [[0, 0], [-0.5, 0.5]]}
    blocks = [{"boundary": "air", "box": [[-12, 12], [0, 0.5]]}, {"region": "soil", "box": [[-12, 12], [-1, 0]]}]
    case = {
        "equation": {"conductivity": 3},
        "boundaries": {"up": {"value": 1}, "down": {"value": 0}},
        "quantities": {"flow": {"inflow": "up"}},
    }
    flow = grid_answers(case, blocks + [{"boundary": name, "box": box} for name, box in boxes.items()])["flow"]
    assert abs(flow.value - 1.5) <= flow.slack < 2e-3


@pytest.mark.parametrize("family", GROUPS["surfaces"] + GROUPS["dimensions"], ids=lambda family: family.__name__)
def test_every_draw_of_surfaces_and_dimensions_is_a_valid_case(family):
    for seed in range(2):
        _, case, right = engineering_model(seed, family.__name__)
        names = set(pfem.load_case(case).quantities) | set(case.get("design", {}).get("vary", ()))
        assert callable(right) or names == set(right) - {FIELD}


def test_the_quadrature_of_correlated_laws_has_their_moments():
    laws = {"a": lognormal(1, 0.3), "b": lognormal(2, 0.4)}
    product, sigma = spreads(lambda a, b: {"ab": a * b}, laws, 0.5)["ab"], math.sqrt(0.09 + 0.16 + 0.12)
    assert product == pytest.approx((lognormal(2, sigma)["mean"], lognormal(2, sigma)["std"]), rel=1e-9)
