"""The first paper's Tables 3 to 7, under its own protocol: published, its preset, and our defaults."""

import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.metrics import log_loss
from sklearn.model_selection import train_test_split

from classpull.data.labels import encode_labels
from classpull.engines.base import Engine
from classpull.errors import InputError
from classpull.estimators.centroid import CentroidTransformer
from classpull.evaluation import published
from classpull.evaluation.classifiers import JUDGES, PEERS, SVM, neural_network, predictions
from classpull.evaluation.clustering import METRICS, STARTS, cluster
from classpull.evaluation.report import Section, percent, write_page
from classpull.evaluation.split import classifier_scale
from classpull.io.dataset import Dataset
from classpull.io.location import Location

SHARES = {"mnist": 0.01, "fashion-mnist": 0.01, "usps": 0.1, "mstar": 1.0, "wdbc": 0.7}
WDBC_SPLITS = 20
NETWORK_RUNS = 10
SOURCES = ("published", "preset", "default")
SCORES = ("linear SVM", "network", "network loss")
SETTINGS = {  # name: the table, the training sets, the test set
    "plain": (4, ["plain"], "plain"),
    "augmented": (4, ["plain", "mapped"], "mapped"),
    "plain to mapped": (5, ["plain"], "mapped"),
    "latent": (7, ["latent"], "latent"),
    "augmented latent": (7, ["latent", "mapped latent"], "mapped latent"),
}


def paper_splits(name: str, data: Dataset, codes: np.ndarray, seed: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """floor(share x class size) of each class's training rows. All the other rows are the test set."""
    everything = np.arange(len(codes))
    if name == "wdbc":
        for i in range(WDBC_SPLITS):
            yield train_test_split(everything, train_size=SHARES[name], stratify=codes, random_state=seed + i)
        return
    if data.test is None:
        raise InputError(f"{name} needs its official split: X_train, y_train, X_test and y_test, or IDX files.")
    rng = np.random.default_rng(seed)
    members = [np.flatnonzero((codes == code) & ~data.test) for code in np.unique(codes)]
    train = np.concatenate([rng.permutation(rows)[: int(SHARES[name] * len(rows) + 1e-9)] for rows in members])
    yield np.sort(train), np.setdiff1d(everything, train)


def measure(
    name: str,
    source: str,
    X: np.ndarray,
    codes: np.ndarray,
    train: np.ndarray,
    test: np.ndarray,
    seed: int,
    device: str,
) -> dict:
    """One split's figures. Columns are z-scored for every classifier and for K-means, as the paper's were."""
    rows, y, y_test = {"train": X[train], "test": X[test]}, codes[train], codes[test]
    found: dict[str, Any] = {"k-means": {}, "classifiers": {}}
    views = {"plain": lambda part: part}
    if source == "plain":
        scale = classifier_scale(X[train], pixels=name != "wdbc")
        peers = {SVM: JUDGES[SVM]} | {peer: PEERS[peer] for peer in ("logistic regression", "tuned RBF SVM")}
        scaled = scale(rows["train"]), y, scale(rows["test"])
        found["baselines"] = {peer: (predictions(fit, *scaled) == y_test).mean() for peer, fit in peers.items()}
    else:
        preset = f"paper-{name}" if source == "preset" else None
        fitted = CentroidTransformer(preset=preset, random_state=seed, device=device).fit(X[train], y)
        found["fit seconds"] = sum(fitted.summary_["seconds"].values())
        views |= {
            "mapped": fitted.transform,
            "latent": fitted.encode,
            "mapped latent": lambda part: fitted.transform(part, "latent"),
        }

    for view in (view for view in views if (view == "plain") == (source == "plain")):
        tested = views[view](rows["test"])
        z_scored = classifier_scale(tested, pixels=False)(tested)
        found["k-means"][view] = {start: cluster(z_scored, y_test, start, seed) for start in STARTS}
        for setting, (_, trained_on, tested_on) in SETTINGS.items():
            if tested_on == view:
                trained = np.concatenate([views[part](rows["train"]) for part in trained_on])
                scale = classifier_scale(trained, pixels=False)
                runs = 1 if name == "wdbc" else NETWORK_RUNS
                found["classifiers"][setting] = _classify(
                    scale(trained), np.tile(y, len(trained_on)), scale(tested), y_test, runs
                )
    return found


def _classify(X: np.ndarray, y: np.ndarray, X_test: np.ndarray, y_test: np.ndarray, runs: int) -> dict[str, float]:
    with warnings.catch_warnings(action="ignore"):  # of a fixed number of epochs, and of sums that are nearly 1
        opinions = [neural_network(len(X), seed).fit(X, y).predict_proba(X_test) for seed in range(runs)]
        loss = np.mean([log_loss(y_test, opinion) for opinion in opinions])
    svm = (predictions(JUDGES[SVM], X, y, X_test) == y_test).mean()
    values = svm, np.mean([opinion.argmax(1) == y_test for opinion in opinions]), loss
    return dict(zip(SCORES, map(float, values), strict=True))


def reproduce(engine: Engine, name: str, data: Dataset, seed: int) -> dict[str, Any]:
    codes, device = encode_labels(data.y).codes, engine.claim("auto")
    splits, X = list(paper_splits(name, data, codes, seed)), engine.put(data.X)
    sources = ("plain", "preset", "default")
    calls = [(name, source, X, codes, *split, seed, device) for source in sources for split in splits]
    runs: dict[str, list] = {source: [] for source in sources}
    engine.progress("runs", 0)
    for done, (index, found) in enumerate(engine.map(measure, calls), 1):
        runs[calls[index][1]].append(found)
        engine.progress("runs", done / len(calls))

    plain = _average(runs["plain"])
    metrics = {
        "dataset": name,
        "splits": len(splits),
        "rows": {"train": len(splits[0][0]), "test": len(splits[0][1])},
        "baselines": plain.pop("baselines"),
        "published": {
            "k-means": {
                view: {start: dict(zip(METRICS, row, strict=True)) for start, row in zip(STARTS, rows, strict=True)}
                for view, rows in published.K_MEANS[name].items()
            },
            "classifiers": {
                key: dict(zip(SCORES, row, strict=True)) for key, row in published.CLASSIFIERS[name].items()
            },
        },
    }
    for source in SOURCES[1:]:
        mean = _average(runs[source])
        svm = [run["classifiers"]["augmented"]["linear SVM"] for run in runs[source]]
        v = [run["k-means"]["mapped"][STARTS[0]]["V"] for run in runs[source]]
        ranges = {"linear SVM": [min(svm), max(svm)], "V": [min(v), max(v)]}
        metrics[source] = mean | {key: plain[key] | mean[key] for key in plain} | {"range": ranges}
    return metrics


def _average(runs: list[Any]) -> Any:
    if isinstance(runs[0], dict):
        return {key: _average([run[key] for run in runs]) for key in runs[0]}
    return None if None in runs else float(np.mean(runs))


def write_report(folder: Location, metrics: dict[str, Any]) -> str:
    """Returns the report's opening lines."""

    def k_means(*views: str) -> dict[str, Any]:
        rows = [
            [start, view, source, *found[start].values()]
            for start in STARTS
            for view in views
            for source in SOURCES
            if (found := metrics[source]["k-means"].get(view)) and (view, source) != ("plain", "default")
        ]
        return {"header": ["start", "test rows", "source", *METRICS], "rows": rows}

    def classifiers(table: int) -> dict[str, Any]:
        rows = [
            [
                " + ".join(trained),
                tested,
                score,
                *(metrics[s]["classifiers"].get(setting, {}).get(score) for s in SOURCES),
            ]
            for setting, (number, trained, tested) in SETTINGS.items()
            if number == table
            for score in SCORES
        ]
        return {"header": ["trained on", "tested on", "score", *SOURCES], "rows": rows}

    lead = f"{metrics['rows']['train']:,} training rows and {metrics['rows']['test']:,} test rows."
    for source in SOURCES:
        svm, v = (
            metrics[source]["classifiers"]["augmented"]["linear SVM"],
            metrics[source]["k-means"]["mapped"][STARTS[0]]["V"],
        )
        lead += f" {source.capitalize()}: linear SVM {svm:.1%}, V {v:.3f}"
        if metrics["splits"] > 1 and source != "published":
            (low, high), (v_low, v_high) = metrics[source]["range"].values()
            lead += f" (means of {metrics['splits']} splits, "
            lead += f"from {low:.1%} to {high:.1%} and from {v_low:.3f} to {v_high:.3f})"
        lead += "."
    sections = [
        Section(
            "Table 3: K-means",
            "On z-scored test rows. Published times are from other hardware.",
            **k_means("plain", "mapped"),
        ),
        Section(
            "Table 4: classification", "On z-scored columns, as the paper's baselines seem to be.", **classifiers(4)
        ),
        Section(
            "Stronger baselines",
            "No transform, with pixels in [0, 1] and tables standardised.",
            header=["classifier", "accuracy %"],
            rows=[[name, percent(share)] for name, share in metrics["baselines"].items()],
        ),
        Section("Table 5: training on plain rows only", **classifiers(5)),
        Section("Table 6: K-means on latents (Option 2)", **k_means("latent", "mapped latent")),
        Section("Table 7: classification on latents (Option 2)", **classifiers(7)),
    ]
    write_page(folder, metrics["dataset"], "The first paper, reproduced", lead, sections, metrics)
    return lead
