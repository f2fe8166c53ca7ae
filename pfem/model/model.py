"""A case bound to a mesh."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np
from numpy import ndarray

from pfem.case import Case
from pfem.case.schema import Boundary, Material
from pfem.errors import InputError
from pfem.expressions import Expression, Scope
from pfem.expressions.scope import Given
from pfem.fem.coefficients import Coefficient, ConductivityField, evaluate, expressions_in, require
from pfem.fem.data import Datum
from pfem.fem.fitting import fit_to_jumps, may_jump
from pfem.fem.groups import find, has_condition, not_empty, off_axis
from pfem.fem.selections import is_moving, mark_sides, name_groups, selections
from pfem.mesh.geometry import CellPoints, side_centres
from pfem.mesh.mesh import Mesh
from pfem.mesh.refinement_map import RefinementMap
from pfem.model.meshing import build_mesh, degree_for


@dataclass(frozen=True, eq=False)
class Condition:
    name: str  # as the mesh has it
    key: str  # as the case has it
    data: Boundary
    sides: ndarray

    @property
    def kind(self) -> Literal["value", "influx", "exchange"]:
        return "value" if self.data.value is not None else "influx" if self.data.influx is not None else "exchange"

    def exchange(self, scope: Scope, cell_points: CellPoints) -> tuple[ndarray, ndarray]:
        """(h, supply) such that the influx is `supply - h u`."""
        data, whole = self.data, slice(None)
        if data.influx is not None:
            return np.zeros((1, 1)), evaluate(scope, data.influx, cell_points)
        given = data.h or data.resistance
        assert given is not None and data.ambient is not None
        values = evaluate(scope, given, cell_points)
        if data.h is None:
            require(values > 0, values, cell_points, whole, given.key, "positive (use `value` for a fixed surface)")
            values = 1 / values
        require(values >= 0, values, cell_points, whole, given.key, "zero or positive")
        return values, values * evaluate(scope, data.ambient, cell_points)


@dataclass(frozen=True, eq=False)
class Model:
    """Everything is derived from the mesh's groups, so `replace(model, mesh=...)` moves it to a refined mesh."""

    case: Case
    mesh: Mesh
    scope: Scope
    degree: int
    curved: frozenset[Expression] = frozenset()  # the data whose jumps the mesh follows only roughly

    @classmethod
    def of(cls, case: Case, mesh: Mesh | None = None) -> "Model":
        """`mesh` is what `build_mesh` gave for the same `[mesh]` table."""
        mesh = build_mesh(case) if mesh is None else mesh
        if case.mesh.axisymmetric:
            _check_axisymmetric(mesh)
        scope = Scope(case.parameters, mesh.extent)
        model = cls(case, mark_sides(case, mesh, scope), scope, degree_for(case, mesh.order))
        # The selections come first, since they say where the other data apply.
        model = model._cut_along([datum for _, datum in selections(case, model.mesh, scope)])
        model = replace(model, mesh=name_groups(case, model.mesh, scope))
        if any(scope.calls(expression) for expression in case_data(case)):
            model = model._cut_along([datum for datum, _ in model.data()])
            model = replace(model, mesh=name_groups(case, model.mesh, scope, model.curved))
        if model.mesh.kind != mesh.kind:
            note = f"The {mesh.kind.name} cells were split into simplices, so that they could be cut along a `where`."
            model = replace(model, mesh=replace(model.mesh, notes=(*mesh.notes, note)))
        return model

    def _cut_along(self, data: list[Datum]) -> "Model":
        fit = fit_to_jumps(
            self.mesh, [datum for datum in data if not is_moving(self.case, self.scope, datum.expression)]
        )
        return replace(self, mesh=fit.refinement.fine, curved=self.curved | fit.curved)

    def data(self) -> Iterator[tuple[Datum, bool]]:
        """Each coefficient and boundary datum that varies in space, and whether its reciprocal matters as much."""
        for coefficient in (self.conductivity, self.reaction, self.source):
            for index in coefficient.used if coefficient.varies else ():
                entry, cells = coefficient.entries[index], np.flatnonzero(coefficient.owner == index)
                is_divisor = coefficient is self.conductivity and np.ndim(entry) < 2
                for expression in filter(self.scope.varies, expressions_in(entry)):
                    yield Datum(expression, self.scope, self.mesh, "region", cells), is_divisor
        for condition in self.conditions:
            for key, expression in vars(condition.data).items():
                if key != "where" and expression is not None and self.scope.varies(expression):
                    yield Datum(expression, self.scope, self.mesh, "boundary", condition.sides), key == "resistance"

    @cached_property
    def has_moving_jumps(self) -> bool:
        data = case_data(self.case) if self.case.uncertain else ()
        return any(self.scope.varies(datum) and is_moving(self.case, self.scope, datum) for datum in data)

    def _all_data(self) -> list[Datum]:
        return [datum for _, datum in selections(self.case, self.mesh, self.scope)] + [one for one, _ in self.data()]

    def curved_data(self) -> list[Datum]:
        return [datum for datum in self._all_data() if datum.expression in self.curved] if self.curved else []

    def with_moving_jumps_cut(self) -> "Model":
        """For the reference, which serves one value of the inputs. `follow_jumps` then cuts along those too."""
        if not self.has_moving_jumps:
            return self
        jumping = [datum.expression for datum in filter(may_jump, self._all_data())]
        return replace(self, curved=self.curved | {one for one in jumping if is_moving(self.case, self.scope, one)})

    def follow_jumps(self, refinement: RefinementMap, closer: float = 1) -> RefinementMap:
        """A refinement of this mesh, cut again along the jumps that it follows only roughly."""
        data = self.on(refinement.fine).curved_data()
        refinement = refinement.then(fit_to_jumps(refinement.fine, data, closer).refinement)
        if refinement.fine is self.mesh:
            return refinement
        return refinement.with_fine(
            name_groups(self.case, refinement.fine, self.scope, {one.expression for one in data})
        )

    def on(self, mesh: Mesh) -> "Model":
        return self if mesh is self.mesh else replace(self, mesh=mesh)

    def with_inputs(self, values: Mapping[str, Given]) -> "Model":
        return replace(self, scope=self.scope.with_values(values))

    def with_unit_conductivity(self) -> "Model":
        """k = 1 everywhere, with no reaction and no source."""
        return replace(self, case=replace(self.case, equation=Material(Expression("1")), regions={}))

    @property
    def axisymmetric(self) -> bool:
        return self.case.mesh.axisymmetric

    def revolution(self, cell_points: CellPoints) -> ndarray:
        """The factor (q, cells) that turns a measure in the plane into that of the body."""
        return 2 * np.pi * np.abs(cell_points.coordinates[0]) if self.axisymmetric else np.ones((1, 1))

    @cached_property
    def conductivity(self) -> ConductivityField:
        return ConductivityField(self.case, self.mesh, self.scope, self.curved)

    @cached_property
    def reaction(self) -> Coefficient:
        return Coefficient(self.case, self.mesh, self.scope, "reaction", self.curved)

    @cached_property
    def source(self) -> Coefficient:
        return Coefficient(self.case, self.mesh, self.scope, "source", self.curved)

    @cached_property
    def conditions(self) -> list[Condition]:
        found: list[Condition] = []
        for word, data in self.case.boundaries.items():
            key = f"boundaries.{word}"
            name = find(self.mesh, word, "boundary", key)
            sides = not_empty(self.mesh.boundaries[name], key)
            if has_condition(data):
                condition = Condition(name, key, data, off_axis(self.mesh, sides))
                self._check(condition, found)
                found += [condition] * bool(len(condition.sides))
        return found

    def _check(self, condition: Condition, earlier: list[Condition]) -> None:
        mesh, key, influx = self.mesh, condition.key, condition.data.influx
        if not len(condition.sides) and (influx is None or self.scope.varies(influx) or self.scope.evaluate(influx)):
            raise InputError(f"{key}: lies on the axis, which has no area and is not a boundary. Remove this table.")
        inner = np.setdiff1d(condition.sides, mesh.outer, assume_unique=True)
        if condition.kind != "value" and inner.size:
            raise InputError(
                f"{key}: has facets inside the mesh, as at {mesh.place(side_centres(mesh, inner[:1])[0])}, where only "
                "a `value` can be given. Use a group of outer facets, or a thin region with a source."
            )
        for other in earlier:
            shared = np.intersect1d(condition.sides, other.sides, assume_unique=True)
            if shared.size:
                raise InputError(
                    f"{key}: shares facets with {other.key}, as at {mesh.place(side_centres(mesh, shared[:1])[0])}, "
                    "and a facet takes one condition. Narrow one of them, or use [boundaries.rest] for what is left."
                )

    def sides_with(self, *kinds: str) -> ndarray:
        return np.sort(np.concatenate([np.empty(0, dtype=int), *(c.sides for c in self.conditions if c.kind in kinds)]))

    @cached_property
    def insulated(self) -> ndarray:
        """The outer sides that no condition claims, those on the axis included."""
        return np.setdiff1d(self.mesh.outer, self.sides_with("value", "influx", "exchange"), assume_unique=True)

    def matrix_order(self, degree: int, affine: bool) -> int:
        """The lowest quadrature order that is exact for constant coefficients on affine cells, or two more."""
        gradients_only = self.mesh.kind.is_simplex and self.reaction.is_zero
        inexact = not affine or self.conductivity.varies or self.reaction.varies
        return 2 * (degree - gradients_only + inexact) + self.axisymmetric

    def load_order(self, degree: int, affine: bool) -> int:
        if self.source.varies:
            return 2 * degree + 2 * (self.mesh.dim < 3 or not self.mesh.kind.is_simplex)
        return degree + self.axisymmetric if affine else 2 * degree + 1 + self.axisymmetric


def case_data(case: Case) -> Iterator[Expression]:
    """Every coefficient, boundary datum and `where` of a case."""
    for table in (case.equation, *case.regions.values(), *case.boundaries.values()):
        yield from expressions_in(vars(table).values())


def _check_axisymmetric(mesh: Mesh) -> None:
    if mesh.dim == 3:
        raise InputError(
            "mesh.axisymmetric: the mesh is 3D. Give the 2D section, with x as the radius, or set it false."
        )
    if mesh.points[:, 0].min() < -1e-6 * mesh.extent:
        raise InputError(
            f"mesh.axisymmetric: x is the radius, but the mesh reaches x = {mesh.bounds[0, 0]:g}. "
            "Mesh only the half with x >= 0."
        )
