"""Tables as people save them, through the command line."""

import json
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest

from classpull import InputError, load
from helpers import read

FIT = "--label kind --out model --config quick.yaml"
CLEAN = "id,width,height,kind\n0007,1.5,20,a\n0008,-2.25,,b\n0009,3e-2,1200.5,a\n0010,4,7,\n"
EXPECTED = [[1.5, 20], [-2.25, np.nan], [0.03, 1200.5], [4, 7]]


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "\t").replace(".", ","),
        CLEAN.replace("1.5", '"1,5"').replace("-2.25", '"-2,25"').replace("1200.5", '"1200,5"'),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\n\n") + ",,,\n  \n",
        "Assay results\n\n" + CLEAN,
        "Assay results,,,\r\nExported, Monday,,\r\n,,,\r\n" + CLEAN,
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace("id,width,height,kind", "id, width ,height, KIND").replace(",a", ", a "),
        CLEAN.replace(",,b", ",NA,b").replace("7,\n", "7,?\n"),
        CLEAN.replace("\n", ",,\n"),
        CLEAN.replace("id,", ""),
        CLEAN.replace("\n", ",45352\n").replace("45352", "day", 1),
        CLEAN.replace("\n", ",\n").replace("kind,", "kind,remark"),
    ],
)
def test_ordinary_variants_read_as_the_clean_file(tmp_path, text):
    data = read(tmp_path / "a.csv", text)
    np.testing.assert_array_equal(data.X, EXPECTED)
    assert data.y.tolist() == ["a", "b", "a", None]
    assert data.layout.numeric == ["width", "height"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (CLEAN.replace("-2.25", "oops"), "Column 'width', data row 2: 'oops'"),
        (CLEAN.replace("-2.25", "inf"), "Column 'width', data row 2: 'inf' is infinite"),
        (CLEAN.replace("height", "width"), "more than one column named 'width'"),
        (CLEAN.replace("kind", "kinds"), "Did you mean 'kinds'"),
        (CLEAN + "0011,1\n", "line 6: Expected 4 columns, got 2"),
        ("id,width,kind\n", "no rows"),
        ("", "empty"),
        (CLEAN + "Total,3.28,1227.5,\n", "like a summary"),
        ("a,b,c,kind\n-,-,-,-\n1,2,3,x\n", "like a row of units"),
        ("name,kind\nx,a\ny,b\n", "no numeric column"),
    ],
)
def test_a_fault_is_named(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        read(tmp_path / "a.csv", text)


@pytest.mark.parametrize("name", ["", "Unnamed: 0", "sample_id", "PatientID", "position"])
def test_a_numeric_id_or_saved_index_is_not_a_feature(tmp_path, wine, name):
    wine.insert(0, name, np.arange(len(wine)) * 3 + 100)
    wine.to_csv(tmp_path / "a.csv", index=False)
    assert name in read(tmp_path / "a.csv").layout.carried
    assert read(tmp_path / "a.csv", use=[name]).X.shape[1] == 14


def test_a_shuffled_id_that_gives_the_label_away_is_noticed(tmp_path, wine):
    wine.assign(accession=np.arange(len(wine)) * 7).sample(frac=1, random_state=0).to_csv(
        tmp_path / "a.csv", index=False
    )
    with pytest.raises(InputError, match="--keep 'accession'"):
        read(tmp_path / "a.csv")


WRITERS = {
    "csv": lambda frame, path: frame.to_csv(path, index=False),
    "tsv": lambda frame, path: frame.to_csv(path, index=False, sep="\t"),
    "xlsx": lambda frame, path: frame.to_excel(path, index=False, engine="openpyxl"),
    "parquet": lambda frame, path: frame.to_parquet(path),
}
READERS = {
    "csv": lambda path: pd.read_csv(path, dtype={"id": str}),
    "tsv": lambda path: pd.read_csv(path, dtype={"id": str}, sep="\t"),
    "xlsx": lambda path: pd.read_excel(path, dtype={"id": str}, engine="openpyxl"),
    "parquet": pd.read_parquet,
}


@pytest.mark.parametrize("suffix", WRITERS)
def test_the_output_keeps_names_order_rows_and_carried_columns(cli, wine, suffix):
    features = list(wine.columns[:-1])
    wine.insert(0, "id", [f"{i:04}" for i in range(len(wine))])
    wine.insert(4, "day", "2024-03-01")
    wine["note"] = 'says "hi", twice'
    WRITERS[suffix](wine, f"a.{suffix}")
    assert "'id' (named like an ID), 'day' (dates)" in cli(f"fit a.{suffix} {FIT}")
    summary = json.loads(Path("model/summary.json").read_text())
    assert summary["columns_used"] == features and summary["n_pairs"] == 59 * 58 + 71 * 70 + 48 * 47
    cli(f"transform model a.{suffix} --out b.{suffix} --novelty")
    out = READERS[suffix](f"b.{suffix}")
    assert list(out.columns) == [*wine.columns, "novelty"]
    pd.testing.assert_frame_equal(out[["id", "day", "kind", "note"]], wine[["id", "day", "kind", "note"]])
    np.testing.assert_allclose(out[features], load("model").transform(wine[features]), rtol=1e-6)


def test_files_are_matched_by_column_name_and_need_no_label(cli, wine):
    wine.to_csv("a.csv", index=False)
    wine[wine.columns[-2::-1]].rename(columns=str.upper).to_csv("turned.csv", index=False)
    wine.drop(columns="ash").to_csv("short.csv", index=False)
    cli(f"fit a.csv {FIT}")
    cli("transform model a.csv --out a2.csv")
    cli("transform model turned.csv --out turned2.csv")
    np.testing.assert_array_equal(pd.read_csv("turned2.csv").to_numpy()[:, ::-1], pd.read_csv("a2.csv").iloc[:, :-1])
    assert "no column 'ash'" in cli("transform model short.csv --out x.csv", code=2)
    assert not Path("x.csv").exists()


def test_keep_drop_and_categorical(cli, wine):
    rows = wine.assign(site=wine.kind.map({"a": "north", "b": "south", "c": "west"}), noise=np.tile([0.5, 1.5], 89))
    rows[["site", "noise", "ash", "hue", "kind"]].to_csv("a.csv", index=False)
    cli(f"fit a.csv {FIT} --categorical site --keep ash --drop hue")
    cli("transform model a.csv --out b.csv")
    cli("predict model a.csv --out c.csv")
    out, predicted = pd.read_csv("b.csv"), pd.read_csv("c.csv")
    assert list(out.columns) == ["site", "noise", "ash", "kind"]
    pd.testing.assert_frame_equal(out[["site", "ash"]], rows[["site", "ash"]])
    assert list(predicted.columns) == ["site", "ash", "kind", "prediction", "probability", "novelty", "set", "trust"]
    assert (predicted.prediction == rows.kind).all()  # only the site can tell


def test_an_assay_with_samples_as_columns_and_labels_in_a_second_file(cli, wine):
    wine.index = [f"S{i}" for i in range(len(wine))]
    assay = wine.drop(columns="kind").T.rename_axis("gene")
    assay.to_csv("assay.tsv", sep="\t")
    wine[["kind"]].rename_axis("sample").sample(170, random_state=0).to_csv("labels.csv")
    printed = cli("fit assay.tsv --transpose --labels labels.csv --out model --config quick.yaml")
    assert "170 in 3 classes, and 8 unlabelled" in printed
    cli("transform model assay.tsv --out out.csv")
    cli("predict model assay.tsv --out classes.csv")
    out = pd.read_csv("out.csv", index_col="gene")
    pd.testing.assert_frame_equal(out, pd.DataFrame(load("model").transform(assay.T).T, assay.index, assay.columns))
    assert (pd.read_csv("classes.csv", index_col=0).prediction == wine.kind).mean() > 0.9


def test_a_parquet_folder_behind_a_uri_with_unlabelled_rows(cli, wine, tmp_path):
    wine.to_parquet("parts", partition_cols=["kind"])
    wine.drop(columns="kind").iloc[::4, ::-1].to_csv("more.csv", index=False)
    assert "178 in 3 classes, and 45 unlabelled" in cli(f"fit file://{tmp_path}/parts {FIT} --unlabeled more.csv")


def test_a_label_is_never_a_formula_in_a_workbook(cli, wine):
    wine.assign(kind=wine.kind.map({"a": "=1+1", "b": "<b>x</b>", "c": "c"})).to_csv("a.csv", index=False)
    cli(f"fit a.csv {FIT}")
    cli("predict model a.csv --out b.xlsx")
    first_row = openpyxl.load_workbook("b.xlsx").active[2]
    assert [(cell.value, cell.data_type) for cell in first_row[:2]] == [("=1+1", "s")] * 2


def test_a_late_bad_cell_is_located_and_nothing_is_half_written(cli, wine):
    wine.to_csv("a.csv", index=False)
    cli(f"fit a.csv {FIT}")
    long = pd.concat([wine] * 250, ignore_index=True).astype({"hue": object})
    long.loc[44_000, "hue"] = "n.d."
    long.to_csv("long.csv", index=False)
    assert "'hue', data row 44001: 'n.d.'" in cli("transform model long.csv --out b.parquet", code=2)
    assert not list(Path().glob("*b.parquet*"))
