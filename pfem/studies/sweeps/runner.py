"""One run of a sweep, as a worker does it. It needs none of the user's files."""

import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pfem.base.temporary import TemporaryFolderError, using_temporary_files
from pfem.case import Case
from pfem.errors import InputError
from pfem.mesh.mesh import Mesh
from pfem.model.prepare import Workspace
from pfem.studies.result import Execution, Result
from pfem.studies.reuse import WarmStartCache
from pfem.studies.solve import solve_prepared

# Turns a result into what is sent back. It must be a function that can be pickled.
Finish = Callable[[Result], Any]


@dataclass(frozen=True)
class Failure:
    reason: str


class SweepRunner:
    def __init__(self, mesh: Mesh | None, readings: bytes, finish: Finish) -> None:
        """`mesh` and `readings` are what the cases' mesh file and file of measurements hold."""
        self._workspace, self._readings, self._finish = Workspace(mesh), readings, finish
        self._cache: WarmStartCache | None = None

    def forget(self) -> None:
        if self._cache:
            self._cache.forget()

    def __call__(self, case: Case) -> Any:
        try:
            if case.measurements is None or case.measurements.file is None:
                return self._run(case)
            with using_temporary_files(), tempfile.TemporaryDirectory() as folder:
                file = Path(folder, case.measurements.file.name)
                file.write_bytes(self._readings)
                return self._run(replace(case, measurements=replace(case.measurements, file=file)))
        except TemporaryFolderError:
            raise
        except InputError as error:
            return Failure(str(error))
        except MemoryError:
            return Failure("the machine ran out of memory. Use fewer --jobs, fewer cells or a lower degree.")
        except Exception as error:
            return Failure(f"{type(error).__name__}: {error}")

    def _run(self, case: Case) -> Any:
        model = self._workspace.prepare(case)
        if self._cache is None or self._cache.space is not model.space:
            self._cache = WarmStartCache(model.space)
        return self._finish(solve_prepared(model, execution=Execution(jobs=1), cache=self._cache))
