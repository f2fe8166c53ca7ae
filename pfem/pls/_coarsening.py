"""Choosing coarse unknowns, and interpolating from them. PyAMG makes the aggregates and the Ruge-Stüben splitting.

Its own interpolations stall on unstructured meshes with large contrasts, and its strength of connection is misled by
stretched quads, hexes and quadratic cells. Hence the rules here.
"""

import numpy as np
import scipy.sparse as sp

from pfem.base.parallel.sparse import by_rows
from pfem.pls._kernels import pyamg

_STRONG = 0.3  # of a row's largest coupling; above the quarter that the weak direction of a stretched quad has
_HIGHEST_BAR = 0.7  # of the largest coupling, so that a row always keeps those that are nearly as large
_KEPT_WEIGHT = 0.3  # of a row's largest weight; smaller ones would fill the coarse matrices for little gain
_DAMPING = 0.7  # of the Jacobi step that smooths the aggregates; near the usual 2/3
_CONTRAST = 10  # between diagonal entries; cells of one material differ by less
# Smoothing complements a coarse space if so many sweeps leave at most this share of unknowns with most of their error.
_PROBE_SWEEPS = 6
_UNDAMPED_SHARE = 0.01
_UNDAMPED_ERROR = 0.8


def aggregation(A: sp.csr_array) -> sp.csr_array | None:
    """Coarsen by smoothed aggregation, which is fast and pays on the largest level, but decays if used on all."""
    strong, diagonal = _strong_couplings(A), A.diagonal()
    # A soft unknown must not tie two stiff bodies into one aggregate.
    alike = strong.copy()
    _keep(alike, diagonal[strong.indices] < _spread(_CONTRAST * diagonal, strong))
    aggregates, roots = pyamg().aggregation.standard_aggregation(alike)
    if not 0 < roots.size < diagonal.size:
        return None
    smoothed = _DAMPING * _share_of_neighbours(A, strong)
    _scale_rows_to(strong, smoothed)
    weights = strong @ aggregates + (1 - _DAMPING) * aggregates
    _scale_rows_to(weights, smoothed + 1 - _DAMPING)
    return weights


def interpolation(A: sp.csr_array) -> sp.csr_array | None:
    """Interpolate from coarse unknowns up to two strong couplings away. Return None if smoothing is all there is."""
    size = A.shape[0]
    strong = _strong_couplings(A)
    is_coarse, transposed = np.empty(size, np.int32), strong.T.tocsr()
    graphs = strong.indptr, strong.indices, transposed.indptr, transposed.indices
    pyamg().amg_core.rs_cf_splitting(size, *graphs, np.zeros(size, np.int32), is_coarse)
    starts = np.zeros(size + 1, np.int32)
    count = np.cumsum(is_coarse, out=starts[1:])[-1]
    if not 0 < count < size:
        return None
    injection = sp.csr_array((np.ones(count), np.arange(count, dtype=np.int32), starts), shape=(size, count))
    totals = _share_of_neighbours(A, strong)
    _keep(strong, _spread(is_coarse == 0, strong))
    direct = strong @ injection
    _scale_rows_to(direct, 1.0)
    weights = strong @ (direct + injection)
    _keep(weights, weights.data >= _spread(_KEPT_WEIGHT * _row_maxima(weights.data, weights), weights))
    _scale_rows_to(weights, totals)
    return weights + injection


def galerkin(A: sp.csr_array, P: sp.csr_array) -> sp.csr_array:
    R = P.T.tocsr()
    coarse = by_rows(lambda rows: (R[rows] @ A) @ P, R.shape[0], A.nnz)
    coarse.indices, coarse.indptr = sp.safely_cast_index_arrays(coarse, np.int32)
    return coarse


def smoothing_complements(A: sp.csr_array, prolongation: sp.csr_array) -> bool:
    """Return whether Gauss-Seidel damps what this coarse space leaves out. On stretched cells it does not."""
    is_copied = (np.diff(prolongation.indptr) == 1) & (_row_sums(prolongation) == 1)
    rows = np.flatnonzero(~is_copied).astype(np.int32)
    error, zero = 1.0 - is_copied, np.zeros(A.shape[0])
    for _ in range(_PROBE_SWEEPS):
        pyamg().amg_core.gauss_seidel_indexed(A.indptr, A.indices, A.data, error, zero, rows, 0, rows.size, 1)
        if np.count_nonzero(np.abs(error) > _UNDAMPED_ERROR) <= _UNDAMPED_SHARE * rows.size:
            return True
    return False


def _strong_couplings(A: sp.csr_array) -> sp.csr_array:
    """Return -aᵢⱼ where it is large for its row. Positive entries cancel part of the negative, and so raise the bar."""
    couplings = np.negative(A.data)
    np.putmask(couplings, A.indices == _spread(np.arange(A.shape[0], dtype=np.int32), A), 0)
    largest, opposed = _row_maxima(couplings, A), -np.minimum.reduceat(couplings, A.indptr[:-1])
    # The odd factor keeps the bar off the simple ratios of regular meshes, where rounding would decide.
    bar = 1.001 * np.minimum(_STRONG * largest + opposed / 2, _HIGHEST_BAR * largest)
    strong = sp.csr_array((couplings, A.indices.copy(), A.indptr.copy()), shape=A.shape)
    _keep(strong, couplings > _spread(bar, A))
    return strong


def _share_of_neighbours(A: sp.csr_array, strong: sp.csr_array) -> np.ndarray:
    """Return how much of a constant a row takes from its neighbours: not all, if a wall or a reaction drains it."""
    pull = _row_sums(strong)
    return _ratio(pull, pull + np.maximum(_row_sums(A), 0))


def _spread(per_row: np.ndarray, matrix: sp.csr_array) -> np.ndarray:
    return np.repeat(per_row, np.diff(matrix.indptr))


def _row_sums(matrix: sp.csr_array) -> np.ndarray:
    return matrix @ np.ones(matrix.shape[1])


def _row_maxima(values: np.ndarray, matrix: sp.csr_array) -> np.ndarray:
    filled, maxima = np.diff(matrix.indptr) > 0, np.zeros(matrix.shape[0])
    maxima[filled] = np.maximum.reduceat(values, matrix.indptr[:-1][filled])
    return maxima


def _ratio(top: np.ndarray | float, bottom: np.ndarray) -> np.ndarray:
    return top / np.where(bottom > 0, bottom, 1)


def _keep(matrix: sp.csr_array, kept: np.ndarray) -> None:
    matrix.data *= kept
    matrix.eliminate_zeros()


def _scale_rows_to(matrix: sp.csr_array, totals: np.ndarray | float) -> None:
    matrix.data *= _spread(_ratio(totals, _row_sums(matrix)), matrix)
