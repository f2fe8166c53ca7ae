"""Expressions as users write them: their grammar, their values, and bounds on them. None of them can run code."""

from pfem.expressions.breaks import breaks
from pfem.expressions.distributions import Distribution
from pfem.expressions.scope import Scope, dependency_order
from pfem.expressions.syntax import Expression

__all__ = ["Distribution", "Expression", "Scope", "breaks", "dependency_order"]
