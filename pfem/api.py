"""The Python names: `pfem.solve`, what it returns, and `pfem.sweep`."""

import os
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from pfem.analysis.solve import solve_prepared
from pfem.case import Case, load_case
from pfem.errors import InputError
from pfem.model.prepare import prepare
from pfem.output.folder import folder_beside
from pfem.output.progress import ProgressLine, to_stderr
from pfem.output.summary import summarise
from pfem.parallel import limited_threads
from pfem.publish.results import save_solve
from pfem.study.result import Execution, Result, silent

CaseLike = Case | str | os.PathLike[str] | Mapping[str, Any]


class Solution:
    """A solved case, as `pfem.solve` returns it.

    Attributes:
        case: The `Case` that was solved.
        field: The solution as a Gaussian process. Its `mean`, `std` and `variance` take points of shape (n, dim) and
            give shape (n,). It also has `covariance(a, b)` and `sample(points, size, rng)`.
        quantities: By name, each with `mean`, `std`, `interval` (the central 95%) and `parts`.
        summary: The dict that `summary.json` holds.

    Example:
        >>> import pfem
        >>> solution = pfem.solve("cases/nafems_t4.toml")
        >>> solution.field.std([[0.3, 0.5], [0.6, 0.2]]).shape
        (2,)
        >>> solution.summary["status"]
        'ok'
    """

    def __init__(self, result: Result) -> None:
        self.result = result
        self.case, self.field, self.quantities = result.case, result.field, result.quantities

    @cached_property
    def summary(self) -> dict[str, Any]:
        """The dict that `summary.json` holds."""
        with limited_threads():
            return summarise(self.result)

    def write(self, folder: str | os.PathLike[str], report: bool = False) -> None:
        """Write what `pfem solve` writes.

        Args:
            folder: Where the files go. The results of an earlier solve there are replaced.
            report: Also write `overview.png`, `report.html` and ParaView's `view.py`.

        Example:
            >>> import os, pfem
            >>> pfem.solve("cases/nafems_t4.toml").write("t4.results")
            >>> os.path.exists("t4.results/solution.vtu")
            True
        """
        save_solve(Path(folder), self.result, self.summary, report, to_stderr)


def solve(case: CaseLike, jobs: int | None = None, scheduler: str | None = None) -> Solution:
    """Solve a case, with an error bar on every result. Nothing is written.

    Args:
        case: A `Case`, the path of its file, or a dict of the same tables.
        jobs: The number of processes for the runs of uncertain inputs. By default there is one for each core.
        scheduler: The address of a Dask cluster that does those runs instead.

    Returns:
        The `Solution`. A tolerance or an `expect` that is not met shows in its `summary["status"]`.

    Raises:
        InputError: The case is not valid. The message gives the cause and the cure.

    Example:
        >>> import pfem
        >>> rod = {
        ...     "mesh": {"box": [[0, 1]], "cells": [8], "degree": 2},
        ...     "equation": {"conductivity": 1, "source": 8},
        ...     "boundaries": {"rest": {"value": 0}},
        ...     "quantities": {"middle": {"point": [0.5]}},
        ... }
        >>> round(pfem.solve(rod).quantities["middle"].mean, 6)
        1.0
    """
    model = prepare(case if isinstance(case, Case) else load_case(case))
    return Solution(solve_prepared(model, execution=Execution(jobs, scheduler)))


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
    """Solve a case for every combination of the values of some keys.

    Args:
        case: A `Case`, the path of its file, or a dict of the same tables.
        variations: The values of each key, such as `{"parameters.k": [1, 2]}`. By default, the case's `[sweep]`.
        jobs: The number of processes. By default there is one for each core.
        scheduler: The address of a Dask cluster that does the runs instead.
        out: The folder of results, where finished runs are reused. By default it is `CASE.results` beside the case's
            file. Nothing is written for `False`, or by default for a case that has no file.
        fields: Write each run's VTU files.
        report: Also write `overview.png`, `report.html` and ParaView's `view.py`.
        prune: Remove the runs in the folder that are not part of this sweep.
        progress: Show progress on stderr.

    Returns:
        The rows of `sweep.csv` as dicts, with the last key changing fastest. Each has the `status` of its run.

    Raises:
        InputError: No run is valid, or the folder or the cluster cannot be used.

    Example:
        >>> import pfem
        >>> rod = {
        ...     "mesh": {"box": [[0, 1]], "cells": [8], "degree": 2},
        ...     "equation": {"conductivity": 1, "source": 8},
        ...     "boundaries": {"rest": {"value": 0}},
        ...     "quantities": {"middle": {"point": [0.5]}},
        ... }
        >>> rows = pfem.sweep(rod, {"equation.conductivity": [1, 2, 4]}, jobs=1)
        >>> [round(row["middle.mean"], 6) for row in rows]
        [1.0, 0.5, 0.25]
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
