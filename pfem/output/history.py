"""The files of a run in time: `history.csv`, and the series of fields for ParaView."""

from collections.abc import Callable
from pathlib import Path

from pfem.case import Case
from pfem.output.tables import write_csv
from pfem.output.vtk_xml import write_pvd
from pfem.output.vtu import write_field
from pfem.study.result import Result

TABLE, SERIES, LAST_FIELD = "history.csv", "solution.pvd", "solution.vtu"


def field_files(count: int) -> list[str]:
    return [*(f"fields/{index:04d}.vtu" for index in range(count - 1)), LAST_FIELD]


def history_names(case: Case) -> list[str]:
    return [TABLE, SERIES, *field_files(len(case.time.fields))[:-1]] if case.time else []


def write_history(stage: Callable[[str], Path], result: Result, fields: bool) -> None:
    history = result.history
    assert history is not None
    columns = {"t": history.times.tolist()}
    for name in history.means:
        columns |= {f"{name}.mean": history.means[name].tolist(), f"{name}.std": history.stds[name].tolist()}
    rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    # A spreadsheet needs the byte-order mark only for other letters, and a script would read it as part of `t`.
    write_csv(stage(TABLE), rows, "ascii" if "".join(columns).isascii() else "utf-8-sig")
    if fields:
        names = field_files(len(history.field_times))
        for index, name in enumerate(names[:-1]):
            write_field(stage(name), result.model, history.field_at(index))
        write_pvd(stage(SERIES), zip(history.field_times, names, strict=True))
