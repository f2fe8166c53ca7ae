"""Checked matrices and vectors, at the price of two products and with no copy of a CSR matrix."""

from typing import NamedTuple, TypeAlias

import numpy as np
import psutil
import scipy.sparse as sp
from numpy.typing import ArrayLike
from scipy.sparse.linalg import LinearOperator

from pfem.errors import InputError

Matrix: TypeAlias = ArrayLike | sp.sparray | sp.spmatrix | LinearOperator  # as users give it
Operator: TypeAlias = sp.csr_array | LinearOperator  # once checked
EPS = float(np.finfo(float).eps)
_ASYMMETRY = 1e-9  # relative; far above the rounding of an assembly, and far below any unsymmetric term


def not_positive_definite(name: str = "A") -> InputError:
    return InputError(
        f"{name} is not positive definite: it is singular or has a negative eigenvalue. "
        "Check the signs of the coefficients, and that every part of the system is held by a constraint."
    )


def real_array(values: ArrayLike, name: str) -> np.ndarray:
    try:
        array = np.asarray(values)
    except ValueError:
        raise InputError(f"{name} has rows of different lengths. Give a rectangular array.") from None
    if array.dtype.kind not in "fiub":
        raise InputError(f"{name} must hold real numbers, not {array.dtype}.")
    if not np.isfinite(array).all():
        raise InputError(f"{name} holds NaN or infinity. Give finite numbers.")
    return array.astype(float, copy=False)


def as_vector(values: ArrayLike, size: int, name: str) -> np.ndarray:
    vector = real_array(values, name)
    if vector.shape not in ((size,), (size, 1)):
        raise InputError(f"{name} has shape {vector.shape}. Give a vector of {size} numbers, one for each unknown.")
    return np.ascontiguousarray(vector.reshape(size))


def as_operator(matrix: Matrix, name: str, size: int | None = None) -> Operator:
    """Return a square real operator: a LinearOperator, or else a CSR array with 32-bit indices."""
    given: Operator = matrix if sp.issparse(matrix) or isinstance(matrix, LinearOperator) else real_array(matrix, name)
    shape = given.shape
    if len(shape) != 2 or shape[0] != shape[1] or size not in (None, shape[0]):
        raise InputError(f"{name} has shape {shape}. Give a square matrix with one row for each unknown.")
    if np.dtype(given.dtype).kind == "c":
        raise InputError(f"{name} must hold real numbers, not {given.dtype}.")
    if not isinstance(given, LinearOperator):
        return as_csr(given)
    # SciPy hands a matvec columns of shape (n, 1) too, which few are written for.
    checked = LinearOperator(shape, matvec=lambda vector: given.matvec(vector.ravel()), dtype=float)
    if hasattr(given, "diagonal"):
        checked.diagonal = given.diagonal
    return checked


def as_csr(matrix: Matrix) -> sp.csr_array:
    csr = sp.csr_array(matrix, dtype=float)
    if not csr.has_canonical_format:
        csr = csr.copy()
        csr.sum_duplicates()
    csr.indices, csr.indptr = sp.safely_cast_index_arrays(csr, np.int32)
    return csr


class Rows(NamedTuple):
    scale: np.ndarray  # the size of each
    is_symmetric: bool


def checked_rows(A: Operator, name: str = "A") -> Rows:
    """Return the size of each row, once random probes have found the operator finite, and whether it is symmetric."""
    size = A.shape[0]
    u, v = np.random.default_rng(0).random((2, size)) - 0.5
    if has_diagonal := hasattr(A, "diagonal"):
        scale = A.diagonal()
        if (scale <= 0).any():
            raise not_positive_definite(name)
        # Probing the matrix scaled to a unit diagonal keeps stiff rows from hiding soft ones.
        weight = 1 / np.sqrt(scale)
        u, v = u * weight, v * weight
    else:
        weight = np.ones(size)
    with np.errstate(invalid="ignore"):
        Au, Av = A @ u, A @ v
    if not (np.isfinite(Au).all() and np.isfinite(Av).all()):
        raise InputError(f"{name} holds NaN or infinity. Give finite numbers.")
    magnitude = np.linalg.norm(weight * Au) + np.linalg.norm(weight * Av)
    is_symmetric = bool(abs(v @ Au - u @ Av) <= _ASYMMETRY * magnitude)
    if has_diagonal:
        return Rows(scale, is_symmetric)
    if size and is_symmetric and u @ Au <= 0:
        raise not_positive_definite(name)
    return Rows(2 * (np.abs(Au) + np.abs(Av)) + EPS * magnitude, is_symmetric)


def require_memory(numbers: float, what: str, cure: str) -> None:
    needed, free = 8 * numbers, psutil.virtual_memory().available
    if needed > free:
        raise InputError(f"{what} would take {needed / 1e9:.1f} GB, and {free / 1e9:.1f} GB are free. {cure}")
