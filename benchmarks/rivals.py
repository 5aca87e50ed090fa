"""The m-AE's rivals on its tables and splits. Writes rivals.json, for `classpull reproduce m-ae --rivals`.

metric-learn fails on current scikit-learn, so ITML runs in an environment of its own:

    python -m venv .venv-itml && .venv-itml/bin/pip install -r benchmarks/itml-requirements.txt
"""

import json
import subprocess
import tempfile

import numpy as np
import torch
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.manifold import Isomap
from sklearn.neighbors import NeighborhoodComponentsAnalysis
from torch import nn

from classpull.evaluation.classifiers import lda_shrinkage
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
