"""The autoencoder as named tensors: `encoder.0.weight` and so on. The names present are the architecture."""

from itertools import pairwise

import torch
from torch import Tensor
from torch.nn import functional as F

from classpull.core.numerics import Weights, generator, linear
from classpull.core.plan import Plan

FILTERS = 16
COMMITMENT = 3.0
"""A guessed centre leans this much harder than the probabilities toward the likeliest class."""


def initial(plan: Plan, n_features: int, n_classes: int, maps: tuple[int, int] | None) -> Weights:
    rng = generator(plan.seed, "autoencoder")
    weights: Weights = {}
    n_inputs = n_features
    if maps:
        grid, channels = maps
        weights["convolution.weight"] = torch.randn(FILTERS, channels, 3, 3, generator=rng) / (9 * channels) ** 0.5
        weights["convolution.bias"] = torch.zeros(FILTERS)
        n_inputs += FILTERS * ((grid - 1) // 2) ** 2
    stacks = {
        "encoder": [n_inputs, *plan.encoder_sizes, plan.latent_size],
        "decoder": [plan.latent_size, *plan.decoder_sizes, n_features],
        "head": [plan.latent_size, n_classes] if plan.label_weight else [],
    }
    for name, sizes in stacks.items():
        weights |= dense_stack(name, sizes, rng)
    return weights


def dense_stack(name: str, sizes: list[int], rng: torch.Generator) -> Weights:
    weights = {}
    for i, (fan_in, fan_out) in enumerate(pairwise(sizes)):
        weight = torch.randn(fan_out, fan_in, generator=rng) * (3 * fan_in) ** -0.5
        if 0 < i < len(sizes) - 2 and fan_in == fan_out:
            # Between two ReLUs the identity passes everything on, so depth 20 starts as depth 3 does.
            weight = torch.eye(fan_in) + weight / 10
        weights[f"{name}.{i}.weight"], weights[f"{name}.{i}.bias"] = weight, torch.zeros(fan_out)
    return weights


def depth(weights: Weights, name: str) -> int:
    count = 0
    while f"{name}.{count}.weight" in weights:
        count += 1
    return count


def run(weights: Weights, name: str, rows: Tensor, skip_last: bool = False) -> Tensor:
    """Pass rows through a stack of dense layers, with a ReLU after all but the last."""
    last = depth(weights, name) - 1
    for i in range(last + (not skip_last)):
        rows = linear(rows, weights[f"{name}.{i}.weight"], weights[f"{name}.{i}.bias"])
        if i < last:
            rows = rows.relu_()
    return rows


def guessed_centres(weights: Weights, latents: Tensor, centres: Tensor) -> Tensor:
    """The classes' centres (classes, latent_size), blended for each row by the head's guess at its class."""
    return (run(weights, "head", latents) * COMMITMENT).softmax(1) @ centres


def regressor_inputs(weights: Weights, latents: Tensor) -> Tensor:
    """Fifty units cannot tell dozens of classes apart, so with that many a last layer starts the pull."""
    centres = weights.get("encoder.centres")
    return latents if centres is None else latents.lerp(guessed_centres(weights, latents, centres), 0.9)


def encode(weights: Weights, features: Tensor) -> Tensor:
    """(n, features) -> (n, latent_size). Edge maps also pass through learned filters."""
    if (filters := weights.get("convolution.weight")) is not None:
        grid = round((features.shape[1] / filters.shape[1]) ** 0.5)
        maps = features.view(len(features), grid, grid, -1).permute(0, 3, 1, 2)
        found = F.conv2d(maps, filters, weights["convolution.bias"], stride=2).relu_()
        features = torch.cat([features, found.permute(0, 2, 3, 1).flatten(1)], 1)
    return run(weights, "encoder", features)
