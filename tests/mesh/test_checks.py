"""Sound models are read, however odd, and broken ones are refused with their cause."""

import numpy as np
import pytest
from mesh_writing import MESHES, everywhere, grid, same_rows, write_gmsh, write_parts
from scipy.spatial.transform import Rotation

import pfem
from pfem.errors import InputError
from pfem.mesh.cells import CELL_TYPES
from pfem.mesh.describe import describe
from pfem.mesh.geometry import cell_centres, cell_measures
from pfem.mesh.pieces import piece_labels
from pfem.mesh.read import read_mesh
from pfem.mesh.validate.near_pairs import near_pairs

KINDS = ["triangle", "quad", "tet", "hex"]
TURN = Rotation.from_rotvec([0.3, 0.5, 0.7]).as_matrix()


def block(kind, x, y=(0, 1), n=2, z=(0, 1)):
    dim = CELL_TYPES[kind].dim
    return grid(kind, [x, y, z][:dim], [n] * dim)


def assert_refused(path, *words):
    with pytest.raises(InputError) as caught:
        read_mesh(path)
    message = str(caught.value)
    assert message.startswith(path.name) and "\n" not in message
    assert all(word in message for word in words), message


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("saveall22.msh", ["SaveAll", "left"]),
        ("unmerged41.msh", ["coincident", "(0.5, ", "'a', 'b'"]),
        ("two_parts.inp", ["coincident", "assembly"]),
        ("no_volume_group41.msh", ["Physical Volume"]),
        ("folded41.msh", ["tangled", "'body'"]),
        ("truncated41.msh", ["truncated", "$Elements"]),
        ("iso10211_case4_unfused.msh", ["overlap", "'iron'"]),
        ("absent.msh", ["no such"]),
    ],
)
def test_broken_files(name, words):
    assert_refused(MESHES / name, *words)


def test_cubic_wedges_false_counts_and_unknown_formats(tmp_path):
    path = write_gmsh(tmp_path, [[0, 0], [1, 0], [0, 1]], ("a", "triangle", [[0, 1, 2]]))
    text = path.read_text()
    for old, new, word in [("1 2 2 1", "1 90 2 1", "order"), ("$Nodes\n3", "$Nodes\n3000000000000", "claims")]:
        path.write_text(text.replace(old, new))
        assert_refused(path, word)
    assert_refused(path.rename(tmp_path / "part.step"), ".msh")


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("x", "y", "n", "word"),
    [
        ((1, 2), (0, 1), 2, "touch"),
        ((1, 2), (0, 1), 3, "touch"),
        ((1, 2), (0.11, 0.13), 1, "touch"),
        ((1, 2), (1, 2), 1, "touch"),
        ((0.5, 1.5), (0, 1), 2, "without sharing"),
        ((-7, 9), (0.11, 0.13), 1, "overlap"),
        ((0.2, 0.3), (0.2, 0.3), 1, "inside"),
        ((0, 1), (0, 1), 2, "without sharing"),
    ],
)
def test_parts_that_meet_without_sharing_nodes(kind, x, y, n, word, tmp_path):
    path = write_parts(tmp_path, kind, block(kind, (0, 1)), block(kind, x, y, n, z=y))
    assert_refused(path, word, "'a', 'b'", "BooleanFragments")


@pytest.mark.parametrize("kind", ["line", *KINDS])
def test_parts_that_are_apart_or_fused(kind, tmp_path):
    mesh = read_mesh(write_parts(tmp_path, kind, block(kind, (0, 1)), block(kind, (1.001, 2))))
    count, labels = piece_labels(mesh)
    assert count == 2 and np.array_equal(labels != labels[0], mesh.points[:, 0] > 1)
    mesh = read_mesh(write_parts(tmp_path, kind, block(kind, (0, 1)), block(kind, (1, 2)), merge=everywhere))
    assert piece_labels(mesh)[0] == 1 and not mesh.notes


@pytest.mark.parametrize(("x", "word"), [((1, 2), "touch"), ((0.7, 2), "overlap")])
def test_rods_that_meet(x, word, tmp_path):
    assert_refused(write_parts(tmp_path, "line", block("line", (0, 1)), block("line", x)), word)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("bend", [0, 0.05, -0.05])
def test_hanging_nodes(kind, bend, tmp_path):
    parts = block(kind, (0, 1)), block(kind, (1, 2), n=4)
    for points, _ in parts:
        points[:, 0] += bend * points[:, 1] ** 2
    assert_refused(write_parts(tmp_path, kind, *parts, merge=everywhere), "hanging")


@pytest.mark.parametrize("kind", KINDS)
def test_a_slit_is_noted_but_a_hinge_is_refused(kind, tmp_path):
    parts = block(kind, (0, 1), n=4), block(kind, (1, 2), n=4)
    (note,) = read_mesh(write_parts(tmp_path, kind, *parts, merge=lambda points: points[:, 1] <= 0.5)).notes
    assert "slit" in note and " 0.5, near (1, " in note
    assert_refused(write_parts(tmp_path, kind, *parts, merge=lambda points: points[:, 1] == 0), "touch")


def test_regions_joined_only_through_a_third(tmp_path):
    parts = block("quad", (0, 1)), block("quad", (1, 2)), grid("quad", [(0, 2), (-1, 0)], [4, 1])
    assert_refused(write_parts(tmp_path, "quad", *parts, merge=lambda points: points[:, 1] == 0), "touch", "'a', 'b'")


def test_a_body_in_the_hole_of_another(tmp_path):
    points, cells = block("quad", (0, 3), (0, 3), 3)
    ring = points, cells[np.abs(points[cells].mean(axis=1) - 1.5).max(axis=1) > 0.5]
    assert (
        describe(read_mesh(write_parts(tmp_path, "quad", ring, block("quad", (1.2, 1.8), (1.2, 1.8)))))["pieces"] == 2
    )


def test_a_strip_that_winds_over_itself(tmp_path):
    points, cells = grid("triangle", [(0, 7), (1, 2)], [30, 1])
    points = points[:, 1:] * np.column_stack([np.cos(points[:, 0]), np.sin(points[:, 0])])
    assert_refused(write_gmsh(tmp_path, points, ("a", "triangle", cells)), "overlap")


@pytest.mark.parametrize(
    ("points", "kind", "cells", "word"),
    [
        ([[0, 0], [1, 0], [2, 0], [1, 1]], "triangle", [[0, 1, 3], [1, 2, 3], [0, 1, 2]], "flat"),
        ([[0, 0], [1, 0], [0, 1], [1, 1]], "quad", [[0, 1, 2, 3]], "tangled"),
        ([[0, 0], [1, 0], [0.2, 0.2], [0, 1]], "quad", [[0, 1, 2, 3]], "tangled"),
        ([[0, 0], [1, 0], [0, 1], [0.5, 0.6], [0.5, 0.5], [0, 0.5]], "triangle6", [range(6)], "tangled"),
        ([[0, 0], [1, 0], [0, 1], [1, 1], [0, -1]], "triangle", [[0, 1, 2], [0, 1, 3], [0, 1, 4]], "three or more"),
        ([[0, 0], [1, 0], [0, 1], [np.nan, 1]], "triangle", [[0, 1, 2], [1, 2, 3]], "finite"),
        ([[0, 0], [1, 0], [1, 1]], "line", [[0, 1], [1, 2]], "Physical Surface"),
    ],
)
def test_bad_cells(points, kind, cells, word, tmp_path):
    assert_refused(write_gmsh(tmp_path, points, ("a", kind, cells)), word)


def test_neighbours_must_curve_alike(tmp_path):
    points = [[0, 0], [1, 0], [0, 1], [0.5, -0.1], [0.5, 0.5], [0, 0.5], [0, -1]]
    assert_refused(write_gmsh(tmp_path, points, ("a", "triangle6", [range(6)]), ("b", "triangle", [[0, 1, 6]])), "gap")


def test_a_boundary_partly_on_a_body_that_was_not_saved(tmp_path):
    points, body = [[0, 0], [1, 0], [0, 1], [2, 0]], ("a", "triangle", [[0, 1, 2]])
    assert_refused(write_gmsh(tmp_path, points, body, ("floor", "line", [[0, 1], [1, 3]])), "'floor'", "not saved")
    mesh = read_mesh(write_gmsh(tmp_path, points, body, ("guide", "line", [[1, 3]])))
    assert not mesh.boundaries and "'guide'" in mesh.notes[0]


@pytest.mark.parametrize("kind", KINDS)
def test_thin_turned_far_away_and_of_mixed_orientation(kind, tmp_path):
    points, cells = block(kind, (0, 1), (0, 1e-4), 5)
    mirror = {"triangle": [1, 0, 2], "quad": [3, 2, 1, 0], "tet": [1, 0, 2, 3], "hex": [4, 5, 6, 7, 0, 1, 2, 3]}[kind]
    cells[::3] = cells[::3, mirror]
    world = points @ TURN[: points.shape[1]] + 500
    mesh = read_mesh(write_gmsh(tmp_path, world, ("a", kind, cells)))
    assert cell_measures(mesh).sum() == pytest.approx(1e-4) and not mesh.notes
    assert same_rows(mesh.to_world(mesh.points), world, 1e-9)


def test_a_plane_parallel_to_the_axes_keeps_its_coordinates(tmp_path):
    points, cells = block("quad", (2, 3), (5, 7))
    assert read_mesh(write_gmsh(tmp_path, points, ("a", "quad", cells))).frame is None
    mesh = read_mesh(write_gmsh(tmp_path, np.insert(points, 1, 4, axis=1), ("a", "quad", cells)))
    assert same_rows(mesh.points, points)
    assert describe(mesh)["bounds"] == [[2, 3], [4, 4], [5, 7]]


@pytest.mark.parametrize("collapsed", [False, True])
@pytest.mark.parametrize("warp", [0, 0.2])
def test_hexes_and_wedges_split_conformingly(collapsed, warp, tmp_path):
    points, cells = block("hex", (0, 1), n=3)
    left = points[cells].mean(axis=1)[:, 0] < 0.5
    points[:, 2] *= 1 + warp * points[:, 0] * points[:, 1]
    order = np.random.default_rng(1).permutation(len(points))
    cells = np.argsort(order)[cells]
    wedges = cells[left][:, [[0, 1, 2, 4, 5, 6], [0, 2, 3, 4, 6, 7]]].reshape(-1, 6)
    group = ("a", "hex", wedges[:, [0, 1, 2, 2, 3, 4, 5, 5]]) if collapsed else ("a", "wedge", wedges)
    mesh = read_mesh(write_gmsh(tmp_path, points[order], group, ("b", "hex", cells[~left])))
    assert mesh.kind.name == "tet" and len(mesh.outer) == 6 * 9 * 2 and "split" in mesh.notes[0]
    assert np.array_equal(mesh.regions["a"], np.flatnonzero(cell_centres(mesh)[:, 0] < 2 / 3))
    assert (mesh.curved_nodes is None) == (warp == 0)
    assert cell_measures(mesh)[mesh.regions["b"]].sum() == pytest.approx(1 / 3 + warp * 5 / 36)


def test_near_pairs_finds_what_brute_force_does():
    rng = np.random.default_rng(2)
    low, normals = rng.random((3, 600)) ** 3, rng.normal(size=(3, 600)) + 2
    high, normals = low + 0.2 * rng.random((3, 600)) ** 3, normals / np.linalg.norm(normals, axis=0)
    meet = (low[:, :, None] <= high[:, None]).all(axis=0)
    expected = np.nonzero(np.triu(meet & meet.T & (normals.T @ normals < 0.5)))
    assert len(expected[0]) > 20 and np.array_equal(near_pairs(low, high, normals), expected)


def solve_across(path, **boundaries):
    ends = {"left": {"where": "x < 1e-9", "value": 1}, "right": {"where": "x > 1.9999", "value": 0}}
    case = {"mesh": {"file": str(path)}, "equation": {"conductivity": 1}, "boundaries": ends | boundaries}
    return pfem.solve(case | {"accuracy": {"mesh_error": False}})


@pytest.mark.parametrize("kind", ["line", *KINDS])
def test_a_hairline_gap_is_refused_unless_it_has_a_condition(kind, tmp_path):
    path = write_parts(tmp_path, kind, block(kind, (0, 1)), block(kind, (1.0001, 2), n=3))
    with pytest.raises(InputError, match=r"unfused.* gap of 0\.0001.*'a', 'b'.*influx = 0"):
        solve_across(path)
    assert "2 separate pieces" in " ".join(solve_across(path, rest={"influx": 0}).summary["notes"])
    path = write_parts(tmp_path, kind, block(kind, (0, 1)), block(kind, (1.001, 2), n=3))
    assert "2 separate pieces" in " ".join(solve_across(path).summary["notes"])


def test_a_sliver_folded_over_its_neighbour_is_mended(tmp_path):
    points, cells = [[0, 0], [2, 0], [1, 1], [1, 0.1]], [[0, 1, 2], [0, 1, 3]]
    wall = ("wall", "line", [[0, 3], [3, 1]])
    found = describe(read_mesh(write_gmsh(tmp_path, points, ("a", "triangle", cells), wall)))
    assert found["measure"] == pytest.approx(0.9) and found["boundaries"] == pytest.approx({"wall": 2 * 1.01**0.5})
    assert "mended" in found["notes"][0]
    middles = [[1, 0], [1.5, 0.5], [0.5, 0.5], [1.5, 0.075], [0.5, 0.075]]  # the wall is a parabola
    curved = ("a", "triangle6", [[0, 1, 2, 4, 5, 6], [0, 1, 3, 4, 7, 8]])
    assert describe(read_mesh(write_gmsh(tmp_path, points + middles, curved)))["measure"] == pytest.approx(1 - 0.4 / 3)
    assert_refused(write_gmsh(tmp_path, [*points[:3], [1, 0.7]], ("a", "triangle", cells)), "tangled")


def test_a_mended_sliver_whose_wall_crosses_the_next_edge(tmp_path):
    points = [[0, 0], [2, 0], [2.1, 0.35], [1, 0.1], [0, 1], [1, 0], [2.05, 0.175], [1.05, 0.175], [1.5, 0.075]]
    points += [[0.5, 0.075], [1.05, 0.675], [0, 0.5]]
    cells = [[0, 1, 2, 5, 6, 7], [0, 1, 3, 5, 8, 9], [0, 2, 4, 7, 10, 11]]
    found = describe(read_mesh(write_gmsh(tmp_path, points, ("a", "triangle6", cells))))
    assert found["measure"] == pytest.approx(0.35 + 1.05 - 0.4 / 3)
