"""One small MLP a latent feature. A slice of them trains as one batched network.

They share no weights, and regressor s depends only on the seed, s and the data.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from classpull.networks.descent import Descent, Schedule
from classpull.numerics.algebra import linear
from classpull.numerics.devices import CPU, training_dtype
from classpull.numerics.parts import Part
from classpull.numerics.sampling import Random
from classpull.numerics.threads import threads_for

UNITS = 50


@dataclass(frozen=True)
class Regressors(Part):
    hidden: Tensor  # (s, UNITS, latent_size)
    bias: Tensor  # (s, UNITS)
    output: Tensor  # (s, UNITS)
    offset: Tensor  # (s,)

    @classmethod
    def initial(cls, features: range, latent_size: int, seed: int) -> Regressors:
        draws = torch.stack([Random(seed, "regressor", index=s).normal(UNITS, latent_size + 2) for s in features])
        return cls(
            draws[..., 2:] / latent_size**0.5, draws[..., 0] / 2, draws[..., 1] / UNITS, draws.new_zeros(len(draws))
        )

    def __call__(self, latents: Tensor) -> Tensor:
        """(n, latent_size) -> (n, s), a few regressors at a time so that activations stay in cache."""
        size, columns = max(16, (1 << 20) // (UNITS * len(latents))), []
        for w, b, v in zip(self.hidden.split(size), self.bias.split(size), self.output.split(size), strict=True):
            active = linear(latents, w.flatten(0, 1), b.flatten()).relu_()
            columns.append(active.view(len(latents), -1, UNITS).mul_(v).sum(2))
        return torch.cat(columns, 1) + self.offset


@dataclass(frozen=True)
class Examples(Part):
    """What regressors learn from: labelled rows with folded targets, then any guessed rows."""

    inputs: Tensor  # (n, latent_size)
    targets: Tensor  # (n, s)
    weights: Tensor  # (n,), with mean 1


@dataclass(frozen=True)
class Slice(Part):
    """Some trained regressors."""

    regressors: Regressors
    curve: tuple[float, ...]  # of their summed loss
    device: str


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


def train(examples: Examples, features: range, schedule: Schedule, precision: str, seed: int) -> Slice:
    """Train the regressors of `features`, on the device of the examples, which have only their targets."""
    tables, device = (examples.inputs, examples.targets.contiguous(), examples.weights), examples.inputs.device
    low, regressors = (
        training_dtype(device, precision),
        Regressors.initial(features, tables[0].shape[1], seed).to(device),
    )
    parameters = list(regressors.tensors().values())

    def step(batch: Tensor, _: torch.Generator) -> tuple[Tensor, list[Tensor]]:
        rows, wanted, weight = (table.index_select(0, batch) for table in tables)
        return gradients(parameters, rows.to(low), wanted.T, weight)

    descent = Descent(parameters, schedule)
    with threads_for(schedule.batch_size, parameters, low):
        descent.finish(step, len(examples.inputs), seed)
    return Slice(regressors.to(CPU), tuple(descent.curve()), device.type)


def join(slices: list[Slice]) -> Regressors:
    return Regressors(*map(torch.cat, zip(*(piece.regressors.tensors().values() for piece in slices), strict=True)))
