"""Meshes for several fields, in which each field has its own copy of the cells that it lives on.

The copies lie on top of each other and share no vertex, so one scalar space holds all the fields, and assembly,
constraints and error estimates treat them as separate bodies. Refinement cuts twin cells alike.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy import ndarray

from pfem.mesh.links import Link
from pfem.mesh.mesh import FIELD, IN_SHELL, MAIN_CELL, Mesh, SmoothShape
from pfem.mesh.open_space import cut_mark


class Submesh(NamedTuple):
    mesh: Mesh
    cells: ndarray  # the number of each of its cells in the whole


def submesh(mesh: Mesh, cells: ndarray) -> Mesh:
    """Return some cells, which ascend, with what they have of each group, array and link."""
    numbers, facets = np.full(mesh.n_cells, -1), len(mesh.kind.facets)
    numbers[cells] = np.arange(len(cells))
    is_used = np.zeros(len(mesh.points), dtype=bool)
    is_used[mesh.cells[cells]] = True

    def kept(sides: ndarray) -> ndarray:
        owners, places = mesh.split_sides(sides)
        return (numbers[owners] * facets + places)[numbers[owners] >= 0]

    marks, links = {name: kept(sides) for name, sides in mesh.marks.items()}, []
    for link in mesh.links:
        twins = mesh.twin_sides[link.name]
        twins = twins[:, (numbers[mesh.split_sides(twins).cells] >= 0).all(axis=0)]
        marks |= {mark: np.sort(kept(sides)) for mark, sides in zip(link.marks, twins, strict=True)}
        links += [link] * bool(twins.size)
    return replace(
        mesh,
        points=mesh.points[is_used],
        cells=(np.cumsum(is_used, dtype=np.int32) - 1)[mesh.cells[cells]],
        curved_nodes=None if mesh.curved_nodes is None else mesh.curved_nodes[cells],
        regions={name: numbers[members][numbers[members] >= 0] for name, members in mesh.regions.items()},
        boundaries={name: kept(sides) for name, sides in mesh.boundaries.items()},
        marks=marks,
        links=tuple(links),
        cell_arrays={name: values[cells] for name, values in mesh.cell_arrays.items()},
        point_arrays={name: values[is_used] for name, values in mesh.point_arrays.items()},
        shape=_for_size(mesh.shape, len(cells) / mesh.n_cells),
    )


def _for_size(shape: SmoothShape | None, share: float) -> SmoothShape | None:
    return shape and replace(shape, mesh_size=round(shape.mesh_size * share))


def stacked(mesh: Mesh, domains: Mapping[str, ndarray]) -> Mesh:
    """Return the mesh with a further copy of these cells for each name. Periodic walls are linked in the first alone.

    >>> from pfem.mesh.cells import LINE
    >>> from pfem.mesh.grids import box_mesh
    >>> both = stacked(box_mesh([[0, 1]], [3], LINE), {"V": np.array([1, 2])})
    >>> both.twin_cells.tolist(), sorted(both.boundaries)
    ([[0, 1, 2, 1, 2], [-1, 3, 4, 3, 4]], ['xmax', 'xmax of V', 'xmin', 'xmin of V'])
    """
    named = replace(mesh, fields=(*mesh.fields, *domains))
    slits = replace(mesh, links=tuple(link for link in mesh.links if not any(link.shift)))
    parts = [mesh, *(submesh(slits, cells) for cells in domains.values())]
    first_cells = np.cumsum([0, *(part.n_cells for part in parts)])
    first_points = np.cumsum([0, *(len(part.points) for part in parts)], dtype=np.int32)
    of_links = {mark for link in mesh.links for mark in link.marks}
    regions, boundaries, marks, links = dict[str, ndarray](), dict[str, ndarray](), dict[str, ndarray](), list[Link]()
    for field, (part, first) in enumerate(zip(parts, first_cells, strict=False)):
        side = first * len(mesh.kind.facets)
        regions |= {named.group_name(name, field): first + cells for name, cells in part.regions.items()}
        regions[named.domain_name(field)] = first + np.arange(part.n_cells)
        boundaries |= {named.group_name(name, field): side + sides for name, sides in part.boundaries.items()}
        boundaries |= {named.group_name(link.name, field): mesh.outer[:0] for link in slits.links}
        for name in part.marks.keys() - of_links:
            marks[name] = np.concatenate([marks.get(name, mesh.outer[:0]), side + part.marks[name]])
        for link in part.links:
            links.append(own := replace(link, name=named.group_name(link.name, field)))
            marks |= {new: side + part.marks[old] for old, new in zip(link.marks, own.marks, strict=True)}
            if not any(link.shift):
                boundaries[own.name] = np.sort(np.concatenate([marks[mark] for mark in own.marks]))
    cell_arrays = {name: np.concatenate([part.cell_arrays[name] for part in parts]) for name in mesh.cell_arrays}
    cell_arrays[FIELD] = np.repeat(np.arange(len(parts), dtype=np.int8), np.diff(first_cells))
    cell_arrays[MAIN_CELL] = np.concatenate([np.arange(mesh.n_cells), *domains.values()])
    return replace(
        named,
        points=np.concatenate([part.points for part in parts]),
        cells=np.concatenate([part.cells + first for part, first in zip(parts, first_points, strict=False)]),
        curved_nodes=None if mesh.curved_nodes is None else np.concatenate([part.curved_nodes for part in parts]),
        regions=regions,
        boundaries=boundaries,
        marks=marks,
        links=tuple(links),
        cell_arrays=cell_arrays,
        point_arrays={name: np.concatenate([part.point_arrays[name] for part in parts]) for name in mesh.point_arrays},
        shape=_for_size(mesh.shape, first_cells[-1] / mesh.n_cells),
    )


def unstacked(mesh: Mesh, field: int) -> Submesh:
    """Return the cells that one field has in the body as a plain mesh, whose groups have their plain names."""
    cells = mesh.cells_of(field)
    if mesh.is_plain:
        return Submesh(mesh, cells)
    part = submesh(mesh, cells)
    links = tuple(replace(link, name=link.name.removesuffix(mesh.group_name("", field))) for link in part.links)
    marks = {
        new: part.marks[old]
        for before, after in zip(part.links, links, strict=True)
        for old, new in zip(before.marks, after.marks, strict=True)
    }
    flat = replace(
        part,
        fields=mesh.fields[:1],
        regions=part.regions_of(field),
        boundaries={
            name: np.union1d(sides, part.marks.get(cut_mark(name), sides))
            for name, sides in part.boundaries_of(field).items()
        },
        shell=None,
        marks={**part.marks, **marks},
        links=links,
        cell_arrays={
            name: values for name, values in part.cell_arrays.items() if name not in (FIELD, MAIN_CELL, IN_SHELL)
        },
    )
    return Submesh(flat, cells)
