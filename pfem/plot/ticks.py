"""Tick labels with powers of ten as plain text. Matplotlib's mathematics takes longer to set than a map to draw."""

import re
from collections.abc import Sequence

import numpy as np
from matplotlib.axis import Axis
from matplotlib.ticker import Formatter, LogLocator, NullFormatter, NullLocator, ScalarFormatter

_RAISED = str.maketrans("-−0123456789", "⁻⁻⁰¹²³⁴⁵⁶⁷⁸⁹")
_PLAIN = -3, 5  # the powers of ten between which a number is written out


def raised(power: int | str) -> str:
    return str(power).translate(_RAISED)


class _Scaled(ScalarFormatter):
    def get_offset(self) -> str:
        return re.sub(r"^1e([−-]?\d+)", lambda match: f"×10{raised(match[1])}", super().get_offset())


class _Decades(Formatter):
    """Written out if all that are in view are short."""

    def __call__(self, x: float, pos: int | None = None) -> str:
        low, high = np.log10(sorted(self.axis.get_view_interval())) if self.axis else _PLAIN
        return f"{x:,g}" if _PLAIN[0] - 1 < low and high < _PLAIN[1] else f"10{raised(round(np.log10(x)))}"

    def format_data_short(self, value: float) -> str:
        return f"{value:.4g}"


class _Within(LogLocator):
    """Each tick costs five artists, so none is made outside the view."""

    def tick_values(self, vmin: float, vmax: float) -> Sequence[float]:
        ticks, slack = np.asarray(super().tick_values(vmin, vmax)), 1 + 1e-9
        return ticks[(min(vmin, vmax) / slack <= ticks) & (ticks <= max(vmin, vmax) * slack)].tolist()


def scaled_ticks(axis: Axis, offset: bool = True) -> None:
    """On a linear axis, very large or small numbers share a power of ten."""
    formatter = _Scaled(useOffset=offset, useMathText=False)
    formatter.set_powerlimits(_PLAIN)
    axis.set_major_formatter(formatter)


def decade_ticks(axis: Axis) -> None:
    """On a logarithmic axis that spans two decades or more, only powers of ten are marked."""
    axis.set_major_locator(_Within(numticks=7))
    axis.set_major_formatter(_Decades())
    axis.set_minor_locator(NullLocator())
    axis.set_minor_formatter(NullFormatter())


def whole_decades(axis: Axis) -> None:
    """End a logarithmic axis at powers of ten, and mark only those."""
    low, high = np.log10(axis.get_view_interval())
    axis.set_view_interval(10 ** np.floor(low), 10 ** np.ceil(high), ignore=True)
    decade_ticks(axis)
