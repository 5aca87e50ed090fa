"""Table files, read in batches of rows or in groups of columns so that size does not matter."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import dataset as ds

from classpull import limits
from classpull.errors import InputError
from classpull.io import delimited
from classpull.io.location import Location
from classpull.io.workbook import read_workbook

TEXT_SUFFIXES = (".csv", ".tsv", ".txt", ".tab", ".csv.gz", ".tsv.gz", ".txt.gz")
PARQUET_SUFFIXES = (".parquet", ".pq")
BATCH_CELLS = 1 << 21
TOTAL = re.compile(r"(?i)((grand )?totals?|sum|average|mean):?")


@dataclass(frozen=True)
class TableFile:
    where: Location
    names: list[str]
    content: delimited.Dialect | ds.Dataset | pa.Table
    decimal: str = "."

    def __post_init__(self) -> None:
        limits.check("columns", len(self.names), limits.COLUMNS)
        if twice := [name for name, count in Counter(name.strip() for name in self.names).items() if count > 1]:
            raise InputError(f"{self.where} has more than one column named {twice[0]!r}. Give each its own name.")

    @property
    def is_parquet(self) -> bool:
        return isinstance(self.content, ds.Dataset)

    def estimated_rows(self) -> float:
        if isinstance(self.content, delimited.Dialect):
            return self.where.size / self.content.line_bytes
        return self.content.count_rows() if isinstance(self.content, ds.Dataset) else len(self.content)

    def pieces(self) -> list[Any]:
        """Parts that can be read independently, in order: Parquet's row groups, or else the whole."""
        if not isinstance(self.content, ds.Dataset):
            return [None]
        return [group for file in self.content.get_fragments() for group in file.split_by_row_group()]

    def batches(self, piece: Any = None) -> Iterator[pa.Table]:
        """The rows of one piece, or of all, in which case there must be some."""
        last = None
        for last in filter(len, self._batches(piece)):
            yield last
        if last is None and piece is None:
            raise self._no_rows()
        if last is not None and not self.is_parquet:
            self._refuse_total(last.column(0).to_pylist())

    def _batches(self, piece: Any) -> Iterator[pa.Table]:
        size = max(256, BATCH_CELLS // len(self.names))
        if isinstance(self.content, ds.Dataset):
            for group in self.pieces() if piece is None else [piece]:
                found = group.to_batches(self.content.schema, batch_size=size, batch_readahead=1)
                yield from (pa.Table.from_batches([batch]) for batch in found)
        elif isinstance(self.content, pa.Table):
            yield from (self.content.slice(start, size) for start in range(0, len(self.content), size))
        else:
            yield from delimited.read_batches(self.where, self.content)

    def _refuse_total(self, first_column: list[Any]) -> None:
        word = first_column[-1]
        if TOTAL.fullmatch(str(word).strip()) and first_column.count(word) == 1:
            raise InputError(f"The last row of {self.where} starts with {word!r}, like a summary. Remove or rename it.")

    def read(self) -> pa.Table:
        if isinstance(self.content, ds.Dataset):
            limits.check_shape(self.content.count_rows(), len(self.names))
        return pa.concat_tables(self.batches())

    def _no_rows(self) -> InputError:
        return InputError(f"{self.where} has no rows below its header.")

    def columns(self, a_few_at_a_time: bool) -> Iterator[tuple[str, pa.ChunkedArray]]:
        if not a_few_at_a_time:
            yield from zip(self.names, self.read().itercolumns(), strict=True)
            return
        assert isinstance(self.content, ds.Dataset)
        if not (count := self.content.count_rows()):
            raise self._no_rows()
        limits.check_shape(count, len(self.names))
        size = max(1, BATCH_CELLS // count)
        for start in range(0, len(self.names), size):
            names = self.names[start : start + size]
            table = self.content.to_table(columns={name: ds.field(name) for name in names})
            yield from zip(names, table.itercolumns(), strict=True)


def is_table(where: Location) -> bool:
    if where.is_folder():
        return any(name.lower().endswith(PARQUET_SUFFIXES) for name in where.files())
    return where.path.lower().endswith((*TEXT_SUFFIXES, *PARQUET_SUFFIXES, ".xlsx"))


def open_table(where: Location, samples_as_columns: bool = False) -> TableFile:
    if not where.exists():
        raise InputError(f"There is no file at {where}.")
    if where.path.lower().endswith(TEXT_SUFFIXES):
        dialect = delimited.sniff(where)
        file = TableFile(where, list(dialect.columns.values()), dialect, dialect.decimal)
    elif where.suffix == ".xlsx":
        sheet = read_workbook(where)
        words = [cell for column in sheet.slice(0, 200).columns for cell in column.to_pylist() if isinstance(cell, str)]
        file = TableFile(where, sheet.column_names, sheet, delimited.decimal_mark(words, ""))
    else:
        try:
            parquet = ds.dataset(where.path, format="parquet", filesystem=where.system, partitioning="hive")
        except (pa.ArrowException, OSError) as error:
            raise InputError(f"Cannot read {where} as Parquet: {error}") from None
        file = TableFile(where, parquet.schema.names, parquet)
    if samples_as_columns:
        turned = transpose(file.read())
        return TableFile(where, turned.column_names, turned, file.decimal)
    return file


def transpose(table: pa.Table) -> pa.Table:
    """The first column becomes the header, and the header the first column. Every cell becomes text."""
    first, *others = (column.cast(pa.string()).fill_null("") for column in table.columns)
    cells = pa.chunked_array([chunk for column in others for chunk in column.chunks], pa.string())
    turned = cells.combine_chunks().take(np.arange(len(cells)).reshape(len(others), len(table)).T.ravel())
    columns = [turned.slice(row * len(others), len(others)) for row in range(len(table))]
    corner, *header = table.column_names
    return pa.table([pa.array(header, pa.string()), *columns], [corner, *first.to_pylist()])
