"""Ticks whose labels fit, with powers of ten as plain text, since matplotlib's mathematics is slow to set."""

import re
from collections.abc import Sequence

import numpy as np
from matplotlib.axis import Axis
from matplotlib.ticker import Formatter, FuncFormatter, Locator, LogLocator, NullFormatter, NullLocator, ScalarFormatter
from numpy import ndarray

_RAISED = str.maketrans("-−0123456789", "⁻⁻⁰¹²³⁴⁵⁶⁷⁸⁹")
_PLAIN = -3, 5  # Between these powers of ten, a number is written out.
_LETTER = 0.64  # A letter is about this wide, as a share of its size.
_MOST_TICKS = 9  # More would clutter even a long axis.
_LARGE = 1e7  # From here on, zeros are hard to count. Coordinates on a map stay below it.
_OFFSET_GAP = 7  # This many points keep a shared power of ten clear of the top label.


def raised(power: int | str) -> str:
    return str(power).translate(_RAISED)


def number_text(number: float) -> str:
    """Write a number in up to ten digits, with an exponent if that is much shorter."""
    plain, short = f"{number + 0:.10g}", np.format_float_scientific(float(f"{number:.10g}"), trim="-")
    text = short if abs(number) >= _LARGE and len(short) < len(plain) else plain
    return re.sub(r"e\+?(-?)0*", r"e\1", text).replace("-", "−")


def text_size(text: str, size: float) -> ndarray:
    """Estimate the width and the height of a text, in points."""
    lines = text.split("\n")
    return size * np.array([_LETTER * max(map(len, lines)), len(lines)])


def fitting_ticks(low: float, high: float, reach: ndarray, size: float) -> ndarray:
    """Return the most round values whose labels stand clear of each other on a line that spans `reach` points (2,)."""
    for step in np.outer(10 ** (np.floor(np.log10(high - low)) + np.arange(-1, 2)), [1, 2, 5]).ravel():
        ticks = step * np.arange(np.ceil(low / step - 1e-6), np.floor(high / step + 1e-6) + 1)
        needed = text_size(max(map(number_text, ticks), key=len, default=""), size) + size
        if len(ticks) <= _MOST_TICKS and (np.abs(reach) * step / (high - low) >= needed).any():
            break
    return ticks


def _reach(axis: Axis) -> ndarray:
    """Return how far an axis runs across and up, in points."""
    ax = axis.axes
    return np.array(ax.bbox.size) * 72 / ax.figure.dpi * [axis is ax.xaxis, axis is ax.yaxis]


def _size(axis: Axis) -> float:
    return float(axis.majorTicks[0].label1.get_fontsize())


class _Fitting(Locator):
    """The ticks are round once they are multiplied by `scale`, and are chosen for the axis as it is drawn."""

    def __init__(self, axis: Axis, scale: float = 1) -> None:
        self._axis, self._scale = axis, scale

    def __call__(self) -> Sequence[float]:
        low, high = sorted(self._scale * np.array(self._axis.get_view_interval()))
        return (fitting_ticks(low, high, _reach(self._axis), _size(self._axis)) / self._scale).tolist()


class _Scaled(ScalarFormatter):
    def get_offset(self) -> str:
        return re.sub(r"^1e([−-]?\d+)", lambda match: f"×10{raised(match[1])}", super().get_offset())


class _Decades(Formatter):
    """Powers of ten are written out if all that are in view are short."""

    def __init__(self, scale: float) -> None:
        self._scale = scale

    def __call__(self, x: float, pos: int | None = None) -> str:
        low, high = np.log10(sorted(self.axis.get_view_interval())) + np.log10(self._scale) if self.axis else _PLAIN
        x *= self._scale
        return f"{x:,g}" if _PLAIN[0] - 1 < low and high < _PLAIN[1] else f"10{raised(round(np.log10(x)))}"

    def format_data_short(self, value: float) -> str:
        return f"{value:.4g}"


class _Within(LogLocator):
    """Each tick costs five artists, so none is made outside the view."""

    def __init__(self, axis: Axis, scale: float) -> None:
        super().__init__(numticks=7)
        self._axis, self._scale = axis, scale

    def tick_values(self, vmin: float, vmax: float) -> Sequence[float]:
        ticks, slack = np.asarray(super().tick_values(vmin * self._scale, vmax * self._scale)) / self._scale, 1 + 1e-9
        ticks = ticks[(min(vmin, vmax) / slack <= ticks) & (ticks <= max(vmin, vmax) * slack)]
        if len(ticks) < 2:
            return ticks.tolist()
        room = _reach(self._axis) * np.log(ticks[1] / ticks[0]) / abs(np.log(vmax / vmin))
        needed = text_size("10,000", _size(self._axis)) + 2
        return ticks[:: int(np.ceil(1 / max((room / needed).max(), 1 / len(ticks))))].tolist()


def scaled_ticks(axis: Axis, offset: bool = True) -> None:
    """Let very large or small numbers on a linear axis share a power of ten."""
    formatter = _Scaled(useOffset=offset, useMathText=False)
    formatter.set_powerlimits(_PLAIN)
    axis.set_major_formatter(formatter)
    if axis is axis.axes.xaxis:
        axis.set_major_locator(_Fitting(axis))
    else:  # The title starts where matplotlib would write that power.
        axis.get_offset_text().set(horizontalalignment="right", x=-0.015)
        axis.OFFSETTEXTPAD = _OFFSET_GAP


def full_ticks(axis: Axis, scale: float = 1) -> None:
    """Label a linear axis with its values times `scale`, each written in full."""
    axis.set_major_locator(_Fitting(axis, scale))
    axis.set_major_formatter(FuncFormatter(lambda value, _: number_text(scale * value)))


def decade_ticks(axis: Axis, scale: float = 1) -> None:
    """Mark only the powers of ten on a logarithmic axis, whose values are shown times `scale`."""
    axis.set_major_locator(_Within(axis, scale))
    axis.set_major_formatter(_Decades(scale))
    axis.set_minor_locator(NullLocator())
    axis.set_minor_formatter(NullFormatter())


def whole_decades(axis: Axis) -> None:
    """End a logarithmic axis at powers of ten, and mark only those."""
    low, high = np.log10(axis.get_view_interval())
    axis.set_view_interval(10 ** np.floor(low), 10 ** np.ceil(high), ignore=True)
    decade_ticks(axis)
