"""Flow lines of a 2D field, with the same flow between each two neighbours.

The cells are divided into small triangles, and the flows across their edges are corrected until every triangle
balances, and every wall has the inflow that was solved for. Such flows make a field whose lines are straight in each
triangle, so they are followed exactly. Unlike a stream function, this holds around holes, slits and sources too.
"""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.sparse as sp
from numpy import ndarray
from scipy.sparse.linalg import spsolve

from pfem.fem.flows import Flows
from pfem.fem.point_state import PointValues
from pfem.fem.problem import Problem
from pfem.fem.space import Space
from pfem.fem.walls import Wall
from pfem.field import Field
from pfem.mesh.geometry import CellPoints, chunks
from pfem.mesh.links import lowest_joined, nearest_rows
from pfem.mesh.topology import pair_keys
from pfem.plot.triangles import divided

_TRIANGLES = 40_000  # This many make the lines look smooth.
_MOST_DIVISIONS = 10  # A cell's edge is cut into no more pieces.
_MOST_BALANCED = 200_000  # With more triangles, the flows balance well as they are.
_LEAK = 1e-12  # This share of the diagonal fixes the level of the correction.
_STILL = 1e-9  # A field that varies by a smaller share of its size has only the solver's error for a flux.
_USED_UP = 1e-3  # A line ends where this share of its flow is left.
_CONSERVED = 0.02  # A smaller change in a channel's flow cannot be seen.
_DRY = 1e-9  # Dry ground keeps this share of its conductivity, so that it has a head.
_SEEPING = 0.9  # A seepage face holds the head where the ground is this wet.
_START, _END = [1, 2, 0], [2, 0, 1]  # the ends of the edge that lies opposite each corner


@dataclass(frozen=True)
class FlowNet:
    lines: list[ndarray]  # each (n, 2), in the direction of the flow
    step: float  # the flow between two neighbours, where they cross the boundary
    is_conserved: bool = True  # whether it stays so along them, with no source or reaction on the way
    is_balanced: bool = True  # whether the walls were given their solved inflows


def flow_net(problem: Problem, field: Field, solved: Flows, count: int) -> FlowNet:
    """Find `count` lines, which share out the flow into the body, or the flow out of it where that is larger."""
    if not count or np.ptp(field.values) <= _STILL * np.abs(field.values).max():
        return FlowNet([], 0)
    net = _Network(problem.about(field.space, field.values), field, solved)
    flows = net.flows()
    outflows = flows * net.is_open
    direction = 1 if outflows.sum() <= 0.01 * np.abs(outflows).sum() else -1
    flows *= direction
    edges, is_ring = net.in_order(np.flatnonzero(net.is_open & (flows < 0)))
    if not len(edges):
        return FlowNet([], 0)
    passed = np.append(0, np.cumsum(-flows[edges]))
    # The two ends of an open stretch of wall lie on flow lines themselves.
    step = passed[-1] / (count + (not is_ring))
    places = np.interp(step * (np.arange(count) + (0.5 if is_ring else 1)), passed, np.arange(len(passed)))
    lines, shares = zip(*(net.follow(flows, edges[int(place)], place % 1) for place in places), strict=True)
    is_conserved = np.allclose(shares, 1, atol=_CONSERVED) and abs(outflows.sum()) <= _CONSERVED * passed[-1]
    return FlowNet([line[::direction] for line in lines], float(step), bool(is_conserved), net.is_balanced)


class _Network:
    """Anticlockwise triangles. Edge `3 t + i` lies opposite corner `i` of triangle `t`, and flows are out of it."""

    def __init__(self, problem: Problem, field: Field, solved: Flows) -> None:
        self._problem, self._field, self._solved, mesh = problem, field, solved, problem.mesh
        divisions = int(np.clip((_TRIANGLES / mesh.n_cells) ** 0.5, 1, _MOST_DIVISIONS))
        space, (local, pieces) = Space(mesh, divisions), divided(mesh.kind, divisions)
        pieces = nearest_rows(local[None], mesh.kind.nodes(divisions)[None])[0][pieces]
        self._centres = mesh.kind.nodes(divisions)[pieces].mean(axis=1)
        nodes = space.cell_dofs[:, pieces].reshape(-1, 3)

        facets = np.full(pieces.shape, -1)
        for facet, on_it in enumerate(mesh.kind.facet_nodes(divisions)):
            facets[np.isin(pieces[:, _START], on_it) & np.isin(pieces[:, _END], on_it)] = facet
        first_sides = np.arange(mesh.n_cells)[:, None, None] * len(mesh.kind.facets)
        sides = np.where(facets >= 0, first_sides + facets, -1).reshape(-1, 3)

        corners = space.points.take(nodes, axis=0)
        a, b = corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0]
        areas = (a[:, 0] * b[:, 1] - a[:, 1] * b[:, 0]) / 2
        turned = np.flatnonzero(areas < 0)
        for table in (nodes, sides, corners):
            table[turned] = table[turned, ::-1]
        self._areas, self._corners, self._sides = np.abs(areas), corners, sides.ravel()
        self._space, self._nodes = space, nodes
        self.is_balanced = len(areas) <= _MOST_BALANCED

        self._rates, at_source = np.zeros(len(nodes)), np.zeros(len(nodes), dtype=bool)
        for vertex, rate in zip(problem.source_vertices, problem.source_rates, strict=True):
            around = (nodes == vertex).any(axis=1)
            self._rates[around] += rate / around.sum()
            at_source |= around
        joints = [space.twin_nodes(link).reshape(2, -1).T for link in mesh.links if not any(link.shift)]
        nodes = lowest_joined(space.size, np.concatenate(joints))[nodes] if joints else nodes
        self._starts, self._ends = nodes[:, _START].ravel(), nodes[:, _END].ravel()
        keys = pair_keys(self._starts, self._ends)
        order = np.argsort(keys, kind="stable")  # quick on keys that are nearly in order
        pairs = np.flatnonzero(np.diff(keys[order]) == 0)
        self._twins = np.full(len(keys), -1)
        self._twins[order[pairs]], self._twins[order[pairs + 1]] = order[pairs + 1], order[pairs]
        walls = np.setdiff1d(problem.wall_sides, np.setdiff1d(mesh.outer, mesh.exterior))
        self._is_wall, at_source = np.isin(sides.ravel(), walls), at_source.repeat(3)
        # A sheet, or the wall of a gas, takes flow out of the cells and gives it back elsewhere.
        on_skin = np.flatnonzero(np.isin(self._sides, np.concatenate([[], *(one.sides for one in problem.skins)])))
        self._is_wall[np.setdiff1d([on_skin, self._twins[on_skin]], -1)] = True
        self._twins[self._is_wall] = -1
        # Lines start and end at walls, and at the rim of the triangles around a point source.
        self.is_open = ~at_source & (self._is_wall | (self._twins >= 0) & at_source[self._twins])

    @cached_property
    def _sampled(self) -> tuple[ndarray, ndarray, ndarray]:
        """Sample the flux (n, 2), the conductivity and the net source at the centre of each triangle."""
        problem, space, values = self._problem, self._field.space, self._field.values
        found = np.empty((9 if problem.has_water_table else 4, len(self._centres), problem.mesh.n_cells))
        shapes = problem.mesh.kind.shape(space.degree, self._centres)
        for cells in chunks(problem.mesh, 4 * len(self._centres) + space.dofs_per_cell):
            points = CellPoints(problem.mesh, cells, self._centres)
            terms = problem.integrand(points)
            found[:2, :, cells] = terms.flux_for(space.gradients(values, points))
            found[2][:, cells] = np.trace(terms.diffusion) / 2 if terms.diffusion.ndim == 4 else terms.diffusion
            found[3][:, cells] = terms.load - terms.mass * (shapes @ values[space.cell_dofs[cells].T])
            if problem.has_water_table:
                tensor = terms.diffusion if terms.diffusion.ndim == 4 else np.multiply.outer(np.eye(2), terms.diffusion)
                found[4:8, :, cells] = tensor.reshape(4, *tensor.shape[2:])
                found[8][:, cells] = PointValues(terms.state).own("wet") + _DRY
            found[:8, :, cells] *= problem.revolution(points)
        table = found.T.reshape(-1, len(found))
        if problem.has_water_table:
            table[:, :2], table[:, 2] = (
                self._seeping(table[:, 4:8], table[:, 8], table[:, 3]),
                table[:, 2] * table[:, 8],
            )
        return table[:, :2], table[:, 2], table[:, 3]

    @cached_property
    def _rain(self) -> ndarray:
        """Share out each influx above a water table evenly, since dry ground's head says nothing of it. Else nan."""
        found = np.full(len(self._sides), np.nan)
        for wall in (one for one in self._problem.walls if self._problem.has_water_table and one.kind == "influx"):
            edges = np.flatnonzero(np.isin(self._sides, wall.sides) & self._is_wall)
            start, end = self._space.points[self._starts[edges]], self._space.points[self._ends[edges]]
            widths = np.linalg.norm(end - start, axis=1) * (start + end)[:, 0] ** self._problem.axisymmetric
            found[edges] = self._solved.boundaries.get(wall.name, 0) * widths / widths.sum()
        return found

    def _seeping(self, tensors: ndarray, wet: ndarray, source: ndarray) -> ndarray:
        """Find the flux anew, from the heads at the walls and the conductivity times the saturation.

        The solved flux has eddies under a water table, where the fringe changes its width from cell to cell.
        """
        nodes, size, along = self._nodes, self._space.size, self._corners[:, _END] - self._corners[:, _START]
        slopes = along[..., ::-1] * [-1, 1] / (2 * self._areas[:, None, None])
        conducted = slopes @ tensors.reshape(-1, 2, 2) * wet[:, None, None]
        blocks = conducted @ slopes.mT * self._areas[:, None, None]
        matrix = sp.csr_array((blocks.ravel(), (nodes.repeat(3), np.tile(nodes, 3).ravel())), (size, size))
        loads = np.bincount(nodes.ravel(), (self._rates + source * self._areas).repeat(3) / 3, size)
        rain = np.nan_to_num(self._rain) / 2
        loads += sum(np.bincount(nodes[:, ends].ravel(), rain, size) for ends in (_START, _END))
        faces = np.concatenate([[], *(wall.sides for wall in self._problem.walls if wall.kind == "at_most")])
        is_held = (self._is_wall | np.isin(self._sides, self._problem.wall_sides)) & np.isnan(self._rain)
        is_held &= (wet.repeat(3) > _SEEPING) | ~np.isin(self._sides, faces)
        free = np.setdiff1d(nodes, [nodes[:, ends].ravel()[is_held] for ends in (_START, _END)])
        heads, inner = self._field.mean_at(self._space.node_sites()), matrix[free][:, free]
        heads[free] += spsolve(inner + _LEAK * sp.diags_array(inner.diagonal()), (loads - matrix @ heads)[free])
        return -np.einsum("ti,tij->tj", heads[nodes], conducted)

    def flows(self) -> ndarray:
        """Return the flow out through each edge."""
        (flux, conductivity, source), solved = self._sampled, self._solved
        along = self._corners[:, _END] - self._corners[:, _START]
        flows = (flux[:, :1] * along[..., 1] - flux[:, 1:] * along[..., 0]).ravel()
        resistances = ((self._areas / conductivity)[:, None] / (along**2).sum(axis=2)).ravel()
        twins, is_inner = self._twins, self._twins >= 0
        conductances = (is_inner | self._is_wall) / (resistances + is_inner * resistances[twins])
        # Of an edge's two sides, the poorer conductor knows its flow better.
        flows = conductances * (resistances * flows - is_inner * (resistances * flows)[twins])
        is_rain = np.isfinite(self._rain)
        flows[is_rain], conductances[is_rain] = -self._rain[is_rain], 0
        if not self.is_balanced:
            return flows
        owners = np.arange(len(flows)) // 3
        wanted = self._rates + source * self._areas
        # An interface may have a source, which shows in the jump of the flux across it.
        at_joints = owners[np.isin(self._sides, self._problem.wall_sides) & ~self._is_wall]
        wanted[at_joints] = np.bincount(owners, flows)[at_joints]
        # The gradient misses much of the flow at a sharp edge or in a steep layer. So each wall becomes one more node
        # of the network, which takes in the flow that was solved for.
        walls = [wall for wall in self._problem.walls if wall.name in solved.boundaries.keys() - solved.infinite.keys()]
        walls = [wall for wall in walls if not _is_bypassed(self._problem, wall)]
        beyond = np.where(is_inner, twins // 3, -1)
        for node, wall in enumerate(walls, len(source)):
            beyond[np.isin(self._sides, wall.sides)] = node
        wanted = np.append(wanted, [solved.boundaries[wall.name] for wall in walls])
        edges = np.flatnonzero((np.arange(len(flows)) < twins) | self._is_wall)
        crossing = _incidence(owners[edges], beyond[edges], len(wanted))
        matrix = crossing.T @ sp.diags_array(conductances[edges]) @ crossing
        leak = sp.diags_array(np.where(matrix.diagonal() > 0, _LEAK * matrix.diagonal(), 1))
        levels = np.append(spsolve((matrix + leak).tocsc(), wanted - crossing.T @ flows[edges]), 0)
        return flows + conductances * (levels[owners] - levels[beyond])

    def in_order(self, edges: ndarray) -> tuple[ndarray, bool]:
        """Join edges of walls end to end where they meet, and say whether some of them close into a ring."""
        waiting = defaultdict(list)  # A wall inside the mesh has two edges from each node, one on each side.
        for edge in edges.tolist():
            waiting[int(self._starts[edge])].append(edge)
        ends, ordered, is_ring = set(self._ends[edges].tolist()), [], False
        for node in sorted(waiting, key=lambda node: (node in ends, len(waiting[node]))):
            is_ring |= bool(waiting[node]) and node in ends
            previous = -1
            while waiting[node]:
                ordered.append(max(waiting[node], key=lambda edge, back=previous: self._ends[edge] != back))  # type: ignore[misc]
                waiting[node].remove(ordered[-1])
                previous, node = node, int(self._ends[ordered[-1]])
        return np.array(ordered, dtype=int), is_ring

    def follow(self, flows: ndarray, edge: int, share: float) -> tuple[ndarray, float]:
        """Follow the line that enters at this share of an edge's length, until it leaves the body or is used up.

        Return its points, and the share of its flow that is left at its end.
        """
        points, passed, left = list[ndarray](), set(), 1.0
        while edge >= 0 and edge not in passed and left > _USED_UP:
            passed.add(edge)
            triangle, corner = divmod(int(edge), 3)
            weights, out = [0.0] * 3, flows[3 * triangle : 3 * triangle + 3].tolist()
            weights[_START[corner]], weights[_END[corner]] = 1 - share, share
            rates = [weight * sum(out) - flow for weight, flow in zip(weights, out, strict=True)]
            points += [] if points else [weights @ self._corners[triangle]]
            exits = [(-weights[i] / rates[i], i) for i in range(3) if out[i] > 0 > rates[i]]
            if not exits:
                break
            time, corner = min(exits)
            weights = [weight + time * rate for weight, rate in zip(weights, rates, strict=True)]
            points.append(weights @ self._corners[triangle])
            if self._sampled[2][triangle]:
                left *= (1 + time * sum(out)) ** 2  # the flux and the channel's width change alike
            edge = -1 if self.is_open[3 * triangle + corner] else self._twins[3 * triangle + corner]
            share = min(max(weights[_START[corner]], 0), 1)
        return np.array(points), left


def _is_bypassed(problem: Problem, wall: Wall) -> bool:
    """Say whether some of a wall's inflow may pass through none of the cells, but through a skin or open space."""
    others, vertices = (
        [*problem.skins, *(one for one in problem.walls if one.kind == "open")],
        problem.mesh.side_vertices,
    )
    return any(np.isin(vertices(wall.sides), vertices(one.sides)).any() for one in others)


def _incidence(tails: ndarray, heads: ndarray, nodes: int) -> sp.csr_array:
    """Return the matrix (edges, nodes) with 1 where an edge starts and -1 where it ends. A head of -1 is no node."""
    identity = sp.eye_array(nodes + 1, nodes, format="csr")
    return identity[tails] - identity[heads]
