"""The keys of the tables that give names to data."""

from dataclasses import dataclass
from pathlib import Path

from pfem.case.entry import Entry, choice, given, key
from pfem.choices import KERNELS
from pfem.expressions.tables import INTERPOLATIONS, LookupTable


@dataclass(frozen=True)
class ParameterSpec:
    """The table of an uncertain input, or the name of an `array` of the mesh."""

    distribution: str = key(choice(("uniform", "normal", "lognormal")), given)
    low: float | None = key(Entry.number)
    high: float | None = key(Entry.number)
    mean: float | None = key(Entry.number)
    std: float | None = key(Entry.positive)
    kernel: str | None = key(choice(KERNELS))
    length: float | None = key(Entry.positive)
    array: str | None = key(Entry.name)


def _read_columns(entry: Entry) -> tuple[str, ...]:
    form = 'the headings of 1 to 3 arguments and then of the value, such as ["x", "y", "K"]'
    columns = tuple(item.name() for item in entry.items(form, 2, 4))
    if len(set(columns)) < len(columns):
        entry.expected("different headings")
    return columns


@dataclass(frozen=True)
class TableSpec:
    """A function for expressions. The numbers of `points`, `axes` and `values` are kept in `function` alone."""

    points: None = key(Entry.text)
    axes: None = key(Entry.text)
    values: None = key(Entry.text)
    file: Path | None = key(Entry.file)
    columns: tuple[str, ...] = key(_read_columns, ())
    interpolation: str = key(choice(INTERPOLATIONS), INTERPOLATIONS[0])
    function: LookupTable | None = None
    notes: tuple[str, ...] = ()  # what users should know of how the file was read
