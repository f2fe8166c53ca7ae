"""What grey, diffuse walls receive from each other. It is constant over each side."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray
from scipy.linalg import lu_factor, lu_solve

from pfem.fem.dual import VALUE, slope_of
from pfem.fem.point_state import PointState, PointValues, SolutionState
from pfem.fem.point_values import PointData
from pfem.fem.selections import Group, off_axis
from pfem.fem.space import Space
from pfem.fem.terms import Radiation
from pfem.mesh.geometry import side_points
from pfem.mesh.view_factors import ViewFactors, view_factors
from pfem.pls.corrections import solve_unsymmetric

_ORDER = 6  # of the rule for the means over a side
_MOST_DENSE = 500  # sides, up to which the reflections are solved by a factor
_RTOL = 1e-13


class _Rule(NamedTuple):
    term: Radiation
    rows: ndarray  # among the enclosure's sides
    data: PointData
    shares: ndarray  # (q, sides), of each side's area


class Irradiation(NamedTuple):
    """The means over each side."""

    received: ndarray
    emissivity: ndarray
    radiosity: ndarray  # all that leaves it
    ambient: ndarray  # what comes from elsewhere


class Enclosure:
    """Some radiating sides that may see each other."""

    def __init__(self, problem: Any, terms: Sequence[Radiation], factors: ViewFactors, enthalpies: Any) -> None:
        self.factors, self._rules, self.is_gas = factors, list[_Rule](), terms[0].is_skin
        for term in terms:
            sides = np.intersect1d(problem.sides_of(term.boundary), factors.sides)
            for places, facet, points, weights in side_points(problem.mesh, sides, _ORDER):
                sizes = weights * np.linalg.norm(points.area_vectors(facet), axis=0) * problem.revolution(points)
                rows, data = np.searchsorted(factors.sides, sides[places]), PointData(problem, [points], enthalpies)
                self._rules.append(_Rule(term, rows, data, sizes / sizes.sum(axis=0)))
        self._factor: tuple[ndarray, Any] | None = None

    def at(self, solution: SolutionState, time: float) -> Irradiation:
        emissivity, emitted, ambient = means = np.zeros((3, len(self.factors.sides)))
        for term, rows, data, shares in self._rules:
            data.faults.clear()
            at = PointValues(PointState(data, solution, time))
            parts = at(term.emissivity), at(term.emissivity) * term.black_body(at), term.surroundings(at)
            means[:, rows] = [(shares * part).sum(axis=0) for part in parts]
        received = self._reflected(emissivity, self.factors.exchange @ emitted + self.factors.escape * ambient)
        return Irradiation(received, emissivity, emitted + (1 - emissivity) * received, ambient)

    def received_by(self, sides: ndarray, now: Irradiation) -> ndarray:
        """Return what these sides receive as (1, sides), with nan for any that is not part of it."""
        rows = np.searchsorted(self.factors.sides, sides).clip(max=len(now.received) - 1)
        return np.where(self.factors.sides[rows] == sides, now.received[rows], np.nan)[None]

    def _reflected(self, emissivity: ndarray, direct: ndarray) -> ndarray:
        """Return what the sides receive for each unit of area, from the power that reaches them directly."""
        exchange, areas = self.factors.exchange, self.factors.areas
        if len(areas) > _MOST_DENSE:
            found = solve_unsymmetric(
                lambda x: x - exchange @ ((1 - emissivity) * x) / areas,
                np.asarray,
                direct / areas,
                np.sqrt(areas),
                _RTOL,
            )
            return found.checked()
        if (factor := self._factor) is None or not np.array_equal(factor[0], emissivity):
            factor = self._factor = (
                emissivity,
                lu_factor(np.eye(len(areas)) - exchange.toarray() * (1 - emissivity) / areas[:, None]),
            )
        return np.asarray(lu_solve(factor[1], direct / areas))

    def response(self, emissivity: ndarray, emitted: ndarray) -> ndarray:
        return self._reflected(emissivity, self.factors.exchange @ emitted)

    def slopes(self, solution: SolutionState, space: Space, now: Irradiation) -> "IrradiationSlopes":
        absorbing, emitting = np.zeros((2, len(self.factors.sides), space.dofs_per_cell))
        for term, rows, data, shares in self._rules:
            at, shapes = (
                PointValues(PointState(data, solution), True),
                space.mesh.kind.shape(space.degree, data.chunks[0].local),
            )
            loss = at(term.emissivity) * (term.black_body(at) - now.received[rows])
            absorbing[rows] = (shares * PointValues(PointState(data, solution))(term.emissivity)).T @ shapes
            emitting[rows] = (shares * slope_of(loss, VALUE)).T @ shapes
        return IrradiationSlopes(self, now, absorbing, emitting)


def enclosures_of(problem: Any, enthalpies: Any) -> list[Enclosure]:
    """Return the faces of a problem that see each other across voids, and those that do across gases."""
    mesh, found = problem.mesh, []
    seeing = [term for term in problem.terms if isinstance(term, Radiation) and term.sees_others]
    for is_gas in (False, True):
        terms = [term for term in seeing if term.is_skin == is_gas]
        sides = np.unique(np.concatenate([np.empty(0, dtype=int), *(problem.sides_of(one.boundary) for one in terms)]))
        if len(sides := sides[~mesh.in_shell[mesh.split_sides(sides).cells]]):
            blocking = sides if is_gas else off_axis(mesh, Group("boundary").members(mesh))
            factors = view_factors(mesh, sides, blocking, problem.symmetric_sides, problem.axisymmetric, 1 - 2 * is_gas)
            found.append(Enclosure(problem, terms, factors, enthalpies))
    return found


@dataclass(frozen=True, eq=False)
class IrradiationSlopes:
    """The part of the Jacobian by which each side heats the others. Arrays (sides, nodes) are means over the sides."""

    enclosure: Enclosure
    now: Irradiation
    absorbing: ndarray  # of the emissivity times each shape function
    emitting: ndarray  # of the slope of the loss times each

    def product(self, nodal: ndarray, is_transposed: bool) -> ndarray:
        tests, trials = (self.emitting, self.absorbing) if is_transposed else (self.absorbing, self.emitting)
        received = self.enclosure.response(self.now.emissivity, np.vecdot(trials, nodal))
        return -tests * (self.enclosure.factors.areas * received)[:, None]

    def matrices(self) -> ndarray:
        raise TypeError("Every side acts on every other, so this is never assembled.")

    def ray_errors(self, adjoint: ndarray) -> ndarray:
        """Return a draw of what the rays of each side miss of a quantity, whose adjoint has these values there."""
        now, noise = self.now, self.enclosure.factors.noise
        absorbed = np.vecdot(self.absorbing, adjoint)
        weights = np.append(absorbed + (1 - now.emissivity) * self.enclosure.response(now.emissivity, absorbed), 0)
        rows, columns = np.repeat(np.arange(len(absorbed)), np.diff(noise.indptr)), noise.indices
        seen = np.where(columns < len(absorbed), np.append(now.radiosity, 0)[columns], now.ambient[rows])
        return np.bincount(
            rows, noise.data * (weights[rows] - weights[columns]) * (seen - now.radiosity[rows]), len(absorbed)
        )
