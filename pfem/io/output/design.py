"""A design in words and tables, alike in the terminal and the report."""

from typing import Any

from pfem.field import Z95
from pfem.io.output.digits import table
from pfem.io.output.wording import quantity_text

Summary = dict[str, Any]


def design_sentence(summary: Summary) -> str:
    design = summary["design"]
    aim = f"{design['aim']} {design['objective']}" if design["objective"] else "meet the requirements"
    starts = len(design["searches"])
    return f"{aim}. The search took {design['runs']:,} trials, from {starts} start{'s' * (starts != 1)}"


def varied_rows(summary: Summary) -> list[list[str]]:
    rows = [["varied", "value ± 95%", "range"]]
    for name, (low, high) in summary["design"]["ranges"].items():
        entry = summary["quantities"][name]
        ends = [
            word for word, end in (("lower", low), ("upper", high)) if abs(entry["mean"] - end) <= Z95 * entry["std"]
        ]
        binds = f", whose {ends[0]} end binds" if len(ends) == 1 else ""
        rows.append([name, quantity_text(entry), f"{low:g} to {high:g}{binds}"])
    return rows


def requirement_rows(summary: Summary) -> list[list[str]]:
    rows = [["requirement", "at this design"]]
    for one in summary["design"]["requirements"]:
        gap = f"{abs(one['upper'] - one['lower']):.3g}"
        met = "binds: it is just met" if one["binds"] else f"met, with {gap} to spare"
        rows.append([one["text"], met if one["is_met"] else f"not met, by {gap}"])
    return rows


def design_lines(summary: Summary) -> list[str]:
    lines, requirements = ["", f"Design: {design_sentence(summary)}"], requirement_rows(summary)
    return lines + table(varied_rows(summary)) + ["", *table(requirements)] * (len(requirements) > 1)
