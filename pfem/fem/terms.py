"""The terms of the equation. Each adds to the three densities of one weak form:

    ∫ diffusion ∇u·∇v + mass u v = ∫ load v

A term lies on all cells or on one boundary. Nothing else in pfem knows a term by name: assembly, flows, the error
estimate and the reuse of matrices all work from the densities.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, fields
from typing import ClassVar, Literal

from numpy import ndarray

from pfem.fem.coefficients import Coefficient

Density = Literal["diffusion", "mass", "load"]
DENSITIES: tuple[Density, ...] = ("diffusion", "mass", "load")
# Gives a coefficient's values (q, cells) at the points where a density is wanted.
Values = Callable[[Coefficient], ndarray]


@dataclass(frozen=True)
class Term:
    """A subclass has its coefficients as fields, and a method for each density that it adds to.

    >>> @dataclass(frozen=True)
    ... class Perfusion(Term):
    ...     rate: Coefficient
    ...     blood: Coefficient
    ...     name = "perfusion"
    ...     def mass(self, at): return at(self.rate)
    ...     def load(self, at): return at(self.rate) * at(self.blood)
    >>> Perfusion(Coefficient(None), Coefficient(None)).densities
    ('mass', 'load')
    """

    name: ClassVar[str]  # in the balance of flows, or as the kind of a boundary's condition
    boundary: str | None = field(default=None, kw_only=True)

    @property
    def coefficients(self) -> tuple[Coefficient, ...]:
        values = (getattr(self, member.name) for member in fields(self))
        return tuple(value for value in values if isinstance(value, Coefficient))

    @property
    def densities(self) -> tuple[Density, ...]:
        return tuple(density for density in DENSITIES if hasattr(self, density))


@dataclass(frozen=True)
class Diffusion(Term):
    """-div(k grad u)"""

    conductivity: Coefficient
    name = "diffusion"

    def diffusion(self, at: Values) -> ndarray:
        return at(self.conductivity)


@dataclass(frozen=True)
class Reaction(Term):
    """c u"""

    rate: Coefficient
    name = "reaction"

    def mass(self, at: Values) -> ndarray:
        return at(self.rate)


@dataclass(frozen=True)
class Source(Term):
    """f"""

    strength: Coefficient
    name = "source"

    def load(self, at: Values) -> ndarray:
        return at(self.strength)


@dataclass(frozen=True)
class Influx(Term):
    """k grad u · n = g, the Neumann condition"""

    influx: Coefficient
    name = "influx"

    def load(self, at: Values) -> ndarray:
        return at(self.influx)


@dataclass(frozen=True)
class Exchange(Term):
    """k grad u · n = h (ambient - u), the Robin condition. `film` is h, or its reciprocal."""

    film: Coefficient
    ambient: Coefficient
    is_resistance: bool = False
    name = "exchange"

    def mass(self, at: Values) -> ndarray:
        return 1 / at(self.film) if self.is_resistance else at(self.film)

    def load(self, at: Values) -> ndarray:
        return self.mass(at) * at(self.ambient)
