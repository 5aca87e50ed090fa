"""The engine that runs the stages on a Ray cluster. A reference is one of Ray's."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from classpull.config import RayConfig
from classpull.data.blocks import Stream
from classpull.engines.checkpoints import Checkpoints
from classpull.engines.ray import tasks
from classpull.engines.ray.resources import Bundle, Patience, Room, fits
from classpull.errors import ClusterError, InputError
from classpull.io.location import Location
from classpull.io.tables import TableFile
from classpull.networks.feed import Streamed
from classpull.networks.training import Trained
from classpull.pairs import Fold, Pairing
from classpull.progress import Progress
from classpull.recipes import Recipe
from classpull.teachers.training_set import TrainingSet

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
        total, free = (found.get("CPU", 0) for found in (ray.cluster_resources(), ray.available_resources()))
        self.patience.require([self._worker(1)] * workers)
        if "CPU" in config.resources:
            self.threads = max(1, int(config.resources["CPU"]))
        else:  # with the cores of any nodes that have just come
            most = int(free + ray.cluster_resources().get("CPU", 0) - total) // workers
            self.threads = next(
                (n for n in range(min(MOST_THREADS, most), 1, -1) if fits([self._worker(n)] * workers)), 1
            )
        return device if self.use_gpu else "cpu"

    @property
    def room(self) -> Room:
        return Room({"CPU": 1} | self._gpu_share, self.patience)

    @property
    def _cores(self) -> Bundle:
        return {"CPU": self._worker(self.threads)["CPU"]}

    @property
    def _gpu_share(self) -> Bundle:
        return {"GPU": self.config.gpu_fraction} if self.use_gpu else {}

    def check_visible(self, where: Location) -> None:
        tasks.check_visible(where)

    def put(self, value: Any) -> ray.ObjectRef:
        return ray.put(value)

    def get(self, ref: ray.ObjectRef) -> Any:
        self._next_done([ref], self._cores)
        with tasks.own_errors():
            return ray.get(ref)

    def run(self, function: Callable[..., Any], *args: Any, gpu: bool = False) -> ray.ObjectRef:
        return self._run(function, args, gpu, pair=False)[0]

    def run_pair(
        self, function: Callable[..., Any], *args: Any, gpu: bool = True
    ) -> tuple[ray.ObjectRef, ray.ObjectRef]:
        first, second = self._run(function, args, gpu, pair=True)
        return first, second

    def _run(self, function: Callable[..., Any], args: tuple, gpu: bool, pair: bool) -> list[ray.ObjectRef]:
        room = Room(self._cores | (self._gpu_share if gpu else {}), self.patience)
        name = getattr(function, "__name__", "read_rows")
        call = tasks.call_in(room, num_returns=2 + pair, name=name, scheduling_strategy=self.place)
        *values, node = call(self.threads, pair, function, *args)
        # This raises the task's error without fetching its value. The next stage's data is on that node.
        found = self.get(self._next_done([node], room.needs))
        self.place = NodeAffinitySchedulingStrategy(found, soft=True, _spill_on_unavailable=True)
        return values

    def map(self, function: Callable[..., Any], calls: Sequence[tuple]) -> Iterator[tuple[int, Any]]:
        call = tasks.call_in(self.room, name=function.__name__, scheduling_strategy="SPREAD")
        pending = {call(1, False, function, *args): index for index, args in enumerate(calls)}
        try:
            while pending:
                done = self._next_done(list(pending), self.room.needs)
                result, node = self.get(done)
                self.nodes_used.add(node)
                yield pending.pop(done), result
        finally:
            for unwanted in pending:
                ray.cancel(unwanted)

    def train(
        self, data: ray.ObjectRef, streamed: Streamed | None, recipe: Recipe, checkpoints: Checkpoints
    ) -> Trained:
        """Ray Train could restart lost workers itself, but they would hold the cores that must rebuild their rows."""
        from classpull.engines.ray.train import WorkerLost, train_autoencoder

        bundles, world = [self._worker(self.threads)] * self.num_workers, self.num_workers
        shards = [data] if world == 1 else [self.run(TrainingSet.shard, data, rank, world) for rank in range(world)]
        feeds = streamed.feeds(world) if streamed else [None] * world

        def tick(done: float) -> None:
            self.patience.watch(bundles)
            self.progress("autoencoder", done)

        for _ in range(RESTARTS + 1):
            try:
                return train_autoencoder(list(zip(shards, feeds, strict=True)), recipe, checkpoints, bundles, tick)
            except WorkerLost as error:
                reason = error
            for shard in shards:  # wait until whatever a lost node held is rebuilt
                self.run(bool, shard)
            list(streamed.stream.map(bool) if streamed else ())
        raise ClusterError(f"The autoencoder's workers were lost {RESTARTS + 1} times. The last time: {reason}")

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

    def tables(self, source: Any, gpu: bool = False) -> Any:
        """A table file or a Ray Dataset, for workers to read."""
        from classpull.engines.ray.tables import Tables

        if isinstance(source, TableFile):
            self.check_visible(source.where)
        return Tables.of(source, self.room if gpu else Room({"CPU": 1}, self.patience))

    def stream(self, flows: Sequence[tuple[Any, Callable]]) -> Stream:
        """Each of some `tables`, converted to blocks by its function, and kept on the cluster."""
        from classpull.engines.ray.stream import RayStream

        return RayStream(flows, self.room)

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
