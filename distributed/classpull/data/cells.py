"""Arrow columns as text, levels and labels."""

import re
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import compute as pc

type Column = pa.ChunkedArray
MISSING_LABELS = {"", "?", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "null", "NULL", "<NA>"}
"""Fewer than the words for a missing number, because "-" or "Na" may well be a class."""
NUMERIC_TYPES = (pa.types.is_floating, pa.types.is_integer, pa.types.is_decimal, pa.types.is_boolean, pa.types.is_null)


def plain_type(kind: pa.DataType) -> pa.DataType:
    """One type for all the ways of storing text, and a dictionary's values in place of the dictionary."""
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    return pa.string() if kind in (pa.large_string(), pa.string_view(), pa.uuid()) else kind


def as_type(column: Column, kind: pa.DataType) -> Column:
    if column.type == pa.uuid():
        return pa.chunked_array([[value and str(value) for value in column.to_pylist()]], kind)
    if pa.types.is_dictionary(column.type):
        parts = [part.dictionary.cast(plain_type(column.type)).take(part.indices) for part in column.chunks]
        column = pa.chunked_array(parts, plain_type(column.type))
    return column if column.type == kind else column.cast(kind, safe=False)


def is_text(column: Column) -> bool:
    return column.type == pa.string()


def is_number(column: Column) -> bool:
    kind = column.type
    return any(check(kind) for check in NUMERIC_TYPES)


def contains(column: Column, any_of: bytes) -> bool:
    """Whether a text column may hold one of these bytes. It looks at the raw buffers, so it costs almost nothing."""
    buffers = (data.to_pybytes() for part in column.chunks if (data := part.buffers()[2]))
    return any(byte in data for data in buffers for byte in any_of)


def words(column: Column) -> tuple[list[str], np.ndarray]:
    """The column's distinct cells as trimmed text, with "" for a null, and each row's place among them."""
    encoded = pc.utf8_trim_whitespace(column.cast(pa.string())).fill_null("").combine_chunks().dictionary_encode()
    return encoded.dictionary.to_pylist(), encoded.indices.to_numpy()


def level_counts(column: Column) -> dict[str, int]:
    """How often each cell that is not missing occurs."""
    found, places = words(column)
    counts = np.bincount(places, minlength=len(found)).tolist()
    return {word: count for word, count in zip(found, counts, strict=True) if word not in MISSING_LABELS}


def labels(column: Column, decimal: str | None = ".") -> np.ndarray:
    """The column as labels, with None where one is missing.

    Text becomes numbers if all of it is numbers that would print as they were typed: 1.10 is not 1.1.
    """
    if not is_text(column):
        return np.array(column.to_pylist(), object) if column.null_count else column.to_numpy()
    found, places = words(column)
    names: list[Any] = [None if word in MISSING_LABELS else word for word in found]
    plain = re.compile(rf"-?(0|[1-9]\d{{0,14}})({re.escape(decimal or '.')}(0+|\d*[1-9]))?")
    if all(name is None or plain.fullmatch(name) for name in names):
        names = [name and float(name.replace(",", ".")) for name in names]
        if not any(name and name % 1 for name in names):
            names = [None if name is None else int(name) for name in names]
    return np.array(names, object)[places]
