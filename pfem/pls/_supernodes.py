"""Compiled kernels of the supernodal factor. They are plain loops, which Numba compiles quickest.

Supernode s owns the columns `first[s]:first[s + 1]` and the sorted rows `rows[row_start[s]:row_start[s + 1]]`, its own
columns first. Its values are one dense row-major block from `value_start[s]`. For a pivot block A₁₁ = L Lᵀ over A₂₁,
the factor holds L⁻¹ over T = A₂₁A₁₁⁻¹.
"""

import numpy as np

from pfem.pls._compile import compiled

Array = np.ndarray
Layout = tuple[Array, Array, Array, Array, Array]  # first, owner, row_start, rows, value_start
_WIDEST = 64


@compiled
def elimination_tree(indptr: Array, indices: Array, position: Array, order: Array) -> Array:
    parent, ancestor = position.copy(), position.copy()
    for i in range(order.size):
        parent[i] = ancestor[i] = -1
        for entry in range(indptr[order[i]], indptr[order[i] + 1]):
            j = position[indices[entry]]
            while 0 <= j < i:
                above = ancestor[j]
                ancestor[j] = i
                if above < 0:
                    parent[j] = i
                j = above
    return parent


@compiled
def postorder(parent: Array) -> Array:
    """Return new numbers under which every subtree is contiguous."""
    size = parent.size
    descendants, number, free = np.zeros(size, np.int64), parent.copy(), parent.copy()
    for j in range(size):
        if parent[j] >= 0:
            descendants[parent[j]] += descendants[j] + 1
    top = size - 1
    for j in range(size - 1, -1, -1):
        if parent[j] < 0:
            number[j] = top
            top -= descendants[j] + 1
        else:
            number[j] = free[parent[j]]
            free[parent[j]] -= descendants[j] + 1
        free[j] = number[j] - 1
    return number


@compiled
def column_counts(indptr: Array, indices: Array, position: Array, order: Array, parent: Array, limit: int) -> Array:
    """Return the entries in each column of the factor. Counting stops once their sum is past the limit."""
    counts, visited, total = np.zeros(order.size, np.int64), parent.copy(), 0
    for i in range(order.size):
        visited[i], counts[i] = i, 1
        for entry in range(indptr[order[i]], indptr[order[i] + 1]):
            j = position[indices[entry]]
            while j < i and visited[j] != i:
                visited[j] = i
                counts[j] += 1
                total += 1
                j = parent[j]
        if total > limit:
            break
    return counts


@compiled
def partition(parent: Array, counts: Array) -> Array:
    """Return the first columns of the supernodes: chains of the tree, which may store a few zeros to be wider."""
    first, found, zeros = np.zeros(parent.size + 1, np.int64), 0, 0
    for j in range(1, parent.size):
        width = j - first[found]
        zeros += width * (counts[j] + 1 - counts[j - 1])
        if parent[j - 1] != j or width == _WIDEST or zeros > 16 + width * counts[j] // 16:
            found += 1
            first[found], zeros = j, 0
    first[found + 1] = parent.size
    return first[: found + 2]


@compiled
def row_lists(
    indptr: Array,
    indices: Array,
    position: Array,
    order: Array,
    parent: Array,
    first: Array,
    owner: Array,
    start: Array,
) -> Array:
    rows, end = np.zeros(start[-1], np.int64), start.copy()
    for i in range(order.size):
        rows[end[owner[i]]] = i
        end[owner[i]] += 1
        for entry in range(indptr[order[i]], indptr[order[i] + 1]):
            j = position[indices[entry]]
            while j < i and rows[end[owner[j]] - 1] != i:
                node = owner[j]
                rows[end[node]] = i
                end[node] += 1
                j = parent[first[node + 1] - 1]
    return rows


@compiled
def locate(layout: Layout, rows_wanted: Array, cols_wanted: Array) -> Array:
    """Return the place of each pair among the values, or -1 outside the pattern."""
    first, owner, row_start, rows, value_start = layout
    places = rows_wanted.copy()
    for pair in range(places.size):
        i, j = max(rows_wanted[pair], cols_wanted[pair]), min(rows_wanted[pair], cols_wanted[pair])
        node = owner[j]
        low, high = row_start[node], row_start[node + 1] - 1
        while low < high:
            middle = (low + high) // 2
            if rows[middle] < i:
                low = middle + 1
            else:
                high = middle
        place = value_start[node] + (low - row_start[node]) * (first[node + 1] - first[node]) + j - first[node]
        places[pair] = place if rows[low] == i else -1
    return places


@compiled
def _block(layout: Layout, values: Array, node: int) -> tuple[Array, Array, int]:
    """Return the values of a supernode, its rows below the pivot block, and its width."""
    first, _, row_start, rows, value_start = layout
    width, height = first[node + 1] - first[node], row_start[node + 1] - row_start[node]
    block = values[value_start[node] : value_start[node + 1]].reshape((height, width))
    return block, rows[row_start[node] + width : row_start[node + 1]], width


@compiled
def _match(layout: Layout, below: Array, start: int, offsets: Array) -> int:
    """Find the supernode that owns the column `below[start]`, and return where its share of `below` ends.

    Afterwards the entry (below[a], below[b]) is at `offsets[a] + below[b]`, for a from `start` and b in that share.
    """
    first, owner, row_start, rows, value_start = layout
    node = owner[below[start]]
    width, at, stop = first[node + 1] - first[node], row_start[node], start
    for a in range(start, below.size):
        while rows[at] != below[a]:
            at += 1
        offsets[a] = value_start[node] + (at - row_start[node]) * width - first[node]
        stop += below[a] < first[node + 1]
    return stop


@compiled
def _invert_pivot(block: Array, width: int) -> bool:
    """Replace the lower triangle of A₁₁ by L⁻¹, and the upper by zeros."""
    for i in range(width):
        for j in range(i + 1):
            value = block[i, j]
            for k in range(j):
                value -= block[i, k] * block[j, k]
            if j < i:
                block[i, j], block[j, i] = value / block[j, j], 0.0
            elif value > 0:
                block[i, i] = value**0.5
            else:
                return False
    for i in range(width):
        block[i, i] = 1 / block[i, i]
        for j in range(i):
            value = 0.0
            for k in range(j, i):
                value -= block[i, k] * block[k, j]
            block[i, j] = value * block[i, i]
    return True


@compiled
def factorise(layout: Layout, values: Array) -> bool:
    """Turn the lower triangle of A into its factor. False if A is not positive definite."""
    offsets = layout[1].copy()
    for node in range(layout[0].size - 1):
        block, below, width = _block(layout, values, node)
        if not _invert_pivot(block, width):
            return False
        panel = np.dot(block[width:], block[:width].T)
        start = 0
        while start < below.size:
            stop = _match(layout, below, start, offsets)
            update = np.dot(panel[start:], panel[start:stop].T)
            for a in range(start, below.size):
                for b in range(start, stop):
                    values[offsets[a] + below[b]] -= update[a - start, b - start]
            start = stop
        if below.size:
            np.dot(panel, block[:width], block[width:])
    return True


@compiled
def _add(target: Array, sign: float, values: Array) -> None:
    for a in range(values.shape[0]):
        for b in range(values.shape[1]):
            target[a, b] += sign * values[a, b]


@compiled
def select(layout: Layout, factor: Array) -> Array:
    """Return Z = A⁻¹ on the pattern, by Takahashi's recurrence: Z₂₁ = -Z₂₂T and Z₁₁ = A₁₁⁻¹ - TᵀZ₂₁."""
    values, offsets = np.zeros(factor.size), layout[1].copy()
    for node in range(layout[0].size - 2, -1, -1):
        block, below, width = _block(layout, factor, node)
        Z, T, start = _block(layout, values, node)[0], block[width:], 0
        while start < below.size:
            stop = _match(layout, below, start, offsets)
            known = np.empty((below.size - start, stop - start))
            for a in range(start, below.size):
                for b in range(start, stop):
                    known[a - start, b - start] = values[offsets[a] + below[b]]
            _add(Z[width + start :], -1.0, np.dot(known, T[start:stop]))
            if stop < below.size:
                _add(Z[width + start :], -1.0, np.dot(known[stop - start :].T, T[stop:]))
            start = stop
        _add(Z, 1.0, np.dot(block[:width].T, block[:width]))
        _add(Z, -1.0, np.dot(T.T, Z[width:]))
    return values


@compiled
def forward(layout: Layout, factor: Array, x: Array) -> None:
    """Replace x by Gᵀx, where A⁻¹ = G Gᵀ."""
    for node in range(layout[0].size - 1):
        block, below, width = _block(layout, factor, node)
        first = layout[0][node]
        product = np.dot(block, x[first : first + width])
        for column in range(x.shape[1]):
            for a in range(width):
                x[first + a, column] = product[a, column]
            for a in range(below.size):
                x[below[a], column] -= product[width + a, column]


@compiled
def backward(layout: Layout, factor: Array, x: Array) -> None:
    """Replace x by G x."""
    for node in range(layout[0].size - 2, -1, -1):
        block, below, width = _block(layout, factor, node)
        first = layout[0][node]
        known = np.empty((block.shape[0], x.shape[1]))
        for column in range(x.shape[1]):
            for a in range(width):
                known[a, column], x[first + a, column] = x[first + a, column], 0.0
            for a in range(below.size):
                known[width + a, column] = -x[below[a], column]
        _add(x[first:], 1.0, np.dot(block.T, known))
