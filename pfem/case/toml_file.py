"""Reading a case file, and saying what is wrong with one that is not TOML."""

import re
import tomllib
from pathlib import Path
from typing import Any

from pfem.errors import InputError

MAX_BYTES = 10_000_000

# What the offending line looks like, and the cure. The first match is given.
_CURES = (
    (r"[“”„‘’«»]", 'It has curly quotes. Retype them as straight ones (").'),
    (r"[\u00a0\u202f\u2009\u200b\u3000\ufeff]", "It has a no-break or invisible space. Retype it as a plain space."),
    (r'"[^"]*\\', "A backslash in double quotes starts an escape. Write paths with / instead."),
    (r"[−–]", "It has a typographic dash. Retype it as a plain minus sign (-)."),
    (
        r"=\s*[-+]?[0-9.]+,[0-9]+[-+eE0-9.,]*\s*(#|$|}|, )",
        "Write numbers with a decimal point and no comma (1.5), and lists in [brackets].",
    ),
    (r"[=\[,]\s*[-+]?(\.[0-9]|[0-9]+\.(?![0-9]))", "A number needs a digit on each side of its point, as in 0.5."),
    (r"=\s*(True|False|TRUE|FALSE)\b", "Write true and false in lower case."),
    (
        r"^\s*\[[^\"']*([^\x00-\x7f]|\w +\w|:)[^\"']*\]",
        'Quote a name with spaces, accents or signs, as in [regions."Béton armé"].',
    ),
    (r"^[^=\"']*[^\x00-\x7f][^=\"']*=", 'Quote a name with accents or Greek letters, as in "λ" = 2.'),
    (r"=\s*[^\s\"'\[{]", "Put text and expressions in double quotes, and write numbers without units."),
)


def read_toml(path: Path) -> tuple[str, dict[str, Any]]:
    """Return the text of the file and its tables."""
    text = _read_text(path)
    try:
        return text, tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise InputError(_explain(str(error), text)) from None
    except (RecursionError, ValueError):
        raise InputError("has brackets nested too deeply or a number too long to read. Simplify it.") from None


def _read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror}. Give the path of a case file (.toml).") from None
    if len(data) > MAX_BYTES:
        raise InputError(
            f"is over {MAX_BYTES // 10**6} MB, the limit for a case. Give the path of a case file (.toml)."
        )
    try:
        return data.decode("utf-8-sig").replace("\r\n", "\n").replace("\r", "\n")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(f"line {line} is not UTF-8 text. Save the case file with the encoding UTF-8.") from None


def _explain(reason: str, text: str) -> str:
    if "\0" in text:
        return "is not UTF-8 text. Save the case file with the encoding UTF-8."
    lines = text.rstrip().split("\n")
    place = re.search(r" \(at (?:line (\d+), column \d+|end of document)\)$", reason)
    number = min(int(place[1]), len(lines)) if place and place[1] else len(lines)
    line = lines[number - 1].strip(" \t")[:200]
    reason = reason[: place.start()] if place else reason
    if re.search("twice|overwrite|Duplicate|redefine", reason):
        cure = "Give each table and each key once."
    else:
        general = "Write [table] or key = value, and close every quote and bracket, here and on the line before."
        cure = next((cure for pattern, cure in _CURES if re.search(pattern, line)), general)
    shown = "".join(character if character.isprintable() else " " for character in line)
    return f"line {number} is not valid TOML ({reason}): `{shown}`. {cure}"
