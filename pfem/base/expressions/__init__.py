"""Expressions as users write them: their grammar, their values, and bounds on them. None of them can run code."""

from pfem.base.expressions.breaks import breaks
from pfem.base.expressions.distributions import Distribution
from pfem.base.expressions.scope import Scope, dependency_order
from pfem.base.expressions.syntax import Expression

__all__ = ["Distribution", "Expression", "Scope", "breaks", "dependency_order"]
