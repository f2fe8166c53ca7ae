"""Quantities of gradients and weights, matrices and derivatives."""

import csv

import bars
import numpy as np
import pytest
from scipy.special import ellipk, ellipkm1

import pfem
from pfem.io.output.terminal import result_lines

L_SHAPE = {
    "mesh": {
        "size": 0.5,
        "blocks": [{"region": "a", "box": [[-1, 1], [0, 1]]}, {"region": "a", "box": [[-1, 0], [-1, 0]]}],
    },
    "equation": {"conductivity": 1, "source": 1},
    "boundaries": {"inner": {"where": "x >= 0 and y <= 0 and x * y == 0", "value": 0}, "rest": {"value": 0}},
}
WAVE = {
    "parameters": {"k": 2, "top": 3},
    "mesh": {"box": [[0, 1], [0, 1]], "cells": 6, "degree": 2},
    "equation": {"conductivity": "k"},
    "boundaries": {"rest": {"value": "top * sin(pi * x) * exp(-pi * y)"}},
}


def assert_covers(quantity, truth, widest=0.05):
    bars.assert_covers(quantity, truth, widest)


@pytest.mark.parametrize(
    ("quantity", "truth"),
    [
        ({"point": [0.3, 0.2], "of": "gradient"}, 3 * np.pi * np.exp(-0.2 * np.pi)),
        ({"max": "all", "of": "flux", "tolerance": "0.5%"}, 6 * np.pi),
        ({"integral": "ymin", "of": "qx * nx + qy * ny", "tolerance": "1%"}, -12),
        ({"integral": ["xmin", "xmax"], "of": "ux * nx", "tolerance": "1%"}, 6 * (np.exp(-np.pi) - 1)),
        ({"average": "ymin", "of": "u^2"}, 4.5),
        (
            {"integral": "ymin", "of": "u * (0.4 < x < 0.401)"},
            3 * (np.cos(0.4 * np.pi) - np.cos(0.401 * np.pi)) / np.pi,
        ),
        ({"integral": "all", "of": "u * exp(-1e6 * ((x - 0.41)^2 + (y - 0.3)^2))", "tolerance": "2%"}, None),
        ({"energy": "all"}, 4.5 * np.pi * (1 - np.exp(-2 * np.pi))),
    ],
)
def test_quantities_of_a_harmonic_wave(quantity, truth):
    truth = truth or 3e-6 * np.pi * np.sin(0.41 * np.pi) * np.exp(-0.3 * np.pi)
    assert_covers(pfem.solve(WAVE | {"quantities": {"q": quantity}}).quantities["q"], truth)


def test_an_extreme_has_its_place():
    solution = pfem.solve(WAVE | {"quantities": {"top": {"max": ["xmin", "ymin"], "of": "u * (1 + x)"}}})
    x = np.linspace(0, 1, 10001)
    assert solution.summary["quantities"]["top"]["location"] == pytest.approx(
        [x[(np.sin(np.pi * x) * (1 + x)).argmax()], 0], abs=0.02
    )
    assert any("top lies at (0.5" in line for line in result_lines(solution.summary))


def test_what_a_singular_corner_makes_infinite():
    infinite = {
        "peak": {"max": "all", "of": "gradient"},
        "tip": {"point": [0, 0], "of": "flux"},
        "cubed": {"integral": "inner", "of": "gradient^3"},
    }
    finite = {
        "least": {"min": "all", "of": "gradient + 1"},
        "beside": {"point": [-0.05, 0.05], "of": "gradient"},
        "squared": {"integral": "inner", "of": "gradient^2"},
        "along": {"max": "inner", "of": "ux * ny - uy * nx"},
        "stored": {"energy": "all"},
    }
    found = pfem.solve(L_SHAPE | {"quantities": infinite | finite}).quantities
    assert [name for name, quantity in found.items() if quantity.status == "diverges"] == list(infinite)
    assert "(0, 0)" in found["peak"].cause and "r^-0.33" in found["peak"].cause
    assert_covers(found["stored"], 0.2140758036140825 / 2, 1)
    plain = L_SHAPE | {"equation": {"conductivity": 1}, "boundaries": {"rest": {"value": "2 * x"}}}
    assert_covers(pfem.solve(plain | {"quantities": {"peak": infinite["peak"]}}).quantities["peak"], 2, 1e-5)


@pytest.mark.parametrize(
    ("walls", "place"),
    [
        ({"heater": {"where": "y == 0 and x < 0.4", "influx": 1}, "ymax": {"value": 0}}, "(0.4, 0)"),
        ({"xmin": {"value": 1}, "ymin": {"h": 5, "ambient": 0}}, "(0, 0)"),
        ({"xmin": {"value": 0}, "ymin": {"influx": "x"}}, None),
        ({"xmin": {"value": "sin(y)"}, "ymin": {"influx": -2}, "ymax": {"influx": "2 * cos(1)"}}, None),
        ({"xmin": {"h": 5, "ambient": 1}, "ymin": {"h": 5, "ambient": 0}}, None),
    ],
)
def test_conditions_that_conflict_make_a_logarithm(walls, place):
    peak = pfem.solve(WAVE | {"boundaries": walls, "quantities": {"peak": {"max": "all", "of": "flux"}}}).quantities[
        "peak"
    ]
    assert peak.status == "estimate" if place is None else place in peak.cause and "log r" in peak.cause


def test_a_parameter_keeps_its_name():
    case = WAVE | {
        "parameters": {"k": 2, "top": 3, "flux": 7},
        "quantities": {"q": {"point": [0.5, 0], "of": "flux * u"}},
    }
    assert pfem.solve(case).quantities["q"].mean == pytest.approx(21)


def test_coupled_strips_against_cohns_formula(tmp_path):
    blocks = [{"region": "board", "box": [[-7, 7], [-0.5, 0.5]]}]
    blocks += [{"boundary": "a", "box": [[-0.75, -0.15], [0, 0]]}, {"boundary": "b", "box": [[0.15, 0.75], [0, 0]]}]
    case = {
        "mesh": {"size": 0.5, "blocks": blocks},
        "equation": {"conductivity": 1, "source": 4},
        "boundaries": {"rest": {"value": 3}, "a": {"value": 1}, "b": {"value": 2}},
        "matrices": {"C": {"terminals": ["a", "b"], "tolerance": "0.2%", "unit": "F/m"}},
        "quantities": {"even": {"formula": "C_a_a + C_b_a"}},
    }
    solution = pfem.solve(case)
    moduli = np.tanh(0.3 * np.pi) * np.tanh(0.45 * np.pi) ** np.array([1, -1])
    even, odd = 4 * ellipk(moduli**2) / ellipkm1(moduli**2)
    for name, truth in {"C_a_a": (even + odd) / 2, "C_a_b": (even - odd) / 2, "C_b_a": (even - odd) / 2}.items():
        assert_covers(solution.quantities[name], truth, 0.002)
    assert_covers(solution.quantities["even"], even)
    solution.write(tmp_path)
    with open(tmp_path / "matrices" / "C.csv", newline="", encoding="utf-8-sig") as table:
        assert [float(row["b.mean"]) for row in csv.DictReader(table)] == [
            solution.quantities[f"C_{one}_b"].mean for one in "ab"
        ]
    assert any("C ± 95% (F/m)" in line for line in result_lines(solution.summary))


def test_each_column_is_the_solve_for_its_unit_datum():
    def case(first, second, third):
        walls = {"xmin": {"value": first}, "ymin": {"h": 3, "ambient": second}, "xmax": {"h": 0.5, "ambient": third}}
        quantities = {name: {"inflow": name} for name in walls}
        equation = {"conductivity": "1 + x * y", "reaction": 1}
        return {"mesh": WAVE["mesh"], "equation": equation, "boundaries": walls, "quantities": quantities}

    names = ["xmin", "ymin", "xmax"]
    found = pfem.solve(case(4, 5, 6) | {"matrices": {"G": {"terminals": names}}}).quantities
    for column, data in zip(names, np.eye(3), strict=True):
        for row, flow in pfem.solve(case(*data)).quantities.items():
            assert found[f"G_{row}_{column}"].mean == pytest.approx(flow.mean, rel=1e-6)
            assert 0.5 < found[f"G_{row}_{column}"].std / flow.std < 2


def test_terminals_that_touch_have_no_finite_entry():
    walls = {name: {"value": 0} for name in ("xmin", "ymin", "xmax")}
    found = pfem.solve(WAVE | {"boundaries": walls, "matrices": {"G": {"terminals": ["xmin", "xmax"]}}}).quantities
    assert found["G_xmin_xmin"].status == "diverges"
    assert_covers(
        found["G_xmin_xmax"], -sum(4 / ((n - 0.5) * np.pi * np.sinh((n - 0.5) * np.pi)) for n in range(1, 20))
    )


def test_derivatives_by_every_kind_of_datum():
    def answers(k, h, f, R, w):
        skin = f * 2 / h + w
        return {"skin": skin, "end": skin + 2 * f / k + f * R, "ratio": (skin + 2 * f / k + f * R) / skin * k}

    values = {"k": 2.0, "h": 5.0, "f": 3.0, "R": 0.1, "w": 0.0}
    case = {
        "parameters": values | {"twice": "2 * k"},
        "mesh": {"box": [[0, 2]], "cells": 4, "degree": 2},
        "equation": {"conductivity": "twice / 2", "source": "f"},
        "interfaces": {"joint": {"where": "x == 1", "resistance": "R"}},
        "boundaries": {"xmin": {"h": "h", "ambient": "w"}},
        "quantities": {
            "skin": {"average": "xmin"},
            "end": {"max": "all"},
            "ratio": {"formula": "end / skin * twice / 2"},
        },
    }
    for quantity in case["quantities"].values():
        quantity["sensitivity"] = list(values)
    solution = pfem.solve(case)
    for parameter, value in values.items():
        for name, stepped in answers(**values | {parameter: value + 1e-30j}).items():
            found = solution.quantities[name].sensitivity[parameter]
            assert found.mean == pytest.approx(1e30 * stepped.imag, rel=1e-5, abs=1e-6) and found.std < 1e-3
            assert solution.summary["quantities"][name]["sensitivity"][parameter]["mean"] == found.mean


def test_a_tolerance_on_a_derivative():
    flow = {"inflow": "xmin", "sensitivity": "c", "sensitivity_tolerance": "0.001%"}
    case = WAVE | {"parameters": {"c": 100}, "equation": {"conductivity": 1, "reaction": "c"}}
    found = pfem.solve(case | {"boundaries": {"xmin": {"value": 1}}, "quantities": {"q": flow}}).quantities["q"]
    assert_covers(found.sensitivity["c"], np.tanh(10) / 20 + 0.5 / np.cosh(10) ** 2, 1e-5)


def test_many_points_share_their_refinement():
    places = np.random.default_rng(0).uniform(0.05, 0.95, (30, 2))
    found = pfem.solve(
        WAVE | {"quantities": {f"p{i}": {"point": place, "tolerance": 1e-4} for i, place in enumerate(places)}}
    )
    errors = [quantity.mean for quantity in found.quantities.values()] - 3 * np.sin(np.pi * places[:, 0]) * np.exp(
        -np.pi * places[:, 1]
    )
    bars = np.array([1.96 * quantity.std for quantity in found.quantities.values()])
    assert (np.abs(errors) <= bars).all() and bars.max() <= 1e-4


@pytest.mark.parametrize(
    ("tables", "words"),
    [
        ({"quantities": {"q": {"average": "all", "of": "nx"}}}, "only a boundary has a normal"),
        ({"quantities": {"q": {"average": "all", "of": "grad"}}}, "gradient"),
        ({"quantities": {"q": {"inflow": "all", "of": "ux"}}}, "goes only with"),
        ({"quantities": {"q": {"min": ["all", "xmin"]}}}, "both regions and boundaries"),
        ({"quantities": {"q": {"max": "all", "sensitivity": "kk"}}}, "not in \\[parameters\\]"),
        (
            {"quantities": {"q": {"max": "all", "sensitivity": "k"}}, "mesh": {"box": [[0, 1]], "cells": "k"}},
            "the cells",
        ),
        ({"matrices": {"C": {"terminals": ["xmin"]}}}, "no `value` or `ambient`"),
        ({"matrices": {"C": {"terminals": ["rest", "rest"]}}}, "twice"),
    ],
)
def test_refusals(tables, words):
    with pytest.raises(pfem.InputError, match=words):
        pfem.solve(WAVE | tables)
