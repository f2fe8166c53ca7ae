"""A case that is set up once and solved many times."""

import pytest

import pfem

ROD = {
    "parameters": {"k": 1, "length": 1},
    "mesh": {"box": [[0, "length"]], "cells": 3000, "degree": 2},
    "equation": {"conductivity": "k", "source": 8},
    "boundaries": {"rest": {"value": 0}},
    "quantities": {"peak": {"max": "all"}},
}


def test_each_call_has_its_own_parameters_and_leaves_earlier_solutions_alone():
    model = pfem.prepare(ROD)
    solutions = [model(k=4), model(), model(k=0.01), model(length=3), model(k=2)]
    assert [one.quantities["peak"].mean for one in solutions] == pytest.approx([0.25, 1, 100, 9, 0.5], rel=1e-6)
    assert solutions[0].field.space is solutions[2].field.space
    assert solutions[0].field.mean([0.5]) == pytest.approx([0.25], rel=1e-6)


def test_mistakes_are_refused_and_the_model_goes_on():
    model = pfem.prepare(ROD)
    with pytest.raises(pfem.InputError, match=r"no parameter 'lenght'.*length"):
        model(lenght=2)
    with pytest.raises(pfem.InputError, match="conductivity"):
        model(k=-1)
    assert model(k=2).quantities["peak"].mean == pytest.approx(0.5, rel=1e-6)
