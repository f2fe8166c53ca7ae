"""Factors of matrices that need no pivoting, by SuperLU, or in a band if they are symmetric."""

from collections.abc import Callable
from functools import partial

import numpy as np
import scipy.sparse as sp
from numpy import ndarray
from scipy.linalg.lapack import dpbtrf, dpbtrs
from scipy.sparse.csgraph import reverse_cuthill_mckee
from scipy.sparse.linalg import splu

from pfem.base.parallel.owned import Owned

Inverse = Callable[[ndarray], ndarray]
# Dense arithmetic makes up for the zeros in a band.
_NARROW = 64  # diagonals, up to which it always does
_BAND_OVER_SPARSE = 3  # and up to this many times the entries of a sparse factor


class Factor:
    """An exactly singular matrix raises RuntimeError. `is_ordered` tells that its order already keeps the fill low.

    >>> Factor(sp.csr_array([[2.0, 1], [1, 2]])).solve(np.array([3.0, 3])).round(9).tolist()
    [1.0, 1.0]
    """

    def __init__(self, matrix: sp.sparray, is_ordered: bool = False) -> None:
        order = {"permc_spec": "NATURAL", "panel_size": 2} if is_ordered else {"permc_spec": "MMD_AT_PLUS_A"}
        factorise = partial(splu, diag_pivot_thresh=0, relax=1, options={"SymmetricMode": True}, **order)
        # SciPy never gives back the memory of a factor that is freed by another thread than the one that made it.
        self._lu = Owned(partial(factorise, matrix.tocsc()))

    def solve(self, load: ndarray) -> ndarray:
        """Solve a symmetric matrix for one load (n,) or several (n, k)."""
        # SuperLU solves for one load sooner with the transpose, and that is the same matrix.
        return self._lu.value.solve(load, "T" if load.ndim == 1 else "N")

    def solve_unsymmetric(self, load: ndarray, is_transposed: bool = False) -> ndarray:
        return self._lu.value.solve(load, "T" if is_transposed else "N")

    @property
    def entries(self) -> int:
        return self._lu.value.nnz

    @property
    def places(self) -> ndarray:
        """Where each unknown comes in the order of elimination."""
        return self._lu.value.perm_c.astype(int)


class Factoriser:
    """A factoriser of many matrices of one pattern, in a band where that is the quicker.

    >>> pattern = sp.csr_array(np.ones((2, 2)))
    >>> Factoriser(pattern).inverse(np.array([2.0, 1, 1, 2]))(np.array([3.0, 3])).round(9).tolist()
    [1.0, 1.0]
    """

    def __init__(self, pattern: sp.csr_array) -> None:
        self._pattern, self._size = pattern, pattern.shape[0]
        self._band_order = reverse_cuthill_mckee(pattern, symmetric_mode=True).astype(np.intp)
        self._band_places = np.argsort(self._band_order)
        rows = np.repeat(self._band_places, np.diff(pattern.indptr))
        columns = self._band_places[pattern.indices]
        self._lower = np.flatnonzero(rows >= columns)
        depths = (rows - columns)[self._lower]
        self._width = int(depths.max(initial=0)) + 1
        self._in_band = columns[self._lower] * self._width + depths
        self._is_banded = self._width <= _NARROW
        self._sparse_places: ndarray | None = None
        self._permuted: sp.csc_array | None = None  # each of its entries is a place in the data

    def inverse(self, data: ndarray) -> Inverse:
        """Factorise the matrix that has these entries. An exactly singular one raises RuntimeError."""
        if self._is_banded:
            band = np.zeros(self._size * self._width)
            band[self._in_band] = data.take(self._lower)
            root, fault = dpbtrf(band.reshape(self._size, -1).T, lower=True, overwrite_ab=True)
            if not fault:  # rounding may leave a nearly singular matrix with no Cholesky factor
                order, places = self._band_order, self._band_places
                return lambda load: dpbtrs(root, load.take(order), lower=True, overwrite_b=True)[0].take(places)
        return self._sparse_inverse(data)

    def _sparse_inverse(self, data: ndarray) -> Inverse:
        pattern, places = self._pattern, self._sparse_places
        if places is None:
            first = Factor(sp.csr_array((data, pattern.indices, pattern.indptr), pattern.shape))
            self._sparse_places = first.places
            self._is_banded |= self._width * self._size <= _BAND_OVER_SPARSE * first.entries
            return first.solve
        order = np.argsort(places)
        if self._permuted is None:
            numbered = sp.csr_array((np.arange(pattern.nnz), pattern.indices, pattern.indptr), pattern.shape)
            self._permuted = numbered[order][:, order].tocsc()
        permuted = self._permuted
        matrix = sp.csc_array((data[permuted.data], permuted.indices, permuted.indptr), pattern.shape)
        factor = Factor(matrix, is_ordered=True)
        return lambda load: factor.solve(load.take(order)).take(places)
