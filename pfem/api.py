"""The Python names: `pfem.solve`, what it returns, and `pfem.sweep`."""

import os
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from pfem.case import Case, load_case
from pfem.errors import InputError
from pfem.output.folder import folder_beside
from pfem.output.progress import ProgressLine, to_stderr
from pfem.output.summary import summarise
from pfem.parallel import own_threads
from pfem.publish.results import save_solve
from pfem.study.prepare import prepare
from pfem.study.result import Execution, Result, silent
from pfem.study.solve import solve_prepared

CaseLike = Case | str | os.PathLike[str] | Mapping[str, Any]


class Solution:
    """The field and the quantities of a solved case."""

    def __init__(self, result: Result) -> None:
        self.result = result
        self.case, self.field, self.quantities = result.case, result.field, result.quantities

    @cached_property
    def summary(self) -> dict[str, Any]:
        """The dict that `summary.json` holds."""
        with own_threads():
            return summarise(self.result)

    def write(self, folder: str | os.PathLike[str], report: bool = False) -> None:
        """Write what `pfem solve` writes, and with `report` what `--report` adds."""
        save_solve(Path(folder), self.result, self.summary, report, to_stderr)


def solve(case: CaseLike, jobs: int | None = None, scheduler: str | None = None) -> Solution:
    """Solve a case, given as a `Case`, the path of its file or a dict. Nothing is written.

    `jobs` and `scheduler` say where the runs for uncertain inputs are done, as for `sweep`.
    """
    model, space = prepare(case if isinstance(case, Case) else load_case(case))
    return Solution(solve_prepared(model, space, execution=Execution(jobs, scheduler)))


def sweep(
    case: CaseLike,
    variations: Mapping[str, Iterable[Any]] | None = None,
    jobs: int | None = None,
    scheduler: str | None = None,
    *,
    out: str | os.PathLike[str] | Literal[False] | None = None,
    fields: bool = True,
    report: bool = False,
    prune: bool = False,
    progress: bool = True,
) -> list[dict[str, Any]]:
    """Solve for every combination of `variations`, or else of the case's `[sweep]`. Gives the rows of `sweep.csv`.

    The runs are done in `jobs` processes (by default, one for each core), or on the Dask cluster at `scheduler`.
    Results go to `out`, where finished runs are reused. By default that is `CASE.results` beside the case's file.
    Nothing is written for `out=False`, or by default for a case that has no file. `fields=False` writes no VTU files.
    `prune=True` removes the runs in the folder that are not part of this sweep.
    """
    from pfem.publish.sweeping import Sweep, SweepOptions

    if variations is not None and not isinstance(variations, Mapping):
        raise InputError("variations must be a dict of keys and their values, such as {'parameters.k': [1, 2, 4]}.")
    listed = {
        key: list(values) if isinstance(values, Iterator) else values for key, values in (variations or {}).items()
    }
    case = load_case(case, {} if variations is None else {"sweep": listed})
    beside = folder_beside(case.path) if case.path and out is None else None
    options = SweepOptions(Path(out) if out else beside, Execution(jobs, scheduler), fields, report, prune)
    if report and options.folder is None:
        raise InputError("report=True needs a folder to write to. Give one as out.")
    with ProgressLine() as line:
        return Sweep(case, options, line if progress else silent, line.say).run()
