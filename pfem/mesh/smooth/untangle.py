"""Letting the inside of a mesh give way, where bending its walls would turn cells inside out."""

import numpy as np
import scipy.sparse as sp
from numpy import ndarray

from pfem.mesh.geometry import CellPoints, adjugate, chunks
from pfem.mesh.mesh import Mesh
from pfem.mesh.quadrature import cell_rule
from pfem.mesh.smooth.blending import resampled
from pfem.mesh.smooth.walls import wall_sides

_AIM = 0.3  # the share of its Jacobian before the move that a cell tries to keep everywhere
_GOOD = 0.15  # the share that needs no mending
_VALID = 0.01  # the share under which a cell is tangled
_LAYERS = 1, 4, 24  # of cells round a tangled one that may give way, in turn
_MOST_STEPS = 10
_STIFFNESS = 0.01  # of the cells against a step, beside the pull of the volumes that they lack
_HELD_BACK = 0.25  # of the wall's move at a time, where nothing else helps


def untangled(mesh: Mesh, moves: ndarray, degree: int) -> tuple[ndarray, ndarray]:
    """Return moves (cells, nodes, dim) that leave every cell valid, and at each vertex the share that is kept."""
    kept, ratios = np.ones(len(mesh.points)), _least_ratios(mesh, moves, degree)
    for layers in _LAYERS:
        if ratios.min() >= (_GOOD if layers == _LAYERS[0] else _VALID):
            break
        is_near = ratios < _GOOD
        for _ in range(layers):
            is_near = (np.bincount(mesh.cells[is_near].ravel(), minlength=len(kept)) > 0)[mesh.cells].any(axis=1)
        patch = _Patch(mesh, is_near, degree)
        moves[patch.cells] = patch.relaxed(moves[patch.cells], from_harmonic=layers > _LAYERS[0])
        ratios, before = _least_ratios(mesh, moves, degree), ratios
        if is_near.all() or (layers > _LAYERS[0] and (ratios < _VALID).sum() >= (before < _VALID).sum()):
            break
    held = moves
    while (tangled := ratios < _VALID).any():
        vertices = np.unique(mesh.cells[tangled])
        kept[vertices] = (kept[vertices] - _HELD_BACK).clip(min=0)
        held = moves * resampled(mesh.kind, kept[mesh.cells, None], 1, degree)
        ratios = _least_ratios(mesh, held, degree)
    return held, kept


def _probes(mesh: Mesh, degree: int) -> ndarray:
    """Return points off the corners, since a quad with two edges on one smooth wall is rightly flat where they meet."""
    return mesh.kind.centre + 0.95 * (mesh.kind.nodes(degree + 1) - mesh.kind.centre)


def _ratios(mesh: Mesh, cells: ndarray, moves: ndarray, degree: int) -> tuple[ndarray, ndarray]:
    """Return the Jacobian after the moves over that before (q, cells), and its slopes (dim, dim, q, cells)."""
    local, nodes = _probes(mesh, degree), mesh.geometry(cells).T
    jacobian = mesh.kind.shape_gradients(mesh.geometry_degree, local) @ (nodes - nodes[:, :1])[:, None]
    before = adjugate(jacobian).determinant
    slopes, after = adjugate(jacobian + mesh.kind.shape_gradients(degree, local) @ moves.T[:, None])
    return after / before, slopes / before


def _least_ratios(mesh: Mesh, moves: ndarray, degree: int) -> ndarray:
    ratios = np.ones(mesh.n_cells)
    for cells in chunks(mesh, len(_probes(mesh, degree)), np.flatnonzero(moves.any(axis=(1, 2)))):
        ratios[cells] = _ratios(mesh, cells, moves[cells], degree)[0].min(axis=0)
    return ratios


class _Patch:
    """Cells whose second-order nodes may move, but for those on walls and on the other cells."""

    def __init__(self, mesh: Mesh, is_near: ndarray, degree: int) -> None:
        kind, (nodes, count) = mesh.kind, mesh.topology.number_nodes(2)
        self.mesh, self.cells, self.degree = mesh, np.flatnonzero(is_near), degree
        is_free = np.ones(count, dtype=bool)
        homes, facets = mesh.split_sides(wall_sides(mesh))
        is_free[nodes[~is_near]] = is_free[nodes[homes[:, None], kind.facet_nodes(2)[facets]]] = False
        # From the free coordinates to those of each cell's nodes.
        to_cells = sp.eye_array(count, format="csr")[nodes[self.cells].ravel()][:, is_free]
        self._spread = sp.kron(to_cells, sp.eye_array(kind.dim), format="csr")
        local, weights = cell_rule(kind, 2 if kind.is_simplex else 4)
        inverse = CellPoints(mesh, self.cells, local).inverse * np.sqrt(weights / weights.sum())[:, None]
        slopes = np.einsum("aiqc,aqn->ciqn", inverse, kind.shape_gradients(2, local))
        slopes = slopes.reshape(len(self.cells), -1, nodes.shape[1])
        places = np.arange(len(self.cells) + 1)
        blocks = sp.bsr_array((slopes.mT @ slopes, places[:-1], places))
        self._forces = self._spread.T @ sp.kron(blocks, sp.eye_array(kind.dim), format="csr")
        self._stiffness = self._forces @ self._spread

    def _solved(self, matrix: sp.csr_array, load: ndarray) -> ndarray:
        from scipy.sparse.linalg import spsolve

        changes = self._spread @ np.atleast_1d(spsolve(sp.csc_array(matrix), load))
        return resampled(self.mesh.kind, changes.reshape(len(self.cells), -1, self.mesh.dim), 2, self.degree)

    def relaxed(self, moves: ndarray, from_harmonic: bool) -> ndarray:
        """Take Gauss-Newton steps on the volume that the cells lack. A harmonic move takes thin layers along as one."""
        mesh, best, least = self.mesh, moves, np.inf
        gradients = mesh.kind.shape_gradients(2, _probes(mesh, self.degree))
        for step in range(_MOST_STEPS if self._spread.shape[1] else 0):
            ratios, slopes = _ratios(mesh, self.cells, moves, self.degree)
            if (damage := (_GOOD - ratios.min(axis=0)).clip(min=0).sum() + (ratios < _VALID).any(axis=0).sum()) < least:
                best, least = moves, damage
            if not damage:
                break
            if from_harmonic and not step:
                load = self._forces @ resampled(mesh.kind, moves, self.degree, 2).ravel()
                moves = moves - self._solved(self._stiffness, load)
                continue
            points, cells = np.nonzero(ratios < _AIM)
            entries = np.einsum("air,arn->rni", slopes[:, :, points, cells], gradients[:, points]).reshape(
                len(cells), -1
            )
            width = entries.shape[1]
            columns, starts = cells[:, None] * width + np.arange(width), np.arange(len(cells) + 1) * width
            rows = sp.csr_array((entries.ravel(), columns.ravel(), starts), (len(cells), self._spread.shape[0]))
            rows = rows @ self._spread
            stiffness = _STIFFNESS * len(ratios) * self._stiffness
            moves = moves + self._solved(rows.T @ rows + stiffness, rows.T @ (_AIM - ratios[points, cells]))
        return best
