"""Running Ray Datasets quietly and in order, and streaming the pairs through the fold."""

import logging
import pickle
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pyarrow as pa
import ray
import torch
from ray.data import Dataset

from classpull.engines.ray.resources import Room
from classpull.engines.ray.tasks import own_errors, watched
from classpull.numerics.devices import on, pick_device
from classpull.pairs import Fold, Pairing, fold_block

TASKS_PER_SLOT = 2


def quiet(dataset: Dataset) -> Dataset:
    dataset.context.enable_progress_bars = dataset.context.print_on_execution_start = False
    dataset.context.execution_options.preserve_order = True
    return dataset


def numbers(count: int) -> Dataset:
    """The numbers below `count`, one a block."""
    return quiet(ray.data.from_items(list(range(count)), override_num_blocks=count))


def mapped(dataset: Dataset, function: Callable[[pa.Table], Iterator[pa.Table]], room: Room) -> Dataset:
    def call(block: pa.Table) -> Iterator[pa.Table]:
        torch.set_num_threads(1)
        yield from function(block)

    options: Any = room.options | ({"max_calls": 1} if room.needs_new_process else {})
    if gpus := options.pop("num_gpus", None):  # asked for directly, they would force a batch size on whole blocks
        options["ray_remote_args_fn"] = lambda: {"num_gpus": gpus}
    return dataset.map_batches(call, batch_size=None, batch_format="pyarrow", **options)


def _over(count: int, function: Callable[[int], Iterator[pa.Table]], room: Room) -> Iterator[pa.Table]:
    """What `function` yields for each number below `count`, from one task a number."""
    dataset = numbers(count)
    dataset.context.op_resource_reservation_enabled = False  # or only one task would run in the first second
    return results(mapped(dataset, lambda block: function(block["item"][0].as_py()), room), room)


@contextmanager
def hushed() -> Iterator[None]:
    logger = logging.getLogger("ray.data")
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        with own_errors():
            yield
    finally:
        logger.setLevel(level)


def executed(action: Callable[[], Any], room: Room) -> Any:
    with hushed():
        return watched(action, room.watch)


def results(dataset: Dataset, room: Room) -> Iterator[pa.Table]:
    with hushed():
        batches = iter(dataset.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=0))
        while (batch := watched(lambda: next(batches, None), room.watch)) is not None:
            yield batch


def values(dataset: Dataset, room: Room) -> Iterator[Any]:
    """What our own tasks have pickled into the column `value`."""
    return (pickle.loads(value) for batch in results(dataset, room) if batch for value in batch["value"].to_pylist())


def blocks_of(materialised: Dataset) -> list[tuple[ray.ObjectRef, int]]:
    """Each block that has rows, and how many."""
    with hushed():
        bundles = list(materialised.iter_internal_ref_bundles())
    found = (pair for bundle in bundles for pair in zip(bundle.block_refs, bundle.metadata, strict=True))
    return [(ref, about.num_rows) for ref, about in found if about.num_rows]


def fold_pairs(latents: ray.ObjectRef, pairing: Pairing, device: str, room: Room) -> Iterator[Fold]:
    """One Dataset row stands for many blocks of pairs, which the same operator makes and folds."""
    shared, tasks = ray.put(pairing), min(pairing.n_blocks, TASKS_PER_SLOT * room.slots)

    def fold_blocks(first: int) -> Iterator[pa.Table]:
        table, pairs = on(ray.get(latents), pick_device(device)), ray.get(shared)
        folds = [fold_block(pairs.block(index), table) for index in range(first, pairs.n_blocks, tasks)]
        rows, targets, counts = map(np.concatenate, zip(*folds, strict=True))
        yield pa.table({"rows": rows, "targets": _as_column(targets), "counts": counts})

    for part in _over(tasks, fold_blocks, room):
        yield Fold(part["rows"].to_numpy(), _as_matrix(part["targets"]), part["counts"].to_numpy())


def map_matrices(function: Callable[..., np.ndarray], count: int, shared: list, room: Room) -> Iterator[np.ndarray]:
    def batch(number: int) -> Iterator[pa.Table]:
        yield pa.table({"rows": _as_column(function(number, *ray.get(shared)))})

    return (_as_matrix(part["rows"]) for part in _over(count, batch, room))


def _as_column(matrix: np.ndarray) -> pa.Array:
    return pa.FixedSizeListArray.from_arrays(matrix.ravel(), matrix.shape[1])


def _as_matrix(column: pa.ChunkedArray) -> np.ndarray:
    return column.combine_chunks().flatten().to_numpy().reshape(len(column), -1)
