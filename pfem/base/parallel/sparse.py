"""Sparse matrices worked on in blocks of rows, by threads. SciPy's kernels let go of the interpreter meanwhile."""

from collections.abc import Callable
from itertools import pairwise

import numpy as np
import scipy.sparse as sp
from numpy import ndarray
from scipy.sparse.linalg import LinearOperator

from pfem.base.parallel.threads import thread_count, thread_map

_WORTH_A_THREAD = 400_000  # entries
_MOST_BLOCKS = 16  # each also costs as much as a row of the matrix is long


def row_blocks(matrix: sp.csr_array) -> list[sp.csr_array]:
    """Return one block for each thread, sharing the matrix's memory."""
    count = min(thread_count(), matrix.nnz // _WORTH_A_THREAD)
    if count <= 1:
        return [matrix]
    inner = np.searchsorted(matrix.indptr, np.arange(1, count, dtype=matrix.indptr.dtype) * (matrix.nnz // count))
    blocks = []
    for first, last in pairwise([0, *inner, matrix.shape[0]]):
        block, starts = sp.csr_array((last - first, matrix.shape[1])), matrix.indptr[first : last + 1]
        # The constructor would copy a view that is less than half of its array.
        block.data, block.indices = (array[starts[0] : starts[-1]] for array in (matrix.data, matrix.indices))
        block.indptr = starts - starts[0]
        blocks.append(block)
    return blocks


def by_rows(work: Callable[[slice], sp.csr_array], rows: int, entries: int) -> sp.csr_array:
    """Build a matrix of so many rows, some at a time by `work`. `entries` is about the size of the whole job.

    >>> by_rows(lambda rows: sp.eye_array(3, format="csr")[rows], 3, 10**7).toarray().diagonal().tolist()
    [1.0, 1.0, 1.0]
    """
    # Small blocks use the same memory in turn, which is quicker than fresh memory, and they even out the threads.
    count = min(entries // _WORTH_A_THREAD, _MOST_BLOCKS)
    if count <= 1:
        return work(slice(0, rows))
    edges = np.linspace(0, rows, count + 1).astype(int).tolist()
    blocks = thread_map(work, map(slice, edges, edges[1:]))
    starts = np.cumsum([0, *(block.nnz for block in blocks)]).tolist()
    index_type = sp.get_index_dtype(maxval=max(starts[-1], blocks[0].shape[1]))
    data, indices, indptr = (
        np.empty(starts[-1], blocks[0].dtype),
        np.empty(starts[-1], index_type),
        np.zeros(rows + 1, index_type),
    )

    def place(number: int) -> None:
        block, part = blocks[number], slice(*starts[number : number + 2])
        data[part], indices[part] = block.data, block.indices
        indptr[edges[number] + 1 : edges[number + 1] + 1] = block.indptr[1:] + index_type(part.start)

    thread_map(place, range(count))
    return sp.csr_array((data, indices, indptr), (rows, blocks[0].shape[1]))


def multiplier(matrix: sp.csr_array | LinearOperator) -> Callable[[ndarray], ndarray]:
    """Return x ↦ matrix @ x, for a matrix that is applied many times.

    >>> multiplier(sp.csr_array([[2.0, 1.0]]))(np.ones(2)).tolist()
    [3.0]
    """
    blocks = row_blocks(matrix) if sp.issparse(matrix) else [matrix]
    if len(blocks) == 1:
        return matrix.__matmul__
    return lambda x: np.concatenate(thread_map(lambda block: block @ x, blocks))
