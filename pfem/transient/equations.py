"""The residual of a problem at any time and state, and a symmetric matrix near its slope.

A step needs both many times over, so all that does not change is kept at the points of the quadrature.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import scipy.sparse as sp
from numpy import ndarray

from pfem.errors import InputError
from pfem.expressions import Expression, Scope
from pfem.expressions.syntax import SOLUTION, TIME, Call
from pfem.fem.constraints import DofMap
from pfem.fem.dofs import dof_map, with_facet_means
from pfem.fem.integrate import Outcome, Quadrature, over_cells, over_sides, side_order
from pfem.fem.problem import Problem
from pfem.fem.space import Space
from pfem.fem.system import System
from pfem.fem.terms import Storage
from pfem.parallel import thread_map
from pfem.transient.enthalpy import Enthalpy
from pfem.transient.instants import at_time, bare, capacity_of, changing, expressions_of, matrix_data, projected
from pfem.transient.patches import CellPatch, Patch, WrongSign, uses_state
from pfem.transient.signals import Channels, Signals
from pfem.transient.timeline import Timeline

_REACH = 0.5  # of the last correction
_THREADED_POINTS = 100_000  # with fewer, handing the work over costs more than it saves


@dataclass(frozen=True, eq=False)
class Balance:
    """The equations at one state, over all nodes."""

    values: ndarray
    content: ndarray  # what is stepped: the stored heat at each node, or else the values
    storing: ndarray  # M du/dt
    residual: ndarray
    influxes: ndarray  # through each of the problem's `wall_sides`, by its terms
    faults: list[WrongSign]


@dataclass(frozen=True, eq=False)
class Shared:
    """What the equations of one problem have in common on all meshes."""

    enthalpies: dict[object, Enthalpy]  # for each formula of the capacity that uses u
    channels: Channels | None  # of the constraints, if those are shapes in space times functions of time

    @classmethod
    def of(cls, timeline: Timeline, span: tuple[float, float]) -> "Shared":
        """`span` is about the range of u."""
        problem = at_time(timeline.model.problem, 0)
        scope, capacities = problem.scope, problem.values_of(capacity_of(problem)).expressions
        of_state = [] if changing(problem, capacities) else [one for one in capacities if uses_state(scope, [one])]
        held = timeline.signals_of(expressions_of(problem.constraints))
        channels = Channels(held, timeline.rough_edges) if held.factors else None
        return cls({formula: _enthalpy(scope, formula, span) for formula in of_state}, channels)


def _enthalpy(scope: Scope, formula: Expression, span: tuple[float, float]) -> Enthalpy:
    # Its size keeps the enthalpy rising where an iterate strays.
    size = formula if scope.varies(formula) else Expression.of_steps((*formula.steps, Call("abs", 1)), formula.key)
    signals = Signals(scope, [size], SOLUTION, np.zeros((3, 1)))
    if signals.factors is None:
        raise InputError(
            f"{formula.key}: mixes u and the place inside one function, so its enthalpy is not known. Write it "
            "as a sum of products of each alone, or give each region a formula of its own."
        )
    return Enthalpy(signals, *span)


class Equations:
    """rate (content(u) - known) + K(u) u = b(u). If the capacity changes in time, M(u) multiplies the first term."""

    def __init__(self, problem: Problem, space: Space, shared: Shared, is_reference: bool = False) -> None:
        self.problem, self.space, self._is_reference = at_time(problem, 0), space, is_reference
        problem = self.problem
        self.is_linear = not problem.is_nonlinear
        self.is_constant = self.is_linear and not changing(problem, matrix_data(problem))
        self._capacity = capacity_of(problem)
        self.is_conservative = not changing(problem, problem.values_of(self._capacity).expressions)
        self._enthalpies, self._channels = shared.enthalpies, shared.channels
        self._heats: dict[Patch, tuple[ndarray, ndarray, ndarray | None]] = {}
        self._cells, self._walls = self._cell_patches(), list(self._wall_patches())
        self._cell_nodes = np.concatenate([patch.dofs.ravel() for patch in self._cells])
        self._nodes = np.concatenate(
            [self._cell_nodes, *(patch.dofs.ravel() for patch, _ in self._walls), problem.source_vertices]
        )
        # A table of the enthalpy widens as it is read, so the order of its readers matters.
        self._is_threaded = not self._enthalpies and sum(one.measures.size for one in self._cells) > _THREADED_POINTS
        self._drawn = np.nan, np.empty(0)
        self._has_moving_values = bool(changing(problem, expressions_of(problem.constraints)))
        self.dofs = self._dofs_at(0)
        self.system = System(problem, space)
        self.system.dofs = self.dofs

    def _cell_patches(self) -> list[CellPatch]:
        problem, space = self.problem, self.space
        terms = tuple(
            term
            for term in bare(problem.terms)
            if term.boundary is None and not isinstance(term, Storage) and expressions_of([term])
        )
        coefficients = [self._capacity, *(one for term in terms for one in term.coefficients)]
        choices = np.array([problem.values_of(one).choices for one in coefficients])
        labels = np.unique(choices, axis=1, return_inverse=True)[1].ravel()
        varies = not self.is_linear or any(problem.values_of(one).varies for one in coefficients)

        def order(affine: bool) -> int:
            return 2 * (space.degree + (varies or not affine)) + problem.axisymmetric

        return [
            CellPatch(chunk, space, terms)
            for label in range(labels.max() + 1)
            for chunk in over_cells(problem, order, 4 * space.dofs_per_cell, np.flatnonzero(labels == label))
        ]

    def _wall_patches(self) -> Iterator[tuple[Patch, ndarray]]:
        """Each with its rows among the `wall_sides`. Sides share a patch if their facets have the same shapes."""
        problem, space = self.problem, self.space
        for wall in (wall for wall in problem.walls if wall.terms):
            across = space.nodes_across(problem.link(wall.name), wall.sides) if wall.has_jump else None
            alike: dict[bytes, list[Quadrature]] = {}
            for chunk in over_sides(problem, wall.sides, side_order(space)):
                alike.setdefault((chunk.shapes(space).round(12) + 0.0).tobytes(), []).append(chunk)
            for chunks in alike.values():
                places = np.concatenate([chunk.places for chunk in chunks])
                patch = Patch(chunks, space, bare(wall.terms), None if across is None else across[places].T)
                yield patch, np.searchsorted(problem.wall_sides, wall.sides[places])

    def _dofs_at(self, time: float) -> DofMap:
        problem = replace(self.problem, scope=self.problem.scope.with_values({TIME: time}))
        vars(problem)["walls"] = self.problem.walls
        dofs = dof_map(problem, self.space)
        return with_facet_means(dofs, problem, self.space) if self._is_reference else dofs

    @cached_property
    def _lifts(self) -> tuple[ndarray, sp.csc_array]:
        """The offsets at the first place of the channels, and the steps (nodes, channels - 1) to the others."""
        assert self._channels is not None
        first, *others = (self._dofs_at(place).offsets for place in self._channels.places)
        return first, sp.csc_array(np.reshape(others, (-1, len(first))).T - first[:, None])

    def constrained(self, time: float, values: ndarray) -> ndarray:
        """The same at the unknowns, and as the constraints at that time demand elsewhere."""
        if not self._has_moving_values:
            offsets = self.dofs.offsets
        elif self._channels is None:
            offsets = self._dofs_at(time).offsets
        else:
            offsets = self._lifts[0] + self._lifts[1] @ self._channels.multiples(np.array([time]))[:, 0]
        return offsets + self.dofs.expand(self.dofs.unknowns_of(values - offsets))

    def _heat(self, patch: Patch, u: ndarray) -> ndarray:
        """What a unit volume holds at these values (..., q, cells)."""
        _, is_of_state, prepared = patch.uses(self._capacity)
        if not is_of_state or prepared is None:
            return patch(self._capacity) * u
        on_mesh = self.problem.values_of(self._capacity)
        enthalpy = self._enthalpies[on_mesh.formulas[on_mesh.choices[patch.cells[0]]]]
        enthalpy.reach(u)
        if self._heats.get(patch, (None,))[0] is not enthalpy.table:
            shapes = [np.atleast_2d(prepared(0, place)) for place in enthalpy.channels.places]
            steps = np.nan_to_num(np.stack(np.broadcast_arrays(*shapes)), posinf=0, neginf=0)
            is_uniform = steps[0].size == 1
            steps = np.abs(steps) if is_uniform else steps
            steps[1:] -= steps[:1]
            table = steps.ravel() @ enthalpy.table if is_uniform else enthalpy.table
            self._heats[patch] = enthalpy.table, table, None if is_uniform else steps
        _, table, in_space = self._heats[patch]
        return enthalpy(u, table) if in_space is None else np.einsum("c...,c...->...", enthalpy(u, table), in_space)

    def _heat_slope(self, patch: Patch, reach: ndarray | None) -> ndarray:
        """The capacity, or its mean over as far as u has just moved, which lets a point see a peak beside it."""
        exact = patch(self._capacity)
        if reach is None or not self._enthalpies or not self.is_conservative:
            return exact
        u = patch.u
        width = _REACH * np.abs(patch.shapes @ reach.take(patch.dofs)) + 1e-9 * (np.abs(u).max() or 1)
        below, above = self._heat(patch, np.array([u - width, u + width]))
        return np.maximum(exact, (above - below) / (2 * width))

    def start(self, initial: Expression) -> tuple[ndarray, ndarray]:
        """The values and the content at t = 0."""
        values = projected(self.problem, self.space, initial)
        if not self.is_conservative:
            return values, values
        held = []
        for patch in self._cells:
            given = self.problem.scope.evaluate(initial, patch.places)
            patch.time, patch.u = 0.0, np.broadcast_to(given, patch.measures.shape)
            held.append(patch.shapes.T @ (self._heat(patch, patch.u) * patch.measures))
        return values, self._summed(self._cell_nodes, held)

    def _over_cells(self, work: Callable[[CellPatch], Outcome]) -> list[Outcome]:
        return thread_map(work, self._cells) if self._is_threaded else [work(cells) for cells in self._cells]

    def _summed(self, nodes: ndarray, parts: list[ndarray]) -> ndarray:
        return np.bincount(nodes, np.concatenate(parts, axis=None), self.space.size)

    def _draws(self, time: float) -> ndarray:
        """Minus the rates of the point sources."""
        if self.problem.sources and self._drawn[0] != time:
            scope = self.problem.scope.with_values({TIME: time})
            self._drawn = time, -np.array([scope.evaluate(one.rate) for one in self.problem.sources])
        return self._drawn[1]

    def balance(self, time: float, values: ndarray, rate: float, known: ndarray) -> Balance:
        def of_cells(cells: CellPatch) -> tuple[ndarray, ndarray]:
            nodal = cells.move_to(time, values)
            loss = cells.outflows(nodal)
            if cells.has_uptake:
                loss += cells.shapes.T @ (cells.uptake() * cells.measures)
            if self.is_conservative:
                heat = self._heat(cells, cells.u)
            else:
                heat = cells(self._capacity) * (cells.shapes @ (nodal - known.take(cells.dofs)))
            return loss, cells.shapes.T @ (heat * cells.measures)

        losses, held = map(list, zip(*self._over_cells(of_cells), strict=True))
        faults = [fault for cells in self._cells for fault in cells.faults]
        influxes = np.zeros(len(self.problem.wall_sides))
        for patch, rows in self._walls:
            patch.move_to(time, values)
            uptake = patch.uptake() * patch.measures
            losses.append(patch.shapes.T @ uptake)
            influxes[rows] = -uptake.sum(axis=0)
            faults += patch.faults
        residual, stored = self._summed(self._nodes, [*losses, self._draws(time)]), self._summed(self._cell_nodes, held)
        storing = rate * (stored - known if self.is_conservative else stored)
        residual += storing
        if not np.isfinite(residual).all():
            raise InputError("time: the state has grown past all numbers.")
        content = stored if self.is_conservative else values
        return Balance(values, content, storing, residual, influxes, faults)

    def capacity_faults(self, time: float, values: ndarray) -> Iterator[WrongSign]:
        """The enthalpy is a table, so the sign of the capacity is checked apart."""
        for patch in self._cells if self._enthalpies else ():
            patch.move_to(time, values)
            patch(self._capacity)
            yield from patch.faults

    @cached_property
    def _layout(self) -> tuple[ndarray, sp.csr_array]:
        """The place of each entry of each cell and side in the pattern. Those of fixed nodes go past its end."""
        count, keys = self.dofs.count, []
        unknowns = self.dofs.expand(np.arange(1.0, count + 1)).astype(np.int64) - 1
        for patch in (*self._cells, *(patch for patch, _ in self._walls)):
            for nodes in [patch.dofs] if patch.across is None else [patch.dofs, patch.across]:
                rows, columns = unknowns[patch.dofs][:, None], unknowns[nodes]
                keys.append(np.where((rows < 0) | (columns < 0), count**2, rows * count + columns))
        entries, places = np.unique(np.concatenate(keys, axis=None), return_inverse=True)
        starts = np.searchsorted(entries, np.arange(count + 1) * count).astype(np.int32)
        columns = (entries[: starts[-1]] % max(count, 1)).astype(np.int32)
        return places, sp.csr_array((np.ones(len(columns), dtype=bool), columns, starts), (count, count))

    @property
    def pattern(self) -> sp.csr_array:
        """That of the matrix, on the unknowns."""
        return self._layout[1]

    def matrix(self, time: float, values: ndarray, rate: float, reach: ndarray | None = None) -> ndarray:
        """Its entries on the `pattern`, with the conductivity frozen at this state. `reach` is the last correction."""

        def of_cells(cells: CellPatch) -> ndarray:
            cells.move_to(time, values)
            return cells.stiffnesses() + cells.masses(cells.slope() + rate * self._heat_slope(cells, reach))

        parts = self._over_cells(of_cells)
        for patch, _ in self._walls:
            patch.move_to(time, values)
            entries = patch.masses(patch.slope())
            parts += [entries] if patch.across is None else [entries, -entries]
        places, pattern = self._layout
        return np.bincount(places, np.concatenate(parts, axis=None))[: pattern.nnz]
