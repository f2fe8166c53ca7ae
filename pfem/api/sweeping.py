"""`pfem.sweep`."""

import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, Literal

from pfem.api.solution import CaseLike
from pfem.case import load_case
from pfem.errors import InputError
from pfem.io.output.folder import folder_beside
from pfem.io.output.progress import ProgressLine
from pfem.studies.result import Execution, silent


def sweep(
    case: CaseLike,
    variations: Mapping[str, Iterable[Any]] | Iterable[Mapping[str, Any]] | None = None,
    jobs: int | None = None,
    scheduler: str | None = None,
    *,
    out: str | os.PathLike[str] | Literal[False] | None = None,
    fields: bool = True,
    report: bool = False,
    prune: bool = False,
    progress: bool = True,
) -> list[dict[str, Any]]:
    """Solve a case for every combination of the values of some keys, or for a list of runs, in each of its scenarios.

    Args:
        case: A `Case`, the path of its file, or a dict of the same tables.
        variations: The values of each key, such as `{"parameters.k": [1, 2]}`, or the overrides of each run, such as
            `[{"parameters.k": 1}, {"parameters.k": 2, "mesh.degree": 2}]`. By default, the case's `[sweep]`.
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

    runs = None
    if variations is not None and not isinstance(variations, Mapping):
        runs, variations = list(variations) if isinstance(variations, Iterable) else [], {}
        if not runs or not all(isinstance(run, Mapping) for run in runs):
            raise InputError(
                "variations must be a dict of keys and their values, such as {'parameters.k': [1, 2, 4]}, "
                "or a list with a dict for each run."
            )
    listed = {
        key: list(values) if isinstance(values, Iterator) else values for key, values in (variations or {}).items()
    }
    case = load_case(case, {} if variations is None else {"sweep": listed})
    beside = folder_beside(case.path) if case.path and out is None else None
    options = SweepOptions(Path(out) if out else beside, Execution(jobs, scheduler), fields, report, prune, runs)
    if report and options.folder is None:
        raise InputError("report=True needs a folder to write to. Give one as out.")
    with ProgressLine() as line:
        return Sweep(case, options, line if progress else silent, line.say).run()
