"""Making a mesh ready for point sources, interfaces and periodic walls."""

from contextlib import suppress
from dataclasses import replace

import numpy as np
from numpy import ndarray

from pfem.base.expressions import Expression
from pfem.base.expressions.syntax import Call
from pfem.errors import InputError
from pfem.fem.constraints import Tie
from pfem.fem.data import Datum
from pfem.fem.fitting import fit_to_jumps
from pfem.fem.problem import Problem
from pfem.fem.selections import Interface
from pfem.mesh.faces import side_normals
from pfem.mesh.geometry import side_centres, side_measures
from pfem.mesh.links import Link, match_facets
from pfem.mesh.locate import Locator
from pfem.mesh.mesh import Mesh
from pfem.mesh.refine import refine_uniformly, split_edges
from pfem.mesh.simplices import as_simplices
from pfem.mesh.slits import open_slit
from pfem.mesh.smooth.shape import locator_for

_ON_A_FACET = 1e-6  # as a share of the cell: a point source that is so near to a facet is put on it
_GRAZING = 1e-6  # the cosine between `towards` and a facet's normal, under which it gives no direction


def with_source_vertices(problem: Problem) -> Problem:
    """Give the mesh a vertex at each point source, which the reference can be graded towards."""
    mesh = problem.mesh
    for source in problem.sources:
        for _ in range(mesh.dim + 1):
            try:
                site = (Locator(mesh) if mesh.is_plain else locator_for(mesh, source.field)).locate([source.point])
            except InputError as error:
                raise InputError(f"{source.key}.point: {error}") from None
            shares = mesh.kind.shape(1, site.local)[0]
            a, b = np.argsort(-shares)[:2]
            if shares[b] < _ON_A_FACET:
                break
            if not mesh.kind.is_simplex:
                mesh = as_simplices(mesh).fine
                continue
            mesh = split_edges(mesh, mesh.cells[site.cells][:, [a, b]], shares[b] / (shares[a] + shares[b])).fine
    return problem.on(mesh)


def cut_along_interfaces(problem: Problem) -> Problem:
    """Cut the mesh along the surface of each comparison in the `where` of an interface."""
    mesh, scope = problem.mesh, problem.scope
    for where in (interface.where for interface in problem.selections.interfaces if interface.where):
        sides = [(*switch.steps[:-1], Call(("<",), 2)) for switch in scope.switches(where)]
        data = [
            Datum(Expression.of_steps(steps, where.key), scope, mesh, "region", np.arange(mesh.n_cells))
            for steps in sides
        ]
        fit = fit_to_jumps(mesh, data)
        if fit.curved:
            raise _curved(where.key)
        mesh = fit.refinement.fine
    return problem.on(mesh)


def _curved(key: str) -> InputError:
    return InputError(
        f"{key}: an interface cannot follow a `where` that is curved, or that moves with an uncertain input. Draw the "
        "two regions as blocks or in the mesh file, and give them as `between`."
    )


def with_interfaces(problem: Problem) -> Problem:
    """Open the mesh along each interface, whose faces become a link and a boundary of that name."""
    mesh, interfaces = problem.mesh, problem.selections.interfaces
    if not interfaces or mesh.is_stacked:  # each field has copied them
        return problem
    faces: dict[str, ndarray] = {}
    for interface in interfaces:
        sides = _faces_of(problem, interface)
        for other, claimed in faces.items():
            if (shared := np.intersect1d(sides, claimed)).size:
                raise InputError(
                    f"{interface.key}: shares facets with the interface '{other}', as at "
                    f"{mesh.place(side_centres(mesh, shared[:1])[0])}. Keep one of them there."
                )
        faces[interface.name] = sides
    links = [Link(name, (0.0,) * mesh.dim) for name in faces]
    marks = {mark: np.sort(sides) for link in links for mark, sides in zip(link.marks, faces[link.name], strict=True)}
    boundaries = {**mesh.boundaries, **{name: np.sort(sides.ravel()) for name, sides in faces.items()}}
    whole = mesh.with_groups(mesh.regions, boundaries, marks)
    mesh = _opened(whole, list(marks))
    # Only simplices can be split where an interface is too narrow to have a vertex of its own.
    if not all(np.isin(mesh.marks[mark], mesh.outer).all() for mark in marks):
        mesh = _opened(as_simplices(whole).fine, list(marks))
    return problem.on(replace(mesh, links=(*mesh.links, *links)))


def _opened(mesh: Mesh, marks: list[str]) -> Mesh:
    return open_slit(mesh, np.sort(np.concatenate([mesh.marks[mark] for mark in marks])))


def _faces_of(problem: Problem, interface: Interface) -> ndarray:
    """Return its sides (2, n): those of the cells that it leads from, above those of the cells that it leads to."""
    mesh, key, ids = problem.mesh, interface.key, problem.mesh.facets.ids.ravel()
    sides = np.flatnonzero(mesh.facets.first[ids] != np.arange(len(ids)))
    faces = np.array([mesh.facets.first[ids[sides]], sides])
    if interface.between:
        rough = problem.curved | problem.moving
        if any(one.name in interface.between and one.where in rough for one in problem.selections.chosen):
            raise _curved(f"{key}.between")
        labels = np.zeros(mesh.n_cells, dtype=int)
        for number in sorted((0, 1), key=lambda number: -len(mesh.regions[interface.between[number]])):
            labels[mesh.regions[interface.between[number]]] = number + 1
        behind = labels[mesh.split_sides(faces).cells]
        faces = np.where(behind[0] == 1, faces, faces[::-1])[:, behind.prod(axis=0) == 2]
        if not faces.size:
            raise InputError(
                f"{key}.between: the regions '{interface.between[0]}' and '{interface.between[1]}' do not touch. "
                "Name two that share facets, and check that the mesh is joined there."
            )
    elif interface.where:
        where = Datum(interface.where, problem.scope, mesh, "boundary", faces[0])
        corners = where.vertices()
        faces = faces[:, (where.at((corners + corners.mean(axis=1, keepdims=True)) / 2) > 0).all(axis=1)]
        if not faces.size:
            raise InputError(
                f"{key}.where: {interface.where.quoted} holds on no surface inside the mesh. Write an equation such "
                'as "x == 0.5", and check its units.'
            )
    else:
        group = mesh.boundaries[interface.name]
        if not len(group) or np.isin(group, mesh.outer).any():
            raise InputError(
                f"{key}: the group '{interface.name}' is not inside the mesh, or is a slit. Use [boundaries] for an "
                "outer wall, or give `between` and another name."
            )
        faces = faces[:, np.isin(faces[0], group)]
    if interface.towards is None:
        return faces
    direction = np.pad(interface.towards, (0, 3))[:3]
    cosines = side_normals(mesh, faces[0]) @ (mesh.frame.axes @ direction if mesh.frame else direction[: mesh.dim])
    if (grazed := faces[0, np.abs(cosines) <= _GRAZING * np.linalg.norm(direction)]).size:
        raise InputError(
            f"{key}.towards: does not cross the interface at {mesh.place(side_centres(mesh, grazed[:1])[0])}. "
            "Give a direction that points across all of it."
        )
    return np.where(cosines > 0, faces, faces[::-1])


def with_early_links(problem: Problem) -> Problem:
    """Link the periodic walls now if they match on the mesh as given, so that every cut keeps them matched."""
    mesh = problem.mesh
    for tie in _periodic(problem):
        wheres = [
            one.where
            for one in problem.selections.chosen
            if any(mesh.group_name(one.name, field) in (tie.boundary, tie.other) for field in range(len(mesh.fields)))
        ]
        with suppress(InputError):  # `with_periodic_links` says what is wrong
            chosen = replace(problem.selections, claimed=None).applied(mesh, problem.scope, problem.moving, wheres)
            mesh = _linked(chosen, tie)
    return problem.on(mesh)


def with_periodic_links(problem: Problem) -> Problem:
    mesh = problem.mesh
    for tie in _periodic(problem):
        mesh = _linked(mesh, tie)
    return problem.on(mesh)


def _periodic(problem: Problem) -> list[Tie]:
    return [tie for tie in problem.constraints if isinstance(tie, Tie) and tie.other is not None]


def _linked(mesh: Mesh, tie: Tie) -> Mesh:
    key, names = f"boundaries.{tie.boundary}.periodic", (str(tie.other), tie.boundary)

    def corners() -> list[ndarray]:
        return [mesh.points[mesh.side_vertices(mesh.boundaries[name])] for name in names]

    if not all(len(mesh.boundaries[name]) and np.isin(mesh.boundaries[name], mesh.outer).all() for name in names):
        raise InputError(f"{key}: '{names[0]}' and '{names[1]}' must both be outer walls, and not empty.")
    low, high = (np.array([pick(points, axis=(0, 1)) for points in corners()]) for pick in (np.min, np.max))
    shift, slack = low[1] - low[0], 10 * mesh.precision * mesh.extent
    sizes = [side_measures(mesh, mesh.boundaries[name]).sum() for name in names]
    if (
        np.abs(high[1] - high[0] - shift).max() > slack
        or np.ptp(sizes) > 0.01 * sizes[0]
        or np.abs(shift).max() < slack
    ):
        raise _unlike(key, names)
    # A cell that spans half the period would have edges that cannot be told from their twins.
    while np.ptp(mesh.points[mesh.cells] @ shift, axis=1).max() > 0.499 * shift @ shift:
        note = "The mesh was refined, so that at least three cells lie between the periodic walls."
        mesh = replace(refine_uniformly(mesh).fine, notes=(*(one for one in mesh.notes if one != note), note))

    def is_matched() -> bool:
        first, second = corners()
        return len(first) == len(second) and bool(match_facets(first + shift, second)[1].all())

    if mesh.dim == 2 and not is_matched():
        mesh = as_simplices(mesh).fine
        for place, sign in (0, 1), (1, -1):
            mesh = _with_vertices(mesh, names[1 - place], corners()[place].reshape(-1, 2) + sign * shift, slack / 10)
    if not is_matched():
        raise _unlike(key, names, is_of_facets=mesh.dim == 3)
    return mesh.with_link(Link(tie.boundary, tuple(shift.tolist())), *(mesh.boundaries[name] for name in names))


def _unlike(key: str, names: tuple[str, str], is_of_facets: bool = False) -> InputError:
    if is_of_facets:
        return InputError(
            f"{key}: the facets of '{names[0]}' and '{names[1]}' do not match. Mesh the two walls alike, as Gmsh's "
            "`Periodic Surface` does, or give the geometry as blocks."
        )
    return InputError(
        f"{key}: '{names[0]}' and '{names[1]}' have different shapes or directions, so no translation takes one to "
        "the other. Name the wall that lies opposite, and check both with `pfem check`."
    )


def _with_vertices(mesh: Mesh, name: str, points: ndarray, slack: float) -> Mesh:
    """Give a 2D mesh a vertex on a wall at the nearest place to each point."""
    from scipy.spatial import KDTree

    while True:
        ends = mesh.side_vertices(mesh.boundaries[name])
        count = min(8, len(ends))
        near = ends[KDTree(mesh.points[ends].mean(axis=1)).query(points, [*range(1, count + 1)])[1]]
        start, span = mesh.points[near[..., 0]], np.diff(mesh.points[near], axis=2)[:, :, 0]
        shares = (np.vecdot(points[:, None] - start, span) / np.vecdot(span, span)).clip(0, 1)
        best = np.linalg.norm(start + shares[..., None] * span - points[:, None], axis=2).argmin(axis=1)
        near, shares, span = (array[np.arange(len(points)), best] for array in (near, shares, span))
        wanted = np.flatnonzero(np.minimum(shares, 1 - shares) * np.linalg.norm(span, axis=1) > slack)
        if not len(wanted):
            return mesh
        once = wanted[np.unique(near[wanted], axis=0, return_index=True)[1]]
        mesh, points = split_edges(mesh, near[once], shares[once]).fine, points[np.setdiff1d(wanted, once)]
        if not len(points):
            return mesh
