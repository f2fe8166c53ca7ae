"""The quantities that a singular corner or a point source makes infinite, which is known before any refinement."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy import ndarray

from pfem.base import tuning
from pfem.base.expressions import Expression
from pfem.base.parallel.cached import cached_property
from pfem.estimate.corners import ON_A_CORNER, gradient_corners
from pfem.estimate.wall_conflicts import wall_conflicts
from pfem.fem.jumps import find_jumps
from pfem.fem.observables import Observed
from pfem.fem.quantities import Extreme, Integral, PointValue, QuantityOfInterest
from pfem.fem.system import System
from pfem.mesh.geometry import CellPoints, positions
from pfem.mesh.smooth.motion import motions_of


@dataclass(frozen=True)
class _Singularity:
    ends: tuple[int, int]
    exponent: float  # u goes as r to this power
    codimension: int  # 2 for a corner or an edge, and 3 for a point in 3D
    sign: float = 0.0  # of u, where that is infinite too
    directions: ndarray | None = None  # projects onto those in which the gradient is infinite, if it goes as log r


class Divergences:
    def __init__(self, system: System, values: ndarray) -> None:
        self._problem, self._space, self._values = system.problem, system.space, values
        self._mesh, self._jumps = system.problem.mesh, find_jumps(system.problem)

    @cached_property
    def _sources(self) -> list[_Singularity]:
        problem, mesh, found = self._problem, self._mesh, []
        walls = mesh.side_vertices(problem.equipotential_sides)
        for vertex, rate in zip(problem.source_vertices.tolist(), problem.source_rates, strict=True):
            dim = mesh.dim + (problem.axisymmetric and mesh.points[vertex, 0] <= mesh.precision * mesh.extent)
            if dim > 1 and rate and vertex not in walls:
                found.append(_Singularity((vertex, vertex), 2 - dim, dim, np.sign(rate)))
        return found

    @cached_property
    def _corners(self) -> list[_Singularity]:
        if self._mesh.dim == 1:
            return []
        # The kinks between the facets of a smooth wall are no corners.
        onto = motions_of(self._mesh).onto
        problem = self._problem if onto is None else self._problem.on(onto.moved(1))
        found = gradient_corners(problem)
        powers = [_Singularity(tuple(found.ends[row]), found.exponents[row], 2) for row in np.argsort(found.exponents)]
        conflicts = wall_conflicts(
            problem, self._space.on(problem.mesh), self._values, found.critical_ends, found.critical_sides
        )
        return powers + [_Singularity(tuple(ends), 1, 2, directions=along) for ends, along in conflicts]

    def cause(self, quantity: QuantityOfInterest) -> str | None:
        """Say why the exact value is infinite, if it is."""
        if not isinstance(quantity, PointValue | Extreme | Integral):
            return quantity.divergence(self._problem, self._jumps)
        places = self._sources + (self._corners if quantity.of else [])
        reached = self._vertices_of(quantity) if places else np.empty(0)
        for place in [place for place in places if reached[list(place.ends)].all()][: tuning.DIVERGENCE_MOST_CORNERS]:
            if any(self._grows(quantity, place, observed) for observed in self._around(quantity, place)):
                return self._sentence(place, quantity.of is None)
        return None

    def _vertices_of(self, quantity: PointValue | Extreme | Integral) -> ndarray:
        mesh, reached = self._mesh, np.zeros(len(self._mesh.points), dtype=bool)
        if isinstance(quantity, PointValue):
            site = quantity.site(self._space)
            # An edge may end at the point and lie in another cell.
            reached[mesh.cells[np.isin(mesh.cells, mesh.cells[site.cells]).any(axis=1)]] = True
        else:
            members = quantity.group.members(mesh)
            reached[mesh.cells[members] if quantity.group.role == "region" else mesh.side_vertices(members)] = True
        return reached

    def _around(self, quantity: PointValue | Extreme | Integral, place: _Singularity) -> Iterator[Observed]:
        """Yield the quantity's expression, near the singularity in each cell or side that it is taken over."""
        mesh, kind, of = self._mesh, self._mesh.kind, quantity.of or Expression("u")
        cells = np.flatnonzero((mesh.cells == place.ends[0]).any(axis=1) & (mesh.cells == place.ends[1]).any(axis=1))
        gradients = self._space.gradients(self._values, CellPoints(mesh, cells, kind.nodes(1)))
        if (
            not place.sign
            and place.exponent
            and np.ptp(gradients, axis=(1, 2)).max() <= tuning.REGULAR_GRADIENT_SPREAD * np.abs(gradients).max()
        ):
            return
        parts: list[tuple[int, int | None]] = [(int(cell), None) for cell in cells]
        if isinstance(quantity, PointValue):
            site, (start, end) = quantity.site(self._space), mesh.points[list(place.ends)]
            gap, along = positions(mesh, site.cells, site.local)[0] - start, end - start
            if (
                np.linalg.norm(gap - along * np.clip(gap @ along / (along @ along or 1), 0, 1))
                > ON_A_CORNER * mesh.extent
            ):
                return
        elif quantity.group.role == "region":
            parts = [(int(cell), None) for cell in np.intersect1d(cells, quantity.group.members(mesh))]
        else:
            sides = quantity.group.members(mesh)
            sides = sides[np.isin(mesh.side_vertices(sides), place.ends).sum(axis=1) == len(set(place.ends))]
            parts = list(zip(*mesh.split_sides(sides), strict=True))
        for cell, facet in parts:
            corner = kind.vertices[np.isin(mesh.cells[cell], place.ends)].mean(axis=0)
            others = kind.vertices if facet is None else kind.vertices[list(kind.facets[facet])]
            points = CellPoints(mesh, np.array([cell]), corner + 1e-9 * (others - corner))
            yield Observed(of, self._problem, self._space, self._values, points, facet)

    def _grows(self, quantity: QuantityOfInterest, place: _Singularity, observed: Observed) -> bool:
        """Return whether it is infinite. An integral is if its integrand goes as 1/r to the codimension."""
        for with_u, exponent in [(0.0, 1 - place.exponent)] + [(place.sign, -place.exponent)] * bool(place.sign):
            powers, signs = observed.growth(with_u, place.directions)
            if isinstance(quantity, Integral):
                across = place.codimension - (observed.facet is not None)
                is_infinite = powers * exponent > across - tuning.DIVERGENCE_MARGIN
            else:
                is_infinite = (powers > tuning.DIVERGENCE_MARGIN) & (signs == getattr(quantity, "sign", signs))
            if is_infinite.any():
                return True
        return False

    def _sentence(self, place: _Singularity, is_of_u: bool) -> str:
        where = self._mesh.place(self._mesh.points[list(place.ends)].mean(axis=0))
        if place.sign:
            law = ("log r" if place.codimension == 2 else "1/r") if is_of_u else f"r^{place.exponent - 1:g}"
            return (
                f"{'u' if is_of_u else 'the gradient'} is infinite at the point source at {where}, where it goes as "
                f"{law}. Ask for it away from the source, or give the source its true size"
            )
        if place.directions is not None:
            return (
                f"the gradient is infinite at {where}, where the condition on the wall changes abruptly. It goes as "
                "log r there. Ask for an average over a patch, or a place away from it"
            )
        return (
            f"the gradient is infinite at the corner at {where}, where it goes as r^{place.exponent - 1:.2g}. Ask for "
            "an average over a patch, or a place away from the corner, or give the corner its true radius"
        )
