"""The belief about a system that is not symmetric, against a dense solve."""

import numpy as np
import pytest
import scipy.sparse as sp

from pfem import InputError, pls


def stream(side, peclet, turns=False):
    """Upwind differences on a square, for a flow that is oblique or turns about the centre."""
    x, y = (one.ravel() for one in np.meshgrid(*[np.linspace(-1, 1, side)] * 2, indexing="ij"))
    back, same = sp.diags_array([1.0, -1.0], offsets=[0, -1], shape=(side, side)), sp.eye_array(side)
    A = sp.csr_array((side**2, side**2))
    for step, speed in (sp.kron(back, same), -y if turns else 1 + 0 * x), (sp.kron(same, back), x if turns else y**2):
        along, against = (sp.diags_array(1 + peclet / side * one.clip(min=0)) for one in (speed, -speed))
        A += along @ step + against @ step.T
    return sp.csr_array(A), 2 + np.sin(3 * x + y)


@pytest.mark.parametrize("turns", [False, True])
@pytest.mark.parametrize("peclet", [10, 1e3, 1e5])
@pytest.mark.parametrize("options", [{"maxiter": 2}, {"rtol": 1e-4}, {"rtol": 1e-8}])
@pytest.mark.parametrize("has_multigrid", [False, True])
def test_the_belief_is_calibrated(has_multigrid, options, peclet, turns):
    A, b = stream(30, peclet, turns)
    belief = pls.solve(A, b, preconditioner=pls.multigrid(A) if has_multigrid else None, **options)
    truth = np.linalg.solve(A.toarray(), b)
    error, std, rounding = truth - belief.mean, np.sqrt(belief.variance()), 1e-12 * np.abs(truth).max()
    assert np.mean(np.abs(error) <= 1.96 * std + rounding) >= 0.9
    assert np.linalg.norm(std) <= 3 * np.linalg.norm(error) + 30 * rounding


@pytest.mark.parametrize("turns", [False, True])
@pytest.mark.parametrize("peclet", [10, 1e3, 1e5])
def test_steps_do_not_grow_with_the_mesh(peclet, turns):
    systems = [stream(side, peclet, turns) for side in (50, 200)]
    coarse, fine = (pls.solve(A, b, preconditioner=pls.multigrid(A), rtol=1e-8) for A, b in systems)
    assert fine.status == "converged" and fine.iterations <= 1.5 * coarse.iterations + 3


def test_a_belief_that_needs_symmetry_is_refused():
    with pytest.raises(InputError, match="not symmetric"):
        pls.solve(*stream(5, 10), error_model="conditioned")
