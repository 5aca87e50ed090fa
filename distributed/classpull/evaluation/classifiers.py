"""The classifiers that judge the transform, and those that a user would pick instead of it."""

import math
import time
import warnings
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import product
from typing import Any, Self

import numpy as np
import torch
from scipy.signal import savgol_filter
from sklearn import config_context
from sklearn.covariance import ledoit_wolf_shrinkage
from sklearn.cross_decomposition import PLSRegression
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.feature_selection import SelectKBest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics.pairwise import euclidean_distances
from sklearn.model_selection import KFold, StratifiedKFold
from sklearn.neighbors import KNeighborsClassifier, NeighborhoodComponentsAnalysis
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.svm import SVC, LinearSVC
from threadpoolctl import ThreadpoolController

from classpull.numerics.algebra import principal_axes
from classpull.numerics.devices import view
from classpull.numerics.sampling import sample

NCA_ROWS, KERNEL_ROWS = 1000, 3000
MOST_AT_ONCE = 4
TUNING_CLASSES = 40
"""An SVM is one machine a pair of classes, so past this many its settings are chosen on a sample of them."""


def neural_network(n_rows: int, seed: int = 0) -> MLPClassifier:
    """One hidden layer of 100 ReLU units, trained by Adam. The paper does not describe its own."""
    epochs = math.ceil(max(300, n_rows // 8) / math.ceil(n_rows / 128))
    settings = {"batch_size": min(128, n_rows), "learning_rate_init": 3e-3, "n_iter_no_change": epochs}
    return MLPClassifier(100, max_iter=epochs, shuffle=n_rows > 128, random_state=seed, **settings)


class TunedSVM:
    """An RBF SVM with C and gamma chosen by three-fold cross-validation, on kernels that are computed once."""

    def fit(self, X: np.ndarray, y: np.ndarray) -> Self:
        some = sample(len(y), KERNEL_ROWS, 0)
        X, y = X[some], y[some]
        self.rows, self.unit = X, X.var(0).sum() or 1.0
        distances = euclidean_distances(X, squared=True) / self.unit
        classes = np.unique(y)
        tuned = np.isin(y, classes[sample(len(classes), TUNING_CLASSES, 0)])
        self.gamma, C = _best_svm(distances[np.ix_(tuned, tuned)], y[tuned])
        self.best = SVC(C=C, kernel="precomputed").fit(np.exp(-self.gamma * distances), y)
        return self

    def predict(self, X: np.ndarray) -> np.ndarray:
        def kernel(part: np.ndarray) -> np.ndarray:
            return np.exp(-self.gamma / self.unit * euclidean_distances(part, self.rows, squared=True))

        return np.concatenate([self.best.predict(kernel(X[i : i + 2000])) for i in range(0, len(X), 2000)])


def _best_svm(distances: np.ndarray, y: np.ndarray) -> tuple[float, float]:
    splitter = StratifiedKFold if np.unique(y, return_counts=True)[1].min() >= 3 else KFold
    folds = splitter(min(3, len(y)), shuffle=True, random_state=0).split(distances, y)
    accuracy = dict.fromkeys(product((0.1, 0.3, 1.0, 3.0), (1.0, 10.0, 100.0)), 0.0)
    for seen, held in (fold for fold in folds if len(np.unique(y[fold[0]])) > 1):
        among, across = (distances[np.ix_(rows, seen)].astype(np.float64) for rows in (seen, held))
        for gamma, C in accuracy:
            svm = SVC(C=C, kernel="precomputed").fit(np.exp(-gamma * among), y[seen])
            accuracy[gamma, C] += (svm.predict(np.exp(-gamma * across)) == y[held]).mean()
    return max(accuracy, key=accuracy.__getitem__)


def _reduced(X: np.ndarray, most: int) -> list[Any]:
    return [PCA(min(most, len(X)), random_state=0)] if X.shape[1] > min(most, len(X)) else []


def _span(X: np.ndarray, keep_scale: bool) -> list[Any]:
    """Very wide data trains far quicker in the rows' span, and a first linear layer can learn nothing outside it.

    Rows keep their lengths if `keep_scale`, and otherwise columns keep their mean size.
    """
    if X.shape[1] <= 2 * len(X):
        return []
    axes = principal_axes(view(X).float(), len(X)).numpy()
    axes *= 1 if keep_scale else (len(axes) / X.shape[1]) ** 0.5
    return [FunctionTransformer(lambda rows: rows @ axes.T)]


def _boosting(X: np.ndarray, y: np.ndarray) -> Any:
    rounds = int(np.clip(600 // len(np.unique(y)), 5, 100))
    trees = HistGradientBoostingClassifier(
        max_iter=rounds,
        max_bins=63,
        min_samples_leaf=min(20, len(y) // 20 + 1),
        l2_regularization=1.0,  # without it, the first steps overshoot when there are many classes
        early_stopping=False,
        random_state=0,
    )
    return make_pipeline(SelectKBest(k=min(300, X.shape[1])), trees).fit(X, y)


def _trees(y: np.ndarray) -> int:
    """Each node of each tree holds a number for every class."""
    return int(np.clip(10_000 // len(np.unique(y)), 20, 100))


def pls_da(X: np.ndarray, y: np.ndarray, channels: int = 1) -> Any:
    """The chemometrician's usual: SNV, a Savitzky-Golay derivative, PLS to the classes, and LDA on its scores."""

    def derivative(rows: np.ndarray) -> np.ndarray:
        signals = np.nan_to_num(rows).reshape(len(rows), -1, channels)
        signals = (signals - signals.mean(1, keepdims=True)) / (signals.std(1, keepdims=True) + 1e-12)
        return savgol_filter(signals, max(5, signals.shape[1] // 25 | 1), 2, 1, axis=1).reshape(len(rows), -1)

    classes, slopes = np.unique(y), derivative(X)
    count = max(1, min(len(classes) + 4, len(X) // 3, slopes.shape[1]))
    pls = PLSRegression(count, scale=False).fit(slopes, y[:, None] == classes)
    scores = pls.transform(slopes)
    lda = LinearDiscriminantAnalysis("lsqr", lda_shrinkage(scores, y)).fit(scores, y)
    return make_pipeline(FunctionTransformer(lambda rows: pls.transform(derivative(rows))), lda)


def on_embeddings(X: np.ndarray, y: np.ndarray) -> Any:
    return make_pipeline(StandardScaler(), LogisticRegression(max_iter=500)).fit(X, y)


def lda_shrinkage(X: np.ndarray, y: np.ndarray) -> float:
    """Ledoit and Wolf's, within classes. LDA's own "auto" standardises, which ruins it on principal axes."""
    means = {label: X[y == label].mean(0) for label in np.unique(y)}
    return float(np.clip(ledoit_wolf_shrinkage(X - np.stack([means[label] for label in y])), 1e-4, 1))


def _lda(X: np.ndarray, y: np.ndarray) -> Any:
    steps = _reduced(X, 800)
    rows = steps[0].fit_transform(X) if steps else X
    return make_pipeline(*steps, LinearDiscriminantAnalysis("lsqr", lda_shrinkage(rows, y)).fit(rows, y))


def _nca(X: np.ndarray, y: np.ndarray) -> Any:
    some = sample(len(y), NCA_ROWS, 0)
    nca = NeighborhoodComponentsAnalysis(max_iter=30, random_state=0)
    return make_pipeline(*_reduced(X[some], 50), nca, KNeighborsClassifier(min(3, len(y)))).fit(X[some], y[some])


Fit = Callable[[np.ndarray, np.ndarray], Any]
SVM, NETWORK = "linear SVM", "neural network"
JUDGES: dict[str, Fit] = {
    SVM: lambda X, y: make_pipeline(*_span(X, keep_scale=True), LinearSVC(random_state=0)).fit(X, y),
    NETWORK: lambda X, y: make_pipeline(*_span(X, keep_scale=False), neural_network(len(X))).fit(X, y),
}
PEERS: dict[str, Fit] = {
    "logistic regression": lambda X, y: LogisticRegression(max_iter=500).fit(X, y),
    "tuned RBF SVM": lambda X, y: TunedSVM().fit(X, y),
    "gradient boosting": _boosting,
    "random forest": lambda X, y: RandomForestClassifier(_trees(y), max_samples=min(len(y), 5000), random_state=0).fit(
        X, y
    ),
    "LDA": _lda,
    "NCA": _nca,
}


@config_context(skip_parameter_validation=True)
def predictions(fit: Fit, X: np.ndarray, y: np.ndarray, X_test: np.ndarray) -> np.ndarray:
    with warnings.catch_warnings(action="ignore"):  # of slow convergence, and of constant columns
        return fit(X, y).predict(X_test)


def side_by_side(contests: Mapping[str, tuple]) -> dict[str, tuple[np.ndarray, float]]:
    """For each set of arguments, its `predictions` and their seconds. Each classifier gets a thread, if there are any.

    The contests of one classifier take turns, because all linear SVMs share one random generator.
    """
    found = {}

    def take_turns(fit: Fit) -> None:
        for name in (name for name in contests if contests[name][0] is fit):
            began = time.perf_counter()
            found[name] = predictions(*contests[name]), time.perf_counter() - began

    fits, cores = dict.fromkeys(fit for fit, *_ in contests.values()), torch.get_num_threads()
    if cores == 1:
        list(map(take_turns, fits))
    else:
        each, libraries = -(-cores // MOST_AT_ONCE), ThreadpoolController()
        # Warning filters and BLAS's threads are the whole process's, so they are put back after the last thread ends.
        with (
            warnings.catch_warnings(action="ignore"),
            libraries.limit(limits=each, user_api="blas"),
            ThreadPoolExecutor(
                cores // each, initializer=partial(libraries.limit, limits=each, user_api="openmp")
            ) as pool,
        ):
            list(pool.map(take_turns, fits))
    return {name: found[name] for name in contests}
