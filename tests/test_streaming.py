"""Fits whose rows stay on a cluster. The sample is made tiny, so that nearly all rows are streamed."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import ray

from classpull import InputError, MahalanobisAutoencoder, RayConfig, load
from helpers import blobs, correlated, held_out_score, quick

pytestmark = [pytest.mark.cluster, pytest.mark.usefixtures("cluster")]


@pytest.fixture(autouse=True)
def tiny_sample(monkeypatch):
    for name, value in {"WHOLE_CELLS": 1000, "MANY_LABELS": 200, "MOST_LABELLED": 200, "MOST_UNLABELLED": 200}.items():
        monkeypatch.setattr(f"classpull.estimators.streaming.{name}", value)


def frame(X, y):
    return pd.DataFrame(X).add_prefix("x").assign(kind=y)


def test_every_row_of_sorted_parquet_counts_and_two_workers_share_them(cli):
    """The files are sorted by class, a class is rare, some rows have no label, and a column is text."""
    (X, y), (X_test, y_test) = blobs([3000, 3000, 40]), blobs(seed=1)
    rows = frame(X, np.where(np.arange(len(y)) % 10 == 0, None, np.array(["a", "b", "c"])[y]))
    rows = rows.assign(ward=np.where(np.arange(len(y)) % 3, "east", "west"))
    Path("rows").mkdir()
    for part in range(4):
        rows[part * 1510 : (part + 1) * 1510].to_parquet(f"rows/{part}.parquet")
    Path("a.yaml").write_text("epochs: 60\nhidden_sizes: [32]\nlatent_size: 8\nray: {address: auto, num_workers: 2}")
    assert "Every row trained" in cli("fit rows --label kind --out model --config a.yaml")

    summary, fitted = json.loads(Path("model/summary.json").read_text()), load("model")
    assert summary["class_counts"] == {"a": 2700, "b": 2700, "c": 36} and summary["sample"]["labelled_rows"] < 300
    assert summary["pairs_streamed"] == summary["n_pairs"] == 2 * 2700 * 2699 + 36 * 35
    assert summary["unlabelled_rows_used"] == 604
    np.testing.assert_allclose(fitted.model_.columns.mean[:5], X[rows.kind.notna()].mean(0), atol=1e-6)
    new = frame(X_test, y_test).drop(columns="kind").assign(ward="east")
    assert (fitted.class_probabilities(new).argmax(1) == y_test).mean() > 0.9


def test_a_dataset_of_arrays_goes_in_and_comes_out():
    (X, y), (X_test, y_test) = blobs([1000] * 3), blobs(seed=1)
    data = ray.data.from_items([{"id": f"S{i}", "x": row, "kind": y[i]} for i, row in enumerate(X)]).repartition(3)
    fitted = quick(epochs=15, pairing="closed").fit(data, "kind")
    assert fitted.summary_["labelled_rows"] == 3000 and "id" in fitted.summary_["columns_carried"]
    assert held_out_score(fitted, X, y, X_test, y_test) > 0.9
    mapped = fitted.transform(data).take_all()
    assert list(mapped[0]) == ["id", "x", "kind"] and len(mapped) == 3000
    places = [int(row["id"][1:]) for row in mapped]
    np.testing.assert_allclose([row["x"] for row in mapped], fitted.transform(X)[places], atol=1e-4)


def test_labels_in_memory_go_with_a_dataset_of_unlabelled_rows():
    (X, y), (more, y_more) = blobs(), blobs([1000] * 3, seed=1)
    labelled, unlabelled = (frame(rows, 0).drop(columns="kind") for rows in (X, more))
    estimator = MahalanobisAutoencoder(hidden_size=16, epochs=20, ray=RayConfig("auto"))
    fitted = estimator.fit(labelled, y, X_unlabeled=ray.data.from_pandas(unlabelled))
    assert fitted.summary_["unlabelled_rows_used"] == 3000
    assert (fitted.class_probabilities(unlabelled).argmax(1) == y_more).mean() > 0.9
    assert fitted.transform(ray.data.from_pandas(labelled)).columns() == [f"latent{i}" for i in range(5)]


def test_a_bad_cell_outside_the_sample_is_bad_input(cli):
    rows = frame(*blobs([2000, 2000]))
    rows.loc[3777, "x2"] = np.inf
    rows.to_parquet("a.parquet")
    assert "Column 'x2': inf is infinite" in cli("fit a.parquet --label kind --out model --ray auto", code=2)


def test_a_dataset_needs_its_labels_by_name():
    with pytest.raises(InputError, match="should name its columns"):
        quick().fit(ray.data.range(10), np.arange(10) % 2)


def test_streamed_rows_are_whitened_as_the_sample_is():
    (X, y), (X_test, y_test) = correlated([400] * 10), correlated([100] * 10, seed=1)
    estimator = quick(epochs=20, latent_size=16, regressor_steps=200, scaling="standard")
    fitted = estimator.fit(ray.data.from_pandas(frame(X, y)), "kind")
    assert fitted.summary_["sample"]["labelled_rows"] < 500
    old, new = (pd.DataFrame(rows).add_prefix("x") for rows in (X, X_test))
    assert held_out_score(fitted, old, y, new, y_test) > 0.86  # 0.75 without whitening
