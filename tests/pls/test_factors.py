"""Factors on one pattern, against dense algebra."""

import numpy as np
import pytest
import scipy.sparse as sp

from pfem.pls import factor as factors


def grid(rows, columns):
    """A Laplacian with its nodes in no order."""
    first, second = (sp.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(n, n)) for n in (rows, columns))
    order = np.random.default_rng(0).permutation(rows * columns)
    return sp.csr_array(sp.kronsum(first, second))[order][:, order]


@pytest.mark.parametrize(("narrow", "ratio"), [(64, 3), (0, 100), (0, 0)], ids=["band", "band later", "sparse"])
def test_each_matrix_is_solved_whichever_way_is_chosen(narrow, ratio, monkeypatch):
    monkeypatch.setattr(factors, "_NARROW", narrow)
    monkeypatch.setattr(factors, "_BAND_OVER_SPARSE", ratio)
    pattern, load = grid(7, 9), np.arange(63.0)
    factoriser = factors.Factoriser(pattern)
    # The last is not positive definite, and has no Cholesky factor.
    datas = [pattern.data + shift * (pattern.data > 0) for shift in (0, 3, 100, -0.5)]
    inverses = [factoriser.inverse(data) for data in datas]
    for data, inverse in zip(datas, inverses, strict=True):
        matrix = sp.csr_array((data, pattern.indices, pattern.indptr)).toarray()
        assert inverse(load) == pytest.approx(np.linalg.solve(matrix, load), rel=1e-8)


def test_a_singular_matrix_is_reported():
    with pytest.raises(RuntimeError, match="singular"):
        factors.Factoriser(sp.csr_array(np.ones((2, 2)))).inverse(np.ones(4))
