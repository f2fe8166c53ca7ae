"""Gaussian process regression against the textbook formulas."""

import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from scipy.special import gamma, kv

from pfem import InputError, gp, pls

KERNEL = gp.Matern(nu=2.5, length=0.4, std=2.0)


def trend(points):
    return 3 + points[:, 0]


def experiment(count):
    """Data, points to predict at, and the exact mean and covariance there."""
    rng = np.random.default_rng(0)
    X, grid, noise = rng.random((count, 2)), rng.random((20, 2)), rng.uniform(0.05, 0.3, count)
    y = np.sin(5 * X.sum(axis=1)) + noise * rng.normal(size=count)
    gain = np.linalg.solve(KERNEL(X, X) + np.diag(noise**2), KERNEL(X, grid)).T
    data = {"kernel": KERNEL, "X": X, "y": y, "noise": noise, "mean": trend}
    return data, grid, trend(grid) + gain @ (y - trend(X)), KERNEL(grid, grid) - gain @ KERNEL(X, grid)


@pytest.mark.parametrize(("name", "nu"), [("matern12", 0.5), ("matern32", 1.5), ("matern52", 2.5), ("gaussian", None)])
def test_kernels(name, nu):
    r = np.linspace(0.01, 3, 30)
    s = np.sqrt(2 * (nu or 0)) * r / 0.7
    expected = 2 ** (1 - nu) / gamma(nu) * s**nu * kv(nu, s) if nu else np.exp(-(r**2) / 0.98)
    values = gp.kernel_named(name, 0.7, 3)([[1e6, 1]], [1e6, 1] + r[:, None] * [0.6, 0.8])
    np.testing.assert_allclose(values, [9 * expected], rtol=1e-7)


def test_the_exact_posterior():
    data, grid, mean, covariance = experiment(300)
    posterior = gp.condition(**data)
    np.testing.assert_allclose(posterior.mean(grid), mean)
    np.testing.assert_allclose(posterior.std(grid) ** 2, covariance.diagonal())
    np.testing.assert_allclose(posterior.covariance(grid, grid[:3]), covariance[:, :3], atol=1e-10)
    np.testing.assert_allclose(posterior.interval(grid), mean + np.outer([-1.96, 1.96], covariance.diagonal() ** 0.5))
    draws = posterior.sample(np.vstack([grid, grid[:1]]), 8000, 0)
    np.testing.assert_allclose(draws[:, -1], draws[:, 0], atol=1e-5)
    np.testing.assert_allclose(np.cov(draws[:, :-1].T), covariance, atol=0.06 * covariance.max())
    np.testing.assert_allclose(draws[:, :-1].mean(axis=0), mean, atol=0.01)


@pytest.mark.parametrize("policy", ["clusters", *pls.POLICIES])
def test_stopping_early_only_widens(policy):
    data, grid, _, covariance = experiment(270)
    posteriors = [gp.condition(**data, policy=policy, maxiter=steps) for steps in (0, 15, 40)]
    covariances = [*(posterior.covariance(grid) for posterior in posteriors), covariance]
    np.testing.assert_allclose(covariances[0], KERNEL(grid, grid))
    for step in np.diff(covariances, axis=0):
        assert np.linalg.eigvalsh(step).max() < 1e-9 and step.trace() < 0


@pytest.mark.parametrize("policy", ["clusters", "coordinate", "random", "eigenvector-desc"])
def test_all_actions_give_the_exact_posterior(policy):
    data, grid, mean, covariance = experiment(270)
    posterior = gp.condition(**data, policy=policy, maxiter=1000)
    np.testing.assert_allclose(posterior.mean(grid), mean, atol=1e-7)
    np.testing.assert_allclose(posterior.covariance(grid), covariance, atol=1e-7)


def test_few_actions_on_many_noisy_points_give_honest_bars():
    rng = np.random.default_rng(0)
    X, grid = rng.random((1500, 2)), rng.random((500, 2))
    truth = gp.condition(KERNEL, np.empty((0, 2)), [], noise=1).sample(np.vstack([grid, X]), 1, rng)[0]
    posterior = gp.condition(KERNEL, X, truth[500:] + 0.3 * rng.normal(size=1500), noise=0.3, maxiter=100)
    assert 0.75 < np.std((posterior.mean(grid) - truth[:500]) / posterior.std(grid)) < 1.25


@pytest.mark.parametrize("policy", ["clusters", "cg"])
def test_the_kernel_matrix_is_never_stored(policy):
    X = np.random.default_rng(0).random((3000, 2))
    gp.condition(KERNEL, X[:2], [0, 0], noise=0.1, maxiter=1)  # imports take memory too
    tracemalloc.start()
    posterior = gp.condition(KERNEL, X, X[:, 0], noise=0.1, policy=policy, maxiter=3)
    variance = posterior.variance(X[:50])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.1 * 8 * 3000**2 and variance.max() < 4


@pytest.mark.parametrize("maxiter", [None, 3])
def test_no_data_leave_the_prior(maxiter):
    posterior = gp.condition(KERNEL, np.empty((0, 2)), [], noise=0.1, mean=7, maxiter=maxiter)
    assert (posterior.mean([0, 1]), posterior.std([0, 1])) == (7, 2)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"y": [1, np.nan]}, "finite"),
        ({"y": [1, 2, 3]}, "2 numbers"),
        ({"noise": -1}, "noise"),
        ({"X": [0, 0], "noise": 0}, "Raise noise"),
        ({"policy": "gc"}, "policy"),
        ({"maxiter": -1}, "maxiter"),
        ({"kernel": "matern32"}, "kernel"),
        ({"X": np.arange(30_000), "y": np.zeros(30_000)}, "maxiter"),
    ],
)
def test_bad_input(change, message):
    with pytest.raises(InputError, match=message):
        gp.condition(**{"kernel": KERNEL, "X": [0, 1], "y": [1, 2], "noise": 0.1} | change)


@pytest.mark.parametrize("arguments", [("matern", 1, 1), ("gaussian", 0, 1), ("matern32", 1, np.nan)])
def test_bad_kernels(arguments):
    with pytest.raises(InputError, match="kernel"):
        gp.kernel_named(*arguments)


def test_importing_the_kernels_is_light():
    script = "import sys, pfem.gp; print('scipy' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "False"
