"""Readings at several times. They tell of the last field only through the parameters and the shared errors."""

from dataclasses import replace

import numpy as np
import scipy.sparse as sp

from pfem.studies.calibration.errors import Errors, Probe
from pfem.studies.calibration.sensors import Sensors
from pfem.studies.run import Run

LOCAL = "numerical"  # the name of the readings' own errors, which no point of the last field shares


def errors_of_readings(run: Run, sensors: Sensors) -> Probe:
    """Return the errors at readings in time. Each shared one is that of the last field, at the reading's own time."""
    probe = Errors(run.field.parts).at(sensors.sites)
    if sensors.table.times is None:
        return probe
    differences = [one for error in run.errors.values() for one in error.differences]
    shared = np.column_stack([run.mean.at_sensors(one.readings) for one in differences])
    local = np.linalg.norm([run.mean.at_sensors(one.reading_stds) for one in differences], axis=0)
    return replace(probe, shared=shared, scattered={LOCAL: sp.csr_array(sp.diags_array(local))})
