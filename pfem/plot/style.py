"""What all pictures share: colours, labels, and how they are saved."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Protocol

import matplotlib.style
import numpy as np
from matplotlib import colormaps, font_manager
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.text import Text
from PIL import Image

from pfem.errors import InputError
from pfem.model.model import Model
from pfem.studies.result import Result

# From blue to red, without the darkest ends, so that dark lines and words are legible all over it.
MEAN_COLOURS = ListedColormap(colormaps["RdYlBu_r"](np.linspace(0.1, 0.88, 256)))
STD_COLOURS = ListedColormap(colormaps["magma_r"](np.linspace(0, 0.86, 256)))
FLUX_COLOURS = ListedColormap(colormaps["YlGnBu"](np.linspace(0, 0.8, 256)))
# Okabe and Ito's colours, which stay distinct for colour-blind readers.
SERIES = BLUE, ORANGE, GREEN, RED, _, SKY = "#0072b2", "#e69f00", "#009e73", "#d55e00", "#cc79a7", "#56b4e9"
WALL_COLOURS = ["#6a3d9a", GREEN, "#e7298a", "#8c564b", BLUE, "#808000", RED, "#444444"]
MARKERS = "osD^vPX"
INK, GREY = "#1c2430", "#687280"
PAGE_WIDTH = 10.0  # A page is this many inches wide.
DPI = 160  # An inch has this many pixels.
_PACKING = 3  # The higher of zlib's nine levels take twice as long, and save little.
_WIDE_FONTS = {"Noto Sans CJK JP", "Microsoft YaHei", "Yu Gothic", "Malgun Gothic", "PingFang SC", "Arial Unicode MS"}


class SolutionLike(Protocol):
    """What `pfem.solve` returns."""

    @property
    def result(self) -> Result: ...

    @property
    def summary(self) -> dict[str, Any]: ...


@dataclass(frozen=True, eq=False)
class SummarisedResult:
    result: Result
    summary: dict[str, Any]


def literal(text: str, most: int = 40) -> str:
    """Make a label of users' text. Matplotlib would read $ as mathematics, and hide an entry that starts with _."""
    shown = "".join(sign if sign.isprintable() else " " for sign in text)
    if len(shown) > most:
        shown = f"{shown[: most // 2]}…{shown[1 - most // 2 :]}"
    return "\u200b" * shown.startswith("_") + shown.replace("$", r"\$")


def part_look(part: str) -> tuple[str, str]:
    """Return the colour and the marker of a source of error."""
    known = ["mesh", "inputs", "solver", "discrepancy", "propagation", "shape", "time", "design"]
    index = [*known, part].index(part) % len(known)
    return (*SERIES, INK, GREY)[index], (MARKERS + "*")[index]


def with_unit(name: str, unit: str) -> str:
    return f"{name} ({literal(unit, 20)})" if unit else name


def field_label(model: Model, form: str = "{}") -> str:
    """Set the field's name in a phrase, and add its unit."""
    return with_unit(form.format(literal(model.case.output.name)), model.case.output.unit)


def sensed(model: Model) -> Model:
    """Return the model of the field that the sensors read."""
    return next((own for own in model.fields.values() if own.case.measurements), model.main)


def time_phrase(model: Model, time: float) -> str:
    return f"at t = {time:.6g} {literal(model.case.output.time_unit)}".strip()


def end_phrase(model: Model) -> str:
    """Say when the field of a result holds. A steady one needs no words."""
    return time_phrase(model, model.case.time.end) if model.case.time else ""


def axis_names(model: Model) -> list[str]:
    return [with_unit(name, model.case.output.length_unit) for name in _bare_axis_names(model)]


def _bare_axis_names(model: Model) -> list[str]:
    mesh = model.mesh
    if model.axisymmetric:
        return ["radius x", "axial y"][: mesh.dim]
    axes = np.eye(3)[: mesh.dim] if mesh.frame is None else mesh.frame.axes
    return [
        "xyz"[axis.argmax()] if axis.max() > 1 - 1e-9 else "along ({:.2g}, {:.2g}, {:.2g})".format(*axis.round(3) + 0)
        for axis in axes
    ]


def given_or_new(ax: Axes | None) -> Axes:
    if ax is None:
        from matplotlib import pyplot  # so that `pyplot.show()` and notebooks find the figure

        return pyplot.subplots(layout="constrained")[1]
    if getattr(ax, "name", None) != "rectilinear":
        raise InputError("ax must be one ordinary matplotlib Axes, as from plt.subplots(). That serves for 3D too.")
    return ax


def set_title(ax: Axes, title: str) -> Text:
    """Set a title at a fixed height, since finding one would measure every label again."""
    return ax.set_title(title, loc="left", y=1, fontsize="medium", fontweight="bold")


def chart(ax: Axes | None, title: str, xlabel: str = "", ylabel: str = "") -> Axes:
    ax = given_or_new(ax)
    set_title(ax, title)
    ax.set(xlabel=xlabel, ylabel=ylabel, axisbelow=True)
    ax.spines[["top", "right"]].set_visible(False)
    ax.grid(color="#e6e9ed")
    return ax


def legend_beside(ax: Axes, **options: Any) -> None:
    ax.legend(loc="upper left", bbox_to_anchor=(1.01, 1), borderaxespad=0, frameon=False, fontsize="small", **options)


@contextmanager
def house_style() -> Iterator[None]:
    """Give pictures the look of the files that pfem writes, whatever the user's matplotlibrc says."""
    fonts = ["DejaVu Sans", *sorted(_WIDE_FONTS.intersection(font_manager.get_font_names())), "sans-serif"]
    settings: dict[str, Any] = {"font.family": fonts, "font.size": 9.5, "svg.fonttype": "none", "svg.hashsalt": "pfem"}
    settings |= dict.fromkeys(("text.color", "axes.labelcolor"), INK)
    settings |= dict.fromkeys(("axes.edgecolor", "xtick.color", "ytick.color"), GREY)
    with matplotlib.style.context(["default", settings]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        yield


def rendered(figure: Figure) -> Image.Image:
    assert isinstance(figure.canvas, FigureCanvasAgg)
    figure.canvas.draw()
    return Image.fromarray(np.asarray(figure.canvas.buffer_rgba())).convert("RGB")


def png(image: Image.Image) -> bytes:
    file = io.BytesIO()
    image.save(file, "png", compress_level=_PACKING, dpi=(DPI, DPI))
    return file.getvalue()


def svg(figure: Figure) -> bytes:
    file = io.BytesIO()
    figure.savefig(file, format="svg", metadata={"Date": None})
    return file.getvalue()
