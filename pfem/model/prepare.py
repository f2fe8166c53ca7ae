"""A case made ready to solve, alone or as one of a series."""

from collections.abc import Iterator
from contextlib import contextmanager

from pfem.base.expressions import Scope
from pfem.base.parallel import limited_threads
from pfem.case import Case
from pfem.errors import InputError
from pfem.fem.mesh_arrays import arrays_in
from pfem.mesh.mesh import Mesh
from pfem.model.bind import case_data, deciding_parts, has_condition
from pfem.model.checks import check_model
from pfem.model.meshing import build_mesh, suits_planes
from pfem.model.model import Model


@contextmanager
def blaming(case: Case) -> Iterator[None]:
    """Put the name of the case's file before any complaint about it."""
    try:
        yield
    except InputError as error:
        if case.path is None or str(error).startswith(case.path.name):
            raise
        raise type(error)(f"{case.path.name}: {error}") from None


def prepare(case: Case, mesh: Mesh | None = None) -> Model:
    """Return the case on its mesh, after every check that needs no solve."""
    with blaming(case), limited_threads():
        model = Model.of(case, mesh)
        check_model(model)
        return model


class Workspace:
    """Prepares related cases in turn. Those on the same mesh and groups share one space."""

    def __init__(self, as_read: Mesh | None = None) -> None:
        """`as_read` is the mesh in the file that all the cases name, if it has been read already."""
        self._as_read = as_read
        self._mesh: tuple[object, Mesh] | None = None
        self._last: tuple[object, Model] | None = None

    def prepare(self, case: Case) -> Model:
        """Prepare a case as `prepare` does, but leave one that shares the last space unchecked."""
        layout = _layout(case)
        with blaming(case), limited_threads():
            if self._last is not None and self._last[0] == layout:
                return self._last[1].with_case(case)
            self._last = None
            if self._mesh is None or self._mesh[0] != (case.mesh, suits_planes(case)):
                self._mesh = None
                self._mesh = (case.mesh, suits_planes(case)), build_mesh(case, self._as_read)
        self._last = layout, prepare(case, self._mesh[1])
        return self._last[1]


def _layout(case: Case) -> object:
    """Return all that decides the mesh, its groups and the space."""
    scope = Scope(case.parameters, 0)
    shaping = [datum for datum in case_data(case) if datum in case.selections or scope.varies(datum)]
    deciding = [(datum.key, datum, part) for datum in shaping for part in deciding_parts(case, scope, datum)]
    used = {name: case.parameters.get(name) for _, _, part in deciding for name in scope.depends_on(part)}
    claims: list[object] = []
    for own in map(case.of_field, case.field_names):
        claims += [
            (name, has_condition(wall), wall.periodic, wall.open, wall.symmetry, wall.view_factors, not wall.emissivity)
            for name, wall in own.boundaries.items()
        ]
        claims += [source.point for source in own.sources.values()]
        claims += [not region.emissivity for region in own.regions.values()]
        if case.fields:
            claims += [one.conductivity is None for one in (own.equation, *own.regions.values())] + list(own.regions)
    claims += [(name, one.between, one.where, one.towards) for name, one in case.interfaces.items()]
    used |= dict.fromkeys(arrays_in(scope, case.expressions))
    meshing = case.mesh, case.has_tolerance, suits_planes(case)
    return meshing, case.field_names, list(case.regions), claims, [(*row, row[2].steps) for row in deciding], used
