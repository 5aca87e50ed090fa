"""NPZ, IDX and folders of images."""

import gzip
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from classpull import InputError, load
from classpull.io.dataset import Request
from classpull.io.reading import read_dataset

FIT = "--out model --config quick.yaml"


def idx(array):
    return bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes() + array.astype("u1").tobytes()


def test_an_npz_is_fitted_without_its_test_rows_and_keeps_its_keys(cli, digits):
    X, X_test, y, y_test = digits
    np.savez("a.npz", X_train=X, y_train=y, X_test=X_test, y_test=y_test)
    assert "400 in 10 classes, and 0 unlabelled" in cli(f"fit a.npz {FIT}")
    cli("transform model/model.safetensors a.npz --out b.npz")
    cli("transform model a.npz --out b.parquet")
    out, table = np.load("b.npz"), pd.read_parquet("b.parquet")
    np.testing.assert_allclose(out["X_test"], load("model").transform(X_test), atol=1e-3)
    np.testing.assert_array_equal(out["y_test"], y_test)
    np.testing.assert_allclose(table[table.split == "test"].iloc[:, 2:], out["X_test"], atol=1e-3)


def test_a_model_without_column_names_takes_a_tables_numbers_in_order(cli, wine):
    np.savez("a.npz", X=wine.iloc[:, :-1].to_numpy(), y=wine.kind.to_numpy(str))
    wine.to_csv("a.csv")
    cli(f"fit a.npz {FIT}")
    cli("predict model a.csv --out b.csv")
    assert (pd.read_csv("b.csv").prediction == wine.kind).mean() > 0.9


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"data": np.ones((3, 2))}, "should hold X and y"),
        ({"X": np.ones((3, 2)), "y": np.ones(4)}, "3 rows, but labels"),
        ({"X": np.ones((3, 2)), "y": np.array([None] * 3)}, "plain arrays"),
        ({"X": np.ones(3), "y": np.ones(3)}, "rows of numbers"),
    ],
)
def test_a_bad_npz_is_named(tmp_path, arrays, cause):
    np.savez(tmp_path / "a.npz", **arrays)
    with pytest.raises(InputError, match=cause):
        read_dataset(Request(str(tmp_path / "a.npz")))


def test_idx_files_gzipped_or_not(tmp_path, digits):
    X, X_test, y, y_test = digits
    (tmp_path / "train-images-idx3-ubyte.gz").write_bytes(gzip.compress(idx(X.reshape(-1, 8, 8))))
    (tmp_path / "train-labels-idx1-ubyte.gz").write_bytes(gzip.compress(idx(y)))
    (tmp_path / "t10k-images.idx3-ubyte").write_bytes(idx(X_test.reshape(-1, 8, 8)))
    (tmp_path / "t10k-labels.idx1-ubyte").write_bytes(idx(y_test))
    data = read_dataset(Request(str(tmp_path)))
    np.testing.assert_array_equal(data.X[data.test], X_test)
    np.testing.assert_array_equal(data.training_part().y, y)
    assert data.image_shape == (8, 8)
    (tmp_path / "t10k-images.idx3-ubyte").write_bytes(idx(X_test.reshape(-1, 8, 8))[:-5])
    with pytest.raises(InputError, match="truncated"):
        read_dataset(Request(str(tmp_path)))


def test_a_folder_of_images_sets_its_shape_and_new_images_are_resized(cli, digits):
    X, X_test, y, y_test = digits
    for folder, rows, labels, side in [("train", X[:150], y, 16), ("new", X_test[:40], y_test, 24)]:
        for i, (row, label) in enumerate(zip(rows, labels, strict=False)):
            path = Path(folder, f"class{label}", f"{i}.png")
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray((row.reshape(8, 8) * 15).astype("u1")).resize((side, side)).save(path)
    Path("train/class0/Thumbs.db").write_text("not an image")
    cli("fit train --out model")
    assert load("model").image_shape == (16, 16)
    cli("predict model new --out b.csv")
    out = pd.read_csv("b.csv")
    assert (out.prediction == out.file.str.split("/").str[0]).mean() > 0.8
    Path("new/class0/bad.png").write_text("not an image")
    assert "bad.png" in cli("predict model new --out c.csv", code=2)
    cli(f"predict model new/{out.file[0]} --out one.csv")
    assert pd.read_csv("one.csv").prediction.tolist() == [out.prediction[0]]


@pytest.mark.parametrize(
    ("image", "expected"),
    [
        (Image.new("RGB", (6, 4), (10, 20, 30)), [10, 20, 30]),
        (Image.new("RGB", (6, 4), (51, 102, 153)).convert("P"), [51, 102, 153]),
        (Image.new("RGBA", (6, 4), (0, 0, 0, 0)), [255, 255, 255]),
        (Image.new("I;16", (6, 4), 257 * 100), [100]),
        (Image.new("1", (6, 4), 1), [255]),
    ],
)
def test_image_modes(tmp_path, image, expected):
    (tmp_path / "a").mkdir()
    image.save(tmp_path / "a" / "1.png")
    data = read_dataset(Request(str(tmp_path)))
    assert data.image_shape[:2] == (4, 6)
    np.testing.assert_allclose(data.X[0], np.tile(expected, 24))


@pytest.mark.parametrize(
    ("paths", "labels", "test"),
    [
        (["Testing/a", "Training/a", "Training/b"], ["a", "a", "b"], [True, False, False]),
        (["dev/a", "train_set/a", "train_set/b"], ["a", "a", "b"], [True, False, False]),
        (["", "test/a", "train/b"], [None, "a", "b"], [False, True, False]),
        (["pets/test", "pets/train/a", "pets/train/b"], [None, "a", "b"], [True, False, False]),
        (["seg_test/seg_test/a", "seg_train/seg_train/b"], ["a", "b"], [True, False]),
        (["pets/a", "pets/b/day1", "pets/unlabeled"], ["a", "b", None], None),
        (["bus", "train"], ["bus", "train"], None),
    ],
)
def test_folders_of_classes_and_splits(tmp_path, paths, labels, test):
    for path in paths:
        (tmp_path / path).mkdir(parents=True, exist_ok=True)
        Image.new("L", (4, 4)).save(tmp_path / path / "1.png")
    (tmp_path / "notes.txt").write_text("From the lab.")
    data = read_dataset(Request(str(tmp_path)))
    assert data.y.tolist() == labels and (data.test is None if test is None else data.test.tolist() == test)
    assert "'notes.txt'" in data.notes[0]


@pytest.mark.parametrize("suffix", ["tif", "png"])
@pytest.mark.parametrize(("orientation", "turns"), [(3, 2), (6, -1), (8, 1)])
def test_a_rotated_image_is_upright(tmp_path, suffix, orientation, turns):
    pixels, exif = np.arange(24, dtype="u1").reshape(4, 6), Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(pixels).save(tmp_path / f"a.{suffix}", exif=exif)
    data = read_dataset(Request(str(tmp_path)))
    np.testing.assert_array_equal(data.X.reshape(data.image_shape), np.rot90(pixels, turns))


def test_a_stack_of_pages_is_refused_but_a_thumbnail_is_not(tmp_path):
    Image.new("L", (8, 8), 9).save(tmp_path / "a.tif", save_all=True, append_images=[Image.new("L", (2, 2))])
    assert read_dataset(Request(str(tmp_path))).X.tolist() == [[9] * 64]
    Image.new("L", (8, 8)).save(tmp_path / "a.tif", save_all=True, append_images=[Image.new("L", (8, 8))] * 2)
    with pytest.raises(InputError, match="3 pages"):
        read_dataset(Request(str(tmp_path)))


def test_npz_keys_in_any_case(tmp_path):
    np.savez(
        tmp_path / "a.npz", x_train=np.eye(3), Y_train=[0, 1, 0], test_x=np.eye(3)[:1], test_y=[1], X_val=np.eye(3)
    )
    data = read_dataset(Request(str(tmp_path / "a.npz")))
    assert (data.y.tolist(), data.test.sum(), data.notes) == ([0, 1, 0, 1], 1, ["The arrays 'X_val' were not read."])
