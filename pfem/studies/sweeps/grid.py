"""The combinations of a sweep."""

import hashlib
import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from math import prod
from typing import Any

from pfem.case import Case
from pfem.case.keys import clean_copy, split_key
from pfem.case.overrides import read_changes
from pfem.errors import InputError

MOST_RUNS = 100_000  # each is a folder, and more are likelier a slip than a plan
_LONGEST_LABEL = 60  # characters in a folder's name, so that paths stay under the limit of Windows
_LONGEST_VALUE = 20  # characters of each value in it
RUN_NAME = re.compile(r".*-[0-9a-f]{12}")
SCENARIO = "scenario"  # its column
Runs = Sequence[Mapping[str, Any]]


@dataclass(frozen=True, eq=False)
class Point:
    settings: Mapping[str, Any]  # a value for each column of the table
    name: str  # made of the settings and not of the place in the grid, so that a grid can grow
    overrides: Mapping[str, Any] = field(default_factory=dict)

    def __str__(self) -> str:
        return ", ".join(f"{key} = {value_text(value)}" for key, value in self.settings.items())


def points_of(case: Case, runs: Runs | None = None) -> list[Point]:
    """Return each scenario with each of the `runs`, or with each combination of the case's sweep.

    The last key changes fastest. A combination that comes twice is the same object.
    """
    if not (runs or (runs is None and (case.sweep or case.scenarios))):
        raise InputError(
            "There is nothing to sweep. Give --vary parameters.k=1,2,4, "
            'a [sweep] table with "parameters.k" = [1, 2, 4], or some [scenarios.NAME].'
        )
    sizes = [len(case.scenarios)] * bool(case.scenarios) + (
        [len(runs)] if runs else list(map(len, case.sweep.values()))
    )
    if prod(sizes) > MOST_RUNS:
        raise InputError(
            f"sweep: {' x '.join(map(str, sizes))} values make {prod(sizes):,} runs, and the limit is {MOST_RUNS:,}. "
            "Use fewer values, or give the parameters distributions and run `pfem solve`."
        )
    changes = (
        [dict(zip(case.sweep, values, strict=True)) for values in product(*case.sweep.values())]
        if not runs
        else [_read_run(case, run, number) for number, run in enumerate(runs)]
    )
    keys = list(dict.fromkeys(key for run in changes for key in run))
    known: dict[str, Point] = {}
    points = []
    for scenario, base in case.scenarios.items() or [("", {})]:
        label = {SCENARIO: scenario} if case.scenarios else {}
        usual = {key: base[key] if key in base else _written(case, key) for key in keys}
        for run in changes:
            name = _name(label | run)
            overrides = {key: value for key, value in base.items() if key not in run} | run
            points.append(known.setdefault(name, Point(label | usual | run, name, overrides)))
    return points


def _read_run(case: Case, run: Mapping[str, Any], number: int) -> dict[str, Any]:
    as_scenario = clean_copy(run, None, ("scenarios", str(number)))
    return read_changes(as_scenario, f"run {number}", list(case.parameters))


def _written(case: Case, key: str) -> Any:
    """Return what a run that does not set the key has for it, or None if the case leaves it out."""
    value: Any = case.written
    for part in split_key(key):
        table = dict(zip(map(str, range(len(value))), value, strict=True)) if isinstance(value, list) else value
        value = table.get(part) if isinstance(table, dict) else None
    return value


def value_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)


def _name(settings: Mapping[str, Any]) -> str:
    """Return a name that is readable where it can be, safe on every file system, and distinct by its digest."""
    label = ",".join(
        f"{key.rpartition('.')[2]}_{value_text(value)[-_LONGEST_VALUE:]}" for key, value in settings.items()
    )
    digest = hashlib.sha256(json.dumps(sorted(settings.items()), default=str).encode()).hexdigest()[:12]
    return f"{re.sub(r'[^A-Za-z0-9.,+-]+', '_', label or 'case')[:_LONGEST_LABEL].strip('.-_')}-{digest}"
