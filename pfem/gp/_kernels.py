"""Covariance functions of the distance between points."""

from collections.abc import Callable
from dataclasses import dataclass
from numbers import Real

import numpy as np
from numpy.typing import ArrayLike

from pfem.base.choices import KERNELS
from pfem.errors import InputError, suggest
from pfem.gp._arrays import as_points

Kernel = Callable[[np.ndarray, np.ndarray], np.ndarray]
_SMOOTHNESS = {"matern12": 0.5, "matern32": 1.5, "matern52": 2.5}
# exp is many times slower where it underflows, and is nothing long before.
_FAR = 300.0


@dataclass(frozen=True)
class Matern:
    """std² exp(-s) times 1, 1 + s or 1 + s + s²/3, for ν = 1/2, 3/2 or 5/2 and s = √(2ν) r / length.

    Called on points (m, dimension) and (n, dimension), it gives their covariances (m, n).

    >>> Matern(nu=0.5, length=2, std=3)([0], [0, 2]).round(3).tolist()
    [[9.0, 3.311]]
    """

    nu: float = 1.5
    length: float = 1.0
    std: float = 1.0

    def __post_init__(self) -> None:
        if self.nu not in _SMOOTHNESS.values():
            raise InputError(f"nu must be 0.5, 1.5 or 2.5, not {self.nu!r}.")
        _check_scales(self.length, self.std)

    def __call__(self, a: ArrayLike, b: ArrayLike) -> np.ndarray:
        s = _scaled_distances(a, b, "euclidean", (2 * self.nu) ** 0.5 / self.length)
        values = _decay(s, self.std)
        if self.nu == 2.5:
            s += s * s / 3
        if self.nu > 0.5:
            s += 1
            values *= s
        return values


@dataclass(frozen=True)
class Gaussian:
    """std² exp(-r² / (2 length²)).

    Called on points (m, dimension) and (n, dimension), it gives their covariances (m, n).

    >>> Gaussian(length=5)([[0, 0]], [[3, 4]]).round(3).tolist()
    [[0.607]]
    """

    length: float = 1.0
    std: float = 1.0

    def __post_init__(self) -> None:
        _check_scales(self.length, self.std)

    def __call__(self, a: ArrayLike, b: ArrayLike) -> np.ndarray:
        return _decay(_scaled_distances(a, b, "sqeuclidean", 0.5 / self.length**2), self.std)


def kernel_named(name: str, length: float, std: float = 1.0) -> Matern | Gaussian:
    """Return the kernel that has this name in `KERNELS`, with a correlation `length` and a standard deviation `std`.

    >>> kernel_named("matern32", 0.2)
    Matern(nu=1.5, length=0.2, std=1.0)
    """
    if name not in KERNELS:
        raise InputError(f"There is no kernel '{name}'. {suggest(name, KERNELS)}")
    return Gaussian(length, std) if name == "gaussian" else Matern(_SMOOTHNESS[name], length, std)


def _check_scales(length: float, std: float) -> None:
    for name, value in (("length", length), ("std", std)):
        if not (isinstance(value, Real) and 0 < float(value) < np.inf):
            raise InputError(f"The kernel's {name} must be a positive number, not {value!r}.")


def _scaled_distances(a: ArrayLike, b: ArrayLike, metric: str, scale: float) -> np.ndarray:
    from scipy.spatial.distance import cdist

    a = as_points(a, "a")
    distances = cdist(a, as_points(b, "b", a.shape[1]), metric)
    distances *= scale
    return np.minimum(distances, _FAR, out=distances)


def _decay(exponent: np.ndarray, std: float) -> np.ndarray:
    values = np.negative(exponent)
    np.exp(values, out=values)
    values *= std**2
    return values
