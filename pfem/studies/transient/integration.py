"""A model solved through time, with the errors of its solves and of its way through time."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy import ndarray

from pfem.base import tuning
from pfem.estimate.errors import Difference, ErrorEstimate
from pfem.fem.problem import Problem
from pfem.fem.quantities import Extreme, PointValue, QuantityOfInterest
from pfem.fem.space import Space
from pfem.fem.system import System
from pfem.field import WeightPart
from pfem.mesh.locate import LocatedPoints
from pfem.mesh.refinement_map import RefinementMap
from pfem.model.model import Model
from pfem.studies.transient.answers import Answers, difference_between, noise_in
from pfem.studies.transient.derivatives import WithDerivatives
from pfem.studies.transient.kept import site_of
from pfem.studies.transient.methods import Method, method_for
from pfem.studies.transient.probes import Trajectory, is_affine
from pfem.studies.transient.timeline import Timeline


@dataclass(frozen=True, eq=False)
class TimedSensors:
    sites: LocatedPoints
    times: ndarray


@dataclass(frozen=True, eq=False)
class Probes:
    """All that is read at the marks: the quantities, the places of sensors, and then the companions of points."""

    all: list[QuantityOfInterest]
    companions: dict[int, slice]
    of_sensors: ndarray  # the probe of each reading

    @classmethod
    def of(cls, timeline: Timeline, sensors: TimedSensors | None) -> "Probes":
        model = timeline.model
        space, kind, found = model.space, model.mesh.kind, list(timeline.quantities)
        of_sensors, companions = np.empty(0, dtype=int), {}
        if sensors:
            places = np.column_stack([sensors.sites.cells, sensors.sites.local])
            _, first, of_sensors = np.unique(places, axis=0, return_index=True, return_inverse=True)
            of_sensors = of_sensors.ravel() + len(found)
            field = int(model.mesh.cell_fields[sensors.sites.cells[0]])
            found += [PointValue("measurements", (), sensors.sites[row : row + 1], field=field) for row in first]
        spread = kind.centre + tuning.CELL_PROBE_SPREAD * np.vstack(
            [kind.vertices - kind.centre, (kind.centre - kind.vertices[0]) / 4]
        )
        system = (
            System(model.problem.about(space, np.ones(space.size)), space) if any(one.of for one in found) else None
        )
        for index, probe in enumerate(list(found)):
            if isinstance(probe, PointValue):
                found[index] = replace(probe, known_site=(site := site_of(space, probe)))
                if system is None or is_affine(probe, system):
                    companions[index] = slice(len(found), len(found) + len(spread))
                    found += [
                        replace(probe, point=(), known_site=LocatedPoints(site.cells, local[None])) for local in spread
                    ]
        return cls(found, companions, of_sensors)

    def columns(self, index: int) -> list[int]:
        """Return the probes that belong to a quantity."""
        return [index, *range(len(self.all))[self.companions.get(index, slice(0))]]

    def refined(self, refinement: RefinementMap) -> list[QuantityOfInterest]:
        return [
            replace(one, known_site=refinement.to_fine(one.known_site))
            if isinstance(one, PointValue) and one.known_site is not None
            else one
            for one in self.all
        ]


@dataclass(frozen=True, eq=False)
class TimeIntegration:
    timeline: Timeline
    probes: Probes
    method: Method

    @classmethod
    def of(
        cls, model: Model, sensors: TimedSensors | None, progress: Callable[[str], object], guess: ndarray | None
    ) -> "TimeIntegration":
        timeline = Timeline(model, tuple(sensors.times.tolist()) if sensors else ())
        probes = Probes.of(timeline, sensors)
        run = cls(timeline, probes, method_for(timeline, probes.all, progress, guess))
        for _ in range(tuning.PEAK_MOST_RETRIES):
            if not (times := run._early_peaks()):
                break
            timeline = replace(timeline, early_times=(*timeline.early_times, *times))
            run = cls(timeline, probes, method_for(timeline, probes.all, progress, guess))
        columns = {index: probes.columns(index) for index in timeline.derivatives}
        return replace(run, method=WithDerivatives.of(run.method, columns)) if columns else run

    def _early_peaks(self) -> list[float]:
        """Return times shortly before each peak that comes sooner after a jump than the run was made for."""
        timeline, mean, found = self.timeline, self.method.converged, []
        for column, (index, kind) in enumerate(timeline.followed.items()):
            # The earliest samples count too, which the answer leaves out for being too rough.
            rises = (mean.samples.values[:, column] - mean.readings[0, index]) * (-1 if kind == "min" else 1)
            time, rise = mean.samples.times[rises.argmax()], rises.max()
            age = float(timeline.age(np.array([time]))[0])
            is_real = kind in ("min", "max") and rise > tuning.PEAK_LEAST_HEIGHT * np.ptp(rises)
            is_masked = timeline.shocks and isinstance(self.probes.all[index], Extreme)
            if is_real and tuning.PEAK_LEAST_AGE * timeline.end < age < timeline.shortest and not is_masked:
                found.append(float(time - (1 - tuning.PEAK_RETRY_AGE) * age))
        return found

    def mark(self, time: float | None) -> int:
        return self.last if time is None else int(self.timeline.mark(time))

    def problem_at(self, mark: int) -> Problem:
        """Return the problem just before that time, made linear about the state then."""
        timeline, state = self.timeline, self.method.mean.state(mark)
        return timeline.model.problem.at_time(max(timeline.marks[mark] - timeline.gap, 0)).about(
            timeline.model.space, state
        )

    def difference(
        self, worse: Trajectory, better: Trajectory, companions: dict[int, slice] | None = None
    ) -> Difference:
        first, second = (Answers.of(self.timeline, one) for one in (worse, better))
        return difference_between(self.timeline, first, second, companions or {})

    @property
    def last(self) -> int:
        return len(self.timeline.marks) - 1

    @cached_property
    def answers(self) -> Answers:
        return Answers.of(self.timeline, self.method.mean)

    @cached_property
    def system(self) -> System:
        """The equations at the end, which give the flows then."""
        system = System(self.problem_at(self.last), self.timeline.model.space)
        system.storing = self.method.mean.storing()
        return system

    @cached_property
    def noise(self) -> Difference:
        return noise_in(self.timeline, self.answers)

    @cached_property
    def time_difference(self) -> Difference:
        worse, better = (Answers.of(self.timeline, one) for one in (self.method.converged, self.method.better))
        error = difference_between(self.timeline, worse, better, {})
        error = replace(error, answer_stds=np.hypot(error.answer_stds, better.doubts))
        if self.method.has_fronts:
            error = error.widened(error, tuning.FRONT_TIME_ERROR_WEIGHT)
        # Both runs follow the data by the same polynomials.
        return error.widened(
            Difference(self.answers.values, error.answer_stds, self.method.mean.readings, error.readings),
            self.timeline.inexactness,
        )


@dataclass(frozen=True, eq=False)
class TimeError(ErrorEstimate):
    """What the better run adds to the mean."""

    run: TimeIntegration

    @property
    def differences(self) -> list[Difference]:
        return [self.run.time_difference]

    def part(self, time: float | None = None) -> WeightPart:
        run, mark = self.run, self.run.mark(time)
        change = run.method.better.state(mark) - run.method.converged.state(mark)
        floor = _local_std(run.timeline.model.space, change) * ~run.system.dofs.is_fixed
        return WeightPart(run.timeline.model.space, change[:, None], floor)


@dataclass(frozen=True, eq=False)
class SolverErrorInTime(ErrorEstimate):
    """Rounding, and what a policy has left. Its look-ahead is the same run with every solve taken to its end."""

    run: TimeIntegration
    causes: Mapping[str, str]

    @cached_property
    def _others(self) -> list[Trajectory]:
        return self.run.method.draws() or [self.run.method.converged]

    @cached_property
    def differences(self) -> list[Difference]:
        run, scale = self.run, len(self._others) ** -0.5
        first, *rest = (run.difference(run.method.mean, other).times(scale) for other in self._others)
        noise = replace(run.noise, answers=run.noise.answer_stds, readings=run.noise.reading_stds)
        return [first.widened(noise, 1), *rest]

    def part(self, time: float | None = None) -> WeightPart:
        run, mark = self.run, self.run.mark(time)
        values = run.method.mean.state(mark)
        changes = np.column_stack([other.state(mark) - values for other in self._others]) / len(self._others) ** 0.5
        space, mean = run.timeline.model.space, run.method.mean
        noise = np.hypot(mean.noise * space.at_nodes(mean.units), _local_std(space, changes))
        floor = noise * ~run.system.dofs.is_fixed + np.finfo(float).eps * np.abs(values)
        return WeightPart(run.timeline.model.space, changes, floor)

    @property
    def infinite(self) -> Mapping[str, str]:
        return self.causes


def _local_std(space: Space, changes: ndarray) -> Any:
    return tuning.TIME_LOCAL_STD_SHARE * space.at_nodes(np.sqrt(space.by_field(changes**2, np.mean)))
