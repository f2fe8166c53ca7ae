"""Rods whose inputs hide something from a few runs, each with the exact mean and spread of its quantity `F`."""

import numpy as np
from experiments import lognormal, normal, uniform
from scipy.special import ndtr

import pfem

U, N = uniform(0, 1), normal(0, 1)


def event(chance, height=999):
    return 1 + height * chance, height * np.sqrt(chance * (1 - chance))


def inverse(spread):
    """Of 1 / k, where k is lognormal with a mean of 1."""
    return 1 + spread**2, (1 + spread**2) * spread


def peak(width, height):
    """Of a + height exp(-((a - 0.3) / width)²)."""
    area = height * width * np.sqrt(np.pi)
    return 0.5 + area, np.sqrt(1 / 3 + 0.6 * area + height * area / np.sqrt(2) - (0.5 + area) ** 2)


def ramp(height):
    """Of 1 + height max(a - 0.99, 0) / 0.01."""
    return 1 + height * 0.005, height * np.sqrt(0.01 / 3 - 0.005**2)


def rod(parameters, formula="T", **settings):
    """T = source / (8 conductivity) + the walls' value."""
    tables = {
        "parameters": parameters,
        "mesh": {"box": [[0, 1]], "cells": [2], "degree": 2},
        "equation": {"conductivity": settings.pop("conductivity", 1), "source": settings.pop("source", 8)},
        "boundaries": {"rest": {"value": settings.pop("value", 0)}},
        "quantities": {"T": {"point": [0.5]}, "F": {"formula": formula}},
    }
    return tables | {"propagation": settings}


def each(names, law):
    return dict.fromkeys(names, law)


WINDOWS = " + ".join(f"(0.5 < {name} < 0.501)" for name in "abcdefgh")
# For a probability the spread is None.
CASES = {
    "corner": (rod(each("abc", U), source="where(a > 0.7 and b > 0.7 and c > 0.7, 8000, 8)"), *event(0.027)),
    "window": (rod({"a": U}, source="where(0.41 < a < 0.42, 8000, 8)"), *event(0.01)),
    "slit": (rod({"a": U, "k": "where(abs(a - 0.3) < 1e-7, 1e-3, 1)"}, conductivity="k"), *event(2e-7)),
    "product": (rod(each("abc", U), value="999 * (a > 0.99) * (b > 0.99) * (c < 0.01)"), *event(1e-6)),
    "diagonal": (rod(each("ab", U), value="999 * (abs(a - b) < 0.001)"), *event(0.001999)),
    "sum": (rod(each("abcdef", N), value="999 * (a + b + c + d + e + f > 3.5 * 6^0.5)"), *event(ndtr(-3.5))),
    "windows": (rod(each("abcdefgh", U), value=WINDOWS), 1.008, np.sqrt(8 * 0.001 * 0.999)),
    "two data": (
        rod(each("ab", U), source="where(a > 0.99, 800, 8)", conductivity="where(b > 0.99, 0.01, 1)"),
        1.99**2,
        np.sqrt(100.99**2 - 1.99**4),
    ),
    "beside a smooth input": (rod({"a": U, "b": N}, value="b + 10 * (a < 0.01)"), 1.1, np.sqrt(1 + 100 * 0.01 * 0.99)),
    "peak": (rod({"a": U}, value="a - 1 + 100 * exp(-((a - 0.3) / 1e-3)^2)"), *peak(1e-3, 100)),
    "low peak": (rod({"a": U}, value="a - 1 + 0.5 * exp(-((a - 0.3) / 3e-3)^2)"), *peak(3e-3, 0.5)),
    "ramp": (rod({"a": U}, value="5000 * max(a - 0.99, 0)"), *ramp(50)),
    "cap": (rod({"a": U}, value="min(a, 0.98) - 1"), 0.4998, np.sqrt(0.98**3 / 3 + 0.02 * 0.98**2 - 0.4998**2)),
    "window, by quadrature": (rod({"a": U}, value="999 * (0.41 < a < 0.42)", method="quadrature"), *event(0.01)),
    "window in a formula": (rod({"a": U}, "T + 999 * (0.41 < a < 0.41001)"), *event(1e-5)),
    "peak in a formula": (rod({"a": U}, "T + 100 * exp(-((T - 0.3) / 1e-3)^2)", value="a - 1"), *peak(1e-3, 100)),
    "rare": (rod(each("ab", N), "T > 1 + 4 * 2^0.5", value="a + b"), ndtr(-4), None),
    "rare and skewed": (
        rod({"k": lognormal(1, 1)}, "T > 30", conductivity="k"),
        ndtr(-(np.log(30) - np.log(2) / 2) / np.log(2) ** 0.5),
        None,
    ),
    "rare, by sampling": (
        rod(each("ab", N), "T > 1 + 2.5 * 2^0.5", value="a + b", method="sampling"),
        ndtr(-2.5),
        None,
    ),
    **{
        f"tail {spread}, by {method}": (
            rod({"k": lognormal(1, spread)}, conductivity="k", method=method),
            *inverse(spread),
        )
        for spread in (2, 6)
        for method in ("auto", "regression", "sampling")
    },
    **{
        f"four tails, by {method}": (
            rod(each("abcd", lognormal(1, 1.2)), conductivity="a * b * c * d", method=method),
            *inverse(np.sqrt(2.44**4 - 1)),
        )
        for method in ("auto", "sampling")
    },
    "exponential": (rod({"a": normal(0, 2)}, conductivity="exp(a)"), np.exp(2), np.sqrt(np.exp(8) - np.exp(4))),
}


def solve(name, **plan):
    """The solution, and the errors of the mean and of the spread of `F`, in units of their bar's standard deviation."""
    tables, mean, spread = CASES[name]
    solution = pfem.solve(tables | {"propagation": tables["propagation"] | plan}, jobs=1)
    found = solution.quantities["F"]
    errors = [found.mean - mean, 0 if spread is None else found.parts["inputs"] - spread]
    return solution, np.abs(errors) / (found.parts["propagation"] + 1e-9 * mean)
