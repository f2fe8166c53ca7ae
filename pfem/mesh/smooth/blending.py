"""Carrying a displacement of edges and faces smoothly into the cells that they bound."""

from functools import cache

import numpy as np
from numpy import ndarray

from pfem.mesh.cells import CellType


def blend(kind: CellType, degree: int, values: ndarray, is_known: ndarray) -> ndarray:
    """Return values (cells, nodes, dim) that keep the known ones, which cover whole vertices, edges or faces.

    Two cells that know the same of a face agree on all of it.
    """
    result = np.zeros(values.shape)
    for columns, weights in _extensions(kind, degree):
        result += weights @ ((values[:, columns] - result[:, columns]) * is_known[:, columns, None])
    return result


@cache
def _extensions(kind: CellType, degree: int) -> list[tuple[ndarray, ndarray]]:
    """Return for vertices, edges and faces the nodes inside them, and how a value at each spreads over the cell."""
    supports, hats = kind.node_supports(degree), kind.shape(1, kind.nodes(degree))
    levels = [(np.arange(len(kind.corners)), hats)]
    for entities in (kind.edges, kind.facets)[: kind.dim - 1]:
        columns, weights = [], []
        for entity in entities:
            inside, near = [i for i, support in enumerate(supports) if support == entity], hats[:, entity]
            total = near.sum(axis=1, keepdims=True)
            if kind.is_simplex:
                foot = near + (1 - total) / len(entity)
                fading = (near.prod(axis=1) / np.maximum(foot.prod(axis=1), 1e-9))[:, None]
            else:
                foot, fading = near / np.maximum(total, 1e-9), total
            columns += inside
            weights.append(fading * kind.shape(degree, foot @ kind.vertices[list(entity)])[:, inside])
        levels.append((np.array(columns, dtype=int), np.hstack(weights)))
    return [(columns, np.where(np.abs(weights) > 1e-11, weights, 0)) for columns, weights in levels]


@cache
def facet_lattices(kind: CellType, degree: int) -> ndarray:
    """Return, for each facet, the cell's nodes on it, in the order of the facet's own nodes."""
    assert kind.facet_type is not None
    local = kind.facet_type.shape(1, kind.facet_type.nodes(degree)) @ kind.vertices[np.array(kind.facets)]
    return np.abs(local[:, :, None] - kind.nodes(degree)).sum(axis=3).argmin(axis=2)


def resampled(kind: CellType, values: ndarray, degree: int, new_degree: int) -> ndarray:
    """Resample values (cells, nodes, dim) at another degree. What is constant along an axis stays exactly so."""
    if degree == new_degree:
        return values
    return kind.shape(degree, kind.nodes(new_degree)) @ (values - values[:, :1]) + values[:, :1]
