"""A 2D mesh, a slice or a surface as pixels, each of which knows its place in a cell.

The field is evaluated at the pixels. So quadratic and curved cells look as they are, the error between nodes shows,
and the cost hardly grows with the mesh.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.image import AxesImage
from matplotlib.transforms import Bbox, TransformedBbox
from numpy import ndarray
from scipy.ndimage import binary_closing, maximum_filter

from pfem.io.output.summary import cell_regions
from pfem.mesh.locate import LocatedPoints
from pfem.model.model import Model
from pfem.plot.camera import draw_axes
from pfem.plot.labels import OverlapGuard
from pfem.plot.pixels import add_image
from pfem.plot.raster import barycentric, nearest_triangles, normals
from pfem.plot.style import INK, axis_names, set_title
from pfem.plot.ticks import full_ticks
from pfem.plot.triangles import Triangles, side_lines

WIDE = 2.6  # From this aspect ratio, a picture takes the whole width of a page.
_THINNEST = 50  # A shape that is longer than this for its width is stretched, since it would be a hairline.
_LIGHT = np.array([-0.35, 0.65, 0.67])  # The light comes from the upper left, in the picture's axes.
_CREASE_COSINE = 0.8  # This is 37°, which is more than between the facets of a round surface.
_ON_THE_PLANE = 1e-3  # A point within this share of the model's size lies on a slice.
_SPILL = 0.005  # Lines pass the edge of a close-up by this share, so that a wall there keeps its width.
_DEPTH_JUMP = 3  # A smooth surface recedes by fewer pixels than this between neighbours.


@dataclass(frozen=True, eq=False)
class PixelSites:
    sites: LocatedPoints
    shown: ndarray  # the site of each pixel, or -1

    def image(self, values: ndarray) -> ndarray:
        """Make an image of the values at the sites, with nan outside the body."""
        return np.append(values, np.nan)[self.shown]


@dataclass(frozen=True, eq=False)
class View:
    model: Model
    triangles: Triangles
    camera: ndarray  # rows: the directions of right, up, and the eye
    caption: str = ""
    window: tuple[float, float, float, float] | None = None  # left, right, bottom and top of a close-up
    pixels: int = 1000  # along the longer side, and more if it is wide
    is_coarse: bool = False  # whether values are so dear that fewer are found

    @property
    def is_flat(self) -> bool:
        return self.triangles.sides is None

    @property
    def grain(self) -> int:
        """Return the side of a block of pixels that share one value. It is larger where values cost more."""
        return 2 * (2 if self.is_coarse else 1) * (2 if self.model.case.measurements else 1)

    @cached_property
    def extent(self) -> tuple[float, float, float, float]:
        if self.window is not None:
            return self.window
        x, y = self.camera[:2] @ self.triangles.points.reshape(-1, self.model.mesh.dim).T
        return x.min(), x.max(), y.min(), y.max()

    @cached_property
    def stretch(self) -> ndarray:
        """Return the factor by which each axis is stretched: 1, or a round number."""
        size = np.diff(self.extent)[::2]
        needed = size.max() / size
        return np.where((needed > _THINNEST) & self.is_flat, 10 ** np.round(np.log10(needed / 10)), 1)

    @property
    def aspect(self) -> float:
        """Return the width over the height, as drawn."""
        return float(np.divide(*np.diff(self.extent)[::2] * self.stretch))

    @cached_property
    def _raster(self) -> tuple[ndarray, ndarray, ndarray]:
        """Find the triangles' corners in pixels, and images of the triangle seen and of its nearness."""
        longer = self.pixels * (2.2 if self.aspect >= WIDE else 1)
        blocks = np.ceil(longer * np.minimum([self.aspect, 1 / self.aspect], 1) / self.grain)
        columns, rows = self.grain * blocks.astype(int)
        left, right, bottom, top = self.extent
        corners = (self.triangles.points.reshape(-1, self.model.mesh.dim) @ self.camera.T).reshape(-1, 3, 3)
        corners -= [left, bottom, 0]
        corners *= [columns / (right - left), rows / (top - bottom), 0 if self.is_flat else columns / (right - left)]
        corners -= 0.5
        seen, nearness = nearest_triangles(corners, (rows, columns))
        if self.is_flat and self.model.mesh.dim == 3 and not self.model.mesh.affine.all():
            # Two cells may flatten the warped face between them differently, which leaves a hairline crack.
            seen = np.where((seen < 0) & binary_closing(seen >= 0, np.ones((3, 3))), maximum_filter(seen, 3), seen)
        if self.window is None and seen.max() < 0:
            # A body thinner than a pixel everywhere still gets one, so that there are values to scale the colours by.
            largest = np.abs(normals(corners)[:, 2]).argmax()
            column, row = corners[largest, :, :2].mean(axis=0).clip(0, [columns - 1, rows - 1]).round().astype(int)
            seen[row, column], nearness[row, column] = largest, 0
        return corners, seen, nearness

    @property
    def seen(self) -> ndarray:
        """Return the triangle at each pixel, or -1."""
        return self._raster[1]

    def samples(self, grain: int) -> PixelSites:
        """Choose a site for each block of `grain` pixels each way. Lines need all the pixels, but values do not."""
        seen, (rows, columns) = self.seen, (_middles(count, grain) for count in self.seen.shape)
        shared = rows[:, None] * np.int32(seen.shape[1]) + columns
        is_inside, pixels = seen >= 0, np.arange(seen.size, dtype=np.int32).reshape(seen.shape)
        shown = np.where(is_inside.ravel()[shared], shared, pixels)
        places = np.flatnonzero((shown == pixels) & is_inside)
        triangles, (rows, columns) = seen.ravel()[places], np.divmod(places, seen.shape[1])
        weights = barycentric(self._raster[0][triangles, :, :2], np.column_stack([columns, rows]))
        local = np.einsum("nc,ncd->nd", weights, self.triangles.local[triangles])
        numbers = np.empty(seen.size, dtype=np.int32)
        numbers[places] = np.arange(len(places))
        return PixelSites(
            LocatedPoints(self.triangles.owners[triangles], local), np.where(is_inside, numbers[shown], -1)
        )

    @cached_property
    def _samples(self) -> PixelSites:
        return self.samples(self.grain)

    @property
    def sites(self) -> LocatedPoints:
        return self._samples.sites

    def image(self, values: ndarray) -> ndarray:
        return self._samples.image(values)

    def labels(self, of_triangles: ndarray) -> ndarray:
        """Make an image of whole numbers for the triangles, with -1 outside the body."""
        return np.append(of_triangles, -1)[self.seen]

    def is_blank(self, corners: ndarray) -> bool:
        """Say whether none of the body lies in the box between a lower left and an upper right corner."""
        low, high = np.reshape(self.extent, (2, 2)).T
        (left, bottom), (right, top) = (((corners - low) / (high - low)).clip(0, 1) * self.seen.shape[::-1]).astype(int)
        return not (self.seen[bottom:top, left:right] >= 0).any()

    def place_of(self, point: ndarray) -> ndarray | None:
        """Return where a point of the mesh lies in the picture, unless it is outside it, off the slice or hidden."""
        *place, depth = self.camera @ point
        low, high = np.reshape(self.extent, (2, 2)).T
        shares = (place - low) / (high - low)
        if (np.abs(shares - 0.5) > 0.5 + _ON_THE_PLANE).any():
            return None
        if self.is_flat:
            gap = abs(depth - self.camera[2] @ self.triangles.points[0, 0])
            return np.array(place) if gap <= _ON_THE_PLANE * self.model.mesh.extent else None
        nearness = self._raster[2]
        row, column = (shares[::-1].clip(0, 1) * nearness.shape).astype(int)
        around = nearness[max(row - 2, 0) : row + 3, max(column - 2, 0) : column + 3]
        gaps = np.abs(around - depth * nearness.shape[1] / (high - low)[0])
        return np.array(place) if gaps.min() <= 2 * _DEPTH_JUMP else None

    @cached_property
    def near_jumps(self) -> ndarray:
        """Find the pixels across which values may jump: at a surface's sharp edges, a slit or an interface."""
        mesh = self.model.mesh
        if not self.is_flat:
            return maximum_filter(self._outlines > 0.5, self.grain + 1)
        cells, on_surface = self.labels(self.triangles.owners), np.zeros(len(mesh.points), dtype=bool)
        on_surface[mesh.side_vertices(mesh.outer)] = True
        is_outer = np.append(on_surface[mesh.cells].any(axis=1), False)

        def are_apart(a: Any, b: Any) -> ndarray:
            found = (cells[a] != cells[b]) & is_outer[cells[a]] & is_outer[cells[b]]
            here, there = mesh.cells[cells[a][found]], mesh.cells[cells[b][found]]
            found[found.nonzero()] = ~(here[:, :, None] == there[:, None]).any(axis=(1, 2))
            return found

        return maximum_filter(_borders(are_apart, cells.shape), self.grain + 1)

    def show(self, ax: Axes, image: ndarray, **options: Any) -> AxesImage:
        ax.set_aspect(self.stretch[1] / self.stretch[0])
        return add_image(ax, image, self.extent, **options)

    @cached_property
    def _outlines(self) -> ndarray:
        """Find the opacity of the black that shapes the body: region borders, and in 3D shade and sharp edges."""
        regions = self.labels(cell_regions(self.model)[self.triangles.owners])
        ink = 0.75 * _borders(lambda a, b: regions[a] != regions[b], regions.shape)
        for rim in (np.s_[[0, -1]], np.s_[:, [0, -1]]) if self.window is None else ():
            ink[rim] = 0.75 * (regions[rim] >= 0)
        if self.is_flat:
            return ink
        corners, seen, nearness = self._raster
        normal = normals(corners)
        normal *= (np.sign(normal[:, 2]) / np.linalg.norm(normal, axis=1).clip(min=1e-300))[:, None]
        facing, nearness = normal.astype(np.float32)[seen], np.where(seen >= 0, nearness, 0)

        def is_edge(a: Any, b: Any) -> ndarray:
            slant = np.minimum(facing[a][..., 2], facing[b][..., 2])
            is_crease = np.einsum("...i,...i", facing[a], facing[b]) < _CREASE_COSINE
            return is_crease | (np.abs(nearness[a] - nearness[b]) * slant > _DEPTH_JUMP)

        shade = 0.2 * (1 - (normal @ _LIGHT).clip(min=0))[seen]
        return np.maximum(ink, np.where(_borders(is_edge, seen.shape), 0.75, shade) * (seen >= 0))

    @cached_property
    def _mesh_lines(self) -> ndarray:
        """Find the opacity of the cells' edges, which fade where the cells are too small to tell apart."""
        owners = self.triangles.owners if self.triangles.sides is None else self.triangles.sides
        cells = self.labels(owners) + 1
        lines = _borders(lambda a, b: cells[a] != cells[b], cells.shape)
        with np.errstate(invalid="ignore"):
            inked = np.bincount(cells.ravel(), lines.ravel()) / np.bincount(cells.ravel())
        return lines * np.interp(inked, [0.12, 0.4], [0.45, 0])[cells]

    def trace(self, ax: Axes, sides: ndarray, **style: Any) -> None:
        """Draw sides of a 2D mesh."""
        self.stroke(ax, side_lines(self.model.mesh, sides), **style)

    def stroke(self, ax: Axes, line: ndarray, **style: Any) -> None:
        """Draw a line (n, 2) over a flat view."""
        style |= {"snap": False, "solid_capstyle": "round", "in_layout": False, "scalex": False, "scaley": False}
        (drawn,) = ax.plot(*line.T, clip_on=self.window is not None, **style)
        drawn.set_clip_box(TransformedBbox(Bbox.unit().padded(_SPILL), ax.transAxes))

    def finish(self, ax: Axes, title: str, mesh: bool = False) -> None:
        """Draw the lines and the axes over an image."""
        ink = np.zeros((*self.seen.shape, 4), dtype=np.uint8)
        ink[..., 3] = 255 * (np.maximum(self._outlines, self._mesh_lines) if mesh else self._outlines)
        self.show(ax, ink, zorder=1.5)
        set_title(ax, f"{title} {self.caption}".strip())
        ax.add_artist(OverlapGuard()).set_in_layout(False)
        scale = self.model.case.output.length_scale
        if not self.is_flat:
            points = self.triangles.points.reshape(-1, 3).T
            bounds = np.array([[row.min(), row.max()] for row in points])
            draw_axes(ax, bounds, self.camera, axis_names(self.model), scale)
            return
        if self.model.mesh.dim == 2:
            self.trace(ax, self.model.mesh.outer, color=INK, linewidth=0.7)
        names = [axis_names(self.model)[row.argmax()] for row in self.camera[:2]]
        x, y = (name + f"\n(stretched × {by:g})" * bool(by > 1) for name, by in zip(names, self.stretch, strict=True))
        ax.set(xlabel=x, ylabel=y, xlim=self.extent[:2], ylim=self.extent[2:])
        for axis in (ax.xaxis, ax.yaxis):
            full_ticks(axis, scale)
        ax.spines[["top", "right"]].set_visible(False)
        ax.spines[["left", "bottom"]].set_position(("outward", 5))


def _middles(count: int, grain: int) -> ndarray:
    """Return for each of `count` pixels in a row the middle one of its block."""
    return (np.arange(count, dtype=np.int32) // grain * grain + grain // 2).clip(max=count - 1)


def _borders(differ: Callable[[Any, Any], ndarray], shape: tuple[int, ...]) -> ndarray:
    """Find the pixels that differ from the next one up or to the right."""
    found = np.zeros(shape, dtype=bool)
    for here, there in ((np.s_[:-1], np.s_[1:]), (np.s_[:, :-1], np.s_[:, 1:])):
        found[here] |= differ(here, there)
    return found
