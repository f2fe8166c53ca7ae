"""What a series of runs on one space keeps, against the same work done afresh."""

import numpy as np
import pytest

from pfem.case import load_case
from pfem.fem.affine import KeptPattern
from pfem.fem.assembly import assemble_matrix
from pfem.fem.kirchhoff import through_kirchhoff
from pfem.model.prepare import prepare


def model_with(equation, dim=2, cell_type="triangle", degree=2):
    mesh = {"box": [[0, 1]] * dim, "cells": 3, "cell_type": cell_type, "degree": degree}
    walls = {"xmin": {"value": 0}, "xmax": {"value": 1}}
    return prepare(load_case({"parameters": {"a": 1}, "mesh": mesh, "equation": equation, "boundaries": walls}))


@pytest.mark.parametrize(("dim", "cell_type"), [(1, "line"), (2, "triangle"), (2, "quad"), (3, "tet")])
def test_a_kept_pattern_gives_the_matrix_of_other_coefficients(dim, cell_type):
    model = model_with({"conductivity": "exp(a * x)", "reaction": "a + x"}, dim, cell_type)
    pattern, other = KeptPattern(model.problem, model.space), model.problem.with_values({"a": 3.0})
    found, expected = pattern.at(other).toarray(), assemble_matrix(other, model.space).toarray()
    assert pattern.serves(other) and np.array_equal(found, found.T)
    assert found == pytest.approx(expected, abs=1e-13 * expected.max())


def test_a_scope_forgets_a_definition_that_a_value_replaces():
    model = prepare(
        load_case(
            {
                "parameters": {"a": "1 + x", "b": "2 * a"},
                "mesh": {"box": [[0, 1]], "cells": 2},
                "equation": {"conductivity": "b"},
                "boundaries": {"rest": {"value": 0}},
            }
        )
    )
    scope, b = model.scope, model.case.equation.conductivity
    assert scope.varies(b) and not scope.with_values({"a": 4.0}).varies(b) and scope.varies(b)
    assert scope.with_values({"a": 4.0}).evaluate(b) == 8


@pytest.mark.parametrize("conductivity", ["exp(9 * u)", [["exp(9 * u)", 0], [0, "2 * exp(9 * u)"]]])
def test_halfway_in_the_integral_of_a_steep_conductivity(conductivity):
    model = model_with({"conductivity": conductivity})
    values = model.space.points[:, 0]
    found = through_kirchhoff(model.problem, model.space, values, lambda one: np.array([one.max() / 2]))
    assert found == pytest.approx(np.log((1 + np.exp(9)) / 2) / 9, rel=1e-5)


def test_a_mild_conductivity_is_not_transformed():
    model = model_with({"conductivity": "1 + u"})
    assert through_kirchhoff(model.problem, model.space, model.space.points[:, 0], np.asarray) is None
