"""The terms of the equation. Each adds to the three parts of one balance:

    d stored / dt + div flux = source

A term lies on all cells or on one boundary, where its source is the influx. It is written once, with plain arithmetic.
The residual is that arithmetic on arrays, and the Jacobian is the same on dual numbers.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any, ClassVar, Literal, NamedTuple, Protocol, cast

import numpy as np

from pfem.base.expressions import Expression
from pfem.fem.coefficients import Coefficient
from pfem.fem.dual import GRADIENT, VALUE, Dual, along, as_vector, conduct, linear_map, positive, slope_of, value_of

# Made linear, the terms have the weak form ∫ diffusion ∇u·∇v + mass u v = ∫ load v + imposed·∇v.
Density = Literal["diffusion", "mass", "load", "imposed"]
DENSITIES: tuple[Density, ...] = ("diffusion", "mass", "load")
Part = Literal["flux", "source", "stored", "velocity"]


class Values(Protocol):
    """What a term sees at some points. Scalars are (q, cells), as arrays or as dual numbers."""

    @property
    def u(self) -> Any: ...

    @property
    def gradient(self) -> Any:
        """It is (dim, q, cells)."""

    @property
    def extent(self) -> float:
        """That of the mesh."""

    @property
    def normal(self) -> Any:
        """That of a wall, as (dim, q, cells)."""

    def __call__(self, coefficient: Coefficient) -> Any: ...

    def vector(self, components: tuple[Coefficient, ...]) -> list[Any]:
        """Return the components along the mesh's axes of a vector that is given along those of its file."""

    def spread(self, total: Coefficient) -> Any:
        """Return a coefficient divided by the measure of the region or the boundary that each formula is for."""

    def integral(self, coefficient: Coefficient) -> Any:
        """Return the integral of a coefficient over u."""

    def effective(self, conductivity: Any) -> Any:
        """Return the conductivity that stands for this one over layers finer than the cells, and in open space."""

    def effective_flux(self, flux: Any) -> Any:
        """Return the imposed flux that stands for this one over detail that the conductivity shares."""

    def inside(self, datum: Any) -> Any:
        """Return a datum that ends at an open boundary."""

    def along_wall(self, conductance: Any) -> Any:
        """Return the tensor that conducts so much along a wall. Each of the two sides of an inner facet takes half."""

    def resolution(self, direction: Any) -> Any:
        """Return the cell's length along a gradient times that, over the square of the degree."""

    def outflux(self) -> Any:
        """Return the flux of the cell out through a wall."""

    def stiffness(self) -> Any:
        """Return the conductance of the cell at a wall, times the square of the degree."""

    def irradiation(self, otherwise: Any, is_gas: bool) -> Any:
        """Return the radiation that a wall receives across a void or a gas, or else the given value."""


class TermStructure(NamedTuple):
    """How a term depends on the solution, if its coefficients do not."""

    densities: tuple[Density, ...]  # that its flux and its source add to
    is_linear: bool  # and symmetric, so that the densities are the whole of it


@dataclass(frozen=True)
class Term:
    """A subclass has its coefficients as fields, and any of the methods `flux`, `source` and `stored`.

    One that carries u along also gives its `velocity`, by which coarse cells are stabilised.

    >>> @dataclass(frozen=True)
    ... class Perfusion(Term):
    ...     rate: Coefficient
    ...     blood: Coefficient
    ...     name = "perfusion"
    ...     def source(self, at): return at(self.rate) * (at(self.blood) - at.u)
    >>> Perfusion(Coefficient(None), Coefficient(None)).structure
    TermStructure(densities=('mass', 'load'), is_linear=True)
    """

    name: ClassVar[str]  # in the balance of flows, or as the kind of a boundary's condition
    acts_on_jump: ClassVar[bool] = False  # its u is the jump across an interface, and its coefficients' the mean
    boundary: str | None = field(default=None, kw_only=True)
    # A skin is part of the body that lies on some sides. It is no condition there, and adds to no inflow.
    is_skin: bool = field(default=False, kw_only=True)

    def __post_init__(self) -> None:
        if self.boundary is not None and not self.is_skin and (self.gives("flux") or self.gives("stored")):
            raise TypeError(f"The term '{self.name}' lies on a boundary, where it can have only a source.")

    @classmethod
    def gives(cls, part: Part) -> bool:
        """Return whether the term has this method."""
        return hasattr(cls, part)

    @cached_property
    def coefficients(self) -> tuple[Coefficient, ...]:
        values = (getattr(self, member.name) for member in fields(self))
        listed = (one for value in values for one in (value if isinstance(value, tuple) else (value,)))
        return tuple(value for value in listed if isinstance(value, Coefficient))

    @cached_property
    def structure(self) -> TermStructure:
        """Read the structure off the term itself, by evaluating it for two made-up states."""
        densities, is_linear, term = list[Density](), True, cast(Any, self)
        if self.gives("flux"):
            first, second = (term.flux(_Trial(u)) for u in _TRIAL_STATES)
            densities += ["diffusion"] * (slope_of(first, GRADIENT) is not None)
            densities += ["imposed"] * bool(np.any(value_of(first)))
            is_linear = getattr(first, "slopes", None) == getattr(second, "slopes", None)
        if self.gives("source"):
            first, second = (term.source(_Trial(u)) for u in _TRIAL_STATES)
            slope = slope_of(first, VALUE)
            is_straight = slope == slope_of(second, VALUE) and getattr(first, "slopes", {}).keys() <= {VALUE}
            has_load = not is_straight or not np.isclose(value_of(first), (slope or 0) * _TRIAL_STATES[0], 1e-12, 0)
            densities += [*(("mass",) if slope is not None else ()), *(("load",) if has_load else ())]
            is_linear = is_linear and is_straight and (slope or 0) <= 0
        return TermStructure(tuple(densities), bool(is_linear))

    def matrix_coefficients(self) -> Iterator[Coefficient]:
        """Yield the coefficients that the Jacobian depends on, and not the load alone."""
        for coefficient in self.coefficients:
            if "diffusion" in self.structure.densities or self.gives("stored"):
                yield coefficient
            elif "mass" in self.structure.densities:
                usual, other = (self.source(_Trial(1.0, one)) for one in (None, coefficient))  # type: ignore[attr-defined]
                yield from [coefficient] * bool(usual.slopes[VALUE] != other.slopes[VALUE])


_TRIAL_STATES = (0.37, 0.81)
_FRINGE = 4  # a thinner one makes the falling water oscillate from cell to cell
_SEEPING = 0.8  # of the flux of falling water: a face on the coarsest cells is wholly wet where so much leaves it
_LEVEL_SEEPING = 0.03  # the share of that which wets level ground
_NO_FRINGE = 1e-50  # for a field that has no water table, whose elevation has no gradient
_NITSCHE = 30  # times the stiffness of a cell, which is enough to keep a limit stable


class _Trial:
    """Made-up values at one point. Each coefficient has another, and the `changed` one has twice its usual."""

    def __init__(self, u: float, changed: Coefficient | None = None) -> None:
        self.u, self.gradient = Dual(u, {VALUE: 1.0}), Dual(0.0, {GRADIENT: 1.0})
        self._changed, self._known = changed, dict[int, float]()

    def __call__(self, coefficient: Coefficient) -> float:
        usual = self._known.setdefault(id(coefficient), (2.0 + len(self._known)) ** 0.5)
        return usual * (2 if coefficient is self._changed else 1)

    def vector(self, components: tuple[Coefficient, ...]) -> list[float]:
        return list(map(self, components))

    def effective(self, value: Any, *_: object) -> Any:
        return value

    def inside(self, datum: Any) -> Any:
        return datum / 2

    normal = (1.0, 1.0, 1.0)
    spread = __call__
    along_wall = irradiation = effective_flux = effective


@dataclass(frozen=True)
class Diffusion(Term):
    """Conduction. A tensor k in 2D may be turned anticlockwise by an angle in degrees."""

    conductivity: Coefficient
    angle: Coefficient | None = None
    name = "diffusion"

    def material(self, at: Callable[[Coefficient], Any]) -> Any:
        """Return the conductivity along the mesh's axes."""
        conductivity = at(self.conductivity)
        if self.angle is not None and np.ndim(value_of(conductivity)) == 4:
            return _turned(conductivity, at(self.angle))
        return conductivity

    def tensor(self, at: Values) -> Any:
        return at.effective(self.material(at))

    def flux(self, at: Values) -> Any:
        return conduct(-self.tensor(at), at.gradient)


@dataclass(frozen=True, kw_only=True)
class Seepage(Diffusion):
    """Conduction below a water table. Above it the pressure u - elevation is zero, and water only falls.

    The flux is -k (∇p + s ∇elevation), where the saturation s rises from 0 to 1 over a pressure that is tied to the
    cells. So finer cells close in on the sharp surface, and ground that is wholly wet or dry has no error of it.
    """

    elevation: Coefficient
    upwards: tuple[Coefficient, ...]  # its gradient
    structure = TermStructure(("diffusion", "imposed"), False)

    def fringe(self, at: Values) -> Any:
        """Return the pressure at which the ground is saturated."""
        return _FRINGE * at.resolution(as_vector(at.vector(self.upwards))) + _NO_FRINGE

    def dryness(self, at: Values) -> Any:
        """Return 1 less the saturation."""
        lacking = 1 - (at.u - at(self.elevation)) / self.fringe(at)
        return positive(lacking) ** 2 - positive(lacking - 1) ** 2

    def flux(self, at: Values) -> Any:
        tensor, upwards = self.tensor(at), as_vector(at.vector(self.upwards))
        return conduct(-tensor, at.gradient) + conduct(tensor, upwards) * self.dryness(at)

    def wetness(self, at: Values, is_on_wall: bool) -> Any:
        """Return 1 below the water table and 0 above it. A wall is wet too where water seeps out of it."""
        share = 1 - self.dryness(at)
        if is_on_wall:
            upwards = as_vector(at.vector(self.upwards))
            falling = (upwards * conduct(value_of(self.tensor(at)), upwards)).sum(axis=0) + _NO_FRINGE
            # The flux that counts as seeping falls with the cells, so that finer ones close in on the exit point.
            fineness = (self.fringe(at) / at.extent) ** 0.25 * np.sqrt((upwards**2).sum(axis=0)) + _NO_FRINGE
            # Water runs along a gentle slope, and leaves it only by the square of its sine.
            rising = positive(along(list(at.normal), upwards) / (np.sqrt((upwards**2).sum(axis=0)) + _NO_FRINGE))
            steepness = 1 - (1 - _LEVEL_SEEPING) * rising**2
            share = share + positive(at.outflux() / (_SEEPING * falling * fineness * steepness))
        return positive(share) - positive(share - 1)


@dataclass(frozen=True)
class Drainage(Term):
    """The water that the pores take up as the water table rises."""

    specific_yield: Coefficient
    seepage: Seepage
    name = "storage"

    def stored(self, at: Values) -> Any:
        return at(self.specific_yield) * (1 - self.seepage.dryness(at))


@dataclass(frozen=True)
class Sheet(Term):
    """A layer with no cells, which conducts along itself."""

    conductance: Coefficient  # its conductivity times its thickness
    name = "sheet"

    def flux(self, at: Values) -> Any:
        return conduct(-at.along_wall(at(self.conductance)), at.gradient)


def _turned(tensor: Any, degrees: np.ndarray) -> Any:
    angle = np.radians(degrees)
    turn = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    return linear_map(lambda one: np.einsum("ai...,ij...,bj...->ab...", turn, one, turn), tensor)


@dataclass(frozen=True)
class ImposedFlux(Term):
    """A flux that needs no gradient, as that of a magnet or of gravity."""

    components: tuple[Coefficient, ...]
    name = "imposed_flux"

    def flux(self, at: Values) -> Any:
        return at.inside(at.effective_flux(as_vector(at.vector(self.components))))


@dataclass(frozen=True)
class Advection(Term):
    """A loss of b · grad u, where b is the velocity times the fluid's capacity."""

    components: tuple[Coefficient, ...]
    name = "advection"

    def velocity(self, at: Values) -> list[Any]:
        return at.vector(self.components)

    def source(self, at: Values) -> Any:
        return -along(self.velocity(at), at.gradient)


@dataclass(frozen=True)
class Reaction(Term):
    """A loss in proportion to u."""

    rate: Coefficient
    name = "reaction"

    def source(self, at: Values) -> Any:
        return -at(self.rate) * at.u


@dataclass(frozen=True)
class OpenReaction(Reaction):
    """The same, except that beyond an open boundary it draws u to the value at infinity, and not to 0."""

    ambient: Coefficient

    def source(self, at: Values) -> Any:
        ambient = at(self.ambient)
        return at(self.rate) * (ambient - at.inside(ambient) - at.u)


@dataclass(frozen=True)
class Storage(Term):
    """The heat, or the water, that the body holds."""

    capacity: Coefficient
    name = "storage"

    def stored(self, at: Values) -> Any:
        return at.integral(self.capacity)


@dataclass(frozen=True)
class Source(Term):
    """A given source for each unit of volume, or in total."""

    strength: Coefficient
    is_total: bool = False
    name = "source"

    def source(self, at: Values) -> Any:
        return at.inside(at.spread(self.strength) if self.is_total else at(self.strength))


@dataclass(frozen=True)
class Influx(Source):
    """The same on a boundary, which is the Neumann condition."""

    name = "influx"


@dataclass(frozen=True)
class Exchange(Term):
    """An influx of h (ambient - u), the Robin condition. `film` is h, or its reciprocal."""

    film: Coefficient
    ambient: Coefficient
    is_resistance: bool = False
    name = "exchange"

    def source(self, at: Values) -> Any:
        return (1 / at(self.film) if self.is_resistance else at(self.film)) * (at(self.ambient) - at.u)


@dataclass(frozen=True)
class OpenEnd(Source):
    """The far side of open space, where no value is given."""

    name = "open"


@dataclass(frozen=True)
class Limit(Term):
    """A wall that takes out what keeps u from passing a limit, by Nitsche's method. Its other terms act as ever."""

    limit: Coefficient
    sign: int  # 1 for an upper limit, -1 for a lower one, and 0 for a value
    others: tuple[Any, ...] = ()
    seepage: Seepage | None = None  # under a water table, the limit is that of the saturated ground
    structure = TermStructure(("mass", "load"), False)

    @property
    def name(self) -> str:  # type: ignore[override]
        return ("value", "at_most", "at_least")[self.sign]

    def source(self, at: Values) -> Any:
        excess = at.u - at(self.limit) - (self.seepage.fringe(at) if self.seepage else 0)
        taken = sum((term.source(at) for term in self.others), at.outflux() + _NITSCHE * at.stiffness() * excess)
        return -self.sign * positive(self.sign * taken) if self.sign else -taken


@dataclass(frozen=True)
class Radiation(Term):
    """An influx of ε (G - σ u⁴) in absolute temperatures, where G comes from the ambient and from other faces."""

    emissivity: Coefficient
    stefan_boltzmann: Coefficient
    ambient: Coefficient | None
    surface: Coefficient
    sees_others: bool = False
    name = "radiation"

    def black_body(self, at: Values) -> Any:
        return at(self.stefan_boltzmann) * at(self.surface) ** 4

    def surroundings(self, at: Values) -> Any:
        return (
            value_of(self.black_body(at)) if self.ambient is None else at(self.stefan_boltzmann) * at(self.ambient) ** 4
        )

    def source(self, at: Values) -> Any:
        received = at.irradiation(self.surroundings(at), self.is_skin) if self.sees_others else self.surroundings(at)
        return at(self.emissivity) * (received - self.black_body(at))


@dataclass(frozen=True)
class Contact(Term):
    """The flux across an interface is the jump in u times a conductance, or over a resistance."""

    film: Coefficient
    is_resistance: bool = False
    name = "contact"
    acts_on_jump = True

    def source(self, at: Values) -> Any:
        return -(1 / at(self.film) if self.is_resistance else at(self.film)) * at.u


@dataclass(frozen=True)
class GapRadiation(Term):
    """The flux across a thin gap is ε σ (a⁴ - b⁴), which is written in the mean of its faces and the jump."""

    emissivity: Coefficient
    stefan_boltzmann: Coefficient
    mean: Coefficient
    name = "contact"
    acts_on_jump = True

    def source(self, at: Values) -> Any:
        return (
            -at(self.emissivity) * at(self.stefan_boltzmann) * at(self.mean) * (4 * at(self.mean) ** 2 + at.u**2) * at.u
        )


@dataclass(frozen=True)
class SurfaceSource(Term):
    """A source on an interface, each of whose faces takes half."""

    strength: Coefficient
    name = "source"

    def source(self, at: Values) -> Any:
        return at.inside(at(self.strength) / 2)


@dataclass(frozen=True)
class ContactLoss(SurfaceSource):
    """The heat of a current through a contact. Its `strength` is for each unit of the square of the current across."""

    current: tuple[Coefficient, ...]

    def source(self, at: Values) -> Any:
        across = sum(part * normal for part, normal in zip(at.vector(self.current), at.normal, strict=False))
        return super().source(at) * across**2


@dataclass(frozen=True)
class PointSource:
    """A source with no density, which adds its rate to the load of the vertex that the mesh is given there."""

    point: tuple[float, ...]
    rate: Expression
    key: str = field(default="source", compare=False)
    field: int = 0
