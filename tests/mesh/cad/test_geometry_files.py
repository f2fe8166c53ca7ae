"""STEP, BREP and DXF files as CAD programs write them."""

import contextlib
import json
from math import pi
from pathlib import Path

import ezdxf
import pytest
from click.testing import CliRunner
from netgen import occ

import pfem
from pfem.cli import main
from pfem.errors import InputError
from pfem.mesh.cad.job import GeometryFile
from pfem.mesh.cad.mesher import mesh_geometry
from pfem.mesh.describe import describe

MESHES = Path(__file__).parents[3] / "meshes"
CORNERS = [(0, 0), (100, 0), (100, 50), (0, 50)]


def measures(path, **options):
    found = describe(mesh_geometry(GeometryFile(path, **options)))
    return found["regions"] | found["boundaries"]


def on(layer, **others):
    return {"dxfattribs": {"layer": layer, **others}}


@contextlib.contextmanager
def drawing(path, version="R2010"):
    document = ezdxf.new(version)
    yield document.modelspace()
    document.saveas(path)


def two_solids(start):
    a, b = occ.Box((0, 0, 0), (2, 2, 2)), occ.Box((start, 0, 0), (3, 1, 1))
    a.solids.name, b.solids.name, b.faces.Max(occ.X).name = "base", "lug", "tip"
    return occ.Compound([a, b])


def test_touching_solids_are_glued_and_keep_their_names(tmp_path):
    two_solids(2).WriteStep(str(tmp_path / "Träger 1.STP"))
    found = json.loads(CliRunner().invoke(main, ["mesh", str(tmp_path / "Träger 1.STP"), "--json"]).stdout)
    assert found["regions"] == pytest.approx({"base": 8, "lug": 1}) and found["pieces"] == 1
    assert found["surface"] == pytest.approx(28) and len(found["boundaries"]) == 11 and not found["unnamed_surface"]
    assert found["boundary_centres"]["tip"] == pytest.approx([3, 0.5, 0.5])
    assert found["region_centres"]["lug"] == pytest.approx([2.5, 0.5, 0.5])


INCH = (
    "CONVERSION_BASED_UNIT('INCH',#9001) LENGTH_UNIT() NAMED_UNIT(#9003) );\n"
    "#9001 = LENGTH_MEASURE_WITH_UNIT(LENGTH_MEASURE(2.54),#9002);\n"
    "#9003 = DIMENSIONAL_EXPONENTS(1.,0.,0.,0.,0.,0.,0.);\n"
    "#9002 = ( LENGTH_UNIT() NAMED_UNIT(*) SI_UNIT(.CENTI.,.METRE.)"
)


@pytest.mark.parametrize("unit, word", [("LENGTH_UNIT() NAMED_UNIT(*) SI_UNIT($,.METRE.)", " metres"), (INCH, "inch")])
def test_lengths_are_the_files_own_numbers(tmp_path, unit, word):
    path = tmp_path / "a.step"
    occ.Box((0, 0, 0), (1, 2, 3)).WriteStep(str(path))
    path.write_text(path.read_text().replace("LENGTH_UNIT() NAMED_UNIT(*) SI_UNIT(.MILLI.,.METRE.)", unit))
    mesh = mesh_geometry(GeometryFile(path, scale=2))
    assert mesh.bounds[:, 1] == pytest.approx([2, 4, 6]) and word in mesh.notes[0] and list(mesh.regions) == ["solid1"]


def test_brep_files_with_copies_of_one_solid_or_with_flat_faces(tmp_path):
    cube = occ.Box((0, 0, 0), (1, 1, 1))
    occ.Compound([cube, cube.Located(occ.TopLoc_Location(occ.Translation((1, 0, 0))))]).WriteBrep(
        str(tmp_path / "a.brep")
    )
    found = measures(tmp_path / "a.brep")
    assert found == pytest.approx(dict.fromkeys(["solid1", "solid2", *(f"face{n}" for n in range(1, 11))], 1))
    occ.WorkPlane().Circle(2).Face().WriteBrep(str(tmp_path / "b.brep"))
    assert measures(tmp_path / "b.brep") == pytest.approx({"solid1": 4 * pi, "face1": 4 * pi})


def test_overlapping_solids_are_refused(tmp_path):
    two_solids(1).WriteStep(str(tmp_path / "a.step"))
    with pytest.raises(InputError, match=r"a.step: the solids 'base' and 'lug' overlap near \(1.5, 0.5, 0.5\)"):
        measures(tmp_path / "a.step")


@pytest.mark.parametrize("name", ["heat_sink.step", "floor_heating.dxf"])
@pytest.mark.parametrize("damage", [lambda b: b[: len(b) // 2], lambda b: b[: len(b) // 2] + b[-len(b) // 3 :]])
def test_a_damaged_file_is_refused(tmp_path, name, damage):
    (tmp_path / name).write_bytes(damage((MESHES / name).read_bytes()))
    done = CliRunner().invoke(main, ["mesh", str(tmp_path / name)])
    assert done.exit_code == 2 and name in done.stderr and "again" in done.stderr


def test_loose_lines_with_gaps_repeats_and_labels(tmp_path):
    with drawing(tmp_path / "a.dxf", "R12") as sheet:
        for start, end in [((0, 0), (100, 0)), ((0, 50), (100, 50.0003)), ((0, 50), (0.0002, 0)), ((0, 0), (100, 0))]:
            sheet.add_line(start, end, **on("Wall"))
        sheet.add_arc((100, 25), 25, -90, 90, **on("WALL"))
        sheet.add_line((30, 0), (30, 50), **on("Wall"))
        sheet.add_line((10, 0.0001), (60, 0), **on("warm"))
        sheet.add_text("wall", **on("Wall"))
        sheet.add_circle((500, 0), 400, **on("frame"))
    found = describe(mesh_geometry(GeometryFile(tmp_path / "a.dxf", ignore=("Frame",))))
    assert found["regions"] == pytest.approx({"Wall": 5000 + 312.5 * pi}, rel=1e-5)
    assert found["boundaries"] == pytest.approx({"warm": 50}, rel=1e-5)


def test_curves_stay_curved_also_in_mirrored_and_stretched_blocks(tmp_path):
    with drawing(tmp_path / "a.dxf") as sheet:
        sheet.add_lwpolyline(CORNERS, close=True, **on("plate"))
        block = sheet.doc.blocks.new("D")
        block.add_lwpolyline([(0, -4, 1), (0, 4, 0)], format="xyb", close=True)
        sheet.add_blockref("D", (10, 10), **on("mirrored", xscale=-1))
        sheet.add_blockref("D", (20, 10), **on("stretched", xscale=2, rotation=30))
        sheet.add_blockref("D", (40, 10), **on("row")).grid((1, 3), (0, 10))
        sheet.add_ellipse((20, 35), (10, 3), 0.5, **on("bore"))
        sheet.add_open_spline([(50, 30), (60, 50), (70, 30)], degree=2, **on("arch"))
        sheet.add_line((50, 30), (70, 30), **on("arch"))
        sheet.add_rational_spline([(90, 30), (90, 40), (80, 40)], [1, 0.5**0.5, 1], degree=2, **on("quarter"))
        sheet.add_lwpolyline([(80, 40), (80, 30), (90, 30)], **on("quarter"))
    found = describe(mesh_geometry(GeometryFile(tmp_path / "a.dxf", holes=("BORE",))))
    right = {"mirrored": 8 * pi, "stretched": 16 * pi, "row": 24 * pi, "arch": 400 / 3, "quarter": 25 * pi}
    assert found["regions"] == pytest.approx(right | {"plate": 5000 - sum(right.values()) - 54.5 * pi}, rel=1e-8)
    assert found["region_centres"]["mirrored"] == pytest.approx([10 - 16 / (3 * pi), 10])
    assert list(found["boundaries"]) == ["bore"]


@pytest.mark.parametrize(
    "lines, message",
    [
        ([[(10, 10), (20, 10), (20, 20), (10, 20), (10, 10.1)]], r"'bad' is open between \(10, 10\) and \(10, 10.1\)"),
        ([[(10, 10), (20, 10), (20, 20)], [(19.9, 20), (10, 20), (10, 10.1)]], "'bad' is open"),
        ([[(10, 10), (20, 20), (20, 10), (10, 20), (10, 10)]], r"'bad' crosses.*\(15, 15\)"),
        ([[(10, 10), (20, 20), (20, 10)], [(20, 10), (10, 20), (10, 10)]], r"'bad' crosses.*\(15, 15\)"),
        ([[(100, 0), (100, 20), (120, 20), (120, 0), (110, 0)]], "'bad' is open"),
        ([[*CORNERS, CORNERS[0]]], "'plate' and 'bad' have the same outline"),
    ],
)
def test_a_bad_outline_is_refused_with_its_layer_and_place(tmp_path, lines, message):
    with drawing(tmp_path / "a.dxf") as sheet:
        sheet.add_lwpolyline(CORNERS, close=True, **on("plate"))
        for points in lines:
            sheet.add_lwpolyline(points, **on("bad"))
    with pytest.raises(InputError, match=message):
        measures(tmp_path / "a.dxf")


def test_check_draws_the_names_even_for_a_case_that_fails(tmp_path):
    case, page = tmp_path / "a.toml", tmp_path / "a.model.html"
    case.write_text(
        'mesh.blocks = [{ region = "<b>", circle = { centre = [0, 0], radius = 1 } }]\nregions.c.source = 1'
    )
    for _ in range(2):
        done = CliRunner().invoke(main, ["check", str(case), "--report"])
        assert done.exit_code == 2 and "no region 'c'" in done.stderr
        assert "&lt;b&gt;" in page.read_text("utf-8") and "data:image/png" in page.read_text("utf-8")
    page.write_text("mine")
    assert "not overwritten" in CliRunner().invoke(main, ["check", str(case), "--report"]).stderr
    assert page.read_text() == "mine"


def test_a_sweep_meshes_a_file_at_each_size_and_round_pieces_may_stand_apart(tmp_path):
    with drawing(tmp_path / "a.dxf") as sheet:
        for x in (0, 3):
            sheet.add_circle((x, 0), 1, **on("bar"))
    case = {
        "mesh": {"file": tmp_path / "a.dxf", "degree": 1},
        "equation": {"conductivity": 1, "source": 8},
        "boundaries": {"rest": {"value": 0}},
        "quantities": {"total": {"integral": "all"}},
    }
    coarse, fine = pfem.sweep(case, {"mesh.size": [0.5, 0.1]}, jobs=1, out=False)
    assert abs(fine["total.mean"] - 2 * pi) < 1.96 * fine["total.std"] < coarse["total.std"] / 2
