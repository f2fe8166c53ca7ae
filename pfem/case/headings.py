"""Which column of a table a name means.

A heading that matches exactly wins. Failing that, the unit is ignored, and then the letter case as well.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple
from unicodedata import normalize

_UNIT = re.compile(r"\s*(?:([(\[].*[)\]])|/(.*))$")
_MILLI = re.compile(r"m(?=[A-Z])")  # mW is not MW


class Heading(NamedTuple):
    text: str
    whole: str  # without a comment sign or spare blanks
    bare: str  # without its unit too
    folded: str  # and without its letter case
    brackets: frozenset[str]  # what each holds, which is usually a unit

    @classmethod
    def of(cls, text: str) -> "Heading":
        whole = " ".join(normalize("NFKC", text).lstrip("#% \ufeff").split())
        bare, *rest = _UNIT.split(whole, maxsplit=1)
        brackets = _MILLI.sub("milli", "".join(filter(None, rest))).casefold().replace(" ", "")
        folded = " ".join(bare.casefold().replace("_", " ").split())
        return cls(text, whole, bare, folded, frozenset(re.findall(r"[^()\[\]]+", brackets)))

    def agrees_with(self, other: "Heading") -> bool:
        return self.brackets <= other.brackets or other.brackets <= self.brackets


def match_headings(names: Sequence[str], cells: Sequence[str]) -> dict[str, list[int]]:
    """Return the places of the columns that each name may mean. A name that matches none is left out."""
    headings, wanted = list(map(Heading.of, cells)), {name: Heading.of(name) for name in names}
    found: dict[str, list[int]] = {}
    for spelling in ("text", "whole", "bare", "folded"):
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
