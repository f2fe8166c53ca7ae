"""Whether each of the `[views]` fits the mesh. That is checked before the solve, and not when it is drawn."""

import numpy as np

from pfem.case import Case
from pfem.case.entry import join_key
from pfem.errors import InputError
from pfem.mesh.mesh import Mesh


def check_views(case: Case, mesh: Mesh) -> None:
    for name, view in case.views.items():
        key, bounds = join_key("views", name), mesh.bounds
        if view.plane is not None and mesh.dim < 3:
            raise InputError(f"{key}.plane: cuts a 3D mesh, and this one is {mesh.dim}D. Use `window` for a close-up.")
        if isinstance(view.plane, tuple):
            axis, at = "xyz".index(view.plane[0]), view.plane[1]
            (low, high), slack = bounds[axis], 1e-10 * np.ptp(bounds[axis])
            if not low - slack <= at <= high + slack:
                raise InputError(f"{key}.plane: misses the mesh, which spans [{low:g}, {high:g}]. Check its units.")
            bounds = np.delete(bounds, axis, axis=0)
        if view.window is None:
            continue
        if len(bounds) == 3:
            raise InputError(f'{key}.window: in 3D it is a part of a slice. Add one, such as plane = "z = 0.5".')
        if len(view.window) != len(bounds):
            raise InputError(f"{key}.window: needs [low, high] for each of the picture's {len(bounds)} axes.")
        if any(high <= start or end <= low for (low, high), (start, end) in zip(view.window, bounds, strict=True)):
            spans = " x ".join(f"[{low:g}, {high:g}]" for low, high in bounds)
            raise InputError(f"{key}.window: lies outside the mesh, which spans {spans}. Check its units.")
