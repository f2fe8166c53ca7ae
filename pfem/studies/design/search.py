"""The search on coarse meshes, from several starts, by steps that a local model is trusted over."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy import ndarray

from pfem.errors import NoSolution
from pfem.studies.design.program import BINDING, LocalModel
from pfem.studies.design.trials import Trial, Trials

FIRST_REACH = 0.3  # of the ranges
_MOST_STEPS = 30
_SHORT_STEP = 2e-3  # of the ranges, at which the finer meshes take over
SAME_DESIGN = 0.03  # of the ranges
_PENALTY = 20  # on a shortfall, beside the objective, where both are in the units of their slopes
_CURVATURE_STEP = 0.02  # of a range


class Descent(NamedTuple):
    path: list[LocalModel]  # all that it tried
    last: Trial
    has_joined: bool  # it came to the end of an earlier one


def merit(judge: LocalModel, other: LocalModel) -> float:
    objective, shortfalls = judge.standing(other)
    return objective + _PENALTY * float(shortfalls.sum())


def descents(trials: Trials) -> list[Descent]:
    """Descend from the case's own parameters, and then from places in opposite parts of the ranges."""
    own, found = trials.program.start, list[Descent]()
    far = np.where(own < 0.5, 0.85, 0.15) - 0.1 * (np.arange(len(own)) % 2)
    for start in (own, far, 1 - far):
        tried = [one.place for descent in found for one in descent.path]
        if all(np.abs(start - place).max() > 3 * SAME_DESIGN for place in tried):
            try:
                found.append(_descent(trials, start, [one.last.local.place for one in found]))
            except NoSolution:
                if start is own:
                    raise
    return found


def _descent(trials: Trials, start: ndarray, known: list[ndarray]) -> Descent:
    now, reach = trials.at(start), FIRST_REACH
    path = [now.local]
    for _ in range(_MOST_STEPS):
        place = now.local.best(reach)
        if any(np.abs(place - other).max() < SAME_DESIGN for other in known):
            return Descent(path, now, True)
        if (length := np.abs(place - now.local.place).max()) < _SHORT_STEP:
            break
        try:
            trial = trials.at(place)
        except NoSolution:  # as in a runaway, which the best design stays clear of
            reach = length / 3
            continue
        path.append(trial.local)
        if merit(now.local, trial.local) < merit(now.local, now.local) or length < _CURVATURE_STEP / 2:
            now, reach = trial._replace(local=trial.local.taught_by(now.local)), min(max(reach, 2 * length), 1)
        else:
            taught = now.local.taught_by(replace(trial.local, curvatures=now.local.curvatures))
            now, reach = now._replace(local=taught), length / 2
    return Descent(path, now, False)


def with_curvatures(trials: Trials, trial: Trial) -> Trial:
    """Measure the curvatures, or drop them where the requirements and the ranges fix the design by themselves."""
    local, best = trial.local, trial.local.best(FIRST_REACH)
    if np.count_nonzero(np.abs(local.margins(best)) < BINDING) + np.count_nonzero(best * (1 - best) < 1e-9) >= len(
        best
    ):
        return trial._replace(local=replace(local, curvatures=0 * local.curvatures))
    steps = np.where(local.place < 0.5, _CURVATURE_STEP, -_CURVATURE_STEP)
    here = trials.at(local.place).local.slopes  # again, since the mesh may have been made anew
    rises = np.array([trials.at(place).local.slopes - here for place in local.place + np.diag(steps)])
    curvatures = np.moveaxis(rises, 0, -1) / steps
    return trial._replace(local=replace(local, curvatures=(curvatures + curvatures.mT) / 2))
