"""Bounds on expressions, against dense sampling."""

import numpy as np
import pytest

from pfem.base.expressions import Expression, Scope
from pfem.base.expressions.intervals import Interval

UNARY = "sin cos tan asin acos atan sinh cosh tanh exp log log10 sqrt abs -".split()  # noqa: SIM905
BINARY = [
    *(f"({{}} {operator} {{}})" for operator in ("+", "-", "*", "/", "%", "^", "<", ">=", "and", "or")),
    *(f"{name}({{}}, {{}})" for name in ("min", "max", "hypot", "atan2")),
    "where(x < {}, {}, y)",
    "({}^2 + {}^-3)",
]


def random_text(rng, depth):
    if depth == 0:
        return rng.choice(["x", "y", f"{rng.uniform(0.1, 3):.2f}"])
    if rng.random() < 0.4:
        return f"({rng.choice(UNARY)}({random_text(rng, depth - 1)}))"
    return rng.choice(BINARY).format(random_text(rng, depth - 1), random_text(rng, rng.integers(depth)))


@pytest.mark.parametrize("seed", range(4))
def test_bounds_enclose_every_sample(seed):
    rng, scope, bounded = np.random.default_rng(seed), Scope({}, 1), 0
    for _ in range(150):
        expression = Expression(str(random_text(rng, 3)))
        low, size = rng.uniform(-2, 2, (2, 20)), 10 ** rng.uniform(-3, 0.5, (2, 20))
        bounds = scope.bounds(expression, dict(zip("xy", map(Interval, low, low + size), strict=True)))
        values = scope.evaluate(expression, low[:, None] + size[:, None] * rng.random((2, 200, 20)), finite=False)
        slack = 1e-9 * (1 + np.abs(np.nan_to_num(values, posinf=0, neginf=0)))
        outside = (values < bounds.low - slack) | (values > bounds.high + slack)
        assert not (outside & np.isfinite(values)).any(), expression.text
        bounded += (np.isfinite(bounds.low) & np.isfinite(bounds.high)).mean()
    assert bounded > 100


def test_jumps_and_steep_parts_are_flagged_only_where_they_are():
    boxes = {"x": Interval(np.array([0, 0.4, 0.6]), np.array([0.1, 0.5, 0.7])), "y": Interval(0, 0.1)}
    scope = Scope({"foil": Expression("abs(x - 0.437) < 1e-9")}, 1)
    assert scope.bounds(Expression("where(foil, 5, x)"), boxes).jumps.tolist() == [False, True, False]
    assert not scope.bounds(Expression("where(foil and y > 0.5, 5, x)"), boxes).jumps.any()
    assert not scope.bounds(Expression("x * (1 - x) * sin(pi * x)"), boxes).steep.any()
    peak = scope.bounds(Expression("exp(-((x - 0.437) / 1e-6)^2)"), boxes)
    assert peak.steep.tolist() == [False, True, False] and peak.high.tolist() == [0, 1, 0]


def test_the_switches_of_an_expression():
    scope = Scope({"hot": Expression("a > 2 * b"), "a": Expression("1"), "b": Expression("1")}, 1)
    found = scope.switches(Expression("where(hot or 0 < x <= -a, 1, 2)"))
    assert [switch.text for switch in found] == ["(a > (2.0 * b))", "(0.0 < x)", "(x <= (-a))"]
