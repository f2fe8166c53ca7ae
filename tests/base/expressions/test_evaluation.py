"""Expressions and distributions, against Python's arithmetic and scipy.stats."""

import math
import pickle
import random
import subprocess
import sys

import numpy as np
import pytest
from scipy import stats

from pfem.base.expressions import Distribution, Expression, Scope
from pfem.errors import InputError

pytestmark = pytest.mark.filterwarnings("error")


def evaluate(text, points=None, extent=1.0, **parameters):
    scope = Scope({name: Expression(str(entry)) for name, entry in parameters.items()}, extent)
    return scope.evaluate(Expression(text, "equation.source"), points)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("-2^2", -4),
        ("2*3^2", 18),
        ("2^3^2", 512),
        ("2**-1*4", 2),
        ("8/4/2 - 1 - 1", -1),
        ("-7 % 3", 2),
        ("1 < 2 < 3", 1),
        ("3 > 2 > 2", 0),
        ("not 1 > 2 AND 5", 1),
        ("1 or 0 and 0", 1),
        ("(1 < 2) + (2 < 3)", 2),
        ("min(3, 1, 2) + max(1, 5) + hypot(2, 3, 6)", 13),
        ("atan2(1, -1) / pi", 0.75),
        (" SQRT(\n16.) − .5e1 + 007", 6),
    ],
)
def test_values(text, expected):
    result = evaluate(text)
    assert result.shape == () and result == pytest.approx(expected)


@pytest.mark.parametrize(
    "name", ["sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh", "exp", "log", "log10", "sqrt"]
)
def test_functions(name):
    assert evaluate(f"{name}(abs(-0.3))") == pytest.approx(getattr(math, name)(0.3))


@pytest.mark.parametrize(
    ("text", "word"),
    [
        ("().__class__", "unexpected"),
        ("open('file')", "not a function"),
        ("sinn(1)", "'sin'"),
        ("1,5", "decimal point"),
        ("exp(1,5)", "not a comma"),
        ("min(1)", "2 or more"),
        ("2 x", r"with \*"),
        ("x = 0", "=="),
        ("(1", "never closed"),
        ("", "ends"),
        ("9**9**9**9", "finite"),
        ("1e999", "too large"),
        ("log(-1) > 0", "finite"),
        ("where(0/0, 1, 2)", "finite"),
        ("x", "varies in space"),
        pytest.param("abs(" * 300 + "1" + ")" * 300, "nested", id="deep"),
        pytest.param("-" * 5000 + "1", "nested", id="signs"),
        pytest.param("1+" * 60_000 + "1", "longer", id="long"),
    ],
)
def test_refusals_name_the_key_and_the_cause(text, word):
    with pytest.raises(InputError, match=f"^equation.source: .*{word}"):
        evaluate(text)


def test_random_text_is_a_value_or_a_refusal():
    rng, accepted = random.Random(0), 0
    for _ in range(3000):
        text = " ".join(rng.choices([*"12x()+-*/%^<,", "==", "and", "not", "max(", "sin("], k=rng.randint(1, 6)))
        try:
            result = evaluate(text, [[0.5]])
        except InputError:
            continue
        assert np.isfinite(result).all()
        accepted += 1
    assert accepted > 100


def test_shapes_and_missing_coordinates():
    points = np.arange(12.0).reshape(2, 3, 2)
    np.testing.assert_array_equal(evaluate("lambda*x + y + z", points, **{"lambda": 2}), 2 * points[0] + points[1])
    assert evaluate("z", points).shape == (3, 2) and evaluate("2", points).shape == ()
    assert not np.shares_memory(evaluate("x", points), points)


def test_only_values_that_are_used_must_be_finite():
    points = [[1, -2], [0, 3]]
    assert evaluate("where(x > 0, log(x), 7)", points).tolist() == [0, 7]
    assert evaluate("x > 0 and log(x) < 1", points).tolist() == [1, 0]
    with pytest.raises(InputError, match=r'"log\(x\)" is nan at \(-2, 3\)'):
        evaluate("log(x)", points)
    assert np.isnan(Scope({}, 1).evaluate(Expression("log(x)"), points, finite=False)[1])


@pytest.mark.parametrize(
    ("text", "x", "extent"),
    [
        ("x == 0", 0, 1),
        ("x == 2e-9", 2e-9, 1e-8),
        ("x == 5000000.5", 5000000.5, 1),
        ("hypot(x, y) == 1", 1, 2),
        ("x^2 + y^2 == 1e6", 1000, 2000),
        ("1000*x == 5", 0.005, 0.01),
        ("gap == 0", 1, 1),
        ("not x != 3", 3, 3),
    ],
)
def test_equality_of_coordinates_allows_for_single_precision(text, x, extent):
    points = [x + extent * np.array([-2e-5, -5e-7, 0, 5e-7, 2e-5])]
    assert evaluate(text, points, extent, gap="abs(x - 1)").tolist() == [0, 1, 1, 1, 0]


def test_equality_of_other_numbers_is_relative():
    assert [evaluate("k == 1e-9", extent=1000, k=k) for k in ("1e-9", "2e-9", "0")] == [1, 0, 0]
    assert evaluate("0.1 + 0.2 == 0.3") == 1
    assert evaluate("atan2(y, x) == 0", [[-1, 1], [-1e-9, 1e-9]]).tolist() == [0, 1]
    assert evaluate("1/x == 2", [[0, 1e-9, 0.5]]).tolist() == [0, 0, 1]


def test_long_sums_deep_brackets_and_long_chains():
    series = Expression("+".join(f"sin({n}*x)/{n}" for n in range(1, 3001)))
    assert pickle.loads(pickle.dumps(series)) == series
    assert Scope({}, 1).evaluate(series, [[1.0]]) == pytest.approx((math.pi - 1) / 2, abs=1e-3)
    assert evaluate("abs(" * 200 + "1" + ")" * 200) == 1
    chain = {f"p{n + 1}": f"(p{n} + p{n}) / 2 + 1" for n in range(3000)}
    assert evaluate("p3000", [[0.5]], p0="x", **chain) == 3000.5


def test_uncertain_inputs_take_their_mean_a_value_or_a_field():
    scope = Scope({"k": Distribution("uniform", low=1, high=3), "twice": Expression("2*k")}, 1)
    twice = Expression("twice")
    field = scope.with_values({"k": lambda points: points[0] + 1})
    assert scope.depends_on(twice) == {"twice", "k"}
    assert field.varies(twice) and not scope.varies(twice)
    assert scope.evaluate(twice) == 4
    assert field.evaluate(twice, [[0, 4]]).tolist() == [2, 10]
    assert scope.with_values({"Q": np.array([1, 2])}).evaluate(Expression("Q * twice")).tolist() == [4, 8]


@pytest.mark.parametrize(
    ("distribution", "known"),
    [
        (Distribution("uniform", low=-2, high=0), stats.uniform(-2, 2)),
        (Distribution("normal", mean=10, std=2), stats.norm(10, 2)),
        (Distribution("normal", mean=1, std=2, low=0), stats.truncnorm(-0.5, np.inf, 1, 2)),
        (Distribution("normal", mean=0, std=1, high=-5), stats.truncnorm(-np.inf, -5)),
        (Distribution("normal", mean=0, std=1, low=4, high=6), stats.truncnorm(4, 6)),
        (Distribution("lognormal", mean=2, std=1), stats.lognorm(math.log(1.25) ** 0.5, scale=2 / 1.25**0.5)),
    ],
)
def test_distributions(distribution, known):
    assert distribution.nominal == pytest.approx(known.mean())
    assert distribution.frozen().stats() == pytest.approx(known.stats())
    z = np.linspace(-4, 4, 9)
    np.testing.assert_allclose(distribution.from_normal(z), known.ppf(stats.norm.cdf(z)), rtol=1e-8)


def test_far_tails_keep_their_digits():
    tail = math.erfc(10 / math.sqrt(2)) / 2
    assert Distribution("uniform", low=-1, high=0).from_normal(10) == pytest.approx(-tail, rel=1e-10, abs=0)
    half_normal = Distribution("normal", mean=0, std=1, low=0)
    assert math.erfc(half_normal.from_normal(10) / math.sqrt(2)) == pytest.approx(tail, rel=1e-10, abs=0)


def test_a_mean_needs_no_scipy_stats():
    code = "import sys, pfem.base.expressions as c; c.Distribution('normal', 0, 2, 1, 1).nominal; print(*sys.modules)"
    assert "scipy.stats" not in subprocess.check_output([sys.executable, "-c", code], text=True).split()
