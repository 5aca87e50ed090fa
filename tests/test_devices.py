"""Every stage runs on the fit's device, and the caller's torch settings neither matter nor change."""

import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest
import torch

from classpull import InputError, MahalanobisAutoencoder, recipes
from classpull.features import whitening
from classpull.model import Model
from elsewhere import CPU, DEVICE, SecondDevice
from helpers import blobs, quick, run_python

FEW = {"epochs": 3, "regressor_steps": 3, "precision": "float32"}
FITS = {
    "table": (quick(**FEW, pairing="stream"), 400, True),
    "wide": (quick(**FEW, scaling="relevance"), 40, False),
    "image": (quick(**FEW, image_shape=(8, 8)), 60, True),
    **{
        name: (quick(**FEW, scaling=name), 30, True)
        for name in ("decorrelated", "mixed", "counts", "derivatives", "convolutions", "spectrum")
    },
    "many labels": (quick(**FEW), 300, True),
    "whitened": (quick(**FEW), 300, True),
    "preset": (quick(**FEW, preset="paper-wdbc"), 60, False),
    "m-AE": (MahalanobisAutoencoder(hidden_size=8, epochs=3, precision="float32"), 40, False),
    "m-AE preset": (MahalanobisAutoencoder(2, 8, preset="paper", epochs=3, precision="float32"), 60, False),
}


def fitted(kind, digits, monkeypatch):
    (estimator, count, unlabelled), (X, X_test, y, _) = FITS[kind], digits
    if kind == "many labels":
        monkeypatch.setattr(recipes, "MANY_LABELS", 100)
    if kind == "whitened":
        monkeypatch.setattr(whitening, "CLEAR", np.inf)
    X = X.copy()
    X[0, 20], X[1, 21] = 9999, np.nan
    return estimator.fit(X[:count], y[:count], X_test[:200] if unlabelled else None)


@pytest.mark.parametrize("kind", FITS)
def test_every_stage_keeps_its_tensors_on_the_device(kind, digits, monkeypatch):
    X_test = digits[1][:100].astype(np.float32)
    expected = fitted(kind, digits, monkeypatch).class_probabilities(X_test)
    for module in ("stages", "engines.base", "engines.local"):
        monkeypatch.setattr(f"classpull.{module}.pick_device", lambda _: DEVICE)
    monkeypatch.setattr("classpull.networks.descent.step_generator", lambda _: torch.Generator())
    with SecondDevice() as mode:
        estimator = fitted(kind, digits, monkeypatch)
        model = estimator.model_.to(DEVICE)
        found = [model.apply(method, X_test) for method in (Model.probabilities, Model.transform, Model.novelty_of)]
    assert mode.work[CPU] < mode.work[DEVICE] / 10  # copies are sought on the CPU, before the first stage
    assert {tensor.device for tensor in estimator.model_.tensors().values()} == {CPU}
    np.testing.assert_allclose(found[0], expected, atol=0.02)


def test_the_stand_in_device_notices_a_tensor_left_behind():
    with SecondDevice():
        there = torch.ones(3).to(DEVICE) * 2
        with pytest.raises(RuntimeError, match="two devices"):
            there + torch.ones(3)
        with pytest.raises(TypeError, match="became an array"):
            there.numpy()
        assert there.cpu().numpy().tolist() == [2, 2, 2]


@contextmanager
def odd_settings():
    torch.set_default_dtype(torch.float64)
    try:
        with torch.device("meta"), torch.autocast("cpu"), torch.inference_mode():
            yield
            assert torch.is_autocast_enabled("cpu") and torch.get_default_dtype() == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize("kind", FITS)
def test_the_callers_autocast_default_type_and_default_device_change_nothing(kind, digits, monkeypatch):
    def answers():
        estimator = fitted(kind, digits, monkeypatch)
        return [
            method(digits[1][:99]) for method in (estimator.transform, estimator.class_probabilities, estimator.novelty)
        ]

    expected = answers()
    with odd_settings():
        found = answers()
    np.testing.assert_equal(found, expected)


def test_fits_on_several_threads_agree_and_set_nothing(monkeypatch):
    for setter in ("set_num_threads", "set_default_dtype", "manual_seed"):
        monkeypatch.delattr(torch, setter)
    with ThreadPoolExecutor(4) as pool:
        first, *others = pool.map(lambda _: quick().fit_transform(*blobs()), range(4))
    np.testing.assert_equal(others, [first] * 3)


def test_a_numbered_gpu_that_is_not_there_is_named():
    with pytest.raises(InputError, match=r"device='cuda:99', but torch sees .* CUDA devices"):
        quick(device="cuda:99").fit(*blobs())


IDLE_THREADS = """
import resource, threading, torch
from classpull.engines import execute

def work(engine):
    before, cells = resource.getrusage(resource.RUSAGE_SELF).ru_nvcsw, torch.ones(1 << 17)
    for _ in range(1000):
        cells.add_(1), sum(range(10_000))
    return resource.getrusage(resource.RUSAGE_SELF).ru_nvcsw - before

print(execute(work, None), threading.active_count(), torch.get_num_threads())
"""


@pytest.mark.skipif(os.process_cpu_count() < 2, reason="one core has no idle threads")
@pytest.mark.parametrize("first", ["classpull", "torch"])
def test_idle_threads_sleep_whichever_is_imported_first(first):
    """If they spin through the pauses between operations, two fits at once take fifty times as long as one."""
    env = {name: value for name, value in os.environ.items() if "OMP_" not in name} | {"OMP_NUM_THREADS": "2"}
    sleeps, *threads = map(int, run_python(f"import {first}{IDLE_THREADS}", env=env).stdout.split())
    assert sleeps > 500 and threads == [1, 2]
