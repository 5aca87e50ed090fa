"""Evening out how rows scatter within their classes. A network is slow to find what correlated columns hide."""

import numpy as np
import torch
from torch import Tensor

from classpull.features.choice import held_out_loss
from classpull.features.span import unit_scaled
from classpull.numerics.algebra import class_means, linear, whitening
from classpull.numerics.devices import on
from classpull.numerics.sampling import even_sample, sample

SHRINKAGE, MOST_FEATURES, SCATTER_CELLS = 0.05, 1024, 1 << 23
VALIDATED_ROWS, VALIDATED_CLASSES = 500, 25
CLEAR, LUCK = 0.95, 1.0
"""Whitening also magnifies noise, so it has to bring the held-out loss below this share, and by about one row more."""


def helpful_whitening(features: Tensor, labels: Tensor, splits: Tensor, seen: np.ndarray, seed: int) -> Tensor | None:
    """A basis (d, d), if the `seen` rows of features (n, d) are enough to show their scatter and validation agrees."""
    width = features.shape[1]
    if width > MOST_FEATURES or 3 * width >= len(seen):
        return None
    some = on(seen[sample(len(seen), SCATTER_CELLS // width, seed)], features)
    features, labels, splits = features[some], labels[some], splits[some]
    residuals = (features - class_means(features, labels, int(labels.max()) + 1)[labels]) / len(some) ** 0.5
    scatters = torch.stack([(own := residuals[splits == split]).T @ own for split in range(int(splits.max()) + 1)])
    tried = on(_of_few_classes(labels.cpu().numpy(), seed), features)
    rows, labels, splits = features[tried], labels[tried].unique(return_inverse=True)[1], splits[tried]

    def whitened(known: Tensor) -> Tensor:
        others = torch.arange(len(scatters), device=known.device) != splits[~known][0]
        return linear(rows, whitening(scatters[others].sum(0), SHRINKAGE))

    if not held_out_loss(rows, labels, splits, whitened) + LUCK < CLEAR * held_out_loss(rows, labels, splits):
        return None
    return unit_scaled(whitening(scatters.sum(0), SHRINKAGE), features)


def _of_few_classes(labels: np.ndarray, seed: int) -> np.ndarray:
    """A sample of all of many classes would leave too few rows of each."""
    classes = np.unique(labels)
    places = np.flatnonzero(np.isin(labels, classes[sample(len(classes), VALIDATED_CLASSES, seed)]))
    return places[even_sample(labels[places], VALIDATED_ROWS, seed)]
