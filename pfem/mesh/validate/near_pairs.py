"""Finding the patches of a surface that come close to each other at an angle, without comparing all with all."""

from collections.abc import Iterator

import numpy as np
from numpy import ndarray

from pfem.base.arrays import places_in_runs

_LEAF = 16  # patches; among so few, comparing all with all is quicker than halving again
_BATCH = 200_000  # pairs at once, which bounds the memory
_STEEP = 0.5  # the cosine of 60°; neighbours on a smooth wall differ by less
_WORTH_HALVING = 0.97  # the share of pairs that may be left; patches that span a cut are in both halves


def near_pairs(low: ndarray, high: ndarray, normals: ndarray) -> tuple[ndarray, ndarray]:
    """Return once each pair whose boxes (dim, patches) meet and whose normals differ by over 60 degrees."""
    count, found = low.shape[1], [np.empty(0, dtype=np.int64)]
    for a, b in _candidates(low, high, normals):
        steep = np.einsum("in,in->n", normals.take(a, axis=1), normals.take(b, axis=1)) < _STEEP
        a, b = a[steep], b[steep]
        for below, above in zip(low, high, strict=True):
            meet = (below[a] <= above[b]) & (below[b] <= above[a])
            a, b = a[meet], b[meet]
        found.append(np.minimum(a, b) * count + np.maximum(a, b))
    return np.divmod(np.unique(np.concatenate(found)), count)


def _candidates(low: ndarray, high: ndarray, normals: ndarray) -> Iterator[tuple[ndarray, ndarray]]:
    """Halve space again and again. A part where the surface is nearly flat is dropped, which leaves little."""
    items, sizes = np.arange(low.shape[1]), np.array([low.shape[1]])
    while sizes.size:
        starts = np.cumsum(sizes) - sizes
        directions = normals.take(items, axis=1)
        spread = np.maximum.reduceat(directions, starts, axis=1) - np.minimum.reduceat(directions, starts, axis=1)
        bent = (spread**2).sum(axis=0) > 2 - 2 * _STEEP
        items, sizes = items[np.repeat(bent, sizes)], sizes[bent]
        starts = np.cumsum(sizes) - sizes
        below, above = low.take(items, axis=1), high.take(items, axis=1)
        cuts = np.repeat(np.add.reduceat(below + above, starts, axis=1) / (2 * sizes), sizes, axis=1)
        halves = below <= cuts, above > cuts
        counts = np.array([np.add.reduceat(half, starts, axis=1, dtype=np.int64) for half in halves])
        work = (counts**2).sum(axis=0)
        axes, parts = work.argmin(axis=0), np.arange(len(sizes))
        divided = (sizes > _LEAF) & (work[axes, parts] < _WORTH_HALVING * sizes**2)
        going_on = np.repeat(divided, sizes)
        yield from _all_pairs(items[~going_on], sizes[~divided])
        chosen = np.repeat(axes, sizes) * len(items) + np.arange(len(items))
        items = np.concatenate([items[half.ravel()[chosen] & going_on] for half in halves])
        sizes = counts[:, axes, parts][:, divided].ravel()
        sizes = sizes[sizes > 0]


def _all_pairs(items: ndarray, sizes: ndarray) -> Iterator[tuple[ndarray, ndarray]]:
    later = np.repeat(np.cumsum(sizes), sizes) - np.arange(len(items)) - 1
    for batch in np.split(np.arange(len(items)), np.flatnonzero(np.diff(np.cumsum(later) // _BATCH)) + 1):
        counts = later[batch]
        first = np.repeat(batch, counts)
        yield items[first], items[first + 1 + places_in_runs(counts)]
