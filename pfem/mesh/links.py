"""Pairs of surfaces whose facets match: periodic walls, and the two faces of an interface. Refinement keeps them so."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp
from numpy import ndarray
from scipy.sparse.csgraph import connected_components

_MATCHING = 0.01  # of a facet's shortest edge, for how far a vertex may lie from its twin


@dataclass(frozen=True)
class Link:
    """The sides that have the first mark, moved by `shift`, are those that have the second."""

    name: str
    shift: tuple[float, ...]

    @property
    def marks(self) -> tuple[str, str]:
        return f"before {self.name}", f"beyond {self.name}"


def nearest_rows(points: ndarray, others: ndarray) -> ndarray:
    """Return for points (n, k, dim) the place of the nearest among the same row's others (n, m, dim)."""
    return ((points[:, :, None] - others[:, None]) ** 2).sum(axis=3).argmin(axis=2)


def match_facets(first: ndarray, second: ndarray) -> tuple[ndarray, ndarray]:
    """Return the nearest second facet to each first one, by their corners (n, k, dim), and whether it is equal."""
    from scipy.spatial import KDTree  # slow to import, and most meshes have no link

    places = KDTree(second.mean(axis=1)).query(first.mean(axis=1))[1]
    twins = np.take_along_axis(second[places], nearest_rows(first, second[places])[..., None], axis=1)
    sizes = np.linalg.norm(first - np.roll(first, 1, axis=1), axis=2).min(axis=1)
    gaps = np.linalg.norm(twins - first, axis=2).max(axis=1)
    return places, (gaps <= _MATCHING * sizes) | (first.shape[1] == 1)


def lowest_joined(count: int, pairs: ndarray) -> ndarray:
    """Return, for each of `count` things, the lowest that a chain of pairs (n, 2) joins it to.

    >>> lowest_joined(4, np.array([[3, 1], [2, 3]])).tolist()
    [0, 1, 1, 1]
    """
    lowest = np.arange(count, dtype=np.int32)
    if len(pairs):
        members, places = np.unique(pairs, return_inverse=True)
        graph = sp.coo_array((np.ones(len(pairs)), tuple(places.reshape(-1, 2).T)), shape=(len(members),) * 2)
        labels = connected_components(graph, directed=False)[1]
        lowest[members] = members[np.unique(labels, return_index=True)[1]][labels]
    return lowest
