"""Reading and writing xlsx."""

import datetime
import io
import math
import warnings
import zlib
from collections.abc import Iterable
from typing import Any
from zipfile import BadZipFile

import pyarrow as pa

from classpull import limits
from classpull.data.names import abridged
from classpull.errors import InputError
from classpull.io.header import HEAD_ROWS, Header, find_header
from classpull.io.location import Location

SHEET_ROWS, SHEET_COLUMNS, CELL_CHARACTERS = 1_048_576, 16_384, 32_767
EXACT = 10**15
"""A spreadsheet keeps 15 digits of a number."""
DAMAGE = (BadZipFile, zlib.error, SyntaxError, LookupError, ValueError, TypeError, EOFError, OSError, RuntimeError)


def read_workbook(where: Location) -> tuple[pa.Table, Header]:
    """The visible sheet with the most rows: others are usually notes. Formulas count as their saved values."""
    import openpyxl

    content, sheets = io.BytesIO(where.read()), {}
    try:
        with warnings.catch_warnings(action="ignore"):  # of styles and extensions that are not needed
            book = openpyxl.load_workbook(content, read_only=True, data_only=True)
            for sheet in (sheet for sheet in book.worksheets if sheet.sheet_state == "visible"):
                sheet.reset_dimensions()  # some programs write wrong ones
                sheets[sheet.title] = [row for row in sheet.values if any(_text(cell).strip() for cell in row)]
        title = max(sheets, key=lambda name: len(sheets[name]))
    except DAMAGE as error:
        raise InputError(f"{where} is damaged, or is not an xlsx workbook: {error}") from None
    width = max(map(len, sheets[title]), default=0)
    rows = [(*row, *[None] * (width - len(row))) for row in sheets[title]]
    header = find_header([[_text(cell) for cell in row] for row in rows[:HEAD_ROWS]], where)
    others = [name for name in book.sheetnames if name != title]
    header.notes.insert(0, f"The sheet {title!r} was read{f', and not {abridged(others)}' if others else ''}.")
    columns = [_column([row[i] for row in rows[header.first_row :]]) for i in header.columns]
    return pa.table(columns, list(header.columns.values())), header


def _text(cell: Any) -> str:
    return "" if cell is None else str(cell)


def _column(cells: list[Any]) -> pa.Array:
    kinds = {type(cell) for cell in cells if cell is not None}
    if kinds == {int, float} or (kinds == {int} and max(abs(cell or 0) for cell in cells) >= 1 << 63):
        return pa.array([None if cell is None else float(cell) for cell in cells])
    return pa.array(cells if len(kinds) <= 1 else [None if cell is None else str(cell) for cell in cells])


def write_workbook(batches: Iterable[pa.Table], stream: pa.NativeFile) -> None:
    import openpyxl
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE, WriteOnlyCell

    book = openpyxl.Workbook(write_only=True)
    sheet, count = book.create_sheet(), 1

    def cell(value: Any) -> Any:
        if value is None or value != value:
            return None
        if _fits_a_cell(value):
            return value
        limits.check("characters for a workbook's cell", len(str(value)), CELL_CHARACTERS, "Write CSV or Parquet.")
        if ILLEGAL_CHARACTERS_RE.search(str(value)):
            raise InputError(f"A workbook cannot hold the control characters in {value!r}. Write CSV or Parquet.")
        text = WriteOnlyCell(sheet, str(value))
        text.data_type = "s"  # or =1+1 would be a formula
        return text

    for batch in batches:
        limits.check("columns for a workbook", batch.num_columns, SHEET_COLUMNS, "Write CSV or Parquet.")
        limits.check("rows for a workbook", count + len(batch), SHEET_ROWS, "Write CSV or Parquet.")
        if count == 1:
            sheet.append([cell(name) for name in batch.column_names])
        for row in zip(*(column.to_pylist() for column in batch.columns), strict=True):
            sheet.append([cell(value) for value in row])
        count += len(batch)
    saved = io.BytesIO()
    book.save(saved)
    stream.write(saved.getbuffer())


def _fits_a_cell(value: Any) -> bool:
    """Whether a spreadsheet has a type that keeps the value whole. Anything else is written as text."""
    if isinstance(value, datetime.date):
        return value.year >= 1900 and not getattr(value, "tzinfo", None)
    return math.isfinite(value) if isinstance(value, float) else isinstance(value, int) and abs(value) < EXACT
