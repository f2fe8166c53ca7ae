"""The connected pieces of a mesh."""

from typing import NamedTuple

import numpy as np
from numpy import ndarray
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from pfem.mesh.mesh import Mesh


class Pieces(NamedTuple):
    number: int
    labels: ndarray  # the piece of each item


def connect(rows: ndarray, count: int) -> Pieces:
    """Return how many pieces `count` items form when those in one row are joined, and the piece of each."""
    # Hanging each item on the lowest of its rows settles most of them without building a graph.
    columns = np.ascontiguousarray(rows.T)
    lowest, roots = columns.min(axis=0), np.arange(count, dtype=rows.dtype)
    for column in columns:
        np.minimum.at(roots, column, lowest)
    while not np.array_equal(higher := roots[roots], roots):
        roots = higher
    ends = roots[columns]
    others, unsettled = np.nonzero(ends[1:] != ends[0])
    links = np.append(ends[0, unsettled], roots), np.append(ends[1 + others, unsettled], np.arange(count))
    graph = csr_array((np.ones(len(links[0]), dtype=bool), links), (count, count))
    return Pieces(*connected_components(graph, directed=False))


def piece_labels(mesh: Mesh) -> Pieces:
    """Return the number of pieces that share no vertex and no link, and the piece of each vertex."""
    if not mesh.links:
        return connect(mesh.cells, len(mesh.points))
    classes = np.unique(mesh.joined_vertices(mesh.links), return_inverse=True)[1]
    count, labels = connect(classes[mesh.cells], classes.max() + 1)
    return Pieces(count, labels[classes])
