"""Arrays and labels that break similar tools."""

import random
import textwrap

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from classpull import CentroidTransformer, InputError, MahalanobisAutoencoder
from helpers import ROOT, blobs, held_out_score, quick, run_python

both_methods = pytest.mark.parametrize("make", [quick, lambda: MahalanobisAutoencoder(hidden_size=16, epochs=30)])


def test_fit_transform_equals_fit_then_transform(digits):
    few = np.concatenate([np.flatnonzero(digits[2] == c)[:5] for c in range(10)])
    X, y = digits[0][few], digits[2][few]
    np.testing.assert_array_equal(quick().fit_transform(X, y), quick().fit(X, y).transform(X))


@pytest.mark.parametrize("image_shape", [None, (8, 8)])
def test_a_row_maps_alike_whole_alone_or_shuffled(digits, image_shape):
    X, X_test, y, _ = digits
    fitted = quick(image_shape=image_shape, hidden_sizes=(256,)).fit(X, y)
    order = np.random.default_rng(0).permutation(len(X_test))
    for method in (fitted.transform, fitted.novelty):
        whole = method(X_test)
        np.testing.assert_allclose(method(X_test[order]), whole[order], atol=1e-3)
        np.testing.assert_allclose([method(row[None])[0] for row in X_test[:20]], whole[:20], atol=1e-3)


def test_a_class_of_5_survives_beside_one_of_200():
    (X, y), (X_test, _) = blobs([200, 5]), blobs([0, 50], seed=1)
    mapped = CentroidTransformer().fit(X, y).transform(X_test)
    to_large, to_small = (np.linalg.norm(mapped - X[y == c].mean(0), axis=1) for c in (0, 1))
    assert (to_small < to_large).mean() > 0.9


def test_two_rows_in_two_classes_are_their_own_targets():
    X = np.array([[0.0, 10.0], [4.0, -10.0]])
    fitted = CentroidTransformer().fit(X, [0, 1])
    np.testing.assert_allclose(fitted.transform(X), X, atol=1)
    assert fitted.n_pairs_ == 0


@pytest.mark.parametrize(
    ("y", "cause"),
    [
        (np.zeros(60), "only one class"),
        (None, "no labels"),
        ([None] * 60, "no labels"),
        (np.linspace(0, 1, 60), "continuous"),
        ([f"row{i}" for i in range(60)], "unique IDs"),
        (np.arange(60) % 3 - 1, "unlabeled_value=-1.*unlabeled_value=None"),
        (np.arange(59) % 3, "59 labels, but X has 60"),
    ],
)
def test_unusable_labels_get_an_error_that_says_which(y, cause):
    with pytest.raises(InputError, match=cause):
        quick().fit(blobs()[0], y)


@given(
    st.sampled_from([["a", "b"], [False, True], [-1, 1], [-2, -1, 0], [0.5, 1.5], [7, 1000], ["1", "x", "é"]]),
    st.sampled_from([None, np.nan, "", pd.NA]),
    st.sampled_from([list, lambda y: np.array(y, object), pd.Series, pd.Categorical]),
)
def test_any_label_type_works_and_a_missing_label_is_an_unlabelled_row(classes, missing, container):
    X, codes = blobs([8] * len(classes))
    y = container([missing if row % 8 == 0 else classes[code] for row, code in enumerate(codes)])
    fitted = quick(epochs=1, regressor_steps=1).fit(X, y)
    assert fitted.classes_.tolist() == classes
    assert (fitted.n_pairs_, fitted.summary_["unlabelled_rows"]) == (len(classes) * 7 * 6, len(classes))


@pytest.mark.parametrize(("mark", "classes"), [(-1, [0, 1]), (None, [-1, 0, 1])])
def test_minus_one_is_what_the_user_says(mark, classes):
    X, y = blobs()
    assert quick(unlabeled_value=mark, epochs=1).fit(X, y - 1).classes_.tolist() == classes


@given(
    st.integers(2, 40), st.integers(1, 30), st.integers(2, 4), st.sampled_from(["f4", "f8", "i8", "u1"]), st.booleans()
)
def test_any_shape_comes_back_in_that_shape(rows, columns, classes, dtype, unlabelled):
    X = (np.random.default_rng(rows).random((rows, columns)) * 9).astype(dtype)
    fitted = quick(epochs=2, regressor_steps=2).fit(X, np.arange(rows) % classes, X[:3] if unlabelled else None)
    mapped = fitted.transform(X)
    assert mapped.shape == X.shape
    assert np.isfinite(mapped).all() and np.isfinite(fitted.novelty(X)).all()


def test_reordered_dataframe_columns_get_scikit_learns_error(wine):
    X = wine.drop(columns="kind")
    with pytest.raises(ValueError, match="same order"):
        quick(epochs=1).fit(X, wine.kind).transform(X[X.columns[::-1]])


def test_a_wide_sparse_matrix_maps_as_its_dense_twin():
    X, y = sparse.random(50, 5000, density=0.01, format="csr", random_state=0), np.arange(50) % 2
    np.testing.assert_array_equal(quick().fit(X, y).transform(X), quick().fit(X.toarray(), y).transform(X.toarray()))


@both_methods
def test_missing_cells_work_and_infinity_is_located(make):
    (X, y), (X_test, y_test) = blobs(columns=12), blobs(columns=12, seed=1)
    X[::3, 1] = X_test[::2, 4] = np.nan
    assert held_out_score(make().fit(X, y), X, y, X_test, y_test) > 0.9
    X[7, 2] = -np.inf
    with pytest.raises(InputError, match=r"row 7.*column 2"):
        make().fit(X, y)


@both_methods
@pytest.mark.parametrize(
    "spoil",
    [
        lambda X: np.c_[X, np.full(len(X), 3.0), X[:, 0], np.full(len(X), np.nan)],
        lambda X: np.repeat(X[::2], 2, 0),
        lambda X: X[:, :1],
        np.ones_like,
    ],
)
def test_degenerate_columns_and_rows_give_finite_output(make, spoil):
    X, y = blobs()
    fitted = make().fit(spoil(X), y)
    assert np.isfinite(fitted.transform(spoil(X))).all() and np.isfinite(fitted.novelty(spoil(X))).all()


def test_a_constant_column_comes_out_as_its_constant():
    X, y = blobs()
    X[:, 2] = 0.1
    assert set(quick().fit(X, y).transform(X + 1)[:, 2]) == {0.1}


def test_wild_scales_give_the_quality_of_standardised_columns_in_their_own_units():
    (X, y), (X_test, y_test) = blobs([40] * 3, 6), blobs([100] * 3, 6, seed=1)
    scale, shift = np.logspace(-6, 9, 6), np.array([0, 0, 1e9, 0, 0, 0])
    wild = X * scale + shift
    wild.setflags(write=False)
    means = np.stack([X[y == c].mean(0) for c in range(3)])[y_test]
    tame_error = np.abs(CentroidTransformer().fit(X, y).transform(X_test) - means).mean(0)
    mapped = CentroidTransformer().fit(wild, y).transform(X_test * scale + shift)
    assert (np.abs((mapped - shift) / scale - means).mean(0) < tame_error + 0.1).all()
    np.testing.assert_array_equal(wild, X * scale + shift)


@pytest.mark.parametrize("sizes", [(26, 25), (2, 1)])
def test_rows_that_do_not_fill_their_batches(sizes):
    X, y = blobs(sizes)
    assert np.isfinite(quick(batch_size=50, preset="paper-wdbc").fit_transform(X, y)).all()


def test_no_array_of_pairs_by_latents_and_no_d_by_d_matrix():
    """The first would take 2 GB here, and the second 1 GB."""
    code = """
        import resource
        from helpers import blobs, quick
        from classpull import MahalanobisAutoencoder
        quick().fit(*blobs())
        before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        quick(latent_size=64, pairing="stream", epochs=1, label_weight=0).fit(*blobs([2000, 2000]))
        wide = blobs([10, 10], 16_384)
        quick().fit(*wide)
        print(MahalanobisAutoencoder(3, 32, epochs=5).fit(*wide).metric_factor_.shape)
        MahalanobisAutoencoder(3, 32, preset="paper", epochs=5, batch_size=20).fit(*wide)
        print((resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) // 1024)
    """
    shape, megabytes = run_python(textwrap.dedent(code), cwd=ROOT / "tests").stdout.splitlines()
    assert shape == "(16384, 16)"
    assert int(megabytes) < 600


def test_a_seed_gives_the_same_output_in_two_processes_and_leaves_global_state_alone():
    def state():
        generators = torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), random.getstate()
        return generators, torch.get_num_threads(), torch.is_grad_enabled(), torch.get_default_dtype()

    code = "from helpers import *; import torch; torch.set_num_threads(2)\n"
    code += "print(quick(random_state=3).fit_transform(*blobs()).tolist())"
    theirs = run_python(code, cwd=ROOT / "tests").stdout.strip()
    threads = torch.get_num_threads()
    torch.set_default_dtype(torch.float64)
    torch.set_num_threads(2)
    try:
        with torch.no_grad():
            before = state()
            ours = quick(random_state=3).fit_transform(*blobs())
            assert state() == before
    finally:
        torch.set_default_dtype(torch.float32)
        torch.set_num_threads(threads)
    assert str(ours.tolist()) == theirs
    assert not np.allclose(ours, quick(random_state=4).fit_transform(*blobs()))
