"""Functions that a case brings with it. An expression holds them among its steps, so it is complete in itself."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pfem.expressions.intervals import Interval


class Function(ABC):
    """Two are equal if their `identity` is, and then they give the same values."""

    name: str
    identity: str

    @abstractmethod
    def __call__(self, *arguments: Any) -> Any:
        """Values at arrays that broadcast together."""

    @abstractmethod
    def enclose(self, arguments: list["Interval"], sample: Any, as_sampled: bool) -> "Interval":
        """Bounds over boxes of its arguments, given its value at each box's sample."""

    @abstractmethod
    def has_fine_detail(self, in_space: list[bool]) -> bool:
        """Whether it may change in more places than a mesh can be cut along, if these arguments vary in space."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Function) and self.identity == other.identity

    def __hash__(self) -> int:
        return hash(self.identity)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name}>"


# The name of an operator or a built-in function, a chain of comparisons, or one of the case's functions.
Operation = str | tuple[str, ...] | Function
