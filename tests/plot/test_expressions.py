"""Views and lines of expressions, against exact solutions and exact distributions."""

import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy import stats

import pfem
from pfem import plot
from pfem.plot.sheets import Sheets
from pfem.studies.profiles import profile

SQUARE = {"box": [[0, 1], [0, 1]], "cells": 6}
ROD = {"box": [[0, 1]], "cells": 8}
FALLING = {"xmin": {"value": 1}, "xmax": {"value": 0}}
SLANT = {"from": [0.03, 0.11], "to": [0.98, 0.83], "points": 150}
ALONG = {"from": [0.01], "to": [0.99], "points": 40}


def lines_of(case, line, *expressions):
    solution = pfem.solve(case | {"lines": {of: line | {"of": of} for of in expressions}}, jobs=1)
    return solution, [columns_of(solution, of) for of in expressions]


def columns_of(solution, name):
    return profile(solution.result, solution.case.lines[name])


def assert_true_bar(columns, exact):
    error = exact - columns["mean"]
    assert np.mean((columns["low"] <= exact) & (exact <= columns["high"])) >= 0.93
    assert np.mean(np.abs(error) <= 1.96 * columns["std"]) >= 0.93
    assert np.linalg.norm(columns["std"]) < 2.5 * np.linalg.norm(error)


@pytest.mark.parametrize("degree", [1, 2])
def test_the_bar_covers_the_mesh_error_of_values_gradients_and_fluxes(degree):
    case = {
        "mesh": SQUARE | {"degree": degree},
        "equation": {"conductivity": ["4 * exp(x)", "exp(x)"], "source": "-4 * exp(2 * x) * cos(2 * y)"},
        "boundaries": {"rest": {"value": "exp(x) * cos(2 * y)"}},
    }
    _, found = lines_of(case, SLANT, "9.81 * (u - y)", "qx", "flux", "u * (ux - uy)")
    x, y = found[0]["x"], found[0]["y"]
    u, uy = np.exp(x) * np.cos(2 * y), -2 * np.exp(x) * np.sin(2 * y)
    exact = 9.81 * (u - y), -4 * np.exp(x) * u, np.exp(x) * np.hypot(4 * u, uy), u * (u - uy)
    for columns, values in zip(found, exact, strict=True):
        assert_true_bar(columns, values)


def test_the_flux_follows_a_conductivity_that_depends_on_u():
    case = {"mesh": ROD | {"degree": 1}, "equation": {"conductivity": "exp(2 * u)"}, "boundaries": FALLING}
    assert_true_bar(lines_of(case, ALONG, "qx")[1][0], (np.e**2 - 1) / 2)


def test_in_time_it_holds_at_the_end_and_also_after_loading(tmp_path):
    case = {
        "mesh": ROD | {"degree": 1},
        "equation": {"conductivity": "1 + t", "capacity": 10},
        "boundaries": {"rest": {"value": 0}},
        "time": {"end": 1, "initial": "sin(pi * x)", "outputs": 2},
    }
    solution, (columns,) = lines_of(case, ALONG, "t * qx")
    assert_true_bar(columns, -2 * np.pi * np.cos(np.pi * columns["x"]) * np.exp(-0.15 * np.pi**2))
    solution.write(tmp_path)
    for name, values in columns_of(pfem.load(tmp_path), "t * qx").items():
        assert values == pytest.approx(columns[name], rel=1e-2)


def sloping(distribution):
    return {
        "parameters": {"H": {"distribution": distribution, "mean": 2, "std": 1}},
        "mesh": SQUARE,
        "equation": {"conductivity": 3},
        "boundaries": {"rest": {"value": "H * (x + y)"}},
    }


def test_with_an_uncertain_input_the_value_and_the_gradient_go_together():
    _, (total, gap) = lines_of(sloping("normal"), SLANT, "qx + qy", "u - (x + y) * ux")
    assert total["mean"] == pytest.approx(-12) and total["std"] == pytest.approx(6, rel=1e-3)
    assert gap["std"].max() < 1e-3


def test_with_a_skewed_input_it_has_the_true_mean_and_interval():
    _, (flux, square, chance, given) = lines_of(sloping("lognormal"), SLANT, "flux", "u^2", "u > 2", "H * x")
    law, x, s = stats.lognorm(np.log(1.25) ** 0.5, scale=2 / 1.25**0.5), flux["x"], flux["x"] + flux["y"]
    assert flux["mean"] == pytest.approx(6 * 2**0.5, rel=0.02) and flux["std"] == pytest.approx(3 * 2**0.5, rel=0.1)
    assert square["mean"] == pytest.approx(5 * s**2, rel=0.02)
    assert [square["low"], square["high"]] == pytest.approx(np.outer(law.interval(0.95), s) ** 2, rel=0.15)
    assert chance["mean"] == pytest.approx(law.sf(2 / s), abs=0.02)
    assert [given["mean"], given["std"]] == pytest.approx(np.array([2 * x, x]), rel=0.01)


def test_with_sensors_it_is_that_of_the_fitted_field(tmp_path):
    (tmp_path / "read.csv").write_text("x,value\n0.5,1.5\n")
    case = {
        "parameters": {"H": {"distribution": "normal", "mean": 2, "std": 1}},
        "mesh": ROD,
        "equation": {"conductivity": 2},
        "boundaries": {"xmin": {"value": "H"}, "xmax": {"value": 0}},
        "measurements": {"file": tmp_path / "read.csv", "noise": 0.05, "discrepancy": False},
    }
    _, (columns,) = lines_of(case, ALONG, "qx + u")
    variance, slope = 1 / (1 + 10**2), 3 - columns["x"]  # The reading gives H = 3 ± 0.1.
    assert columns["mean"] == pytest.approx(slope * variance * 302, rel=0.005)
    assert columns["std"] == pytest.approx(slope * variance**0.5, rel=0.05)
    with pytest.raises(pfem.InputError, match=r"lines\.H\.of: .* uncertain input 'H'"):
        lines_of(case, ALONG, "H")


def test_a_view_has_its_own_values_name_unit_and_contours():
    views = {
        "pressure": {"of": "10 * (u - y)", "name": "Pore pressure", "unit": "kPa", "contours": [0]},
        "soil": {"of": "k"},
        "doubt": {"of": "k", "show": "std"},
    }
    tables = {"parameters": {"k": "1 + y"}, "equation": {"conductivity": "k"}, "output": {"unit": "m", "contours": 0.1}}
    solution = pfem.solve({"mesh": SQUARE, "boundaries": FALLING, "views": views, **tables})
    pressure, soil, doubt = (plot.named_view(solution, name, Figure().subplots()) for name in views)
    assert [ax.get_title("left") for ax in (pressure, soil)] == ["Pore pressure (kPa)", "k"]
    (water_table,) = pressure.collections[0].get_segments()
    assert water_table.sum(axis=1) == pytest.approx(1, abs=0.005)
    image = soil.images[0].get_array()
    assert image.mean(axis=1).tolist() == pytest.approx(np.linspace(1, 2, len(image)), abs=0.005)
    assert not doubt.images[0].get_array().any()


@pytest.mark.parametrize("mesh", [ROD, SQUARE])
def test_a_report_survives_views_that_have_no_value(mesh, tmp_path):
    views = {show + of: {"of": of, "show": show} for of in ("sqrt(-1 - u)", "log(u - 0.5)") for show in ("mean", "std")}
    case = {"mesh": mesh, "equation": {"conductivity": 1}, "boundaries": FALLING, "views": views}
    solution, (columns,) = lines_of(case, ALONG if mesh is ROD else SLANT, "log(u - 0.5)")
    assert all(np.array_equal(np.isnan(columns[name]), columns["x"] > 0.5) for name in ("mean", "std", "low", "high"))
    solution.write(tmp_path, report=True)
    assert len(list(tmp_path.glob("views/*.png"))) == 4


@pytest.mark.parametrize(
    ("view", "cause"),
    [
        ({"of": "qx"}, "'k' through the conductivity"),
        ({"of": "k * ux"}, "uncertain input 'k'"),
        ({"of": "nx"}, "only a boundary has a normal"),
        ({"of": "v"}, "not defined"),
        ({"of": "ux", "show": "flux"}, "Keep one"),
        ({"hide": "a"}, "for a 3D mesh"),
        ({"from": [0, 0, 0]}, "direction"),
    ],
)
def test_what_has_no_true_bar_or_no_meaning_is_refused(view, cause):
    tables = {"parameters": {"k": {"distribution": "uniform", "low": 1, "high": 2}}, "equation": {"conductivity": "k"}}
    with pytest.raises(pfem.InputError, match=f"views.a.*{cause}"):
        pfem.solve({"mesh": SQUARE, "boundaries": FALLING, "views": {"a": view}, **tables})


def test_a_view_states_its_bar_and_lists_no_hidden_wall():
    case = {
        "mesh": {"box": [[0, 1]] * 3, "cells": 2, "degree": 1},
        "equation": {"conductivity": 1, "source": 8},
        "regions": {"lid": {"where": "z > 0.5"}},
        "boundaries": {"zmin": {"value": 0}, "zmax": {"value": 0}},
        "views": {"inside": {"hide": ["lid"]}},
    }
    solution = pfem.solve(case)
    figure = Sheets(solution).view(solution.case.views["inside"])
    walls, bar = ([text.get_text() for text in ax.get_legend().get_texts()] for ax in figure.axes if ax.get_legend())
    assert [text.partition(":")[0] for text in walls] == ["zmin"]
    # A straight line misses the parabola by 0.25 in the middle of each cell.
    assert 0.25 < float(bar[0].rpartition("± ")[2].rstrip(".")) < 0.7
