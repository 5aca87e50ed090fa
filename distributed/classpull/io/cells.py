"""From a column's cells to numbers, and errors that say which cell is wrong."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import compute as pc

from classpull.errors import InputError

MISSING = pa.array(["", "?", "-", ".", "na", "n/a", "#n/a", "nan", "null", "<na>"])
MISSING_LABELS = ["", "?", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "null", "NULL", "<NA>"]
"""Narrower, because "-" or "Na" may well be a class."""
NUMBER = r"^[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf|infinity)$"
LIKE_A_NUMBER = re.compile(r"[$€£<>~(+\-\s]*[$€£]?\d[\d.,'\u2019\s]*[%)$€£\-]?")
FLOATS = (pa.float64(), pa.float32())
NUMERIC_TYPES = (pa.types.is_floating, pa.types.is_integer, pa.types.is_decimal, pa.types.is_boolean, pa.types.is_null)
DATE = re.compile(r"\d{1,4}\.\d{1,2}\.\d{2,4}")


def float_type(dtype: np.dtype) -> type:
    """float32 where it holds every value of `dtype`."""
    return np.float32 if np.can_cast(dtype, np.float32) else np.float64


def check_finite(rows: Any, names: Sequence[str] | None = None) -> None:
    """Refuse infinity in an array or a CSR matrix."""
    stored = rows if isinstance(rows, np.ndarray) else rows.data
    if stored.size and np.isinf([np.fmax.reduce(stored, None), np.fmin.reduce(stored, None)]).any():
        row, column = (int(found[0]) for found in (abs(rows) == np.inf).nonzero())
        name = column if names is None else repr(names[column])
        raise InputError(
            f"There is infinity in row {row} (counting from 0), column {name}. Use NaN for a missing cell."
        )


def is_text(column: pa.ChunkedArray) -> bool:
    kind = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def is_number(column: pa.ChunkedArray) -> bool:
    kind = column.type
    return any(check(kind) for check in NUMERIC_TYPES)


def text(column: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.utf8_trim_whitespace(column.cast(pa.string()))


def parse(column: pa.ChunkedArray, decimal: str = ".") -> tuple[np.ndarray, np.ndarray]:
    """The column's numbers, with NaN where a cell is missing, and the places of cells that are neither."""
    none = np.empty(0, int)
    if is_number(column):
        return (column if column.type in FLOATS else column.cast(pa.float64(), safe=False)).to_numpy(), none
    if not is_text(column):
        return np.full(len(column), np.nan), np.flatnonzero(column.is_valid())
    if decimal == ".":
        try:
            return column.cast(pa.float64()).to_numpy(), none
        except pa.ArrowException:
            pass
    cells = pc.replace_substring(pc.utf8_lower(text(column)), "\N{MINUS SIGN}", "-")
    missing = pc.or_kleene(cells.is_null(), pc.is_in(cells, MISSING))
    if decimal == ",":  # a point among decimal commas could group thousands, so it is left unreadable
        cells = pc.replace_substring(pc.replace_substring(cells, ".", "'"), ",", ".")
    for word, digit in (("true", "1"), ("false", "0")):
        cells = pc.if_else(pc.equal(cells, word), digit, cells)
    readable = pc.match_substring_regex(cells, NUMBER).fill_null(False)
    numbers = pc.if_else(readable, cells, None).cast(pa.float64()).to_numpy()
    return numbers, np.flatnonzero(pc.invert(pc.or_(readable, missing)))


def numbers(column: pa.ChunkedArray, name: str, decimal: str, first_row: int | None = 0) -> np.ndarray:
    """The column's numbers. `first_row` is the number of data rows before these, if it is known."""
    return checked(column, name, *parse(column, decimal), first_row)


def checked(
    column: pa.ChunkedArray, name: str, values: np.ndarray, strays: np.ndarray, first_row: int | None = 0
) -> np.ndarray:
    """The values that `parse` found, unless a cell was unreadable or infinite."""
    for wrong, problem in ((strays, "is not a plain number"), (np.isinf(values).nonzero()[0], "is infinite")):
        if len(wrong):
            row = "" if first_row is None else f", data row {first_row + wrong[0] + 1}"
            raise InputError(
                f"Column {name!r}{row}: {column[int(wrong[0])].as_py()!r} {problem}. Mend it or leave the cell "
                "empty. If the column is not a feature, fit with --keep or --drop."
            )
    return values


def holds_numbers(column: pa.ChunkedArray, decimal: str) -> bool:
    """Whether a column is meant to be numeric: most cells are numbers, if perhaps badly written ones."""
    if is_number(column):
        return not pa.types.is_null(column.type)
    if not is_text(column):
        return False
    for start in range(0, len(column), 5000):  # the first stretch that is not blank decides
        values, strays = parse(some := column.slice(start, 5000), decimal)
        words = text(some.take(strays)).to_pylist() if len(strays) else []
        near = sum(bool(LIKE_A_NUMBER.fullmatch(word)) and not DATE.match(word) for word in words)
        if (count := np.isfinite(values).sum() + near) or words:
            return count >= len(words) - near
    return False


def labels(column: pa.ChunkedArray, decimal: str = ".") -> np.ndarray:
    """The column as labels, with None where one is missing. Text that is all numbers becomes numbers."""
    if not is_text(column):
        return np.array(column.to_pylist(), object) if column.null_count else column.to_numpy()
    cells = text(column)
    encoded = cells.fill_null("").combine_chunks().dictionary_encode()
    words = encoded.dictionary.to_pylist()
    names: list[Any] = [None if word in MISSING_LABELS else word for word in words]
    plain = re.compile(rf"-?(0|[1-9]\d{{0,14}})({re.escape(decimal)}\d+)?")
    if all(name is None or plain.fullmatch(name) for name in names):
        names = [name and float(name.replace(",", ".")) for name in names]
        if not any(name and name % 1 for name in names):
            names = [None if name is None else int(name) for name in names]
    return np.array(names, object)[encoded.indices.to_numpy()]
