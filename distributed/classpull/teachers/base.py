"""What a teacher is given, and what it answers."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from classpull.data.rows import Rows
from classpull.data.splits import assign_splits, can_be_validated
from classpull.features.span import Span
from classpull.numerics.devices import on
from classpull.numerics.sampling import even_sample, sampled

SPLITS = 5
VALIDATED_ROWS = 1000
"""Teachers are compared on this many rows, since the cost grows with their cube."""
EXAMPLE_ROWS = 300
"""Of the unlabelled rows, for teachers that learn their scatter."""
SPAN_ROWS = 3000


@dataclass(frozen=True)
class Evidence:
    """A fit's rows, with their features."""

    rows: Rows  # the labelled ones
    validated: Tensor  # (v,): the places among them on which opinions are scored. It may be empty.
    labelled: Tensor  # (n, width): their features, or shorter coordinates with the same distances
    unlabelled: Tensor  # (at most a few hundred, width): some of the unlabelled rows, likewise
    everything: Tensor  # (n + u, features): the labelled and then the unlabelled rows' features in full
    seed: int
    span: Span | None = None  # what makes the shorter coordinates

    @classmethod
    def of(cls, rows: Rows, known: Tensor, unknown: Tensor, seed: int, most: int = VALIDATED_ROWS) -> Evidence:
        """Of labelled rows, their features, and the features of unlabelled rows. At `most` this many are validated."""
        weighty = np.flatnonzero(np.isin(rows.numbers, rows.by_weight(seed).numbers))
        validated = weighty[even_sample(rows.labels[weighty], most, seed)]
        if not can_be_validated(rows.labels, rows.groups).any():
            validated = validated[:0]
        everything = torch.cat([known, unknown]) if len(unknown) else known
        examples = sampled(unknown, EXAMPLE_ROWS, seed)
        span = Span.of(torch.cat([known, examples])) if len(known) <= min(SPAN_ROWS, known.shape[1]) else None
        known, examples = (span(known), span(examples)) if span else (known, examples)
        return cls(rows, on(validated, known), known, examples, everything, seed, span)

    def shortened(self, features: Tensor) -> Tensor:
        """Rows like `everything` -> rows like `labelled`."""
        return self.span(features) if self.span else features

    @cached_property
    def labels(self) -> Tensor:
        return on(self.rows.labels, self.labelled)

    @cached_property
    def weights(self) -> Tensor:
        return on(self.rows.weights, self.labelled)

    @cached_property
    def truth(self) -> Tensor:
        """The classes of the validated rows."""
        return self.labels[self.validated]

    @cached_property
    def validated_groups(self) -> np.ndarray:
        """(v,): numbers from 0."""
        return np.unique(self.rows.groups[self.validated.cpu().numpy()], return_inverse=True)[1]

    @cached_property
    def splits(self) -> Tensor:
        """(n,): the split that holds each labelled row out, for teachers that have to be refitted."""
        return on(assign_splits(self.rows.labels, self.rows.groups, SPLITS, self.seed), self.labelled)

    def held_out_masks(self) -> list[Tensor]:
        return [self.splits == split for split in self.splits.unique()]


@dataclass(frozen=True)
class Opinion:
    """Class probabilities from one classifier. It has `predict`, or else knows only the `unlabelled` rows."""

    held_out: Tensor  # (v, classes): for the validated rows, from fits that saw neither the row nor its group
    predict: Callable[[Tensor], Tensor] | None = None  # for rows (m, width) like `Evidence.labelled`
    unlabelled: Tensor | None = None  # (u, classes)


class Teacher(Protocol):
    def fit(self, evidence: Evidence) -> list[Opinion]:
        """One opinion for each of its variants, or none if it has nothing to go on."""
