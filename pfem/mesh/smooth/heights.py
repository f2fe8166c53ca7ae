"""A smooth wall that is no quadric, as a height over each facet that is fitted to the nodes around it."""

from dataclasses import dataclass
from itertools import product

import numpy as np
import scipy.sparse as sp
from numpy import ndarray

from pfem.mesh.smooth.walls import Walls
from pfem.mesh.topology import Topology, number_keys

_FACETS_AT_ONCE = 2000
_FACING = 0.3  # the least cosine between normals: a wall that has turned further is no height over the facet
_OWN_WEIGHT = 300  # of a facet's own nodes, which the fit must pass through
_TURNS = 0.02, 0.6  # limits on how much smaller the terms of each degree are expected to be than those of the last
_RIDGE = 0.2  # a fifth of what that expectation calls for, so that it decides only what the nodes leave open
_ROUGH_CURL = 0.8  # of the best fit's, so that the two differ even where the nodes are too few to tell them apart


@dataclass(frozen=True, eq=False)
class Heights:
    """The surface z - curl z² = p(s) over each facet, with z along its normal. A circle's p is then quadratic."""

    origins: ndarray  # (facets, dim)
    frames: ndarray  # (facets, dim, dim): from an offset to s and z
    powers: ndarray  # (terms, dim - 1)
    coefficients: ndarray  # (facets, terms)
    curls: ndarray

    def level(self, rows: ndarray, points: ndarray) -> tuple[ndarray, ndarray]:
        """Return the value and the gradient at points (rows, n, dim)."""
        values, gradients = np.empty(points.shape[:2]), np.empty(points.shape)
        lowered = self.powers[:, None] - np.eye(self.powers.shape[1], dtype=int)
        derivative = self.powers[:, None] * (lowered[:, None] == self.powers[None, :, None]).all(axis=3)
        for start in range(0, len(rows), _FACETS_AT_ONCE):
            part = slice(start, start + _FACETS_AT_ONCE)
            frames, coefficients, curls = (array[rows[part]] for array in (self.frames, self.coefficients, self.curls))
            local = (points[part] - self.origins[rows[part], None]) @ frames
            terms, z = _monomials(self.powers, local[..., :-1]), local[..., -1]
            values[part] = z - curls[:, None] * z * z - (terms @ coefficients[..., None])[..., 0]
            slopes = -terms @ np.tensordot(coefficients, derivative, 1)
            gradients[part] = np.concatenate([slopes, (1 - 2 * curls[:, None] * z)[..., None]], axis=2) @ frames.mT
        return values, gradients


def _monomials(powers: ndarray, local: ndarray) -> ndarray:
    table = np.ones((powers.max() + 1, *local.shape))
    for power in range(1, len(table)):
        table[power] = table[power - 1] * local
    terms = table[powers[:, 0], ..., 0]
    return np.moveaxis(terms * table[powers[:, 1], ..., 1] if powers.shape[1] > 1 else terms, 0, -1)


def fit_heights(walls: Walls, facets: ndarray, labels: ndarray) -> tuple[Heights, Heights]:
    """Return the best fit over these facets, each to the nodes of its own patch, and a rougher one to judge it by."""
    points, stencils, turns = _stencils(walls, facets, labels)
    origins, normals = walls.centres[facets], walls.normals[facets]
    degrees = walls.order + (4 if walls.dim == 2 else 3), walls.order + 2
    powers = [_powers(walls.dim - 1, degree) for degree in degrees]
    frames = np.empty((len(facets), walls.dim, walls.dim))
    best, rough = (Heights(origins, frames, p, np.empty((len(facets), len(p))), np.zeros(len(facets))) for p in powers)
    counts = np.diff(stencils.indptr)
    for rows in np.array_split(np.argsort(counts), len(facets) // _FACETS_AT_ONCE + 1):
        slots = np.arange(counts[rows].max())
        is_used = slots < counts[rows, None]
        places = stencils.indptr[rows, None] + slots * is_used
        offsets = (points[stencils.indices[places]] - origins[rows, None]) * is_used[..., None]
        frames[rows] = _frames(offsets, normals[rows], counts[rows])
        local, is_own = offsets @ frames[rows], stencils.data[places] > 1
        distances = np.linalg.norm(local[..., :-1], axis=2)
        distances = np.maximum(distances, (distances * is_own).max(axis=1, keepdims=True))
        weights, z = is_used * np.where(is_own, _OWN_WEIGHT, 1), local[..., -1]
        best.curls[rows] = _curls(local, frames[rows], weights / distances**4)
        rough.curls[rows] = _ROUGH_CURL * best.curls[rows]
        for heights in (best, rough):
            degree, totals = heights.powers.max(), heights.powers.sum(axis=1)
            ridge = _RIDGE * turns[rows, None] ** (degree + 1 - totals) * np.where(totals > 2, 1, 0.01)
            terms, wanted = _monomials(heights.powers, local[..., :-1]), z - heights.curls[rows, None] * z * z
            heights.coefficients[rows] = _least_squares(terms, wanted, weights / distances ** (degree + 1), ridge)
    return best, rough


def _stencils(walls: Walls, facets: ndarray, labels: ndarray) -> tuple[ndarray, sp.csr_array, ndarray]:
    """Return nodes, each facet's stencil (2 at its own, 1 near it), and the angle that the wall turns through there."""
    vertices = number_keys(labels[:, None].astype(np.int64) << 32 | walls.vertices[facets]).ids
    samples, normals = walls.samples[facets], walls.normals[facets]
    nodes, count = Topology(walls.kind, vertices).number_nodes(walls.order)
    nodes = nodes[:, : samples.shape[1]]
    points = np.zeros((count, walls.dim))
    points[nodes] = samples
    starts = np.arange(len(facets) + 1) * nodes.shape[1]
    holds = sp.csr_array((np.ones(nodes.size), nodes.ravel(), starts), shape=(len(facets), count))
    near = touching = holds @ holds.T
    for _ in range((walls.order == 1) + (walls.dim == 2)):
        near = near @ touching
    near = near.tocoo()
    cosines = np.vecdot(normals[near.row], normals[near.col])
    near.data = (cosines > _FACING).astype(float)
    least = np.ones(len(facets))
    np.minimum.at(least, near.row, cosines)
    stencils = (near.tocsr() + touching) @ holds
    stencils.data[:] = 1
    return points, stencils + holds, np.clip(np.arccos(least.clip(-1, 1)) / 2, *_TURNS)


def _frames(offsets: ndarray, normals: ndarray, counts: ndarray) -> ndarray:
    """Return axes in each facet's plane along which its stencil has unit width, and then its normal."""
    flat = offsets - normals[:, None] * (offsets @ normals[..., None])
    squares, axes = np.linalg.eigh(flat.mT @ flat / counts[:, None, None])
    return np.concatenate([axes[..., 1:] / np.sqrt(squares[:, None, 1:]), normals[..., None]], axis=2)


def _least_squares(terms: ndarray, wanted: ndarray, weights: ndarray, ridge: ndarray) -> ndarray:
    count = terms.shape[2]
    rows = np.concatenate([terms, wanted[..., None]], axis=2) * weights[..., None]
    rows = np.concatenate([rows, ridge[..., None] * np.eye(count, count + 1)], axis=1)
    reduced = np.asarray(np.linalg.qr(rows, mode="r"))
    return np.linalg.solve(reduced[:, :count, :count], reduced[:, :count, count:])[..., 0]


def _curls(local: ndarray, frames: ndarray, weights: ndarray) -> ndarray:
    """Return half of the larger principal curvature, from a fit of circles through the normal."""
    scales, z = np.linalg.norm(frames[..., :-1], axis=1), local[..., -1]
    powers = _powers(scales.shape[1], 2)
    terms, is_square = _monomials(powers, local[..., :-1]), powers.sum(axis=1) == 2
    radii = np.linalg.norm(local[..., :-1] / scales[:, None], axis=2)
    terms[..., is_square] *= (1 + (z / np.maximum(radii, np.abs(z) / 3 + 1e-300)) ** 2)[..., None]
    fitted = _least_squares(terms, z, weights, np.full((len(z), len(powers)), _RIDGE**4))
    quadratic = fitted[:, is_square] * (scales[:, None] ** powers[is_square]).prod(axis=2)
    if len(quadratic.T) == 1:
        return quadratic[:, 0]
    a, mixed, b = quadratic.T
    return (a + b + np.copysign(np.hypot(a - b, mixed), a + b)) / 2


def _powers(dim: int, degree: int) -> ndarray:
    return np.array([powers for powers in product(range(degree + 1), repeat=dim) if sum(powers) <= degree])
