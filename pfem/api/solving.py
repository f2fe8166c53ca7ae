"""`pfem.solve` and `pfem.prepare`."""

from typing import Any

from pfem.api.solution import CaseLike, Solution
from pfem.base.parallel import limited_threads
from pfem.case import Case, load_case
from pfem.errors import InputError, suggest
from pfem.fem.terms import DENSITIES
from pfem.model.checks import check_model
from pfem.model.prepare import Workspace, blaming
from pfem.model.prepare import prepare as prepare_model
from pfem.studies.result import Execution
from pfem.studies.reuse import WarmStartCache
from pfem.studies.solve import solve_prepared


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
    model = prepare_model(case if isinstance(case, Case) else load_case(case))
    return Solution(solve_prepared(model, execution=Execution(jobs, scheduler)))


class PreparedModel:
    """What `pfem.prepare` returns. Call it with values for some parameters, and it returns their `Solution`."""

    def __init__(self, case: Case, execution: Execution) -> None:
        self.case, self._execution, self._workspace = case, execution, Workspace()
        self._cache = WarmStartCache(self._workspace.prepare(case).space, is_in_loop=True)

    def __call__(self, **parameters: Any) -> Solution:
        for name in parameters.keys() - self.case.parameters.keys():
            cure = suggest(name, self.case.parameters) if self.case.parameters else "Add it to [parameters]."
            raise InputError(f"The case has no parameter '{name}'. {cure}")
        case = load_case(self.case, {f"parameters.{name}": value for name, value in parameters.items()})
        model = self._workspace.prepare(case)
        if model.space is self._cache.space:
            with blaming(case), limited_threads():
                check_model(model, DENSITIES if model.problem.is_nonlinear or case.time else ("mass",))
        else:
            self._cache = WarmStartCache(model.space, is_in_loop=True)
        return Solution(solve_prepared(model, execution=self._execution, cache=self._cache))


def prepare(case: CaseLike, jobs: int | None = None, scheduler: str | None = None) -> PreparedModel:
    """Set a case up once, for a loop that solves it with one set of parameters after another.

    The mesh and its numbering are kept, and each solve starts from the earlier ones. A parameter that changes the mesh
    has it built anew.

    Args:
        case: A `Case`, the path of its file, or a dict of the same tables.
        jobs: As for `solve`.
        scheduler: As for `solve`.

    Returns:
        A model to call with parameters by name. Those that are left out have the case's values.

    Example:
        >>> import pfem
        >>> model = pfem.prepare({
        ...     "parameters": {"k": 1},
        ...     "mesh": {"box": [[0, 1]], "cells": [8], "degree": 2},
        ...     "equation": {"conductivity": "k", "source": 8},
        ...     "boundaries": {"rest": {"value": 0}},
        ...     "quantities": {"middle": {"point": [0.5]}},
        ... })
        >>> [round(model(k=k).quantities["middle"].mean, 6) for k in (1, 4)]
        [1.0, 0.25]
    """
    return PreparedModel(case if isinstance(case, Case) else load_case(case), Execution(jobs, scheduler))
