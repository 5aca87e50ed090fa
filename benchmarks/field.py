"""The field suite: spectra, series, mixed tables, photos and cells, beside each field's own tool on the same draws.

The peers need `pip install aeon catboost`. Set PEERS=0 to run without them.
"""

import os
from contextlib import nullcontext
from functools import partial
from unittest.mock import patch

import numpy as np
import pandas as pd
import torch
from PIL import Image
from sklearn.decomposition import PCA
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score

from classpull import CentroidClassifier, CentroidTransformer, stages
from classpull.estimators.inputs import read
from classpull.evaluation.classifiers import on_embeddings, pls_da
from classpull.features import mixed, signal
from classpull.features.backbone import Embedder
from classpull.io import hub
from classpull.io.dataset import Request
from classpull.io.reading import read_dataset
from classpull.planning import Shape, make_recipe
from classpull.recipes import GRAPHS
from classpull.teachers import linear, training_set, trees
from classpull.teachers.blending import blend
from common import coverage, main, seeds, show, timed

PHOTO = (160, 160, 3)


def signals(path):
    X, y = (np.load(path)[name] for name in "Xy")
    return X.reshape(len(X), -1), y, {"signal_shape": X.shape[1:]} if X.ndim == 3 else {}


def table(path):
    X = pd.read_csv(path)
    return X, pd.factorize(X.pop("label"), sort=True)[0], {}


def photos(folder):
    files = sorted(folder.glob("*/*"))
    X = np.stack([np.asarray(Image.open(file).convert("RGB").resize(PHOTO[:2]), np.float32).ravel() for file in files])
    _, seconds = timed(embed, X)
    print(f"{folder.name}: the backbone takes {seconds:.0f} s for {len(X)} photos, which the times below leave out.")
    return X, pd.factorize(np.array([file.parent.name for file in files]), sort=True)[0], {"image_shape": PHOTO}


def embed(X):
    return Embedder(hub.load_backbone(hub.DEFAULT_BACKBONE), PHOTO, 0, 255)(torch.from_numpy(X)).numpy()


def cells(path):
    data = read_dataset(Request(str(path), label="bulk_labels"))
    return data.X, pd.factorize(data.y, sort=True)[0], {}


def pls(X, y, unlabelled, X_test, settings):
    return pls_da(X, y).predict(X_test)


def minirocket(X, y, unlabelled, X_test, settings):
    from aeon.classification.convolution_based import MiniRocketClassifier

    shape = settings.get("signal_shape", (X.shape[1], 1))
    X, X_test = (rows.reshape(-1, *shape).transpose(0, 2, 1) for rows in (X, X_test))
    return MiniRocketClassifier(random_state=0).fit(X, y).predict(X_test)


def catboost(X, y, unlabelled, X_test, settings):
    from catboost import CatBoostClassifier

    text = list(X.select_dtypes(exclude="number"))
    X, X_test = (rows.fillna(dict.fromkeys(text, "")) for rows in (X, X_test))
    model = CatBoostClassifier(cat_features=text, verbose=False, allow_writing_files=False, thread_count=1)
    return model.fit(X, y).predict(X_test)


def class_token(X, y, unlabelled, X_test, settings):
    X, X_test = (np.split(embed(rows), 2, 1)[0] for rows in (X, X_test))
    return on_embeddings(X, y).predict(X_test)


def pca(X, y, unlabelled, X_test, settings):
    axes = PCA(50, random_state=0).fit(np.concatenate([X, unlabelled]))
    return LogisticRegression(max_iter=500).fit(axes.transform(X), y).predict(axes.transform(X_test))


KINDS = {  # the reader, the labels a class, and the peer
    "spectra": (signals, 5, pls),
    "series": (signals, 10, minirocket),
    "tables": (table, 30, catboost),
    "photos": (photos, 10, class_token),
    "cells": (cells, 10, pca),
}


def draw(y, labels, seed):
    """Of each class: some labelled rows, half at most, and then test rows and unlabelled rows in turn."""
    rng, parts = np.random.default_rng(seed), []
    for label in np.unique(y):
        rows = rng.permutation(np.flatnonzero(y == label))
        count = min(labels, len(rows) // 2)
        parts.append((rows[:count], rows[count::2], rows[count + 1 :: 2]))
    return map(np.concatenate, zip(*parts, strict=True))


def draws(kind, options):
    """Each set's name, with labelled rows, their labels, unlabelled rows, test rows, their labels, and settings."""
    reader, labels, _ = KINDS[kind]
    for path in sorted((options.data / "field" / kind).iterdir()):
        X, y, settings = reader(path)
        rows = X.iloc if isinstance(X, pd.DataFrame) else X
        for seed in seeds(options, 5):
            known, test, unknown = draw(y, labels, seed)
            yield path.stem, (rows[known], y[known], rows[unknown], rows[test], y[test], settings)


def suite(kind, options):
    records = []
    for name, (X, y, unlabelled, X_test, y_test, settings) in draws(kind, options):
        fitted, seconds = timed(CentroidTransformer(**settings).fit, X, y, unlabelled)
        found = CentroidClassifier(transformer=FrozenEstimator(fitted)).fit(X, y).predict_proba(X_test)
        chosen, head = found.argmax(1), fitted.class_probabilities(X_test).argmax(1)
        record = {
            "set": name,
            "classpull": 100 * balanced_accuracy_score(y_test, chosen),
            "its head": 100 * balanced_accuracy_score(y_test, head),
            "unbalanced": 100 * (chosen == y_test).mean(),
            "overconfidence": 100 * (found.max(1).mean() - (chosen == y_test).mean()),
            "seconds": seconds,
            **coverage(fitted, X_test, y_test),
        }
        if os.environ.get("PEERS") != "0":
            theirs, seconds = timed(KINDS[kind][2], X, y, unlabelled, X_test, settings)
            record["peer"], record["peer's seconds"] = 100 * balanced_accuracy_score(y_test, theirs), seconds
            record["peer unbalanced"] = 100 * (theirs.ravel() == y_test).mean()
        records.append(record)
    means = show(records, "set")
    print(means.assign(overconfidence=means.overconfidence.abs()).mean().round(2).to_dict(), flush=True)


class Taught(Exception):
    """Stops a fit once its teachers have spoken, with what they make of a table of features."""


def teachers_score(X, y, unlabelled, X_test, y_test, settings):
    def stop(teachers, evidence, _):
        opinion = blend([t for t in teachers if t not in GRAPHS], evidence, evidence.unlabelled).average
        raise Taught(lambda features: opinion.predict(evidence.shortened(features)))

    transformer = CentroidTransformer(**settings)
    rows = transformer.prepare(X, y, unlabelled).rows()
    recipe = make_recipe(transformer.settings(), Shape.of(rows))
    choice = stages.fit_features(rows, recipe)[0]
    try:
        with patch.object(training_set, "blend", stop):
            stages.teach(rows, choice, recipe)
    except Taught as taught:
        found = taught.args[0](choice.features(torch.tensor(read(transformer, X_test))))
    return 100 * balanced_accuracy_score(y_test, found.argmax(1))


def silenced(teacher):
    return patch.object(teacher, "fit", lambda *_: [])


INGREDIENTS = {  # the kinds that each could matter to, and its removal
    "the default": ("spectra series tables cells", nullcontext()),
    "linear teacher": ("spectra series tables cells", silenced(linear.LinearTeacher)),
    "signal features": ("spectra series", patch.object(signal.Signal, "handicap", lambda *_: np.inf)),
    "spectrum": ("series", patch.object(signal, "SPECTRUM_SHARE", 0.0)),
    "forest": ("tables", silenced(trees.ForestTeacher)),
    "mixed features": ("tables", patch.object(mixed.Mixed, "handicap", lambda *_: np.inf)),
    "ranks and flags": ("tables", patch.multiple(mixed, SKEWED=np.inf, OFTEN_MISSING=1.0)),
}


def ingredients(options):
    """The teachers' score on the test rows, without each ingredient in turn."""
    records = []
    for kind in INGREDIENTS["the default"][0].split():
        for _, (X, y, unlabelled, X_test, y_test, settings) in draws(kind, options):
            for name, (kinds, removal) in INGREDIENTS.items():
                if kind in kinds:
                    with removal:
                        records.append(
                            {"without": name, kind: teachers_score(X, y, unlabelled, X_test, y_test, settings)}
                        )
    show(records, "without")


if __name__ == "__main__":
    main(__doc__, {kind: partial(suite, kind) for kind in KINDS} | {"ingredients": ingredients})
