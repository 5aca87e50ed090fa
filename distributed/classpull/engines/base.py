"""What the pipeline asks of an engine, and the pieces of work that both engines run."""

import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Protocol

from classpull.core.autoencoder import Trained, Training
from classpull.core.pairs import Fold, Pairing
from classpull.core.plan import Plan
from classpull.core.teaching import Lesson
from classpull.engines.checkpoints import Checkpoints
from classpull.io.location import Location
from classpull.progress import Progress

Handle = Any
"""Stands for a value that stays where it was made. Any argument of `run` or `map` may be one."""

CHECKPOINT_SECONDS = 5.0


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

    def put(self, value: Any) -> Handle: ...

    def get(self, handle: Handle) -> Any: ...

    def run(self, function: Callable[..., Any], *args: Any) -> Handle:
        """Call a function that can use several cores, and wait for it."""

    def map(self, function: Callable[..., Any], calls: Sequence[tuple]) -> Iterator[tuple[int, Any]]:
        """Make independent calls. Yields each one's index and result as it ends."""

    def train(self, lesson: Handle, plan: Plan, checkpoints: Checkpoints) -> Trained: ...

    def slice_size(self, plan: Plan) -> int:
        """How many regressors should train as one batched network."""

    def fold(self, latents: Handle, pairing: Pairing, device: str) -> Iterator[Fold]:
        """Stream the pairs, and yield their blocks' folds in any order."""


def train_worker(
    lesson: Lesson, plan: Plan, checkpoints: Checkpoints, progress: Progress, rank: int = 0, world: int = 1
) -> Trained:
    """Train the autoencoder from its last checkpoint. The first worker keeps the checkpoints."""
    training = Training(lesson, plan, rank, world)
    if (saved := checkpoints.load("autoencoder")) is not None:
        training.resume(saved)
    last_saved, total = time.monotonic(), plan.schedule.steps
    for done in training.steps():
        if rank == 0 and (done % 20 == 0 or done == total):
            progress("autoencoder", done / total)
            if checkpoints.folder and (done == total or time.monotonic() - last_saved > CHECKPOINT_SECONDS):
                checkpoints.save("autoencoder", training.state())
                last_saved = time.monotonic()
    return training.result()
