"""Numbers rounded to the digits that mean something."""

from math import floor, log10

_TENTH_DIGIT = 1e-9
_SMALL = 1e-4  # Below this, an exponent is easier to read than zeros.
_LARGE = 1e7  # So it is from this on.
_SMALL_WITH_BAR = 1e-2  # Below this, a value shares an exponent with a bar that is small.


def with_bar(value: float, half_width: float) -> str:
    """Write `value ± half_width`, with the bar rounded up to two digits, and the value to the same place."""
    if half_width == 0:
        return f"{value:.12g} ± 0"
    size = max(abs(value), half_width)
    if half_width < _TENTH_DIGIT * size:
        # Ten digits are all that anyone reads, so the bar grows to cover the rounding of the rest.
        shown = f"{value:.10g}"
        return f"{shown} ± {_rounded_up(half_width + abs(float(shown) - value)):.1e}"
    half_width = _rounded_up(half_width)
    is_small = half_width < _SMALL and size < _SMALL_WITH_BAR
    exponent = floor(log10(size)) if is_small or size >= _LARGE else 0
    decimals = 1 - floor(log10(half_width)) + exponent
    shown, width = (
        f"{round(number / 10.0**exponent, decimals) + 0.0:.{max(decimals, 0)}f}" for number in (value, half_width)
    )
    if exponent:
        return f"({shown} ± {width})e{exponent}"
    return f"{shown} ± {width if half_width >= _SMALL / 10 else format(half_width, '.1e')}"


def bar(half_width: float) -> str:
    return f"± {_rounded_up(half_width) if half_width else 0:.2g}"


def span(low: float, high: float) -> str:
    """Write an interval with digits enough to tell its ends apart. A skewed belief has no honest ±."""
    digits = 3 + max(int(log10(max(abs(low), abs(high)) / (high - low))), 0) if high > low else 6
    return f"{low:.{digits}g} to {high:.{digits}g}"


def _rounded_up(number: float) -> float:
    unit = 10.0 ** (floor(log10(number)) - 1)
    return -floor(-number / unit + 1e-9) * unit


def table(rows: list[list[str]], indent: str = "  ") -> list[str]:
    """Align rows of text in columns."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [(indent + "   ".join(map(str.ljust, row, widths))).rstrip() for row in rows]
