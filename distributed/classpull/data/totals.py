"""Column statistics and class means over rows that come a block at a time."""

from collections.abc import Iterable
from dataclasses import dataclass

import torch
from torch import Tensor

from classpull.data.statistics import WILD, ColumnStats
from classpull.numerics.parts import Part


@dataclass(frozen=True)
class Totals(Part):
    """Sums, in float64, of cells less a sample's mean and over its range. Missing and wild cells are left out."""

    n_rows: int
    counts: Tensor  # (classes, d)
    sums: Tensor  # (classes, d)
    squares: Tensor  # (d,)
    low: Tensor  # (d,), in the cells' own units
    high: Tensor

    @classmethod
    def of(cls, batches: Iterable[tuple[Tensor, Tensor]], sample: ColumnStats, n_classes: int) -> Totals:
        """Of cells (n, d) and their classes (n,). A wild cell lies far outside the sample's range."""
        counts, sums = sample.mean.new_zeros(2, n_classes, len(sample.mean))
        squares, low, high, n_rows = torch.zeros_like(sample.mean), sample.low, sample.high, 0
        room = torch.where(high > low, WILD * (high - low), torch.inf)
        for cells, labels in batches:
            fences = (sample.low - room).to(cells.dtype), (sample.high + room).to(cells.dtype)
            least, most, mean = cells.amin(0), cells.amax(0), sample.mean.to(cells.dtype)
            counts += labels.bincount(minlength=n_classes)[:, None]
            if not ((least >= fences[0]) & (most <= fences[1])).all():
                unusual = ~((cells >= fences[0]) & (cells <= fences[1]))
                counts.index_add_(0, labels, unusual.double(), alpha=-1)
                least, most = (cells := cells.where(~unusual, mean)).amin(0), cells.amax(0)
            shares = (cells - mean).div_(_span(sample).to(cells.dtype))
            sums += shares.new_zeros(sums.shape).index_add_(0, labels, shares)
            squares += shares.square_().sum(0)
            low, high, n_rows = low.minimum(least), high.maximum(most), n_rows + len(cells)
        return cls(n_rows, counts, sums, squares, low, high)

    def __add__(self, other: Totals) -> Totals:
        sums = self.counts + other.counts, self.sums + other.sums, self.squares + other.squares
        return Totals(self.n_rows + other.n_rows, *sums, self.low.minimum(other.low), self.high.maximum(other.high))

    def summary(self, sample: ColumnStats) -> Summary:
        count, span = self.counts.sum(0), _span(sample)
        mean = self.sums.sum(0) / count.clamp(min=1)
        std = (self.squares / count.clamp(min=1) - mean**2).clamp(min=0).sqrt() * span
        stats = ColumnStats(sample.mean + mean * span, std, self.low, self.high, count / self.n_rows)
        return Summary(stats, sample.mean + torch.where(self.counts > 0, self.sums / self.counts, mean) * span)


@dataclass(frozen=True)
class Summary(Part):
    """Of all labelled rows, where a stage holds only a sample of them."""

    stats: ColumnStats
    class_means: Tensor  # (classes, d)


def _span(stats: ColumnStats) -> Tensor:
    return torch.where(stats.high > stats.low, stats.high - stats.low, 1)
