"""The sparse factor of a symmetric positive definite matrix, by SuperLU."""

from functools import partial

import scipy.sparse as sp
from numpy import ndarray
from scipy.sparse.linalg import splu

from pfem.parallel.owned import Owned


class Factor:
    """An exactly singular matrix raises RuntimeError. `is_ordered` tells that its order already keeps the fill low.

    >>> import numpy as np
    >>> Factor(sp.csr_array([[2.0, 1], [1, 2]])).solve(np.array([3.0, 3])).round(9).tolist()
    [1.0, 1.0]
    """

    def __init__(self, matrix: sp.sparray, is_ordered: bool = False) -> None:
        order = {"permc_spec": "NATURAL", "panel_size": 2} if is_ordered else {"permc_spec": "MMD_AT_PLUS_A"}
        factorise = partial(splu, diag_pivot_thresh=0, relax=1, options={"SymmetricMode": True}, **order)
        # SciPy never gives back the memory of a factor that is freed by another thread than the one that made it.
        self._lu = Owned(partial(factorise, matrix.tocsc()))

    def solve(self, load: ndarray) -> ndarray:
        """For one load (n,) or several (n, k)."""
        # SuperLU solves for one load sooner with the transpose, and that is the same matrix.
        return self._lu.value.solve(load, "T" if load.ndim == 1 else "N")

    @property
    def entries(self) -> int:
        return self._lu.value.nnz

    @property
    def places(self) -> ndarray:
        """Where each unknown comes in the order of elimination."""
        return self._lu.value.perm_c.astype(int)
