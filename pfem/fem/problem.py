"""A boundary value problem on a mesh. It knows nothing of case files."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from numpy import ndarray

from pfem.base.expressions import Expression, Scope
from pfem.base.expressions.scope import Given
from pfem.base.expressions.switches import Breaks, Switches
from pfem.base.expressions.syntax import GRADIENT_NAMES, TIME, VARIABLES, expressions_in
from pfem.base.parallel.cached import cached_property
from pfem.fem.coefficient_values import CoefficientOnMesh
from pfem.fem.coefficients import Coefficient
from pfem.fem.constraints import Constraint
from pfem.fem.data import Datum
from pfem.fem.equations import GoverningEquations
from pfem.fem.homogenised import Homogenised, homogenised
from pfem.fem.integrand import Integrand
from pfem.fem.point_state import PointState, SolutionState
from pfem.fem.point_values import PointData
from pfem.fem.radiosity import Enclosure, Irradiation, enclosures_of
from pfem.fem.selections import Group, Selections
from pfem.fem.space import Space
from pfem.fem.terms import Density, PointSource, Term
from pfem.mesh.geometry import CellPoints, cell_measures, chunks, side_measures, side_shares
from pfem.mesh.mesh import Mesh, Placement
from pfem.mesh.primitives import Primitive
from pfem.mesh.smooth.shape import locator_for

# A run in time poses many problems on the same cells.
_SOURCE_VERTICES: WeakKeyDictionary[Placement, dict[tuple, ndarray]] = WeakKeyDictionary()


def _no_primitives(_: Scope) -> list[Primitive]:
    return []


@dataclass(frozen=True, eq=False)
class Problem(GoverningEquations):
    """Find the u that meets the constraints, and for which the terms balance against every test function.

    Terms and constraints refer to the mesh's groups by name, so `on` moves a problem to a refined mesh.

    >>> from pfem.fem.constraints import FixedValue
    >>> from pfem.fem.system import System
    >>> from pfem.fem.terms import Diffusion, Source
    >>> from pfem.mesh.cells import LINE
    >>> from pfem.mesh.grids import box_mesh
    >>> zero, one = Coefficient(Expression("0")), Coefficient(Expression("1"))
    >>> rod = Problem(box_mesh([[0, 1]], [2], LINE), (Diffusion(one), Source(one)), (FixedValue("xmin", zero),))
    >>> system = System(rod, Space(rod.mesh, 1))
    >>> system.dofs.complete(np.linalg.solve(system.A.toarray(), system.b)).round(6).tolist()
    [0.0, 0.375, 0.5]
    """

    axisymmetric: bool = False  # x is the radius, and integrals are for the whole revolution
    selections: Selections = field(default_factory=Selections)
    curved: frozenset[Expression] = frozenset()  # the data whose jumps the mesh follows only roughly
    moving: frozenset[Expression] = frozenset()  # those whose jumps move with uncertain inputs, and are not cut along
    dimensions: frozenset[str] = frozenset()  # the parameters that may vary, and that the mesh moves with
    primitives: Callable[[Scope], list[Primitive]] = _no_primitives  # that the mesh was drawn with
    sources: tuple[PointSource, ...] = ()
    symmetric: tuple[str, ...] = ()  # the boundaries that are planes of symmetry, which mirror radiation
    initial: Coefficient | None = None  # the state at t = 0, of the fields that are given one
    average: Expression | None = None  # of u, where nothing else fixes its level
    weights: tuple[tuple[Expression, Group], ...] = ()  # of quantities, which a mesh must resolve as it does the data
    probes: tuple[tuple[float, ...], ...] = ()  # the points that quantities are asked at
    state: SolutionState | None = None  # that it is made linear about; without one, u has its typical value
    has_moving_fronts: bool = False  # in time, where a front passes all Gauss points in turn, so few need splitting
    rate: float = 0.0  # at which u grows, which makes the matrix K + rate M
    is_reference: bool = False  # for measuring the error, which takes the other bound on detail finer than the cells

    def on(self, mesh: Mesh) -> "Problem":
        return self if mesh is self.mesh else replace(self, mesh=mesh, state=None)

    @cached_property
    def switches(self) -> dict[Term, Switches]:
        """The places in u where each term's flux or source changes too suddenly for a Gauss rule, if it has any."""
        found = {}
        on_contacts = {wall.name for wall in self.walls if wall.has_jump}
        for term in (term for term in self.nonlinear_terms if term.gives("flux") or term.gives("source")):
            if term.boundary in on_contacts or term.is_skin:
                continue
            breaks: Breaks = "sharp" if not self.has_moving_fronts else "abrupt" if term.gives("source") else "narrow"
            data = [one for datum in term.coefficients if datum.variables(self.scope) for one in datum.expressions]
            found[term] = Switches(self.scope, data, self.variables, breaks)
        return {term: switches for term, switches in found.items() if switches}

    @cached_property
    def ramped(self) -> dict[int, Switches]:
        """The jumps in u that no rule is split at, by the `id` of each conductivity. Ramps take their place."""
        data = [one for term in self.flux_terms for one in term.coefficients] if self.has_moving_fronts else []
        found = {id(one): Switches(self.scope, one.expressions, one.variables(self.scope), "lone") for one in data}
        return {key: switches for key, switches in found.items() if switches}

    def about(self, space: Space, values: ndarray) -> "Problem":
        """Return the linear problem whose residual at these values is the true one. A linear one stays as it is."""
        if not self.is_nonlinear:
            return self
        problem = replace(self, state=SolutionState(space, values))
        # An iteration would find these again and again.
        vars(problem).update(walls=self.walls, skins=self.skins, switches=self.switches, ramped=self.ramped)
        return problem

    def at_time(self, time: float, rate: float = 0.0) -> "Problem":
        return replace(self, scope=self.scope.with_values({TIME: float(time)}), rate=rate)

    @cached_property
    def _densities(self) -> dict[int, set[Density]]:
        found = {id(term): set(term.structure.densities) for term in self.terms}
        for term in self.terms:
            if term.gives("source") and any(term is one for one in self.nonlinear_terms):
                found[id(term)] |= {"mass", "load"} if self._uses_own(term, VARIABLES) else {"load"}
            if "diffusion" in term.structure.densities and self._uses_own(term, GRADIENT_NAMES):
                found[id(term)].add("imposed")
            if term.gives("stored") and self.rate:
                found[id(term)].add("mass")
        return found

    def densities_of(self, term: Term) -> set[Density]:
        """Return the densities that one of this problem's terms adds to."""
        return self._densities[id(term)]

    def has_load(self, term: Term) -> bool:
        return not self.densities_of(term).isdisjoint(("load", "imposed"))

    def with_values(self, values: Mapping[str, Given]) -> "Problem":
        """Return the problem with other values of some inputs, and with the groups that those choose."""
        scope = self.scope.with_values(values)
        return replace(self, scope=scope, mesh=self.selections.applied(self.mesh, scope, self.moving, self.moving))

    @cached_property
    def _on_mesh(self) -> dict[int, CoefficientOnMesh]:
        holders: tuple[Term | Constraint, ...] = (*self.terms, *self.constraints)
        return {
            id(coefficient): CoefficientOnMesh(
                coefficient,
                self.mesh,
                self.scope,
                None if holder.boundary else self.curved,
                self.is_reference,
                follows_state=self.state is not None and bool(coefficient.variables(self.scope)),
            )
            for holder in holders
            for coefficient in holder.coefficients
        }

    def values_of(self, coefficient: Coefficient) -> CoefficientOnMesh:
        """Return a coefficient of one of this problem's terms or constraints, laid on the mesh."""
        return self._on_mesh[id(coefficient)]

    @cached_property
    def _measures(self) -> dict[int, ndarray]:
        return {}

    def measures_for(self, total: Coefficient) -> ndarray:
        """Return, for each formula of a term's coefficient, the measure of the cells or the sides that it is for."""
        if id(total) not in self._measures:
            values, mesh = self.values_of(total), self.mesh
            name = next(term.boundary for term in self.terms if any(one is total for one in term.coefficients))
            if name is None:
                measures = np.bincount(values.choices, cell_measures(mesh, self.axisymmetric) * ~mesh.in_shell)
            else:
                measures = side_measures(mesh, sides := Group("boundary", (name,)).members(mesh), self.axisymmetric)
                measures = (measures / side_shares(mesh, sides)).sum(keepdims=True)
            self._measures[id(total)] = measures
        return self._measures[id(total)]

    @cached_property
    def source_vertices(self) -> ndarray:
        if not self.sources:
            return np.empty(0, dtype=int)
        mesh, points = self.mesh, tuple((source.field, source.point) for source in self.sources)
        if points not in (known := _SOURCE_VERTICES.setdefault(mesh.placement, {})):
            vertices = np.empty(len(points), dtype=int)
            for number in {source.field for source in self.sources}:
                rows = [row for row, source in enumerate(self.sources) if source.field == number]
                sites = locator_for(mesh, number).locate([self.sources[row].point for row in rows])
                vertices[rows] = mesh.cells[sites.cells, mesh.kind.shape(1, sites.local).argmax(axis=1)]
            known[points] = vertices
        return known[points]

    @cached_property
    def source_rates(self) -> ndarray:
        return np.array([float(self.scope.evaluate(source.rate)) for source in self.sources])

    @cached_property
    def cell_terms(self) -> tuple[Term, ...]:
        """The terms that lie on the cells, but for any whose coefficients are all zero."""
        return tuple(
            term
            for term in self.terms
            if term.boundary is None
            and (
                any(term is one for one in self.nonlinear_terms)
                or term.gives("flux")
                or not term.coefficients
                or not all(self.values_of(one).is_zero for one in term.coefficients)
            )
        )

    def coefficients_in(self, *densities: Density) -> list[CoefficientOnMesh]:
        """Return the coefficients of the cell terms that add to any of these densities."""
        terms = (term for term in self.cell_terms if not self.densities_of(term).isdisjoint(densities))
        return [self.values_of(coefficient) for term in terms for coefficient in term.coefficients]

    @property
    def has_fine_detail(self) -> bool:
        return any(values.sampled for values in self._on_mesh.values())

    @property
    def is_averaged(self) -> ndarray:
        """For each cell, whether its diffusion is an average of finer detail, whose steps are not real."""
        masks = [one.rows >= 0 for values in self.coefficients_in("diffusion") for one in values.averages.values()]
        return np.any([np.zeros(self.mesh.n_cells, dtype=bool), *masks], axis=0)

    @cached_property
    def homogenised(self) -> Homogenised | None:
        return homogenised(self.flux_terms, self.values_of)

    def has(self, density: Density) -> bool:
        return any(density in self.densities_of(term) for term in self.cell_terms)

    def varies(self, *densities: Density) -> bool:
        """Return whether any of these densities changes inside cells."""
        of_state = [term for term in self.cell_terms if not term.structure.is_linear] if self.state else []
        is_stretched = self.mesh.shell is not None and not {"diffusion", "mass"}.isdisjoint(densities)
        return (
            is_stretched
            or any(one.varies for one in self.coefficients_in(*densities))
            or any(not self.densities_of(term).isdisjoint(densities) for term in of_state)
        )

    def materials(self, *densities: Density) -> ndarray:
        """Return a label from 0 up for each cell, which is equal where these densities have the same formulas."""
        return self.labels_of(self.coefficients_in(*densities))

    def examples_of(self, *densities: Density) -> ndarray:
        """Return one cell of each of those `materials`."""
        labels = self.materials(*densities)
        cells = np.empty(labels.max() + 1, dtype=int)
        cells[labels] = np.arange(len(labels))
        return cells

    def labels_of(self, coefficients: list[CoefficientOnMesh]) -> ndarray:
        labels = np.zeros(self.mesh.n_cells, dtype=np.int32)
        for coefficient in coefficients:
            if len(coefficient.used) > 1:
                pairs = labels * len(coefficient.formulas) + coefficient.choices
                labels = (np.cumsum(np.bincount(pairs) > 0, dtype=np.int32) - 1)[pairs]
        return labels

    def integrand(self, points: CellPoints, terms: tuple[Term, ...] | None = None) -> Integrand:
        """Return the densities of all cell terms, unless others are given."""
        jump, solution = None, self.state
        if terms and any(term.acts_on_jump for term in terms):
            link = self.link(str(terms[0].boundary))
            jump = partial(solution.jump_at, points, link) if solution else partial(np.zeros, (1, 1))
        state = PointState(PointData(self, [points]), solution, jump=jump)
        return Integrand(state, self.cell_terms if terms is None else terms, self.rate)

    @cached_property
    def conductivities(self) -> ndarray:
        """For each cell, the diffusion at its centre, or the trace of a tensor."""
        sizes = np.empty(self.mesh.n_cells)
        for cells in chunks(self.mesh, 8):
            values = self.integrand(CellPoints(self.mesh, cells, self.mesh.kind.centre[None])).diffusion
            sizes[cells] = (np.trace(values) if values.ndim == 4 else values)[0]
        return sizes

    @property
    def symmetric_sides(self) -> ndarray:
        return np.unique(np.concatenate([np.empty(0, dtype=int), *map(self.sides_of, self.symmetric)]))

    @cached_property
    def _enclosures(self) -> dict[bool, list[Enclosure]]:
        return {}

    def enclosures(self, enthalpies: Any = None) -> list[Enclosure]:
        """Return the faces that see each other across voids, and those that do across gases."""
        if (is_stepped := enthalpies is not None) not in self._enclosures:
            self._enclosures[is_stepped] = enclosures_of(self, enthalpies)
        return self._enclosures[is_stepped]

    def irradiations(self, solution: SolutionState, time: float = 0.0, enthalpies: Any = None) -> list[Irradiation]:
        known = solution.kept.setdefault(self, {})
        if time not in known:
            known[time] = [enclosure.at(solution, time) for enclosure in self.enclosures(enthalpies)]
        return known[time]

    def irradiation(self, state: PointState, is_gas: bool) -> ndarray:
        """Return what the sides of some points receive from a void or from a gas, or nan if they are in neither."""
        assert state.solution is not None
        enthalpies = state.data.enthalpies
        each = zip(self.enclosures(enthalpies), self.irradiations(state.solution, state.time, enthalpies), strict=True)
        for enclosure, now in each:
            if enclosure.is_gas == is_gas:
                return enclosure.received_by(state.data.sides, now)
        return np.full((1, state.data.size), np.nan)

    def data(self, varying: bool = True) -> Iterator[Datum]:
        """Yield each coefficient's expressions, with the cells or sides that use them; by default, those that vary."""
        for coefficient in (one for term in self.terms if term.boundary is None for one in term.coefficients):
            values = self.values_of(coefficient)
            for number in values.used if values.varies or not varying else ():
                cells, formula = np.flatnonzero(values.choices == number), values.formulas[number]
                is_divisor = _is_divisor(coefficient) and np.ndim(formula) < 2  # type: ignore[arg-type]
                for expression in expressions_in(formula):
                    if not varying or self.scope.varies(expression):
                        yield Datum(expression, self.scope, self.mesh, "region", cells, is_divisor)
        for wall in (*self.walls, *self.skins):
            for coefficient in wall.coefficients:
                for expression in expressions_in(coefficient.formulas):
                    if not varying or self.scope.varies(expression):
                        yield Datum(expression, self.scope, self.mesh, "boundary", wall.sides, _is_divisor(coefficient))

        for weight, group in self.weights:
            yield Datum(weight, self.scope, self.mesh, group.role, group.members(self.mesh))

    def revolution(self, points: CellPoints) -> ndarray:
        """Return the factor (q, cells) that turns a measure in the plane into that of the body."""
        return 2 * np.pi * np.abs(points.coordinates[0]) if self.axisymmetric else np.ones((1, 1))

    def matrix_order(self, degree: int, affine: bool) -> int:
        """Return the lowest quadrature order that is exact for constant coefficients on affine cells, or two more."""
        sources = [term for term in self.nonlinear_terms if term.gives("source") and term.boundary is None]
        gradients_only = self.mesh.kind.is_simplex and not self.has("mass") and not sources
        inexact = not affine or self.varies("diffusion", "mass")
        inexact = inexact or any(self.values_of(one).varies for term in sources for one in term.coefficients)
        # The sources that couple fields are as smooth as those, so a rule for the product of two functions serves.
        is_coupled = self.mesh.is_stacked and self.mesh.kind.is_simplex and affine and self.mesh.dim > 1
        return 2 * (degree + min(inexact - gradients_only, not is_coupled)) + self.axisymmetric

    def load_order(self, degree: int, affine: bool) -> int:
        if self.varies("load", "imposed"):
            return 2 * degree + 2 * (self.mesh.dim < 3 or not self.mesh.kind.is_simplex)
        return degree + self.axisymmetric if affine else 2 * degree + 1 + self.axisymmetric


def _is_divisor(coefficient: Coefficient) -> bool:
    return coefficient.sign is not None and not coefficient.sign.allows_zero
