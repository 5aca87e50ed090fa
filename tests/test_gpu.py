"""`make test-gpu`: every kind of data and both methods on CUDA, against the same fit on the CPU. It needs no Ray."""

import pickle
import time
from functools import partial
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.base import clone
from sklearn.datasets import load_digits

from classpull import CentroidTransformer, MahalanobisAutoencoder, audit, load, pipeline, stages, suggest
from classpull.data.blocks import Block, Piece, Rest
from classpull.data.rows import Rows
from classpull.engines.base import train_worker
from classpull.engines.local import LocalEngine
from classpull.features import backbone
from classpull.model import Model
from classpull.networks.descent import Descent, Schedule
from classpull.networks.training import Team, Training
from classpull.planning import Shape, make_recipe
from helpers import PHOTO, blobs, bursts, correlated, counts, photos, recipe_for, spectra, with_batch_effects

pytestmark = pytest.mark.gpu
GPU = "cuda"


@pytest.fixture(autouse=True)
def gpu():
    if not torch.cuda.is_available():
        pytest.exit("There is no GPU here: torch sees no CUDA device.", returncode=1)


def digits():
    return load_digits(return_X_y=True)


def mixed():
    X, y = blobs([200, 200], gap=3)
    levels = {name: np.where(X[:, i] > 0, "high", "low") for i, name in enumerate("ab")}
    return pd.DataFrame(X).add_prefix("x").assign(**levels, skewed=np.exp(X[:, 2])).mask(X[:, [0] * 8] > 3), y


FITS = {  # the estimator, its data, how many rows have labels, and whether others go in unlabelled
    "table": (CentroidTransformer(pairing="stream"), digits, 400, True),
    "wide table": (CentroidTransformer(), lambda: blobs([150] * 3, 2000, gap=12), 90, False),
    "many labels": (CentroidTransformer(), lambda: blobs([1900] * 3, 20, gap=3), 4200, True),
    "many classes": (CentroidTransformer(), lambda: blobs([30] * 70, 70, gap=8), 1000, False),
    "correlated": (CentroidTransformer(), lambda: correlated([200] * 10), 600, False),
    "batch effects": (CentroidTransformer(), lambda: with_batch_effects([500] * 4), 200, False),
    "mixed table": (CentroidTransformer(), mixed, 100, True),
    "counts": (CentroidTransformer(), counts, 60, True),
    "spectra": (CentroidTransformer(), spectra, 20, True),
    "series": (CentroidTransformer(signal_shape=(100, 2)), bursts, 30, True),
    "small images": (CentroidTransformer(image_shape=(8, 8)), digits, 200, True),
    "photos": (CentroidTransformer(image_shape=PHOTO), lambda: photos(60), 16, False),
    "first paper": (CentroidTransformer(preset="paper-wdbc", epochs=20), lambda: blobs([200] * 2), 100, False),
    "m-AE": (MahalanobisAutoencoder(), digits, 400, True),
    "second paper": (MahalanobisAutoencoder(3, preset="paper"), digits, 400, False),
}


def untrained_backbone(folder):
    """DINOv2's architecture, for a machine that cannot download its weights."""
    from transformers import Dinov2Config, Dinov2Model

    torch.manual_seed(0)
    Dinov2Model(Dinov2Config(hidden_size=96, num_hidden_layers=2, num_attention_heads=3)).save_pretrained(folder)
    return folder


@pytest.mark.parametrize("kind", FITS)
def test_a_fit_scores_as_on_the_cpu_and_its_file_works_there(kind, tmp_path, caplog):
    estimator, make, count, semi = FITS[kind]
    if kind == "photos":
        estimator = clone(estimator).set_params(backbone=untrained_backbone(tmp_path / "backbone"))
    X, y = make()
    known, rest = np.split(np.random.default_rng(0).permutation(len(y)), [count])
    rows, scores = X.iloc if isinstance(X, pd.DataFrame) else X, {}
    for device in ("cpu", GPU):
        backbone._embeddings.clear()  # or the GPU would be handed the CPU's
        began = time.perf_counter()
        fitted = (
            clone(estimator).set_params(device=device).fit(rows[known], y[known], rows[rest[::2]] if semi else None)
        )
        seconds = time.perf_counter() - began
        scores[device] = (fitted.class_probabilities(rows[rest[1::2]]).argmax(1) == y[rest[1::2]]).mean()
        print(f"\n{kind} on {device}: {scores[device]:.1%} in {seconds:.1f} s, {fitted.summary_['seconds']}", end="")
    assert set(fitted.summary_["devices"].values()) == {GPU} and "without a CUDA graph" not in caplog.text
    assert scores[GPU] > scores["cpu"] - 0.02 - 2 / len(rest[1::2])

    fitted.save(tmp_path / "m")
    many = rows[np.resize(rest, 4096 if kind != "photos" else 10)]  # enough that they are mapped on the GPU
    here, there = load(tmp_path / "m").set_params(device="cpu").mapped(many), fitted.mapped(many)
    assert np.abs(here - there).mean() < 0.01 * here.std()


@pytest.mark.parametrize("estimator", [CentroidTransformer(), MahalanobisAutoencoder()])
def test_no_step_waits_for_the_host(estimator):
    recipe = recipe_for(estimator.set_params(device=GPU), rows := Rows.of(*blobs()))
    data, _ = stages.teach(rows, stages.fit_features(rows, recipe)[0], recipe)
    steps = Training(data, recipe.learning, torch.device(GPU), 0).steps()
    next(done for done in steps if done == 10)
    torch.cuda.set_sync_debug_mode("error")
    try:
        assert max(steps) == recipe.learning.schedule.steps
    finally:
        torch.cuda.set_sync_debug_mode("default")


def test_training_goes_on_when_a_step_cannot_be_captured(caplog):
    weight = torch.ones(3, device=GPU)

    def waiting(batch, rng):
        return weight.new_full((), float(weight.sum())), [weight + 0 * torch.rand(3, generator=rng, device=GPU)]

    Descent([weight], Schedule(steps=200, batch_size=1, learning_rate=0.1)).finish(waiting, 1, 0)
    assert "without a CUDA graph" in caplog.text and float(weight.abs().max()) < 0.05


def test_an_interrupted_fit_resumes(tmp_path, monkeypatch):
    X, y = digits()
    estimator = CentroidTransformer(device=GPU, checkpoints=tmp_path, regressors_per_task=8)
    with monkeypatch.context() as patch, pytest.raises(AttributeError, match="assemble"):
        patch.delattr(pipeline.stages, "assemble")
        estimator.fit(X[::2], y[::2])
    assert estimator.fit(X[::2], y[::2]).summary_["slices_resumed"] == 4
    assert (estimator.class_probabilities(X[1::2]).argmax(1) == y[1::2]).mean() > 0.95


class Apart(LocalEngine):
    """As on a cluster, each stage's results are pickled, and the autoencoder trains under DDP."""

    def run(self, function, *args, gpu=False):
        return pickle.loads(pickle.dumps(function(*args)))

    run_pair = run

    def train(self, data, streamed, recipe, checkpoints):
        team = Team(0, 1, partial(torch.nn.parallel.DistributedDataParallel, gradient_as_bucket_view=True))
        return self.run(train_worker, data, streamed.feeds(1)[0], recipe, checkpoints, lambda _: None, team)


@pytest.mark.parametrize("estimator", [CentroidTransformer(pairing="stream"), MahalanobisAutoencoder()])
def test_streamed_rows_train_under_nccl(estimator, tmp_path, monkeypatch):
    """The sample has two labels a class, so the score has to come from the stream."""
    (X, y), engine = digits(), Apart()
    few, streamed, test = np.split(np.argsort(pd.Series(y).groupby(y).cumcount().to_numpy(), stable=True), [20, 1400])
    blocks = [Block(X[rows].astype("u1"), y[rows], np.zeros(len(rows), "u8")) for rows in np.split(streamed, 4)]
    stream = SimpleNamespace(
        pieces=[Piece(partial(blocks.__getitem__, i), 0, 345) for i in range(4)], map=lambda f: map(f, blocks)
    )
    rest = Rest(stream, np.bincount(y[[*few, *streamed]]), 1380, 0, np.zeros(20, "u8"))
    recipe = make_recipe(estimator.set_params(device=GPU, batch_size=256).settings(), Shape(1400, 0, 64, 10, 1380))
    monkeypatch.setenv("NCCL_SOCKET_IFNAME", "lo")
    torch.distributed.init_process_group("nccl", f"file://{tmp_path}/meeting", world_size=1, rank=0)
    try:
        model = pipeline.fit(pipeline.Run(engine), pipeline.Source(Rows.of(X[few], y[few]), y[few], rest), recipe)
    finally:
        torch.distributed.destroy_process_group()
    assert (model.apply(Model.probabilities, X[test]).argmax(1) == y[test]).mean() > 0.85


@pytest.mark.parametrize("scaling", ["derivatives", "convolutions", "spectrum"])
@pytest.mark.parametrize("shape", [(24, 1), (206, 3), (601, 1), (600, 2), (3001, 1)])
def test_signal_features_of_any_length_are_the_cpus(scaling, shape):
    X = np.random.default_rng(0).normal(size=(70, *shape)).cumsum(1).reshape(70, -1).astype("f")
    rows = Rows.of(X, np.arange(70) % 2)
    recipe = recipe_for(CentroidTransformer(scaling=scaling, signal_shape=shape, device=GPU), rows)
    features = stages.fit_features(rows, recipe)[0].features
    here, there = (features.to(torch.device(d))(torch.tensor(X, device=d)).cpu() for d in ("cpu", GPU))
    assert (here - there).abs().mean() < 0.01 * here.std()


def test_suggest_and_audit():
    (X, y), settings = blobs(gap=8), CentroidTransformer(device=GPU)
    assert set(y[suggest(X, None, 3, transformer=settings)]) == {0, 1, 2}
    assert audit(X, np.r_[2, y[1:]], transformer=settings).suspicion.idxmax() == 0
