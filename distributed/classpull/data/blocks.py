"""Rows that no one process holds. They lie about a cluster in blocks."""

import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from classpull.numerics.algebra import chunks
from classpull.numerics.devices import on


class Block(NamedTuple):
    cells: np.ndarray  # (n, d), in the narrowest type that holds them
    labels: np.ndarray  # (n,): a class from 0, or -1
    groups: np.ndarray  # (n,): a hash of the row's group, or 0

    @classmethod
    def joined(cls, blocks: Sequence[Block]) -> Block:
        return blocks[0] if len(blocks) == 1 else cls(*map(np.concatenate, zip(*blocks, strict=True)))

    def checksums(self) -> list[int]:
        return [zlib.crc32(np.ascontiguousarray(column).data) for column in self]

    def part(self, which: np.ndarray | slice) -> Block:
        return Block(*(column[which] for column in self))

    def batches(self, device: torch.device) -> Iterator[tuple[Tensor, Tensor]]:
        """The labelled rows' cells and classes."""
        known, done = self if self.labels.min() >= 0 else self.part(self.labels >= 0), 0
        for cells in chunks(known.cells):
            yield as_floats(cells, device), on(known.labels[done : done + len(cells)], device)
            done += len(cells)


def as_floats(cells: np.ndarray, device: torch.device) -> Tensor:
    """They travel to the device in their narrow type."""
    return on(cells, device).to(torch.float32 if np.can_cast(cells.dtype, np.float32) else torch.float64)


class Piece(NamedTuple):
    """Some rows of a block, which any worker can fetch."""

    fetch: Callable[[], Block]
    start: int
    stop: int


class Stream(Protocol):
    @property
    def pieces(self) -> list[Piece]:
        """Each block, whole."""

    def map[T](self, function: Callable[[Block], T]) -> Iterator[T]:
        """The function's small result for each stretch of rows, in order. It runs where they lie."""


@dataclass(frozen=True)
class Rest:
    """The rows that a fit's sample leaves over."""

    stream: Stream
    class_sizes: np.ndarray  # with the sample's rows
    n_labelled: int
    n_unlabelled: int
    sample_groups: np.ndarray  # the hashes of the groups of the sample's labelled rows


def shards(pieces: Sequence[Piece], count: int) -> list[list[Piece]]:
    """The rows in `count` shards of one size. Blocks are dealt round, so that each shard spans all the data."""
    dealt = [piece for first in range(count) for piece in pieces[first::count]]
    ends = np.cumsum([piece.stop for piece in dealt]).tolist()
    cuts = [ends[-1] * shard // count for shard in range(count + 1)]
    return [
        [
            Piece(piece.fetch, max(0, low - first), min(piece.stop, high - first))
            for piece, end in zip(dealt, ends, strict=True)
            if (first := end - piece.stop) < high and end > low and low < high
        ]
        or dealt
        for low, high in pairwise(cuts)
    ]
