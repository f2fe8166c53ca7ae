"""`--report`, read as text, in Chromium and in ParaView."""

import base64
import datetime
import html
import io
import re
import shutil

import numpy as np
import pytest
from click.testing import CliRunner
from matplotlib.image import imread
from viewers import chromium, open_page, pixels, pvpython

import pfem
from pfem.cli import main

TITLE = "</title><script>alert(1)</script> $x^$ & 壁 {{ 7 * 7 }}"
CASE = f"""
title = "{TITLE}"
[output]
name = "'\\"); 1 / 0 # $"
[parameters]
k = 1
[mesh]
box = [[0, 2], [0, 1]]
cells = [4, 2]
degree = 2
[equation]
conductivity = "k"
[regions."<i>_$r"]
where = "x < 1"
[boundaries]
xmin.value = 1
ymax.value = 0
[quantities]
"<b>T$" = {{ point = [1, 0.5], expect = [5, 6], unit = "<u>" }}
Q = {{ inflow = "xmin" }}
[lines."a/b"]
from = [0, 0]
to = [2, 1]
"""
IN_PARAVIEW = """
import json, runpy, sys
from pathlib import Path
from paraview import simple
root, found = Path(sys.argv[1]), {}
for name in ("moved", "sweep", "wire"):
    simple.ResetSession()
    sys.argv[1:] = [str(root / f"{name}.png")]
    if name == "moved":  # as `paraview --script` runs it, with no __file__
        exec((root / name / "view.py").read_text(), {})
    else:
        runpy.run_path(str(root / name / "view.py"))
    reader = next(source for source in simple.GetSources().values() if hasattr(source, "FileName"))
    found[name] = {"file": str(reader.FileName), "times": list(simple.GetTimeKeeper().TimestepValues)}
    found[name]["views"] = len(simple.GetViews())
for file in root.glob("cells/*/solution.vtu"):
    reader = simple.OpenDataFile(str(file))
    probe = simple.ProbeLocation(Input=reader, ProbeType="Fixed Radius Point Source")
    probe.ProbeType.Center = json.loads(file.with_name("point.json").read_text())
    # ParaView 5.11 gives every 27-node hex a volume of zero, its own reference cell too.
    body = simple.Tetrahedralize(Input=reader) if file.parent.name == "hex" else reader
    sums = simple.servermanager.Fetch(simple.IntegrateVariables(Input=body)).GetCellData()
    found[file.parent.name] = {
        "type": simple.servermanager.Fetch(reader).GetCellType(0),
        "value": simple.servermanager.Fetch(probe).GetPointData().GetArray("mean").GetValue(0),
        "measure": next(filter(None, map(sums.GetArray, ("Volume", "Area", "Length")))).GetValue(0),
    }
print(json.dumps(found))
"""
SERIES_IN_PARAVIEW = """
import json, runpy, sys
from pathlib import Path
from paraview import simple
root = Path(sys.argv[1])
sys.argv[1:] = [str(root / "series.png")]
runpy.run_path(str(root / "view.py"))
sums = simple.servermanager.Fetch(simple.IntegrateVariables(Input=simple.FindSource("outline and interfaces")))
clock, outline = simple.GetTimeKeeper(), sums.GetCellData().GetArray("Length").GetValue(0)
print(json.dumps({"times": len(clock.TimestepValues), "now": clock.Time, "outline": outline}))
"""


def parabola(dim, **mesh):
    """u = x², which quadratic cells hold exactly."""
    tables = {"equation": {"conductivity": 1, "source": -2}, "boundaries": {"rest": {"value": "x^2"}}}
    mesh |= {"box": [[0, 2]] * dim, "cells": [2] * dim, "degree": 2}
    return pfem.solve({"mesh": mesh, "accuracy": {"mesh_error": False}, **tables})


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("reports")
    (root / "case.toml").write_text(CASE, encoding="utf-8")
    for words in (
        ["solve", "--set", "parameters.k=3", "--out", root / "first"],
        ["sweep", "--vary", "parameters.k=1,-1,2", "--jobs", "1", "--out", root / "sweep"],
    ):
        done = CliRunner().invoke(main, [*map(str, words), str(root / "case.toml"), "--report"])
        assert done.exit_code == 3, done.output
    shutil.move(root / "first", root / "moved")
    parabola(1).write(root / "wire", report=True)
    return root


def page(folder):
    return (folder / "report.html").read_text(encoding="utf-8")


def test_the_answers_come_first_and_the_case_last(root):
    text = page(root / "moved")
    assert re.findall("<h2>(.*?)</h2>", text) == [
        *("Answers", "Pictures", "The model as read", "Error budget", "Convergence"),
        *("What the bars leave out", "The case"),
    ]
    assert text.index("Not everything that was asked for is met") < text.index("5 to 6: not met")
    assert "diverges" in text and f"pfem {pfem.__version__}" in text
    assert '<pre id="changes">parameters.k = 3</pre>' in text
    assert html.unescape(re.search('<pre id="case">(.*?)</pre>', text, re.DOTALL)[1]) == CASE


def test_the_interval_is_rounded_outwards(root):
    low, high = pfem.solve(root / "case.toml").quantities["<b>T$"].interval
    shown = list(map(float, re.search(r'class="number">([\d.]+) to ([\d.]+)<', page(root / "moved")).groups()))
    assert shown[0] <= low < high <= shown[1] and np.ptp(shown) < 1.1 * (high - low)


@pytest.mark.parametrize("name", ["moved", "sweep"])
def test_a_page_holds_no_markup_of_the_users_and_no_path(root, name):
    text = page(root / name)
    assert not re.search("<script|<i>|<u>|<b>T[$]|https?:", text) and str(root) not in text
    assert pixels((root / name / "overview.png").read_bytes()).std() > 10


def test_a_case_without_a_file_or_a_mesh_error_says_what_it_is(root):
    text = page(root / "wire")
    assert "equation.source = -2" in text and "no quantities" in text and "which was not measured" in text


def test_the_overview_of_a_solid_has_its_surface_and_a_slice():
    titles = [ax.get_title("left") for ax in pfem.plot.overview(parabola(3)).axes]
    assert titles[:2] == ["u on the surface", re.fullmatch(r"u at z = [\d.]+", titles[1])[0]]
    assert "Standard deviation on the surface" in titles


def test_a_body_thinner_than_a_pixel_still_gets_its_picture():
    blocks = [{"region": "a", "box": [[0, 1e4], [0, 1]]}, {"region": "a", "box": [[0, 1], [0, 1e4]]}]
    tables = {"equation": {"conductivity": 1}, "boundaries": {"rest": {"h": 1, "ambient": 7}}}
    ax = pfem.plot.overview(pfem.solve({"mesh": {"size": 5000, "blocks": blocks}, **tables})).axes[0]
    assert ax.images[0].get_array().mean() == pytest.approx(7)


def test_the_pages_in_chromium(root):
    with chromium() as browser:
        for name, words in (("moved", ["<b>T$", "<u>", "diverges"]), ("sweep", ["<b>T$ (<u>)", "failed", "unmet"])):
            open_page(browser, root / name / "report.html")
            assert browser.title == browser.find_element("tag name", "h1").text == TITLE
            answers = browser.find_element("id", "answers").text
            assert all(word in answers for word in words)
            assert browser.execute_script("return document.images.length") >= 1


@pytest.mark.slow
def test_view_py_and_quadratic_cells_in_paraview(root):
    cells = {"line": (1, 21), "triangle": (2, 22), "quad": (2, 28), "tet": (3, 24), "hex": (3, 29)}
    for kind, (dim, _) in cells.items():
        parabola(dim, **({"cell_type": kind} if dim > 1 else {})).write(root / "cells" / kind)
        (root / "cells" / kind / "point.json").write_text(str([*[0.3, 0.6, 0.8][:dim], 0, 0][:3]))
    script = root / "moved/drive.py"
    script.write_text(IN_PARAVIEW)
    found = pvpython(script, root)
    for kind, (dim, number) in cells.items():
        assert found[kind] == pytest.approx({"type": number, "value": 0.09, "measure": 2**dim}, rel=1e-3), kind
    assert str(root / "moved/solution.vtu") in found["moved"]["file"]
    assert found["sweep"]["times"] == [0, 2]
    for name in ("moved", "sweep", "wire"):
        halves = np.split(pixels((root / f"{name}.png").read_bytes()), 2, axis=1)
        coloured = [(np.ptp(half, axis=2) > 40).mean() for half in halves]
        assert found[name]["views"] == 2 and min(coloured) > (0.001 if name == "wire" else 0.15), name
        assert not np.array_equal(*halves)


def test_views_materials_and_a_skewed_input(tmp_path):
    case = {
        "parameters": {"k": {"distribution": "lognormal", "mean": 1, "std": 1}, "two": "4 / 2"},
        "mesh": {"box": [[0, 1]], "cells": 4},
        "equation": {"conductivity": "two"},
        "regions": {"clay": {"where": "x < 0.5", "conductivity": "k"}},
        "boundaries": {"xmin": {"value": "two"}, "xmax": {"value": 0}},
        "quantities": {"Q": {"inflow": "xmin", "tolerance": 0.01}},
        "output": {"name": "<i>Head", "unit": "m", "length_unit": "m", "flow_unit": "m/s"},
        "views": {"../a": {"show": "flux", "window": [0.2, 0.6]}},
    }
    pfem.solve(case, jobs=1).write(tmp_path, report=True)
    text = re.sub("</td><td>", " | ", page(tmp_path))
    assert len(list(tmp_path.glob("views/*.png"))) == 1 and "&lt;i&gt;Head" in text and "<i>" not in text
    assert "clay | 0.5 | k (uncertain)" in text and "(elsewhere) |  | 2" in text and "value = 2 m" in text
    assert "k (m/s) | 0.138 to 3.62" in text  # exp(-log(2) / 2 ± 1.96 sqrt(log(2)))
    assert "Q (numerical error)" in text and "conductivity (m/s)" in text and "inflow (m/s)" in text


@pytest.mark.slow
def test_a_field_in_time_is_stepped_through_in_chromium_and_paraview(tmp_path):
    case = {
        "mesh": {"box": [[0, 2], [0, 1]], "cells": [4, 2], "degree": 3},
        "equation": {"conductivity": 1, "capacity": 1},
        "interfaces": {"joint": {"where": "x == 1", "towards": [1, 0], "resistance": 1}},
        "boundaries": {"xmin": {"value": "t"}},
        "time": {"end": 3, "initial": 0, "outputs": 3},
    }
    pfem.solve(case).write(tmp_path, report=True)
    with chromium() as browser:
        open_page(browser, tmp_path / "report.html")
        for time, label in enumerate(browser.find_elements("css selector", ".steps label"), 1):
            label.click()
            shown = [image for image in browser.find_elements("css selector", ".steps img") if image.is_displayed()]
            assert [image.get_attribute("alt") for image in shown] == [f"u at t = {time}"]
        assert time == 3
    (tmp_path / "drive.py").write_text(SERIES_IN_PARAVIEW)
    found = pvpython(tmp_path / "drive.py", tmp_path)
    assert found == pytest.approx({"times": 3, "now": 3, "outline": 8})  # the interface has two faces


TWO_WALLS = {
    "mesh": {"box": [[0, 1]], "cells": 2},
    "equation": {"conductivity": 1},
    "boundaries": {"xmin": {"value": 1}, "xmax": {"h": 2, "ambient": 0}},
    "quantities": {"T": {"point": [0.5]}, "same": {"formula": "T"}, "double": {"formula": "2 * T"}},
    "output": {"project": "Weir <3>", "author": "A & B", "date": datetime.date(2024, 5, 6)},
}


def test_a_sweep_draws_equal_answers_once_and_each_report_has_the_head(tmp_path):
    pfem.sweep(TWO_WALLS, {"equation.conductivity": [1, 2]}, jobs=1, out=tmp_path / "sweep", report=True)
    pfem.solve(TWO_WALLS).write(tmp_path / "solve", report=True)
    pages = [(tmp_path / name / "report.html").read_text(encoding="utf-8") for name in ("sweep", "solve")]
    assert all(f"<td>{text}</td>" in page for page in pages for text in ("Weir &lt;3&gt;", "A &amp; B", "2024-05-06"))
    curves = base64.b64decode(re.search(r"svg\+xml;base64,([^\"]*)", pages[0])[1]).decode()
    assert re.findall(r">([^<]*), with 95% bars", curves) == ["T = same", "double"]


def test_a_notebook_shows_the_picture_of_a_solution():
    html = pfem.solve(TWO_WALLS)._repr_html_()
    picture = imread(io.BytesIO(base64.b64decode(re.search(r"png;base64,([^\"]*)", html)[1])))
    assert picture.shape[1] == 1600 and picture.std() > 0.02 and "<td>double</td>" in html
