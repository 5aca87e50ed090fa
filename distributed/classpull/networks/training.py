"""Training the autoencoder, plain or with the metric, on one worker or several."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import cast

import torch
from torch import Tensor
from torch.nn import functional as F

from classpull.networks.autoencoder import Autoencoder, Sizes
from classpull.networks.descent import Descent, Schedule, step_generator
from classpull.networks.feed import Feed
from classpull.networks.loss import Batch, Loss, Terms
from classpull.networks.metric import initial_factor
from classpull.networks.probe import fit_probe
from classpull.numerics.devices import CPU, training_dtype
from classpull.numerics.parts import Part, Tensors
from classpull.numerics.sampling import Random, sampled, stream_seed
from classpull.numerics.threads import threads_for
from classpull.teachers.calibration import FOR_LOGITS, best_sharpness, brier
from classpull.teachers.training_set import TrainingSet

SMALL_STEP = 10_000_000
"""Rows times weights. On a CPU, a smaller step would lose more by casting to bfloat16 than it gains."""

Criterion = Callable[[Autoencoder, TrainingSet], float]
"""A loss by which to pick the state of the training to keep."""


def validation_loss(network: Autoencoder, data: TrainingSet) -> float:
    held = data.label_weights == 0
    logits, labels = network.logits(network.encode(data.labelled[held])), data.labels[held]
    return brier((logits * best_sharpness(logits, labels, FOR_LOGITS)).softmax(1), labels)


def training_error(network: Autoencoder, data: TrainingSet) -> float:
    """That of a linear classifier on the code, as in the second paper's Algorithm 1."""
    codes, labels = network.encode(sampled(data.labelled, 5000, 0)), sampled(data.labels, 5000, 0)
    return float((fit_probe(codes, labels)(codes).argmax(1) != labels).float().mean())


@dataclass(frozen=True, kw_only=True)
class Learning:
    """The autoencoder's shape, loss and training."""

    sizes: Sizes
    schedule: Schedule
    noise: float | None = None
    """Its deviation, on the encoder's input. None: `gap_share` of the usual gap between neighbours."""
    gap_share: float = 0.4
    noisy_features: int = 300
    """With fewer features noise would only blur, so the share falls in proportion."""
    terms: Terms = field(default_factory=Terms)
    metric_rank: int = 16
    labelled_share: float | None = None
    """Of each batch. None: as in the data."""
    rebuilt_rows: int | None = None
    """Of each batch. Where labels lead the training, decoding a few rows is enough. None: all."""
    streamed_share: float = 0
    """Of each batch, for the rows that the training set leaves over. `labelled_share` is of the remainder."""
    criterion: Criterion | None = None
    """None: the last state is kept."""
    precision: str = "auto"


@dataclass(frozen=True)
class Trained(Part):
    network: Autoencoder
    curve: list[float]
    device: str


@dataclass(frozen=True)
class Team:
    """A worker's place among those that train together. `wrap` makes its loss average their gradients."""

    rank: int = 0
    world: int = 1
    wrap: Callable[[Loss], Callable[[Batch], Tensor]] = lambda loss: loss


ALONE = Team()


class Training:
    """One worker's part, on its own shard of the training set and of any streamed rows."""

    def __init__(
        self,
        data: TrainingSet,
        learning: Learning,
        device: torch.device,
        seed: int,
        feed: Feed | None = None,
        team: Team = ALONE,
    ) -> None:
        self.learning, self.device, self.feed, self.team = learning, device, feed, team
        self.data = data = data.to(device)
        widths = [data.labelled.shape[1], *learning.sizes.layers]
        small = learning.schedule.batch_size * sum(a * b for a, b in pairwise(widths)) < SMALL_STEP
        self.low = training_dtype(device, "float32" if small and device == CPU else learning.precision)
        self.seed = stream_seed(seed, "worker", team.rank)
        self.rows, self.extras = data.labelled.to(self.low), data.extras.to(self.low)
        width, self.noise = data.labelled.shape[1], None
        automatic = learning.gap_share * min(1, data.n_features / learning.noisy_features) * data.gap
        if noise := automatic if learning.noise is None else learning.noise:
            # It is drawn once, because fresh normal numbers would cost more than a step's products.
            rng, count = Random(seed, "noise", device), max(64, min(4096, (1 << 22) // width))
            strengths = 2 * noise * rng.uniform(count, 1)
            self.noise = (rng.normal(count, width) * strengths).to(self.low)

        n_classes = data.n_classes if learning.terms.label_weight else 0
        network = Autoencoder.initial(learning.sizes, width, n_classes, Random(seed, "autoencoder", device))
        if learning.terms.metric_weight:  # the first worker's is the one that counts
            some, rank = sampled(data.labelled, 2000, seed), min(learning.metric_rank, width)
            network = replace(
                network, metric=initial_factor(some, rank) if not team.rank else some.new_zeros(width, rank)
            )
        loss = Loss(network, learning.terms, feed is not None, team.world)
        self.network, self.loss = loss.network, team.wrap(loss)
        self.best, self.least = self.network.mapped(lambda t: t.detach().clone()), data.labelled.new_full((), torch.inf)

        size = -(-learning.schedule.batch_size // team.world)
        self.n_streamed = max(1, min(size - 1, round(size * learning.streamed_share))) if feed else 0
        size, share = max(1, size - self.n_streamed), learning.labelled_share or data.labelled_share
        labelled = max(1, round(size * share)) if len(self.extras) else size
        self.n_extras = size - labelled
        self.descent = Descent(list(self.network.tensors().values()), replace(learning.schedule, batch_size=labelled))

    def steps(self) -> Iterator[int]:
        """Train, yielding the number of steps done after each."""
        schedule, criterion = self.learning.schedule, None if self.team.rank else self.learning.criterion
        alone = self.team.world == 1 and not self.feed
        streamed = self.feed and self.feed.batches(self.n_streamed, self.descent.done, self.seed, self.device)
        if self.team.world > 1:
            # After its first pass DDP sums in another order, so a resumed run has to be past that too.
            first = self.data.labels.new_zeros(self.descent.schedule.batch_size)
            self._gradients(self._batch(first, step_generator(self.device), None))

        def gradients(places: Tensor, rng: torch.Generator) -> tuple[Tensor, list[Tensor]]:
            return self._gradients(self._batch(places, rng, next(streamed) if streamed else None))

        with threads_for(schedule.batch_size // self.team.world, self.descent.parameters, self.low):
            for done in self.descent.run(gradients, len(self.rows), self.seed, capture=alone):
                if criterion and (schedule.steps - done) % max(1, schedule.steps // 20) == 0:
                    self._keep_if_best(criterion)
                yield done

    @torch.no_grad()
    def _keep_if_best(self, criterion: Criterion) -> None:
        """A later state wins a near tie, since the rest of the network has had longer to settle."""
        if not (loss := criterion(self.network.to(self.device), self.data)) > float(self.least) * 1.02:
            self.best = self.network.mapped(torch.clone)
            self.least.clamp_(max=loss)

    def _batch(self, places: Tensor, rng: torch.Generator, streamed: tuple[Tensor, ...] | None) -> Batch:
        def draw(table: Tensor, count: int) -> Tensor:
            return torch.randint(len(table), (count,), generator=rng, device=self.device)

        data, guesses = self.data, None
        parts, labels, weights = [self.rows.index_select(0, places)], data.labels[places], data.label_weights[places]
        if streamed:
            parts.append(streamed[0].to(self.low))
            labels, weights = torch.cat([labels, streamed[1]]), torch.cat([weights, streamed[2]])
        if self.n_extras:
            parts.append(self.extras.index_select(0, extras := draw(self.extras, self.n_extras)))
            guesses = None if data.guesses is None else data.guesses.index_select(0, extras)
        rows = torch.cat(parts) if len(parts) > 1 else parts[0]
        inputs = rows if self.noise is None else self.noise.index_select(0, draw(self.noise, len(rows))).add_(rows)
        # Half of the rebuilt rows are of the first part, if there are that many.
        count = self.learning.rebuilt_rows and -(-self.learning.rebuilt_rows // self.team.world)
        start = max(0, len(places) - count // 2) if count and len(parts) > 1 else 0
        rebuilt = slice(start, count and start + count)
        if data.row_weights is None:
            return Batch(rows, inputs, rebuilt, labels, weights, guesses)
        row_weights = F.pad(data.row_weights[places], (0, len(rows) - len(places)), value=1.0)
        return Batch(rows, inputs, rebuilt, labels, weights, guesses, row_weights)

    def _gradients(self, batch: Batch) -> tuple[Tensor, list[Tensor]]:
        for parameter in self.descent.parameters:
            parameter.grad = None
        with torch.enable_grad():
            (loss := self.loss(batch)).backward()
        return loss.detach(), [cast(Tensor, parameter.grad) for parameter in self.descent.parameters]

    def _live(self) -> Tensors:
        best = {f"best.{name}": tensor for name, tensor in self.best.tensors().items() if self.learning.criterion}
        return self.network.tensors() | best | {"least": self.least} | self.descent.state()

    def state(self) -> Tensors:
        return {name: tensor.detach().to(CPU) for name, tensor in self._live().items()}

    @torch.no_grad()
    def resume(self, saved: Tensors) -> None:
        for name, live in self._live().items():
            live.copy_(saved[name])
        self.descent.done = int(self.descent.clocks[0])

    def result(self) -> Trained:
        network = self.best if self.learning.criterion else self.network
        return Trained(network.to(self.device), self.descent.curve(), self.device.type)
