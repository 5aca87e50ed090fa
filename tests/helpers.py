import subprocess
import sys
from pathlib import Path

import numpy as np
from scipy import sparse
from sklearn.datasets import load_sample_images
from sklearn.neighbors import NearestCentroid

from classpull import CentroidTransformer
from classpull.io.dataset import Request
from classpull.io.reading import read_dataset
from classpull.planning import Shape, make_recipe

ROOT = Path(__file__).parent.parent
PHOTO = (48, 48, 3)
COMMAND = [sys.executable, "-m", "classpull"]


def quick(**changes):
    """A small transformer, for tests that are not about quality."""
    small = {"hidden_sizes": (32,), "latent_size": 8, "epochs": 60, "regressor_steps": 60}
    return CentroidTransformer(**small | changes)


def blobs(sizes=(20, 20, 20), columns=5, seed=0, gap=4.0):
    """Gaussian classes around fixed, orthogonal centres. Another seed gives held-out rows."""
    y = np.repeat(np.arange(len(sizes)), sizes)
    centres = np.linalg.qr(np.random.default_rng(columns).normal(size=(columns, len(sizes))))[0].T * gap
    return centres[y] + np.random.default_rng(seed + 1000).normal(size=(len(y), columns)), y


def spectra(n=200):
    """A faint peak tells the class. Scatter multiplies and tilts each spectrum far more."""
    rng, along, y = np.random.default_rng(10), np.linspace(0, 1, 150), np.arange(n) % 2
    peak = lambda centre, width: np.exp(-(((along - centre) / width) ** 2))  # noqa: E731
    pure = peak(0.3, 0.1) + 0.7 * peak(0.7, 0.05) + 0.03 * y[:, None] * peak(0.5, 0.03)
    X = pure * rng.uniform(0.5, 2, (n, 1)) + rng.normal(size=(n, 1)) + 0.05 * rng.normal(size=(n, 1)) * along
    return X + 0.002 * rng.normal(size=X.shape), y


def bursts(n=200, channels=2):
    """A fast or a slow burst, anywhere in the last channel."""
    rng, along, y = np.random.default_rng(10), np.arange(100), np.arange(n) % 2
    offsets = along - rng.uniform(15, 85, (n, 1))
    X = 0.2 * rng.normal(size=(n, 100, channels))
    X[..., -1] += np.exp(-((offsets / 10) ** 2)) * np.sin(offsets * (0.4 + 0.3 * y[:, None]))
    return X, y


def counts(n=240):
    """Ten genes of 200 mark each of three types. The depth of sequencing varies a hundredfold."""
    rng, y = np.random.default_rng(10), np.arange(n) % 3
    rates = rng.gamma(2, 0.5, 200) * (1 + 1.5 * (np.arange(200) // 10 == y[:, None]))
    return sparse.csr_matrix(rng.poisson(rates * 10 ** rng.uniform(0, 2, (n, 1)))), y


def photos(count):
    """Patches of the flower and of the temple in two photographs that ship with scikit-learn."""
    rng, pictures, y = np.random.default_rng(0), load_sample_images().images, np.arange(count) % 2
    corners = [(rng.integers(130, 230), rng.integers(*[(80, 180), (220, 320)][label])) for label in y]
    return np.stack(
        [pictures[k][top : top + 96 : 2, left : left + 96 : 2] for k, (top, left) in zip(y, corners, strict=True)]
    ), y


def read(path, text=None, **request):
    """A file as the commands read it, written first if its text is given."""
    if text is not None:
        path.write_bytes(text.encode())
    request |= {"labels": [request["labels"]]} if "labels" in request else {}
    return read_dataset(Request(str(path), **{"label": "kind"} | request))


def recipe_for(estimator, rows):
    return make_recipe(estimator.settings(), Shape.of(rows))


def held_out_score(fitted, X, y, X_test, y_test):
    """How often a mapped test row lies nearest to its own class's mapped rows, in standard units."""
    mapped, mapped_test = fitted.transform(X), fitted.transform(X_test)
    unit = np.where(mapped.std(0) > 0, mapped.std(0), 1)
    return NearestCentroid().fit(mapped / unit, y).score(mapped_test / unit, y_test)


def run_python(code, **options):
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=300, **options)
    assert done.returncode == 0, done.stderr
    return done


def correlated(sizes, columns=40, seed=0):
    """Blobs with mixed columns: a few directions hold nearly all the variance, and little of the classes."""
    X, y = blobs(sizes, columns, seed)
    return X @ (np.random.default_rng(0).normal(size=(columns, columns)) * np.logspace(0, -1.5, columns)[:, None]), y


def with_batch_effects(sizes, columns=300, seed=0):
    """Blobs under twenty factors, each as strong in every column as the noise."""
    X, y = blobs(sizes, columns, seed)
    factors = np.random.default_rng(seed + 2000).normal(size=(len(y), 20))
    return X + factors @ np.random.default_rng(1).normal(size=(20, columns)), y
