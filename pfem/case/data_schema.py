"""The keys of the tables that give names to data."""

from dataclasses import dataclass
from pathlib import Path

from pfem.base.choices import KERNELS
from pfem.base.expressions.distributions import Distribution, FrozenValue
from pfem.base.expressions.joint_law import JointLaw
from pfem.base.expressions.tables import INTERPOLATIONS, LookupTable, Span
from pfem.case.csv_table import NO_VALUE
from pfem.case.entry import Entry, choice, given, key
from pfem.case.written_numbers import DECIMAL_MARKS
from pfem.case.written_times import DATE_ORDERS

_DISTRIBUTIONS = ("uniform", "normal", "lognormal", "triangular", "gumbel", "weibull")


def _read_kind(entry: Entry) -> str:
    return entry.value.name if isinstance(entry.value, FrozenValue) else entry.choice(_DISTRIBUTIONS)


def _read_length(entry: Entry) -> float | tuple[float, ...]:
    if not isinstance(entry.value, list):
        return entry.positive()
    return tuple(item.positive() for item in entry.items("a length, or a list with one for each axis", 1, 3))


def read_correlations(entry: Entry) -> tuple[tuple[str, str, float], ...]:
    form, found = 'a list of two names and a number each, such as [["k", "h", 0.6]]', dict[frozenset[str], tuple]()
    scalars = {name: law for name, law in entry.scope.parameters.items() if isinstance(law, Distribution)}
    for row in entry.items(form, 0):
        *named, strength = row.items(form, 3, 3)
        for item in named:
            if item.name() not in scalars or scalars[item.name()].is_field:
                item.fail(
                    f"'{item.name()}' is no uncertain number. Name a parameter that has a distribution and no kernel."
                )
        if len(pair := frozenset(item.name() for item in named)) < 2 or pair in found:
            row.fail("names one input twice, or repeats a pair. Remove it.")
        if not -1 < strength.number() < 1:
            strength.expected(
                "between -1 and 1 (for a full correlation, write one input as an expression of the other)"
            )
        found[pair] = (*(item.name() for item in named), strength.number())
    if (group := JointLaw(scalars, tuple(found.values())).impossible_group()) is not None:
        entry.fail(
            f"no distribution has these correlations among {', '.join(group)}: their matrix is not positive definite. "
            "A pair that is left out counts as 0. Weaken them, or give the missing pairs."
        )
    return tuple(found.values())


@dataclass(frozen=True)
class ParameterSpec:
    """The table of an uncertain input, or the name of an `array` of the mesh."""

    distribution: str = key(_read_kind, given)
    low: float | None = key(Entry.number)
    mode: float | None = key(Entry.number)
    high: float | None = key(Entry.number)
    mean: float | None = key(Entry.number)
    std: float | None = key(Entry.positive)
    kernel: str | None = key(choice(KERNELS))
    length: float | tuple[float, ...] | None = key(_read_length)
    array: str | None = key(Entry.name)


def _read_columns(entry: Entry) -> tuple[str, ...]:
    form = 'the headings of 1 to 3 arguments and then of the value, such as ["x", "y", "K"]'
    columns = tuple(item.name() for item in entry.items(form, 2, 4))
    if len(set(columns)) < len(columns):
        entry.expected("different headings")
    return columns


def _read_missing(entry: Entry) -> tuple[float, ...]:
    """Return the numbers among the values. A cell with no number is a gap whenever the key is given."""
    items = entry.items("a number or a list of numbers", 0) if isinstance(entry.value, list) else [entry]
    return tuple(item.number() for item in items if not NO_VALUE.fullmatch(str(item.value)))


@dataclass(frozen=True)
class Notation:
    """How a file writes its numbers and dates. None leaves it to the file to show."""

    decimal: str | None = key(choice(DECIMAL_MARKS))
    dates: str | None = key(choice(DATE_ORDERS))


@dataclass(frozen=True)
class SensorColumns:
    """The headings of a sensor table, where they are not these names."""

    x: str | None = key(Entry.name)
    y: str | None = key(Entry.name)
    z: str | None = key(Entry.name)
    value: str | None = key(Entry.name)
    std: str | None = key(Entry.name)
    time: str | None = key(Entry.name)
    name: str | None = key(Entry.name)


@dataclass(frozen=True)
class TableSpec(Notation):
    """A function for expressions. The numbers of `points`, `axes` and `values` are kept in `function` alone."""

    points: None = key(Entry.text)
    axes: None = key(Entry.text)
    values: None = key(Entry.text)
    file: Path | None = key(Entry.file)
    columns: tuple[str, ...] = key(_read_columns, ())
    interpolation: str = key(choice(INTERPOLATIONS), INTERPOLATIONS[0])
    missing: tuple[float, ...] | None = key(_read_missing)
    beyond: str | None = key(choice(("hold", "repeat")))
    function: LookupTable | None = None
    spans: tuple[Span, ...] = ()  # what a file covers of each argument
    notes: tuple[str, ...] = ()  # what users should know of how the file was read
