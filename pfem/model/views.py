"""Whether each view and line can be drawn. That is checked before the solve, and not after it."""

import numpy as np
from numpy import ndarray

from pfem.base.expressions import Expression
from pfem.base.expressions.syntax import FIELD_NAMES, expressions_in
from pfem.case import Case
from pfem.case.entry import join_key
from pfem.case.output_schema import ViewSpec
from pfem.errors import InputError
from pfem.mesh.mesh import Mesh
from pfem.model.groups import find
from pfem.model.model import Model

FLUX_NAMES = frozenset(("flux", "qx", "qy", "qz"))


def solution_names(case: Case, expression: Expression) -> frozenset[str]:
    """Return the names in an expression that stand for u, its gradient or its flux."""
    return expression.names.intersection(FIELD_NAMES).difference(case.parameters)


def visible_cells(mesh: Mesh, hidden: tuple[str, ...], key: str = "hide") -> ndarray:
    """Return for each cell whether it lies outside all the hidden regions."""
    is_visible = np.ones(mesh.n_cells, dtype=bool)
    for word in hidden:
        is_visible[mesh.regions[find(mesh, word, "region", key)]] = False
    return is_visible


def check_views(model: Model) -> None:
    for line in model.case.lines.values():
        if line.of:
            check_shown(model, line.of)
    for name, view in model.case.views.items():
        key = join_key("views", name)
        if view.of and view.show == "flux":
            raise InputError(f'{key}: has both `of` and show = "flux". Keep one of them.')
        if view.of:
            check_shown(model, view.of)
        _check_viewpoint(key, view, model.mesh)
        _check_window(key, view, model.mesh)


def check_shown(model: Model, of: Expression) -> None:
    """Refuse an `of` whose bar needs the covariance of the field with an input, which a result does not keep."""
    case, used = model.case, [of]
    names = solution_names(case, of)
    if names & FLUX_NAMES:
        for table in (case.equation, *case.regions.values()):
            used += expressions_in([table.conductivity, table.angle])
        used += [region.where for region in case.regions.values() if region.where and region.conductivity]
    inputs = sorted(name for one in used for name in model.scope.depends_on(one) if name in case.uncertain)
    if inputs and (names or case.measurements):
        through = "" if inputs[0] in model.scope.depends_on(of) else " through the conductivity"
        raise InputError(
            f"{of.key}: {of.quoted} uses the uncertain input '{inputs[0]}'{through}, and its bar would need to know "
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
