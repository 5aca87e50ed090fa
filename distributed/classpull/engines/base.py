"""What the pipeline asks of an engine, and the piece of work that both engines run."""

import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Protocol

import numpy as np

from classpull.engines.checkpoints import Checkpoints
from classpull.io.location import Location
from classpull.networks.descent import Descent
from classpull.networks.feed import Feed, Streamed
from classpull.networks.training import Team, Trained, Training
from classpull.numerics.devices import pick_device
from classpull.pairs import Fold, Pairing
from classpull.progress import Progress
from classpull.recipes import Recipe
from classpull.teachers.training_set import TrainingSet

CHECKPOINT_SECONDS = 5.0


class Ref[T]:
    """Stands, for the type checker, for a value that stays where it was made. Any argument of a call may be one."""


class Engine(Protocol):
    name: str
    progress: Progress
    num_workers: int
    nodes_used: set[str]
    """The nodes that have run calls of `map`."""
    streamed_pairs: int
    """With pairing="auto", all pairs are streamed up to this many. Past it the closed form is used."""

    def claim(self, device: str, workers: int = 1) -> str:
        """Make sure that there is room for `workers`, and return the device that work should ask torch for."""

    def check_visible(self, where: Location) -> None:
        """Raise unless every node can see this existing file or folder."""

    def put[T](self, value: T) -> Ref[T]: ...

    def get[T](self, ref: Ref[T]) -> T: ...

    def run[T](self, function: Callable[..., T], *args: Any, gpu: bool = False) -> Ref[T]:
        """Call a function that can use several cores, and perhaps a `gpu` if the run has them. Wait for it."""

    def run_pair[T, U](
        self, function: Callable[..., tuple[T, U]], *args: Any, gpu: bool = True
    ) -> tuple[Ref[T], Ref[U]]:
        """As `run`, for a function whose two results are needed in different places."""

    def map[T](self, function: Callable[..., T], calls: Sequence[tuple]) -> Iterator[tuple[int, T]]:
        """Make independent calls. Yields each one's index and result as it ends."""

    def map_batches(self, function: Callable[..., np.ndarray], count: int, *shared: Ref) -> Iterator[np.ndarray]:
        """Stream `function(number, *shared)`, a matrix, for each number below `count`, in order."""

    def train(
        self, data: Ref[TrainingSet], streamed: Streamed | None, recipe: Recipe, checkpoints: Checkpoints
    ) -> Trained: ...

    def slice_size(self, recipe: Recipe) -> int:
        """How many regressors should train as one batched network."""

    def fold(self, latents: Ref[np.ndarray], pairing: Pairing, device: str) -> Iterator[Fold]:
        """Stream the pairs, and yield their blocks' folds in any order."""


def train_worker(
    data: TrainingSet,
    feed: Feed | None,
    recipe: Recipe,
    checkpoints: Checkpoints,
    report: Callable[[Descent], object],
    team: Team,
) -> Trained:
    """Train the autoencoder from its last checkpoint. The first worker keeps the checkpoints."""
    training = Training(data, recipe.learning, pick_device(recipe.device), recipe.seed, feed, team)
    if (saved := checkpoints.load("autoencoder")) is not None:
        training.resume(saved)
    last_saved, descent = time.monotonic(), training.descent
    for done in training.steps():
        if done % 20 == 0 or descent.is_finished:
            due = descent.is_finished or time.monotonic() - last_saved > CHECKPOINT_SECONDS
            if due and team.rank == 0 and checkpoints.folder:
                checkpoints.save("autoencoder", training.state())
                last_saved = time.monotonic()
            report(descent)
    return training.result()
