"""Cases with `[time]` as users meet them: their files, their pairings with the rest, and what is refused."""

import csv
import json
from types import SimpleNamespace
from xml.etree import ElementTree

import numpy as np
import pytest
from click.testing import CliRunner
from published import CASES

import pfem
from pfem.cli import main
from pfem.errors import InputError

DECAY = {
    "parameters": {"k": 1},
    "mesh": {"box": [[0, 1]], "cells": 16, "degree": 2},
    "equation": {"conductivity": "k", "capacity": 1},
    "boundaries": {"rest": {"value": 0}},
    "time": {"end": 0.1, "initial": "sin(pi * x)", "outputs": [0, 0.02, 0.1]},
    "quantities": {"middle": {"point": [0.5]}},
}
UNIFORM = {"distribution": "uniform", "low": 0.5, "high": 1.5}


def decay(**overrides):
    return pfem.load_case(DECAY, {key.replace("__", "."): value for key, value in overrides.items()})


def test_the_files_hold_the_series_and_open_again(tmp_path):
    solution = pfem.solve(decay())
    solution.write(tmp_path, report=True)
    steps = ElementTree.parse(tmp_path / "solution.pvd").iter("DataSet")
    files = {float(step.get("timestep")): step.get("file") for step in steps}
    assert files == {0: "fields/0000.vtu", 0.02: "fields/0001.vtu", 0.1: "solution.vtu"}
    with open(tmp_path / "history.csv", newline="", encoding="utf-8") as table:
        for row in csv.DictReader(table):
            error = float(row["middle.mean"]) - np.exp(-(np.pi**2) * float(row["t"]))
            assert abs(error) <= 1.96 * float(row["middle.std"]) < 1e-3
    assert "history.csv" in (tmp_path / "report.html").read_text(encoding="utf-8")
    again = pfem.load(tmp_path)
    assert again.times == solution.times and (again.history.stds["middle"] == solution.history.stds["middle"]).all()
    assert again.at(0.02).field.std([[0.3]]) == solution.at(0.02).field.std([[0.3]])
    pfem.solve(decay(time__fields=1)).write(tmp_path)
    assert not list(tmp_path.glob("fields/*"))
    with pytest.raises(InputError, match=r"nearest is at 0\.02"):
        solution.at(0.03)


def test_a_sweep_and_scenarios(tmp_path):
    case = decay(scenarios={"short": {"time": {"end": 0.05, "outputs": 2}}, "long": {}})
    for row in pfem.sweep(case, {"parameters.k": [1, 2]}, jobs=1, out=tmp_path, progress=False):
        right = np.exp(-(np.pi**2) * row["parameters.k"] * {"short": 0.05, "long": 0.1}[row["scenario"]])
        assert abs(row["middle.mean"] - right) <= 1.96 * row["middle.std"] < 1e-3
        assert pfem.load(tmp_path / row["folder"]).history.means["middle"][-1] == row["middle.mean"]


def test_the_history_takes_in_uncertain_inputs():
    solution = pfem.solve(decay(parameters__k=UNIFORM), jobs=1)
    rates = np.pi**2 * solution.history.times[1:]
    mean, square = ((np.exp(-0.5 * a) - np.exp(-1.5 * a)) / a for a in (rates, 2 * rates))
    assert solution.history.means["middle"][1:] == pytest.approx(mean, rel=1e-3)
    assert solution.history.stds["middle"][1:] == pytest.approx(np.sqrt(square - mean**2), rel=5e-3)
    assert solution.times == (0, 0.02, 0.1)
    early = solution.at(0.02).field
    assert [*early.mean([[0.5]]), *early.std([[0.5]])] == pytest.approx(
        [mean[0], (square - mean**2)[0] ** 0.5], rel=5e-3
    )


def test_readings_at_several_times_give_a_parameter(tmp_path):
    times, noise = np.linspace(0.01, 0.08, 8), 0.002
    readings = np.exp(-1.2 * np.pi**2 * times)
    (tmp_path / "log.csv").write_text("x,time,value\n" + "".join(map("0.5,{},{}\n".format, times, readings)))
    solution = pfem.solve(decay(parameters__k=UNIFORM, measurements={"file": tmp_path / "log.csv", "noise": noise}), 1)
    found, std = solution.summary["parameters"]["k"], noise / np.linalg.norm(np.pi**2 * times * readings)
    assert abs(found["mean"] - 1.2) < 0.2 * std and found["std"] == pytest.approx(std, rel=0.1)
    last = np.exp(-0.12 * np.pi**2)
    middle, bar = solution.quantities["middle"], 0.1 * np.pi**2 * last * std
    for mean, spread in (
        (middle.mean, middle.std),
        (solution.history.means["middle"][-1], solution.history.stds["middle"][-1]),
        (solution.field.mean([[0.5]])[0], solution.field.std([[0.5]])[0]),
    ):
        assert abs(mean - last) < 0.3 * bar and spread == pytest.approx(bar, rel=0.1)
    early, factor = solution.at(0.02).field, np.exp(-0.024 * np.pi**2)
    assert early.std([[0.5]])[0] == pytest.approx(bar := 0.02 * np.pi**2 * factor * std, rel=0.1)
    assert abs(early.mean([[0.5]])[0] - factor) < 0.3 * bar
    assert [sensor["prediction"] for sensor in solution.summary["sensors"]] == pytest.approx(readings, abs=noise / 5)
    solution.write(tmp_path / "out")
    assert pfem.load(tmp_path / "out").field.mean([[0.4]]) == pytest.approx(solution.field.mean([[0.4]]))


@pytest.mark.parametrize(
    ("overrides", "words"),
    [
        ({"equation.capacity": None}, "have no capacity"),
        ({"equation.capacity": 0}, "must be positive"),
        ({"time.initial": None}, "no `initial`"),
        ({"time.period": 1}, "both end and period"),
        ({"time.outputs": [0.2]}, "from 0 to the end"),
        ({"time.outputs": 10**7}, "1,000,000"),
        ({"time.end": "1 + t"}, "cannot change in time"),
        ({"quantities.middle.time": 2}, "from 0 to the end"),
        ({"quantities.middle.over_time": "lag"}, "period"),
        ({"quantities.middle.sensitivity": "t"}, "not in .parameters"),
        ({"quantities.middle.sensitivity": "k", "time.end": "k / 10"}, "in a time, a table"),
        ({"quantities.rate": {"formula": "middle / t"}}, "cannot use the time"),
        ({"matrices.C.sources": ["all"], "time": {"period": 1}}, "a state that repeats has none"),
        ({"equation.average": 0}, "initial state fixes the level"),
        ({"regions.hot": {"where": "x < t", "source": 1}}, "cannot move in time"),
        ({"boundaries": {}, "time.initial": "steady"}, "nothing fixes the level"),
        ({"equation.source": "sqrt(0.05 - t)"}, "not a finite number at t = 0.05"),
        ({"equation.source": "x * sqrt(0.05 - t)"}, "not a finite number"),
        ({"equation.conductivity": "1 - 20 * t"}, "must be positive.*t = 0.05"),
        ({"time": None, "equation.source": "t"}, r"Add \[time\]"),
        ({"time": None, "quantities.middle.time": 1}, "this case is steady"),
    ],
)
def test_what_is_refused(overrides, words):
    with pytest.raises(InputError, match=words):
        pfem.solve(pfem.load_case(DECAY, overrides))


def test_only_a_steady_case_may_have_a_parameter_t():
    case = DECAY | {"parameters": {"k": "t", "t": 2}}
    with pytest.raises(InputError, match="'t' is the time"):
        pfem.load_case(case)
    assert pfem.solve(pfem.load_case(case, {"time": None, "equation.source": 16})).field.mean([[0.5]]) == pytest.approx(
        1
    )


def test_a_series_that_would_not_fit_the_disk_is_refused_at_once(tmp_path, monkeypatch):
    monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=1000))
    done = CliRunner().invoke(main, ["solve", str(CASES / "nafems_t3.toml"), "--out", str(tmp_path / "out")])
    assert done.exit_code == 2 and "MB are free" in done.output and not (tmp_path / "out" / "summary.json").exists()


def test_an_extreme_lies_where_it_does_at_its_own_time():
    quantities = {"early": {"max": "all", "time": 1e-5}, "late": {"max": "all"}}
    found = pfem.solve(decay(time__initial="x^3 * (1 - x)", time__end=1, quantities=quantities)).quantities
    assert found["early"].location + found["late"].location == pytest.approx((0.75, 0.5), abs=0.01)


def test_a_runaway_ends_with_no_number(tmp_path):
    (tmp_path / "case.toml").write_text("""
        mesh = { box = [[0, 1]], cells = 1, degree = 1 }
        equation = { conductivity = 1, capacity = 1, source = "exp(u)" }
        time = { end = 2, initial = 0 }
        quantities.u.point = [0]
    """)
    done = CliRunner().invoke(main, ["solve", str(tmp_path / "case.toml"), "--json"])
    assert done.exit_code == 3 and json.loads(done.stdout)["quantities"]["u"]["mean"] is None


def test_a_point_source_that_has_stopped_still_made_an_infinite_peak():
    case = {
        "mesh": {"box": [[0, 1], [0, 1]], "cells": 4, "degree": 1},
        "equation": {"conductivity": 1, "capacity": 1},
        "sources": {"well": {"point": [0.5, 0.5], "rate": "where(t < 0.2, 1, 0)"}},
        "time": {"end": 1, "initial": 0, "outputs": 2},
        "quantities": {"ever": {"max": "all", "over_time": "max"}, "last": {"max": "all"}},
    }
    found = pfem.solve(case).quantities
    assert found["ever"].status == "diverges" and found["last"].mean == pytest.approx(0.2, rel=1e-4)


@pytest.mark.parametrize("text", ["steady.", "Steady state", "stedy"])
def test_a_steady_start_that_is_mistyped_is_told_its_spelling(text):
    case = {"mesh": {"box": [[0, 1]], "cells": 2}, "equation": {"capacity": 1}, "time": {"end": 1, "initial": text}}
    with pytest.raises(pfem.InputError, match=r'time\.initial: .*just "steady"'):
        pfem.load_case(case)
