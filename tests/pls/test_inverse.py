"""Entries and draws of the conditioned covariance, past the size that is inverted densely."""

import numpy as np
import pytest
import scipy.sparse as sp
import scipy.sparse.linalg as sla
from pls_systems import diffusion, finite_elements

from pfem import InputError, pls


def conditioned(A, b):
    belief = pls.solve(A, b, policy="cg", error_model="conditioned", maxiter=5)
    return belief, np.linalg.inv(A.toarray()) - belief.downdate @ belief.downdate.T


@pytest.mark.parametrize("dim", [2, 3])
def test_selected_inversion_gives_any_pairs(dim):
    A, b, _ = finite_elements(dim, 36 if dim == 2 else 11, contrast=1e3, regular=True)
    belief, covariance = conditioned(sp.block_diag([A, sp.eye_array(3)]), np.append(b, [1, 1, 1]))
    neighbours = (A @ A).nonzero()
    distant = np.random.default_rng(0).integers(b.size + 3, size=(2, 20, 3))
    for rows, cols in (neighbours, distant):
        np.testing.assert_allclose(belief.entries(rows, cols), covariance[rows, cols], atol=1e-8 * covariance.max())
    np.testing.assert_allclose(belief.variance(), covariance.diagonal(), rtol=1e-7)
    np.testing.assert_allclose(belief.covariance @ np.ones(b.size + 3), covariance.sum(axis=1), rtol=1e-6)
    np.testing.assert_allclose(belief.sample(3000, 0).var(axis=0), covariance.diagonal(), rtol=0.15)
    assert belief.sampling_error is None


@pytest.mark.parametrize("contrast", [1, 1e6])
def test_draws_stand_in_for_a_factor_that_does_not_fit(contrast, monkeypatch):
    monkeypatch.setattr("pfem.pls._cholesky._FACTOR_ENTRIES", 1000)
    A, b, _ = finite_elements(3, 11, contrast=contrast)
    belief, covariance = conditioned(A, b)
    errors = belief.variance() / covariance.diagonal() - 1
    assert np.sqrt(np.mean(errors**2)) == pytest.approx(belief.sampling_error, rel=0.25)
    np.testing.assert_allclose(belief.covariance @ b, covariance @ b, atol=1e-6 * np.abs(covariance @ b).max())
    # Smooth modes are the last that draws get right.
    smooth = np.cos(np.linspace(0, 3, b.size))
    assert (belief.sample(400, 0) @ smooth).var() == pytest.approx(smooth @ covariance @ smooth, rel=0.25)


def test_an_operator_has_exact_variances_too():
    A, b = diffusion(12)
    operator = sla.LinearOperator(A.shape, matvec=lambda vector: A @ vector + b * vector)
    belief = pls.solve(operator, b, policy="cg", error_model="conditioned", maxiter=5)
    np.testing.assert_allclose(belief.variance(), conditioned(A + sp.diags_array(b), b)[1].diagonal())


def test_the_factor_finds_an_indefinite_matrix():
    A, b = diffusion(40)
    belief = pls.solve(A - 0.1 * sp.eye_array(1600), b, policy="coordinate", error_model="conditioned", maxiter=1)
    with pytest.raises(InputError, match="positive definite"):
        belief.variance()


@pytest.mark.parametrize(("rows", "cols"), [([0], [0, 1]), ([0], [9]), ([-1], [0]), ([0.5], [0])])
def test_bad_pairs(rows, cols):
    with pytest.raises(InputError, match="rows"):
        conditioned(*diffusion(3))[0].entries(rows, cols)
