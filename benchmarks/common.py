"""What the benchmarks share: arguments, data, the scoring protocol, and measuring time and memory."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import psutil
from sklearn.cluster import KMeans
from sklearn.metrics import v_measure_score
from sklearn.svm import LinearSVC

from classpull.evaluation.first_paper import paper_splits
from classpull.evaluation.second_paper import table_split
from classpull.evaluation.split import classifier_scale
from classpull.io.dataset import Request
from classpull.io.reading import read_dataset

ROOT = Path(__file__).resolve().parent.parent
COMMAND = [sys.executable, "-m", "classpull"]
SIDES = {"mnist": 28, "fashion-mnist": 28, "usps": 16, "mstar": 128}
warnings.simplefilter("ignore")


class Options:
    """The parsed arguments. Unlike a Namespace, they can key a cache."""


def main(about: str | None, parts: Mapping[str, Callable[[Any], None]]) -> None:
    parser = argparse.ArgumentParser(description=about, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)} (default: all)")
    parser.add_argument("--data", type=Path, help="the folder of NPZ datasets")
    parser.add_argument("--fashion", default="/usr/share/datasets/fashion-mnist", help="Fashion-MNIST's IDX files")
    parser.add_argument("--seed", type=int, default=0, help="the first draw. Develop on 10 and up.")
    parser.add_argument("--draws", type=int, help="how many draws or splits, where not the protocol's")
    parser.add_argument("--out", type=Path, default=Path("out/benchmarks"))
    options = parser.parse_args(namespace=Options())
    options.out.mkdir(parents=True, exist_ok=True)
    for name in options.parts or parts:
        print(f"\n## {name}", flush=True)
        parts[name](options)


def seeds(options: Any, count: int) -> range:
    return range(options.seed, options.seed + (options.draws or count))


class Draw(NamedTuple):
    X: np.ndarray
    X_test: np.ndarray
    y: np.ndarray
    y_test: np.ndarray
    unlabelled: np.ndarray | None = None
    pixels: bool = False


def table_draw(table: tuple[np.ndarray, np.ndarray], seed: int) -> Draw:
    return Draw(*table_split(table, seed))


def image_data(options: Any, name: str) -> Any:
    path = options.fashion if name == "fashion-mnist" else options.data / f"{name.replace('mstar', 'mstar3')}.npz"
    data = read_dataset(Request(str(path)))
    data.X, data.y = (data.X / data.X.max()).astype(np.float32), data.y.astype(int)
    return data


def image_draw(data: Any, name: str, seed: int, per_class: int | None = None) -> Draw:
    """The paper's labelled share, with the other training rows unlabelled.

    Seeds below 10 score the official test set. Others score leftover training rows, for development.
    """
    labelled, _ = next(paper_splits(name, data, data.y, seed))
    rng, training = np.random.default_rng(seed), np.flatnonzero(~data.test)
    if per_class:
        labelled = np.concatenate([rng.permutation(training[data.y[training] == c])[:per_class] for c in range(10)])
    rest, test = rng.permutation(np.setdiff1d(training, labelled)), np.flatnonzero(data.test)
    if seed >= 10:
        test, rest = np.split(rest, [len(rest) // 6])
    return Draw(data.X[labelled], data.X[test], data.y[labelled], data.y[test], data.X[rest], pixels=True)


def score(transform: Callable[[np.ndarray], np.ndarray], draw: Draw) -> dict[str, float]:
    """LinearSVC on plain plus mapped rows, K-means' V, and how far test rows end from their class's mean."""
    scale = classifier_scale(draw.X, draw.pixels)
    plain, mapped, mapped_test = scale(draw.X), scale(transform(draw.X)), scale(transform(draw.X_test))
    svm = LinearSVC(random_state=0).fit(np.concatenate([plain, mapped]), np.tile(draw.y, 2))
    clusters = KMeans(len(svm.classes_), n_init=10, random_state=0).fit_predict(mapped_test)
    means = np.stack([plain[draw.y == c].mean(0) for c in svm.classes_])[draw.y_test]
    after, before = (np.linalg.norm(rows - means, axis=1).mean() for rows in (mapped_test, scale(draw.X_test)))
    return {
        "accuracy": 100 * svm.score(mapped_test, draw.y_test),
        "V": v_measure_score(draw.y_test, clusters),
        "distance": after / before,
    }


def coverage(fitted: Any, X_test: Any, y_test: np.ndarray) -> dict[str, float]:
    """Of the prediction sets at 90%, with their mean size."""
    sets = fitted.prediction_sets(X_test)
    return {"coverage": 100 * sets[np.arange(len(y_test)), y_test].mean(), "set size": sets.sum(1).mean()}


def timed(function: Callable[..., Any], *args: Any, **kwargs: Any) -> tuple[Any, float]:
    start = time.perf_counter()
    return function(*args, **kwargs), time.perf_counter() - start


def show(records: list[dict[str, Any]], *keys: str) -> pd.DataFrame:
    """Print the means of the records by `keys`."""
    means = pd.DataFrame(records).groupby(list(keys), sort=False).mean(numeric_only=True)
    print(means.round(3).to_string(na_rep=""), end="\n\n", flush=True)
    return means


def run_measured(command: list[Any], others: psutil.Process | None = None) -> dict[str, float]:
    """Seconds, the peak PSS of the command's processes with those below `others`, and the most that one owns."""
    start, peak, largest = time.perf_counter(), 0, 0
    with tempfile.TemporaryFile("w+") as log:
        process = psutil.Popen([str(word) for word in command], cwd=ROOT, stdout=log, stderr=log)
        while process.poll() is None:
            began, total = time.perf_counter(), 0
            with suppress(psutil.Error):
                roots = [process, others] if others else [process]
                for member in [m for root in roots for m in (root, *root.children(True))]:
                    with suppress(psutil.Error):
                        memory = member.memory_full_info()
                        total, largest = total + memory.pss, max(largest, memory.rss - memory.shared)
            peak = max(peak, total)
            with suppress(psutil.TimeoutExpired):  # sampling takes a thirtieth of one core
                process.wait(max(0.1, 30 * (time.perf_counter() - began)))
        if process.returncode:
            log.seek(0)
            raise RuntimeError(f"{command} failed:\n{log.read()[-3000:]}")
    return {"seconds": time.perf_counter() - start, "GiB": peak / 2**30, "GiB of one process": largest / 2**30}


@contextmanager
def ray_head() -> Iterator[tuple[list[Any], psutil.Process]]:
    """A head from `ray start`. Yields the words that submit a script to it, and its first process.

    Unlike a private Ray, it listens on every interface: run it where there is no outside network.
    """
    ray = Path(sys.executable).with_name("ray")
    subprocess.run([ray, "get-auth-token", "--generate"], check=True, capture_output=True)
    head = psutil.Popen(
        [ray, "start", "--head", "--block", "--disable-usage-stats"],
        stdout=subprocess.PIPE,
        env=os.environ | {"PYTHONUNBUFFERED": "1", "RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S": "0"},
    )
    try:
        next(line for line in head.stdout if b"Ray runtime started" in line)
        submit = "job submit --address http://127.0.0.1:8265 --working-dir . --runtime-env cluster/runtime-env.yaml --"
        yield [ray, *submit.split(), sys.executable], head
    finally:
        head.terminate()
        head.wait()
