"""Uncertain inputs, against closed forms."""

import numpy as np
import pytest
from scipy import stats

import pfem
from pfem.base import tuning
from pfem.base.expressions import Distribution
from pfem.io.output.terminal import result_lines
from pfem.studies.propagation import random_field
from pfem.studies.propagation.inputs import sobol_scores
from pfem.studies.propagation.random_field import RandomField


def normal(mean, std, **more):
    return {"distribution": "normal", "mean": mean, "std": std, **more}


def lognormal(mean, std, **more):
    return {"distribution": "lognormal", "mean": mean, "std": std, **more}


def uniform(low, high):
    return {"distribution": "uniform", "low": low, "high": high}


def rod(k=1, q=8, **settings):
    """u = q x (1 - x) / (2 k)"""
    tables = {
        "parameters": {"k": k, "q": q},
        "mesh": {"box": [[0, 1]], "cells": [8], "degree": 2},
        "equation": {"conductivity": "k", "source": "q"},
        "boundaries": {"rest": {"value": 0}},
        "quantities": {"middle": {"point": [0.5]}},
    }
    return pfem.load_case(tables, {key.replace("__", "."): value for key, value in settings.items()})


def solve(case):
    return pfem.solve(case, jobs=1)


@pytest.mark.parametrize(("method", "tolerance"), [("auto", 2e-3), ("regression", 2e-3), ("sampling", 0.03)])
def test_statistics_of_a_quantity_the_field_and_the_flux(method, tolerance):
    plan = {"method": method, "max_runs": 256 if method == "sampling" else 64}
    solution = solve(
        rod(lognormal(2, 0.5), uniform(4, 12), propagation=plan, quantities__back={"formula": "middle * k"})
    )
    factor = 1 + 0.25**2
    mean = factor / 2
    std = mean * (factor * 13 / 12 - 1) ** 0.5
    rng = np.random.default_rng(0)
    ends = np.percentile(
        rng.uniform(0.5, 1.5, 10**6) / rng.lognormal(np.log(2 / factor**0.5), np.log(factor) ** 0.5, 10**6), [2.5, 97.5]
    )
    middle, back = solution.summary["quantities"].values()
    assert (middle["mean"], middle["std_inputs"]) == pytest.approx((mean, std), abs=3 * middle["std_propagation"])
    assert middle["std_propagation"] < tolerance * std and middle["interval"] == pytest.approx(
        ends, rel=0.01 + 2 * tolerance
    )
    first = mean**2 / 12 / std**2
    assert (middle["sobol"]["q"]["first"], middle["sobol"]["k"]["total"]) == pytest.approx((first, 1 - first), abs=0.01)
    assert (back["std_inputs"], back["sobol"]["k"]["total"]) == pytest.approx((12**-0.5, 0), abs=tolerance)

    x, field = np.array([[0.25], [0.5]]), solution.field
    shape, arrays = 4 * x[:, 0] * (1 - x[:, 0]), field.node_arrays()
    np.testing.assert_allclose(field.covariance(x, x), std**2 * np.outer(shape, shape), rtol=2 * tolerance)
    np.testing.assert_allclose(field.interval(x), np.outer(ends, shape), rtol=0.02 + 2 * tolerance)
    parts = [arrays[f"std_{part}"] ** 2 for part in ("solver", "mesh", "inputs", "propagation")]
    np.testing.assert_allclose(sum(parts), arrays["variance"])
    np.testing.assert_allclose(arrays["sobol_first_q"][arrays["mean"] > 0], first, atol=0.01)
    # The flux does not depend on k, though the gradient of the mean does.
    np.testing.assert_allclose(field.flux[:, 0], np.arange(8) - 3.5, rtol=5e-3)
    assert solution.summary["boundaries"]["rest"]["inflow"] == pytest.approx(-8, rel=5e-3)
    assert any(line.split()[:1] == ["middle"] and " q " in line for line in result_lines(solution.summary))


def test_the_mesh_error_is_that_over_the_inputs():
    """At the nominal source of zero there is none."""
    field = solve(rod(lognormal(1, 1), normal(0, 1), mesh__degree=1, propagation__max_runs=64)).field
    between_nodes = np.sqrt(8) / 8**2 / 8  # h² q / (8 k), and the mean of 1 / k² is 8
    std = np.sqrt(field.parts["mesh"].variance(field.space.locator.locate(np.array([[3.5 / 8]]))))
    assert 0.8 * between_nodes < std[0] < 1.5 * between_nodes


def test_the_solver_error_is_that_over_the_inputs():
    middle = solve(rod(q=normal(0, 8), solver={"policy": "cg", "maxiter": 3})).quantities["middle"]
    left = 1 - solve(rod(solver={"policy": "cg", "maxiter": 3})).quantities["middle"].mean
    assert left > 0.1 and 0.8 * left < middle.parts["solver"] < 1.5 * left


def test_a_tolerance_holds_away_from_the_nominal_inputs():
    """u = exp(-100 (x - k)²), a bump that moves."""
    bump = "exp(-100 * (x - k)^2)"
    equation = {"conductivity": 1, "source": f"(200 - 40000 * (x - k)^2) * {bump}"}
    case = rod(uniform(0.2, 0.8), equation=equation, boundaries__rest__value=bump, accuracy__tolerance=2e-3)
    solution = solve(case)
    assert not solution.summary["unmet"] and 1.96 * solution.summary["field"]["std_mesh"] <= 2e-3
    x = np.linspace(0, 1, 401)
    exact = np.exp(-100 * (x - np.linspace(0.2, 0.8, 4001)[:, None]) ** 2)
    assert np.abs(solution.field.mean(x[:, None]) - exact.mean(axis=0)).max() < 2e-3
    assert np.abs(solution.field.std(x[:, None]) - exact.std(axis=0)).max() < 5e-3
    space, k = solution.field.space, np.linspace(0.2, 0.8, 4001)
    interpolants = space.evaluation(space.locator.locate(x[:, None])) @ np.exp(-100 * (space.points - k) ** 2)
    assert 1.96 * np.sqrt(np.mean((interpolants.T - exact) ** 2)) < 2e-3


def test_formulas_with_a_jump_and_without_a_value():
    formulas = {"likely": "middle > 1.625", "excess": "max(middle - 1, 0)", "root": "sqrt(middle - 0.9)"}
    settings = {f"quantities__{name}": {"formula": text} for name, text in formulas.items()}
    solution = solve(rod(q=normal(8, 2), **settings))
    likely, excess, root = (solution.quantities[name] for name in formulas)
    assert likely.mean == pytest.approx(stats.norm.sf(2.5), abs=2 * likely.parts["propagation"])
    assert excess.mean == pytest.approx(0.25 / np.sqrt(2 * np.pi), rel=1e-3)
    assert root.status == "diverges" and "q = " in root.cause
    assert solution.summary["propagation"]["runs"] < 20 and not solution.summary["unmet"]


def test_a_jump_that_the_first_runs_miss():
    solution = solve(rod(normal(0, 1), equation__conductivity="where(k > 2.4, 10, 1)", propagation__max_runs=256))
    middle, chance = solution.quantities["middle"], stats.norm.sf(2.4)
    expected = 1 - 0.9 * chance, 0.9 * np.sqrt(chance * (1 - chance))
    assert (middle.mean, middle.parts["inputs"]) == pytest.approx(expected, abs=2 * middle.parts["propagation"])


def test_what_no_run_of_the_method_shows_is_not_called_certain():
    missed = solve(rod(normal(0, 1), equation__conductivity="where(k > 2, 10, 1)", propagation__order=1))
    assert missed.quantities["middle"].parts["propagation"] > 0.9 * stats.norm.sf(2) and missed.summary["unmet"]
    plan = {"method": "sampling", "max_runs": 16}
    rare = solve(rod(q=normal(8, 1), quantities__rare={"formula": "middle > 1.4"}, propagation=plan)).quantities["rare"]
    assert rare.mean == 0 and rare.interval[1] > stats.norm.sf(3.2)


def test_a_selection_that_moves():
    """The source heats all that is left of k, so the whole inflow is -q k."""
    settings = {"regions__warm": {"where": "x < k", "source": "q"}, "quantities__flow": {"inflow": "all"}}
    case = rod(
        uniform(0.25, 0.75),
        equation={"conductivity": 1},
        propagation={"method": "sampling", "max_runs": 64},
        **settings,
    )
    flow = solve(case).quantities["flow"]
    assert (flow.mean, flow.parts["inputs"]) == pytest.approx((-4, 4 / 12**0.5), rel=0.01)


def test_too_few_runs_are_not_accepted():
    summary = solve(rod(lognormal(1, 2), propagation={"order": 1, "max_runs": 8})).summary
    assert summary["status"] == "unmet" and "propagation.order" in summary["unmet"][0]


def test_a_gauss_node_beyond_the_valid_inputs():
    middle = solve(rod(normal(1, 0.1), propagation__order=34)).quantities["middle"]
    assert middle.mean == pytest.approx(1 + 0.1**2 + 3 * 0.1**4 + 15 * 0.1**6, rel=1e-5)


def test_results_repeat_for_a_seed_whatever_the_jobs():
    def summary(seed, jobs):
        case = rod(lognormal(1, 0.2, kernel="gaussian", length=0.3), propagation={"seed": seed, "max_runs": 4})
        return pfem.solve(pfem.load_case(case, {"mesh.cells": [2500]}), jobs=jobs).summary

    assert summary(1, 1) == summary(1, 2) != summary(2, 1)


@pytest.mark.parametrize(
    ("kernel", "length", "box"),
    [
        ("matern12", 0.3, [[0, 1]]),
        ("gaussian", 5, [[0, 1]]),
        ("matern32", 0.2, [[2, 3], [0, 0.5]]),
        ("matern52", 0.4, [[0, 1], [1, 1], [0, 0.2]]),
    ],
)
def test_draws_of_a_field_have_its_covariance(kernel, length, box):
    box, rng = np.array(box, dtype=float), np.random.default_rng(0)
    field = RandomField.over(Distribution("normal", mean=0, std=1, kernel=kernel, length=length), box, 4000)
    points = np.vstack([box.T, rng.uniform(*box.T, (10, len(box)))])
    draws = np.array([field.draw(scores, rng)(points.T) for scores in sobol_scores(field.n_scores, 1024, (0,))])
    expected = pfem.gp.kernel_named(kernel, length)(points, points)
    assert np.abs(draws.T @ draws / len(draws) - expected).max() < 0.06 + field.lost_variance()
    assert draws.var(axis=0)[2:].mean() == pytest.approx(1 - field.lost_variance(), abs=0.03)


def green_std(length):
    x = (np.arange(1000) + 0.5) / 1000
    green = np.minimum(x, 1 - x) / 2 / x.size
    return np.sqrt(green @ np.exp(-np.abs(x[:, None] - x) / length) @ green)


def test_a_random_source_beside_a_scalar():
    field = normal(8, 2, kernel="matern12", length=0.1)
    case = rod(normal(0, 0.5), field, equation={"conductivity": 1, "source": "q + k"}, mesh__cells=[40])
    middle = solve(pfem.load_case(case, {"propagation.max_runs": 128})).summary["quantities"]["middle"]
    variances = np.array([0.5 / 8, 2 * green_std(0.1)]) ** 2
    expected = 1, variances.sum() ** 0.5
    assert (middle["mean"], middle["std_inputs"]) == pytest.approx(expected, abs=2.5 * middle["std_propagation"])
    assert middle["std_propagation"] < 0.05 * expected[1]
    assert [middle["sobol"][name]["total"] for name in "kq"] == pytest.approx(variances / variances.sum(), abs=0.02)


def test_what_a_coarse_grid_loses_is_counted(monkeypatch):
    """Interpolating the log of a lognormal source lowers its mean."""
    monkeypatch.setattr(random_field, "_NEGLIGIBLE", 0.2)
    monkeypatch.setattr(RandomField, "refined", lambda _: None)
    case = rod(q=lognormal(8, 8, kernel="matern12", length=0.02), mesh__cells=[200], propagation__max_runs=128)
    summary = solve(case).summary
    middle = summary["quantities"]["middle"]
    assert summary["propagation"]["inputs"]["q"]["lost_variance"] > 0.1
    assert 0.03 < 1 - middle["mean"] < 1.96 * middle["std_propagation"] < 0.25


@pytest.mark.parametrize(
    ("k", "settings", "message"),
    [
        ({"distribution": "gauss", "mean": 1, "std": 1}, {}, "distribution"),
        (normal(1, 0.5), {}, "conductivity"),
        (normal(1, 0.5), {"equation__conductivity": "1 + k * x"}, "conductivity.*k = -1.37"),
        (normal(1, 0.5), {"equation": {"conductivity": 1, "source": "log(k)"}}, "source.*k = "),
        (uniform(-1, 9), {"equation": {"conductivity": 1, "reaction": "k"}}, "reaction"),
        (uniform(1, 2), {"propagation": {"method": "sampling", "order": 2}}, "no order"),
        (uniform(1, 2), {"propagation": {"method": "quadrature", "order": 9, "max_runs": 5}}, "max_runs"),
        (lognormal(1, 1, kernel="matern12", length=1), {"propagation__method": "regression"}, "random field"),
        (lognormal(1, 1, kernel="matern12", length=1e-9), {}, "length"),
    ],
)
def test_refusals_come_before_any_solve(k, settings, message, monkeypatch):
    monkeypatch.setattr(pfem.pls, "solve", None)
    with pytest.raises(pfem.InputError, match=message):
        solve(rod(k, **settings))


@pytest.mark.slow
def test_runs_that_stop_early_leave_less_than_the_bar_says(monkeypatch):
    tables = {
        "parameters": {"a": uniform(1, 3), "b": uniform(1, 3)},
        "mesh": {"box": [[0, 2], [0, 1]], "cells": [50, 26], "degree": 2},
        "regions": {"left": {"where": "x < 1", "conductivity": "a"}, "right": {"where": "x > 1", "conductivity": "b"}},
        "equation": {"source": "1 + y"},
        "boundaries": {"rest": {"value": 0}},
        "quantities": {"spot": {"point": [0.7, 0.4]}},
    }
    found = []
    for share in (0, tuning.RUN_RESIDUAL_SHARE, 0.3):
        monkeypatch.setattr(tuning, "RUN_RESIDUAL_SHARE", share)
        found.append(solve(pfem.load_case(tables)).quantities["spot"])
    full, early, crude = found
    assert full.parts["solver"] < early.parts["solver"] < 1e-3 * early.parts["inputs"]
    assert abs(early.mean - full.mean) <= 2 * early.parts["solver"]
    # Runs that would disturb the statistics are taken to their end instead.
    assert [crude.mean, crude.parts["inputs"]] == pytest.approx([full.mean, full.parts["inputs"]], rel=1e-6)
