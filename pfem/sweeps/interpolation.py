"""The mesh error of a run whose conductivities lie between those of two close runs that have measured theirs.

Measuring it costs several times as much as a solve from a reduced basis, and it changes slowly with conductivity.
Variances are interpolated, not errors, so an error that changes sign between the two runs is still covered.
"""

import hashlib
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any

import numpy as np
from numpy import ndarray

from pfem.fem.coefficients import expressions_in
from pfem.fem.space import Space
from pfem.field import Field, Part, QuantityBelief
from pfem.mesh.locate import LocatedPoints
from pfem.model.model import Model
from pfem.study.mesh_bars import MeshBars
from pfem.study.result import Result
from pfem.study.reuse import Family, FamilyRun, can_share, region_conductivities

_MOST_LOG_RATIO = np.log(1.6)  # the most that any conductivity may differ between the two runs
_AGREEMENT = 2.0  # the most that any of their bars may
_NOISE = 1e-8  # of a value: a bar below this is rounding, and need not agree
_NOISE_STDS = 3  # nor need one that the solver's error could explain
_MOST_OFF_LINE = 0.05  # how far a run may lie from the line between the two, as a share of its length
_REMEMBERED = 3  # measured runs: the ends of this span, and the start of the one before


@dataclass(frozen=True, eq=False)
class RunConductivities:
    rest: bytes  # stands for all of the case that the mesh error depends on, but for the conductivities
    logs: ndarray  # of the regions' conductivities

    @classmethod
    def of(cls, model: Model, space: Space) -> "RunConductivities | None":
        """None for a run that always measures its mesh error."""
        case, values = model.case, region_conductivities(model)
        is_one_solve = not (case.has_tolerance or case.uncertain or case.measurements)
        if values is None or not (is_one_solve and case.accuracy.mesh_error and can_share(case, space)):
            return None
        materials = [replace(material, conductivity=None) for material in (case.equation, *case.regions.values())]
        entries = expressions_in(vars(table).values() for table in (*materials, *case.boundaries.values()))
        used = sorted({name for entry in entries for name in model.scope.depends_on(entry)})
        conducting = [(name, region.conductivity is None) for name, region in case.regions.items()]
        rest = materials, conducting, case.boundaries, case.quantities, [case.parameters.get(name) for name in used]
        return cls(hashlib.sha256(repr(rest).encode()).digest(), np.log(values))

    def is_near(self, other: "RunConductivities") -> bool:
        return self.rest == other.rest and bool(np.abs(self.logs - other.logs).max() <= _MOST_LOG_RATIO)


def ends_first(settings: Sequence[RunConductivities | None]) -> list[int]:
    """An order for these runs that does the far end of each span of near runs before the runs inside it."""
    order, start = [0], 0
    while start < len(settings) - 1:
        here, end = settings[start], start + 1
        while end + 1 < len(settings) and here and (further := settings[end + 1]) and here.is_near(further):
            end += 1
        order += [end, *range(start + 1, end)]
        start = end
    return order


@dataclass(frozen=True, eq=False)
class _Measured:
    setting: RunConductivities
    part: Part
    cell_variance: ndarray
    covariance: ndarray  # of the quantities
    bars: ndarray  # of the quantities and the field, where they are above the noise of an exact result

    @classmethod
    def of(cls, setting: RunConductivities, run: FamilyRun, bars: MeshBars) -> "_Measured":
        cells, covariance = bars.error.part.cell_variance(), bars.covariance(run.names)
        stds = np.sqrt([*covariance.diagonal(), np.average(cells, weights=run.space.measures)])
        noise = _NOISE * np.abs([*run.means, np.ptp(run.mean)])
        noise[:-1] += _NOISE_STDS * np.sqrt(run.quantity_belief().covariances["solver"].diagonal())
        return cls(setting, bars.error.part, cells, covariance, np.maximum(stds, noise))

    def agrees_with(self, other: "_Measured") -> bool:
        return bool((np.maximum(self.bars, other.bars) <= _AGREEMENT * np.minimum(self.bars, other.bars)).all())


_Weighted = list[tuple[float, _Measured]]


class _InterpolatedPart(Part):
    def __init__(self, weighted: _Weighted) -> None:
        self.space, self._weighted = weighted[0][1].part.space, weighted

    def variance(self, sites: LocatedPoints) -> ndarray:
        return np.add(*(weight * measured.part.variance(sites) for weight, measured in self._weighted))

    def covariance(self, a: LocatedPoints, b: LocatedPoints) -> ndarray:
        return np.add(*(weight * measured.part.covariance(a, b) for weight, measured in self._weighted))

    def sample(self, sites: LocatedPoints, size: int, rng: np.random.Generator) -> ndarray:
        return np.add(*(weight**0.5 * measured.part.sample(sites, size, rng) for weight, measured in self._weighted))

    def node_variance(self) -> ndarray:
        return np.add(*(weight * measured.part.node_variance() for weight, measured in self._weighted))

    def cell_variance(self) -> ndarray:
        return np.add(*(weight * measured.cell_variance for weight, measured in self._weighted))


class _InterpolatedRun(FamilyRun):
    weighted: _Weighted
    mesh_bars: Any = None

    def field(self) -> Field:
        return Field(self.space, self.mean, super().field().parts | {"mesh": _InterpolatedPart(self.weighted)})

    def quantity_belief(self) -> QuantityBelief:
        belief, mesh = (
            super().quantity_belief(),
            np.add(*(weight * measured.covariance for weight, measured in self.weighted)),
        )
        return replace(belief, covariances={**belief.covariances, "mesh": mesh})

    def result(self) -> Result:
        return replace(super().result(), details={"mesh_error": "interpolated"})


class InterpolatingFamily(Family):
    """The result of each run must have been taken before the next run."""

    def forget(self) -> None:
        super().forget()
        self._measured: deque[_Measured] = deque(maxlen=_REMEMBERED)
        self._measuring: tuple[RunConductivities, FamilyRun] | None = None

    def run(self, model: Model, kind: type[FamilyRun] = FamilyRun) -> FamilyRun:
        self._note_measurement()
        setting = RunConductivities.of(model, self.space)
        if setting and (weighted := self._neighbours(setting)):
            run = super().run(model, _InterpolatedRun)
            assert isinstance(run, _InterpolatedRun)
            run.weighted = weighted
            return run
        run = super().run(model, kind)
        self._measuring = (setting, run) if setting else None
        return run

    def _note_measurement(self) -> None:
        if self._measuring is not None:
            (setting, run), self._measuring = self._measuring, None
            bars = run.mesh_bars
            # A reference that has not settled is too erratic to stand for another.
            if bars and bars.error.part.scale == 1:
                self._measured.append(_Measured.of(setting, run, bars))

    def _neighbours(self, setting: RunConductivities) -> _Weighted | None:
        for a, b in combinations(
            [measured for measured in reversed(self._measured) if measured.setting.is_near(setting)], 2
        ):
            way, gone = b.setting.logs - a.setting.logs, setting.logs - a.setting.logs
            share = float(np.clip(gone @ way / (way @ way or 1), 0, 1))
            is_between = np.abs(gone - share * way).max() <= _MOST_OFF_LINE * np.abs(way).max()
            if is_between and a.setting.is_near(b.setting) and a.agrees_with(b):
                return [(1 - share, a), (share, b)]
        return None
