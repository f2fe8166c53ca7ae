"""A preconditioner for hexes along the axes that thin cells do not hurt.

On Gauss-Lobatto nodes, elements of any degree are spectrally close to linear ones on the grid of those nodes, with a
lumped mass. That is a seven-point M-matrix, which algebraic multigrid solves however thin the cells are.
"""

from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from numpy import ndarray
from numpy.polynomial.legendre import Legendre

from pfem import pls
from pfem.fem.dual import conduct
from pfem.fem.integrate import over_sides
from pfem.fem.system import Discretisation
from pfem.mesh.cells import HEX
from pfem.mesh.geometry import CellPoints

_MOST_DRIFT = 2.0  # the factor by which conduction may differ from that which the coarse spaces were made for
_TRACE = 1e-11  # of the diagonal: so much of the mass is kept in them, since nothing else may hold the level


class _Massless(NamedTuple):
    diagonal: ndarray  # at the nodes
    multigrid: pls.Multigrid


class _Lobatto(NamedTuple):
    change: ndarray  # (nodes, nodes), from values at the Lobatto points to values at the nodes
    weights: ndarray  # (nodes,)
    pairs: list[ndarray]  # for each axis, the neighbouring nodes (2, links)
    conductances: list[ndarray]  # for each axis, those of the links in a unit cube


@cache
def _lobatto(degree: int) -> _Lobatto:
    legendre = Legendre.basis(degree, domain=[0, 1])
    points = np.concatenate([[0], legendre.deriv().roots().real, [1]])
    weights, steps = (
        1 / (degree * (degree + 1) * legendre(points) ** 2),
        np.rint(degree * HEX.nodes(degree)).astype(int),
    )
    numbers = np.empty((degree + 1,) * 3, dtype=int)
    numbers[tuple(steps.T)] = np.arange(len(steps))
    pairs = [np.array([np.delete(numbers, end, axis).ravel() for end in (-1, 0)]) for axis in range(3)]
    of_nodes = weights[steps].prod(axis=1)
    conductances = [
        of_nodes[first] / (weights[:-1] * np.diff(points))[steps[first, axis]] for axis, (first, _) in enumerate(pairs)
    ]
    return _Lobatto(np.linalg.inv(HEX.shape(degree, points[steps])), of_nodes, pairs, conductances)


class LowOrderCycle:
    """An approximate inverse of a system's matrix for the unknowns.

    `factors` scale the cells' terms, and `added` are the row sums, at the nodes, of a further mass matrix. A `near`
    one for the same unknowns lends its coarse spaces, whatever its mass, unless its conduction is far from this one's.
    """

    def __init__(
        self,
        system: Discretisation,
        factors: ndarray | float = 1.0,
        added: ndarray | float = 0.0,
        near: "LowOrderCycle | None" = None,
    ) -> None:
        space, self._dofs, self._rule = system.space, system.dofs, _lobatto(system.space.degree)
        self._nodes, self._size = space.cell_dofs.astype(np.intp), space.size
        self._shares = 1 / np.bincount(self._nodes.ravel())
        centres = CellPoints(space.mesh, np.arange(space.mesh.n_cells), HEX.centre[None])
        integrand, measures, links = system.problem.integrand(centres), factors * space.measures, []
        for across, pairs, unit in zip(centres.inverse, self._rule.pairs, self._rule.conductances, strict=True):
            of_cells = (across * conduct(integrand.diffusion, across)).sum(axis=0)[0] * measures
            links.append((np.outer(of_cells, unit).ravel(), *(self._nodes[:, ends].ravel() for ends in pairs)))
        links += self._along_sheets(system)
        for wall in (wall for wall in system.problem.walls if wall.has_jump):
            own, twins = np.unique(space.twin_nodes(system.problem.link(wall.name)).reshape(2, -1), axis=1)
            of_face = self._gather(system.boundary.matrix @ np.bincount(own, minlength=space.size).clip(max=1))
            links.append((of_face[own].clip(min=0), own, twins))
        conductances, first, second = map(np.concatenate, zip(*links, strict=True))
        in_cells = np.outer(np.ravel(integrand.mass) * measures, self._rule.weights)
        masses = np.bincount(self._nodes.ravel(), in_cells.ravel()) + self._gather(added * np.ones(space.size))
        masses, walls = masses.clip(min=0), self._gather(system.boundary.matrix.sum(axis=1)).clip(min=0)
        diagonal = walls + sum(np.bincount(ends, conductances, space.size) for ends in (first, second))
        if near and np.abs(np.log(diagonal / near._massless.diagonal)).max() <= np.log(_MOST_DRIFT):
            self._massless: _Massless = near._massless
        else:
            one_way = sp.csr_array((conductances, (first, second)), (space.size, space.size))
            matrix = sp.diags_array(diagonal + np.minimum(masses, _TRACE * diagonal)) - (one_way + one_way.T)
            self._massless = _Massless(diagonal, pls.Multigrid.classical(self._dofs.reduce(sp.csr_array(matrix))))
        self._multigrid = self._massless.multigrid
        if masses.any():
            self._multigrid = self._multigrid.plus_diagonal(self._dofs.gather(masses)[self._dofs.free])

    def _along_sheets(self, system: Discretisation) -> Iterator[tuple[ndarray, ...]]:
        """Yield the conductances, and the nodes at their two ends, of the links in the sides that carry a sheet."""
        problem, degree = system.problem, system.space.degree
        for skin in problem.skins:
            for side in over_sides(problem, skin.sides, 1):
                tensor, nodes = problem.integrand(side.points, skin.terms).diffusion, self._nodes[side.points.cells]
                heights = HEX.nodes(degree) @ HEX.facet_normal(side.facet or 0)
                is_on = np.isclose(heights, heights.max())
                for across, pairs, unit in zip(
                    side.points.inverse, self._rule.pairs, self._rule.conductances, strict=True
                ):
                    of_sides = ((across * conduct(tensor, across)).sum(axis=0) * side.measures).sum(axis=0)
                    kept = is_on[pairs].all(axis=0)
                    in_square = unit[kept] * degree * (degree + 1)  # without the weight of the end point across it
                    yield np.outer(of_sides, in_square).ravel(), *(nodes[:, ends[kept]].ravel() for ends in pairs)

    def _gather(self, load: ndarray) -> ndarray:
        """Return a load on the nodes as one on the Lobatto points."""
        in_cells = (load * self._shares).take(self._nodes) @ self._rule.change
        return np.bincount(self._nodes.ravel(), in_cells.ravel(), self._size)

    def __call__(self, load: ndarray) -> ndarray:
        dofs, values = self._dofs, np.zeros(self._size)
        values[dofs.free] = load
        if dofs.averaging is not None:
            values[0] = -load.sum()  # The unknowns are then counted from the first node, and this keeps the symmetry.
        at_points = dofs.expand(self._multigrid.cycle(dofs.restrict(self._gather(values))))
        values[self._nodes] = at_points.take(self._nodes) @ self._rule.change.T
        return dofs.unknowns_of(values)
