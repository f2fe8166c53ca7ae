"""What a family of the hunt may say of a right answer, and the tools that work one out without pfem.

A right answer is a number, `math.inf` for one that diverges, or one of the classes here.
"""

from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.integrate import quad

FIELD = "the field"  # the name under which a family gives its `FieldValues`


class Roughly(NamedTuple):
    """A value that is known to within its slack."""

    value: float
    slack: float


class Spread(NamedTuple):
    """The mean and the standard deviation over the uncertain inputs."""

    mean: float
    std: float


class Posterior(NamedTuple):
    """The mean and the standard deviation that the readings leave in an exact model."""

    mean: float
    std: float


class AtDesign(NamedTuple):
    """An answer at the design that was found, as a function of the means of the quantities."""

    function: Callable


class FieldValues(NamedTuple):
    """The true field at some points. With uncertain inputs, each point has its own draw of them."""

    points: np.ndarray
    values: np.ndarray


def field_in(sides, function, count=1500):
    """Evaluate a function of the coordinates at points that are spread evenly over a box."""
    points = np.random.default_rng(0).uniform(*np.transpose(sides), (count, len(sides)))
    return FieldValues(points, function(*points.T))


def integral(function, low, high, stops=()):
    """Integrate piece by piece between the stops, to about twelve digits."""
    ends = [low, *sorted(stop for stop in stops if low < stop < high), high]
    return sum(quad(function, a, b, epsabs=0, epsrel=1e-12, limit=100, full_output=1)[0] for a, b in pairwise(ends))


def slope(function, at, step):
    """Differentiate by two central differences, whose disagreement and rounding give the slack."""
    wide, narrow = ((function(at + h) - function(at - h)) / (2 * h) for h in (step, step / 2))
    return Roughly((4 * narrow - wide) / 3, abs(narrow - wide) + 1e-12 * abs(function(at)) / step)


def inverse(rising, values, low, high):
    """Find where a rising function takes these values, by bisection."""
    low, high = np.full(np.shape(values), float(low)), np.full(np.shape(values), float(high))
    for _ in range(60):
        middle = (low + high) / 2
        is_under = rising(middle) < values
        low, high = np.where(is_under, middle, low), np.where(is_under, high, middle)
    return ((low + high) / 2)[()]


def gauss(low, high, count):
    """Return the nodes and the weights of a Gauss rule."""
    nodes, weights = np.polynomial.legendre.leggauss(count)
    return low + (high - low) * (nodes + 1) / 2, weights * (high - low) / 2
