"""The files that `suggest` and `audit` write: numbered rows of DATA, whose labels can come back through --labels."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from classpull.data import cells
from classpull.data.cells import Column
from classpull.data.names import loosely
from classpull.data.numbers import Notation, parse
from classpull.data.survey import Columns
from classpull.errors import InputError
from classpull.io.tables import TableFile

ROW, LABEL = "classpull_row", "label"
"""Rows count from 1, below any header."""
COMPARED_COLUMNS = 20


def is_worklist(file: TableFile) -> bool:
    return file.finder.get(ROW) is not None


def worklist(places: np.ndarray, added: Mapping[str, Any], own: pa.Table) -> pa.Table:
    """The rows' numbers, the `added` columns, and the rows' `own`, of which any with a taken name gets a suffix."""
    columns = {ROW: places + 1, **added}
    for name, column in zip(own.column_names, own.columns, strict=True):
        while loosely(name) in map(loosely, [ROW, *added]) or name in columns:
            name += ".data"
        columns[name] = column
    return pa.table(columns)


def as_columns(frame: pd.DataFrame) -> Mapping[str, pa.Array]:
    """Labels that are objects become text, since they may be of mixed types."""
    return {
        name: pa.array(column.map(str, "ignore").astype(object) if column.dtype == object else column, from_pandas=True)
        for name, column in frame.items()
    }


def rows_at(file: TableFile, places: np.ndarray, names: Sequence[str]) -> pa.Table:
    """Some columns of the rows at these places, in their order. The file is read a batch at a time."""
    order, parts, done = np.argsort(places), [], 0
    for batch in file.batches() if names else ():
        inside = places[order[slice(*np.searchsorted(places, [done, done + len(batch)], sorter=order))]]
        parts.append(batch.select(names).take(inside - done))
        done += len(batch)
    return pa.concat_tables(parts).take(np.argsort(order)) if parts else pa.table({})


def label_column(file: TableFile, given: str | None) -> str:
    """The given one, or else the one after the rows' numbers."""
    after = file.names[file.names.index(file.finder(ROW, "for the rows")) + 1 :][:1]
    found = file.finder.get(given or "".join(after)) or file.finder.get(LABEL)
    return found or file.finder(given or LABEL, "for the labels")


def filled_in(
    y: np.ndarray | None, data: Columns, files: Sequence[TableFile], label: str | None
) -> tuple[Any, list[str]]:
    """The data's labels, overridden by each that the files give, and a note on each file."""
    words = np.full(data.n_rows, "", object)
    if y is not None:
        words[~pd.isna(y)] = [str(value) for value in y[~pd.isna(y)]]
    notes = []
    for file in files:
        table, name = file.read(), label_column(file, label)
        places = _places(table, file, data.n_rows)
        _check_same_rows(table.drop_columns([name]), places, file, data)
        given = cells.labels(table[name], file.notation.decimal)
        known = ~pd.isna(given)
        words[places[known]] = [str(value) for value in given[known]]
        notes.append(f"{file.where} labels {known.sum():,} of its {len(table):,} rows.")
    return cells.labels(pa.chunked_array([words], pa.string())), notes


def _places(table: pa.Table, file: TableFile, n_rows: int) -> np.ndarray:
    column = table[file.finder(ROW, "for the rows")]
    found = parse(column, file.notation).values
    for row in np.flatnonzero(~((found >= 1) & (found <= n_rows) & (found % 1 == 0)) | pd.Index(found).duplicated())[
        :1
    ]:
        raise InputError(
            f"{file.where} has {ROW} {column[row].as_py()!r}, which is repeated or is not from 1 to {n_rows:,}."
        )
    return found.astype(int) - 1


def _check_same_rows(table: pa.Table, places: np.ndarray, file: TableFile, data: Columns) -> None:
    """A spreadsheet rounds numbers and rewrites dates, so half of the cells are enough."""
    shared = [name for name in data.names if name in table.column_names and name != ROW][:COMPARED_COLUMNS]
    pairs = zip(shared, data.read(shared), strict=True)
    agree = [_agree(table[name], file.notation, ours.take(places), data.notation) for name, ours in pairs]
    for row in np.flatnonzero(2 * np.sum(agree, 0) < len(agree))[:1]:
        raise InputError(
            f"The row with {ROW} {places[row] + 1} in {file.where} is not that row of {data.where}, which may have "
            f"been sorted or edited since. Use the data as it was, or delete the column {ROW} to match by an ID."
        )


def _agree(theirs: Column, their_notation: Notation, ours: Column, our_notation: Notation) -> np.ndarray:
    if not all(cells.is_text(column) or cells.is_number(column) for column in (theirs, ours)):
        return np.ones(len(ours), bool)
    close = np.isclose(parse(theirs, their_notation).values, parse(ours, our_notation).values, 0.01, 0.005)
    first, second = (np.array([loosely(word) for word in words])[at] for words, at in map(cells.words, (theirs, ours)))
    return close | (first == second)
