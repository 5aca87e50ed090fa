"""`evaluate`: the transform against plain classifiers, on rows that no fit saw."""

import os
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from sklearn.base import clone

from classpull.config import RayConfig
from classpull.engines import execute
from classpull.engines.base import Engine
from classpull.errors import InputError
from classpull.estimators.centroid import CentroidTransformer
from classpull.estimators.inputs import as_rows, dense
from classpull.estimators.splitting import LabelledKFold
from classpull.evaluation.clustering import METRICS, STARTS
from classpull.evaluation.split import Data, Outcome, score_split
from classpull.evaluation.verdict import AFTER, Verdict, balanced, estimate, hits, judge
from classpull.io.location import Location
from classpull.labels import as_vector, encode_groups, encode_labels
from classpull.planning import Shape, make_plan
from classpull.progress import display

FOLDS = 5
AMPLE_CLASS = 5000
"""With this many rows in every class, one fold tests enough of each, and more would only cost time."""
Split = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True)
class Evaluation:
    verdict: Verdict
    metrics: dict[str, Any]
    details: dict[str, Any]
    """Rows and curves from the first split, for the report's pictures."""

    def save(self, folder: str | os.PathLike[str] | Location, title: str = "your data") -> None:
        """Write `report.html` and `metrics.json`."""
        from classpull.evaluation.report import write_evaluation

        write_evaluation(Location.of(folder), title, self.metrics, self.details)


def evaluate(
    X: Any,
    y: Any,
    transformer: Any = None,
    *,
    X_test: Any = None,
    y_test: Any = None,
    X_unlabeled: Any = None,
    groups: Any = None,
    image_shape: tuple[int, ...] | None = None,
    repeats: int | None = None,
    ray: RayConfig | str | None = None,
    verbose: bool = False,
) -> Evaluation:
    """Fit `transformer` (default: `CentroidTransformer`) inside each split, and compare before with after.

    With `X_test` and `y_test` there is that one split. Otherwise there are five stratified folds, by
    `groups` if given, repeated `repeats` times: twice up to 2,000 labelled rows, else once. Without
    groups or repeats, data with 5,000 rows in every class is tested on the first fold alone. `image_shape`
    says that rows are images, for the default transformer and the pictures. With `ray`, splits run in parallel.
    """
    checker = CentroidTransformer(image_shape=image_shape) if transformer is None else clone(transformer)
    transformer, settings = clone(checker), checker.settings()
    rows, labels = checker.prepare(X, y, X_unlabeled, groups)
    make_plan(settings, Shape(len(rows.labels), 0, rows.labelled.shape[1], len(labels.classes)))
    del rows
    table = dense(as_rows(checker, X))
    group_codes = None if groups is None else encode_groups(groups, len(table))
    if (X_test is None) != (y_test is None):
        raise InputError("Give both X_test and y_test, or neither.")
    if X_test is None:
        splits = _folds(table, labels.codes, group_codes, repeats, settings.random_state or 0)
    else:
        n, table = len(table), np.concatenate([table, dense(as_rows(checker, X_test))])
        labels = encode_labels(
            np.concatenate([as_vector(part).astype(object) for part in (y, y_test)]), settings.unlabeled_value
        )
        if len(labels.codes) != len(table) or not labels.known[n:].any():
            raise InputError(f"y_test should label the {len(table) - n} rows of X_test.")
        splits = [(np.arange(n), n + np.flatnonzero(labels.known[n:]))]
        if group_codes is not None:
            group_codes = np.concatenate([group_codes, group_codes.max() + 1 + np.arange(len(table) - n)])
    unlabelled = None if X_unlabeled is None else dense(as_rows(checker, X_unlabeled))
    data = Data(table, labels.codes, group_codes, unlabelled, image_shape or getattr(transformer, "image_shape", None))

    with display(verbose) as progress:
        outcomes = execute(lambda engine: _run(engine, data, transformer, splits), ray or settings.ray, progress)
    verdict = judge(data, outcomes)
    drawn = f"{len(splits)} stratified split{'s' * (len(splits) > 1)}"
    protocol = drawn if X_test is None else "the data's own test split"
    about = {
        "verdict": asdict(verdict),
        "protocol": protocol + (", by group" if groups is not None and X_test is None else ""),
        "rows": {"train": len(splits[0][0]), "test": len(splits[0][1]), "columns": table.shape[1]},
        "classes": [str(name) for name in labels.classes],
    }
    first = outcomes[0]
    details = first.details | {"right": first.predictions[AFTER] == data.codes[first.test]}
    return Evaluation(verdict, about | _metrics(data, outcomes, len(labels.classes)), details)


def _folds(X: np.ndarray, codes: np.ndarray, groups: np.ndarray | None, repeats: int | None, seed: int) -> list[Split]:
    ample = groups is None and repeats is None and np.bincount(codes[codes >= 0]).min() >= AMPLE_CLASS
    if groups is None:  # a copy of a test row must not be trained on
        copies = np.unique([hash(row.tobytes()) for row in X], return_index=True, return_inverse=True)
        groups = copies[1][copies[2]] if 2 * len(copies[0]) >= min(len(X), 200) else None
    repeats = repeats or (2 if (codes >= 0).sum() <= 2000 else 1)
    splitters = [LabelledKFold(FOLDS, unlabeled_value=-1, random_state=seed + i) for i in range(repeats)]
    splits = (split for splitter in splitters for split in splitter.split(X, codes, groups))
    return [next(splits)] if ample else list(splits)


def _run(engine: Engine, data: Data, transformer: Any, splits: list[Split]) -> list[Outcome]:
    transformer = clone(transformer).set_params(device=engine.claim(transformer.device))
    shared, outcomes = engine.put(data), {}
    engine.progress("splits", 0)
    calls = [(shared, transformer, train, test, i == 0) for i, (train, test) in enumerate(splits)]
    for index, outcome in engine.map(score_split, calls):
        outcomes[index] = outcome
        engine.progress("splits", len(outcomes) / len(splits))
    return [outcomes[index] for index in range(len(splits))]


def _metrics(data: Data, outcomes: list[Outcome], n_classes: int) -> dict[str, Any]:
    truth = np.concatenate([data.codes[outcome.test] for outcome in outcomes])
    tested = np.bincount(truth, minlength=n_classes)
    classifiers = {}
    for name in outcomes[0].predictions:
        right = hits(name, data, outcomes)
        accuracy, recalled = (estimate(right, data, outcomes), np.bincount(truth, np.concatenate(right), n_classes))
        classifiers[name] = {
            "accuracy": accuracy.mean,
            "interval": [max(0, accuracy.low), min(1, accuracy.high)],
            "balanced_accuracy": estimate(balanced(right, data, outcomes), data, outcomes).mean,
            "recall_by_class": [
                hit / count if count else None for hit, count in zip(recalled.tolist(), tested.tolist(), strict=True)
            ],
            "seconds": _mean([outcome.seconds[name] for outcome in outcomes]),
        }
    confusion = np.zeros((n_classes, n_classes), int)
    np.add.at(confusion, (truth, np.concatenate([outcome.predictions[AFTER] for outcome in outcomes])), 1)
    return {
        "classifiers": classifiers,
        "clustering": {
            start: {
                side: {name: _mean([o.clustering[start][side][name] for o in outcomes]) for name in METRICS}
                for side in ("before", "after")
            }
            for start in STARTS
        },
        "confusion": confusion.tolist(),
        "transform_seconds": _mean([outcome.seconds["transform"] for outcome in outcomes]),
        "unknown_class_auc": outcomes[0].details["unknown_class_auc"],
    }


def _mean(values: list[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return sum(known) / len(known) if known else None
