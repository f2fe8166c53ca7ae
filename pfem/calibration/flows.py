"""The posterior means of the flows and the flux."""

from dataclasses import replace

from numpy import ndarray

from pfem.calibration.forward import Forward, Solve
from pfem.calibration.missed_flows import MissedFlows
from pfem.calibration.posterior import PosteriorProcess
from pfem.calibration.sensitivities import WHOLE_SURFACE
from pfem.fem.flux import cell_flux
from pfem.study.result import Flows
from pfem.study.run import flows_of


def mean_flows(posterior: PosteriorProcess, forward: Forward) -> Flows:
    run, response = posterior.inference.mode.run, posterior.inference.flow_response
    flows = flows_of(run.system, run.mean + posterior.solver_correction)
    means = forward.flow_layout.pack(flows) + response @ posterior.latent_mean[: response.shape[1]]
    return forward.flow_layout.unpack(means, flows)


def with_missed(flows: Flows, missed: MissedFlows | None) -> Flows:
    """The source takes up whatever more leaves through the surface, so that the flows still balance."""
    if missed is None:
        return flows
    gains = dict(zip(missed.boundaries, missed.means.tolist(), strict=True))
    boundaries = {name: flow + gains[name] for name, flow in flows.boundaries.items()}
    surface = gains[WHOLE_SURFACE]
    return replace(flows, boundaries=boundaries, surface=flows.surface + surface, source=flows.source - surface)


def mean_flux(posterior: PosteriorProcess, forward: Forward) -> ndarray:
    fit, mode = posterior.inference.fit, posterior.inference.mode
    flux = cell_flux(mode.run.model, forward.space, mode.run.mean + posterior.solver_correction)
    if fit is None or mode.solve is None:
        return flux

    def flux_of(solve: Solve) -> ndarray:
        return cell_flux(forward.model_at_scores(solve.scores), forward.space, solve.values)

    weights = fit.weights @ posterior.latent_mean[: fit.weights.shape[1]]
    for weight, solve in zip(weights, fit.design, strict=True):
        flux += weight * flux_of(solve)
    return flux - weights.sum() * flux_of(mode.solve)
