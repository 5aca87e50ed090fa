"""Tables whose samples are the columns."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from classpull.data.cells import Column
from classpull.data.names import Finder
from classpull.data.numbers import Notation, parse
from classpull.errors import InputError
from classpull.io.header import HEAD_ROWS
from classpull.io.tables import TableFile

ANNOTATION = "an annotation"


def transpose(table: pa.Table) -> pa.Table:
    """The first column becomes the header, and the header the first column. Every cell becomes text."""
    first, *others = (column.cast(pa.string()).fill_null("") for column in table.columns)
    cells = pa.chunked_array([chunk for column in others for chunk in column.chunks], pa.string())
    turned = cells.combine_chunks().take(np.arange(len(cells)).reshape(len(others), len(table)).T.ravel())
    columns = [turned.slice(row * len(others), len(others)) for row in range(len(table))]
    corner, *header = table.column_names
    return pa.table([pa.array(header, pa.string()), *columns], [corner, *first.to_pylist()])


class Assay(NamedTuple):
    samples: TableFile  # one row a sample
    annotations: dict[str, tuple[int, Column]]  # columns that describe the features, with their places


def open_assay(file: TableFile, aside: Sequence[str]) -> Assay:
    """The columns named in `aside` are not samples, and nor is a column of words among columns of numbers."""
    table, find = file.read(), file.finder
    named = {find.get(name) for name in aside}
    head = {name: parse(table[name].slice(0, HEAD_ROWS), file.notation) for name in file.names[1:]}
    worded = [name for name, found in head.items() if len(found.strays) and np.isnan(found.values).all()]
    named |= set(worded if 2 * len(worded) < len(file.names) - 1 else ())
    annotations = {name: (place, table[name]) for place, name in enumerate(file.names) if name in named}
    if len(file.names) - len(annotations) < 2:
        raise InputError(f"{file.where} has no column of samples.")
    turned = transpose(table.drop_columns(list(annotations)))
    return Assay(replace(file, names=turned.column_names, content=turned, opening_notes=file.notes()), annotations)


def turned_back(samples: pa.Table, assay: Assay, dropped: Sequence[str]) -> pa.Table:
    """The samples as columns again, beside the annotations of the rows that are left."""
    table = transpose(samples)
    parsed = [(parse(column, Notation(shown=True)), column) for column in table.columns[1:]]
    columns = [table.column(0), *(column if len(found.strays) else found.values for found, column in parsed)]
    table, places = pa.table(columns, table.column_names), {name: i for i, name in enumerate(assay.samples.names[1:])}
    rows, gone = pa.array([places.get(name) for name in samples.column_names[1:]], pa.int64()), Finder(dropped)
    left_out = 0
    for name, (place, column) in assay.annotations.items():
        if gone.get(name) is None:
            table = table.add_column(place - left_out, name, column.take(rows))
        else:
            left_out += 1
    return table
