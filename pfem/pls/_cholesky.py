"""A sparse Cholesky factor, and the entries of A⁻¹ on its pattern (selected inversion).

SciPy's own factor will not do: it cannot tell its size beforehand, and it drops the zeros that keep the pattern closed.
"""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import spilu

from pfem.errors import InputError
from pfem.pls import _supernodes
from pfem.pls._checks import as_csr, not_positive_definite, require_memory

# Past either, draws are the quicker way. They are fixed so that every machine gives the same answer.
_FACTOR_ENTRIES = 400_000_000
_FACTOR_OPERATIONS = 5e11


class Structure(NamedTuple):
    """The structure of a factor. Unknown i is eliminated at `position[i]`, and `_supernodes` describes `layout`."""

    position: np.ndarray
    layout: _supernodes.Layout


def analyse(A: sp.csr_array, pairs: tuple[np.ndarray, np.ndarray] | None) -> Structure | None:
    """Return the structure of a factor whose pattern holds A and the pairs, or None if it would be too large."""
    pattern = sp.csr_array((np.ones(A.nnz, dtype=bool), A.indices, A.indptr), shape=A.shape)
    if pairs is not None:
        pattern = pattern + sp.csr_array((np.ones(pairs[0].size, dtype=bool), pairs), shape=A.shape)
    pattern = as_csr(pattern + pattern.T)
    position = _minimum_degree(pattern)
    graph = pattern.indptr, pattern.indices
    position = _supernodes.postorder(_supernodes.elimination_tree(*graph, position, _inverted(position)))[position]
    order = _inverted(position)
    parent = _supernodes.elimination_tree(*graph, position, order)
    counts = _supernodes.column_counts(*graph, position, order, parent, _FACTOR_ENTRIES)
    if counts.sum() > _FACTOR_ENTRIES or (counts.astype(float) ** 2).sum() > _FACTOR_OPERATIONS:
        return None
    first = _supernodes.partition(parent, counts)
    widths = np.diff(first)
    heights = widths + counts[first[1:] - 1] - 1
    owner = np.repeat(np.arange(widths.size), widths)
    row_start, value_start = (np.concatenate([[0], np.cumsum(sizes)]) for sizes in (heights, heights * widths))
    require_memory(2 * value_start[-1], "The exact conditioned variance", "Use fewer unknowns, or the look-ahead.")
    rows = _supernodes.row_lists(*graph, position, order, parent, first, owner, row_start)
    return Structure(position, (first, owner, row_start, rows, value_start))


def _minimum_degree(pattern: sp.csr_array) -> np.ndarray:
    """Return SuperLU's ordering, had cheaply from an incomplete factorisation that drops everything."""
    dominant = pattern + sp.diags_array(np.full(pattern.shape[0], 1e12))
    options = {"SymmetricMode": True}
    factor = spilu(dominant.T, 0.5, 1, permc_spec="MMD_AT_PLUS_A", diag_pivot_thresh=0, panel_size=1, options=options)
    return factor.perm_c.astype(np.int64)


def _inverted(permutation: np.ndarray) -> np.ndarray:
    inverse = np.empty_like(permutation)
    inverse[permutation] = np.arange(permutation.size)
    return inverse


class SparseInverse:
    _factor: np.ndarray
    _selected: np.ndarray | None

    def __init__(self, A: sp.csr_array, structure: Structure) -> None:
        self._A = A
        self._factorise(structure)

    def solve(self, columns: np.ndarray) -> np.ndarray:
        x = np.empty(columns.shape)
        x[self._position] = columns
        _supernodes.forward(self._layout, self._factor, x)
        _supernodes.backward(self._layout, self._factor, x)
        return x[self._position]

    def entries(self, rows: np.ndarray, cols: np.ndarray) -> np.ndarray:
        places = _supernodes.locate(self._layout, self._position[rows], self._position[cols])
        if places.min() < 0:
            structure = analyse(self._A, (rows, cols))
            if structure is None:
                raise InputError("These pairs fill the factor of A past its limit. Use `covariance` for distant pairs.")
            self._factorise(structure)
            return self.entries(rows, cols)
        if self._selected is None:
            self._selected = _supernodes.select(self._layout, self._factor)
        return self._selected[places]

    def draw(self, size: int, rng: np.random.Generator) -> np.ndarray:
        x = rng.standard_normal((self._position.size, size))
        _supernodes.backward(self._layout, self._factor, x)
        return x[self._position].T

    def _factorise(self, structure: Structure) -> None:
        self._position, self._layout = structure
        self._selected = None
        lower = sp.tril(self._A, format="coo")
        self._factor = np.zeros(self._layout[-1][-1])
        places = _supernodes.locate(self._layout, self._position[lower.row], self._position[lower.col])
        self._factor[places] = lower.data
        if not _supernodes.factorise(self._layout, self._factor):
            raise not_positive_definite()
