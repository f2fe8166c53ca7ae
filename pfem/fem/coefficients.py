"""The data of a problem: an expression for each region, and the sign that it must have."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from pfem.base.expressions import Expression, Scope
from pfem.base.expressions.syntax import Call, Formula, expressions_in
from pfem.base.expressions.variables import FieldVariable, variables_in
from pfem.base.parallel.cached import cached_property


@dataclass(frozen=True)
class Sign:
    """What a coefficient's values must be."""

    allows_zero: bool
    demand: str
    is_in_series: bool = False  # whether its harmonic mean is a bound for fine detail, as that of a conductivity is


POSITIVE, NOT_NEGATIVE = Sign(False, "positive"), Sign(True, "zero or positive")
CONDUCTING = Sign(False, "positive", is_in_series=True)
CONDUCTING_OR_NOT = Sign(True, "zero or positive", is_in_series=True)


@dataclass(frozen=True)
class Coefficient:
    """A datum that is `default`, except in the regions that have a formula of their own. None stands for zero.

    >>> k = Coefficient(Expression("1"), (("steel", Expression("50 + x")),), POSITIVE)
    >>> [expression.text for expression in expressions_in(k.formulas)]
    ['1', '50 + x']
    """

    default: Formula | None
    regions: tuple[tuple[str, Formula], ...] = ()
    sign: Sign | None = None

    @property
    def formulas(self) -> tuple[Formula | None, ...]:
        return (self.default, *(formula for _, formula in self.regions))

    @cached_property
    def expressions(self) -> tuple[Expression, ...]:
        return tuple(expressions_in(self.formulas))

    @cached_property
    def names(self) -> frozenset[str]:
        """The names that its formulas use directly."""
        return frozenset(name for expression in self.expressions for name in expression.names)

    def variables(self, scope: Scope) -> dict[str, FieldVariable]:
        """Return the names by which it uses the solution."""
        return variables_in(self.names, scope.parameters)

    def overlaid(self, where: Expression, formula: Formula) -> "Coefficient":
        """Use another formula wherever a condition holds, which is tested at each point and not for each cell."""
        regions = tuple((name, _chosen(where, formula, under)) for name, under in self.regions)
        return Coefficient(_chosen(where, formula, self.default), regions, self.sign)


def _chosen(where: Expression, over: Any, under: Any) -> Any:
    under = Expression("0") if under is None else under
    if isinstance(over, Expression) and isinstance(under, Expression):
        return Expression.of_steps((*where.steps, *over.steps, *under.steps, Call("where", 3)), over.key)
    size = max(len(formula) for formula in (over, under) if isinstance(formula, tuple))

    def item(formula: Any, i: int, j: int) -> Expression:
        if np.ndim(formula) == 2:
            return formula[i][j]
        diagonal = formula[i] if isinstance(formula, tuple) else formula
        return diagonal if i == j else Expression("0", diagonal.key)

    return tuple(tuple(_chosen(where, item(over, i, j), item(under, i, j)) for j in range(size)) for i in range(size))
