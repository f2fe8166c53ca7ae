"""A second solver that owes nothing to pfem, for steady models made of boxes that have no closed form.

It has spectral elements on a grid that shrinks towards every face of every box. Two grids give a value and its slack.
"""

from functools import reduce
from itertools import pairwise, product

import numpy as np
import pyamg
from numpy.polynomial import Legendre
from scipy import sparse
from scipy.sparse.linalg import splu
from truths import Roughly

# The degree, the ratio of neighbouring cells, and the smallest cell as a share of the smallest gap between faces.
_GRIDS = {2: ((3, 0.25, 1e-4), (4, 0.25, 1e-6)), 3: ((2, 0.15, 0.3), (2, 0.2, 0.05))}


def _lobatto(degree):
    """Return the nodes and the weights on [0, 1], the slopes of the shapes there, and the shapes as a function."""
    last = Legendre.basis(degree, [0, 1])
    nodes = np.r_[0, np.sort(last.deriv().roots().real), 1]
    shapes = [
        Legendre(column, [0, 1]) for column in np.linalg.inv(np.polynomial.legendre.legvander(2 * nodes - 1, degree)).T
    ]
    slopes = np.array([shape.deriv()(nodes) for shape in shapes]).T
    return (
        nodes,
        1 / (degree * (degree + 1) * last(nodes) ** 2),
        slopes,
        lambda at: np.array([shape(at) for shape in shapes]).T,
    )


def _graded(faces, ratio, smallest):
    edges = list(faces)
    for low, high in pairwise(faces):
        reach = (high - low) / 2
        edges.append(low + reach)
        while reach > smallest:
            reach *= ratio
            edges += [low + reach, high - reach]
    return np.unique(edges)


def _kron(factors):
    return reduce(np.kron, factors)


class Grid:
    """The cells of some blocks, in which later ones cover earlier ones. A boundary is a hole, a slit or a face."""

    def __init__(self, blocks, degree, ratio, share):
        boxes = np.array([block["box"] for block in blocks], dtype=float)
        faces = [np.unique(boxes[:, axis]) for axis in range(boxes.shape[1])]
        gaps = np.diff(boxes, axis=2)
        self.edges = [_graded(one, ratio, share * gaps[gaps > 0].min()) for one in faces]
        self.dim, (_, self.weights, self.slopes, self.shapes) = len(faces), _lobatto(degree)
        index = np.indices([len(edges) - 1 for edges in self.edges]).reshape(self.dim, -1).T
        lows, highs = (
            np.stack([edges[i + up] for edges, i in zip(self.edges, index.T, strict=True)], 1) for up in (0, 1)
        )
        owner = np.zeros(len(index), int)
        for number, box in enumerate(boxes):
            owner[((box[:, 0] <= lows) & (highs <= box[:, 1])).all(axis=1)] = number
        is_solid = np.array(["region" in block for block in blocks])[owner]
        self.region = np.array([block.get("region", "") for block in blocks])[owner[is_solid]]
        self.lows, self.highs, self.sizes = lows[is_solid], highs[is_solid], (highs - lows)[is_solid]
        self.local = np.indices([degree + 1] * self.dim).reshape(self.dim, -1).T
        lattice, counts = index[is_solid, None] * degree + self.local, [degree * len(edges) for edges in self.edges]
        numbers = np.ravel_multi_index(np.moveaxis(lattice, -1, 0), counts)
        self.walls = {}  # for each boundary, the share of its measure that each node of each cell has
        for block, box in zip(blocks, boxes, strict=True):
            if "boundary" in block:
                self.walls[block["boundary"]] = self._wall(box, degree)
                ends = np.array(
                    [degree * edges.searchsorted(side) for edges, side in zip(self.edges, box, strict=True)]
                )
                for axis in np.flatnonzero(box[:, 0] == box[:, 1]):
                    if faces[axis][0] < box[axis, 0] < faces[axis][-1]:
                        is_inside = (ends[:, 0] < lattice) & (lattice < ends[:, 1])
                        is_inside[..., axis] = (lattice[..., axis] == ends[axis, 0]) & (self.local[:, axis] == 0)
                        numbers[is_inside.all(axis=-1)] += np.prod(counts)
        self.cells = np.unique(numbers, return_inverse=True)[1].reshape(numbers.shape)
        self.count = self.cells.max() + 1
        self.volumes = self.sizes.prod(axis=1)[:, None] * _kron([self.weights] * self.dim)

    def _wall(self, box, degree):
        areas, is_within = 0, (box[:, 0] <= self.lows) & (self.highs <= box[:, 1])
        for axis in range(self.dim):
            is_facing = np.delete(is_within, axis, 1).all(axis=1)
            for ends, face, node in ((self.highs, box[axis, 0], degree), (self.lows, box[axis, 1], 0)):
                weights = _kron([np.eye(degree + 1)[node] if one == axis else self.weights for one in range(self.dim)])
                sizes = np.delete(self.sizes, axis, 1).prod(axis=1) * (is_facing & (ends[:, axis] == face))
                areas = areas + np.outer(sizes, weights)
        return areas

    def shares(self, names):
        """Return the share of the measure of some groups that each node of each cell has."""
        return sum(
            self.walls[name]
            if name in self.walls
            else self.volumes * ((self.region == name) | (name == "all"))[:, None]
            for name in np.atleast_1d(names)
        )

    def measures(self, names):
        return np.bincount(self.cells.ravel(), self.shares(names).ravel(), self.count)

    def stiffness(self, tensors):
        unit, weights, matrix = np.eye(len(self.weights)), _kron([self.weights] * self.dim), 0
        slopes = [_kron([self.slopes if one == axis else unit for one in range(self.dim)]) for axis in range(self.dim)]
        for a, b in product(range(self.dim), repeat=2):
            if tensors[:, a, b].any():
                local = sparse.coo_array(slopes[a].T @ (weights[:, None] * slopes[b]))
                scale = tensors[:, a, b] * self.sizes.prod(axis=1) / (self.sizes[:, a] * self.sizes[:, b])
                places = (self.cells[:, one].ravel().astype(np.int32) for one in (local.row, local.col))
                matrix += sparse.csr_matrix((np.outer(scale, local.data).ravel(), tuple(places)), (self.count,) * 2)
        return matrix

    def at(self, u, point):
        cell = np.flatnonzero(((self.lows <= point) & (point <= self.highs)).all(axis=1))[0]
        return _kron(list(self.shapes((point - self.lows[cell]) / self.sizes[cell]))) @ u[self.cells[cell]]

    def highest(self, u, names):
        """Search a fine lattice in each cell or facet that has one of the highest nodes."""
        is_in = self.shares(names) > 0
        tops, best = np.where(is_in, u[self.cells], -np.inf).max(axis=1), -np.inf
        for cell in np.argsort(-tops)[: min(12, is_in.any(axis=1).sum())]:
            ends = self.local[is_in[cell]] / self.local.max()
            lattices = [self.shapes(np.unique(np.linspace(one.min(), one.max(), 101))) for one in ends.T]
            best = max(best, (_kron(lattices) @ u[self.cells[cell]]).max())
        return best


class _System:
    """A case on a grid, with its matrix ready for several loads."""

    def __init__(self, grid, case, parameters):
        self.grid, self.walls = grid, case["boundaries"]
        tensors = np.zeros((len(grid.region), grid.dim, grid.dim))
        for name in set(grid.region):
            k = (case["equation"] | case.get("regions", {}).get(name, {}))["conductivity"]
            k = parameters[k] if isinstance(k, str) else k
            tensors[grid.region == name] = k if np.ndim(k) else k * np.eye(grid.dim)
        self.areas = {name: grid.measures(name) for name in self.walls}
        films = sum(wall.get("h", 0) * self.areas[name] for name, wall in self.walls.items())
        self.matrix = grid.stiffness(tensors) + sparse.diags(films)
        unknown = np.arange(grid.count)
        for name, wall in self.walls.items():
            if "value" in wall or "floating" in wall:
                unknown[self.areas[name] > 0] = -1 if "value" in wall else self.areas[name].argmax()
        free = np.flatnonzero(unknown >= 0)
        self.spread = sparse.csr_matrix(
            (np.ones(len(free)), (free, np.unique(unknown[free], return_inverse=True)[1])),
            (grid.count, len(set(unknown[free]))),
        )
        reduced = (self.spread.T @ self.matrix @ self.spread).tocsr()
        if grid.dim == 2:
            self._solve = splu(reduced.tocsc(), "MMD_AT_PLUS_A", 0, options={"SymmetricMode": True}).solve
        else:
            cycles = pyamg.ruge_stuben_solver(reduced)
            self._solve = lambda load: cycles.solve(load, tol=1e-11, maxiter=300, accel="cg")

    def solve(self, walls, powers):
        """Return the field, and the inflow through each boundary."""
        u, load = np.zeros(self.grid.count), np.zeros(self.grid.count)
        for name, power in powers.items():
            load += power * self.grid.measures(name) / self.grid.measures(name).sum()
        gains = {}
        for name, wall in walls.items():
            area = self.areas[name]
            u[area > 0] = wall.get("value", 0)
            gains[name] = area * (
                wall.get("influx", 0) + wall.get("inflow", 0) / area.sum() + wall.get("h", 0) * wall.get("ambient", 0)
            )
        load += sum(gains.values())
        # The second pass removes what rounding in the thinnest cells left of the first.
        for _ in range(4 - self.grid.dim):
            u += self.spread @ self._solve(self.spread.T @ (load - self._times(u)))
        reactions = self._times(u) - load
        return u, {
            name: reactions[self.areas[name] > 0].sum()
            if "value" in wall
            else (gains[name] - wall.get("h", 0) * self.areas[name] * u).sum()
            for name, wall in walls.items()
        }

    def _times(self, u):
        """Multiply by differences of u, which do not cancel in thin cells as its values would."""
        entries = self.matrix.tocoo()
        films = sum(wall.get("h", 0) * self.areas[name] for name, wall in self.walls.items())
        return np.bincount(entries.row, entries.data * (u[entries.col] - u[entries.row]), len(u)) + films * u


def _answers(grid, case, parameters):
    system, found = _System(grid, case, parameters), {}
    powers = {name: region["power"] for name, region in case.get("regions", {}).items() if "power" in region}
    u, inflows = system.solve(case["boundaries"], powers)
    readers = {
        "point": lambda point: grid.at(u, np.array(point)),
        "inflow": inflows.get,
        "average": lambda names: np.average(u, weights=grid.measures(names)),
        "max": lambda names: grid.highest(u, names),
        "min": lambda names: -grid.highest(-u, names),
    }
    for name, asked in case["quantities"].items():
        (found[name],) = (read(asked[kind]) for kind, read in readers.items() if kind in asked)
    for name, matrix in case.get("matrices", {}).items():
        for column in (names := matrix.get("terminals") or matrix["sources"]):
            walls = {
                one: {
                    key: float(one == column) if key in ("value", "ambient") else wall[key]
                    for key in wall.keys() - {"inflow", "influx"}
                }
                for one, wall in case["boundaries"].items()
            }
            response, flows = system.solve(walls, {column: 1} if "sources" in matrix else {})
            for row in names:
                found[f"{name}_{row}_{column}"] = (
                    flows[row] if row in flows else np.average(response, weights=grid.measures(row))
                )
    return found


def grid_answers(case, blocks):
    """Return the right answers of a case whose mesh and boundaries are these blocks."""
    parameters, levels = case.get("parameters", {}), []
    for level in _GRIDS[len(blocks[0]["box"])]:
        grid = Grid(blocks, *level)
        found = _answers(grid, case, parameters)
        for key, value in parameters.items():
            up, down = (_answers(grid, case | {"matrices": {}}, parameters | {key: value * s}) for s in (1.001, 0.999))
            found |= {f"d{name}/d{key}": (up[name] - down[name]) / (0.002 * value) for name in up}
        levels.append(found)
    coarse, fine = levels
    return {name: Roughly(value, abs(value - coarse[name]) + 2e-6 * abs(value)) for name, value in fine.items()}
