"""ESSC_LSE, SESSC and SESSC_LSE (Cui, Wang and Wu, arXiv 2002.12404), before and after the transform.

Memberships are computed in log space and distances by matrix products, so wide data works too. The authors'
grid is searched one setting at a time, on three folds by balanced accuracy, which is far fewer fits than theirs.
"""

from functools import partial

import numpy as np
from scipy.special import softmax
from sklearn.cluster import KMeans
from sklearn.linear_model import RidgeClassifier
from sklearn.metrics import balanced_accuracy_score
from sklearn.model_selection import StratifiedGroupKFold

from classpull import CentroidTransformer
from classpull.data.labels import encode_labels
from classpull.evaluation.first_paper import paper_splits
from classpull.evaluation.split import classifier_scale
from classpull.io.arrays import read_named
from common import Draw, image_data, main, seeds, show

CLUSTERS, EPSILON = 30, np.finfo(float).eps
DECADES = (0.01, 0.1, 1, 10, 100)
GRID = {
    "gamma": DECADES,
    "beta": DECADES,
    "eta": (0.01, 0.05, 0.1, 0.3, 0.5),
    "h": DECADES,
    "alpha": (1e-4, 1e-3, *DECADES),
}
METHODS = {"ESSC_LSE": ("gamma", "eta", "h", "alpha"), "SESSC": ("gamma", "beta", "eta"), "SESSC_LSE": tuple(GRID)}


def weighted_distances(X, centres, weights):
    """sum_d w_rd (x_nd - v_rd)^2, as (n, r)."""
    return np.maximum(X**2 @ weights.T - 2 * X @ (weights * centres).T + (weights * centres**2).sum(1), 0)


def scatter(X, centres, shares):
    """sum_n shares_nr (x_nd - v_rd)^2, as (r, d)."""
    return np.maximum(shares.T @ X**2 - 2 * centres * (shares.T @ X) + shares.sum(0)[:, None] * centres**2, 0)


class Clustering:
    def __init__(self, X, y, gamma, beta, eta, rounds):
        self.mean, self.eta, classes = X.mean(0), eta, np.eye(y.max() + 1)[y]
        q = min(len(X), X.shape[1] - 1)
        self.fuzzifier = q / (q - 2) if q >= 3 else 2
        means = KMeans(CLUSTERS, n_init=1, random_state=0).fit(X)
        self.centres, self.weights = means.cluster_centers_, np.full((CLUSTERS, X.shape[1]), 1 / X.shape[1])
        self.members = np.eye(CLUSTERS)[means.labels_]
        self._count(classes)
        for _ in range(rounds):
            self.members, etas = self.memberships(X, -beta * np.log(self.shares.T[y]))
            powers, before = self.members**self.fuzzifier, self.centres
            self.centres = powers.T @ (X - etas * self.mean) / np.maximum(powers.T @ (1 - etas), EPSILON)
            spread = scatter(X, self.centres, powers) - eta * powers.sum(0)[:, None] * (self.centres - self.mean) ** 2
            self.weights = softmax(-spread / gamma, axis=1)
            self._count(classes)
            if np.linalg.norm(self.centres - before) < 1e-5:
                break

    def _count(self, classes):
        counts = self.members.T @ classes
        self.shares = np.maximum(counts / np.maximum(counts.sum(1, keepdims=True), EPSILON), EPSILON)

    def memberships(self, X, label_costs=0.0):
        costs = weighted_distances(X, self.centres, self.weights) + label_costs
        apart = np.maximum((self.weights * (self.centres - self.mean) ** 2).sum(1), EPSILON)
        etas = np.minimum(self.eta, (costs / apart).min(1, keepdims=True))
        return softmax(-np.log(np.maximum(costs - etas * apart, EPSILON)) / (self.fuzzifier - 1), axis=1), etas


def predict(method, X, y, X_test, cache, gamma=10, beta=1, eta=0.1, h=10, alpha=0.01):
    key = (gamma, 0 if method == "ESSC_LSE" else beta, eta, 200 if method == "SESSC" else 50)
    found = cache[key] = cache.get(key) or Clustering(X, y, *key)
    if method == "SESSC":
        return (found.memberships(X_test)[0] @ found.shares).argmax(1)
    variances = h * scatter(X, found.centres, found.members) / np.maximum(found.members.sum(0), EPSILON)[:, None]

    def firing(rows):
        return softmax(-weighted_distances(rows, found.centres, 0.5 / np.maximum(variances, 1e-8)), axis=1)

    return RidgeClassifier(alpha).fit(firing(X), y).predict(firing(X_test))


def accuracy(method, X, y, X_test, y_test, groups):
    """A row and its mapped twin share a group, and so a fold."""
    folds, best = [(*split, {}) for split in StratifiedGroupKFold(3).split(X, y, groups)], {}

    def validated(name, value):
        tried = best | {name: value}
        return sum(
            balanced_accuracy_score(y[b], predict(method, X[a], y[a], X[b], cache, **tried)) for a, b, cache in folds
        )

    for name in METHODS[method]:
        best[name] = max(GRID[name], key=partial(validated, name))
    return 100 * (predict(method, X, y, X_test, {}, **best) == y_test).mean()


def compare(name, options):
    data = read_named(name) if name == "wdbc" else image_data(options, name)
    codes, records = encode_labels(data.y).codes, []
    for seed in seeds(options, 5 if name == "wdbc" else 1):
        train, test = next(paper_splits(name, data, codes, seed))
        draw, rows = Draw(data.X[train], data.X[test], codes[train], codes[test]), np.arange(len(train))
        scale = classifier_scale(draw.X, pixels=False)
        sides = {"before": (draw.X, draw.y, draw.X_test, rows)}
        for side, preset in {"after the preset": f"paper-{name}", "after the default": None}.items():
            mapped = CentroidTransformer(preset=preset, random_state=seed).fit(draw.X, draw.y).transform
            sides[side] = (
                np.concatenate([draw.X, mapped(draw.X)]),
                np.tile(draw.y, 2),
                mapped(draw.X_test),
                np.tile(rows, 2),
            )
        for method in METHODS:
            found = {
                side: accuracy(method, scale(X).astype(float), y, scale(X_test).astype(float), draw.y_test, groups)
                for side, (X, y, X_test, groups) in sides.items()
            }
            records.append({"method": method} | found)
    show(records, "method")


if __name__ == "__main__":
    main(__doc__, {name: partial(compare, name) for name in ("wdbc", "usps")})
