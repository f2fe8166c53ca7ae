"""A model solved through time, with the errors of its solves and of its way through time."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy import ndarray

from pfem.fem.quantities import Extreme, PointValue, QuantityOfInterest
from pfem.fem.system import System
from pfem.field import WeightPart
from pfem.mesh.locate import LocatedPoints
from pfem.mesh.refinement_map import RefinementMap
from pfem.model.model import Model
from pfem.transient.answers import Answers, Gap
from pfem.transient.instants import at_time, balanced_system
from pfem.transient.kept import site_of
from pfem.transient.methods import Method, method_for
from pfem.transient.probes import is_affine
from pfem.transient.timeline import Timeline

SPREAD = 0.6  # of the way from a cell's centre to each vertex, where the error round a point is read
_MOST_RETRIES, _EARLIER = 3, 0.2  # the second is a share of the time from a jump to a peak
_REAL_PEAK = 0.1  # of a quantity's range: a lower peak may be only the swing beside a wall that jumps
_SUDDEN = 1e-7  # of the run: a peak that comes sooner is the value just after the jump
_AT_FRONTS = 1.5  # halving the steps then finds only about half of their error
_LOCAL_SHARE = 0.3  # of the root mean square of the time error, which keeps its bar open where it crosses zero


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
    def of(cls, model: Model, sensors: TimedSensors | None) -> "Probes":
        space, kind, found = model.space, model.mesh.kind, list(model.quantities.values())
        of_sensors, companions = np.empty(0, dtype=int), {}
        if sensors:
            places = np.column_stack([sensors.sites.cells, sensors.sites.local])
            _, first, of_sensors = np.unique(places, axis=0, return_index=True, return_inverse=True)
            of_sensors = of_sensors.ravel() + len(found)
            found += [PointValue("measurements", (), sensors.sites[row : row + 1]) for row in first]
        spread = kind.centre + SPREAD * np.vstack([kind.vertices - kind.centre, (kind.centre - kind.vertices[0]) / 4])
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

    def refined(self, refinement: RefinementMap) -> list[QuantityOfInterest]:
        return [
            replace(one, known_site=refinement.to_fine(one.known_site))
            if isinstance(one, PointValue) and one.known_site is not None
            else one
            for one in self.all
        ]


@dataclass(frozen=True, eq=False)
class Course:
    timeline: Timeline
    probes: Probes
    method: Method

    @classmethod
    def of(
        cls, model: Model, sensors: TimedSensors | None, progress: Callable[[str], object], guess: ndarray | None
    ) -> "Course":
        timeline = Timeline(model, tuple(sensors.times.tolist()) if sensors else ())
        probes = Probes.of(model, sensors)
        course = cls(timeline, probes, method_for(timeline, probes.all, progress, guess))
        for _ in range(_MOST_RETRIES):
            if not (times := course._hasty_peaks()):
                break
            timeline = replace(timeline, early_times=(*timeline.early_times, *times))
            course = cls(timeline, probes, method_for(timeline, probes.all, progress, guess))
        return course

    def _hasty_peaks(self) -> list[float]:
        """Times shortly before each peak that comes sooner after a jump than the run was made for."""
        timeline, mean, found = self.timeline, self.method.mean, []
        for column, (index, kind) in enumerate(timeline.followed.items()):
            # The earliest samples count too, which the answer leaves out for being too rough.
            rises = (mean.samples.values[:, column] - mean.readings[0, index]) * (-1 if kind == "min" else 1)
            time, rise = mean.samples.times[rises.argmax()], rises.max()
            age = float(timeline.age(np.array([time]))[0])
            is_real = kind in ("min", "max") and rise > _REAL_PEAK * np.ptp(rises)
            is_masked = timeline.shocks and isinstance(self.probes.all[index], Extreme)
            if is_real and _SUDDEN * timeline.end < age < timeline.shortest and not is_masked:
                found.append(float(time - (1 - _EARLIER) * age))
        return found

    def tightened(self) -> "Course | None":
        """This one is of no use afterwards."""
        return replace(self) if self.method.tighten() else None

    @property
    def last(self) -> int:
        return len(self.timeline.marks) - 1

    @cached_property
    def answers(self) -> Answers:
        return Answers.of(self.timeline, self.method.mean)

    @cached_property
    def system(self) -> System:
        """The equations at the end, which give the flows then."""
        timeline, mean, space = self.timeline, self.method.mean, self.timeline.model.space
        problem = at_time(timeline.model.problem, timeline.end - timeline.gap).about(space, mean.state(self.last))
        return balanced_system(problem, space, mean.storing())

    @cached_property
    def solver_gap(self) -> Gap:
        return Gap.of_noise(self.timeline, self.answers)

    @cached_property
    def time_gap(self) -> Gap:
        gap = Gap.between(self.timeline, self.answers, Answers.of(self.timeline, self.method.better), {})
        if self.method.has_fronts:
            gap = gap.widened(gap, _AT_FRONTS)
        # Both runs follow the data by the same polynomials.
        return gap.widened(
            Gap(self.answers.values, gap.beside_answers, self.method.mean.readings, gap.of_readings),
            self.timeline.inexactness,
        )

    def solver_part(self, mark: int) -> WeightPart:
        values = self.method.mean.state(mark)
        floor = self.method.mean.noise * ~self.system.dofs.is_fixed + np.finfo(float).eps * np.abs(values)
        return WeightPart(self.timeline.model.space, np.zeros((len(values), 1)), floor)

    def time_part(self, mark: int) -> WeightPart:
        gap = self.method.better.state(mark) - self.method.mean.state(mark)
        floor = _LOCAL_SHARE * np.sqrt(np.mean(gap**2)) * ~self.system.dofs.is_fixed
        return WeightPart(self.timeline.model.space, gap[:, None], floor)
