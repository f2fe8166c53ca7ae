"""The histories and the earlier fields of a run in time, given the readings."""

from collections.abc import Callable

import numpy as np
from numpy import ndarray

from pfem.field import Field
from pfem.field.nodal import NodalPart
from pfem.studies.calibration.forward import Solve
from pfem.studies.calibration.posterior import PosteriorProcess
from pfem.studies.history import History


def posterior_history(posterior: PosteriorProcess) -> History | None:
    """Return the history after the readings. Its numerical error is that of the run at the mode."""
    run, space, terms = posterior.inference.mode.run, posterior.space, posterior.inference.response.shape[1]
    if (history := run.history) is None:
        return None
    fit, centre = posterior.inference.fit, posterior.inference.mode.solve

    def moved(outputs: Callable[[Solve], ndarray], size: int) -> tuple[ndarray, ndarray]:
        """Return how the parameters move the mean of some outputs, and a root of their covariance."""
        if fit is None or centre is None:
            return np.zeros(size), np.zeros((size, 1))
        response = np.array([(outputs(solve) - outputs(centre)).ravel() for solve in fit.design]).T @ fit.weights
        return response @ posterior.latent_mean[:terms], response @ posterior.latent_root[:terms]

    bias, bias_variance = _discrepancy_at_nodes(posterior)

    def field_at(index: int) -> Field:
        at_mode, (shift, root) = history.field_at(index), moved(lambda solve: solve.earlier[index], space.size)
        parts = dict(at_mode.parts) | ({"inputs": NodalPart(space, root, np.vecdot(root, root))} if fit else {})
        if bias_variance.any():
            parts["discrepancy"] = NodalPart(space, np.zeros((space.size, 1)), bias_variance)
        field = Field(space, at_mode.values + shift + bias, parts)
        field.flux = at_mode.flux
        return field

    curves = run.mean.curves()
    shift, root = moved(lambda solve: solve.curves, curves.size)
    variances = np.vecdot(root, root)
    if bias_variance.any():
        rows = np.array([run.mean.functional_of(name).weights for name in run.model.quantities])
        curves = run.mean.curves(rows @ bias)
        variances += ((run.mean.curves(rows @ bias + np.abs(rows) @ np.sqrt(bias_variance)) - curves) ** 2).ravel()
    return history.over_inputs(curves.ravel() + shift, variances, field_at)


def _discrepancy_at_nodes(posterior: PosteriorProcess) -> ndarray:
    """Return its mean and its variance given the readings, as (2, nodes). It is the same at all times."""
    if posterior.errors.discrepancy is None:
        return np.zeros((2, posterior.space.size))
    return posterior.local_moments(posterior.space.node_sites())
