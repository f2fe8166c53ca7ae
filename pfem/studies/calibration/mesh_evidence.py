"""How much of the mesh error the readings show to be left, once its shape is corrected for.

The local term of the mesh error is sized for a field that nothing corrects. Readings that are sharper than that error
fix the size of its shape, and what is then left is the reference's own error, which is often far smaller.
"""

from collections.abc import Callable

import numpy as np
from numpy import ndarray

from pfem.estimate.mesh_error import MeshError
from pfem.estimate.mesh_part import MeshPart, Narrowing
from pfem.mesh.grids import cells_per_box
from pfem.studies.calibration.errors import Probe
from pfem.studies.calibration.evidence import Evidence, LinearisedReadings
from pfem.studies.calibration.in_time import LOCAL, errors_of_readings
from pfem.studies.calibration.likelihood import Likelihood, LowRankGaussian
from pfem.studies.calibration.sensors import Sensors
from pfem.studies.run import Run

_SHARES = np.geomspace(1, 0.01, 12)  # of the local term's size, which is equally likely to be any below 1
_VOUCHED = 2.0  # times the largest local variance at a sensor: the readings say nothing of a larger one
_WORST_SCORE = 3.0  # the term is never made so small that a sensor is off by more standard deviations
_MARGIN = 1.5  # on the likely share, since what is left is less even than a Gaussian process
_RESIDUAL_MARGIN = 4.0  # on the reference's own error over its difference; the local term is half of that difference
_SMOOTH_ENERGY_SHARE = 0.4  # of that ratio in energy: the most that it is in size, unless a corner spreads the error
_LEAST_LEFT = 0.05, 0.15  # of the local term, with no singular corner and with one; only readings narrow it further
_OWN_MARGIN = 1.3  # on the reference's own error in each cell, of which its residuals find about four fifths
_LOST = 20  # a fall in the log evidence after which no smaller share can matter


def with_mesh_error_tested(
    run: Run, sensors: Sensors, evidence: Evidence, linearised: Callable[[Probe], LinearisedReadings]
) -> LinearisedReadings:
    """Return the readings with the local mesh error that they show. `linearised` gives them with some errors."""
    probe, mesh, noise = errors_of_readings(run, sensors), run.field.parts.get("mesh"), sensors.table.noise
    if not isinstance(mesh, MeshPart):
        return linearised(probe)
    variances = probe.local_variances()["mesh" if sensors.table.times is None else LOCAL]
    if (information := float((variances / noise**2).sum())) < 1:
        return linearised(probe)
    # The term stays about as large as the doubt left in the size of the shape, or one unlucky draw would miss all over.
    most = max(_share_left(run, mesh), information**-0.5)
    own = _OWN_MARGIN**2 * run.mesh_error.solution.own_variances if isinstance(run.mesh_error, MeshError) else None

    def narrowed(share: float) -> LinearisedReadings:
        narrowing = Narrowing(most * share, _VOUCHED * float(variances.max()), most, own)
        return linearised(errors_of_readings(run, sensors, narrowing))

    if np.median(variances / noise**2) < 1:
        return narrowed(1)
    logs, scores, used = list[float](), list[float](), np.ones(len(noise), dtype=bool)
    for share in _SHARES:
        trial = narrowed(share)
        likelihood = Likelihood(trial.probe, noise, used, evidence.groups)
        logs.append(_log_evidence(likelihood, trial))
        scores.append(np.abs(np.divide(*likelihood.against_the_rest(trial.misfit, trial.columns))).max())
        if logs[-1] < max(logs) - _LOST:
            break
    shares = _SHARES[: len(logs)]
    likely = np.average(shares**2, weights=shares * np.exp(np.array(logs) - max(logs))) ** 0.5
    bearable = shares[: np.argmax([*np.greater(scores, _WORST_SCORE), True])].min(initial=1)
    return narrowed(float(np.clip(_MARGIN * likely, bearable, 1)))


def _share_left(run: Run, mesh: MeshPart) -> float:
    """Return the most of the local term that the reference leaves: by its residuals, its last check or its cells."""
    problem, error, has_corners = run.model.problem, run.mesh_error, mesh.floors.has_corners
    if problem.switches or problem.curved or problem.is_unsymmetric or problem.has_fine_detail:
        return 1.0
    pieces = np.bincount(mesh.refinement.parents).min() / cells_per_box(mesh.fine.mesh.kind)
    by_cells, measured = (pieces * cells_per_box(mesh.space.mesh.kind)) ** (-1 / problem.mesh.dim), 0.0
    if isinstance(error, MeshError):
        in_energy, in_size = (shares.sum() ** 0.5 for shares in error.solution.saturations)
        measured = max(in_size, in_energy * (1 if has_corners else _SMOOTH_ENERGY_SHARE))
    elif error is not None and error.last_change is not None:
        last, whole = (run.mean.at_sensors(one.readings) for one in (error.last_change, error.differences[0]))
        measured = min(float(np.linalg.norm(last) / (np.linalg.norm(whole) or 1)), by_cells / _RESIDUAL_MARGIN)
    return float(np.clip(_RESIDUAL_MARGIN * measured or by_cells, _LEAST_LEFT[has_corners], 1))


def _log_evidence(likelihood: Likelihood, problem: LinearisedReadings) -> float:
    shared = LowRankGaussian(likelihood.whiten(problem.columns))
    white: ndarray = shared.marginalise(likelihood.whiten(problem.misfit))
    of_local = sum(np.log(root.diagonal()).sum() for root in likelihood.roots)
    return float(of_local + np.log(shared.kept).sum() - white @ white / 2)
