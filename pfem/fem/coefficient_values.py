"""The values of a coefficient on a mesh, with averages where its detail is finer than the cells."""

from collections.abc import Callable
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from numpy import ndarray

from pfem.base import tuning
from pfem.base.expressions import Expression, Scope
from pfem.base.expressions.derivatives import derivative
from pfem.base.expressions.prepared import Separated
from pfem.base.expressions.syntax import TIME, expressions_in
from pfem.base.expressions.variables import variables_in
from pfem.base.parallel.cached import cached_property
from pfem.errors import InputError
from pfem.fem.coefficients import Coefficient, Sign
from pfem.fem.fine_detail import (
    UNRESOLVED,
    Averages,
    can_sample,
    needs_sampling,
    sample_count,
    side_averages,
    spread_points,
)
from pfem.fem.mesh_arrays import in_cells
from pfem.mesh.geometry import CellPoints, cell_measures
from pfem.mesh.mesh import Mesh, Placement

_ASYMMETRY = 1e-9  # of a tensor's largest entry: what rounding in the user's own formulas may leave
_KEPT: WeakKeyDictionary[Placement, dict[Any, Any]] = WeakKeyDictionary()
_MOST_KEPT = 8
_CHECKED_CELLS = 64  # in which a datum must have changed by one factor, to be taken as scaled
_SAME_FACTOR = 1e-12
Places = ndarray | slice  # some of the cells of a `CellPoints`
Scalars = Callable[[Expression, CellPoints, Places], ndarray]


class CoefficientOnMesh:
    """A coefficient on a mesh. `choices` has each cell's place in `formulas`, and `used` those that occur."""

    def __init__(
        self,
        coefficient: Coefficient,
        mesh: Mesh,
        scope: Scope,
        curved: frozenset[Expression] | None,
        is_reference: bool = False,
        follows_state: bool = False,
    ) -> None:
        """The mesh is cut along the jumps of the `curved` expressions, but only roughly. That is None on a boundary."""
        self.mesh, self.is_reference = mesh, is_reference or UNRESOLVED in mesh.cell_arrays
        self.formulas, self.sign, self.scope, self.curved = coefficient.formulas, coefficient.sign, scope, curved
        self.choices, self.used = np.broadcast_to(np.int32(0), mesh.n_cells), [0]
        if coefficient.regions:
            self.choices = self.choices.copy()
            for number, (name, _) in enumerate(coefficient.regions, 1):
                self.choices[mesh.regions[name]] = number
            self.used = np.flatnonzero(np.bincount(self.choices)).tolist()
        self.expressions = list(expressions_in(self.formulas[number] for number in self.used))
        self.varies = follows_state or any(map(scope.varies, self.expressions))
        self.is_tensor = any(isinstance(self.formulas[number], tuple) for number in self.used)
        self._separated: dict[object, Separated | None] = {}
        self._later: CoefficientOnMesh | None = None
        self._detailed = {expression for expression in self.expressions if needs_sampling(scope, expression)}
        in_some_cells = self.expressions if UNRESOLVED in mesh.cell_arrays and curved is not None else ()
        self.sampled = self._detailed | {expression for expression in in_some_cells if can_sample(scope, expression)}

    @property
    def is_zero(self) -> bool:
        return not self.varies and not any(self.scope.evaluate(expression) for expression in self.expressions)

    def at(self, points: CellPoints, scalars: Scalars | None = None, is_checked: bool = True, rows: int = 1) -> ndarray:
        """Return scalars (q, cells), or tensors (dim, dim, q, cells). q = 1 unless they vary in cells.

        `scalars` takes the place of the method of that name, which evaluates one expression, and gives so many `rows`.
        """
        dim, choices, scalars = points.mesh.dim, self.choices[points.cells], scalars or self.scalars
        result = np.zeros((*(dim, dim) * self.is_tensor, len(points.local) if self.varies else rows, len(choices)))
        present = self.used if len(self.used) == 1 else np.flatnonzero(np.bincount(choices))
        for number in present:
            formula, places = self.formulas[number], slice(None) if len(present) == 1 else choices == number
            if isinstance(formula, Expression):
                values = scalars(formula, points, places)
                if is_checked:
                    self.check(values, points, places, formula.key)
                result[..., places] = np.multiply.outer(np.eye(dim), values) if self.is_tensor else values
            elif formula is not None:
                result[..., places] = self._tensors(formula, points, places, scalars, is_checked)
        return result

    def scalars(self, expression: Expression, points: CellPoints, places: Places) -> ndarray:
        mesh = points.mesh
        if self.curved is not None and expression in self.sampled:
            averages, some = self.averages[expression], points.only(places)
            is_smooth, values = averages.rows[some.cells] < 0, np.empty((len(some.local), len(some.cells)))
            values[:, ~is_smooth] = averages.at(some.only(~is_smooth))
            if is_smooth.any():
                values[:, is_smooth] = self.as_given(expression, some.only(is_smooth))
            return values
        if self.takes_averages(expression):
            return side_averages(points.only(places), partial(self.as_given, expression), self.is_reference)
        if expression in (self.curved or ()) and self.scope.varies(expression):
            # Each cell lies wholly on its centre's side of a curved jump, as it does of a region's edge.
            some = points.only(places)
            with_centre = CellPoints(mesh, some.cells, np.insert(some.local, 0, mesh.kind.centre, axis=0))
            values = in_cells(self.scope, with_centre).evaluate(
                expression, mesh.to_world(with_centre.coordinates.T).T, finite=False, as_first=True
            )
            if np.isfinite(values).all():
                return values[1:]
        return self.as_given(expression, points, places)

    @cached_property
    def is_averaged(self) -> bool:
        """Whether it is a conductivity that some cells take an average of."""
        is_wanted = self.sign is not None and self.sign.is_in_series and self.curved is not None
        return is_wanted and any((one.rows >= 0).any() for one in self.averages.values())

    def at_time(self, time: float) -> "CoefficientOnMesh":
        """Return it at another time. Only a conductivity that has averages now is worth sampling again."""
        if (later := self._later) is None or later.scope.values[TIME] != time:
            later = copy(self)
            later.scope, later._later = self.scope.with_values({TIME: time}), None
            later.sampled = self.sampled if self.is_averaged else set()
            later.averages = {expression: self._followed(expression, later) for expression in later.sampled}
            self._later = later
        return later

    def _followed(self, expression: Expression, later: "CoefficientOnMesh") -> Averages:
        """Return the averages at a later time. They need no new samples if time only scales the datum."""
        averages = self.averages[expression]
        if not len(rough := np.flatnonzero(averages.rows >= 0)):
            return averages
        points = CellPoints(self.mesh, rough[:: len(rough) // _CHECKED_CELLS + 1], spread_points(self.mesh.kind, 16))
        with np.errstate(all="ignore"):
            logs = np.log(later.as_given(expression, points) / self.as_given(expression, points))
        is_scaled = np.ptp(logs) < _SAME_FACTOR and averages.signs.all()
        return replace(averages, nodal=averages.nodal + logs.mean()) if is_scaled else later._sample(expression)

    def takes_averages(self, expression: Expression) -> bool:
        """Return whether averages stand for its fine detail, as they do in cells and for the conductance of a sheet."""
        is_sheet = self.sign is not None and self.sign.is_in_series and self.mesh.dim > 1
        return expression in self.sampled and (self.curved is not None or is_sheet)

    def as_given(
        self, expression: Expression, points: CellPoints, places: Places = slice(None), finite: bool = True
    ) -> ndarray:
        if not self.scope.varies(expression):
            return self.scope.evaluate(expression, finite=finite).reshape(1, 1)
        world = points.mesh.to_world(points.coordinates[..., places].T).T
        return in_cells(self.scope, points, places).evaluate(expression, world, finite=finite)

    def sign_of(self, expression: Expression) -> Sign | None:
        """Return the sign that one of its expressions must have. An entry of a full tensor has none."""
        entries = (formula if isinstance(formula, tuple) else (formula,) for formula in self.formulas)
        return self.sign if any(expression in listed for listed in entries) else None

    def separated(self, expression: Expression, variables: tuple[str, ...], by: str | None) -> Separated | None:
        """Split an expression, or its derivative by a name, at the variables. None stands for a derivative of zero."""
        if (key := (expression, variables, by)) not in self._separated:
            found = derivative(self.scope, expression, by) if by else expression
            self._separated[key] = Separated.of(self.scope, found, variables) if found else None
        return self._separated[key]

    @cached_property
    def averages(self) -> dict[Expression, Averages]:
        """The last are kept with the cells, since one solve poses its problem on them several times."""
        if not self.sampled:
            return {}
        kept = _KEPT.setdefault(self.mesh.placement, {})
        key = self.formulas, self.sign, self.is_reference, frozenset(self.sampled)
        scope, choices, averages = kept.get(key, (None, None, {}))
        if scope is not self.scope or not np.array_equal(choices, self.choices):
            averages = {expression: self._sample(expression) for expression in self.sampled}
            kept.pop(key, None)
            for old in list(kept)[:-_MOST_KEPT]:
                kept.pop(old, None)
            kept[key] = self.scope, self.choices, averages
        return averages

    def _sample(self, expression: Expression) -> Averages:
        mesh = self.mesh
        users = [number for number in self.used if expression in expressions_in(self.formulas[number])]
        is_used, is_scalar = np.isin(self.choices, users), expression in self.formulas

        def sample(cells: ndarray, local: ndarray) -> ndarray:
            points = CellPoints(mesh, cells, local)
            values = self.as_given(expression, points)
            if is_scalar:
                self.check(values, points, slice(None), expression.key)
            return values

        measures = cell_measures(mesh) * is_used * (expression in self._detailed or mesh.cell_arrays[UNRESOLVED])
        sign = self.sign_of(expression)
        is_divisor = sign is not None and sign.is_in_series

        def averaged(weights: ndarray) -> Averages:
            wanted = sample_count(self.scope, expression) * weights / (weights.sum() or 1)
            return Averages.of(mesh.kind, wanted, sample, is_divisor, self.sign is None, self.is_reference)

        found = averaged(measures)
        if not (is_divisor and self.is_reference):
            return found
        # The samples miss a thin barrier in some cells, which leaves holes in it. So as many go there again.
        near = measures * np.isin(mesh.cells, mesh.cells[found.rows >= 0]).any(axis=1)
        return averaged(near) if 0 < near.sum() < tuning.RESAMPLED_SHARE * measures.sum() else found

    @cached_property
    def is_rough(self) -> ndarray:
        """For each cell, whether the average of each entry by itself is too poor to stand for a conductivity."""
        found, is_full = np.zeros(self.mesh.n_cells, dtype=bool), any(np.ndim(one) == 2 for one in self.formulas)  # type: ignore[arg-type]
        for averages in self.averages.values() if self.can_be_homogenised and (is_full or self.is_reference) else ():
            is_wanted = (np.ptp(averages.nodal, axis=0) == 0) | (self.is_tensor and self.is_reference)
            found |= np.append(is_wanted, False)[averages.rows]
        return found

    @property
    def can_be_homogenised(self) -> bool:
        """Whether the time and the solution change no more than its size, as is assumed of a scalar."""
        follows_u = any(variables_in(one.names, self.scope.parameters) for one in self.expressions)
        is_changing = any(TIME in self.scope.depends_on(one) for one in self.expressions)
        is_scalar_conductivity = self.sign is not None and not self.is_tensor
        return is_scalar_conductivity or not (follows_u or is_changing)

    def _tensors(
        self, formula: tuple, points: CellPoints, places: Places, scalars: Scalars, is_checked: bool
    ) -> ndarray:
        mesh, parts, size = points.mesh, list(expressions_in(formula)), len(formula)
        key = parts[0].key.rstrip(".0123456789")
        if size != mesh.dim and not (size == 3 and mesh.frame):
            raise InputError(f"{key}: has {size} rows, but the mesh is {mesh.dim}D. Give it {mesh.dim}, or one number.")
        values = np.array(np.broadcast_arrays(*(scalars(part, points, places) for part in parts)))
        if len(parts) == size:
            tensor = np.eye(size)[:, :, None, None] * values
        else:
            tensor = values.reshape(size, size, *values.shape[1:])
        mirrored = [(formula[i][j], formula[j][i]) for i in range(size * (len(parts) > size)) for j in range(i)]
        is_alike = all(upper == lower for upper, lower in mirrored)
        if not is_alike and np.abs(tensor - tensor.swapaxes(0, 1)).max() > _ASYMMETRY * np.abs(tensor).max():
            raise InputError(f"{key}: is not symmetric. Give row i, column j the same value as row j, column i.")
        if mesh.frame and size != mesh.dim:
            tensor = np.einsum("ai,ij...,bj->ab...", mesh.frame.axes, tensor, mesh.frame.axes)
        if is_checked and not _is_positive(tensor):
            # In a rough cell the samples are checked, and only the trace of these averages is used.
            is_replaced = self.is_rough[points.cells[places]] if self.sampled and scalars != self.as_given else False
            least = np.where(is_replaced, 1.0, np.linalg.eigvalsh(tensor.T)[..., 0].T)
            self.check(least, points, places, f"{key} (its least eigenvalue)")
        return tensor

    def check(self, values: ndarray, points: CellPoints, places: Places, key: str) -> None:
        if self.sign is None or (holds := values >= 0 if self.sign.allows_zero else values > 0).all():
            return
        q, cell = np.argwhere(~holds)[0]
        place = f" at {points.mesh.place(points.coordinates[..., places][:, q, cell])}" if holds.size > 1 else ""
        raise InputError(
            f"{key}: is {values[q, cell]:.4g}{place}, but must be {self.sign.demand}. Check its sign and formula."
        )


def _is_positive(tensor: ndarray) -> bool:
    """Return whether all the tensors (dim, dim, ...) are positive definite, which their pivots tell cheaply."""
    while len(tensor) and (tensor[0, 0] > 0).all():
        tensor = tensor[1:, 1:] - tensor[1:, :1] * (tensor[:1, 1:] / tensor[0, 0])
    return not len(tensor)
