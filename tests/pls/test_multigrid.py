"""The preconditioner: its symmetry, its repeatability and its iteration counts."""

import numpy as np
import pytest
import scipy.sparse as sp
from pls_systems import exact_solution, finite_elements

from pfem import InputError, pls


@pytest.mark.parametrize("options", [{"contrast": 100}, {"grading": 3, "regular": True}])
def test_the_cycle_is_symmetric_and_definite_on_both_levels(options):
    A, _, P = finite_elements(2, 14, degree=2, **options)
    cycle = pls.multigrid(A, P)
    for operator, matrix in [(cycle, A), (cycle.coarse, P.T @ A @ P)]:
        dense = operator @ np.eye(matrix.shape[0])
        np.testing.assert_allclose(dense, dense.T, atol=1e-10)
        root = np.linalg.cholesky(matrix.toarray())
        spectrum = np.linalg.eigvalsh(root.T @ dense @ root)
        assert spectrum[0] > 0.15 and spectrum[-1] < 1 + 1e-8


def test_it_repeats_and_touches_neither_the_matrix_nor_the_global_generator():
    A, b, _ = finite_elements(2, 30)
    before, state = A.copy(), np.random.get_state()
    cycle = pls.multigrid(A)
    np.testing.assert_array_equal(cycle @ b, pls.multigrid(A) @ b)
    np.testing.assert_equal(np.random.get_state(), state)
    np.testing.assert_equal((A.data, A.indices, A.indptr), (before.data, before.indices, before.indptr))
    assert cycle.coarse is cycle


@pytest.mark.parametrize("degree", [1, 2])
@pytest.mark.parametrize("dim", [2, 3])
@pytest.mark.parametrize("options", [{}, {"contrast": 1e6}, {"grading": 3, "regular": True}])
def test_iterations_stay_few(dim, options, degree):
    A, b, P = finite_elements(dim, (140 if dim == 2 else 18) // degree, degree, **options)
    belief = pls.solve(A, b, preconditioner=pls.multigrid(A, P))
    assert belief.status == "converged" and belief.iterations <= 35
    if dim == 2:
        np.testing.assert_allclose(belief.mean, exact_solution(A, b), atol=1e-5 * belief.mean.max())


@pytest.mark.parametrize("coupling", [0, 0.25])
def test_a_matrix_with_nothing_to_coarsen(coupling):
    A = sp.diags_array([coupling, 1, coupling], offsets=[-1, 0, 1], shape=(500, 500), dtype=float)
    np.testing.assert_allclose(pls.solve(A, A @ np.ones(500)).mean, 1, rtol=1e-8)


def test_a_prolongation_may_be_empty_but_must_fit():
    A = sp.eye_array(3)
    np.testing.assert_allclose(pls.multigrid(A, sp.csr_array((3, 0))) @ np.ones(3), 1)
    with pytest.raises(InputError, match="rows"):
        pls.multigrid(A, sp.eye_array(2))
