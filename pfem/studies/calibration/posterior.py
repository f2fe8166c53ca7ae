"""The field, given the readings."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
from numpy import ndarray

from pfem.base.parallel import thread_map
from pfem.field import Field, Part
from pfem.field.parts import secants
from pfem.mesh.geometry import positions
from pfem.mesh.locate import LocatedPoints
from pfem.studies.calibration.errors import Probe
from pfem.studies.calibration.inference import Inference
from pfem.studies.calibration.likelihood import Likelihood, triangle
from pfem.studies.calibration.nearby import Nearby
from pfem.studies.calibration.particles import central_interval
from pfem.studies.calibration.sensors import Sensors

_NUMBERS_AT_ONCE = 2**20
_EXACT_WORK = 3e10  # sites times the square of the sensors
_CELL_WORK = 3e7  # cells times sensors
_SHORT_SECANT = 1e-5  # of a cell


class Posterior(Part):
    """With G(x) the columns of the latent t, and c(x) the covariance of the local errors with the readings':

    u(x) = mean + G(x) t + c(x) C⁻¹ (residual - G(sensors) t) + the local errors, conditioned.
    """

    def __init__(
        self,
        likelihood: Likelihood,
        values: ndarray,
        response: ndarray,
        given_parameters: ndarray,
        spread: ndarray,
        residual: ndarray,
        at_sensors: ndarray | None = None,
    ) -> None:
        """`values` is the model's field at the mode, and `residual` the readings less it. `Inference` has the rest."""
        self.likelihood, self.values, self.response = likelihood, values, response
        self.given_parameters, self.spread, self.residual = given_parameters, spread, residual
        self.sensors, self.errors = self.likelihood.probe, self.likelihood.probe.errors
        self.space = self.errors.space
        self.latent_mean = self.given_parameters.mean(axis=0)
        gaps = (self.given_parameters - self.latent_mean) / len(self.given_parameters) ** 0.5
        self.latent_root = np.hstack([triangle(gaps).T, self.spread])
        at_sensors = self.columns(self.sensors) if at_sensors is None else at_sensors
        self.pull = self.likelihood.solve(at_sensors)
        self.weights = self.likelihood.solve(residual - at_sensors @ self.latent_mean)

    def columns(self, probe: Probe) -> ndarray:
        return np.hstack([probe.rows @ self.response, probe.shared])

    def _batches(self, count: int) -> Iterator[slice]:
        step = int(np.clip(_NUMBERS_AT_ONCE // len(self.weights), 200, 20_000))
        return (slice(first, first + step) for first in range(0, max(count, 1), step))

    def mean(self, sites: LocatedPoints) -> ndarray:
        return np.concatenate(
            thread_map(lambda batch: self._mean(*self._probe(sites[batch])), self._batches(len(sites)))
        )

    def _probe(self, sites: LocatedPoints) -> tuple[Probe, ndarray]:
        """Return the errors at the sites, and c(x)."""
        probe = self.errors.at(sites)
        return probe, probe.local_covariance(self.sensors)

    def _mean(self, probe: Probe, cross: ndarray) -> ndarray:
        return probe.rows @ self.values + self.columns(probe) @ self.latent_mean + cross @ self.weights

    def _slopes(self, probe: Probe, cross: ndarray) -> ndarray:
        """Return how the field moves with the latent, once the local errors have answered for it at the sensors."""
        return self.columns(probe) - cross @ self.pull

    @cached_property
    def _nearby(self) -> Nearby:
        return Nearby(self.likelihood)

    def variance(self, sites: LocatedPoints) -> ndarray:
        return self.moments(sites)[1]

    def moments(self, sites: LocatedPoints) -> ndarray:
        """Return the mean and the variance, as (2, sites)."""
        jobs: list[tuple[ndarray | slice, int | None]] = [(batch, None) for batch in self._batches(len(sites))]
        if len(sites) * len(self.weights) ** 2 > _EXACT_WORK and Nearby.saves_work(self.likelihood):
            jobs = list(self._nearby.tiles(positions(self.space.mesh, sites.cells, sites.local)))
        result = np.empty((2, len(sites)))

        def fill(job: tuple[ndarray | slice, int | None]) -> None:
            chosen, tile = job
            probe, cross = self._probe(sites[chosen])
            factor = self._slopes(probe, cross) @ self.latent_root
            explained = self.likelihood.whiten(cross.T) if tile is None else self._nearby.whiten(cross, tile)
            local = sum(probe.local_variances().values())
            # The subtraction cannot tell a variance below its own rounding.
            left = np.maximum(local - np.einsum("ij,ij->j", explained, explained), 1e-14 * local)
            result[:, chosen] = self._mean(probe, cross), left + np.einsum("ij,ij->i", factor, factor)

        thread_map(fill, jobs)
        return result

    def local_moments(self, sites: LocatedPoints) -> ndarray:
        """Return the mean and the variance (2, sites) of the discrepancy alone, for readings at several times."""
        found = np.empty((2, len(sites)))
        for batch in self._batches(len(sites)):
            probe, cross = self._probe(sites[batch])
            explained, moved = self.likelihood.whiten(cross.T), cross @ self.pull @ self.latent_root
            left = (probe.local_variances()["discrepancy"] - np.vecdot(explained.T, explained.T)).clip(min=0)
            found[:, batch] = cross @ self.weights, left + np.vecdot(moved, moved)
        return found

    def percentiles(self, sites: LocatedPoints) -> ndarray:
        """Return the ends (2, sites) of the central 95%, from the mean. The parameters may make them lopsided."""
        moves, variances = self.given_parameters - self.latent_mean, self.variance(sites)
        others, ends = np.random.default_rng(0).standard_normal(len(moves)), np.empty((2, len(sites)))
        for first in range(0, len(sites), 200):
            batch = slice(first, first + 200)
            draws = self._slopes(*self._probe(sites[batch])) @ moves.T
            draws += np.outer(np.sqrt((variances[batch] - draws.var(axis=1)).clip(min=0)), others)
            ends[:, batch] = central_interval(draws, 0, np.sqrt(variances[batch]))
        return ends

    def covariance(self, a: LocatedPoints, b: LocatedPoints) -> ndarray:
        (left, left_cross), (right, right_cross) = self._probe(a), self._probe(b)
        left_factor = self._slopes(left, left_cross) @ self.latent_root
        right_factor = self._slopes(right, right_cross) @ self.latent_root
        explained = self.likelihood.whiten(left_cross.T).T @ self.likelihood.whiten(right_cross.T)
        return left.local_covariance(right) - explained + left_factor @ right_factor.T

    def sample(self, sites: LocatedPoints, size: int, rng: np.random.Generator) -> ndarray:
        """Draw the prior's local errors, and correct each by readings that are simulated with it."""
        sensors = self.sensors.sites
        latent = rng.choice(self.given_parameters, size) - self.latent_mean
        latent += rng.standard_normal((size, self.spread.shape[1])) @ self.spread.T
        both = LocatedPoints(np.concatenate([sites.cells, sensors.cells]), np.concatenate([sites.local, sensors.local]))
        draws, simulated = np.split(self.errors.sample_local(both, size, rng), [len(sites)], axis=1)
        simulated += self.likelihood.noise * rng.standard_normal(simulated.shape)
        weights = self.likelihood.solve(simulated.T) + self.pull @ latent.T
        for batch in self._batches(len(sites)):
            probe, cross = self._probe(sites[batch])
            draws[:, batch] += (self.columns(probe) @ latent.T - cross @ weights).T
        return draws


class PosteriorProcess(Posterior):
    """The posterior field, with the inference that it came from, which flows and quantities need."""

    def __init__(self, inference: Inference) -> None:
        self.inference, mode = inference, inference.mode
        super().__init__(
            inference.likelihood,
            mode.run.mean.values,
            inference.response,
            inference.given_parameters,
            inference.spread,
            mode.problem.residual,
            inference.at_sensors,
        )

    def at_readings(self, sensors: Sensors) -> ndarray:
        """Return the mean and the variance (2, sensors) of what each would read, but for its noise."""
        if sensors.table.times is None:
            return self.moments(sensors.sites)
        columns = self.inference.at_sensors
        local, means = (
            self.sensors.local_variances(),
            sensors.table.readings - self.residual + columns @ self.latent_mean,
        )
        if local.pop("discrepancy", None) is not None:
            bias, local["discrepancy"] = self.local_moments(sensors.sites)
            means = means + bias
        spread = columns @ self.latent_root
        return np.array([means, np.vecdot(spread, spread) + sum(local.values())])

    @cached_property
    def solver_correction(self) -> ndarray:
        """What the readings show of the solver's error, at the nodes."""
        factor = getattr(self.inference.mode.run.mean.solver_error.part(), "factor", np.empty((self.space.size, 0)))
        return factor @ self.latent_mean[self.response.shape[1] :][: factor.shape[1]]


class PosteriorField(Field):
    """The mean and the variance are the posterior's. The `parts` are those of `prior`, before the readings."""

    def __init__(self, prior: Field, posterior: PosteriorProcess, flux: ndarray) -> None:
        values, self._node_variance = posterior.moments(prior.space.node_sites())
        super().__init__(prior.space, values, prior.parts)
        self.prior, self.posterior, self.flux = prior, posterior, flux

    def mean_at(self, sites: LocatedPoints) -> ndarray:
        return self.posterior.mean(sites)

    def variance_at(self, sites: LocatedPoints) -> ndarray:
        return self.posterior.variance(sites)

    def gradient_at(self, sites: LocatedPoints) -> ndarray:
        pairs = secants(self.space, sites, _SHORT_SECANT)
        return np.column_stack([(self.mean_at(end) - self.mean_at(start)) / lengths for start, end, lengths in pairs])

    def gradient_variance_at(self, sites: LocatedPoints) -> ndarray:
        # Readings tell little of the slope of the mesh error, and a secant sees too little of it.
        mesh = self.posterior.errors.numerical.get("mesh")
        return np.maximum(self.posterior.gradient_variance(sites), mesh.gradient_variance(sites) if mesh else 0)

    def interval_at(self, sites: LocatedPoints) -> tuple[ndarray, ndarray]:
        low, high = self.mean_at(sites) + self.posterior.percentiles(sites)
        return low, high

    def covariance_at(self, a: LocatedPoints, b: LocatedPoints) -> ndarray:
        return self.posterior.covariance(a, b)

    def sample_at(self, sites: LocatedPoints, size: int, rng: np.random.Generator) -> ndarray:
        return self.mean_at(sites) + self.posterior.sample(sites, size, rng)

    @property
    def node_variance(self) -> ndarray:
        return self._node_variance

    @cached_property
    def cell_variance(self) -> ndarray:
        nodes = self.space.cell_dofs
        if nodes.size * max(len(self.posterior.weights), 100) <= _CELL_WORK:
            return self.posterior.cell_variance()
        # Among so many cells only the mesh error differs much between the nodes, and that is taken in full.
        variance, mesh = self.node_variance[nodes].mean(axis=1), self.posterior.errors.numerical.get("mesh")
        if mesh is not None:
            variance += (mesh.cell_variance() - mesh.node_variance()[nodes].mean(axis=1)).clip(min=0)
        return variance

    def rms_stds(self, of_fields: ndarray | None = None) -> dict[str, float]:
        stds = super().rms_stds(of_fields)
        return stds | {"prior_std": float(np.linalg.norm([stds[f"std_{name}"] for name in self.parts]))}

    def node_arrays(self) -> dict[str, ndarray]:
        prior_std = np.sqrt(np.sum(list(self.node_variances.values()), axis=0))
        return super().node_arrays() | {"prior_mean": self.prior.values, "prior_std": prior_std}
