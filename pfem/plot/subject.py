"""What a map or a profile shows: the field or an expression over it, with its name, its unit and its noise."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy import ndarray

from pfem.base.expressions import Expression
from pfem.case.output_schema import ViewSpec
from pfem.fem.dual import conduct
from pfem.fem.site_conductivity import conductivity_at
from pfem.field import Z95, Field
from pfem.mesh.locate import LocatedPoints
from pfem.model.model import Model
from pfem.model.views import FLUX_NAMES, solution_names
from pfem.plot.style import literal, with_unit
from pfem.plot.units import parameter_unit, unit_of
from pfem.studies.derived_field import DerivedField, last_problem

_CONSTANT = 1e-9  # A field that varies by a smaller share of its size shows only the solver's error.
_NOT_NUMERICAL = ("inputs", "propagation", "discrepancy")  # These parts make no wiggles in the mean.


@dataclass(frozen=True, eq=False)
class Subject:
    model: Model
    field: Field
    spec: ViewSpec = ViewSpec()  # noqa: RUF009 (it is frozen)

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
        return unit_of(self.model, "flux") if text in FLUX_NAMES else self.model.case.output.unit * (not text)

    def label(self, form: str = "{}") -> str:
        """Set the name in a phrase, and add the unit."""
        return with_unit(form.format(self.name), self.unit)

    @property
    def contours(self) -> float | tuple[float, ...] | None:
        is_inherited = self.spec.contours is None and not self.of
        return self.model.case.output.contours if is_inherited else self.spec.contours

    @property
    def uses_gradient(self) -> bool:
        return bool(self.of and solution_names(self.model.case, self.of) - {"u"})

    @cached_property
    def values(self) -> Field | DerivedField:
        return DerivedField(self.model, self.field, self.of) if self.of else self.field

    def noise_at(self, sites: LocatedPoints) -> ndarray:
        """Return the standard deviation of the numerical errors alone."""
        parts = {name: part for name, part in self.field.parts.items() if name not in _NOT_NUMERICAL}
        if not parts or (self.of and not solution_names(self.model.case, self.of)):
            return np.zeros(len(sites))
        numerical = Subject(self.model, Field(self.field.space, self.field.values, parts), self.spec)
        return np.sqrt(numerical.values.variance_at(sites))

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
        conductivity = conductivity_at(last_problem(self.model), field.space, sites, field.mean_at(sites))
        return np.linalg.norm(conduct(conductivity, field.gradient_at(sites).T[:, None]), axis=0)[0]


def is_constant(values: ndarray) -> bool:
    return bool(np.ptp(values) <= _CONSTANT * np.abs(values).max())
