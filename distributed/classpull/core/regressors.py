"""One small MLP a latent feature. A slice of them trains as one batched network.

They share no weights, and regressor s depends only on the seed, s and the data.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from classpull.core.descent import Descent
from classpull.core.numerics import Weights, generator, linear, moved, pick_device, training_dtype, view
from classpull.core.plan import Plan

UNITS = 50
PARTS = ("hidden.weight", "hidden.bias", "output.weight", "output.bias")


@dataclass(frozen=True)
class Examples:
    """What every regressor learns from: labelled rows with folded targets, then any guessed rows."""

    inputs: np.ndarray  # (n, latent_size)
    targets: np.ndarray  # (n, latent_size)
    weights: np.ndarray  # (n,), with mean 1


def initial(features: range, latent_size: int, seed: int) -> list[Tensor]:
    """Tensors in the order of PARTS, shaped (s, UNITS, latent_size), (s, UNITS), (s, UNITS) and (s,)."""
    shape = (UNITS, latent_size + 2)
    draws = torch.stack([torch.randn(shape, generator=generator(seed, "regressor", s)) for s in features])
    hidden, bias, output = draws[..., 2:] / latent_size**0.5, draws[..., 0] / 2, draws[..., 1] / UNITS
    return [hidden, bias, output, torch.zeros(len(features))]


def gradients(
    parameters: list[Tensor], inputs: Tensor, targets: Tensor, weights: Tensor
) -> tuple[Tensor, list[Tensor]]:
    """The weighted squared error, summed over regressors and averaged over rows, and its gradients.

    inputs (b, latent_size), whose type the large products use; targets (s, b); weights (b,).
    By hand, because autograd makes several more passes over the (s, UNITS, b) activations.
    """
    hidden, bias, output, offset = parameters
    low = inputs.dtype
    active = torch.addmm(bias.to(low).view(-1, 1), hidden.to(low).flatten(0, 1), inputs.T).relu_()
    active = active.view(len(offset), UNITS, -1)
    errors = (output.to(low)[:, None] @ active)[:, 0] + (offset[:, None] - targets)
    pulls = errors * (weights * (2 / len(weights)))
    # Each unit's output weight is a factor of its whole slope, so it waits until the rows are summed.
    gated = torch.ops.aten.threshold_backward(pulls.to(low)[:, None].expand_as(active), active, 0)
    by_input, by_unit = (gated.flatten(0, 1) @ inputs).view_as(hidden).to(hidden.dtype), gated.sum(2).to(bias.dtype)
    output_slope = torch.linalg.vecdot(by_input, hidden).addcmul_(by_unit, bias)
    slopes = [by_input.mul_(output[..., None]), by_unit.mul_(output), output_slope, pulls.sum(1)]
    return (errors * pulls).sum() / 2, slopes


def train_slice(examples: Examples, features: range, plan: Plan) -> Weights:
    """Train the regressors of `features`. Returns their PARTS, the slice's loss `curve`, and `on_cuda`."""
    assert plan.regressor_schedule is not None
    where, seed = pick_device(plan.device), plan.seed
    low = training_dtype(where, plan.precision)
    inputs, weights = view(examples.inputs).to(where), view(examples.weights).to(where)
    targets = view(examples.targets[:, features.start : features.stop]).to(where)
    parameters = [part.to(where) for part in initial(features, inputs.shape[1], seed)]

    def step(batch: Tensor, _: torch.Generator) -> tuple[Tensor, list[Tensor]]:
        rows, wanted, weight = (table.index_select(0, batch) for table in (inputs, targets, weights))
        return gradients(parameters, rows.to(low), wanted.T, weight)

    descent = Descent(parameters, plan.regressor_schedule)
    descent.finish(step, len(inputs), seed)
    trained = moved(dict(zip(PARTS, parameters, strict=True)), "cpu")
    return trained | {"curve": torch.tensor(descent.curve()), "on_cuda": torch.tensor(where.type == "cuda")}


def join(slices: list[Weights]) -> Weights:
    return {f"regressors.{part}": torch.cat([piece[part] for piece in slices]) for part in PARTS}


def predict(weights: Weights, latents: Tensor) -> Tensor:
    """(n, latent_size) -> (n, latent_size), a few regressors at a time so that activations stay in cache."""
    hidden, bias, output, offset = (weights[f"regressors.{part}"] for part in PARTS)
    size = max(16, (1 << 20) // (UNITS * len(latents)))
    columns = []
    for w, b, v in zip(hidden.split(size), bias.split(size), output.split(size), strict=True):
        active = linear(latents, w.flatten(0, 1), b.flatten()).relu_()
        columns.append(active.view(len(latents), -1, UNITS).mul_(v).sum(2))
    return torch.cat(columns, 1) + offset
