"""From DATA to a file of rows to label, or of labels to recheck."""

from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from classpull.data.account import account
from classpull.data.labels import Labels, number_labels
from classpull.data.names import abridged
from classpull.data.survey import CARRIED
from classpull.data.survey import LABEL as LABEL_ROLE
from classpull.errors import InputError, did_you_mean
from classpull.estimators.labelling import audit, suggest
from classpull.io.dataset import Dataset, Request
from classpull.io.location import Location
from classpull.io.reading import Opened, as_dataset, open_data, rows_of
from classpull.io.worklists import LABEL, ROW, as_columns, rows_at, worklist
from classpull.io.writing import TABLE_FORMATS, check_free, check_output, write_table
from classpull.workflows.fitting import adopt_geometry, require_labels, surveyed

SHOWN_FEATURES = 100
"""Rows of an array that have no names are written whole up to this width."""


def suggest_to_file(
    estimator: Any, given: set[str], request: Request, out: str, overwrite: bool, count: int
) -> tuple[int, str, dict[str, Any]]:
    """Returns the number of rows written, the name of their empty column, and an account of what was read."""
    where, opened, data = _read(estimator, given, replace(request, label_may_be_new=True), out, overwrite)
    train, roles = data.training_part(), data.layout.carried if data.layout else {}
    label = next((name for name, role in roles.items() if role == CARRIED[LABEL_ROLE]), None)
    if request.label and data.y is None and (advice := did_you_mean(request.label, _names(opened), 0.8)):
        raise InputError(f"{request.data} has no column {request.label!r} for --label.{advice} Or give a new name.")
    places = data.training_places()[
        suggest(surveyed(train), train.y, count, transformer=estimator, groups=train.groups)
    ]
    label = label or request.label or LABEL
    own = own_columns(opened, data, places, features=True)
    write_table([worklist(places, {label: pa.nulls(len(places), pa.string())}, own)], where)
    return len(places), label, _account(train, request)


def audit_to_file(estimator: Any, given: set[str], request: Request, out: str, overwrite: bool) -> tuple[int, dict]:
    where, opened, data = _read(estimator, given, request, out, overwrite)
    require_labels(data, request)
    train, places = data.training_part(), data.training_places()
    found = audit(surveyed(train), train.y, transformer=estimator, groups=train.groups)
    write_table([worklist(places, as_columns(found), own_columns(opened, data, places))], where)
    doubted = found[found.suspicion.notna() & (found.label != found.suggested)].sort_values(
        "suspicion", ascending=False
    )
    worst = (f"{places[row] + 1} ({label!r}, or {other!r}?)" for row, label, other, _ in doubted.itertuples())
    suspects = (
        f"{len(doubted):,} labels. By {ROW}, the worst first: {abridged(worst, 5, str)}" if len(doubted) else "none"
    )
    return len(places), _account(train, request) | {"suspects": suspects}


def own_columns(opened: Opened, data: Dataset, places: np.ndarray, features: bool = False) -> pa.Table:
    """What lets a user recognise some rows: their carried columns or files, and perhaps their `features`."""
    if isinstance(opened, Dataset):
        shown = features and not data.ids and data.X.shape[1] <= SHOWN_FEATURES
        cells = {f"x{i}": column for i, column in enumerate(data.X[places].T.copy())} if shown else {}
        return pa.table({name: ids[places] for name, ids in data.ids.items()} | cells)
    assert data.layout is not None
    wanted = {name for name, role in data.layout.carried.items() if role != CARRIED[LABEL_ROLE]}
    wanted |= set(data.layout.used if features else ())
    return rows_at(rows_of(opened), places, [name for name in _names(opened) if name.strip() in wanted])


def _names(opened: Opened) -> list[str]:
    return [] if isinstance(opened, Dataset) else rows_of(opened).names


def _read(
    estimator: Any, given: set[str], request: Request, out: str, overwrite: bool
) -> tuple[Location, Opened, Dataset]:
    if (where := Location.of(out)).suffix not in TABLE_FORMATS:
        raise InputError(f"--out should end in {', '.join(TABLE_FORMATS)}, but it is {out}.")
    if request.unlabeled:
        raise InputError("This command works on DATA's own rows. Put those of --unlabeled in DATA, with no label.")
    check_output(where, request.data, *request.labels)
    check_free([where], overwrite)
    data = as_dataset(opened := open_data(request), request)
    adopt_geometry(estimator, given, data)
    estimator.set_params(verbose=estimator.verbose or "verbose" not in given)
    return where, opened, data


def _account(data: Dataset, request: Request) -> dict[str, Any]:
    none = Labels(np.empty(0), np.full(data.X.shape[0], -1))
    return account(surveyed(data), none if data.y is None else number_labels(data.y, request.unlabeled_value))
