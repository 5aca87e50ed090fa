"""One set of column rules, for files and for frames."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
import torch

from classpull import CentroidClassifier, InputError, load
from classpull.data.labels import encode_groups, encode_labels
from helpers import ROOT, blobs, quick, read

FIT = "--label kind --out model --config quick.yaml"
N = 60
Y = np.arange(N) % 2


def noise(**columns):
    rows = pd.DataFrame(np.random.default_rng(0).normal(size=(N, 3)), columns=list("abc"))
    return rows.assign(**columns, kind=np.where(Y, "tumor", "normal"))


def saved(tmp_path, frame, **request):
    frame.to_csv(tmp_path / "a.csv", index=False)
    return read(tmp_path / "a.csv", **request)


@pytest.fixture
def mixed(wine):
    n = len(wine)
    wine.insert(0, "sample_id", np.arange(n) * 3 + 10**17)
    wine.insert(3, "site", np.where(np.arange(n) % 7, wine.kind.map({"a": "north", "b": "south", "c": "west"}), "west"))
    return wine.assign(seen=pd.date_range("2024-01-01", periods=n), remark=[f"looks like no {i}" for i in range(n)])


@pytest.mark.parametrize(
    ("cells", "role"),
    [
        (["red", "green", "blue"], "category"),
        (["2", "4", "more"], "category"),
        (["0", "1", "2", "3+"], "category"),
        (["<3", ">=3", ""], "category"),
        (["1st", "2nd", "3rd"], "category"),
        (["10-14", "15-19", "20-24"], "category"),
        ([f"A/5 {i}" if i % 4 == 0 else str(i * 37 % 1000) for i in range(N)], "codes"),
        ([f"C{i}" for i in range(N)], "codes"),
        ([f"seen by {'x' * i} today" for i in range(N)], "free text"),
        (["2024-03-01", "2024-03-02", "2024-03-05"], "dates"),
        (["1.3.2024", "2.3.2024", "5.3.2024"], "dates"),
        (["3 Mar 2024", "March 4, 2024", "5-Mar-24"], "dates"),
        (["ok"], "one value"),
        ([""], "empty"),
    ],
)
def test_the_role_of_text(tmp_path, cells, role):
    layout = saved(tmp_path, noise(x=np.resize(cells, N))).layout
    assert ("category" if "x" in layout.categories else layout.carried["x"]) == role


def ids():
    rng, place = np.random.default_rng(0), np.arange(N) // 2
    uneven = np.sort(rng.integers(0, 10, N // 2)).repeat(2)
    return {
        "repeated, class by class": 1000 + place // 3 + 100 * Y,
        "repeated, in no order": rng.permutation(900)[place // 3 * 2 + Y],
        "unevenly repeated": rng.permutation(900)[uneven * 2 + Y],
        "few and large": place // 10 + 3 * Y,
        "distinct, with gaps": rng.choice(500, N, replace=False) + 1000 * Y,
        "distinct, in alternating blocks": 2 * (place % 10 + 10 * (place // 10 * 2 + Y)),
    }


@pytest.mark.parametrize("kind", ids())
@pytest.mark.parametrize("shuffled", [False, True])
def test_an_id_under_any_name_that_gives_the_class_away_is_asked_about(tmp_path, kind, shuffled):
    frame = noise(zork=ids()[kind])
    frame = frame.sample(frac=1, random_state=0) if shuffled else frame.sort_values("zork")
    try:
        assert saved(tmp_path, frame).layout.carried["zork"] == "numbers the rows"
    except InputError as error:
        assert "--keep 'zork'" in str(error)
    assert "zork" in saved(tmp_path, frame, use=["zork"]).layout.numeric


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("spread", [0.6, 3, 20])
def test_a_count_that_separates_the_classes_is_a_feature_and_is_named(tmp_path, seed, spread):
    counts = (np.random.default_rng(seed).normal(10 + 8 * Y) * spread).round().astype(int)
    data = saved(tmp_path, noise(cells=counts).sort_values("kind"))
    assert "cells" in data.layout.numeric and "Column 'cells' alone gives the label away" in data.notes[0]


def test_noise_gives_nothing_away(tmp_path):
    counts = np.random.default_rng(0).poisson(np.geomspace(0.1, 3000, 3000), (N, 3000))
    data = saved(tmp_path, pd.concat([noise(), pd.DataFrame(counts).add_prefix("gene")], axis=1))
    assert data.X.shape == (N, 3003) and data.notes == []


@pytest.mark.parametrize("column", [np.where(Y, "ward", "home"), Y, Y + np.linspace(0, 0.5, N)])
def test_a_column_that_gives_the_label_away_is_named(tmp_path, column):
    assert "Column 'x' alone gives the label away" in saved(tmp_path, noise(x=column)).notes[0]


@pytest.mark.parametrize(("name", "spell"), [("Patient #", int), ("who", lambda i: "Mr " + "abcdefghijklmnopqrst"[i])])
def test_a_repeated_patient_is_carried_and_group_is_suggested(tmp_path, name, spell):
    frame = noise(**{name: [spell(i) for i in np.arange(N) // 6 * 2 + Y]})
    data = saved(tmp_path, frame)
    assert name in data.layout.carried and f"--group {name!r}" in data.notes[0]
    assert saved(tmp_path, frame, group=name).notes == []


def test_datas_own_copy_of_the_label_is_no_feature(tmp_path):
    frame = noise(name=[f"S{i}" for i in range(N)], outcome=Y + 1)
    frame[["name", "kind"]].assign(ward=Y * 2 + np.arange(N) // 30).to_csv(tmp_path / "labels.csv", index=False)
    data = saved(tmp_path, frame, labels=str(tmp_path / "labels.csv"), group="ward")
    assert data.layout.used == list("abc") and data.layout.carried["outcome"] == "a copy of the label"
    assert data.groups.tolist() == (Y * 2 + np.arange(N) // 30).tolist()


@pytest.mark.parametrize(
    ("typed", "classes"),
    [
        (["1.1", "1.10", "1.2"], ["1.1", "1.10", "1.2"]),
        (["1", "1.0", "2"], [1, 2]),
        (["tumor", "tumor", "Tumor", "TUMOR ", "normal"], ["normal", "tumor"]),
        (["AA", "Aa", "aa"], ["AA", "Aa", "aa"]),
        (["M"] * 9 + ["m", "F", "F"], ["F", "M"]),
    ],
)
def test_labels_as_typed(tmp_path, typed, classes):
    labels = encode_labels(saved(tmp_path, noise().assign(kind=np.resize(typed, N))).y)
    assert labels.classes.tolist() == classes
    assert bool(labels.notes) == (isinstance(classes[0], str) and len(classes) < len(set(typed)))


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_a_frame_fits_as_its_csv_does_and_each_model_opens_the_others_table(cli, mixed, library):
    mixed.to_csv("a.csv", index=False)
    printed = cli(f"fit a.csv {FIT}")
    assert "'a' (59), 'b' (71), 'c' (48)" in printed and "'seen' (dates), 'remark' (free text)" in printed
    frame = mixed if library == "pandas" else pl.from_pandas(mixed)
    X = frame[list(mixed.columns.drop("kind"))]
    fitted = quick().fit(X, frame["kind"])
    assert fitted.summary_["columns_used"] == json.loads(Path("model/summary.json").read_text())["columns_used"]
    np.testing.assert_allclose(load("model").class_probabilities(frame), fitted.class_probabilities(X), atol=1e-4)

    mapped = fitted.transform(X)
    assert type(mapped) is type(X) and list(mapped.columns) == list(X.columns) == list(fitted.get_feature_names_out())
    assert all(mapped[name].equals(X[name]) for name in ("sample_id", "site", "seen", "remark"))
    fitted.save("python.safetensors")
    cli("transform python.safetensors a.csv --out b.csv")
    np.testing.assert_allclose(pd.read_csv("b.csv")["hue"], mapped["hue"], rtol=1e-5)
    assert not np.allclose(mapped["hue"], X["hue"])
    with pytest.raises(ValueError, match="same order"):
        fitted.transform(X[list(X.columns)[::-1]])
    with pytest.raises(ValueError, match="missing:\n- site"):
        fitted.transform(X[[name for name in X.columns if name != "site"]])


def test_the_classifier_takes_a_mixed_frame_and_labels_in_any_case(mixed):
    X, y = mixed.drop(columns="kind"), mixed.kind.map({"a": "red", "b": "white", "c": "rose"})
    classifier = CentroidClassifier().set_params(transformer__epochs=60, transformer__regressor_steps=60)
    assert classifier.fit(X[::2], y[::2]).score(X[1::2], y[1::2].str.upper()) > 0.9
    assert classifier.transformer_.epochs == 60


def test_column_roles_in_python(mixed):
    X, roles = mixed.drop(columns="kind"), {"sample_id": "use", "site": "keep", "ash": "drop"}
    fitted = quick(column_roles=roles, epochs=2).fit(X, mixed.kind)
    assert "sample_id" in fitted.summary_["columns_used"] and fitted.summary_["columns_carried"]["site"] == "kept"
    assert list(fitted.transform(X).columns) == list(X.columns.drop("ash")) == list(fitted.get_feature_names_out())


def test_a_released_model_with_categories_opens_its_table_either_way(cli):
    model, table = (ROOT / "tests/saved" / f"format-1-categories{end}" for end in (".safetensors", ".csv"))
    cli(["transform", str(model), str(table), "--out", "b.csv", "--novelty"])
    expected = pd.read_csv(ROOT / "tests/saved/format-1-categories-mapped.csv")
    pd.testing.assert_frame_equal(pd.read_csv("b.csv"), expected, rtol=1e-4)
    pd.testing.assert_frame_equal(load(model).transform(pd.read_csv(table)), expected.iloc[:, :-1], rtol=1e-4)


def test_columns_named_by_numbers_are_names(cli):
    X, y = blobs()
    frame = pd.DataFrame(X, columns=[400.0, 410.5, 420.0, 430.0, 440.0])
    fitted = quick().set_output(transform="pandas").fit(frame, y)
    mapped = fitted.transform(frame)
    assert mapped.columns.equals(frame.columns)
    for model, rows in [(fitted, frame), (quick(epochs=1).fit(pd.DataFrame(X), y), pd.DataFrame(X))]:
        with pytest.raises(ValueError, match="same order"):
            model.transform(rows.iloc[:, ::-1])
    fitted.save("m")
    frame.iloc[:, ::-1].rename(columns="{:g}".format).to_csv("a.csv", index=False)
    cli("transform m a.csv --out b.csv")
    np.testing.assert_allclose(pd.read_csv("b.csv").iloc[:, ::-1], mapped, atol=1e-4)


def test_a_model_remembers_units_and_words(cli):
    frame = noise(share=[f"{i % 40 + 10}%" for i in range(N)], dose=["<LOD", "2.5 mg", "3 mg", "7 mg"] * 15)
    frame.to_csv("a.csv", index=False)
    frame.assign(share=0.25).to_csv("fractions.csv", index=False)
    frame.assign(dose="2 g").to_csv("grams.csv", index=False)
    cli(f"fit a.csv {FIT} --value <LOD=0")
    cli("transform model a.csv --out b.csv")
    assert 20 < pd.read_csv("b.csv").share.mean() < 35
    assert "'share' is in fractions" in cli("transform model fractions.csv --out c.csv", code=2)
    assert "'dose' is in 'g'" in cli("transform model grams.csv --out c.csv", code=2)


def test_annotations_of_a_transposed_assay_come_back_in_their_places(cli, wine):
    wine.index = [f"S{i}" for i in range(len(wine))]
    assay = wine.drop(columns="kind").T.rename_axis("gene")
    about = pd.DataFrame({"about": "gene " + assay.index, "length": range(13), "start": range(13)}, assay.index)
    pd.concat([about, assay], axis=1).to_csv("assay.csv")
    wine[["kind"]].assign(patient=np.arange(178) // 2, age=50).to_csv("labels.csv")
    options = "--transpose --labels labels.csv --group patient --drop length --drop age --keep start"
    assert "178 in 3 classes, and 0" in cli(f"fit assay.csv {options} --out model --config quick.yaml")
    cli("transform model assay.csv --out b.csv")
    out = pd.read_csv("b.csv", index_col="gene")
    pd.testing.assert_frame_equal(out.iloc[:, :2], about[["about", "start"]])
    np.testing.assert_allclose(out.iloc[:, 2:].T, load("model").transform(assay.T), rtol=1e-5)


CONTAINERS = {
    "masked": lambda X: np.ma.masked_array(np.nan_to_num(X, nan=-9999).astype(int), np.isnan(X)),
    "masked rows": lambda X: list(np.ma.masked_invalid(X)),
    "pd.NA": lambda X: pd.DataFrame(X).astype(object).fillna(pd.NA),
    "objects": lambda X: np.where(np.isnan(X), pd.NA, X),
    "nullable": lambda X: pd.DataFrame(X).add_prefix("x").astype("Int64"),
    "tensor": lambda X: torch.tensor(X, requires_grad=True),
    "tensors": lambda X: list(torch.tensor(X)),
    "records": lambda X: np.rec.fromarrays(X.T),
}


@pytest.mark.parametrize("container", CONTAINERS)
def test_rows_in_any_container_are_read_by_value(container):
    X, y = blobs(gap=2)
    X = (X * 3).round()
    X[::5, 1] = np.nan
    rows = CONTAINERS[container](X)
    mapped = quick(epochs=2).fit(rows, y).transform(rows)
    np.testing.assert_allclose(mapped, quick(epochs=2).fit(X, y).transform(X), atol=1e-3)


BIG = 2**60


@pytest.mark.parametrize(
    "values",
    [
        np.ma.masked_equal([BIG, BIG + 1, 9, BIG], 9),
        pd.array([BIG, BIG + 1, None, BIG], "Int64"),
        pd.DataFrame({"y": pd.array([BIG, BIG + 1, None, BIG], "Int64")}),
        pd.Series(pd.Categorical.from_codes([0, 1, -1, 0], [BIG, BIG + 1])),
        pl.Series([BIG, BIG + 1, None, BIG]),
        [torch.tensor(BIG), torch.tensor(BIG + 1), None, torch.tensor(BIG)],
    ],
)
def test_labels_and_groups_are_compared_by_value_and_stay_whole(values):
    labels, groups = encode_labels(values), encode_groups(values, 4)
    assert (labels.classes.tolist(), labels.codes.tolist()) == ([BIG, BIG + 1], [0, 1, -1, 0])
    assert groups[0] == groups[3] and len(set(groups)) == 3


def test_what_is_no_cell_or_label_is_named():
    X, y = blobs()
    with pytest.raises(InputError, match=r"y should hold one value a row, but row 0"):
        quick().fit(X, pd.Series([["a"], ["a", "b"]] * 30))
    with pytest.raises(InputError, match="Column 'b', row 1"):
        quick().fit(pd.DataFrame({"a": X[:, 0], "b": [1.5, {"x": 1}] * 30}), y)
    with pytest.raises(InputError, match="Column '1', data row 1: 'oops'"):
        quick().fit([[row[0], "oops"] for row in X], y)


def test_the_output_container_follows_the_call_and_the_global_setting():
    X, y = blobs()
    with sklearn.config_context(transform_output="pandas"):
        fitted = quick().fit(X, y)
        assert list(fitted.transform(X, output="latent").columns) == [f"latent{i}" for i in range(8)]
        assert list(fitted.transform(X).columns) == [f"x{i}" for i in range(5)]
        assert CentroidClassifier(transformer=quick()).fit(X, y).score(*blobs(seed=1)) > 0.9
