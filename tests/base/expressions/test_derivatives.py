"""Derivatives of expressions, against differences."""

import numpy as np
import pytest

from pfem.base.expressions import Expression, Scope
from pfem.base.expressions.derivatives import derivative
from pfem.base.expressions.operations import FUNCTIONS
from pfem.base.expressions.tables import LookupTable

TABLES = {"k": LookupTable("k", [[0, 0.5, 1]], [1, 3, 2])}
TEXTS = [
    *(f"{name}(u * u / 2 + 0.1)" for name, (_, most) in FUNCTIONS.items() if most == 1),
    *(f"{name}(u, 0.4, 1 - u)" for name in ("min", "max", "hypot")),
    *("atan2(u, 1 - u)", "u^u", "-u / (1 + u)", "(3 * u) % (1 + u)", "where(u < 0.5, u^3, a) * (u > 0.2)"),
    *("k(u^2) * a", "sqrt(max(u - 0.5, 0)) - u"),
]


@pytest.mark.parametrize("text", TEXTS)
def test_a_derivative_agrees_with_a_difference(text):
    scope, expression = Scope({"a": Expression("2 * u")}, 1), Expression.calling(text, "key", TABLES)
    u = np.random.default_rng(0).uniform(0.05, 0.95, 20)
    below, above = (scope.with_values({"u": u + step}).evaluate(expression) for step in (-1e-6, 1e-6))
    slopes = scope.with_values({"u": u}).evaluate(derivative(scope, expression, "u"))
    np.testing.assert_allclose(slopes, (above - below) / 2e-6, rtol=1e-5, atol=1e-7)


def test_what_does_not_depend_on_a_name_has_no_derivative():
    assert derivative(Scope({}, 1), Expression("x * (u > 0)"), "u") is None
