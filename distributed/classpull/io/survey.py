"""Reading a table for a fit: sorting its columns into features, labels and the rest."""

import numpy as np
import pandas as pd
import pyarrow as pa

from classpull.errors import InputError
from classpull.io import cells
from classpull.io.columns import (
    Finder,
    Layout,
    abridged,
    could_leak,
    distinct_and_whole,
    id_reason,
    indicators,
    levels_of,
    stacked,
)
from classpull.io.dataset import Dataset, Request
from classpull.io.location import Location
from classpull.io.tables import TableFile, open_table


def survey(file: TableFile, request: Request, load: bool = True) -> Dataset:
    """Check every cell. With `load` off, the features are looked at a few at a time and not kept."""
    find = Finder(file.names, file.where)
    roles: dict[str, str] = {}
    for role in ("keep", "drop", "use", "categorical"):
        roles |= {find(name, f"for --{role}"): role for name in getattr(request, role)}
    if request.group:
        roles[find(request.group, "for --group")] = "group"
    labels_file = open_table(Location.of(request.labels)) if request.labels else None
    if labels_file:
        key, their_key = _shared_key(file, labels_file, request.label)
        roles[key] = "group" if roles.get(key) == "group" else "keep"
    elif request.label is not None:
        roles[find(request.label, "for --label")] = "label"

    layout = Layout(transposed=request.transpose)
    data = Dataset(np.empty(0), None, layout=layout)
    numeric, categorical, first_row = [], [], []
    suspects: dict[str, np.ndarray] = {}
    for name, column in file.columns(a_few_at_a_time=not load):
        role = roles.get(name, "")
        if labels_file and name == key:
            data.y = _matched_labels(column, labels_file, their_key, request.label, data.notes)
        if role == "label":
            data.y, data.carried[name] = cells.labels(column, file.decimal), "the label"
        elif role == "group":
            data.groups, data.carried[name] = cells.labels(column, file.decimal), "the group"
        elif role == "keep":
            data.carried[name] = "kept"
        elif role == "drop":
            layout.dropped.append(name.strip())
        elif role == "categorical":
            layout.categories[name.strip()] = levels = levels_of(column, name)
            categorical += indicators(column, levels) if load else []
        elif role != "use" and not cells.holds_numbers(column, file.decimal):
            data.carried[name] = "not numbers"
        else:
            values, strays = cells.parse(column, file.decimal)
            if role != "use" and (reason := id_reason(name, column, values[: 1 << 20])):
                data.carried[name] = reason
                continue
            cells.checked(column, name, values, strays)
            layout.numeric.append(name.strip())
            first_row.append(values[0])
            numeric += [values] if load else []
            if role != "use" and len(suspects) < 20 and distinct_and_whole(values[:200]):
                suspects[name] = values

    if not layout.features:
        raise InputError(f"{file.where} has no numeric column to learn from, only {abridged(data.carried)}.")
    if len(first_row) > 2 and np.isnan(first_row).all():
        raise InputError(f"The first row of {file.where} has no numbers, like a row of units. Remove it.")
    data.X = stacked(numeric + categorical) if load else np.empty((len(column), 0))
    if data.y is not None and suspects:
        codes = pd.factorize(data.y)[0]
        for name in (name for name, values in suspects.items() if could_leak(values, codes)):
            raise InputError(
                f"Column {name!r} holds distinct whole numbers whose order alone gives the label away, as IDs "
                f"often do. Pass --keep {name!r} if it is an ID, or --use {name!r} if it is a measurement."
            )
    return data


def _shared_key(file: TableFile, labels_file: TableFile, label: str | None) -> tuple[str, str]:
    """The ID column in each file: one that both name alike, or else the first of each."""
    ours, theirs = Finder(file.names, file.where), Finder(labels_file.names, labels_file.where)
    others = [name for name in labels_file.names if label is None or name != theirs(label, "for --label")]
    if len(labels_file.names) < 2:
        raise InputError(f"{labels_file.where} needs a column of IDs beside the labels.")
    shared = [(found, name) for name in others if (found := ours.get(name)) is not None]
    return shared[0] if shared else (file.names[0], others[0])


def _matched_labels(ids: pa.ChunkedArray, file: TableFile, key: str, label: str | None, notes: list[str]) -> np.ndarray:
    others = [name for name in file.names if name != key]
    if label is None and len(others) > 1:
        raise InputError(f"Say with --label which column of {file.where} is the label: {abridged(others)}.")
    table = file.read()
    values = cells.labels(table[others[0] if label is None else Finder(others, file.where)(label, "for --label")])
    known: dict[str, object] = {}
    for their_id, value in zip(cells.text(table[key]).to_pylist(), values.tolist(), strict=True):
        if known.setdefault(their_id, value) != value:
            raise InputError(f"{file.where} labels {their_id!r} both {known[their_id]!r} and {value!r}.")
    ours = cells.text(ids).to_pylist()
    if len(unmatched := [name for name in ours if name not in known]) == len(ours):
        raise InputError(f"No ID in {file.where} ({abridged(known, 3)}) matches the data's ({abridged(ours, 3)}).")
    if unmatched:
        notes.append(
            f"{len(unmatched):,} rows are not in the labels file, so are unlabelled: {abridged(unmatched, 3)}."
        )
    return np.array([known.get(name) for name in ours], object)
