"""The quantities that a singular corner or a point source makes infinite, which is known before any refinement."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy import ndarray

from pfem.base import tuning
from pfem.base.expressions import Expression
from pfem.base.expressions.syntax import SOLUTION, expressions_in
from pfem.base.expressions.variables import seen_from, variables_in
from pfem.base.parallel.cached import cached_property
from pfem.errors import InputError
from pfem.estimate.corners import ON_A_CORNER, gradient_corners
from pfem.estimate.wall_conflicts import wall_conflicts
from pfem.fem.jumps import find_jumps
from pfem.fem.observables import Observed
from pfem.fem.quantities import Extreme, Integral, PointValue, QuantityOfInterest
from pfem.fem.selections import Group
from pfem.fem.system import System
from pfem.fem.terms import Source
from pfem.mesh.geometry import CellPoints, positions
from pfem.mesh.smooth.motion import Motion, motions_of


@dataclass(frozen=True)
class _Singularity:
    ends: tuple[int, int]
    exponent: float  # u goes as r to this power
    codimension: int  # 2 for a corner or an edge, and 3 for a point in 3D
    sign: float = 0.0  # of u, where that is infinite too
    directions: ndarray | None = None  # projects onto those in which the gradient is infinite, if it goes as log r


_Observable = PointValue | Extreme | Integral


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
    def _onto(self) -> Motion | None:
        return motions_of(self._mesh).onto

    @cached_property
    def _corners(self) -> list[_Singularity]:
        if self._mesh.dim == 1:
            return []
        # The kinks between the facets of a smooth wall are no corners.
        problem = self._problem if self._onto is None else self._problem.on(self._onto.moved(1))
        found = gradient_corners(problem)
        powers = [_Singularity(tuple(found.ends[row]), found.exponents[row], 2) for row in np.argsort(found.exponents)]
        conflicts = wall_conflicts(
            problem, self._space.on(problem.mesh), self._values, found.critical_ends, found.critical_sides
        )
        return powers + [_Singularity(tuple(ends), 1, 2, directions=along) for ends, along in conflicts]

    def cause(self, quantity: QuantityOfInterest) -> str | None:
        """Say why the exact value is infinite, if it is."""
        if not isinstance(quantity, _Observable):
            return quantity.divergence(self._problem, self._jumps)
        mesh, of = self._mesh, quantity.of or Expression(SOLUTION)
        if isinstance(quantity, PointValue):
            # An edge may end at the point and lie in another cell.
            cells = np.flatnonzero(np.isin(mesh.cells, mesh.cells[quantity.site(self._space).cells]).any(axis=1))
        elif quantity.group.role == "boundary":
            return self._cause_in(quantity, of, *mesh.split_sides(quantity.group.members(mesh)))
        else:
            cells = quantity.group.members(mesh)
        return self._cause_in(quantity, of, cells)

    def check_sources(self) -> None:
        """Refuse a source that has no finite total, as the loss of a current that enters at a point."""
        problem = self._problem
        for term in (term for term in problem.nonlinear_terms if isinstance(term, Source) and not term.boundary):
            values = problem.values_of(term.strength)
            for number in values.used:
                for of in expressions_in(values.formulas[number]):
                    used = variables_in(of.names, problem.scope.parameters).values()
                    total, cells = Integral(of.key, Group("region"), of=of), np.flatnonzero(values.choices == number)
                    if any(kind != SOLUTION for _, kind in used) and (cause := self._cause_in(total, of, cells)):
                        raise InputError(
                            f"{of.key}: {of.quoted} has no finite total, since {cause.partition('. ')[0]}. Give the "
                            "source its true size, or leave a gap between walls that have different values."
                        )

    def _cause_in(
        self, quantity: _Observable, of: Expression, cells: ndarray, facets: ndarray | None = None
    ) -> str | None:
        """Judge an expression on some cells or their facets, at the singularities of each field that it uses."""
        mesh, parameters = self._mesh, self._problem.scope.parameters
        places = self._sources + (self._corners if quantity.of else [])
        if not places or not len(cells):
            return None
        own = mesh.fields[mesh.cell_fields[cells[0]]]
        for field in sorted({field or own for field, _ in variables_in(of.names, parameters).values()}):
            twins = cells if field == own else mesh.twin_cells[mesh.fields.index(field)][cells]
            there, reached = seen_from(of, own, field, parameters), np.zeros(len(mesh.points), dtype=bool)
            vertices = mesh.cells[twins]
            reached[
                vertices if facets is None else np.take_along_axis(vertices, np.array(mesh.kind.facets)[facets], 1)
            ] = True
            for place in [one for one in places if reached[list(one.ends)].all()][: tuning.DIVERGENCE_MOST_CORNERS]:
                if any(
                    self._grows(quantity, place, one) for one in self._around(quantity, there, place, twins, facets)
                ):
                    return self._sentence(place, quantity.of is None)
        return None

    def _around(
        self, quantity: _Observable, of: Expression, place: _Singularity, within: ndarray, facets: ndarray | None
    ) -> Iterator[Observed]:
        """Yield the expression near the singularity, in each of the cells or facets that it is taken over."""
        mesh, kind = self._mesh, self._mesh.kind
        cells = np.flatnonzero((mesh.cells == place.ends[0]).any(axis=1) & (mesh.cells == place.ends[1]).any(axis=1))
        gradients = self._space.gradients(self._values, CellPoints(mesh, cells, kind.nodes(1)))
        if (
            not place.sign
            and place.exponent
            and np.ptp(gradients, axis=(1, 2)).max() <= tuning.REGULAR_GRADIENT_SPREAD * np.abs(gradients).max()
        ):
            return
        if isinstance(quantity, PointValue):
            site, (start, end) = quantity.site(self._space), mesh.points[list(place.ends)]
            gap, along = positions(mesh, site.cells, site.local)[0] - start, end - start
            if (
                np.linalg.norm(gap - along * np.clip(gap @ along / (along @ along or 1), 0, 1))
                > ON_A_CORNER * mesh.extent
            ):
                return
        for row in np.flatnonzero(np.isin(within, cells)):
            cell, facet = within[row], None if facets is None else int(facets[row])
            if facet is not None and not {*place.ends} <= {*mesh.cells[cell, list(kind.facets[facet])].tolist()}:
                continue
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
                is_curved = self._onto is not None or self._mesh.order > 1
                margin = tuning.DIVERGENCE_MARGIN if is_curved else tuning.STRAIGHT_DIVERGENCE_MARGIN
                is_infinite = powers * exponent > across - margin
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
