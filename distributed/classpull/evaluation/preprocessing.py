"""The steps of a scikit-learn Pipeline that come before the transformer."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils import _safe_indexing

from classpull.errors import InputError
from classpull.estimators.base import Transformer
from classpull.estimators.centroid import CentroidTransformer
from classpull.estimators.classifier import CentroidClassifier
from classpull.estimators.inputs import read
from classpull.numerics.algebra import dense


def take_apart(estimator: Any) -> tuple[Pipeline | None, Transformer]:
    """The steps before classpull's transformer, if any, and a new copy of it. Later steps play no part."""
    steps = _flat(estimator)
    for place, step in enumerate(steps):
        if isinstance(step, CentroidClassifier):
            return take_apart(Pipeline(_numbered([*steps[:place], step.transformer or CentroidTransformer()])))
        if isinstance(step, Transformer):
            return Pipeline(_numbered(steps[:place])) if place else None, clone(step)
    frozen = " A frozen one has seen the test rows." * any(isinstance(step, FrozenEstimator) for step in steps)
    raise InputError(f"transformer should be one of classpull's, or a Pipeline with one: {estimator!r}.{frozen}")


def _flat(estimator: Any) -> list[Any]:
    if not isinstance(estimator, Pipeline):
        return [] if estimator in (None, "passthrough") else [estimator]
    return [inner for _, step in estimator.steps for inner in _flat(step)]


def _numbered(steps: list[Any]) -> list[tuple[str, Any]]:
    return [(f"step{i}", step) for i, step in enumerate(steps)]


@dataclass(frozen=True)
class Preprocessing:
    steps: Pipeline
    transformer: Transformer
    X: Any
    codes: np.ndarray
    X_test: Any
    X_unlabeled: Any

    def parts(self, train: np.ndarray) -> list[Any]:
        """X, X_test and X_unlabeled, after steps that are fitted to the labelled rows among `train`."""
        train = train[self.codes[train] >= 0]
        fitted = clone(self.steps).fit(_safe_indexing(self.X, train), self.codes[train])
        return [None if part is None else fitted.transform(part) for part in (self.X, self.X_test, self.X_unlabeled)]

    def __call__(self, train: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        """The features of X followed by those of X_test, and those of X_unlabeled."""
        X, X_test, unlabelled = self.parts(train)
        prepared = (checker := clone(self.transformer).set_params(unlabeled_value=-1)).prepare(
            X, self.codes, unlabelled
        )
        tested = [] if X_test is None else [dense(read(checker, X_test))]
        return np.concatenate([dense(prepared.X), *tested]), prepared.unlabelled
