"""A preconditioner for several fields, or for one that is carried along: multigrid for each field in turn."""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from numpy import ndarray
from scipy.sparse.csgraph import shortest_path

from pfem import pls
from pfem.fem.constraints import submatrix


class _FieldBlock(NamedTuple):
    unknowns: ndarray
    multigrid: pls.Multigrid

    def solve(self, load: ndarray, is_transposed: bool) -> ndarray:
        return (self.multigrid.transposed if is_transposed else self.multigrid).cycle(load)


class FieldCycle:
    """Block Gauss-Seidel, in which each field comes after those that drive it. A one-way chain then needs one sweep."""

    def __init__(self, A: sp.csr_array, fields: ndarray, embedding: sp.csr_array | None) -> None:
        """`fields` has the field of each unknown, and `embedding` is the first coarsening."""
        rows, count = np.repeat(fields, np.diff(A.indptr)), int(fields.max()) + 1
        is_across = rows != fields[A.indices]
        self._coupling = sp.csr_array((A.data * is_across, A.indices.copy(), A.indptr.copy()), A.shape)
        self._coupling.eliminate_zeros()
        drivers = np.zeros((count, count))
        drivers[np.repeat(fields, np.diff(self._coupling.indptr)), fields[self._coupling.indices]] = 1
        order = np.argsort(np.isfinite(shortest_path(drivers)).sum(axis=1), kind="stable")
        parts = [unknowns for field in order if len(unknowns := np.flatnonzero(fields == field))]
        self._blocks = [_FieldBlock(unknowns, _multigrid(A, unknowns, embedding)) for unknowns in parts]

    def __call__(self, load: ndarray, is_transposed: bool = False) -> ndarray:
        if len(self._blocks) == 1:
            return self._blocks[0].solve(load, is_transposed)
        found, coupling = np.zeros(len(load)), self._coupling.T if is_transposed else self._coupling
        for number, block in enumerate(self._blocks[:: -1 if is_transposed else 1]):
            left = load - coupling @ found if number else load
            found[block.unknowns] = block.solve(left[block.unknowns], is_transposed)
        return found


def _multigrid(A: sp.csr_array, unknowns: ndarray, embedding: sp.csr_array | None) -> pls.Multigrid:
    block, coarsening = submatrix(A, unknowns, unknowns), None
    if embedding is not None and len(used := np.unique(embedding[unknowns].indices)):
        coarsening = submatrix(embedding, unknowns, used)
    return pls.multigrid(block, coarsening)
