import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from classpull import InputError, MahalanobisAutoencoder
from classpull.config import DEPTHS
from helpers import blobs, held_out_score, quick


def probe(estimator, X, X_test, y, y_test):
    estimator.fit(X, y)
    return LogisticRegression(max_iter=500).fit(estimator.transform(X), y).score(estimator.transform(X_test), y_test)


def test_labels_make_the_code_separable(digits):
    taught, plain = (MahalanobisAutoencoder(n_components=3, epochs=300, label_weight=w) for w in (1, 0))
    assert probe(taught, *digits) > max(0.9, probe(plain, *digits) + 0.05)


def test_depth_20_trains(digits):
    estimator = MahalanobisAutoencoder(20, 64, epochs=250)
    assert probe(estimator, *digits) > 0.9
    assert estimator.summary_["layers"] == [64] * 10 + [32] + [64] * 9


def test_the_papers_algorithm_picks_the_best_depth_on_validation_rows():
    fitted = MahalanobisAutoencoder(preset="paper", hidden_size=8, n_components=2, epochs=20).fit(*blobs(gap=2))
    accuracies = fitted.summary_["accuracy_by_depth"]
    assert list(accuracies) == [str(depth) for depth in DEPTHS]
    assert str(fitted.depth_) == max(accuracies, key=accuracies.get)


def test_without_labels_it_reconstructs_held_out_rows_in_their_units(digits):
    X, X_test = digits[0] * 100 + 5, digits[1] * 100 + 5
    fitted = MahalanobisAutoencoder(label_weight=0, epochs=200).fit(X)
    assert np.square(fitted.inverse_transform(fitted.transform(X_test)) - X_test).mean() < 0.4 * X_test.var(0).mean()
    with pytest.raises(InputError, match="without labels"):
        fitted.class_probabilities(X_test)


def test_the_two_papers_together(digits):
    X, X_test, y, y_test = digits
    fitted = quick(autoencoder="mahalanobis", epochs=200, regressor_steps=200).fit(X, y)
    assert fitted.model_.autoencoder.metric.shape == (64, 16)
    assert held_out_score(fitted, X, y, X_test, y_test) > 0.88


def test_clashing_sizes_name_both_values():
    with pytest.raises(InputError, match="metric_rank=9 exceeds the data's 5"):
        MahalanobisAutoencoder(metric_rank=9).fit(*blobs())
    with pytest.raises(InputError, match="n_components=9 exceeds hidden_size=4"):
        MahalanobisAutoencoder(hidden_size=4, n_components=9).fit(*blobs())
