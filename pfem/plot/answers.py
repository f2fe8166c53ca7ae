"""The answers as a table in a picture."""

from typing import Any

from matplotlib.axes import Axes

from pfem.output.matrices import entry_names
from pfem.output.wording import quantity_text
from pfem.plot.style import GREY, RED, SolutionLike, literal

MOST_ROWS, ROW_HEIGHT = 16, 0.24  # inches


def answer_rows(summary: dict[str, Any]) -> list[tuple[str, dict[str, Any]]]:
    """Fitted parameters come first, and the many entries of matrices last."""
    in_matrices = entry_names(summary)
    fitted = [(f"{name} (fitted)", entry) for name, entry in summary.get("parameters", {}).items()]
    return [*fitted, *sorted(summary["quantities"].items(), key=lambda row: row[0] in in_matrices)]


def draw_answers(solution: SolutionLike, ax: Axes) -> None:
    summary, rows = solution.summary, answer_rows(solution.summary)
    more = f": the first {MOST_ROWS} of {len(rows)}" * (len(rows) > MOST_ROWS)
    ax.set_axis_off()
    ax.set_title(f"Answers, with their 95% bars{more}", loc="left", fontsize="medium", fontweight="bold")
    if summary["unmet"]:
        ax.set_title("not all is met", loc="right", fontsize="medium", color=RED)
    names = [literal(name, 26) for name, _ in rows[:MOST_ROWS]]
    style: dict[str, Any] = {"textcoords": "offset points", "va": "center", "in_layout": False}
    for index, (name, (_, entry)) in enumerate(zip(names, rows, strict=False)):
        down, unit = -68 * ROW_HEIGHT * (index + 0.6), literal(entry.get("unit", ""), 14) * (entry["mean"] is not None)
        ax.annotate(name, (0, 1), (0, down), "axes fraction", color=GREY, **style)
        across = 6 * max(map(len, names)) + 14
        ax.annotate(f"{quantity_text(entry)} {unit}".strip(), (0, 1), (across, down), "axes fraction", **style)
