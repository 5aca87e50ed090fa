"""A fit's rows. Each has a number that no subset changes."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from classpull.numerics.algebra import batch_rows, dense, joined
from classpull.numerics.devices import on
from classpull.numerics.sampling import even_sample, sample


@dataclass(frozen=True)
class Rows:
    """Rows in the user's units, with NaN for a missing cell. They are made dense a batch at a time."""

    blocks: tuple[Any, ...]  # float arrays or CSR matrices, whose rows are numbered straight through
    all_labels: np.ndarray  # by row number: a class from 0, or -1
    all_groups: np.ndarray  # by row number: rows that share one stay on one side of every split
    numbers: np.ndarray  # of the rows in this subset
    embedder: Any = None  # for photographs: what makes their embeddings
    embeddings: np.ndarray | None = None  # by row number
    all_weights: np.ndarray | None = None  # by row number: the user's, above 0, with a mean of 1 over labelled rows

    @classmethod
    def of(cls, X: Any, labels: np.ndarray, groups: np.ndarray | None = None, unlabelled: Any = None) -> Rows:
        blocks, more = ((X,), 0) if unlabelled is None else ((X, unlabelled), unlabelled.shape[0])
        groups = np.arange(len(labels)) if groups is None else groups
        groups = np.concatenate([groups, groups.max() + 1 + np.arange(more)])
        return cls(blocks, np.concatenate([labels, np.full(more, -1)]), groups, np.arange(len(groups)))

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, which: np.ndarray | slice) -> Rows:
        """A subset, by a mask or by places. The cells are not copied."""
        return replace(self, numbers=self.numbers[which])

    @property
    def width(self) -> int:
        return self.blocks[0].shape[1]

    @cached_property
    def labels(self) -> np.ndarray:
        return self.all_labels[self.numbers]

    @property
    def groups(self) -> np.ndarray:
        return self.all_groups[self.numbers]

    @property
    def weights(self) -> np.ndarray:
        return np.ones(len(self), np.float32) if self.all_weights is None else self.all_weights[self.numbers]

    @property
    def n_classes(self) -> int:
        return int(self.labels.max()) + 1

    @property
    def inputs(self) -> Rows:
        """What features are made of: the rows' embeddings if they have any, and otherwise the rows."""
        if self.embeddings is None:
            return self
        return replace(self, blocks=(self.embeddings,), embedder=None, embeddings=None)

    @property
    def labelled(self) -> Rows:
        return self[self.labels >= 0]

    @property
    def unlabelled(self) -> Rows:
        return self[self.labels < 0]

    def sample(self, most: int, seed: int) -> Rows:
        return self[sample(len(self), most, seed)]

    def even_sample(self, most: int, seed: int) -> Rows:
        """Of labelled rows, from each class in turn."""
        return self[even_sample(self.labels, most, seed)]

    def by_weight(self, seed: int) -> Rows:
        """For work that counts rows alike: all the heavy ones, and light ones by chance in proportion to weight."""
        if self.all_weights is None:
            return self
        kept = np.random.default_rng(seed).random(len(self)) * np.quantile(self.weights, 0.75) < self.weights
        return self[kept] if kept.sum() >= 10 else self

    def array(self) -> np.ndarray:
        """The cells (n, width). Consecutive rows of one dense block are not copied."""
        parts, start = [], 0
        for block in self.blocks:
            own = (self.numbers >= start) & (self.numbers < start + block.shape[0])
            if len(places := self.numbers[own] - start):
                run = slice(places[0], places[-1] + 1) if (np.diff(places) == 1).all() else places
                parts.append((own, dense(block[run])))
            start += block.shape[0]
        if len(parts) == 1:
            return parts[0][1]
        cells = np.empty((len(self), self.width), np.result_type(*(block.dtype for block in self.blocks)))
        for own, part in parts:
            cells[own] = part
        return cells

    def tensor(self, device: torch.device) -> Tensor:
        return on(self.array(), device)

    def batches(self) -> Iterator[Rows]:
        """At least one, though it be empty."""
        size = batch_rows(self.width)
        return (self[start : start + size] for start in range(0, max(1, len(self)), size))

    def map(self, compute: Callable[[Tensor], Tensor], device: torch.device) -> Tensor:
        """`compute` of each batch of cells, as one tensor."""
        return joined((compute(batch.tensor(device)) for batch in self.batches()), len(self))
