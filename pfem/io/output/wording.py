"""How entries of the summary are put in words, alike in the terminal, the pictures and the reports."""

from typing import Any

from pfem.field import Z95
from pfem.io.output.digits import with_bar

CONDITIONS: dict[str | None, str] = {
    "value": "value",
    "influx": "influx",
    "floating": "floating",
    "periodic": "periodic",
    "interface": "interface",
    "contact": "contact",
    "radiation": "radiation",
    "exchange": "h, ambient",
    None: "-",
}


def quantity_text(entry: dict[str, Any]) -> str:
    return "diverges" if entry["mean"] is None else with_bar(entry["mean"], Z95 * entry["std"])


def parts_of(entry: dict[str, Any]) -> dict[str, float]:
    """Return a quantity's standard deviation from each source of error."""
    return {key.removeprefix("std_"): std for key, std in entry.items() if key.startswith("std_")}
