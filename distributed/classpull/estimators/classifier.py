"""The first paper's classification setting around any scikit-learn classifier."""

import warnings
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn import config_context
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.exceptions import DataConversionWarning
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import accuracy_score
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import Tags, _safe_indexing
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted, has_fit_parameter

from classpull.data.frames import as_vector, untensored
from classpull.data.labels import checked_weights, is_missing, number_labels
from classpull.errors import InputError
from classpull.estimators.centroid import CentroidTransformer


def _classifier_has(method: str) -> Any:
    return available_if(lambda self: hasattr(getattr(self, "estimator_", self._estimator()), method))


def _weights_for(estimator: Any, weights: np.ndarray) -> dict[str, np.ndarray]:
    """The argument that gives a classifier, or the last step of a pipeline, its rows' weights."""
    if isinstance(estimator, Pipeline):
        name, last = estimator.steps[-1]
        return {f"{name}__{key}": value for key, value in _weights_for(last, weights).items()}
    if not has_fit_parameter(estimator, "sample_weight"):
        raise InputError(f"sample_weight was given, but {type(estimator).__name__} takes none.")
    return {"sample_weight": weights}


def _favouring(probabilities: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    """The nearest probabilities under which each row's chosen class is the likeliest."""
    rows = np.arange(len(chosen))
    others = probabilities.copy()
    others[rows, chosen] = 0
    # The chosen class shares evenly with as many of the likeliest others as raise it.
    sums = probabilities[rows, chosen, None] + np.pad(-np.sort(-others), [(0, 0), (1, 0)]).cumsum(1)
    level = (sums / np.arange(1, sums.shape[1] + 1)).max(1)
    evened = np.minimum(others, level[:, None] * (1 - 1e-6))
    evened[rows, chosen] = 1 - evened.sum(1)
    return evened


class CentroidClassifier(ClassifierMixin, BaseEstimator):
    """Trains a classifier on the plain plus the mapped rows, and predicts on mapped rows.

    Unlabelled rows go to the transformer alone. They never become a class, and `score` passes over them.
    Mapped training rows are far tidier than new ones, so a classifier's own probabilities would be far too sure.
    `predict_proba` gives the transformer's calibrated ones, evened out where the classifier chose another class.

    Parameters
    ----------
    estimator : classifier, default=None
        Your own sees the rows in their own columns and units. None is logistic regression on the regressors'
        output, where classes lie apart even if their mean rows coincide, as those of rings do.
    transformer : CentroidTransformer, default=None
        It is cloned and fitted. Wrap a fitted one in `sklearn.frozen.FrozenEstimator` to keep it.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> X, y = load_wine(return_X_y=True)
    >>> CentroidClassifier().fit(X[::2], y[::2]).score(X[1::2], y[1::2]) > 0.9
    True
    """

    __metadata_request__fit: ClassVar = {"X_unlabeled": True, "groups": True}

    def __init__(self, estimator: Any = None, transformer: Any = None) -> None:
        self.estimator = estimator
        self.transformer = transformer

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """With the default transformer's parameters too, so that a search can set them."""
        defaults = CentroidTransformer().get_params() if deep and self.transformer is None else {}
        return super().get_params(deep) | {f"transformer__{name}": value for name, value in defaults.items()}

    def set_params(self, **params: Any) -> Self:
        if params.get("transformer", self.transformer) is None and any("transformer__" in name for name in params):
            params["transformer"] = CentroidTransformer()
        return super().set_params(**params)

    def fit(self, X: Any, y: Any, X_unlabeled: Any = None, groups: Any = None, sample_weight: Any = None) -> Self:
        if getattr(y, "ndim", 1) == 2 and y.shape[1] == 1:
            warnings.warn("A column-vector y was passed when a 1d array was expected.", DataConversionWarning, 2)
        transformer = CentroidTransformer() if self.transformer is None else clone(self.transformer)
        weighted = {} if sample_weight is None else {"sample_weight": sample_weight}
        self.transformer_ = transformer.fit(X, y, X_unlabeled=X_unlabeled, groups=groups, **weighted)
        labels = number_labels(y, transformer.unlabeled_value)
        if weighted:
            weights = checked_weights(sample_weight, len(labels.codes))
            labels = labels.only(weights > 0)
            weighted = _weights_for(self._estimator(), np.tile(weights[labels.known] / weights[labels.known].mean(), 2))
        known = X if labels.known.all() else _safe_indexing(untensored(X), np.flatnonzero(labels.known))
        plain = transformer.encode(known) if self.estimator is None else transformer.unmapped(known)
        rows = np.concatenate([plain, self._mapped(known)])
        self.classes_ = labels.classes
        # Its own labels where scikit-learn takes them, so that settings such as class_weight apply.
        own = labels.classes.dtype.kind in "biuU" or all(isinstance(name, str) for name in labels.classes)
        targets = (labels.classes if own else np.arange(len(labels.classes)))[labels.codes[labels.known]]
        with config_context(enable_metadata_routing=False):  # the weights go by name
            self.estimator_ = clone(self._estimator()).fit(rows, np.tile(targets, 2), **weighted)
        return self

    @property
    def n_features_in_(self) -> int:
        return self.transformer_.n_features_in_

    @property
    def feature_names_in_(self) -> np.ndarray:
        return self.transformer_.feature_names_in_

    @property
    def feature_importances_(self) -> np.ndarray:
        return self.transformer_.feature_importances_

    def predict(self, X: Any) -> np.ndarray:
        chosen = self._choices(X)
        return self.classes_[chosen]

    @_classifier_has("predict_proba")
    def predict_proba(self, X: Any) -> np.ndarray:
        chosen = self._choices(X)
        places = pd.Index(self.transformer_.classes_).get_indexer(self.classes_)  # a frozen one may know others
        found = np.where(places >= 0, self.transformer_.class_probabilities(X)[:, places], 0).astype(float) + 1e-12
        return _favouring(found / found.sum(1, keepdims=True), chosen)

    @_classifier_has("decision_function")
    def decision_function(self, X: Any) -> np.ndarray:
        if not hasattr(self, "predict_proba"):
            return self._ask("decision_function", X)
        logs = np.log(self.predict_proba(X))
        return logs[:, 1] - logs[:, 0] if logs.shape[1] == 2 else logs

    def _choices(self, X: Any) -> np.ndarray:
        found = self._ask("predict", X)
        return np.searchsorted(self.estimator_.classes_, found)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy on the labelled rows."""
        found, y = self.predict(X), as_vector(y)
        known = ~is_missing(y, self.transformer_.unlabeled_value)
        weights = None if sample_weight is None else np.asarray(sample_weight)[known]
        # Numbered together, so that a label is its class however it is spelled.
        codes = number_labels(np.concatenate([found[known].astype(object), y[known].astype(object)]), None).codes
        right = np.equal(*np.split(codes, 2))
        return accuracy_score(np.ones_like(right), right, sample_weight=weights)

    def _ask(self, method: str, X: Any) -> np.ndarray:
        check_is_fitted(self, "estimator_")
        return getattr(self.estimator_, method)(self._mapped(X))

    def _mapped(self, X: Any) -> np.ndarray:
        return self.transformer_.mapped_latents(X) if self.estimator is None else self.transformer_.mapped(X)

    def _estimator(self) -> Any:
        if self.estimator is None:
            return make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000))
        return self.estimator

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags
