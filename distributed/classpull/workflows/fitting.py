"""From DATA to a folder with a model and its summary."""

import json
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from classpull.core.preparation import Rows
from classpull.errors import InputError
from classpull.io.dataset import Dataset, Request
from classpull.io.location import Location
from classpull.io.model_file import FILE_NAME
from classpull.io.reading import as_dataset, feature_batches, open_data
from classpull.io.tables import TableFile
from classpull.labels import Labels, encode_labels
from classpull.pipeline import Source
from classpull.rows import split_rows


@contextmanager
def model_folder(out: str, overwrite: bool) -> Iterator[Location]:
    """Hold the output folder for this run alone."""
    folder = Location.of(out)
    with folder.claimed():
        _protect_model(folder, overwrite)
        yield folder


def _protect_model(folder: Location, overwrite: bool) -> None:
    if not overwrite and (folder / FILE_NAME).exists():
        raise InputError(f"{folder} already holds a finished model. Pass --overwrite to replace it.")


def require_labels(data: Dataset, request: Request) -> None:
    if data.y is None:
        advice = " Name their column with --label." if data.layout else ""
        raise InputError(f"{request.data} has no labels.{advice}")


def adopt_geometry(estimator: Any, given: set[str], data: Dataset) -> None:
    """Images set `image_shape` themselves, unless the settings say otherwise."""
    if data.image_shape and "image_shape" in estimator.get_params() and "image_shape" not in given:
        estimator.set_params(image_shape=data.image_shape)


def read_unlabelled(request: Request, like: Dataset) -> np.ndarray | None:
    return np.concatenate(list(feature_batches(request.unlabeled, like))) if request.unlabeled else None


def fit_to_folder(estimator: Any, given: set[str], request: Request, out: str, overwrite: bool) -> dict[str, Any]:
    start = time.perf_counter()
    with model_folder(out, overwrite) as folder:
        opened = open_data(request.data, request.transpose)
        on_worker = estimator.ray is not None and isinstance(opened, TableFile) and opened.is_parquet
        data = as_dataset(opened, request, load=not on_worker).training_part()
        if estimator.__sklearn_tags__().target_tags.required:
            require_labels(data, request)
        adopt_geometry(estimator, given, data)
        estimator.set_params(checkpoints=folder, verbose=estimator.verbose or "verbose" not in given)
        reading = time.perf_counter() - start
        if on_worker:
            _fit_unread(estimator, request, data)
        else:
            rows, labels = estimator.prepare(data.X, data.y, read_unlabelled(request, data), data.groups)
            estimator.fit_source(Source(rows.labels, rows), labels.classes, len(rows.unlabelled))
        estimator.summary_["seconds"] |= {"reading": round(reading, 3), "total": round(time.perf_counter() - start, 3)}
        return publish(estimator, data, folder, overwrite)


def _fit_unread(estimator: Any, request: Request, data: Dataset) -> None:
    """The driver has checked the Parquet columns a few at a time. Only a worker holds them all."""
    assert data.layout is not None
    labels = Labels.absent(len(data.X)) if data.y is None else encode_labels(data.y, estimator.unlabeled_value)
    others = sum(map(len, feature_batches(request.unlabeled, data))) if request.unlabeled else 0
    portable = Request(_absolute(request.data), unlabeled=request.unlabeled and _absolute(request.unlabeled))
    like = Dataset(data.X, None, data.groups, layout=data.layout)
    source = Source(labels.codes[labels.known], partial(_read_rows, portable, like, labels), Location.of(request.data))
    estimator.n_features_in_ = len(data.layout.features)
    estimator.fit_source(source, labels.classes, others + int((~labels.known).sum()))


def _absolute(data: str) -> str:
    return str(Path(data).resolve()) if Path(data).exists() else data


def _read_rows(request: Request, like: Dataset, labels: Labels) -> Rows:
    X = np.concatenate(list(feature_batches(request.data, like)))
    return split_rows(X, labels, read_unlabelled(request, like), like.groups)


def publish(estimator: Any, data: Dataset, folder: Location, overwrite: bool) -> dict[str, Any]:
    """Write the model and its summary, and return the summary."""
    if data.layout:
        estimator.feature_names_in_ = np.array(data.layout.features, object)
        estimator.table_ = asdict(data.layout)
    if data.image_shape:
        estimator.summary_["image_shape"] = data.image_shape
    summary = estimator.summary_ | {
        "classes": [str(name) for name in estimator.classes_],
        "n_features": estimator.n_features_in_,
        "columns_used": data.layout.numeric + list(data.layout.categories) if data.layout else None,
        "columns_carried": data.carried,
        "columns_dropped": data.layout.dropped if data.layout else [],
        "notes": data.notes,
    }
    _protect_model(folder, overwrite)  # again, since storage behind a URI has no locks
    estimator.save(folder / FILE_NAME)
    (folder / "summary.json").write(json.dumps(summary, indent=1))
    estimator.clear_checkpoints()
    return summary
