"""A sweep from start to end: check, run what is missing, and keep the table up to date."""

import time
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from pfem.base.parallel.pool import WorkerPool
from pfem.case import Case
from pfem.errors import InputError
from pfem.io.output.lock import locked
from pfem.io.output.progress import bar
from pfem.publish.sweep_folder import Row, SweepFolder, cells_only, render, table_of
from pfem.studies.result import Execution, Progress
from pfem.studies.sweeps import Failure, Point, SweepPlan
from pfem.studies.sweeps.grid import Runs

_TABLE_SECONDS = 10  # The table is written this often, so that it can be watched.
_TABLE_TIME_SHARE = 0.05  # Those writes take at most this share of a sweep's time.
_MOST_SHOWN = 10  # This many mistakes fit on a screen.


@dataclass(frozen=True)
class SweepOptions:
    folder: Path | None  # None writes nothing
    execution: Execution
    fields: bool = True
    report: bool = False
    prune: bool = False
    runs: Runs | None = None  # in place of the case's grid


class Sweep:
    def __init__(self, case: Case, options: SweepOptions, progress: Progress, warn: Callable[[str], object]) -> None:
        self._case, self._options, self._progress, self._warn = case, options, progress, warn
        self._cells: dict[Point, Row] = {}
        self.reused = 0
        self.other_runs = 0  # found in the folder, and not part of this sweep

    def run(self) -> list[Row]:
        folder = self._options.folder
        with locked(folder, self._warn) if folder else nullcontext():
            return self._run()

    @property
    def keys(self) -> list[str]:
        """List the columns that say what each run is."""
        return list(self._plan.points[0].settings)

    def _run(self) -> list[Row]:
        options = self._options
        with SweepPlan(self._case, options.runs) as self._plan, WorkerPool(options.execution) as self._workers:
            plan, finish = self._plan, partial(render, fields=options.fields) if options.folder else cells_only
            self._folder = options.folder and SweepFolder(
                options.folder, self._case, options.fields, options.report, self._warn
            )
            plan.check(finish, self._reuse, self._progress)
            self._announce(plan.mistakes)
            if self._folder and (outdated := len(self._folder.outdated - plan.mistakes.keys())):
                self._warn(
                    f"Note: the case, its files or pfem's version have changed, so {outdated:,} of the runs in "
                    f"{self._folder.path} will be done again and replaced. Use --out to keep both."
                )
            self._workers.expect(plan.bytes_each)
            self._cells |= {point: _failed(reason) for point, reason in plan.mistakes.items()}
            self._do_runs()
        self._write(is_final=True)
        if self._folder:
            others = self._folder.runs_other_than(point for point, row in self._cells.items() if row.get("folder"))
            self.other_runs = len(others)
            if options.prune:
                self._folder.remove_runs(others)
        return list(table_of(self._case, plan.points, self._cells).values())

    def _reuse(self, point: Point, case: Case, fingerprint: str) -> bool:
        cells = self._folder.finished(point, case, fingerprint) if self._folder else None
        if cells is None:
            self._workers.start_workers("pfem.studies.sweeps", count=1)
        else:
            self._cells[point], self.reused = cells, self.reused + 1
        return cells is not None

    def _announce(self, mistakes: Mapping[Point, str]) -> None:
        by_reason: dict[str, list[Point]] = {}
        for point in filter(mistakes.__contains__, self._plan.distinct):
            by_reason.setdefault(mistakes[point], []).append(point)
        lines = [
            f"With {first}{f' (and in {len(others):,} more)' * bool(others)}: {reason}"
            for reason, (first, *others) in by_reason.items()
        ]
        if len(mistakes) == len(self._plan.distinct):
            raise InputError(f"No run of the sweep is valid. {lines[0]}")
        if lines:
            more = [f"and {len(lines) - _MOST_SHOWN:,} other mistakes, which the table will list"] * (
                len(lines) > _MOST_SHOWN
            )
            head = f"{len(mistakes):,} of {len(self._plan.distinct):,} runs cannot work, and are recorded as failed:"
            self._warn("\n  ".join([head, *lines[:_MOST_SHOWN], *more]))

    def _do_runs(self) -> None:
        plan, started, known = self._plan, time.monotonic(), len(self._cells)
        failed, due = len(plan.mistakes), 0.0
        self._progress(bar(known, len(plan.distinct), "runs"))
        try:
            for point, outcome in plan.run(self._workers):
                # The table of an earlier sweep must not outlive the first run that it describes.
                if time.monotonic() >= due:
                    began = time.monotonic()
                    self._write()
                    due = time.monotonic() + max(_TABLE_SECONDS, (time.monotonic() - began) / _TABLE_TIME_SHARE)
                if isinstance(outcome, Failure):
                    self._cells[point], failed = _failed(outcome.reason), failed + 1
                elif self._folder:
                    self._cells[point] = self._folder.store(point, plan.fingerprints[point], outcome)
                else:
                    self._cells[point] = outcome.cells
                each = (time.monotonic() - started) / (len(self._cells) - known)
                failures = f", {failed:,} failed" if failed else ""
                self._progress(bar(len(self._cells), len(plan.distinct), "runs", each) + failures)
        except (KeyboardInterrupt, InputError):
            self._workers.close()
            if due:
                self._write()
            raise

    def _write(self, is_final: bool = False) -> None:
        if self._folder:
            self._folder.write_tables(table_of(self._case, self._plan.points, self._cells), self.keys, is_final)


def _failed(reason: str) -> Row:
    return {"status": "failed", "message": reason}
