"""One training worker's shard of the streamed rows, as batches."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import count

import numpy as np
import torch
from torch import Tensor

from classpull.data.blocks import Block, Piece, Stream, as_floats, shards
from classpull.numerics.devices import on
from classpull.numerics.sampling import stream_seed
from classpull.teachers.view import View

WINDOW = 16
"""Blocks are shuffled together this many at a time. They are evenly spaced, since files are often sorted by class."""


@dataclass(frozen=True)
class Feed:
    view: View
    class_weights: np.ndarray
    held_groups: np.ndarray
    """Of the validation rows. Their labels are not learned."""
    pieces: list[Piece]

    def batches(self, size: int, done: int, seed: int, device: torch.device) -> Iterator[tuple[Tensor, ...]]:
        """Features, classes (-1 for none) and weights, endlessly. `done` batches are passed over unread."""
        view, waiting, have = self.view.to(device), [], 0
        for window, order in self._windows(done * size, seed):
            while len(order):
                taken, order = np.split(order, [size - have])
                waiting.append(window.part(taken))
                if (have := have + len(taken)) == size:
                    (cells, labels, groups), waiting, have = Block.joined(waiting), [], 0
                    weights = np.where(labels < 0, 1, self.class_weights[labels]) * ~np.isin(groups, self.held_groups)
                    yield view.of_cells(as_floats(cells, device)), on(labels, device), on(weights, device).float()

    def _windows(self, skipped: int, seed: int) -> Iterator[tuple[Block, np.ndarray]]:
        """Each window's rows with the order to take them in, pass after pass."""
        n_windows = -(-len(self.pieces) // WINDOW)
        for number in count():
            pieces = self.pieces[number % n_windows :: n_windows]
            if skipped < (size := sum(piece.stop - piece.start for piece in pieces)):
                window = Block.joined([piece.fetch().part(slice(piece.start, piece.stop)) for piece in pieces])
                yield window, np.random.default_rng(stream_seed(seed, "window", number)).permutation(size)[skipped:]
            skipped = max(0, skipped - size)


@dataclass(frozen=True)
class Streamed:
    stream: Stream
    feed: Feed  # with no pieces

    def feeds(self, count: int) -> list[Feed]:
        return [replace(self.feed, pieces=pieces) for pieces in shards(self.stream.pieces, count)]
