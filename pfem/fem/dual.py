"""Arrays that carry their derivatives, so that a term is written once and its Jacobian follows."""

from typing import Any

import numpy as np
from numpy import ndarray

VALUE, GRADIENT = "u", "grad u"


class Dual:
    """A scalar (q, cells) or a vector (dim, q, cells), with its slope by each variable that it depends on.

    By a gradient, the slope of a scalar is a vector. That of a vector is a tensor, or a scalar that stands for one.

    >>> u = Dual(np.array([2.0]), {VALUE: 1.0})
    >>> (3 * u**2 - 1 / u).slopes[VALUE].tolist()
    [12.25]
    """

    __slots__ = ("slopes", "value")
    __array_ufunc__ = None  # which makes NumPy leave `array * dual` to this class

    def __init__(self, value: Any, slopes: dict[str, Any]) -> None:
        self.value, self.slopes = value, slopes

    def _scaled(self, value: Any, factor: Any) -> "Dual":
        return Dual(value, {name: factor * slope for name, slope in self.slopes.items()})

    def __add__(self, other: Any) -> "Dual":
        if not isinstance(other, Dual):
            return Dual(self.value + other, self.slopes)
        both = {name: self.slopes[name] + other.slopes[name] for name in self.slopes.keys() & other.slopes.keys()}
        return Dual(self.value + other.value, self.slopes | other.slopes | both)

    def __mul__(self, other: Any) -> "Dual":
        if not isinstance(other, Dual):
            return self._scaled(self.value * other, other)
        return self * other.value + other._scaled(0.0, self.value)

    def __pow__(self, power: float) -> "Dual":
        return self._scaled(self.value**power, power * self.value ** (power - 1))

    def __neg__(self) -> "Dual":
        return self * -1.0

    def __sub__(self, other: Any) -> "Dual":
        return self + -other

    def __rsub__(self, other: Any) -> "Dual":
        return -self + other

    def __truediv__(self, other: Any) -> "Dual":
        return self * other**-1.0

    def __rtruediv__(self, other: Any) -> "Dual":
        return self**-1.0 * other

    __radd__, __rmul__ = __add__, __mul__


def value_of(number: Any) -> Any:
    return number.value if isinstance(number, Dual) else number


def slope_of(number: Any, variable: str) -> Any:
    """Return None where the number does not depend on the variable."""
    return number.slopes.get(variable) if isinstance(number, Dual) else None


def linear_map(function: Any, number: Any) -> Any:
    """Apply a linear function to an array, or to a dual and its slopes."""
    if not isinstance(number, Dual):
        return function(number)
    return Dual(function(number.value), {name: function(slope) for name, slope in number.slopes.items()})


def conduct(conductivity: Any, vectors: Any) -> Any:
    """Multiply vectors (dim, q, cells), such as the gradient, by scalars (q, cells) or tensors (dim, dim, q, cells)."""
    if isinstance(conductivity, Dual):
        by_coefficient = linear_map(lambda one: conduct(one, value_of(vectors)), conductivity)
        return conduct(conductivity.value, vectors) + Dual(0.0, by_coefficient.slopes)
    if isinstance(vectors, Dual):
        return Dual(conduct(conductivity, vectors.value), {GRADIENT: conductivity * vectors.slopes[GRADIENT]})
    if not isinstance(vectors, ndarray):  # a gradient of zero, where only slopes are wanted
        return 0.0
    is_scalar = np.ndim(conductivity) < vectors.ndim
    return conductivity * vectors if is_scalar else np.einsum("ij...,j...->i...", conductivity, vectors)


def along(components: list[Any], gradient: Any) -> Any:
    """Return b · gradient, for the components of b."""
    if not isinstance(gradient, Dual):
        return sum(component * rise for component, rise in zip(components, gradient, strict=True))
    value = along(components, gradient.value) if isinstance(gradient.value, ndarray) else 0.0
    return Dual(0.0, {GRADIENT: np.array(np.broadcast_arrays(*map(value_of, components)))}) + value
