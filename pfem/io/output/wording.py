"""How entries of the summary are put in words, alike in the terminal, the pictures and the reports."""

from typing import Any

from pfem.field import Z95
from pfem.io.output.digits import with_bar

_CONDITIONS = {"exchange": "h, ambient", "view_factors": "view factors", None: "-"}  # Others go by their own names.


def condition_words(boundary: dict[str, Any]) -> str:
    return ", ".join(_CONDITIONS.get(kind, kind) for kind in (boundary["condition"], *boundary.get("also", ())))


def point_text(point: list[float], digits: int = 6) -> str:
    return f"({', '.join(f'{x:.{digits}g}' for x in point)})"


def quantity_text(entry: dict[str, Any]) -> str:
    return "diverges" if entry["mean"] is None else with_bar(entry["mean"], Z95 * entry["std"])


def parts_of(entry: dict[str, Any]) -> dict[str, float]:
    """Return a quantity's standard deviation from each source of error."""
    return {key.removeprefix("std_"): std for key, std in entry.items() if key.startswith("std_")}
