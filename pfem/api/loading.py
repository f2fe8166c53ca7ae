"""`pfem.load`, which opens a folder of results."""

import json
import os
from pathlib import Path

from pfem.api.solution import Solution
from pfem.base.parallel import limited_threads
from pfem.errors import InputError
from pfem.io.output.folder import ResultFolder
from pfem.io.output.manifest import read_manifest
from pfem.io.output.summary import FORMAT
from pfem.io.store.archive import reading
from pfem.io.store.results import ARCHIVE, read_result


def load(folder: str | os.PathLike[str]) -> Solution:
    """Open the results of a solve, or of one run of a sweep. The folder needs nothing else, and may have been moved.

    Args:
        folder: What `pfem solve` or `Solution.write` wrote.

    Returns:
        The `Solution`, with the field, the quantities and the summary that were written.

    Raises:
        InputError: The folder holds no results, or damaged ones.

    Example:
        >>> import pfem
        >>> solution = pfem.solve("cases/nafems_t4.toml")
        >>> solution.write("t4.results")
        >>> pfem.load("t4.results").quantities == solution.quantities
        True
    """
    path = Path(folder)
    ResultFolder(path).recover()
    written = read_manifest(path, bool) if path.is_dir() and not (path / ARCHIVE).exists() else {}
    if not any((path / name).exists() or name in written for name in ("summary.json", ARCHIVE)):
        is_sweep = (path / "sweep.csv").exists()
        cure = (
            "Give one of its runs, which the column `folder` of sweep.csv lists"
            if is_sweep
            else "Give a folder such as CASE.results"
        )
        raise InputError(f"{path}: {'is a sweep' if is_sweep else 'is no folder of results'}. {cure}.")
    with reading(path / "summary.json"):
        summary = json.loads((path / "summary.json").read_bytes())
        if summary["format"] != FORMAT:
            raise InputError(f"{path}: was written by pfem {summary['version']}. Install that version to open it.")
    if written and written.keys().isdisjoint((ARCHIVE, "solution.vtu")):
        raise InputError(
            f"{path}: was written without its field. Read summary.json, or run it again without --no-fields."
        )
    with limited_threads():
        if (path / ARCHIVE).exists() or ARCHIVE in written:
            solution = Solution(read_result(path / ARCHIVE, summary))
        else:
            from pfem.io.store.from_vtu import result_from_vtu

            solution = Solution(result_from_vtu(path / "solution.vtu", summary))
    solution.summary = summary
    return solution
