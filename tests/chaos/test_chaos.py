"""Polynomial chaos against closed forms and chaospy."""

import numpy as np
import pytest
from scipy import stats

from pfem import InputError, chaos

WIDE = stats.uniform(0.01, 0.79)


def ishigami(a, b, c):
    return np.sin(a) * (1 + 0.1 * c**4) + 7 * np.sin(b) ** 2


@pytest.mark.parametrize("method", chaos.METHODS)
def test_a_polynomial_is_exact(method):
    x = np.linspace(0, 10, 12).reshape(3, 4)
    inputs = {"a": stats.uniform(4, 1), "b": stats.norm(10, 2)}
    expansion = chaos.expand(lambda a, b: b - x * (x - a), inputs, order=2, method=method)
    np.testing.assert_allclose(expansion.mean, 10 - x * (x - 4.5))
    np.testing.assert_allclose(expansion.variance, x**2 / 12 + 4)
    np.testing.assert_allclose(expansion.sobol["b"].first, 4 / expansion.variance)
    np.testing.assert_allclose(expansion(a=[4.2, 4.9], b=9), [9 - x * (x - 4.2), 9 - x * (x - 4.9)])
    assert expansion.settled and expansion.error.max() < 1e-9 and expansion.coefficients.shape == (6, 12)


@pytest.mark.filterwarnings("ignore")
def test_against_chaospy():
    import chaospy

    def f(a, b):
        return np.array([np.exp(a * b / 4), a / (3 + b**2)])

    joint = chaospy.J(chaospy.Uniform(1, 3), chaospy.Normal(0.5, 0.4))
    nodes, weights = chaospy.generate_quadrature(5, joint, rule="gaussian")
    theirs = chaospy.fit_quadrature(chaospy.generate_expansion(3, joint), nodes, weights, f(*nodes).T)
    ours = chaos.expand(f, {"a": stats.uniform(1, 2), "b": stats.norm(0.5, 0.4)}, order=3, nodes=6)
    np.testing.assert_allclose(ours.mean, chaospy.E(theirs, joint))
    np.testing.assert_allclose(ours.variance, chaospy.Var(theirs, joint))
    np.testing.assert_allclose([ours.sobol[name].first for name in "ab"], chaospy.Sens_m(theirs, joint))
    np.testing.assert_allclose([ours.sobol[name].total for name in "ab"], chaospy.Sens_t(theirs, joint))
    np.testing.assert_allclose(ours(a=1.3, b=0.9), theirs(1.3, 0.9))


@pytest.mark.parametrize("method", ["quadrature", "regression"])
@pytest.mark.parametrize(
    "distribution",
    [
        stats.norm(1e6, 1e-3),
        stats.norm(0, 1e-20),
        stats.lognorm(1.0, scale=3),
        stats.truncnorm(-1, np.inf, 2, 1),
        stats.truncnorm(-50, 50),
        stats.beta(2, 5),
        stats.gamma(2),
        stats.triang(0.3),
        stats.loguniform(1e-3, 1),
    ],
    ids=lambda distribution: distribution.dist.name,
)
def test_the_moments_of_each_distribution(distribution, method):
    expansion = chaos.expand(lambda a: a, {"a": distribution}, method=method)
    assert expansion.mean == pytest.approx(distribution.mean(), abs=1e-3 * distribution.std(), rel=1e-12)
    assert expansion.std == pytest.approx(distribution.std(), rel=2e-3, abs=0)
    assert distribution.cdf(np.quantile(expansion.sample(4000, 0), 0.9)) == pytest.approx(0.9, abs=0.02)


def test_sobol_indices_of_the_ishigami_function():
    expansion = chaos.expand(ishigami, dict.fromkeys("abc", stats.uniform(-np.pi, 2 * np.pi)))
    indices = [expansion.sobol[name] for name in "abc"]
    np.testing.assert_allclose(indices, [[0.3139, 0.5576], [0.4424, 0.4424], [0, 0.2437]], atol=1e-3)
    assert expansion.settled and expansion.method == "regression"


@pytest.mark.parametrize("seed", range(3))
def test_eight_reciprocals(seed):
    inputs = {f"k{i}": WIDE for i in range(8)}
    expansion = chaos.expand(lambda **k: sum(1 / value for value in k.values()), inputs, seed=seed)
    one = np.log(80) / 0.79
    std = np.sqrt(8 * (125 - one**2))
    assert abs(expansion.mean - 8 * one) < 2 * expansion.mean_error < 2e-3 * std
    assert expansion.std == pytest.approx(std, rel=3e-3) and expansion.runs < 600


@pytest.mark.parametrize("options", [{}, {"method": "quadrature"}, {"order": 3}, {"order": 3, "method": "regression"}])
@pytest.mark.parametrize("f", [lambda a: np.abs(a - 0.3), lambda a: 1.0 * (a > 0.3), lambda a: np.cos(2 * a)])
def test_errors_are_honest_for_hard_functions(f, options):
    expansion = chaos.expand(f, {"a": stats.norm()}, **options)
    a = stats.norm.ppf((np.arange(50_000) + 0.5) / 50_000)
    assert np.sqrt(np.mean((expansion(a=a) - f(a)) ** 2)) < 2 * expansion.error
    assert abs(expansion.mean - f(a).mean()) < 3 * expansion.mean_error + 1e-5
    assert abs(expansion.std - f(a).std()) < expansion.error + 1e-5


@pytest.mark.parametrize("max_runs", [9, 40, 200])
@pytest.mark.parametrize("count", [1, 2, 4])
def test_batches_keep_to_the_budget_and_repeat(count, max_runs):
    batches = []

    def evaluate(batch):
        batches.append(batch)
        return [np.sin(300 * sum(point.values())) for point in batch]

    inputs = dict.fromkeys("abcd"[:count], WIDE)
    expansion = chaos.expand(None, inputs, evaluate=evaluate, max_runs=max_runs)
    assert expansion.runs == sum(map(len, batches)) <= max_runs and not expansion.settled
    again = chaos.expand(None, inputs, evaluate=evaluate, max_runs=max_runs)
    np.testing.assert_array_equal(again.coefficients, expansion.coefficients)


def test_only_watched_outputs_must_settle():
    def f(a, b, c):
        return [1e9 * (a + b * c), np.sign(a), 5.0]

    inputs = dict.fromkeys("abc", stats.uniform(-1, 2))
    watched = chaos.expand(f, inputs, watch=[[0], [2]], max_runs=128)
    assert watched.settled and watched.runs == 32 and watched.error[1] > 0.1
    assert (watched.mean[2], watched.variance[2], watched.sobol["a"].total[2]) == (5, 0, 0)
    assert not chaos.expand(f, inputs, max_runs=128).settled


@pytest.mark.parametrize("method", ["quadrature", "regression"])
def test_a_million_outputs(method):
    x = np.linspace(1, 2, 10**6)
    expansion = chaos.expand(lambda a: a * x, {"a": stats.norm(3, 2)}, method=method)
    np.testing.assert_allclose([expansion.mean, expansion.std, expansion.sobol["a"].total * x], [3 * x, 2 * x, x])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"inputs": {}}, "at least one"),
        ({"inputs": {"a": 3.0}}, "continuous"),
        ({"inputs": {"a": stats.poisson(3)}}, "continuous"),
        ({"inputs": {"a": stats.norm(0, -1)}}, "spread"),
        ({"method": "quadratur"}, "Did you mean"),
        ({"order": 0}, "order"),
        ({"order": 3, "nodes": 3}, "at least 4"),
        ({"inputs": dict.fromkeys("abcdefghijkl", WIDE), "method": "quadrature"}, "max_runs"),
        ({"inputs": dict.fromkeys("abcdefghijkl", WIDE), "order": 9}, "max_runs"),
        ({"f": lambda a: np.nan}, "finite"),
        ({"f": lambda a: np.ones(1 + (a > 0))}, "shape"),
        ({"watch": [[3]]}, "watch"),
        ({"evaluate": lambda batch: [1.0]}, "one for each"),
    ],
)
def test_bad_input(change, message):
    with pytest.raises(InputError, match=message):
        chaos.expand(**{"f": lambda **k: 1.0, "inputs": {"a": stats.norm()}} | change)


@pytest.mark.parametrize("method", ["quadrature", "regression"])
def test_other_outputs_of_the_same_runs(method):
    seen = []

    def f(a, b):
        seen.append([a * b, b])
        return a * b

    expansion = chaos.expand(f, {"a": stats.uniform(1, 2), "b": stats.norm(3, 2)}, method=method)
    other = expansion.refit(seen)
    np.testing.assert_allclose([other.mean, other.variance], [[6, 3], [13 / 3 * 13 - 36, 4]])
    np.testing.assert_allclose(expansion.fit.mean_weights @ seen, other.mean)
    np.testing.assert_allclose(other.percentiles([2.5, 50])[:, 1], stats.norm(3, 2).ppf([0.025, 0.5]), atol=2e-3)


def test_a_fit_to_runs_that_are_already_made():
    points = np.random.default_rng(0).standard_normal((100, 2))
    expansion = chaos.fit(dict.fromkeys("ab", stats.norm()), points, points[:, 0] * (2 + points[:, 1]))
    np.testing.assert_allclose([expansion.variance, *expansion.sobol["b"]], [5, 0, 0.2], atol=1e-9)
