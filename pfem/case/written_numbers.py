"""Numbers as a spreadsheet writes them, with either decimal mark and perhaps with groups of thousands."""

import re
from collections.abc import Callable, Iterable, Sequence

LARGEST = 1e100  # squares and their sums stay finite
DECIMAL_MARKS = (".", ",")
# Where no number shows the decimal mark. Spreadsheets of every language write tabs, so those show nothing.
_USUAL_MARKS = {",": ".", " ": ".", "|": ".", ";": ","}
_NEAR_THOUSANDS = 100  # beside smaller decimals alone, 21,375 is more likely a slip than twenty-one thousand
_OTHER = {".": ",", ",": "."}
_BLANK_GROUPS = re.compile(r"(?<=\d)[ '’\u00a0\u202f\u2009](?=\d{3}(?!\d))")
_FORMS = {
    mark: re.compile(rf"[-+]?((\d+|[1-9]\d{{0,2}}([{other}]\d{{3}})+)([{mark}]\d*)?|[{mark}]\d+)([eEdD][-+]?\d+)?")
    for mark, other in _OTHER.items()
}


def _readings(text: str) -> dict[str, float]:
    """Return the number that the text is under each decimal mark that fits it."""
    text = _BLANK_GROUPS.sub("", text).replace("−", "-").removeprefix("'")
    return {
        mark: float(text.replace(other, "").replace(mark, ".").lower().replace("d", "e"))
        for mark, other in _OTHER.items()
        if _FORMS[mark].fullmatch(text)
    }


def is_number(text: str) -> bool:
    return bool(_readings(text))


def marks_shown(cells: Iterable[str]) -> set[str]:
    """Return the decimal marks of the numbers that can be read in one way only."""
    return {mark for text in set(cells) if len(readings := _readings(text)) == 1 for mark in readings}


def decimal_marks(column: Sequence[str], in_table: set[str], delimiter: str) -> dict[str, str]:
    """Map the mark in a number such as 1,234 or 1.234 to its column's decimal mark, where that shows.

    `in_table` are the marks that the numbers of all columns show.
    """
    if len(own := marks_shown(column)) == 1:
        mark = own.pop()
        sizes = [abs(readings[mark]) for text in column if (readings := _readings(text)).keys() == {mark}]
        return dict.fromkeys(DECIMAL_MARKS if max(sizes) >= _NEAR_THOUSANDS else mark, mark)
    if own:
        return {mark: mark for mark in own}
    if in_table:
        shown = in_table | set("." * (delimiter == ","))
        return dict.fromkeys(DECIMAL_MARKS, shown.pop()) if len(shown) == 1 else {}
    # A column with 500 beside 1,500 has no fixed count of decimals, so those zeros may be of thousands.
    is_ragged = any(map(str.isdigit, column)) and any(re.search(r",\d\d0$", text) for text in column)
    return {} if is_ragged else {mark: mark for mark in _USUAL_MARKS.get(delimiter, "")}


def to_number(text: str, marks: Callable[[], dict[str, str]]) -> float:
    """Read a number, or raise `ValueError` with the rest of a sentence about the text. `marks` is asked in doubt."""
    readings = _readings(text)
    if not readings:
        raise ValueError("which is not a number. Give the number alone, without a unit or a remark.")
    values = set(readings.values())
    if len(values) > 1:
        values = {readings[decimal] for mark, decimal in marks().items() if mark in text}
    if len(values) != 1:
        low, high = sorted(readings.values(), key=abs)
        raise ValueError(f'which may be {low:g} or {high:g}. Give the decimal mark, as `decimal = "."` or `","`.')
    if abs(value := values.pop()) > LARGEST:
        raise ValueError("which is too large. Correct it or delete the row.")
    return value
