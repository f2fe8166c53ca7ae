"""Meshes, their refinements and their spaces, as records."""

import zlib
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from numpy import ndarray

from pfem.fem.space import Space
from pfem.io.store.archive import ArchiveReader, ArchiveWriter, Record
from pfem.mesh.cells import CELL_TYPES
from pfem.mesh.links import Link
from pfem.mesh.mesh import Frame, Mesh, SmoothShape
from pfem.mesh.refinement_map import RefinementMap

_NAMED_ARRAYS = ("regions", "boundaries", "marks", "cell_arrays", "point_arrays")
_PLAIN = ("geometry_degree", "order", "precision")
_OF_SHAPE = ("degree", "description", "mesh_size", "is_followed")
_ALIASES = ("region_aliases", "boundary_aliases")
_CHECKED_CELLS = 1000


def write_arrays(archive: ArchiveWriter, arrays: Mapping[str, ndarray]) -> Record:
    return {name: archive.array(values) for name, values in arrays.items()}


def read_arrays(archive: ArchiveReader, records: Record) -> dict[str, ndarray]:
    return {name: archive.array(record) for name, record in records.items()}


def write_mesh(archive: ArchiveWriter, mesh: Mesh) -> int:
    """Store a mesh with its groups. Meshes that differ only in those share the rest."""

    def describe(_: object) -> Record:
        record: Record = {name: write_arrays(archive, getattr(mesh, name)) for name in _NAMED_ARRAYS}
        record |= {name: dict(getattr(mesh, name)) for name in _ALIASES}
        record["shape"] = mesh.shape and _write_shape(archive, mesh.shape)
        record["links"] = {link.name: list(map(float, link.shift)) for link in mesh.links}
        record |= {"fields": list(mesh.fields)} if mesh.is_stacked else {}
        return record | {"cells": _write_cells(archive, mesh), "notes": list(mesh.notes)}

    return archive.shared(mesh, describe)


def read_mesh(archive: ArchiveReader, number: int) -> Mesh:
    def rebuild(record: Record) -> Mesh:
        named: Record = {name: read_arrays(archive, record[name]) for name in _NAMED_ARRAYS}
        named["links"] = tuple(Link(name, tuple(shift)) for name, shift in record["links"].items())
        named["shape"] = record["shape"] and _read_shape(archive, record["shape"])
        named |= {"fields": tuple(record["fields"])} if "fields" in record else {}
        aliases = {name: record[name] for name in _ALIASES}
        return replace(_read_cells(archive, record["cells"]), **named, **aliases, notes=tuple(record["notes"]))

    return archive.shared(number, rebuild)


def _write_shape(archive: ArchiveWriter, shape: SmoothShape) -> Record:
    """Store the smooth shape, which keeps the points between a facet and its true wall inside."""
    plain = {name: np.asarray(getattr(shape, name)).item() for name in _OF_SHAPE}
    return {"cells": _write_cells(archive, shape.cells), "offsets": archive.array(shape.offsets), "plain": plain}


def _read_shape(archive: ArchiveReader, record: Record) -> SmoothShape:
    return SmoothShape(_read_cells(archive, record["cells"]), archive.array(record["offsets"]), **record["plain"])


def _write_cells(archive: ArchiveWriter, mesh: Mesh, origin: RefinementMap | None = None) -> int:
    """Store the cells. A mesh that has an `origin` leaves out the vertices and the cells that it kept."""

    def describe(_: object) -> Record:
        record: Record = {"kind": mesh.kind.name} | {name: np.asarray(getattr(mesh, name)).item() for name in _PLAIN}
        arrays = {"points": mesh.points, "cells": mesh.cells}
        if origin is not None and _keeps(origin):
            record["coarse"] = _write_cells(archive, origin.coarse)
            whole = origin.parents[: origin.n_whole]
            arrays = {
                "points": mesh.points[len(origin.coarse.points) :],
                "cells": mesh.cells[len(whole) :],
                "whole": whole,
            }
        arrays |= {} if mesh.curved_nodes is None else {"curved_nodes": mesh.curved_nodes}
        arrays |= {} if mesh.frame is None else {"origin": mesh.frame.origin, "axes": mesh.frame.axes}
        return record | {"arrays": write_arrays(archive, arrays)}

    return archive.shared(mesh.placement, describe)


def _keeps(refinement: RefinementMap) -> bool:
    coarse, fine, count = refinement.coarse, refinement.fine, refinement.n_whole
    return np.array_equal(fine.points[: len(coarse.points)], coarse.points) and np.array_equal(
        fine.cells[:count], coarse.cells[refinement.parents[:count]]
    )


def _read_cells(archive: ArchiveReader, number: int) -> Mesh:
    def rebuild(record: Record) -> Mesh:
        arrays = read_arrays(archive, record["arrays"])
        points, cells = arrays["points"], arrays["cells"]
        if "coarse" in record:
            coarse = _read_cells(archive, record["coarse"])
            points, cells = (
                np.concatenate([coarse.points, points]),
                np.concatenate([coarse.cells[arrays["whole"]], cells]),
            )
        return Mesh(
            CELL_TYPES[record["kind"]],
            points,
            cells,
            curved_nodes=arrays.get("curved_nodes"),
            frame=Frame(arrays["origin"], arrays["axes"]) if "axes" in arrays else None,
            **{name: record[name] for name in _PLAIN},
        )

    return archive.shared(number, rebuild)


def write_refinement(archive: ArchiveWriter, refinement: RefinementMap) -> int:
    """Store a refinement without groups, which no field needs."""

    def describe(_: object) -> Record:
        return {
            "coarse": _write_cells(archive, refinement.coarse),
            "fine": _write_cells(archive, refinement.fine, refinement),
            "arrays": write_arrays(archive, {"parents": refinement.parents, "corners": refinement.corners}),
        }

    return archive.shared(refinement, describe)


def read_refinement(archive: ArchiveReader, number: int) -> RefinementMap:
    def rebuild(record: Record) -> RefinementMap:
        coarse, fine = (_read_cells(archive, record[name]) for name in ("coarse", "fine"))
        return RefinementMap(coarse, fine, **read_arrays(archive, record["arrays"]))

    return archive.shared(number, rebuild)


def write_space(archive: ArchiveWriter, space: Space, with_groups: bool = False) -> int:
    """Store a space. Its nodes are numbered again when it is read, and a checksum shows that they are the same."""

    def describe(_: object) -> Record:
        mesh = (
            {"mesh": write_mesh(archive, space.mesh)} if with_groups else {"cells": _write_cells(archive, space.mesh)}
        )
        return mesh | {"degree": space.degree, "numbering": _numbering(space)}

    return archive.shared(space, describe)


def read_space(archive: ArchiveReader, number: int) -> Space:
    def rebuild(record: Record) -> Space:
        mesh = read_mesh(archive, record["mesh"]) if "mesh" in record else _read_cells(archive, record["cells"])
        space = Space(mesh, record["degree"])
        if _numbering(space) != record["numbering"]:
            raise archive.too_new()
        return space

    return archive.shared(number, rebuild)


def _numbering(space: Space) -> int:
    nodes = space.cell_dofs[:: space.mesh.n_cells // _CHECKED_CELLS + 1].ravel()
    places = np.rint(space.degree * space.mesh.kind.nodes(space.degree)).ravel()
    return zlib.crc32(np.concatenate([nodes, places]).astype("<i8").tobytes())
