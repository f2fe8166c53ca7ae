"""How readings and flows answer to a source that the model lacks, and to errors in its data. By adjoint solves."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse as sp
from numpy import ndarray
from scipy.sparse.linalg import splu

from pfem import pls
from pfem.calibration.sensors import neighbourhoods
from pfem.fem.assembly import assemble_matrix
from pfem.fem.boundary import side_quadrature
from pfem.fem.quantities import Functional, cell_integral, flow_sides, inflow
from pfem.fem.space import Space
from pfem.fem.system import System
from pfem.mesh.locate import LocatedPoints
from pfem.mesh.refine import refine_uniformly
from pfem.model.model import Condition, Model

WHOLE_SURFACE = ""  # in place of a boundary's name: all sides that have a condition
_FEWEST_CELLS = 300  # a mesh that holds the model's field may be too coarse for what the model misses
_MOST_QUADRATIC_CELLS = 8000  # on more cells, degree 1 is accurate enough and far cheaper
_MOST_FACTORED_IN_3D = 20_000  # unknowns; beyond them multigrid beats a factorisation
_MOST_PATCHES = 1500  # their covariance is a dense matrix
_MOST_MATERIALS = 30  # each costs an assembly; with more of them, all share one factor


@dataclass(frozen=True, eq=False)
class Sensitivities:
    """The rows of each matrix are the field's values, then the flows."""

    centres: ndarray  # (patches, dim), of small patches that fill the body
    to_source: ndarray  # (outputs, patches): the change for a unit source in each patch
    to_data: ndarray  # (outputs, data): the change per relative change in each material, source and wall condition


def sensitivities(model: Model, sites: LocatedPoints, averages: sp.csr_array, boundaries: list[str]) -> Sensitivities:
    """Of `averages @ u(sites)`, and of the inflow through each of the named boundaries."""
    while model.mesh.n_cells < _FEWEST_CELLS:
        refinement = refine_uniformly(model.mesh)
        model, sites = replace(model, mesh=refinement.fine), refinement.to_fine(sites)
    space = Space(model.mesh, 2 if model.mesh.n_cells <= _MOST_QUADRATIC_CELLS else 1)
    system = System(model, space)
    solve = _solver(system)
    field = system.surface.values + solve(system.b)
    volumes = cell_integral(model, space, np.arange(model.mesh.n_cells))
    patches = neighbourhoods(space.points, -(-2 * space.size // _MOST_PATCHES))
    starts, nodes = np.cumsum([0, *map(len, patches)]), np.concatenate(patches)
    source_loads = sp.csr_array((volumes[nodes], nodes, starts), (len(patches), space.size))
    body_loads = list(_body_loads(system, field))
    walls = [condition for condition in model.conditions if condition.kind != "value"]
    wall_loads = [_wall_load(system, field, wall) for wall in walls]
    data_loads = sp.vstack([sp.csr_array(load[None]) for load in body_loads + wall_loads], format="csr")

    def responses(functional: Functional) -> ndarray:
        adjoint = solve(functional.weights[system.free]) - (0 if functional.lift is None else functional.lift)
        return np.concatenate([source_loads @ adjoint, data_loads @ adjoint])

    values = averages @ space.evaluation(sites)
    rows = [responses(Functional(values[[index]].toarray()[0])) for index in range(values.shape[0])]
    for name in boundaries:
        is_whole = name == WHOLE_SURFACE
        sides = model.sides_with("value", "influx", "exchange") if is_whole else flow_sides(model, name, name)
        rows.append(responses(inflow(system, sides)))
        # A wall's own condition is also a factor of the flow through it.
        for place, wall in enumerate(walls, len(patches) + len(body_loads)):
            rows[-1][place] += inflow(system, np.intersect1d(sides, wall.sides))(field)
    centres = np.array([space.points[patch].mean(axis=0) for patch in patches])
    return Sensitivities(centres, *np.hsplit(np.array(rows), [len(patches)]))


def _solver(system: System) -> Callable[[ndarray], ndarray]:
    """From a load at the free nodes to a function that is zero at the fixed ones."""
    if system.model.mesh.dim < 3 or len(system.free) <= _MOST_FACTORED_IN_3D:
        factors = splu(system.A.tocsc(), "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True})
        return lambda load: system.expand(factors.solve(load))
    cycle = pls.multigrid(system.A, system.linear_embedding())
    return lambda load: system.expand(pls.solve(system.A, load, preconditioner=cycle, rtol=1e-6).mean)


def _body_loads(system: System, field: ndarray) -> Iterator[ndarray]:
    """The load that a relative change in each material, and in each source, amounts to."""
    model, space = system.model, system.space

    def regions(owner: ndarray) -> list[ndarray]:
        labels = owner if len(np.unique(owner)) <= _MOST_MATERIALS else 0 * owner
        return [np.flatnonzero(labels == label) for label in np.unique(labels)]

    for cells in regions(model.conductivity.owner):
        yield -(assemble_matrix(model, space, cells) @ field)
    for cells in regions(model.source.owner):
        if model.source.entries[model.source.owner[cells[0]]] is not None or len(cells) == model.mesh.n_cells:
            yield system.source_load * np.isin(np.arange(space.size), space.cell_dofs[cells])


def _wall_load(system: System, field: ndarray, condition: Condition) -> ndarray:
    """What enters at each node through the sides of one `influx` or exchange condition."""
    model, load = system.model, np.zeros(system.space.size)
    for _, _, cell_points, nodes, shapes, area in side_quadrature(model, system.space, condition.sides):
        h, supply = condition.exchange(model.scope, cell_points)
        np.add.at(load, nodes, ((supply - h * (shapes @ field[nodes].T)) * area).T @ shapes)
    return load
