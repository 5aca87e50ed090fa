"""Python's containers of rows and labels, as NumPy arrays or as Arrow columns."""

import sys
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from classpull.data import cells
from classpull.data.cells import Column
from classpull.data.names import check_distinct
from classpull.data.numbers import Notation, numbers, parse
from classpull.data.survey import Columns
from classpull.errors import CellTypeError, InputError


def is_polars(X: Any) -> bool:
    return "polars" in sys.modules and isinstance(X, sys.modules["polars"].DataFrame)


def untensored(values: Any) -> Any:
    """Tensors, also inside a list, as arrays."""
    if isinstance(values, list | tuple) and values and hasattr(values[0], "detach"):
        return [untensored(value) for value in values]
    if not hasattr(values, "detach"):
        return values
    values = values.detach().cpu().to_dense()
    return (values.float() if values.is_floating_point() and values.itemsize < 4 else values).numpy()[()]


def as_frame(X: Any) -> Any:
    """X as a pandas or polars frame if it has columns of their own types, and otherwise None."""
    if isinstance(X, pa.Table):
        return X.to_pandas(types_mapper=pd.ArrowDtype)
    if isinstance(X, np.ndarray) and X.dtype.names and X.ndim == 1:
        if nested := [name for name in X.dtype.names if X.dtype[name].shape or X.dtype[name].names]:
            raise InputError(f"Column {nested[0]!r} of X holds several values a row. Give each its own column.")
        return pd.DataFrame({name: as_vector(X[name]) for name in X.dtype.names})
    return X if isinstance(X, pd.DataFrame) or is_polars(X) else None


def column_names(frame: Any) -> list[str]:
    names = [str(name).strip() for name in frame.columns]
    if len(set(names)) < len(names):
        check_distinct(names, "X")
    return names


def all_numbers(frame: Any) -> bool:
    if is_polars(frame):
        return all(kind.is_numeric() or kind == sys.modules["polars"].Boolean for kind in set(frame.dtypes))
    return all(isinstance(kind, np.dtype) and kind.kind in "biuf" for kind in set(frame.dtypes))


def columns_of(frame: Any) -> Columns:
    names = column_names(frame)
    places = {name: place for place, name in enumerate(names)}

    def read(wanted: Sequence[str]) -> Iterator[Column]:
        if is_polars(frame):
            series = frame.get_columns()
            found = (_from_polars(series[places[name]]) for name in wanted)
        elif len(set(frame.dtypes)) == 1 and all_numbers(frame):  # far quicker for a wide frame
            table = frame.to_numpy()
            found = (pa.array(table[:, places[name]]) for name in wanted)
        else:
            found = (_from_pandas(name, frame.iloc[:, places[name]]) for name in wanted)
        for column in found:
            column = column if isinstance(column, pa.ChunkedArray) else pa.chunked_array([column])
            yield cells.as_type(column, cells.plain_type(column.type))

    return Columns("X", names, len(frame), read)


def _from_polars(series: Any) -> pa.Array:
    return _from_objects(series.name, series.to_list()) if series.dtype.is_object() else series.to_arrow()


def _from_pandas(name: str, series: pd.Series) -> pa.Array | Column:
    if isinstance(series.dtype, pd.SparseDtype):
        series = series.sparse.to_dense()
    if series.dtype.kind == "c":
        raise InputError(f"Column {name!r}: Complex data not supported.")
    try:
        return pa.array(series, from_pandas=True)
    except pa.ArrowException, OverflowError:
        return _from_objects(name, series.tolist())


def _from_objects(name: str, values: list[Any]) -> pa.Array:
    """Cells of mixed types, as the text that a CSV file would hold."""
    values = [untensored(value) for value in values]
    for row, value in enumerate(values):
        if isinstance(value, list | tuple | set | dict | np.ndarray | complex) and value is not np.ma.masked:
            raise CellTypeError(
                f"Column {name!r}, row {row} (counting from 0): each cell of the argument must be a string or a "
                f"real number, not {type(value).__name__!r}."
            )
    return pa.array([None if value is np.ma.masked or pd.isna(value) else str(value) for value in values], pa.string())


def as_array(X: Any) -> Any:
    """Rows that are not a frame, with NaN for a masked or missing cell. scikit-learn checks the rest."""
    X = untensored(X)
    if isinstance(X, list | tuple):
        try:
            X = np.ma.array(X) if any(map(np.ma.isMaskedArray, X)) else np.array(X)
        except ValueError as error:
            raise InputError(f"The rows of X should all have one length: {error}") from None
    if np.ma.isMaskedArray(X):
        X = np.ma.filled(X.astype(float_type(X.dtype) if X.dtype.kind in "biuf" else object), np.nan)
    if not (isinstance(X, np.ndarray) and X.dtype.kind in "OU" and X.ndim == 2 and X.size):
        return X
    columns = (pa.chunked_array([_from_objects(str(i), column.tolist())]) for i, column in enumerate(X.T))
    try:
        return np.where(pd.isna(X), np.nan, X).astype(float)
    except TypeError, ValueError:
        return np.stack([numbers(c, str(i), parse(c, Notation())) for i, c in enumerate(columns)], 1)


def as_vector(values: Any, name: str = "y") -> np.ndarray:
    """One label or group a row, with None where one is masked or missing, and whole numbers kept whole."""
    values = untensored(values)
    if (frame := None if isinstance(values, np.ndarray) else as_frame(values)) is not None and frame.shape[1] == 1:
        values = frame.to_series() if is_polars(frame) else frame.iloc[:, 0]
    if isinstance(values, pa.Array | pa.ChunkedArray):
        values = values.to_pylist()
    elif hasattr(values, "null_count") and values.null_count():  # polars would make floats of integers
        values = values.to_list()
    elif isinstance(getattr(values, "dtype", None), pd.api.extensions.ExtensionDtype):
        values = values.astype(object)
    elif np.ma.isMaskedArray(values):
        values = values.tolist() if np.ma.is_masked(values) else values.data
    if isinstance(values, list | tuple):  # as objects, or NumPy would turn NaN into the text 'nan'
        values = np.array([None if value is np.ma.masked else value for value in values], object)
    vector = np.asarray(values)
    if vector.dtype.names:
        vector = vector[vector.dtype.names[0]] if len(vector.dtype.names) == 1 else np.array(vector.tolist(), object)
    if vector.ndim == 2 and vector.shape[1] == 1:
        vector = vector[:, 0]
    if vector.ndim != 1:
        raise InputError(f"{name} should be a 1d array with one value a row, but its shape is {vector.shape}.")
    if vector.dtype != object or pd.api.types.infer_dtype(vector) in ("string", "integer", "floating", "boolean"):
        return vector
    return np.fromiter((_scalar(value, name, row) for row, value in enumerate(vector)), object, len(vector))


def _scalar(value: Any, name: str, row: int) -> Any:
    value = untensored(value)
    if isinstance(value, np.ndarray) and value.size == 1:
        return value.item()
    if isinstance(value, list | set | dict | np.ndarray):
        raise InputError(f"{name} should hold one value a row, but row {row} (counting from 0) has {value!r}.")
    return value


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
