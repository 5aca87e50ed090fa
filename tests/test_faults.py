"""Killing parts of a real run, and S3. Run with `make test-faults`; the S3 test needs SeaweedFS's `weed`."""

import json
import os
import shutil
import signal
import socket
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import pytest
from pyarrow import fs

from helpers import COMMAND, blobs, ray_cluster

pytestmark = pytest.mark.faults

TITLES = {"autoencoder": "ray::RayTrainWorker", "fold": "ray::MapBatches", "regressors": "ray::train_slice"}
NODE = {"num_cpus": 1}


@pytest.fixture(scope="module")
def cluster():
    with ray_cluster(NODE, NODE) as cluster:
        yield cluster


@pytest.fixture(scope="module")
def command(cluster, tmp_path_factory):
    folder = tmp_path_factory.mktemp("faults")
    X, y = blobs([16_000, 16_000], 8)
    np.savez(folder / "a.npz", X=X, y=y)
    (folder / "a.yaml").write_text(
        "epochs: 40\nhidden_sizes: [256]\nlatent_size: 16\nregressors_per_task: 2\nregressor_steps: 3000\n"
    )
    return [*COMMAND, "fit", folder / "a.npz", "--config", folder / "a.yaml", "--ray", cluster.address, "--out"]


@pytest.fixture(scope="module")
def undisturbed(command, tmp_path_factory):
    out = tmp_path_factory.mktemp("whole")
    subprocess.run([*command, out], check=True)
    return (out / "model.safetensors").read_bytes()


def busy_worker(cluster, title):
    """A process of one of this cluster's nodes that is doing the named work, and that node."""
    for node in cluster.worker_nodes:
        for process in psutil.Process(node.all_processes["raylet"][0].process.pid).children(recursive=True):
            with suppress(psutil.Error):
                if " ".join(process.cmdline()).startswith(title):
                    return process, node
    return None


@pytest.mark.parametrize("victim", ["worker", "node", "driver"])
@pytest.mark.parametrize("stage", TITLES)
def test_a_killed_run_ends_with_the_undisturbed_model(cluster, command, undisturbed, tmp_path, stage, victim):
    saved = {"autoencoder": "*/*/autoencoder.safetensors", "fold": "*", "regressors": "*/*/regressors-*"}[stage]
    with subprocess.Popen([*command, tmp_path]) as driver:
        while not (list(tmp_path.glob(saved)) and (found := busy_worker(cluster, TITLES[stage]))):
            assert driver.poll() is None, "the run ended before anything could be killed"
            time.sleep(0.02)
        if victim == "worker":
            found[0].kill()
        elif victim == "node":
            cluster.remove_node(found[1], allow_graceful=False)
        else:
            driver.send_signal(signal.SIGKILL)
    if victim == "node":
        cluster.add_node(**NODE)
    if victim == "driver":
        finished = len(list(tmp_path.glob("*/*/regressors-*")))
        subprocess.run([*command, tmp_path], check=True)
        assert json.loads((tmp_path / "summary.json").read_text())["slices_resumed"] == finished
    assert (tmp_path / "model.safetensors").read_bytes() == undisturbed
    assert sorted(path.name for path in tmp_path.iterdir()) == ["model.safetensors", "summary.json"]


@pytest.fixture
def bucket(tmp_path):
    """The environment for a real S3 server on loopback, and a client of it."""
    assert shutil.which("weed"), "install SeaweedFS, for example from conda-forge"
    identity = {"name": "test", "credentials": [{"accessKey": "key", "secretKey": "secret"}], "actions": ["Admin"]}
    (tmp_path / "s3.json").write_text(json.dumps({"identities": [identity]}))
    options = f"-ip=127.0.0.1 -ip.bind=127.0.0.1 -dir={tmp_path} -master.volumeSizeLimitMB=64 -master.telemetry=false"
    serve = ["weed", "server", *options.split(), "-s3", "-s3.port=8333", f"-s3.config={tmp_path}/s3.json"]
    with pytest.MonkeyPatch.context() as patch, subprocess.Popen(serve, stderr=subprocess.DEVNULL) as server:
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        try:
            for _ in range(120):
                with suppress(OSError), socket.create_connection(("127.0.0.1", 8333)):
                    break
                time.sleep(0.5)
            keys = {"access_key": "key", "secret_key": "secret", "region": "us-east-1"}
            client = fs.S3FileSystem(**keys, endpoint_override="http://127.0.0.1:8333", allow_bucket_creation=True)
            client.create_dir("runs")
            yield client
        finally:
            server.kill()


def test_a_run_resumes_and_finishes_on_s3(bucket, command, undisturbed):
    def names():
        return [
            Path(info.path).name
            for info in bucket.get_file_info(fs.FileSelector("runs", recursive=True))
            if info.is_file
        ]

    def uri(path):
        return f"s3://key:secret@runs/{path}?endpoint_override=127.0.0.1:8333&scheme=http&region=us-east-1"

    with subprocess.Popen([*command, uri("first")], env=os.environ) as driver:
        while "regressors-0.safetensors" not in names():
            assert driver.poll() is None
            time.sleep(0.1)
        driver.terminate()
    printed = subprocess.run([*command, uri("first")], check=True, capture_output=True, text=True).stdout
    assert "secret" not in printed
    assert sorted(names()) == ["model.safetensors", "summary.json"]
    assert bucket.open_input_file("runs/first/model.safetensors").read() == undisturbed
    assert json.loads(bucket.open_input_file("runs/first/summary.json").read())["slices_resumed"] >= 1
    subprocess.run([*COMMAND, "transform", uri("first"), command[4], "--out", uri("mapped.parquet")], check=True)
    assert "mapped.parquet" in names()
