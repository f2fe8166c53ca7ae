"""The answers as a table in a picture."""

from math import ulp
from typing import Any

from matplotlib.axes import Axes

from pfem.field import Z95
from pfem.io.output.digits import span
from pfem.io.output.matrices import entry_names
from pfem.io.output.wording import quantity_text
from pfem.plot.style import GREY, RED, SolutionLike, literal, set_title, time_phrase
from pfem.plot.units import parameter_unit

MOST_ROWS = 16  # The overview lists this many answers.
ROW_HEIGHT = 0.24  # Each takes this many inches.
_SKEWED = 0.25  # An interval whose middle is off the mean by this share of its half-width is not told by a ±.


def answer_rows(solution: SolutionLike) -> list[tuple[str, dict[str, Any]]]:
    """List the answers, with fitted parameters first and the many entries of matrices last."""
    summary, in_matrices = solution.summary, entry_names(solution.summary)
    fitted = [
        (f"{name} (fitted)", entry | {"unit": parameter_unit(solution.result.model, name)})
        for name, entry in summary.get("parameters", {}).items()
    ]
    return [*fitted, *sorted(summary["quantities"].items(), key=lambda row: row[0] in in_matrices)]


def answer_text(entry: dict[str, Any]) -> str:
    """Write a value with its bar and its unit, or with its interval if that is lopsided."""
    if entry["mean"] is None:
        return quantity_text(entry)
    (low, high), unit = entry["interval"], f" {entry.get('unit', '')}".rstrip()
    if not is_skewed(entry):
        return quantity_text(entry) + unit
    return f"{span(entry['mean'], entry['mean'] + high - low).split()[0]}{unit}, from {span(low, high)}"


def is_skewed(entry: dict[str, Any]) -> bool:
    if not entry["interval"] or not entry["std"]:
        return False
    low, high = entry["interval"]
    return bool(abs((low + high) / 2 - entry["mean"]) > _SKEWED * Z95 * entry["std"] + ulp(entry["mean"]))


def draw_answers(solution: SolutionLike, ax: Axes) -> None:
    summary, rows = solution.summary, answer_rows(solution)
    more = f": the first {MOST_ROWS} of {len(rows)}" * (len(rows) > MOST_ROWS)
    ax.set_axis_off()
    set_title(ax, f"Answers, with their 95% bars{more}")
    if summary["unmet"]:
        ax.set_title("not all is met", loc="right", y=1, fontsize="medium", color=RED)
    names = [literal(name, 26) for name, _ in rows[:MOST_ROWS]]
    style: dict[str, Any] = {"textcoords": "offset points", "va": "center", "in_layout": False}
    for index, (name, (key, entry)) in enumerate(zip(names, rows, strict=False)):
        down, across = -68 * ROW_HEIGHT * (index + 0.6), 6 * max(map(len, names)) + 14
        spec = solution.result.case.quantities.get(key)
        when = time_phrase(solution.result.model, spec.time) if spec and spec.time is not None else ""
        ax.annotate(name, (0, 1), (0, down), "axes fraction", color=GREY, **style)
        text = f"{literal(answer_text(entry), 56)} {when}".strip()
        ax.annotate(text, (0, 1), (across, down), "axes fraction", **style)
