"""What every kind of features has in common."""

from dataclasses import dataclass, replace
from typing import ClassVar, Protocol, Self

import torch
from torch import Tensor

from classpull.data.statistics import ColumnStats
from classpull.numerics.algebra import class_means
from classpull.numerics.parts import Part
from classpull.numerics.sampling import Random

OUTLIER = 8.0
"""Features are clipped this many deviations out."""


@dataclass(frozen=True, kw_only=True)
class Features(Part):
    """Rows (n, d) -> (extract((rows - origin) / spread) - centre) * gain, on the device of the rows.

    A missing cell counts as the mean. A kind of features says what `extract` and `distort` are.
    """

    copies: ClassVar[int] = 0
    unlabelled_copies: ClassVar[int] = 0
    """How many distorted copies of labelled rows, and of unlabelled ones, are worth making."""

    mean: Tensor  # (d,) float64
    origin: Tensor  # (d,) float64
    spread: Tensor  # (d,) float64
    centre: Tensor  # (features,) or ()
    gain: Tensor  # (features,) or ()
    limit: Tensor | None = None  # features are clipped to this size

    def extract(self, units: Tensor) -> Tensor:
        """(n, d) -> (n, features)."""
        return units

    def distort(self, units: Tensor, rng: Random) -> Tensor:
        """(n, d) -> (n, d): each row, changed as little as a second measurement of it might be."""
        raise NotImplementedError

    def __call__(self, rows: Tensor, clip: bool = True) -> Tensor:
        return self._standardised(self.extract(self.units(rows)), clip)

    def augment(self, rows: Tensor, rng: Random) -> Tensor:
        """The features of distorted copies of the rows."""
        return self._standardised(self.extract(self.distort(self.units(rows), rng)), clip=True)

    def filled(self, rows: Tensor) -> Tensor:
        return torch.where(rows.isnan(), self.mean.to(rows.dtype), rows) if rows.sum().isnan() else rows

    def units(self, rows: Tensor) -> Tensor:
        """The origin goes first, in the rows' own precision."""
        return (self.filled(rows) - self.origin.to(rows.dtype)).div_(self.spread.to(rows.dtype)).to(self.gain.dtype)

    def _standardised(self, raw: Tensor, clip: bool) -> Tensor:
        features = (raw - self.centre).mul_(self.gain)
        return features.clamp_(-self.limit, self.limit) if clip and self.limit is not None else features

    def normalised(self, rows: Tensor, each: bool = False) -> Self:
        """With a mean of 0 and a mean square of 1 on `rows`: over all features, or for `each`."""
        raw = torch.cat([self(part) for part in rows.split(1024)])
        centre = raw.mean(0)
        variance = raw.sub_(centre).square_().mean(0)
        gain = torch.where(variance > 1e-12, variance.rsqrt(), 1) if each else centre.new_ones(())
        gain = gain * (variance * gain**2).mean().clamp(min=1e-12).rsqrt()
        # Under a shared scale, one large column may rightly hold all the variance.
        limit = OUTLIER * (variance * gain**2).max().sqrt().clamp(min=1)
        return replace(self, centre=centre, gain=gain * self.gain, limit=limit)

    def weighted(self, weights: Tensor) -> Self:
        return replace(self, gain=self.gain * weights, limit=None if self.limit is None else self.limit * weights)


class Candidate(Protocol):
    """A kind of features that validation may choose."""

    @property
    def name(self) -> str: ...

    @property
    def steepness(self) -> float:
        """How steeply features are weighed by their `relevance`. 0: not at all."""

    def handicap(self, stats: ColumnStats, rows: Tensor) -> float:
        """The factor on its validation loss, given some training rows (n, d). Infinity: it does not suit them."""

    def fit(self, stats: ColumnStats, rows: Tensor) -> Features:
        """Fit to some training rows (n, d). It sees no labels."""


@dataclass(frozen=True)
class Relevance(Part):
    """Weights that the labels gave to some features."""

    weights: Tensor
    steepness: float


def relevance(features: Tensor, labels: Tensor, n_classes: int, steepness: float) -> Tensor:
    """Weights (features,) with a mean square of 1: how far apart the classes' means lie in each feature."""
    shares = labels.bincount(minlength=n_classes).float() / len(labels)
    means = class_means(features, labels, n_classes)
    between = shares @ (means - shares @ means).square()
    between = (between / between.max().clamp(min=1e-12)) ** steepness
    return (between / between.mean().clamp(min=1e-12) * 0.95 + 0.05).sqrt()
