"""The copies of a cell stay on top of each other, however the mesh is refined."""

import numpy as np
import pytest

import pfem
from pfem.mesh.cut import Cut, cut_cells
from pfem.mesh.grading import grade
from pfem.mesh.planes import thinned_towards
from pfem.mesh.refine import refine_cells, refine_uniformly
from pfem.mesh.simplices import as_simplices
from pfem.mesh.stack import unstacked
from pfem.model.prepare import prepare


def stack(cell_type, link):
    """V lives where x < 0.75. The interface is at x = 0.5, and the walls across y are periodic."""
    dim = 2 if cell_type in ("triangle", "quad") else 3
    case = {
        "mesh": {"box": [[0, 1]] * dim, "cells": [4, 2, 2][:dim], "cell_type": cell_type},
        "equation": {"conductivity": 1},
        "boundaries": {"xmin": {"value": 0}},
        "fields": {
            "V": {"regions": {"live": {"where": "x < 0.75", "conductivity": 1}}, "boundaries": {"xmin": {"value": 1}}}
        },
    }
    table = case["fields"]["V"] if link.endswith("V") else case
    if link.startswith("interface"):
        table["interfaces"] = {"joint": {"where": "x == 0.5", "resistance": 1}}
    elif link.startswith("periodic"):
        table["boundaries"]["ymax"] = {"periodic": "ymin"}
    return prepare(pfem.load_case(case)).problem.mesh


def assert_twins(mesh):
    corners, further = mesh.points[mesh.cells], mesh.cells_of(1)
    mains = mesh.twin_cells[0][further]
    np.testing.assert_allclose(corners[further], corners[mains], atol=1e-14)
    live = [cell for cell in mesh.cells_of(0) if corners[cell, :, 0].mean() < 0.75]
    assert sorted(mains) == live
    assert not np.intersect1d(mesh.cells[further], mesh.cells[mesh.cells_of(0)]).size
    for link in mesh.links:
        before, beyond = (
            corners[cells[:, None], np.array(mesh.kind.facets)[places]].mean(axis=1)
            for cells, places in map(mesh.split_sides, mesh.twin_sides[link.name])
        )
        np.testing.assert_allclose(before + (link.shift if any(link.shift) else 0), beyond, atol=1e-14)


def some(count, rng):
    return rng.choice(count, 3, replace=False)


def bisected(mesh, rng):
    return refine_cells(mesh, some(mesh.n_cells, rng))


def graded(mesh, rng):
    depths = np.zeros(len(mesh.points), dtype=int)
    depths[some(len(depths), rng)] = 2
    return grade(mesh, depths, np.empty((0, 2), dtype=int), 0.3)


def cut(mesh, rng):
    place = rng.uniform(0.3, 0.9)
    return cut_cells(mesh, [Cut(lambda at: at[..., 0] + 0.3 * at[..., 1] - place, np.arange(mesh.n_cells))])


LINKS = ["none", "interface of u", "interface of V", "periodic u", "periodic V"]


@pytest.mark.parametrize("link", LINKS)
@pytest.mark.parametrize("cell_type", ["triangle", "quad", "tet", "hex"])
def test_uniform_refinement_keeps_twins(cell_type, link):
    mesh = refine_uniformly(stack(cell_type, link)).fine
    assert_twins(mesh)
    assert 4 * unstacked(mesh, 1).mesh.n_cells == 3 * unstacked(mesh, 0).mesh.n_cells


@pytest.mark.parametrize("link", LINKS)
@pytest.mark.parametrize("cell_type", ["triangle", "quad", "tet", "hex"])
@pytest.mark.parametrize("refine", [bisected, graded, cut])
def test_local_refinement_keeps_twins(refine, cell_type, link):
    mesh, rng = as_simplices(stack(cell_type, link)).fine, np.random.default_rng(0)
    for _ in range(2):
        coarse, mesh = mesh, refine(mesh, rng).fine
        assert mesh.n_cells > coarse.n_cells
        assert_twins(mesh)


@pytest.mark.parametrize("link", LINKS)
def test_planes_keep_twins(link):
    coarse = stack("hex", link)
    sides = coarse.boundaries["xmin of V"]
    mesh = thinned_towards(coarse, sides, np.full(len(sides), 0.01)).fine
    assert mesh.n_cells > coarse.n_cells
    assert_twins(mesh)
