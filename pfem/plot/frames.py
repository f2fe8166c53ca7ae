"""The steps of a comparison, for a page to play: a fixed picture of the axes, and small frames that go under it."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LogNorm, Normalize
from matplotlib.lines import Line2D
from matplotlib.patches import Patch, Rectangle
from numpy import ndarray
from PIL import Image
from scipy.ndimage import distance_transform_edt

from pfem.field import Z95, Field, WeightPart
from pfem.plot.curves import SAMPLES, along_mesh, with_gaps
from pfem.plot.layout import Band, stack
from pfem.plot.maps import colour_bar, mean_scale
from pfem.plot.sheets import pictures
from pfem.plot.style import (
    BLUE,
    INK,
    MEAN_COLOURS,
    ORANGE,
    PAGE_WIDTH,
    STD_COLOURS,
    axis_names,
    chart,
    field_label,
    legend_beside,
    png,
    set_title,
    with_unit,
)
from pfem.plot.ticks import full_ticks
from pfem.plot.view import WIDE
from pfem.plot.viewpoints import view_of
from pfem.pls import ERROR_MODELS
from pfem.studies.compare import Comparison, Step

CURVE_UNITS = 10_000  # A 1D frame has this many steps across its axes, each way.
_DECADES = 4  # The colour scale, which all steps share, spans this many.
_TITLES = {"mean": "Mean", "error": "True error", "lookahead": "Claimed std", "conditioned": "Claimed std"}
_SHADES = 96  # This many look smooth, and keep the frames small.


@dataclass(frozen=True)
class Backdrop:
    """A picture with a hole for a frame, given as left, top, width and height in percent."""

    picture: bytes
    hole: list[float]

    @classmethod
    def of(cls, ax: Axes) -> "Backdrop":
        """Make a backdrop of what has been drawn so far."""
        box = ax.bbox.transformed(ax.figure.transFigure.inverted())
        picture = png(Image.fromarray(np.asarray(_canvas(ax).buffer_rgba())))
        return cls(picture, [round(100 * x, 3) for x in (box.x0, 1 - box.y1, box.width, box.height)])


def _canvas(ax: Axes) -> FigureCanvasAgg:
    assert isinstance(ax.figure.canvas, FigureCanvasAgg)
    return ax.figure.canvas


def _drawn_without_paper(band: Band, width: float = PAGE_WIDTH) -> Axes:
    (ax,) = stack([band], width=width).axes
    ax.figure.set_frameon(False)
    ax.patch.set_visible(False)
    return ax


class CurveFrames:
    """1D. A frame holds, for each error model, whole-number heights of the mean, the band and the samples."""

    columns = 1

    def __init__(self, comparison: Comparison, first: Step) -> None:
        self._model = comparison.model
        self._x, self._inside, self._sites = along_mesh(comparison.space, 300)
        self._truth = comparison.space.evaluation(self._sites) @ comparison.truth
        self._limits = {}
        for name, field in first.fields.items():
            mean, reach = field.mean_at(self._sites), Z95 * np.sqrt(field.variance_at(self._sites))
            # A band in other units than u is cut off, so that the solution stays legible.
            reach = reach.clip(max=3 * np.abs(self._truth).max())
            low, high = np.percentile([mean - reach, mean + reach, self._truth], [0, 100])
            self._limits[name] = low - 0.12 * (high - low), high + 0.12 * (high - low)

    def frame(self, step: Step) -> dict[str, Any]:
        found = {}
        for name, field in step.fields.items():
            mean, reach = field.mean_at(self._sites), Z95 * np.sqrt(field.variance_at(self._sites))
            # The same draws at every step, so that the samples move and do not flicker.
            samples = field.sample_at(self._sites, SAMPLES, np.random.default_rng(self._model.case.solver.seed))
            low, high = self._limits[name]
            heights = CURVE_UNITS * ((high - np.array([mean, mean - reach, mean + reach, *samples])) / (high - low))
            found[name] = heights.clip(-9 * CURVE_UNITS, 9 * CURVE_UNITS).round().astype(int).tolist()
        return found

    def stretches(self) -> list[list[float]]:
        """Return the places of a frame's points, in one list for each unbroken piece of the mesh."""
        places = (CURVE_UNITS * (self._x - self._x[0]) / np.ptp(self._x)).round(1)
        pieces = np.cumsum(~self._inside)[self._inside]
        return [places[self._inside][pieces == piece].tolist() for piece in np.unique(pieces)]

    def backdrops(self) -> dict[str, Backdrop]:
        return {name: self._backdrop(name) for name in ERROR_MODELS}

    def _backdrop(self, error_model: str) -> Backdrop:
        def draw(ax: Axes) -> None:
            chart(ax, "", axis_names(self._model)[0], field_label(self._model)).grid(False)
            truth = ax.plot(
                self._x, with_gaps(self._truth, self._inside), "--", color=INK, linewidth=1, label="converged"
            )
            ax.set(xlim=self._x[[0, -1]], ylim=self._limits[error_model])
            full_ticks(ax.xaxis, self._model.case.output.length_scale)
            mean, samples = Line2D([], [], color=BLUE, label="mean"), Line2D([], [], color=ORANGE, label="samples")
            legend_beside(ax, handles=[*truth, mean, Patch(facecolor=BLUE, alpha=0.2, label="95% band"), samples])

        ax = _drawn_without_paper(Band([draw], 4.2))
        _canvas(ax).draw()
        return Backdrop.of(ax)


class MapFrames:
    """2D, or a slice. A frame holds PNG images of the mean, the true error and each error model's std."""

    def __init__(self, comparison: Comparison, first: Step) -> None:
        space, truth = comparison.space, comparison.truth
        self._expand = comparison.system.dofs.expand
        field = Field(space, truth, {"solver": WeightPart(space, self._expand(first.error)[:, None])})
        self._view = view_of(comparison.model, field, "auto" if space.mesh.dim == 3 else None)
        coarse = replace(self._view, pixels=300)
        index = coarse.image(np.arange(len(coarse.sites)))[::2, ::2]
        # Outside the body each pixel repeats the nearest one inside, so that the backdrop alone draws the edge.
        nearest = distance_transform_edt(np.isnan(index), return_distances=False, return_indices=True)
        self._index, self._at_sites = index[tuple(nearest)][::-1].astype(int), space.evaluation(coarse.sites)
        top = max(first.stds["lookahead"].max(), np.abs(first.error).max())
        fading = LogNorm(top / 10**_DECADES, top)
        self._colours = {
            "mean": ScalarMappable(mean_scale([truth]), MEAN_COLOURS),
            "error": ScalarMappable(fading, STD_COLOURS),
            "lookahead": ScalarMappable(fading, STD_COLOURS),
            "conditioned": ScalarMappable(Normalize(0, first.stds["conditioned"].max()), STD_COLOURS),
        }
        self._palettes = {
            name: colours.cmap(np.linspace(0, 1, _SHADES), bytes=True)[:, :3].tobytes()
            for name, colours in self._colours.items()
        }

    def frame(self, step: Step) -> dict[str, Any]:
        errors = {name: self._expand(nodal) for name, nodal in {"error": step.error, **step.stds}.items()}
        values = {name: np.abs(self._at_sites @ nodal) for name, nodal in errors.items()}
        values["mean"] = self._at_sites @ step.fields["lookahead"].values
        return {name: self._png(name, magnitudes) for name, magnitudes in values.items()}

    def _png(self, name: str, values: ndarray) -> bytes:
        colours = self._colours[name]
        scale = np.log if isinstance(colours.norm, LogNorm) else np.asarray
        low, high = scale(colours.get_clim())
        shades = (scale(values.clip(*colours.get_clim())) - low) * ((_SHADES - 1) / (high - low or 1))
        image = Image.fromarray(shades.round().astype(np.uint8).take(self._index))
        image.putpalette(self._palettes[name])
        return png(image)

    @property
    def columns(self) -> int:
        """Count the page's panels that stand side by side, of its two."""
        return 1 if self._view.aspect >= WIDE else 2

    def backdrops(self) -> dict[str, Backdrop]:
        """Draw the axes once, and each title and colour bar over a copy of them."""
        view, bars = self._view, {}
        paper = np.where(view.seen[..., None] < 0, np.uint8(255), np.array([255, 255, 255, 0], dtype=np.uint8))

        def draw(ax: Axes) -> None:
            view.show(ax, paper)
            # A browser rounds the place of a frame, whose rim would then peep out.
            ax.add_patch(Rectangle((0, 0), 1, 1, transform=ax.transAxes, fill=False, color="white", clip_on=False))
            bars.update({name: colour_bar(ax, view, self._colours[name]) for name in ("mean", "error", "conditioned")})
            view.finish(ax, "Mean")

        height = pictures(view, [draw, draw]).height * self.columns / 2
        ax = _drawn_without_paper(Band([draw], height), PAGE_WIDTH / self.columns)
        canvas, found = _canvas(ax), {}
        title = set_title(ax, "")
        for bar in bars.values():
            bar.set_visible(False)
        canvas.draw()
        bare = canvas.copy_from_bbox(ax.figure.bbox)
        for name, words in _TITLES.items():
            canvas.restore_region(bare)
            words = with_unit(words, view.model.case.output.unit * (name != "conditioned"))
            title.set_text(f"{words} {view.caption}".strip())
            bar = bars.get(name, bars["error"])
            bar.set_visible(True)
            for artist in (title, bar):
                ax.draw_artist(artist)
            found[name] = Backdrop.of(ax)
        return found
