"""Degrees 3 and 4: their bars, their solves, their extremes and their files."""

from itertools import cycle
from pathlib import Path

import numpy as np
import pytest
from problems import PROBLEMS, score
from vtkmodules.util.numpy_support import vtk_to_numpy
from vtkmodules.vtkIOXML import vtkXMLUnstructuredGridReader

import pfem
from pfem.case import load_case
from pfem.fem.extremes import highest_site
from pfem.fem.space import Space
from pfem.mesh.cells import CELL_TYPES
from pfem.mesh.grids import box_mesh

CASES = Path(__file__).parents[2] / "cases"
every_degree = pytest.mark.parametrize("degree", [3, 4])
every_cell = pytest.mark.parametrize("cell_type", CELL_TYPES)


def heated_box(cell_type, degree, cells):
    box = [[0, 1]] * CELL_TYPES[cell_type].dim
    return {
        "mesh": {"box": box, "cells": cells, "cell_type": cell_type, "degree": degree},
        "equation": {"conductivity": 1, "source": 1},
        "boundaries": {"rest": {"value": 0}},
        "accuracy": {"mesh_error": False},
    }


@pytest.mark.parametrize(
    ("name", "degree"),
    list(zip((name for name in PROBLEMS if name not in ("smooth, hexes", "crack front, hexes")), cycle([3, 4]))),
)
def test_the_band_covers_the_error_and_is_not_much_wider(name, degree):
    coverage, width = score(PROBLEMS[name].solve(mesh__degree=degree))
    assert coverage >= 0.9 and 0.7 <= width <= 2, (coverage, width)


@every_degree
def test_the_flow_between_two_circles(degree):
    circles = [
        {"circle": {"centre": [0, 0], "radius": 1}, "region": "ring"},
        {"circle": {"centre": [0, 0], "radius": 0.3}, "boundary": "core"},
    ]
    case = {
        "mesh": {"blocks": circles, "size": 0.5, "degree": degree},
        "equation": {"conductivity": 1},
        "boundaries": {"core": {"value": 1}, "rest": {"value": 0}},
        "quantities": {"flow": {"inflow": "core"}},
    }
    flow = pfem.solve(case).quantities["flow"]
    assert 0.5 < abs(flow.mean + 2 * np.pi / np.log(0.3)) / flow.std < 1.5 and flow.std < 1e-3


@every_degree
@pytest.mark.parametrize(("cell_type", "cells"), [("triangle", 8), ("quad", 8), ("tet", 3), ("hex", 3)])
def test_the_solver_takes_no_more_steps_on_a_finer_mesh(cell_type, cells, degree):
    coarse, fine = (
        pfem.solve(heated_box(cell_type, degree, count)).summary["solver"]["iterations"] for count in (cells, 2 * cells)
    )
    assert fine <= 1.25 * coarse + 2


@every_degree
@every_cell
def test_the_summit_between_the_nodes_is_found(cell_type, degree):
    kind, rng = CELL_TYPES[cell_type], np.random.default_rng(degree)
    space = Space(box_mesh([(0, 1)] * kind.dim, [2] * kind.dim, kind), degree)
    lattice = kind.shape(degree, kind.nodes(14))
    for values in rng.normal(size=(5, space.size)):
        site = highest_site(space, values, "region", np.arange(space.mesh.n_cells))
        assert (space.evaluation(site) @ values)[0] >= (values[space.cell_dofs] @ lattice.T).max() - 1e-9


@every_degree
@every_cell
def test_vtk_finds_each_node_where_its_cell_expects_it(cell_type, degree, tmp_path):
    pfem.solve(heated_box(cell_type, degree, 2)).write(tmp_path)
    reader = vtkXMLUnstructuredGridReader()
    reader.SetFileName(str(tmp_path / "solution.vtu"))
    reader.Update()
    grid, kind = reader.GetOutput(), CELL_TYPES[cell_type]
    for cell in map(grid.GetCell, range(grid.GetNumberOfCells())):
        points = vtk_to_numpy(cell.GetPoints().GetData())[:, : kind.dim]
        local = np.reshape(cell.GetParametricCoords(), (-1, 3))[:, : kind.dim]
        axes = points[kind.axis_ends] - points[0]
        assert "Lagrange" in cell.GetClassName() and np.linalg.det(axes) > 0
        np.testing.assert_allclose(points, points[0] + local @ axes, atol=1e-12)


def sheet_pile(tolerance, **more):
    """By symmetry, the flow is exactly a half."""
    return pfem.solve(load_case(CASES / "sheet_pile.toml", overrides={"quantities.q.tolerance": tolerance, **more}))


@pytest.mark.parametrize(("tolerance", "degree"), [(1e-3, 2), (1e-5, 3), (1e-7, 4)])
def test_a_tighter_tolerance_gets_a_higher_degree(tolerance, degree):
    solution = sheet_pile(tolerance)
    flow = solution.quantities["q"]
    assert solution.summary["mesh"]["degree"] == degree and solution.summary["unknowns"] < 15_000
    assert 0.5 * flow.std < abs(flow.mean - 0.5) < 1.96 * flow.std <= tolerance


@pytest.mark.parametrize("setting", [{"mesh.degree": 2}, {"accuracy.max_unknowns": 4000}])
def test_the_degree_stays_where_it_is_given_or_has_no_room(setting):
    assert sheet_pile(1e-5, **setting).summary["mesh"]["degree"] == 2


def test_many_strong_corners_keep_the_degree_that_gets_further():
    case = {
        "mesh": {"box": [[0, 1], [0, 1]], "cells": 8},
        "equation": {"conductivity": 1},
        "regions": {"dark": {"where": "sin(4*pi*x) * sin(4*pi*y) > 0", "conductivity": 100}},
        "boundaries": {"xmin": {"value": 1}, "xmax": {"value": 0}},
        "quantities": {"flow": {"inflow": "xmin", "tolerance": "0.01%"}},
        "accuracy": {"max_unknowns": 8000},
    }
    assert pfem.solve(case).summary["mesh"]["degree"] == 2


@every_degree
@every_cell
def test_meshio_gets_lagrange_cells(cell_type, degree):
    (block,) = pfem.solve(heated_box(cell_type, degree, 1)).to_meshio().cells
    assert "LAGRANGE" in block.type and block.data.shape[1] == len(CELL_TYPES[cell_type].nodes(degree))
