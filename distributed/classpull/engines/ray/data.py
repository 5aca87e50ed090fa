"""Ray Data's two jobs: streaming the pairs through the fold, and mapping tables larger than memory."""

import logging
from collections.abc import Callable, Iterator

import numpy as np
import pyarrow as pa
import ray
import ray.data
import torch

from classpull.engines.ray.resources import Room
from classpull.engines.ray.tasks import own_errors, watched
from classpull.io.location import Location
from classpull.io.tables import TableFile
from classpull.io.writing import write_table
from classpull.numerics.devices import on, pick_device
from classpull.pairs import Fold, Pairing, fold_block

TASKS_PER_SLOT = 2


def _numbers(count: int) -> ray.data.Dataset:
    """The numbers below `count`, one a block, as a Dataset that is quiet and keeps its order."""
    dataset = ray.data.from_items(list(range(count)), override_num_blocks=count)
    dataset.context.enable_progress_bars = dataset.context.print_on_execution_start = False
    dataset.context.execution_options.preserve_order = True
    return dataset


def _over(count: int, function: Callable[[int], Iterator[pa.Table]], room: Room, throttled: bool) -> Iterator[pa.Table]:
    """What `function` yields for each number below `count`, from one task a number.

    Throttling keeps the results within memory, but lets only one task run in the first second.
    """

    def call(batch: pa.Table) -> Iterator[pa.Table]:
        torch.set_num_threads(1)
        for number in batch["item"].to_pylist():
            yield from function(number)

    dataset = _numbers(count)
    dataset.context.op_resource_reservation_enabled = throttled
    return _results(dataset.map_batches(call, batch_size=1, batch_format="pyarrow", **room.options), room.watch)


def start_helpers(room: Room) -> None:
    """A cluster's first Dataset waits a second for Ray Data's own actor, so run one that has no work."""
    list(_results(_numbers(1).limit(1), room.watch))


def _results(dataset: ray.data.Dataset, tick: Callable[[], None]) -> Iterator[pa.Table]:
    logger = logging.getLogger("ray.data")
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        with own_errors():
            batches = iter(dataset.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=0))
            while (batch := watched(lambda: next(batches, None), tick)) is not None:
                yield batch
    finally:
        logger.setLevel(level)


def fold_pairs(latents: ray.ObjectRef, pairing: Pairing, device: str, room: Room) -> Iterator[Fold]:
    """One Dataset row stands for many blocks of pairs, which the same operator makes and folds."""
    shared, tasks = ray.put(pairing), min(pairing.n_blocks, TASKS_PER_SLOT * room.slots)

    def fold_blocks(first: int) -> Iterator[pa.Table]:
        table, pairs = on(ray.get(latents), pick_device(device)), ray.get(shared)
        folds = [fold_block(pairs.block(index), table) for index in range(first, pairs.n_blocks, tasks)]
        rows, targets, counts = map(np.concatenate, zip(*folds, strict=True))
        yield pa.table({"rows": rows, "targets": _as_column(targets), "counts": counts})

    for part in _over(tasks, fold_blocks, room, throttled=False):
        yield Fold(part["rows"].to_numpy(), _as_matrix(part["targets"]), part["counts"].to_numpy())


def map_matrices(function: Callable[..., np.ndarray], count: int, shared: list, room: Room) -> Iterator[np.ndarray]:
    def batch(number: int) -> Iterator[pa.Table]:
        yield pa.table({"rows": _as_column(function(number, *ray.get(shared)))})

    return (_as_matrix(part["rows"]) for part in _over(count, batch, room, throttled=False))


def _as_column(matrix: np.ndarray) -> pa.Array:
    return pa.FixedSizeListArray.from_arrays(matrix.ravel(), matrix.shape[1])


def _as_matrix(column: pa.ChunkedArray) -> np.ndarray:
    return column.combine_chunks().flatten().to_numpy().reshape(len(column), -1)


def map_table(
    source: TableFile, convert: Callable[[pa.Table], pa.Table], folder: Location | None, room: Room
) -> Iterator[pa.Table]:
    """Yield the converted batches in order. With a `folder`, workers write them there as Parquet instead."""
    pieces = source.pieces()
    shared = ray.put((source, pieces, convert))

    def convert_piece(index: int) -> Iterator[pa.Table]:
        file, pieces, function = ray.get(shared)
        for part, batch in enumerate(map(function, file.batches(pieces[index]))):
            if folder:
                write_table([batch], folder / f"part-{index:06}-{part:06}.parquet")
            yield pa.table({"written": pa.nulls(len(batch))}) if folder else batch

    return _over(len(pieces), convert_piece, room, throttled=True)
