"""Sorting a table's columns for a fit. Files and frames both come through here."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from classpull import limits
from classpull.data import cells, leaks
from classpull.data.cells import Column
from classpull.data.layout import Layout, indicators, level_codes, stacked
from classpull.data.names import abridged, loosely, usual_spellings
from classpull.data.numbers import Notation, numbers, parse
from classpull.data.roles import CATEGORY, CODES, ID, NUMERIC, is_whole, role_of
from classpull.errors import InputError

CHECKED_ROWS = 1000
"""How many labelled rows show whether a column gives the label away."""
MANY_COUNTS = 20
KEEP, DROP, USE, CATEGORICAL, LABEL, GROUP = "keep", "drop", "use", "categorical", "label", "group"
CARRIED = {KEEP: "kept", LABEL: "the label", GROUP: "the group"}
REPEATED_ID = "an ID with one class each"


class Columns(NamedTuple):
    """A table that can be read a few columns at a time."""

    where: object
    names: Sequence[str]
    n_rows: int
    read: Callable[[Sequence[str]], Iterable[Column]]
    notation: Notation = Notation()

    def column(self, name: str) -> Column:
        return next(iter(self.read([name])))


@dataclass
class Survey:
    layout: Layout | None  # if the columns have names
    X: np.ndarray  # (n, d), or (n, 0) if it was not loaded
    notes: list[str] = field(default_factory=list)

    @property
    def n_features(self) -> int:
        return self.layout.n_features if self.layout else self.X.shape[1]


def survey(
    table: Columns,
    roles: Mapping[str, str],
    classes: np.ndarray | None,
    load: bool = True,
    labels_apart: bool = False,
    grouped: bool = False,
) -> Survey:
    """Give each column its role, unless `roles` has the user's, and check every cell.

    `classes` (n,) are the rows' class numbers, with -1 for none. With `load` off the features are not kept.
    `labels_apart` says that the labels came from another file, so that a column equal to them is a copy.
    """
    layout, notes = Layout(values=dict(table.notation.values)), []
    classes = np.full(table.n_rows, -1) if classes is None else classes
    checked = np.random.default_rng(0).permutation(np.flatnonzero(classes >= 0))[:CHECKED_ROWS]
    numeric, categorical, first_row = [], [], []
    samples: dict[str, np.ndarray] = {}
    for spelled, column in zip(table.names, table.read(table.names), strict=True):
        name, given = spelled.strip(), roles.get(spelled)
        if given == DROP:
            layout.dropped.append(name)
            continue
        if given in (None, USE):
            parsed = parse(column, table.notation)
            role = role_of(name, column, parsed)
            if given == USE and role not in (NUMERIC, CATEGORY):
                role = CATEGORY if len(parsed.strays) else NUMERIC
        else:
            role = CARRIED.get(given, CATEGORY)

        if role == CATEGORY:
            levels = _levels(name, column)
            codes = level_codes(column, levels)
            sample = np.where(codes < 0, np.nan, codes)[checked]
            if not given and _names_each_subject(codes, classes):
                role = REPEATED_ID
        elif role == NUMERIC:
            sample = numbers(column, name, parsed)[checked]
        if labels_apart and not given and role in (NUMERIC, CATEGORY) and _is_copy(sample, classes[checked]):
            role = "a copy of the label"

        if role == CATEGORY:
            layout.categories[name] = levels
            limits.check_shape(table.n_rows, layout.n_features)
            categorical += indicators(codes, len(levels)) if load else []
        elif role == NUMERIC:
            layout.numeric.append(name)
            layout.units |= {name: parsed.unit} if parsed.unit else {}
            first_row.append(parsed.values[0])
            numeric += [parsed.values] if load else []
        else:
            layout.carried[name] = role
            if not grouped and role in (ID, CODES, REPEATED_ID, CARRIED[KEEP], "leading zeros"):
                notes += _group_advice(name, column)
            continue
        layout.used.append(name)
        samples[spelled] = sample

    if not layout.n_features:
        reasons = abridged((f"{name!r} ({reason})" for name, reason in layout.carried.items()), show=str)
        raise InputError(f"{table.where} has no numeric column or category to learn from, only {reasons}.")
    if len(first_row) > 2 and np.isnan(first_row).all() and _first_row_has_only_dashes(table, samples):
        raise InputError(f"The first row of {table.where} has no numbers, like a row of units. Remove it.")
    if len(checked) >= leaks.LEAST_ROWS:
        notes += _giveaways(table, samples, layout, roles, classes, checked)
    return Survey(layout, stacked(numeric + categorical) if load else np.empty((table.n_rows, 0)), notes)


def _levels(name: str, column: Column) -> list[str]:
    if not (cells.is_text(column) or cells.is_number(column) or column.type.num_fields == 0):
        raise InputError(f"Column {name!r} holds lists or records, which cannot be a category.")
    levels = sorted(set(usual_spellings(cells.level_counts(column)).values()))
    limits.check(f"categories in column {name!r}", len(levels), limits.CATEGORIES)
    return levels


def _names_each_subject(codes: np.ndarray, classes: np.ndarray) -> bool:
    """Whether a category has many small levels of one class each, as patients' names have."""
    known = (codes >= 0) & (classes >= 0)
    count = len(np.unique(codes[known]))
    if count < max(8, 2 * len(np.unique(classes[known]))) or known.sum() > 20 * count:
        return False
    return bool(leaks.one_class_a_value(*leaks.ties(codes[None, known], classes[known]), classes[known])[0])


def _is_copy(sample: np.ndarray, classes: np.ndarray) -> bool:
    known = ~np.isnan(sample)
    pairs = set(zip(sample[known].tolist(), classes[known].tolist(), strict=True))
    return (
        1 < len(pairs) == len({value for value, _ in pairs}) == len({code for _, code in pairs}) < int(known.sum()) / 2
    )


def _group_advice(name: str, column: Column) -> list[str]:
    if not (cells.is_text(column) or cells.is_number(column)):
        return []
    counts = cells.level_counts(column.slice(0, 100_000))
    if len(counts) < 5 or sum(counts.values()) < 1.4 * len(counts):
        return []
    return [
        f"Column {name!r} repeats as a patient's number would. If rows that share it come from one source, pass "
        f"--group {name!r} (in Python, groups=), or held-out scores will be too high."
    ]


def _first_row_has_only_dashes(table: Columns, used: Iterable[str]) -> bool:
    """A row of units for numbers that have none, as against a row that is merely empty."""
    return any(cells.is_text(column) and loosely(column[0].as_py() or "") == "-" for column in table.read([*used][:3]))


def _giveaways(
    table: Columns,
    samples: Mapping[str, np.ndarray],
    layout: Layout,
    roles: Mapping[str, str],
    classes: np.ndarray,
    checked: np.ndarray,
) -> list[str]:
    """Refuse whole numbers that tell the classes as IDs would, and name any other column that tells them alone."""
    names, columns, codes = list(samples), np.array(list(samples.values()), float), classes[checked]
    category = np.array([name.strip() in layout.categories for name in names])
    whole = ~category & np.array([is_whole(column) for column in columns])
    lined_up = leaks.separation(columns, codes)
    repeats, clashes = np.zeros((2, len(names)), int)
    repeats[whole | category], clashes[whole | category] = leaks.ties(columns[whole | category], codes)
    pure = leaks.one_class_a_value(repeats, clashes, codes)

    repeats_unseen = (clashes == 0) & (len(checked) < (classes >= 0).sum())
    suspects = [names[i] for i in np.flatnonzero(whole & (pure | repeats_unseen | (lined_up > 0.5)))]
    suspects = [name for name in suspects if roles.get(name) != USE and name.strip() not in layout.units]
    for name, column in zip(suspects, table.read(suspects), strict=True):
        if leaks.is_leaking_id(parse(column, table.notation).values, classes, int(whole.sum()) >= MANY_COUNTS):
            raise InputError(
                f"Column {name!r} holds whole numbers whose order or repeats alone give the label away, as IDs "
                f"often do. Pass --keep {name!r} if it is an ID, or --use {name!r} if it is a measurement. "
                f"In Python, set column_roles={{{name!r}: 'keep'}} or 'use'."
            )
    if not (telling := [names[i].strip() for i in np.flatnonzero(pure | (~category & (lined_up >= 0.9)))]):
        return []
    subject = f"Column {telling[0]!r} alone gives" if len(telling) == 1 else f"Columns {abridged(telling)} each give"
    return [f"{subject} the label away. If that is known only once the label is, pass --keep to leave it out."]
