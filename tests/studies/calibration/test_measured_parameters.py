"""The parameters' posterior, against brute force on closed forms."""

import numpy as np
import pytest
from experiments import block, lognormal, measured, noisy, normal, parabola, rod, scatter, sine, uniform

from pfem import InputError
from pfem.io.output.terminal import result_lines

POINTS = scatter(12, 1)
SHAPE = parabola(POINTS)


def prior(solution, name):
    return solution.case.uncertain[name].frozen()


def assert_matches(found, values, weights):
    """`found` has a mean, a std and an interval. The truth is these weighted values."""
    weights, order = weights / weights.sum(), np.argsort(values)
    mean = weights @ values
    std = np.sqrt(weights @ (values - mean) ** 2)
    assert found["mean"] == pytest.approx(mean, abs=0.06 * std)
    assert found["std"] == pytest.approx(std, rel=0.05)
    interval = np.interp([0.025, 0.975], weights[order].cumsum(), values[order])
    assert found["interval"] == pytest.approx(interval, abs=0.2 * std)


def on_grid(solution, name, grid, amplitudes, readings, noise):
    logs = (
        prior(solution, name).logpdf(grid) - (((amplitudes[:, None] * SHAPE - readings) / noise) ** 2).sum(axis=1) / 2
    )
    return np.exp(logs - logs.max())


@pytest.mark.parametrize(
    ("given", "noise", "low", "high"),
    [
        pytest.param(lognormal(2, 1), 0.5, 0.3, 20, id="vague"),
        pytest.param(lognormal(2, 1), 1e-7, 2.5 - 3e-6, 2.5 + 3e-6, id="sharp"),
        pytest.param(uniform(1, 2.48), 0.01, 2.3, 2.48, id="cut off"),
        pytest.param(lognormal(0.3, 0.05), 0.001, 2.4, 2.6, id="far out"),
    ],
)
def test_one_parameter_and_what_follows_from_it(tmp_path, given, noise, low, high):
    readings, k = noisy(4 * SHAPE, noise), np.linspace(low, high, 20_001)
    quantities = {"top": {"max": "all"}, "total": {"integral": "all"}, "odd": {"formula": "total**2 * k"}}
    solution = measured(tmp_path, rod({"k": given}), POINTS, readings, noise, quantities=quantities)
    weights = on_grid(solution, "k", k, 10 / k, readings, noise)
    assert_matches(solution.summary["parameters"]["k"], k, weights)
    for name, values in {"top": 1.25 / k, "total": 10 / 12 / k, "odd": (10 / 12) ** 2 / k}.items():
        assert_matches(solution.summary["quantities"][name], values, weights)
    field, middle = solution.field, [[0.5]]
    at_middle = {"mean": field.mean(middle), "std": field.std(middle), "interval": np.ravel(field.interval(middle))}
    assert_matches(at_middle, 1.25 / k, weights)


def test_two_modes(tmp_path):
    readings, a = noisy(4 * SHAPE, 0.01), np.linspace(-1.1, 1.1, 40_001)
    solution = measured(tmp_path, rod({"a": normal(0.3, 1)}, 1, "4 * a**2"), POINTS, readings, 0.01)
    assert_matches(solution.summary["parameters"]["a"], a, on_grid(solution, "a", a, 4 * a**2, readings, 0.01))


def test_a_thin_curved_ridge_stays_wide_and_is_named(tmp_path):
    parameters = {"a": uniform(0.5, 2), "b": lognormal(1, 0.5), "idle": uniform(0, 1)}
    quantities = {"ratio": {"formula": "a / b"}}
    solution = measured(tmp_path, rod(parameters, "a + b"), POINTS, 4 * SHAPE, 1e-4, quantities=quantities)
    a, found = np.linspace(0.5, 2, 5001), solution.summary["parameters"]
    weights = prior(solution, "b").pdf(2.5 - a)
    assert_matches(found["a"], a, weights)
    assert_matches(found["b"], 2.5 - a, weights)
    assert_matches(solution.summary["quantities"]["ratio"], a / (2.5 - a), weights)
    assert_matches(found["idle"], np.linspace(0, 1, 1001), np.ones(1001))
    assert found["a"]["correlations"] == pytest.approx({"b": -1, "idle": 0}, abs=0.05)
    assert solution.field.std([[0.5]]) == pytest.approx(1e-4 * 0.125 / np.linalg.norm(SHAPE), rel=0.1)
    text = "\n".join(result_lines(solution.summary))
    assert "cannot tell a and b apart" in text and "say little about idle" in text


def test_flows_follow_the_parameters_where_the_field_does_not(tmp_path):
    case = rod({"k": lognormal(2, 1), "f": lognormal(10, 4)}, source="f")
    solution = measured(tmp_path, case, POINTS, 4 * SHAPE, 1e-3, quantities={"left": {"inflow": "xmin"}})
    f = np.linspace(1, 50, 20_001)
    weights = prior(solution, "f").pdf(f) * prior(solution, "k").pdf(f / 4) * f
    assert_matches(solution.summary["quantities"]["left"], -f / 2, weights)
    mean = solution.summary["parameters"]["f"]["mean"]
    assert solution.summary["boundaries"]["xmin"]["inflow"] == pytest.approx(-mean / 2, rel=0.01)
    assert solution.field.flux[:, 0] == pytest.approx(mean * np.array([-3, -1, 1, 3]) / 8, rel=0.01)


@pytest.mark.parametrize(
    ("cells", "degree", "solver"),
    [(4, 1, {}), (6, 2, {"policy": "cg", "maxiter": 2}), (6, 2, {"policy": "coordinate", "maxiter": 1})],
)
def test_numerical_error_widens_the_answer_and_does_not_bias_it(tmp_path, cells, degree, solver):
    points, noise = scatter(100, 2), 1e-3
    case = block(2, cells, degree, lognormal(2, 1))
    solution = measured(tmp_path, case, points, noisy(sine(points), noise), noise, solver=solver)
    k = solution.summary["parameters"]["k"]
    assert abs(k["mean"] - 2.5) < 2.5 * k["std"]
    assert k["std"] > 1.5 * 2.5 * noise / np.linalg.norm(sine(points))
    assert any("widen the bar of k" in note for note in solution.summary["notes"])
    assert not any(sensor["disagrees"] for sensor in solution.summary["sensors"])


@pytest.mark.parametrize("discrepancy", [False, True])
def test_faulty_sensors_are_named_and_left_out(tmp_path, discrepancy):
    points = scatter(20, 1)
    readings, case = noisy(4 * parabola(points), 0.01), rod({"k": lognormal(2, 1)})
    sound = measured(tmp_path, case, points[2:], readings[2:], 0.01, discrepancy).summary["parameters"]["k"]
    readings[:2] = -999, readings[1] + 0.2
    summary = measured(tmp_path, case, points, readings, 0.01, discrepancy).summary
    assert [sensor["row"] for sensor in summary["sensors"] if sensor["disagrees"] and not sensor["used"]] == [2, 3]
    assert summary["parameters"]["k"]["mean"] == pytest.approx(sound["mean"], abs=0.1 * sound["std"])
    assert summary["parameters"]["k"]["std"] == pytest.approx(sound["std"], rel=0.15)
    assert "2 sensors disagree" in "\n".join(result_lines(summary))


def test_a_tolerance_is_met_where_the_readings_lead(tmp_path):
    case = block(1, 4, k=lognormal(50, 10)) | {"accuracy": {"tolerance": 1e-3}}
    solution = measured(tmp_path, case, POINTS, sine(POINTS), 1e-3)
    plain = measured(tmp_path, block(1, 4, k=50) | {"accuracy": {"tolerance": 1e-3}}, POINTS, sine(POINTS), 1e-3)
    assert solution.summary["unknowns"] > plain.summary["unknowns"] and not solution.summary["unmet"]
    assert any("edge of what the prior allows" in note for note in solution.summary["notes"])


@pytest.mark.parametrize(
    ("given", "noise", "message"),
    [(lognormal(2, 1), 1e-10, "times the noise away from the readings"), (normal(9, 0.01), 1e-4, "rules out")],
)
def test_readings_that_no_parameter_comes_near_are_refused(tmp_path, given, noise, message):
    with pytest.raises(InputError, match=message):
        measured(tmp_path, rod({"k": given}), POINTS, noisy(4 * SHAPE, 0.1), noise)
