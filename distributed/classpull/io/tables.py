"""Table files, read in batches of rows or in groups of columns so that size does not matter."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from classpull import limits
from classpull.data.cells import Column
from classpull.data.names import Finder, check_distinct
from classpull.data.numbers import Notation, notation_of
from classpull.data.survey import Columns
from classpull.errors import InputError
from classpull.io import parquet
from classpull.io.delimited import Delimited, open_delimited
from classpull.io.header import HEAD_ROWS
from classpull.io.location import Location
from classpull.io.workbook import read_workbook

TEXT_SUFFIXES = (".csv", ".tsv", ".txt", ".tab", ".csv.gz", ".tsv.gz", ".txt.gz")
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
BATCH_CELLS = 1 << 21
TOTAL = re.compile(r"(?i)((grand )?totals?|sum|average|mean):?")


@dataclass(frozen=True)
class TableFile:
    where: Location
    names: list[str]
    content: Delimited | parquet.Parts | pa.Table
    notation: Notation = field(default_factory=Notation)
    opening_notes: Sequence[str] = ()
    named: bool = True
    """Whether the file has a header."""
    typed_by_hand: bool = True

    def __post_init__(self) -> None:
        limits.check("columns", len(self.names), limits.COLUMNS)
        check_distinct(self.names, self.where)

    @property
    def is_parquet(self) -> bool:
        return isinstance(self.content, parquet.Parts)

    @property
    def finder(self) -> Finder:
        return Finder(self.names, self.where if self.named else f"{self.where}, which has no header row,")

    def notes(self) -> list[str]:
        """What the file holds that has not been read as rows."""
        blank = self.content.blank_rows if isinstance(self.content, Delimited) else 0
        return [*self.opening_notes, *[f"Rows with only empty cells were passed over: {blank:,}."] * bool(blank)]

    def estimated_rows(self) -> float:
        if isinstance(self.content, Delimited):
            return self.where.size / self.content.line_bytes
        return self.content.n_rows if isinstance(self.content, parquet.Parts) else len(self.content)

    def pieces(self) -> list[Any]:
        """Parts that can be read independently, in order: Parquet's row groups, or else the whole."""
        return self.content.pieces() if isinstance(self.content, parquet.Parts) else [None]

    def batches(self, piece: Any = None) -> Iterator[pa.Table]:
        """The rows of one piece, or of all, in which case there must be some."""
        last = None
        for last in filter(len, self._batches(piece)):
            yield last
        if last is None and piece is None:
            raise self._no_rows()
        if last is not None and self.typed_by_hand:
            self._refuse_total(last.column(0).to_pylist())

    def _batches(self, piece: Any) -> Iterator[pa.Table]:
        size = max(256, BATCH_CELLS // len(self.names))
        if isinstance(self.content, parquet.Parts):
            return self.content.batches(size, piece)
        if isinstance(self.content, Delimited):
            return self.content.batches()
        return (self.content.slice(start, size) for start in range(0, len(self.content), size))

    def _refuse_total(self, first_column: list[Any]) -> None:
        word = first_column[-1]
        if TOTAL.fullmatch(str(word).strip()) and first_column.count(word) == 1:
            raise InputError(f"The last row of {self.where} starts with {word!r}, like a summary. Remove or rename it.")

    def read(self) -> pa.Table:
        if isinstance(self.content, pa.Table) and len(self.content) and not self.typed_by_hand:
            return self.content
        if isinstance(self.content, parquet.Parts):
            limits.check_shape(self.content.n_rows, len(self.names))
        return pa.concat_tables(self.batches())

    def _no_rows(self) -> InputError:
        return InputError(f"{self.where} has no rows below its header.")

    def columns(self) -> Columns:
        """Parquet stays on disk, and is read a few columns at a time."""
        if not isinstance(parts := self.content, parquet.Parts):
            table = self.read()
            found = dict(zip(self.names, table.columns, strict=True))
            return Columns(self.where, self.names, len(table), lambda names: map(found.get, names), self.notation)
        if not parts.n_rows:
            raise self._no_rows()
        limits.check_shape(parts.n_rows, len(self.names))
        size = max(1, 4 * BATCH_CELLS // parts.n_rows)

        def read(names: Sequence[str]) -> Iterator[Column]:
            for start in range(0, len(names), size):
                yield from parts.read(names[start : start + size]).columns

        return Columns(self.where, self.names, parts.n_rows, read, self.notation)


def is_parquet(where: Location) -> bool:
    return any(
        name.lower().endswith(parquet.SUFFIXES) for name in (where.files() if where.is_folder() else [where.path])
    )


def is_table(where: Location) -> bool:
    return is_parquet(where) or (
        not where.is_folder() and where.path.lower().endswith(TEXT_SUFFIXES + WORKBOOK_SUFFIXES)
    )


def open_table(where: Location) -> TableFile:
    if not where.exists():
        raise InputError(f"There is no file at {where}.")
    if where.path.lower().endswith(TEXT_SUFFIXES):
        text = open_delimited(where)
        return TableFile(where, text.names, text, text.notation, text.header.notes, text.header.named)
    if where.suffix in WORKBOOK_SUFFIXES:
        sheet, header = read_workbook(where)
        head = [cell for column in sheet.slice(0, HEAD_ROWS).columns[:100] for cell in column.to_pylist()]
        notation = notation_of((cell for cell in head if isinstance(cell, str)), "")
        return TableFile(where, sheet.column_names, sheet, notation, header.notes, header.named)
    parts = parquet.open_parquet(where)
    return TableFile(where, list(parts.types), parts, opening_notes=parts.notes, typed_by_hand=False)
