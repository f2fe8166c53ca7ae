"""A case made ready to solve, alone or as one of a series."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from pfem.case import Case
from pfem.case.schema import MeshSpec
from pfem.errors import InputError
from pfem.expressions import Expression, Scope
from pfem.fem.groups import has_condition
from pfem.fem.space import Space
from pfem.mesh.mesh import Mesh
from pfem.model.checks import check_model
from pfem.model.meshing import build_mesh
from pfem.model.model import Model, case_data
from pfem.parallel import limited_threads


@contextmanager
def blaming(case: Case) -> Iterator[None]:
    """Put the name of the case's file before any complaint about it."""
    try:
        yield
    except InputError as error:
        if case.path is None or str(error).startswith(case.path.name):
            raise
        raise InputError(f"{case.path.name}: {error}") from None


def prepare(case: Case, mesh: Mesh | None = None) -> tuple[Model, Space]:
    """The case on its mesh, after every check that needs no solve."""
    with blaming(case), limited_threads():
        model = Model.of(case, mesh)
        space = Space(model.mesh, model.degree)
        check_model(model, space)
        return model, space


class Workspace:
    """Prepares related cases in turn. Those on the same mesh and groups share one space."""

    def __init__(self, as_read: Mesh | None = None) -> None:
        """`as_read` is the mesh in the file that all the cases name, if it has been read already."""
        self._as_read = as_read
        self._mesh: tuple[MeshSpec, Mesh] | None = None
        self._shared: tuple[object, Space, frozenset[Expression]] | None = None

    def prepare(self, case: Case, is_checked: bool = False) -> tuple[Model, Space]:
        """Like `prepare`. With `is_checked`, a case that shares the last space is left unchecked."""
        layout = _layout(case)
        with blaming(case), limited_threads():
            if self._shared is not None and self._shared[0] == layout:
                _, space, curved = self._shared
                model = Model(case, space.mesh, Scope(case.parameters, space.mesh.extent), space.degree, curved)
                if not is_checked:
                    check_model(model, space)
                return model, space
            self._shared = None
            if self._mesh is None or self._mesh[0] != case.mesh:
                self._mesh = None
                self._mesh = case.mesh, build_mesh(case, self._as_read)
        model, space = prepare(case, self._mesh[1])
        self._shared = layout, space, model.curved
        return model, space


def _layout(case: Case) -> object:
    """All that decides the mesh, its groups and the space."""
    scope = Scope(case.parameters, 0)
    jumping = [(datum.key, datum) for datum in case_data(case) if scope.varies(datum) and scope.calls(datum)]
    deciding = [where for where in case.selections if where]
    deciding += [
        replace(datum, steps=part) for _, datum in jumping for _, parts in scope.calls(datum) for part in parts
    ]
    used = {name: case.parameters.get(name) for part in deciding for name in scope.depends_on(part)}
    claims = [(name, has_condition(boundary)) for name, boundary in case.boundaries.items()]
    steps = [part.steps for part in deciding]
    return case.mesh, case.has_tolerance, list(case.regions), claims, case.selections, jumping, steps, used
