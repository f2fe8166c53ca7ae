"""Adjoints that are sums of known solutions give the bars that solving for them would."""

import numpy as np
import pytest

import pfem
from pfem.estimate import reference, superposition

FILMS = {"hot": {"h": 4, "ambient": 20}, "cold": {"h": 25, "ambient": -5}}
VALUES = {"hot": {"value": 20}, "cold": {"value": -5}}
PLACES = {"hot": "x == 0 and y < 0.5", "cold": "x == 1", "warm": "y == 1 and 0.25 < x < 0.75"}
FLOW = {"quantities": {"flow": {"inflow": "hot"}}}


def solved(monkeypatch, walls, tables):
    """The quantities, and how many solves their reference took."""
    case = {"mesh": {"box": [[0, 1], [0, 1]], "cells": 16, "degree": 2}, "equation": {"conductivity": 1}} | tables
    case["boundaries"] = {name: wall | {"where": PLACES[name]} for name, wall in walls.items()}
    calls, solve = [], reference.Reference.solve
    with monkeypatch.context() as patch:
        patch.setattr(reference.Reference, "solve", lambda self, *given: calls.append(self) or solve(self, *given))
        return pfem.solve(case).quantities, calls.count(calls[0])


@pytest.mark.parametrize(
    ("walls", "tables", "solves"),
    [
        (FILMS, FLOW, 1),
        (VALUES, FLOW, 1),
        (FILMS | {"warm": {"value": 3}}, {"matrices": {"L": {"terminals": list(PLACES)}}}, 2),
        (VALUES, FLOW | {"equation": {"conductivity": 1, "source": "50 * y"}}, 2),
        (FILMS, {"quantities": {"probe": {"point": [0.3, 0.4]}}}, 2),
    ],
    ids=["two films", "two values", "three terminals", "a source as well", "a point"],
)
def test_only_new_loads_are_solved_for(monkeypatch, walls, tables, solves):
    found, count = solved(monkeypatch, walls, tables)
    monkeypatch.setattr(superposition.Superposition, "weights", lambda *_: None)
    plain, _ = solved(monkeypatch, walls, tables)
    assert count == solves
    np.testing.assert_allclose(*([one.std for one in each.values()] for each in (found, plain)), rtol=1e-3)
