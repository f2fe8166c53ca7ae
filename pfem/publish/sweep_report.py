"""What `--report` adds to the results of a sweep."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pfem.case import Case
from pfem.io.output.wording import quantity_text
from pfem.plot.layout import Band, Drawing, in_pairs, stack
from pfem.plot.style import GREY, house_style, literal, png, rendered, set_title
from pfem.plot.sweeps import Rows, distinct_answers, quantity_names, sweep, value_text
from pfem.publish import case_tables
from pfem.publish.pages import embedded, write_page

if TYPE_CHECKING:  # `pfem.plot` must be the first to load matplotlib
    from matplotlib.axes import Axes

_MOST_CHARTS = 12  # More would make the page slow to open.
_MOST_RUNS = 2000  # So would more rows, and sweep.csv has them all.


def write_sweep_report(stage: Callable[[str], Path], case: Case, keys: Sequence[str], rows: Rows) -> None:
    names = quantity_names(rows)
    distinct = distinct_answers(rows)
    charts: list[Drawing] = [partial(_chart, case, rows, equal) for equal in distinct[:_MOST_CHARTS]]
    bands = in_pairs(charts, 3.3) if len(charts) > 1 else [Band(charts or [_nothing_to_draw], 4.5)]
    with house_style():
        stage("overview.png").write_bytes(png(rendered(stack(bands, case.title))))
        picture = embedded(stack(bands)) if names else None
    quantities = {name: case.quantities.get(name) for name in [*case.quantities, *names]}
    write_page(
        stage("report.html"),
        "sweep.html",
        title=case.title,
        keys=keys,
        output=case.output,
        quantities=[
            {
                "name": name,
                "unit": spec.unit if spec else "",
                "definition": case_tables.definition(spec, case) if spec else "",
            }
            for name, spec in quantities.items()
        ],
        runs=[
            {
                "settings": [value_text(row[key]) for key in keys],
                "answers": [_answer(row, name) for name in quantities],
                "status": row["status"],
                "message": row.get("message"),
            }
            for row in rows
        ],
        picture=picture,
        most_runs=_MOST_RUNS,
        undrawn=len(distinct[_MOST_CHARTS:]),
        omissions=case_tables.omissions(case),
        source=case_tables.source_of(case),
    )


def _chart(case: Case, rows: Rows, equal: list[str], ax: "Axes") -> None:
    sweep(rows, name := equal[0], ax)
    set_title(ax, f"{literal(' = '.join(equal))}, with 95% bars")
    if name in case.quantities and (unit := case.quantities[name].unit):
        ax.set_ylabel(f"{literal(name, 24)} ({literal(unit, 14)})")


def _nothing_to_draw(ax: "Axes") -> None:
    ax.set_axis_off()
    ax.text(0.5, 0.5, "No run gave a value for a quantity, so there is no curve to draw.", ha="center", color=GREY)


def _answer(row: Mapping[str, Any], name: str) -> str:
    if row["status"] == "failed":
        return ""
    return quantity_text({"mean": row.get(f"{name}.mean"), "std": row.get(f"{name}.std")})
