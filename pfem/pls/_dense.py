"""The inverse of a dense matrix, as a triangular root."""

import numpy as np
from scipy.linalg.lapack import dpotrf, dtrtri

from pfem.pls._checks import EPS, not_positive_definite

_LEAST_PIVOT = 4 * EPS  # a smaller one is the rounding of the subtraction that made it


def inverse_root(A: np.ndarray, *, overwrite: bool = False, least_pivot: float = _LEAST_PIVOT) -> np.ndarray:
    """Return the upper triangular G (n, n) with G Gᵀ = A⁻¹: the inverse of A's Cholesky factor.

    Args:
        A: (n, n), symmetric positive definite. Only its lower triangle is read.
        overwrite: whether G may take the memory of A.
        least_pivot: the share of its diagonal entry that each pivot must exceed. Otherwise `InputError` is raised.

    >>> inverse_root(np.array([[4.0, 2.0], [2.0, 2.0]])).tolist()
    [[0.5, -0.5], [0.0, 1.0]]
    """
    if not A.size:
        return np.empty(A.shape)
    diagonal = A.diagonal().copy()
    upper, failed = dpotrf(A.T, overwrite_a=overwrite)
    if failed or not (upper.diagonal() ** 2 > least_pivot * diagonal).all():
        raise not_positive_definite()
    return dtrtri(upper, overwrite_c=True)[0]
