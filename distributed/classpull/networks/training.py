"""Training the autoencoder, plain or with the metric, on one worker or several."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import torch
from torch import Tensor, distributed
from torch.nn import functional as F

from classpull.networks.autoencoder import Autoencoder, Sizes
from classpull.networks.descent import Descent, Schedule
from classpull.networks.metric import initial_factor, metric_loss
from classpull.networks.probe import fit_probe
from classpull.numerics.devices import CPU, at_most_threads, training_dtype
from classpull.numerics.parts import Part, Tensors
from classpull.numerics.sampling import Random, sampled, stream_seed
from classpull.teachers.calibration import FOR_LOGITS, best_sharpness, brier
from classpull.teachers.training_set import TrainingSet

LABEL_SCALE = 10
"""What a label weight of 1 stands for, against the mean squared error of the reconstruction."""
NOISE = 0.4
"""The automatic noise, as a share of the usual gap between neighbours."""
WORK_A_THREAD = 80_000_000
"""Rows times bytes of weights in a step. With less, threads mostly wait for each other, and far longer if busy."""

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
    """Its deviation, on the encoder's input. None: by the gaps between rows."""
    label_weight: float = 0
    metric_weight: float = 0
    metric_rank: int = 16
    labelled_share: float | None = None
    """Of each batch. None: as in the data."""
    rebuilt_rows: int | None = None
    """Of each batch. Where labels lead the training, decoding a few rows is enough. None: all."""
    self_trust: float = 0
    """The power on the network's own opinion of an extra row, which multiplies the teachers'."""
    criterion: Criterion | None = None
    """None: the last state is kept."""
    precision: str = "auto"


@dataclass(frozen=True)
class Trained(Part):
    network: Autoencoder
    curve: list[float]
    device: str


class Training:
    """One worker's part. Worker `rank` of `world` holds every world-th row, and gradients are averaged."""

    def __init__(
        self, data: TrainingSet, learning: Learning, device: torch.device, seed: int, rank: int = 0, world: int = 1
    ) -> None:
        self.learning, self.device, self.world = learning, device, world
        self.seed, self.low = stream_seed(seed, "worker", rank), training_dtype(device, learning.precision)

        def shard(table: Tensor) -> Tensor:
            return (table[rank::world] if len(table) >= world else table).to(device)

        self.rows, self.extras = shard(data.labelled).to(self.low), shard(data.extras).to(self.low)
        self.labels, self.label_weights = shard(data.labels), shard(data.label_weights)
        self.guesses = None if data.guesses is None else shard(data.guesses)
        width, self.noise = data.labelled.shape[1], None
        # With few features, noise only blurs.
        if noise := NOISE * min(1, data.n_features / 300) * data.gap if learning.noise is None else learning.noise:
            # It is drawn once, because fresh normal numbers would cost more than a step's products.
            rng, count = Random(seed, "noise", device), max(64, min(4096, (1 << 22) // width))
            strengths = 2 * noise * rng.uniform(count, 1)
            self.noise = (rng.normal(count, width) * strengths).to(self.low)

        n_classes = int(data.labels.max()) + 1 if learning.label_weight else 0
        network = Autoencoder.initial(learning.sizes, width, n_classes, Random(seed, "autoencoder", device))
        if learning.metric_weight:
            some = sampled(data.labelled, 2000, seed).to(device)
            network = replace(network, metric=initial_factor(some, min(learning.metric_rank, width)))
        self.network = network.mapped(Tensor.requires_grad_)
        self.best, self.least = network.mapped(lambda t: t.detach().clone()), self.label_weights.new_full((), torch.inf)
        self.judged = replace(data, extras=data.extras[:0], guesses=None).to(device) if learning.criterion else None

        size = -(-learning.schedule.batch_size // world)
        share = learning.labelled_share or len(self.rows) / (len(self.rows) + len(self.extras))
        labelled = max(1, round(size * share)) if len(self.extras) else size
        self.n_extras = size - labelled
        self.descent = Descent(list(self.network.tensors().values()), replace(learning.schedule, batch_size=labelled))

    def steps(self) -> Iterator[int]:
        """Train, yielding the number of steps done after each."""
        schedule, alone = self.learning.schedule, self.world == 1 and not self.learning.metric_weight
        work = schedule.batch_size * self.low.itemsize * sum(map(torch.numel, self.descent.parameters))
        with at_most_threads(1 + work // WORK_A_THREAD):
            for done in self.descent.run(self._gradients, len(self.rows), self.seed, capture=alone):
                if self.learning.criterion and (schedule.steps - done) % max(1, schedule.steps // 20) == 0:
                    self._keep_if_best(self.learning.criterion)
                yield done

    @torch.no_grad()
    def _keep_if_best(self, criterion: Criterion) -> None:
        """A later state wins a near tie, since the rest of the network has had longer to settle."""
        assert self.judged is not None
        if not (loss := criterion(self.network.to(self.device), self.judged)) > float(self.least) * 1.02:
            self.best = self.network.mapped(torch.clone)
            self.least.clamp_(max=loss)

    def loss(self, batch: Tensor, rng: torch.Generator) -> Tensor:
        def draw(table: Tensor, count: int) -> Tensor:
            return torch.randint(len(table), (count,), generator=rng, device=self.device)

        learning, rows = self.learning, self.rows.index_select(0, batch)
        if self.n_extras:
            extras = draw(self.extras, self.n_extras)
            rows = torch.cat([rows, self.extras.index_select(0, extras)])
        inputs = rows if self.noise is None else rows + self.noise.index_select(0, draw(self.noise, len(rows)))

        network = self.network if self.low == torch.float32 else self.network.mapped(lambda t: t.to(self.low))
        code = network.encode(inputs)
        # Half of the rebuilt rows are labelled, if there are that many.
        start = max(0, len(batch) - learning.rebuilt_rows // 2) if learning.rebuilt_rows and self.n_extras else 0
        some = slice(start, learning.rebuilt_rows and start + learning.rebuilt_rows)
        wanted, rebuilt = rows[some].float(), network.decode(code[some]).float()
        loss = F.mse_loss(rebuilt, wanted)
        if self.network.metric is not None:
            loss = loss + learning.metric_weight * metric_loss(wanted, rebuilt, self.network.metric)
        if learning.label_weight:
            logs = network.logits(code).float().log_softmax(1)
            errors = F.nll_loss(logs[: len(batch)], self.labels[batch], reduction="none") @ self.label_weights[batch]
            if self.n_extras and self.guesses is not None:
                guesses, own = self.guesses.index_select(0, extras), logs[len(batch) :]
                if learning.self_trust:
                    guesses = ((guesses + 1e-6).log() + learning.self_trust * own.detach()).softmax(1)
                errors = errors - (own * guesses).sum()
            loss = loss + LABEL_SCALE * learning.label_weight * errors / len(rows)
        return loss

    def _gradients(self, batch: Tensor, rng: torch.Generator) -> tuple[Tensor, list[Tensor]]:
        with torch.enable_grad():
            loss = self.loss(batch, rng)
        slopes = list(torch.autograd.grad(loss, self.descent.parameters))
        if self.world > 1:
            flat = torch.cat([slope.flatten() for slope in slopes]) / self.world
            distributed.all_reduce(flat)
            parts = flat.split([slope.numel() for slope in slopes])
            slopes = [part.view(slope.shape) for part, slope in zip(parts, slopes, strict=True)]
        return loss.detach(), slopes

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
