"""What can be found wrong with a model before anything is solved."""

import numpy as np

from pfem.errors import InputError
from pfem.fem.boundary import Surface
from pfem.fem.groups import find_either, off_axis
from pfem.fem.quantities import flow_sides, point_site
from pfem.fem.space import Space
from pfem.mesh.geometry import CellPoints, chunks
from pfem.mesh.quadrature import cell_rule
from pfem.mesh.validate.gaps import check_gaps
from pfem.model.model import Model


def check_model(model: Model, space: Space) -> None:
    surface = Surface(model, space)
    _check_quantities(model, space)
    anchored = surface.is_fixed | (surface.matrix.diagonal() > 0)
    mesh = model.mesh
    for coefficient in (model.conductivity, model.reaction, model.source):
        if coefficient.is_zero and coefficient is not model.conductivity:
            continue
        order = model.load_order if coefficient is model.source else model.matrix_order
        everywhere = coefficient.varies or coefficient is model.reaction
        examples = np.array([np.argmax(coefficient.owner == index) for index in coefficient.used])
        for cells in chunks(mesh, 8, None if everywhere else examples):
            local, _ = cell_rule(mesh.kind, order(space.degree, mesh.affine[cells[0]]))
            values = coefficient.at(CellPoints(mesh, cells, local))
            if coefficient is model.reaction:
                anchored[mesh.cells[cells[values.any(axis=0)], 0]] = True
    if model.case.mesh.file and space.pieces[0] > 1:
        try:
            check_gaps(mesh, space.pieces[1], model.insulated, model.case.mesh.refine)
        except InputError as error:
            raise InputError(f"mesh.file: {error}") from None
    _check_anchors(model, space, anchored[: len(mesh.points)])


def _check_anchors(model: Model, space: Space, anchored: np.ndarray) -> None:
    mesh = model.mesh
    count, labels = space.pieces
    loose = np.flatnonzero(~np.isin(labels, labels[anchored]))
    if loose.size:
        names = [
            name for name, cells in mesh.regions.items() if (labels[mesh.cells[cells, 0]] == labels[loose[0]]).any()
        ]
        region = f" (region {', '.join(map(repr, names[:3]))})" if names else ""
        piece = "the model" if count == 1 else f"the separate piece at {mesh.place(mesh.points[loose[0]])}{region}"
        raise InputError(
            f"boundaries: nothing fixes the level of u in {piece}, so it has no single solution. "
            "Give one of its boundaries a `value`, or an `h` with `ambient`, or give it a `reaction`."
        )


def _check_quantities(model: Model, space: Space) -> None:
    for name, spec in model.case.quantities.items():
        key = f"quantities.{name}.{spec.kind}"
        if spec.kind == "point":
            point_site(space, spec, key)
        elif spec.kind == "inflow":
            flow_sides(model, str(spec.group), key)
        elif spec.kind != "formula":
            role, members = find_either(model.mesh, str(spec.group), key)
            on_axis = model.axisymmetric and role == "boundary" and not len(off_axis(model.mesh, members))
            if on_axis and spec.kind == "average":
                raise InputError(f"{key}: '{spec.group}' lies on the axis and has no area. Use a point, min or max.")
    for name, line in model.case.lines.items():
        try:
            sites = space.locator.find(np.linspace(line.start, line.end, line.points))
        except InputError as error:
            raise InputError(f"lines.{name}: {error}") from None
        if (sites.cells < 0).all():
            raise InputError(f"lines.{name}: no point of this line is in the mesh. Check `from`, `to` and their units.")
