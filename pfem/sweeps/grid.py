"""The combinations of a sweep."""

import hashlib
import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from math import prod
from typing import Any

from pfem.errors import InputError

MOST_RUNS = 100_000  # each is a folder, and more are likelier a slip than a plan
_LONGEST_LABEL, _LONGEST_VALUE = 60, 20  # characters in a name, so that paths stay under the limit of Windows
RUN_NAME = re.compile(r".*-[0-9a-f]{12}")


@dataclass(frozen=True, eq=False)
class Point:
    settings: Mapping[str, Any]
    name: str  # made of the settings and not of the place in the grid, so that a grid can grow

    def __str__(self) -> str:
        return ", ".join(f"{key} = {value_text(value)}" for key, value in self.settings.items())


def points_of(variations: Mapping[str, Sequence[Any]]) -> list[Point]:
    """The last key changes fastest. A combination that comes twice is the same object."""
    if not variations:
        raise InputError(
            "There is nothing to sweep. Give --vary parameters.k=1,2,4, "
            'or a [sweep] table with "parameters.k" = [1, 2, 4].'
        )
    sizes = [len(values) for values in variations.values()]
    if prod(sizes) > MOST_RUNS:
        raise InputError(
            f"sweep: {' x '.join(map(str, sizes))} values make {prod(sizes):,} runs, and the limit is {MOST_RUNS:,}. "
            "Use fewer values, or give the parameters distributions and run `pfem solve`."
        )
    known: dict[str, Point] = {}
    combinations = (dict(zip(variations, values, strict=True)) for values in product(*variations.values()))
    return [known.setdefault(name := _name(settings), Point(settings, name)) for settings in combinations]


def value_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)


def _name(settings: Mapping[str, Any]) -> str:
    """Readable where it can be, safe on every file system, and distinct by its digest."""
    label = ",".join(
        f"{key.rpartition('.')[2]}_{value_text(value)[-_LONGEST_VALUE:]}" for key, value in settings.items()
    )
    digest = hashlib.sha256(json.dumps(sorted(settings.items()), default=str).encode()).hexdigest()[:12]
    return f"{re.sub(r'[^A-Za-z0-9.,+-]+', '_', label)[:_LONGEST_LABEL].strip('.-_')}-{digest}"
