"""Actions that average the values over compact groups of points. They depend on the points alone."""

import heapq

import numpy as np
import scipy.sparse as sp

from pfem.gp._kernels import Kernel

_TILE = 256


def cluster_actions(X: np.ndarray, noise_variance: np.ndarray, count: int) -> sp.csr_array:
    """Return (points, actions). The most spread-out group is halved each time, so more span all that fewer do."""
    pending, made = [(0.0, 0, np.arange(len(X)))], 0
    while len(pending) < min(count, len(X)):
        group = heapq.heappop(pending)[2]
        order = np.argsort(X[group, np.ptp(X[group], axis=0).argmax()], kind="stable")
        for half in np.array_split(group[order], 2):
            made += 1
            # A single point goes last, behind even the copies of one point.
            spread = float(X[half].var(axis=0).sum() * len(half)) if len(half) > 1 else -1.0
            heapq.heappush(pending, (-spread, made, half))
    groups = [group for *_, group in pending]
    precisions = noise_variance.min() / noise_variance if noise_variance.all() else np.ones(len(X))
    weights = np.concatenate([precisions[group] / precisions[group].sum() for group in groups])
    return sp.csc_array((weights, np.concatenate(groups), np.cumsum([0, *map(len, groups)]))).tocsr()


def projected(kernel: Kernel, X: np.ndarray, noise_variance: np.ndarray, actions: sp.csr_array) -> np.ndarray:
    """Return Sᵀ (K + noise²) S, in one pass over the tiles of half of K. Each point is in one action."""
    order = np.argsort(actions.indices, kind="stable")
    tiles = []
    for first in range(0, len(X), _TILE):
        members = order[first : first + _TILE]
        columns = slice(actions.indices[members[0]], actions.indices[members[-1]] + 1)
        tiles.append((X[members], columns, actions[members][:, columns].toarray()))
    result = np.diag(np.bincount(actions.indices, actions.data**2 * noise_variance))
    for number, (points, rows, left) in enumerate(tiles):
        for other, (others, columns, right) in enumerate(tiles[: number + 1]):
            block = left.T @ kernel(points, others) @ right
            result[rows, columns] += block
            if other < number:
                result[columns, rows] += block.T
    return result
