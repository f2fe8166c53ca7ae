"""The columns of a table that may have millions of rows.

It is read in blocks. NumPy reads a block of plain rows at once, and any other block goes through `CsvTable`.
"""

import io
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray

from pfem.case.csv_table import MOST_TITLE_CHARACTERS, NO_VALUE, TOTAL, CsvTable
from pfem.case.data_schema import TableSpec
from pfem.case.written_numbers import DECIMAL_MARKS, LARGEST, marks_shown
from pfem.case.written_times import Timestamps, read_timestamps, timestamp_columns
from pfem.errors import InputError

MOST_ROWS = 20_000_000
_NO_DATA_ROW = re.compile(rf"\n[ \t,;|\"]*(#|//|{TOTAL.pattern})", re.IGNORECASE)
_BRIDGE = 'Fill it in, or set `missing = ""` to take such cells for gaps'


class Columns(NamedTuple):
    rows: ndarray  # the number of each in the file
    arguments: list[ndarray | Timestamps]
    values: ndarray  # nan where a cell has no number
    notes: list[str]


class _RowBlock(NamedTuple):
    rows: ndarray
    numbers: dict[int, ndarray]  # by the place of the column
    texts: dict[int, Sequence[str]]


def read_columns(text: str, spec: TableSpec) -> Columns:
    """Return the `columns` of a table. Dates and clock times, in one column or in two, make one argument."""
    table = CsvTable(text, spec.columns, (), spec.decimal, MOST_ROWS)
    pieces, last_row = _pieces(text.replace("\r\n", "\n").replace("\r", "\n").rstrip()), 0
    while not table.rows and (piece := next(pieces, None)) is not None:
        last_row = table.add_rows(piece, last_row)
    if not table.rows:
        missing = f"there are no numbers under the headings in row {table.headings.number}. Add some rows."
        raise InputError(" Note: ".join([missing, *table.notes]))
    places = [table.columns[name] for name in spec.columns]
    times = {place: parts for place in places[:-1] if (parts := tuple(timestamp_columns(table, place)))}
    textual = sorted({part for parts in times.values() for part in parts})
    numeric = [place for place in places if place not in textual or place == places[-1]]

    blocks, plain = [], _PlainRows(table, numeric, textual)
    for piece in pieces:
        if (block := plain.read(piece, last_row)) is None:
            last_row = table.add_rows(piece, last_row)
        else:
            blocks.append(block)
            last_row += len(block.rows)
        table.check_length(last_row - table.headings.number)
    numbers = {place: _numbers(table, name, spec) for name, place in table.columns.items() if place in numeric}
    blocks.append(
        _RowBlock(np.array([row.number for row in table.rows]), numbers, {at: table.cells(at) for at in textual})
    )

    rows = np.concatenate([block.rows for block in blocks])
    order, notes = np.argsort(rows, kind="stable"), table.notes
    found = {place: np.concatenate([block.numbers[place] for block in blocks])[order] for place in numeric}
    arguments: dict[int, ndarray | Timestamps] = {place: found[place] for place in numeric[:-1]}
    others = np.column_stack([found[place] for place in numeric[:-1]]) if len(numeric) > 1 else None
    for parts, place in {parts: place for place, parts in times.items()}.items():
        cells = [" ".join(row) for block in blocks for row in zip(*(block.texts[at] for at in parts), strict=True)]
        arguments[place] = read_timestamps([cells[row] for row in order.tolist()], rows[order], spec.dates, others)
        if len(parts) > 1:
            notes.append(f"the columns {' and '.join(table.headings.cells[at] for at in parts)} are read as one.")
    return Columns(rows[order], [arguments[at] for at in places if at in arguments], found[places[-1]], notes)


def _numbers(table: CsvTable, name: str, spec: TableSpec) -> ndarray:
    if name != spec.columns[-1]:
        return np.array([table.number(row, name) for row in table.rows])
    column, has_gaps = table.columns[name], spec.missing is not None
    return np.array(
        [
            np.nan if has_gaps and NO_VALUE.fullmatch(row.cells[column]) else table.number(row, name, _BRIDGE)
            for row in table.rows
        ]
    )


def _pieces(text: str) -> Iterator[str]:
    """Yield whole rows. A piece does not end between two quotation marks."""
    start = 0
    while start < len(text):
        end, quotes = start, 0
        while end < len(text) and (end == start or quotes % 2):
            further = text.find("\n", end + (1 if quotes else MOST_TITLE_CHARACTERS)) + 1 or len(text)
            end, quotes = further, quotes + text.count('"', end, further)
        yield text[start:end]
        start = end


class _PlainRows:
    """A reader of rows that are like those at the top of a table, with a finite number in each numeric column."""

    def __init__(self, top: CsvTable, numeric: list[int], textual: list[int]) -> None:
        self._numeric, self._textual, self._delimiter = numeric, textual, top.delimiter
        self._width, self._headed = len(top.rows[-1].cells), len(top.headings.cells)
        shown = marks_shown(cell for row in top.rows for cell in row.cells) or set("." * (top.delimiter in ", |"))
        self._mark = top.decimal or (shown.pop() if len(shown) == 1 else None)

    def read(self, text: str, rows_above: int) -> _RowBlock | None:
        if text.isspace() or _NO_DATA_ROW.search(f"\n{text}"):
            return None
        # A number with any mark but the known decimal one is spoilt, so that its block is read with care.
        with_points = text
        for mark in (mark for mark in DECIMAL_MARKS if mark != self._delimiter):
            with_points = with_points.replace(mark, "." if mark == self._mark else "?")
        kinds = [(str(place), float if place in self._numeric else "U1") for place in range(self._width)]
        try:
            numbers = self._load(with_points, dtype=kinds, ndmin=1)
            texts = self._load(text, dtype=object, usecols=self._textual, ndmin=2).T if self._textual else ()
        except ValueError:
            return None
        columns = {place: numbers[str(place)] for place in self._numeric}
        is_plain = (
            len(numbers) == text.count("\n") + (not text.endswith("\n"))
            and all((np.abs(column) <= LARGEST).all() for column in columns.values())
            and all((numbers[str(place)] == "").all() for place in range(self._headed, self._width))
        )
        rows = rows_above + 1 + np.arange(len(numbers))
        return _RowBlock(rows, columns, dict(zip(self._textual, texts, strict=True))) if is_plain else None

    def _load(self, text: str, **options: Any) -> ndarray:
        delimiter = None if self._delimiter == " " else self._delimiter
        return np.loadtxt(io.StringIO(text), delimiter=delimiter, quotechar='"', comments=None, **options)
