"""The third stage: training the autoencoder, plain or with the metric, on one worker or several."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import torch
from torch import Tensor, distributed
from torch.nn import functional as F

from classpull.core import network
from classpull.core.descent import Descent
from classpull.core.kernels import HEAD_SHARPNESS, best_sharpness, brier
from classpull.core.metric import initial_factor, metric_loss
from classpull.core.numerics import (
    Weights,
    at_most_threads,
    generator,
    moved,
    pick_device,
    sample,
    stream_seed,
    training_dtype,
    uniform,
    view,
)
from classpull.core.plan import Plan
from classpull.core.probe import fit_probe
from classpull.core.teaching import Lesson

LABELLED_SHARE = 0.125
"""Of each batch, when a teacher has guessed the extra rows' classes."""
REBUILT_ROWS = 64
"""Where labels lead the training, decoding this many rows of a batch is enough."""
LABEL_SCALE = 10
"""What label_weight=1 stands for, against the mean squared error of the reconstruction."""
WORK_A_THREAD = 80_000_000
"""Rows times bytes of weights in a step. With less, threads mostly wait for each other, and far longer if busy."""


@dataclass(frozen=True)
class Trained:
    weights: Weights
    curve: list[float]
    device: str


Judge = Callable[[Weights], float]


def _judge(lesson: Lesson, plan: Plan) -> Judge | None:
    """The loss by which to pick the state to keep, if that is not simply the last."""
    kept_back = lesson.label_weights == 0
    by_training_accuracy = plan.paper and not plan.regressor_schedule  # the second paper's Algorithm 1
    if not (by_training_accuracy or kept_back.any()):
        return None
    some = sample(len(lesson.rows), 5000, plan.seed) if by_training_accuracy else kept_back
    rows, labels = view(lesson.rows[some]), view(lesson.labels[some])

    def loss(weights: Weights) -> float:
        codes = network.encode(weights, rows)
        if by_training_accuracy:
            return 1 - fit_probe(codes, labels).accuracy(codes, labels)
        scores = network.run(weights, "head", codes)
        return brier((scores * best_sharpness(scores, labels, HEAD_SHARPNESS)).softmax(1), labels)

    return loss


class Training:
    """One worker's part. Worker `rank` of `world` holds every world-th row, and gradients are averaged."""

    def __init__(self, lesson: Lesson, plan: Plan, rank: int = 0, world: int = 1) -> None:
        self.plan, self.rank, self.world = plan, rank, world
        self.device = device = pick_device(plan.device)
        self.low = training_dtype(device, plan.precision)

        def shard(table: Tensor) -> Tensor:
            return (table[rank::world] if len(table) >= world else table).to(device)

        self.rows, self.extras = (shard(view(table)).to(self.low) for table in (lesson.rows, lesson.extras))
        self.labels, self.label_weights = shard(view(lesson.labels)), shard(view(lesson.label_weights))
        self.guesses = None if lesson.guesses is None else shard(view(lesson.guesses))
        n_features = lesson.rows.shape[1]
        self.noise = None
        if lesson.noise:  # drawn once, because fresh normal numbers would cost more than a step's products
            rng, count = generator(plan.seed, "noise"), max(64, min(4096, (1 << 22) // n_features))
            strengths = 2 * lesson.noise * uniform(rng, count, 1)
            self.noise = (torch.randn(count, n_features, generator=rng) * strengths).to(device, self.low)

        weights = network.initial(plan, n_features, int(lesson.labels.max()) + 1, lesson.maps)
        if plan.metric_weight:
            some = view(lesson.rows)[sample(len(lesson.rows), 2000, plan.seed)]
            weights["metric.factor"] = initial_factor(some, min(plan.metric_rank, n_features))
        self.weights = {name: value.requires_grad_() for name, value in moved(weights, device).items()}
        self.judge = _judge(lesson, plan)
        kept = weights | {"loss": torch.tensor(torch.inf)} if self.judge else {}
        self.best = {f"best.{name}": value.detach().clone() for name, value in kept.items()}

        size = -(-plan.schedule.batch_size // world)
        share = LABELLED_SHARE if self.guesses is not None else len(self.rows) / (len(self.rows) + len(self.extras))
        labelled = max(1, round(size * share))
        self.n_extras = size - labelled if len(self.extras) else 0
        self.descent = Descent(list(self.weights.values()), replace(plan.schedule, batch_size=labelled))

    def steps(self) -> Iterator[int]:
        """Train, yielding the number of steps done after each."""
        seed = stream_seed(self.plan.seed, "worker", self.rank)
        alone = self.world == 1 and not self.plan.metric_weight
        every = max(1, self.plan.schedule.steps // 20)
        work = self.plan.schedule.batch_size * self.low.itemsize * sum(map(torch.numel, self.weights.values()))
        with at_most_threads(1 + work // WORK_A_THREAD):
            for done in self.descent.run(self._gradients, len(self.rows), seed, capture=alone):
                if self.judge and (self.plan.schedule.steps - done) % every == 0:
                    self._keep_if_best(self.judge)
                yield done

    def _keep_if_best(self, judge: Judge) -> None:
        """A later state wins a near tie, since the rest of the network has had longer to settle."""
        weights = moved(self.weights, "cpu")
        loss, least = judge(weights), float(self.best["best.loss"])
        if not loss > least * 1.02:
            for name, value in (weights | {"loss": torch.tensor(min(loss, least))}).items():
                self.best[f"best.{name}"].copy_(value)

    def loss(self, batch: Tensor, rng: torch.Generator) -> Tensor:
        def draw(table: Tensor, count: int) -> Tensor:
            return torch.randint(len(table), (count,), generator=rng, device=self.device)

        rows = self.rows.index_select(0, batch)
        if self.n_extras:
            extras = draw(self.extras, self.n_extras)
            rows = torch.cat([rows, self.extras.index_select(0, extras)])
        inputs = rows if self.noise is None else rows + self.noise.index_select(0, draw(self.noise, len(rows)))

        low = {name: value.to(self.low) for name, value in self.weights.items()}
        code = network.encode(low, inputs)
        some = slice(REBUILT_ROWS if self.plan.label_weight and not self.plan.paper else None)
        wanted, rebuilt = rows[some].float(), network.run(low, "decoder", code[some]).float()
        loss = F.mse_loss(rebuilt, wanted)
        if self.plan.metric_weight:
            loss = loss + self.plan.metric_weight * metric_loss(wanted, rebuilt, self.weights["metric.factor"])
        if self.plan.label_weight:
            logs = network.run(low, "head", code).float().log_softmax(1)
            errors = F.nll_loss(logs[: len(batch)], self.labels[batch], reduction="none") @ self.label_weights[batch]
            if self.n_extras and self.guesses is not None:
                errors = errors - (logs[len(batch) :] * self.guesses.index_select(0, extras)).sum()
            errors = errors / (len(batch) if self.guesses is None else len(rows))
            loss = loss + LABEL_SCALE * self.plan.label_weight * errors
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

    def state(self) -> Weights:
        return moved(self.weights | self.best | self.descent.state(), "cpu")

    @torch.no_grad()
    def resume(self, saved: Weights) -> None:
        for name, live in (self.weights | self.best | self.descent.state()).items():
            live.copy_(saved[name])
        self.descent.done = int(saved["adam.clock"])

    def result(self) -> Trained:
        weights = {name: self.best.get(f"best.{name}", value) for name, value in self.weights.items()}
        return Trained(moved(weights, "cpu"), self.descent.curve(), self.device.type)
