"""Entries of a sparse matrix, gathered in blocks."""

import numpy as np
import scipy.sparse as sp
from numpy import ndarray


class Triplets:
    def __init__(self) -> None:
        self.blocks = [(np.empty(0, dtype=np.int32), np.empty(0, dtype=np.int32), np.empty(0))]

    def add(self, rows: ndarray, columns: ndarray, values: ndarray) -> None:
        rows, columns = rows.astype(np.int32, copy=False), columns.astype(np.int32, copy=False)
        rows, columns, values = np.broadcast_arrays(rows, columns, values)
        self.blocks.append((rows.ravel(), columns.ravel(), values.ravel()))

    def summed(self, n_rows: int, n_columns: int) -> sp.csr_array:
        """The matrix. The blocks are given up, to make room for it."""
        rows, columns, values = map(np.concatenate, zip(*self.blocks, strict=True))
        del self.blocks
        return sp.coo_array((values, (rows, columns)), shape=(n_rows, n_columns)).tocsr()
