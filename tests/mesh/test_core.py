"""Reference cells, refinement and point location."""

from dataclasses import replace
from itertools import product
from math import factorial, prod

import numpy as np
import pytest

from pfem import InputError
from pfem.mesh import topology
from pfem.mesh.cells import CELL_TYPES, TET, TRIANGLE
from pfem.mesh.geometry import cell_measures, positions, side_measures
from pfem.mesh.grading import grade
from pfem.mesh.grids import block_mesh, box_mesh
from pfem.mesh.locate import LocatedPoints, Locator
from pfem.mesh.quadrature import cell_rule
from pfem.mesh.refine import refine_cells, refine_uniformly
from pfem.mesh.simplices import as_simplices

every_kind = pytest.mark.parametrize("kind", CELL_TYPES.values(), ids=CELL_TYPES)


def shuffled_box(kind, count=3):
    mesh = box_mesh([[0, 1]] * kind.dim, [count] * kind.dim, kind)
    order = np.random.default_rng(0).permutation(len(mesh.points))
    return replace(mesh, points=mesh.points[order], cells=np.argsort(order).astype(np.int32)[mesh.cells])


def bent(mesh):
    """Sheared along a parabola, which keeps the measure."""
    nodes = mesh.kind.shape(1, mesh.kind.nodes(2)) @ mesh.points[mesh.cells]
    points = mesh.points.copy()
    for array in (nodes, points):
        array[..., -1] += 0.3 * array[..., 0] ** 2 * (mesh.dim > 1)
    return replace(mesh, points=points, curved_nodes=nodes, geometry_degree=2, order=2)


def random_sites(mesh, count=300):
    rng = np.random.default_rng(1)
    return LocatedPoints(
        rng.integers(mesh.n_cells, size=count), mesh.kind.clip(rng.uniform(-0.2, 1.2, (count, mesh.dim)))
    )


@every_kind
@pytest.mark.parametrize("order", range(1, 11))
def test_quadrature_is_exact_and_positive(kind, order):
    points, weights = cell_rule(kind, order)
    assert weights.min() > 0
    for powers in product(range(order + 1), repeat=kind.dim):
        if sum(powers) <= order:
            simplex = prod(map(factorial, powers)) / factorial(sum(powers) + kind.dim)
            exact = simplex if kind.is_simplex else 1 / prod(p + 1 for p in powers)
            assert weights @ (points ** np.array(powers)).prod(axis=1) == pytest.approx(exact, rel=1e-9)


@every_kind
@pytest.mark.parametrize("degree", [2, 3])
def test_neighbours_agree_on_node_numbers(kind, degree):
    mesh = shuffled_box(kind)
    numbers, count = mesh.topology.number_nodes(degree)
    where = kind.shape(1, kind.nodes(degree)) @ mesh.points[mesh.cells]
    table = np.empty((count, kind.dim))
    table[numbers] = where
    assert count == (3 * degree + 1) ** kind.dim
    np.testing.assert_allclose(table[numbers], where, atol=1e-12)


def locally(mesh):
    refinement = as_simplices(mesh)
    for _ in range(3):
        refinement = refinement.then(refine_cells(refinement.fine, np.arange(0, refinement.fine.n_cells, 23)))
    return refinement


def graded(mesh):
    refinement = as_simplices(mesh)
    depths = np.zeros(len(mesh.points), dtype=int)
    depths[refinement.fine.cells[0]] = 3
    return refinement.then(grade(refinement.fine, depths, refinement.fine.cells[:1, :2], 0.3))


@every_kind
@pytest.mark.parametrize("shape", [lambda mesh: mesh, bent], ids=["straight", "curved"])
@pytest.mark.parametrize("refine", [refine_uniformly, as_simplices, locally, graded])
def test_refinement_conforms_and_keeps_groups_and_shape(kind, shape, refine):
    coarse = shape(shuffled_box(kind))
    refinement = refine(coarse)
    fine = refinement.fine
    np.testing.assert_array_equal(fine.outer, replace(fine, topology=None).outer)
    np.testing.assert_allclose(np.bincount(refinement.parents, cell_measures(fine)), cell_measures(coarse))
    for name, sides in coarse.boundaries.items():
        assert side_measures(fine, fine.boundaries[name]).sum() == pytest.approx(side_measures(coarse, sides).sum())
    sites = random_sites(coarse)
    below = refinement.to_fine(sites)
    above = refinement.to_coarse(below)
    points = positions(coarse, sites.cells, sites.local)
    np.testing.assert_allclose(positions(fine, below.cells, below.local), points, atol=1e-10)
    np.testing.assert_allclose(positions(coarse, above.cells, above.local), points, atol=1e-10)


@every_kind
@pytest.mark.parametrize("count", [5, 400])
def test_points_are_found_in_curved_cells_and_on_the_boundary(kind, count):
    mesh = bent(shuffled_box(kind))
    sites = random_sites(mesh, count)
    points = positions(mesh, sites.cells, sites.local)
    found = Locator(mesh).locate(points)
    np.testing.assert_allclose(positions(mesh, found.cells, found.local), points, atol=1e-9)
    with pytest.raises(InputError, match="outside"):
        Locator(mesh).locate(np.vstack([points, np.full(kind.dim, -0.01)]))


def test_points_are_found_in_stretched_and_graded_cells():
    mesh = graded(box_mesh([[0, 1], [0, 1]], [2, 200], TRIANGLE)).fine
    points = np.random.default_rng(0).uniform(0, 1, (3000, 2)) ** 4
    found = Locator(mesh).locate(points)
    np.testing.assert_allclose(positions(mesh, found.cells, found.local), points, atol=1e-12)


def test_later_blocks_lie_over_earlier_ones():
    blocks = [
        ([[0, 1], [0, 1], [0, 1]], "a", None),
        ([[0.1 + 0.2, 1], [0, 1], [0, 1]], "b", None),
        ([[0.3, 2], [0.5, 2], [-1, 2]], None, "room"),
    ]
    mesh = block_mesh(blocks, 0.25, TET)
    measures = cell_measures(mesh)
    assert [measures[cells].sum() for cells in mesh.regions.values()] == pytest.approx([0.3, 0.35])
    assert side_measures(mesh, mesh.boundaries["room"]).sum() == pytest.approx(1.2)


@every_kind
@pytest.mark.parametrize("refine", [refine_uniformly, locally, graded])
def test_arrays_pass_through_refinement(kind, refine):
    coarse = shuffled_box(kind)
    coarse = replace(coarse, point_arrays={"place": coarse.points}, cell_arrays={"number": np.arange(coarse.n_cells)})
    refinement = refine(coarse)
    np.testing.assert_allclose(refinement.fine.point_arrays["place"], refinement.fine.points, atol=1e-12)
    np.testing.assert_array_equal(refinement.fine.cell_arrays["number"], refinement.parents)


@every_kind
def test_very_many_points_are_located_as_a_few_are(kind):
    mesh = graded(shuffled_box(kind)).fine
    low, high = mesh.bounds.T
    points = low + np.random.default_rng(0).uniform(-0.05, 1.05, (6000 + mesh.n_cells, mesh.dim)) * (high - low)
    many, few = Locator(mesh).find(points), Locator(mesh).find(points[:500])
    np.testing.assert_array_equal(many.cells[:500], few.cells)
    inside = many.cells >= 0
    np.testing.assert_allclose(positions(mesh, many.cells[inside], many.local[inside]), points[inside], atol=1e-5)


@every_kind
def test_entities_are_numbered_alike_across_chunks_and_a_box_knows_its_outer_sides(kind, monkeypatch):
    monkeypatch.setattr(topology, "_CELLS_IN_CACHE", 5)
    mesh = box_mesh([[0, 1]] * kind.dim, [3] * kind.dim, kind)
    cells = np.random.default_rng(0).permutation(mesh.cells)
    vertices = np.sort(cells[:, np.array(kind.facets)], axis=2).reshape(-1, len(kind.facets[0]))
    _, first, ids = np.unique(vertices, axis=0, return_index=True, return_inverse=True)
    found = topology.number_entities(cells, kind.facets)
    assert found.ids.ravel().tolist() == ids.tolist() and found.first.tolist() == first.tolist()
    assert mesh.outer.tolist() == topology.Topology(kind, mesh.cells).outer.tolist()


@pytest.mark.parametrize("largest", [5, 2**62])
def test_keys_of_any_size_are_numbered_in_order(largest):
    rng = np.random.default_rng(0)
    keys = rng.choice(rng.integers(-largest, largest, 20), 100)
    _, first, ids = np.unique(keys, return_index=True, return_inverse=True)
    found = topology.number_keys(keys)
    assert found.ids.tolist() == ids.tolist() and found.first.tolist() == first.tolist()
