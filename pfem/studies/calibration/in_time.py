"""Readings at several times. They tell of the last field only through the parameters and the shared errors."""

from dataclasses import replace

import numpy as np
import scipy.sparse as sp

from pfem.estimate.mesh_part import MeshPart, Narrowing
from pfem.studies.calibration.errors import Errors, Probe
from pfem.studies.calibration.sensors import Sensors
from pfem.studies.run import Run

LOCAL = "numerical"  # the name of the readings' own errors, which no point of the last field shares


def errors_of_readings(run: Run, sensors: Sensors, narrowing: Narrowing | None = None) -> Probe:
    """Return the errors at readings in time. Each shared one is that of the last field, at the reading's own time."""
    parts = dict(run.field.parts)
    if narrowing and isinstance(mesh := parts["mesh"], MeshPart):
        parts["mesh"] = mesh.narrowed(narrowing)
    probe = Errors(parts).at(sensors.sites)
    if sensors.table.times is None:
        return probe
    differences = [(name, one) for name, error in run.errors.items() for one in error.differences]
    shared = np.column_stack([run.mean.at_sensors(one.readings) for _, one in differences])
    shares = {"mesh": narrowing.share} if narrowing else {}
    local = [shares.get(name, 1) * run.mean.at_sensors(one.reading_stds) for name, one in differences]
    scattered = {LOCAL: sp.csr_array(sp.diags_array(np.linalg.norm(local, axis=0)))}
    # What a narrowed mesh error adds to the shared ones is known only in the last field.
    return replace(probe, shared=np.hstack([shared, probe.shared[:, shared.shape[1] :]]), scattered=scattered)
