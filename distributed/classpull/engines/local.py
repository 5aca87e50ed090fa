"""The engine that runs every stage in the caller's process. A handle is the value itself."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from classpull.core.autoencoder import Trained
from classpull.core.numerics import pick_device, view
from classpull.core.pairs import Fold, Pairing, fold_block
from classpull.core.plan import Plan
from classpull.core.teaching import Lesson
from classpull.engines.base import train_worker
from classpull.engines.checkpoints import Checkpoints
from classpull.io.location import Location
from classpull.progress import Progress, silent


@dataclass
class LocalEngine:
    progress: Progress = silent
    name: str = "local"
    num_workers: int = 1
    nodes_used: set[str] = field(default_factory=lambda: {"this one"})
    streamed_pairs: int = 0

    def claim(self, device: str, workers: int = 1) -> str:
        return pick_device(device).type

    def check_visible(self, where: Location) -> None:
        """There is no other node."""

    def put(self, value: Any) -> Any:
        return value

    def get(self, handle: Any) -> Any:
        return handle

    def run(self, function: Callable[..., Any], *args: Any) -> Any:
        return function(*args)

    def map(self, function: Callable[..., Any], calls: Sequence[tuple]) -> Iterator[tuple[int, Any]]:
        return enumerate(function(*args) for args in calls)

    def train(self, lesson: Lesson, plan: Plan, checkpoints: Checkpoints) -> Trained:
        return train_worker(lesson, plan, checkpoints, self.progress)

    def slice_size(self, plan: Plan) -> int:
        """A GPU wants few launches, and a CPU wants a slice's weights in its cache."""
        return 256 if plan.device == "cuda" else max(16, 8192 // plan.latent_size)

    def fold(self, latents: np.ndarray, pairing: Pairing, device: str) -> Iterator[Fold]:
        table = view(latents).to(pick_device(device))
        return (fold_block(pairing.block(index), table) for index in range(pairing.n_blocks))
