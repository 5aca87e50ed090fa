"""From DATA, or a paper's name for it, to a folder with a report."""

import json
from typing import Any

import numpy as np

from classpull.config import suggest
from classpull.engines import execute
from classpull.errors import InputError
from classpull.evaluation import first_paper, second_paper
from classpull.evaluation.protocol import Evaluation, evaluate
from classpull.io.dataset import Request
from classpull.io.location import Location
from classpull.io.reading import read_dataset
from classpull.labels import is_missing
from classpull.progress import display
from classpull.workflows.fitting import adopt_geometry, read_unlabelled, require_labels
from classpull.workflows.settings import ray_setting


def evaluate_to_folder(estimator: Any, given: set[str], request: Request, out: str, repeats: int | None) -> Evaluation:
    with (folder := Location.of(out)).claimed():
        data = read_dataset(request)
        require_labels(data, request)
        if request.unlabeled and Location.of(request.unlabeled) == Location.of(request.data) and data.test is None:
            raise InputError("--unlabeled is DATA itself, so the fits would see the test rows.")
        adopt_geometry(estimator, given, data)
        train, test = data.training_part(), {}
        if data.test is not None and not data.test.all() and not is_missing(np.asarray(data.y)[data.test]).all():
            test = {"X_test": data.X[data.test], "y_test": np.asarray(data.y)[data.test]}
        result = evaluate(
            train.X,
            train.y,
            estimator,
            X_unlabeled=read_unlabelled(request, data),
            groups=data.groups,
            image_shape=data.image_shape,
            repeats=repeats,
            verbose=True,
            **test,
        )
        result.save(folder, request.data.partition("?")[0].rstrip("/").rpartition("/")[2])
    return result


def reproduce_to_folder(
    name: str, out: str, data: str | None, ray: str | None, seed: int, splits: int, rivals: str | None
) -> str:
    """Returns the report's opening lines."""
    if name not in (names := [*first_paper.SHARES, "m-ae"]):
        raise InputError(f"{name!r} should be one of {', '.join(names)}.{suggest(name, names)}")
    with (folder := Location.of(out)).claimed(), display() as progress:
        if name == "m-ae":
            tables, others = (second_paper.read_tables(data), json.loads(Location.of(rivals).read()) if rivals else {})
            second_paper.check_rivals(others, tables)
            metrics = execute(lambda on: second_paper.reproduce(on, tables, splits, seed), ray_setting(ray), progress)
            return second_paper.write_report(folder, metrics, others)
        rows = read_dataset(request := Request(data or name))
        require_labels(rows, request)
        metrics = execute(lambda on: first_paper.reproduce(on, name, rows, seed), ray_setting(ray), progress)
        return first_paper.write_report(folder, metrics)
