"""Which sides of a mesh see each other, by rays that Embree follows."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from numpy import ndarray

from pfem.errors import InputError
from pfem.mesh.faces import side_normals
from pfem.mesh.mesh import Mesh

_SECTORS = 96  # of a surface of revolution
_LIFT = 2e-6  # of the extent: a ray starts so far off its side, since Embree has single precision
_RAYS_AT_ONCE = 500_000
_MOST_REFLECTIONS = 2000  # between parallel planes of symmetry, along which a ray may run almost for ever
_GONE = 6  # extents from the middle, past which a ray has left the model behind
_LONG = 300  # extents, for which the points of a 1D mesh are taken as lines
_STEPS = 1 / 1.2207440846057596 ** np.arange(1, 4)  # of a sequence that fills the unit cube evenly


class Mirror(NamedTuple):
    point: ndarray
    normal: ndarray


class Hits(NamedTuple):
    """Counts of rays, as (sides, sides + 1). The last column has those that hit none of the sides."""

    counts: sp.csr_array
    surplus: sp.csr_array  # of one half of each side's rays over the other, which is independent of it


def cast_rays(
    mesh: Mesh, sides: ndarray, blocking: ndarray, mirrors: Sequence[Mirror], each: int, axisymmetric: bool, sign: int
) -> Hits:
    """Send so many diffuse rays from each side, outwards for a sign of 1. `blocking` sides cast shadows."""
    try:
        from embreex.mesh_construction import TriangleMesh
        from embreex.rtcore_scene import EmbreeScene
    except ImportError:
        raise InputError(
            "radiation between faces needs the package embreex, which has no wheel for this machine. Build it, or "
            "set `view_factors = false` where each face sees only its ambient."
        ) from None
    every = np.concatenate([sides, np.setdiff1d(blocking, sides)])
    origin = mesh.bounds.mean(axis=1) * (np.arange(mesh.dim) >= axisymmetric)
    corners, normals = (mesh.points[mesh.side_vertices(every)] - origin) / mesh.extent, sign * side_normals(mesh, every)
    planes = [
        Mirror(*(np.pad(one, (0, 3 - mesh.dim)) for one in ((point - origin) / mesh.extent, normal)))
        for point, normal in mirrors
    ]
    if mesh.dim == 1:
        corners = np.stack(np.broadcast_arrays(corners[..., 0], np.array([-_LONG, _LONG])), axis=2)
    corners, normals = (np.pad(one, [(0, 0)] * (one.ndim - 1) + [(0, 3 - one.shape[-1])]) for one in (corners, normals))
    triangles, facing = _triangles(corners, normals, axisymmetric)
    scene, rng = EmbreeScene(robust=True), np.random.default_rng(len(sides))
    TriangleMesh(scene, triangles.reshape(-1, 3, 3).astype(np.float32))
    targets, facing = np.repeat(np.arange(len(every)).clip(max=len(sides)), triangles.shape[1]), facing.reshape(-1, 3)
    halves = list[list[sp.csr_array]]()
    for rows in np.array_split(np.arange(len(sides)), len(sides) * each // _RAYS_AT_ONCE + 1):
        halves.append([])
        for _ in range(2):
            lattice = np.column_stack([np.arange(each // 2) / (each // 2), np.arange(each // 2)[:, None] * _STEPS])
            shares = (lattice + rng.random((len(rows), 1, 4))) % 1
            ways = _directions(normals[rows], shares[..., :2], mesh.dim if not axisymmetric else 3)
            starts = _starts(
                corners[rows], shares[..., 2:] if mesh.dim > 1 else 0.5 + 0 * shares[..., 2:], axisymmetric
            )
            starts, ways = (starts + _LIFT * normals[rows, None]).reshape(-1, 3), ways.reshape(-1, 3)
            hit = _followed(scene.run, starts, ways, planes)
            # A ray that meets a side from behind has started beyond it, in a slit or a sharp corner, and is lost.
            kept = np.flatnonzero((hit < 0) | (np.vecdot(facing[hit], ways) < 0))
            places = kept // (each // 2), np.where(hit < 0, len(sides), targets[hit])[kept]
            halves[-1].append(sp.csr_array((np.ones(len(kept)), places), (len(rows), len(sides) + 1)))
    first, second = (sp.vstack(parts, format="csr") for parts in zip(*halves, strict=True))
    return Hits(first + second, first - second)


def _followed(run: Callable[..., ndarray], starts: ndarray, ways: ndarray, mirrors: list[Mirror]) -> ndarray:
    """Return the triangle that each ray ends on, or -1. Its start and its way are changed at each mirror that it meets.

    All triangles lie in front of all mirrors, so only a ray that has missed them meets one.
    """
    hit = np.array(run(starts.astype(np.float32), ways.astype(np.float32)))
    points, normals = np.reshape(mirrors, (-1, 2, 3)).swapaxes(0, 1)
    rays = np.flatnonzero(hit < 0)
    for _ in range(_MOST_REFLECTIONS if mirrors else 0):
        speeds = ways[rays] @ normals.T
        times = (np.vecdot(points, normals) - starts[rays] @ normals.T) / speeds.clip(min=1e-12)
        times[speeds <= 1e-12] = np.inf
        is_near = times.min(axis=1, initial=np.inf) + np.linalg.norm(starts[rays], axis=1) < _GONE
        if not is_near.any():
            break
        rays, times = rays[is_near], times[is_near]
        turning = normals[times.argmin(axis=1)]
        starts[rays] += times.min(axis=1)[:, None] * ways[rays] - _LIFT * turning
        ways[rays] -= 2 * np.vecdot(ways[rays], turning)[:, None] * turning
        hit[rays] = run(starts[rays].astype(np.float32), ways[rays].astype(np.float32))
        rays = rays[hit[rays] < 0]
    return hit


def _triangles(corners: ndarray, normals: ndarray, axisymmetric: bool) -> tuple[ndarray, ndarray]:
    """Return the triangles (sides, n, 3, 3) of each side in space, and their normals (sides, n, 3)."""
    if corners.shape[1] == 2 and axisymmetric:
        # The middle of the first sector lies in the plane of the mesh.
        angles = 2 * np.pi * (np.arange(_SECTORS + 1) - 0.5) / _SECTORS
        rims = _turned(corners[:, None] * [1 / np.cos(np.pi / _SECTORS), 1, 1], angles[:, None])
        quads = np.concatenate([rims[:, :-1], rims[:, 1:, ::-1]], axis=2)
        normals = _turned(normals[:, None], angles[:-1] + np.pi / _SECTORS)
    elif corners.shape[1] == 2:
        quads, normals = (
            np.concatenate([corners - [0, 0, 1], corners[:, ::-1] + [0, 0, 2]], axis=1)[:, None],
            normals[:, None],
        )
    elif corners.shape[1] == 3:
        return corners[:, None], normals[:, None]
    else:
        quads, normals = corners[:, None], normals[:, None]
    return quads[:, :, [[0, 1, 2], [0, 2, 3]]].reshape(len(quads), -1, 3, 3), normals.repeat(2, axis=1)


def _turned(points: ndarray, angles: ndarray) -> ndarray:
    radii, heights = points[..., 0], points[..., 1]
    return np.stack(np.broadcast_arrays(radii * np.cos(angles), heights, radii * np.sin(angles)), axis=-1)


def _starts(corners: ndarray, shares: ndarray, axisymmetric: bool) -> ndarray:
    """Spread points (sides, rays, 3) evenly over the area of each side."""
    a, b = shares[..., :1], shares[..., 1:]
    first, second, *others = corners.swapaxes(0, 1)[:, :, None]
    if len(others) == 2:
        return (1 - b) * (first + a * (second - first)) + b * (others[1] + a * (others[0] - others[1]))
    if others:
        return first + np.sqrt(a) * (second - first + b * (others[0] - second))
    if axisymmetric:
        near, far = first[..., :1], second[..., :1]
        a = a * (near + far) / (near + np.sqrt(near**2 + a * (far**2 - near**2)) + 1e-300)
    return first + a * (second - first)


def _directions(normals: ndarray, shares: ndarray, dim: int) -> ndarray:
    """Spread directions (sides, rays, 3) by Lambert's law. In fewer dimensions, those are their projections."""
    across = np.cross(normals, np.eye(3)[np.abs(normals).argmin(axis=1) if dim == 3 else 2])
    across /= np.linalg.norm(across, axis=1, keepdims=True)
    a, turn = shares[..., :1], 2 * np.pi * shares[..., 1:]
    if dim < 3:
        sines = (2 * a - 1) * (dim == 2)
        return sines * across[:, None] + np.sqrt(1 - sines**2) * normals[:, None]
    sideways = np.cos(turn) * across[:, None] + np.sin(turn) * np.cross(normals, across)[:, None]
    return np.sqrt(a) * sideways + np.sqrt(1 - a) * normals[:, None]
