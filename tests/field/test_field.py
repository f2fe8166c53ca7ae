"""The pushforward: means, variances, covariances and samples at any points."""

import numpy as np
import pytest
from problems import PROBLEMS, UNIT, Problem, box
from published import CASES

import pfem
from pfem.fem.system import System
from pfem.mesh.geometry import side_centres


def test_the_classroom_problem_by_dense_algebra():
    field = pfem.solve(CASES / "classroom.toml").field
    A, b = 3 * (2 * np.eye(5) - np.eye(5, k=1) - np.eye(5, k=-1)), np.full(5, 2 / 3)
    S = np.column_stack([b, A @ b])
    explored = S @ np.linalg.solve(S.T @ A @ S, S.T)
    x = np.linspace(-1, 1, 23)[:, None]
    hats = np.maximum(0, 1 - 3 * np.abs(x - np.linspace(-1, 1, 7)[1:-1]))
    np.testing.assert_allclose(field.mean(x), hats @ explored @ b, atol=1e-12)
    np.testing.assert_allclose(field.covariance(x, x), hats @ (np.linalg.inv(A) - explored) @ hats.T, atol=1e-12)


@pytest.mark.parametrize("cell_type", ["triangle", "quad"])
def test_the_conditioned_variance_between_nodes(cell_type):
    problem = Problem(box(UNIT, UNIT, cells=20, cell_type=cell_type, degree=2), "0", {"source": 1})
    result = problem.solve(solver__error_model="conditioned", solver__maxiter=0, solver__prior_scale=3)
    space, points = result.field.space, np.random.default_rng(0).uniform(size=(50, 2))
    system = System(result.model.problem, space)
    rows = space.evaluation(space.locator.locate(points)).toarray()[:, system.dofs.free]
    expected = 9 * np.diag(rows @ np.linalg.solve(system.A.toarray(), rows.T))
    np.testing.assert_allclose(result.field.variance(points), expected, rtol=1e-8)


@pytest.mark.parametrize("name", ["smooth, lines", "crack, curved quads", "curved tets"])
@pytest.mark.parametrize("error_model", ["lookahead", "conditioned"])
def test_variance_covariance_and_samples_agree(name, error_model):
    result = PROBLEMS[name].solve(solver__policy="cg", solver__maxiter=3, solver__error_model=error_model)
    field, mesh = result.field, result.model.mesh
    inner = mesh.points[mesh.cells[:: mesh.n_cells // 8]].mean(axis=1)
    points = np.concatenate([inner, side_centres(mesh, mesh.outer[:2])])
    covariance = field.covariance(points, points)
    scale = covariance.max()
    np.testing.assert_allclose(covariance.diagonal(), field.variance(points), atol=1e-10 * scale)
    assert np.linalg.eigvalsh(covariance).min() > -1e-10 * scale
    draws = field.sample(points, 20_000, 0)
    np.testing.assert_allclose(np.cov(draws.T), covariance, atol=0.05 * scale)
    np.testing.assert_allclose(draws.mean(axis=0), field.mean(points), atol=0.04 * scale**0.5)


@pytest.mark.parametrize("degree", [1, 2])
def test_what_is_written_at_the_nodes_is_the_field_there(degree):
    field = PROBLEMS["insulated corner"].solve(mesh__degree=degree, solver__maxiter=1).field
    arrays = field.node_arrays()
    np.testing.assert_allclose(arrays["std"], field.std(field.space.points), atol=1e-9)
    np.testing.assert_allclose(arrays["std_solver"] ** 2 + arrays["std_mesh"] ** 2, arrays["variance"])


def test_a_formula_keeps_correlations():
    flows = {"a": {"inflow": "xmin"}, "b": {"inflow": "xmax"}, "net": {"formula": "a + b"}}
    walls = {"xmin": {"value": 1}, "xmax": {"h": 5, "ambient": "y"}}
    found = Problem(box(UNIT, UNIT, cells=4), "0", {"conductivity": "1 + 9*x*y"}, {}, walls, {}, flows).solve()
    assert found.quantities["net"].std < 1e-4 * found.quantities["a"].std


@pytest.mark.parametrize("points", [[[0.5, -0.5]], [[0.5, 0.5, 0.5, 0.5]], [[np.nan, 0.5]]])
def test_a_point_that_is_not_in_the_mesh_is_refused(points):
    with pytest.raises(pfem.InputError):
        PROBLEMS["re-entrant corner"].solve().field.mean(points)
