"""A DXF file gives the model that a CAD program shows, and its slips are refused with their place."""

import re
import time
from math import pi

import ezdxf
import pytest
from click.testing import CliRunner
from ezdxf import xclip

import pfem
from pfem.cli import main
from pfem.errors import InputError
from pfem.mesh.cad.drawing import survey_of
from pfem.mesh.cad.job import GeometryFile
from pfem.mesh.cad.mesher import mesh_geometry
from pfem.mesh.describe import describe


def corners(left, bottom, right, top):
    return [(left, bottom), (right, bottom), (right, top), (left, top)]


def rectangle(layout, layer, *sides):
    return layout.add_lwpolyline(corners(*sides), close=True, dxfattribs={"layer": layer})


def line(layout, layer, *points):
    return layout.add_lwpolyline(points, dxfattribs={"layer": layer})


def hatch(layout, layer, *loops, style=0):
    made = layout.add_hatch(dxfattribs={"layer": layer})
    made.dxf.hatch_style = style
    for loop in loops:
        made.paths.add_polyline_path(loop)
    return made


def insert(layout, block, point, layer="0", **others):
    return layout.add_blockref(block.name, point, dxfattribs={"layer": layer, **others})


class Sheet:
    def __init__(self, folder):
        self.document, self.path = ezdxf.new(), folder / "a.dxf"
        self.space = self.document.modelspace()

    def block(self, base=(0, 0)):
        return self.document.blocks.new(f"B{len(self.document.blocks)}", base)

    def file(self, **options):
        self.document.saveas(self.path)
        return GeometryFile(self.path, **options)

    def meshed(self, join=None, **options):
        return describe(mesh_geometry(self.file(**options), join=join))

    def remarks(self, join=None, **options):
        """Quicker than meshing."""
        return "\n".join(survey_of(self.file(**options), join).remarks)


@pytest.fixture
def sheet(tmp_path):
    return Sheet(tmp_path)


def test_nested_references_keep_their_shape_and_pitch(sheet):
    plate, turned, skew, disc, array = (sheet.block(base) for base in [(1, 1), *[(0, 0)] * 4])
    rectangle(plate, "0", 1, 1, 11, 3)
    insert(turned, plate, (0, 0), rotation=90)
    insert(sheet.space, turned, (20, 0), "turned", xscale=3)
    disc.add_circle((0, 0), 1)
    insert(skew, disc, (1, 0), rotation=30, xscale=2)
    insert(sheet.space, skew, (30, 0), "skew", yscale=3, rotation=90)
    insert(array, plate, (0, 0)).grid((2, 2), (5, 20))
    insert(sheet.space, array, (0, 20), "array", xscale=-2, yscale=2)
    insert(sheet.space, plate, (-40, 10), "underside", extrusion=(0, 0, -1))
    found = sheet.meshed()
    assert found["regions"] == pytest.approx({"turned": 60, "skew": 6 * pi, "array": 320, "underside": 20})
    right = {"turned": [17, 5], "skew": [30, 1], "array": [-30, 27], "underside": [35, 11]}
    assert found["region_centres"] == {name: pytest.approx(point, abs=1e-5) for name, point in right.items()}


def test_what_is_hidden(sheet):
    sheet.document.layers.add("off").off()
    sheet.document.layers.add("frozen").freeze()
    block = sheet.block()
    rectangle(block, "steel", 0, 0, 1, 2)
    rectangle(block, "0", 2, 0, 3, 2)
    insert(sheet.space, block, (0, 0), "off")
    insert(sheet.space, block, (10, 0), "frozen")
    insert(sheet.space, block, (20, 0), "shown", invisible=1)
    sheet.space.add_3dface(corners(4, 4, 6, 6), dxfattribs={"layer": "faces"})
    found = sheet.meshed()
    assert found["regions"] == pytest.approx({"steel": 2})
    for note in r"'off'.*\(2.5, 1\)", r"'frozen'.*\(10, 0\)", r"'faces'.*3DFACE.*\(5, 5\)":
        assert re.search(note, "\n".join(found["notes"]))


def test_clipped_references(sheet):
    tube, row, outer = sheet.block(), sheet.block(), sheet.block()
    for radius in 2, 3:
        tube.add_circle((0, 0), radius)
    for x in range(0, 40, 10):
        rectangle(row, "0", x, 0, x + 4, 2)
    line(row, "floor", (0, 0), (34, 0))

    def clipped(reference, *sides):
        clip = xclip.XClip(reference)
        clip.set_block_clipping_path(corners(*sides))
        return clip

    clipped(insert(sheet.space, tube, (0, 20), "half", rotation=90), 0, -5, 5, 5)
    clipped(insert(outer, row, (0, 0)), 0, -1, 23, 2)
    clipped(insert(sheet.space, outer, (0, 0), "twice", xscale=-2), 1, -5, 50, 5)
    clipped(insert(sheet.space, tube, (20, 20), "disabled"), 0, 0, 1, 1).disable_clipping()
    clipped(insert(sheet.space, tube, (30, 20), "inverted"), 0, 0, 3.5, 3.5).invert_clipping_path(
        [(-9, -9), (9, 9)], ignore_acad_compatibility=True
    )
    found = sheet.meshed()
    right = {"half": 2.5 * pi, "twice": 40, "disabled": 5 * pi, "inverted": 3.75 * pi}
    assert found["regions"] == pytest.approx(right) and found["boundaries"] == pytest.approx({"floor": 20})
    assert found["region_centres"]["half"][1] > 21


def test_polylines_with_a_width(sheet):
    def wide(layer, points, close=False, **others):
        sheet.space.add_lwpolyline(points, "xyseb", close=close, dxfattribs={"layer": layer, **others})

    wide("ring", [(-9, 0, 0, 0, 1), (9, 0, 0, 0, 1)], True, const_width=2)
    wide("dot", [(-1, 0, 2, 2, -1), (1, 0, 2, 2, -1)], True)
    wide("frame", corners(20, 0, 30, 10), True, const_width=2)
    wide("bend", [(40, 0, 1, 1, 0), (50, 0, 1, 1, 1), (50, 10, 1, 1, 0), (40, 10)])
    wide("horn", [(60, 0, 0, 2, 1), (60, 10)])
    attributes = {"layer": "old", "default_start_width": 1, "default_end_width": 1, "extrusion": (0, 0, -1)}
    sheet.space.add_polyline2d([(20, 0), (30, 0), (30, 5)], dxfattribs=attributes)
    found = sheet.meshed()
    right = {"ring": 36 * pi, "dot": 4 * pi, "frame": 80, "bend": 20 + 5 * pi, "horn": 5 * pi, "old": 15}
    assert found["regions"] == pytest.approx(right) and found["region_centres"]["old"][0] < 0


def test_closed_curves_as_programs_write_them(sheet):
    for number, turn in enumerate([6.28319, 6.283, 6.2831]):
        sheet.space.add_ellipse((-30, 20 * number), (10, 0), 0.5, 0, turn, dxfattribs={"layer": "ellipses"})
    fit = sheet.space.add_spline(corners(0, 50, 10, 60), dxfattribs={"layer": "fit"})
    periodic = sheet.space.add_spline(dxfattribs={"layer": "periodic"})
    periodic.control_points, periodic.knots = corners(0, 0, 30, 30), range(5)
    fit.closed = periodic.closed = True
    # A periodic cubic encloses 61/90 of its square of control points, and passes 2/3 of the way to each.
    right = {"ellipses": 150 * pi, "periodic": 610, "fit": 225 * 61 / 90}
    sheet.file()
    periodic.knots = range(8)
    assert describe(mesh_geometry(GeometryFile(sheet.path)))["regions"] == pytest.approx(right)


def test_hatches_with_islands_and_edge_paths(sheet):
    rectangle(sheet.space, "wall", -5, -5, 100, 40)
    hatch(sheet.space, "wall", corners(-5, -5, 100, 40.01))
    for style, layer in enumerate(["normal", "outer", "ignore"]):
        x = 20 * style
        hatch(sheet.space, layer, *(corners(x + n, n, x + 10 - n, 10 - n) for n in (2, 0, 4)), style=style)
    edges = hatch(sheet.space, "edges")
    edges.dxf.extrusion = (0, 0, -1)
    path = edges.paths.add_edge_path()
    path.add_line((-70, 0), (-80, 0))
    path.add_arc((-75, 10), 5, 0, 180, ccw=False)
    path.add_line((-70, 0), (-70, 10))
    path.add_spline(control_points=[(-80, 10), (-86, 5), (-80, 0)], knot_values=[0, 0, 0, 1, 1, 1], degree=2)
    edges.paths.add_edge_path().add_ellipse((-75, 5), (2, 0), 0.5)
    rectangle(sheet.space, "outline", 0, 20, 10, 30)
    hatch(sheet.space, "filling", corners(0, 20, 10, 30))
    sheet.space.add_solid([(20, 20), (24, 20), (20, 25), (24, 25)], dxfattribs={"layer": "solid"})
    found = sheet.meshed()
    right = {"normal": 68, "outer": 64, "ignore": 100, "edges": 120 + 10.5 * pi, "filling": 100, "solid": 20}
    assert found["regions"] == pytest.approx(right | {"wall": 105 * 45 - sum(right.values())})
    assert re.search(r"'outline' is covered.*\(5, 25\)", found["notes"][-1])


def test_an_outline_inside_one_of_its_layer_is_a_hole_unless_it_is_filled(sheet):
    circles = {0: "aa", 10: "aaaa", 20: "aba", 30: "aa", 40: "aa"}
    for x, layers in circles.items():
        for radius, layer in zip((4, 3, 2, 1), layers, strict=False):
            sheet.space.add_circle((x, 0), radius, dxfattribs={"layer": f"{layer}{x}"})
    sheet.space.add_circle((30, 0), 3, dxfattribs={"layer": "water"})
    hatch(sheet.space, "oil", [(37, 0, 1), (43, 0, 1)])
    hatch(sheet.space, "island", [(46, 0, 1), (54, 0, 1)], [(47, 0, 1), (53, 0, 1)])
    sheet.space.add_circle((50, 0), 3, dxfattribs={"layer": "island"})
    right = {"a0": 7, "a10": 10, "a20": 11, "b20": 5, "a30": 7, "water": 9, "a40": 7, "oil": 9, "island": 7}
    assert sheet.meshed()["regions"] == pytest.approx({name: pi * area for name, area in right.items()})


def test_entities_of_no_size_do_no_harm(sheet):
    sheet.space.add_lwpolyline([(0, 0, 1e-17), (9, 0), (9, 4), (0, 4)], "xyb", close=True, dxfattribs={"layer": "wall"})
    hatch(sheet.space, "wall").paths.add_edge_path()
    sheet.space.add_circle((1, 1), 0)
    sheet.space.add_arc((3, 3), 1, 5, 5)
    sheet.space.add_polyline2d([])
    assert sheet.meshed()["regions"] == pytest.approx({"wall": 36})


def test_a_loose_structure_is_repaired_and_no_unit_is_invented(tmp_path):
    entity = "0\nCIRCLE  \n8\nbar \n10\n0 \n20\n0\n40\n1\n"
    (tmp_path / "a.dxf").write_text(f"0\nSECTION \n2\nENTITIES  \n{entity}0\nENDSEC\n0\nENDSEC\n0\nEOF \n")
    found = describe(mesh_geometry(GeometryFile(tmp_path / "a.dxf")))
    assert found["regions"] == pytest.approx({"bar": pi}) and "declares no unit" in found["notes"][0]


def test_a_binary_file_and_patterns_of_layers(sheet):
    rectangle(sheet.space, "wall", 0, 0, 10, 10)
    for layer, x in [("PIPE-1", 1), ("pipe-2", 3), ("A-ANNO-X", 5), ("old [2]", 7)]:
        rectangle(sheet.space, layer, x, 1, x + 1, 2)
    sheet.document.saveas(sheet.path, fmt="bin")
    found = describe(mesh_geometry(GeometryFile(sheet.path, holes=("Pipe-?",), ignore=("a-anno-*", "old [2]"))))
    assert found["regions"] | found["boundaries"] == pytest.approx({"wall": 98, "PIPE-1": 4, "pipe-2": 4})
    with pytest.raises(InputError, match=r"mesh.ignore names 'B-\*'"):
        sheet.remarks(ignore=("B-*",))


def test_a_million_copies_are_refused_at_once_unless_they_are_ignored(sheet):
    rectangle(sheet.space, "wall", 0, 0, 1, 1)
    inner, outer = sheet.block(), sheet.block()
    inner.add_circle((0, 0), 1)
    insert(outer, inner, (0, 0)).grid((100, 10), (3, 3))
    insert(sheet.space, outer, (0, 0), "dots").grid((10, 100), (300, 30))
    start = time.process_time()
    with pytest.raises(InputError, match="'dots' makes 1,000,000"):
        sheet.remarks()
    assert not sheet.remarks(ignore=("dots",)) and time.process_time() - start < 2
    insert(inner, outer, (0, 0))
    with pytest.raises(InputError, match="reference to itself"):
        sheet.remarks()


def two_layers(sheet, bottom, top):
    rectangle(sheet.space, "brick", 0, 0, 200, 1000)
    sheet.space.add_lwpolyline(
        [(200 + bottom, 0), (300, 0), (300, 1000), (200 + top, 1000)], close=True, dxfattribs={"layer": "foam"}
    )


@pytest.mark.parametrize("bottom, top", [(0.1, 0.1), (0, 0.3), (-0.2, 0.4), (1.5, 1.5)])
def test_a_sliver_is_refused_with_the_join_that_closes_it(sheet, bottom, top):
    two_layers(sheet, bottom, top)
    join = re.search(r"Refused: a void.*'(?:brick|foam)' at \(20[01].*mesh.join = (\S+)", sheet.remarks())[1]
    found = sheet.meshed(float(join))
    assert found["pieces"] == 1 and found["surface"] == pytest.approx(2600)
    assert found["regions"] == pytest.approx({"brick": 2e5, "foam": 1e5}, rel=0.02)


@pytest.mark.parametrize("is_round", [True, False])
def test_a_sliver_between_curves_is_closed_too(sheet, is_round):
    for layer, size, turn in [("pipe", 100, 0), ("pipe", 80, 0), ("core", 79.9, 1)]:
        if is_round:
            sheet.space.add_circle((0, 0), size, dxfattribs={"layer": layer})
        else:
            sheet.space.add_ellipse((0, 0), (size, 0), 0.5, turn, turn + 2 * pi, dxfattribs={"layer": layer})
    assert "mesh.join = 0.2" in sheet.remarks()
    found = sheet.meshed(0.2)
    assert found["pieces"] == 1 and found["measure"] == pytest.approx(1e4 * pi / (2 - is_round))


def test_gaps_that_are_meant_are_no_slivers(sheet):
    two_layers(sheet, 0.1, 0.1)
    rectangle(sheet.space, "joint", 200, 0, 200.1, 1000)
    sheet.space.add_circle((600, 500), 300, dxfattribs={"layer": "resting"})
    for x in range(0, 10, 2):
        rectangle(sheet.space, "fins", x, 1000, x + 1, 1050)
    slotted = [(0, 0), (0, -50), (100, -50), (100, -5), (100.2, -5), (100.2, -50), (200, -50), (200, 0)]
    sheet.space.add_lwpolyline(slotted, close=True, dxfattribs={"layer": "slotted"})
    assert not sheet.remarks(holes=("joint",))


@pytest.mark.parametrize(
    "points",
    [
        [(300.3, 0), (300, 1000)],
        [(299.8, 100), (299.8, 900)],
        [(300.2, -500), (300.2, 1500)],
        [(0, -0.2), (300.2, -0.2), (300.2, 1000.2), (0, 1000.2)],
    ],
)
def test_a_line_that_misses_its_wall_is_refused_and_joined_without_moving_the_wall(sheet, points):
    line(sheet.space, "warm", *points)
    two_layers(sheet, 0, 0)
    join = re.search(r"Refused: a line on layer 'warm' misses its wall.*mesh.join = (\S+)", sheet.remarks())[1]
    found = sheet.meshed(float(join))
    assert found["bounds"] == [[0, 300], [0, 1000]] and found["measure"] == pytest.approx(3e5, rel=1e-12)
    assert found["boundaries"]["warm"] == pytest.approx({100: 800, -0.2: 1600}.get(points[0][1], 1000))


def test_what_a_join_removes_is_named_and_symbols_are_no_outlines(sheet):
    two_layers(sheet, 0, 0)
    rectangle(sheet.space, "foam", 250, 10, 250.2, 500)
    line(sheet.space, "foam", (210, 600), (290, 600), (290, 700), (210, 700))
    line(sheet.space, "lost", (500, 0), (500, 10))
    remarks = sheet.remarks(join=0.5)
    assert re.search(r"'foam' has a shape that is thinner.*\(250", remarks) and "Refused" not in remarks
    assert re.search(r"'lost' lies outside.*\(500, ", remarks)
    rectangle(sheet.space, "foil", 300, 0, 300.2, 1000)
    assert re.search(r"Refused: layer 'foil'.*smaller mesh.join", sheet.remarks(join=0.5))


def test_check_marks_the_places_of_a_drawing_that_is_refused(sheet):
    two_layers(sheet, 0.1, 0.1)
    sheet.space.add_3dface(corners(4, 4, 6, 6), dxfattribs={"layer": "R&D"})
    case = sheet.file().path.with_suffix(".toml")
    case.write_text('mesh.file = "a.dxf"\nequation.conductivity = 1\nboundaries.rest.value = 0')
    done = CliRunner().invoke(main, ["check", str(case), "--report"])
    page = case.with_suffix(".model.html").read_text("utf-8")
    assert done.exit_code == 2 and "mesh.join = 0.2" in done.stderr
    assert "<li>Layer &#39;R&amp;D&#39; has" in page
    assert "data:image/svg" in page and re.search(r"<li>Refused: a void.*\(200.05", page)
    assert CliRunner().invoke(main, ["check", str(case), "--set", "mesh.join=0.2"]).exit_code == 0


def test_blocks_add_air_round_a_drawing_and_cut_half_away(sheet):
    sheet.space.add_circle((0, 0), 1000, dxfattribs={"layer": "bar"})
    blocks = [{"region": "air", "box": [[-2, 2], [-2, 2]]}, {"boundary": "mirror", "box": [[-3, 0], [-3, 3]]}]
    case = {
        "mesh": {"file": sheet.file().path, "scale": 0.001, "blocks": blocks},
        "equation": {"conductivity": 1},
        "boundaries": {"mirror": {"value": 0}},
        "quantities": {name: {"integral": name, "of": "1"} for name in ("bar", "air", "mirror")},
    }
    found = pfem.solve(case).quantities
    assert [found[name].mean for name in ("bar", "air", "mirror")] == pytest.approx([pi / 2, 8 - pi / 2, 4])
