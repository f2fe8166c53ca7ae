"""The mesh error of a run whose conductivities lie between those of two close runs that have measured theirs.

Measuring it costs several times as much as a solve from a reduced basis, and it changes slowly with conductivity.
Variances are interpolated, not errors, so an error that changes sign between the two runs is still covered.
"""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
from numpy import ndarray

from pfem.estimate.errors import ErrorEstimate
from pfem.estimate.mesh_error import MeshError
from pfem.estimate.shape import ShapeError
from pfem.fem.affine import at_centres
from pfem.field import Part
from pfem.field.parts import SumPart
from pfem.model.model import Model
from pfem.studies.reuse import WarmStartCache, can_share, meaning_of
from pfem.studies.run import Run

_MOST_LOG_RATIO = np.log(1.6)  # the most that any conductivity may differ between the two runs
_AGREEMENT = 2.0  # the most that any of their bars may
_NOISE = 1e-8  # of a value: a bar below this is rounding, and need not agree
_NOISE_STDS = 3  # nor need one that the solver's error could explain
_MOST_OFF_LINE = 0.05  # how far a run may lie from the line between the two, as a share of its length
_REMEMBERED = 3  # measured runs: the ends of this span, and the start of the one before


@dataclass(frozen=True, eq=False)
class RunConductivities:
    rest: object  # all of the model that the mesh error depends on, but for the conductivities
    logs: ndarray  # of the materials' conductivities

    @classmethod
    def of(cls, model: Model) -> "RunConductivities | None":
        """Return those of a model, or None for a run that always measures its mesh error."""
        case, problem = model.case, model.problem
        is_one_solve = not (case.has_tolerance or case.uncertain or case.measurements or case.time or case.design)
        is_plain = not any(one.varies or one.is_tensor for one in problem.coefficients_in("diffusion"))
        if not (is_plain and is_one_solve and case.accuracy.mesh_error and can_share(model)):
            return None
        diffusing = [term for term in problem.terms if problem.densities_of(term) == {"diffusion"}]
        others = meaning_of(problem, [*(term for term in problem.terms if term not in diffusing), *problem.constraints])
        regions = tuple(name for term in diffusing for one in term.coefficients for name, _ in one.regions)
        examples = np.unique(problem.materials("diffusion"), return_index=True)[1]
        return cls(
            (others, regions, tuple(model.quantities.items())), np.log(at_centres(problem, examples).diffusion[0])
        )

    def is_near(self, other: "RunConductivities") -> bool:
        return self.rest == other.rest and bool(np.abs(self.logs - other.logs).max() <= _MOST_LOG_RATIO)


def ends_first(settings: Sequence[RunConductivities | None]) -> list[int]:
    """Return an order for these runs that does the far end of each span of near runs before the runs inside it."""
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
    def of(cls, setting: RunConductivities, run: Run, error: MeshError) -> "_Measured":
        cells, mean = error.field.cell_variance(), run.mean
        stds = np.sqrt([*error.covariance.diagonal(), np.average(cells, weights=run.model.space.measures)])
        noise = _NOISE * np.abs([*mean.means, np.ptp(mean.values)])
        noise[:-1] += _NOISE_STDS * np.sqrt(mean.solver_error.covariance.diagonal())
        return cls(setting, error.field, cells, error.covariance, np.maximum(stds, noise))

    def agrees_with(self, other: "_Measured") -> bool:
        return bool((np.maximum(self.bars, other.bars) <= _AGREEMENT * np.minimum(self.bars, other.bars)).all())


_Weighted = list[tuple[float, _Measured]]


class _InterpolatedPart(SumPart):
    def __init__(self, weighted: _Weighted) -> None:
        super().__init__([(weight, measured.part) for weight, measured in weighted])
        self._weighted = weighted

    def cell_variance(self) -> ndarray:
        return np.add(*(weight * measured.cell_variance for weight, measured in self._weighted))


class _InterpolatedError(ErrorEstimate):
    differences = ()  # its sign is not known

    def __init__(self, weighted: _Weighted) -> None:
        self._weighted = weighted

    def part(self, time: float | None = None) -> Part:
        return _InterpolatedPart(self._weighted)

    @property
    def covariance(self) -> ndarray:
        return np.add(*(weight * measured.covariance for weight, measured in self._weighted))


class InterpolatingCache(WarmStartCache):
    def forget(self) -> None:
        super().forget()
        self._measured: deque[_Measured] = deque(maxlen=_REMEMBERED)

    def confirm(self, run: Run) -> Run:
        setting = RunConductivities.of(run.model)
        if setting and (weighted := self._neighbours(setting)):
            return Run(run.mean, {}).with_errors(mesh=_InterpolatedError(weighted), shape=ShapeError.of(run.mean))
        run = super().confirm(run)
        # A reference that has not settled is too erratic to stand for another.
        if setting and isinstance(error := run.mesh_error, MeshError) and error.widening == 1 and not error.leftovers:
            self._measured.append(_Measured.of(setting, run, error))
        return run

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
