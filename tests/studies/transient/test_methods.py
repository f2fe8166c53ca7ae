"""The two ways through time, against dense algebra, closed forms and each other."""

import numpy as np
import pytest
from scipy.integrate import quad
from scipy.linalg import expm

import pfem
from pfem.base import tuning
from pfem.base.expressions import Expression, Scope
from pfem.base.expressions.signals import Signals
from pfem.errors import InputError, NoSolution
from pfem.fem import operator
from pfem.solvers import linear
from pfem.studies.transient.modal import phi
from pfem.studies.transient.stages import EMBEDDED, GAMMA, SHARES, TABLEAU, WEIGHTS

BARE = {"mesh_error": False}


def rod(time, quantities, cells=8, degree=2, **tables):
    equation = {"conductivity": 1, "capacity": 1} | tables.pop("equation", {})
    mesh = {"box": [[0, 1]], "cells": cells, "degree": degree}
    return {"mesh": mesh, "equation": equation, "time": time, "quantities": quantities, **tables}


def assert_covers(quantity, right, widest):
    assert abs(quantity.mean - right) <= 1.96 * quantity.std <= widest


def test_the_tableau_is_of_order_four_and_damps_stiff_modes():
    A = np.diag([0, *[GAMMA] * 5])
    for number, row in enumerate(TABLEAU, 1):
        A[number, :number] = row
    c = SHARES
    trees = np.array([c**0, c, c**2, A @ c, c**3, c * (A @ c), A @ c**2, A @ A @ c])
    right = 1 / np.array([1, 2, 3, 6, 4, 8, 12, 24])
    assert A.sum(axis=1) == pytest.approx(c) and trees @ WEIGHTS == pytest.approx(right)
    assert trees[:4] @ EMBEDDED == pytest.approx(right[:4])
    assert abs(np.linalg.solve(np.eye(6) + 1e8 * A, np.ones(6))[-1]) < 1e-6


@pytest.mark.parametrize("decay", [0, 1e-9, 0.5, 1.999, 2.001, 7, 300])
def test_the_integrals_of_a_mode(decay):
    right = [quad(lambda s, k=k: np.exp(-decay * (1 - s)) * s**k, 0, 1, epsabs=0)[0] for k in range(6)]
    assert np.ravel(phi(np.array([float(decay)]), 6)) == pytest.approx(right, rel=1e-11)


@pytest.mark.parametrize(
    ("text", "count"),
    [("x * t + sin(t)", 2), ("where(x < 1 and t > 2, 3, 0)", 1), ("x / (1 + t)", 1), ("sin(x - t)", None)],
)
def test_data_split_into_shapes_and_functions_of_time(text, count):
    factors = Signals(Scope({}, 1), [Expression(text)], "t", np.zeros((1, 1))).factors
    assert (factors and len(factors)) == count


@pytest.mark.parametrize(("conductivity", "method"), [("1", "modes"), ("1 + 0 * t", "steps")])
def test_the_time_error_is_that_from_the_exponential_of_the_matrices(conductivity, method):
    n, ends = 40, {"xmin": {"value": 1}, "xmax": {"value": 0}}
    case = rod({"end": 0.02, "initial": 0}, {"u": {"point": [0.2]}}, n, 1, boundaries=ends, accuracy=BARE)
    case["equation"]["conductivity"], case["time"]["outputs"] = conductivity, [0.0137, 0.02]
    case["time"]["fields"] = 1
    solution, beside = pfem.solve(case), np.eye(n - 1, k=1) + np.eye(n - 1, k=-1)
    K, M = n * (2 * np.eye(n - 1) - beside), (4 * np.eye(n - 1) + beside) / (6 * n)
    steady, first = 1 - np.arange(1, n) / n, np.linalg.solve(M, -np.eye(n - 1)[0] / (6 * n))
    right = [(steady + expm(-t * np.linalg.solve(M, K)) @ (first - steady))[7] for t in (0.0137, 0.02)]
    assert solution.summary["time"]["method"] == method
    assert_covers(solution.quantities["u"], right[1], 1e-4)
    assert (np.abs(solution.history.means["u"] - right) <= 1.96 * solution.history.stds["u"]).all()


JOINED = {
    "mesh": {"box": [[0, 1], [0, 1]], "cells": 4, "degree": 1},
    "equation": {"capacity": "1 + x", "reaction": 0.5},
    "regions": {"a": {"where": "x < 0.5", "power": "t"}, "b": {"where": "x > 0.5"}},
    "interfaces": {"joint": {"between": ["a", "b"], "resistance": 0.2, "source": "sin(3 * t)"}},
    "sources": {"well": {"point": [0.75, 0.5], "rate": "where(t < 0.2, 1, 0)"}},
    "boundaries": {
        "xmin": {"value": "where(t < 0.6, 0, 1) + t"},
        "xmax": {"floating": True, "inflow": "cos(t)"},
    },
    "quantities": {
        "across": {"flow": "joint"},
        "entered": {"inflow": "xmin", "over_time": "integral"},
        "far": {"average": "xmax", "over_time": "max"},
        "square": {"integral": "b", "of": "u^2 * t", "time": 0.4},
        "slope": {"point": [0.3, 0.4], "of": "qx", "time": 0.8},
    },
    "accuracy": BARE,
}


@pytest.mark.parametrize("time", [{"end": 1, "initial": "x"}, {"end": 1, "initial": "steady"}, {"period": 1}], ids=str)
@pytest.mark.slow
def test_both_methods_agree_on_every_kind_of_datum(time):
    case = JOINED | {"time": time | {"outputs": 2}}
    modes, steps = (pfem.solve(pfem.load_case(case, {"equation.conductivity": k})) for k in ("2", "2 + 0 * t"))
    for name, quantity in modes.quantities.items():
        other = steps.quantities[name]
        assert abs(quantity.mean - other.mean) <= 1.96 * np.hypot(quantity.std, other.std) < 0.01 * abs(other.mean)
    for solution in modes, steps:
        balance = solution.summary["balance"]
        assert abs(balance["imbalance"]) < 1e-5 * abs(balance["storage"])


@pytest.mark.parametrize("conductivity", ["1", "1 + 0 * u"])
@pytest.mark.parametrize(
    ("source", "heat"),
    [
        ("where(37.3 < t < 37.30001, 1e5, 0)", 1),
        ("1e4 * exp(-((t - 61.7) * 1e4)^2)", np.pi**0.5),
        ("1 + 1e4 * exp(-((t - 61.7) * 1e4)^2 - 0 * x)", 100 + np.pi**0.5),
    ],
)
def test_no_pulse_is_stepped_over(source, heat, conductivity):
    equation = {"source": source, "conductivity": conductivity}
    case = rod({"end": 100, "initial": 0, "outputs": 2}, {"u": {"average": "all"}}, 2, 1, equation=equation)
    assert_covers(pfem.solve(case | {"accuracy": BARE}).quantities["u"], heat, 2e-3 * heat)


@pytest.mark.parametrize("conductivity", ["1", "1 + 0 * t"])
def test_an_expression_of_u_and_t_is_integrated_over_time(conductivity):
    quantities = {"q": {"integral": "all", "of": "u^2 * t", "over_time": "integral"}}
    equation = {"conductivity": conductivity, "source": lambda t: 2 * t}
    case = rod({"end": 1, "initial": 0, "outputs": 1}, quantities, 1, 1, equation=equation, accuracy=BARE)
    assert_covers(pfem.solve(case).quantities["q"], 1 / 6, 1e-5)


def test_a_large_reference_finds_the_same_error_by_loose_solves(monkeypatch):
    case = {
        "mesh": {"box": [[0, 1]] * 3, "cells": 6, "degree": 1},
        "equation": {"conductivity": 1, "capacity": 1, "source": "x * y"},
        "boundaries": {"xmin": {"value": 0}},
        "time": {"end": 1, "initial": 0, "outputs": [0.03, 1]},
        "quantities": {"u": {"point": [1, 1, 1], "time": 0.03}, "flow": {"inflow": "xmin"}},
    }
    exact = pfem.solve(case).quantities
    monkeypatch.setitem(linear._FACTORED, 3, 10)
    monkeypatch.setitem(tuning.ASSEMBLED_REFERENCE_NODES, 3, 100)
    for name, loose in pfem.solve(case).quantities.items():
        assert loose.mean == pytest.approx(exact[name].mean, rel=1e-4)
        assert loose.std == pytest.approx(exact[name].std, rel=0.25)


def test_large_steps_find_by_loose_solves_what_a_factor_does(monkeypatch):
    case = {
        "mesh": {"box": [[0, 1], [0, 1]], "cells": 12, "degree": 2},
        "equation": {"conductivity": "1 + u", "capacity": 1, "source": "5 * x * y"},
        "regions": {"heavy": {"where": "x > 0.5", "capacity": 3}},
        "boundaries": {"xmin": {"value": 0}},
        "time": {"end": 1, "initial": 0, "outputs": 1},
        "quantities": {"u": {"point": [1, 1]}, "flow": {"inflow": "xmin"}},
        "accuracy": BARE,
    }
    exact = pfem.solve(case).quantities
    monkeypatch.setitem(linear._FACTORED, 2, 2)
    monkeypatch.setattr(operator, "_THREADED_POINTS", 0)
    for name, loose in pfem.solve(case).quantities.items():
        assert abs(loose.mean - exact[name].mean) < loose.std < 2 * exact[name].std


@pytest.mark.parametrize("value", ["exp(t) * exp(x)", "exp(t + x)"], ids=["a product", "one function"])
def test_steps_follow_a_fixed_value_that_changes_in_space_and_time(value):
    walls = {"rest": {"value": value}}
    case = rod({"end": 1, "initial": "exp(x)", "outputs": 1}, {"u": {"point": [0.4]}}, boundaries=walls)
    case["equation"]["conductivity"] = "1 + 0 * t"
    assert_covers(pfem.solve(case).quantities["u"], np.exp(1.4), 1e-3)


def test_a_capacity_that_is_a_product_of_u_and_the_place():
    """u = t everywhere, so the source is the capacity."""
    equation = {"capacity": "(1 + x) * exp(u) + x^2", "source": "(1 + x) * exp(t) + x^2"}
    case = rod({"end": 1, "initial": 0, "outputs": 1}, {"u": {"point": [0.4]}}, 2, equation=equation, accuracy=BARE)
    assert_covers(pfem.solve(case).quantities["u"], 1, 1e-4)


@pytest.mark.parametrize("band", [1, 1e-3])
@pytest.mark.slow
def test_latent_heat_is_conserved_through_a_whole_change_of_phase(band):
    equation = {"capacity": f"1 + where(0 < u < {band}, 10 / {band}, 0)"}
    walls = {"xmin": {"influx": "where(t < 1, 14, 0)"}}
    case = rod({"end": 30, "initial": -1, "outputs": 1}, {"u": {"point": [1]}}, equation=equation, boundaries=walls)
    assert pfem.solve(case | {"accuracy": BARE}).quantities["u"].mean == pytest.approx(3, rel=1e-6)


@pytest.mark.slow
def test_a_block_freezes_though_its_conductivity_jumps_at_the_front():
    """A Gauss point that conducts better once it is frozen would thaw again at once, and the step have no solution."""
    case = {
        "mesh": {"box": [[0, 0.05], [0, 0.04]], "cells": [5, 4], "degree": 2},
        "equation": {"conductivity": "where(u < -1, 1.6, 0.5)", "capacity": "2e6 + where(-3 < u < -1, 1.2e8, 0)"},
        "boundaries": {"cold": {"where": "x == 0.05 or y == 0.04", "h": 40, "ambient": -30}},
        "time": {"end": 1e5, "initial": 10, "outputs": 1},
        "quantities": {"heat": {"inflow": "cold", "over_time": "integral"}},
        "accuracy": BARE,
    }
    solution = pfem.solve(case)
    assert solution.quantities["heat"].mean == pytest.approx(-0.002 * (2e6 * 40 + 2.4e8), rel=1e-5)
    assert solution.summary["solver"]["iterations"] < 5000


def test_a_thin_plate_cools_by_radiation():
    equation = {"conductivity": 1e7, "absolute_zero": 0, "stefan_boltzmann": 1}
    walls = {"xmin": {"emissivity": 0.5, "ambient": 0}}
    quantities = {"u": {"average": "all", "tolerance": 1e-5}}
    case = rod({"end": 4, "initial": 2, "outputs": 1}, quantities, 2, equation=equation, boundaries=walls)
    found = pfem.solve(case).quantities["u"]
    assert abs(found.mean - (1 / 8 + 1.5 * 4) ** (-1 / 3)) < 1.96 * found.std + 1e-7 < 1.1e-5


@pytest.mark.slow
def test_a_front_moves_into_ground_that_does_not_conduct():
    """u = t - x behind the front solves du/dt = (u u')'."""
    walls = {"xmin": {"value": "t"}}
    case = rod({"end": 0.6, "initial": 0, "outputs": 1}, {"u": {"point": [0.3]}}, 16, boundaries=walls)
    case["equation"]["conductivity"] = "u"
    assert_covers(pfem.solve(case).quantities["u"], 0.3, 0.01)


@pytest.mark.slow
def test_a_runaway_gives_no_number_but_its_time():
    case = rod({"end": 2, "initial": 1}, {"u": {"point": [0]}}, 1, 1, equation={"source": "u^2"})
    with pytest.raises(NoSolution, match=r"past t = (0\.999|1[,.]).*runs away"):
        pfem.solve(case)


def test_a_solution_that_reaches_an_invalid_coefficient_is_refused():
    case = rod({"end": 2, "initial": 0}, {}, 2, 1, equation={"source": 1, "conductivity": "1.5 - u"})
    with pytest.raises(InputError, match=r"equation.conductivity: is -.* at u = 1\.[5-9]"):
        pfem.solve(case)
