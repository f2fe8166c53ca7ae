"""A term that pfem has never seen is written once, and works steady, nonlinear, in time and under uncertain inputs."""

from dataclasses import dataclass, replace

import numpy as np
import pytest
from bars import assert_covers
from scipy.integrate import quad

import pfem
from pfem.base.expressions import Expression
from pfem.fem.coefficients import Coefficient
from pfem.fem.dual import along
from pfem.fem.operator import Operator
from pfem.fem.space import Space
from pfem.fem.system import System
from pfem.fem.terms import Diffusion, Term
from pfem.mesh.cells import CELL_TYPES
from pfem.mesh.geometry import CellPoints
from pfem.mesh.grids import box_mesh
from pfem.model.prepare import prepare
from pfem.studies.result import Execution
from pfem.studies.reuse import WarmStartCache
from pfem.studies.run import result_of, solve_model
from pfem.studies.solve import solve_prepared


@dataclass(frozen=True)
class Perfusion(Term):
    """(u - blood) / time. It is linear in neither of its coefficients."""

    time: Coefficient
    blood: Coefficient
    name = "perfusion"

    def source(self, at):
        return (at(self.blood) - at.u) / at(self.time)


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


def solved_with(terms, case):
    model = prepare(pfem.load_case({"mesh": {"box": [[0, 1]], "cells": 16, "degree": 2}} | case))
    model = replace(model, problem=replace(model.problem, terms=(*model.problem.terms, *terms)))
    return solve_prepared(model, execution=Execution(jobs=1)).quantities


def given(text):
    return Coefficient(Expression(text))


def test_the_same_term_is_nonlinear_if_its_coefficient_is():
    """u'' = 6 u² has the solution 1 / (1 + x)², for which a = 6."""
    case = {
        "parameters": {"a": 6, "end": 0.25},
        "equation": {"conductivity": "1 + 0 * u"},
        "boundaries": {"xmin": {"value": 1}, "xmax": {"value": "end"}},
        "quantities": {"flow": {"inflow": "xmin", "sensitivity": ["end"]}},
    }
    found = solved_with([Perfusion(given("1 / (a * u)"), given("0"))], case)
    assert_covers(found["flow"], 2, 1e-4)
    # A change of the end's value is a sum of (1 + x)⁴ and (1 + x)⁻³.
    assert_covers(found["dflow/dend"], -7 / (16 - 1 / 8), 1e-3)


@pytest.mark.parametrize(("time", "right"), [("0.5", 37 * (1 - np.exp(-2))), ("1 + t", 37 / 2)], ids=["modes", "steps"])
def test_the_same_term_works_in_time(time, right):
    case = {"equation": {"conductivity": 1, "capacity": 1}, "time": {"end": 1, "initial": 0}}
    found = solved_with([Perfusion(given(time), given("37"))], case | {"quantities": {"u": {"point": [0.3]}}})
    assert_covers(found["u"], right, 1e-4)


def test_the_same_term_works_under_uncertain_inputs():
    case = {
        "parameters": {"tau": {"distribution": "uniform", "low": 0.5, "high": 2}},
        "equation": {"conductivity": 1},
        "boundaries": {"xmin": {"value": 0}},
        "quantities": {"end": {"point": [1]}},
    }
    found = solved_with([Perfusion(given("tau"), given("1"))], case)["end"]
    mean, square = (quad(lambda tau, n: (1 - 1 / np.cosh(tau**-0.5)) ** n / 1.5, 0.5, 2, n)[0] for n in (1, 2))
    assert (found.mean, found.std) == pytest.approx((mean, (square - mean**2) ** 0.5), rel=1e-3)


@dataclass(frozen=True)
class Carried(Term):
    """Burgers' term, which is neither linear nor symmetric."""

    speed: Coefficient
    name = "carried"

    def source(self, at):
        return -along([at(self.speed) * at.u], at.gradient)


def test_a_term_may_use_the_gradient():
    """u'' = 2 u u' has the solution tan x."""
    case = {"equation": {"conductivity": 1}, "boundaries": {"xmin": {"value": 0}, "xmax": {"value": np.tan(1)}}}
    found = solved_with([Carried(given("2"))], case | {"quantities": {"u": {"point": [0.53]}, "q": {"inflow": "xmin"}}})
    assert_covers(found["u"], np.tan(0.53), 1e-3)
    assert_covers(found["q"], -1, 1e-4)


def test_the_jacobian_and_its_transpose_are_those_of_the_residual():
    case = {
        "mesh": {"box": [[0, 1], [0, 1]], "cells": 2, "degree": 2},
        "equation": {"conductivity": ["2 + sin(u)", 1], "angle": 20, "source": "exp(u) * x", "absolute_zero": -3},
        "boundaries": {"xmin": {"emissivity": 1, "ambient": 0}, "xmax": {"h": "1 + u^2", "ambient": 5}},
    }
    model, rng = prepare(pfem.load_case(case)), np.random.default_rng(0)
    operator = Operator(model.problem, model.space, System(model.problem, model.space).dofs)
    values, units = rng.uniform(size=model.space.size), np.eye(model.space.size)
    system = operator.linearised(values)
    np.testing.assert_allclose(system.load - system.apply(values), operator.balance(values).residual, atol=1e-12)
    below, above = (np.array([operator.balance(values + s * one).residual for one in units]) for s in (-1e-6, 1e-6))
    np.testing.assert_allclose([system.jacobian(one) for one in units], (below - above) / 2e-6, atol=1e-7)
    np.testing.assert_allclose([system.jacobian(one, True) for one in units], (below - above).T / 2e-6, atol=1e-7)


def test_a_flux_on_a_boundary_is_refused_and_not_left_out():
    with pytest.raises(TypeError, match="only a source"):
        Diffusion(given("1"), boundary="xmin")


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
