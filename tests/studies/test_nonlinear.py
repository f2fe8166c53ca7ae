"""Steady problems that depend on u."""

import json

import numpy as np
import pytest
from bars import assert_covers
from click.testing import CliRunner
from judging import trials
from scipy.optimize import brentq

import pfem
from pfem.cli import main

SIGMA = 5.670374419e-8


def rod(equation, walls, cells=8, degree=2, **tables):
    quantities = {"middle": {"point": [0.5]}, "flow": {"inflow": "xmin"}}
    mesh = {"box": [[0, 1]], "cells": cells, "degree": degree}
    return {"mesh": mesh, "equation": equation, "boundaries": walls, "quantities": quantities} | tables


def bratu(load, **tables):
    return rod(
        {"conductivity": 1, "source": f"{load} * exp(u)"}, {"xmin": {"value": 0}, "xmax": {"value": 0}}, **tables
    )


def bratu_middle(load):
    return 2 * np.log(np.cosh(brentq(lambda a: a - np.sqrt(load / 8) * np.cosh(a), 0, 1.19967864, xtol=1e-15)))


UNIT_DROP = {"xmin": {"value": 1}, "xmax": {"value": 0}}


@pytest.mark.parametrize(
    ("conductivity", "middle", "flow"),
    [
        ("1000^u", np.log(500.5) / np.log(1000), 999 / np.log(1000)),
        ("u", 0.5**0.5, 0.5),
        ("sqrt(u)", 0.5 ** (2 / 3), 2 / 3),
        ("k(u)", 1 - 500.5 / 2000, 500.5),
        (["1 + u"], 2.5**0.5 - 1, 1.5),
    ],
)
def test_conductivities_from_a_cold_start(conductivity, middle, flow):
    case = rod({"conductivity": conductivity}, UNIT_DROP, tables={"k": {"points": [[0.45, 1], [0.55, 1000]]}})
    case["quantities"]["middle"]["tolerance"] = "0.1%"
    found = pfem.solve(case).quantities
    assert_covers(found["middle"], middle, 1e-3)
    assert_covers(found["flow"], flow)


def test_a_water_table_between_dry_drains():
    case = rod({"conductivity": "2 * u", "source": 4}, {"xmin": {"value": 0}, "xmax": {"value": 0}})
    assert_covers(pfem.solve(case).quantities["middle"], 0.5**0.5)


@pytest.mark.parametrize(("zero", "space"), [(0, 0), (0, 3), (-273.15, -270)])
def test_radiation_alone_fixes_the_level(zero, space):
    walls = {"xmin": {"influx": 500}, "xmax": {"emissivity": 0.8, "ambient": space}}
    found = pfem.solve(rod({"conductivity": 20, "absolute_zero": zero}, walls)).quantities
    assert_covers(found["middle"], (500 / (0.8 * SIGMA) + (space - zero) ** 4) ** 0.25 + zero + 12.5, 1e-6)


def test_natural_convection_beside_radiation_with_derivatives():
    def skin(power, emissivity):
        def loss(u):
            return 1.3 * (u - 293) ** 1.25 + emissivity * SIGMA * (u**4 - 293**4) - power

        return brentq(loss, 293, 2000, xtol=1e-13)

    walls = {"xmin": {"h": "1.3 * abs(u - 293)^0.25", "emissivity": "e", "ambient": 293}}
    case = rod(
        {"conductivity": "5 + u / 100", "power": "P", "absolute_zero": 0}, walls, parameters={"P": 900, "e": 0.6}
    )
    case["quantities"] = {"skin": {"average": "xmin", "sensitivity": ["P", "e"]}}
    solution = pfem.solve(case)
    found = solution.quantities["skin"]
    assert_covers(found, skin(900, 0.6), 1e-6)
    assert found.sensitivity["P"].mean == pytest.approx((skin(900.1, 0.6) - skin(899.9, 0.6)) / 0.2, rel=1e-5)
    assert found.sensitivity["e"].mean == pytest.approx((skin(900, 0.6001) - skin(900, 0.5999)) / 2e-4, rel=1e-5)
    assert abs(solution.summary["balance"]["imbalance"]) < 1e-4


@pytest.mark.parametrize("degree", [1, 2])
@pytest.mark.parametrize("ratio", [1 / 30, 3, 30])
def test_the_field_bar(degree, ratio):
    exact = f"log(1 + {ratio - 1} * sin(2 * x) * exp(-2 * y)) / log({ratio})"
    case = {
        "mesh": {"box": [[0, 1], [0, 1]], "cells": 10, "degree": degree},
        "equation": {"conductivity": f"{ratio}^u"},
        "boundaries": {"rest": {"value": exact}},
    }
    field, (x, y) = pfem.solve(case).field, np.random.default_rng(0).random((2, 3000))
    errors = np.log(1 + (ratio - 1) * np.sin(2 * x) * np.exp(-2 * y)) / np.log(ratio) - field.mean(np.c_[x, y])
    stds = field.std(np.c_[x, y])
    assert np.mean(np.abs(errors) <= 1.96 * stds) >= 0.9 and 0.7 <= np.linalg.norm(stds) / np.linalg.norm(errors) <= 2


def test_the_stable_solution_is_found_close_to_runaway():
    assert_covers(pfem.solve(bratu(3.51)).quantities["middle"], bratu_middle(3.51))


def test_a_start_chooses_between_stable_solutions():
    def level(**solver):
        case = rod({"conductivity": 1, "source": "-u * (u - 1) * (u - 3)"}, {}, solver=solver)
        return pfem.solve(case).quantities["middle"].mean

    assert [level(), level(start=0.8), level(start=1.2)] == pytest.approx([0, 0, 3], abs=1e-6)


def test_what_the_iteration_leaves_is_in_the_solvers_part():
    case = rod({"conductivity": "30^u"}, UNIT_DROP, accuracy={"mesh_error": False})
    loose, tight = (pfem.solve(case | {"solver": {"rtol": rtol}}).quantities["middle"] for rtol in (1e-2, 1e-12))
    assert 0 < abs(loose.mean - tight.mean) <= 1.96 * loose.parts["solver"] < 0.05


@pytest.mark.slow
def test_runaway_gives_no_number(tmp_path):
    with pytest.raises(pfem.NoSolution, match="ran away"):
        pfem.solve(bratu(3.6))
    text = 'mesh = { box = [[0, 1]], cells = 8 }\nequation = { conductivity = 1, source = "4 * exp(u)" }\n'
    (tmp_path / "case.toml").write_text(text + "boundaries.rest.value = 0\nquantities.top.max = 'all'")
    done = CliRunner().invoke(main, ["solve", str(tmp_path / "case.toml"), "--json"])
    summary = json.loads((tmp_path / "case.results" / "summary.json").read_text())
    assert done.exit_code == 3 and "ran away" in done.stderr and json.loads(done.stdout) == summary
    assert summary["quantities"]["top"]["mean"] is None and "field" not in summary


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seed", [20165, 20203])
def test_a_model_just_short_of_running_away_is_solved_within_its_bars(seed):
    """The influx is 99.8% of the most that the falling conductivity can carry, so a rough step tips it over."""
    found = trials(seed, "kirchhoff")
    assert len(found) == 5 and not [str(one) for one in found if one.error_in_stds > 1.96]


def test_sweeps_uncertain_inputs_and_readings(tmp_path):
    case = bratu("load", parameters={"load": 1})
    rows = pfem.sweep(case, {"parameters.load": [1, 4, 3]}, jobs=1, out=False)
    assert [row["status"] == "ok" for row in rows] == [True, False, True]
    assert rows[2]["middle.mean"] == pytest.approx(bratu_middle(3), rel=1e-4)
    case["parameters"]["load"] = {"distribution": "uniform", "low": 1, "high": 3}
    nodes, weights = np.polynomial.legendre.leggauss(20)
    mean = weights @ [bratu_middle(2 + node) for node in nodes] / 2
    assert pfem.solve(case, jobs=1).quantities["middle"].mean == pytest.approx(mean, rel=1e-3)
    (tmp_path / "u.csv").write_text(f"x,value\n0.5,{bratu_middle(2.5)}\n")
    case["measurements"] = {"file": str(tmp_path / "u.csv"), "noise": 0.002, "discrepancy": False}
    assert pfem.solve(case, jobs=1).summary["parameters"]["load"]["mean"] == pytest.approx(2.5, abs=0.01)


@pytest.mark.parametrize(
    ("case", "words"),
    [
        (rod({"conductivity": "0.8 - u"}, UNIT_DROP), "equation.conductivity: is -.* at the solution"),
        (rod({"conductivity": "-1 - u^2"}, UNIT_DROP), "must be positive"),
        (rod({"conductivity": 1}, {"xmin": {"emissivity": 1, "ambient": 3}}), "absolute_zero"),
        (rod({"conductivity": 1, "absolute_zero": 0}, {"xmin": {"emissivity": 90, "ambient": 3}}), "from 0 to 1"),
        (
            rod({"conductivity": 1, "absolute_zero": 0}, {"xmin": {"emissivity": 1, "ambient": -5}}),
            "ambient .above absolute_zero",
        ),
        (rod({"conductivity": 1}, {"xmin": {"value": "u"}}), "cannot use u"),
    ],
)
def test_refusals(case, words):
    with pytest.raises(pfem.InputError, match=words):
        pfem.solve(case)


def test_a_load_that_a_wall_can_only_just_not_carry_has_no_solution():
    case = {"mesh": {"box": [[0, 1], [0, 1]], "cells": 4}, "equation": {"conductivity": 1, "source": 1}}
    with pytest.raises(pfem.NoSolution):
        pfem.solve(case | {"boundaries": {"xmin": {"resistance": "1 + u", "ambient": 0}}})
