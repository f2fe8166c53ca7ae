"""Tables as functions: their values, their bounds and their breaks."""

import pickle

import numpy as np
import pytest
from scipy.interpolate import RegularGridInterpolator

from pfem.base.expressions import Expression, Scope, breaks
from pfem.base.expressions.intervals import Interval
from pfem.base.expressions.python_values import FunctionValue
from pfem.base.expressions.tables import INTERPOLATIONS, LookupTable

SCOPE = Scope({}, 1)


def random_table(dim, interpolation, is_even):
    rng = np.random.default_rng(dim)
    axes = [np.linspace(0, 1, n) if is_even else np.sort(rng.random(n)) for n in (37, 12, 5)[:dim]]
    return LookupTable("k", axes, rng.normal(size=list(map(len, axes))), interpolation)


@pytest.mark.parametrize("is_even", [True, False])
@pytest.mark.parametrize("dim", [1, 2, 3])
@pytest.mark.parametrize("interpolation", ["linear", "nearest"])
def test_values_agree_with_scipy_and_are_constant_beyond_the_ends(dim, interpolation, is_even):
    table = random_table(dim, interpolation, is_even)
    points = np.random.default_rng(0).uniform(-0.2, 1.2, (dim, 500))
    inside = np.array([row.clip(axis[0], axis[-1]) for row, axis in zip(points, table.axes, strict=True)])
    expected = RegularGridInterpolator(table.axes, table.values, interpolation)(inside.T)
    np.testing.assert_allclose(table(*points), expected, atol=1e-12)
    assert np.isnan(table(*[np.nan] * dim))


@pytest.mark.parametrize("is_even", [True, False])
def test_previous_takes_each_value_from_its_point_on(is_even):
    table = random_table(1, "previous", is_even)
    np.testing.assert_array_equal(table(table.axes[0]), table.values)
    np.testing.assert_array_equal(table(np.nextafter(table.axes[0][1:], 0)), table.values[:-1])


@pytest.mark.parametrize("dim", [1, 2, 3])
@pytest.mark.parametrize("interpolation", INTERPOLATIONS)
def test_bounds_enclose_the_values_and_shrink_with_the_box(dim, interpolation):
    table, rng = random_table(dim, interpolation, False), np.random.default_rng(1)
    expression = Expression.calling(f"k({', '.join('xyz'[:dim])})", "k", {"k": table})
    low, sizes = rng.uniform(-0.1, 1, (dim, 400)), 10 ** rng.uniform(-3, 0, (dim, 400))
    values = table(*(low[:, None] + rng.random((dim, 300, 1)) * sizes[:, None]))
    found = SCOPE.bounds(expression, dict(zip("xyz", map(Interval, low, low + sizes), strict=False)))
    assert (found.low <= values.min(axis=0) + 1e-12).all() and (found.high >= values.max(axis=0) - 1e-12).all()
    if table.is_stepped:
        assert found.jumps[np.ptp(values, axis=0) > 0].all()
    small = SCOPE.bounds(expression, dict(zip("xyz", map(Interval, low, low + 1e-10), strict=False)))
    assert (small.high - small.low).max() < 1e-5


def test_expressions_are_equal_only_if_their_tables_are():
    one, same, other = (
        Expression.calling("k(x)", "k", {"k": LookupTable("k", [[0, 1]], [0, top])}) for top in (1, 1, 2)
    )
    assert one == same == pickle.loads(pickle.dumps(one)) and one != other


def test_breaks_of_a_year_of_hours():
    air = LookupTable("air", [np.arange(8760)], np.random.default_rng(0).normal(size=8760))
    found = breaks(SCOPE, Expression.calling("air(t / 3600) + x", "air", {"air": air}), "t", 0, 8760 * 3600)
    np.testing.assert_array_equal(found, 3600 * np.arange(8760))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("day(t % 24)", [0, 6, 18, 24, 30, 42, 48]),
        ("ramp(t)", [10, 30]),
        ("ramp(t) > 1.5", [10, 25, 30]),
        ("max(0, sin(t / 10))", [0, 10 * np.pi]),
        ("where(x < 1 and late, 1, 0)", [7.3]),
        ("where(x < t, 1, 0) + abs(u - t)", []),
        ("exp(-t)", []),
    ],
)
def test_breaks(text, expected):
    tables = {
        "day": LookupTable("day", [[0, 6, 12, 18]], [0, 1, 1, 0], "previous"),
        "ramp": LookupTable("ramp", [[10, 20, 30]], [0, 1, 2]),
    }
    scope = Scope({"late": Expression("t > 7.3")}, 1)
    assert breaks(scope, Expression.calling(text, "f", tables), "t", 0, 50) == pytest.approx(expected, abs=1e-11)


def test_the_jumps_of_a_python_function():
    heating = FunctionValue(lambda t: np.sin(t) + (t % 24 >= 7.5)).expression("source", ())
    assert breaks(SCOPE, heating, "t", 0, 40) == pytest.approx([7.5, 24, 31.5], abs=1e-10)
