"""The smooth shape of a mesh file, against the areas and volumes of the bodies that were meshed."""

from dataclasses import replace
from math import pi

import netCDF4
import numpy as np
import pytest
from faceted_models import oval, ring, write_mapped
from mesh_writing import MESHES, write_gmsh

from pfem.mesh.cells import CELL_TYPES
from pfem.mesh.geometry import CellPoints, cell_centres, cell_measures, side_centres, side_measures
from pfem.mesh.grids import box_mesh
from pfem.mesh.read import read_mesh
from pfem.mesh.refine import refine_uniformly
from pfem.mesh.smooth.bend import bent
from pfem.mesh.smooth.recover import with_smooth_shape
from pfem.mesh.smooth.shape import GAP, ShapeLocator

KINDS = ["triangle", "quad", "tet", "hex"]


def smooth_measure(mesh):
    mesh = bent(mesh, 1e-10)
    probes = mesh.kind.centre + 0.9 * (mesh.kind.nodes(4) - mesh.kind.centre)
    determinants = CellPoints(mesh, np.arange(mesh.n_cells), probes).determinant
    assert (determinants * determinants[0] > 0).all()
    return cell_measures(mesh).sum()


@pytest.mark.parametrize(
    ("name", "measure", "accuracy", "words"),
    [
        ("rounded_plate_order1_format4", 6 - 0.09 * (4 - pi), 1e-9, "4 circles"),
        ("rounded_plate_order1_format2", 6 - 0.09 * (4 - pi), 1e-9, "4 circles"),
        ("disc_order3_format2", pi, 1e-9, "1 circle"),
        ("cylinder_order4_format4", pi, 1e-5, "1 cylinder"),
        ("cylinder_of_hexes_order3_format4", pi, 1e-5, "1 cylinder"),
        ("cone_order1_format2", 7 * pi / 12, 1e-6, "1 cone"),
        ("capsule_order1_format4", 5 * pi / 3, 1e-6, "1 sphere"),
        ("drilled_block_order1_format4", 4 - 0.0225 * pi, 1e-6, "1 cylinder"),
        ("shell_order1", 28 * pi / 3, 1e-6, "2 spheres"),
        ("torus_order1_format2", pi**2 / 2, 3e-3, "1 free-form surface"),
        ("spline_order1", 2.3421960517, 3e-4, "1 free-form curve"),
    ],
)
def test_gmsh_meshes_give_the_bodies_that_were_meshed(name, measure, accuracy, words):
    file = MESHES / "curved" / f"{name}.msh"
    mesh = read_mesh(file)
    assert words in mesh.shape.description
    assert smooth_measure(mesh) == pytest.approx(measure, rel=accuracy)
    faceted = read_mesh(file, smooth=False)
    assert faceted.shape is None and GAP not in faceted.point_arrays
    assert cell_measures(faceted).sum() == cell_measures(mesh).sum()


def test_cells_of_order_five_are_the_shape_to_within_their_gap():
    mesh = read_mesh(MESHES / "curved" / "disc_of_quads_order5_format4.msh")
    gap = np.linalg.norm(mesh.point_arrays[GAP], axis=1).max()
    assert mesh.order == 5 and abs(cell_measures(mesh).sum() - pi) < 2 * pi * gap < 1e-3


@pytest.mark.parametrize(("kind", "order"), [(kind, 1) for kind in KINDS] + [("quad", 2), ("triangle", 2)])
def test_walls_and_interfaces_are_followed_through_refinement(kind, order, tmp_path):
    counts = [2, 14, 1][: CELL_TYPES[kind].dim]
    mesh = read_mesh(write_mapped(tmp_path, kind, counts, ring(0.25, 1, uneven=0.02), order, ("a", "b")))
    for one in (mesh, refine_uniformly(mesh).fine):
        measures = cell_measures(bent(one, 1e-10))
        found = [measures[one.regions[name]].sum() for name in "ab"]
        assert found == pytest.approx([3 * pi / 16, 3 * pi / 4], rel=1e-10 if mesh.dim == 2 else 1e-5)


@pytest.mark.parametrize("kind", ["triangle", "quad"])
def test_layers_thinner_than_the_bulge_of_a_facet_bend_together(kind, tmp_path):
    mesh = read_mesh(write_mapped(tmp_path, kind, [8, 16], lambda s, t: ring(1, 1.5)(s**3, t)))
    assert smooth_measure(mesh) == pytest.approx(1.25 * pi, rel=1e-9)


@pytest.mark.parametrize("order", [1, 2])
def test_the_gap_covers_what_is_left_of_a_free_curve(order, tmp_path):
    mesh = bent(read_mesh(write_mapped(tmp_path, "quad", [3, 40], oval(1.5, 4), order)), 1e-10)
    sides = mesh.boundaries["inner"]
    z = side_centres(mesh, sides) @ [1, 1j]
    left = np.abs(np.abs(z * z - 1) - 1.5) / np.abs(2 * z)
    gaps = np.linalg.norm(mesh.point_arrays[GAP][mesh.side_vertices(sides)], axis=2).mean(axis=1)
    assert np.mean(left < 1.96 * gaps) >= 0.9 and gaps.max() < 2e-3 / order**4


def fan(folder, points):
    triangles = [[i, (i + 1) % len(points), len(points)] for i in range(len(points))]
    return read_mesh(write_gmsh(folder, [*points, np.mean(points, axis=0)], ("a", "triangle", triangles)))


@pytest.mark.parametrize(
    ("sides", "facets", "is_circle"), [(6, 1, False), (7, 1, True), (8, 1, False), (12, 1, True), (12, 2, False)]
)
def test_which_regular_polygons_stand_for_circles(sides, facets, is_circle, tmp_path):
    corners = np.exp(2j * pi * np.arange(sides + 1) / sides)
    z = np.interp(np.arange(sides * facets) / facets, np.arange(sides + 1), corners)
    area = pi if is_circle else sides / 2 * np.sin(2 * pi / sides)
    assert smooth_measure(fan(tmp_path, np.column_stack([z.real, z.imag]))) == pytest.approx(area, rel=1e-9)


@pytest.mark.parametrize(
    "outline",
    [
        [(0, 0), (4, 0), (4, 1), (4, 1.8), (3.8, 2), (3, 2), (2, 2), (0, 2)],
        [(0, 0), (6, 0), (6, 1), (4.8, 1.7), (1.2, 1.7), (0, 1)],
    ],
    ids=["chamfer", "roof"],
)
def test_chamfers_and_roofs_stay(outline, tmp_path):
    assert fan(tmp_path, outline).shape is None


@pytest.mark.parametrize("kind", KINDS)
def test_a_bend_counts_on_a_wall_or_an_interface_and_a_step_does_not(kind):
    dim = CELL_TYPES[kind].dim
    box = box_mesh([(0, 1)] * dim, [8, 4, 2][:dim], CELL_TYPES[kind])
    x, y = box.points.T[:2]

    def lifted(heights, **groups):
        return with_smooth_shape(replace(box, points=box.points + np.outer(heights, np.eye(dim)[1]), **groups), 1e-8)

    assert smooth_measure(lifted(y * x**2 / 2)) == pytest.approx(7 / 6, rel=1e-5)
    assert lifted(0.3 * y * np.clip(x, 0.375, 0.5)).shape is None
    assert lifted(y * (1 - y) * x**2 / 2).shape is None
    lower = np.flatnonzero(cell_centres(box)[:, 1] < 0.5)
    layered = bent(lifted(y * (1 - y) * x**2 / 2, regions={"lower": lower}), 1e-10)
    assert cell_measures(layered)[layered.regions["lower"]].sum() == pytest.approx(0.5 + 1 / 24, rel=1e-5)


@pytest.mark.parametrize("kind", ["tet", "hex"])
def test_a_round_boundary_within_a_flat_face(kind, tmp_path):
    mesh = read_mesh(write_mapped(tmp_path, kind, [4, 12, 1], ring(0.25, 1)), smooth=False)
    corners = mesh.points[mesh.side_vertices(mesh.outer)]
    is_pad = ((corners[..., 2] == 1) & (np.hypot(corners[..., 0], corners[..., 1]) < 0.51)).all(axis=1)
    mesh = bent(with_smooth_shape(replace(mesh, boundaries={"pad": mesh.outer[is_pad]}), 1e-8), 1e-10)
    assert side_measures(mesh, mesh.boundaries["pad"]).sum() == pytest.approx(3 * pi / 16, rel=1e-5)


def test_single_precision_still_shows_a_circle(tmp_path):
    angles = np.linspace(0, 2 * pi, 30, endpoint=False)
    mesh = fan(tmp_path, np.column_stack([np.cos(angles), np.sin(angles)]).astype(np.float32).astype(float))
    assert "1 circle" in mesh.shape.description and smooth_measure(mesh) == pytest.approx(pi, rel=1e-6)


def test_points_on_the_true_wall_are_inside_and_those_beyond_are_not(tmp_path):
    mesh = refine_uniformly(read_mesh(write_mapped(tmp_path, "triangle", [2, 12], ring(0.5, 1)))).fine
    angles = np.linspace(0, 2 * pi, 100)
    wall = np.column_stack([np.cos(angles), np.sin(angles)])
    assert (ShapeLocator(mesh).find(wall).cells >= 0).all() and (ShapeLocator(mesh).find(1.01 * wall).cells < 0).all()


# The nodes of each edge, from its first vertex to its second, as Sandia's IOSS library numbers them.
HEX_EDGES = (
    "0 8 9 1, 1 10 11 2, 2 12 13 3, 3 14 15 0, 0 16 20 4, 1 17 21 5, 2 18 22 6, 3 19 23 7, 4 24 25 5, 5 26 27 6, "
)
EXODUS_EDGES = {
    "TRI9": "0 3 4 1, 1 5 6 2, 2 7 8 0",
    "QUAD12": "0 4 5 1, 1 6 7 2, 2 8 9 3, 3 10 11 0",
    "TETRA16": "0 4 5 1, 1 6 7 2, 2 8 9 0, 0 10 13 3, 1 11 14 3, 2 12 15 3",
    "HEX32": HEX_EDGES + "6 28 29 7, 7 30 31 4",
    # Then rows inside the bottom, the top and the two layers between.
    "HEX64": HEX_EDGES + "6 28 29 7, 7 30 31 4, 15 32 33 10, 14 35 34 11, 31 60 61 26, 30 63 62 27, 16 36 37 17, "
    "17 38 39 18, 18 40 41 19, 19 42 43 16, 20 48 49 21, 21 50 51 22, 22 52 53 23, 23 54 55 20, "
    "32 44 56 60, 33 45 57 61, 34 46 58 62, 35 47 59 63",
}


@pytest.mark.parametrize(("name", "kind"), list(zip(EXODUS_EDGES, [*KINDS, "hex"], strict=True)))
def test_cubic_exodus_cells(name, kind, tmp_path):
    kind, rows = CELL_TYPES[kind], np.array([row.split() for row in EXODUS_EDGES[name].split(",")], dtype=int)
    local = np.zeros((rows.max() + 1, kind.dim))
    local[: len(kind.corners)] = kind.vertices
    for row in rows:
        local[row] = np.linspace(local[row[0]], local[row[3]], 4)

    def mapped(points):
        return points + 0.1 * np.roll(points, 1, axis=-1) ** 2

    with netCDF4.Dataset(tmp_path / "cell.e", "w") as file:
        for dimension, size in (("nodes", len(local)), ("one", 1)):
            file.createDimension(dimension, size)
        for axis, values in zip("xyz", mapped(local).T, strict=False):
            file.createVariable(f"coord{axis}", "f8", ("nodes",))[:] = values
        file.createVariable("eb_prop1", "i4", ("one",))[:] = 1
        cells = file.createVariable("connect1", "i4", ("one", "nodes"))
        cells[:], cells.elem_type = 1 + np.arange(len(local)), name
    mesh = read_mesh(tmp_path / "cell.e")
    assert mesh.order == 3 and mesh.curved_nodes[0] == pytest.approx(mapped(kind.nodes(3)), abs=1e-12)
