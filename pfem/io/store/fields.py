"""Named fields in an archive. Those in one archive share the meshes and the parts that they have in common."""

from dataclasses import replace
from typing import Any

from pfem.base.expressions import Distribution
from pfem.fem.space import Space
from pfem.field import Field
from pfem.io.store.archive import ArchiveReader, ArchiveWriter, Record, reading
from pfem.io.store.meshes import read_arrays, read_space, write_arrays, write_space
from pfem.io.store.parts import read_part, read_sites, write_part, write_sites
from pfem.mesh.mesh import Mesh

_OF_POSTERIOR = ("values", "response", "given_parameters", "spread", "residual")


def write_field(archive: ArchiveWriter, name: str, field: Field) -> None:
    """Add a field under a name.

    >>> import pathlib, tempfile, pfem
    >>> rod = {"mesh": {"box": [[0, 1]], "cells": 2}, "equation": {"conductivity": 1, "source": 8}}
    >>> field = pfem.solve(rod | {"boundaries": {"rest": {"value": 0}}}).field
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     with ArchiveWriter(path := pathlib.Path(folder, "rod.npz")) as archive:
    ...         write_field(archive, "rod", field)
    ...     again = read_field(ArchiveReader(path), "rod")
    >>> again.std([[0.25]]) == field.std([[0.25]])
    array([ True])
    """
    archive.index["fields"][name] = _describe(archive, field)


def read_field(archive: ArchiveReader, name: str) -> Field:
    with reading(archive.path):
        return _rebuild(archive, archive.index["fields"][name])


def write_input(archive: ArchiveWriter, fitted: Any) -> Record:
    prior, law = fitted.prior, fitted.prior.distribution
    arrays = {"box": prior.box, "values": fitted.values, "scores": fitted.scores, "rows": fitted.rows}
    return {
        "kernel": law.kernel,
        "length": law.length,
        "spacing": prior.spacing,
        "arrays": write_arrays(archive, arrays),
    }


def read_input(archive: ArchiveReader, record: Record, mesh: Mesh) -> Any:
    from pfem.studies.inversion.fitted_field import FittedField
    from pfem.studies.propagation.random_field import RandomField

    arrays, law = (
        read_arrays(archive, record["arrays"]),
        Distribution("stored", kernel=record["kernel"], length=record["length"]),
    )
    return FittedField(RandomField(law, arrays.pop("box"), record["spacing"]), **arrays, frame=mesh.frame)


def _describe(archive: ArchiveWriter, field: Any) -> Record:
    record: Record = {"space": write_space(archive, field.space, with_groups=True)}
    record |= {} if field.flux is None else {"flux": archive.array(field.flux)}
    if hasattr(field, "posterior"):
        posterior = _describe_posterior(archive, field.posterior)
        return record | {"posterior": posterior, "prior": _describe(archive, field.prior)}
    record["values"] = archive.array(field.values)
    record["parts"] = {name: write_part(archive, part) for name, part in field.parts.items()}
    if hasattr(field, "percentiles"):
        record["percentiles"] = archive.array(field.percentiles)
        record["sobol"] = {name: list(map(archive.errors, indices)) for name, indices in field.sobol.items()}
        record |= {"draws": list(map(archive.array, field.draws))} if field.draws else {}
    return record


def _rebuild(archive: ArchiveReader, record: Record) -> Field:
    space, flux = read_space(archive, record["space"]), archive.array(record["flux"]) if "flux" in record else None
    if "posterior" in record:
        from pfem.studies.calibration.posterior import PosteriorField

        posterior, prior = _rebuild_posterior(archive, record["posterior"]), _rebuild(archive, record["prior"])
        return PosteriorField(prior, posterior, archive.array(record["flux"]))
    field = _rebuild_sum(archive, space, record)
    field.flux = flux
    return field


def _rebuild_sum(archive: ArchiveReader, space: Space, record: Record) -> Field:
    values, parts = (
        archive.array(record["values"]),
        {name: read_part(archive, part) for name, part in record["parts"].items()},
    )
    if "percentiles" not in record:
        return Field(space, values, parts)
    from pfem.chaos import SobolIndices
    from pfem.studies.propagation.parts import InputDraws, UncertainField

    sobol = {name: SobolIndices(*map(archive.array, indices)) for name, indices in record["sobol"].items()}
    draws = InputDraws(*map(archive.array, record["draws"])) if "draws" in record else None
    return UncertainField(space, values, parts, archive.array(record["percentiles"]), sobol, draws)


def _describe_posterior(archive: ArchiveWriter, posterior: Any) -> Record:
    """Record what it was conditioned on. The factor of the readings' covariance is far larger, and is made again."""
    errors, likelihood = posterior.errors, posterior.likelihood
    others = {"discrepancy": errors.discrepancy, "outlier_variance": errors.outlier_variance}
    return {
        "numerical": {name: write_part(archive, part, is_exact=True) for name, part in errors.numerical.items()},
        "others": {name: write_part(archive, part) for name, part in others.items() if part is not None},
        "sensors": write_sites(archive, likelihood.probe.sites),
        "readings": write_arrays(archive, {"noise": likelihood.noise, "used": likelihood.used}),
        "groups": list(map(archive.array, likelihood.groups)),
        "shares_local_errors": any(name in errors.numerical for name in likelihood.probe.scattered),
        "arrays": write_arrays(archive, {name: getattr(posterior, name) for name in _OF_POSTERIOR}),
    }


def _rebuild_posterior(archive: ArchiveReader, record: Record) -> Any:
    from pfem.studies.calibration.errors import Errors
    from pfem.studies.calibration.likelihood import Likelihood
    from pfem.studies.calibration.posterior import Posterior

    numerical, others = (
        {name: read_part(archive, part) for name, part in record[key].items()} for key in ("numerical", "others")
    )
    probe = Errors(numerical, **others).at(read_sites(archive, record["sensors"]))
    if not record.get("shares_local_errors", True):  # as for readings at earlier times
        probe = replace(probe, scattered={})
    likelihood = Likelihood(
        probe, **read_arrays(archive, record["readings"]), groups=list(map(archive.array, record["groups"]))
    )
    return Posterior(likelihood, **read_arrays(archive, record["arrays"]))
