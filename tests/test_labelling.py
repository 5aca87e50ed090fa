"""What to label, and which labels to recheck."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from sklearn.metrics import average_precision_score
from sklearn.svm import SVC

from classpull import InputError, audit, load, suggest
from helpers import blobs


def hidden(y, known):
    return np.where(np.isin(np.arange(len(y)), known), y, np.nan)


def test_suggested_labels_beat_as_many_random_ones(digits):
    X_test, X, y_test, y = digits
    known = []
    for _ in range(3):
        known += suggest(X, hidden(y, known), 20).tolist()

    def accuracy(rows):
        return SVC(C=10).fit(X[rows], y[rows]).score(X_test, y_test)

    random = [accuracy(np.random.default_rng(seed).permutation(len(y))[:60]) for seed in range(10)]
    assert len(set(known)) == 60 and accuracy(known) > np.mean(random) + 0.03


@pytest.mark.parametrize("size", [300, 10_000])
def test_a_small_class_that_no_label_has_is_found(size):
    X, y = blobs([size, size, size // 30], 8, gap=10)
    known = np.r_[:15, size : size + 15]
    assert 2 in y[suggest(X, hidden(y, known), 5)]


@given(st.lists(st.sampled_from([None, "a", "b", "c"]), min_size=1, max_size=12), st.integers(1, 15), st.booleans())
def test_any_labels_give_distinct_unlabelled_rows(labels, count, constant):
    y = [*labels, None]
    X = np.random.default_rng(0).normal(size=(len(y), 3)) * (not constant)
    found = suggest(X, y, count).tolist()
    assert len(set(found)) == len(found) == min(count, y.count(None)) and {y[row] for row in found} == {None}


@pytest.mark.parametrize("size", [400, 1200])
def test_flipped_labels_are_suspected_and_corrected(digits, size):
    X, y = digits[1][:size], digits[3][:size]
    flipped = np.arange(size) % 10 == 0
    found = audit(X, np.where(flipped, (y + 1 + np.arange(size) % 9) % 10, y))
    assert average_precision_score(flipped, found.suspicion) > 0.95 and (found.suggested == y).mean() > 0.93


def test_a_group_cannot_vouch_for_its_own_label():
    X, y = blobs([15, 15], 30, gap=6)
    y[0], groups = 1, np.arange(30).repeat(6)
    X = X[groups] + np.random.default_rng(0).normal(size=(180, 30)) * 0.8
    found = audit(X, y[groups], groups=groups).suspicion
    assert found[:6].min() > max(0.5, found[6:].quantile(0.95))


def test_an_audit_keeps_a_frames_index_and_gives_unlabelled_rows_no_suspicion(wine):
    wine.index, kinds = wine.index + 100, wine.kind.copy()
    wine.loc[100, "kind"] = None
    found = audit(wine.drop(columns="kind"), wine.kind)
    assert list(found.columns) == ["label", "suggested", "suspicion"] and found.index.equals(wine.index)
    assert found.suspicion.isna().tolist() == [True] + [False] * 177 and found.suggested[100] == kinds[0]
    with pytest.raises(InputError, match="one group"):
        audit(wine.drop(columns="kind"), wine.kind, groups=np.zeros(178))


def fill_in(path, truth, column="kind", **options):
    read, write = (pd.read_excel, "to_excel") if path.endswith("xlsx") else (pd.read_csv, "to_csv")
    rows = read(path)
    assert rows[column].isna().all()
    rows[column] = np.asarray(truth)[rows.classpull_row - 1]
    getattr(rows.iloc[::-1], write)(path, index=False, **options)
    return rows


def test_rounds_of_filled_in_files_add_to_the_datas_own_labels(cli, wine):
    """The table has no ID. One file comes back as a German spreadsheet would save it."""
    wine.assign(kind=wine.kind.where(wine.index % 30 == 0)).to_csv("a.csv", index=False)
    cli("suggest a.csv --label kind --count 7 --out one.csv")
    first = fill_in("one.csv", wine.kind, sep=";", decimal=",", float_format="%.2f", encoding="utf-8-sig")
    assert first.alcohol.tolist() == wine.alcohol[first.classpull_row - 1].tolist()
    assert "13 in 3 classes" in cli("suggest a.csv --label kind --labels one.csv --count 5 --out two.xlsx")
    fill_in("two.xlsx", wine.kind)
    fit = "fit a.csv --labels one.csv --labels two.xlsx --config quick.yaml --out"
    assert "18 in 3 classes, and 160 unlabelled" in cli(f"{fit} model")
    assert (
        load("model").class_probabilities(wine.drop(columns="kind")).argmax(1) == wine.kind.factorize()[0]
    ).mean() > 0.85

    pd.read_csv("a.csv").sort_values("hue").to_csv("a.csv", index=False)
    assert "sorted or edited" in cli(f"{fit} other", code=2)


def test_data_with_no_label_column_and_a_misspelt_one(cli, wine):
    wine.to_parquet("a.parquet")
    assert "Did you mean 'kind'" in cli("suggest a.parquet --label kinds --out one.csv", code=2)
    wine.drop(columns="kind").to_parquet("a.parquet")
    cli("suggest a.parquet --label kind --count 9 --out one.csv")
    assert "There are no labels" in cli(
        fit := "fit a.parquet --label kind --labels one.csv --config quick.yaml --out m", 2
    )
    fill_in("one.csv", wine.kind.factorize()[0])
    assert "9 in 3 classes" in cli(fit)


def test_a_folder_of_loose_images_is_labelled_by_its_paths(cli, digits):
    X, y = (part[digits[2] < 2][:40] for part in digits[::2])
    Path("images").mkdir()
    for i, row in enumerate(X):
        Image.fromarray((row.reshape(8, 8) * 15).astype(np.uint8)).save(f"images/{i:02}.png")
    cli("suggest images --count 6 --out one.csv")
    rows = fill_in("one.csv", y, "label")
    assert rows.file.tolist() == [f"{row - 1:02}.png" for row in rows.classpull_row]
    assert "6 in 2 classes, and 34 unlabelled" in cli("fit images --labels one.csv --config quick.yaml --out model")


def test_a_corrected_audit_goes_back_into_a_fit(cli, wine):
    wine.loc[5, "kind"] = "c"
    wine.assign(sample=[f"=S{i}" for i in wine.index]).to_csv("a.csv", index=False)
    assert "worst first: 6 ('c', or 'a'?)" in cli("audit a.csv --label kind --out found.csv")
    rows = pd.read_csv("found.csv")
    assert rows["sample"][rows.suspicion.idxmax()] == "'=S5"
    rows.loc[5, "label"] = "a"
    rows.to_csv("found.csv", index=False)
    assert "'a' (59)" in cli("fit a.csv --label kind --labels found.csv --config quick.yaml --out model")
