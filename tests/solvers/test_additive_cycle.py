"""The solvers that a run in time uses for its many matrices."""

import numpy as np
import pytest
from scipy.sparse.linalg import spsolve

import pfem
from pfem.fem.system import System
from pfem.model.prepare import prepare
from pfem.solvers.linear import ONE_LOAD
from pfem.solvers.series import LinearSolvers


@pytest.mark.parametrize(("height", "stays_additive"), [(1, True), (1e-3, False)])
def test_the_full_cycle_takes_over_on_flat_cells(height, stays_additive):
    case = {
        "mesh": {"box": [[0, 1], [0, 1], [0, height]], "cells": [8, 8, 8], "degree": 2},
        "equation": {"conductivity": 1},
        "boundaries": {"xmin": {"value": 0}},
    }
    model = prepare(pfem.load_case(case))
    system = System(model.problem, model.space)
    solvers, load = LinearSolvers(system, system.A, ONE_LOAD), np.random.default_rng(0).normal(size=system.dofs.count)
    found, right = solvers.of(2 * system.A.data).solve(load, 1e-6), spsolve(system.A.tocsc(), load)
    assert 2 * found == pytest.approx(right, abs=1e-4 * np.abs(right).max())
    assert solvers.is_additive == stays_additive
