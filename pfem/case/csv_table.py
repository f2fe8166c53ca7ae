"""Tables of numbers with named columns, as spreadsheets and loggers save them.

The headings are the first row that names the most of the wanted columns, under whichever delimiter splits it so.
A row below them is data if it has a number in one of those columns, unless it is marked as a comment or a total.
Every other row that is not empty is skipped, and named in a note.
"""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from pfem.case.headings import Heading, match_headings
from pfem.case.written_numbers import DECIMAL_MARKS, decimal_marks, is_number, marks_shown, to_number
from pfem.errors import InputError

MAX_BYTES = 20_000_000
MOST_TITLE_CHARACTERS = 100_000  # far more than any logger writes above its headings
_MOST_TITLE_ROWS = 1000
_DELIMITERS = ("\t", ";", ",", "|", " ")
_MOST_QUOTED = 10  # skipped rows whose text a note shows
_MOST_LISTED = 100  # further ones, by number
_QUOTED_CHARACTERS = 40

_CELL_ERROR = r"#N/A|#[A-Z/0]+[!?]"  # such as #DIV/0!
_NUMBER_LIKE = re.compile(rf"[-+−.,']*\d|{_CELL_ERROR}")
NO_VALUE = re.compile(r"|-+|\?|#.*|n/?a|nan|null|none", re.IGNORECASE)
# A row of # alone is how a spreadsheet copies a number from a column that is too narrow.
_COMMENT = re.compile(rf"(?!{_CELL_ERROR}|##+$)#|//")
_NUMBERED_NAME = re.compile(r"#\d")
TOTAL = re.compile(r"((grand |sub)?totals?|sum|mean|average):?", re.IGNORECASE)


class TableRow(NamedTuple):
    number: int  # from 1 at the top of the file, as a spreadsheet counts
    cells: list[str]


class CsvTable:
    """The headings of a table, and the rows that have been added. Messages leave the file's name to the caller."""

    def __init__(
        self, text: str, required: Sequence[str], optional: Sequence[str], decimal: str | None, max_rows: int
    ) -> None:
        """`decimal` is the decimal mark, if the case gives it."""
        self.delimiter, self.headings = _find_headings(text, required, optional)
        self.columns = self._find_columns(required, optional)  # the places of the wanted columns that are there
        self.rows: list[TableRow] = []  # of data, each with a cell for every heading
        self.decimal = decimal
        self._required, self._max_rows = required, max_rows
        self._skipped: list[tuple[TableRow, str]] = []
        self._marks: dict[int, dict[str, str]] = {}

    def _find_columns(self, required: Sequence[str], optional: Sequence[str]) -> dict[str, int]:
        number, cells = self.headings
        found = match_headings([*required, *optional], cells)
        if missing := [name for name in required if name not in found]:
            shown = ", ".join(filter(None, cells))[: 3 * _QUOTED_CHARACTERS]
            raise InputError(
                f"{f'row {number} ({shown})' if shown else 'the table'} has no column '{missing[-1]}'. "
                f"It needs the headings {', '.join(required)}. Give the file's own in `columns`."
            )
        for name, places in found.items():
            if len(places) > 1:
                raise InputError(
                    f"row {number}: there are {len(places)} columns '{name}' ({', '.join(cells[at] for at in places)})."
                    " Give the whole heading of one in `columns`, or rename the others."
                )
        return {name: places[0] for name, places in found.items()}

    def add_rows(self, text: str, rows_above: int = 0) -> int:
        """Add the data among these rows of the file, and return the number of the last row."""
        headings, numeric, number = self.headings, list(self.columns.values()), rows_above
        for number, given in _split(text, self.delimiter, rows_above):
            if not any(given) or given == headings.cells:
                continue
            row = TableRow(number, given + [""] * (len(headings.cells) - len(given)))
            if number < headings.number:
                if all(is_number(row.cells[self.columns[name]]) for name in self._required):
                    self._skipped.append((row, "above the headings"))
            elif any("\n" in cell and re.search(r"\n.*\d.*[,;\t| ].*\d", cell) for cell in given):
                raise InputError(f"row {number}: a quotation mark takes in the rows below it. Close or remove it.")
            elif reason := _reason_to_skip(row.cells, numeric):
                self._skipped.append((row, reason))
            elif any(map(is_number, given[len(headings.cells) :])):
                raise InputError(
                    f"row {number}: has {len(given)} cells under {len(headings.cells)} headings. Give each column a "
                    "heading; numbers with decimal commas need semicolons or tabs between them."
                )
            else:
                self.rows.append(row)
                self.check_length(len(self.rows))
        return number

    def check_length(self, count: int) -> None:
        if count > self._max_rows:
            raise InputError(f"has more than {self._max_rows:,} rows of numbers, the limit. Average neighbouring ones.")

    @property
    def notes(self) -> list[str]:
        return [_skipped_note(self._skipped)] if self._skipped else []

    def cells(self, column: int) -> list[str]:
        return [row.cells[column] for row in self.rows]

    def number(self, row: TableRow, name: str, cure_if_missing: str = "Fill it in or delete the row") -> float:
        """Ask only when all rows have been added, since the others decide what 1,234 means."""
        text = row.cells[self.columns[name]]
        if NO_VALUE.fullmatch(text):
            raise InputError(f"row {row.number}: {name} is missing ({quoted(text)}). {cure_if_missing}.")
        try:
            return to_number(text, lambda: self._marks_in(self.columns[name]))
        except ValueError as error:
            raise InputError(f"row {row.number}: {name} is {quoted(text)}, {error}") from None

    def _marks_in(self, column: int) -> dict[str, str]:
        if self.decimal:
            return dict.fromkeys(DECIMAL_MARKS, self.decimal)
        if column not in self._marks:
            self._marks[column] = decimal_marks(self.cells(column), self._marks_shown, self.delimiter)
        return self._marks[column]

    @cached_property
    def _marks_shown(self) -> set[str]:
        return marks_shown(cell for row in self.rows for cell in row.cells)


def quoted(cell: str) -> str:
    return repr(cell[:_QUOTED_CHARACTERS]) if cell else "an empty cell"


def read_bytes(path: Path, max_bytes: int) -> bytes:
    try:
        if path.stat().st_size > max_bytes:
            raise InputError(f"is over {max_bytes // 10**6} MB, the limit. Give fewer rows.")
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror}. Check the path and its permissions.") from None


def as_text(data: bytes) -> tuple[str, list[str]]:
    """Return the text, and a note if it was taken to be Windows-1252."""
    from bs4.dammit import UnicodeDammit  # slow to import

    # Latin-1 takes the five bytes that Windows-1252 lacks.
    decoded = UnicodeDammit(data, user_encodings=["utf-8", "windows-1252", "latin-1"])
    text = decoded.unicode_markup or ""
    if "\0" in text:
        raise InputError("is a workbook, or other data that is not text. Save it as CSV with the encoding UTF-8.")
    note = "it is not UTF-8, and was read as Windows-1252. If a name looks wrong, save it as CSV UTF-8."
    return text.removesuffix("\x1a"), [note] * (decoded.original_encoding in ("windows-1252", "latin-1"))


def _split(text: str, delimiter: str, rows_above: int = 0) -> Iterator[TableRow]:
    if delimiter == " ":
        # Columns lined up with blanks. A unit beside a heading is no column.
        text = re.sub(r"(?<=\w) +(?=[(\[])", "", text.replace("\t", " "))
        text = re.sub(r"(?<![^\r\n])([#%]) +", "\\1\u00a0", text)  # nor is a comment sign
    number, lines = rows_above, io.StringIO(text, newline=None)
    try:
        for number, cells in enumerate(csv.reader(lines, delimiter=delimiter, skipinitialspace=True), rows_above + 1):
            yield TableRow(number, [cell.strip() for cell in cells])
    except csv.Error:
        raise InputError(f"row {number + 1}: a cell never ends. Close its quotation mark.") from None


def _find_headings(text: str, required: Sequence[str], optional: Sequence[str]) -> tuple[str, TableRow]:
    """Return the delimiter, and the row of headings."""
    names = [*required, *optional]
    words = {Heading.of(name).folded for name in names}

    def fit(candidate: tuple[str, TableRow]) -> tuple[bool, bool, int]:
        delimiter, row = candidate
        alike = [cell for cell in row.cells if Heading.of(cell).folded in words]
        found = match_headings(names, alike) if alike else {}
        is_complete = found.keys() >= set(required)
        # Words in a title can look like headings, so blanks count only where nothing else does.
        return is_complete, is_complete and delimiter != " ", len(found)

    top = text[:MOST_TITLE_CHARACTERS]
    rows = ((delimiter, row) for delimiter in _DELIMITERS for row in islice(_split(top, delimiter), _MOST_TITLE_ROWS))
    return max(rows, key=fit, default=(",", TableRow(0, [])))


def _reason_to_skip(cells: list[str], numeric_columns: list[int]) -> str | None:
    is_name = 0 not in numeric_columns and _NUMBERED_NAME.match(cells[0])
    if _COMMENT.match(cells[0]) and not is_name:
        return "a comment"
    if not any(_NUMBER_LIKE.match(cells[column]) for column in numeric_columns):
        return "no numbers"
    return "a total or an average" if TOTAL.fullmatch(next(filter(None, cells))) else None


def _skipped_note(skipped: list[tuple[TableRow, str]]) -> str:
    """Note the skipped rows. Those with numbers come first, since they may have been meant as data."""
    ranked = sorted(skipped, key=lambda entry: not any(map(is_number, entry[0].cells)))
    listed = [
        f"{row.number} ({reason}: {', '.join(filter(None, row.cells))[:_QUOTED_CHARACTERS]!r})"
        for row, reason in ranked[:_MOST_QUOTED]
    ]
    rest = [str(row.number) for row, _ in ranked[_MOST_QUOTED:]]
    listed += rest[:_MOST_LISTED] + [f"and {len(rest) - _MOST_LISTED:,} more"] * (len(rest) > _MOST_LISTED)
    cure = " To have a row read, change its label." * any(map(is_number, ranked[0][0].cells))
    return f"skipped row{'s' * (len(skipped) > 1)} {', '.join(listed)}.{cure}"
