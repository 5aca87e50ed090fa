"""The first paper's Algorithm 1, and the fold that makes its pairs cheap.

For a row i with partners P, sum_j |f(z_i) - z_j|^2 = |P| |f(z_i) - mean_j z_j|^2 + a constant. So any
set of pairs folds, exactly, into one target and one count a row.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import NamedTuple

import numpy as np
from torch import Tensor
from torch.nn import functional as F

from classpull.numerics.devices import on
from classpull.numerics.sampling import stream_seed

PAIRS_PER_BLOCK = 1 << 21


class PairBlock(NamedTuple):
    """Ordered pairs of one class: `rows[i]` is paired with each of `partners[i]`."""

    rows: np.ndarray  # (r,)
    partners: np.ndarray  # (r, partners a row)


class Fold(NamedTuple):
    """What the pairs of some rows amount to."""

    rows: np.ndarray  # (r,)
    targets: np.ndarray  # (r, latent_size): the mean of the row's partners, or the row if it has none
    counts: np.ndarray  # (r,): the row's pairs


@dataclass(frozen=True)
class Pairing:
    """All pairs of the labelled rows, as blocks that can be made in any order, anywhere."""

    members: list[np.ndarray]  # each class's rows
    partners: int | None
    seed: int

    @classmethod
    def of(cls, labels: np.ndarray, partners: int | None, seed: int) -> Pairing:
        order = np.argsort(labels, kind="stable").astype(np.int32)
        return cls(np.split(order, np.bincount(labels).cumsum()[:-1]), partners, seed)

    @cached_property
    def first_blocks(self) -> np.ndarray:
        """(classes + 1,): the number of each class's first block, then the count of all."""
        return np.cumsum([0, *(-(-len(rows) // self._rows_a_block(rows)) for rows in self.members)])

    @property
    def n_blocks(self) -> int:
        return int(self.first_blocks[-1])

    def block(self, index: int) -> PairBlock:
        label = int(np.searchsorted(self.first_blocks, index, "right")) - 1
        rows = self.members[label]
        count, size = self._partners_a_row(rows), self._rows_a_block(rows)
        start = (index - self.first_blocks[label]) * size
        own = np.arange(start, min(start + size, len(rows)), dtype=np.int32)[:, None]
        if count == len(rows) - 1:  # everyone before the row, then everyone after it
            partners = np.where(np.arange(count, dtype=np.int32) < own, rows[:-1], rows[1:])
        else:
            rng = np.random.default_rng(stream_seed(self.seed, "partners", index))
            others = np.stack([rng.choice(len(rows) - 1, count, replace=False) for _ in own])
            partners = rows[others + (others >= own)]
        return PairBlock(rows[own[:, 0]], partners)

    def _partners_a_row(self, rows: np.ndarray) -> int:
        return min(len(rows) - 1, self.partners or len(rows))

    def _rows_a_block(self, rows: np.ndarray) -> int:
        return max(1, PAIRS_PER_BLOCK // max(1, self._partners_a_row(rows)))


def fold_block(block: PairBlock, latents: Tensor) -> Fold:
    """Fold every pair of a block against latents (n, latent_size). Each row sums in a fixed order."""
    count = block.partners.shape[1]
    partners = block.partners if count else block.rows[:, None]
    sums = F.embedding_bag(on(partners, latents), latents, mode="sum")
    return Fold(block.rows, (sums / max(count, 1)).cpu().numpy(), np.full(len(block.rows), count))


def merge(folds: Iterable[Fold], n_rows: int) -> Fold:
    """Put the folds of all blocks in row order, each as it comes."""
    first = next(folds := iter(folds))
    whole = Fold(
        np.arange(n_rows), np.empty_like(first.targets, shape=(n_rows, first.targets.shape[1])), np.empty(n_rows, int)
    )
    for fold in chain([first], folds):
        whole.targets[fold.rows], whole.counts[fold.rows] = fold.targets, fold.counts
    return whole


def count_pairs(sizes: np.ndarray, partners: int | None) -> int:
    return sum(size * min(size - 1, partners or size) for size in sizes.tolist())


def closed_fold(latents: np.ndarray, labels: np.ndarray, means: np.ndarray, sizes: np.ndarray) -> Fold:
    """The fold of all pairs without making them: the class mean, leaving the row itself out.

    The classes' `means` and `sizes` may be those of more rows than are given.
    """
    counts, centres = sizes[labels] - 1, means[labels]
    targets = centres + (centres - latents) / np.maximum(counts, 1)[:, None].astype(latents.dtype)
    return Fold(np.arange(len(labels)), targets, counts)
