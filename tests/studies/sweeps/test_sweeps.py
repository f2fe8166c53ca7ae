"""Sweeps: their table and files, what they reuse, and what they refuse."""

import csv
import json
import shutil
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from click.testing import CliRunner

import pfem
from pfem.cli import main
from pfem.studies.sweeps import plan, runner

MESHES = Path(__file__).parents[3] / "meshes"
ROD = """
[parameters]
k = 1
q = 8
[mesh]
box = [[0, 1]]
cells = [8]
degree = 2
[equation]
conductivity = "k"
source = "q"
[boundaries.rest]
value = 0
[quantities.middle]
point = [0.5]
"""  # middle = q / (8 k)


@pytest.fixture
def rod(tmp_path):
    (tmp_path / "rod.toml").write_text(ROD)
    return tmp_path / "rod.toml"


@pytest.fixture
def solves(monkeypatch):
    """The cases that are solved in this process."""
    cases, solve = [], runner.solve_prepared

    def counted(model, *more, **options):
        cases.append(model.case)
        return solve(model, *more, **options)

    monkeypatch.setattr(runner, "solve_prepared", counted)
    return cases


def command(*words):
    return CliRunner().invoke(main, ["sweep", "--jobs", "1", *map(str, words)])


def table(folder):
    with open(folder / "sweep.csv", newline="", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def test_a_grid_with_a_mistake_in_it(rod):
    done, out = (
        command(rod, "--vary", "parameters.k=1,-1,4", "--vary", "parameters.q=8,16"),
        rod.with_suffix(".results"),
    )
    rows = table(out)
    assert done.exit_code == 3 and "2 of 6 runs cannot work" in done.stderr
    assert [row["status"] for row in rows] == ["ok", "ok", "failed", "failed", "ok", "ok"]
    assert "conductivity" in rows[2]["message"] and rows[2]["middle.mean"] == rows[2]["middle.std"] == ""
    steps = {
        float(step.get("timestep")): step.get("file") for step in ElementTree.parse(out / "sweep.pvd").iter("DataSet")
    }
    assert list(steps) == [0, 1, 4, 5]
    for index, expected in zip(steps, [1, 2, 0.25, 0.5], strict=True):
        summary = json.loads((out / steps[index]).with_name("summary.json").read_text())
        assert (
            float(rows[int(index)]["middle.mean"]) == summary["quantities"]["middle"]["mean"] == pytest.approx(expected)
        )


def test_any_key_gives_what_a_single_solve_gives(rod):
    variations = {"solver.maxiter": [2, None], "solver.policy": ["cg", "coordinate"], "mesh.cells": [[4], [9]]}
    rows = pfem.sweep(rod, variations | {"mesh.degree": np.arange(1, 3)}, jobs=1, out=False)
    assert len(rows) == 16 and [row["mesh.degree"] for row in rows[:3]] == [1, 2, 1]
    for row in rows:
        alone = pfem.solve(pfem.load_case(rod, {key: row[key] for key in [*variations, "mesh.degree"]}))
        assert (row["middle.mean"], row["middle.std"]) == (
            alone.quantities["middle"].mean,
            alone.quantities["middle"].std,
        )
    assert list(rod.parent.iterdir()) == [rod]


def test_runs_with_tolerances_uncertain_inputs_and_measurements(rod):
    (rod.parent / "readings.csv").write_text("x,value\n0.5,1.25\n")
    settings = {
        "parameters.q": {"distribution": "normal", "mean": 8, "std": 2},
        "measurements": {"file": "readings.csv", "noise": 0.25, "discrepancy": False},
        "quantities.middle.tolerance": 1e-3,
        "quantities.middle.expect": [0.7, 1.6],
        "propagation.max_runs": 16,
    }
    rows = pfem.sweep(pfem.load_case(rod, settings), {"parameters.q.std": [2, 2000]}, jobs=1)
    assert [row["middle.mean"] for row in rows] == pytest.approx([1.125, 1.25], rel=1e-2)
    assert [row["status"] for row in rows] == ["ok", "unmet"] and "expected" in rows[1]["message"]


def test_only_what_is_missing_or_changed_is_run(rod, solves, monkeypatch):
    def solved(values, case=rod, **options):
        solves.clear()
        rows = pfem.sweep(case, {"parameters.k": values}, jobs=1, **options)
        assert [row["parameters.k"] for row in rows] == values
        return sorted(solved_case.written["parameters"]["k"] for solved_case in solves), rows

    out = rod.with_suffix(".results")
    assert solved([1, 2, 2], fields=False)[0] == [1, 2] and not list(out.rglob("*.vtu"))
    assert solved([1, 2])[0] == [1, 2]
    done, rows = solved([4, 2, 1])
    assert done == [4] and solved([4, 2, 1]) == ([], rows)
    (out / rows[0]["folder"] / "solution.vtu").write_bytes(b"")
    (out / rows[1]["folder"] / "summary.json").unlink()
    assert solved([4, 2, 1])[0] == [2, 4]
    rod.write_text("# a comment changes nothing\n" + ROD)
    assert solved([1])[0] == []
    assert solved([1], pfem.load_case(rod, {"parameters.q": 9}))[0] == [1]
    assert solved([1])[0] == [1]
    monkeypatch.setattr(plan, "__version__", "another")
    assert solved([1])[0] == [1]


def test_a_changed_mesh_file_is_noticed_and_a_moved_project_is_not(tmp_path, solves):
    first = tmp_path / "first"
    first.mkdir()
    shutil.copy(MESHES / "nafems_t4.msh", first / "part.msh")
    (first / "a.toml").write_text(
        ROD.replace("box = [[0, 1]]\ncells = [8]", 'file = "part.msh"').replace("0.5]", "0.1, 0.1]")
    )
    before = pfem.sweep(first / "a.toml", {"parameters.k": [1]}, jobs=1)
    moved = first.rename(tmp_path / "moved")
    assert pfem.sweep(moved / "a.toml", {"parameters.k": [1]}, jobs=1) == before and len(solves) == 1
    shutil.copy(MESHES / "torsion_square.msh", moved / "part.msh")
    assert pfem.sweep(moved / "a.toml", {"parameters.k": [1]}, jobs=1)[0]["middle.mean"] != before[0]["middle.mean"]


def test_a_small_sweep_keeps_the_runs_of_a_large_one(rod, solves):
    runs = rod.with_suffix(".results") / "runs"
    command(rod, "--vary", "parameters.k=1,2,3")
    assert "2 kept" in command(rod, "--vary", "parameters.k=2").stdout
    assert "3 from an earlier sweep" in command(rod, "--vary", "parameters.k=1,2,3").stdout and len(solves) == 3
    assert "2 removed" in command(rod, "--vary", "parameters.k=2", "--prune").stdout and len(list(runs.iterdir())) == 1
    assert "1 of the runs" in command(rod, "--vary", "parameters.k=2", "--set", "parameters.q=1").stderr


def test_the_reports_of_a_solve_and_a_sweep_both_stay(rod, capsys):
    out = rod.with_suffix(".results")
    pfem.solve(rod).write(out, report=True)
    of_the_solve = (out / "report.html").read_bytes()
    pfem.sweep(rod, {"parameters.k": [1]}, jobs=1, report=True)
    assert (out / "report.solve.html").read_bytes() == of_the_solve != (out / "report.html").read_bytes()
    assert "report.solve.html" in capsys.readouterr().err


def test_an_edited_table_is_kept_with_one_note(rod):
    command(rod, "--vary", "parameters.k=1")
    rod.with_suffix(".results").joinpath("sweep.csv").write_text("mine")
    (note,) = [line for line in command(rod, "--vary", "parameters.k=2").stderr.splitlines() if "Note" in line]
    assert "sweep.edited.csv" in note and rod.with_suffix(".results").joinpath("sweep.edited.csv").read_text() == "mine"


def test_pruning_leaves_the_users_files(rod):
    rows, out = pfem.sweep(rod, {"parameters.k": [1, 2, 3]}, jobs=1), rod.with_suffix(".results")
    (out / rows[1]["folder"] / "notes.txt").write_text("mine")
    shutil.copytree(out / rows[2]["folder"], out / "runs" / "kept")
    pfem.sweep(rod, {"parameters.k": [1]}, jobs=1, prune=True)
    assert not (out / rows[2]["folder"]).exists() and (out / "runs" / "kept" / "solution.vtu").exists()
    assert [file.name for file in (out / rows[1]["folder"]).iterdir()] == ["notes.txt"]


def test_a_run_that_breaks_is_recorded_and_tried_again(rod, monkeypatch):
    pfem.sweep(pfem.load_case(rod, {"parameters.q": 1}), {"parameters.k": [1, 2]}, jobs=1)
    solve = runner.solve_prepared
    with monkeypatch.context() as patch:
        patch.setattr(
            runner,
            "solve_prepared",
            lambda m, *a, **o: 1 / (m.case.written["parameters"]["k"] - 1) and solve(m, *a, **o),
        )
        rows = pfem.sweep(rod, {"parameters.k": [1, 2]}, jobs=1)
    assert [row["status"] for row in rows] == ["failed", "ok"] and "ZeroDivisionError" in rows[0]["message"]
    assert rows[0]["folder"] is None, "the table points to the results of the earlier case"
    assert [row["middle.mean"] for row in pfem.sweep(rod, {"parameters.k": [1, 2]}, jobs=1)] == pytest.approx([1, 0.5])


def test_text_stays_text(rod):
    titles = ["=1+1", "../up", "a,b\n<c>", "A", "a", "é" * 300]
    rows, out = pfem.sweep(rod, {"title": titles}, jobs=1), rod.with_suffix(".results")
    assert [row["title"] for row in rows] == titles
    assert [row["title"] for row in table(out)] == ["'=1+1", *titles[1:]]
    assert len({path.name.lower() for path in (out / "runs").iterdir()}) == len(titles)


def test_the_table_of_the_case_and_set(rod):
    rod.write_text(ROD + "[sweep]\nparameters.k = [1, 2]\nparameters.q = [8, 16]\n")
    assert command(rod, "--set", "parameters.q=24", "--no-fields").exit_code == 0
    assert [float(row["middle.mean"]) for row in table(rod.with_suffix(".results"))] == pytest.approx([3, 1.5])


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "nothing to sweep"),
        (["--vary", "parameters.kk=1,2"], "Did you mean 'k'"),
        (["--vary", "mesh.degre=1,2"], "Did you mean 'degree'"),
        (["--vary", "parameters.k=-1,-2"], "conductivity"),
        (["--vary", "quantities.middle.point=[2],[3]"], "outside"),
        (["--vary", "solver.policy=random", "--set", "mesh.cells=[3000]"], "maxiter"),
        (["--vary", "parameters.k=1", "--vary", "parameters.k=2"], "twice"),
        (["--vary", "parameters.k=1", "--set", "parameters.k=2"], "twice"),
        ([f"--vary=parameters.{name}=" + ",".join(map(str, range(1, 400))) for name in "kq"], "limit is 100,000"),
    ],
)
def test_refusals_leave_nothing_behind(rod, solves, words, message):
    done = command(rod, *words)
    assert done.exit_code == 2 and message in done.stderr
    assert not solves and list(rod.parent.iterdir()) == [rod]


def test_reused_work_keeps_the_values_and_the_bars(tmp_path):
    case = {
        "parameters": {"k": 1},
        "mesh": {"box": [[0, 1], [0, 1]], "cells": [72, 72]},
        "equation": {"conductivity": 1, "source": 1},
        "regions": {"inclusion": {"where": "x < 0.5 and y < 0.25", "conductivity": "k"}},
        "boundaries": {"rest": {"value": 0}},
        "quantities": {"u": {"point": [0.6, 0.5]}, "flow": {"inflow": "xmin"}, "top": {"max": "all"}},
    }
    values = np.random.default_rng(0).permutation(np.linspace(2, 4, 12))
    rows = pfem.sweep(case, {"parameters.k": values}, jobs=1, out=tmp_path, fields=False)
    summaries = [json.loads((tmp_path / row["folder"] / "summary.json").read_text()) for row in rows]
    warm = sorted(zip(rows, summaries, strict=True), key=lambda pair: pair[0]["iterations"])
    for row, summary in warm[:2]:
        alone = pfem.solve(pfem.load_case(case, {"parameters.k": row["parameters.k"]}))
        assert row["iterations"] < alone.summary["solver"]["iterations"]
        assert summary["field"]["std"] == pytest.approx(alone.summary["field"]["std"], rel=0.1)
        for name, quantity in alone.quantities.items():
            assert row[f"{name}.mean"] == pytest.approx(quantity.mean, rel=1e-8)
            assert row[f"{name}.std"] == pytest.approx(quantity.std, rel=0.15)
