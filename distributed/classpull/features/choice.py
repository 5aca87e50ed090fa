"""Choosing among candidate features, by validation on the labelled rows."""

import math
from collections.abc import Callable, Sequence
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

SCREENED_ROWS, VALIDATED_ROWS, FITTED_ROWS, SPLITS = 200, 1000, 3000, 5
FINALISTS, CLOSE = 3, 1.25
"""Of many rows, a few first pick this many candidates, whose loss is within this factor of the best."""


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
    weighty = rows.by_weight(seed)
    for most in (SCREENED_ROWS, VALIDATED_ROWS)[len(weighty) < 2 * SCREENED_ROWS :]:
        some, features = weighty.even_sample(most, seed), None
        cells = stats.tamed(some.tensor(device))
        if len(candidates) > 1:
            ranked = _ranked(candidates, stats, cells, some, seed)
            candidates, features = (
                [found[1] for found in ranked[:FINALISTS] if found[0] <= CLOSE * ranked[0][0]],
                ranked[0][2],
            )

    best = candidates[0]
    if features is None or len(some) < len(rows):
        some = weighty.sample(max(FITTED_ROWS, (1 << 23) // rows.width), seed)
        features = best.fit(stats, cells := stats.tamed(some.tensor(device)))
    if not best.steepness:
        return Choice(best.name, stats, features)
    weights = relevance(features(cells), on(some.labels, device), rows.n_classes, best.steepness)
    return Choice(best.name, stats, features.weighted(weights), Relevance(weights, best.steepness))


def _ranked(
    candidates: Sequence[Candidate], stats: ColumnStats, cells: Tensor, rows: Rows, seed: int
) -> list[tuple[float, Candidate, Features]]:
    """Those that suit the rows, fitted and with their losses, the best first."""
    labels, splits = on(rows.labels, cells), on(assign_splits(rows.labels, rows.groups, SPLITS, seed), cells)
    found = []
    for candidate in candidates:
        if (handicap := candidate.handicap(stats, cells)) < math.inf:
            fitted = candidate.fit(stats, cells)
            # Losses near zero differ by luck, so there the handicap decides.
            loss = handicap * (_loss(fitted(cells), labels, splits, candidate.steepness) + 0.5)
            found.append((loss if loss < math.inf else math.inf, candidate, fitted))
    return sorted(found, key=lambda option: option[0])


def _loss(features: Tensor, labels: Tensor, splits: Tensor, steepness: float) -> float:
    if not steepness:
        return held_out_loss(features, labels, splits)
    count = int(labels.max()) + 1
    return held_out_loss(
        features, labels, splits, lambda seen: features * relevance(features[seen], labels[seen], count, steepness)
    )


def held_out_loss(
    features: Tensor, labels: Tensor, splits: Tensor, shaped: Callable[[Tensor], Tensor] | None = None
) -> float:
    """The squared error of one middling kernel ridge.

    Features that labels shape are made anew for each split: `shaped` gets a mask of the rows that it may see.
    """
    targets, loss = F.one_hot(labels).float(), 0.0
    gram = None if shaped else _kernel(features)
    for split in splits.unique():
        held = splits == split
        gram = _kernel(shaped(~held)) if shaped else gram
        assert gram is not None
        seen = gram[~held][:, ~held]
        seen.diagonal().add_(0.05)
        scores = gram[held][:, ~held] @ torch.linalg.solve(seen, targets[~held])
        loss += float((scores.clamp(0, 1) - targets[held]).square().sum())
    return loss


def _kernel(features: Tensor) -> Tensor:
    table = squared_distances(features, features)
    return table.div_(-2 * table.mean().clamp(min=1e-12)).exp_().add_(1)
