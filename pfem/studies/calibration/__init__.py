"""`[measurements]`: the parameters, the field and the quantities, given the readings of sensors."""

from dataclasses import replace

import numpy as np

from pfem.base.parallel.pool import WorkerPool
from pfem.errors import InputError
from pfem.field import Field
from pfem.model.model import Model
from pfem.studies.adapt import refine_to_tolerance
from pfem.studies.calibration.findings import findings
from pfem.studies.calibration.flows import mean_flows, mean_flux, with_missed
from pfem.studies.calibration.forward import Forward
from pfem.studies.calibration.history import posterior_history
from pfem.studies.calibration.inference import infer
from pfem.studies.calibration.missed_flows import infer_missed_flows
from pfem.studies.calibration.posterior import PosteriorField, PosteriorProcess
from pfem.studies.calibration.quantities import posterior_quantities
from pfem.studies.calibration.sensors import Sensors
from pfem.studies.propagation import propagate
from pfem.studies.result import Progress, Result
from pfem.studies.run import Run, confirm, result_of, solve_model

__all__ = ["check_measurements", "condition"]

MAX_PARAMETERS = 30  # beyond them, the surrogate needs too many solves
_CONDITIONED_NUMBERS = 50_000_000  # 400 MB


def check_measurements(model: Model) -> None:
    case, count = model.case, len(Sensors.of(model))
    if len(case.uncertain) > MAX_PARAMETERS:
        raise InputError(
            f"parameters: {len(case.uncertain)} are uncertain, and [measurements] can fit {MAX_PARAMETERS}. "
            "Give numbers to those that matter least."
        )
    if case.solver.error_model == "conditioned" and count * model.space.size > _CONDITIONED_NUMBERS:
        raise InputError(
            f'solver.error_model: "conditioned" needs a number for each of {count:,} sensors at each of '
            f"{model.space.size:,} nodes, and the limit is {_CONDITIONED_NUMBERS:,}. Use the default error model."
        )


def condition(run: Run, result: Result, workers: WorkerPool, progress: Progress) -> tuple[Run, Result]:
    """Condition the run at the parameters' prior means, and its result, on the readings."""
    case = run.model.case
    rng = np.random.default_rng(case.propagation.seed)
    forward = Forward(run, workers, progress)
    inference = infer(run, forward, rng)
    if case.uncertain:
        unmet: list[str] = []
        if inference.mode.run.model.space is not run.model.space:
            # Fields are compared on the mesh of the shape that fits, and no longer on that of the prior's mean.
            nominal = replace(result_of(inference.mode.run), levels=result.levels, notes=result.notes)
            run, result = propagate(inference.mode.run, nominal, workers, progress)
            inference = infer(run, forward := Forward(run, workers, progress), rng)
        if case.has_tolerance:
            # The readings may lead to parameters at which the mesh is worse than it was on average over the prior.
            refined = refine_to_tolerance(inference.mode.run, progress)
            unmet, mesh = list(refined.shortfalls), refined.last.run.model.mesh
            if mesh.cells is not run.model.mesh.cells:
                model = refined.last.run.model if run.model.problem.dimensions else run.model.on(mesh)
                run = confirm(solve_model(model, progress), progress)
                nominal = replace(result_of(run), levels=(*result.levels, *refined.levels[1:]), unmet=tuple(unmet))
                run, prior = propagate(run, nominal, workers, progress)
                result, forward = replace(prior, notes=result.notes), Forward(run, workers, progress)
                inference = infer(run, forward, rng)
        # What the prior fell short of does not touch the answer.
        remarks = [f"Before the readings, and with no effect on the answer: {shortfall}" for shortfall in result.unmet]
        result = replace(result, unmet=tuple(unmet), notes=(*result.notes, *remarks[:1]))
    workers.release()
    progress("conditioning the field on the readings")
    posterior = PosteriorProcess(inference)
    missed = posterior.errors.outlier_variance or posterior.errors.discrepancy
    before = Field(
        run.model.space, result.field.values, result.field.parts | ({"discrepancy": missed} if missed else {})
    )
    field = PosteriorField(before, posterior, mean_flux(posterior, forward))
    flows = mean_flows(posterior)
    in_flows = infer_missed_flows(posterior, forward, flows.boundaries) if posterior.errors.discrepancy else None
    record, notes = findings(field, forward)
    fitted = forward.parameters.values(inference.coordinates).mean(axis=0)
    return inference.mode.run, replace(
        result,
        model=run.model if run.model.problem.dimensions else forward.model_at(fitted),
        field=field,
        quantities=posterior_quantities(field, forward, in_flows, result.quantities, rng),
        flows=with_missed(flows, in_flows),
        notes=(*result.notes, *notes),
        calibration=record,
        draws=forward.parameters.draws(inference.coordinates),
        history=posterior_history(posterior),
    )
