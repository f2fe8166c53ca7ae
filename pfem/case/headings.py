"""Which column of a table a name means.

A heading that matches exactly wins. Failing that, the unit is ignored, and then the letter case as well.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple
from unicodedata import normalize

_UNIT = re.compile(r"\s*(?:\((.*)\)|\[(.*)\]|/(.*))$")
_MILLI = re.compile(r"m(?=[A-Z])")  # mW is not MW


class Heading(NamedTuple):
    whole: str
    bare: str  # without its unit
    folded: str  # without its letter case too
    unit: str  # or whatever else is in its brackets

    @classmethod
    def of(cls, text: str) -> "Heading":
        whole = " ".join(normalize("NFKC", text).lstrip("#% \ufeff").split())
        bare, *units = _UNIT.split(whole, maxsplit=1)
        unit = _MILLI.sub("milli", "".join(filter(None, units))).casefold().replace(" ", "")
        return cls(whole, bare, " ".join(bare.casefold().replace("_", " ").split()), unit)

    def agrees_with(self, other: "Heading") -> bool:
        return self.unit == other.unit or not (self.unit and other.unit)


def match_headings(names: Sequence[str], cells: Sequence[str]) -> dict[str, list[int]]:
    """The places of the columns that each name may mean. A name that matches none is left out."""
    headings, wanted = list(map(Heading.of, cells)), {name: Heading.of(name) for name in names}
    found: dict[str, list[int]] = {}
    for spelling in ("whole", "bare", "folded"):
        taken = {places[0] for places in found.values() if len(places) == 1}
        matches = {
            name: [
                place
                for place, heading in enumerate(headings)
                if getattr(heading, spelling) == getattr(one, spelling) and one.agrees_with(heading)
                if place not in taken and cells[place]
            ]
            for name, one in wanted.items()
            if name not in found
        }
        # A column that fits two names equally well goes to neither.
        claims = [places for places in matches.values() if len(places) == 1]
        found |= {name: places for name, places in matches.items() if places and claims.count(places) < 2}
    return found
