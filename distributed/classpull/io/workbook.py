"""Reading and writing xlsx."""

import datetime
import io
from collections.abc import Iterable
from typing import Any
from zipfile import BadZipFile

import pyarrow as pa

from classpull import limits
from classpull.errors import InputError
from classpull.io.delimited import HEAD_ROWS, find_header
from classpull.io.location import Location

SHEET_ROWS, SHEET_COLUMNS = 1_048_576, 16_384


def read_workbook(where: Location) -> pa.Table:
    """The sheet with the most rows: others are usually notes. Formulas count as their saved values."""
    import openpyxl

    try:
        book = openpyxl.load_workbook(io.BytesIO(where.read()), read_only=True, data_only=True)
    except (BadZipFile, KeyError) as error:
        raise InputError(f"{where} is not an xlsx workbook: {error}") from None
    sheets = []
    for sheet in book.worksheets:
        sheet.reset_dimensions()  # some programs write wrong ones
        sheets.append([row for row in sheet.values if any(cell is not None for cell in row)])
    rows = max(sheets, key=len)
    width = max(map(len, rows), default=0)
    rows = [(*row, *[None] * (width - len(row))) for row in rows]
    place, columns = find_header([[_text(cell) for cell in row] for row in rows[:HEAD_ROWS]], where)
    return pa.table([_column([row[i] for row in rows[place + 1 :]]) for i in columns], list(columns.values()))


def _text(cell: Any) -> str:
    return "" if cell is None else str(cell)


def _column(cells: list[Any]) -> pa.Array:
    kinds = {type(cell) for cell in cells if cell is not None}
    uniform = len(kinds) <= 1 or kinds == {int, float}
    return pa.array(cells if uniform else [None if cell is None else str(cell) for cell in cells])


def write_workbook(batches: Iterable[pa.Table], stream: pa.NativeFile) -> None:
    import openpyxl
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE, WriteOnlyCell

    book = openpyxl.Workbook(write_only=True)
    sheet, count = book.create_sheet(), 1

    def cell(value: Any) -> Any:
        if value is None or (isinstance(value, int | float | datetime.date) and not getattr(value, "tzinfo", None)):
            return None if value != value else value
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
