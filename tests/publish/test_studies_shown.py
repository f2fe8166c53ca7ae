"""What the terminal and the report say of surfaces, designs, rare events and fitted fields."""

import csv
import html
import re

import pytest
from click.testing import CliRunner

from pfem.cli import main

ROD = """
mesh = { box = [[0, 1]], cells = 4, degree = 2 }
equation.conductivity = "k"
boundaries = { xmin.value = 1, xmax.value = 0 }
quantities.q.inflow = "xmin"
"""


def shown(folder, text, *words, status=0):
    """Return the terminal's text and the report's, each with single spaces. The report's tags are taken out."""
    (folder / "case.toml").write_text(text, encoding="utf-8")
    arguments = [
        *(words or ["solve"]),
        str(folder / "case.toml"),
        "--report",
        "--jobs",
        "1",
        "--out",
        str(folder / "out"),
    ]
    done = CliRunner().invoke(main, arguments, catch_exceptions=False)
    assert done.exit_code == status, done.output
    page = (folder / "out" / "report.html").read_text(encoding="utf-8").split("<h2>The case</h2>")[0]
    return [" ".join(one.split()) for one in (done.stdout, html.unescape(re.sub(r"<[^>]*>", " ", page)))]


def test_a_design_says_which_requirements_bind(tmp_path):
    design = 'design = { vary.k = [1, 4], minimise = "k", require = ["q >= 2", "q<k+3"] }'
    terminal, page = shown(tmp_path, f"parameters.k = 3\n{design}{ROD}")
    for text in (terminal, page):
        assert "q >= 2 binds" in text and "q<k+3 met, with 3 to spare" in text and "end binds" not in text
    assert "The steps from each start" in page


def test_a_design_that_fails_says_by_how_much(tmp_path):
    for text in shown(tmp_path, 'parameters.k = 1\ndesign = { vary.k = [1, 2], require = ["q >= 3"] }' + ROD, status=3):
        assert "q >= 3 not met, by 1" in text and "1 to 2, whose upper end binds" in text


def test_a_sweep_of_designs_lists_what_was_varied(tmp_path):
    text = 'parameters = { k = 1, wanted = 2 }\ndesign = { vary.k = [1, 4], require = ["q == wanted"] }' + ROD
    assert "status k ± 95% q ± 95%" in shown(tmp_path, text, "sweep", "--vary", "parameters.wanted=2,3")[0]


def test_a_rare_event_comes_with_its_likeliest_inputs(tmp_path):
    text = 'parameters.k = { distribution = "normal", mean = 10, std = 1 }\nquantities.P.formula = "q > 14"' + ROD
    terminal, page = shown(tmp_path, text)
    assert "P 4.00 k = 14" in terminal and "P 4.00 k = 14" in page


def test_a_field_fitted_to_a_flow_alone(tmp_path):
    terminal, page = shown(
        tmp_path,
        """
        parameters.k = { distribution = "lognormal", mean = 1, std = 0.3, kernel = "matern32", length = [2] }
        measurements.quantities.q = { value = 1.5, std = 0.01 }
        placement = { count = 2, noise = 0.01 }
        lines.along = { from = [0], to = [1], points = 3, of = "k" }
        """
        + ROD,
    )
    for text in (terminal, page):
        assert "a reading of q" in text and "q 1.500 ± 0.020" in text
        first, second = map(float, re.search(r"is left 1 \(\S+\) (\S+)% 2 \(\S+\) (\S+)%", text).groups())
        assert 0 < second < first < 50
    assert "The field k, as the readings leave it" in page and "length = [2]" in page
    with open(tmp_path / "out" / "lines" / "along.csv", encoding="utf-8-sig") as file:
        assert [float(row["mean"]) for row in csv.DictReader(file)] == pytest.approx([1.5] * 3, abs=0.1)


def test_surface_conditions_go_by_their_names(tmp_path):
    terminal, page = shown(
        tmp_path,
        """
        mesh = { box = [[0, 1], [0, 1]], cells = 2 }
        equation = { conductivity = 1, absolute_zero = 0 }
        [boundaries]
        xmin = { influx = 100, at_most = 400 }
        xmax = { h = 3, emissivity = 0.5, ambient = 300, view_factors = false }
        ymin.symmetry = true
        ymax = { influx = 1, sheet = { conductivity = 50, thickness = 0.01 } }
        """,
    )
    assert "xmin 1 at_most, influx xmax 1 radiation, h, ambient ymin 1 symmetry ymax 1 influx, sheet" in terminal
    assert "none of the surface" in terminal
    assert "view_factors = false ymin 1 symmetry ymax 1 influx = 1, sheet = { conductivity = 50, thickness" in page
