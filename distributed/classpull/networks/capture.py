"""A training step as one CUDA graph. These networks are so small that launching their kernels is most of a step."""

import logging
from collections.abc import Callable

import torch
from torch import Tensor

WARM_UP_STEPS = 3


class CapturedStep:
    """Runs a step eagerly a few times, records it, and from then on replays it in one launch.

    Recording runs nothing, so if it fails the weights are as they were, and the eager steps go on.
    """

    def __init__(self, step: Callable[[Tensor, torch.Generator], Tensor], device: torch.device) -> None:
        self.step, self.calls, self.stream = step, 0, torch.cuda.Stream(device)
        self.rng = torch.Generator(device)  # its own, because a failed capture can leave a generator unusable
        self.graph: torch.cuda.CUDAGraph | None = None

    def __call__(self, batch: Tensor, rng: torch.Generator) -> Tensor:
        self.calls += 1
        with torch.cuda.device(batch.device):  # a graph belongs to the current device
            if self.calls <= WARM_UP_STEPS:
                return self._warm_up(batch, rng)
            if self.calls == WARM_UP_STEPS + 1:
                self._record(batch)
            if self.graph is None:
                return self.step(batch, rng)
            self.rng.manual_seed(rng.initial_seed())
            self.batch.copy_(batch)
            self.graph.replay()
            return self.loss

    def _warm_up(self, batch: Tensor, rng: torch.Generator) -> Tensor:
        main = torch.cuda.current_stream()
        self.stream.wait_stream(main)
        with torch.cuda.stream(self.stream):
            loss = self.step(batch, rng)
        main.wait_stream(self.stream)
        return loss

    def _record(self, batch: Tensor) -> None:
        graph, self.batch, main = torch.cuda.CUDAGraph(), batch.clone(), torch.cuda.current_stream()
        try:
            if torch.__version__ < "2.14":  # later ones register it themselves
                graph.register_generator_state(self.rng)
            with torch.cuda.graph(graph, stream=self.stream, capture_error_mode="thread_local"):
                self.loss = self.step(self.batch, self.rng)
            self.graph = graph
        except RuntimeError as error:
            torch.cuda.set_stream(main)  # a capture that fails as it ends leaves its own stream current
            logging.getLogger("classpull").warning("Training goes on without a CUDA graph: %s", error)
