"""How unlike every known class a row is, judged before the map makes it look like one."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from classpull.data.statistics import ColumnStats
from classpull.features.span import shown_axes
from classpull.numerics.algebra import class_means, identity, linear, principal_axes
from classpull.numerics.parts import Part
from classpull.numerics.sampling import sampled

AXES = 40
HELD_ROWS = 100
PRIOR_ROWS = 20
"""A class's own covariance is blended with the pooled one as if that stood for this many rows."""
REACH = 10
"""A cell is out of reach beyond this many deviations: its column's, or the usual column's if that is larger."""
EMPTY_ROW = 10
"""The novelty of a row with no cells."""


@dataclass(frozen=True)
class Novelty(Part):
    """One Gaussian a class in the leading principal axes, and one variance for all that lies outside them."""

    axes: Tensor  # (rank, features)
    whitening: Tensor  # (classes, rank, rank)
    centres: Tensor  # (classes, rank), whitened
    outside: Tensor  # ()
    unit: Tensor  # (): the median training row's distance
    limit: float | None = None  # few held-out rows score higher

    @classmethod
    def fit(cls, features: Tensor, labels: Tensor, seed: int) -> Novelty:
        axes = principal_axes(sampled(features, 1500, seed), min(AXES, shown_axes(len(features))))
        points, outside = _split(features, axes)
        centres, sizes = class_means(points, labels, int(labels.max()) + 1), labels.bincount()
        residuals = (points - centres[labels]).double()
        own = torch.stack([part.T @ part for part in residuals[labels.argsort(stable=True)].split(sizes.tolist())])
        floor = float(points.square().mean()) / 20 + 1e-6
        covariances = (own + PRIOR_ROWS * own.sum(0) / len(labels)) / (sizes + PRIOR_ROWS)[:, None, None]
        whitening = torch.linalg.inv(torch.linalg.cholesky(covariances + floor * identity(len(axes), own))).float()
        centres = (whitening @ centres[:, :, None])[..., 0]
        raw = cls(axes, whitening, centres, outside.mean() + floor * len(axes), axes.new_ones(()))
        return replace(raw, unit=raw(sampled(features, 1000, seed)).median().clamp(min=0.1))

    def limited(self, features: Tensor, labels: Tensor, splits: Tensor, seed: int) -> Novelty:
        """With its limit. Training rows would give too low a one, above all in wide data."""
        found: list[Tensor] = []
        for held in (splits == split for split in splits.unique()):
            if sum(map(len, found)) < HELD_ROWS and not held.all():
                found.append(
                    Novelty.fit(features[~held], labels[~held].unique(return_inverse=True)[1], seed)(features[held])
                )
        scores = torch.cat(found) if found else self(features)
        low, high, far = scores.quantile(scores.new_tensor([0.25, 0.75, 0.98])).tolist()
        return replace(self, limit=max(far, high + 2 * (high - low), 1.2) * (1 + 5 / len(features)))

    def __call__(self, features: Tensor) -> Tensor:
        """(n, features) -> (n,). The median training row scores 1."""
        points, outside = _split(features, self.axes)
        nearest = torch.full_like(outside, torch.inf)
        for whitening, centres in zip(self.whitening.split(64), self.centres.split(64), strict=True):
            offsets = linear(points, whitening.flatten(0, 1), -centres.flatten())
            nearest.clamp_(max=offsets.view(len(points), len(centres), -1).square_().mean(2).amin(1))
        return (nearest + outside / self.outside / 2).sqrt() / self.unit


@dataclass(frozen=True)
class UsualCells(Part):
    """What features cannot show: cells that are missing, and huge values in columns that the features ignore."""

    mean: Tensor  # (d,)
    reach: Tensor  # (d,)
    presence: Tensor  # (d,), with a sum of 1: how often each column has a cell

    @classmethod
    def of(cls, stats: ColumnStats) -> UsualCells:
        varying = stats.std[stats.std > 0]
        usual = varying.median() if len(varying) else stats.std.new_ones(())
        scale = torch.where(stats.std > 0, stats.std, stats.mean.abs()).maximum(usual)
        return cls(stats.mean, REACH * scale, (stats.present / stats.present.sum().clamp(min=1e-12)).float())

    def absent(self, rows: Tensor) -> Tensor:
        """(n,): the share of the usual cells that each row lacks."""
        return (rows.isnan().to(self.presence.dtype) @ self.presence).clamp(max=1)

    def __call__(self, rows: Tensor) -> Tensor:
        """(n,): what to add to each row's novelty. It is 0 for a whole row with every cell within reach."""
        furthest = ((rows - self.mean.to(rows.dtype)).abs_() / self.reach.to(rows.dtype)).nan_to_num_().amax(1)
        return (furthest - 1).clamp(min=0) + EMPTY_ROW * self.absent(rows) ** 3


def _split(features: Tensor, axes: Tensor) -> tuple[Tensor, Tensor]:
    points = linear(features, axes)
    return points, (features - points @ axes).square().sum(1)
