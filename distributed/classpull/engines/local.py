"""The engine that runs every stage in the caller's process. A reference is the value itself."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from classpull.engines.base import train_worker
from classpull.engines.checkpoints import Checkpoints
from classpull.io.location import Location
from classpull.networks.descent import Descent
from classpull.networks.feed import Streamed
from classpull.networks.training import ALONE, Trained
from classpull.numerics.devices import on, pick_device
from classpull.pairs import Fold, Pairing, fold_block
from classpull.progress import Progress, silent
from classpull.recipes import Recipe


@dataclass
class LocalEngine:
    progress: Progress = silent
    name: str = "local"
    num_workers: int = 1
    nodes_used: set[str] = field(default_factory=lambda: {"this one"})
    streamed_pairs: int = 0

    def claim(self, device: str, workers: int = 1) -> str:
        return str(pick_device(device))

    def check_visible(self, where: Location) -> None:
        """There is no other node."""

    def put(self, value: Any) -> Any:
        return value

    def get(self, ref: Any) -> Any:
        return ref

    def run(self, function: Callable[..., Any], *args: Any, gpu: bool = False) -> Any:
        return function(*args)

    def run_pair(self, function: Callable[..., Any], *args: Any, gpu: bool = True) -> Any:
        return function(*args)

    def map(self, function: Callable[..., Any], calls: Sequence[tuple]) -> Iterator[tuple[int, Any]]:
        return enumerate(function(*args) for args in calls)

    def map_batches(self, function: Callable[..., Any], count: int, *shared: Any) -> Iterator[Any]:
        return (function(number, *shared) for number in range(count))

    def train(self, data: Any, streamed: Streamed | None, recipe: Recipe, checkpoints: Checkpoints) -> Trained:
        def report(descent: Descent) -> None:
            self.progress("autoencoder", descent.done / descent.schedule.steps)

        return train_worker(data, streamed.feeds(1)[0] if streamed else None, recipe, checkpoints, report, ALONE)

    def slice_size(self, recipe: Recipe) -> int:
        """A GPU wants few launches, and a CPU wants a slice's weights in its cache."""
        return max(16, 8192 // recipe.learning.sizes.latent) if pick_device(recipe.device).type == "cpu" else 256

    def fold(self, latents: Any, pairing: Pairing, device: str) -> Iterator[Fold]:
        table = on(latents, pick_device(device))
        return (fold_block(pairing.block(index), table) for index in range(pairing.n_blocks))
