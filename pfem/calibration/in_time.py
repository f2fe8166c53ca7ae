"""Readings at several times. They tell of the last field only through the parameters and the shared errors."""

from dataclasses import replace
from typing import TYPE_CHECKING, cast

import numpy as np
import scipy.sparse as sp
from numpy import ndarray

from pfem.calibration.errors import Errors, Probe
from pfem.calibration.sensors import Sensors
from pfem.study.history import History
from pfem.study.run import Run

if TYPE_CHECKING:
    from pfem.calibration.posterior import PosteriorProcess
    from pfem.study.in_time import RunInTime

LOCAL = "numerical"  # the name of the readings' own errors, which no point of the last field shares


def model_readings(run: Run, sensors: Sensors, values: ndarray) -> ndarray:
    """What the sensors would read. `values` are those of a steady run."""
    if not run.model.case.time:
        return run.model.space.evaluation(sensors.sites) @ values
    course = cast("RunInTime", run).mean.course
    return course.method.mean.readings[course.timeline.mark(_times(sensors)), course.probes.of_sensors]


def _times(sensors: Sensors) -> ndarray:
    assert sensors.table.times is not None
    return sensors.table.times


def errors_of_readings(run: Run, sensors: Sensors) -> Probe:
    """In time, each shared error is the one that the last field has, at the reading's own time."""
    probe = Errors(run.field.parts).at(sensors.sites)
    if not run.model.case.time:
        return probe
    timed = cast("RunInTime", run)
    course = timed.mean.course
    at = course.timeline.mark(_times(sensors)), course.probes.of_sensors
    shared = np.column_stack([gap.of_readings[at] for gap in timed.signed_gaps])
    local = np.linalg.norm([gap.beside_readings[at] for gap in timed.signed_gaps], axis=0)
    return replace(probe, shared=shared, scattered={LOCAL: sp.csr_array(sp.diags_array(local))})


def shared_errors_of_quantities(run: Run) -> ndarray:
    """(quantities, shared errors)"""
    return np.column_stack([gap.of_answers for gap in cast("RunInTime", run).signed_gaps])


def posterior_history(posterior: "PosteriorProcess") -> History:
    """The numerical error of each output is that of the run at the mode."""
    inference = posterior.inference
    history, means = cast("RunInTime", inference.mode.run).history, inference.mode.run.mean.curves().ravel()
    if inference.fit is None or inference.mode.solve is None:
        return history.over_inputs(means, 0 * means)
    changes = np.array([solve.curves - inference.mode.solve.curves for solve in inference.fit.design])
    response = changes.reshape(len(changes), -1).T @ inference.fit.weights
    terms = response.shape[1]
    spread = response @ posterior.latent_root[:terms]
    return history.over_inputs(means + response @ posterior.latent_mean[:terms], np.vecdot(spread, spread))
