"""The flux of a solution, and the balance of all that enters the body."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

import numpy as np
from numpy import ndarray

from pfem.base.parallel import thread_map
from pfem.fem.assembly import matrix_chunks
from pfem.fem.integrate import load_vector
from pfem.fem.jumps import find_jumps
from pfem.fem.problem import Problem
from pfem.fem.space import Space
from pfem.fem.system import Discretisation
from pfem.fem.terms import Source, Storage, Term
from pfem.mesh.geometry import CellPoints, chunks
from pfem.mesh.topology import is_among


@dataclass(frozen=True)
class Flows:
    """The inflows of a solution, which add up to zero once the solver has converged."""

    boundaries: Mapping[str, float]  # every boundary that has one, by the mesh's name
    surface: float  # through all boundaries together
    terms: Mapping[str, float]  # what each kind of cell term adds, such as the source and the reaction
    infinite: Mapping[str, str]  # boundary to cause, where the true flow is infinite
    further: Mapping[str, "Flows"] = field(default_factory=dict)  # those of the other fields

    @property
    def imbalance(self) -> float:
        return self.surface + sum(self.terms.values())

    def packed(self) -> ndarray:
        """Return the flows as one vector, so that those of many runs can be averaged or fitted."""
        own = [*self.boundaries.values(), self.surface, *self.terms.values()]
        return np.concatenate([own, *(one.packed() for one in self.further.values())])

    def unpacked(self, vector: ndarray) -> "Flows":
        """Return flows like these, with the values of a vector."""
        return self._taking(iter(vector.tolist()))

    def _taking(self, values: Iterator[float]) -> "Flows":
        boundaries, surface = {name: next(values) for name in self.boundaries}, next(values)
        terms = {name: next(values) for name in self.terms}
        further = {name: one._taking(values) for name, one in self.further.items()}
        return Flows(boundaries, surface, terms, self.infinite, further)


def has_flow(problem: Problem, sides: ndarray) -> ndarray:
    """Return, for each side, whether a flow into the body passes there: it is outer, or holds a value."""
    return is_among(sides, problem.mesh.exterior) | is_among(sides, problem.equipotential_sides)


def flows_of(system: Discretisation, values: ndarray) -> Flows:
    """Return the flows from the residual, which balances and is more accurate than the gradient."""
    problem, mesh, jumps = system.problem, system.problem.mesh, find_jumps(system.problem)
    residual = system.apply(values) - system.load
    adding = [term for term in problem.terms if term.boundary is None and term.gives("source")]
    added = [
        (term.name, _added_by(term, system, values) if term in problem.cell_terms else 0 * values) for term in adding
    ]
    added += [] if system.storing is None else [(Storage.name, -system.storing)]
    totals = [(name, system.space.by_field(at_nodes, np.sum)) for name, at_nodes in added]

    def through(sides: ndarray) -> float:
        lift, weights, constant = system.boundary.flow_terms(sides)
        return float(lift @ residual + (weights @ values + constant))

    def of_field(number: int) -> Flows:
        groups = {name: sides for name, sides in mesh.boundaries_of(number).items() if has_flow(problem, sides).all()}
        terms = {name: sum(float(one[number]) for other, one in totals if other == name) for name, _ in totals}
        walls = mesh.sides_of(number, problem.wall_sides)
        rates = problem.source_rates[[source.field == number for source in problem.sources]]
        if len(inner := walls[~has_flow(problem, walls)]) or len(rates):
            terms[Source.name] = terms.get(Source.name, 0.0) + through(inner) + float(rates.sum())
        return Flows(
            {name: through(sides) for name, sides in groups.items()},
            through(np.setdiff1d(walls, inner, assume_unique=True)),
            terms,
            {name: cause for name, sides in groups.items() if (cause := jumps.cause(sides))},
        )

    main, *further = map(of_field, range(len(mesh.fields)))
    return replace(main, further=dict(zip(mesh.fields[1:], further, strict=True)))


def _added_by(term: Term, system: Discretisation, values: ndarray) -> ndarray:
    """Return what each node adds to ∫ load - mass u."""
    problem, space = system.problem, system.space
    gains = system.cell_loads.get(term, np.zeros(space.size))
    if "mass" not in problem.densities_of(term):
        return gains
    quadratures = matrix_chunks(problem, space, space.dofs_per_cell)
    return gains - values * load_vector(space, quadratures, lambda chunk: problem.integrand(chunk.points, (term,)).mass)


def cell_flux(problem: Problem, space: Space, values: ndarray) -> ndarray:
    """Return the flux at the cell centres, as (cells, dim) in the mesh's axes."""
    mesh, flux = problem.mesh, np.empty((problem.mesh.n_cells, problem.mesh.dim))

    def fill(cells: ndarray) -> None:
        points = CellPoints(mesh, cells, mesh.kind.centre[None])
        flux[cells] = problem.integrand(points).flux_for(space.gradients(values, points))[:, 0].T

    thread_map(fill, chunks(mesh, space.dofs_per_cell + 4))
    return flux
