"""This version's times beside those of the first release, commit 6642f8d, which git has to have.

Each figure is from a fresh process, without its imports. The command's is from launch to exit.
"""

import os
import subprocess
import sys
import tempfile
from contextlib import contextmanager

from common import ROOT, main

PRELUDE = """
import time, tempfile, numpy as np
from sklearn.datasets import load_breast_cancer, make_classification
from classpull import CentroidTransformer, MahalanobisAutoencoder, evaluate, tune
from classpull.evaluation.second_paper import read_tables, table_split
wdbc, tables = load_breast_cancer(return_X_y=True), [table_split(t, 0)[::2] for t in read_tables({data!r}).values()]
made = lambda rows, columns: make_classification(rows, columns, n_informative=columns // 2, random_state=0)
began = time.perf_counter()
{work}
print(time.perf_counter() - began)
"""


@contextmanager
def versions():
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(f"git archive 6642f8d distributed | tar -x -C {folder}", shell=True, cwd=ROOT, check=True)
        yield {"6642f8d": f"{folder}/distributed", "now": str(ROOT / "distributed")}


def seconds(options, path, work, copies=1, first="", **variables):
    """Of the slowest of some copies that run at once."""
    command = [sys.executable, "-c", first + PRELUDE.format(data=str(options.data), work=work)]
    env = os.environ | variables | {"PYTHONPATH": path}
    running = [subprocess.Popen(command, env=env, stdout=subprocess.PIPE) for _ in range(copies)]
    return max(float(process.communicate()[0].split()[-1]) for process in running)


def compared(work, **variables):
    def part(options):
        with versions() as paths:
            old, new = (seconds(options, path, work, **variables) for path in paths.values())
        print(f"{old:.1f} s, then {new:.1f} s: {old / new:.1f}x", flush=True)

    return part


COMMAND = """
import subprocess, sys
folder = tempfile.mkdtemp()
np.savez(f"{folder}/a.npz", **dict(zip("Xy", made(150, 12))))
subprocess.run([sys.executable, *"-m classpull evaluate a.npz --out out".split()], cwd=folder, check=True)"""


def neighbours(options):
    """Two fits at once against one. If torch is imported first, idle threads are put to sleep in another way."""
    for shape in [(600, 100), (20_000, 300), (100_000, 50)]:
        for first in ("", "import torch"):
            work, path = f"CentroidTransformer().fit(*made{shape})", str(ROOT / "distributed")
            one, two = (seconds(options, path, work, copies, first) for copies in (1, 2))
            print(f"{shape} {first}: {one:.1f} s alone, {two:.1f} s for two: {two / one:.1f}x", flush=True)


def cross_validation(options):
    """Two folds at once on all cores against one fold. joblib's workers have started and imported by then."""
    work = """
from sklearn.model_selection import ShuffleSplit, cross_val_score
from classpull import CentroidClassifier
data = made(600, 100)
folds = lambda count, jobs: cross_val_score(CentroidClassifier(), *data, cv=ShuffleSplit(count), n_jobs=jobs)
folds({0}, {1})
began = time.perf_counter()
folds({0}, {1})"""
    one, two = (seconds(options, str(ROOT / "distributed"), work.format(*how)) for how in [(1, 1), (2, -1)])
    print(f"{one:.1f} s for one, {two:.1f} s for two: {two / one:.1f}x", flush=True)


PARTS = {
    "tables": compared("for X, y in tables: CentroidTransformer().fit(X, y)", OMP_NUM_THREADS="1"),
    "evaluate": compared("evaluate(*made(150, 12)).save(tempfile.mkdtemp())"),
    "evaluate_command": compared(COMMAND),
    "tune": compared("tune(*wdbc, MahalanobisAutoencoder(), trials=12)"),
    "neighbours": neighbours,
    "cross_validation": cross_validation,
}

if __name__ == "__main__":
    os.environ.pop("GOMP_SPINCOUNT")  # importing classpull has set it, and the first release did not
    main(__doc__, PARTS)
