"""`evaluate`: the transform against plain classifiers, on rows that no fit saw."""

import os
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import torch
from sklearn import config_context
from sklearn.base import clone

from classpull.config import RayConfig
from classpull.data.copies import linked
from classpull.data.frames import as_vector
from classpull.data.labels import encode_groups, encode_labels
from classpull.data.rows import Rows
from classpull.data.splits import Split, labelled_splits
from classpull.data.statistics import ColumnStats
from classpull.embedding import Embedded, embedded
from classpull.engines import execute, pool
from classpull.engines.base import Engine
from classpull.errors import InputError
from classpull.estimators.centroid import CentroidTransformer
from classpull.estimators.inputs import read
from classpull.evaluation import findings
from classpull.evaluation.metrics import summed_up
from classpull.evaluation.preprocessing import Preprocessing, take_apart
from classpull.evaluation.split import Data, Outcome, score_split
from classpull.evaluation.verdict import AFTER, Verdict, judge
from classpull.features.signal import SMOOTH, smooth_stretch
from classpull.io.location import Location
from classpull.numerics.algebra import dense
from classpull.numerics.devices import CPU, plain_torch
from classpull.numerics.threads import at_most_threads
from classpull.planning import Shape, make_recipe
from classpull.progress import display
from classpull.recipes import Recipe

FOLDS = 5
CELLS_A_THREAD = 10_000
POOLED_CELLS = 5_000_000
"""Rows times the more of columns and classes. Larger splits take turns, which needs the memory of only one."""
AMPLE_CLASS = 5000
"""With this many rows in every class, one fold tests enough of each, and more would only cost time."""


@dataclass(frozen=True)
class Evaluation:
    verdict: Verdict
    metrics: dict[str, Any]
    rows: pd.DataFrame
    """For each row of X and then of X_test: its `label`, held-out `prediction`, and `audit`'s other columns."""
    details: dict[str, Any]
    """For the report: rows and curves from the first split, and the `places` and `ids` of `rows` in the user's data."""

    def save(self, folder: str | os.PathLike[str] | Location, title: str = "your data") -> None:
        """Write `report.html`, `metrics.json` and `predictions.csv`."""
        from classpull.evaluation.sections import write_evaluation

        write_evaluation(Location.of(folder), title, self.metrics, self.rows, self.details)


@plain_torch()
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

    It may be a `Pipeline`, whose earlier steps are then fitted inside each split too, for every classifier.
    With `X_test` and `y_test` there is that one split. Otherwise there are five stratified folds, by
    `groups` if given, repeated `repeats` times: twice up to 2,000 labelled rows, else once. Without
    groups or repeats, data with 5,000 rows in every class is tested on the first fold alone. `image_shape`
    says that rows are images, for the default transformer and the pictures. With `ray`, splits run in parallel.
    """
    if (X_test is None) != (y_test is None):
        raise InputError("Give both X_test and y_test, or neither.")
    steps, transformer = take_apart(
        CentroidTransformer(image_shape=image_shape) if transformer is None else transformer
    )
    checker, settings, preprocessing = clone(transformer), transformer.settings(), None
    if steps is not None:
        # Fitted to all rows here only to check the input and to find copies. No score comes from this.
        codes = encode_labels(y, settings.unlabeled_value).codes
        preprocessing = Preprocessing(steps, checker, X, codes, X_test, X_unlabeled)
        X, X_test, X_unlabeled = preprocessing.parts(np.arange(len(codes)))
    prepared = checker.prepare(X, y, X_unlabeled)
    table, labels, about = dense(prepared.X), prepared.labels, prepared.account
    recipe = make_recipe(settings, Shape(about["labelled_rows"], 0, table.shape[1], len(labels.classes)))
    n = len(table)
    own_groups = np.arange(n) if groups is None else encode_groups(groups, n)
    if X_test is not None:
        table = np.concatenate([table, dense(read(checker, X_test))])
        both = np.concatenate([as_vector(part).astype(object) for part in (y, y_test)])
        labels = encode_labels(both, settings.unlabeled_value)
        if len(labels.codes) != len(table) or not labels.known[n:].any():
            raise InputError(f"y_test should label the {len(table) - n} rows of X_test.")
        own_groups = np.concatenate([own_groups, own_groups.max() + 1 + np.arange(len(table) - n)])
    together = linked(table, labels.codes, own_groups)
    notes = [note for note in about["notes"] if groups is None or "--group" not in note]
    if X_test is None:
        splits = _folds(labels.codes, together, groups is None, repeats, settings.random_state or 0)
        if joined := len(np.unique(own_groups)) - len(np.unique(together)):
            notes.append(f"{joined:,} rows are copies or near copies of others, and stayed with them in every split.")
    else:
        splits = [_own_split(labels.known, together, n, notes)]
    image_shape = image_shape or getattr(transformer, "image_shape", None)
    data = Data(table, labels.codes, together, prepared.unlabelled, image_shape, preprocessing)
    if not image_shape and not preprocessing:
        data = replace(data, channels=_channels(data, settings.signal_shape))

    cells = (len(table) + about["unlabelled_rows"]) * max(table.shape[1], len(labels.classes))
    cores = torch.get_num_threads() if pool.is_started() and len(splits) > 1 and cells <= POOLED_CELLS else 1
    threads = at_most_threads(1 + table.size // CELLS_A_THREAD)
    with threads, display(verbose) as progress, config_context(transform_output="default"):
        outcomes, audited = execute(
            lambda on: _run(on, data, transformer, splits, recipe, cores), ray or settings.ray, progress
        )
    verdict, first = judge(data, outcomes), outcomes[0]
    if first.plain_rows < labels.known[splits[0][0]].sum():
        notes.append(f"The plain classifiers trained on a sample of {first.plain_rows:,} rows of each split.")
    drawn = f"{len(splits)} stratified split{'s' * (len(splits) > 1)}"
    protocol = drawn if X_test is None else "the data's own test split"
    about |= {
        "verdict": asdict(verdict),
        "protocol": protocol + (", by group" if groups is not None and X_test is None else ""),
        "rows": {"train": len(splits[0][0]), "test": len(splits[0][1]), "columns": table.shape[1]},
        "classes": [str(name) for name in labels.classes],
        "unlabelled_rows_used": about["unlabelled_rows"] - first.details["unlabelled_left_out"],
        "notes": notes,
    }
    details = first.details | {"right": first.predictions[AFTER] == data.codes[first.test]}
    rows, telling = findings.by_row(labels, outcomes, audited), findings.telling_columns(data)
    names = checker.layout_.features if checker.layout_ else [f"x{i}" for i in range(table.shape[1])]
    metrics = about | summed_up(data, outcomes, len(labels.classes))
    metrics |= {
        "learning_curve": findings.learning_curve(outcomes),
        "suspect_rows": len(findings.suspects(rows)),
        "telling_columns": findings.named_columns(telling, about["classes"], names),
    }
    details |= {"telling": telling, "names": names, "channels": data.channels, "image_shape": image_shape}
    details |= {"places": np.arange(len(rows)), "ids": pa.table({})}
    return Evaluation(verdict, metrics | {"next_steps": findings.next_steps(metrics)}, rows, details)


def _folds(codes: np.ndarray, groups: np.ndarray, one_may_do: bool, repeats: int | None, seed: int) -> list[Split]:
    ample = one_may_do and repeats is None and np.bincount(codes[codes >= 0]).min() >= AMPLE_CLASS
    repeats = repeats or (2 if (codes >= 0).sum() <= 2000 else 1)
    splits = (split for i in range(repeats) for split in labelled_splits(codes, groups, FOLDS, seed + i))
    return [next(splits)] if ample else list(splits)


def _channels(data: Data, signal_shape: Any) -> int | None:
    """How many channels the rows have, if they are signals."""
    if isinstance(signal_shape, tuple):
        return (*signal_shape, 1)[1]
    some = Rows.of(data.X, data.codes).sample(100, 0)
    return 1 if smooth_stretch(ColumnStats.of_all(some, CPU), some.tensor(CPU))[2] < SMOOTH else None


def _own_split(known: np.ndarray, together: np.ndarray, n_train: int, notes: list[str]) -> Split:
    """The given split, without the test rows that repeat a training row."""
    test = n_train + np.flatnonzero(known[n_train:])
    seen = np.isin(together[test], together[:n_train])
    if seen.all():
        raise InputError("Every test row is a copy or a near copy of a training row, so none is held out.")
    notes.append(f"{len(test):,} rows of the data's own test split have labels.")
    if seen.any():
        notes.append(f"{seen.sum():,} of them were set aside, as copies or near copies of training rows.")
    return np.arange(n_train), test[~seen]


def _run(
    engine: Engine, data: Data, transformer: Any, splits: list[Split], recipe: Recipe, cores: int
) -> tuple[list[Outcome], Any]:
    """The splits' outcomes, and the audit of the labels. Given several `cores`, local splits on a CPU share them."""
    transformer = clone(transformer).set_params(device=(device := engine.claim(transformer.device)))
    if (photos := recipe.photos) and not data.preprocessing:
        rows = embedded(engine, engine.put(Rows.of(data.X, data.codes, None, data.unlabelled)), photos, device)
        data = replace(data, embedded=Embedded.of(engine.get(rows), photos))
    shared, outcomes = engine.put(data), {}
    engine.progress("splits", 0)
    calls = [(shared, transformer, train, test, i) for i, (train, test) in enumerate(splits)]
    pooled = cores > 1 and engine.name == "local" and device == "cpu"
    for index, outcome in pool.map_calls(score_split, calls, cores) if pooled else engine.map(score_split, calls):
        outcomes[index] = outcome
        engine.progress("splits", len(outcomes) / len(splits))
    audited = engine.get(engine.run(findings.suspicions, shared, recipe, device, gpu=True))
    return [outcomes[index] for index in range(len(splits))], audited
