"""The solver against dense algebra, and its bars against its true error."""

import pickle
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
import scipy.sparse as sp
import scipy.sparse.linalg as sla
from pls_systems import diffusion, exact_solution, finite_elements

from pfem import InputError, pls


def score(belief, truth):
    error, std = truth - belief.mean, np.sqrt(belief.variance())
    return np.mean(np.abs(error) <= 1.96 * std), np.linalg.norm(std) / np.linalg.norm(error)


def assert_calibrated(belief, A, b):
    coverage, width = score(belief, exact_solution(A, b))
    assert coverage >= 0.9 and 0.7 <= width <= 2


def dense_posterior(A, b, x0, actions, prior):
    observed = actions.T @ A
    gain = np.linalg.solve(observed @ prior @ observed.T, observed @ prior).T
    return x0 + gain @ (actions.T @ (b - A @ x0)), prior - gain @ observed @ prior


@pytest.mark.parametrize("prior", [*pls.PRIORS, "matrix", "operator"])
@pytest.mark.parametrize("policy", pls.POLICIES)
def test_conditioned_belief_is_gaussian_conditioning(policy, prior):
    A, b = diffusion(8)
    dense, x0, index = A.toarray(), np.cos(np.arange(64.0)), np.arange(64)
    smooth = np.exp(-np.abs(index[:, None] - index) / 3)
    known = {"inverse": np.linalg.inv(dense), "identity": np.eye(64), "jacobi": np.diag(1 / A.diagonal())}
    given = {"matrix": smooth, "operator": sla.aslinearoperator(smooth)}.get(prior, prior)
    belief = pls.solve(A, b, x0=x0, policy=policy, prior=given, prior_scale=2, error_model="conditioned", maxiter=3)
    start = 4 * known.get(prior, smooth)
    mean, covariance = dense_posterior(dense, b, x0, belief.actions, start)
    assert (belief.iterations, belief.status, belief.sampling_error) == (3, "maxiter", None)
    np.testing.assert_allclose(belief.mean, mean, atol=1e-9)
    np.testing.assert_allclose(belief.residuals[[0, -1]], [np.linalg.norm(b - A @ x) for x in (x0, mean)])
    np.testing.assert_allclose(start - belief.downdate @ belief.downdate.T, covariance, atol=1e-9)
    np.testing.assert_allclose(belief.covariance @ np.eye(64), covariance, atol=1e-9)
    np.testing.assert_allclose(belief.entries(*np.indices((64, 64))), covariance, atol=1e-9)
    np.testing.assert_allclose(np.cov(belief.sample(5000, 0).T), covariance, atol=0.1 * covariance.max())


@pytest.mark.parametrize("prior", pls.PRIORS)
def test_condition_and_transfer_leave_the_first_belief_alone(prior):
    A, b = diffusion(8)
    rng, x0 = np.random.default_rng(0), np.ones(64)
    first = pls.solve(A, b, x0=x0, policy="cg", prior=prior, error_model="conditioned", maxiter=3)
    more, other = rng.normal(size=(64, 2)), rng.normal(size=64)
    second = first.condition(np.column_stack([more, more.sum(axis=1), first.actions[:, 0]]))
    first.condition(other)
    assert (first.iterations, second.iterations) == (3, 5)
    np.testing.assert_array_equal(second.actions[:, 3:], more)
    start = first.covariance @ np.eye(64) + first.downdate @ first.downdate.T
    for belief, load in [(second, b), (second.transfer(other), other)]:
        np.testing.assert_allclose(belief.mean, dense_posterior(A.toarray(), load, x0, second.actions, start)[0])
        assert belief.residuals[-1] == pytest.approx(np.linalg.norm(load - A @ belief.mean))


@pytest.mark.parametrize("prior", pls.PRIORS)
@pytest.mark.parametrize("policy", pls.POLICIES)
def test_every_policy_reaches_the_solution(policy, prior):
    A, b = diffusion(7, contrast=1e4)
    belief = pls.solve(A, b, policy=policy, prior=prior, rtol=0)
    assert belief.status == "converged"
    np.testing.assert_allclose(belief.mean, np.linalg.solve(A.toarray(), b), rtol=1e-7)


@pytest.mark.parametrize("unit", [1e-20, 1e20])
@pytest.mark.parametrize(("policy", "order"), [("eigenvector-asc", 1), ("eigenvector-desc", -1)])
def test_eigenvectors_come_in_order(policy, order, unit):
    A, b = diffusion(18)
    S = pls.solve(unit * A, b, policy=policy, error_model="conditioned", maxiter=5).actions
    np.testing.assert_allclose((S * (A @ S)).sum(axis=0), np.linalg.eigvalsh(A.toarray())[::order][:5])


@pytest.mark.parametrize("error_model", pls.ERROR_MODELS)
def test_iterate_gives_the_iterates_of_conjugate_gradients(error_model):
    A, b = diffusion(12)
    expected, calls = [], []
    sla.cg(A, b, maxiter=8, callback=lambda x: expected.append(x.copy()))
    options = {"policy": "cg", "error_model": error_model}
    beliefs = list(pls.iterate(A, b, maxiter=8, callback=lambda *call: calls.append(call), **options))
    np.testing.assert_allclose([belief.mean for belief in beliefs], expected)
    np.testing.assert_allclose(beliefs[2].variance(), pls.solve(A, b, maxiter=3, **options).variance())
    relative = [np.linalg.norm(b - A @ x) / np.linalg.norm(b) for x in expected]
    np.testing.assert_allclose(calls, list(enumerate(relative, 1)))
    assert list(pls.iterate(A, b, **options))[-1].status == "converged"


@pytest.mark.parametrize("contrast", [1, 1e6])
@pytest.mark.parametrize(
    ("policy", "steps"), [("pcg", 0), ("pcg", 2), ("pcg", 6), ("cg", 40), ("random", 20), ("coordinate", 50)]
)
def test_lookahead_measures_the_error(policy, steps, contrast):
    A, b, _ = finite_elements(2, 28, degree=2, contrast=contrast)
    belief = pls.solve(A, b, policy=policy, maxiter=steps)
    assert_calibrated(belief, A, b)
    assert belief.factor.shape[1] <= 6


@pytest.mark.parametrize("jacobi", [False, True])
@pytest.mark.parametrize("options", [{"maxiter": 0}, {"maxiter": 30}, {"rtol": 1e-3}])
def test_lookahead_goes_on_under_a_poor_preconditioner(options, jacobi):
    A, b, _ = finite_elements(2, 28, contrast=1e4)
    diagonal = A.diagonal()
    preconditioner = (lambda r: r / diagonal) if jacobi else None
    assert_calibrated(pls.solve(sla.aslinearoperator(A), b, preconditioner=preconditioner, **options), A, b)


@pytest.mark.parametrize("rtol", [1e-6, 1e-9])
def test_a_deep_solve_under_a_fair_preconditioner_needs_no_second_one(rtol):
    A, b = diffusion(15)
    belief = pls.solve(A, b, preconditioner=sp.diags_array(1 / A.diagonal()), rtol=rtol)
    assert_calibrated(belief, A, b)
    truth = exact_solution(A, b)
    assert np.linalg.norm(truth - belief.mean - belief.correction) < 0.05 * np.linalg.norm(truth - belief.mean)
    assert 3 < belief.lookahead_steps < belief.iterations


def test_a_converged_lookahead_is_cheap_and_consistent():
    A, b = diffusion(15)
    belief = pickle.loads(pickle.dumps(pls.solve(A, b, rtol=1e-6)))
    assert_calibrated(belief, A, b)
    assert belief.lookahead_steps == 3
    truth = exact_solution(A, b)
    assert np.linalg.norm(truth - belief.mean - belief.correction) < 0.05 * np.linalg.norm(truth - belief.mean)
    covariance = belief.factor @ belief.factor.T + np.diag(belief.floor**2)
    np.testing.assert_allclose(belief.covariance @ np.eye(b.size), covariance, atol=1e-12 * covariance.max())
    np.testing.assert_allclose(belief.sample(4000, 0).var(axis=0), belief.variance(), rtol=0.15)


@pytest.mark.parametrize("regular", [False, True])
@pytest.mark.parametrize(("degree", "contrast"), [(1, 1), (1, 1e6), (2, 1e6), (2, 1e9)])
def test_the_bar_covers_rounding(degree, contrast, regular):
    """With 300 on the boundary and no source, the solution is 300 everywhere, and all error is rounding."""
    A, b, _ = finite_elements(2, 49, degree, contrast, regular=regular, wall=300.0)
    belief = pls.solve(A, b, rtol=0)
    coverage, width = score(belief, 300.0)
    assert belief.status == "converged" and coverage >= 0.9 and width < 100


@pytest.mark.parametrize(("matrix_unit", "load_unit"), [(1e20, 1), (1e-20, 1), (1e-20, 1e20), (1e20, 1e-20)])
@pytest.mark.parametrize("policy", ["pcg", "cg", "random"])
def test_units_change_nothing(policy, matrix_unit, load_unit):
    A, b = diffusion(20)
    plain = pls.solve(A, b, policy=policy, maxiter=4)
    scaled = pls.solve(matrix_unit * A, load_unit * b, policy=policy, maxiter=4)
    unit = load_unit / matrix_unit
    np.testing.assert_allclose(scaled.mean / unit, plain.mean, rtol=1e-8)
    np.testing.assert_allclose(scaled.variance() / unit**2, plain.variance(), rtol=1e-5)


def test_conjugate_gradients_keep_no_actions():
    A, b = diffusion(80)
    tracemalloc.start()
    belief = pls.solve(sla.aslinearoperator(A), b, policy="cg")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert belief.iterations > 200 and peak < 40 * b.nbytes


def test_a_policy_of_ones_own_may_repeat_itself():
    A, b = diffusion(5)
    units = np.eye(25)
    stuck = pls.solve(A, b, policy=lambda state: units[0])
    assert (stuck.iterations, stuck.status) == (1, "stagnated")
    assert_calibrated(stuck, A, b)
    stuttering = pls.solve(A, b, policy=lambda state: units[state.iteration // 2])
    np.testing.assert_allclose(stuttering.mean, np.linalg.solve(A.toarray(), b))


@pytest.mark.parametrize("error_model", pls.ERROR_MODELS)
@pytest.mark.parametrize("policy", pls.POLICIES)
@pytest.mark.parametrize("size", [0, 1, 50])
def test_a_zero_load_and_no_unknowns(size, policy, error_model):
    belief = pls.solve(2 * sp.eye_array(size), np.zeros(size), policy=policy, error_model=error_model)
    assert (belief.iterations, belief.status) == (0, "converged") and not belief.mean.any()
    np.testing.assert_allclose(belief.variance(), np.full(size, 0.5 * (error_model == "conditioned")))
    assert belief.sample(2, 0).shape == (2, size)


def test_a_zero_load_from_another_start():
    A, b = diffusion(12)
    belief = pls.solve(A, 0 * b, x0=b)
    assert belief.status == "converged" and np.abs(belief.mean).max() < 1e-8


@pytest.mark.parametrize("error_model", pls.ERROR_MODELS)
@pytest.mark.parametrize("policy", ["pcg", "cg", "coordinate"])
@pytest.mark.parametrize("fault", ["indefinite", "singular"])
def test_a_matrix_that_is_not_definite_is_refused(fault, policy, error_model):
    A, b = diffusion(12)
    A = A - sp.diags_array(A @ np.ones(144) if fault == "singular" else np.full(144, 0.5))
    with pytest.raises(InputError, match="singular"):
        pls.solve(A, b, policy=policy, error_model=error_model).variance()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"A": [[2, 1], [0, 2]], "policy": "cg"}, "not symmetric"),
        ({"A": sp.csr_array([[1, np.inf], [np.inf, 1]])}, "infinity"),
        ({"A": np.ones((2, 3))}, "square"),
        ({"b": [1, 2, 3]}, "2 numbers"),
        ({"b": [1j, 1]}, "real"),
        ({"x0": [np.nan, 0]}, "NaN"),
        ({"policy": "pgc"}, "Did you mean"),
        ({"policy": lambda state: [1.0]}, "action"),
        ({"prior": "jacoby"}, "jacobi"),
        ({"error_model": "condition"}, "conditioned"),
        ({"prior_scale": 2}, "conditioned"),
        ({"maxiter": 1.5}, "whole"),
        ({"rtol": -1}, "rtol"),
        ({"preconditioner": -np.eye(2)}, "preconditioner"),
        ({"A": sp.eye_array(5000), "b": np.ones(5000), "policy": "random"}, "set maxiter"),
    ],
)
def test_bad_input(change, message):
    with pytest.raises(InputError, match=message):
        pls.solve(**{"A": np.eye(2), "b": np.ones(2)} | change)


def test_a_small_solve_does_not_load_the_compiler():
    script = (
        "import sys, numpy; from pfem import pls;"
        "pls.solve(numpy.eye(99), numpy.ones(99), error_model='conditioned').variance(); print('numba' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "False"


def test_reduced_basis_gives_the_galerkin_solution():
    A, b = diffusion(10)
    vectors, basis = np.random.default_rng(0).normal(size=(3, 100)), pls.ReducedBasis(100)
    assert not basis.start(A, b).any()
    assert [basis.add(vector) for vector in [*vectors, vectors.sum(axis=0), 0 * b]] == [True] * 3 + [False] * 2
    np.testing.assert_allclose(basis.start(A, b), np.linalg.solve(vectors @ A @ vectors.T, vectors @ b) @ vectors)


def test_a_full_reduced_basis_keeps_what_matters():
    A, b = diffusion(10)
    basis = pls.ReducedBasis(100, limit=8)
    for shift in np.linspace(0, 2, 40):
        basis.add(exact_solution(A + shift * sp.eye_array(100), b))
    assert len(basis) == 8
    for shift in (0.03, 1.97):
        shifted = A + shift * sp.eye_array(100)
        np.testing.assert_allclose(basis.start(shifted, b), exact_solution(shifted, b), rtol=1e-5)


def second_difference(size):
    return sp.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(size, size)).tocsr()


def springs(size):
    """A chain whose stiffnesses are spread over nine decades."""
    stretch = sp.diags_array([1.0, -1.0], offsets=[0, -1], shape=(size + 1, size))
    return stretch.T @ sp.diags_array(2.0 ** np.random.default_rng(0).integers(0, 30, size + 1)) @ stretch


def gaussian_kernel(size, length):
    x = np.linspace(0, 1, size)
    return np.round(2**30 * np.exp(-0.5 * ((x[:, None] - x) / length) ** 2)) + 100 * np.eye(size)


ILL_CONDITIONED = {
    "beam": lambda: second_difference(300) @ second_difference(300),
    "long beam": lambda: second_difference(1000) @ second_difference(1000),
    "sixth order": lambda: sla.matrix_power(second_difference(100), 3),
    "springs": lambda: springs(500),
    "dense kernel": lambda: gaussian_kernel(300, 0.1),
    "banded kernel": lambda: sp.csr_array(gaussian_kernel(600, 0.02)),
}


@pytest.mark.parametrize("name", ILL_CONDITIONED)
def test_a_converged_solve_of_an_ill_conditioned_system_covers_its_error(name):
    A = ILL_CONDITIONED[name]()
    for seed in range(4):
        truth = np.random.default_rng(seed).integers(-1000, 1000, A.shape[0]).astype(float)  # so that b is exact
        belief = pls.solve(A, A @ truth)
        restarted = pls.solve(A, A @ truth, x0=belief.mean, rtol=1e-9)
        assert belief.status == "converged" and restarted.iterations == 0
        for coverage, width in (score(belief, truth), score(restarted, truth)):
            assert coverage >= 0.9 and width < 5


@pytest.mark.parametrize("name", ["dense kernel", "banded kernel"])
def test_a_kernel_matrix_is_factorised(name):
    A = ILL_CONDITIONED[name]()
    assert pls.solve(A, np.cos(np.arange(A.shape[0]))).iterations <= 3


@pytest.mark.parametrize("options", [{}, {"policy": "random", "maxiter": 9, "error_model": "conditioned"}])
def test_a_solver_is_set_up_once_and_gives_each_load_what_solve_gives(options, monkeypatch):
    A, b = diffusion(12)
    loads = [(b, None), (np.cos(b), b), (b, None)]
    expected = [pls.solve(A, load, x0=start, **options) for load, start in loads]
    solver = pls.Solver(A, **options)
    solver.solve(b).variance()
    for setup in ("_system.multigrid", "_system.checked_rows", "_priors.inverse_of"):
        monkeypatch.setattr(f"pfem.pls.{setup}", None)
    found = [solver.solve(load, start) for load, start in loads]
    variances = [belief.variance() for belief in found]
    monkeypatch.undo()
    for belief, variance, alone in zip(found, variances, expected, strict=True):
        np.testing.assert_array_equal(belief.mean, alone.mean)
        np.testing.assert_array_equal(variance, alone.variance())


def test_the_inverse_root_reads_the_lower_triangle_and_leaves_it():
    A = diffusion(4)[0].toarray()
    lower = np.tril(A)
    root = pls.inverse_root(lower)
    np.testing.assert_allclose(root @ root.T, np.linalg.inv(A))
    np.testing.assert_array_equal(lower, np.tril(A))


@pytest.mark.parametrize("size", [1e-200, 1e200])
def test_a_reduced_basis_takes_vectors_of_any_size(size):
    basis = pls.ReducedBasis(2)
    assert basis.add([size, size]) and basis.start([[2, -1], [-1, 2]], [3, 3]) == pytest.approx([3, 3])
