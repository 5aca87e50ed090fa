"""The transform's quality on held-out rows, and its settings."""

import sys

import numpy as np
import pytest
from sklearn.datasets import load_digits, make_classification, make_moons
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.metrics import roc_auc_score
from sklearn.svm import LinearSVC

from classpull import CentroidClassifier, CentroidTransformer, InputError, MahalanobisAutoencoder, recipes
from classpull.planning import Shape, make_recipe
from helpers import ROOT, blobs, correlated, held_out_score, quick, run_python, with_batch_effects


@pytest.fixture(scope="module")
def fitted(digits):
    return CentroidTransformer().fit(digits[0], digits[2])


def test_held_out_rows_end_at_most_half_as_far_from_their_class_mean(fitted, digits):
    X, X_test, y, y_test = digits
    means = np.stack([X[y == c].mean(0) for c in range(10)])[y_test]
    before, after = (np.linalg.norm(rows - means, axis=1).mean() for rows in (X_test, fitted.transform(X_test)))
    assert after < before / 2


def test_a_linear_svm_gains(digits):
    X, X_test, y, y_test = digits
    plain = LinearSVC().fit(X / 16, y).score(X_test / 16, y_test)
    assert CentroidClassifier(LinearSVC()).fit(X / 16, y).score(X_test / 16, y_test) > plain + 0.015


def test_probabilities_are_calibrated(fitted, digits):
    probabilities = fitted.class_probabilities(digits[1])
    assert probabilities.max(1).mean() == pytest.approx((probabilities.argmax(1) == digits[3]).mean(), abs=0.03)


def test_probabilities_are_calibrated_without_a_teacher():
    (X, y), (X_test, y_test) = (blobs([recipes.MANY_LABELS] * 2, 40, seed, gap=0.7) for seed in (0, 1))
    probabilities = CentroidTransformer(regressor_steps=1).fit(X, y).class_probabilities(X_test)
    accuracy = (probabilities.argmax(1) == y_test).mean()
    assert accuracy > 0.63
    assert probabilities.max(1).mean() == pytest.approx(accuracy, abs=0.06)


def test_an_unknown_class_looks_known_but_novelty_flags_it(digits):
    X, X_test, y, y_test = digits
    fitted = quick().fit(X[y != 9], y[y != 9])
    assert roc_auc_score(y_test == 9, fitted.novelty(X_test)) > 0.9


def test_unlabelled_rows_help_where_they_have_structure():
    X, y = make_moons(1500, noise=0.06, random_state=10)
    few = np.concatenate([np.flatnonzero(y[:1000] == c)[:6] for c in (0, 1)])
    alone, helped = (CentroidTransformer().fit(X[few], y[few], extra) for extra in (None, X[:1000]))
    scores = [held_out_score(fitted, X[few], y[few], X[1000:], y[1000:]) for fitted in (alone, helped)]
    assert scores[1] > max(0.97, scores[0])
    assert helped.n_pairs_ == alone.n_pairs_ == 2 * 6 * 5


def test_unlabelled_rows_of_unknown_classes_do_no_harm():
    X, y = load_digits(return_X_y=True)
    known, test = np.flatnonzero(y < 5)[:100], np.flatnonzero(y < 5)[100:]
    alone, misled = (CentroidTransformer().fit(X[known], y[known], extra) for extra in (None, X[y >= 5]))
    scores = [held_out_score(fitted, X[known], y[known], X[test], y[test]) for fitted in (alone, misled)]
    assert scores[1] > scores[0] - 0.02


@pytest.mark.parametrize("channels", [(), (3,)])
def test_image_shape_helps_with_shifted_shapes(channels):
    rng = np.random.default_rng(10)
    y = np.arange(500) % 2
    images = rng.random((500, 20, 16, *channels)) * 0.3
    for image, label, top, left in zip(images, y, rng.integers(2, 10, 500), rng.integers(2, 7, 500), strict=True):
        image[top : top + (8 if label else 1), left : left + (1 if label else 8)] += 0.7
    X = images.reshape(500, -1)
    flat, aware = (quick(image_shape=shape, epochs=200).fit(X[:16], y[:16]) for shape in (None, images.shape[1:]))
    scores = [held_out_score(fitted, X[:16], y[:16], X[16:], y[16:]) for fitted in (flat, aware)]
    assert scores[1] > max(0.95, scores[0])


def test_one_regressor_a_task_agrees_with_all_in_one():
    X, y = blobs()
    single, joint = (quick(regressors_per_task=n, precision="float32").fit(X, y) for n in (1, 8))
    np.testing.assert_allclose(single.transform(X), joint.transform(X), atol=1e-3)


def test_streamed_and_closed_pairing_agree():
    X, y = blobs()
    stream, closed = (quick(pairing=how, precision="float32").fit(X, y) for how in ("stream", "closed"))
    assert (stream.summary_["pairs_streamed"], closed.summary_["pairs_streamed"]) == (3 * 20 * 19, 0)
    np.testing.assert_allclose(stream.transform(X), closed.transform(X), atol=1e-3)
    assert quick(partners=4).fit(X, y).summary_["pairs_streamed"] == 60 * 4


def test_latent_output_is_the_mapped_code():
    X, y = blobs()
    by_parameter = quick(output="latent").fit(X, y).transform(X)
    assert by_parameter.shape == (60, 8)
    np.testing.assert_array_equal(by_parameter, quick().fit(X, y).transform(X, output="latent"))


@pytest.mark.parametrize(
    ("name", "rows", "layers", "batch_size", "epochs"),
    [
        ("mnist", 596, [512, 256, 512], 50, 1200),
        ("fashion-mnist", 600, [512, 256, 512], 50, 1200),
        ("usps", 725, [512, 128, 512], 50, 600),
        ("mstar", 698, [256, 64, 256], 50, 100),
        ("wdbc", 398, [32, 16, 32], 10, 200),
    ],
)
def test_presets_follow_table_2(name, rows, layers, batch_size, epochs):
    recipe = make_recipe(CentroidTransformer(preset=f"paper-{name}").settings(), Shape(rows, 0, 784, 10))
    learning = recipe.learning
    assert learning.sizes.layers == layers
    assert (learning.schedule.batch_size, learning.schedule.steps) == (batch_size, epochs * -(-rows // batch_size))
    assert (learning.terms.label_weight, learning.noise, recipe.mapping.schedule.learning_rate) == (0, 0, 1e-3)


def test_a_preset_pulls_rows_in_their_own_units_and_yields_to_given_settings():
    (X, y), (X_test, y_test) = blobs([40] * 3), blobs(seed=1)
    fitted = CentroidTransformer(preset="paper-wdbc", latent_size=6, epochs=60).fit(X * 50 + 900, y)
    mapped = (fitted.transform(X_test * 50 + 900) - 900) / 50
    means = np.stack([X[y == c].mean(0) for c in range(3)])[y_test]
    assert fitted.summary_["layers"] == [32, 6, 32]
    assert np.linalg.norm(mapped - means) < np.linalg.norm(X_test - means) / 2


def test_all_bad_settings_are_reported_at_once():
    with pytest.raises(InputError, match=r"(?s)epochs=0.*latent_size='big'"):
        CentroidTransformer(latent_size="big", epochs=0).fit(*blobs())
    with pytest.raises(InputError, match=r"image_shape=\(2, 2\) has 4 values, but the data has 5"):
        CentroidTransformer(image_shape=(2, 2)).fit(*blobs())


def test_a_hundred_classes_stay_apart():
    (X, y), (X_test, y_test) = (blobs([6] * 100, 100, seed, gap=8) for seed in (0, 1))
    assert held_out_score(CentroidTransformer(epochs=200).fit(X, y), X, y, X_test, y_test) > 0.9


def test_a_few_telling_columns_are_found_among_thousands():
    (X, y), (X_test, y_test) = (blobs([60, 60], 2, seed, gap=2.5) for seed in (0, 1))
    X, X_test = (np.c_[rows, np.random.default_rng(i).normal(size=(120, 3000))] for i, rows in enumerate((X, X_test)))
    fitted = quick(epochs=200).fit(X, y)
    assert fitted.summary_["scaling"] == "selective"
    assert held_out_score(fitted, X, y, X_test, y_test) > 0.85


def test_with_many_labels_mapped_rows_keep_the_networks_borders():
    X, y = make_classification(4000, 20, n_informative=15, n_classes=5, n_clusters_per_class=4, random_state=0)
    fitted = CentroidTransformer().fit(X[:1500], y[:1500])
    own = (fitted.class_probabilities(X[1500:]).argmax(1) == y[1500:]).mean()
    assert held_out_score(fitted, X[:1500], y[:1500], X[1500:], y[1500:]) > max(0.5, own - 0.01)


@pytest.mark.parametrize(
    ("method", "make", "sizes", "slack"),
    [
        (CentroidTransformer, correlated, [30] * 10, 0.045),
        (CentroidTransformer, correlated, [250] * 20, 0.045),
        (MahalanobisAutoencoder, correlated, [30] * 10, 0.045),
        (CentroidTransformer, with_batch_effects, [50] * 4, 0.1),
        (MahalanobisAutoencoder, with_batch_effects, [50] * 4, 0.1),
    ],
)
def test_correlated_columns_hide_little_that_a_linear_discriminant_finds(method, make, sizes, slack):
    (X, y), (X_test, y_test) = make(sizes), make([200] * len(sizes), seed=1)
    best = max(LinearDiscriminantAnalysis("lsqr", s).fit(X, y).score(X_test, y_test) for s in (0.003, 0.03, 0.3))
    found = (method().fit(X, y).class_probabilities(X_test).argmax(1) == y_test).mean()
    assert found > best - slack


def test_many_small_classes_are_not_learned_by_heart():
    rng = np.random.default_rng(10)
    centres, y = rng.normal(size=(420, 64)) * 0.9, np.repeat(np.arange(420), 10)
    X, X_test = centres[y] + rng.normal(size=(2, len(y), 64))
    assert held_out_score(CentroidTransformer().fit(X, y), X, y, X_test, y) > 0.93


MOST_CLASSES = """
import resource, numpy as np
from helpers import quick

def peak(classes):
    X = np.random.default_rng(0).normal(size=(10_000, 4))
    quick(epochs=1, regressor_steps=1).fit(X, np.arange(len(X)) % classes)
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20

print(peak(2), peak(5000))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="other systems count memory in other units")
def test_memory_does_not_grow_with_the_square_of_the_classes():
    few, many = map(float, run_python(MOST_CLASSES, cwd=ROOT / "tests").stdout.split())
    assert many < few + 1
