"""Columns as they are, or their square roots, each on its own scale or all on one."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from classpull.data.statistics import ColumnStats
from classpull.features.base import Features


@dataclass(frozen=True, kw_only=True)
class TableFeatures(Features):
    root: bool = False

    def extract(self, units: Tensor) -> Tensor:
        return units.clamp(min=0).sqrt_() if self.root else units


def scaled_columns(stats: ColumnStats, shared: bool = False, root: bool = False) -> TableFeatures:
    """Centred columns, over each one's deviation or over one `shared` range. A constant column is ignored."""
    varies = stats.high > stats.low
    spread = (stats.high - stats.low).max().expand(len(varies)) if shared else stats.std
    return TableFeatures(
        mean=stats.mean,
        origin=torch.zeros_like(stats.mean) if root else stats.mean,
        spread=torch.where(spread > 0, spread, 1),
        centre=stats.mean.new_zeros((), dtype=torch.float32),
        gain=varies.float(),
        root=root,
    )


@dataclass(frozen=True)
class Scaling:
    name: str
    shared: bool = False
    root: bool = False
    steepness: float = 0
    doubt: float = 1
    """The factor on its validation loss."""
    normalised: bool = True
    """Whether features get a mean square of 1, and are clipped. The papers' do not."""

    def handicap(self, stats: ColumnStats, rows: Tensor) -> float:
        return math.inf if self.root and stats.low.min() < 0 else self.doubt

    def fit(self, stats: ColumnStats, rows: Tensor) -> Features:
        features = scaled_columns(stats, self.shared, self.root)
        return features.normalised(rows, each=self.root and not self.shared) if self.normalised else features
