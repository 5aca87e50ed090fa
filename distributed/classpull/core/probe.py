"""A linear classifier on latents, in closed form: the m-AE's "accuracy", and a head where none was trained."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from classpull.core.kernels import best_sharpness


class Probe(NamedTuple):
    weight: Tensor  # (classes, latent_size)
    bias: Tensor  # (classes,)

    def accuracy(self, latents: Tensor, labels: Tensor) -> float:
        return float((F.linear(latents, *self).argmax(1) == labels).float().mean())


def fit_probe(latents: Tensor, labels: Tensor) -> Probe:
    """Ridge regression to the classes, with its scores scaled to logits by leave-one-out predictions."""
    std, mean = torch.std_mean(latents.double(), 0, correction=0)
    std = std.clamp(min=1e-6)
    inputs = torch.cat([(latents - mean) / std, torch.ones(len(latents), 1)], 1)
    targets = F.one_hot(labels).double()
    gram = inputs.T @ inputs
    gram.diagonal().add_(1 + len(inputs) / 100)
    influence = torch.linalg.solve(gram, inputs.T)
    solved = influence @ targets
    leverage = (inputs * influence.T).sum(1, keepdim=True)
    sharpness = best_sharpness(targets - (targets - inputs @ solved) / (1 - leverage), labels)
    weight = solved[:-1].T / std * sharpness
    return Probe(weight.float().contiguous(), (solved[-1] * sharpness - weight @ mean).float())
