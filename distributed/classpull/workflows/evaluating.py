"""From DATA, or a paper's name for it, to a folder with a report."""

import json
from dataclasses import replace
from typing import Any

import numpy as np

from classpull.data.account import account
from classpull.data.labels import encode_labels, is_missing
from classpull.data.survey import Survey
from classpull.engines import execute
from classpull.errors import InputError, did_you_mean
from classpull.evaluation import first_paper, second_paper
from classpull.evaluation.protocol import Evaluation, evaluate
from classpull.evaluation.report import REPORT_FILES
from classpull.evaluation.sections import EVALUATION_FILES
from classpull.io.dataset import Request
from classpull.io.location import Location
from classpull.io.reading import as_dataset, open_data, read_dataset, read_unlabelled
from classpull.progress import display
from classpull.workflows.fitting import adopt_geometry, output_folder, require_labels, surveyed
from classpull.workflows.labelling import own_columns
from classpull.workflows.settings import ray_setting


def evaluate_to_folder(
    estimator: Any, given: set[str], request: Request, out: str, overwrite: bool, repeats: int | None
) -> Evaluation:
    with output_folder(out, EVALUATION_FILES, overwrite, request.data, *request.labels, request.unlabeled) as folder:
        data = as_dataset(opened := open_data(request), request)
        require_labels(data, request)
        if request.unlabeled and Location.of(request.unlabeled) == Location.of(request.data) and data.test is None:
            raise InputError("--unlabeled is DATA itself, so the fits would see the test rows.")
        adopt_geometry(estimator, given, data)
        train, test = replace(data.training_part(), notes=data.notes), {}
        if data.test is not None and not data.test.all() and not is_missing(np.asarray(data.y)[data.test]).all():
            test = {"X_test": data.X[data.test], "y_test": np.asarray(data.y)[data.test]}
        unlabelled = read_unlabelled(request, data)
        result = evaluate(
            surveyed(train),
            train.y,
            estimator,
            X_unlabeled=unlabelled,
            groups=data.groups,
            image_shape=data.image_shape,
            repeats=repeats,
            verbose=True,
            **test,
        )
        places = data.training_places() if not test or data.test is None else np.argsort(data.test, kind="stable")
        result.details.update(places=places, ids=own_columns(opened, data, places))
        result.save(folder, request.data.partition("?")[0].rstrip("/").rpartition("/")[2])
    return result


def reproduce_to_folder(
    name: str, out: str, data: str | None, ray: str | None, seed: int, splits: int, rivals: str | None, overwrite: bool
) -> tuple[dict[str, dict], str]:
    """Returns an account of each dataset, and the report's opening lines."""
    if name not in (names := [*first_paper.SHARES, "m-ae"]):
        raise InputError(f"{name!r} should be one of {', '.join(names)}.{did_you_mean(name, names)}")
    with output_folder(out, REPORT_FILES, overwrite) as folder, display() as progress:
        if name == "m-ae":
            tables, others = (second_paper.read_tables(data), json.loads(Location.of(rivals).read()) if rivals else {})
            second_paper.check_rivals(others, tables)
            metrics = execute(lambda on: second_paper.reproduce(on, tables, splits, seed), ray_setting(ray), progress)
            read = {title: account(Survey(None, X), encode_labels(y)) for title, (X, y) in tables.items()}
            return read, second_paper.write_report(folder, metrics, others)
        rows = read_dataset(request := Request(data or name))
        require_labels(rows, request)
        metrics = execute(lambda on: first_paper.reproduce(on, name, rows, seed), ray_setting(ray), progress)
        return {name: account(surveyed(rows), encode_labels(rows.y))}, first_paper.write_report(folder, metrics)
