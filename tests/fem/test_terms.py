"""A term that pfem has never seen goes through assembly, flows, the error estimate and the reuse of matrices."""

from dataclasses import dataclass, replace

import numpy as np
import pytest

import pfem
from pfem.expressions import Expression
from pfem.fem.coefficients import Coefficient
from pfem.fem.space import Space
from pfem.fem.system import System
from pfem.fem.terms import Term
from pfem.mesh.cells import CELL_TYPES
from pfem.mesh.geometry import CellPoints
from pfem.mesh.grids import box_mesh
from pfem.model.prepare import prepare
from pfem.study.reuse import WarmStartCache
from pfem.study.run import result_of, solve_model


@dataclass(frozen=True)
class Perfusion(Term):
    """(u - blood) / time. It is linear in neither of its coefficients."""

    time: Coefficient
    blood: Coefficient
    name = "perfusion"

    def mass(self, at):
        return 1 / at(self.time)

    def load(self, at):
        return at(self.blood) / at(self.time)


def perfused(cells=6, **equation):
    case = {
        "parameters": {"tau": 0.01, "k": 1},
        "mesh": {"box": [[0, 1], [0, 1]], "cells": cells},
        "equation": {"conductivity": 1} | equation,
        "regions": {"half": {"where": "y < 0.5", "conductivity": "k"}},
        "boundaries": {"xmin": {"value": 0}},
        "quantities": {"flow": {"inflow": "xmin"}, "end": {"point": [0.1, 0.3]}},
    }
    model = prepare(pfem.load_case(case))
    term = Perfusion(Coefficient(Expression("tau")), Coefficient(Expression("37")))
    return replace(model, problem=replace(model.problem, terms=(*model.problem.terms, term)))


@pytest.mark.parametrize("time", [1e-2, 1e-7])
def test_a_new_term_gets_true_bars_and_a_place_in_the_balance(time):
    result, rate = result_of(solve_model(perfused().with_inputs({"tau": time}))), time**-0.5
    right = {"flow": -37 * rate * np.tanh(rate), "end": 37 * (1 - np.exp(-0.1 * rate) * (1 + np.exp(-1.8 * rate)))}
    for name, found in result.quantities.items():
        assert 0.3 < abs(found.mean - right[name]) / found.std < 1.5
    assert result.flows.terms["perfusion"] == pytest.approx(-result.quantities["flow"].mean)


@pytest.mark.parametrize("equation", [{}, {"reaction": "k"}, {"reaction": "k * x", "source": "tau"}])
def test_reused_and_fresh_systems_agree(equation):
    model = perfused(**equation)
    cache = WarmStartCache(model.space)
    for values in {}, {"tau": 3.0}, {"k": 7.0}:
        moved = model.with_inputs(values)
        reused, fresh = cache.solve(moved).mean.system, System(moved.problem, moved.space)
        assert abs(reused.matrix - fresh.matrix).max() < 1e-12 * abs(fresh.matrix).max()
        np.testing.assert_allclose(reused.load, fresh.load)


@pytest.mark.parametrize("degree", [1, 2, 3, 4, 5])
@pytest.mark.parametrize("name", CELL_TYPES)
def test_nodes_of_any_degree_are_numbered_once_each(name, degree):
    kind, rng = CELL_TYPES[name], np.random.default_rng(degree)
    mesh = box_mesh([[0, 1]] * kind.dim, [2] * kind.dim, kind)
    numbers = rng.permutation(len(mesh.points)).astype(np.int32)
    mesh = replace(mesh, points=mesh.points[np.argsort(numbers)], cells=numbers[mesh.cells])
    space = Space(mesh, degree)
    assert space.size == (2 * degree + 1) ** kind.dim == len(np.unique(space.cell_dofs))
    places = CellPoints(mesh, np.arange(mesh.n_cells), kind.nodes(degree)).coordinates.T
    np.testing.assert_allclose(space.points[space.cell_dofs], places, atol=1e-12)
