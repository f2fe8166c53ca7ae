"""What the text of a STEP file says, and the kernel does not: its unit, and whether it is whole."""

import re

from pfem.errors import InputError

_PREFIXES = {"$": 1e3, ".KILO.": 1e6, ".DECI.": 100, ".CENTI.": 10, ".MILLI.": 1, ".MICRO.": 1e-3, ".NANO.": 1e-6}


def declared_unit(text: str) -> tuple[str, float]:
    """Its name, and its length in millimetres. A file that is not whole is refused.

    >>> units = "DATA; #1=(GLOBAL_UNIT_ASSIGNED_CONTEXT((#2))); #2=(LENGTH_UNIT() SI_UNIT(.CENTI.,.METRE.));"
    >>> declared_unit(units + "END-ISO-10303-21;")
    ('centimetres', 10)
    """
    text = re.sub(r"\s+", "", re.sub(r"('[^']*')|/\*.*?\*/", r"\1", text, flags=re.DOTALL))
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
    if len({round(length, 12) for _, length in units}) > 1:
        names = " and ".join(dict.fromkeys(name for name, _ in units))
        return f"{names}, and all its lengths were converted to millimetres", 1
    return units[0] if units else ("no unit", 1)
