"""Refitting the decoder's last layer, so that it returns the user's columns whatever the lens was."""

import torch
from torch import Tensor

from classpull.core import network
from classpull.core.latents import Encoded
from classpull.core.numerics import Weights, chunks, even_sample, generator, uniform, view
from classpull.core.plan import Plan
from classpull.core.preparation import Rows
from classpull.core.scaling import Scaler

REFIT_ROWS = 4000


def output_layer(encoded: Encoded, rows: Rows, scaler: Scaler, plan: Plan) -> Weights:
    """Ridge regression from the decoder's hidden units to the rows.

    For the centroid transform, blends of class centres must also decode to the same blends of the
    classes' mean rows, since those are the latents that the regressors produce.
    """

    def hidden(latents: Tensor) -> Tensor:
        units = network.run(encoded.weights, "decoder", latents, skip_last=True)
        return torch.cat([units, torch.ones(len(units), 1)], 1)

    chosen = even_sample(rows.labels, REFIT_ROWS, plan.seed)
    latents = view(encoded.latents[chosen])
    units = hidden(latents)
    gram = units.T.double() @ units.double()
    parts = zip(chunks(rows.labelled[chosen]), _matching(units, rows), strict=True)
    moments = torch.zeros(units.shape[1], rows.labelled.shape[1])
    for part, part_units in parts:
        moments.addmm_(part_units.T, scaler.outputs(part))

    if plan.regressor_schedule:
        rng, k = generator(plan.seed, "blends"), rows.n_classes
        count = max(2000, 8 * k)
        ends = torch.eye(k)[torch.arange(count) % k], torch.eye(k)[torch.randint(k, (count,), generator=rng)]
        shares = torch.lerp(*ends, uniform(rng, count, 1) ** 3 * 0.6)
        jitter = torch.randn(count, latents.shape[1], generator=rng) * 0.03
        units = hidden(shares @ encoded.centres + jitter)
        weight = 10 * len(chosen) / count
        gram += weight * units.T.double() @ units.double()
        moments = moments + weight * (units.T @ shares) @ _mean_rows(rows, scaler)

    gram.diagonal()[:-1] += 1e-3 * gram.diagonal().mean()
    solved = torch.linalg.solve(gram, moments.double()).float()
    last = f"decoder.{network.depth(encoded.weights, 'decoder') - 1}"
    return {f"{last}.weight": solved[:-1].T.contiguous(), f"{last}.bias": solved[-1].clone()}


def _matching(table: Tensor, rows: Rows) -> tuple[Tensor, ...]:
    return table.split(len(next(chunks(rows.labelled))))


def _mean_rows(rows: Rows, scaler: Scaler) -> Tensor:
    sums, labels = torch.zeros(rows.n_classes, rows.labelled.shape[1]), view(rows.labels)
    for part, part_labels in zip(chunks(rows.labelled), _matching(labels, rows), strict=True):
        sums.index_add_(0, part_labels, scaler.outputs(part))
    return sums / labels.bincount()[:, None]
