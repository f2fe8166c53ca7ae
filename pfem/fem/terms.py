"""The terms of the equation. Each adds to the three densities of one weak form:

    ∫ diffusion ∇u·∇v + mass u v = ∫ load v

A term lies on all cells or on one boundary. Nothing else in pfem knows a term by name: assembly, flows, the error
estimate and the reuse of matrices all work from the densities.
"""

from dataclasses import dataclass, field, fields
from typing import ClassVar, Literal, Protocol

import numpy as np
from numpy import ndarray

from pfem.expressions import Expression
from pfem.fem.coefficients import Coefficient

Density = Literal["diffusion", "mass", "load"]
DENSITIES: tuple[Density, ...] = ("diffusion", "mass", "load")


class Values(Protocol):
    """Gives coefficients (q, cells) at the points where a density is wanted."""

    def __call__(self, coefficient: Coefficient) -> ndarray: ...

    def spread(self, total: Coefficient) -> ndarray:
        """Divided by the measure of the region or the boundary that each formula is for."""

    @property
    def u(self) -> ndarray:
        """In a nonlinear problem, the present state."""

    @property
    def around(self) -> tuple["Values", "Values", float]:
        """The same for a u that is a little lower and a little higher, and the difference between those."""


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
    acts_on_jump: ClassVar[bool] = False  # its mass multiplies u less the u across an interface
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
    """-div(k grad u), where a tensor k in 2D may be turned anticlockwise by an angle in degrees."""

    conductivity: Coefficient
    angle: Coefficient | None = None
    name = "diffusion"

    def diffusion(self, at: Values) -> ndarray:
        conductivity = at(self.conductivity)
        if self.angle is None or conductivity.ndim < 4:
            return conductivity
        angle = np.radians(at(self.angle))
        turn = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
        return np.einsum("ai...,ij...,bj...->ab...", turn, conductivity, turn)


@dataclass(frozen=True)
class Reaction(Term):
    """c u"""

    rate: Coefficient
    name = "reaction"

    def mass(self, at: Values) -> ndarray:
        return at(self.rate)


@dataclass(frozen=True)
class Storage(Term):
    """capacity du/dt. It adds nothing to a steady problem, and is a reaction for a u that grows at a given `rate`."""

    capacity: Coefficient
    rate: float = 0.0
    name = "storage"

    @property
    def densities(self) -> tuple[Density, ...]:
        return ("mass",) if self.rate else ()

    def mass(self, at: Values) -> ndarray:
        return self.rate * at(self.capacity)


@dataclass(frozen=True)
class Source(Term):
    """f"""

    strength: Coefficient
    is_total: bool = False
    name = "source"

    def load(self, at: Values) -> ndarray:
        return at.spread(self.strength) if self.is_total else at(self.strength)


@dataclass(frozen=True)
class Influx(Term):
    """k grad u · n = g, the Neumann condition"""

    influx: Coefficient
    is_total: bool = False
    name = "influx"

    def load(self, at: Values) -> ndarray:
        return at.spread(self.influx) if self.is_total else at(self.influx)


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


@dataclass(frozen=True)
class Radiation(Term):
    """k grad u · n = ε σ (ambient⁴ - u⁴), in absolute temperatures"""

    emissivity: Coefficient
    stefan_boltzmann: Coefficient
    ambient: Coefficient
    surface: Coefficient
    name = "radiation"

    def load(self, at: Values) -> ndarray:
        return at(self.emissivity) * at(self.stefan_boltzmann) * (at(self.ambient) ** 4 - at(self.surface) ** 4)


@dataclass(frozen=True)
class Contact(Term):
    """The flux across an interface is the jump in u times a conductance, or over a resistance."""

    film: Coefficient
    is_resistance: bool = False
    name = "contact"
    acts_on_jump = True

    def mass(self, at: Values) -> ndarray:
        return 1 / at(self.film) if self.is_resistance else at(self.film)


@dataclass(frozen=True)
class SurfaceSource(Term):
    """On an interface, each of whose faces takes half."""

    strength: Coefficient
    name = "source"

    def load(self, at: Values) -> ndarray:
        return at(self.strength) / 2


@dataclass(frozen=True)
class PointSource:
    """It has no density, and adds its rate to the load of the vertex that the mesh is given there."""

    point: tuple[float, ...]
    rate: Expression
    key: str = field(default="source", compare=False)
