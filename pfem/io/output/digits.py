"""Numbers rounded to the digits that mean something."""

from math import floor, log10

_TENTH_DIGIT = 1e-9
_PLAIN_FROM = 1e-4  # under this, an exponent is easier to read than zeros
_PLAIN_TO = 1e7  # and so it is from this on


def with_bar(value: float, half_width: float) -> str:
    """Format `value ± half_width`, with the bar rounded up to two digits, and the value to the same place."""
    if half_width == 0:
        return f"{value:.12g} ± 0"
    size = max(abs(value), half_width)
    if half_width < _TENTH_DIGIT * size:
        # Ten digits are all that anyone reads, so the bar grows to cover the rounding of the rest.
        shown = f"{value:.10g}"
        return f"{shown} ± {_rounded_up(half_width + abs(float(shown) - value)):.1e}"
    half_width = _rounded_up(half_width)
    exponent = 0 if _PLAIN_FROM <= size < _PLAIN_TO else floor(log10(size))
    decimals = 1 - floor(log10(half_width)) + exponent
    numbers = (round(number / 10.0**exponent, decimals) + 0.0 for number in (value, half_width))
    text = " ± ".join(f"{number:.{max(decimals, 0)}f}" for number in numbers)
    return f"({text})e{exponent}" if exponent else text


def bar(half_width: float) -> str:
    return f"± {_rounded_up(half_width) if half_width else 0:.2g}"


def span(low: float, high: float) -> str:
    """Return an interval, with digits enough to tell its ends apart. A skewed belief has no honest ±."""
    digits = 3 + max(int(log10(max(abs(low), abs(high)) / (high - low))), 0) if high > low else 6
    return f"{low:.{digits}g} to {high:.{digits}g}"


def _rounded_up(number: float) -> float:
    unit = 10.0 ** (floor(log10(number)) - 1)
    return -floor(-number / unit + 1e-9) * unit


def table(rows: list[list[str]], indent: str = "  ") -> list[str]:
    """Lay out rows of text in aligned columns."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [(indent + "   ".join(map(str.ljust, row, widths))).rstrip() for row in rows]
