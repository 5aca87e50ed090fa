"""Labels that come in a second table, matched to the data's rows by ID."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from classpull.data import cells
from classpull.data.cells import Column
from classpull.data.names import Finder, abridged
from classpull.data.survey import Columns
from classpull.errors import InputError
from classpull.io.tables import TableFile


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
