"""Filling bodies with cells, and curving them onto the faces."""

from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any, NoReturn

import numpy as np
from netgen import meshing, occ
from numpy import ndarray

from pfem.errors import InputError
from pfem.mesh.cad.job import CELLS_ACROSS
from pfem.mesh.cad.kernel import TOUCHING, Assembly, Body, coordinates_of, sides_of
from pfem.mesh.cad.shapes import place
from pfem.mesh.cad.tangles import tangles_and_measures, untangled
from pfem.mesh.cells import SIMPLICES, CellType
from pfem.mesh.mesh import Mesh
from pfem.mesh.topology import entity_keys

# The first degree that is close enough is taken. In 3D, degree 6 takes 2.4 times the memory of degree 4.
_DEGREES = {2: (8,), 3: (4, 6)}
# Of the extent, as a root mean square over a side: well within what a `where` such as `hypot(x, y) == 1` allows.
_CLOSE_ENOUGH = 2e-7
_CLOSE_ENOUGH_INSIDE = 1e-6  # an interface is named by its regions, so it is not worth meshing again for less
_MOST_CLOSINGS = 2  # each halves the cells that miss by more; the tip of a cone would take any number
_CELLS_PER_CUBE = {2: 2.3, 3: 4}  # of side `size`: the fewest that the mesher makes
# Cells to a radius of curvature, the grading, and cells across a narrow part. Each try is finer than the last.
_TRIES = ((2, 0.5, None), (4, 0.4, None), (9, 0.3, None), (20, 0.3, 0.1), (4, 0.3, 0.5))
_MANY_FACES = 200  # a model with more starts with far fewer cells
_CROWDED_TRY = (1.3, 0.8, None)  # the first try for such a model
# A short edge need not make its surroundings as fine, since a tolerance refines where it matters.
_COARSE_START = {"segmentsperedge": 0.5, "optsteps3d": 2}
_MOST_REMESHINGS = 6  # in one try
_FEW_TANGLES = 5  # as few as this come and go by chance
_LOCAL_SHARE = 0.05  # of the cells: more tangles than this come from a thin curved layer
_STRAIGHT = 1e-12  # of the extent: a bulge that is only rounding
_SLENDER = 200  # the length of a face over its width, above which it needs care
_MOST_SLENDER = 500  # the length of a facet over the width of its face: the mesher fails or crashes at several thousand
_CELLS_PER_SLENDER_FACET = 30  # with those that grade away from it
_MEASURE_MISMATCH = 1e-3  # the kernel's own measure of a free-form body is little better


@dataclass(frozen=True)
class Filling:
    """The cells that fill an assembly, in the kernel's coordinates."""

    mesh: Mesh
    owners: ndarray  # of each cell
    facets: ndarray  # (n, dim) vertices, on the faces of the bodies
    patches: ndarray  # the face that each of them is on
    patch_names: list[str | None]
    misses: ndarray  # (cells, facets): the root mean square distance from each side to the true face


class _MesherFailed(Exception):
    def __init__(self, owner: int | None = None, point: ndarray | None = None, is_local: bool = False) -> None:
        self.owner, self.point, self.is_local = owner, point, is_local


def fill(assembly: Assembly, size: float | None, most_cells: int) -> Filling:
    """Fill an assembly with cells, whose `size` is in the kernel's units."""
    dim, measures = assembly.placing.dim, np.zeros(max(assembly.owners) + 1)
    np.add.at(measures, [int(body.name) for body in assembly.bodies], [abs(body.mass) for body in assembly.bodies])
    size = min(size or assembly.placing.extent / CELLS_ACROSS[dim], 2 * assembly.placing.extent)
    if size < (_CELLS_PER_CUBE[dim] * measures.sum() / most_cells) ** (1 / dim):
        raise InputError(
            f"mesh.size gives more than the {most_cells:,} cells that fit in memory. Make it larger, or leave it out. "
            "It is in the units of the case, after any `scale`."
        )
    if dim == 3:
        _shorten_facets_on_slivers(assembly, size, most_cells)
    geometry, failures = occ.OCCGeometry(occ.Compound(assembly.bodies), dim=dim), []
    is_crowded = dim == 3 and sum(len(body.faces) for body in assembly.bodies) > _MANY_FACES
    for curvature, grading, narrow in (_CROWDED_TRY,) * is_crowded + _TRIES:
        options = meshing.MeshingParameters(maxh=size, curvaturesafety=curvature, grading=grading, **_COARSE_START)
        try:
            return _mended_filling(geometry, options, narrow, assembly, measures)
        except _MesherFailed as error:
            failures.append(error)
        if dim == 3 and sum(failure.is_local for failure in failures) > 1:
            break  # faces touch at a point, which no smaller cells will mend
    _refuse(assembly, next((failure for failure in failures[::-1] if failure.owner is not None), failures[-1]))


def _shorten_facets_on_slivers(assembly: Assembly, size: float, most_cells: int) -> None:
    """Limit the size of the cells along each very narrow face, such as the side of a low step."""
    for body in assembly.bodies:
        for face in body.faces:
            edges = [edge for edge in face.edges if edge.mass > TOUCHING]
            length = sum(edge.mass for edge in edges) / 2
            width = abs(face.mass) / length if length else np.inf
            longest = min([_MOST_SLENDER * width, *(_longest_chord(edge, width) for edge in edges)])
            if length < _SLENDER * width or longest >= min(size, length):
                continue
            if _CELLS_PER_SLENDER_FACET * length > most_cells * longest:
                raise InputError(
                    f"{assembly.owners[int(body.name)].label} has a face that is only "
                    f"{width / assembly.placing.factor:.2g} wide near "
                    f"{place(assembly.placing.in_case(coordinates_of(face.center)))}, and its cells would not fit in "
                    "memory. Remove that step, or close it with mesh.join."
                )
            face.maxh = longest


def _longest_chord(edge: Body, width: float) -> float:
    """Return about the longest chord that stays within this width of an edge."""
    # The centroid of a shallow arc lies two thirds of its height from its chord.
    offset = np.linalg.norm(coordinates_of(edge.center) - (coordinates_of(edge.start) + coordinates_of(edge.end)) / 2)
    return edge.mass * float(np.sqrt(width / (3 * offset))) if offset > TOUCHING else np.inf


def _mended_filling(
    geometry: Any, options: Any, narrow: float | None, assembly: Assembly, measures: ndarray
) -> Filling:
    """Mesh again with smaller cells where they are tangled or miss the faces, for as long as that helps."""
    valid: list[Filling] = []
    fewest = np.inf
    try:
        for attempt in range(_MOST_REMESHINGS):
            filling = _filling(geometry, options, narrow, assembly)
            mesh, (tangled, found) = filling.mesh, tangles_and_measures(filling.mesh)
            if tangled.size:
                corners = mesh.points[mesh.cells[tangled]]
                if len(tangled) >= max(fewest, _FEW_TANGLES) or attempt == _MOST_REMESHINGS - 1:
                    is_local = len(tangled) < _LOCAL_SHARE * mesh.n_cells
                    raise _MesherFailed(filling.owners[tangled[0]], corners[0].mean(axis=0), is_local)
                fewest = min(fewest, len(tangled))
            else:
                _check_measures(np.bincount(filling.owners, found, len(measures)), measures, assembly)
                valid.append(filling)
                allowed = np.full(mesh.cells.size, _CLOSE_ENOUGH_INSIDE)
                allowed[mesh.outer] = _CLOSE_ENOUGH
                sides = np.flatnonzero(filling.misses.ravel() > allowed * assembly.placing.extent)
                corners = mesh.points[mesh.side_vertices(sides)]
                if not sides.size or len(valid) > _MOST_CLOSINGS:
                    break
            _ask_for_smaller(options, corners, 0.5 * 0.8**attempt)
    except _MesherFailed:
        if not valid:
            raise
    return valid[-1]


def _ask_for_smaller(options: Any, simplices: ndarray, share: float) -> None:
    for corners in simplices:
        edges = [np.linalg.norm(a - b) for a, b in combinations(corners, 2)]
        for point in (*corners, corners.mean(axis=0)):
            options.RestrictH(**dict(zip("xyz", [*point, 0], strict=False)), h=share * np.mean(edges))


def _filling(geometry: Any, options: Any, narrow: float | None, assembly: Assembly) -> Filling:
    dim = assembly.placing.dim
    try:
        made = geometry.GenerateMesh(options, closeedgefac=narrow, minedgelen=None)
    except Exception as error:  # the mesher raises bare exceptions
        raise _MesherFailed from error
    if made is None or not len(made.Elements3D() if dim == 3 else made.Elements2D()):
        raise _MesherFailed
    kind, lists = SIMPLICES[dim], (made.Elements1D, made.Elements2D, made.Elements3D)
    cells, facets = lists[dim - 1]().NumPy(), lists[dim - 2]().NumPy()
    # The mesher's reference cell has its last vertex at the origin.
    used, vertices = np.unique(np.roll(cells["nodes"][:, : dim + 1], 1, axis=1), return_inverse=True)
    if not np.isin(facets["nodes"][:, :dim], used).all():
        raise _MesherFailed
    points, vertices = np.array(made.Coordinates())[used - 1, :dim], vertices.astype(np.int32)
    on_faces = np.searchsorted(used, facets["nodes"][:, :dim])
    mesh, misses = _curved(made, Mesh(kind, points, vertices), on_faces, assembly.placing.extent)
    return Filling(
        mesh,
        np.array(list(map(int, made.GetRegionNames(dim=dim))))[cells["index"] - 1],
        on_faces,
        facets["index"] - 1,
        [None if name == "default" else name for name in made.GetRegionNames(dim=dim - 1)],
        misses,
    )


def _is_among(mesh: Mesh, facets: ndarray) -> ndarray:
    """Return whether each side is one of these facets, as (cells, facets)."""
    every = mesh.cells[:, np.array(mesh.kind.facets)].reshape(-1, mesh.dim)
    keys = entity_keys(np.concatenate([every, facets]))
    return np.isin(keys[: len(every)], keys[len(every) :]).reshape(mesh.cells.shape)


def _curved(made: Any, mesh: Mesh, on_faces: ndarray, extent: float) -> tuple[Mesh, ndarray]:
    """Return the curved mesh, with what each side misses of its face."""
    kind, corners, misses = mesh.kind, mesh.points[mesh.cells], np.zeros(mesh.cells.shape)
    probe = np.array([[0.17, 0.31, 0.23], [0.43, 0.19, 0.11]])[:, : mesh.dim]  # on no line of symmetry
    bulges = _mapped(made, _DEGREES[mesh.dim][0], probe) - kind.shape(1, probe) @ corners
    is_curved = np.abs(bulges).max(axis=(1, 2)) > _STRAIGHT * extent
    for degree in _DEGREES[mesh.dim] if is_curved.any() else ():
        nodes, straight = _mapped(made, degree, kind.nodes(degree)), kind.shape(1, kind.nodes(degree)) @ corners
        is_curved = np.abs(nodes - straight).max(axis=(1, 2)) > _STRAIGHT * extent
        nodes[~is_curved], nodes[:, : mesh.dim + 1] = straight[~is_curved], corners
        mesh = replace(mesh, curved_nodes=nodes, geometry_degree=degree, order=2)
        misses[is_curved] = _misses(made, kind, degree, nodes[is_curved], is_curved)
        misses *= _is_among(mesh, on_faces)
        if misses.max() <= _CLOSE_ENOUGH * extent:
            break
    return untangled(mesh, on_faces), misses


def _mapped(made: Any, degree: int, local: ndarray) -> ndarray:
    """Map reference points into each cell, as (cells, points, dim)."""
    dim = local.shape[1]
    points = np.zeros((len(made.Elements3D() if dim == 3 else made.Elements2D()), *local.shape))
    if made.GetCurveOrder() != degree:
        made.Curve(degree)
    made.CalcElementMapping(np.ascontiguousarray(local), points)
    return points


def _misses(made: Any, kind: CellType, degree: int, nodes: ndarray, chosen: ndarray) -> ndarray:
    """Measure what the sides miss of their faces, against cells of two degrees more, which miss far less."""
    assert kind.facet_type is not None
    patch, count = kind.facet_type, 2 * degree if kind.dim == 2 else degree
    weights = patch.shape(1, patch.centre + (patch.nodes(count) - patch.centre) * count / (count + 1))
    local = (weights @ kind.vertices[np.array(kind.facets)]).reshape(-1, kind.dim)
    gaps = _mapped(made, degree + 2, local)[chosen] - kind.shape(degree, local) @ nodes
    normals = facet_normals(nodes[:, : kind.dim + 1], kind)
    heights = np.einsum("cfqi,cfi->cfq", gaps.reshape(len(nodes), kind.dim + 1, -1, kind.dim), normals)
    return np.sqrt((heights**2).mean(axis=2))


def facet_normals(corners: ndarray, kind: CellType) -> ndarray:
    """Return outward unit normals (cells, facets, dim) of straight simplices (cells, vertices, dim)."""
    inverse = np.linalg.pinv(corners[:, 1:] - corners[:, :1])
    normals = np.array([kind.facet_normal(facet) for facet in range(kind.dim + 1)]) @ inverse.swapaxes(1, 2)
    return normals / np.maximum(np.linalg.norm(normals, axis=2, keepdims=True), 1e-300)


def _check_measures(found: ndarray, wanted: ndarray, assembly: Assembly) -> None:
    """Refuse a part of a mesh, which the mesher may return without a word."""
    allowed = _MEASURE_MISMATCH * wanted
    for body in assembly.bodies if assembly.slack > TOUCHING else ():
        allowed[int(body.name)] += assembly.slack * sum(abs(side.mass) for side in sides_of(body, assembly.placing.dim))
    for owner in np.flatnonzero(~(np.abs(found - wanted) <= allowed)):
        raise _MesherFailed(int(owner))


def _refuse(assembly: Assembly, failure: _MesherFailed) -> NoReturn:
    owner, point, where = failure.owner, failure.point, "near"
    if point is None:
        bodies: list[Body] = [body for body in assembly.bodies if owner in (None, int(body.name))]
        edges = [(edge.mass, int(body.name), edge) for body in bodies for edge in body.edges if edge.mass > 0]
        length, owner, edge = min(edges, key=lambda row: row[0])
        point = coordinates_of(edge.center)
        where = f"whose shortest edge, of {length / assembly.placing.factor:.3g}, is at"
    assert owner is not None
    raise InputError(
        f"the mesher failed, most likely on {assembly.owners[owner].label} {where} "
        f"{place(assembly.placing.in_case(point))}. Look for a sliver, or for faces that barely touch, and make them "
        "overlap or stand clear. Another mesh.size may also help."
    )
