"""The solve for the mean, where a factor takes the place of multigrid."""

import numpy as np
import pytest
import skfem
from scipy.sparse.linalg import spsolve

import pfem
from pfem.model.prepare import prepare
from pfem.studies.run import solve_model


def slivers(degree, **solver):
    """Rows of points that are staggered and squashed, so that each triangle has an angle near 180°."""
    mesh = skfem.MeshTri.init_tensor(np.linspace(0, 1, 65), np.linspace(0, 1, 25))
    shifts = np.random.default_rng(0).uniform(-0.45, 0.45, mesh.nvertices) / 64
    points = np.array([mesh.p[0] + shifts * (mesh.p[0] % 1 > 0), 1e-4 * mesh.p[1]])
    return {
        "mesh": {"object": skfem.MeshTri(points, mesh.t), "degree": degree},
        "equation": {"conductivity": 1, "source": 2},
        "boundaries": {"ends": {"where": "x == 0 or x == 1", "value": 0}},
        "quantities": {"mean": {"average": "all"}},
        "solver": solver,
    }


@pytest.mark.parametrize("degree", [1, 2])
def test_a_factor_takes_over_unless_the_solver_is_being_studied(degree):
    mean = solve_model(prepare(pfem.load_case(slivers(degree)))).mean
    np.testing.assert_allclose(mean.belief.mean, spsolve(mean.system.A.tocsc(), mean.system.b), rtol=1e-4, atol=1e-9)
    assert mean.belief.iterations < 10
    assert solve_model(prepare(pfem.load_case(slivers(degree, maxiter=100)))).mean.belief.iterations == 100
    found = pfem.solve(slivers(degree)).quantities["mean"]
    assert abs(found.mean - 1 / 6) < 1.96 * found.std


@pytest.mark.parametrize(
    ("tables", "is_factored"),
    [
        ({}, False),
        ({"accuracy": {"tolerance": "1%"}}, True),
        ({"accuracy": {"tolerance": "1%"}, "solver": {"rtol": 1e-3}}, False),
    ],
)
def test_a_small_refinement_takes_a_factor_unless_the_solver_is_to_stop_early(tables, is_factored):
    plate = {"mesh": {"box": [[0, 1], [0, 1]], "cells": 8, "degree": 2}, "equation": {"conductivity": 1, "source": 2}}
    mean = solve_model(prepare(pfem.load_case(plate | {"boundaries": {"rest": {"value": 0}}} | tables))).mean
    errors = mean.belief.mean - np.linalg.solve(mean.system.A.toarray(), mean.system.b)
    assert (mean.belief.iterations == 1) == is_factored
    assert (np.abs(errors) <= 3 * np.sqrt(mean.belief.variance())).all()
