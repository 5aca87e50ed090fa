"""Tables as Ray Datasets: reading, converting, keeping and writing them."""

import math
import pickle
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import pyarrow as pa
import ray
from pyarrow import dataset as arrow_dataset
from ray.data import DataContext, Dataset
from ray.data.datasource import FilenameProvider
from ray.data.extensions import ArrowTensorArray

from classpull.data import cells
from classpull.engines.ray.data import blocks_of, executed, hushed, mapped, numbers, quiet, results, values
from classpull.engines.ray.resources import Room
from classpull.io import parquet
from classpull.io.location import Location
from classpull.io.tables import TableFile

BLOCK_BYTES = 8 << 20
WIDE = 2000
"""Ray's reader spends time on every column of every block, which past this many outweighs the reading."""
FILE_CELLS = 1 << 28
"""Ray reads a file in one task. With larger files than this, other tasks convert what it reads."""


@dataclass(frozen=True)
class Tables:
    """A table that is read anew, in order and in batches, for each use."""

    dataset: Dataset
    plain: Callable[[pa.Table], Iterator[pa.Table]]  # from a block of it to batches with the types that we read
    room: Room
    file: TableFile | None = None

    @classmethod
    def of(cls, source: TableFile | Dataset, room: Room) -> Tables:
        if not isinstance(source, TableFile):
            return cls(_small_blocks(Dataset.copy(source, _deep_copy=True)), lambda block: iter([widened(block)]), room)
        if isinstance(parts := source.content, parquet.Parts) and parts.are_alike and len(parts.types) <= WIDE:
            first = parquet.Parts(parts.parts[:1], parts.types, [])
            return cls(_read_parquet(parts), lambda block: iter([first.plain(block)]), room, source)
        pieces, shared = source.pieces(), ray.put(source)  # text, and parts that differ, need our own rules

        def batches(block: pa.Table) -> Iterator[pa.Table]:
            return (batch for number in block["item"].to_pylist() for batch in ray.get(shared).batches(pieces[number]))

        return cls(_small_blocks(numbers(len(pieces))), batches, room, source)

    @cached_property
    def names(self) -> list[str]:
        if self.file:
            return self.file.names
        return next((widened(block).column_names for block in results(self.dataset.limit(1), self.room)), [])

    def converted(self, convert: Callable[[pa.Table], pa.Table | None], dataset: Dataset | None = None) -> Dataset:
        plain = self.plain

        def converted(block: pa.Table) -> Iterator[pa.Table]:
            return (found for batch in plain(block) if len(batch) and (found := convert(batch)))

        return mapped(self.dataset if dataset is None else dataset, converted, self.room)

    def map(self, function: Callable[[pa.Table], Any], columns: list[str]) -> Iterator[Any]:
        """The function's small result for each batch, which has at least these columns."""
        held = self.dataset.columns(fetch_if_missing=False) or []
        narrow = self.dataset.select_columns(columns) if set(columns) <= set(held) - {"item"} else None
        return values(
            self.converted(lambda batch: pa.table({"value": [pickle.dumps(function(batch))]}), narrow), self.room
        )

    def kept(self, convert: Callable[[pa.Table], pa.Table]) -> list[ray.ObjectRef]:
        return [ref for ref, _ in blocks_of(executed(self.converted(convert).materialize, self.room))]

    def batches(self, convert: Callable[[pa.Table], pa.Table]) -> Iterator[pa.Table]:
        return results(self.converted(convert), self.room)

    def write(self, convert: Callable[[pa.Table], pa.Table], folder: Location) -> None:
        """As Parquet parts whose names sort in the table's order."""
        options = {"filesystem": folder.system, "try_create_dir": False, "filename_provider": _PartNames()}
        executed(partial(self.converted(convert).write_parquet, folder.path, **options), self.room)


class _PartNames(FilenameProvider):
    def get_filename_for_task(self, write_uuid: str, task_index: int) -> str:
        return f"part-{task_index:08}-{write_uuid}.parquet"


def _read_parquet(parts: parquet.Parts) -> Dataset:
    """With Ray's older reader. The newer packs row groups out of order, and starts eight actors for each pass."""
    context = DataContext.get_current().copy()
    context.use_datasource_v2, context.enable_progress_bars, context.target_max_block_size = False, False, BLOCK_BYTES
    large = max(part.n_rows for part in parts.parts) * len(parts.types) > FILE_CELLS
    with DataContext.current(context), hushed():
        dataset = ray.data.read_parquet(
            [part.where.path for part in parts.parts],
            filesystem=parts.parts[0].where.system,
            partitioning=None,
            file_extensions=None,
            override_num_blocks=math.ceil(parts.n_rows * len(parts.types) / BLOCK_BYTES) if large else len(parts.parts),
            fragment_scan_options=arrow_dataset.ParquetFragmentScanOptions(page_checksum_verification=True),
        )
    return quiet(dataset)


def _small_blocks(dataset: Dataset) -> Dataset:
    dataset.context.target_max_block_size = BLOCK_BYTES
    return quiet(dataset)


def widened(block: pa.Table) -> pa.Table:
    """With plain types, and with a column `x[0]`, `x[1]` and so on for each number in the arrays of a column `x`."""
    columns = {}
    for name, column in zip(block.column_names, block.columns, strict=True):
        if (arrays := _arrays(column)) is None:
            columns[name] = cells.as_type(column, cells.plain_type(column.type))
        else:
            columns |= {f"{name}[{i}]": part for i, part in enumerate(arrays.reshape(len(block), -1).T.copy())}
    return pa.table(columns)


def _arrays(column: pa.ChunkedArray) -> np.ndarray | None:
    if not len(column) or None in (shape := getattr(column.type, "shape", (None,))):
        return None
    found = [getattr(chunk, "to_numpy_ndarray", chunk.to_numpy)() for chunk in column.chunks]
    return np.concatenate(found).reshape(len(column), *shape) if found[0].dtype.kind in "biuf" else None


def transformed(dataset: Dataset, convert: Callable[[pa.Table], pa.Table]) -> Dataset:
    """The user's own lazy Dataset, with its own settings. Arrays come back as arrays."""

    def classpull(block: pa.Table) -> Iterator[pa.Table]:
        if len(block):
            result = convert(widened(block))
            columns = dict(zip(result.column_names, result.columns, strict=True))
            for name in block.column_names:
                if name not in columns and f"{name}[0]" in columns:
                    shape = block[name].type.shape
                    parts = [columns.pop(f"{name}[{i}]").to_numpy() for i in range(math.prod(shape))]
                    columns[name] = ArrowTensorArray.from_numpy(np.stack(parts, 1).reshape(len(block), *shape))
            yield pa.table({name: columns.pop(name) for name in block.column_names if name in columns} | columns)

    return dataset.map_batches(classpull, batch_size=None, batch_format="pyarrow")
