"""Checking the arrays that estimators are given."""

from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils.validation import validate_data

from classpull import limits
from classpull.io.cells import check_finite, float_type


def as_rows(estimator: Any, X: Any, reset: bool = False) -> Any:
    """A float array or CSR matrix. NaN is a missing cell, and infinity is refused."""
    if reset and len(shape := getattr(X, "shape", ())) == 2:
        limits.check_shape(*shape)
    given = getattr(X, "dtype", None)
    dtype = float_type(given) if isinstance(given, np.dtype) else [np.float64, np.float32]
    rows = validate_data(estimator, X, reset=reset, accept_sparse="csr", dtype=dtype, ensure_all_finite=False)
    check_finite(rows, getattr(estimator, "feature_names_in_", None))
    return rows


def dense(rows: Any) -> np.ndarray:
    return rows.toarray() if sparse.issparse(rows) else rows
