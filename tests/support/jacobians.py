"""The Jacobian of a case against differences of its residual."""

import numpy as np

import pfem
from pfem.fem.operator import Operator
from pfem.fem.system import System
from pfem.model.prepare import prepare


def assert_jacobian_is_the_slope(case):
    model, rng = prepare(pfem.load_case(case)), np.random.default_rng(0)
    operator = Operator(model.problem, model.space, System(model.problem, model.space).dofs)
    values, (step, weights) = rng.uniform(size=model.space.size), rng.normal(size=(2, model.space.size))
    system, residual = operator.linearised(values), operator.balance(values).residual
    np.testing.assert_allclose(system.load - system.apply(values), residual, atol=1e-11 * np.abs(residual).max())
    below, above = (operator.balance(values + size * step).residual for size in (-1e-6, 1e-6))
    slope = (below - above) / 2e-6
    np.testing.assert_allclose(system.jacobian(step), slope, atol=1e-6 * np.abs(slope).max())
    np.testing.assert_allclose(system.jacobian(weights, True) @ step, weights @ system.jacobian(step), rtol=1e-9)
