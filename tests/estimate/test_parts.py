"""The parts of the error estimate, each against its own closed form."""

import numpy as np
import pytest
from problems import CENTRED, PROBLEMS, UNIT, Problem, box, cross_point, ell, wave

from pfem.estimate.coarse import CoarseSolution
from pfem.estimate.corners import core_softening, find_corners
from pfem.estimate.layers import find_layers, grade_layers
from pfem.estimate.marking import dorfler_mark
from pfem.estimate.mesh_error import estimate_mesh_error
from pfem.estimate.saturation import remaining_error
from pfem.fem.system import MatrixFreeSystem
from pfem.mesh.refine import refine_cells
from pfem.model.prepare import prepare
from pfem.pls.corrections import solve_loosely
from pfem.studies.run import solve_model


def exponent_at_origin(problem):
    model = prepare(problem.case())
    corners = find_corners(model.problem, 1)
    at_origin = ~model.mesh.points[corners.ends][..., :2].any(axis=(1, 2))
    return corners.exponents[at_origin]


@pytest.mark.parametrize(
    ("problem", "exponent"),
    [
        (Problem(ell(0.25), "0"), 2 / 3),
        (Problem(ell(0.5, UNIT), "0"), 2 / 3),
        (PROBLEMS["insulated corner"], 1 / 3),
        (PROBLEMS["crack, quads"], 1 / 2),
        (cross_point(100, box(CENTRED, CENTRED, cells=8)), 4 / np.pi * np.arctan(0.1)),
    ],
)
def test_singular_exponents(problem, exponent):
    found = exponent_at_origin(problem)
    assert len(found) and found == pytest.approx(exponent, rel=0.01)


def test_singular_edges_pass_to_the_halves_that_refinement_makes_of_them():
    problem = prepare(Problem(ell(0.5, UNIT), "0").case()).problem
    corners = find_corners(problem, 2)
    for _ in range(2):
        step = refine_cells(problem.mesh, np.arange(0, problem.mesh.n_cells, 3))
        problem, corners, before = problem.on(step.fine), corners.after(step), len(corners.ends)
        afresh = find_corners(problem, 2)
        assert len(corners.ends) > before
        assert sorted(map(sorted, corners.ends.tolist())) == sorted(map(sorted, afresh.ends.tolist()))
        assert corners.exponents == pytest.approx(2 / 3)


def test_a_smooth_problem_has_no_corner_and_no_layer():
    problem = prepare(wave(box(UNIT, UNIT, cells=6)).case()).problem
    assert not len(find_corners(problem, 2).ends) and find_layers(problem) is None


def test_a_uniform_film_has_no_corners_where_its_cells_change_in_size():
    walls = {"ymin": {"h": 1, "ambient": 0}}
    problem = prepare(Problem(box(UNIT, UNIT, cells=2), "0", {}, {}, walls).case()).problem
    for _ in range(4):
        problem = problem.on(refine_cells(problem.mesh, np.flatnonzero((problem.mesh.cells == 0).any(axis=1))).fine)
    places = problem.mesh.points[find_corners(problem, 2).ends[:, 0]]
    assert not ((places[:, 1] == 0) & (places[:, 0] > 0) & (places[:, 0] < 1)).any()


def test_a_core_is_softened_only_as_far_as_its_exponent_is_no_power_of_the_space():
    factors = core_softening(np.array([1.0, 2.0, 0.5, 0.01]), 2)
    assert factors[:2] == pytest.approx(1) and 0.8 < factors[2] < 1 and factors[3] < 0.1


def test_grading_reaches_the_thickness_of_a_reaction_layer():
    problem = prepare(
        Problem(box(UNIT, UNIT, cells=4), "1", {"reaction": 1e8}, {}, {"xmin": {"value": 1}}).case()
    ).problem
    fine = grade_layers(problem.mesh, find_layers(problem)).fine
    assert 1e-4 < fine.points[fine.points[:, 0] > 0, 0].min() < 5e-4 and fine.n_cells < 150


@pytest.mark.parametrize("dim", [1, 2, 3])
def test_a_cell_that_lies_between_two_layers_is_graded_towards_both(dim):
    walls = {"xmin": {"value": 1}, "xmax": {"value": 1}}
    problem = prepare(Problem(box(*[UNIT] * dim, cells=1), "1", {"reaction": 1e8}, {}, walls).case()).problem
    places = np.unique(grade_layers(problem.mesh, find_layers(problem)).fine.points[:, 0])
    assert 1e-4 < places[1] < 5e-4 and 1e-4 < 1 - places[-2] < 5e-4


def test_dorfler_marking_takes_the_fewest_cells():
    indicators = np.random.default_rng(0).exponential(size=200)
    marked = dorfler_mark(indicators, 0.6)
    assert indicators[marked[:-1]].sum() < 0.6 * indicators.sum() <= indicators[marked].sum()
    assert indicators[marked].min() >= np.delete(indicators, marked).max()


@pytest.mark.parametrize("degree", [1, 2])
def test_the_residual_estimate_is_the_true_energy_in_one_dimension(degree):
    """For u = x^(p + 1), the error's gradient in each cell is a Legendre polynomial."""
    source = f"-{degree * (degree + 1)} * x^{degree - 1}"
    mean = solve_model(
        prepare(Problem(box(UNIT, cells=20, degree=degree), f"x^{degree + 1}", {"source": source}).case())
    ).mean
    exact = {1: 1 / 3, 2: 1 / 20}[degree] * 20.0 ** (-2 * degree)
    system = MatrixFreeSystem(mean.model.problem, mean.model.space)
    assert 0.6 < remaining_error(system, mean.values)[0].sum() / exact < 1.4


def test_contributions_add_up_to_the_error_and_settling_leaves_its_input_alone():
    problem = Problem(box(UNIT, UNIT, cells=8), "0", {"source": 1}, quantities={"J": {"integral": "all"}})
    mean = solve_model(prepare(problem.case())).mean
    first = estimate_mesh_error(CoarseSolution(mean.system, mean.best, mean.cycle), mean.model.quantities)
    error, before = first.errors["J"], first.covariance.copy()
    assert error.contributions.sum() == pytest.approx(error.difference, rel=1e-6)
    assert mean.means[0] + error.difference == pytest.approx(0.0351442537, rel=1e-3)  # the series for a square
    assert first.settled().is_settled and not first.is_settled and (first.covariance == before).all()


def test_a_loose_solve_finds_one_digit():
    rng = np.random.default_rng(0)
    diagonal, load = np.geomspace(1, 300, 500), rng.normal(size=500)
    solved = solve_loosely(diagonal.__mul__, np.copy, np.zeros(500), load.copy(), 0.1)
    assert 1e-4 < np.linalg.norm(solved.values - load / diagonal) / np.linalg.norm(load / diagonal) < 0.1
