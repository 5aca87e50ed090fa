"""Ray Data's two jobs: streaming the pairs through the fold, and mapping tables larger than memory."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
import pyarrow as pa
import ray
import torch
from ray.data import DataContext

from classpull.core.numerics import pick_device, view
from classpull.core.pairs import Fold, Pairing, fold_block, merge
from classpull.engines.ray.tasks import own_errors
from classpull.io.location import Location
from classpull.io.tables import TableFile

TASKS_PER_SLOT = 4


@contextmanager
def _own_context() -> Iterator[None]:
    """Quiet and in order, without changing the settings of the caller's other Datasets."""
    context = DataContext.get_current().copy()
    context.enable_progress_bars = context.print_on_execution_start = False
    context.execution_options.preserve_order = True
    logger = logging.getLogger("ray.data")
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        with DataContext.current(context), own_errors():
            yield
    finally:
        logger.setLevel(level)


def fold_pairs(latents: ray.ObjectRef, pairing: Pairing, device: str, options: dict, slots: int) -> Iterator[Fold]:
    """One Dataset row stands for a block of pairs, which the same operator makes and folds."""
    recipe = ray.put(pairing)

    def fold_blocks(batch: dict[str, np.ndarray]) -> pa.Table:
        torch.set_num_threads(1)
        table, pairs = view(ray.get(latents)).to(pick_device(device)), ray.get(recipe)
        fold = merge(fold_block(pairs.block(index), table) for index in batch["id"].tolist())
        targets = pa.FixedSizeListArray.from_arrays(fold.targets.ravel(), fold.targets.shape[1])
        return pa.table({"rows": fold.rows, "targets": targets, "counts": fold.counts})

    with _own_context():
        count = len(pairing.blocks)
        blocks = ray.data.range(count, override_num_blocks=min(count, TASKS_PER_SLOT * slots))
        folded = blocks.map_batches(fold_blocks, batch_size=None, **options)
        part: pa.Table
        for part in folded.iter_batches(batch_size=None, batch_format="pyarrow"):
            targets = part["targets"].combine_chunks().flatten().to_numpy().reshape(len(part), -1)
            yield Fold(part["rows"].to_numpy(), targets, part["counts"].to_numpy())


def map_table(
    source: TableFile, convert: Callable[[pa.Table], pa.Table], options: dict, folder: Location | None
) -> Iterator[pa.Table]:
    """Yield the converted batches in order. With a `folder`, workers write them there as Parquet instead."""
    converter = ray.put(convert)

    def read(piece: dict[str, np.ndarray]) -> Iterator[pa.Table]:
        torch.set_num_threads(1)
        function = ray.get(converter)
        for index in piece["id"].tolist():
            for part, batch in enumerate(source.batches(pieces[index])):
                if folder:
                    yield _write_part(function(batch), folder / f"part-{index:06}-{part:06}.parquet")
                else:
                    yield function(batch)

    pieces = source.pieces()
    with _own_context():
        mapped = ray.data.range(len(pieces), override_num_blocks=len(pieces)).map_batches(
            read, batch_size=None, **options
        )
        yield from mapped.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=0)


def _write_part(table: pa.Table, where: Location) -> pa.Table:
    from classpull.io.writing import write_table

    write_table([table], where)
    return pa.table({"written": pa.nulls(len(table))})
