"""Everything that is fitted and measured on one split. Test rows reach no fit."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.metrics import roc_auc_score

from classpull import stages
from classpull.advice.curve import with_fewer_labels
from classpull.data.rows import Rows
from classpull.data.statistics import ColumnStats
from classpull.embedding import Embedded
from classpull.estimators.labelling import panel_for
from classpull.evaluation.classifiers import JUDGES, PEERS, on_embeddings, pls_da, side_by_side
from classpull.evaluation.clustering import STARTS, cluster
from classpull.evaluation.preprocessing import Preprocessing
from classpull.features.table import scaled_columns
from classpull.numerics.devices import CPU
from classpull.numerics.sampling import even_sample, sample
from classpull.planning import Shape, make_recipe

MAPPED_ROWS, PLAIN_ROWS, PLAIN_CELLS = 4000, 30_000, 8_000_000
"""How much the classifiers train on. Those without the transform get more, since it has seen every row."""
SHOWN_ROWS = 1000
HIDDEN_CLASSES = CURVE_SPLITS = 5


@dataclass(frozen=True)
class Data:
    X: np.ndarray
    codes: np.ndarray  # -1 where a row is unlabelled
    groups: np.ndarray
    unlabelled: Any
    image_shape: tuple[int, ...] | None
    preprocessing: Preprocessing | None = None
    channels: int | None = None  # if the rows are signals
    embedded: Embedded | None = None  # if they are photographs

    def inputs(self) -> Rows:
        """What features are made of: the rows, or the embeddings of photographs."""
        return Rows.of(self.embedded.vectors[: len(self.X)] if self.embedded else self.X, self.codes, self.groups)


@dataclass
class Outcome:
    test: np.ndarray
    plain_rows: int = 0
    predictions: dict[str, np.ndarray] = field(default_factory=dict)
    seconds: dict[str, float] = field(default_factory=dict)
    clustering: dict[str, dict[str, dict]] = field(default_factory=dict)
    details: dict[str, Any] = field(default_factory=dict)  # for the pictures
    curve: list[tuple[int, float]] = field(default_factory=list)  # labels, and the accuracy with that many


def classifier_scale(train: np.ndarray, pixels: bool) -> Callable[[np.ndarray], np.ndarray]:
    """Pixels go into [0, 1] and other columns are standardised, as `train` says. Missing cells get its mean."""
    stats = ColumnStats.of_all(_as_rows(train), CPU)
    scaled = scaled_columns(stats, shared=pixels)
    offset = ((stats.mean - stats.low.min()) / scaled.spread).float() if pixels else 0
    return lambda rows: (_as_rows(rows).map(scaled, CPU) + offset).numpy()


def _as_rows(X: np.ndarray) -> Rows:
    return Rows.of(X, np.zeros(len(X), int))


def score_split(data: Data, transformer: Any, train: np.ndarray, test: np.ndarray, number: int) -> Outcome:
    outcome, began = Outcome(test), time.perf_counter()
    if data.embedded:
        data.embedded.install()
    if data.preprocessing:
        X, unlabelled = data.preprocessing(train)
        data = replace(data, X=X, unlabelled=unlabelled)
    groups = data.groups[train]
    fitted = clone(transformer).set_params(
        unlabeled_value=-1, column_roles=None, ray=None, checkpoints=None, verbose=False
    )
    fitted.set_output(transform="default").fit(data.X[train], data.codes[train], data.unlabelled, groups)
    outcome.seconds["transform"] = time.perf_counter() - began

    train = known = train[data.codes[train] >= 0]
    train = train[_some(data.codes[train], int(np.clip(PLAIN_CELLS // data.X.shape[1], MAPPED_ROWS, PLAIN_ROWS)))]
    X, y, X_test, y_test = data.X[train], data.codes[train], data.X[test], data.codes[test]
    outcome.plain_rows, few = len(y), _some(y, MAPPED_ROWS)
    scale = classifier_scale(X, data.image_shape is not None)
    before, before_test, mapped_test = scale(X), scale(X_test), fitted.transform(X_test)
    same_space = getattr(fitted, "output", None) == "input"
    unmapped = fitted.unmapped(X[few])
    rescale = scale if same_space else classifier_scale(unmapped, pixels=False)
    after, after_test = rescale(np.concatenate([unmapped, fitted.transform(X[few])])), rescale(mapped_test)

    contests = {f"{name}, before": (fit, before, y, before_test) for name, fit in JUDGES.items()}
    contests |= {f"{name}, after": (fit, after, np.tile(y[few], 2), after_test) for name, fit in JUDGES.items()}
    contests |= {name: (fit, before, y, before_test) for name, fit in PEERS.items()}
    if data.channels:
        contests["PLS-DA"] = partial(pls_da, channels=data.channels), X, y, X_test
    if data.embedded:
        vectors = data.embedded.vectors
        contests["logistic regression on the backbone"] = on_embeddings, vectors[train], y, vectors[test]
    for name, found in side_by_side(contests).items():
        outcome.predictions[name], outcome.seconds[name] = found
    sides = {"before": before_test, "after": after_test}
    outcome.clustering = {
        start: {side: cluster(rows, y_test, start) for side, rows in sides.items()} for start in STARTS
    }

    if number < CURVE_SPLITS:
        outcome.curve = _learning_curve(fitted, data, known, test)
    if number == 0:
        shown = even_sample(y_test, SHOWN_ROWS, 0)
        outcome.details = {
            "labels": y_test[shown],
            "rows": {side: rows[shown] for side, rows in sides.items()},
            "images": data.image_shape if same_space else None,
            "loss_curves": fitted.summary_["loss_curves"],
            "unlabelled_left_out": fitted.summary_["unlabelled_rows"] - fitted.summary_["unlabelled_rows_used"],
            "novelty": fitted.novelty(X_test),
            "unknown_class_auc": _unknown_class_auc(fitted, X[few], y[few], X_test, y_test),
        }
    return outcome


def _learning_curve(fitted: Any, data: Data, train: np.ndarray, test: np.ndarray) -> list[tuple[int, float]]:
    """The last point is the model's own. The others are its teachers', on the features that it chose."""
    rows = data.inputs()
    recipe = make_recipe(fitted.settings(), Shape(len(train), 0, data.X.shape[1], max(2, rows.n_classes)))
    chosen = tuple(found for found in recipe.features if found.name == fitted.summary_["scaling"])
    panel = panel_for(replace(recipe, features=chosen[:1] or recipe.features), fitted.device)
    own = (fitted.classes_[fitted.class_probabilities(data.X[test]).argmax(1)] == data.codes[test]).mean()
    return [*with_fewer_labels(rows[train], rows[test], panel), (len(train), float(own))]


def _some(labels: np.ndarray, most: int) -> np.ndarray:
    """About `most` rows, in the data's own class shares, but with no class left out."""
    return np.union1d(sample(len(labels), most, 0), even_sample(labels, 3 * (labels.max() + 1), 0))


def _unknown_class_auc(
    fitted: Any, X: np.ndarray, y: np.ndarray, X_test: np.ndarray, y_test: np.ndarray
) -> float | None:
    """Hide a class from a fit, and see whether novelty picks out its test rows. The networks play no part in it."""
    if (count := len(np.unique(y))) < 3 or len(classes := np.unique(y_test)) < 2:
        return None
    recipe = replace(make_recipe(fitted.settings(), Shape(len(y), 0, X.shape[1], count)), device="cpu")

    if (embedder := fitted.model_.embedder) is not None:
        X, X_test = (_as_rows(rows).map(embedder, CPU).numpy() for rows in (X, X_test))

    def auc(hidden: int) -> float:
        rows = Rows.of(X[y != hidden], np.unique(y[y != hidden], return_inverse=True)[1])
        choice, _ = stages.fit_features(rows, recipe)
        novelty = stages.fit_novelty(rows, choice, recipe.seed)
        scores = _as_rows(X_test).map(lambda cells: novelty(choice.features(cells, clip=False)), CPU)
        return roc_auc_score(y_test == hidden, scores.numpy())

    return float(np.mean([auc(hidden) for hidden in classes[sample(len(classes), HIDDEN_CLASSES, 0)]]))
