"""Copies and near copies stay on one side of every split."""

import numpy as np
import pytest
from scipy import sparse
from sklearn.datasets import load_digits, make_moons

from classpull import InputError, LabelledKFold, evaluate
from classpull.data.copies import linked
from helpers import blobs, quick


def repeated_noise(rows, columns, jitter, times=3):
    rng = np.random.default_rng(rows + columns)
    source = rng.permutation(np.arange(rows).repeat(times))
    return (
        rng.normal(size=(rows, columns))[source] + jitter * rng.normal(size=(len(source), columns)),
        source % 2,
        source,
    )


@pytest.mark.parametrize(
    ("rows", "columns", "jitter", "times"),
    [
        (60, 10, 0, 3),
        (12, 1, 0, 10),
        (60, 10, 0.1, 2),
        (60, 3, 0.01, 3),
        (20, 30, 0.2, 12),
        (40, 900, 0.3, 3),
        (3000, 20, 0.05, 3),
    ],
)
def test_repeats_are_found(rows, columns, jitter, times):
    X, y, source = repeated_noise(rows, columns, jitter, times)
    groups = linked(X * np.geomspace(1e-3, 1e6, columns), y)
    assert len(set(zip(source, groups, strict=True))) <= rows * 1.02
    assert len(set(groups)) >= rows * 0.9


def test_distinct_rows_tight_classes_and_chance_repeats_are_not_linked():
    coarse = np.random.default_rng(0).integers(0, 3, (500, 3)).astype(float)
    for X, y in [
        load_digits(return_X_y=True),
        make_moons(300, noise=0.1, random_state=0),
        blobs([5] * 20, 30, gap=100),
        (coarse, (coarse.sum(1) % 2).astype(int)),
    ]:
        assert len(set(linked(X, y))) >= 0.98 * len(X)


def test_copies_join_the_users_groups():
    X, y = blobs()
    X[59] = X[0]
    groups = linked(X, y, np.arange(60) // 2)
    assert groups[1] == groups[58] and len(set(groups)) == 29


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_the_splitter_keeps_repeats_together(container):
    X, y, source = repeated_noise(60, 10, 0.05)
    assert all(not set(source[a]) & set(source[b]) for a, b in LabelledKFold().split(container(X), y))


@pytest.mark.parametrize("jitter", [0, 0.05])
def test_repeated_noise_is_no_gain_and_gives_a_fit_no_confidence(jitter):
    X, y, _ = repeated_noise(60, 10, jitter)
    result = evaluate(X, y, quick(), repeats=1)
    assert result.verdict.kind == "no gain" and "120 rows are copies" in result.metrics["notes"][0]
    assert max(found["accuracy"] for found in result.metrics["classifiers"].values()) < 0.7
    new = np.random.default_rng(1).normal(size=(500, 10))
    assert quick(epochs=200).fit(X, y).class_probabilities(new).max(1).mean() < 0.7


def test_test_rows_that_repeat_training_rows_are_set_aside():
    (X, y), (X_test, y_test) = blobs(), blobs(seed=1)
    X_test[:7] = X[:7]
    result = evaluate(X, y, quick(epochs=1), X_test=X_test, y_test=y_test)
    assert result.metrics["rows"]["test"] == 53 and "7 of them were set aside" in result.metrics["notes"][1]
    with pytest.raises(InputError, match="none is held out"):
        evaluate(X, y, quick(), X_test=X, y_test=y)
