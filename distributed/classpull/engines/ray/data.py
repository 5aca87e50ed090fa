"""Ray Data's two jobs: streaming the pairs through the fold, and mapping tables larger than memory."""

import logging
from collections.abc import Callable, Iterator

import numpy as np
import pyarrow as pa
import ray
import ray.data
import torch

from classpull.core.numerics import pick_device, view
from classpull.core.pairs import Fold, Pairing, fold_block, merge
from classpull.engines.ray.resources import Room
from classpull.engines.ray.tasks import own_errors, watched
from classpull.io.location import Location
from classpull.io.tables import TableFile
from classpull.io.writing import write_table

TASKS_PER_SLOT = 4


def _over_numbers(function: Callable, count: int, tasks: int, room: Room) -> ray.data.Dataset:
    """`function` of runs of the numbers below `count`, as a Dataset that is quiet and keeps its order."""
    numbers = ray.data.range(count, override_num_blocks=min(count, tasks))
    numbers.context.enable_progress_bars = numbers.context.print_on_execution_start = False
    numbers.context.execution_options.preserve_order = True
    return numbers.map_batches(function, batch_size=max(1, count // tasks), **room.options)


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
    """One Dataset row stands for a block of pairs, which the same operator makes and folds."""
    recipe = ray.put(pairing)

    def fold_blocks(batch: dict[str, np.ndarray]) -> pa.Table:
        torch.set_num_threads(1)
        table, pairs = view(ray.get(latents)).to(pick_device(device)), ray.get(recipe)
        fold = merge(fold_block(pairs.block(index), table) for index in batch["id"].tolist())
        targets = pa.FixedSizeListArray.from_arrays(fold.targets.ravel(), fold.targets.shape[1])
        return pa.table({"rows": fold.rows, "targets": targets, "counts": fold.counts})

    blocks = _over_numbers(fold_blocks, len(pairing.blocks), TASKS_PER_SLOT * room.slots, room)
    for part in _results(blocks, room.watch):
        targets = part["targets"].combine_chunks().flatten().to_numpy().reshape(len(part), -1)
        yield Fold(part["rows"].to_numpy(), targets, part["counts"].to_numpy())


def map_table(
    source: TableFile, convert: Callable[[pa.Table], pa.Table], folder: Location | None, room: Room
) -> Iterator[pa.Table]:
    """Yield the converted batches in order. With a `folder`, workers write them there as Parquet instead."""
    converter, pieces = ray.put(convert), source.pieces()

    def read(numbers: dict[str, np.ndarray]) -> Iterator[pa.Table]:
        torch.set_num_threads(1)
        function = ray.get(converter)
        for index in numbers["id"].tolist():
            for part, batch in enumerate(map(function, source.batches(pieces[index]))):
                if folder:
                    write_table([batch], folder / f"part-{index:06}-{part:06}.parquet")
                yield pa.table({"written": pa.nulls(len(batch))}) if folder else batch

    return _results(_over_numbers(read, len(pieces), len(pieces), room), room.watch)
