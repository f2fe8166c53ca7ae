"""The matrices of a summary, as rows to print and to save."""

from typing import Any

from pfem.case.read_quantities import entry_name
from pfem.io.output.wording import quantity_text

Summary = dict[str, Any]


def _entries(summary: Summary, matrix: str) -> dict[str, dict[str, dict[str, Any]]]:
    names, quantities = summary["matrices"][matrix]["names"], summary["quantities"]
    return {row: {column: quantities[entry_name(matrix, row, column)] for column in names} for row in names}


def entry_names(summary: Summary) -> set[str]:
    matrices = summary.get("matrices", {}).items()
    return {entry_name(name, row, column) for name, one in matrices for row in one["names"] for column in one["names"]}


def printed_rows(summary: Summary, matrix: str) -> list[list[str]]:
    entries = _entries(summary, matrix)
    unit = next(entry.get("unit") for row in entries.values() for entry in row.values())
    head = [f"{matrix} ± 95%" + (f" ({unit})" if unit else ""), *entries]
    return [head, *([name, *map(quantity_text, row.values())] for name, row in entries.items())]


def saved_rows(summary: Summary, matrix: str) -> list[dict[str, Any]]:
    """Return the means side by side as a matrix, and then the standard deviations."""
    return [
        {"row": name} | {f"{column}.{key}": entry[key] for key in ("mean", "std") for column, entry in row.items()}
        for name, row in _entries(summary, matrix).items()
    ]
