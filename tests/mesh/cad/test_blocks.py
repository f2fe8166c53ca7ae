"""Shapes in the case, against their measures and closed forms."""

import sys
from math import acosh, pi, sqrt

import numpy as np
import pytest

import pfem
from pfem.errors import InputError
from pfem.mesh.cad import mesher
from pfem.mesh.cad.tangles import tangles_and_measures, untangled
from pfem.mesh.cells import TRIANGLE
from pfem.mesh.describe import describe
from pfem.mesh.geometry import CellPoints, piece_nodes, positions, reference_coordinates
from pfem.mesh.mesh import Mesh
from pfem.mesh.quadrature import facet_rule
from pfem.mesh.refine import refine_uniformly
from pfem.model.meshing import build_mesh

SQUARE = {"region": "a", "polygon": [[0, 0], [0, 1], [1, 1], [1, 0]]}
DISC = {"region": "a", "circle": {"centre": [0, 0], "radius": 1}}
BALL = {"region": "a", "sphere": {"center": [0, 0, 0], "radius": 1}}


def meshed(*blocks, **options):
    return build_mesh(pfem.load_case({"mesh": {"blocks": list(blocks), **options}}))


def measures(*blocks, **options):
    found = describe(meshed(*blocks, **options))
    return found["regions"] | found["boundaries"]


def circle(x, y, radius, **role):
    return {"circle": {"centre": [x, y], "radius": radius}, **role}


def test_later_blocks_lie_over_earlier_ones_and_empty_space_names_what_lies_in_it():
    found = measures(
        {"boundary": "air", "box": [[-1e9, 0.25], [-1e9, 1e9]]},
        SQUARE,
        circle(1, 1, 0.5, region="b"),
        circle(1, 1, 0.2, boundary="bore"),
        {"boundary": "foot", "line": [[0.1, 0], [0.7, 0]]},
    )
    right = {"a": 1 - pi / 16, "b": 0.21 * pi, "air": 1.35, "bore": 0.4 * pi, "foot": 0.6}
    assert found == pytest.approx(right, rel=1e-9)


def test_shapes_in_space():
    found = measures(
        {"region": "a", "polygon": [[0, 0], [4, 0], [0, 4], [0, 0]], "z": [0, 2]},
        {"region": "b", "sphere": {"centre": [1, 1, 2], "radius": 0.6}},
        {"boundary": "bore", "cylinder": {"from": [2.4, 0.6, -1], "to": [2.4, 0.6, 3], "radius": 0.3}},
        {"boundary": "sheet", "box": [[0.2, 0.7], [0.2, 1.2], [0.5, 0.5]]},
    )
    assert found == pytest.approx({"a": 16 - 0.324 * pi, "b": 0.288 * pi, "bore": 1.2 * pi, "sheet": 1}, rel=1e-5)


@pytest.mark.parametrize("unit, x, y", [(1e-6, 0, 0), (10, 512_345.6, 5_432_109.8)])
def test_a_capacitance_at_any_size_and_place(unit, x, y):
    blocks = [circle(x, y, unit, region="gap"), circle(x + unit / 2, y, unit / 5, boundary="core")]
    case = {
        "mesh": {"blocks": blocks},
        "equation": {"conductivity": 1},
        "boundaries": {"core": {"value": 1}, "rest": {"value": 0}},
        "quantities": {"C": {"inflow": "core", "tolerance": 1e-4}},
    }
    found = pfem.solve(case).quantities["C"]
    assert abs(found.mean - 2 * pi / acosh(0.79 / 0.4)) < 1.96 * found.std < 1e-4


@pytest.mark.parametrize("block, closeness", [(DISC, 1e-10), (BALL, 1e-6)])
def test_refinement_stays_on_the_shape_and_the_gap_is_what_the_cells_miss(block, closeness):
    coarse = meshed(block)
    mesh = refine_uniformly(coarse).fine
    cells, facets = mesh.split_sides(mesh.outer)
    points = CellPoints(mesh, cells[facets == 1], facet_rule(mesh.kind, 1, 8)[0]).coordinates
    misses = np.linalg.norm(points, axis=0) - 1
    gaps = np.linalg.norm(coarse.point_arrays["shape_gap"], axis=1)
    on_wall = np.abs(np.linalg.norm(coarse.points, axis=1) - 1) < 1e-9
    assert np.abs(misses).max() < closeness and not gaps[~on_wall].any()
    assert 0.5 < np.sqrt((gaps[on_wall] ** 2).mean() / (misses**2).mean()) < 2
    assert mesh.affine.sum() >= 2**mesh.dim * coarse.affine.sum() and coarse.order == 2


def test_points_and_pieces_in_cells_of_a_high_degree():
    mesh, rng = meshed(DISC), np.random.default_rng(0)
    cells = rng.integers(mesh.n_cells, size=300)
    local = rng.dirichlet(np.ones(3), (300, 3))[..., :2]
    local[:200] = local[0]
    right = mesh.kind.shape(8, local) @ mesh.curved_nodes[cells]
    assert np.abs(positions(mesh, cells, local) - right).max() < 1e-13
    assert np.abs(piece_nodes(mesh, cells, local, np.eye(3)) - right).max() < 1e-13
    assert np.abs(reference_coordinates(mesh, cells, right[:, 0]) - local[:, 0]).max() < 1e-9


def test_straight_shapes_give_straight_cells_with_walls_where_they_were_typed():
    mesh = meshed({"region": "a", "polygon": [[0, 0.1], [0.7, 0.1], [0, 0.3]]})
    assert mesh.curved_nodes is None and mesh.bounds.tolist() == [[0, 0.7], [0.1, 0.3]]


def test_a_circle_is_cut_off_at_the_axis():
    mesh = meshed(DISC, axisymmetric=True)
    assert mesh.bounds[0, 0] == 0 and describe(mesh)["measure"] == pytest.approx(pi / 2, rel=1e-9)


def test_a_line_is_a_slit_only_in_what_was_laid_before_it():
    line = {"boundary": "cut", "line": [[0.2, 0.2], [0.5, 0.6], [0.5, 2]]}
    slit, plain = meshed(SQUARE, line), meshed(line, SQUARE)
    assert describe(slit)["boundaries"]["cut"] == pytest.approx(1.8) and "slit" in slit.notes[0]
    assert describe(slit)["surface"] == pytest.approx(5.8) and describe(plain)["surface"] == pytest.approx(4)


@pytest.mark.parametrize(
    "blocks, right",
    [
        ([SQUARE, {"region": "foil", "box": [[0.3, 0.3002], [0, 1]]}], 2e-4),
        ([circle(0, 0, 1, region="foil"), circle(0, 0, 0.9996, region="a")], pi * (1 - 0.9996**2)),
        ([circle(0, 0, 1, region="foil"), circle(0.5, 0, 0.5, region="a")], 0.75 * pi),
        ([SQUARE, circle(0.4, 0.3, 0.3, region="foil")], 0.09 * pi),
        (
            [
                {"region": "a", "polygon": SQUARE["polygon"], "z": [0, 1]},
                {"region": "foil", "box": [[0.3, 0.3002], [0, 1], [0, 1]]},
            ],
            2e-4,
        ),
    ],
)
@pytest.mark.slow
def test_thin_layers_and_cusps(blocks, right):
    mesh = meshed(*blocks)
    assert describe(mesh)["regions"]["foil"] == pytest.approx(right, rel=1e-7) and mesh.n_cells < 20_000


def test_a_corner_that_is_typed_on_a_slope_meets_it():
    mesh = meshed(
        {"region": "a", "polygon": [[0, 0], [3, 0], [3, 1]]},
        {"region": "b", "polygon": [[0, 0], [2, 0.666667], [0, 1]]},
    )
    found = describe(mesh)
    assert found["surface"] == pytest.approx(5 + sqrt(10) / 3 + sqrt(37) / 3, rel=1e-6) and "joined" in mesh.notes[0]


@pytest.mark.slow
def test_boxes_keep_their_grid_unless_it_is_huge():
    assert meshed({"region": "a", "box": [[0, 2], [0, 1]]}).n_cells == 2 * 8 * 4
    corners = np.random.default_rng(0).uniform(0, 0.1, (32, 3)) + np.indices((4, 4, 2)).reshape(3, -1).T / 4 + 0.02
    boxes = [{"region": "b", "box": np.column_stack([low, low + 0.11])} for low in corners]
    mesh = meshed({"region": "a", "box": [[0, 1]] * 3}, *boxes)
    assert mesh.n_cells < 50_000 and describe(mesh)["regions"]["b"] == pytest.approx(32 * 0.11**3)


@pytest.mark.parametrize(
    "blocks, options, message",
    [
        ([{"region": "bow", "polygon": [[0, 0], [1, 1], [1, 0], [0, 1]]}], {}, r"0 \('bow'\) crosses.*\(0.5, 0.5\)"),
        ([{"region": "a", "polygon": [[0, 0], [1, 1], [2, 2]]}], {}, "block 0.*no width"),
        ([{"region": "a", "polygon": [[0, 0], [1, 1], [0, 0]]}], {}, "3 different points"),
        ([{"region": "a", "line": [[0, 0], [1, 1]]}], {}, "line: has no area"),
        ([{"region": "a", "circle": {"radius": 1}}], {}, "circle: needs one of centre"),
        ([{"region": "a", "circle": {"centre": [0, 0], "r": 1}}], {}, "circle.r: unknown key"),
        ([DISC | {"z": [0, 1]}], {}, "z: goes with a polygon"),
        ([BALL, SQUARE], {}, "polygon: is 2D.*z = "),
        ([SQUARE, circle(0, 0, 5, boundary="b")], {}, "covers every region"),
        ([circle(0.5, 0.5, 0.2, boundary="b"), SQUARE], {}, "block 0 .* cuts nothing"),
        ([SQUARE], {"size": 1e-7}, "mesh.size gives more"),
        ([SQUARE], {"cell_type": "quad"}, "cell_type: .*every block is a box"),
        ([SQUARE], {"holes": ["a"]}, "holes: goes with a DXF file"),
    ],
)
def test_refusals(blocks, options, message):
    with pytest.raises(InputError, match=message):
        meshed(*blocks, **options)


def test_the_meshers_noise_and_crash_do_not_reach_the_user(monkeypatch, capfd):
    script = "import os; print('noise', flush=True); open('stage', 'w').write('meshing'); os._exit(139)"
    monkeypatch.setattr(mesher, "_COMMAND", [sys.executable, "-c", script])
    with pytest.raises(InputError, match=r"mesh.blocks: the mesher failed.*status 139.*mesh.size"):
        meshed(SQUARE)
    assert capfd.readouterr() == ("", "")


def test_a_tangled_cell_is_mended_without_moving_the_wall():
    points = np.array([[0, 0], [1, 0], [0.5, 0.15], [1, 1], [0, 1]])
    cells = np.array([[0, 1, 2], [1, 3, 2], [3, 4, 2], [4, 0, 2]], dtype=np.int32)
    heights = TRIANGLE.shape(1, TRIANGLE.nodes(4))
    nodes = heights @ points[cells]
    nodes[0, :, 1] += 0.8 * heights[:, 0] * heights[:, 1]  # the floor bulges past the middle vertex
    mesh = Mesh(TRIANGLE, points, cells, curved_nodes=nodes, geometry_degree=4)
    mended = untangled(mesh, cells[:, :2])
    assert tangles_and_measures(mesh)[0].tolist() == [0] and not len(tangles_and_measures(mended)[0])
    assert np.array_equal(mended.curved_nodes[:, heights[:, 2] == 0], nodes[:, heights[:, 2] == 0])
    assert describe(mended)["measure"] == pytest.approx(1 - 0.8 / 6)
