"""Sparse matrices worked on in blocks of rows, by threads. SciPy's kernels let go of the interpreter meanwhile."""

from collections.abc import Callable
from itertools import pairwise

import numpy as np
import scipy.sparse as sp
from numpy import ndarray

from pfem.parallel.threads import thread_count, thread_map

_WORTH_A_THREAD = 400_000  # entries


def row_blocks(matrix: sp.csr_array, entries: int | None = None) -> list[sp.csr_array]:
    """One for each thread, sharing the matrix's memory. `entries` is the size of the work, if that differs."""
    count = min(thread_count(), (entries or matrix.nnz) // _WORTH_A_THREAD)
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


def by_rows(
    work: Callable[[sp.csr_array], sp.csr_array], matrix: sp.csr_array, entries: int | None = None
) -> sp.csr_array:
    """`work(matrix)`, for work that makes each row of its result from that row of the matrix."""
    blocks = thread_map(work, row_blocks(matrix, entries))
    return blocks[0] if len(blocks) == 1 else sp.vstack(blocks, format="csr")


def multiplier(matrix: sp.csr_array) -> Callable[[ndarray], ndarray]:
    """x ↦ matrix @ x, for a matrix that is applied many times.

    >>> multiplier(sp.csr_array([[2.0, 1.0]]))(np.ones(2)).tolist()
    [3.0]
    """
    blocks = row_blocks(matrix)
    if len(blocks) == 1:
        return matrix.__matmul__
    return lambda x: np.concatenate(thread_map(lambda block: block @ x, blocks))
