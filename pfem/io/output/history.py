"""The files of a run in time: `history.csv`, and the series of fields for ParaView."""

import shutil
from collections.abc import Callable
from pathlib import Path

from pfem.case import Case
from pfem.errors import InputError
from pfem.io.output.tables import write_csv
from pfem.io.output.vtk_xml import write_pvd
from pfem.io.output.vtu import write_field
from pfem.model.model import Model
from pfem.studies.history import History

TABLE, SERIES, LAST_FIELD = "history.csv", "solution.pvd", "solution.vtu"
_BYTES_A_NODE = 90  # in the VTU file and the archive of one field
_BYTES_A_CELL = 60  # in the same two files
_BYTES_A_NUMBER = 30  # in a table


def field_files(count: int) -> list[str]:
    return [*(f"fields/{index:04d}.vtu" for index in range(count - 1)), LAST_FIELD]


def history_names(case: Case) -> list[str]:
    return [TABLE, SERIES, *field_files(len(case.time.fields))[:-1]] if case.time else []


def check_disk(folder: Path, model: Model) -> None:
    """Refuse a series that could not be written, before it is computed."""
    if (time := model.case.time) is None:
        return
    of_field = (_BYTES_A_NODE + 8 * model.case.output.samples) * model.space.size + _BYTES_A_CELL * model.mesh.n_cells
    needed = len(time.fields) * of_field + _BYTES_A_NUMBER * len(time.outputs) * (1 + 2 * len(model.case.quantities))
    free = shutil.disk_usage(
        next(path for path in (folder.absolute(), *folder.absolute().parents) if path.exists())
    ).free
    if needed > free:
        raise InputError(
            f"time.fields: {len(time.fields):,} fields and {len(time.outputs):,} outputs need about "
            f"{needed / 1e6:,.1f} MB in {folder}, and {free / 1e6:,.1f} MB are free. "
            "Ask for fewer, or choose another folder with --out."
        )


def write_curves(stage: Callable[[str], Path], history: History) -> None:
    columns = {"t": history.times.tolist()}
    for name in history.means:
        columns |= {f"{name}.mean": history.means[name].tolist(), f"{name}.std": history.stds[name].tolist()}
    rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    # A spreadsheet needs the byte-order mark only for other letters, and a script would read it as part of `t`.
    write_csv(stage(TABLE), rows, "ascii" if "".join(columns).isascii() else "utf-8-sig")


def write_series(stage: Callable[[str], Path], model: Model, history: History) -> None:
    """Write all but the last field, which is the result's own."""
    names = field_files(len(history.field_times))
    for index, name in enumerate(names[:-1]):
        write_field(stage(name), model, history.field_at(index))
    write_pvd(stage(SERIES), zip(history.field_times, names, strict=True))
