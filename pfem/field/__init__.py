"""The pushforward: a Gaussian process over the mesh, with a mean and named, independent parts of the covariance."""

from pfem.field.field import Field
from pfem.field.parts import ConditionedPart, FactorPart, Part, WeightPart
from pfem.field.quantity import Z95, Quantity

__all__ = ["Z95", "ConditionedPart", "FactorPart", "Field", "Part", "Quantity", "WeightPart"]
