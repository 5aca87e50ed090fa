"""What a model claims: its probabilities, its novelty, and what its file gives away."""

import numpy as np
import pytest
from safetensors.numpy import load_file
from scipy import sparse
from sklearn.datasets import make_circles
from sklearn.linear_model import LogisticRegression

from classpull import CentroidClassifier, MahalanobisAutoencoder
from helpers import blobs, quick


def test_the_default_classifier_tells_rings_apart_by_the_regressors_output():
    X, y = make_circles(900, noise=0.05, factor=0.4, random_state=10)
    classifier = CentroidClassifier(transformer=quick(epochs=150, regressor_steps=150)).fit(X[:300], y[:300])
    assert classifier.score(X[300:], y[300:]) > 0.98
    classifier.transformer_.model_.mapper.regressors.output.zero_()
    assert classifier.score(X[300:], y[300:]) < 0.6


@pytest.mark.parametrize("scaling", ["auto", "relevance", "selective"])
@pytest.mark.parametrize(("estimator", "unlabelled"), [(None, 0), (LogisticRegression(), 200)])
def test_noise_gets_no_confidence(scaling, estimator, unlabelled):
    X = np.random.default_rng(10).normal(size=(540, 500))
    classifier = CentroidClassifier(estimator, quick(epochs=150, scaling=scaling))
    found = classifier.fit(X[:40], np.arange(40) % 2, X[40 : 40 + unlabelled]).predict_proba(X[240:])
    assert found.max(1).mean() < 0.6
    np.testing.assert_array_equal(found.argmax(1), classifier.predict(X[240:]))


def test_probabilities_are_calibrated_with_unlabelled_rows(digits):
    X, X_test, y, y_test = digits
    X, y, excess = np.r_[X, X_test], np.r_[y, y_test], []
    for start in range(0, 600, 150):  # one draw of 150 labels is off by about 3 points, either way
        found = quick(epochs=100).fit(X[start:][:150], y[start:][:150], X[600:1200]).class_probabilities(X[1200:])
        excess.append(found.max(1).mean() - (found.argmax(1) == y[1200:]).mean())
    assert abs(np.mean(excess)) < 0.03


def test_a_wild_cell_does_not_move_its_class():
    (X, y), (X_test, y_test) = blobs([100, 100]), blobs([100, 100], seed=1)
    expected = X[y == 0, 0].mean() + 10
    X, X_test = X + 10, X_test + 10
    X[0, 0] = 9999
    fitted = quick(epochs=200, regressor_steps=200).fit(X, y)
    assert np.median(fitted.transform(X_test)[y_test == 0, 0]) == pytest.approx(expected, abs=0.3)
    assert fitted.novelty(X[:1])[0] > 10


@pytest.mark.parametrize("scaling", ["standard", "shared-root", "decorrelated"])
def test_novelty_sees_what_the_features_ignore_and_an_empty_row_gets_the_shares(scaling):
    X, y = blobs([45, 15])
    X = np.c_[X + 10, np.zeros(60), np.full(60, 7)]
    fitted, odd = quick(scaling=scaling).fit(X, y), np.tile(X[0], (5, 1))
    odd[1, 5], odd[2, 6], odd[3, 0], odd[4] = 1e6, 1e4, -9999, np.nan
    usual, *unusual = fitted.novelty(odd)
    assert min(unusual) > 5 * usual
    np.testing.assert_allclose(fitted.class_probabilities(odd[4:]), [[0.75, 0.25]], atol=1e-5)


@pytest.mark.parametrize("scaling", ["standard", "decorrelated"])
@pytest.mark.parametrize("estimator", [quick(hidden_sizes=(256,)), MahalanobisAutoencoder(epochs=60)])
def test_a_wide_models_file_does_not_complete_a_training_row(estimator, scaling, tmp_path):
    """The attack pools every tensor that has the rows' width, and tries each size of subspace."""
    members, others = np.random.default_rng(10).normal(size=(2, 30, 500))
    estimator.set_params(scaling=scaling).fit(members, np.arange(30) % 2).save(tmp_path / "m")
    tensors = load_file(tmp_path / "m")
    wide = [t if t.shape[1] == 500 else t.T for t in tensors.values() if t.ndim == 2 and 500 in t.shape]
    assert len(wide) >= 3
    for table in [*wide, np.concatenate([t / np.linalg.norm(t) for t in wide])]:
        axes = np.linalg.svd(table.astype(float), full_matrices=False)[2]

        def error(rows, axes):
            scaled = (rows - tensors["scaler.mean"]) / tensors["scaler.spread"]
            completed = np.linalg.lstsq(axes[:, :100].T, scaled[:, :100].T)[0].T @ axes
            return np.abs(completed - scaled)[:, 100:].mean()

        assert all(error(members, axes[:rank]) > error(others, axes[:rank]) / 2 for rank in range(1, 60))


def test_sparse_unlabelled_rows_are_never_made_dense_whole(monkeypatch):
    X, largest, toarray = sparse.random(60, 20_000, 0.01, format="csr", random_state=0), [], sparse.csr_matrix.toarray
    monkeypatch.setattr(sparse.csr_matrix, "toarray", lambda rows: largest.append(rows.shape[0]) or toarray(rows))
    fitted = quick(epochs=1).fit(X, np.arange(60) % 2, sparse.random(1000, 20_000, 0.01, format="csr", random_state=1))
    assert fitted.summary_["unlabelled_rows"] == 1000 and max(largest) < 300


@pytest.mark.parametrize("apart", [False, True])
def test_twelve_classes_with_one_label_each(apart):
    X, y = blobs([30] * 12, 20, gap=8)
    first = np.arange(360) % 30 == 0
    fitted = quick(epochs=100).fit(*((X[first], y[first], X[~first]) if apart else (X, np.where(first, y, np.nan))))
    X_test, y_test = blobs([30] * 12, 20, seed=1, gap=8)
    assert (fitted.class_probabilities(X_test).argmax(1) == y_test).mean() > 0.95
