"""What the text of a STEP file says, and the kernel does not: its unit, its accuracy, and whether it is whole."""

import re
from typing import NamedTuple

from pfem.errors import InputError

_PREFIXES = {"$": 1e3, ".KILO.": 1e6, ".DECI.": 100, ".CENTI.": 10, ".MILLI.": 1, ".MICRO.": 1e-3, ".NANO.": 1e-6}
_STRING = r"'(?:[^']|'')*'"
_COMMENT = r"/\*.*?\*/"


class StepUnits(NamedTuple):
    name: str
    millimetres: float  # in one unit
    accuracy: float  # in millimetres: points that are nearer count as one


def for_the_kernel(text: str) -> str:
    """Remove unset names, which crash the kernel, and instance names, which hide those of parts.

    >>> for_the_kernel("#1=CLOSED_SHELL($,(#2)); #3=NEXT_ASSEMBLY_USAGE_OCCURRENCE('1','it''s',$,#4,#5,$);")
    "#1=CLOSED_SHELL('',(#2)); #3=NEXT_ASSEMBLY_USAGE_OCCURRENCE('','','',#4,#5,$);"
    """
    unset = r"(?P<unset>(?:=\s*\w+|REPRESENTATION_ITEM)\s*\()\s*\$"
    instance = rf"(?P<instance>NEXT_ASSEMBLY_USAGE_OCCURRENCE\s*\()(?:\s*(?:{_STRING}|\$)\s*,){{3}}"

    def mended(match: re.Match[str]) -> str:
        if match["instance"]:
            return f"={match['instance']}'','','',"
        return f"{match['unset']}''" if match["unset"] else match[0]

    return re.sub(rf"{_STRING}|{_COMMENT}|=\s*{instance}|{unset}", mended, text, flags=re.DOTALL)


def declared_units(text: str) -> StepUnits:
    """Return the units that the file declares, and refuse one that is not whole.

    >>> units = "DATA; #1=(GLOBAL_UNIT_ASSIGNED_CONTEXT((#2))); #2=(LENGTH_UNIT() SI_UNIT(.CENTI.,.METRE.));"
    >>> declared_units(units + "#3=UNCERTAINTY_MEASURE_WITH_UNIT(LENGTH_MEASURE(1.E-2),#2); END-ISO-10303-21;")
    StepUnits(name='centimetres', millimetres=10, accuracy=0.1)
    """
    text = re.sub(r"\s+", "", re.sub(rf"({_STRING})|{_COMMENT}", r"\1", text, flags=re.DOTALL))
    if "END-ISO-10303-21" not in text:
        raise InputError("it is cut short, or is no STEP file: it lacks the last line of one. Export it again.")
    bare = re.sub(r"'[^']*'", "", text)
    if lost := set(re.findall(r"#(\d+)", bare)) - set(re.findall(r";#(\d+)=", bare)) - {"0"}:
        # The kernel would read the rest, and leave out faces or whole solids.
        raise InputError(f"it is damaged: it refers to #{min(lost, key=int)}, and does not hold it. Export it again.")
    entities = dict(re.findall(r"(#\d+)=([^;]*(?:UNIT|MEASURE)[^;]*);", text))

    def unit(reference: str) -> tuple[str, float]:
        if metric := re.search(r"SI_UNIT\((?:\*,)?([^,]*),\.METRE\.", entities[reference]):
            return metric[1].strip(".$").lower() + "metres", _PREFIXES[metric[1]]
        name, measure = re.findall(r"CONVERSION_BASED_UNIT\('([^']*)',(#\d+)", entities[reference])[0]
        factor, base = re.findall(r"MEASURE\(([^)]*)\),(#\d+)", entities[measure])[0]
        return f"the unit '{name.lower()}'", float(factor) * unit(base)[1]

    contexts = re.findall(r"GLOBAL_UNIT_ASSIGNED_CONTEXT\(\(([^)]*)\)", text)
    references = [each for context in contexts for each in context.split(",")]
    units = [unit(reference) for reference in references if "LENGTH_UNIT" in entities.get(reference, "")]
    stated = re.findall(r"UNCERTAINTY_MEASURE_WITH_UNIT\(LENGTH_MEASURE\(([^)]*)\),(#\d+)", text)
    accuracy = max((float(size) * unit(of)[1] for size, of in stated if of in references), default=0)
    if len({round(length, 12) for _, length in units}) > 1:
        names = " and ".join(dict.fromkeys(name for name, _ in units))
        return StepUnits(f"{names}, and all its lengths were converted to millimetres", 1, accuracy)
    return StepUnits(*units[0], accuracy) if units else StepUnits("no unit", 1, accuracy)
