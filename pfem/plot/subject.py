"""What a map or a profile shows: the field or an expression over it, with its name, its unit and its noise."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy import ndarray

from pfem.base.expressions import Expression
from pfem.base.expressions.syntax import FLUX_NAMES, SOLUTION
from pfem.base.expressions.variables import FieldVariable, variables_in
from pfem.case.output_schema import ViewSpec
from pfem.errors import InputError
from pfem.field import Z95, Field
from pfem.field.views import FieldView
from pfem.mesh.locate import LocatedPoints
from pfem.model.model import Model
from pfem.plot.fitted import FittedValues
from pfem.plot.style import literal, with_unit
from pfem.plot.units import parameter_unit, unit_of
from pfem.studies.derived_field import DerivedField

_FLUX = Expression.of_steps((".flux",), "flux")  # The dot keeps it apart from a parameter of that name.
_SATURATION = Expression.of_steps((".wet",), "wet")
_FRINGE = 0.05, 0.5  # Ground between these saturations lies at the water table.
_CLEAR = 0.02  # If no node does, this share of the largest pressure parts wet ground from dry.
_CONSTANT = 1e-9  # A field that varies by a smaller share of its size shows only the solver's error.
_NOT_NUMERICAL = ("inputs", "propagation", "discrepancy")  # These parts make no wiggles in the mean.


@dataclass(frozen=True, eq=False)
class Subject:
    model: Model
    field: Field
    spec: ViewSpec = ViewSpec()  # noqa: RUF009 (it is frozen)
    whole: Model | None = None  # of all fields, which an expression or a flux may use
    inputs: Mapping[str, Any] | None = None  # the fitted random fields

    @property
    def of(self) -> Expression | None:
        return self.spec.of

    @property
    def name(self) -> str:
        default = "Size of the flux" if self.spec.show == "flux" else self.model.case.output.name
        return literal(self.spec.name or (self.of.text if self.of else default))

    @property
    def unit(self) -> str:
        if self.spec.unit is not None:
            return self.spec.unit
        text = self.of.text.strip() if self.of else "flux" * (self.spec.show == "flux")
        if text in self.model.case.parameters and self.of:
            return parameter_unit(self.model, text)
        if self.of and len(self.of.steps) == 1 and self._variables:
            ((field, kind),) = self._variables
            model = self.whole.fields[field] if field and self.whole else self.model
            key = {SOLUTION: "value", "loss": "loss"}.get(kind, "flux" * (kind in FLUX_NAMES))
            return unit_of(model, key)
        return unit_of(self.model, text or "value") if not self.of else ""

    @property
    def _variables(self) -> list[FieldVariable]:
        return list(variables_in(self.of.names, self.model.case.parameters).values()) if self.of else []

    @property
    def needs_naming(self) -> bool:
        """Say whether a picture of its std could be taken for that of something else."""
        return bool(self.of or self.spec.name or self.model.case.is_one_of_several)

    def label(self, form: str = "{}") -> str:
        """Set the name in a phrase, and add the unit."""
        return with_unit(form.format(self.name), self.unit)

    @property
    def contours(self) -> float | tuple[float, ...] | None:
        is_inherited = self.spec.contours is None and not self.of
        return self.model.case.output.contours if is_inherited else self.spec.contours

    @property
    def uses_gradient(self) -> bool:
        return any(kind != SOLUTION for _, kind in self._variables)

    @cached_property
    def fitted(self) -> FittedValues | None:
        name = self.of.text.strip() if self.of else ""
        return FittedValues(self.model, name, self.inputs[name]) if self.inputs and name in self.inputs else None

    @cached_property
    def values(self) -> Field | DerivedField | FittedValues:
        return self.fitted or (DerivedField(self.whole or self.model, self.field, self.of) if self.of else self.field)

    def _pressure(self, sites: LocatedPoints) -> ndarray:
        elevation = self.model.case.equation.water_table
        assert elevation is not None
        return self.field.mean_at(sites) - DerivedField(self.whole or self.model, self.field, elevation).central_at(
            sites
        )

    @cached_property
    def _table_pressure(self) -> float | None:
        """The pressure at which the water table is drawn, or None if there is none to draw.

        The solved pressure fades to zero over a fringe that follows the cells, so a contour of the saturation is
        ragged. This is the median pressure at the nodes in that fringe.
        """
        if not self.model.problem.has_water_table:
            return None
        nodes = self.field.space.node_sites()
        try:
            saturation = DerivedField(self.whole or self.model, self.field, _SATURATION).central_at(nodes)
        except InputError:  # A stored solution may lack its materials.
            return None
        is_fringe = (_FRINGE[0] < saturation) & (saturation < _FRINGE[1])
        if is_fringe.any():
            return float(np.median(self._pressure(nodes[is_fringe])))
        return float(self._pressure(nodes).max() * _CLEAR) if np.ptp(saturation) > _FRINGE[1] else None

    def wetness(self, sites: LocatedPoints) -> ndarray:
        """Return a measure that is zero at the water table, and positive in wet ground or if there is no table."""
        level = self._table_pressure
        return np.ones(len(sites)) if level is None or not len(sites) else self._pressure(sites) - level

    def where_wet(self, values: ndarray, wetness: ndarray) -> ndarray:
        """Blank the dry ground, unless that is all, or what is shown has a meaning there as a material has."""
        is_of_water = not self.of or any(kind != "wet" for _, kind in self._variables)
        return np.where(wetness > 0, values, np.nan) if is_of_water and (wetness > 0).any() else values

    @cached_property
    def wet_values(self) -> ndarray:
        """The field at its nodes, with nan in dry ground."""
        if not self.model.problem.has_water_table:
            return self.field.values
        return self.where_wet(self.field.values, self.wetness(self.field.space.node_sites()))

    def noise_at(self, sites: LocatedPoints) -> ndarray:
        """Return the standard deviation of the numerical errors alone."""
        numerical = _numerical(self.field)
        if not numerical.parts or (self.of and not self._variables):
            return np.zeros(len(sites))
        return np.sqrt(replace(self, field=numerical).values.variance_at(sites))

    @cached_property
    def changes(self) -> bool:
        """Say whether the field varies from place to place by more than its numerical errors."""
        values = self.field.values
        at_extremes = self.field.space.node_sites()[np.array([values.argmin(), values.argmax()])]
        return not is_constant(values) and bool(np.ptp(values) > Z95 * self.noise_at(at_extremes).sum())

    def flux_size(self, sites: LocatedPoints) -> ndarray:
        """Return the size of the flux. Under uncertain inputs it is the mean flux, which is known for whole cells."""
        field = self.field
        if field.flux is not None:
            return np.linalg.norm(field.flux, axis=1)[sites.cells]
        return DerivedField(self.whole or self.model, field, _FLUX).central_at(sites)


def _numerical(field: Field) -> Field:
    if isinstance(field, FieldView):
        return FieldView(_numerical(field.whole), field.space, field.places.cells)
    parts = {name: part for name, part in field.parts.items() if name not in _NOT_NUMERICAL}
    return Field(field.space, field.values, parts)


def is_constant(values: ndarray) -> bool:
    return bool(np.ptp(values) <= _CONSTANT * np.abs(values).max())
