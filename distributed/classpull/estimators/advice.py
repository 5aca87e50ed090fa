"""What a fitted transformer says of new rows, and of its columns."""

import warnings
from collections.abc import Callable
from numbers import Real
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from classpull.advice.drift import checked_rows
from classpull.advice.trust import conformal_sets, shortfall, verdicts
from classpull.data.layout import Layout
from classpull.errors import InputError
from classpull.estimators.inputs import read
from classpull.model import Model
from classpull.numerics.algebra import dense
from classpull.numerics.sampling import sample

NEEDS_REFIT = "This model was saved without calibration, so it needs a refit for prediction sets, trust and drift."


class Advising:
    model_: Model
    layout_: Layout | None
    classes_: np.ndarray
    feature_names_in_: np.ndarray
    _apply: Callable[..., np.ndarray]

    def novelty(self, X: Any) -> np.ndarray:
        """One score a row. Rows like the training rows score about 1; higher is less like any known class."""
        return self._apply(Model.novelty_of, X)

    def class_probabilities(self, X: Any) -> np.ndarray:
        """Calibrated probabilities (n, classes), in the order of `classes_`."""
        probabilities = self._apply(Model.probabilities, X)
        if not len(self.classes_):
            raise InputError("This model was fitted without labels, so it knows no classes.")
        return probabilities

    def prediction_sets(self, X: Any, coverage: float = 0.9) -> np.ndarray:
        """(n, classes) of booleans, in the order of `classes_`. About `coverage` of the sets hold the true class.

        A set is empty where no class is likely enough. It warns if the fit had too few labels for the coverage.
        """
        scores = calibration_scores(self, coverage)
        if problem := shortfall(len(scores), coverage):
            warnings.warn(problem, stacklevel=2)
        return conformal_sets(self.class_probabilities(X), scores, coverage)

    def trust(self, X: Any, coverage: float = 0.9) -> np.ndarray:
        """For each row "yes", or why not: "mostly missing", "unlike the training rows" or "unsure"."""
        return trust_of(self, X, self.prediction_sets(X, coverage), self.novelty(X))

    def drifted_columns(self, X: Any) -> list[Any]:
        """The names, or else the places, of the columns in which X as a whole has drifted, the furthest first."""
        check_is_fitted(self)
        cells, model = read(self, X), self.model_
        if model.reference is None:
            raise InputError(NEEDS_REFIT)
        cells = dense(cells[sample(cells.shape[0], checked_rows(model.width), 0)])
        places = model.reference.drifted(
            cells, float((model.apply(Model.novelty_of, cells) > model.novelty.limit).mean())
        )
        return list(dict.fromkeys(np.array(self.layout_.sources, object)[places] if self.layout_ else places.tolist()))

    @property
    def feature_importances_(self) -> np.ndarray:
        """For each column, the share of the labels' variance that it explains on held-out rows."""
        check_is_fitted(self)
        if self.model_.importances is None:
            raise AttributeError("This model was saved without feature_importances_, so it needs a refit for them.")
        found = self.model_.importances.double().numpy()
        if self.layout_ is None:
            return found
        most = dict(sorted(zip(self.layout_.sources, found, strict=True), key=lambda pair: pair[1]))
        return np.array([most.get(name, 0.0) for name in self.feature_names_in_])


def calibration_scores(estimator: Any, coverage: Any) -> np.ndarray:
    check_is_fitted(estimator)
    if not (isinstance(coverage, Real) and 0 < float(coverage) < 1):
        raise InputError(f"coverage={coverage!r} should lie between 0 and 1, such as 0.9 for 90%.")
    if estimator.model_.reference is None:
        raise InputError(NEEDS_REFIT)
    return estimator.model_.calibration.scores.numpy()


def trust_of(estimator: Any, X: Any, sets: np.ndarray, novelty: np.ndarray) -> np.ndarray:
    return verdicts(sets, novelty > estimator.model_.novelty.limit, estimator._apply(Model.absent, X))
