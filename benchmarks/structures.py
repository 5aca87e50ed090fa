"""Made-up tables, each with one structure that suits a plain classifier, beside that classifier."""

from functools import partial

import numpy as np

from classpull.evaluation.classifiers import PEERS
from common import Draw, main, seeds, show
from quality import ours, peer

TEST_ROWS = 2000


def gaussian(rng, rows, columns, classes, reach):
    """Each class's centre lies about `reach` deviations from the origin."""
    y = np.arange(rows) % classes
    return (rng.normal(size=(classes, columns)) * reach / columns**0.5)[y] + rng.normal(size=(rows, columns)), y


def batch_effects(rng, rows, columns):
    X, y = gaussian(rng, rows, columns, 5, 3)
    return X + rng.normal(size=(rows, 20)) @ rng.normal(size=(20, columns)), y


def correlated(rng, rows, columns):
    X, y = gaussian(rng, rows, columns, 20, 5)
    return X @ (rng.normal(size=(columns, columns)) * np.logspace(0, -1.5, columns)[:, None]), y


def checkerboard(rng, rows, columns):
    X = rng.random((rows, columns))
    return X, (X[:, :2] * 6).astype(int).sum(1) % 2


TABLES = {
    "batch effects, 300 x 300": (batch_effects, 300, 300, "LDA"),
    "batch effects, 5,000 x 1,000": (batch_effects, 5000, 1000, "logistic regression"),
    "correlated, 2,000 x 128": (correlated, 2000, 128, "LDA"),
    "500 classes, 5,000 x 64": (partial(gaussian, classes=500, reach=7), 5000, 64, "LDA"),
    "checkerboard, 6,000 x 6": (checkerboard, 6000, 6, "gradient boosting"),
}


def tables(options):
    records = []
    for name, (make, rows, columns, rival) in TABLES.items():
        for seed in seeds(options, 2):
            X, y = make(np.random.default_rng(seed), rows + TEST_ROWS, columns)
            draw = Draw(X[:rows], X[rows:], y[:rows], y[rows:])
            found = {"classpull": ours(draw, seed), rival: peer(PEERS[rival], draw)}
            records += [{"table": name, "method": method} | scores for method, scores in found.items()]
    show(records, "table", "method")


if __name__ == "__main__":
    main(__doc__, {"tables": tables})
