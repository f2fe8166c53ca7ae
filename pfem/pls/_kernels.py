"""PyAMG's compiled loops. They are loaded on first use, since that takes a tenth of a run that a factor can solve."""

from functools import cache
from importlib import import_module
from types import ModuleType

import numpy as np
import scipy.sparse as sp


@cache
def pyamg() -> ModuleType:
    return import_module("pyamg")


def gauss_seidel(A: sp.csr_array, x: np.ndarray, b: np.ndarray, forward: bool) -> None:
    """Sweep once over all rows, and change x in place."""
    rows = (0, b.size, 1) if forward else (b.size - 1, -1, -1)
    pyamg().amg_core.gauss_seidel(A.indptr, A.indices, A.data, x, b, *rows)
