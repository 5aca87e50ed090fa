"""Which of a table's columns are features, and how any later table becomes the same matrix."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pyarrow as pa
from pyarrow import compute as pc

from classpull import limits
from classpull.config import suggest
from classpull.errors import InputError
from classpull.io import cells

ID_NAME = re.compile(
    r"(?i:|unnamed: \d+|__index_level_\d+__|#|index|idx|no\.?|nr\.?|row|(.*[\s_.-])?(id|uid|uuid)|id[\s_.-].*"
    r"|(row|sample|subject|patient|case|record|serial)[\s_.-]?(id|index|no\.?|nr|num|number)?)|.*[a-z]I[Dd]"
)
DATE_NAME = re.compile(r"(?i)(.*[\s_.-])?(date|day|timestamp)")


class Finder:
    """Looks columns up by name: exactly if possible, and otherwise whatever the case and the padding."""

    def __init__(self, names: Sequence[str], where: object) -> None:
        self.names, self.where = names, where
        self.exact = {name.strip(): name for name in names}

    @cached_property
    def loose(self) -> dict[str, list[str]]:
        alike: dict[str, list[str]] = {}
        for name in self.names:
            alike.setdefault(_loosely(name), []).append(name)
        return alike

    def get(self, wanted: str) -> str | None:
        if wanted.strip() in self.exact:
            return self.exact[wanted.strip()]
        alike = self.loose.get(_loosely(wanted), [])
        return alike[0] if len(alike) == 1 else None

    def __call__(self, wanted: str, purpose: str) -> str:
        if (found := self.get(wanted)) is None:
            listed = f" Its columns are {abridged(self.names)}."
            raise InputError(
                f"{self.where} has no column {wanted!r} {purpose}.{suggest(wanted, self.names[:5000]) or listed}"
            )
        return found


def _loosely(name: str) -> str:
    return " ".join(name.casefold().split())


def abridged(names: Iterable[object], most: int = 8) -> str:
    shown = [repr(name) for name in names]
    return ", ".join(shown[:most]) + (f" and {len(shown) - most:,} more" if len(shown) > most else "")


@dataclass
class Layout:
    """A table's features: its numeric columns, then a 0/1 column for each level of each category."""

    numeric: list[str] = field(default_factory=list)
    categories: dict[str, list[str]] = field(default_factory=dict)
    dropped: list[str] = field(default_factory=list)
    transposed: bool = False

    @property
    def features(self) -> list[str]:
        return self.numeric + [f"{name}={level}" for name, levels in self.categories.items() for level in levels]

    def matched(self, find: Finder) -> "Layout":
        """The same layout, with the names as another file spells them."""
        return Layout(
            [find(name, "that the model was fitted on") for name in self.numeric],
            {find(name, "that the model was fitted on"): levels for name, levels in self.categories.items()},
            [found for name in self.dropped if (found := find.get(name)) is not None],
            self.transposed,
        )

    def matrix(self, table: pa.Table, decimal: str, first_row: int | None = 0) -> np.ndarray:
        columns = dict(zip(table.column_names, table.itercolumns(), strict=True))
        parts = [cells.numbers(columns[name], name, decimal, first_row) for name in self.numeric]
        for name, levels in self.categories.items():
            parts += indicators(columns[name], levels)
        return stacked(parts)


def stacked(columns: list[np.ndarray]) -> np.ndarray:
    """Columns -> a row-major matrix, a stretch of rows at a time so that the copy stays in cache."""
    matrix = np.empty((len(columns[0]), len(columns)), np.result_type(*{column.dtype for column in columns}))
    for start in range(0, len(matrix), 2048):
        matrix[start : start + 2048] = np.array([column[start : start + 2048] for column in columns]).T
    return matrix


def levels_of(column: pa.ChunkedArray, name: str) -> list[str]:
    levels = set(pc.unique(cells.text(column)).drop_null().to_pylist()) - set(cells.MISSING_LABELS)
    limits.check(f"categories in column {name!r}", len(levels), limits.CATEGORIES)
    return sorted(levels)


def indicators(column: pa.ChunkedArray, levels: list[str]) -> list[np.ndarray]:
    """One 0/1 column a level. A level that the fit never saw counts as a missing cell."""
    codes = pc.index_in(cells.text(column), pa.array(levels, pa.string())).fill_null(-1).to_numpy()
    return [np.where(codes < 0, np.nan, codes == code).astype(np.float32) for code in range(len(levels))]


def _whole(values: np.ndarray) -> bool:
    """The first value alone settles it for nearly every column of measurements."""
    return not (np.floor(values[0]) < values[0] or (np.floor(values) < values).any())


def distinct_and_whole(values: np.ndarray) -> bool:
    return _whole(values) and len(np.unique(values)) == len(values)


def id_reason(name: str, column: pa.ChunkedArray, values: np.ndarray) -> str | None:
    """Why a column of numbers is an identifier, if it is. As a feature it could give the label away."""
    if not _whole(values):
        return None
    if ID_NAME.fullmatch(name.strip()):
        return "named like an ID"
    if DATE_NAME.fullmatch(name.strip()) and np.fmin.reduce(values) > 10_000:
        return "named like a date"
    if cells.is_text(column) and pc.any(pc.match_substring_regex(column.slice(0, 5000), r"^\s*0\d+\s*$")).as_py():
        return "leading zeros"
    if len(values) >= 12:
        steps = np.diff(values)
        if (steps > 0).all() or (steps < 0).all() or (np.diff(np.sort(values)) == 1).all():
            return "numbers the rows"
    return None


def could_leak(values: np.ndarray, codes: np.ndarray) -> bool:
    """Whether distinct whole numbers, sorted, line the classes up: the mark of IDs given out class by class."""
    if len(values) < 20 or not distinct_and_whole(values):
        return False
    ordered = codes[np.argsort(values)]
    return np.count_nonzero(np.diff(ordered[ordered >= 0])) <= codes.max()
