"""From whatever an estimator is given to a matrix of features."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils.validation import check_array, validate_data

from classpull import limits
from classpull.data import frames
from classpull.data.layout import Layout
from classpull.data.names import Finder
from classpull.data.survey import Survey, survey
from classpull.engines import is_dataset
from classpull.errors import InputError


def read_for_fit(
    X: Any, classes: np.ndarray | None = None, roles: Mapping[str, str] | None = None, grouped: bool = False
) -> tuple[Survey, list[str] | None]:
    """The features, and the names of the columns if they have any. A frame's go by the rules of a file's."""
    if isinstance(X, Survey):
        return X, X.layout.used if X.layout else None
    frame = frames.as_frame(X)
    if frame is None or 0 in frame.shape or (_is_unnamed(frame) and frames.all_numbers(frame) and not roles):
        if roles:
            raise InputError("column_roles names the columns of a frame, and X is not one.")
        shape: tuple[int, ...] = getattr(X, "shape", ())
        if len(shape) == 2:
            # Unlabelled rows of a sparse matrix are made dense only as far as the fit samples them.
            held = int((classes >= 0).sum()) if sparse.issparse(X) and classes is not None else shape[0]
            limits.check_shape(held, shape[1])
        return Survey(None, _matrix(X)), None
    limits.check_shape(*frame.shape)
    table = frames.columns_of(frame)
    if classes is not None and len(classes) != table.n_rows:
        raise InputError(f"y has {len(classes)} labels, but X has {table.n_rows} rows.")
    find = Finder(table.names, "X")
    given = {find(name, "for column_roles"): role for name, role in (roles or {}).items()}
    return survey(table, given, classes, grouped=grouped), list(table.names)


def is_shaped(estimator: Any, X: Any) -> bool:
    """Whether each row of X has the shape of the estimator's images or signals, and is not flat."""
    given = (getattr(estimator, name, None) for name in ("image_shape", "signal_shape"))
    shapes = [tuple(shape) for shape in given if isinstance(shape, tuple | list)]
    if (
        not shapes
        or len(own := tuple(np.shape(X[0]) if isinstance(X, list) and X else getattr(X, "shape", ())[1:])) < 2
    ):
        return False
    if own not in (shapes[0], (*shapes[0], 1)):
        raise InputError(f"Each row of X has the shape {own}, but the settings say {shapes[0]}.")
    return True


def flat(estimator: Any, X: Any) -> Any:
    if is_dataset(X):
        raise InputError("Only a transformer's fit and transform take a Ray Dataset. Call this in its map_batches.")
    return np.asanyarray(frames.untensored(X)).reshape(len(X), -1) if is_shaped(estimator, X) else X


def fitted_frame(estimator: Any, X: Any) -> Any:
    """X as a frame with the fit's names, checked as scikit-learn would, or None if X is just the features."""
    layout, frame = estimator.layout_, frames.as_frame(X)
    if frame is not None and _is_shuffled_numbers(frame) and layout is None:
        raise InputError("The columns must be in the same order as they were in fit, but X's numbers are shuffled.")
    if layout is None:
        return None
    known = estimator.feature_names_in_.tolist()
    if frame is None or (_is_unnamed(frame) and "0" not in known):
        width = np.shape(X)[1:]
        if sparse.issparse(X) or width != (len(known),) or (width == (layout.n_features,) and not _has_text(X)):
            return None
        return pd.DataFrame(frames.untensored(X if frame is None else frame.to_numpy()), columns=known).infer_objects()
    names, used = frames.column_names(frame), set(layout.used)
    if names == layout.features and layout.categories:
        return None
    only_features = not (layout.carried or layout.categories or layout.dropped)
    if (found := names if only_features else [name for name in names if name in used]) != layout.used:
        expected = type(estimator)()
        expected.feature_names_in_ = np.array(layout.used, object)
        validate_data(expected, pd.DataFrame(columns=found or names), reset=False, skip_check_array=True)
    return frame


def read(estimator: Any, X: Any) -> Any:
    """The features of rows that a fitted estimator is given: a float array or a CSR matrix."""
    layout, X = estimator.layout_, flat(estimator, X)
    if (frame := fitted_frame(estimator, X)) is None:
        rows, width = _matrix(X), layout.n_features if layout else estimator.n_features_in_
        if rows.shape[1] != width or estimator.n_features_in_ == width:
            validate_data(estimator, X if frames.as_frame(X) is not None else rows, reset=False, skip_check_array=True)
        if rows.shape[1] != width:
            raise InputError(f"X has {rows.shape[1]} columns of numbers, but the model takes {width}. Give a frame.")
        return rows
    if not len(frame) or (frame.shape[1] == layout.n_features == len(layout.numeric) and frames.all_numbers(frame)):
        return _matrix(frame, layout.numeric)
    table = frames.columns_of(frame)
    return layout.matrix(dict(zip(layout.used, table.read(layout.used), strict=True)), table.notation)


def _matrix(X: Any, names: list[str] | None = None) -> Any:
    """NaN is a missing cell, and infinity is refused."""
    if (frame := frames.as_frame(X)) is not None:
        if frames.all_numbers(frame) or 0 in frame.shape:
            single = all(str(kind).lower() == "float32" for kind in set(frame.dtypes))
            X = np.asarray(frame.to_numpy(), np.float32 if single else np.float64)
        else:
            table = frames.columns_of(frame)
            columns = dict(zip(table.names, table.read(table.names), strict=True))
            X = Layout(list(table.names)).matrix(columns, table.notation)
    X = frames.as_array(X)
    given = getattr(X, "dtype", None)
    dtype = frames.float_type(given) if isinstance(given, np.dtype) else [np.float64, np.float32]
    try:
        rows = check_array(X, accept_sparse="csr", dtype=dtype, ensure_all_finite=False, input_name="X")
    except ValueError as error:
        raise InputError(str(error)) from None
    frames.check_finite(rows, names)
    return rows


def _is_unnamed(frame: Any) -> bool:
    """Whether the columns are 0, 1, 2 and so on, as pandas numbers those that have no names."""
    return _is_numbered(frame) and frame.columns.is_monotonic_increasing


def _is_shuffled_numbers(frame: Any) -> bool:
    return _is_numbered(frame) and not frame.columns.is_monotonic_increasing


def _is_numbered(frame: Any) -> bool:
    columns = frame.columns
    return getattr(columns, "inferred_type", "") == "integer" and sorted(columns) == list(range(len(columns)))


def _has_text(X: Any) -> bool:
    return np.asarray(frames.untensored(X)).dtype.kind in "OU"
