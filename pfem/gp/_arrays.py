"""Checked points and values."""

import numpy as np
from numpy.typing import ArrayLike

from pfem.errors import InputError


def finite(values: ArrayLike, name: str) -> np.ndarray:
    try:
        return np.asarray_chkfinite(values, dtype=float)
    except (TypeError, ValueError):
        raise InputError(f"{name} must be an array of finite numbers. Leave out missing values.") from None


def as_points(points: ArrayLike, name: str, dimension: int | None = None) -> np.ndarray:
    """Return an array (count, dimension). A flat array is one point, or in one dimension a list of them."""
    array = finite(points, name)
    if array.ndim < 2:
        array = array.reshape(-1, 1) if dimension in (None, 1) else array.reshape(1, -1)
    if array.ndim != 2 or dimension not in (None, array.shape[1]):
        raise InputError(f"{name} has shape {np.shape(points)}. Give shape (count, {dimension or 'dimension'}).")
    return array


def per_point(values: ArrayLike, count: int, name: str) -> np.ndarray:
    """Return one number for each point, from as many or from one for all."""
    array = finite(values, name)
    if array.shape not in ((), (count,), (count, 1)):
        raise InputError(f"{name} has shape {array.shape}. Give {count} numbers, one for each point.")
    return np.broadcast_to(array.ravel(), count)
