"""The joint posterior of the functionals that the quantities are made from."""

import numpy as np
import scipy.sparse as sp
from numpy import ndarray

from pfem.base import tuning
from pfem.fem.derived import Derived
from pfem.fem.quantities import Extreme, Integral, PointValue
from pfem.mesh.locate import LocatedPoints
from pfem.studies.calibration.errors import Errors, Probe
from pfem.studies.calibration.forward import Forward
from pfem.studies.calibration.functionals import joined, rule_for, sites_of, thinned
from pfem.studies.calibration.missed_flows import MissedFlows, crossed
from pfem.studies.calibration.posterior import PosteriorField

_CANDIDATES = 600  # places at which an extreme may lie, for all the extremes together
_CLOUD_POINTS = 8000  # at which the discrepancy is integrated, for all the integrals together


class Joint:
    """The functionals are `means + slopes @ (latent - its mean)`, plus two independent Gaussian terms.

    One is what is left of the local errors, with the covariance `local`. The other, `unseen`, is the numerical error
    that no reading can show. `places` gives each quantity's functionals.
    """

    def __init__(
        self, field: PosteriorField, forward: Forward, missed: MissedFlows | None, rng: np.random.Generator
    ) -> None:
        self._posterior = posterior = field.posterior
        inference, run = posterior.inference, posterior.inference.mode.run
        quantities = run.model.quantities
        self._sums = sums = [
            name for name, one in quantities.items() if name in forward.responding or isinstance(one, Integral)
        ]
        self._rules = {
            index: rule_for(run.mean, name)
            for index, name in enumerate(sums)
            if posterior.errors.discrepancy
            and name not in forward.inflows
            and not isinstance(quantities[name], Derived)
        }
        most = max(_CANDIDATES // max(sum(isinstance(one, Extreme) for one in quantities.values()), 1), 40)
        sites = {
            name: sites_of(field, run.model, one, most, rng) for name, one in quantities.items() if name not in sums
        }
        counts = dict.fromkeys(sums, 1) | {name: len(candidates) for name, candidates in sites.items()}
        ends = np.cumsum(list(counts.values()), dtype=int)
        self.places = {name: slice(end - count, end) for (name, count), end in zip(counts.items(), ends, strict=True)}
        probe = posterior.errors.at(joined(list(sites.values()), run.model.mesh.dim))
        numbers = np.array([list(run.model.quantities).index(name) for name in sums], dtype=int)
        weights = [sp.csr_array(run.mean.functional_of(name).weights[None]) for name in sums]
        rows = sp.vstack([sp.csr_array((0, run.model.space.size)), *weights], format="csr")
        response, shared = rows @ inference.response, self._shared_errors(numbers, rows)
        for name, row in zip(forward.responding, inference.quantity_response, strict=True):
            response[sums.index(name)] = row
        columns = np.vstack([np.hstack([response, shared]), posterior.columns(probe)])
        cross, among, self.local_variances = self._local_errors(rows, probe)
        explained = posterior.likelihood.whiten(cross.T)
        self.local, self.slopes = among - explained.T @ explained, columns - cross @ posterior.pull
        self.means = np.concatenate([run.mean.means[numbers], probe.rows @ run.mean.values])
        self.means += columns @ posterior.latent_mean + cross @ posterior.weights
        left = self.local.diagonal().clip(min=0) / among.diagonal().clip(min=1e-300)
        self.unseen = self._unseen(np.vstack([shared, probe.shared]), left, probe.sites)
        if missed is not None:
            places = np.array([sums.index(name) for name in forward.inflows], dtype=int)
            entries = np.array([missed.groups.index(crossed(one)) for one in forward.inflows.values()], dtype=int)
            factors = np.array([run.mean.persistence(name) for name in forward.inflows])
            covariance = np.outer(factors, factors) * missed.covariance[np.ix_(entries, entries)]
            self.means[places] += factors * missed.means[entries]
            self.slopes[places] += factors[:, None] * missed.slopes[entries]
            self.local[np.ix_(places, places)] += covariance
            self.local_variances["discrepancy"][places] += covariance.diagonal().clip(min=0)

    def _shared_errors(self, numbers: ndarray, rows: sp.csr_array) -> ndarray:
        errors = self._posterior.inference.mode.run.errors.values()
        columns = [
            np.empty((len(numbers), 0)),
            *(one.answers[numbers, None] for error in errors for one in error.differences),
        ]
        if (mesh := self._posterior.errors.narrowed) is not None:
            columns.append((rows @ mesh.smooth_remainder)[:, None])
        if (outlier_variance := self._posterior.errors.outlier_variance) is not None:
            columns.append(np.zeros((len(self._sums), 1)))
            for index, (sites, weights) in self._rules.items():
                columns[-1][index] = weights @ outlier_variance.shape(sites)
        return np.hstack(columns)

    def _local_errors(self, rows: sp.csr_array, probe: Probe) -> tuple[ndarray, ndarray, dict[str, ndarray]]:
        """Return the functionals' covariance with the readings and among themselves, and each part's variance."""
        sensors, errors, count = self._posterior.sensors, self._posterior.errors, len(self._sums)
        cross = np.pad(probe.local_covariance(sensors), ((count, 0), (0, 0)))
        among = np.pad(probe.local_covariance(probe), (count, 0))
        variances = {name: np.pad(variance, (count, 0)) for name, variance in probe.local_variances().items()}
        if errors.conditioned is not None:
            cross[:count] += rows @ sensors.conditioned_columns
            among[:, :count] += errors.conditioned.covariance_of(sp.vstack([rows, probe.rows], format="csr"), rows)
            variances["solver"][:count] = among.diagonal()[:count]
        if (part := errors.discrepancy) is not None:
            most = max(_CLOUD_POINTS // (len(self._rules) + 1), 200)
            clouds = {
                index: thinned(part.points(sites), weights * part.ramp(sites), most)
                for index, (sites, weights) in self._rules.items()
            }
            for index, (points, weights) in clouds.items():
                for target, (others, ramp) in (
                    (cross[index], sensors.discrepancy),
                    (among[count:, index], probe.discrepancy),
                ):
                    target += weights @ part.kernel(points, others) * ramp
                for other, (others, other_weights) in clouds.items():
                    among[other, index] += (covariance := weights @ part.kernel(points, others) @ other_weights)
                    variances["discrepancy"][index] += covariance * (other == index)
        among[:count, count:] = among[count:, :count].T
        return cross, among, variances

    def _unseen(self, shared: ndarray, left: ndarray, sites: LocatedPoints) -> dict[str, ndarray]:
        """Return for each numerical part the covariance that the quantities' own bars hold beyond the field's.

        `left` is the share of each functional's local variance that the readings leave.
        """
        posterior, run = self._posterior, self._posterior.inference.mode.run
        firsts = np.array([self.places[name].start for name in list(run.model.quantities)], dtype=int)
        is_sum, owners = firsts < len(self._sums), np.array(posterior.sensors.owners, dtype=str)
        found, local, narrowed = {}, dict(self.local_variances), posterior.errors.narrowed
        if narrowed is not None:
            local["mesh"] = np.pad(Errors(run.field.parts).at(sites).local_variances()["mesh"], (len(self._sums), 0))
        for part, covariance in run.quantity_belief.covariances.items():
            of_part = shared[firsts][:, owners == part]
            rest = covariance - of_part @ of_part.T
            beyond = (rest.diagonal() - local.get(part, 0 * left)[firsts]).clip(min=0)
            if part == "solver":
                # What the solver's bar of an extreme adds, the search among its sites has found.
                found[part] = np.diag(beyond * is_sum)
                continue
            found[part] = rest * np.outer(is_sum, is_sum) + np.diag(beyond * left[firsts] * ~is_sum)
            # Readings that fix the size of the mesh error at points do not fix it as well in a flow or an integral.
            size = posterior.sensors.owners.index(part) - len(owners)
            open_share = (
                posterior.inference.given_parameters[:, size].var() + (posterior.inference.spread[size] ** 2).sum()
            )
            found[part] += (
                tuning.SATURATION_LIMIT**2 * max(1 - open_share, 0) * of_part @ of_part.T * np.outer(is_sum, is_sum)
            )
        if narrowed is not None and narrowed.narrowing is not None:
            # A value or an integral of the field itself is known as well as the field is.
            of_field = Integral | PointValue | Extreme
            is_plain = [isinstance(one, of_field) and not one.of for one in run.model.quantities.values()]
            shares = np.where(is_plain, narrowed.narrowing.share, 1)
            found["mesh"] *= np.outer(shares, shares)
        return found
