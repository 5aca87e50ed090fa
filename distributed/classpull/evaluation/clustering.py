"""K-means under the first paper's three starts, with all of its metrics."""

import time
import warnings

import numpy as np
from sklearn import metrics
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA

from classpull.numerics.sampling import sample

STARTS = ("k-means++", "random", "PCA-based")
METRICS = ("seconds", "inertia", "H", "C", "V", "ARI", "AMI", "silhouette")
SILHOUETTE_ROWS = 2000


def cluster(X: np.ndarray, y: np.ndarray, start: str, seed: int = 0) -> dict[str, float | None]:
    """Ten runs, or three past 20,000 rows, or one from the principal axes. The silhouette is of a sample."""
    k, began = len(np.unique(y)), time.perf_counter()
    with warnings.catch_warnings(action="ignore"):  # mapped rows may hold fewer than k distinct points
        if start == "PCA-based":
            pca = PCA(min(k, *X.shape), random_state=seed).fit(X[sample(len(X), 10_000, seed)])
            axes = np.concatenate([pca.components_, -pca.components_])
            means = KMeans(k, init=pca.mean_ + np.resize(axes, (k, X.shape[1])), n_init=1)
        else:
            means = KMeans(k, init=start, n_init=10 if len(X) <= 20_000 else 3, random_state=seed)
        found = means.fit_predict(X)
        seconds = time.perf_counter() - began
        some = sample(len(X), SILHOUETTE_ROWS, seed)
        defined = 1 < len(np.unique(found[some])) < len(some)
        values = (
            seconds,
            means.inertia_,
            *metrics.homogeneity_completeness_v_measure(y, found),
            metrics.adjusted_rand_score(y, found),
            metrics.adjusted_mutual_info_score(y, found),
            metrics.silhouette_score(X[some], found[some]) if defined else None,
        )
    return {name: None if value is None else float(value) for name, value in zip(METRICS, values, strict=True)}
