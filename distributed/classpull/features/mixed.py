"""Tables of categories, skewed measurements and gaps; and counts of genes or words."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from classpull.data.statistics import ColumnStats
from classpull.features.base import Features
from classpull.numerics.sampling import sampled

TWO_VALUED = 1.5
"""The distance between a two-valued column's values. Standardised, a rare level would outweigh everything."""
SKEWED = 1.5
KNOTS = 17
OFTEN_MISSING = 0.05
MOST_COLUMNS = 500
LEAST_COUNTS = 50


@dataclass(frozen=True, kw_only=True)
class MixedFeatures(Features):
    """Standardised columns, with ranks in place of the skewed ones, and then a flag for each that is often missing."""

    skewed: Tensor  # (s,): places
    knots: Tensor  # (s, KNOTS): their quantiles
    flagged: Tensor  # (f,): places

    def units(self, rows: Tensor) -> Tensor:
        units = super().units(rows)
        # The share of the knots below a value, by a ramp from each knot to the next.
        low, high = self.knots[:, :-1], self.knots[:, 1:]
        ramps = (units[:, self.skewed, None] - (low + high) / 2) / (high - low).clamp(min=1e-2) + 0.5
        units[:, self.skewed] = ramps.clamp_(0, 1).mean(2) * math.sqrt(12)
        return torch.cat([units, rows[:, self.flagged].isnan().to(units.dtype) * TWO_VALUED], 1)


@dataclass(frozen=True)
class Mixed:
    name: str
    steepness: float = 0

    def handicap(self, stats: ColumnStats, rows: Tensor) -> float:
        """It is favoured on a few rows with many categories, where validation is mostly luck."""
        if rows.shape[1] > MOST_COLUMNS:
            return math.inf
        two_valued, skewed, flagged = _kinds(stats, rows)
        if 4 * int(two_valued.sum()) >= rows.shape[1]:
            return 0.75 ** min(1, 100 / len(rows))
        return 1.05 if len(skewed) or len(flagged) else math.inf

    def fit(self, stats: ColumnStats, rows: Tensor) -> Features:
        two_valued, skewed, flagged = _kinds(stats, rows)
        spread = torch.where(two_valued, (stats.high - stats.low) / TWO_VALUED, stats.std)
        spread, one = spread.where(spread > 0, 1), stats.mean.new_ones((), dtype=torch.float32)
        units = ((sampled(rows, 3000, 0) - stats.mean) / spread)[:, skewed].float()
        shares = torch.linspace(0, 1, KNOTS, dtype=one.dtype, device=one.device)
        knots = units.nanquantile(shares, 0).T.nan_to_num() if len(skewed) else units.new_zeros(0, KNOTS)
        gain = torch.cat([(stats.high > stats.low).float(), one.repeat(len(flagged))])
        return MixedFeatures(
            mean=stats.mean,
            origin=stats.mean,
            spread=spread,
            centre=0 * one,
            gain=gain,
            skewed=skewed,
            knots=knots,
            flagged=flagged,
        ).normalised(rows)


def _kinds(stats: ColumnStats, rows: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """A mask of the two-valued columns, the places of the skewed ones, and of those whose gaps are worth a flag."""
    missing, varies = rows.isnan(), stats.high > stats.low
    two_valued = ((rows == stats.low.to(rows.dtype)) | (rows == stats.high.to(rows.dtype)) | missing).all(0) & varies
    skew = (((rows - stats.mean) / stats.std) ** 3).nanmean(0).abs()
    # A category's levels are missing together, and need one flag between them.
    own_gaps = torch.cat([varies.new_ones(1), (missing[:, 1:] != missing[:, :-1]).any(0)])
    flagged = own_gaps & (stats.present < 1 - OFTEN_MISSING) & (stats.present > OFTEN_MISSING)
    return two_valued, ((skew > SKEWED) & varies & ~two_valued).nonzero()[:, 0], flagged.nonzero()[:, 0]


@dataclass(frozen=True, kw_only=True)
class CountFeatures(Features):
    """The logarithm of one plus each count, once the row has been scaled to the usual total."""

    total: float

    def units(self, rows: Tensor) -> Tensor:
        counts = self.filled(rows).to(self.gain.dtype).clamp(min=0)
        return counts.mul_(self.total / counts.sum(1, keepdim=True).clamp(min=1e-12)).log1p_()


@dataclass(frozen=True)
class Counts:
    name: str
    steepness: float = 0

    def handicap(self, stats: ColumnStats, rows: Tensor) -> float:
        whole = rows.shape[1] >= LEAST_COUNTS and stats.low.min() >= 0 and not rows.nan_to_num().frac().any()
        return 1.0 if whole and stats.high.max() > 1 else math.inf

    def fit(self, stats: ColumnStats, rows: Tensor) -> Features:
        spread, gain = stats.std.where(stats.std > 0, 1), (stats.high > stats.low).float()
        total = float(rows.nansum(1).median())
        return CountFeatures(
            mean=stats.mean, origin=stats.mean, spread=spread, centre=gain.new_zeros(()), gain=gain, total=total
        ).normalised(rows)
