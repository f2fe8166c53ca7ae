"""What detail finer than the cells adds to the error of a value at a point, at every time."""

import numpy as np
from numpy import ndarray

from pfem.base import tuning
from pfem.estimate.detail import relative_spread
from pfem.estimate.errors import Difference
from pfem.estimate.reference import Grading
from pfem.fem.quantities import PointValue
from pfem.studies.transient.answers import Answers
from pfem.studies.transient.integration import TimeIntegration
from pfem.studies.transient.probes import is_of_u_alone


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
    answers = sizes[timeline.mark(fine.times), np.arange(len(fine.times))]
    for index, kind in timeline.followed.items():
        total = np.diff(timeline.marks) @ sizes[1:, index]
        answers[index] = {"integral": total, "average": total / timeline.end, "lag": 0}.get(kind, answers[index])
    return Difference(answers, 0 * answers, sizes, 0 * sizes)
