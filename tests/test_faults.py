"""Killing parts of a real run."""

import json
import subprocess
import time
from contextlib import suppress

import numpy as np
import psutil
import pytest

from helpers import COMMAND, blobs
from nodes import ray_cluster

pytestmark = pytest.mark.faults

STAGES = {  # a busy process's title, and what the run has saved by then
    "ray::RayTrainWorker": "*/*/autoencoder.safetensors",
    "ray::MapBatches": "*",
    "ray::train_slice": "*/*/regressors-*",
}


@pytest.fixture(scope="module")
def cluster():
    with ray_cluster() as cluster:
        yield cluster


@pytest.fixture(scope="module")
def command(cluster, tmp_path_factory):
    folder = tmp_path_factory.mktemp("faults")
    X, y = blobs([12_000, 12_000], 8)
    np.savez(folder / "a.npz", X=X, y=y)
    (folder / "a.yaml").write_text(
        "epochs: 50\nhidden_sizes: [256]\nlatent_size: 16\nregressors_per_task: 2\nregressor_steps: 1500\n"
    )
    return [*COMMAND, "fit", folder / "a.npz", "--config", folder / "a.yaml", "--ray", cluster.address, "--out"]


@pytest.fixture(scope="module")
def undisturbed(command, tmp_path_factory):
    out = tmp_path_factory.mktemp("whole")
    subprocess.run([*command, out], check=True)
    return (out / "model.safetensors").read_bytes()


def busy_node(cluster, title, kill):
    """One of this cluster's nodes with a process that is doing the named work, which any may finish at any moment."""
    for node in cluster.worker_nodes:
        for process in cluster.workers(node):
            with suppress(psutil.Error):
                if " ".join(process.cmdline()).startswith(title):
                    if kill:
                        process.kill()
                    return node
    return None


@pytest.mark.parametrize("victim", ["worker", "node", "driver"])
def test_a_run_that_is_killed_in_every_stage_ends_with_the_undisturbed_model(
    cluster, command, undisturbed, tmp_path, victim
):
    driver, finished = subprocess.Popen([*command, tmp_path]), 0
    for title, saved in STAGES.items():
        while not (list(tmp_path.glob(saved)) and (node := busy_node(cluster, title, kill=victim != "driver"))):
            assert driver.poll() is None, "the run ended before anything could be killed"
            time.sleep(0.02)
        if victim == "node":
            cluster.remove_node(node, allow_graceful=False)
            cluster.add_node(cluster.server_of[node], num_cpus=1)
        elif victim == "driver":
            driver.kill()
            driver.wait()
            finished = len(list(tmp_path.glob("*/*/regressors-*")))
            driver = subprocess.Popen([*command, tmp_path])
    assert driver.wait() == 0
    assert json.loads((tmp_path / "summary.json").read_text())["slices_resumed"] == finished
    assert (tmp_path / "model.safetensors").read_bytes() == undisturbed
    assert sorted(path.name for path in tmp_path.iterdir()) == ["model.safetensors", "summary.json"]
