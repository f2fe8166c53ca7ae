"""The default bar against true solutions of the differential equation."""

from dataclasses import replace

import numpy as np
import pytest
from problems import CENTRED, PROBLEMS, UNIT, Problem, box, score, wave
from published import BENCHMARKS, errors_in_stds
from random_problems import exact_quantities, random_problem

from pfem.solvers import linear


def assert_true_bar(result):
    coverage, width = score(result)
    assert coverage >= 0.9 and 0.7 <= width <= 2, (coverage, width)


@pytest.mark.parametrize("degree", [1, 2])
@pytest.mark.parametrize("name", PROBLEMS)
def test_the_band_covers_the_error_and_is_not_much_wider(name, degree):
    assert_true_bar(PROBLEMS[name].solve(mesh__degree=degree))


@pytest.mark.parametrize("degree", [1, 2])
@pytest.mark.parametrize("name", ["stretched cells", "anisotropic", "insulated corner", "cross point, contrast 1e4"])
def test_a_reference_too_large_to_factorise(name, degree, monkeypatch):
    monkeypatch.setitem(linear._FACTORED, 2, 0)
    assert_true_bar(PROBLEMS[name].solve(mesh__degree=degree, mesh__refine=2))


@pytest.mark.parametrize(("policy", "steps"), [("cg", 2), ("cg", 15), ("pcg", 1), ("random", 30), ("coordinate", 0)])
def test_a_solver_stopped_early_is_counted_once(policy, steps):
    result = PROBLEMS["re-entrant corner"].solve(mesh__refine=1, solver__policy=policy, solver__maxiter=steps)
    assert_true_bar(result)
    assert score(result)[1] < 1.3


@pytest.mark.slow
def test_random_manufactured_problems():
    scores = []
    for seed in [
        *range(7),
        *range(8, 15),
        127,
        182,
    ]:  # in the last two, the error comes from interpolating the wall values
        result = random_problem(seed).solve()
        assert_true_bar(result)
        exact = exact_quantities(result.case)
        scores += [abs(found.mean - exact[name]) / found.std for name, found in result.quantities.items()]
    assert max(scores) < 1.96 and np.median(scores) > 0.4


def test_published_benchmarks_on_their_coarse_meshes():
    scores = np.concatenate([errors_in_stds(name, degree, 0) for name in BENCHMARKS for degree in (1, 2)])
    assert len(scores) > 40 and scores.max() < 1.96 and np.median(scores) > 0.4


@pytest.mark.parametrize("contrast", [10, 1e4])
def test_the_flow_through_a_checkerboard(contrast):
    """By Keller's duality it is exactly the root of the contrast."""
    dark = {"where": "sin(8*pi*x) * sin(8*pi*y) > 0", "conductivity": contrast}
    walls = {"xmin": {"value": 1}, "xmax": {"value": 0}}
    board = Problem(box(UNIT, UNIT, cells=16), "0", {}, {}, walls, {"dark": dark}, {"flow": {"inflow": "xmin"}})
    flow = board.solve().quantities["flow"]
    assert 0.7 < abs(flow.mean - contrast**0.5) / flow.std < 1.3


def test_an_exact_mean_gets_a_bar_of_rounding_only():
    result = Problem(box(UNIT, UNIT, cells=5, degree=2), "x*x - y*y + 3*x*y").solve(solver__rtol=0)
    assert 0 < result.field.rms_stds()["std"] < 1e-12


def test_a_model_with_no_free_unknown_still_has_a_mesh_error():
    result = wave(box(UNIT, UNIT, cells=1)).solve()
    assert result.unknowns == 0
    assert_true_bar(result)


FLOWS = {"bottom": {"inflow": "ymin"}, "whole": {"inflow": "all"}, "twice": {"formula": "2 * bottom"}}


@pytest.mark.parametrize("dim", [2, 3])
@pytest.mark.parametrize(
    "walls", [{"ymin": {"value": 1}, "rest": {"value": 0}}, {"rest": {"value": "where(y == 0, 1, 0) + x"}}]
)
def test_the_flow_beside_a_jump_in_the_value_diverges(walls, dim):
    found = Problem(box(*[UNIT] * dim, cells=3), "0", boundaries=walls, quantities=FLOWS).solve().quantities
    assert [entry.status for entry in found.values()] == ["diverges", "estimate", "diverges"]
    assert found["bottom"].std is None and "jumps from" in found["bottom"].cause


@pytest.mark.parametrize("value", ["sqrt(x * (1 - x))", "sin(8*pi*x)", "where(0.3 < x < 0.55, 1, 0)"])
def test_a_steep_value_or_a_jump_elsewhere_leaves_a_flow_finite(value):
    walls = {"ymin": {"value": value}, "rest": {"value": 0}}
    found = Problem(box(UNIT, UNIT, cells=8), "0", boundaries=walls, quantities=FLOWS).solve().quantities
    assert found["bottom"].status == "estimate"


def test_a_source_with_no_finite_total_diverges_and_a_weaker_one_is_covered():
    problem = Problem(box(CENTRED, CENTRED, cells=8), "-25 * hypot(x, y)**0.2", quantities={"top": {"point": [0, 0]}})
    weak = replace(problem, equation={"source": "hypot(x, y)**-1.8"}).solve().quantities["top"]
    assert weak.interval[0] < 0 < weak.interval[1]
    strong = replace(problem, equation={"source": "hypot(x, y)**-2"}).solve().quantities["top"]
    assert strong.status == "diverges" and "keeps growing" in strong.cause
