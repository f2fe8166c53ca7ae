"""Judging from the changes between references whether the last can be trusted, and refining it where it cannot."""

import numpy as np
from numpy import ndarray

from pfem.base import tuning
from pfem.estimate.dwr import ReferenceSolution
from pfem.estimate.marking import dorfler_mark
from pfem.estimate.plane_marking import plane_refinements, shares_of_axes
from pfem.fem.conforming import follow_jumps, for_one_draw
from pfem.mesh.geometry import positions
from pfem.mesh.planes import has_planes
from pfem.mesh.refine import refine_cells
from pfem.mesh.refinement_map import RefinementMap
from pfem.mesh.simplices import as_simplices


def finer_base(solution: ReferenceSolution, indicators: list[ndarray], passes: int) -> RefinementMap | None:
    """Refine the base mesh where each of these indicators, on the reference's cells, is large."""
    base, cells = solution.base, solution.grading.base_cells
    if has_planes(base.fine):
        space, errors = solution.space, np.zeros((len(indicators), base.fine.n_cells, 3))
        shares = shares_of_axes(solution.system.problem, space, solution.values)
        np.add.at(errors.swapaxes(0, 1), cells, np.array(indicators).T[..., None] * shares[:, None])
        problem = solution.coarse.system.problem.on(base.fine)
        reductions = np.full(len(errors), tuning.PLANE_REFERENCE_REDUCTION)
        return next((base.then(step) for step in plane_refinements(problem, space.degree, errors, reductions)), None)
    step = as_simplices(base.fine)
    shares = np.array([np.bincount(cells, sizes / sizes.sum()) for sizes in indicators])
    predicted = (shares / np.bincount(step.parents))[:, step.parents]
    for _ in range(passes):
        finer = refine_cells(
            step.fine,
            np.unique(np.concatenate([dorfler_mark(row, tuning.REFERENCE_MARKED_SHARE) for row in predicted])),
        )
        step, predicted = step.then(finer), (predicted / np.bincount(finer.parents) ** 1.5)[:, finer.parents]
    if step.fine.n_cells == base.fine.n_cells:
        return None
    return follow_jumps(for_one_draw(solution.coarse.system.problem), base.then(step))


def needs_finer(history: ndarray, stds: ndarray, ratios: ndarray, sure: float) -> ndarray:
    """Return which quantities need a finer reference. `history` is their distance from the mean in each round."""
    steps = np.abs(np.diff(history[-3:], axis=0))
    is_sure = (ratios <= sure) & (steps[-1:] <= 2 * tuning.SETTLED_CHANGE_SHARE * stds).all(axis=0)
    is_small = (steps <= tuning.SETTLED_CHANGE_SHARE * stds).all(axis=0)
    has_stopped = is_small & (len(steps) == 2) & (ratios <= 2 * tuning.SATURATION_LIMIT)
    return ~(is_sure | has_stopped) | (steps_to_come(history) > tuning.SATURATION_LIMIT * stds) & (ratios > 0)


def unsettled_part(solution: ReferenceSolution, cell_errors: list[ndarray]) -> ndarray:
    """Return the reference's own error in each cell. `cell_errors` is the size of the mean's in each round so far.

    The energy of a kink inside cells hardly falls, so at a front it stops counting once the field has stopped changing.
    """
    changes = np.linalg.norm(np.diff(cell_errors[-3:], axis=0), axis=1)
    has_stopped = len(changes) == 2 and changes.max() <= tuning.SETTLED_CHANGE_SHARE * np.linalg.norm(cell_errors[-1])
    return solution.saturations.squares if has_stopped and solution.system.fronts else solution.saturation


def left_by_last_round(history: ndarray) -> ndarray:
    """Return what the reference may still lack of quantities that have not settled, judged by how they have moved."""
    last = np.abs(history[-1] - history[-2:][0])
    return np.maximum(steps_to_come(history), tuning.UNSETTLED_STEP_WEIGHT * last)


def steps_to_come(history: ndarray) -> ndarray:
    """Return what further rounds would add, if steps go on in one direction and shrink as the last two did."""
    if len(history) < 3:
        return np.zeros(history.shape[1])
    before, last = np.diff(history[-3:], axis=0)
    ratios = np.divide(last, before, out=np.zeros(len(last)), where=before * last > 0).clip(max=0.9)
    return np.abs(last) * ratios / (1 - ratios)


def keeps_growing(history: ndarray) -> ndarray:
    if len(history) <= tuning.DIVERGENCE_ROUNDS:
        return np.zeros(history.shape[1], dtype=bool)
    steps = np.diff(history[-tuning.DIVERGENCE_ROUNDS - 1 :], axis=0)
    early, late = np.abs(steps.reshape(2, tuning.DIVERGENCE_ROUNDS // 2, -1).sum(axis=1))
    is_steady = (np.abs(np.sign(steps).sum(axis=0)) == tuning.DIVERGENCE_ROUNDS) & (late >= 0.9 * early)
    return is_steady & (late > 1e-3 * np.abs(history[-1]))


def cause_of_growth(solution: ReferenceSolution, remaining: ndarray) -> str:
    mesh = solution.space.mesh
    place = mesh.place(positions(mesh, np.array([remaining.argmax()]), mesh.kind.centre[None])[0])
    return (
        f"it keeps growing as the cells near {place} shrink. Look for a source or a boundary value that is singular "
        "there, or a finer mesh there if the data only change very fast"
    )
