"""The second paper's experiments, on splits within each table: depth, ablation, rivals, pictures and times."""

import time
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from classpull import figures
from classpull.config import DEPTHS
from classpull.data.labels import encode_labels
from classpull.engines.base import Engine
from classpull.errors import InputError
from classpull.estimators.mahalanobis import MahalanobisAutoencoder
from classpull.evaluation.report import Section, percent, write_page
from classpull.io.arrays import read_named, read_npz
from classpull.io.location import Location

Table = tuple[np.ndarray, np.ndarray]
DEFAULT, BASELINE = "metric and labels (default)", "neither (AE-BK)"
VARIANTS: dict[str, dict[str, Any]] = {
    DEFAULT: {},
    "labels only": {"metric_weight": 0},
    "metric only (the paper's loss)": {"label_weight": 0},
    BASELINE: {"metric_weight": 0, "label_weight": 0},
}
SWEEP = {"preset": "paper", "hidden_size": 128, "epochs": 50, "batch_size": 64}
SWEPT = {"m-AE": 1.0, "AE-BK": 0.0}


def read_tables(folder: str | None) -> dict[str, Table]:
    """WDBC, and each NPZ in the folder that has no split of its own. With no folder, the bundled tables."""
    found = {name: read_named(name) for name in (["wdbc"] if folder else ["wdbc", "wine", "iris", "digits"])}
    if folder:
        where = Location.of(folder)
        if not where.is_folder():
            raise InputError(f"--data should be a folder of NPZ files, and {where} is not a folder.")
        names = [name for name in where.files() if name.endswith(".npz") and "/" not in name]
        found |= {name.removesuffix(".npz"): read_npz(where / name) for name in names}
    return {name: (data.X, encode_labels(data.y).codes) for name, data in found.items() if data.test is None}


def table_split(table: Table, seed: int) -> list[np.ndarray]:
    """70% of the rows, and 600 at most, for training: X, X_test, y, y_test."""
    X, y = table
    return train_test_split(X, y, train_size=min(600, int(0.7 * len(y))), stratify=y, random_state=seed)


def probe(code: np.ndarray, code_test: np.ndarray, y: np.ndarray, y_test: np.ndarray) -> dict[str, Any]:
    """Logistic regression on the standardised code, and the test code's two principal axes."""
    with warnings.catch_warnings(action="ignore"):
        model = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000)).fit(code, y)
    opinion = model.predict_proba(code_test)
    padded = np.pad(model[0].transform(code_test)[:500], [(0, 0), (0, 1)])
    return {
        "accuracy": float((opinion.argmax(1) == y_test).mean()),
        "auc": float(roc_auc_score(y_test, opinion[:, 1] if opinion.shape[1] == 2 else opinion, multi_class="ovr")),
        "points": PCA(2, random_state=0).fit_transform(padded).round(3).tolist(),
    }


def measure(table: Table, seed: int, settings: dict[str, Any]) -> dict[str, Any]:
    X, X_test, y, y_test = table_split(table, seed)
    began = time.perf_counter()
    fitted = MahalanobisAutoencoder(**settings, random_state=seed).fit(X, y)
    seconds = time.perf_counter() - began
    return probe(fitted.transform(X), fitted.transform(X_test), y, y_test) | {"seconds": seconds}


def summarise(runs: list[dict[str, Any]]) -> dict[str, Any]:
    """The means over one table's splits, with the first split's picture."""
    means = {key: float(np.mean([run[key] for run in runs])) for key in ("accuracy", "auc", "seconds")}
    return means | {"points": runs[0]["points"]}


def reproduce(engine: Engine, tables: Mapping[str, Table], splits: int, seed: int) -> dict[str, Any]:
    where = {"device": engine.claim("auto")}
    shared = {name: engine.put(table) for name, table in tables.items()}
    seeds = range(seed, seed + splits)
    calls: dict[tuple, tuple] = {}
    for name, table in shared.items():
        calls |= {(v, name, s): (table, s, settings | where) for v, settings in VARIANTS.items() for s in seeds}
        for model, weight in SWEPT.items():
            calls |= {
                (model, name, d): (table, seed, SWEEP | where | {"depth": d, "metric_weight": weight}) for d in DEPTHS
            }
    keys, found = list(calls), {}
    engine.progress("fits", 0)
    for index, run in engine.map(measure, list(calls.values())):
        found[keys[index]] = run
        engine.progress("fits", len(found) / len(keys))
    return {
        "splits": splits,
        "methods": {v: {name: summarise([found[v, name, s] for s in seeds]) for name in tables} for v in VARIANTS},
        "auc_by_depth": {m: {name: [found[m, name, d]["auc"] for d in DEPTHS] for name in tables} for m in SWEPT},
        "test_labels": {name: table_split(table, seed)[3][:500].tolist() for name, table in tables.items()},
    }


def check_rivals(rivals: dict[str, Any], tables: Mapping[str, Table]) -> None:
    if absent := [name for name, found in rivals.items() if set(tables) - set(found)]:
        raise InputError(f"The rival {absent[0]} was not run on all of these tables.")


def write_report(folder: Location, metrics: dict[str, Any], rivals: dict[str, Any]) -> str:
    """`rivals` has the shape of metrics["methods"]. Returns the report's opening lines."""
    labels, methods = metrics.pop("test_labels"), metrics["methods"] | rivals
    points = {name: {m: np.array(found[name].pop("points")) for m, found in methods.items()} for name in labels}
    means = {
        method: {key: float(np.mean([found[name][key] for name in labels])) for key in ("accuracy", "auc", "seconds")}
        for method, found in methods.items()
    }
    by_depth = {model: (DEPTHS, np.mean(list(found.values()), 0)) for model, found in metrics["auc_by_depth"].items()}
    sections = [
        Section(
            "Means over the tables",
            f"Logistic regression on the standardised code, over {metrics['splits']} splits of each table.",
            header=["method", "accuracy %", "AUC", "seconds to fit"],
            rows=[
                [method, percent(m["accuracy"]), f"{m['auc']:.4f}", f"{m['seconds']:.2f}"]
                for method, m in means.items()
            ],
        ),
        Section(
            "AUC by table",
            header=["method", *labels],
            rows=[[m, *(found[name]["auc"] for name in labels)] for m, found in methods.items()],
        ),
        Section(
            "AUC against depth",
            f"The mean over the tables, on one split, with {SWEEP}.",
            figures.lines(by_depth, "depth", "AUC"),
        ),
    ]
    for name, y in list(labels.items())[:4]:
        picture = figures.scatters(points[name], np.array(y), max(y) + 1)
        sections.append(Section(f"{name} in two dimensions", "The principal axes of the test rows' codes.", picture))
    lead = (
        f"Over {len(labels)} tables the default scores {means[DEFAULT]['accuracy']:.1%} with an AUC of "
        f"{means[DEFAULT]['auc']:.4f}, and AE-BK {means[BASELINE]['accuracy']:.1%} with {means[BASELINE]['auc']:.4f}."
    )
    write_page(
        folder,
        "the m-AE's tables",
        "The second paper's experiments",
        lead,
        sections,
        metrics | {"methods": methods, "means": means},
    )
    return lead
