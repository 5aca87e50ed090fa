"""The autoencoder's loss. Averaged over workers, its gradient is that of one worker with all their rows."""

from dataclasses import dataclass

import torch
from torch import Tensor, distributed
from torch.nn import functional as F

from classpull.networks.autoencoder import Autoencoder
from classpull.networks.metric import metric_loss, unit_volume

LABEL_SCALE = 10
"""What a label weight of 1 stands for, against the mean squared error of the reconstruction."""
SURE = 0.95
"""A row with neither a label nor a teacher's guess takes the class that the network gives this probability."""


@dataclass(frozen=True)
class Batch:
    rows: Tensor  # (n + m, width)
    inputs: Tensor  # the same, with any noise
    rebuilt: slice  # the rows that are decoded
    labels: Tensor  # (n,): of the first rows, with -1 for none
    weights: Tensor  # (n,)
    guesses: Tensor | None  # (m, classes): of the others
    row_weights: Tensor | None = None  # (n + m,): the user's


@dataclass(frozen=True, kw_only=True)
class Terms:
    label_weight: float = 0
    metric_weight: float = 0
    self_trust: float = 0
    """The power on the network's own opinion of an extra row, which multiplies the teachers'."""


class Loss(torch.nn.Module):
    """A module only so that DistributedDataParallel can wrap it. `network` holds the same parameters."""

    def __init__(self, network: Autoencoder, terms: Terms, streamed: bool = False, world: int = 1) -> None:
        super().__init__()
        self.network, self.terms = network.mapped(torch.nn.Parameter), terms
        self.streamed, self.world = streamed, world
        self.weights = torch.nn.ParameterList(self.network.tensors().values())

    def forward(self, batch: Batch) -> Tensor:
        low = batch.inputs.dtype
        network = self.network if low == torch.float32 else self.network.mapped(lambda t: t.to(low))
        code = network.encode(batch.inputs)
        wanted, rebuilt = batch.rows[batch.rebuilt].float(), network.decode(code[batch.rebuilt]).float()
        if batch.row_weights is None:
            loss = F.mse_loss(rebuilt, wanted)
        else:
            loss = ((rebuilt - wanted).square().mean(1) * batch.row_weights[batch.rebuilt]).mean()
        if self.network.metric is not None:
            factor = unit_volume(self.network.metric)
            before, after = (self._of_all_workers(rows @ factor) for rows in (wanted, rebuilt))
            loss = loss + self.terms.metric_weight * metric_loss(before, after)
        if self.terms.label_weight:
            logs = network.logits(code).float().log_softmax(1)
            aims = self._aims(logs.detach(), batch).mul_(LABEL_SCALE * self.terms.label_weight / len(code))
            loss = loss - (logs * aims).sum()
        return loss

    def _aims(self, logs: Tensor, batch: Batch) -> Tensor:
        """Each row's wanted probabilities, times its weight."""
        labels, weights, guesses, n = batch.labels, batch.weights, batch.guesses, len(batch.labels)
        if self.streamed:
            sureness, likeliest = logs[:n].exp().max(1)
            labels, weights = labels.where(labels >= 0, likeliest), weights * ((labels >= 0) | (sureness > SURE))
        aims = torch.zeros_like(logs).scatter_(1, labels[:, None], weights[:, None])
        if guesses is not None:
            trust = self.terms.self_trust
            aims[n:] = ((guesses + 1e-6).log() + trust * logs[n:]).softmax(1) if trust else guesses
        return aims

    def _of_all_workers(self, own: Tensor) -> Tensor:
        """Each worker's slope passes through its own rows alone, so it is scaled up for the average to be the sum."""
        if self.world == 1:
            return own
        parts = [torch.empty_like(own) for _ in range(self.world)]
        distributed.all_gather(parts, own.detach())
        parts[distributed.get_rank()] = own.detach() + (own - own.detach()) * self.world
        return torch.cat(parts)
