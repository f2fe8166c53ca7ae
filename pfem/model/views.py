"""Whether each view and line can be drawn. That is checked before the solve, and not after it."""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np
from numpy import ndarray

from pfem.base.expressions import Expression
from pfem.base.expressions.syntax import FLUX_NAMES, SOLUTION, expressions_in
from pfem.base.expressions.variables import FieldVariable, variables_in
from pfem.case import Case
from pfem.case.entry import join_key
from pfem.case.output_schema import ViewSpec
from pfem.errors import InputError
from pfem.mesh.geometry import cell_centres
from pfem.mesh.mesh import Mesh
from pfem.model.groups import find
from pfem.model.model import Model


def variables_behind(case: Case, expression: Expression, own: str) -> Iterator[FieldVariable]:
    """Yield the variables that an expression of the field `own` rests on, also through the law of a flux."""
    for field, kind in variables_in(expression.names, case.parameters).values():
        yield FieldVariable(field := field or own, kind)
        for datum in _flux_data(case.of_field(field)) if kind in FLUX_NAMES else ():
            yield from variables_behind(case, datum, field)


def _flux_data(case: Case) -> list[Expression]:
    laws = [(one.conductivity, one.angle, one.imposed_flux) for one in (case.equation, *case.regions.values())]
    places = [one.where for one in case.regions.values() if one.conductivity or one.imposed_flux]
    return list(expressions_in([laws, places]))


def visible_cells(mesh: Mesh, hidden: tuple[str, ...], key: str = "hide") -> ndarray:
    """Return for each cell whether it lies outside all the hidden regions."""
    is_visible = np.ones(mesh.n_cells, dtype=bool)
    for word in hidden:
        is_visible[mesh.regions[find(mesh, word, "region", key)]] = False
    return is_visible


def check_views(model: Model) -> None:
    for line in model.case.lines.values():
        if line.of and not _is_fitted_field(model.case, line.of):
            own, cells = line.field or SOLUTION, np.empty(0, dtype=int)
            with suppress(InputError):  # A line with the wrong number of coordinates gets its own message.
                cells = model.fields[own].space.locator.find(np.linspace(line.start, line.end, line.points)).cells
            _check_shown(model, line.of, own, cells[cells >= 0])
    for name, view in model.case.views.items():
        key, own = join_key("views", name), view.field or SOLUTION
        mesh = model.fields[own].mesh
        if view.of and view.show == "flux":
            raise InputError(f'{key}: has both `of` and show = "flux". Keep one of them.')
        _check_viewpoint(key, view, mesh)
        _check_window(key, view, mesh)
        if view.of and not _is_fitted_field(model.case, view.of):
            _check_shown(model, view.of, own, np.arange(mesh.n_cells))


def _is_fitted_field(case: Case, of: Expression) -> bool:
    law = case.uncertain.get(of.text.strip())
    return bool(law and law.is_field and case.needs_inversion)


def _check_shown(model: Model, of: Expression, own: str, cells: ndarray) -> None:
    """Refuse an `of` that has no value in these cells of its field, or whose bar a result cannot give."""
    case, mesh = model.case, model.mesh
    for field in sorted({one.field for one in variables_in(of.names, case.parameters).values()} - {""}):
        shown = mesh.cells_of(mesh.fields.index(own))[cells]
        if len(outside := shown[mesh.twin_cells[mesh.fields.index(field)][shown] < 0]):
            raise InputError(
                f"{of.key}: {of.quoted} uses the field {field}, which does not live at "
                f'{mesh.place(cell_centres(mesh)[outside[0]])}. To show it only where it does, set field = "{field}".'
            )
    # A result does not keep the covariance of the field with an input.
    variables = list(variables_behind(case, of, own))
    data = [datum for field, kind in variables if kind in FLUX_NAMES for datum in _flux_data(case.of_field(field))]
    inputs = {name: one for one in (*data, of) for name in model.scope.depends_on(one) if name in case.uncertain}
    if inputs and (variables or case.measurements or case.readings):
        name, user = min(inputs.items())
        through = (
            "" if user is of else f" through the {'imposed flux' if 'imposed_flux' in user.key else 'conductivity'}"
        )
        raise InputError(
            f"{of.key}: {of.quoted} uses the uncertain input '{name}'{through}, and its bar would need to know "
            "how the solution goes with that input at every point. Ask for it at some points in [quantities]"
            + ', or draw the mean flux with show = "flux".' * bool(through)
            + "." * (not through)
        )


def _check_viewpoint(key: str, view: ViewSpec, mesh: Mesh) -> None:
    if mesh.dim < 3 and (view.eye or view.hide):
        raise InputError(f"{key}.{'from' if view.eye else 'hide'}: is for a 3D mesh, not a {mesh.dim}D one. Remove it.")
    if view.eye and view.plane:
        raise InputError(f"{key}: has both `from` and `plane`, but a slice is seen square on. Keep one of them.")
    if not visible_cells(mesh, view.hide, f"{key}.hide").any():
        raise InputError(f"{key}.hide: hides the whole mesh. Leave a region in view.")


def _check_window(key: str, view: ViewSpec, mesh: Mesh) -> None:
    bounds = mesh.bounds
    if view.plane is not None and mesh.dim < 3:
        raise InputError(f"{key}.plane: cuts a 3D mesh, and this one is {mesh.dim}D. Use `window` for a close-up.")
    if isinstance(view.plane, tuple):
        axis, at = "xyz".index(view.plane[0]), view.plane[1]
        (low, high), slack = bounds[axis], 1e-10 * np.ptp(bounds[axis])
        if not low - slack <= at <= high + slack:
            raise InputError(f"{key}.plane: misses the mesh, which spans [{low:g}, {high:g}]. Check its units.")
        bounds = np.delete(bounds, axis, axis=0)
    if view.window is None:
        return
    if len(bounds) == 3:
        raise InputError(f'{key}.window: in 3D it is a part of a slice. Add one, such as plane = "z = 0.5".')
    if len(view.window) != len(bounds):
        raise InputError(f"{key}.window: needs [low, high] for each of the picture's {len(bounds)} axes.")
    if any(high <= start or end <= low for (low, high), (start, end) in zip(view.window, bounds, strict=True)):
        spans = " x ".join(f"[{low:g}, {high:g}]" for low, high in bounds)
        raise InputError(f"{key}.window: lies outside the mesh, which spans {spans}. Check its units.")
