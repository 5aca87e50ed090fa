"""The map from latents to their classes' centres, and what its regressors learn from."""

from dataclasses import dataclass

import torch
from torch import Tensor

from classpull.networks.autoencoder import Autoencoder
from classpull.networks.descent import Schedule
from classpull.networks.latents import EXTRA_ROWS, Encoded
from classpull.networks.regressors import Examples, Regressors
from classpull.numerics.algebra import by_batch
from classpull.numerics.devices import on
from classpull.numerics.parts import Part
from classpull.numerics.sampling import Random, rare_class_lift, sampled
from classpull.pairs import Fold


@dataclass(frozen=True, kw_only=True)
class Mapping:
    """How the regressors are trained."""

    schedule: Schedule
    weigh_by_pairs: bool = False
    """The paper's weights, which count a class by its size squared. Otherwise rare classes are lifted."""
    guessed_rows: bool = False
    """Whether extra rows aim at the centres of the classes that the head guesses."""
    pull_from_classes: int | None = None
    """Fifty units cannot tell dozens of classes apart, so with this many the head's guess starts the pull."""
    bounded: bool = False
    """Whether outputs are clipped, so that a row far from all training rows still lands among the centres."""
    per_task: int | None = None
    """None: as many regressors as suit the engine."""
    partners: int | None = None
    pairing: str = "auto"


@dataclass(frozen=True)
class Mapper(Part):
    regressors: Regressors
    centres: Tensor | None = None  # (classes, latent_size), if the head's guess starts the pull
    bounds: Tensor | None = None  # (2, latent_size)

    @classmethod
    def of(cls, regressors: Regressors, encoded: Encoded, mapping: Mapping) -> Mapper:
        bounds = torch.stack(encoded.centres.aminmax(dim=0)) if mapping.bounded else None
        return cls(regressors, _pulling_centres(encoded, mapping), bounds)

    def __call__(self, latents: Tensor, network: Autoencoder) -> Tensor:
        mapped = self.regressors(_pulled(latents, network, self.centres))
        return mapped if self.bounds is None else mapped.clamp_(self.bounds[0], self.bounds[1])


def _pulling_centres(encoded: Encoded, mapping: Mapping) -> Tensor | None:
    centres = encoded.centres
    return centres if mapping.pull_from_classes and len(centres) >= mapping.pull_from_classes else None


def _pulled(latents: Tensor, network: Autoencoder, centres: Tensor | None) -> Tensor:
    return latents if centres is None else latents.lerp(network.guessed_centres(latents, centres), 0.9)


def make_examples(encoded: Encoded, fold: Fold, mapping: Mapping, seed: int) -> Examples:
    """Labelled rows aim at their folded partners, and extra rows at the centres of their guessed classes."""
    network, inputs, targets = encoded.network, encoded.latents, encoded.targets(on(fold.targets, encoded.latents))
    counted = fold.counts.clip(min=1) if mapping.weigh_by_pairs else rare_class_lift(encoded.labels.cpu().numpy())
    weights = on(counted, inputs).float() * (1 if encoded.weights is None else encoded.weights)
    if mapping.guessed_rows:
        rng, centres = Random(seed, "borders", inputs.device), encoded.centres
        pool = torch.cat([sampled(inputs, EXTRA_ROWS, seed), encoded.extras])
        # Few real rows lie on a border between classes, which is where the map is hardest to learn.
        ends = pool[rng.below(len(pool), 2, len(pool) // 2)]
        extras = torch.cat([encoded.extras, ends[0].lerp(ends[1], rng.uniform(ends.shape[1], 1))])
        guessed = by_batch(lambda part: network.guessed_centres(part, centres), extras)
        weights = torch.cat([weights, weights.new_full((len(extras),), max(1, 3 * len(inputs) / len(extras)))])
        inputs, targets = torch.cat([inputs, extras]), torch.cat([targets, guessed])
    if (pulling := _pulling_centres(encoded, mapping)) is not None:
        inputs = by_batch(lambda part: _pulled(part, network, pulling), inputs)
    return Examples(inputs, targets, weights / weights.mean())
