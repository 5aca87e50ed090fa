"""Choosing among candidate features, by validation on the labelled rows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from classpull.data.rows import Rows
from classpull.data.splits import assign_splits
from classpull.data.statistics import ColumnStats
from classpull.features.base import Candidate, Features, Relevance, relevance
from classpull.numerics.algebra import squared_distances
from classpull.numerics.devices import on
from classpull.numerics.parts import Part

VALIDATED_ROWS, FITTED_ROWS, SPLITS = 1000, 3000, 5


@dataclass(frozen=True)
class Choice(Part):
    name: str
    stats: ColumnStats
    features: Features
    relevance: Relevance | None = None  # if the labels weigh the features


def choose_features(
    rows: Rows, candidates: Sequence[Candidate], device: torch.device, seed: int, stats: ColumnStats | None = None
) -> Choice:
    """The best of the candidates for these labelled rows, fitted. A sole candidate is taken whatever the data.

    If the rows are a sample, `stats` are those of all.
    """
    stats = stats.to(device) if stats else ColumnStats.of(rows, device)
    best, some = candidates[0], rows.even_sample(VALIDATED_ROWS, seed)
    cells, labels, features = stats.tamed(some.tensor(device)), on(some.labels, device), None
    if len(candidates) > 1:
        splits, least = on(assign_splits(some.labels, some.groups, SPLITS, seed), device), math.inf
        for candidate in candidates:
            if (handicap := candidate.handicap(stats, cells)) < math.inf:
                fitted = candidate.fit(stats, cells)
                # Losses near zero differ by luck, so there the handicap decides.
                if (loss := handicap * (_loss(fitted(cells), labels, splits, candidate.steepness) + 0.5)) < least:
                    best, features, least = candidate, fitted, loss

    if features is None or len(some) < len(rows):
        some = rows.sample(max(FITTED_ROWS, (1 << 23) // rows.width), seed)
        features = best.fit(stats, cells := stats.tamed(some.tensor(device)))
    if not best.steepness:
        return Choice(best.name, stats, features)
    weights = relevance(features(cells), on(some.labels, device), rows.n_classes, best.steepness)
    return Choice(best.name, stats, features.weighted(weights), Relevance(weights, best.steepness))


def _loss(features: Tensor, labels: Tensor, splits: Tensor, steepness: float) -> float:
    """The held-out squared error of one middling kernel ridge."""
    targets, loss = F.one_hot(labels).float(), 0.0
    gram = None if steepness else _kernel(features)
    for split in splits.unique():
        held = splits == split
        if steepness:  # the weights come from labels, so each split needs its own
            gram = _kernel(features * relevance(features[~held], labels[~held], targets.shape[1], steepness))
        assert gram is not None
        seen = gram[~held][:, ~held]
        seen.diagonal().add_(0.05)
        scores = gram[held][:, ~held] @ torch.linalg.solve(seen, targets[~held])
        loss += float((scores.clamp(0, 1) - targets[held]).square().sum())
    return loss


def _kernel(features: Tensor) -> Tensor:
    table = squared_distances(features, features)
    return table.div_(-2 * table.mean().clamp(min=1e-12)).exp_().add_(1)
