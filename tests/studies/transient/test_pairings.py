"""Derivatives, matrices, policies and a discrepancy, in time and with nonlinear terms."""

import numpy as np
import pytest
from bars import assert_covers

import pfem
from pfem.base import tuning
from pfem.solvers import linear

ODD = np.pi * np.arange(1, 400, 2)


def solve(equation, time, cells=8, dim=1, **tables):
    mesh = {"box": [[0, 1]] * dim, "cells": cells, "degree": 2}
    return pfem.solve({"mesh": mesh, "equation": {"conductivity": 1, "capacity": 1} | equation, "time": time} | tables)


@pytest.mark.parametrize("way", ["modes", "large", "steps"])
def test_derivatives_of_a_decay(way, monkeypatch):
    if way == "large":
        monkeypatch.setitem(tuning.ASSEMBLED_REFERENCE_NODES, 2, 0)
        monkeypatch.setitem(linear._FACTORED, 2, 1)
    asked = {"point": [0.5, 0.5], "sensitivity": ["k"]}
    solution = solve(
        {"conductivity": "k + 0 * u" if way == "steps" else "k"},
        {"end": 0.1, "initial": "sin(pi * x) * sin(pi * y)", "outputs": [0.05, 0.1]},
        cells=6,
        dim=2,
        parameters={"k": 1},
        boundaries={"rest": {"value": 0}},
        quantities={"last": asked, "dose": asked | {"over_time": "integral"}},
    )
    rate, found, history = 2 * np.pi**2, solution.quantities, solution.history
    last = np.exp(-0.1 * rate)
    assert_covers(found["dlast/dk"], -0.1 * rate * last, 0.01)
    assert_covers(found["ddose/dk"], 0.1 * last - (1 - last) / rate, 0.01)
    assert abs(history.means["dlast/dk"][0] + 0.05 * rate * last**0.5) <= 1.96 * history.stds["dlast/dk"][0] < 0.01


@pytest.mark.parametrize("reaction", ["c", "c + 0 * u"])
@pytest.mark.slow
def test_derivatives_by_the_time_of_a_switch_and_by_a_reaction_of_zero(reaction):
    found = solve(
        {"source": "where(t < off, 3, 0)", "reaction": reaction},
        {"end": 2, "initial": 0, "outputs": [0.7, 2]},
        cells=1,
        parameters={"off": 0.7, "c": 0},
        quantities={"u": {"point": [0.5], "sensitivity": ["off", "c"]}},
    ).quantities
    assert_covers(found["du/doff"], 3, 1e-3)
    assert_covers(found["du/dc"], -1.5 * (2**2 - 1.3**2), 1e-2)


def test_derivatives_of_a_state_that_repeats():
    """u' + c u = cos t has the amplitude 1 / hypot(c, 1) and the lag atan(1 / c)."""
    asked = {kind: {"point": [0.5], "over_time": kind, "sensitivity": ["c"]} for kind in ("amplitude", "lag", "max")}
    equation = {"reaction": "c", "source": "cos(t)"}
    found = solve(equation, {"period": "2 * pi"}, cells=1, parameters={"c": 2}, quantities=asked).quantities
    for name, right in ("amplitude", -2 / 5**1.5), ("max", -2 / 5**1.5), ("lag", -1 / 5):
        assert_covers(found[f"d{name}/dc"], right, 1e-3)


@pytest.mark.parametrize("initial", [7, "steady"])
def test_a_matrix_of_terminals_is_the_response_to_a_step(initial):
    solution = solve(
        {},
        {"end": 0.1, "initial": initial, "outputs": [0.02, 0.1]},
        boundaries={"xmin": {"value": 7}, "xmax": {"value": 7}},
        matrices={"G": {"terminals": ["xmin", "xmax"], "tolerance": "0.1%"}},
    )
    n = np.arange(1, 50)
    decays = np.exp(-np.outer([0.02, 0.1], (n * np.pi) ** 2))
    assert_covers(solution.quantities["G_xmin_xmin"], 1 + 2 * decays[1].sum(), 1e-3)
    assert_covers(solution.quantities["G_xmax_xmin"], -1 - 2 * decays[1] @ (-1.0) ** n, 1e-2)
    early, std = solution.history.means["G_xmin_xmin"][0], solution.history.stds["G_xmin_xmin"][0]
    assert abs(early - 1 - 2 * decays[0].sum()) <= 1.96 * std < 0.1


def test_the_matrices_of_a_nonlinear_model_are_for_small_changes():
    """With k = 1 + u, the Kirchhoff variable u + u² / 2 is linear."""
    found = pfem.solve(
        {
            "mesh": {"box": [[0, 1]], "cells": 8, "degree": 2},
            "equation": {"conductivity": "1 + u"},
            "boundaries": {"xmin": {"value": 0}, "xmax": {"value": 2}},
            "matrices": {"G": {"terminals": ["xmin", "xmax"]}, "R": {"sources": ["all"]}},
        }
    ).quantities
    for name, right in {"xmin_xmin": 1, "xmin_xmax": -3, "xmax_xmin": -1, "xmax_xmax": 3}.items():
        assert_covers(found[f"G_{name}"], right, 1e-3)
    x = (np.arange(100_000) + 0.5) / 100_000
    assert_covers(found["R_all_all"], np.mean(x * (1 - x) / 2 / np.sqrt(1 + 8 * x)), 1e-2)


def cooling(solver, cells=32):
    tables = {"boundaries": {"rest": {"value": 0}}, "quantities": {"u": {"point": [0.5]}}, "solver": solver}
    return solve({}, {"end": 0.1, "initial": 1, "outputs": 1}, cells, **tables)


def test_a_policy_stops_each_solve_early_and_the_bar_knows():
    right = 4 * np.sum(np.sin(ODD / 2) / ODD * np.exp(-0.1 * ODD**2))
    plain, stopped = cooling({}), cooling({"policy": "cg", "maxiter": 4})
    assert plain.summary["solver"]["policy"] is None and stopped.summary["solver"]["policy"] == "cg"
    found = stopped.quantities["u"]
    assert found.parts["solver"] > 100 * plain.quantities["u"].std and stopped.summary["solver"]["status"] == "maxiter"
    assert 0.5 < abs(found.mean - right) / found.std < 1.96
    assert 0.5 < abs(found.mean - right) / stopped.field.std([[0.5]])[0] < 1.96


def test_the_conditioned_model_in_time_narrows_with_more_actions():
    options = {"error_model": "conditioned", "policy": "random"}
    few, many = (cooling(options | {"maxiter": n}, cells=2).quantities["u"].parts["solver"] for n in (1, 100))
    assert many < 1e-3 * few


def test_a_discrepancy_in_time_takes_up_a_lasting_bias(tmp_path):
    x, t = (one.ravel() for one in np.meshgrid([0.2, 0.4, 0.6, 0.8], [0.02, 0.05, 0.08]))

    def truth(x, t):
        return np.sin(np.pi * x) * np.exp(-(np.pi**2) * t) + 0.4 * x * (1 - x)

    (tmp_path / "log.csv").write_text("x,time,value\n" + "".join(map("{},{},{}\n".format, x, t, truth(x, t))))
    solution = solve(
        {"conductivity": "k"},
        {"end": 0.1, "initial": "sin(pi * x)", "outputs": [0.04, 0.1]},
        parameters={"k": {"distribution": "uniform", "low": 0.5, "high": 1.5}},
        boundaries={"rest": {"value": 0}},
        measurements={"file": tmp_path / "log.csv", "noise": 1e-3, "discrepancy": True},
        quantities={"u": {"point": [0.5]}, "dose": {"point": [0.5], "over_time": "integral"}, "q": {"inflow": "xmin"}},
    )
    assert solution.summary["parameters"]["k"]["mean"] == pytest.approx(1, abs=0.01)
    assert_covers(solution.quantities["u"], truth(0.5, 0.1), 0.05)
    assert_covers(solution.quantities["dose"], (1 - np.exp(-0.1 * np.pi**2)) / np.pi**2 + 0.01, 0.05)
    assert_covers(solution.quantities["q"], -np.pi * np.exp(-0.1 * np.pi**2) - 0.4, 0.4)
    early, history = solution.at(0.04).field, solution.history
    assert abs(early.mean([[0.5]])[0] - truth(0.5, 0.04)) <= 1.96 * early.std([[0.5]])[0] < 0.03
    assert abs(history.means["u"][0] - truth(0.5, 0.04)) <= 1.96 * history.stds["u"][0] < 0.03
    solution.write(tmp_path / "out")
    assert pfem.load(tmp_path / "out").at(0.04).field.mean([[0.4]]) == pytest.approx(early.mean([[0.4]]))


def test_a_flux_is_read_only_at_states_that_occur():
    """This conductivity is not valid near u = 0. In the end, the flux is minus its integral between the walls."""
    solution = solve(
        {"conductivity": [["u - 1000"]]},
        {"end": 20, "initial": "1001 + x"},
        boundaries={"xmin": {"value": 1001}, "xmax": {"value": 1002}},
        quantities={"q": {"point": [0.3], "of": "qx"}},
    )
    assert_covers(solution.quantities["q"], -1.5, 0.02)
