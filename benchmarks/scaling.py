"""The stages on one and on two one-core nodes, a projection from that, and memory against rows."""

import json
import os
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import yaml

from common import COMMAND, ROOT, main, run_measured

MOST_TASKS = {"fold": 64, "larger fold": 64, "regressors": 16}
CLUSTER = [sys.executable, ROOT / "cluster/local.py"]


@contextmanager
def cluster(nodes):
    """Each node is pinned to a core of its own, and so are the workers that it starts."""
    subprocess.run([*CLUSTER, "start", "--nodes", str(nodes)], check=True, capture_output=True)
    server = psutil.Process(int((Path.home() / ".ray/classpull-cluster/pid").read_text()))
    raylets = [process for process in server.children() if process.name() == "raylet"]
    for raylet, core in zip(sorted(raylets, key=lambda p: p.pid)[1:], sorted(os.sched_getaffinity(0)), strict=False):
        for process in (raylet, *raylet.children(True)):
            process.cpu_affinity([core])
    try:
        yield
    finally:
        subprocess.run([*CLUSTER, "stop"], check=True)


def stage_seconds(data, **changes):
    """The autoencoder gets one epoch, since it is not measured."""
    settings = yaml.safe_load((ROOT / "jobs/mnist.yaml").read_text()) | {"epochs": 1} | changes
    with tempfile.TemporaryDirectory() as out:
        Path(out, "a.yaml").write_text(yaml.safe_dump(settings))
        fit = ["fit", data, "--config", f"{out}/a.yaml", "--out", out, "--ray", "127.0.0.1:6379"]
        subprocess.run([*COMMAND, *fit], check=True, capture_output=True)
        return json.loads(Path(out, "summary.json").read_text())["seconds"]


def nodes(options):
    """All of MNIST at the recipe's sizes; then as odd against even digits, which makes five times the pairs."""
    found = {}
    with tempfile.TemporaryDirectory() as folder, np.load(mnist := options.data / "mnist.npz") as arrays:
        np.savez(parity := f"{folder}/parity.npz", X=arrays["X_train"], y=arrays["y_train"] % 2)
        for count in (1, 2):
            with cluster(count):
                digits, larger = stage_seconds(mnist), stage_seconds(parity, regressor_steps=1)
            found[count] = digits | {"larger fold": larger["fold"]}
    for stage, limit in MOST_TASKS.items():
        one, two = found[1][stage], found[2][stage]
        shared = np.clip(2 * (one - two), 0, one)  # t(n) = fixed + shared / n
        projected = ", ".join(f"{n}: {one - shared + shared / min(n, limit):.1f} s" for n in (4, 8, 16, 32, 64))
        print(f"{stage}: {one:.1f} s on one node, {two:.1f} s on two, {one / two:.2f}x. Projected: {projected}")


def memory(options):
    rng = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as folder:
        for rows in (2000, 300_000, 3_000_000):
            y = rng.integers(0, 5, rows)
            table = pd.DataFrame(rng.standard_normal((rows, 50), np.float32) + y[:, None].astype("f")).add_prefix("x")
            table.assign(label=y).to_parquet(f"{folder}/{rows}.parquet", row_group_size=50_000)
        run_measured([*COMMAND, "fit", f"{folder}/2000.parquet", "--label", "label", "--out", folder])
        Path(folder, "a.yaml").write_text("epochs: 1\n")
        with cluster(2):
            for rows in (300_000, 3_000_000):
                fit = ["fit", f"{folder}/{rows}.parquet", "--label", "label", "--config", f"{folder}/a.yaml"]
                found = run_measured(
                    [*COMMAND, *fit, "--out", f"{folder}/{rows}", "--ray", "127.0.0.1:6379"], alone=True
                )
                print(f"The driver of a fit on {rows:,} rows ({rows * 200 / 2**30:.2f} GiB):", found, flush=True)
        for name, words in {"in one process": ["out.parquet"], "on a private Ray": ["parts", "--ray", "local"]}.items():
            for rows in (300_000, 3_000_000):
                out = f"{folder}/{rows}-{words[0]}"
                found = run_measured(
                    [*COMMAND, "transform", folder, f"{folder}/{rows}.parquet", "--out", out, *words[1:]]
                )
                print(f"Transforming {rows:,} rows {name}:", found, flush=True)


if __name__ == "__main__":
    main(__doc__, {"nodes": nodes, "memory": memory})
