"""What lies between a solved field and the truth: solver error, mesh error and discrepancy."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.sparse as sp
from numpy import ndarray

from pfem.estimate.mesh_part import MeshPart
from pfem.field import ConditionedPart, FactorPart, Part
from pfem.mesh.locate import LocatedPoints
from pfem.studies.calibration.discrepancy import DiscrepancyPart
from pfem.studies.calibration.outlier_variance import OutlierVariance
from pfem.studies.calibration.roughness import rough_draws, roughened, row_norms


class Errors:
    """The errors, split in two. The *shared* ones are a few shapes over the whole mesh, each times a normal number.

    They may be a million times the noise, so they are inferred like parameters and never added to a covariance matrix.
    The *local* errors are the rest.
    """

    def __init__(
        self,
        numerical: Mapping[str, Part],
        discrepancy: DiscrepancyPart | None = None,
        outlier_variance: OutlierVariance | None = None,
    ) -> None:
        self.numerical, self.discrepancy, self.outlier_variance = numerical, discrepancy, outlier_variance
        self.space = numerical["solver"].space
        self.factored = {name: part for name, part in numerical.items() if isinstance(part, FactorPart)}
        self.conditioned = next((part for part in numerical.values() if isinstance(part, ConditionedPart)), None)
        mesh = numerical.get("mesh")
        self.narrowed = mesh if isinstance(mesh, MeshPart) and mesh.narrowing else None

    def at(self, sites: LocatedPoints) -> "Probe":
        shared, scattered, owners = [np.empty((len(sites), 0))], {}, []
        for name, part in self.factored.items():
            for factor in part.factors(sites):
                if isinstance(factor, ndarray):
                    shared.append(factor)
                    owners += [name] * factor.shape[1]
                else:
                    scattered[name] = factor
        if self.narrowed is not None:
            shared.append((self.space.evaluation(sites) @ self.narrowed.smooth_remainder)[:, None])
            owners.append("mesh")
        if self.outlier_variance is not None:
            shared.append(self.outlier_variance.shape(sites)[:, None])
            owners.append("discrepancy")
        return Probe(self, sites, np.hstack(shared), owners, scattered)

    def sample_local(self, sites: LocatedPoints, size: int, rng: np.random.Generator) -> ndarray:
        draws = np.zeros((size, len(sites)))
        for factor in self.at(sites).scattered.values():
            draws += rough_draws(factor, size, rng)
        for part in (self.conditioned, self.discrepancy):
            if part is not None:
                draws += part.sample(sites, size, rng)
        return draws


@dataclass(frozen=True, eq=False)
class Probe:
    """The errors at some sites."""

    errors: Errors
    sites: LocatedPoints
    shared: ndarray  # (sites, shapes)
    owners: list[str]  # the part that each shape belongs to
    scattered: dict[str, sp.csr_array]  # the sparse factors of the numerical parts

    def __getitem__(self, chosen: ndarray | slice) -> "Probe":
        scattered = {name: factor[chosen] for name, factor in self.scattered.items()}
        return Probe(self.errors, self.sites[chosen], self.shared[chosen], self.owners, scattered)

    @cached_property
    def rows(self) -> sp.csr_array:
        return self.errors.space.evaluation(self.sites)

    @cached_property
    def discrepancy(self) -> tuple[ndarray, ndarray]:
        """The points, and the ramp at them."""
        part = self.errors.discrepancy
        assert part is not None
        return part.points(self.sites), part.ramp(self.sites)

    @cached_property
    def _transposed(self) -> dict[str, sp.csr_array]:
        return {name: factor.T.tocsr() for name, factor in self.scattered.items()}

    @cached_property
    def _norms(self) -> dict[str, ndarray]:
        return {name: row_norms(factor) for name, factor in self.scattered.items()}

    @cached_property
    def conditioned_columns(self) -> ndarray:
        """The conditioned prior's covariance of every node with these sites."""
        assert self.errors.conditioned is not None
        return self.errors.conditioned.covariance_of(sp.eye_array(self.errors.space.size, format="csr"), self.rows)

    def local_variances(self) -> dict[str, ndarray]:
        found = {name: norms**2 for name, norms in self._norms.items()}
        for name, part in (("solver", self.errors.conditioned), ("discrepancy", self.errors.discrepancy)):
            if part is not None:
                found[name] = part.variance(self.sites)
        return found

    def local_covariance(self, other: "Probe") -> ndarray:
        """Return the local errors' covariance with `other`, which keeps what is costly and should be reused."""
        if self.errors.discrepancy is not None:
            (points, ramp), (other_points, other_ramp) = self.discrepancy, other.discrepancy
            total = self.errors.discrepancy.kernel(points, other_points)
            total *= ramp[:, None]
            total *= other_ramp
        else:
            total = np.zeros((len(self.sites), len(other.sites)))
        for name, factor in self.scattered.items():
            if name not in other.scattered:  # one is at the times of readings, and one in the last field
                continue
            product = (factor @ other._transposed[name]).tocoo()
            norms = self._norms[name][product.row], other._norms[name][product.col]
            total[product.row, product.col] += roughened(product.data, *norms)
        if self.errors.conditioned is not None:
            total += self.rows @ other.conditioned_columns
        return total
