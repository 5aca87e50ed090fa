"""The field suite: spectra, series, mixed tables, photos and cells, beside each field's own tool on the same draws.

The peers need `pip install aeon catboost`. Set PEERS=0 to run without them.
"""

import os
from functools import partial

import numpy as np
import pandas as pd
import torch
from PIL import Image
from sklearn.decomposition import PCA
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score

from classpull import CentroidClassifier, CentroidTransformer
from classpull.evaluation.classifiers import on_embeddings, pls_da
from classpull.features.backbone import Embedder
from classpull.io import hub
from classpull.io.dataset import Request
from classpull.io.reading import read_dataset
from common import main, seeds, show, timed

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


def suite(kind, options):
    read, labels, peer = KINDS[kind]
    records = []
    for path in sorted((options.data / "field" / kind).iterdir()):
        X, y, settings = read(path)
        rows = X.iloc if isinstance(X, pd.DataFrame) else X
        for seed in seeds(options, 5):
            known, test, unknown = draw(y, labels, seed)
            fitted, seconds = timed(CentroidTransformer(**settings).fit, rows[known], y[known], rows[unknown])
            found = (
                CentroidClassifier(transformer=FrozenEstimator(fitted))
                .fit(rows[known], y[known])
                .predict_proba(rows[test])
            )
            chosen, head = found.argmax(1), fitted.class_probabilities(rows[test]).argmax(1)
            record = {
                "set": path.stem,
                "classpull": 100 * balanced_accuracy_score(y[test], chosen),
                "its head": 100 * balanced_accuracy_score(y[test], head),
                "overconfidence": 100 * (found.max(1).mean() - (chosen == y[test]).mean()),
                "seconds": seconds,
            }
            if os.environ.get("PEERS") != "0":
                theirs, seconds = timed(peer, rows[known], y[known], rows[unknown], rows[test], settings)
                record |= {"peer": 100 * balanced_accuracy_score(y[test], theirs), "peer's seconds": seconds}
            records.append(record)
    means = show(records, "set")
    print(means.assign(overconfidence=means.overconfidence.abs()).mean().round(2).to_dict(), flush=True)


if __name__ == "__main__":
    main(__doc__, {kind: partial(suite, kind) for kind in KINDS})
