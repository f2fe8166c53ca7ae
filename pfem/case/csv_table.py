"""Tables of numbers with named columns, as spreadsheets and loggers save them.

The headings are the first row that names the most of the wanted columns, under whichever delimiter splits it so.
A row below them is data if it has a number in one of those columns, unless it is marked as a comment or a total.
Every other row that is not empty is skipped, and named in a note.
"""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np
from numpy import ndarray

from pfem.case.written_numbers import decimal_marks, is_number, to_number
from pfem.errors import InputError

MAX_BYTES, _MAX_GRID_BYTES = 20_000_000, 1_000_000_000
_DELIMITERS = ("\t", ";", ",", "|", " ")
_MOST_TITLE_ROWS, _MOST_TITLE_CHARACTERS = 1000, 100_000  # far more than any logger writes above its headings
_MOST_QUOTED = 10  # skipped rows whose text a note shows
_MOST_LISTED = 100  # further ones, by number
_QUOTED_CHARACTERS = 40

_CELL_ERROR = r"#N/A|#[A-Z/0]+[!?]"  # such as #DIV/0!
_NUMBER_LIKE = re.compile(rf"[-+−.,']*\d|{_CELL_ERROR}")
_MISSING = re.compile(r"|-+|\?|#.*|n/?a|nan|null|none", re.IGNORECASE)
# A row of # alone is how a spreadsheet copies a number from a column that is too narrow.
_COMMENT = re.compile(rf"(?!{_CELL_ERROR}|##+$)#|//")
_NUMBERED_NAME = re.compile(r"#\d")
_TOTAL = re.compile(r"((grand |sub)?totals?|sum|mean|average):?", re.IGNORECASE)


@dataclass(frozen=True)
class TableRow:
    number: int  # from 1 at the top of the file, as a spreadsheet counts
    cells: list[str]


@dataclass(frozen=True, eq=False)
class CsvTable:
    headings: TableRow
    columns: dict[str, int]  # the places of the wanted columns that are there
    rows: list[TableRow]  # of data, each with a cell for every heading
    notes: list[str]  # what was skipped or assumed
    decimal_marks: dict[str, str]
    delimiter: str

    def find_column(self, names: Sequence[str]) -> int | None:
        """The place of the first of these that is a heading."""
        keys = list(map(_key, self.headings.cells))
        return next((keys.index(key) for key in map(_key, names) if key in keys), None)

    def number(self, row: TableRow, name: str, cure_if_missing: str = "Fill it in or delete the row") -> float:
        text = row.cells[self.columns[name]]
        shown = repr(text[:_QUOTED_CHARACTERS]) if text else "an empty cell"
        if _MISSING.fullmatch(text):
            raise InputError(f"row {row.number}: {name} is missing ({shown}). {cure_if_missing}.")
        try:
            return to_number(text, self.decimal_marks)
        except ValueError as error:
            raise InputError(f"row {row.number}: {name} is {shown}, {error}") from None


def read_csv_table(path: Path, required: Sequence[str], optional: Sequence[str] = (), *, max_rows: int) -> CsvTable:
    """Read a table that has columns of numbers with these headings. Messages leave the file's name to the caller."""
    return _parse(*_read_text(path, MAX_BYTES), required, optional, max_rows)


def read_numbers(path: Path, names: Sequence[str], *, max_rows: int) -> tuple[ndarray, ndarray, list[str]]:
    """The same for a table that may be long: its numbers (rows, names), each row's place in the file, and notes."""
    text, is_windows_1252 = _read_text(path, _MAX_GRID_BYTES)
    end_of_top = text.find("\n", _MOST_TITLE_CHARACTERS) + 1 or len(text)
    table = _parse(text[:end_of_top], is_windows_1252, names, (), max_rows)
    rest = _plain_rows(text[end_of_top:], table, names)
    if rest is None:
        table, rest = _parse(text, is_windows_1252, names, (), max_rows), np.empty((0, len(names)))
    if not table.rows:
        missing = f"there are no numbers under the headings in row {table.headings.number}. Add some rows."
        raise InputError(" Note: ".join([missing, *table.notes]))
    top = [[table.number(row, name) for name in names] for row in table.rows]
    places = np.r_[[row.number for row in table.rows], text.count("\n", 0, end_of_top) + 1 + np.arange(len(rest))]
    return np.concatenate([top, rest]), places, table.notes


def _plain_rows(text: str, top: CsvTable, names: Sequence[str]) -> ndarray | None:
    """The rows below the top of a table, all at once. None unless they hold only numbers, one for each heading."""
    mark = "," if top.decimal_marks == {",": ","} and top.delimiter != "," else "."
    data = text.rstrip().encode()
    if not data or data.translate(None, f"0123456789eE+- \r\n{mark}{top.delimiter}".encode()):
        return None
    if top.decimal_marks.get(mark) != mark:
        return None
    try:
        delimiter = None if top.delimiter == " " else top.delimiter
        rows = np.loadtxt(io.BytesIO(data.replace(mark.encode(), b".")), delimiter=delimiter, ndmin=2)
    except ValueError:
        return None
    is_whole = rows.shape[1] == len(top.headings.cells) and np.isfinite(rows).all()
    return rows[:, [top.columns[name] for name in names]] if is_whole else None


def _parse(
    text: str, is_windows_1252: bool, required: Sequence[str], optional: Sequence[str], max_rows: int
) -> CsvTable:
    delimiter, headings = _find_headings(text, required, optional)
    keys = list(map(_key, headings.cells))
    columns = {name: keys.index(_key(name)) for name in (*required, *optional) if _key(name) in keys}
    for name in columns:
        if (count := keys.count(_key(name))) > 1:
            raise InputError(f"row {headings.number}: there are {count} columns '{name}'. Rename all but one.")

    rows: list[TableRow] = []
    skipped: list[tuple[TableRow, str]] = []
    for given in _split(text, delimiter):
        if not any(given.cells) or given.cells == headings.cells:
            continue
        row = TableRow(given.number, given.cells + [""] * (len(keys) - len(given.cells)))
        if row.number < headings.number:
            if all(is_number(row.cells[columns[name]]) for name in required):
                skipped.append((row, "above the headings"))
        elif any(re.search(r"\n.*\d.*[,;\t| ].*\d", cell) for cell in row.cells):
            raise InputError(f"row {row.number}: a quotation mark takes in the rows below it. Close or remove it.")
        elif reason := _reason_to_skip(row.cells, list(columns.values())):
            skipped.append((row, reason))
        elif any(map(is_number, row.cells[len(keys) :])):
            raise InputError(
                f"row {row.number}: has {len(row.cells)} cells under {len(keys)} headings. Give each column a heading; "
                "numbers with decimal commas need semicolons or tabs between them."
            )
        elif len(rows) == max_rows:
            raise InputError(f"has more than {max_rows:,} rows of numbers, the limit. Average neighbouring ones.")
        else:
            rows.append(row)

    notes = [_skipped_note(skipped)] if skipped else []
    if is_windows_1252:
        notes.append("it is not UTF-8, and was read as Windows-1252. If a name looks wrong, save it as CSV UTF-8.")
    marks = decimal_marks([row.cells[column] for row in rows for column in columns.values()], delimiter)
    return CsvTable(headings, columns, rows, notes, marks, delimiter)


def _read_text(path: Path, max_bytes: int) -> tuple[str, bool]:
    """The text, and whether it was taken to be Windows-1252."""
    try:
        if path.stat().st_size > max_bytes:
            raise InputError(f"is over {max_bytes // 10**6} MB, the limit. Give fewer rows.")
        from bs4.dammit import UnicodeDammit  # slow to import

        # Latin-1 takes the five bytes that Windows-1252 lacks.
        decoded = UnicodeDammit(path.read_bytes(), user_encodings=["utf-8", "windows-1252", "latin-1"])
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror}. Check the path and its permissions.") from None
    text = decoded.unicode_markup or ""
    if "\0" in text:
        raise InputError("is a workbook, or other data that is not text. Save it as CSV with the encoding UTF-8.")
    return text.removesuffix("\x1a"), decoded.original_encoding in ("windows-1252", "latin-1")


def _key(heading: str) -> str:
    """A heading without its case, its unit and any comment sign."""
    bare = re.sub(r"\s*(\(.*\)|\[.*\]|/.*)$", "", heading.lstrip("#% \u00a0\ufeff"))
    return " ".join(bare.casefold().replace("_", " ").split())


def _split(text: str, delimiter: str) -> Iterator[TableRow]:
    if delimiter == " ":
        # Columns lined up with blanks. A unit beside a heading is no column.
        text = re.sub(r"(?<=\w) +(?=[(\[])", "", text.replace("\t", " "))
        text = re.sub(r"(?<![^\r\n])([#%]) +", "\\1\u00a0", text)  # nor is a comment sign
    number, lines = 0, io.StringIO(text, newline=None)
    try:
        for number, cells in enumerate(csv.reader(lines, delimiter=delimiter, skipinitialspace=True), 1):
            yield TableRow(number, [cell.strip() for cell in cells])
    except csv.Error:
        raise InputError(f"row {number + 1}: a cell never ends. Close its quotation mark.") from None


def _find_headings(text: str, required: Sequence[str], optional: Sequence[str]) -> tuple[str, TableRow]:
    """The delimiter, and the row of headings."""
    needed, wanted = set(map(_key, required)), set(map(_key, (*required, *optional)))

    def fit(candidate: tuple[str, TableRow]) -> tuple[bool, bool, int]:
        delimiter, row = candidate
        found = wanted.intersection(map(_key, row.cells))
        # Words in a title can look like headings, so blanks count only where nothing else does.
        return needed <= found, needed <= found and delimiter != " ", len(found)

    top = text[:_MOST_TITLE_CHARACTERS]
    rows = ((delimiter, row) for delimiter in _DELIMITERS for row in islice(_split(top, delimiter), _MOST_TITLE_ROWS))
    best = max(rows, key=fit, default=(",", TableRow(0, [])))
    keys = set(map(_key, best[1].cells))
    if missing := [name for name in required if _key(name) not in keys]:
        shown = ", ".join(filter(None, best[1].cells))[: 3 * _QUOTED_CHARACTERS]
        where = f"row {best[1].number} ({shown})" if keys & wanted else "the table"
        raise InputError(f"{where} has no column '{missing[-1]}'. It needs the headings {', '.join(required)}.")
    return best


def _reason_to_skip(cells: list[str], numeric_columns: list[int]) -> str | None:
    is_name = 0 not in numeric_columns and _NUMBERED_NAME.match(cells[0])
    if _COMMENT.match(cells[0]) and not is_name:
        return "a comment"
    if not any(_NUMBER_LIKE.match(cells[column]) for column in numeric_columns):
        return "no numbers"
    return "a total or an average" if _TOTAL.fullmatch(next(filter(None, cells))) else None


def _skipped_note(skipped: list[tuple[TableRow, str]]) -> str:
    """Rows with numbers come first, since they may have been meant as data."""
    ranked = sorted(skipped, key=lambda entry: not any(map(is_number, entry[0].cells)))
    listed = [
        f"{row.number} ({reason}: {', '.join(filter(None, row.cells))[:_QUOTED_CHARACTERS]!r})"
        for row, reason in ranked[:_MOST_QUOTED]
    ]
    rest = [str(row.number) for row, _ in ranked[_MOST_QUOTED:]]
    listed += rest[:_MOST_LISTED] + [f"and {len(rest) - _MOST_LISTED:,} more"] * (len(rest) > _MOST_LISTED)
    cure = " To have a row read, change its label." * any(map(is_number, ranked[0][0].cells))
    return f"skipped row{'s' * (len(skipped) > 1)} {', '.join(listed)}.{cure}"
