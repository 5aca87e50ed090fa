"""Each column's mean, spread and range, undisturbed by a wild cell such as a 9999 among tens."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from classpull.data.rows import Rows
from classpull.numerics.devices import on
from classpull.numerics.parts import Part

BULK = 2.5
"""The bulk of a column lies within this many deviations of its mean."""
WILD = 10
"""A wild cell lies further from the bulk than this many times the bulk's whole range."""


@dataclass(frozen=True)
class ColumnStats(Part):
    """All (d,) in float64, over the cells that are neither missing nor wild. An empty column counts as zeros."""

    mean: Tensor
    std: Tensor
    low: Tensor
    high: Tensor
    present: Tensor  # the share of rows that have a cell

    @classmethod
    def of(cls, rows: Rows, device: torch.device) -> ColumnStats:
        """Of labelled rows, whose classes tell a wild cell from a rare class that really lies far out."""
        stats = cls.of_all(rows, device)
        for _ in range(3):  # one wild cell can hide a smaller one
            if (fences := _fences(rows, stats)) is None:
                break
            stats = _measure(rows, device, partial(_within, low=fences[0], high=fences[1]))
        return stats

    @classmethod
    def of_all(cls, rows: Rows, device: torch.device) -> ColumnStats:
        """With the wild cells too."""
        return _measure(rows, device, lambda cells: cells)

    def standardised(self, cells: Tensor) -> Tensor:
        """In float32, with missing cells still missing."""
        return ((cells - self.mean.to(cells.dtype)) / self.std.where(self.std > 0, 1).to(cells.dtype)).float()

    def class_means(self, rows: Rows) -> Tensor:
        """(classes, d): the weighted means of labelled rows, standardised."""
        sums, counts = self.mean.new_zeros(2, rows.n_classes, rows.width, dtype=torch.float32)
        for batch in rows.batches():
            cells = self.standardised(self.tamed(batch.tensor(self.mean.device)))
            labels, weights = on(batch.labels, cells), on(batch.weights, cells)[:, None]
            counts.index_add_(0, labels, ~cells.isnan() * weights)
            sums.index_add_(0, labels, cells.nan_to_num_().mul_(weights))
        return sums / counts.clamp(min=1e-30)

    def tamed(self, cells: Tensor) -> Tensor:
        """Training rows (n, d) with their wild cells missing."""
        return _within(cells, self.low, self.high)


def _within(cells: Tensor, low: Tensor, high: Tensor) -> Tensor:
    return cells.masked_fill((cells < low.to(cells.dtype)) | (cells > high.to(cells.dtype)), torch.nan)


def _ends(rows: Rows, device: torch.device, keep: Callable[[Tensor], Tensor]) -> tuple[Tensor, Tensor]:
    lows: list[Tensor] = []
    highs: list[Tensor] = []
    for batch in rows.batches():
        cells = keep(batch.tensor(device))
        lows = [torch.stack([cells.nan_to_num(torch.inf, torch.inf).amin(0).double(), *lows]).amin(0)]
        highs = [torch.stack([cells.nan_to_num(-torch.inf, neginf=-torch.inf).amax(0).double(), *highs]).amax(0)]
    return lows[0].nan_to_num(posinf=0), highs[0].nan_to_num(neginf=0)


def _measure(rows: Rows, device: torch.device, keep: Callable[[Tensor], Tensor]) -> ColumnStats:
    low, high = _ends(rows, device, keep)
    span = torch.where(high > low, high - low, 1)
    count, total, squares = low.new_zeros(3, rows.width)
    for batch in rows.batches():
        shares = (keep(batch.tensor(device)) - low).div_(span)
        count += len(batch) - shares.isnan().sum(0)
        total += shares.nan_to_num_().sum(0)
        squares += shares.square_().sum(0)
    total, squares = total / count.clamp(min=1), squares / count.clamp(min=1)
    return ColumnStats(
        low + total * span, (squares - total**2).clamp(min=0).sqrt() * span, low, high, count / len(rows)
    )


def _fences(rows: Rows, stats: ColumnStats) -> tuple[Tensor, Tensor] | None:
    """Narrower ranges that leave the wild cells out, if there are any."""
    device, some = stats.mean.device, rows.even_sample(5000, 0)
    low, high = _ends(some, device, lambda c: _within(c, stats.mean - BULK * stats.std, stats.mean + BULK * stats.std))
    room = WILD * torch.where(high > low, high - low, torch.where(high == 0, torch.inf, 10 * high.abs()))
    low, high = (low - room).maximum(stats.low), (high + room).minimum(stats.high)
    if not len(suspects := ((low > stats.low) | (high < stats.high)).nonzero()[:, 0]):
        return None
    outside = low.new_zeros(some.n_classes, len(suspects))
    for batch in some.batches():
        cells = batch.tensor(device)[:, suspects]
        outside.index_add_(0, on(batch.labels, device), ((cells < low[suspects]) | (cells > high[suspects])).double())
    typical = suspects[(2 * outside > on(some.labels, device).bincount()[:, None]).any(0)]
    low[typical], high[typical] = stats.low[typical], stats.high[typical]
    return None if len(typical) == len(suspects) else (low, high)
