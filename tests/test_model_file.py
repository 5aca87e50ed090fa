import datetime
import json
import pickle
import tempfile
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import torch
from hypothesis import given
from hypothesis import strategies as st

from classpull import InputError, MahalanobisAutoencoder, limits, load
from classpull.io.location import Location
from classpull.io.model_file import read_model, write_model
from helpers import ROOT, blobs, quick, run_python

SAVED = ROOT / "tests" / "saved"
ESTIMATORS = [
    quick(epochs=2, regressor_steps=2),
    quick(epochs=2, regressor_steps=2, image_shape=(2, 3), output="latent"),
    quick(epochs=2, regressor_steps=2, preset="paper-wdbc"),
    MahalanobisAutoencoder(hidden_size=8, epochs=2),
]


@pytest.fixture
def model(tmp_path):
    ESTIMATORS[0].fit(*blobs()).save(tmp_path / "model.safetensors")
    return tmp_path / "model.safetensors"


@given(
    st.sampled_from(ESTIMATORS),
    st.sampled_from([[0, 5], ["<é>", "a"], [False, True], [1, "x"], [0.5, 2.0]]),
    st.booleans(),
)
def test_a_loaded_model_equals_the_saved_one(estimator, classes, named):
    X, codes = blobs([10, 10], 6)
    X = pd.DataFrame(X, columns=list("abcdef")) if named else X
    estimator.fit(X, [classes[code] for code in codes])
    with tempfile.TemporaryDirectory() as folder:
        estimator.save(f"{folder}/model.safetensors")
        loaded = load(folder)
    for method in ("transform", "novelty", "class_probabilities"):
        np.testing.assert_array_equal(getattr(loaded, method)(X), getattr(estimator, method)(X))
    assert loaded.get_params() == estimator.get_params()
    assert loaded.classes_.tolist() == classes
    assert list(loaded.get_feature_names_out()) == list(estimator.get_feature_names_out())


def test_dates_as_labels_survive(tmp_path):
    X, codes = blobs([10, 10])
    days = np.array([datetime.date(2020, 1, 1), datetime.date(2021, 1, 1)], "datetime64[D]")
    ESTIMATORS[0].fit(X, days[codes]).save(tmp_path / "m")
    np.testing.assert_array_equal(load(tmp_path / "m").classes_, days)


@pytest.mark.parametrize(
    ("version", "name"),
    [*product([1, 2], ["table", "image", "many-classes", "mahalanobis"]), (2, "signal"), (2, "mixed")],
)
def test_saved_models_still_give_their_output_also_when_saved_again(version, name, tmp_path):
    loaded, expected = (
        load(SAVED / f"format-{version}-{name}.safetensors"),
        np.load(SAVED / f"format-{version}-{name}.npz"),
    )
    X = pd.DataFrame(expected["X"], columns=loaded.feature_names_in_) if name == "table" else expected["X"]
    loaded.save(tmp_path / "m")
    for model, method in product([loaded, load(tmp_path / "m")], ["transform", "novelty", "class_probabilities"]):
        np.testing.assert_allclose(getattr(model, method)(X), expected[method], rtol=1e-3, atol=1e-3)


def test_where_a_model_was_fitted_is_not_saved(tmp_path):
    X, y = blobs()
    fitted = quick(epochs=2).fit(X, y)
    fitted.set_params(device="cuda", ray="10.1.2.3:6379").save(tmp_path / "m")
    assert b"10.1.2.3" not in (tmp_path / "m").read_bytes()
    assert load(tmp_path / "m").device == "auto"
    np.testing.assert_array_equal(load(tmp_path / "m").transform(X), fitted.transform(X))


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda content: content[:-100], "truncated"),
        (lambda content: b"", "truncated"),
        (lambda content: pickle.dumps(print), "not a model"),
        (lambda content: safetensors.torch.save({"w": torch.zeros(1)}), "not a classpull model"),
        (lambda content: content.replace(b"encoder.0.bias", b"encoder.0.bios"), "damaged"),
        (lambda content: content[:-1] + bytes([content[-1] ^ 1]), "damaged"),
        (lambda content: content.replace(b"[0, 1, 2]", b"[0, 2, 1]"), "damaged"),
    ],
)
def test_a_broken_or_foreign_file_is_refused(model, spoil, cause):
    model.write_bytes(spoil(model.read_bytes()))
    with pytest.raises(InputError, match=cause):
        load(model)


def test_a_half_copied_file_of_format_1_is_refused(tmp_path):
    content = (SAVED / "format-1-table.safetensors").read_bytes()
    (tmp_path / "m").write_bytes(content[: len(content) * 3 // 4].ljust(len(content), b"\0"))
    with pytest.raises(InputError, match="damaged"):
        load(tmp_path / "m")


def test_a_newer_format_asks_for_an_upgrade(model):
    weights, description = read_model(Location.of(model))
    assert json.dumps(description) and description["format_version"] == 2
    write_model(Location.of(model), weights, description | {"format_version": 3})
    with pytest.raises(InputError, match="Upgrade"):
        load(model)


def test_an_oversized_file_is_refused_unread(model):
    with model.open("r+b") as file:
        file.truncate(limits.MODEL_BYTES + 1)
    with pytest.raises(InputError, match="bytes in the model file"):
        load(model)


def test_a_write_that_runs_out_of_room_leaves_the_old_file(model):
    before = model.read_bytes()
    code = f"""
import resource, classpull
loaded = classpull.load({str(model)!r})
resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
try:
    loaded.save({str(model)!r})
except OSError as error:
    print(error)
"""
    assert "too large" in run_python(code).stdout
    assert model.read_bytes() == before
    assert list(Path(model.parent).iterdir()) == [model]
