"""The speed targets, each beside its baseline in the same run. `umap` needs the umap-learn package."""

import json
import sys
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
import torch
from sklearn.datasets import load_breast_cancer
from sklearn.svm import LinearSVC

from classpull import CentroidTransformer, load
from classpull.engines.local import LocalEngine
from classpull.evaluation.first_paper import paper_splits
from classpull.io.dataset import Request
from classpull.io.reading import read_dataset
from classpull.networks.regressors import UNITS, Examples
from classpull.numerics.devices import training_dtype
from classpull.numerics.sampling import sample
from classpull.planning import Shape, make_recipe
from classpull.stages import train_slice
from common import Draw, image_data, main, ray_head, run_measured, score, timed
from recipe import time_recipe

SIZES = {"hidden_sizes": (512,), "latent_size": 256}


@cache
def fashion(options) -> Draw:
    """The 600 labelled rows with all the other 69,400 as the test set, and the 59,400 unlabelled ones."""
    data = image_data(options, "fashion-mnist")
    train, test = next(paper_splits("fashion-mnist", data, data.y, options.seed))
    return Draw(data.X[train], data.X[test], data.y[train], data.y[test], data.X[test[~data.test[test]]], pixels=True)


@cache
def recipe(options):
    draw = fashion(options)
    seconds = time_recipe(draw.X, draw.y, draw.X_test)
    print(f"The recipe: {seconds.fit:.0f} s to fit, {seconds}", flush=True)
    return seconds


def best_of_3(function, *args):
    return min(timed(function, *args)[1] for _ in range(3))


def fits(options):
    draw, baseline = fashion(options), recipe(options)
    runs = {
        "the recipe's sizes": (SIZES, None),
        "the recipe's sizes, on a private Ray": (SIZES | {"ray": "local"}, None),
        "the recipe's sizes, in float32": (SIZES | {"precision": "float32"}, None),
        "defaults": ({}, None),
        "defaults, in float32": ({"precision": "float32"}, None),
        "image_shape": ({"image_shape": (28, 28)}, None),
        "image_shape and 59,400 unlabelled rows": ({"image_shape": (28, 28)}, draw.unlabelled),
    }
    for name, (settings, extra) in runs.items():
        fitted, seconds = timed(CentroidTransformer(**settings).fit, draw.X, draw.y, extra)
        line = f"{name}: fit {seconds:.1f} s, {baseline.fit / seconds:.0f}x"
        if extra is None:
            mapping = best_of_3(fitted.transform, draw.X_test)
            svm = LinearSVC().fit(np.concatenate([draw.X, fitted.transform(draw.X)]), np.tile(draw.y, 2))
            accuracy = svm.score(fitted.transform(draw.X_test), draw.y_test)
            line += f"; transform {mapping:.2f} s, {baseline.transform / mapping:.1f}x; accuracy {accuracy:.1%}"
        print(line, fitted.summary_["seconds"], flush=True)


def mnist_job(options):
    baseline, path = recipe(options), (options.data / "mnist.npz").resolve()
    with tempfile.TemporaryDirectory() as out:
        with ray_head() as (submit, head):
            found = run_measured([*submit, "jobs/fit.py", path, "--config", "jobs/mnist.yaml", "--out", out], head)
        summary, fitted = json.loads(Path(out, "summary.json").read_text()), load(out)
    data = read_dataset(Request(str(path)))
    some = sample(60_000, 5000, 0)
    draw = Draw(data.X[some], data.X[data.test], data.y[some], data.y[data.test], pixels=True)
    print(f"{summary['pairs_streamed']:,} pairs streamed, layers {summary['layers']}, {summary['seconds']}")
    print(f"{found['seconds']:.0f} s, {found['seconds'] / baseline.fit:.2f} of the recipe's, {found['GiB']:.2f} GiB")
    print("With the SVM trained on 5,000 of the rows:", score(fitted.transform, draw))


def regressors(options):
    """The two large products of a step count as its work."""
    examples = Examples(*torch.rand(2, 20_000, 256), torch.ones(20_000))
    for precision in ("auto", "float32"):
        plan = make_recipe(CentroidTransformer(**SIZES, precision=precision).settings(), Shape(600, 0, 784, 10))
        schedule, count = plan.mapping.schedule, LocalEngine().slice_size(plan)
        rate = (
            4
            * schedule.steps
            * schedule.batch_size
            * 256
            * UNITS
            * count
            / best_of_3(train_slice, examples, range(count), plan)
        )
        dtype = training_dtype(torch.device("cpu"), precision)
        square = torch.randn(3000, 3000).to(dtype)
        peak = 2 * 3000**3 / best_of_3(torch.mm, square, square)
        print(f"{dtype}: {rate / 1e9:.0f} GFLOP/s, and torch.mm {peak / 1e9:.0f}: {rate / peak:.0%}")


def umap(options):
    from umap import UMAP

    draw = fashion(options)
    theirs, ours = UMAP(n_components=10).fit(draw.X, draw.y), CentroidTransformer().fit(draw.X, draw.y)
    theirs.transform(draw.X_test[:12_000])  # compiles it
    slow, quick = timed(theirs.transform, draw.X_test)[1], best_of_3(ours.transform, draw.X_test)
    print(f"69,400 rows: supervised UMAP {slow:.1f} s, classpull {quick:.2f} s, {slow / quick:.0f}x")


def one_row(options):
    X, y = load_breast_cancer(return_X_y=True)
    fitted = CentroidTransformer().fit(X, y)
    print(f"Median of {len(X)} calls: {1000 * np.median([timed(fitted.transform, row[None])[1] for row in X]):.2f} ms")


def growth(options):
    """Ten times the rows at fixed epochs; then a million unlabelled rows."""
    make = "from sklearn.datasets import make_classification as make; from classpull import CentroidTransformer as T;"
    make += "X, y = make({}, 50, n_informative=20, n_classes=5, random_state=0);"
    for rows in (50_000, 500_000):
        print(rows, "rows:", run_measured([sys.executable, "-c", make.format(rows) + "T(epochs=5).fit(X, y)"]))
    code = make.format(1_000_600) + "T().fit(X[:600], y[:600], X[600:])"
    print("A million unlabelled rows:", run_measured([sys.executable, "-c", code]))


if __name__ == "__main__":
    main(__doc__, {part.__name__: part for part in (fits, mnist_job, regressors, umap, one_row, growth)})
