"""What the operations of an expression work on: numbers, or bounds on them."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np


class Value(NamedTuple):
    """Numbers, and how far rounding of the coordinates may have moved them (None if that is not followed)."""

    numbers: Any
    slack: Any = None


@dataclass(frozen=True, eq=False)
class Interval:
    """Bounds over each of some boxes. The arrays broadcast together, and a bound that cannot be told is infinite."""

    low: Any
    high: Any
    sample: Value | None = None  # the value at one point of each box; by default, at its middle
    jumps: Any = False  # where it may be discontinuous
    steep: Any = False  # where it may have a kink, or change too fast for a polynomial of low degree

    @classmethod
    def exactly(cls, number: Any) -> "Interval":
        return cls(number, number, Value(number))

    @property
    def magnitude(self) -> "Interval":
        return Interval(np.maximum(np.maximum(self.low, -self.high), 0), np.maximum(-self.low, self.high))

    def holds(self, number: float) -> Any:
        return (self.low <= number) & (number <= self.high)
