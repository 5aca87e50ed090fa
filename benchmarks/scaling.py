"""Two one-core nodes against one, and memory against rows. Fits read MNIST's images, shifted, from Parquet."""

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

from classpull import load
from common import COMMAND, ROOT, Draw, main, run_measured, score
from shifted import COLUMNS, write_shifted

CLUSTER = [sys.executable, ROOT / "cluster/local.py"]


@contextmanager
def cluster(nodes):
    """Each node is pinned to a core of its own, and so are the workers that it starts. Yields its first process."""
    subprocess.run([*CLUSTER, "start", "--nodes", str(nodes), "--store-gb", "1"], check=True, capture_output=True)
    server = psutil.Process(int((Path.home() / ".ray/classpull-cluster/pid").read_text()))
    raylets = [process for process in server.children() if process.name() == "raylet"]
    for raylet, core in zip(sorted(raylets, key=lambda p: p.pid)[1:], sorted(os.sched_getaffinity(0)), strict=False):
        for process in (raylet, *raylet.children(True)):
            process.cpu_affinity([core])
    try:
        yield server
    finally:
        subprocess.run([*CLUSTER, "stop"], check=True)


def fit(options, rows, nodes):
    """With a training worker on each node. Prints the score, and returns the seconds by stage."""
    if not (data := (options.out / f"shifted-{rows}").resolve()).exists():
        write_shifted(options.data / "mnist.npz", rows, data)
    with tempfile.TemporaryDirectory() as out:
        Path(out, "a.yaml").write_text(f"ray: {{address: '127.0.0.1:6379', num_workers: {nodes}}}")
        with cluster(nodes) as server:
            words = ["fit", data, "--label", "label", "--config", f"{out}/a.yaml", "--out", out]
            found = run_measured([*COMMAND, *words], server)
        seconds, fitted = json.loads(Path(out, "summary.json").read_text())["seconds"], load(out)
    with np.load(options.data / "mnist.npz") as arrays:
        X_test, y_test = arrays["X_test"].reshape(-1, 784).astype(np.float32), arrays["y_test"]
    some = pd.read_parquet(min(data.iterdir()))[:5000]
    draw = Draw(some[COLUMNS].to_numpy(np.float32), X_test, some.label.to_numpy(), y_test, pixels=True)
    scores = score(lambda part: fitted.transform(pd.DataFrame(part, columns=COLUMNS)), draw)
    scores["its head"] = (
        100 * (fitted.class_probabilities(pd.DataFrame(X_test, columns=COLUMNS)).argmax(1) == y_test).mean()
    )
    print(f"{rows:,} rows on {nodes}: {scores}\n  {found}\n  {seconds}", flush=True)
    return seconds


def nodes(options):
    one, two = (fit(options, 300_000, count) for count in (1, 2))
    print("Speed-up:", {stage: round(one[stage] / two[stage], 2) for stage in one})


def large(options):
    fit(options, 3_000_000, 2)


def transform(options):
    rng = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as folder:
        for rows in (2000, 300_000, 3_000_000):
            y = rng.integers(0, 5, rows)
            table = pd.DataFrame(rng.standard_normal((rows, 50), np.float32) + y[:, None].astype("f")).add_prefix("x")
            table.assign(label=y).to_parquet(f"{folder}/{rows}.parquet", row_group_size=50_000)
        run_measured([*COMMAND, "fit", f"{folder}/2000.parquet", "--label", "label", "--out", folder])
        for name, words in {"in one process": ["out.parquet"], "on a private Ray": ["parts", "--ray", "local"]}.items():
            for rows in (300_000, 3_000_000):
                command = [*COMMAND, "transform", folder, f"{folder}/{rows}.parquet", "--out"]
                found = run_measured([*command, f"{folder}/{rows}-{words[0]}", *words[1:]])
                print(f"Transforming {rows:,} rows {name}:", found, flush=True)


if __name__ == "__main__":
    main(__doc__, {"nodes": nodes, "large": large, "transform": transform})
