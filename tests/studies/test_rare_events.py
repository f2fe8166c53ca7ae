"""Small probabilities against closed forms. Each must be found to a fifth of its size."""

import math

import pytest
from bars import assert_covers
from dimension_models import lognormal
from scipy.special import ndtr
from variants import found, normal, uniform

ROD = {
    "parameters": {"a": normal(0, 1), "b": normal(0, 1), "L": 1},
    "mesh": {"box": [[0, "L"]], "cells": 2},
    "equation": {"conductivity": 1},
    "boundaries": {"xmin": {"value": "a"}, "xmax": {"value": "b"}},
    "quantities": {"left": {"average": "xmin"}, "right": {"average": "xmax"}, "q": {"inflow": "xmin"}},
}


def chance(condition, changes=None):
    return found(ROD, {"quantities.P.formula": condition} | (changes or {}))["P"]


def test_one_in_ten_million_with_its_likeliest_inputs():
    """With this correlation, the flow has a standard deviation of 1."""
    P = chance("q > 5.2", {"correlations": [["a", "b", 0.5]]})
    assert_covers(P, ndtr(-5.2), 0.2)
    assert P.failures[0]["reliability_index"] == pytest.approx(5.2, rel=0.02)
    assert [P.failures[0]["inputs"][name] for name in "ab"] == pytest.approx([2.6, -2.6], abs=0.2)


def test_separate_ways_to_fail_are_all_found():
    P = chance("abs(left) > 4.5 or right > 4.4")
    assert_covers(P, 1 - (1 - 2 * ndtr(-4.5)) * ndtr(4.4), 0.2)
    assert len(P.failures) == 3


@pytest.mark.slow
def test_a_failure_on_all_sides():
    assert_covers(chance("left^2 + right^2 > 25"), math.exp(-12.5), 0.2)


def test_a_wall_that_is_rarely_too_thin():
    changes = {"parameters.a": 1, "parameters.b": 0, "parameters.L": lognormal(1, 0.1)}
    assert_covers(chance(f"q > {math.exp(0.45)}", changes), ndtr(-4.5), 0.2)


def test_the_tail_of_a_gumbel_law():
    changes = {"parameters.a": {"distribution": "gumbel", "mean": 5, "std": math.pi / math.sqrt(6)}, "parameters.b": 5}
    assert_covers(chance("q > 12", changes), -math.expm1(-math.exp(-12 - 0.5772156649)), 0.2)


def test_what_bounded_inputs_rule_out_has_no_chance():
    P = chance("q > 1.1", {"parameters.a": uniform(0, 1), "parameters.b": 0})
    assert P.mean == 0 and P.interval[1] < 1e-4
