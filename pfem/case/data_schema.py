"""The keys of the tables that give names to data."""

from dataclasses import dataclass

from pfem.case.entry import Entry, choice, given, key
from pfem.choices import KERNELS


@dataclass(frozen=True)
class ParameterSpec:
    """The table of an uncertain input."""

    distribution: str = key(choice(("uniform", "normal", "lognormal")), given)
    low: float | None = key(Entry.number)
    high: float | None = key(Entry.number)
    mean: float | None = key(Entry.number)
    std: float | None = key(Entry.positive)
    kernel: str | None = key(choice(KERNELS))
    length: float | None = key(Entry.positive)
