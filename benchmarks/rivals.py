"""The m-AE's rivals on its tables and splits. Writes rivals.json, for `classpull reproduce m-ae --rivals`.

metric-learn fails on current scikit-learn, so ITML runs in an older environment of its own:

    python3.13 -m venv .venv-itml && .venv-itml/bin/pip install -r benchmarks/itml-requirements.txt
"""

import json
import subprocess
import tempfile

import numpy as np
import torch
from scipy.sparse.csgraph import laplacian, shortest_path
from sklearn.decomposition import PCA, KernelPCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.kernel_ridge import KernelRidge
from sklearn.manifold import Isomap, smacof
from sklearn.metrics import euclidean_distances
from sklearn.model_selection import ParameterGrid
from sklearn.neighbors import NeighborhoodComponentsAnalysis, kneighbors_graph
from torch import nn

from classpull.data.splits import assign_splits
from classpull.evaluation.classifiers import lda_shrinkage, on_embeddings
from classpull.evaluation.second_paper import probe, read_tables, summarise
from classpull.evaluation.split import classifier_scale
from common import ROOT, main, seeds, show, table_draw, timed

WIDTH = 32
"""Of the code, where a rival lets it be chosen. It is the m-AE's on all but the many-class tables."""


def sparse_autoencoder(X, y, X_test):
    """One sigmoid layer, with a K-L penalty that holds each unit's mean activation near 0.05."""
    torch.manual_seed(0)
    encoder, decoder = nn.Sequential(nn.Linear(X.shape[1], 2 * WIDTH), nn.Sigmoid()), nn.Linear(2 * WIDTH, X.shape[1])
    optimiser, rows = (
        torch.optim.Adam([*encoder.parameters(), *decoder.parameters()], 3e-3, fused=True),
        torch.tensor(X),
    )
    for batch in torch.randint(len(X), (500, 64)):
        code = encoder(rows[batch])
        activity = code.mean(0).clamp(1e-6, 1 - 1e-6)
        penalty = 0.05 * (0.05 / activity).log() + 0.95 * (0.95 / (1 - activity)).log()
        optimiser.zero_grad()
        (nn.functional.mse_loss(decoder(code), rows[batch]) + 0.1 * penalty.mean()).backward()
        optimiser.step()
    return [encoder(torch.tensor(part)).detach().numpy() for part in (X, X_test)]


def itml(X, y, X_test):
    with tempfile.TemporaryDirectory() as folder:
        np.savez(f"{folder}/rows.npz", X=X, y=y)
        subprocess.run([ROOT / ".venv-itml/bin/python", ROOT / "benchmarks/itml.py", folder], check=True)
        components = np.load(f"{folder}/components.npy")
    return X @ components.T, X_test @ components.T


def issml(X, y, X_test, balance, steps):
    """Our reading of Ying et al.'s ISSML, with every triplet. Each term is a mean, and gamma uses all pairs."""
    distances, same = euclidean_distances(X), y[:, None] == y
    triplets = same * (~same).sum(1)[:, None] - ~same * (same.sum(1) - 1)[:, None] / (1 + distances.mean())
    near = kneighbors_graph(X, min(10, len(X) - 1)).toarray()
    least = distances[distances > 0].min()
    alike = near * np.exp(-(distances**2) / (2 * (least + (distances.max() - least) / 10) ** 2))
    alike *= alike.sum(1, keepdims=True) / alike.sum(1).max()  # the Parzen density, with the same bandwidth
    pairs = (1 - balance) * triplets / (same.sum(1) * (~same).sum(1)).sum() + balance * alike / alike.sum()
    # The loss is linear in A, so from the identity every step keeps the gradient's eigenvectors.
    slopes, axes = np.linalg.eigh(X.T @ laplacian(pairs + pairs.T) @ X)
    scales = np.ones_like(slopes)
    for _ in range(steps):
        scales *= np.exp(-0.5 * scales * slopes / np.abs(scales * slopes).max())
    return [rows @ (axes * np.sqrt(scales) @ axes.T) for rows in (X, X_test)]


def mmd_isomap(X, y, X_test, stretch):
    """Our reading of Yang et al.'s MMD-Isomap. A kernel ridge places new rows."""
    paths = shortest_path(kneighbors_graph(X, min(10, len(X) - 1), mode="distance"), directed=False)
    paths = np.where(np.isfinite(paths), paths, paths[np.isfinite(paths)].max()) * np.where(y[:, None] == y, 1, stretch)
    start = KernelPCA(min(WIDTH, X.shape[1], len(X) // 4), kernel="precomputed").fit_transform(-(paths**2) / 2)
    code = smacof((paths + paths.T) / 2, init=start, n_init=1, max_iter=30)[0]
    placed = KernelRidge(0.1, kernel="rbf", gamma=1 / (2 * X.var(0).sum())).fit(X, code)
    return placed.predict(X), placed.predict(X_test)


def validated(rival, **grid):
    """With the settings that do best on a quarter of the training rows."""

    def run(X, y, X_test):
        held = assign_splits(y, np.arange(len(y)), 4, 0) == 0

        def accuracy(settings):
            code, held_code = rival(X[~held], y[~held], X[held], **settings)
            return on_embeddings(code, y[~held]).score(held_code, y[held])

        return rival(X, y, X_test, **max(ParameterGrid(grid), key=accuracy))

    return run


def fitted(make):
    def run(X, y, X_test):
        model = make(X, y).fit(X, y)
        return model.transform(X), model.transform(X_test)

    return run


RIVALS = {  # with the most principal axes that each is given
    "sparse autoencoder": (sparse_autoencoder, None),
    "ITML": (itml, 50),
    "LDA": (fitted(lambda X, y: LinearDiscriminantAnalysis(solver="eigen", shrinkage=lda_shrinkage(X, y))), 100),
    "NCA": (fitted(lambda X, y: NeighborhoodComponentsAnalysis(min(WIDTH, X.shape[1]), random_state=0)), 100),
    "Isomap": (fitted(lambda X, y: Isomap(n_neighbors=10, n_components=min(WIDTH, X.shape[1], len(X) // 4))), None),
    "ISSML (our reading)": (validated(issml, balance=[0.1, 0.9], steps=[3, 10, 30]), 100),
    "MMD-Isomap (our reading)": (validated(mmd_isomap, stretch=[1.5, 4]), None),
}


def measure(rival, axes, draw):
    scale = classifier_scale(draw.X, pixels=False)
    X, X_test = scale(draw.X), scale(draw.X_test)
    if axes:  # this also drops constant columns, which these methods cannot take
        pca = PCA(min(axes, np.linalg.matrix_rank(X), len(X) // 2), random_state=0).fit(X)
        X, X_test = pca.transform(X), pca.transform(X_test)
    codes, seconds = timed(rival, X, draw.y, X_test)
    return probe(*codes, draw.y, draw.y_test) | {"seconds": seconds}


def rivals(options):
    tables = read_tables(options.data)
    found = {
        method: {
            name: summarise([measure(*rival, table_draw(table, seed)) for seed in seeds(options, 5)])
            for name, table in tables.items()
        }
        for method, rival in RIVALS.items()
    }
    (options.out / "rivals.json").write_text(json.dumps(found))
    show([{"method": method} | means for method, by_table in found.items() for means in by_table.values()], "method")


if __name__ == "__main__":
    main(__doc__, {"rivals": rivals})
