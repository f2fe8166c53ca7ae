"""The values that loggers and maps write where they have no data."""

import numpy as np
from numpy import ndarray

_NINES = (99.9, 99.99, 999, 999.9, 999.99, 9999, 9999.9, 9999.99, 99999, 999999, 9999999)
_OF_INSTRUMENTS = (-99, -127, -888, -8888, -6999, 6999, -7999, 7999)
_ENDS_OF_INTEGERS = (-32768, -32767, 32767, 65535, -(2**31), 1 - 2**31, 2**31 - 1, 2**32 - 1)
_OF_FLOATS = (1e20, 1e30, 1e36, 9.96921e36, 9.9e37, 9.91e37, 1e38, 1.70141e38, 3.4e38, 3.4028235e38)
_USUAL = np.array([*_OF_INSTRUMENTS, *_ENDS_OF_INTEGERS, *np.outer([-1, 1], _NINES + _OF_FLOATS).ravel()])
_ROUNDING = 1e-7  # single precision, in which a raster may have held the value
_HUGE = 1e19  # above this, a value is usually typed with fewer digits
_HUGE_ROUNDING = 1e-4


def is_among(values: ndarray, markers: ndarray | tuple[float, ...]) -> ndarray:
    found = np.zeros(values.shape, dtype=bool)
    low, high = np.fmin.reduce(values, axis=None), np.fmax.reduce(values, axis=None)
    for marker in markers:
        slack = abs(marker) * (_HUGE_ROUNDING if abs(marker) > _HUGE else _ROUNDING)
        if low - slack <= marker <= high + slack:
            found |= (marker - slack <= values) & (values <= marker + slack)
    return found


def find_no_data(values: ndarray) -> ndarray:
    """Return the flat indices of the usual no-data values that lie far from the other values."""
    is_usual = is_among(values, _USUAL)
    if not is_usual.any():
        return np.empty(0, dtype=int)
    others, suspects = values[~is_usual & ~np.isnan(values)], values[is_usual]
    low, high = (others.min(), others.max()) if others.size else (0, 0)
    distance = np.maximum(low - suspects, suspects - high)
    is_far = (distance > np.maximum(high - low, np.abs(suspects) / 2)) | ((suspects < 0) & (low >= 0))
    return np.flatnonzero(is_usual)[is_far]
