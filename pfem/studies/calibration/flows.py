"""The posterior means of the flows and the flux."""

from dataclasses import replace

from numpy import ndarray

from pfem.fem.flows import Flows, cell_flux, flows_of
from pfem.fem.selections import Group
from pfem.fem.terms import Source
from pfem.studies.calibration.forward import Forward, Solve
from pfem.studies.calibration.missed_flows import MissedFlows
from pfem.studies.calibration.posterior import PosteriorProcess
from pfem.studies.calibration.sensitivities import WHOLE_SURFACE


def mean_flows(posterior: PosteriorProcess) -> Flows:
    run, response = posterior.inference.mode.run, posterior.inference.flow_response
    flows = flows_of(run.mean.system, run.mean.values + posterior.solver_correction)
    means = flows.packed() + response @ posterior.latent_mean[: response.shape[1]]
    return flows.unpacked(means)


def with_missed(flows: Flows, missed: MissedFlows | None) -> Flows:
    """Add the missed flows. The source takes up whatever more leaves through the surface, so that they balance."""
    if missed is None:
        return flows
    gains = dict(zip(missed.groups, missed.means.tolist(), strict=True))
    boundaries = {name: flow + gains[Group("boundary", (name,))] for name, flow in flows.boundaries.items()}
    surface = gains[WHOLE_SURFACE]
    terms = {**flows.terms, Source.name: flows.terms[Source.name] - surface}
    return replace(flows, boundaries=boundaries, surface=flows.surface + surface, terms=terms)


def mean_flux(posterior: PosteriorProcess, forward: Forward) -> ndarray:
    fit, mode = posterior.inference.fit, posterior.inference.mode
    flux = cell_flux(mode.run.model.problem, forward.space, mode.run.mean.values + posterior.solver_correction)
    if fit is None or mode.solve is None:
        return flux

    def flux_of(solve: Solve) -> ndarray:
        return cell_flux(forward.model_at_scores(solve.scores).problem, forward.space, solve.values)

    weights = fit.weights @ posterior.latent_mean[: fit.weights.shape[1]]
    for weight, solve in zip(weights, fit.design, strict=True):
        flux += weight * flux_of(solve)
    return flux - weights.sum() * flux_of(mode.solve)
