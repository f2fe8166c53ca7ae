"""The files of a sweep. Each run's folder is committed by itself, so whatever stops the sweep, finished runs stay."""

import contextlib
import json
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pfem.base.temporary import using_temporary_files
from pfem.case import Case
from pfem.io.output.folder import ResultFolder
from pfem.io.output.lock import remove_if_empty
from pfem.io.output.summary import summarise
from pfem.io.output.tables import write_csv, write_json
from pfem.io.output.vtk_xml import write_pvd
from pfem.publish.results import REPORT_FILES, result_names, write_results
from pfem.studies.result import Result
from pfem.studies.sweeps import RUN_NAME, Point

Row = dict[str, Any]

_COMMAND, _RUNS, _RECORD, _FIELD = "sweep", "runs", "run.json", "solution.vtu"


@dataclass(frozen=True)
class Rendered:
    """The results of a run on their way back from a worker."""

    cells: Row  # of its row in the table
    files: Mapping[str, bytes]


def cells_only(result: Result) -> Rendered:
    return Rendered(_cells(result), {})


def render(result: Result, fields: bool) -> Rendered:
    with using_temporary_files(), tempfile.TemporaryDirectory() as folder:
        paths: dict[str, Path] = {}

        def stage(name: str) -> Path:
            return paths.setdefault(name, Path(folder, str(len(paths))))

        write_results(stage, result, summarise(result), fields)
        return Rendered(_cells(result), {name: path.read_bytes() for name, path in paths.items()})


def _cells(result: Result) -> Row:
    causes = [f"{name} diverges: {quantity.cause}." for name, quantity in result.quantities.items() if quantity.cause]
    cells: Row = {"status": "unmet" if result.unmet else "ok", "message": " ".join([*result.unmet, *causes])}
    for name, quantity in result.quantities.items():
        low, high = quantity.interval or (None, None)
        cells |= {f"{name}.mean": quantity.mean, f"{name}.std": quantity.std, f"{name}.low": low, f"{name}.high": high}
    return cells | {"unknowns": result.unknowns, "iterations": result.solver.iterations}


class SweepFolder:
    def __init__(self, path: Path, case: Case, fields: bool, report: bool, say: Callable[[str], object]) -> None:
        self.path, self._case, self._fields, self._report = path, case, fields, report
        self._inputs = set(case.input_files)
        self._say = say
        self.outdated: set[Point] = set()  # whose results were made from another case
        # Nothing is written under the last name. It stands for the folders of the runs.
        self._top().check(["sweep.csv", *["sweep.pvd"] * fields, *REPORT_FILES * report, f"{_RUNS}/{_RECORD}"])

    def _top(self, is_final: bool = False) -> ResultFolder:
        return ResultFolder(self.path, _COMMAND, self._inputs, self._say, is_final)

    def _run(self, name: str) -> ResultFolder:
        return ResultFolder(self.path / _RUNS / name, _COMMAND, self._inputs, self._say)

    def finished(self, point: Point, case: Case, fingerprint: str) -> Row | None:
        """Return the cells of a run whose results are all there, and were made from this case."""
        self._inputs.update(case.input_files)
        folder = self._run(point.name)
        if not folder.path.exists():
            return None
        names = [name for name in result_names(case) if self._fields or not name.endswith((".vtu", ".npz", ".pvd"))]
        folder.check([*names, _RECORD])  # undoes a commit that was cut short
        with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
            record = json.loads((folder.path / _RECORD).read_bytes())
            if record["fingerprint"] != fingerprint:
                self.outdated.add(point)
            elif all((folder.path / name).stat().st_size == record["sizes"][name] for name in names):
                return {**record["row"], "folder": f"{_RUNS}/{point.name}"}
        return None

    def store(self, point: Point, fingerprint: str, rendered: Rendered) -> Row:
        sizes = {name: len(contents) for name, contents in rendered.files.items()}
        with self._run(point.name) as folder:
            for name, contents in rendered.files.items():
                folder.stage(name).write_bytes(contents)
            record = {"settings": point.settings, "fingerprint": fingerprint, "sizes": sizes, "row": rendered.cells}
            write_json(folder.stage(_RECORD), record)
        return {**rendered.cells, "folder": f"{_RUNS}/{point.name}"}

    def write_tables(self, rows: Mapping[int, Row], keys: list[str], is_final: bool) -> None:
        """Write the tables of the `rows` that are known, which are given by their place in the sweep."""
        with self._top(is_final) as folder:
            if rows:
                write_csv(folder.stage("sweep.csv"), list(rows.values()))
            steps = [(index, f"{row['folder']}/{_FIELD}") for index, row in rows.items() if row["folder"]]
            if self._fields and rows:
                write_pvd(folder.stage("sweep.pvd"), steps)
            if self._report and is_final:
                from pfem.publish.pages import write_view_script  # these import matplotlib
                from pfem.publish.sweep_report import write_sweep_report

                write_sweep_report(folder.stage, self._case, keys, list(rows.values()))
                if self._fields:
                    write_view_script(folder.stage("view.py"), "sweep.pvd", self._case)

    def runs_other_than(self, points: Iterable[Point]) -> list[str]:
        """List the names of the other runs in the folder."""
        names = {point.name for point in points}
        folders = (record.parent for record in (self.path / _RUNS).glob(f"*/{_RECORD}"))
        return [
            path.name
            for path in folders
            if path.name not in names and RUN_NAME.fullmatch(path.name) and not path.is_symlink()
        ]

    def remove_runs(self, names: Iterable[str]) -> None:
        """Remove what pfem wrote for these runs. A file that the user wrote or edited stays, and so does its folder."""
        for name in names:
            with self._run(name) as folder:
                pass  # a commit of no files
            remove_if_empty(folder.path)


def table_of(case: Case, points: Sequence[Point], cells: Mapping[Point, Row]) -> dict[int, Row]:
    """Return the rows of the runs that are known, by their place in the sweep. All have the same columns."""
    names = case.with_varied_quantities().quantities
    columns = ["status", "message", *(f"{name}.{key}" for name in names for key in ("mean", "std", "low", "high"))]
    last = ["unknowns", "iterations", "folder"]
    others = dict.fromkeys(key for row in cells.values() for key in row if key not in last)
    columns = [*dict.fromkeys([*columns, *sorted(others)]), *last]
    return {
        index: {**point.settings, **{column: cells[point].get(column) for column in columns}}
        for index, point in enumerate(points)
        if point in cells
    }
