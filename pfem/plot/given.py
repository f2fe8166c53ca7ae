"""What the functions of `pfem.plot` are given: a solution, or a bare field."""

from dataclasses import replace

import numpy as np

from pfem.base.expressions.syntax import SOLUTION
from pfem.case import load_case
from pfem.errors import InputError, suggest
from pfem.fem.flows import Flows
from pfem.field import Field
from pfem.io.output.terminal import by_field
from pfem.io.store.results import model_for
from pfem.plot.style import SolutionLike, SummarisedResult
from pfem.studies.result import Result, SolverRecord

# Any mesh fits this case. Its own box is never meshed.
BARE_CASE = {"mesh": {"box": [[0, 1]], "cells": 1}, "equation": {"conductivity": 1}, "output": {"flow_lines": 0}}


def solved(given: object) -> SolutionLike:
    """Return the argument if it is a solution, and otherwise refuse it."""
    if isinstance(getattr(given, "result", None), Result):
        return given  # type: ignore[return-value]
    cure = "A bare field, or one component of a vector field such as field[0], is drawn by plot.mean and plot.std."
    raise InputError(f"solution must be what pfem.solve or pfem.load returns, not a {type(given).__name__}. {cure}")


def of_field(solution: SolutionLike, name: str | None) -> SolutionLike:
    """Return one field as a solution, with only its own quantities and sensors. None stands for the main field."""
    whole, name = solution.result, name or SOLUTION
    if name not in whole.model.mesh.fields:
        raise InputError(f"The case has no field '{name}'. {suggest(name, whole.model.mesh.fields)}")
    if whole.model.mesh.is_plain:
        return solution
    result, case, summary = whole.of_field(name), whole.model.fields[name].case, by_field(solution.summary)[name]
    # Readings of any field inform all of them.
    model = replace(result.model, case=replace(case, measurements=whole.case.measurements))
    quantities = {word: one for word, one in whole.quantities.items() if word in case.quantities}
    placement = whole.case.placement
    is_own = {"sensors": case.measurements, "placement": placement and (placement.field or SOLUTION) == name}
    summary = {key: value for key, value in summary.items() if is_own.get(key, True)}
    return SummarisedResult(replace(result, model=model, quantities=quantities), summary)


def solved_or_field(given: object) -> SolutionLike:
    """Return a solution as it is, and a bare field as that of a case with no conditions and no quantities."""
    if not isinstance(given, Field):
        return solved(given)
    model, solver = model_for(load_case(BARE_CASE), given), SolverRecord(0, "converged", np.empty(0))
    return SummarisedResult(Result(model, given, {}, given.space.size, solver, Flows({}, 0.0, {}, {})), {})
