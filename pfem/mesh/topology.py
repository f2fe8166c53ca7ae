"""Numbering the edges, facets and nodes that cells share."""

from dataclasses import dataclass
from functools import cache
from itertools import combinations, permutations
from math import comb

import numpy as np
from numpy import ndarray

from pfem.base.parallel import thread_map
from pfem.base.parallel.cached import cached_property
from pfem.mesh.cells import CellType, Entities

_CELLS_IN_CACHE = 16384


@dataclass(frozen=True)
class Numbering:
    """A numbering: `ids[cell, i]` is of a cell's i-th edge, facet or node, and `first[id]` one flat place of it."""

    ids: ndarray
    first: ndarray

    @property
    def count(self) -> int:
        return len(self.first)


def number_keys(keys: ndarray) -> Numbering:
    """Give equal keys one number, which rises with the key. `first` is the earliest place of each."""
    order, ordered = _sorted(keys.ravel())
    starts = np.ones(keys.size, dtype=bool)
    np.not_equal(ordered[1:], ordered[:-1], out=starts[1:])
    ids = np.empty(keys.size, dtype=np.int32)
    counts = np.cumsum(starts, dtype=np.int32)
    counts -= 1
    ids[order] = counts
    return Numbering(ids.reshape(keys.shape), order[starts])


def _sorted(keys: ndarray) -> tuple[ndarray, ndarray]:
    """Return the stable order, and numbers that are equal where the keys in that order are."""
    bits = len(keys).bit_length()
    if keys.dtype.kind != "i" or not len(keys) or int(keys.max()) - int(low := keys.min()) >= 2 ** (63 - bits):
        order = np.argsort(keys, kind="stable")
        return order, keys.take(order)
    # Sorting values is faster than sorting places, so each key carries its place in its low bits.
    packed = np.subtract(keys, low, dtype=np.int64)
    packed <<= bits
    packed |= np.arange(len(keys))
    packed.sort()
    return packed & (2**bits - 1), packed >> bits


def number_rows(rows: ndarray) -> ndarray:
    """Give rows (n, m) of real numbers a number that only equal rows share. Few equal ones fail to share it."""
    weights = np.sqrt(np.arange(2, rows.shape[1] + 2) + np.pi)
    found = number_keys((rows @ weights).view(np.int64) >> 20)
    is_equal = (rows == rows[found.first[found.ids]]).all(axis=1)
    return np.where(is_equal, found.ids, found.count + np.arange(len(rows)))


def is_among(items: ndarray, ascending: ndarray) -> ndarray:
    """Do as `np.isin` does, for a group whose members are sorted already.

    >>> is_among(np.array([7, 2, 9]), np.array([2, 3, 7])).tolist()
    [True, True, False]
    """
    if not len(ascending):
        return np.zeros(items.shape, dtype=bool)
    return ascending.take(np.searchsorted(ascending, items), mode="clip") == items


def pair_keys(a: ndarray, b: ndarray) -> ndarray:
    """Return one integer for each unordered pair of vertices."""
    return (np.minimum(a, b).astype(np.int64) << 32) | np.maximum(a, b)


def _ascending(columns: list[ndarray]) -> list[ndarray]:
    for last in range(len(columns) - 1, 0, -1):
        for i in range(last):
            columns[i : i + 2] = np.minimum(columns[i], columns[i + 1]), np.maximum(columns[i], columns[i + 1])
    return columns


def entity_keys(vertices: ndarray) -> ndarray:
    """Return keys for rows (..., 1 to 4) of vertices, equal for one entity. They compare within one call only."""
    columns = _ascending(list(np.moveaxis(vertices, -1, 0)))
    keys = columns[0].astype(np.int64)
    base = int(vertices.max(initial=0)) + 1
    for column in columns[1:]:
        if int(keys.max(initial=0)) >= np.iinfo(np.int64).max // base - 1:
            keys = number_keys(keys).ids.astype(np.int64)
        keys = keys * base + column
    return keys


def number_entities(cells: ndarray, entities: Entities) -> Numbering:
    base, each = int(cells.max()) + 1, len(entities[0])
    if base**each >= 2**63:
        return number_keys(entity_keys(cells[:, np.array(entities)]))

    def within(start: int) -> tuple[ndarray, ndarray, ndarray]:
        keys, *others = _ascending(list(cells[start : start + _CELLS_IN_CACHE].T[np.array(entities).T]))
        for column in others:
            keys = keys * np.int64(base) + column
        keys = keys.T.ravel()
        found = number_keys(keys)
        return found.ids, keys.take(found.first), found.first + start * len(entities)

    # Neighbouring cells share most of their entities, so few are left to be sorted over the whole mesh.
    ids, keys, places = zip(*thread_map(within, range(0, len(cells), _CELLS_IN_CACHE)), strict=True)
    whole = number_keys(np.concatenate(keys))
    numbers = np.split(whole.ids, np.cumsum([len(part) for part in keys[:-1]], dtype=int))
    joined = np.concatenate([of_part.take(in_part) for of_part, in_part in zip(numbers, ids, strict=True)])
    return Numbering(joined.reshape(len(cells), -1), np.concatenate(places).take(whole.first))


class Topology:
    """How the cells of a mesh join up. Meshes that differ only in their groups or their coordinates share one."""

    def __init__(self, kind: CellType, cells: ndarray, outer: ndarray | None = None) -> None:
        """`outer` is given where it is known, which saves numbering every facet."""
        self.kind, self.cells = kind, cells
        if outer is not None:
            self.outer = outer

    @cached_property
    def edges(self) -> Numbering:
        return number_entities(self.cells, self.kind.edges)

    @cached_property
    def edge_ends(self) -> ndarray:
        cell, edge = np.divmod(self.edges.first, len(self.kind.edges))
        return self.cells[cell[:, None], np.array(self.kind.edges)[edge]]

    @cached_property
    def facets(self) -> Numbering:
        return self.edges if self.kind.dim == 2 else number_entities(self.cells, self.kind.facets)

    @cached_property
    def outer(self) -> ndarray:
        """The sides that have no cell behind them."""
        return np.sort(self.facets.first[np.bincount(self.facets.ids.ravel()) == 1])

    @cached_property
    def _vertex_count(self) -> int:
        return int(self.cells.max()) + 1

    def number_nodes(self, degree: int) -> tuple[ndarray, int]:
        """Return numbers (cells, nodes) for the nodes of any degree, and their count. Vertices keep their own."""
        kind, cells, supports = self.kind, self.cells, self.kind.node_supports(degree)
        count = self._vertex_count
        if degree == 1:
            return cells, count
        nodes = np.empty((len(cells), len(supports)), dtype=np.int32)
        nodes[:, : cells.shape[1]] = cells
        for entities in (kind.edges, kind.facets)[: kind.dim - 1]:
            if each := supports.count(entities[0]):
                numbering = self.edges if entities is kind.edges else self.facets
                for place, entity in enumerate(entities):
                    first = supports.index(entity)
                    ranks = _node_ranks(kind, degree, entity)[_order_codes(cells[:, entity])] if each > 1 else 0
                    nodes[:, first : first + each] = count + each * numbering.ids[:, place, None] + ranks
                count += each * numbering.count
        inner = [column for column, support in enumerate(supports) if len(support) == cells.shape[1]]
        nodes[:, inner] = count + np.arange(len(cells) * len(inner), dtype=np.int32).reshape(len(cells), len(inner))
        return nodes, count + len(cells) * len(inner)


def _order_codes(vertices: ndarray) -> ndarray:
    """Return, for each row, a small number that tells the order of its entries."""
    pairs = combinations(range(vertices.shape[1]), 2)
    return np.sum([(vertices[:, a] > vertices[:, b]).view(np.uint8) << bit for bit, (a, b) in enumerate(pairs)], axis=0)


@cache
def _node_ranks(kind: CellType, degree: int, entity: tuple[int, ...]) -> ndarray:
    """Return, for each order code of an edge's or a face's vertices, a rank for each node inside it.

    The nodes are sorted by their weights on the vertices, taken from the lowest-numbered up, which all cells agree on.
    """
    inside = [node for node, support in enumerate(kind.node_supports(degree)) if support == entity]
    weights = kind.shape(1, kind.nodes(degree)[inside])[:, entity].round(9)
    ranks = np.zeros((2 ** comb(len(entity), 2), len(inside)), dtype=np.int32)
    for numbers in map(np.array, permutations(range(len(entity)))):
        order = np.lexsort(-weights[:, np.argsort(numbers)].T[::-1])
        ranks[_order_codes(numbers[None])[0], order] = np.arange(len(inside))
    return ranks
