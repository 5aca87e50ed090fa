import json
import os
import re
import signal
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest
import sklearn
from sklearn.datasets import make_moons
from sklearn.feature_selection import SelectKBest
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC
from threadpoolctl import threadpool_limits

from classpull import CentroidTransformer, MahalanobisAutoencoder, evaluate
from classpull.evaluation import first_paper, second_paper
from classpull.evaluation.classifiers import JUDGES, PEERS, predictions, side_by_side
from classpull.evaluation.protocol import _folds
from classpull.io.dataset import Dataset
from helpers import COMMAND, blobs, quick


@pytest.mark.parametrize("share", [0.5, 0.15])
def test_random_labels_get_no_gain(share):
    rng = np.random.default_rng(10)
    result = evaluate(rng.integers(0, 2, (400, 50)), rng.random(400) < share, quick(), repeats=1)
    assert result.verdict.kind == "no gain"
    assert result.metrics["classifiers"]["linear SVM, after"]["balanced_accuracy"] == pytest.approx(0.5, abs=0.08)


def test_a_real_gain_and_a_better_plain_classifier_are_both_told():
    X, y = make_moons(700, noise=0.1, random_state=10)
    split = {"X": X[:200], "y": y[:200], "X_test": X[200:], "y_test": y[200:]}
    assert evaluate(**split).verdict.kind == "gain"
    untrained = quick(epochs=1, regressor_steps=1, learning_rate=1e-9)
    assert evaluate(**split, transformer=untrained).verdict.kind == "a plain classifier does better"


@pytest.mark.parametrize(
    ("sizes", "grouped", "repeats", "count"),
    [
        ((5000, 6000), False, None, 1),
        ((4999, 20_000), False, None, 5),
        ((5000, 6000), True, None, 5),
        ((5000, 6000), False, 1, 5),
    ],
)
def test_one_fold_is_enough_only_when_every_class_is_large(sizes, grouped, repeats, count):
    _, y = blobs(sizes)
    splits = _folds(y, np.arange(len(y)) // (50 if grouped else 1), not grouped, repeats, 0)
    assert len(splits) == count
    assert len(splits[0][1]) == pytest.approx(len(y) / 5, rel=0.05)


def test_the_plain_classifiers_cope_with_many_classes():
    (X, y), (X_test, y_test) = (blobs([8] * 60, 60, seed, gap=8) for seed in (0, 1))
    for name in ("tuned RBF SVM", "gradient boosting"):
        assert (predictions(PEERS[name], X, y, X_test) == y_test).mean() > 0.5, name


@pytest.mark.parametrize("kind", ["folds", "groups", "copies", "own split"])
def test_no_test_row_reaches_any_fit(kind, monkeypatch):
    """The first column names each row, or its group. Every fit reports what it saw, and what it is asked about."""
    X, y = blobs([20, 20], 3)
    groups = np.arange(40) // 2 if kind == "groups" else None
    X[:, 0] = np.arange(40) if groups is None else groups
    if kind == "copies":
        X, y = np.tile(X, (2, 1)), np.tile(y, 2)
    asked = []

    class Spy(CentroidTransformer):
        def fit(self, X, y, X_unlabeled=None, groups=None):
            self.seen_ = set(X[:, 0]) | set(() if X_unlabeled is None else X_unlabeled[:, 0])
            return super().fit(X, y, X_unlabeled, groups)

        def transform(self, X):
            asked.append(self.seen_ & set(X[:, 0]) if len(X) < len(y) / 2 else None)
            return super().transform(X)

    class Peer:
        def __init__(self, X, y):
            self.seen = set(X[:, 0])

        def predict(self, X):
            asked.append(self.seen & set(X[:, 0]))
            return np.zeros(len(X), int)

    for name in PEERS:
        monkeypatch.setitem(PEERS, name, Peer)
    spy = Spy(**quick(epochs=1, regressor_steps=1).get_params())
    if kind == "own split":
        evaluate(X[5:-5], y[5:-5], spy, X_test=np.r_[X[:5], X[-5:]], y_test=np.r_[y[:5], y[-5:]])
    else:
        evaluate(X, y, spy, groups=groups, repeats=1)
    overlaps = [overlap for overlap in asked if overlap is not None]
    assert len(overlaps) == (1 if kind == "own split" else 5) * (1 + len(PEERS))
    assert not any(overlaps)


def test_the_report_is_self_contained_opens_with_the_verdict_and_keeps_labels_as_text(cli, digits):
    X, X_test, y, y_test = digits
    names = np.array(["<b>x</b>", "=1+1", r"$\oops$", *"3456789"])
    images = {"X_train": X.reshape(-1, 8, 8), "X_test": X_test[:200].reshape(-1, 8, 8)}
    np.savez("a.npz", **images, y_train=names[y], y_test=names[y_test[:200]])
    printed = cli("evaluate a.npz --out report --config quick.yaml")
    page, metrics = Path("report/report.html").read_text(), json.loads(Path("report/metrics.json").read_text())
    assert f"Verdict: {metrics['verdict']['kind']}" in printed
    assert re.search("<h1>(.*)</h1>", page)[1] == f"Verdict: {metrics['verdict']['kind']}"
    assert "&lt;b&gt;x&lt;/b&gt;" in page and "<b>" not in page
    assert re.findall(r'(?:src|href)="(.{10})', page) == ["data:image"] * 15
    assert page.index("Verdict") < page.index("What to do next") < page.index("<details>")
    assert len(metrics["classifiers"]) == 2 * len(JUDGES) + len(PEERS)
    assert np.sum(metrics["confusion"]) == 200 and metrics["unknown_class_auc"] > 0.8


def test_evaluate_says_what_it_read_and_how_many_labels_would_settle_it(cli, wine):
    rows = wine.iloc[::4, [0, 2, 13]].assign(day="2024-03-01", patient_id=np.arange(45) // 3)
    rows.to_csv("a.csv", index=False)
    printed = cli(command := "evaluate a.csv --label kind --out check --config quick.yaml --repeats 1")
    for text in (printed, Path("check/report.html").read_text().replace("&#39;", "'")):
        assert "'alcohol', 'ash'" in text and "'day' (dates)" in text and "'a' (15), 'b' (18), 'c' (12)" in text
        assert "--group 'patient_id'" in text and "Verdict: no gain" in text
        assert int(re.search(r"too wide to tell.*Roughly ([\d,]+) labels", text)[1].replace(",", "")) >= 90
    assert "--overwrite" in cli(command, code=2)


def test_the_report_names_suspect_rows_and_telling_columns_in_any_script(cli, wine, recwarn):
    wine = wine[::2].assign(
        kind=wine.kind.map({"a": "赤", "b": "أبيض", "c": "गुलाबी"}), sample=lambda rows: "S" + rows.index.astype(str)
    )
    wine.loc[4, "kind"] = "गुलाबी"
    wine.to_csv("a.csv", index=False)
    assert "Recheck the" in cli("evaluate a.csv --label kind --out check --config quick.yaml --repeats 1")
    page, rows = Path("check/report.html").read_text(), pd.read_csv("check/predictions.csv")
    metrics = json.loads(Path("check/metrics.json").read_text())
    assert "<td>3</td><td>S4</td><td>गुलाबी</td><td>赤</td>" in page and "<bdi>أبيض</bdi>" in page
    assert not [warning for warning in recwarn if "Glyph" in str(warning.message)]
    assert rows["sample"].tolist() == wine["sample"].tolist() and 0.85 < (rows.prediction == rows.label).mean() < 1
    assert metrics["telling_columns"]["赤"][0] == "proline"
    assert [point["labels"] for point in metrics["learning_curve"]] == [8, 17, 35, 71]


def test_a_pipelines_earlier_steps_never_see_the_test_rows(tmp_path):
    """Chosen on all the rows, ten of these columns of noise would seem to tell the classes."""
    X, y = np.random.default_rng(10).normal(size=(60, 3000)), np.arange(60) % 2
    with sklearn.config_context(transform_output="pandas"):
        result = evaluate(X, y, make_pipeline(SelectKBest(k=10), quick(), LinearSVC()), repeats=1)
        result.save(tmp_path)
    assert result.metrics["rows"]["columns"] == 10 and not result.metrics["telling_columns"]
    assert max(found["accuracy"] for found in result.metrics["classifiers"].values()) < 0.7


def test_the_m_ae_with_unlabelled_rows_a_one_row_class_and_missing_cells(tmp_path):
    X, y = blobs([25, 25, 1])
    X[::7, 0] = np.nan
    y = np.where(np.arange(51) % 10 == 3, None, y)
    result = evaluate(X, y, MahalanobisAutoencoder(hidden_size=16, epochs=40), repeats=1)
    result.save(tmp_path)
    assert np.sum(result.metrics["confusion"]) == 46
    assert result.metrics["classifiers"]["linear SVM, after"]["accuracy"] > 0.85


@pytest.mark.parametrize(
    ("name", "sizes", "count"),
    [
        ("mnist", [5923, 6742, 5958, 6131, 5842, 5421, 5918, 6265, 5851, 5949], 596),
        ("usps", [1194, 1005, 731, 658, 652, 556, 664, 645, 542, 644], 725),
    ],
)
def test_the_papers_subsets_have_its_sizes(name, sizes, count):
    codes = np.concatenate([np.repeat(np.arange(10), sizes), np.arange(50) % 10])
    data = Dataset(np.empty((len(codes), 0)), codes, test=np.arange(len(codes)) >= sum(sizes))
    ((train, test),) = first_paper.paper_splits(name, data, codes, 0)
    assert (len(train), len(test)) == (count, len(codes) - count)
    assert not data.test[train].any() and not set(train) & set(test)


def test_reproduce_sets_published_preset_and_default_side_by_side(cli, monkeypatch):
    monkeypatch.setattr(first_paper, "WDBC_SPLITS", 2)
    assert "Published: linear SVM 98.8%" in cli("reproduce wdbc --out report")
    metrics = json.loads(Path("report/metrics.json").read_text())
    assert metrics["rows"] == {"train": 398, "test": 171}
    assert all(metrics[source]["classifiers"]["augmented"]["linear SVM"] > 0.93 for source in first_paper.SOURCES)
    assert all(f"Table {number}" in Path("report/report.html").read_text() for number in range(3, 8))
    assert "--data" in cli("reproduce mstar --out other", code=2)


def test_reproduce_m_ae_reports_all_four_combinations(cli, monkeypatch):
    monkeypatch.setattr(second_paper, "DEPTHS", (1, 3))
    Path("tables").mkdir()
    cli("reproduce m-ae --out report --data tables --splits 1")
    means = json.loads(Path("report/metrics.json").read_text())["means"]
    assert len(means) == 4 and all(found["auc"] > 0.95 for found in means.values())


def test_classifiers_side_by_side_answer_as_they_do_in_turn():
    (X, y), X_test = blobs([40] * 3, 200, gap=3), blobs([40] * 3, 200, seed=1, gap=3)[0]
    contests = {name: (fit, X, y, X_test) for name, fit in (JUDGES | PEERS).items()}
    with threadpool_limits(2, "openmp"):
        found = side_by_side(contests)
    assert list(found) == list(contests)
    for name, contest in contests.items():
        assert (found[name][0] == predictions(*contest)).mean() > 0.98, name


TWO_CORES = os.environ | {"OMP_NUM_THREADS": "2"}
with_workers = pytest.mark.skipif(os.process_cpu_count() < 2, reason="one core gets no workers")


def busy_workers(command):
    """They are forks of one of the command's children. Libraries also start brief programs as they are imported."""
    found = []
    for process in command.children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            if process.ppid() != command.pid and process.cpu_times().user > 0.1:
                found.append(process)
    return found


def started_evaluation(out):
    """The command, once both of its workers are at work, and they."""
    Path("a.yaml").write_text("epochs: 20\nregressor_steps: 20\n")
    words = [*COMMAND, "evaluate", "iris", "--config", "a.yaml", "--repeats", "1", "--out", out]
    command = psutil.Popen(words, env=TWO_CORES, stderr=subprocess.PIPE, text=True, start_new_session=True)
    while len(workers := busy_workers(command)) < 2:
        assert command.poll() is None, "it ended without workers"
        time.sleep(0.01)
    return command, workers


@with_workers
def test_the_commands_workers_find_what_one_process_does(cli):
    command, _ = started_evaluation("shared")
    assert "Warning" not in command.communicate()[1] and command.returncode == 0
    cli("evaluate iris --config a.yaml --repeats 1 --out alone")
    shared, alone = (json.loads(Path(out, "metrics.json").read_text()) for out in ("shared", "alone"))
    assert all(shared[key] == alone[key] for key in ("verdict", "confusion", "learning_curve"))
    assert Path("shared/predictions.csv").read_text() == Path("alone/predictions.csv").read_text()


@with_workers
@pytest.mark.parametrize(("victim", "code"), [("group", 130), ("command", -9), ("worker", 1)])
def test_workers_end_with_the_command(cli, victim, code):
    command, workers = started_evaluation("out")
    if victim == "group":
        os.killpg(command.pid, signal.SIGINT)  # as Ctrl-C does
    else:
        (command if victim == "command" else workers[0]).kill()
    printed = command.communicate(timeout=120)[1]  # the pipe stays open while any worker lives
    assert command.returncode == code and ("lack of memory" in printed) == (victim == "worker")
    assert victim == "command" or "Traceback" not in printed
