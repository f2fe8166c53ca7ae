"""The model as it was read: its regions, and the boundaries that have a wall."""

from itertools import cycle, islice

import numpy as np
from matplotlib import colormaps
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colors import to_hex, to_rgba_array
from matplotlib.patches import Patch

from pfem.errors import InputError
from pfem.io.output.summary import cell_regions
from pfem.model.model import Model
from pfem.plot.conditions import drawn_walls
from pfem.plot.given import of_field, solved
from pfem.plot.overlays import draw_walls, wall_entries
from pfem.plot.style import WALL_COLOURS, SolutionLike, given_or_new, legend_beside, literal
from pfem.plot.view import View
from pfem.plot.viewpoints import Angles, Plane, view_of

NO_REGION = "#eceef1"
REGION_COLOURS = [to_hex(colormaps["Set3"](index)) for index in (1, 2, 0, 8, 7, 10, 5, 4, 6, 3, 9, 11)]


def model(
    solution: SolutionLike,
    ax: Axes | None = None,
    *,
    field: str | None = None,
    plane: Plane | None = None,
    angles: Angles | None = None,
) -> Axes:
    """Draw the regions and the boundary conditions of a 2D or 3D model.

    Args:
        solution: What `pfem.solve` returns.
        ax: The axes to draw on, which are returned. By default, those of a new pyplot figure.
        field: The name of a further field to draw in place of the main one.
        plane: In 3D, a slice to show in place of the surface: `("z", 0.5)`, an axis alone, or `"auto"`.
        angles: In 3D, the azimuth and the elevation that the surface is seen from, in degrees.

    Example:
        >>> import pfem
        >>> solution = pfem.solve("cases/plate.toml")
        >>> pfem.plot.model(solution).get_title("left")
        'Model'
    """
    result = of_field(solved(solution), field).result
    if result.model.mesh.dim == 1:
        raise InputError("Regions and boundaries are drawn for 2D and 3D meshes. For this one, see `pfem check`.")
    view, ax = view_of(result.model, result.field, plane, angles), given_or_new(ax)
    draw_groups(ax, view)
    legend_beside(ax, handles=legend_entries(result.model))
    return ax


def draw_groups(ax: Axes, view: View) -> None:
    model, sides = view.model, view.triangles.sides
    fills = [NO_REGION, *islice(cycle(REGION_COLOURS), len(model.mesh.regions))]
    shown = cell_regions(model)[view.triangles.owners]
    walls = list(drawn_walls(model).values())
    is_bare = ~np.isin(() if sides is None else sides, np.concatenate([[], *walls]))
    # On a surface the walls are filled in, unless they would hide one of several regions.
    are_filled = sides is not None and (np.ptp(shown) == 0 or np.isin(shown, shown[is_bare]).all())
    for wall, colour in zip(walls, cycle(WALL_COLOURS)) if are_filled else ():
        shown[np.isin(np.asarray(sides), wall)] = len(fills)
        fills.append(colour)
    view.show(ax, (255 * to_rgba_array([*fills, ("white", 0)])).astype(np.uint8)[view.labels(shown)])
    if not are_filled:
        draw_walls(ax, view)
    view.finish(ax, "Model")


def legend_entries(model: Model) -> list[Artist]:
    """List the groups for a legend. Where colours repeat, only their first round is listed."""
    counts = np.bincount(cell_regions(model), minlength=len(model.mesh.regions) + 1)[1:]
    entries: list[Artist] = [
        Patch(facecolor=colour, edgecolor="grey", linewidth=0.5, label=literal(name, 28))
        for name, count, colour in zip(model.mesh.regions, counts, REGION_COLOURS, strict=False)
        if count
    ]
    return [*entries, *wall_entries(model)]
