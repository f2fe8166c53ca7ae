"""Rare branches, narrow peaks, heavy tails and probabilities, against closed forms."""

import numpy as np
import pytest
from experiments import lognormal, measured, normal, uniform
from hard_inputs import CASES, N, U, each, rod, solve
from scipy import stats
from scipy.special import ndtr

import pfem
from pfem.field.quantity import wilson_interval
from pfem.io.output.terminal import result_lines


@pytest.mark.parametrize(
    "name",
    [
        "corner",
        "window",
        "slit",
        "product",
        "two data",
        "low peak",
        "ramp",
        "cap",
        "window in a formula",
        "peak in a formula",
    ],
)
def test_a_branch_or_a_peak_is_seen(name):
    solution, errors = solve(name, max_runs=128)
    assert errors.max() < 3 and not solution.summary["unmet"]


def test_a_method_that_cannot_follow_a_branch_says_so():
    solution, errors = solve("window, by quadrature", max_runs=20)
    assert errors.max() < 2 and "remove propagation.method" in solution.summary["unmet"][0]


def test_an_edge_that_seldom_reaches_the_body():
    """The source heats x < s, where s = a - 0.98, and so adds 1000 s² / 4 to T."""
    tables = rod({"a": U}, source="8 + 1000 * (x < a - 0.98)", max_runs=64)
    tables["mesh"]["cells"] = [400]
    found = pfem.solve(tables, jobs=1).quantities["T"]
    assert found.mean - 1 == pytest.approx(250 * 0.02**3 / 3, abs=3 * found.parts["propagation"], rel=0.02)
    assert found.parts["inputs"] == pytest.approx(250 * np.sqrt(0.02**5 / 5 - 0.02**6 / 9), rel=0.3)


def test_an_edge_inside_the_body_keeps_the_expansion():
    tables = rod({"a": uniform(0.3, 0.7)}, source="where(x < a, 8, 4)", max_runs=40)
    assert pfem.solve(tables, jobs=1).summary["propagation"]["method"] != "sampling"


def test_a_rare_condition_on_a_random_field_is_not_called_certain():
    field = normal(0, 1) | {"kernel": "gaussian", "length": 5}
    summary = pfem.solve(rod({"a": field}, source="where(a > 4.2, 8000, 8)", max_runs=16), jobs=1).summary
    assert "equation.source" in summary["unmet"][0]


@pytest.mark.parametrize("name", ["tail 6, by auto", "tail 6, by regression", "tail 6, by sampling", "exponential"])
def test_a_heavy_tail(name):
    solution, errors = solve(name, max_runs=256)
    sigma = 2 if name == "exponential" else np.log(37) ** 0.5
    lowest = CASES[name][1] * np.exp(-(sigma**2) / 2 - 1.96 * sigma)
    assert errors.max() < 2
    for low in solution.quantities["F"].interval[0], solution.field.interval([[0.5]])[0][0]:
        assert 0.3 * lowest < low < 1.3 * lowest


@pytest.mark.parametrize(("name", "runs"), [("rare", 1000), ("rare and skewed", 1000), ("rare, by sampling", 512)])
def test_a_probability_has_its_own_error(name, runs):
    solution, errors = solve(name, max_runs=runs)
    found, truth = solution.quantities["F"], CASES[name][1]
    assert errors[0] < 3 and found.std < 0.5 * truth and 0 < found.interval[0] < found.interval[1] < 3 * truth
    advice = next(line for line in result_lines(solution.summary) if "F is a probability" in line)
    assert "propagation." in advice


def test_a_probability_carries_the_mesh_error():
    """On two linear cells, T(1/4) is q / 16 where 3 q / 32 is right."""
    tables = rod({"q": normal(32, 8)}, "T > 2.5", source="q")
    tables["mesh"]["degree"], tables["quantities"]["T"] = 1, {"point": [0.25]}
    found = pfem.solve(tables, jobs=1).quantities["F"]
    assert found.interval[0] < ndtr(2 / 3) < found.interval[1] <= 1 and found.parts["mesh"] > 0.9 * found.std


def test_the_shares_of_a_probability():
    found = pfem.solve(rod(each("ab", U), "a > 0.5 and T > 1.5", value="b"), jobs=1).summary["quantities"]["F"]
    assert [*found["sobol"]["a"].values(), *found["sobol"]["b"].values()] == pytest.approx([1 / 3, 2 / 3] * 2, abs=0.03)


def test_a_probability_given_readings(tmp_path):
    solution = measured(tmp_path, rod({"a": N}, "T > 2", value="a"), np.array([[0.5]]), [1.0], 1.0)
    found = solution.quantities["F"]
    assert abs(found.mean - ndtr(-(2**0.5))) < 3 * found.std < 0.01


def test_a_condition_on_certain_inputs_stays_within_0_and_1():
    tables = rod({}, "T > 0.6")
    tables["mesh"]["degree"], tables["quantities"]["T"] = 1, {"point": [0.25]}
    found = pfem.solve(tables).quantities["F"]
    assert found.mean == 0 and found.interval == (0, 1)


def test_wilsons_interval():
    exact = stats.binomtest(3, 200).proportion_ci(method="wilson")
    assert wilson_interval(0.015, 1.96 * np.sqrt(0.015 * 0.985 / 200)) == pytest.approx(tuple(exact), rel=1e-4)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "formula", ["1 / (T - T)", "(T - T) / (T - T)", "1 / (a > 1)", "1 / (a - 1) > 0 and 1 / 0", "exp(1e4 * T)"]
)
@pytest.mark.parametrize("study", ["certain", "auto", "sampling", "measured"])
def test_a_formula_that_divides_by_zero(tmp_path, formula, study):
    plan = {"max_runs": 16, "method": "sampling" if study == "sampling" else "auto"}
    tables = rod({"a": 1 if study == "certain" else lognormal(1, 0.1)}, formula, source="8 * a", **plan)
    if study == "measured":
        solution = measured(tmp_path, tables, np.array([[0.5]]), [1.0], 0.1)
    else:
        solution = pfem.solve(tables, jobs=1)
    assert solution.quantities["T"].mean == pytest.approx(1, rel=0.05) and result_lines(solution.summary)
    assert solution.quantities["F"].status == ("estimate" if "and" in formula else "diverges")


def test_a_branch_beside_a_random_field():
    inputs = {"a": U, "f": normal(8, 1) | {"kernel": "gaussian", "length": 1}}
    found = pfem.solve(rod(inputs, source="f", value="999 * (0.41 < a < 0.42)", max_runs=32), jobs=1).quantities["T"]
    assert found.mean == pytest.approx(10.99, abs=3 * found.parts["propagation"]) and found.parts["propagation"] < 1
