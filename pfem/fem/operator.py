"""The residual of a problem at any state and time, and its Jacobian.

An iteration needs both many times over, so all that does not change is kept at the points of the quadrature.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from operator import add
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy import ndarray

from pfem.base.expressions import Expression
from pfem.base.expressions.syntax import SOLUTION, TIME
from pfem.base.parallel import thread_map
from pfem.errors import InputError
from pfem.fem.assembly import CellForm, cell_entries, side_entries
from pfem.fem.boundary import skin_entries
from pfem.fem.coefficient_values import CoefficientOnMesh
from pfem.fem.coefficients import Coefficient
from pfem.fem.constraints import DofMap
from pfem.fem.enthalpy import Enthalpy
from pfem.fem.fronts import fronts_of, may_cross, switches_for
from pfem.fem.integrand import Integrand
from pfem.fem.integrate import Outcome, Quadrature, over_cells, over_sides, side_order
from pfem.fem.point_state import PointState, PointValues, SolutionState
from pfem.fem.point_values import Fault, PointData
from pfem.fem.problem import Problem
from pfem.fem.space import Space
from pfem.fem.stabilisation import Stabilisation
from pfem.fem.system import System, term_load
from pfem.fem.terms import Term

_REACH = 0.5  # of the last step, over which the capacity is averaged
_THREADED_POINTS = 100_000  # with fewer, handing the work over costs more than it saves
Enthalpies = Mapping[Expression, Enthalpy]  # for each formula of a capacity that uses u


@dataclass(frozen=True, eq=False)
class Balance:
    """The equations at one state, over all nodes."""

    values: ndarray
    residual: ndarray  # all that a node gains, less what it stores
    content: ndarray  # what is stepped: the stored heat at each node, or else the values
    storing: ndarray  # M du/dt
    influxes: ndarray  # through each of the problem's `wall_sides`, by its terms
    faults: list[Fault]


class _CellBlock:
    """Sides of one wall, or cells of one material, that have the same shape functions at their points."""

    def __init__(
        self,
        chunks: list[Quadrature],
        space: Space,
        terms: tuple[Term, ...],
        enthalpies: Enthalpies | None,
        across: ndarray | None = None,
    ) -> None:
        """`across` are the nodes beyond a contact, where u is the jump."""
        self.chunk, self.across, self.terms, self._space = chunks[0], across, terms, space
        self.data = PointData(self.chunk.problem, [chunk.points for chunk in chunks], enthalpies)
        self.dofs = np.vstack([chunk.dofs(space) for chunk in chunks]).T.astype(np.intp, order="C")
        self.shapes, self.measures = self.chunk.shapes(space), np.hstack([chunk.measures for chunk in chunks])
        self.fluxes, self.sources, self.stores = (
            list[Any](term for term in terms if term.gives(part)) for part in ("flux", "source", "stored")
        )
        self._kept: list[Stabilisation | None] = []  # if it is the same at all states and times
        local = self.chunk.points.local
        self.slopes = space.mesh.kind.shape_gradients(space.degree, local).reshape(-1, space.dofs_per_cell)
        self.slopes = self.slopes[:, self.chunk.columns(space)]

    def at_points(self, values: ndarray) -> ndarray:
        return self.shapes @ values.take(self.dofs)

    def gradient(self, values: ndarray) -> ndarray:
        """Return the gradient, from differences so that the level of u adds no rounding."""
        if self.chunk.facet is not None:
            return self._space.gradients(values, self.chunk.points)
        nodal, inverse = values.take(self.dofs), self.chunk.points.inverse
        return np.einsum(
            "ai...,a...->i...", inverse, (self.slopes @ (nodal - nodal[0])).reshape(-1, *self.measures.shape)
        )

    def state(self, time: float, solution: SolutionState) -> PointState:
        self.data.faults.clear()
        values, across = solution.values, self.across
        jump = None if across is None else lambda: self.shapes @ (values.take(self.dofs) - values.take(across))
        return PointState(
            self.data, solution, time, lambda: self.at_points(values), lambda: self.gradient(values), jump
        )

    def integrand(self, time: float, values: ndarray) -> Integrand:
        return Integrand(self.state(time, SolutionState(self._space, values)), self.terms)

    def moments(self, density: ndarray) -> ndarray:
        return self.shapes.T @ (density * self.measures)

    def gains(self, state: PointState) -> ndarray:
        """Return ∫ flux·∇φ + source φ, as (nodes, cells)."""
        at = PointValues(state)
        if not self.fluxes:
            return self.moments(_total(map(at.source_of, self.sources)))
        flux = np.einsum("ai...,i...->a...", self.chunk.points.inverse, _total(term.flux(at) for term in self.fluxes))
        flux *= self.measures
        gains = self.slopes.T @ flux.reshape(len(self.slopes), -1)
        if self.chunk.problem.has_advection and (damping := self._stabilisation(state)):
            assert state.solution is not None
            gains[:, damping.places] -= damping.product(state.solution.values.take(self.dofs[:, damping.places].T)).T
        return gains + self.moments(_total(map(at.source_of, self.sources))) if self.sources else gains

    def _stabilisation(self, state: PointState) -> Stabilisation | None:
        if self._kept:
            return self._kept[0]
        found = Stabilisation.of(self.chunk, Integrand(state, self.terms), self._space)
        used = (one for term in self.terms if term.gives("flux") or term.gives("velocity") for one in term.coefficients)
        self._kept = [found] * all(isinstance(self.data.of(one), ndarray) for one in used)
        return found

    def stored(self, time: float, u: ndarray) -> ndarray:
        at = PointValues(PointState(self.data, SolutionState(self._space, np.empty(0)), time, lambda: u))
        return _total(map(at.stored_in, self.stores)) if self.stores else 0 * u


def _total(parts: Iterable[ndarray]) -> ndarray:
    return reduce(add, parts)


class Operator:
    """The residual is ∫ flux·∇v + source v - rate (stored - known) v, for each test function v.

    A steady problem has a rate of zero. If a capacity changes in time, the last term is capacity × (u - known).
    """

    def __init__(self, problem: Problem, space: Space, dofs: DofMap, enthalpies: Enthalpies | None = None) -> None:
        """A run by steps gives its `enthalpies`, and can then ask for any time."""
        self.problem, self.space, self.dofs, self._enthalpies = problem, space, dofs, enthalpies
        self._posed = replace(problem, rate=float(enthalpies is not None)).about(space, np.zeros(space.size))
        storing = [term for term in problem.terms if term.gives("stored")]
        used = (one for term in storing for datum in term.coefficients for one in datum.variables(problem.scope))
        self.is_conservative = not self._changing(storing) and {*used} <= {SOLUTION}
        self._is_stepped = enthalpies is not None
        on_cells = [
            term for term in problem.terms if term.boundary is None and (self._is_stepped or term not in storing)
        ]
        on_cells = [term for term in on_cells if term in self._posed.cell_terms or self._changing([term])]
        fixed = [term for term in on_cells if term not in problem.nonlinear_terms and not self._changing([term])]
        loads = [term for term in fixed if self._posed.densities_of(term) == {"load"}]
        self._load = sum((term_load(self._posed, space, term) for term in loads), np.zeros(space.size))
        self._cells = self._cell_blocks(tuple(term for term in on_cells if term not in loads))
        for skin in self._posed.skins:
            chunks = over_sides(self._posed, skin.sides, side_order(space))
            self._cells += [_CellBlock([chunk], space, skin.terms, enthalpies) for chunk in chunks]
        self._walls = list(self._wall_blocks())
        self._cell_nodes = np.concatenate([block.dofs.ravel() for block in self._cells])
        self._nodes = np.concatenate(
            [self._cell_nodes, *(block.dofs.ravel() for block, _ in self._walls), problem.source_vertices]
        )
        # A table of the enthalpy widens as it is read, so the order of its readers matters.
        self._is_threaded = (
            not enthalpies and not problem.skins and sum(one.measures.size for one in self._cells) > _THREADED_POINTS
        )
        self._rates_time, self._rates = np.nan, problem.source_rates

    def _changing(self, terms: list[Term]) -> list[Expression]:
        data = (one for term in terms for coefficient in term.coefficients for one in coefficient.expressions)
        return [] if self._enthalpies is None else self.problem.changing(data)

    def _cell_blocks(self, terms: tuple[Term, ...]) -> list[_CellBlock]:
        problem, space = self._posed, self.space
        labels = problem.labels_of([problem.values_of(one) for term in terms for one in term.coefficients])
        self._moves = any(map(problem.scope.varies, self._changing(list(terms))))
        return [
            _CellBlock([chunk], space, terms, self._enthalpies)
            for label in range(labels.max() + 1)
            for chunk in over_cells(problem, self._order, 4 * space.dofs_per_cell, np.flatnonzero(labels == label))
        ]

    def _order(self, affine: bool) -> int:
        degree = self.space.degree
        return max(self._posed.matrix_order(degree, affine), self._moves * (2 * degree + 2 + self.problem.axisymmetric))

    def _wall_blocks(self) -> Iterator[tuple[_CellBlock, ndarray]]:
        """Yield each with its rows among the `wall_sides`."""
        problem, space = self._posed, self.space
        for wall in (wall for wall in problem.walls if wall.terms):
            across = space.nodes_across(problem.link(wall.name), wall.sides) if wall.has_jump else None
            alike: dict[object, list[Quadrature]] = {}
            is_plain = all(one.variables(problem.scope).keys() <= {SOLUTION} for one in wall.coefficients)
            is_plain &= problem.mesh.shell is None and all(term.structure.is_linear for term in wall.terms)
            for chunk in over_sides(problem, wall.sides, side_order(space)):
                key = (chunk.shapes(space).round(12) + 0.0).tobytes() if is_plain else chunk.facet
                alike.setdefault(key, []).append(chunk)
            for chunks in alike.values():
                places = np.concatenate([chunk.places for chunk in chunks])
                block = _CellBlock(
                    chunks, space, wall.terms, self._enthalpies, None if across is None else across[places].T
                )
                yield block, np.searchsorted(problem.wall_sides, wall.sides[places])

    def _over_cells(self, work: Callable[[_CellBlock], Outcome]) -> list[Outcome]:
        return thread_map(work, self._cells) if self._is_threaded else [work(cells) for cells in self._cells]

    def _summed(self, nodes: ndarray, parts: list[ndarray]) -> ndarray:
        return np.bincount(nodes, np.concatenate(parts, axis=None), self.space.size)

    def _source_rates(self, time: float) -> ndarray:
        if self.problem.sources and self._is_stepped and self._rates_time != time:
            scope = self.problem.scope.with_values({TIME: time})
            self._rates_time, self._rates = time, np.array([scope.evaluate(one.rate) for one in self.problem.sources])
        return self._rates

    def content_of(self, state: Coefficient) -> ndarray:
        """Return what each node stores at t = 0, for a state that need not lie in the space."""
        on_mesh = CoefficientOnMesh(state, self.space.mesh, self.problem.scope, None)

        def stored(block: _CellBlock) -> ndarray:
            return block.moments(
                block.stored(0.0, np.broadcast_to(on_mesh.at(block.chunk.points), block.measures.shape))
            )

        return self._summed(self._cell_nodes, list(map(stored, self._cells)))

    def balance(self, values: ndarray, time: float = 0.0, rate: float = 0.0, known: ndarray | None = None) -> Balance:
        """Evaluate the residual. `known` is a content, which a run by steps gives."""
        solution = SolutionState(self.space, values)

        def of_cells(cells: _CellBlock) -> tuple[ndarray, ndarray | None]:
            at = cells.state(time, solution)
            gains = cells.gains(at)
            if known is None or self.is_conservative:
                return gains, None if known is None else cells.moments(cells.stored(time, at.u))
            return gains, cells.moments(cells.integrand(time, values).capacity * (at.u - cells.at_points(known)))

        gains, held = map(list, zip(*self._over_cells(of_cells), strict=True))
        influxes = np.zeros(len(self.problem.wall_sides))
        for block, rows in self._walls:
            gains.append(block.gains(block.state(time, solution)))
            influxes[rows] = gains[-1].sum(axis=0)
        residual, content = self._summed(self._nodes, [*gains, self._source_rates(time)]) + self._load, values
        if self.problem.switches:
            self._add_fronts(values, time, residual, influxes)
        if known is None:
            storing = np.zeros(len(values))
        elif self.is_conservative:
            storing = rate * ((content := self._summed(self._cell_nodes, held)) - known)
        else:
            storing = rate * self._summed(self._cell_nodes, held)
        residual -= storing
        if not np.isfinite(residual).all():
            raise InputError("the state has grown past all numbers.")
        faults = [fault for block in (*self._cells, *(one for one, _ in self._walls)) for fault in block.data.faults]
        return Balance(values, residual, content, storing, influxes, faults)

    def _add_fronts(self, values: ndarray, time: float, residual: ndarray, influxes: ndarray) -> None:
        problem, space = self._posed, self.space
        switches = [one for search in self.problem.switches.values() for one in switches_for(search, space, values)]
        if not switches or not may_cross(switches, values.take(space.cell_dofs.T)):
            return
        if self._is_stepped and any(self._changing([term]) for term in self.problem.switches):
            problem = problem.at_time(time, problem.rate)
        for front in fronts_of(problem.about(space, values), space):
            np.add.at(residual, space.cell_dofs[front.cells], loads := front.loads(space))
            if front.sides is not None:
                influxes[np.searchsorted(problem.wall_sides, front.sides)] += loads.sum(axis=1)

    def capacity_faults(self, time: float, values: ndarray) -> Iterator[Fault]:
        """Yield the faults in the sign of the capacity, which the enthalpy's table would hide."""
        for block in self._cells if self._enthalpies else ():
            block.integrand(time, values).capacity  # noqa: B018
            yield from block.data.faults

    def linearised(self, values: ndarray, time: float | None = None, rate: float = 0.0) -> System:
        """Return the linear system that has this residual at these values. It gives the Jacobian and its transpose."""
        problem = self.problem if time is None else self.problem.at_time(time, rate)
        system = System(problem.about(self.space, values), self.space)
        if time is None:
            system.dofs = self.dofs
        return system

    @cached_property
    def _layout(self) -> tuple[ndarray, sp.csr_array]:
        """The place of each entry of each cell and side in the pattern. Those of fixed nodes go past its end."""
        count, keys = self.dofs.count, []
        unknowns = self.dofs.expand(np.arange(1.0, count + 1)).astype(np.int64) - 1
        for block in (*self._cells, *(block for block, _ in self._walls)):
            for nodes in [block.dofs] if block.across is None else [block.dofs, block.across]:
                rows, columns = unknowns[block.dofs.T][:, :, None], unknowns[nodes.T][:, None]
                keys.append(np.where((rows < 0) | (columns < 0), count**2, rows * count + columns))
        entries, places = np.unique(np.concatenate(keys, axis=None), return_inverse=True)
        starts = np.searchsorted(entries, np.arange(count + 1) * count).astype(np.int32)
        columns = (entries[: starts[-1]] % max(count, 1)).astype(np.int32)
        return places, sp.csr_array((np.ones(len(columns), dtype=bool), columns, starts), (count, count))

    @property
    def pattern(self) -> sp.csr_array:
        """The sparsity pattern of the matrix, on the unknowns."""
        return self._layout[1]

    def entries(self, values: ndarray, time: float, rate: float, step: ndarray | None = None) -> ndarray:
        """Return the entries of the linearised matrix on the `pattern`, which is quicker where thousands are needed.

        The capacity is its mean over as far as u has moved in the last `step`, which lets a point see a peak beside it.
        """

        def of_cells(cells: _CellBlock) -> ndarray:
            at, points = cells.integrand(time, values), cells.chunk.points
            capacity = at.capacity
            if step is not None and self._enthalpies and self.is_conservative:
                u = at.state.u
                width = _REACH * np.abs(cells.at_points(step)) + 1e-9 * (np.abs(u).max() or 1)
                below, above = cells.stored(time, np.array([u - width, u + width]))
                capacity = np.maximum(capacity, (above - below) / (2 * width))
            if points.facet is not None:
                return skin_entries(cells.chunk, self.space, at, at.mass + rate * capacity)
            order = self._order(bool(self.space.mesh.affine[points.cells[0]]))
            form = CellForm.of(points, order, at.diffusion, at.mass + rate * capacity, self.problem.revolution(points))
            return cell_entries(form, self.space)

        parts = self._over_cells(of_cells)
        for block, _ in self._walls:
            entries = side_entries(block.shapes, block.integrand(time, values).mass * block.measures)
            parts += [entries] if block.across is None else [entries, -entries]
        places, pattern = self._layout
        return np.bincount(places, np.concatenate(parts, axis=None))[: pattern.nnz]
