"""What a user needs to know of a mesh to write a case for it."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy import ndarray

from pfem.mesh.coordinates import box_of
from pfem.mesh.geometry import CellPoints, adjugate, cell_measures, chunks, side_measures, side_points, side_shares
from pfem.mesh.mesh import Mesh
from pfem.mesh.pieces import piece_labels
from pfem.mesh.quadrature import cell_rule
from pfem.mesh.validate.checks import jacobians

_POOR = 0.1  # the quality of a triangle about 15 times as long as it is high
_CENTRE_ROUNDING = 1e-6  # of the extent: about what the quadrature leaves on curved cells
_MEASURES = ("count", "length", "area", "volume")


def cell_qualities(mesh: Mesh) -> ndarray:
    """Return the mean ratio at each cell's worst point: 1 for a regular simplex, square or cube, and 0 if flat."""
    dim = mesh.dim
    metric = np.linalg.inv((np.eye(dim) + 1) / 2) if mesh.kind.is_simplex else np.eye(dim)
    qualities = np.empty(mesh.n_cells)
    for cells, jacobian in jacobians(mesh):
        squares = np.einsum("ia...,ab,ib...->...", jacobian, metric, jacobian, optimize=True)
        volumes = adjugate(jacobian).determinant ** 2 * np.linalg.det(metric)
        qualities[cells] = (dim * volumes ** (1 / dim) / np.maximum(squares, 1e-300)).min(axis=0)
    return qualities


def describe(mesh: Mesh) -> dict[str, Any]:
    measures, qualities = cell_measures(mesh), cell_qualities(mesh)
    nodes = mesh.points if mesh.curved_nodes is None else mesh.curved_nodes.reshape(-1, mesh.dim)
    named_cells, named_sides = np.zeros(mesh.n_cells, dtype=bool), np.zeros(mesh.facets.ids.size, dtype=bool)
    for named, groups in ((named_cells, mesh.regions), (named_sides, mesh.boundaries)):
        for members in groups.values():
            named[members] = True
    outer = side_measures(mesh, mesh.outer)
    return {
        "dimension": mesh.dim,
        "bounds": box_of(mesh.to_world(nodes)).tolist(),
        "measure": float(measures.sum()),
        "cells": {mesh.kind.name: mesh.n_cells},
        "vertices": len(mesh.points),
        "order": mesh.order,
        "curved": mesh.curved_nodes is not None,
        "pieces": int(piece_labels(mesh).number),
        "quality": {
            "min": float(qualities.min()),
            "median": float(np.median(qualities)),
            "poor_cells": int((qualities < _POOR).sum()),
            "worst_at": mesh.to_world(mesh.points[mesh.cells[qualities.argmin()]].mean(axis=0)).tolist(),
        },
        "regions": {name: float(measures[cells].sum()) for name, cells in mesh.regions.items()},
        "boundaries": {name: float(side_measures(mesh, sides).sum()) for name, sides in mesh.boundaries.items()},
        "region_centres": {name: _region_centre(mesh, cells) for name, cells in mesh.regions.items() if len(cells)},
        "boundary_centres": {name: _wall_centre(mesh, sides) for name, sides in mesh.boundaries.items() if len(sides)},
        "inner_boundaries": [name for name, sides in mesh.boundaries.items() if not np.isin(sides, mesh.outer).all()],
        "region_numbers": _numbers(mesh.region_aliases),
        "boundary_numbers": _numbers(mesh.boundary_aliases),
        "surface": float(outer.sum()),
        "unnamed_measure": float(measures[~named_cells].sum()),
        "unnamed_surface": float(outer[~named_sides[mesh.outer]].sum()),
        "notes": list(mesh.notes),
    }


def _region_centre(mesh: Mesh, members: ndarray) -> list[float]:
    parts = []
    for cells in chunks(mesh, 64, members):
        local, weights = cell_rule(mesh.kind, 1 if mesh.affine[cells[0]] else 5)
        points = CellPoints(mesh, cells, local)
        parts.append(_moments(points, weights[:, None] * np.abs(points.determinant)))
    return _centre(mesh, parts)


def _wall_centre(mesh: Mesh, sides: ndarray) -> list[float]:
    shares = side_shares(mesh, sides)
    parts = [
        _moments(points, weights * shares[places] * np.linalg.norm(points.area_vectors(facet), axis=0))
        for places, facet, points, weights in side_points(mesh, sides, 6)
    ]
    return _centre(mesh, parts)


def _moments(points: CellPoints, weights: ndarray) -> ndarray:
    """Return the first moments about the mesh's lowest corner, and then the measure."""
    offsets = points.coordinates - points.mesh.bounds[:, :1, None]
    return np.append((offsets * weights).sum(axis=(1, 2)), weights.sum())


def _centre(mesh: Mesh, parts: list[ndarray]) -> list[float]:
    total = np.sum(parts, axis=0)
    centre = mesh.to_world(mesh.bounds[:, 0] + total[:-1] / total[-1])
    return np.where(np.abs(centre) < _CENTRE_ROUNDING * mesh.extent, 0, centre).tolist()


def _numbers(aliases: Mapping[str, str]) -> dict[str, list[int]]:
    numbers: dict[str, list[int]] = {}
    for number, name in aliases.items():
        numbers.setdefault(name, []).append(int(number))
    return numbers


def describe_lines(description: dict[str, Any], with_centres: bool = False) -> list[str]:
    dim, quality = description["dimension"], description["quality"]
    cells = ", ".join(f"{count:,} of type {name}" for name, count in description["cells"].items())
    extent = ", ".join(
        f"{axis} from {low:.6g} to {high:.6g}" for axis, (low, high) in zip("xyz", description["bounds"], strict=False)
    )
    worst = ", ".join(f"{x:.4g}" for x in quality["worst_at"])
    poor = f", {quality['poor_cells']:,} below {_POOR}" if quality["poor_cells"] else ""
    facts = {
        "Dimension": f"{dim}",
        "Extent": extent,
        _MEASURES[dim].capitalize(): f"{description['measure']:.6g}",
        "Cells": f"{cells}, order {description['order']}{', curved' * description['curved']}",
        "Vertices": f"{description['vertices']:,}",
        "Pieces": f"{description['pieces']:,}",
        "Quality": f"median {quality['median']:.2f}, worst {quality['min']:.2g} at ({worst}){poor}; 1 is ideal",
    }
    lines = [f"{name:<10} {fact}" for name, fact in facts.items()]
    regions, walls = (description["region_centres"], description["boundary_centres"]) if with_centres else ({}, {})
    lines += ["", f"Regions, by {_MEASURES[dim]}"]
    lines += _group_lines(
        description["regions"], description["region_numbers"], regions, description["unnamed_measure"], []
    )
    lines += ["", f"Boundaries, by {_MEASURES[dim - 1]}"]
    rest, inner = description["unnamed_surface"], description["inner_boundaries"]
    lines += _group_lines(description["boundaries"], description["boundary_numbers"], walls, rest, inner)
    return lines + [""] * bool(description["notes"]) + [f"Note: {note}" for note in description["notes"]]


def _group_lines(
    measures: dict[str, float],
    numbers: dict[str, list[int]],
    centres: dict[str, list[float]],
    rest: float,
    inner: list[str],
) -> list[str]:
    rows = [*measures.items(), *[("(in no group)", rest)] * (rest > 0)]
    width = max(len(name) for name, _ in rows)
    lines = []
    for name, measure in rows:
        remarks = [f"number {', '.join(map(str, numbers[name]))}"] if name in numbers else []
        remarks += ["inside the mesh"] * (name in inner)
        remarks += [f"centre ({', '.join(f'{x:.7g}' for x in centres[name])})"] if name in centres else []
        lines.append(f"  {name:<{width}}  {measure:<12.6g}{'; '.join(remarks)}".rstrip())
    return lines
