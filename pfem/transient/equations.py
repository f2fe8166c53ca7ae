"""The residual of a problem at any time and state, and a symmetric matrix near its slope.

A step needs both many times over, so all that does not change is kept at the points of the quadrature.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import scipy.sparse as sp
from numpy import ndarray

from pfem.errors import InputError
from pfem.expressions import Expression
from pfem.expressions.syntax import SOLUTION, TIME, Call
from pfem.fem.coefficients import conduct
from pfem.fem.constraints import DofMap
from pfem.fem.dofs import dof_map, with_facet_means
from pfem.fem.integrate import over_cells, over_sides, side_order
from pfem.fem.problem import Problem
from pfem.fem.space import Space
from pfem.fem.system import System
from pfem.fem.terms import Storage
from pfem.transient.enthalpy import Enthalpy
from pfem.transient.instants import at_time, bare, capacity_of, changing, expressions_of, matrix_data, projected
from pfem.transient.patches import Patch, WrongSign, uses_state
from pfem.transient.signals import Signals

_REACH = 0.5  # of the last correction


@dataclass(frozen=True, eq=False)
class Balance:
    """The equations at one state, over all nodes."""

    values: ndarray
    content: ndarray  # what is stepped: the stored heat at each node, or else the values
    storing: ndarray  # M du/dt
    residual: ndarray
    influxes: ndarray  # through each of the problem's `wall_sides`, by its terms
    faults: list[WrongSign]


class Equations:
    """rate (content(u) - known) + K(u) u = b(u). If the capacity changes in time, M(u) multiplies the first term."""

    def __init__(self, problem: Problem, space: Space, span: tuple[float, float], is_reference: bool = False) -> None:
        """`span` is about the range of u."""
        self.problem, self.space, self._is_reference = at_time(problem, 0), space, is_reference
        problem, scope = self.problem, problem.scope
        self.is_linear = not problem.is_nonlinear
        self.is_constant = self.is_linear and not changing(problem, matrix_data(problem))
        self._capacity = capacity_of(problem)
        capacities = problem.values_of(self._capacity).expressions
        self._enthalpies: dict[object, Enthalpy] = {}
        self.is_conservative = not changing(problem, capacities)
        for formula in (one for one in capacities if self.is_conservative and uses_state(scope, [one])):
            # Its size keeps the enthalpy rising where an iterate strays.
            size = (
                formula if scope.varies(formula) else Expression.of_steps((*formula.steps, Call("abs", 1)), formula.key)
            )
            signals = Signals(scope, [size], SOLUTION, np.zeros((3, 1)))
            if signals.factors is None:
                raise InputError(
                    f"{formula.key}: mixes u and the place inside one function, so its enthalpy is not known. Write it "
                    "as a sum of products of each alone, or give each region a formula of its own."
                )
            self._enthalpies[formula] = Enthalpy(signals, *span)
        self._capacities: dict[Patch, tuple[object, ndarray]] = {}  # the shapes that go with the enthalpy's channels
        self._cells = self._cell_patches()
        self._walls: list[tuple[Patch, ndarray]] = []
        for wall in problem.walls:
            across = space.nodes_across(problem.link(wall.name), wall.sides) if wall.has_jump else None
            for chunk in over_sides(problem, wall.sides, side_order(space)) if wall.terms else ():
                patch = Patch(chunk, space, bare(wall.terms), None if across is None else across[chunk.places].T)
                self._walls.append((patch, np.searchsorted(problem.wall_sides, wall.sides[chunk.places])))
        self._has_moving_values = bool(changing(problem, expressions_of(problem.constraints)))
        self.dofs = self._dofs_at(0)
        self.system = System(problem, space)
        self.system.dofs = self.dofs

    def _cell_patches(self) -> list[Patch]:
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
            Patch(chunk, space, terms)
            for label in range(labels.max() + 1)
            for chunk in over_cells(problem, order, 4 * space.dofs_per_cell, np.flatnonzero(labels == label))
        ]

    def _dofs_at(self, time: float) -> DofMap:
        problem = replace(self.problem, scope=self.problem.scope.with_values({TIME: time}))
        vars(problem)["walls"] = self.problem.walls
        dofs = dof_map(problem, self.space)
        return with_facet_means(dofs, problem, self.space) if self._is_reference else dofs

    def constrained(self, time: float, values: ndarray) -> ndarray:
        """The same at the unknowns, and as the constraints at that time demand elsewhere."""
        offsets = (self._dofs_at(time) if self._has_moving_values else self.dofs).offsets
        return offsets + self.dofs.expand(self.dofs.unknowns_of(values - offsets))

    def _heat(self, patch: Patch, u: ndarray) -> ndarray:
        """What a unit volume holds at these values."""
        on_mesh, prepared = self.problem.values_of(self._capacity), patch.uses(self._capacity)[2]
        if prepared is None:
            return patch(self._capacity) * u
        formula = on_mesh.formulas[on_mesh.choices[patch.chunk.points.cells[0]]]
        enthalpy = self._enthalpies[formula]
        enthalpy.reach(u)
        if self._capacities.get(patch, (None,))[0] is not enthalpy.channels:
            shapes = [np.atleast_2d(prepared(0, place)) for place in enthalpy.channels.places]
            steps = np.nan_to_num(np.stack(np.broadcast_arrays(*shapes), axis=-1), posinf=0, neginf=0)
            steps = np.abs(steps) if steps[..., 0].size == 1 else steps
            steps[..., 1:] -= steps[..., :1]
            self._capacities[patch] = enthalpy.channels, steps
        return np.vecdot(enthalpy(u), self._capacities[patch][1])

    def _heat_slope(self, patch: Patch, reach: ndarray | None) -> ndarray:
        """The capacity, or its mean over as far as u has just moved, which lets a point see a peak beside it."""
        exact = patch(self._capacity)
        if reach is None or not self._enthalpies or not self.is_conservative:
            return exact
        u = patch.u
        width = _REACH * np.abs(patch.shapes @ reach.take(patch.dofs)) + 1e-9 * (np.abs(u).max() or 1)
        return np.maximum(exact, (self._heat(patch, u + width) - self._heat(patch, u - width)) / (2 * width))

    def start(self, initial: Expression) -> tuple[ndarray, ndarray]:
        """The values and the content at t = 0."""
        values = projected(self.problem, self.space, initial)
        if not self.is_conservative:
            return values, values
        content = np.zeros(self.space.size)
        for patch in self._cells:
            given = self.problem.scope.evaluate(initial, patch.places)
            patch.time, patch.u = 0.0, np.broadcast_to(given, patch.measures.shape)
            content += patch.summed(patch.shapes.T @ (self._heat(patch, patch.u) * patch.measures))
        return values, content

    def balance(self, time: float, values: ndarray, rate: float, known: ndarray) -> Balance:
        problem, (residual, stored), faults = self.problem, np.zeros((2, self.space.size)), list[WrongSign]()
        for patch in self._cells:
            nodal, inverse, (dim, q, width) = (
                patch.move_to(time, values),
                patch.chunk.points.inverse,
                patch.gradients.shape,
            )
            table = patch.gradients.reshape(-1, width)
            gradient = np.einsum("ai...,a...->i...", inverse, (table @ (nodal - nodal[0])).reshape(dim, q, -1))
            flux = conduct(patch.density("diffusion"), gradient) * patch.measures
            of_cells = table.T @ np.einsum("ai...,i...->a...", inverse, flux).reshape(dim * q, -1)
            if patch.has_uptake:
                of_cells += patch.shapes.T @ (patch.uptake() * patch.measures)
            residual += patch.summed(of_cells)
            if self.is_conservative:
                heat = self._heat(patch, patch.u)
            else:
                heat = patch(self._capacity) * (patch.shapes @ (nodal - known.take(patch.dofs)))
            stored += patch.summed(patch.shapes.T @ (heat * patch.measures))
            faults += patch.faults
        influxes = np.zeros(len(problem.wall_sides))
        for patch, rows in self._walls:
            patch.move_to(time, values)
            uptake = patch.uptake() * patch.measures
            residual += patch.summed(patch.shapes.T @ uptake)
            influxes[rows] = -uptake.sum(axis=0)
            faults += patch.faults
        if problem.sources:
            scope = problem.scope.with_values({TIME: time})
            np.subtract.at(residual, problem.source_vertices, [scope.evaluate(one.rate) for one in problem.sources])
        storing = rate * (stored - known if self.is_conservative else stored)
        if not np.isfinite(residual + storing).all():
            raise InputError("time: the state has grown past all numbers.")
        content = stored if self.is_conservative else values
        return Balance(values, content, storing, residual + storing, influxes, faults)

    def capacity_faults(self, time: float, values: ndarray) -> Iterator[WrongSign]:
        """The enthalpy is a table, so the sign of the capacity is checked apart."""
        for patch in self._cells if self._enthalpies else ():
            patch.move_to(time, values)
            patch(self._capacity)
            yield from patch.faults

    @cached_property
    def _pattern(self) -> tuple[ndarray, ndarray, ndarray]:
        """The place of each entry of each cell and side in the matrix, then its columns and the starts of its rows."""
        size, keys = self.space.size, []
        for patch in (*self._cells, *(patch for patch, _ in self._walls)):
            for columns in [patch.dofs] if patch.across is None else [patch.dofs, patch.across]:
                keys.append((patch.dofs[:, None].astype(np.int64) * size + columns).ravel())
        entries, places = np.unique(np.concatenate(keys), return_inverse=True)
        starts = np.searchsorted(entries, np.arange(size + 1) * size)
        return places, (entries % size).astype(np.int32), starts.astype(np.int32)

    def matrix(self, time: float, values: ndarray, rate: float, reach: ndarray | None = None) -> sp.csr_array:
        """On the unknowns, with the conductivity frozen at this state. `reach` is the last correction."""
        parts = []

        def masses(patch: Patch, density: ndarray | float) -> ndarray:
            products = (patch.shapes[:, :, None] * patch.shapes[:, None]).reshape(len(patch.shapes), -1)
            return products.T @ (density * patch.measures)

        for patch in self._cells:
            patch.move_to(time, values)
            inverse, diffusion = patch.chunk.points.inverse, patch.density("diffusion")
            if diffusion.ndim == 4:
                metric = np.einsum("ai...,ij...,bj...->ab...", inverse, diffusion, inverse) * patch.measures
            else:
                metric = np.einsum("ai...,bi...->ab...", inverse, inverse) * (diffusion * patch.measures)
            pairs = np.einsum("aqi,bqj->ijabq", patch.gradients, patch.gradients).reshape(len(patch.dofs) ** 2, -1)
            uptake = patch.slope(self.is_linear)
            parts.append(
                pairs @ metric.reshape(pairs.shape[1], -1)
                + masses(patch, rate * self._heat_slope(patch, reach) + uptake)
            )
        for patch, _ in self._walls:
            patch.move_to(time, values)
            entries = masses(patch, patch.slope(self.is_linear))
            parts += [entries, -entries][: 1 + (patch.across is not None)]
        places, columns, starts = self._pattern
        data = np.bincount(places, np.concatenate([part.ravel() for part in parts]))
        return self.dofs.reduce(sp.csr_array((data, columns, starts), shape=(self.space.size,) * 2))
