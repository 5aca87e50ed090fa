"""Photographs through the real backbone, which `make test` has fetched."""

import json
import shutil
import sys

import numpy as np
import pytest

from classpull import CentroidClassifier, InputError, evaluate, load
from classpull.engines.local import LocalEngine
from classpull.features import backbone
from classpull.io import hub
from classpull.tuning import search
from helpers import PHOTO, photos, quick


@pytest.fixture
def passes(monkeypatch):
    """The sizes of the batches that pass the backbone."""
    sizes, run = [], backbone.Backbone.__call__
    monkeypatch.setattr(
        backbone.Backbone, "__call__", lambda self, images: sizes.append(len(images)) or run(self, images)
    )
    return sizes


def test_each_photo_passes_the_backbone_once_in_all_of_evaluate(passes, monkeypatch):
    monkeypatch.setattr(backbone, "_embeddings", {})
    found = evaluate(*photos(20), quick(image_shape=PHOTO), repeats=1).metrics["classifiers"]
    assert sum(passes) == 20
    assert min(found[name]["accuracy"] for name in ("linear SVM, after", "logistic regression on the backbone")) > 0.85


def test_each_photo_passes_the_backbone_once_for_all_of_a_searchs_trials(passes, monkeypatch):
    monkeypatch.setattr(backbone, "_embeddings", {})
    shared = search._embedded(
        LocalEngine(), search._prepared(*photos(12), quick(image_shape=PHOTO), None, None)[2], "cpu"
    )
    backbone._embeddings.clear()  # as in a trial's own process
    scores = [result["score"] for size in (4, 8) for result in shared.rungs({"latent_size": size})]
    assert len(scores) == 6 and sum(passes) == 12


def test_a_saved_model_needs_no_hub_and_returns_images(tmp_path, monkeypatch):
    X, y = photos(20)
    classifier = CentroidClassifier(transformer=quick(image_shape=PHOTO, epochs=200)).fit(X[:10], y[:10])
    assert classifier.score(X[10:], y[10:]) > 0.85
    expected = classifier.transformer_.transform(X[10:12])
    classifier.transformer_.save(tmp_path / "m")
    for name in ("_embeddings", "_networks"):
        monkeypatch.setattr(backbone, name, {})
    monkeypatch.delattr(hub, "load_backbone")
    mapped = load(tmp_path / "m").transform(X[10:12])
    assert mapped.shape == (2, *PHOTO)
    np.testing.assert_allclose(mapped, expected, atol=0.5)


def test_grey_images_and_backbone_none_keep_the_edge_filters(passes):
    X, y = photos(10)
    for estimator, images in [(quick(image_shape=PHOTO[:2]), X[..., 0]), (quick(image_shape=PHOTO, backbone=None), X)]:
        assert estimator.set_params(epochs=1).fit(images, y).model_.embedder is None
    assert not passes


def test_a_folder_serves_but_not_one_that_asks_for_code_or_pickles(tmp_path):
    X, y = photos(4)
    for name in ("own", "code", "pickle"):
        shutil.copytree(hub._fetched(hub.DEFAULT_BACKBONE), tmp_path / name)
    assert quick(image_shape=PHOTO, backbone=tmp_path / "own", epochs=1).fit(X, y).model_.embedder
    (tmp_path / "code/config.json").write_text(
        json.dumps({"model_type": "mine", "auto_map": {"AutoModel": "mine.Net"}})
    )
    (tmp_path / "pickle/model.safetensors").rename(tmp_path / "pickle/pytorch_model.bin")
    for name, cause in [("code", "not built into"), ("pickle", r"model\.safetensors")]:
        with pytest.raises(InputError, match=cause):
            quick(image_shape=PHOTO, backbone=tmp_path / name).fit(X, y)


def test_with_no_network_and_no_cache_the_error_names_the_way_out(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(hub, "loaded", {})
    with pytest.raises(InputError, match="backbone=None"):
        quick(image_shape=PHOTO).fit(*photos(4))
    assert "Downloading the backbone facebook/dinov2-small" in caplog.text
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    with pytest.raises(InputError, match=r"pip install '\.\[photos\]'"):
        quick(image_shape=PHOTO).fit(*photos(4))
