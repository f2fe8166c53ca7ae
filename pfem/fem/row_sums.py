"""Sparse matrices as sums of short rows. A sparse product adds them up, which needs no sorting of their entries."""

import numpy as np
import scipy.sparse as sp
from numpy import ndarray


def summing(targets: ndarray, count: int) -> sp.csr_array:
    """Return the matrix (count, len(targets)) that adds each row of another to its target."""
    starts = np.arange(len(targets) + 1, dtype=np.int32)
    return sp.csc_array((np.ones(len(targets)), targets.astype(np.int32), starts), (count, len(targets))).tocsr()


def summed_rows(targets: ndarray, columns: ndarray, values: ndarray, shape: tuple[int, int]) -> sp.csr_array:
    """Add each row of the values (n, k), with its columns (n, k), to the row that its target (n,) names.

    The columns of the result are in no order.

    >>> summed_rows(np.array([0, 0]), np.array([[0, 1], [1, 2]]), np.ones((2, 2)), (1, 3)).toarray().tolist()
    [[1.0, 2.0, 1.0]]
    """
    starts = np.arange(0, values.size + 1, values.shape[1], dtype=np.int32)
    return summing(targets, shape[0]) @ sp.csr_array(
        (values.ravel(), columns.ravel(), starts), (len(targets), shape[1])
    )
