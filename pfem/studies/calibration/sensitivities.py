"""How readings and flows answer to a source that the model lacks, and to errors in its data. By adjoint solves."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp
from numpy import ndarray

from pfem.fem.assembly import assemble_matrix
from pfem.fem.flows import has_flow
from pfem.fem.inflows import Flow, inflow
from pfem.fem.integrate import Quadrature, load_vector, over_sides, side_order
from pfem.fem.problem import Problem
from pfem.fem.quantities import Functional, integral_weights
from pfem.fem.selections import Group
from pfem.fem.space import Space
from pfem.fem.system import System
from pfem.fem.walls import Wall
from pfem.mesh.locate import LocatedPoints
from pfem.mesh.refine import refine_uniformly
from pfem.solvers.linear import LinearSolver
from pfem.studies.calibration.sensors import neighbourhoods

WHOLE_SURFACE = Group("boundary", ("",))  # no mesh has such a group: it stands for all sides that have a condition
_FEWEST_CELLS = 300  # a mesh that holds the model's field may be too coarse for what the model misses
_MOST_QUADRATIC_CELLS = 8000  # on more cells, degree 1 is accurate enough and far cheaper
_SOLVES = 100  # about, with the one matrix
_RTOL = 1e-6
_MOST_PATCHES = 1500  # their covariance is a dense matrix
_MOST_MATERIALS = 30  # each costs an assembly; with more of them, all share one factor


@dataclass(frozen=True, eq=False)
class Sensitivities:
    """The rows of each matrix are the field's values, then the flows."""

    centres: ndarray  # (patches, dim), of small patches that fill the body
    to_source: ndarray  # (outputs, patches): the change for a unit source in each patch
    to_data: ndarray  # (outputs, data): the change per relative change in each material, source and wall condition


def sensitivities(
    problem: Problem, sites: LocatedPoints, averages: sp.csr_array, boundaries: list[Group | Flow]
) -> Sensitivities:
    """Return the sensitivities of `averages @ u(sites)`, and of the inflow through each of the boundaries."""
    while problem.mesh.n_cells < _FEWEST_CELLS:
        refinement = refine_uniformly(problem.mesh)
        problem, sites = problem.on(refinement.fine), refinement.to_fine(sites)
    space = Space(problem.mesh, 2 if problem.mesh.n_cells <= _MOST_QUADRATIC_CELLS else 1)
    system = System(problem, space)
    solver = LinearSolver(system, _SOLVES)

    def solve(load: ndarray) -> ndarray:
        return system.dofs.expand(solver.solve(load, _RTOL))

    field = system.dofs.offsets + solve(system.b)
    volumes = integral_weights(problem, space, Group("region"))
    patches = neighbourhoods(space.points, -(-2 * space.size // _MOST_PATCHES))
    starts, nodes = np.cumsum([0, *map(len, patches)]), np.concatenate(patches)
    source_loads = sp.csr_array((volumes[nodes], nodes, starts), (len(patches), space.size))
    body_loads, walls = list(_body_loads(system, field)), [wall for wall in problem.walls if wall.terms]
    wall_loads = [_wall_load(system, field, wall) for wall in walls]
    data_loads = sp.vstack([sp.csr_array(load[None]) for load in body_loads + wall_loads], format="csr")

    def responses(functional: Functional) -> ndarray:
        adjoint = solve(system.dofs.restrict(functional.weights)) - (0 if functional.lift is None else functional.lift)
        return np.concatenate([source_loads @ adjoint, data_loads @ adjoint])

    values = averages @ space.evaluation(sites)
    rows = [responses(Functional(values[[index]].toarray()[0])) for index in range(values.shape[0])]
    for group in boundaries:
        if isinstance(group, Flow):
            rows.append(responses(flow := group.linearise(system, field)))
            for place, wall in enumerate(walls, len(patches) + len(body_loads)):
                rows[-1][place] += flow(field) * (group.interfaces == (wall.name,) and wall.has_jump)
            continue
        sides = (
            problem.wall_sides[has_flow(problem, problem.wall_sides)]
            if group == WHOLE_SURFACE
            else group.members(problem.mesh)
        )
        rows.append(responses(inflow(system, sides)))
        # A wall's own condition is also a factor of the flow through it.
        for place, wall in enumerate(walls, len(patches) + len(body_loads)):
            rows[-1][place] += inflow(system, np.intersect1d(sides, wall.sides))(field)
    centres = np.array([space.points[patch].mean(axis=0) for patch in patches])
    return Sensitivities(centres, *np.hsplit(np.array(rows), [len(patches)]))


def _body_loads(system: System, field: ndarray) -> Iterator[ndarray]:
    """Yield the load that a relative change in each material, and in each source, amounts to."""
    problem, space = system.problem, system.space

    def regions(labels: ndarray) -> list[ndarray]:
        labels = labels if labels.max() < _MOST_MATERIALS else 0 * labels
        return [np.flatnonzero(labels == label) for label in np.unique(labels)]

    for cells in regions(problem.materials("diffusion")):
        yield -(assemble_matrix(problem, space, cells) @ field)
    for cells in regions(problem.materials("load")):
        if any(one.formulas[one.choices[cells[0]]] is not None for one in problem.coefficients_in("load")):
            yield (system.load - system.boundary.load) * np.isin(np.arange(space.size), space.cell_dofs[cells])


def _wall_load(system: System, field: ndarray, wall: Wall) -> ndarray:
    """Return what enters at each node through the sides of one wall that has terms."""
    problem, space = system.problem, system.space
    across = field[space.nodes_across(problem.link(wall.name), wall.sides)] if wall.has_jump else None

    def influx(chunk: Quadrature) -> ndarray:
        integrand = problem.integrand(chunk.points, wall.terms)
        beyond = 0 if across is None else chunk.shapes(space) @ across[chunk.places].T
        return integrand.load - integrand.mass * (chunk.values(space, field) - beyond)

    return load_vector(space, over_sides(problem, wall.sides, side_order(space)), influx)
