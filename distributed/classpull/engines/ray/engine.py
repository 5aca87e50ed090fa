"""The engine that runs the stages on a Ray cluster. A reference is one of Ray's."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any

import pyarrow as pa
import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from classpull.config import RayConfig
from classpull.engines.checkpoints import Checkpoints
from classpull.engines.ray import tasks
from classpull.engines.ray.resources import Bundle, Patience, Room, fits
from classpull.errors import InputError
from classpull.io.location import Location
from classpull.networks.training import Trained
from classpull.pairs import Fold, Pairing
from classpull.progress import Progress
from classpull.recipes import Recipe

RESTARTS = 3
MOST_THREADS = 8
"""These networks are small, and more threads than this slow a step down."""


class RayEngine:
    name = "ray"
    streamed_pairs = 1_000_000_000

    def __init__(self, config: RayConfig, progress: Progress, private: bool = False) -> None:
        self.config, self.progress, self.num_workers = config, progress, config.num_workers
        self.patience = Patience(config.wait_seconds, private, progress)
        self.use_gpu = False
        self.threads = 1
        self.place: Any = "DEFAULT"
        self.nodes_used: set[str] = set()

    def claim(self, device: str, workers: int = 1) -> str:
        """Wait for room for `workers`, decide on GPUs, and return the device that tasks should ask torch for."""
        config, device = self.config, device.partition(":")[0]  # Ray chooses which GPU
        if (device, config.use_gpu) in [("cpu", True), ("cuda", False)]:
            raise InputError(f"device={device!r} contradicts use_gpu={config.use_gpu}.")
        offered = device == "cuda" or (device == "auto" and "GPU" in ray.cluster_resources())
        self.use_gpu = offered if config.use_gpu is None else config.use_gpu
        free = int(ray.available_resources().get("CPU", 0)) // workers
        options = range(min(MOST_THREADS, free), 1, -1)
        self.threads = next((n for n in options if fits([self._worker(n)] * workers)), 1)
        self.patience.require([self._worker(self.threads)] * workers)
        return device if self.use_gpu else "cpu"

    @property
    def room(self) -> Room:
        return Room({"CPU": 1} | self._gpu_share, self.patience)

    @property
    def _gpu_share(self) -> Bundle:
        return {"GPU": self.config.gpu_fraction} if self.use_gpu else {}

    def check_visible(self, where: Location) -> None:
        tasks.check_visible(where)

    def put(self, value: Any) -> ray.ObjectRef:
        return ray.put(value)

    def get(self, ref: ray.ObjectRef) -> Any:
        self._next_done([ref], {"CPU": self.threads})
        with tasks.own_errors():
            return ray.get(ref)

    def run(self, function: Callable[..., Any], *args: Any, gpu: bool = False) -> ray.ObjectRef:
        return self._run(function, args, gpu, pair=False)[0]

    def run_pair(self, function: Callable[..., Any], *args: Any) -> tuple[ray.ObjectRef, ray.ObjectRef]:
        first, second = self._run(function, args, gpu=True, pair=True)
        return first, second

    def _run(self, function: Callable[..., Any], args: tuple, gpu: bool, pair: bool) -> list[ray.ObjectRef]:
        room = Room({"CPU": self.threads} | (self._gpu_share if gpu else {}), self.patience)
        name = getattr(function, "__name__", "read_rows")
        call = tasks.call.options(**room.options, num_returns=2 + pair, name=name, scheduling_strategy=self.place)
        *values, node = call.remote(self.threads, pair, function, *args)
        # This raises the task's error without fetching its value. The next stage's data is on that node.
        found = self.get(self._next_done([node], room.needs))
        self.place = NodeAffinitySchedulingStrategy(found, soft=True, _spill_on_unavailable=True)
        return values

    def map(self, function: Callable[..., Any], calls: Sequence[tuple]) -> Iterator[tuple[int, Any]]:
        call = tasks.call.options(**self.room.options, name=function.__name__, scheduling_strategy="SPREAD")
        pending = {call.remote(1, False, function, *args): index for index, args in enumerate(calls)}
        try:
            while pending:
                done = self._next_done(list(pending), self.room.needs)
                result, node = self.get(done)
                self.nodes_used.add(node)
                yield pending.pop(done), result
        finally:
            for unwanted in pending:
                ray.cancel(unwanted)

    def train(self, data: ray.ObjectRef, recipe: Recipe, checkpoints: Checkpoints) -> Trained:
        from ray.train import TrainingFailedError

        from classpull.engines.ray.data import start_helpers
        from classpull.engines.ray.train import train_autoencoder

        bundles = [self._worker(self.threads)] * self.num_workers

        def tick(done: float) -> None:
            self.patience.watch(bundles)
            self.progress("autoencoder", done)

        def attempt() -> Trained:
            trained = train_autoencoder(data, recipe, checkpoints, bundles, tick)
            if recipe.mapping:
                tasks.warm_up(self.room, "classpull.engines.ray.data", "classpull.stages")
                start_helpers(self.room)
            return trained

        for _ in range(RESTARTS):
            with suppress(TrainingFailedError):
                return attempt()
            # A lost node may have held the training set. Had Train restarted the workers itself, they could
            # hold every CPU while they wait for the task that would rebuild it.
            self.run(bool, data)
        return attempt()

    def slice_size(self, recipe: Recipe) -> int:
        """The same whatever the nodes, so that finished slices still count after one is lost."""
        return 16

    def fold(self, latents: ray.ObjectRef, pairing: Pairing, device: str) -> Iterator[Fold]:
        from classpull.engines.ray.data import fold_pairs

        # The driver's copy outlives any node. Fold tasks could hold every CPU while a lost one is rebuilt.
        return fold_pairs(self.put(self.get(latents)), pairing, device, self.room)

    def map_batches(self, function: Callable[..., Any], count: int, *shared: ray.ObjectRef) -> Iterator[Any]:
        from classpull.engines.ray.data import map_matrices

        return map_matrices(function, count, list(shared), self.room)

    def map_table(self, source: Any, convert: Callable, folder: Location | None) -> Iterator[pa.Table]:
        from classpull.engines.ray.data import map_table

        return map_table(source, convert, folder, self.room)

    def search(self, *description: Any) -> None:
        """Run a search, described by the last arguments of `tune.run_search`."""
        from classpull.engines.ray.tune import run_search

        run_search(self.room, *description)

    def _worker(self, threads: int) -> Bundle:
        return {"CPU": float(threads)} | ({"GPU": 1.0} if self.use_gpu else {}) | self.config.resources

    def _next_done(self, refs: list[ray.ObjectRef], needs: Bundle) -> ray.ObjectRef:
        while not (done := ray.wait(refs, timeout=2, fetch_local=False)[0]):
            self.patience.watch([needs])
        return done[0]
