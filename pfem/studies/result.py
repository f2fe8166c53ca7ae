"""What a study hands to the writers."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from dataclasses import field as member
from typing import Any

from numpy import ndarray

from pfem.case import Case
from pfem.fem.flows import Flows
from pfem.field import Field, Quantity
from pfem.field.views import FieldView
from pfem.model.model import Model
from pfem.studies.history import History
from pfem.studies.records import CalibrationRecord, DesignRecord, PlacementRecord, PropagationRecord

Progress = Callable[[str], object]


def silent(_: str) -> None:
    """Ignore the progress of a study that nobody watches."""


@dataclass(frozen=True)
class Execution:
    """Where a study's many runs are done: in `jobs` processes here (None for all cores), or on a Dask cluster."""

    jobs: int | None = None
    scheduler: str | None = None


@dataclass(frozen=True)
class SolverRecord:
    iterations: int
    status: str
    residuals: ndarray
    sampling_error: float | None = None
    nonlinear_steps: int | None = None
    time_method: str | None = None  # with [time], where `iterations` counts solves and there are no residuals
    has_policy: bool = True  # false where every solve was taken to its end by the quickest method


@dataclass(frozen=True)
class Level:
    """One row of the convergence table."""

    unknowns: int
    cells: int
    field_std: float  # the root mean square over the mesh
    quantities: Mapping[str, Quantity]
    degree: int | None = None  # a stored result may not say


@dataclass(frozen=True, eq=False)
class Result:
    model: Model
    field: Field
    quantities: Mapping[str, Quantity]
    unknowns: int
    solver: SolverRecord
    flows: Flows
    levels: tuple[Level, ...] = ()
    notes: tuple[str, ...] = ()
    unmet: tuple[str, ...] = ()  # what was asked for and not reached, one sentence each
    propagation: PropagationRecord | None = None
    calibration: CalibrationRecord | None = None
    history: History | None = None
    design: DesignRecord | None = None
    placement: list[PlacementRecord] | None = None
    draws: Mapping[str, ndarray] = member(default_factory=dict)  # of each fitted number, from its posterior
    inputs: Mapping[str, Any] = member(default_factory=dict)  # each fitted random field, as a `FittedField`

    @property
    def case(self) -> Case:
        return self.model.case

    def of_field(self, name: str) -> "Result":
        """Return the result for one field, as if it had been solved by itself. It keeps all the quantities."""
        if self.model.mesh.is_plain:
            return self
        own, cells = self.model.fields[name], self.model.mesh.cells_of(self.model.mesh.fields.index(name))

        def view(whole: Field) -> Field:
            return FieldView(whole, own.space, cells)

        history = self.history
        return replace(
            self,
            model=replace(own, case=replace(own.case, quantities=self.case.quantities)),
            field=view(self.field),
            flows=self.flows.further.get(name, self.flows),
            history=history and replace(history, field_at=lambda index: view(history.field_at(index))),
        )
