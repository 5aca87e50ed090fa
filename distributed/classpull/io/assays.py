"""Tables whose samples are the columns, and labels that come in a second file."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from classpull.data import cells
from classpull.data.cells import Column
from classpull.data.names import Finder, abridged
from classpull.data.numbers import Notation, parse
from classpull.data.survey import Columns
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


class SampleSheet(NamedTuple):
    """A second table, matched to the data's rows by ID."""

    key: str  # the data's column of IDs
    label: str
    columns: dict[str, Column]  # the sheet's, with a cell for each of the data's rows
    notes: list[str]


def match_sheet(data: Columns, file: TableFile, label: str | None, others: Sequence[str]) -> SampleSheet:
    """`others` are names that options give, so they are not the label."""
    if len(file.names) < 2:
        raise InputError(f"{file.where} needs a column of IDs beside the labels.")
    table, find, find_ours = file.read(), file.finder, Finder(data.names)
    label = label and find(label, "for --label")
    candidates = [name for name in file.names if name != label]
    shared = [(ours, name) for name in candidates if (ours := find_ours.get(name)) is not None]
    key, their_key = max(
        [*shared, (data.names[0], candidates[0])],
        key=lambda pair: len(set(_rows_in(data.column(pair[0]), table[pair[1]]).tolist()) - {-1}),
    )
    if label is None:
        if len(rest := [name for name in file.names if name not in {their_key, *map(find.get, others)}]) != 1:
            raise InputError(f"Say with --label which column of {file.where} is the label: {abridged(rest)}.")
        label = rest[0]

    ids, their_ids = data.column(key), table[their_key]
    if ((rows := _rows_in(ids, their_ids)) < 0).all():
        theirs, ours = (abridged(cells.words(column)[0], 3) for column in (their_ids, ids))
        raise InputError(f"No ID in {file.where} ({theirs}) matches the data's ({ours}).")
    labels, firsts = cells.labels(table[label], file.notation.decimal), _rows_in(their_ids, their_ids)
    for row in np.flatnonzero((firsts >= 0) & (firsts != np.arange(len(table))) & (labels[firsts] != labels))[:1]:
        raise InputError(
            f"{file.where} labels {their_ids[row].as_py()!r} both {labels[firsts[row]]!r} and {labels[row]!r}."
        )

    notes = [f"In the labels file: {note}" for note in file.notes()]
    if absent := ids.filter(rows < 0).to_pylist():
        notes.append(f"{len(absent):,} rows are not in the labels file, so are unlabelled: {abridged(absent, 3)}.")
    if unused := their_ids.filter(~np.isin(firsts, rows[rows >= 0])).to_pylist():
        notes.append(f"{len(unused):,} rows of the labels file match no row of the data: {abridged(unused, 3)}.")
    matched = table.take(pa.array(rows, mask=rows < 0))
    return SampleSheet(key, label, dict(zip(file.names, matched.columns, strict=True)), notes)


def _rows_in(ids: Column, known: Column) -> np.ndarray:
    """For each ID, the first row of `known` that has it, or -1."""
    (words, places), (their_words, their_places) = cells.words(ids), cells.words(known)
    firsts = dict(zip(their_words, np.unique(their_places, return_index=True)[1].tolist(), strict=True))
    find = Finder([word for word in their_words if word])
    return np.array([-1 if (found := find.get(word)) is None else firsts[found] for word in words])[places]
