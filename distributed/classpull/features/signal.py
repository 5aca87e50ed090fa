"""Spectra and series: scatter-corrected derivatives, the spectrum, and random convolutions."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from classpull.data.statistics import ColumnStats
from classpull.features.base import Features
from classpull.numerics.algebra import by_batch
from classpull.numerics.devices import on
from classpull.numerics.sampling import Random, sampled

SHORTEST = 16
SMOOTH, ROUGH = 0.2, 0.35
"""Neighbouring columns differ by this share of what unrelated ones would: surely a signal, and surely none."""
DOUBT = 1.1
"""The handicap of any signal features where the columns may be no signal."""
ALIKE = 0.05
"""Spectra differ from their mean by less than this share of their variance, and series by more."""
SCALES, KERNELS, TAPS, THRESHOLDS = 7, 48, 9, 4
SPECTRUM_SHARE = 0.2
"""Of the convolutions' variance, for the bands that join them."""
POSITIONS = 256
"""A convolution is looked at in at most this many places, and the spectrum has at most this many bands."""


@dataclass(frozen=True, kw_only=True)
class SignalFeatures(Features):
    """The columns from `start` on are a signal (length, channels)."""

    start: int
    length: int
    channels: int
    weights: Tensor  # (features,) or ()

    def describe(self, signals: Tensor) -> Tensor:
        """(n, channels, length) -> (n, features)."""
        raise NotImplementedError

    def fitted(self, signals: Tensor) -> SignalFeatures:
        return self

    def signals(self, units: Tensor) -> Tensor:
        cells = units[:, self.start : self.start + self.length * self.channels]
        return cells.reshape(len(units), self.length, self.channels).transpose(1, 2)

    def corrected(self, rows: Tensor) -> list[Tensor]:
        """Each like the rows (n, d), with 0 outside the signal: its standard normal variate, and its curvature."""
        variate, half = _standard(self.signals(self.units(rows))), max(1, self.length // 50)
        near, far = (F.avg_pool1d(F.pad(variate, (h, h), "replicate"), 2 * h + 1, 1) for h in (half // 2, 2 * half))
        margins = self.start, rows.shape[1] - self.start - self.length * self.channels
        return [F.pad(view.transpose(1, 2).flatten(1), margins) for view in (variate, near - far)]

    def extract(self, units: Tensor) -> Tensor:
        return by_batch(self.describe, self.signals(units), 32) * self.weights


@dataclass(frozen=True, kw_only=True)
class Derivatives(SignalFeatures):
    """Savitzky and Golay's first and second derivatives, of each signal less its mean and over its deviation."""

    def describe(self, signals: Tensor) -> Tensor:
        half = min(max(3, self.length // 50), (self.length - 1) // 2)
        fit = np.linalg.pinv(np.vander(np.arange(-half, half + 1), 3, increasing=True))[1:, None]
        rows = _standard(signals).flatten(0, 1)[:, None]
        slopes = _filtered(rows, on(fit, rows).to(rows.dtype), max(1, half // 3))
        return slopes.view(len(signals), self.channels, 2, -1).transpose(1, 2).flatten(1)

    def fitted(self, signals: Tensor) -> SignalFeatures:
        """The two count alike, and the first again with its quiet stretches brought up."""
        first, second = self.describe(signals).var(0, correction=0).add(1e-30).chunk(2)
        weights = torch.cat([1 / first.mean() + 1 / (first + first.mean() / 10), (1 / second.mean()).expand_as(second)])
        return replace(self, weights=weights.sqrt())


@dataclass(frozen=True, kw_only=True)
class Spectrum(SignalFeatures):
    """How strong each band of frequencies is, wherever in the signal it comes."""

    def describe(self, signals: Tensor) -> Tensor:
        return _bands(signals)


@dataclass(frozen=True, kw_only=True)
class Convolutions(SignalFeatures):
    """How much of the time each of many random filters' outputs is above a threshold.

    The idea is that of Dempster et al.'s MiniRocket. They filter the signal and its differences, at dilations from
    1 to an eighth of its length. The spectrum's bands follow.
    """

    filters: Tensor | None = None  # (2, SCALES, KERNELS, channels, TAPS)
    thresholds: Tensor | None = None  # (2, SCALES, KERNELS, THRESHOLDS)

    def _outputs(self, signals: Tensor, filters: Tensor) -> list[Tensor]:
        """(n, KERNELS, places) for each of 2 x SCALES."""
        found = []
        for order, scale in np.ndindex(2, SCALES):
            dilation = int(max(1, (self.length - 1) / (TAPS - 1)) ** (scale / (SCALES - 1)))
            smooth = F.avg_pool1d(signals, 1 + dilation // 3, 1)  # or far-apart taps would see mostly noise
            stride = max(1 + dilation // 4, self.length // POSITIONS)
            padded = F.pad(smooth.diff(n=order, dim=2), (TAPS // 2 * dilation,) * 2)
            found.append(_filtered(padded, filters[order, scale], stride, dilation))
        return found

    def describe(self, signals: Tensor) -> Tensor:
        assert self.filters is not None and self.thresholds is not None
        pairs = zip(self._outputs(signals, self.filters), self.thresholds.flatten(0, 1), strict=True)
        # A steep ramp in place of a step, so that rounding moves nothing.
        shares = [(z[:, :, None] - cuts[..., None]).clamp_(0, 1).mean(3).flatten(1) for z, cuts in pairs]
        return torch.cat([*shares, _bands(signals)], 1)

    def fitted(self, signals: Tensor) -> SignalFeatures:
        rng, shape = Random(0, "convolutions", signals.device), (2, SCALES, KERNELS, self.channels)
        filters, heard = rng.normal(*shape, TAPS), rng.uniform(*shape)
        filters = (filters - filters.mean(4, keepdim=True)) * ((heard < 0.6) | (heard == heard.amin(3, True)))[
            ..., None
        ]
        ranked = [z.transpose(0, 1).flatten(1).sort(1).values for z in self._outputs(sampled(signals, 16, 0), filters)]
        steepness = 20 / torch.stack([z.std(1) for z in ranked]).clamp(min=1e-12)[..., None]
        shares = (on(np.arange(THRESHOLDS), signals) + rng.uniform(len(ranked), KERNELS, THRESHOLDS)) / THRESHOLDS
        cuts = torch.stack([z.gather(1, (s * (z.shape[1] - 1)).long()) for z, s in zip(ranked, shares, strict=True)])
        found = replace(
            self,
            filters=filters * steepness.view(2, SCALES, KERNELS, 1, 1),
            thresholds=(cuts * steepness - 0.5).view(2, SCALES, KERNELS, THRESHOLDS),
        )
        variance = by_batch(found.describe, sampled(signals, 100, 0), 32).var(0, correction=0)
        counted, bands = variance.tensor_split([cuts.numel()])
        for_bands = (SPECTRUM_SHARE * len(counted) / (bands.sum() + 1e-30)).expand_as(bands)
        return replace(found, weights=torch.cat([1 / (counted + counted.mean() / 10 + 1e-12), for_bands]).sqrt())


@dataclass(frozen=True)
class Signal:
    name: str
    kind: type[SignalFeatures]
    for_spectra: float
    for_series: float
    """Its handicap where the rows are all much alike, and where they are not."""
    shape: tuple[int, int] | None = None
    """Length and channels. None: one channel, if the columns turn out to be smooth."""
    steepness: float = 0

    def handicap(self, stats: ColumnStats, rows: Tensor) -> float:
        """A few dozen rows cannot choose features reliably, so there what suits such signals is favoured."""
        start, length, roughness = smooth_stretch(stats, rows) if self.shape is None else (0, rows.shape[1], 0)
        if roughness > ROUGH:
            return math.inf
        cells = rows.where(~rows.isnan(), stats.mean.to(rows.dtype))[:, None, start : start + length]
        alike = float(_standard(cells).var(0, correction=0).mean()) < ALIKE
        # Rougher columns may be a table of related measures, whose places matter. There validation alone decides.
        sureness = float(np.clip((SMOOTH - roughness) / 0.05, 0, 1))
        prior = (self.for_spectra if alike else self.for_series) ** sureness * DOUBT ** (1 - sureness)
        return prior ** min(1, 50 / len(rows))

    def fit(self, stats: ColumnStats, rows: Tensor) -> Features:
        start, length, channels = (*smooth_stretch(stats, rows)[:2], 1) if self.shape is None else (0, *self.shape)
        # Each channel gets one origin and one scale, so that its shape is kept.
        means, stds = (s[start : start + length * channels].view(length, channels) for s in (stats.mean, stats.std))
        origin, spread = stats.mean.clone(), torch.where(stats.std > 0, stats.std, 1)
        scale = (stds.square().mean(0) + means.var(0, correction=0)).sqrt()
        origin[start : start + means.numel()] = means.mean(0).repeat(length)
        spread[start : start + means.numel()] = scale.where(scale > 0, 1).repeat(length)
        one = stats.mean.new_ones((), dtype=torch.float32)
        geometry: dict[str, Any] = {"start": start, "length": length, "channels": channels}
        raw = self.kind(
            mean=stats.mean, origin=origin, spread=spread, centre=0 * one, gain=one, weights=one, **geometry
        )
        return raw.fitted(raw.signals(raw.units(rows))).normalised(sampled(rows, 128, 0))


def _filtered(signals: Tensor, filters: Tensor, stride: int, dilation: int = 1) -> Tensor:
    """`F.conv1d` as a product, since a GPU's convolutions round to ten bits and plan each new shape afresh."""
    windows = signals.unfold(2, (filters.shape[2] - 1) * dilation + 1, stride)[..., ::dilation]
    return filters.flatten(1)[None] @ windows.transpose(2, 3).flatten(1, 2)


def _bands(signals: Tensor) -> Tensor:
    """Pooled as `F.adaptive_avg_pool1d` would, which is a suspect in a CUDA memory error on long spectra."""
    power = torch.fft.rfft(signals.flatten(0, 1).contiguous()).abs()[:, 1:].square()
    count, bands = power.shape[1], min(POSITIONS, power.shape[1])
    starts, stops = np.arange(bands) * count // bands, -(np.arange(1, bands + 1) * -count // bands)
    places = starts[:, None] + np.arange((stops - starts).max())
    shares = (places < stops[:, None]) / (stops - starts)[:, None]
    means = (power[:, on(places.clip(max=count - 1), power)] * on(shares, power).to(power.dtype)).sum(2)
    return means.view(len(signals), -1) ** 0.25


def _standard(signals: Tensor) -> Tensor:
    """The standard normal variate: each signal less its mean, over its deviation."""
    std, mean = torch.std_mean(signals, 2, correction=0, keepdim=True)
    return (signals - mean) / (std + 1e-6 * mean.abs() + 1e-12)


def smooth_stretch(stats: ColumnStats, rows: Tensor) -> tuple[int, int, float]:
    """The signal's first column, length and roughness. Columns at either end that do not go with it are left out."""
    if rows.shape[1] < SHORTEST:
        return 0, rows.shape[1], math.inf
    scaled = ((sampled(rows, 100, 0) - stats.mean) / stats.std).nan_to_num_(0, 0, 0).float()
    if _is_picture(scaled):
        return 0, rows.shape[1], math.inf
    steps = scaled.diff(dim=1).square().mean(0)
    smooth = (F.max_pool1d(steps[None], 3, 1)[0] < 1).nonzero()[:, 0].tolist()
    if not smooth or (length := smooth[-1] + 4 - smooth[0]) < max(SHORTEST, 0.7 * rows.shape[1]):
        return 0, rows.shape[1], math.inf
    signal = scaled[:, smooth[0] : smooth[0] + length]
    unrelated = 2 * signal.var(1, correction=0).mean() + 1e-12
    return smooth[0], length, float(signal.diff(dim=1).square().mean() / unrelated)


def _is_picture(scaled: Tensor) -> bool:
    """Whether the columns make a square, in which a cell is far more like the one below it than one half way there."""
    side = math.isqrt(scaled.shape[1])
    below, between = ((scaled[:, lag:] - scaled[:, :-lag]).square().mean() for lag in (side, side // 2))
    return side >= 8 and side**2 == scaled.shape[1] and bool(below < between / 2)
