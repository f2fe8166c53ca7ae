"""Scenarios, and sweeps over a list of runs."""

import json
import re

import pytest
from click.testing import CliRunner

import pfem
from pfem.cli import main
from pfem.errors import InputError

# T = 1 / (2 (k + h))
ROD = """
parameters = { k = 2, h = 3 }
mesh = { box = [[0, 1]], cells = 2, degree = 2 }
equation = { conductivity = "k", source = 1 }
boundaries = { xmin.value = 0, xmax = { h = "h", ambient = 0 } }
quantities.T.point = [1]

[scenarios.usual]
[scenarios.still]
parameters.h = 1
[scenarios."held & cold"]
"boundaries.xmax" = { value = -1 }
"""


@pytest.fixture
def rod(tmp_path):
    (tmp_path / "rod.toml").write_text(ROD)
    return tmp_path / "rod.toml"


def run(*words):
    return CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False)


def test_scenarios_times_a_grid(rod):
    rows = pfem.sweep(rod, {"parameters.k": [1, 4]}, jobs=1, report=True, progress=False)
    assert [(row["scenario"], row["parameters.k"]) for row in rows[1:3]] == [("usual", 4), ("still", 1)]
    assert [row["T.mean"] for row in rows] == pytest.approx([1 / 8, 1 / 14, 1 / 4, 1 / 10, -1, -1])


def test_a_list_of_runs_shows_what_each_run_used(rod):
    case = pfem.load_case(rod, {"scenarios": None})
    rows = pfem.sweep(case, [{"parameters": {"h": 8}}, {"parameters.k": 1}, {}], jobs=1, report=True, progress=False)
    assert [(row["parameters.h"], row["parameters.k"]) for row in rows] == [(8, 2), (3, 1), (3, 2)]
    assert [row["T.mean"] for row in rows] == pytest.approx([1 / 20, 1 / 8, 1 / 10])
    (row,) = pfem.sweep(case, [{"equation.source": None}], jobs=1, out=False)
    assert row["T.mean"] == 0


def test_the_commands(rod):
    for options, expected in (((), 1 / 6), (("--set", "parameters.h=8"), 1 / 20)):
        done = run("solve", rod, "--scenario", "still", "--json", *options)
        assert json.loads(done.stdout)["quantities"]["T"]["mean"] == pytest.approx(expected)
    assert "Did you mean 'still'" in run("solve", rod, "--scenario", "stil").output
    assert "3 runs: 3 ok" in run("sweep", rod, "--jobs", 1).output
    rod.write_text(ROD.replace("parameters.h = 1", "parameters.h = 2"))
    assert "(2 from an earlier sweep)" in run("sweep", rod, "--jobs", 1).output
    done = run("sweep", rod, "--jobs", 1, "--scenario", "still", "--set", "parameters.h=8")
    assert re.search(r"still +ok +0\.0(5|4999)", done.output) and "1 runs" in done.output


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"parameters": {"hh": 1}}, "scenarios.a: .*no parameter 'hh'"),
        ({"h": 1}, "parameters.h"),
        (3, "must be a table"),
    ],
)
def test_mistakes_show_when_the_case_is_read(rod, changes, message):
    with pytest.raises(InputError, match=message):
        pfem.load_case(rod, {"scenarios": {"a": changes}})
