"""The errors in time that the mean and the reference may share: of detail, fronts, extremes, integrals and slopes."""

from dataclasses import replace

import numpy as np
from numpy import ndarray

from pfem.base import tuning
from pfem.base.expressions import Expression
from pfem.base.expressions.scope import STEP
from pfem.base.expressions.syntax import SOLUTION
from pfem.estimate.detail import relative_spread
from pfem.estimate.errors import Difference
from pfem.estimate.reference import Grading
from pfem.fem.quantities import Extreme, Integral, PointValue
from pfem.fem.stabilisation import cell_peclet
from pfem.fem.system import MatrixFreeSystem
from pfem.mesh.geometry import CellPoints
from pfem.studies.transient.answers import Answers
from pfem.studies.transient.integration import TimeIntegration
from pfem.studies.transient.probes import is_of_u_alone
from pfem.studies.transient.timeline import Timeline


def subcell_stds_at_points(run: TimeIntegration, grading: Grading, fine: Answers, log_variances: ndarray) -> Difference:
    """Return the subcell std at each point. Few states are kept, so the rise of u is read from its companions."""
    timeline, readings, dim = run.timeline, fine.trajectory.readings, grading.space.mesh.dim
    sizes = np.zeros(readings.shape)
    for index, probe in enumerate(run.probes.refined(grading.refinement)):
        if not isinstance(probe, PointValue) or probe.known_site is None:
            continue
        cell = probe.known_site.cells[0]
        if probe.of and not is_of_u_alone(probe.of, timeline.model.scope):
            sizes[:, index] = relative_spread(log_variances[1, cell]) * np.abs(readings[:, index])
        elif index in run.probes.companions:
            share = grading.space.measures[cell] / grading.coarse.measures[grading.refinement.parents[cell]]
            probed = np.ptp(readings[:, run.probes.companions[index]], axis=1)
            rises = probed / tuning.CELL_PROBE_SPREAD * share ** (1 / dim)
            sizes[:, index] = np.sqrt(tuning.SUBCELL_VARIANCE_SHARE * log_variances[0, cell]) * rises
    return _of_readings(timeline, fine, sizes)


def front_stds(run: TimeIntegration, grading: Grading, fine: Answers, difference: Difference) -> Difference:
    """Return what a carried front may add, which the mean and the reference smear alike if it is far thinner.

    At a point, that is up to a share of the rise across its cell. It fades as the two runs come to agree there.
    """
    timeline, space, problem = run.timeline, run.timeline.model.space, run.system.problem
    sizes, state = np.zeros(fine.trajectory.readings.shape), fine.trajectory.state(run.last)
    for index, others in run.probes.companions.items():
        site = run.probes.all[index].known_site  # type: ignore[attr-defined]
        points = CellPoints(space.mesh, site.cells, space.mesh.kind.nodes(1))
        if cell_peclet(points, problem.integrand(points)).max() > 2 * grading.space.degree - 1:
            rises = np.ptp(fine.trajectory.readings[:, others], axis=1) / tuning.CELL_PROBE_SPREAD
            apart = np.sqrt(np.mean(difference.readings[:, others] ** 2, axis=1)) / rises.clip(min=1e-300)
            sizes[:, index] = tuning.FRONT_RISE_SHARE * rises * (apart / tuning.FRONT_DISAGREEMENT).clip(max=1) ** 2
    # Where the mean has lost most of the field, the reference has lost much of it too.
    lost = grading.space.by_field(np.abs(state - grading.transfer @ run.method.mean.state(run.last)), np.max)
    share = min((lost / grading.space.by_field(state, np.ptp).clip(min=1e-300)).max(), 1)
    return _of_readings(timeline, fine, np.hypot(sizes, tuning.LOST_FIELD_WEIGHT * share**2 * difference.readings))


def moved_extreme_stds(run: TimeIntegration, grading: Grading, coarse: Answers, fine: Answers) -> Difference:
    """Return how far each extreme of u in space owes its value to its place, which the two runs may not share.

    Both swing past the truth behind a thin layer, and by about as much, but in different places.
    """
    timeline, space, sizes = run.timeline, grading.space, np.zeros(len(fine.values))
    for index, one in enumerate(timeline.quantities):
        if not isinstance(one, Extreme) or one.of is not None or index in timeline.derivatives:
            continue
        members = one.group.members(space.mesh)
        nodes = np.unique(space.cell_dofs[members] if one.group.role == "region" else space.side_nodes(members))
        for mark in {timeline.kept_near(answers.times[index]) for answers in (coarse, fine)} - {0}:
            own = one.sign * (grading.transfer @ coarse.trajectory.state(mark))[nodes]
            finer = one.sign * fine.trajectory.state(mark)[nodes]
            gains = own.max() - own[finer.argmax()], finer.max() - finer[own.argmax()]
            sizes[index] = max(sizes[index], *gains)
    return _of_answers(fine, sizes)


def cancelled_stds(run: TimeIntegration, grading: Grading, coarse: Answers, fine: Answers) -> Difference:
    """Return what the cells' errors in each integral of u add up to if they are independent, since they may cancel.

    That is kept within a few times their sum, which is exactly zero for a total that is conserved.
    """
    timeline, space, sizes = run.timeline, grading.space, np.zeros(len(fine.values))
    for index, one in enumerate(timeline.quantities):
        is_plain = index not in timeline.derivatives and index not in timeline.followed
        if is_plain and isinstance(one, Integral) and one.of is None and one.group.role == "region":
            mark, of_u = timeline.kept_near(fine.times[index]), replace(one, of=Expression(SOLUTION))
            difference = fine.trajectory.state(mark) - grading.transfer @ coarse.trajectory.state(mark)
            totals = of_u.cell_totals(MatrixFreeSystem(run.system.problem.on(space.mesh), space), difference)
            sizes[index] = np.linalg.norm(grading.refinement.sum_in_parents(totals))
    sizes = np.minimum(tuning.CELL_ERROR_WEIGHT * sizes, tuning.MOST_CANCELLED * np.abs(fine.values - coarse.values))
    return _of_answers(fine, sizes)


def derivative_stds(timeline: Timeline, coarse: Answers, fine: Answers) -> Difference:
    """Return the error of each derivative if it is off by the same share as its quantity.

    Its own error has a part from u and one from the derivative of u, which may cancel in the reference alone.
    """
    sizes = np.zeros(len(fine.values))
    for index, runs in fine.trajectory.shifted.items():
        if timeline.followed.get(index) != "lag":
            own, finer = (one.differentiated[index] for one in (coarse, fine))
            # A quantity that is near zero is measured by what its parameter adds to it.
            slope = abs(fine.values[index])
            sizes[index] = abs(finer - own) * slope / max(abs(finer), slope * runs.width / (2 * STEP), 1e-300)
    return _of_answers(fine, sizes)


def _of_answers(fine: Answers, sizes: ndarray) -> Difference:
    return Difference(sizes, 0 * sizes, *np.zeros((2, *fine.trajectory.readings.shape)))


def _of_readings(timeline: Timeline, fine: Answers, sizes: ndarray) -> Difference:
    answers = sizes[timeline.mark(fine.times), np.arange(len(fine.times))]
    for index, kind in timeline.followed.items():
        total = np.diff(timeline.marks) @ sizes[1:, index]
        answers[index] = {"integral": total, "average": total / timeline.end, "lag": 0}.get(kind, answers[index])
    return Difference(answers, 0 * answers, sizes, 0 * sizes)
