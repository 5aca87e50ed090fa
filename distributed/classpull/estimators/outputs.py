"""From a matrix of answers to the array or frame that the caller expects."""

from typing import Any

import numpy as np
import pandas as pd

from classpull.data import frames
from classpull.data.layout import Layout

CONTAINERS = ("default", "pandas", "polars")


def named(values: np.ndarray, names: Any, X: Any, container: str) -> Any:
    """The values in the container that `set_output` asks for, with the index of X if it has one."""
    if container == "pandas":
        return pd.DataFrame(values, X.index if isinstance(X, pd.DataFrame) else None, names, copy=False)
    if container == "polars":
        import polars

        return polars.from_numpy(values, [str(name) for name in names], orient="row")
    return values


def in_own_columns(mapped: np.ndarray, frame: Any, layout: Layout, container: str) -> Any:
    """The frame with its numeric features replaced. It is an array by default only if one holds it all exactly."""
    labels = dict(zip(frames.column_names(frame), frame.columns, strict=True))
    numeric, mapped = [labels[name] for name in layout.numeric], mapped[:, : len(layout.numeric)]
    if len(numeric) == len(labels):
        return named(mapped, frame.columns, frame, container)
    kept = [label for name, label in labels.items() if name not in layout.dropped]
    if frames.is_polars(frame):
        result = frame.with_columns(named(mapped, numeric, frame, "polars") if numeric else []).select(kept)
    else:
        result = pd.concat([frame.drop(columns=numeric), named(mapped, numeric, frame, "pandas")], axis=1)[kept]
    if container == "default":
        exact = frames.all_numbers(result) and not (np.abs(array := np.asarray(result.to_numpy(), float)) > 2**53).any()
        return array if exact else result
    if container == "pandas":
        return result.to_pandas() if frames.is_polars(result) else result
    import polars

    return result if frames.is_polars(result) else polars.from_pandas(result)
