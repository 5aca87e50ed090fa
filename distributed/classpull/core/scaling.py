"""From the user's columns to the network's inputs, and back."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from classpull.core.images import as_images, edge_maps
from classpull.core.numerics import by_chunk, chunks, class_means, view

OUTLIER = 8.0


@dataclass(frozen=True)
class Scaler:
    """features = (bend((row - origin) / spread) - centre) * gain, and row = output * spread + mean.

    The bend is nothing, a square root, or an image's edge maps. A missing cell counts as the mean.
    """

    mean: Tensor  # (d,) float64
    origin: Tensor  # (d,) float64
    spread: Tensor  # (d,) float64
    varies: Tensor  # (d,) bool. A constant column comes out as its constant.
    centre: Tensor  # (features,) or ()
    gain: Tensor  # (features,) or ()
    root: Tensor | None = None  # present if the bend is a square root
    image: Tensor | None = None  # height, width, channels, and the edge maps' grid
    limit: Tensor | None = None  # features are clipped to this size

    def units(self, rows: np.ndarray) -> Tensor:
        """(n, d) -> (n, d). The origin goes first, in the rows' own precision."""
        values = view(rows).to(self.mean.device)
        if values.sum().isnan():
            values = torch.where(values.isnan(), self.mean.to(values.dtype), values)
        return (values - self.origin.to(values.dtype)).div_(self.spread.to(values.dtype)).to(self.gain.dtype)

    def features(self, units: Tensor, clip: bool = True) -> Tensor:
        if self.root is not None:
            units = units.clamp(min=0).sqrt_()
        if self.image is not None:
            *shape, grid = self.image.tolist()
            units = torch.cat([edge_maps(part, grid) for part in as_images(units, shape).split(128)])
        features = (units - self.centre).mul_(self.gain)
        return features.clamp_(-self.limit, self.limit) if clip and self.limit is not None else features

    def __call__(self, rows: np.ndarray) -> Tensor:
        return view(by_chunk(rows, lambda part: self.features(self.units(part)), np.float32))

    def outputs(self, rows: np.ndarray) -> Tensor:
        """What the decoder should give for these rows."""
        return self.units(rows) - ((self.mean - self.origin) / self.spread).float()

    def restore(self, outputs: Tensor, dtype: torch.dtype) -> Tensor:
        return torch.addcmul(self.mean.to(dtype), outputs, (self.spread * self.varies).to(dtype))

    def tensors(self) -> dict[str, Tensor]:
        return {name: value for name, value in vars(self).items() if value is not None}


@dataclass(frozen=True)
class ColumnStats:
    mean: Tensor
    std: Tensor
    low: Tensor
    high: Tensor

    @classmethod
    def of(cls, rows: np.ndarray) -> "ColumnStats":
        """In float64, ignoring missing cells. A column with no cell at all counts as zeros."""
        low, high = (np.nan_to_num(end.reduce(rows, 0)).astype(float) for end in (np.fmin, np.fmax))
        span = torch.from_numpy(np.where(high > low, high - low, 1))
        count, total, squares = torch.zeros(3, rows.shape[1], dtype=torch.float64)
        for part in chunks(rows):
            shares = (view(part) - view(low)).div_(span)
            count += len(part) - shares.isnan().sum(0)
            total += shares.nan_to_num_().sum(0)
            squares += shares.square_().sum(0)
        total, squares = total / count.clamp(min=1), squares / count.clamp(min=1)
        std = (squares - total**2).clamp(min=0).sqrt() * span
        return cls(view(low) + total * span, std, view(low), view(high))


def plain_scaler(stats: ColumnStats, kind: str) -> Scaler:
    """Centre the columns, and divide by each one's deviation ("standard") or by one range ("shared")."""
    varies = stats.high > stats.low
    spread = stats.std if kind == "standard" else (stats.high - stats.low).max().expand(len(varies))
    spread = torch.where(spread > 0, spread, 1)
    return Scaler(stats.mean, stats.mean, spread, varies, torch.zeros(()), varies.float())


def fitted_scaler(
    stats: ColumnStats, kind: str, rows: np.ndarray, image: tuple[int, ...] | None = None
) -> tuple[Scaler, Tensor]:
    """A scaler whose features have mean 0 and a mean square of 1 on `rows`, and those features.

    kind: "standard" or "shared", either with "-root". image: height, width, channels and grid.
    """
    base, _, root = kind.partition("-")
    scaler = plain_scaler(stats, base)
    if root:
        scaler = replace(scaler, origin=torch.zeros_like(stats.mean), root=torch.ones(()))
    if image:
        low, high = stats.low.min(), stats.high.max()
        origin, spread = (torch.full_like(stats.mean, float(v)) for v in (low, (high - low) or 1))
        scaler = replace(scaler, origin=origin, spread=spread, gain=torch.ones(()), image=torch.tensor(image))
    features = scaler(rows)
    centre = features.mean(0)
    variance = features.sub_(centre).square().mean(0)
    gain = torch.where(variance > 1e-12, variance.rsqrt(), 1) if root and base == "standard" else torch.ones(())
    gain = gain * (variance * gain**2).mean().clamp(min=1e-12).rsqrt()
    # Under a shared scale, one large column may rightly hold all the variance.
    limit = OUTLIER * (variance * gain**2).max().sqrt().clamp(min=1)
    scaler = replace(scaler, centre=centre, gain=gain * scaler.gain, limit=limit)
    return scaler, features.mul_(gain).clamp_(-limit, limit)


def relevance(features: Tensor, labels: Tensor, n_classes: int, power: float) -> Tensor:
    """Column weights with a mean square of 1: how far apart the classes' means lie in each column."""
    shares = labels.bincount(minlength=n_classes) / len(labels)
    means = class_means(features, labels, n_classes)
    between = shares @ (means - shares @ means).square()
    between = (between / between.max().clamp(min=1e-12)) ** power
    return (between / between.mean().clamp(min=1e-12) * 0.95 + 0.05).sqrt()
