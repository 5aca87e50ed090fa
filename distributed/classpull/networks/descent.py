"""The one training loop: AdamW over seeded batches, for every network in the package."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice

import torch
from torch import Tensor
from torch.optim.adamw import adamw

from classpull.networks.capture import CapturedStep
from classpull.numerics.devices import CPU
from classpull.numerics.parts import Tensors
from classpull.numerics.sampling import Random, stream_seed

Gradients = Callable[[Tensor, torch.Generator], tuple[Tensor, list[Tensor]]]
"""(row indices, the step's random numbers) -> (loss, one gradient a parameter)."""

CURVE_POINTS = 50


@dataclass(frozen=True, kw_only=True)
class Schedule:
    steps: int
    batch_size: int
    learning_rate: float
    weight_decay: float = 0.0
    one_cycle: bool = True
    """Warm up, then fall along a cosine. Otherwise the rate is constant."""

    def rate(self, step: int) -> float:
        if not self.one_cycle:
            return self.learning_rate
        done = (step + 0.5) / self.steps
        return self.learning_rate * min(done / 0.1, 1) * (1 + math.cos(math.pi * done)) / 2


def batches(n_rows: int, size: int, rng: Random) -> Iterator[Tensor]:
    """Endless batches of one size, cut from one shuffle of the rows after another."""
    waiting = torch.empty(0, dtype=torch.long, device=rng.device)
    while True:
        *full, waiting = torch.cat([waiting, rng.shuffles(n_rows, -(-size * 16 // n_rows))]).split(size)
        yield from full


def step_generator(device: torch.device) -> torch.Generator:
    """A step draws on its own device, so that it never waits for the host."""
    return torch.Generator(device)


class Descent:
    """Trains `parameters` in place. Step t depends only on the seed and t, so a run resumes exactly.

    It calls torch's AdamW as a function: making an optimiser object imports for over a second, in every worker.
    """

    def __init__(self, parameters: list[Tensor], schedule: Schedule) -> None:
        self.parameters, self.schedule = parameters, schedule
        self.device = parameters[0].device
        self.means = [torch.zeros_like(p) for p in parameters]
        self.squares = [torch.zeros_like(p) for p in parameters]
        self.clocks = [p.new_zeros(()) for p in parameters]
        self.rate, self.losses = parameters[0].new_zeros(()), parameters[0].new_zeros(schedule.steps)
        self.done = 0

    @property
    def is_finished(self) -> bool:
        return self.done == self.schedule.steps

    def run(self, gradients: Gradients, n_rows: int, seed: int, capture: bool = True) -> Iterator[int]:
        """Take the remaining steps, yielding the count so far after each."""
        rng = step_generator(self.device)
        # Once glibc has freed a block this large, it keeps each step's scratch memory for the next.
        torch.empty(30 << 20, dtype=torch.uint8, device=CPU)

        def step(batch: Tensor, rng: torch.Generator) -> Tensor:
            loss, slopes = gradients(batch, rng)
            self._update(slopes)
            return loss

        take = CapturedStep(step, self.device) if capture and self.device.type == "cuda" else step
        order = batches(n_rows, self.schedule.batch_size, Random(seed, "batches", self.device))
        first_seed = stream_seed(seed, "steps")
        for batch in islice(order, self.done, self.schedule.steps):
            rng.manual_seed(first_seed + self.done)
            self.rate.fill_(self.schedule.rate(self.done))
            self.losses[self.done] = take(batch, rng)
            self.done += 1
            if self.done % 100 == 0:  # a dead unit's moments decay into denormals, which are slow
                for moment in self.means + self.squares:
                    moment.masked_fill_(moment.abs() < 1e-30, 0)
            yield self.done

    def finish(self, gradients: Gradients, n_rows: int, seed: int) -> None:
        for _ in self.run(gradients, n_rows, seed):
            pass

    @torch.no_grad()
    def _update(self, slopes: list[Tensor]) -> None:
        adamw(
            self.parameters,
            [slope.contiguous() for slope in slopes],
            self.means,
            self.squares,
            [],
            self.clocks,
            fused=True,
            lr=self.rate,
            beta1=0.9,
            beta2=0.99 if self.schedule.one_cycle else 0.999,
            weight_decay=self.schedule.weight_decay,
            eps=1e-8,
            amsgrad=False,
            maximize=False,
        )

    def state(self) -> Tensors:
        """Live references to everything that a resumed run needs, besides the parameters."""
        moments = {f"adam.{i}": moment for i, moment in enumerate(self.means + self.squares + self.clocks)}
        return moments | {"adam.losses": self.losses}

    def curve(self) -> list[float]:
        """The mean loss of up to CURVE_POINTS equal stretches of the run."""
        parts = self.losses[: self.done].tensor_split(min(CURVE_POINTS, self.done))
        return torch.stack([part.mean() for part in parts]).tolist()
