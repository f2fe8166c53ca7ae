"""Arrays that carry their derivatives, so that a term is written once and its Jacobian follows."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray


class Unknown(NamedTuple):
    """What a slope is taken by: the value of a field, or its derivative along one of the mesh's axes."""

    field: str = ""  # empty for the one whose equation it is
    axis: int | None = None


VALUE = Unknown()
MEAN = Unknown("<mean>")  # of the two faces of an interface, where the value is the jump
GRADIENT = Unknown("", -1)  # all axes at once, for a vector that is a scalar or a tensor times the gradient


class Dual:
    """A scalar (q, cells) or a vector (dim, q, cells), with its slope by each unknown that it depends on.

    >>> u = Dual(np.array([2.0]), {VALUE: 1.0})
    >>> (3 * u**2 - 1 / u).slopes[VALUE].tolist()
    [12.25]
    """

    __slots__ = ("slopes", "value")
    __array_ufunc__ = None  # which makes NumPy leave `array * dual` to this class

    def __init__(self, value: Any, slopes: dict[Unknown, Any]) -> None:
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


def slope_of(number: Any, variable: Unknown) -> Any:
    """Return None where the number does not depend on the variable."""
    return number.slopes.get(variable) if isinstance(number, Dual) else None


def positive(number: Any) -> Any:
    """Return the number where it is positive, and else zero."""
    return number * (value_of(number) > 0)


def chained(value: ndarray, variables: Mapping[str, Any], slope_by: Callable[[str], Any]) -> Any:
    """Return a function's value with its slopes, from its derivative by each of the variables that is a dual."""
    duals = [number._scaled(0.0, slope_by(name)) for name, number in variables.items() if isinstance(number, Dual)]
    return Dual(value, sum(duals[1:], duals[0]).slopes) if duals else value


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


def component(vector: Any, axis: int) -> Any:
    """Return one component of a vector, with a slope by each axis in place of that by the whole gradient."""

    def of(array: Any) -> Any:
        return array[axis] if np.ndim(array) > 2 else array

    if not isinstance(vector, Dual):
        return of(vector)
    found = Dual(of(vector.value), {by: of(slope) for by, slope in vector.slopes.items() if by != GRADIENT})
    if (slope := vector.slopes.get(GRADIENT)) is None:
        return found
    row = dict(enumerate(slope[axis])) if np.ndim(slope) == 4 else {axis: slope}
    return found + Dual(0.0, {Unknown("", other): entry for other, entry in row.items()})


def as_vector(components: list[Any]) -> Any:
    """Return the vector (dim, q, cells) that has these components."""

    def joined(parts: list[Any]) -> ndarray:
        return np.array(np.broadcast_arrays(*map(np.atleast_2d, parts)), dtype=float)

    value, duals = joined(list(map(value_of, components))), [one for one in components if isinstance(one, Dual)]
    unknowns = {by: None for one in duals for by in one.slopes}
    slopes = {
        by: joined([one.slopes.get(by, 0.0) if isinstance(one, Dual) else 0.0 for one in components]) for by in unknowns
    }
    return Dual(value, slopes) if duals else value


def along(components: list[Any], gradient: Any) -> Any:
    """Return b · gradient, for the components of b."""
    return sum(factor * component(gradient, axis) for axis, factor in enumerate(components))
