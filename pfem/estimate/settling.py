"""Refining the reference until it can be trusted, for the field and for each quantity."""

from dataclasses import replace
from functools import partial

import numpy as np
from numpy import ndarray

from pfem.estimate.dwr import ReferenceSolution
from pfem.estimate.marking import dorfler_mark
from pfem.estimate.mesh_error import MeshError
from pfem.fem.conforming import follow_jumps, for_one_draw
from pfem.fem.derived import Derived
from pfem.fem.quantities import QuantityOfInterest
from pfem.mesh.geometry import positions
from pfem.mesh.refine import refine_cells
from pfem.mesh.refinement_map import RefinementMap
from pfem.mesh.simplices import as_simplices
from pfem.parallel import meanwhile

SATURATED = 0.35  # the most that the reference's own error may be, next to its distance from the mean
# A quantity needs no finer reference if the residual, weighted by the adjoint, is this share of its error. The test is
# stricter while another round is cheap.
_SURE_WHEN_SMALL, _SURE, _SMALL_UNKNOWNS = 0.12, 0.25, 30_000
_SMALL_STEP = 0.1  # of its standard deviation, for each of the last two rounds
_ROUNDING = 1e-9  # of the field's range: a change this small in a quantity says nothing
_MOST_ROUNDS = 14  # with two passes each, they shrink a cell to near the rounding of its coordinates
_FREE_UNKNOWNS, _MOST_SOLVES = 600_000, 3.5  # over all rounds; a larger reference may be solved this many times over
_NONLINEAR_COST = 4  # about how many linear solves a nonlinear one is worth
_MARKED_SHARE = 0.7
_SLOW_GROWTH = 1.8  # a round that adds fewer unknowns than this factor is followed by two passes at once
_GROWING_ROUNDS = 6  # a quantity diverges if its steps have not shrunk over this many


def settle(error: MeshError) -> MeshError:
    """The same error, from a reference that has settled. If it does not, what it may have left widens the bars."""
    if error.is_settled:
        return error
    history, roundings = [], _roundings(error)
    size = before = error.solution.space.size
    free = _FREE_UNKNOWNS / (_NONLINEAR_COST if error.solution.system.problem.is_nonlinear else 1)
    budget = max(free, _MOST_SOLVES * size) - size
    while True:
        with meanwhile(partial(getattr, error.solution, "saturation")) as checked:
            history.append(error.corrections)
        stds, saturation = np.sqrt(error.covariance.diagonal()) + roundings, checked()
        remaining = [_remaining(error, name) for name in error.quantities]
        sizes = np.array(
            [error.errors[name][0].indicators.sum() if name in error.errors else 0 for name in error.quantities]
        )
        ratios = np.array([indicators.sum() for indicators in remaining]) / np.where(
            sizes + roundings > 0, sizes + roundings, 1
        )
        is_open = _is_open(np.array(history), stds, ratios, _SURE_WHEN_SMALL if size < _SMALL_UNKNOWNS else _SURE)
        wanted = [indicators for indicators, is_wanted in zip(remaining, is_open, strict=True) if is_wanted]
        wanted = [
            indicators
            for indicators in wanted + [saturation] * bool(saturation.sum() > SATURATED**2)
            if indicators.any()
        ]
        if not wanted:
            is_ample = len(history) == 1 and 0 < saturation.sum() < SATURATED**2 / 2 and (ratios < _SURE / 2).all()
            return replace(error, is_settled=True, is_ample=bool(is_ample))
        if len(history) > _MOST_ROUNDS or budget < size:
            break
        base = _finer_base(error.solution, wanted, 2 if len(history) > 1 and size < _SLOW_GROWTH * before else 1)
        if base is None:
            break
        error = replace(error, solution=ReferenceSolution(error.solution.coarse, base))
        size, before = error.solution.space.size, size
        budget -= size
    left = np.maximum(np.minimum(ratios, 2) * stds, _steps_to_come(np.array(history)))
    leftovers = {name: float(left[index]) for index, name in enumerate(error.quantities) if is_open[index]}
    widening = (1 + min(float(saturation.sum()), 3)) ** 0.5 if saturation.sum() > SATURATED**2 else 1.0
    is_growing = is_open & _keeps_growing(np.array(history))
    diverging = {
        name: _cause(error.solution, remaining[index])
        for index, name in enumerate(error.quantities)
        if is_growing[index]
    }
    return replace(error, is_settled=True, widening=widening, leftovers=leftovers, diverging=diverging)


def _roundings(error: MeshError) -> ndarray:
    """For each quantity, a change so small that it may come from rounding alone."""
    coarse, best = error.solution.coarse, error.solution.coarse.values

    def size(quantity: QuantityOfInterest) -> float:
        if isinstance(quantity, Derived):
            value, noise = coarse.adjoints.value_of(quantity)
            return abs(value) + noise / _ROUNDING
        return np.abs(coarse.functional(quantity).weights).sum() * (np.ptp(best) + 1e-3 * np.abs(best).max())

    return _ROUNDING * np.array([size(one) if one else 0 for one in error.quantities.values()])


def _remaining(error: MeshError, name: str) -> ndarray:
    remaining = error.errors[name][0].remaining if name in error.errors else None
    return np.zeros(1) if remaining is None else remaining()


def _finer_base(solution: ReferenceSolution, indicators: list[ndarray], passes: int) -> RefinementMap | None:
    """Finer where each of these, on the reference's cells, is large."""
    base, cells = solution.base, solution.grading.base_cells
    step = as_simplices(base.fine)
    shares = np.array([np.bincount(cells, sizes / sizes.sum()) for sizes in indicators])
    predicted = (shares / np.bincount(step.parents))[:, step.parents]
    for _ in range(passes):
        finer = refine_cells(
            step.fine, np.unique(np.concatenate([dorfler_mark(row, _MARKED_SHARE) for row in predicted]))
        )
        step, predicted = step.then(finer), (predicted / np.bincount(finer.parents) ** 1.5)[:, finer.parents]
    if step.fine.n_cells == base.fine.n_cells:
        return None
    return follow_jumps(for_one_draw(solution.coarse.system.problem), base.then(step))


def _is_open(history: ndarray, stds: ndarray, ratios: ndarray, sure: float) -> ndarray:
    """For each quantity, whether it needs a finer reference. `history` is its distance from the mean in each round."""
    steps = np.abs(np.diff(history[-3:], axis=0))
    is_sure = (ratios <= sure) & (steps[-1:] <= 2 * _SMALL_STEP * stds).all(axis=0)
    has_stopped = (steps <= _SMALL_STEP * stds).all(axis=0) & (len(steps) == 2) & (ratios <= 2 * SATURATED)
    return ~(is_sure | has_stopped) | (_steps_to_come(history) > SATURATED * stds) & (ratios > 0)


def _steps_to_come(history: ndarray) -> ndarray:
    """What further rounds would add, if steps go on in one direction and shrink as the last two did."""
    if len(history) < 3:
        return np.zeros(history.shape[1])
    before, last = np.diff(history[-3:], axis=0)
    ratios = np.divide(last, before, out=np.zeros(len(last)), where=before * last > 0).clip(max=0.9)
    return np.abs(last) * ratios / (1 - ratios)


def _keeps_growing(history: ndarray) -> ndarray:
    if len(history) <= _GROWING_ROUNDS:
        return np.zeros(history.shape[1], dtype=bool)
    steps = np.diff(history[-_GROWING_ROUNDS - 1 :], axis=0)
    early, late = np.abs(steps.reshape(2, _GROWING_ROUNDS // 2, -1).sum(axis=1))
    is_steady = (np.abs(np.sign(steps).sum(axis=0)) == _GROWING_ROUNDS) & (late >= 0.9 * early)
    return is_steady & (late > 1e-3 * np.abs(history[-1]))


def _cause(solution: ReferenceSolution, remaining: ndarray) -> str:
    mesh = solution.space.mesh
    place = mesh.place(positions(mesh, np.array([remaining.argmax()]), mesh.kind.centre[None])[0])
    return (
        f"it keeps growing as the cells near {place} shrink. Look for a source or a boundary value that is singular "
        "there, or a finer mesh there if the data only change very fast"
    )
