"""The autoencoder's layers."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import torch
from torch import Tensor
from torch.nn import functional as F

from classpull.numerics.algebra import identity, linear
from classpull.numerics.parts import Part
from classpull.numerics.sampling import Random

COMMITMENT = 3.0
"""A guessed centre leans this much harder than the probabilities toward the likeliest class."""


@dataclass(frozen=True)
class Dense(Part):
    weight: Tensor  # (outputs, inputs)
    bias: Tensor  # (outputs,)

    def __call__(self, rows: Tensor) -> Tensor:
        return linear(rows, self.weight, self.bias)

    def before(self, mean: Tensor, std: Tensor) -> Dense:
        """The layer whose outputs are standardised by `mean` and `std`."""
        return Dense(self.weight / std[:, None], (self.bias - mean) / std)

    def after(self, mean: Tensor, std: Tensor) -> Dense:
        """The layer that gives the same outputs for inputs that have been standardised."""
        return Dense(self.weight * std, self.bias + self.weight @ mean)


@dataclass(frozen=True)
class Convolution(Part):
    """Filters over a square grid of cells. What they find joins the cells. Only format 1 models have them."""

    weight: Tensor  # (filters, channels, 3, 3)
    bias: Tensor

    def __call__(self, features: Tensor) -> Tensor:
        channels = self.weight.shape[1]
        grid = round((features.shape[1] / channels) ** 0.5)
        maps = features.view(len(features), grid, grid, channels).permute(0, 3, 1, 2)
        found = F.conv2d(maps, self.weight, self.bias, stride=2).relu_()
        return torch.cat([features, found.permute(0, 2, 3, 1).flatten(1)], 1)


@dataclass(frozen=True)
class Sizes:
    encoder: tuple[int, ...]
    latent: int
    decoder: tuple[int, ...]

    @classmethod
    def of_depth(cls, depth: int, width: int, latent: int) -> Sizes:
        """`depth` hidden layers in all, the code among them. With an even depth the encoder has one more."""
        return cls((width,) * (depth // 2), latent, (width,) * ((depth - 1) // 2))

    @property
    def layers(self) -> list[int]:
        return [*self.encoder, self.latent, *self.decoder]


@dataclass(frozen=True)
class Autoencoder(Part):
    encoder: tuple[Dense, ...]
    decoder: tuple[Dense, ...]
    head: Dense | None = None  # from latents to the classes' logits
    convolution: Convolution | None = None
    metric: Tensor | None = None  # the second paper's M (features, rank)

    @classmethod
    def initial(cls, sizes: Sizes, width: int, n_classes: int, rng: Random) -> Autoencoder:
        """It has a head unless `n_classes` is 0."""
        encoder = _initial_layers([width, *sizes.encoder, sizes.latent], rng)
        decoder = _initial_layers([sizes.latent, *sizes.decoder, width], rng)
        return cls(encoder, decoder, _initial_layers([sizes.latent, n_classes], rng)[0] if n_classes else None)

    @property
    def latent_size(self) -> int:
        return len(self.encoder[-1].bias)

    def encode(self, features: Tensor) -> Tensor:
        """(n, features) -> (n, latent_size)."""
        return self.encoder[-1](hidden(self.encoder, self.convolution(features) if self.convolution else features))

    def decode(self, latents: Tensor) -> Tensor:
        return self.decoder[-1](hidden(self.decoder, latents))

    def logits(self, latents: Tensor) -> Tensor:
        assert self.head is not None
        return self.head(latents)

    def guessed_centres(self, latents: Tensor, centres: Tensor) -> Tensor:
        """The classes' centres (classes, latent_size), blended for each row by the head's guess at its class."""
        return (self.logits(latents) * COMMITMENT).softmax(1) @ centres

    def standardised(self, mean: Tensor, std: Tensor) -> Autoencoder:
        """The same function, through latents that are standardised by `mean` and `std`."""
        return replace(
            self,
            encoder=(*self.encoder[:-1], self.encoder[-1].before(mean, std)),
            decoder=(self.decoder[0].after(mean, std), *self.decoder[1:]),
            head=self.head and self.head.after(mean, std),
        )


def hidden(layers: Sequence[Dense], rows: Tensor) -> Tensor:
    """What the last layer is given: the rows after each of the others, with its ReLU."""
    for layer in layers[:-1]:
        rows = layer(rows).relu_()
    return rows


def _initial_layers(sizes: list[int], rng: Random) -> tuple[Dense, ...]:
    layers = []
    for i, (fan_in, fan_out) in enumerate(pairwise(sizes)):
        weight = rng.normal(fan_out, fan_in) * (3 * fan_in) ** -0.5
        if 0 < i < len(sizes) - 2 and fan_in == fan_out:
            # Between two ReLUs the identity passes everything on, so depth 20 starts as depth 3 does.
            weight = identity(fan_in, weight) + weight / 10
        layers.append(Dense(weight, weight.new_zeros(fan_out)))
    return tuple(layers)
