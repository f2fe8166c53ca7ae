"""Functions that a case brings with it. An expression holds them among its steps, so it is complete in itself."""

from abc import ABC, abstractmethod
from typing import Any

from pfem.base.expressions.values import Interval
from pfem.base.in_memory import InMemory


class Function(InMemory, ABC):
    """A function that expressions can call. Two that are equal give the same values."""

    why_undefined = ""  # a sentence for the user, if it is known to give nan in places

    @abstractmethod
    def __call__(self, *arguments: Any) -> Any:
        """Return the values at arrays that broadcast together."""

    def enclose(self, arguments: list[Interval], as_sampled: bool) -> Interval | None:
        """Return bounds over boxes of its arguments. With None, it keeps its value at each box's sample."""
        return None

    def has_fine_detail(self, in_space: list[bool], dimension: int) -> bool:
        """Return whether it may change in more places than a mesh can be cut along, if these arguments vary."""
        return any(in_space)


# The name of an operator or a built-in function, a chain of comparisons, or one of the case's functions.
Operation = str | tuple[str, ...] | Function
