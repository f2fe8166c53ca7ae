"""What users see of further fields, advection and imposed fluxes."""

import contextlib
import re

import numpy as np
import pytest
from click.testing import CliRunner
from matplotlib.figure import Figure
from test_expressions import ALONG, FALLING, ROD, SLANT, SQUARE, assert_true_bar, columns_of, lines_of
from viewers import pixels, pvpython

import pfem
from pfem import plot
from pfem.cli import main
from pfem.plot.maps import Maps

# The potential lives in the wire alone, and is `volts * x` there.
SHEATHED = {
    "parameters": {"volts": 2},
    "mesh": {"blocks": [{"region": "pvc", "box": [[0, 1], [0, 1]]}, {"region": "wire", "box": [[0, 1], [0, 0.5]]}]},
    "equation": {"conductivity": 1, "capacity": 1},
    "regions": {"wire": {"source": "V.loss"}},
    "boundaries": {"skin": {"where": "y == 1", "value": 0}},
    "fields": {
        "V": {
            "name": "Potential",
            "unit": "V",
            "flow_unit": "A/m",
            "regions": {"wire": {"conductivity": 3}},
            "boundaries": {"left": {"where": "x == 0", "value": 0}, "right": {"where": "x == 1", "value": "volts"}},
        }
    },
    "quantities": {"core": {"point": [0.5, 0.1], "unit": "°C"}, "half": {"field": "V", "point": [0.5, 0.25]}},
    "output": {"name": "Temperature", "unit": "°C", "length_unit": "m"},
    "views": {"heat": {"field": "V", "of": "V.loss"}, "current": {"field": "V", "show": "flux"}},
    "lines": {"along": {"field": "V", "from": [0, 0.2], "to": [1, 0.2], "points": 5}},
}
UNCERTAIN = {"parameters.volts": {"distribution": "normal", "mean": 2, "std": 0.1}}
IN_TIME = {"time": {"end": 0.5, "initial": 0, "outputs": 2}}
IN_PARAVIEW = """
import json, runpy, sys
from paraview import simple
root = sys.argv[1]
sys.argv[1:] = [root + "/shot.png"]
runpy.run_path(root + "/view.py")
part = simple.FindSource("V")
part.UpdatePipeline(1)
top = part.GetDataInformation().GetBounds()[3]
print(json.dumps({"top": top, "highest": part.PointData["V.mean"].GetRange()[1]}))
"""


def new_axes():
    return Figure().add_subplot()


def test_the_bar_covers_an_expression_of_two_fields_and_a_flux_that_uses_the_other():
    case = {
        "mesh": SQUARE,
        "equation": {"conductivity": "p", "source": "-2 * exp(2 * x) * cos(y)"},
        "boundaries": {"rest": {"value": "exp(x)"}},
        "fields": {"p": {"equation": {"conductivity": 2}, "boundaries": {"rest": {"value": "exp(x) * cos(y)"}}}},
    }
    _, found = lines_of(case, SLANT, "p / u", "qx", "p.loss")
    x, y = found[0]["x"], found[0]["y"]
    for columns, exact in zip(found, (np.cos(y), -np.exp(2 * x) * np.cos(y), 2 * np.exp(2 * x)), strict=True):
        assert_true_bar(columns, exact)


def test_the_spread_that_two_fields_share_cancels():
    case = {
        "parameters": {"a": {"distribution": "normal", "mean": 1, "std": 0.1}},
        "mesh": ROD,
        "equation": {"conductivity": 1},
        "boundaries": {"rest": {"value": "a"}},
        "fields": {"w": {"equation": {"conductivity": 1}, "boundaries": {"rest": {"value": "3 * a"}}}},
    }
    _, (difference, total) = lines_of(case, ALONG, "w - 3 * u", "w + u")
    assert difference["std"].max() < 1e-3 and total["std"] == pytest.approx(0.4, rel=0.02)


def test_a_flux_has_its_imposed_part_and_follows_a_law_of_the_gradient():
    equation = {"conductivity": "gradient", "imposed_flux": [5], "source": "-2 * exp(2 * x)"}
    case = {"mesh": ROD, "equation": equation, "boundaries": {"rest": {"value": "exp(x)"}}}
    _, (flux, loss) = lines_of(case, ALONG, "qx", "loss")
    assert_true_bar(flux, 5 - np.exp(2 * flux["x"]))
    assert_true_bar(loss, np.exp(3 * loss["x"]))


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"views.heat.field": None}, 'does not live at .* field = "V"'),
        ({"lines.up": {"from": [0.5, 0], "to": [0.5, 1], "of": "V"}}, "lines.up.of.* does not live at"),
        ({"views.heat.window": [[0, 1], [0.7, 1]]}, "lies outside the mesh"),
        (UNCERTAIN | {"fields.V.regions.wire.imposed_flux": ["volts", 0]}, "'volts' through the imposed flux"),
    ],
)
def test_what_cannot_be_shown_is_refused_before_the_solve(overrides, message):
    with pytest.raises(pfem.InputError, match=message):
        pfem.prepare(pfem.load_case(SHEATHED, overrides))


def test_each_field_has_its_own_pictures_marks_and_units():
    solution = pfem.solve(SHEATHED)
    ax = plot.mean(solution, new_axes(), field="V")
    assert ax.get_title("left") == "Potential (V)" and ax.get_ylim() == (0, 0.5)
    assert [mark.text for mark in Maps(solution, "V").marks] == ["half = 1"]
    assert not any("half" in mark.text for mark in Maps(solution).marks)
    assert Maps(solution, "V").net.step == pytest.approx(0.3)
    assert plot.std(solution, new_axes(), field="V").get_title("left") == "Standard deviation of Potential (V)"
    for name, title, value in (("heat", "V.loss (W/m³)", 12), ("current", "Size of the flux (A/m²)", 6)):
        ax = plot.named_view(solution, name, new_axes())
        assert ax.get_title("left") == title and np.allclose(ax.images[0].get_array(), value)
    assert plot.line(solution, "along", new_axes()).get_ylabel() == "Potential (V)"
    assert {"Temperature (°C)", "Potential (V)"} <= {ax.get_title("left") for ax in plot.overview(solution).axes}
    assert "<img" in solution._repr_html_()
    with pytest.raises(pfem.InputError, match="no field 'W'"):
        plot.mean(solution, field="W")


def test_no_flow_lines_are_drawn_under_advection():
    case = {"mesh": SQUARE, "equation": {"conductivity": 1}, "boundaries": FALLING}
    assert Maps(pfem.solve(case)).net.lines
    assert not Maps(pfem.solve(pfem.load_case(case, {"equation.advection": [5, 0]}))).net.lines


@pytest.mark.parametrize(
    "kind", ["steady", "time", "uncertain", "sensors", pytest.param("sensors in time", marks=pytest.mark.slow)]
)
@pytest.mark.slow
def test_a_stored_solution_makes_a_report_of_every_field(kind, tmp_path):
    overrides = (IN_TIME if "time" in kind else {}) | (UNCERTAIN if kind not in ("steady", "time") else {})
    if "sensors" in kind:
        when = "time" in kind
        rows = ["x,y,value" + ",time" * when, "0.5,0.2,1" + ",0.25" * when, "0.25,0.2,0.5" + ",0.5" * when]
        (tmp_path / "read.csv").write_text("\n".join(rows))
        overrides |= {"measurements": {"file": str(tmp_path / "read.csv"), "field": "V", "noise": 0.01}}
    pfem.solve(pfem.load_case(SHEATHED, overrides), jobs=1).write(tmp_path / "first")
    solution = pfem.load(tmp_path / "first")
    solution.write(tmp_path / "again", report=True)
    page = (tmp_path / "again" / "report.html").read_text("utf-8")
    for words in ("Potential runs from", "Balance of Potential", "inflow (A/m)", "div(k grad V)", "Potential at (0.5"):
        assert words in page
    assert ("The field of Potential through time" in page) == ("time" in kind)
    assert list(solution.summary["fields"]["V"]["boundaries"]) == ["left", "right"]
    assert ("reading (V)" in page) == ("sensors" in kind)
    assert columns_of(solution, "along")["mean"] == pytest.approx(np.linspace(0, 2, 5), abs=0.01)
    readings = [sum(mark.reading is not None for mark in Maps(solution, name).marks) for name in "uV"]
    assert readings == [0, 2 * ("sensors" in kind)]


def test_the_terminal_gives_the_conditions_and_the_flows_of_each_field(tmp_path):
    with contextlib.chdir(tmp_path):
        assert CliRunner().invoke(main, ["init", "busbar"]).exit_code == 0
        checked = CliRunner().invoke(main, ["check", "busbar.toml", "--report"]).stdout
        solved = CliRunner().invoke(main, ["solve", "busbar.toml"]).stdout
    assert re.search(r"Field V: .*feed +0.05 +floating", checked, re.S)
    assert "Field V: from 0 to" in solved and re.search(r"Flows of V into.*\n +feed +240000\n +load +-240000", solved)


@pytest.mark.slow
def test_paraview_shows_a_further_field_where_it_lives(tmp_path):
    pfem.sweep(SHEATHED, {"parameters.volts": [1, 2]}, jobs=1, out=tmp_path, report=True, progress=False)
    (tmp_path / "drive.py").write_text(IN_PARAVIEW)
    assert pvpython(tmp_path / "drive.py", tmp_path) == pytest.approx({"top": 0.5, "highest": 2})
    assert not np.array_equal(*(pixels((tmp_path / name).read_bytes()) for name in ("shot.png", "shot.V.png")))
