"""Columns with their shared factors damped. Batch effects and baselines can hold far more variance than the classes."""

from dataclasses import dataclass

from torch import Tensor

from classpull.data.statistics import ColumnStats
from classpull.features.base import OUTLIER, Features
from classpull.features.span import shown_axes
from classpull.features.table import Scaling, TableFeatures, scaled_columns
from classpull.numerics.algebra import linear, principal_axes

MOST_AXES = 256
LEAST_VARIANCE = 0.02
"""Of a standardised column's. Evening out weaker axes would magnify rounding, and the error of a missing cell."""


@dataclass(frozen=True, kw_only=True)
class DecorrelatedFeatures(TableFeatures):
    axes: Tensor  # (rank, d): orthogonal, each with a squared length of the share that is taken out along it

    def extract(self, units: Tensor) -> Tensor:
        units = units.clamp(-OUTLIER, OUTLIER)  # or one wild cell would swamp every feature
        return units - linear(linear(units, self.axes), self.axes.T.contiguous())


@dataclass(frozen=True)
class Decorrelation(Scaling):
    def fit(self, stats: ColumnStats, rows: Tensor) -> Features:
        """Each leading principal axis is shrunk to the variance of the last."""
        plain = scaled_columns(stats)
        units = plain(rows).clamp_(-OUTLIER, OUTLIER)
        axes = principal_axes(units, min(MOST_AXES, shown_axes(len(rows))))
        variances = linear(units, axes).square().mean(0).clamp(min=LEAST_VARIANCE)
        lost = 1 - (variances.min() / variances).sqrt()
        return DecorrelatedFeatures(**vars(plain), axes=axes * lost.sqrt()[:, None]).normalised(rows)
