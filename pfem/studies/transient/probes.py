"""Reading quantities off states, and off their whole history."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from numpy import ndarray

from pfem.base.expressions import Expression, Scope
from pfem.base.expressions.syntax import FLUX_NAMES, SOLUTION, TIME
from pfem.base.expressions.variables import variables_in
from pfem.fem.inflows import SumOfInflows
from pfem.fem.matrix_free import MatrixFreeOperator
from pfem.fem.observables import ENERGY
from pfem.fem.quantities import Extreme, Integral, PointValue, QuantityOfInterest
from pfem.fem.space import Space
from pfem.fem.system import Discretisation
from pfem.mesh.geometry import positions
from pfem.mesh.locate import LocatedPoints
from pfem.studies.transient.instants import has_constant_matrices

_CANDIDATES = 12  # cells that may hold an extreme
_LATTICE = 6  # the degree of the lattice that is searched in each cell
_ZOOMS = 9  # how often the step from its best point is halved


def is_flow(quantity: QuantityOfInterest) -> bool:
    return isinstance(quantity, SumOfInflows)


def is_of_u_alone(expression: Expression, scope: Scope) -> bool:
    return variables_in(expression.names, scope.parameters).keys() <= {SOLUTION}


def is_affine(quantity: QuantityOfInterest, system: Discretisation) -> bool:
    """Return whether one functional serves at all states and times, if the conductivity stays the same."""
    if isinstance(quantity, Extreme) or quantity.of is None:
        return not isinstance(quantity, Extreme)
    problem = system.problem
    has_flux_law = problem.has("imposed") or any(term.gives("flux") for term in problem.nonlinear_terms)
    reads_flux = not quantity.of.names.isdisjoint(FLUX_NAMES)
    if (has_flux_law and reads_flux) or TIME in problem.scope.depends_on(quantity.of):
        return False
    is_free = set(quantity.of.names) - {"u", "ux", "uy", "uz", "qx", "qy", "qz"} - {"nx", "ny", "nz", *"xyz"}
    operations = {getattr(step, "operation", "+") for step in quantity.of.steps}
    if not (is_free <= problem.scope.parameters.keys() and operations <= {"+", "-", "*", "negate"}):
        return False
    states = np.random.default_rng(0).normal(size=(2, system.space.size))
    first, second = (quantity.linearise(system, state) for state in states)
    is_same = np.abs(first.weights - second.weights).max() <= 1e-8 * np.abs(first.weights).max()
    return bool(is_same) and not first.is_on_walls  # whose data may change


def point_rows(probes: Sequence[QuantityOfInterest], space: Space) -> tuple[list[int], sp.csr_array]:
    """Return the probes that are values of u at points, and their weights (points, nodes), all in one go."""
    sites = {
        index: one.site(space) for index, one in enumerate(probes) if isinstance(one, PointValue) and one.of is None
    }
    if not sites:
        return [], sp.csr_array((0, space.size))
    cells, local = zip(*((site.cells, site.local) for site in sites.values()), strict=True)
    return list(sites), space.evaluation(LocatedPoints(np.concatenate(cells), np.concatenate(local)))


class ExtremeReader:
    """The extreme of u over a group, for many states at once."""

    def __init__(self, extreme: Extreme, system: Discretisation) -> None:
        mesh, kind = system.problem.mesh, system.problem.mesh.kind
        self._space: Space = system.space
        self._sign, members, lattice = extreme.sign, extreme.group.members(mesh), kind.nodes(_LATTICE)
        if extreme.group.role == "region":
            self._cells, self._facets, self._lattices = members, np.zeros(len(members), dtype=int), lattice[None]
            self._nodes = self._space.cell_dofs[members].T
        else:
            self._cells, self._facets = mesh.split_sides(members)
            self._lattices, self._nodes = lattice[kind.facet_nodes(_LATTICE)], self._space.side_nodes(members).T
        self._shapes, self._distinct = kind.shape(self._space.degree, self._lattices), np.unique(self._nodes)
        corners = kind.vertices[None] if extreme.group.role == "region" else kind.vertices[np.array(kind.facets)]
        self._ways = np.array([np.unique((one[:, None] - one).reshape(-1, kind.dim), axis=0) for one in corners])

    def __call__(self, states: ndarray) -> ndarray:
        """Return the extreme (n,) of each of the states (n, nodes)."""
        space, heights, each = self._space, self._sign * states, np.arange(len(states))
        if space.degree == 1:
            return self._sign * heights[:, self._distinct].max(axis=1)
        by_node = np.ascontiguousarray(heights.T)  # whole rows are gathered several times as fast as columns
        tops = reduce(np.maximum, (by_node.take(nodes, axis=0) for nodes in self._nodes)).T
        count = min(_CANDIDATES, tops.shape[1])
        chosen = np.argpartition(-tops, count - 1, axis=1)[:, :count]
        nodal = heights[each[:, None, None], space.cell_dofs[self._cells[chosen]]]
        found = np.empty((*chosen.shape, self._lattices.shape[1]))
        for facet, shapes in enumerate(self._shapes):
            found[self._facets[chosen] == facet] = nodal[self._facets[chosen] == facet] @ shapes.T
        best, point = np.divmod(found.reshape(len(each), -1).argmax(axis=1), found.shape[2])
        facets, nodal = self._facets[chosen[each, best]], nodal[each, best]
        best_point, height = self._lattices[facets, point], found[each, best, point]
        for zoom in range(1, _ZOOMS + 1):
            trials = space.mesh.kind.clip(best_point[:, None] + self._ways[facets] * (0.5**zoom / _LATTICE))
            found = np.einsum("nqb,nb->nq", space.mesh.kind.shape(space.degree, trials), nodal)
            is_higher = found.max(axis=1) > height
            best_point = np.where(is_higher[:, None], trials[each, found.argmax(axis=1)], best_point)
            height = np.maximum(height, found.max(axis=1))
        return self._sign * np.maximum(height, tops.max(axis=1))


Reader = Callable[[ndarray, ndarray], ndarray]  # from times (n,) and states (n, nodes) to values (n,)


def reader_of(
    quantity: QuantityOfInterest, system: Discretisation, system_at: Callable[[float, ndarray], Discretisation]
) -> Reader:
    """Return a reader for a quantity that is not affine. `system_at` gives the equations at a time and a state."""
    if isinstance(quantity, Extreme) and quantity.of is None:
        extreme_of = ExtremeReader(quantity, system)
        return lambda _, states: extreme_of(states)

    if isinstance(quantity, PointValue) and quantity.of and is_of_u_alone(quantity.of, system.problem.scope):
        site, mesh, of = quantity.site(system.space), system.space.mesh, quantity.of
        row, place = system.space.evaluation(site), mesh.to_world(positions(mesh, site.cells, site.local)).T

        def read_all(times: ndarray, states: ndarray) -> ndarray:
            known = {TIME: times} | (
                {} if SOLUTION in system.problem.scope.parameters else {SOLUTION: (row @ states.T)[0]}
            )
            return np.broadcast_to(system.problem.scope.with_values(known).evaluate(of, place), len(times))

        return read_all

    problem = system.problem
    is_quadratic = quantity.of == ENERGY and has_constant_matrices(problem) and not problem.has("imposed")
    if is_quadratic and isinstance(quantity, Integral):
        conduction = replace(problem, terms=tuple(problem.flux_terms))
        operator = MatrixFreeOperator(conduction, system.space, quantity.group.members(problem.mesh))
        # The level of u is taken off, since it would add only rounding.
        return lambda _, states: np.array([one @ operator.apply(one) / 2 for one in states - states[:, :1]])

    def read(time: float, state: ndarray) -> float:
        return quantity.value(system_at(time, state), state)

    return lambda times, states: np.array(list(map(read, times, states)))


@dataclass(frozen=True, eq=False)
class Samples:
    """Some quantities along a whole run."""

    times: ndarray  # in order
    values: ndarray  # (times, quantities)
    integrals: ndarray  # (2, quantities), against the `kernels`


def kernels(times: ndarray, end: float) -> ndarray:
    """Return 1 and one turn of a phase over the run, as (2, times)."""
    return np.array([np.ones(len(times)), np.exp(2j * np.pi * times / end)])


@dataclass(frozen=True, eq=False)
class Trajectory:
    """The transient solution of a problem on one space."""

    readings: ndarray  # (marks, probes)
    samples: Samples  # of the quantities that are taken over time
    state: Callable[[int], ndarray]  # at a mark that is kept
    storing: Callable[[], ndarray]  # M du/dt at the end
    noise: float  # about the error that rounding and the solves have left at any node
    gains: ndarray  # (probes,): the most that a change of 1 at every node can change each
    work: int  # solves
    event_error: float = 0.0  # the share of a quantity over time that the landing on its breaks may leave
    vectors: ndarray | None = None  # the reduced basis that it lies in, if there is one
    shifted: Mapping[int, "Shifted"] = field(default_factory=dict)  # for each quantity that is a derivative
    units: ndarray = field(default_factory=lambda: np.ones(1))  # the share of the noise that each field has
    fields: ndarray | int = 0  # of the probes

    @cached_property
    def swing(self) -> float:
        """How far the states range, in space and from the first to the last."""
        return float(np.ptp([self.state(0), self.state(len(self.readings) - 1)]))


class Shifted(NamedTuple):
    """The runs whose difference is a derivative."""

    below: Trajectory
    above: Trajectory
    width: float  # between the two values of the parameter
    middle: Trajectory | None  # if the difference is central

    def state(self, mark: int) -> ndarray:
        return (self.above.state(mark) - self.below.state(mark)) / self.width
