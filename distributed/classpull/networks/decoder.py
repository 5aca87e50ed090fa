"""Refitting the decoder's last layer, so that it returns the user's columns whatever the features were."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from classpull.data.rows import Rows
from classpull.data.statistics import ColumnStats
from classpull.features.base import Features
from classpull.features.span import shown_axes
from classpull.networks.autoencoder import Dense, hidden
from classpull.networks.latents import Encoded
from classpull.numerics.algebra import linear, principal_axes, with_ones
from classpull.numerics.devices import on
from classpull.numerics.parts import Part
from classpull.numerics.sampling import Random, even_sample


@dataclass(frozen=True)
class Columns(Part):
    """The units of the decoder's outputs. All are (d,) in float64."""

    mean: Tensor
    spread: Tensor  # 0 for a constant column, which comes out as its constant

    def restored(self, outputs: Tensor, dtype: torch.dtype) -> Tensor:
        return torch.addcmul(self.mean.to(dtype), outputs, self.spread.to(dtype))


@dataclass(frozen=True)
class Refit:
    rows: int = 4000
    blend_weight: float = 0
    """How much more it counts that blends of the classes' centres decode to the same blends of their mean rows.

    Those are the latents that regressors produce.
    """


def refit_output(
    encoded: Encoded, rows: Rows, stats: ColumnStats, means: Tensor, features: Features, refit: Refit, seed: int
) -> Dense:
    """Ridge regression from the decoder's hidden units to (row - mean) / std, for the labelled `rows`.

    `means` (classes, d) are the classes' mean rows, in those units.
    """
    device = encoded.latents.device

    def units_of(latents: Tensor) -> Tensor:
        return with_ones(hidden(encoded.network.decoder, latents))

    chosen = even_sample(rows.labels, refit.rows, seed)
    some, units = rows[chosen], units_of(encoded.latents[on(chosen, device)])
    gram, few = units.T.double() @ units.double(), len(some) < min(rows.width, 4 * units.shape[1])
    # Of few rows the layer learns only a summary. Otherwise its weights would span those rows exactly.
    summary = _summary(some.inputs.map(features, device), on(some.labels, device)) if few else units.T
    moments, done = units.new_zeros(len(summary), rows.width), 0
    for batch in some.batches():
        found = stats.standardised(stats.tamed(batch.tensor(device)))
        moments.addmm_(
            summary[:, done : done + len(batch)], found.where(~found.isnan(), means[on(batch.labels, device)])
        )
        done += len(batch)
    moments = (summary @ units).T @ moments if few else moments

    if refit.blend_weight:
        rng, count = Random(seed, "blends", device), max(2000, 8 * len(means))
        first, second = torch.arange(count, device=device) % len(means), rng.below(len(means), count)
        share = rng.uniform(count, 1) ** 3 * 0.6
        blends = encoded.centres[first].lerp(encoded.centres[second], share)
        units = units_of(blends + rng.normal(*blends.shape) * 0.03)
        by_class = units.new_zeros(len(means), units.shape[1]).index_add_(0, first, units * (1 - share))
        weight = refit.blend_weight * len(chosen) / count
        gram += weight * units.T.double() @ units.double()
        moments += weight * by_class.index_add_(0, second, units * share).T @ means

    gram.diagonal()[:-1] += 1e-3 * gram.diagonal().mean()
    solved = torch.linalg.solve(gram, moments.double()).float()
    return Dense(solved[:-1].T.contiguous(), solved[-1].clone())


def _summary(features: Tensor, labels: Tensor) -> Tensor:
    """Orthonormal weightings (rank, n) of the rows: by their classes, and by their leading principal coordinates."""
    coordinates = linear(features, principal_axes(features, shown_axes(len(features))))
    known = F.normalize(torch.cat([coordinates, F.one_hot(labels).float()], 1), dim=0)
    return principal_axes(known.T.contiguous(), known.shape[1])
