"""Numbers of a case that remember their expression, so that a shape can be worked out again for other parameters."""

from collections.abc import Iterator
from dataclasses import fields, is_dataclass, replace
from typing import Any, TypeVar

from pfem.base.expressions.scope import Scope
from pfem.base.expressions.syntax import Expression

Holder = TypeVar("Holder")


class Dimension(float):
    """A length or a coordinate at the nominal parameters.

    >>> depth = Dimension.of(-0.4, Expression("-d"))
    >>> dimensions_at((0.0, depth), Scope({}, 1, {"d": 0.5}))
    (0.0, -0.5)
    """

    expression: Expression

    @classmethod
    def of(cls, value: float, expression: Expression) -> "Dimension":
        dimension = cls(value)
        dimension.expression = expression
        return dimension


def dimensions_in(holder: Any) -> Iterator[Expression]:
    """Yield the expressions of the dimensions in some tuples and records."""
    if isinstance(holder, Dimension):
        yield holder.expression
    elif isinstance(holder, tuple | list) or is_dataclass(holder):
        for item in vars(holder).values() if is_dataclass(holder) else holder:  # type: ignore[union-attr]
            yield from dimensions_in(item)


def dimensions_at(holder: Holder, scope: Scope) -> Holder:
    """Return the same tuples and records, with each dimension at the scope's parameters."""
    found: Any = holder
    if isinstance(holder, Dimension):
        found = Dimension.of(float(scope.evaluate(holder.expression)), holder.expression)
    elif isinstance(holder, tuple):
        found = tuple(dimensions_at(item, scope) for item in holder)
    elif is_dataclass(holder) and any(dimensions_in(holder)):
        found = replace(found, **{one.name: dimensions_at(getattr(holder, one.name), scope) for one in fields(holder)})
    return found  # type: ignore[no-any-return]
