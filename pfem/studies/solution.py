"""The mean on one mesh. A steady solution is one that has a single time."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Self

import numpy as np
from numpy import ndarray

from pfem.base.parallel.cached import cached_property
from pfem.estimate.errors import ErrorEstimate, MeshEstimate
from pfem.estimate.shape import Response, feels_kinks
from pfem.fem.problem import Problem
from pfem.fem.quantities import Functional, QuantityOfInterest
from pfem.fem.system import System
from pfem.field import Field
from pfem.mesh.locate import LocatedPoints
from pfem.mesh.smooth.motion import Motion
from pfem.model.formulas import inputs_of, with_formulas
from pfem.model.model import Model
from pfem.studies.history import History
from pfem.studies.result import Progress, SolverRecord


class MeanSolution(ABC):
    """The field at each time that is kept, and the quantities. A time of None stands for the last."""

    model: Model
    field_times: tuple[float, ...] = ()  # of the fields before the last
    output_times: ndarray = np.empty(0)  # at which the history of each quantity is given
    is_shared_by_threads = False  # whether two of its errors can be measured at once

    @property
    @abstractmethod
    def system(self) -> System:
        """The equations that the last state meets, which give its flows."""

    @property
    @abstractmethod
    def means(self) -> ndarray:
        """The quantities other than formulas."""

    @property
    @abstractmethod
    def record(self) -> SolverRecord: ...

    @property
    @abstractmethod
    def solver_error(self) -> ErrorEstimate: ...

    @abstractmethod
    def state(self, time: float | None = None) -> ndarray:
        """Return the values at the nodes."""

    @abstractmethod
    def problem_at(self, time: float | None = None) -> Problem:
        """Return the problem with its data at that time, made linear about its state then."""

    @abstractmethod
    def linear_problem(self) -> Problem:
        """Return a linear problem like the one that was solved last, for studies of one matrix."""

    @abstractmethod
    def functional_of(self, name: str) -> Functional:
        """Return how a quantity answers to a change of the field at one instant."""

    @abstractmethod
    def readings(self, sites: LocatedPoints) -> ndarray:
        """Return what the case's sensors, which lie at these sites, would read."""

    @abstractmethod
    def mesh_error(self, goals: Collection[str], progress: Progress, near: MeshEstimate | None) -> MeshEstimate:
        """Return a first estimate, which can steer refinement. `near` is that of nearly the same problem."""

    @abstractmethod
    def response_to(self, motion: Motion, is_onto: bool) -> Response:
        """Return the change of the solution for a move of the walls."""

    @property
    def values(self) -> ndarray:
        return self.state()

    @property
    def best(self) -> ndarray:
        """The last values with what the solver knows of its own error added."""
        return self.values

    @property
    def least_range(self) -> float:
        """How far u ranges over time."""
        return 0.0

    def time_of(self, name: str) -> float | None:
        """Return the time of the state that a quantity is read from."""
        return None

    def persistence(self, name: str) -> float:
        """Return the factor by which a lasting change in a quantity shows in what is taken of it over time."""
        return 1.0

    def at_sensors(self, readings: ndarray) -> ndarray:
        """Pick the sensors' own from the readings of a `Difference`. A steady field holds those errors itself."""
        return np.empty(0)

    def time_error(self) -> ErrorEstimate | None:
        return None

    def tightened(self) -> Self | None:
        """Return the solution with less error in time, if there can be one."""
        return None

    def at_outputs(self, readings: ndarray | None = None) -> ndarray:
        """Return the readings (outputs, quantities) of the solution, or of a `Difference`."""
        return np.empty((0, len(self.means)))

    def curves(self, shifts: ndarray | float = 0.0) -> ndarray:
        """Return each quantity (quantities, outputs), formulas included, with the others shifted by so much."""
        model, readings = self.model, self.at_outputs() + shifts
        if not readings.size:
            return np.empty((len(model.case.quantities), len(readings)))
        known = with_formulas(model.case, model.scope, dict(zip(model.quantities, readings.T, strict=True)))
        return np.array([np.broadcast_to(known[name], len(readings)) for name in model.case.quantities])

    @property
    def infinite(self) -> Mapping[str, str]:
        return self.solver_error.infinite

    @cached_property
    def at_kinks(self) -> dict[str, QuantityOfInterest]:
        """The quantities that are finite on the smooth shape, but perhaps not on its facets."""
        named = self.model.quantities.items()
        return {
            name: one for name, one in named if feels_kinks(one, self.system, self.best) and name not in self.infinite
        }


def history_of(mean: MeanSolution, errors: Iterable[ErrorEstimate], field_at: Callable[[float], Field]) -> History:
    case, count, centre = mean.model.case, len(mean.means), mean.curves()
    variances, has_formulas = np.zeros(centre.shape), len(case.quantities) > count
    for difference in (one for error in errors for one in error.differences):
        local = mean.at_outputs(difference.reading_stds)
        for shifts in (
            mean.at_outputs(difference.readings),
            *(local * np.eye(count)[:, None] if has_formulas else [local]),
        ):
            variances += np.fmax(*((mean.curves(sign * shifts) - centre) ** 2 for sign in (1, -1)))
    # A peak that is infinite still has a finite history.
    lost = {name for name, cause in mean.infinite.items() if not cause.startswith("the value on")}
    for row, name in enumerate(case.quantities):
        if not lost.isdisjoint(inputs_of(case, name)):
            centre[row] = variances[row] = np.nan
    stds, times = np.hypot(np.sqrt(variances), np.finfo(float).eps * centre), mean.field_times
    assert case.time is not None
    return History(
        mean.output_times,
        dict(zip(case.quantities, centre, strict=True)),
        dict(zip(case.quantities, stds, strict=True)),
        case.time.fields,
        lambda index: field_at(times[index]),
    )
