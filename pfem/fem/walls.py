"""The sides on which the terms and the constraints of a problem hold."""

from dataclasses import dataclass

import numpy as np
from numpy import ndarray

from pfem.base.parallel.cached import cached_property
from pfem.fem.coefficients import Coefficient
from pfem.fem.constraints import Constraint, FixedValue, Floating, Tie
from pfem.fem.selections import off_axis
from pfem.fem.terms import Term
from pfem.mesh.links import Link
from pfem.mesh.mesh import Mesh


@dataclass(frozen=True, eq=False)
class Wall:
    """A boundary with what holds on it: a constraint, some terms, or both."""

    name: str
    sides: ndarray
    terms: tuple[Term, ...]
    constraint: Constraint | None

    @property
    def kind(self) -> str:
        return (self.constraint or self.terms[-1]).name

    @property
    def has_jump(self) -> bool:
        return any(term.acts_on_jump for term in self.terms)

    @property
    def coefficients(self) -> tuple[Coefficient, ...]:
        holders: tuple[Term | Constraint, ...] = (self.constraint, *self.terms) if self.constraint else self.terms
        return tuple(coefficient for holder in holders for coefficient in holder.coefficients)


@dataclass(frozen=True, eq=False)
class BoundaryConditions:
    """Terms and constraints on a mesh, sorted by the boundaries that they name."""

    mesh: Mesh
    terms: tuple[Term, ...]
    constraints: tuple[Constraint, ...] = ()

    def link(self, name: str) -> Link:
        return next(link for link in self.mesh.links if link.name == name)

    @cached_property
    def tied_links(self) -> list[Link]:
        """The links across which u is continuous, but for an offset."""
        return [self.link(tie.boundary) for tie in self.constraints if isinstance(tie, Tie)]

    @cached_property
    def walls(self) -> list[Wall]:
        """The boundaries that have a condition and an area, in the order of the mesh's groups."""
        constraints, found = {constraint.boundary: constraint for constraint in self.constraints}, []
        constraints |= {tie.other: tie for tie in self.constraints if isinstance(tie, Tie) and tie.other}
        for name, sides in self.mesh.boundaries.items():
            terms = tuple(term for term in self.terms if term.boundary == name and not term.is_skin)
            if (terms or name in constraints) and len(sides := off_axis(self.mesh, sides)):
                found.append(Wall(name, sides, terms, constraints.get(name)))
        return found

    def sides_of(self, name: str | None) -> ndarray:
        """Return the sides of a boundary, or the main field's of a mark, that have an area."""
        mesh = self.mesh
        sides = mesh.boundaries.get(str(name))
        sides = mesh.sides_of(0, mesh.marks.get(str(name), mesh.outer[:0])) if sides is None else sides
        return off_axis(mesh, sides)

    @cached_property
    def skins(self) -> list[Wall]:
        """The sides that carry sheets, or that bound a radiating gas."""
        names = dict.fromkeys(str(term.boundary) for term in self.terms if term.is_skin)
        groups = (
            (name, tuple(term for term in self.terms if term.is_skin and term.boundary == name)) for name in names
        )
        return [Wall(name, sides, terms, None) for name, terms in groups if len(sides := self.sides_of(name))]

    @cached_property
    def sheet_sides(self) -> ndarray:
        return np.unique(_sides_of([skin for skin in self.skins if any(term.gives("flux") for term in skin.terms)]))

    @property
    def is_periodic(self) -> bool:
        return any(isinstance(one, Tie) and one.other for one in self.constraints)

    @cached_property
    def fixed_sides(self) -> ndarray:
        return _sides_of([wall for wall in self.walls if isinstance(wall.constraint, FixedValue)])

    @cached_property
    def equipotential_sides(self) -> ndarray:
        """The sides that are fixed or floating, both of which dictate the shape of u along them."""
        return _sides_of([wall for wall in self.walls if isinstance(wall.constraint, FixedValue | Floating)])

    @cached_property
    def tied_sides(self) -> ndarray:
        return _sides_of([wall for wall in self.walls if isinstance(wall.constraint, Tie)])

    @cached_property
    def wall_sides(self) -> ndarray:
        """All sides that have a condition."""
        return _sides_of(self.walls)

    @cached_property
    def insulated(self) -> ndarray:
        """The outer sides that no condition claims, those on the axis included."""
        return np.setdiff1d(self.mesh.outer, self.wall_sides, assume_unique=True)


def _sides_of(walls: list[Wall]) -> ndarray:
    return np.sort(np.concatenate([np.empty(0, dtype=int), *(wall.sides for wall in walls)]))
