"""The flux of a solution, and the balance of all that enters the body."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
from numpy import ndarray

from pfem.base.parallel import thread_map
from pfem.fem.assembly import matrix_chunks
from pfem.fem.dual import conduct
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

    @property
    def imbalance(self) -> float:
        return self.surface + sum(self.terms.values())

    def packed(self) -> ndarray:
        """Return the flows as one vector, so that those of many runs can be averaged or fitted."""
        return np.array([*self.boundaries.values(), self.surface, *self.terms.values()])

    def unpacked(self, vector: ndarray) -> "Flows":
        """Return flows like these, with the values of a vector."""
        values = iter(vector.tolist())
        boundaries, surface = {name: next(values) for name in self.boundaries}, next(values)
        return replace(self, boundaries=boundaries, surface=surface, terms={name: next(values) for name in self.terms})


def has_flow(problem: Problem, sides: ndarray) -> ndarray:
    """Return, for each side, whether a flow into the body passes there: it is outer, or holds a value."""
    return is_among(sides, problem.mesh.exterior) | is_among(sides, problem.equipotential_sides)


def flows_of(system: Discretisation, values: ndarray) -> Flows:
    """Return the flows from the residual, which balances and is more accurate than the gradient."""
    problem, jumps = system.problem, find_jumps(system.problem)
    residual = system.apply(values) - system.load

    def through(sides: ndarray) -> float:
        lift, weights, constant = system.boundary.flow_terms(sides)
        return float(lift @ residual + (weights @ values + constant))

    groups = {name: sides for name, sides in problem.mesh.boundaries.items() if has_flow(problem, sides).all()}
    adding = [term for term in problem.terms if term.boundary is None and hasattr(term, "source")]
    terms = dict.fromkeys((term.name for term in adding), 0.0)
    for term in adding:
        terms[term.name] += _added_by(term, system, values) if term in problem.cell_terms else 0
    if system.storing is not None:
        terms[Storage.name] = -float(system.storing.sum())
    inner = problem.wall_sides[~has_flow(problem, problem.wall_sides)]
    if len(inner) or problem.sources:
        terms[Source.name] = terms.get(Source.name, 0.0) + through(inner) + float(problem.source_rates.sum())
    return Flows(
        {name: through(sides) for name, sides in groups.items()},
        through(np.setdiff1d(problem.wall_sides, inner, assume_unique=True)),
        terms,
        {name: cause for name, sides in groups.items() if (cause := jumps.cause(sides))},
    )


def _added_by(term: Term, system: Discretisation, values: ndarray) -> float:
    """Return ∫ load - mass u."""
    problem, space = system.problem, system.space
    total = float(system.cell_loads[term].sum()) if "load" in problem.densities_of(term) else 0.0
    if "mass" not in problem.densities_of(term):
        return total
    quadratures = matrix_chunks(problem, space, space.dofs_per_cell)
    return total - float(
        load_vector(space, quadratures, lambda chunk: problem.integrand(chunk.points, (term,)).mass) @ values
    )


def cell_flux(problem: Problem, space: Space, values: ndarray) -> ndarray:
    """Return -k grad u at the cell centres, as (cells, dim) in the mesh's axes."""
    mesh, flux = problem.mesh, np.empty((problem.mesh.n_cells, problem.mesh.dim))

    def fill(cells: ndarray) -> None:
        points = CellPoints(mesh, cells, mesh.kind.centre[None])
        flux[cells] = -conduct(problem.integrand(points).diffusion, space.gradients(values, points))[:, 0].T

    thread_map(fill, chunks(mesh, space.dofs_per_cell + 4))
    return flux
