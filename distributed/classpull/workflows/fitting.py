"""From DATA to a folder with a model and its summary."""

import json
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from classpull.data.survey import Survey
from classpull.errors import InputError
from classpull.io.dataset import Dataset, Request
from classpull.io.location import Location
from classpull.io.model_file import FILE_NAME
from classpull.io.reading import as_dataset, open_data, read_unlabelled
from classpull.io.tables import TableFile, is_parquet, open_table
from classpull.io.writing import check_free, check_output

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


def surveyed(data: Dataset) -> Survey:
    return Survey(data.layout, data.X, data.notes)


def fit_to_folder(estimator: Any, given: set[str], request: Request, out: str, overwrite: bool) -> dict[str, Any]:
    start = time.perf_counter()
    with output_folder(out, MODEL_FILES, overwrite) as folder:
        opened, more = open_data(request), _unlabelled_parquet(request) if estimator.ray else None
        on_workers = estimator.ray and isinstance(opened, TableFile) and opened.is_parquet
        data = None if on_workers else as_dataset(opened, request).training_part()
        if data and estimator.__sklearn_tags__().target_tags.required:
            require_labels(data, request)
        if data:
            adopt_geometry(estimator, given, data)
        estimator.set_params(checkpoints=folder, verbose=estimator.verbose or "verbose" not in given)
        reading = time.perf_counter() - start
        if data and not more:
            unlabelled = read_unlabelled(request, data)
            estimator.fit_prepared(estimator.prepare(surveyed(data), data.y, unlabelled, data.groups))
        else:
            estimator.fit_streamed(data or opened, more, _portable(request), estimator.settings().ray)
            estimator.summary_["notes"][:0] = opened.notes() if isinstance(opened, TableFile) and not data else []
        seconds = estimator.summary_["seconds"]
        seconds |= {"reading": round(reading + seconds["reading"], 3), "total": round(time.perf_counter() - start, 3)}
        return publish(estimator, data and data.image_shape, folder, overwrite)


def _unlabelled_parquet(request: Request) -> TableFile | None:
    where = Location.of(request.unlabeled) if request.unlabeled and not request.transpose else None
    return open_table(where) if where and where.exists() and is_parquet(where) else None


def _portable(request: Request) -> Request:
    """With paths that mean the same in a worker's directory."""

    def resolved(path: Any) -> Any:
        return str(Path(path).resolve()) if path and Path(path).exists() else path

    return replace(request, labels=[*map(resolved, request.labels)], unlabeled=resolved(request.unlabeled))


def publish(estimator: Any, image_shape: Any, folder: Location, overwrite: bool) -> dict[str, Any]:
    """Write the model and its summary, and return the summary."""
    if image_shape:
        estimator.summary_["image_shape"] = image_shape
    check_free((folder / name for name in MODEL_FILES), overwrite)  # again, since storage behind a URI has no locks
    estimator.save(folder / FILE_NAME)
    (folder / "summary.json").write(json.dumps(estimator.summary_, indent=1))
    estimator.clear_checkpoints()
    return estimator.summary_
