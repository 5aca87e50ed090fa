"""Which of a table's columns are features, and how any later table becomes the same matrix."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa

from classpull.data import cells
from classpull.data.cells import Column
from classpull.data.names import Finder
from classpull.data.numbers import Notation, Parsed, numbers, parse
from classpull.errors import InputError


@dataclass
class Layout:
    """A table's features are its numeric columns, and then a 0/1 column for each level of each category."""

    numeric: list[str] = field(default_factory=list)
    categories: dict[str, list[str]] = field(default_factory=dict)
    used: list[str] = field(default_factory=list)
    """The numeric columns and the categories, in the table's order."""
    carried: dict[str, str] = field(default_factory=dict)
    """The columns that pass through unused, and why."""
    dropped: list[str] = field(default_factory=list)
    units: dict[str, str] = field(default_factory=dict)
    values: dict[str, float | None] = field(default_factory=dict)
    """What words such as <LOD stand for."""
    transposed: bool = False

    def __post_init__(self) -> None:
        self.used = self.used or [*self.numeric, *self.categories]

    @property
    def features(self) -> list[str]:
        return self.numeric + [f"{name}={level}" for name, levels in self.categories.items() for level in levels]

    @property
    def sources(self) -> list[str]:
        """The column that each feature comes from."""
        return self.numeric + [name for name, levels in self.categories.items() for _ in levels]

    @property
    def n_features(self) -> int:
        return len(self.numeric) + sum(map(len, self.categories.values()))

    def matched(self, find: Finder) -> Layout:
        """The same layout, with the names as another table spells them."""
        names = {name: find(name, "that the model was fitted on") for name in self.used}
        return replace(
            self,
            numeric=[names[name] for name in self.numeric],
            categories={names[name]: levels for name, levels in self.categories.items()},
            used=list(names.values()),
            dropped=[found for name in self.dropped if (found := find.get(name)) is not None],
            units={names[name]: unit for name, unit in self.units.items()},
        )

    def matrix(
        self, columns: Mapping[str, Column], notation: Notation, first_row: int | None = 0, means: Any = None
    ) -> np.ndarray:
        """The features (n, d) of a table. `means` (d,) are the training rows', if they are known."""
        notation, parts = replace(notation, values={**self.values, **notation.values}), []
        for i, name in enumerate(self.numeric):
            parts.append(numbers(columns[name], name, parsed := parse(columns[name], notation), first_row))
            if parsed.unit != self.units.get(name, ""):
                _check_unit(name, parsed, self.units.get(name, ""), 0 if means is None else abs(float(means[i])))
        for name, levels in self.categories.items():
            parts += indicators(level_codes(columns[name], levels), len(levels))
        return stacked(parts)

    def cells(self, table: pa.Table, notation: Notation) -> np.ndarray:
        """As `matrix`, but whole numbers stay whole, in the narrowest type that holds them."""
        columns = dict(zip(table.column_names, table.columns, strict=True))
        used = [columns[name] for name in self.numeric]
        if self.categories or self.units or not all(pa.types.is_integer(c.type) and not c.null_count for c in used):
            return self.matrix(columns, notation, first_row=None)
        matrix = stacked([column.to_numpy() for column in used])
        low, high = (matrix.min(), matrix.max()) if matrix.itemsize > 1 else (0, 0)
        narrow = (kind for kind in (np.uint8, np.int16) if np.iinfo(kind).min <= low and high <= np.iinfo(kind).max)
        return matrix.astype(next(narrow, np.float64)) if matrix.itemsize > 1 else matrix


def _check_unit(name: str, parsed: Parsed, fitted: str, mean: float) -> None:
    """Bare numbers pass for any unit, but a spreadsheet keeps 12% as 0.12 and exports it as 12%."""
    size = float(np.nansum(np.abs(parsed.values))) / max(1, int((~np.isnan(parsed.values)).sum()))
    per_cent, bare = (size, mean) if parsed.unit else (mean, size)
    if (parsed.unit and fitted) or ("%" in (parsed.unit, fitted) and 0 < bare <= 1 and per_cent > 30 * bare):
        given, wanted = (repr(unit) if unit else "fractions" for unit in (parsed.unit, fitted))
        raise InputError(f"Column {name!r} is in {given}, but the model was fitted on {wanted}. Convert it.")


def level_codes(column: Column, levels: list[str]) -> np.ndarray:
    """Each cell's place among the levels, or -1 if it is missing or a level that the fit never saw."""
    words, places = cells.words(column)
    find, codes = Finder(levels), {level: code for code, level in enumerate(levels)}
    return np.array([-1 if (level := find.get(word)) is None else codes[level] for word in words])[places]


def indicators(codes: np.ndarray, count: int) -> list[np.ndarray]:
    return [np.where(codes < 0, np.nan, codes == code).astype(np.float32) for code in range(count)]


def stacked(columns: list[np.ndarray]) -> np.ndarray:
    """Columns -> a row-major matrix, a stretch of rows at a time so that the copy stays in cache."""
    matrix = np.empty((len(columns[0]), len(columns)), np.result_type(*{column.dtype for column in columns}))
    for start in range(0, len(matrix), 2048):
        matrix[start : start + 2048] = np.array([column[start : start + 2048] for column in columns]).T
    return matrix
