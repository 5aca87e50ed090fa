"""The rows that a fit's sample leaves over, as a materialised Ray Dataset."""

import pickle
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import ray

from classpull.data.blocks import Block, Piece
from classpull.engines.ray.data import blocks_of, executed, mapped, quiet, values
from classpull.engines.ray.resources import Room
from classpull.engines.ray.tables import Tables

FETCH_SECONDS = 120
"""Then a block is taken for lost. Training workers may hold every core that could rebuild it."""


class RayStream:
    """Blocks in the object stores, which spill to their nodes' disks."""

    def __init__(self, flows: Sequence[tuple[Tables, Callable[[pa.Table], Block | None]]], room: Room) -> None:
        converted = (tables.converted(partial(_packed, convert)) for tables, convert in flows)
        self.room, self.datasets = room, [executed(dataset.materialize, room) for dataset in converted]
        self.pieces = [Piece(partial(_fetch, ref), 0, n) for kept in self.datasets for ref, n in blocks_of(kept)]

    def map(self, function: Callable[[Block], Any]) -> Iterator[Any]:
        def call(table: pa.Table) -> Iterator[pa.Table]:
            if len(table):
                yield pa.table({"value": [pickle.dumps(function(_unpacked(table)))]})

        for dataset in filter(blocks_of, self.datasets):
            yield from values(mapped(quiet(dataset), call, self.room), self.room)


def _packed(convert: Callable[[pa.Table], Block | None], batch: pa.Table) -> pa.Table | None:
    """A row's cells become bytes, so that rows of any number type can share a table."""
    if (block := convert(batch)) is None:
        return None
    size, data = block.cells[0].nbytes, pa.py_buffer(np.ascontiguousarray(block.cells))
    ends = pa.py_buffer(np.arange(len(block.cells) + 1) * size)
    packed = pa.Array.from_buffers(pa.large_binary(), len(block.cells), [None, ends, data])
    kind = np.full(len(packed), ord(block.cells.dtype.char), np.uint8)
    return pa.table({"cells": packed, "kind": kind, "labels": block.labels, "groups": block.groups})


def _unpacked(table: pa.Table) -> Block:
    kinds, parts = table["kind"].to_numpy(), []
    for places in np.split(np.arange(len(table)), np.flatnonzero(np.diff(kinds)) + 1):
        for chunk in filter(len, table["cells"].slice(places[0], len(places)).chunks):
            start, stop = np.frombuffer(chunk.buffers()[1], np.int64)[[chunk.offset, chunk.offset + len(chunk)]]
            parts.append(np.frombuffer(chunk.buffers()[2][start:stop], chr(kinds[places[0]])).reshape(len(chunk), -1))
    matrix = parts[0] if len(parts) == 1 else np.concatenate(parts)
    return Block(matrix, table["labels"].to_numpy(), table["groups"].to_numpy())


def _fetch(ref: ray.ObjectRef) -> Block:
    return _unpacked(ray.get(ref, timeout=FETCH_SECONDS))
