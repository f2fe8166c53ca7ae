"""The steps of a comparison, for a page to play: a fixed picture of the axes, and small frames that go under it."""

import io
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LogNorm, Normalize
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch, Rectangle
from numpy import ndarray
from PIL import Image
from scipy.ndimage import distance_transform_edt

from pfem.analysis.compare import Comparison, Step
from pfem.field import Z95, Field, WeightPart
from pfem.plot.curves import SAMPLES, along_mesh, with_gaps
from pfem.plot.maps import colour_bar, mean_scale
from pfem.plot.sheets import Band, pictures, stack
from pfem.plot.style import BLUE, INK, MEAN_COLOURS, ORANGE, STD_COLOURS, axis_names, chart, encode, legend_beside
from pfem.plot.viewpoints import view_of
from pfem.pls import ERROR_MODELS

CURVE_UNITS = 10_000  # across the axes of a 1D frame, each way
_DECADES = 4  # of the colour scale, which all steps share
_SHADES = 96  # enough to look smooth, and few enough to keep the frames small


@dataclass(frozen=True)
class Backdrop:
    """A picture with a hole for each panel, given as left, top, width and height in percent."""

    picture: bytes
    holes: list[list[float]]

    @classmethod
    def of(cls, figure: Figure) -> "Backdrop":
        picture = encode(figure, transparent=True)
        boxes = [ax.bbox.transformed(figure.transFigure.inverted()) for ax in figure.axes]
        return cls(picture, [[round(100 * x, 3) for x in (b.x0, 1 - b.y1, b.width, b.height)] for b in boxes])


class CurveFrames:
    """1D. A frame holds, for each error model, whole-number heights of the mean, the band and the samples."""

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
        """The places of a frame's points, in one list for each unbroken piece of the mesh."""
        places = (CURVE_UNITS * (self._x - self._x[0]) / np.ptp(self._x)).round(1)
        pieces = np.cumsum(~self._inside)[self._inside]
        return [places[self._inside][pieces == piece].tolist() for piece in np.unique(pieces)]

    def backdrops(self) -> dict[str, Backdrop]:
        return {name: self._backdrop(name) for name in ERROR_MODELS}

    def _backdrop(self, error_model: str) -> Backdrop:
        def draw(ax: Axes) -> None:
            chart(ax, "", axis_names(self._model)[0], "u").grid(False)
            truth = ax.plot(
                self._x, with_gaps(self._truth, self._inside), "--", color=INK, linewidth=1, label="converged"
            )
            ax.set(xlim=self._x[[0, -1]], ylim=self._limits[error_model])
            mean, samples = Line2D([], [], color=BLUE, label="mean"), Line2D([], [], color=ORANGE, label="samples")
            legend_beside(ax, handles=[*truth, mean, Patch(facecolor=BLUE, alpha=0.2, label="95% band"), samples])

        return Backdrop.of(stack([Band([draw], 4.2)]))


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
        self._index, self._at_sites = index[tuple(nearest)].astype(int)[::-1], space.evaluation(coarse.sites)
        top = max(first.stds["lookahead"].max(), np.abs(first.error).max())
        fading = LogNorm(top / 10**_DECADES, top)
        self._colours = {
            "mean": ScalarMappable(mean_scale([truth]), MEAN_COLOURS),
            "error": ScalarMappable(fading, STD_COLOURS),
            "lookahead": ScalarMappable(fading, STD_COLOURS),
            "conditioned": ScalarMappable(Normalize(0, first.stds["conditioned"].max()), STD_COLOURS),
        }

    def frame(self, step: Step) -> dict[str, Any]:
        errors = {name: self._expand(nodal) for name, nodal in {"error": step.error, **step.stds}.items()}
        values = {name: np.abs(self._at_sites @ nodal) for name, nodal in errors.items()}
        values["mean"] = self._at_sites @ step.fields["lookahead"].values
        return {name: self._png(magnitudes, self._colours[name]) for name, magnitudes in values.items()}

    def _png(self, values: ndarray, colours: ScalarMappable) -> bytes:
        shares = np.asarray(colours.norm(values.clip(*colours.get_clim())))
        image = Image.fromarray((shares * (_SHADES - 1)).round().astype(np.uint8)[self._index])
        image.putpalette(colours.cmap(np.linspace(0, 1, _SHADES), bytes=True)[:, :3].tobytes())
        file = io.BytesIO()
        image.save(file, "png")
        return file.getvalue()

    def backdrops(self) -> dict[str, Backdrop]:
        return {f"{left} {name}": self._backdrop(left, name) for left in ("mean", "error") for name in ERROR_MODELS}

    def _backdrop(self, left: str, error_model: str) -> Backdrop:
        view = self._view
        paper = np.where(view.seen[..., None] < 0, 255, [255, 255, 255, 0]).astype(np.uint8)

        def draw(name: str, title: str, ax: Axes) -> None:
            view.show(ax, paper)
            # A browser rounds the place of a frame, whose rim would then peep out.
            ax.add_patch(Rectangle((0, 0), 1, 1, transform=ax.transAxes, fill=False, color="white", clip_on=False))
            colour_bar(ax, view, self._colours[name])
            view.finish(ax, title)

        panels = {left: "Mean" if left == "mean" else "True error", error_model: "Claimed std"}
        return Backdrop.of(stack([pictures(view, [partial(draw, name, title) for name, title in panels.items()])]))
