"""From DATA to a folder with a model and its summary."""

import json
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from classpull.data.account import account
from classpull.data.gathering import gather
from classpull.data.labels import Labels, encode_labels
from classpull.data.rows import Rows
from classpull.data.survey import Survey
from classpull.errors import InputError
from classpull.io.dataset import Dataset, Request
from classpull.io.location import Location
from classpull.io.model_file import FILE_NAME
from classpull.io.reading import as_dataset, feature_batches, open_data
from classpull.io.tables import TableFile
from classpull.io.writing import check_free, check_output
from classpull.pipeline import Source

MODEL_FILES = (FILE_NAME, "summary.json")


@contextmanager
def output_folder(out: str, names: Sequence[str], overwrite: bool, *inputs: str | None) -> Iterator[Location]:
    """Hold the folder for this run alone, which is to write the files of these names."""
    with (folder := Location.of(out)).claimed():
        for name in names:
            check_output(folder / name, *inputs)
        check_free((folder / name for name in names), overwrite)
        yield folder


def require_labels(data: Dataset, request: Request) -> None:
    if data.y is None:
        advice = " Name their column with --label." if data.layout else ""
        raise InputError(f"{request.data} has no labels.{advice}")


def adopt_geometry(estimator: Any, given: set[str], data: Dataset) -> None:
    """Images set `image_shape` themselves, unless the settings say otherwise."""
    if isinstance(estimator.signal_shape, tuple):
        data.image_shape = None
    if data.image_shape and "image_shape" in estimator.get_params() and "image_shape" not in given:
        estimator.set_params(image_shape=data.image_shape)


def unlabelled_batches(request: Request, like: Dataset) -> Iterator[np.ndarray]:
    """What was passed over in reading them is added to the notes of `like`."""
    if request.unlabeled:
        yield from feature_batches(replace(request, data=request.unlabeled, label=None, group=None), like, like.notes)


def read_unlabelled(request: Request, like: Dataset) -> Any:
    parts = list(unlabelled_batches(request, like))
    return np.concatenate(parts) if len(parts) > 1 else parts[0] if parts else None


def surveyed(data: Dataset) -> Survey:
    return Survey(data.layout, data.X, data.notes)


def fit_to_folder(estimator: Any, given: set[str], request: Request, out: str, overwrite: bool) -> dict[str, Any]:
    start = time.perf_counter()
    with output_folder(out, MODEL_FILES, overwrite) as folder:
        opened = open_data(request)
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
            unlabelled = read_unlabelled(request, data)
            estimator.fit_prepared(estimator.prepare(surveyed(data), data.y, unlabelled, data.groups))
        estimator.summary_["seconds"] |= {"reading": round(reading, 3), "total": round(time.perf_counter() - start, 3)}
        return publish(estimator, data, folder, overwrite)


def _fit_unread(estimator: Any, request: Request, data: Dataset) -> None:
    """The driver has checked the Parquet columns a few at a time. Only a worker holds them all."""
    assert data.layout is not None
    others = sum(part.shape[0] for part in unlabelled_batches(request, data))
    labels = Labels.absent(len(data.X)) if data.y is None else encode_labels(data.y, estimator.unlabeled_value, others)
    portable = replace(
        request, data=_absolute(request.data), unlabeled=request.unlabeled and _absolute(request.unlabeled)
    )
    like = Dataset(data.X, None, data.groups, layout=data.layout)
    source = Source(labels.codes[labels.known], partial(_read_rows, portable, like, labels), Location.of(request.data))
    estimator.remember_columns(surveyed(data), data.layout.used)
    estimator.fit_source(source, labels.classes, account(surveyed(data), labels, others))


def _absolute(data: str) -> str:
    return str(Path(data).resolve()) if Path(data).exists() else data


def _read_rows(request: Request, like: Dataset, labels: Labels) -> Rows:
    X = np.concatenate(list(feature_batches(request, like)))
    return gather(X, labels, read_unlabelled(request, like), like.groups)


def publish(estimator: Any, data: Dataset, folder: Location, overwrite: bool) -> dict[str, Any]:
    """Write the model and its summary, and return the summary."""
    if data.image_shape:
        estimator.summary_["image_shape"] = data.image_shape
    check_free((folder / name for name in MODEL_FILES), overwrite)  # again, since storage behind a URI has no locks
    estimator.save(folder / FILE_NAME)
    (folder / "summary.json").write(json.dumps(estimator.summary_, indent=1))
    estimator.clear_checkpoints()
    return estimator.summary_
