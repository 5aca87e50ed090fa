"""Each command, for both methods, through every interface, on four shapes of input.

Each figure is a fresh process, from launch to exit, with the peak PSS of all its processes. Name the inputs to run.
Set ONLY to a regular expression over "action method interface" to run part of the grid.
"""

import os
import re
import sys
import tempfile
from contextlib import nullcontext
from functools import partial
from itertools import product

import pandas as pd
from sklearn.datasets import make_classification

from common import COMMAND, main, ray_head, run_measured

INPUTS = {"tiny": (60, 8, 2), "wide": (200, 20_000, 4), "tall": (500_000, 50, 5), "many-class": (5000, 64, 500)}
ESTIMATORS = {"centroid": "CentroidTransformer", "mahalanobis": "MahalanobisAutoencoder"}
TRIALS = 4
PYTHON = {
    "fit": "classpull.{estimator}().fit(X, y).save('{out}/model.safetensors')",
    "transform": "classpull.load('{model}').transform(X)",
    "predict": "classpull.load('{model}').trust(X)",
    "suggest": "classpull.suggest(X, y.where(y.index % 2 == 0), 20, transformer=classpull.{estimator}())",
    "audit": "classpull.audit(X, y, transformer=classpull.{estimator}())",
    "evaluate": "classpull.evaluate(X, y, classpull.{estimator}()).save('{out}')",
    "tune": f"classpull.tune(X, y, classpull.{{estimator}}(), trials={TRIALS})",
}


def command(action, method, interface, data, model, out, submit):
    if interface == "python":
        call = PYTHON[action].format(estimator=ESTIMATORS[method], model=model, out=out)
        return [
            sys.executable,
            "-c",
            f"import classpull, pandas; X = pandas.read_parquet('{data}'); y = X.pop('label'); {call}",
        ]
    words = [action, data, "--label", "label", "--method", method, "--out", out]
    words += ["--trials", TRIALS] if action == "tune" else []
    if action in ("suggest", "audit"):
        words[1], words[-1] = f"{data}.half.parquet" if action == "suggest" else data, f"{out}/rows.parquet"
    if action in ("transform", "predict"):
        words = [action, model, data, "--out", f"{out}/mapped.parquet"]
    if interface == "job":
        return [*submit, *COMMAND[1:], *words]
    return [*COMMAND, *words, *(["--ray", "local"] if interface == "private" else [])]


def grid(name, options):
    rows, columns, classes = INPUTS[name]
    informative = min(columns // 2, 30)
    X, y = make_classification(
        rows,
        columns,
        n_informative=informative,
        n_classes=classes,
        n_clusters_per_class=1,
        class_sep=2,
        random_state=options.seed,
    )
    with tempfile.TemporaryDirectory() as folder:
        data = f"{folder}/data.parquet"
        table = pd.DataFrame(X).add_prefix("x").assign(label=y)
        table.to_parquet(data, row_group_size=50_000)
        table.assign(label=table.label.where(table.index % 2 == 0)).to_parquet(f"{data}.half.parquet")
        for interface in ("python", "command", "private", "job"):
            cells = [
                cell
                for cell in product(PYTHON, ESTIMATORS, [interface])
                if re.search(os.environ.get("ONLY", ""), " ".join(cell))
            ]
            with ray_head() if cells and interface == "job" else nullcontext((None, None)) as (submit, head):
                for action, method, _ in cells:
                    if (action, interface) == ("tune", "private"):  # the command line's tune is on a private Ray
                        continue
                    out, model = (f"{folder}/{step}-{method}-{interface}" for step in (action, "fit"))
                    found = run_measured(command(action, method, interface, data, model, out, submit), head)
                    print(
                        f"{name} {action} {method} {interface}: {found['seconds']:.1f} s, {found['GiB']:.2f} GiB",
                        flush=True,
                    )


if __name__ == "__main__":
    main(__doc__, {name: partial(grid, name) for name in INPUTS})
