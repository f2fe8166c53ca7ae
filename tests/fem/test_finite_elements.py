"""The mean: convergence rates, plain scikit-fem, closed forms and flows."""

from dataclasses import replace

import numpy as np
import pytest
import skfem
from problems import UNIT, Problem, box, curved, errors_and_stds, jittered, rms, wave
from random_problems import random_problem
from skfem.helpers import dot, grad, mul

import pfem
from pfem.fem.system import MatrixFreeSystem, System

DIMENSIONS = {"line": 1, "triangle": 2, "quad": 2, "tet": 3, "hex": 3}
every_cell = pytest.mark.parametrize("cell_type", DIMENSIONS)
both_degrees = pytest.mark.parametrize("degree", [1, 2])


def unit_box(cell_type, cells, degree):
    return box(*[UNIT] * DIMENSIONS[cell_type], cells=cells, cell_type=cell_type, degree=degree)


def mean_only(problem, **overrides):
    return problem.solve(accuracy__mesh_error=False, **overrides)


@every_cell
@both_degrees
@pytest.mark.parametrize("warp", [None, curved])
def test_the_error_falls_at_the_expected_rate(cell_type, degree, warp):
    problem = wave(unit_box(cell_type, 8 // degree, degree), warp)
    coarse, fine = (rms(errors_and_stds(mean_only(problem, mesh__refine=times))[0]) for times in (0, 1))
    assert np.log2(coarse / fine) == pytest.approx(degree + 1, abs=0.25)


@both_degrees
@pytest.mark.parametrize(("cell_type", "shape"), [("triangle", "Tri"), ("quad", "Quad"), ("tet", "Tet")])
def test_the_mean_is_what_a_plain_scikit_fem_script_gives(cell_type, shape, degree):
    dim = DIMENSIONS[cell_type]
    tensor = np.array([[3, 1, 0], [1, 2, 0.5], [0, 0.5, 1]])[:dim, :dim]
    equation = {"conductivity": tensor.tolist(), "reaction": 4, "source": "1 + x"}
    walls = {"xmin": {"value": "y"}, "xmax": {"h": 7, "ambient": 2}, "ymax": {"influx": "3*x"}}
    warp = None if cell_type == "quad" else jittered
    result = mean_only(Problem(unit_box(cell_type, 3, degree), "0", equation, {}, walls, warp=warp))
    mesh = getattr(skfem, f"Mesh{shape}")(result.model.mesh.points.T.copy(), result.model.mesh.cells.T.copy())
    element = getattr(skfem, f"Element{shape}{'P' * (shape != 'Quad')}{degree}")()
    inside = skfem.Basis(mesh, element, intorder=4)
    right, top = (inside.boundary(mesh.facets_satisfying(lambda x, i=i: x[i] == 1)) for i in (0, 1))
    k = tensor[:, :, None, None]
    A = skfem.BilinearForm(lambda u, v, _: dot(mul(k, grad(u)), grad(v)) + 4 * u * v).assemble(inside)
    A += skfem.BilinearForm(lambda u, v, _: 7 * u * v).assemble(right)
    b = skfem.LinearForm(lambda v, w: (1 + w.x[0]) * v).assemble(inside)
    b += skfem.LinearForm(lambda v, _: 14 * v).assemble(right)
    b += skfem.LinearForm(lambda v, w: 3 * w.x[0] * v).assemble(top)
    expected = skfem.solve(*skfem.condense(A, b, inside.doflocs[1].copy(), D=inside.get_dofs(lambda x: x[0] == 0)))
    np.testing.assert_allclose(result.field.mean(inside.doflocs.T), expected, atol=1e-8)


@pytest.mark.parametrize("seed", range(12))
def test_the_matrix_free_system_equals_the_assembled_system(seed):
    walls = {"xmin": {"h": 3, "ambient": 1}}
    result = mean_only(
        replace(random_problem(seed), boundaries=walls, quantities={}, warp=curved if seed % 3 else None)
    )
    system, matrix_free = (kind(result.model.problem, result.field.space) for kind in (System, MatrixFreeSystem))
    values = np.random.default_rng(seed).normal(size=system.space.size)
    scale = 1e-12 * abs(system.matrix).max()
    np.testing.assert_allclose(matrix_free.apply(values), system.apply(values), atol=scale)
    np.testing.assert_allclose(
        matrix_free.operator.diagonal + matrix_free.boundary.matrix.diagonal(), system.matrix.diagonal(), atol=scale
    )
    matrix = matrix_free.operator.matrix(system.space, np.ones(result.model.mesh.n_cells)) + matrix_free.boundary.matrix
    assert abs(matrix - system.matrix).max() < scale


@pytest.mark.parametrize(("dim", "degree"), [(2, 1), (2, 4), (3, 2), (3, 3)])
def test_boxes_applied_by_their_modes_equal_the_assembled_system(dim, degree):
    mesh = {
        "box": [[0, 3], [1, 1.01], [0, 1]][:dim],
        "cells": 2,
        "cell_type": ("quad", "hex")[dim - 2],
        "degree": degree,
    }
    equation = {"conductivity": [2, 0.1, 5][:dim], "reaction": 7, "source": 1}
    model = pfem.solve({"mesh": mesh, "equation": equation, "accuracy": {"mesh_error": False}}).result.model
    system, matrix_free = (kind(model.problem, model.space) for kind in (System, MatrixFreeSystem))
    values = np.random.default_rng(0).normal(size=model.space.size)
    np.testing.assert_allclose(matrix_free.apply(values), system.apply(values), atol=1e-12 * abs(system.matrix).max())


@every_cell
@both_degrees
def test_every_kind_of_quantity_is_exact_for_a_linear_solution(cell_type, degree):
    dim = DIMENSIONS[cell_type]
    quantities = {
        "at": {"point": [0.37] * dim},
        "left": {"inflow": "xmin"},
        "mean": {"average": "all"},
        "wall": {"integral": "xmax"},
        "low": {"min": "xmax"},
        "high": {"max": "all"},
        "ratio": {"formula": "left / mean"},
    }
    walls = {f"{axis}{end}": {"value": "u"} for axis in "xyz"[:dim] for end in ("min", "max")}
    problem = Problem(unit_box(cell_type, 3, degree), "1 + 2*x + y", {"conductivity": 5}, {}, walls, {}, quantities)
    y = dim > 1
    expected = [1.74 + 0.37 * y, -10, 2 + y / 2, 3 + y / 2, 3, 3 + y, -10 / (2 + y / 2)]
    found = replace(problem, warp=jittered).solve().quantities.values()
    assert [entry.mean for entry in found] == pytest.approx(expected, rel=1e-8)
    assert all(0 < entry.std < 1e-6 for entry in found)


def test_an_extreme_between_nodes():
    peak = Problem(box(UNIT, UNIT, cells=2, degree=2), "1 - (x - 0.4)^2 - (y - 0.63)^2", {"source": 4})
    assert replace(peak, quantities={"top": {"max": "all"}}).solve().quantities["top"].mean == pytest.approx(1)


def test_a_pipe_wall_loses_the_textbook_flow():
    case = {
        "mesh": {"box": [[1, 2], [0, 3]], "cells": [16, 1], "degree": 2, "axisymmetric": True},
        "equation": {"conductivity": 4},
        "boundaries": {"xmin": {"value": 50}, "xmax": {"resistance": 0.2, "ambient": 10}},
        "quantities": {"loss": {"inflow": "xmin"}},
    }
    solution = pfem.solve(case)
    assert solution.quantities["loss"].mean == pytest.approx(2 * np.pi * 3 * 40 / (np.log(2) / 4 + 0.1), rel=1e-6)
    assert solution.summary["mesh"]["measure"] == pytest.approx(9 * np.pi)


@pytest.mark.parametrize("seed", range(8))
def test_flows_balance(seed):
    flows = mean_only(random_problem(seed)).flows
    scale = sum(map(abs, [*flows.boundaries.values(), *flows.terms.values()]))
    assert abs(sum(flows.boundaries.values()) + sum(flows.terms.values())) < 1e-7 * scale
