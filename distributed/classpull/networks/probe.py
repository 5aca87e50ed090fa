"""A linear classifier on latents, in closed form: the m-AE's "accuracy", and a head where none was trained."""

import torch
from torch import Tensor
from torch.nn import functional as F

from classpull.networks.autoencoder import Dense
from classpull.numerics.algebra import with_ones
from classpull.teachers.calibration import best_sharpness


def fit_probe(latents: Tensor, labels: Tensor, logits: bool = True) -> Dense:
    """Ridge regression to the classes. Its scores are scaled to `logits` by leave-one-out predictions."""
    std, mean = torch.std_mean(latents.double(), 0, correction=0)
    std = std.clamp(min=1e-6)
    inputs, targets = with_ones((latents - mean) / std), F.one_hot(labels).double()
    gram = inputs.T @ inputs
    gram.diagonal().add_(1 + len(inputs) / 100)
    influence = torch.linalg.solve(gram, inputs.T)
    solved = influence @ targets
    if logits:
        leverage = (inputs * influence.T).sum(1, keepdim=True)
        solved = solved * best_sharpness(targets - (targets - inputs @ solved) / (1 - leverage), labels)
    weight = solved[:-1].T / std
    return Dense(weight.float().contiguous(), (solved[-1] - weight @ mean).float())
