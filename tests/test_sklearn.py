import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC
from sklearn.utils.estimator_checks import parametrize_with_checks

from classpull import CentroidClassifier, InputError, LabelledKFold, MahalanobisAutoencoder
from helpers import blobs, quick

TINY = quick(epochs=40, regressor_steps=30, latent_size=4, learning_rate=0.02)
TRANSFORMERS = [TINY, MahalanobisAutoencoder(hidden_size=8, epochs=5)]


UNLIKE_REPEATS = {
    f"check_sample_weight_equivalence_on_{kind}_data": "Repeated rows are drawn into other batches than weighted ones."
    for kind in ("dense", "sparse")
}


@parametrize_with_checks(
    [*TRANSFORMERS, CentroidClassifier(transformer=TINY)], expected_failed_checks=lambda _: UNLIKE_REPEATS
)
def test_estimator_checks(estimator, check, monkeypatch):
    monkeypatch.setenv("SCIPY_ARRAY_API", "1")  # or the array API check skips itself
    check(estimator)


@pytest.mark.parametrize("estimator", [*TRANSFORMERS, quick(output="latent")])
@pytest.mark.parametrize("library", [pd, pl])
def test_frames_go_in_and_come_out_named(estimator, library, wine, capfd):
    X = library.DataFrame(wine.drop(columns="kind").to_dict("list"))
    fitted = clone(estimator).set_output(transform=library.__name__).fit(X, library.Series(wine.kind.tolist()))
    mapped = pickle.loads(pickle.dumps(fitted)).transform(X)
    assert isinstance(mapped, library.DataFrame)
    assert list(mapped.columns) == list(fitted.get_feature_names_out())
    assert (list(mapped.columns) == list(X.columns)) == (estimator is TINY)
    assert capfd.readouterr() == ("", "")


def test_grid_search_in_parallel_over_a_pipeline():
    pipeline = make_pipeline(StandardScaler(), CentroidClassifier(LinearSVC(), quick()))
    grid = {"centroidclassifier__transformer__latent_size": [4, 8]}
    assert GridSearchCV(pipeline, grid, cv=2, n_jobs=2, error_score="raise").fit(*blobs()).best_score_ > 0.9


def test_unlabelled_rows_are_routed_through_a_scaler_or_refused():
    (X, y), (U, _) = blobs(), blobs(seed=1)
    X, U, steps = X * 30 + 500, U * 30 + 500, [("scale", StandardScaler()), ("pull", quick())]
    with pytest.raises(InputError, match="different scale"):
        Pipeline(steps).fit(X, y, pull__X_unlabeled=U)
    with sklearn.config_context(enable_metadata_routing=True):
        pipeline = Pipeline(steps, transform_input=["X_unlabeled"]).fit(X, y, X_unlabeled=U)
    assert pipeline["pull"].summary_["unlabelled_rows"] == 60


def test_unlabelled_rows_are_in_every_training_fold_and_never_a_class_or_scored():
    X, codes = blobs([30] * 3)
    y = np.where(np.arange(90) % 3, np.array(["a", "b", "c"], object)[codes], None)
    for train, test in LabelledKFold(3).split(X, y):
        assert set(range(0, 90, 3)) <= set(train) and not set(train) & set(test)
    classifier = CentroidClassifier(transformer=quick())
    assert cross_val_score(classifier, X, y, cv=LabelledKFold(3), error_score="raise").min() > 0.85
    assert classifier.fit(X, y).classes_.tolist() == ["a", "b", "c"]
    assert classifier.score(X, y) > 0.9


def test_the_splitter_keeps_groups_whole():
    X, y = blobs()
    groups = np.arange(60) // 4
    splits = list(LabelledKFold(3).split(X, y, groups))
    assert all(not set(groups[train]) & set(groups[test]) for train, test in splits)
    assert sorted(np.concatenate([test for _, test in splits])) == list(range(60))


def test_the_classifier_trains_on_plain_plus_mapped_rows_and_offers_what_its_estimator_has():
    X, y = blobs()
    transformer = quick().fit(X, y)
    ours = CentroidClassifier(LinearSVC(), FrozenEstimator(transformer)).fit(X, y)
    by_hand = LinearSVC().fit(np.vstack([X, transformer.transform(X)]), np.tile(y, 2))
    np.testing.assert_allclose(ours.decision_function(X), by_hand.decision_function(transformer.transform(X)))
    assert not hasattr(ours, "predict_proba") and hasattr(CentroidClassifier(), "predict_proba")
