"""The features and teachers of a fit, asked for their opinion without training a network."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from classpull.data.rows import Rows
from classpull.data.splits import assign_splits
from classpull.features.base import Candidate
from classpull.features.choice import Choice, choose_features
from classpull.numerics.devices import on
from classpull.teachers.base import SPLITS, VALIDATED_ROWS, Evidence, Teacher
from classpull.teachers.blending import Blend, blend
from classpull.teachers.held_out import unflattered
from classpull.teachers.view import View

TAUGHT_ROWS = 2000
"""Of more labelled rows, a panel learns from this many."""


@dataclass(frozen=True)
class Panel:
    candidates: Sequence[Candidate]
    teachers: Sequence[Teacher]
    device: torch.device
    seed: int

    def ask(self, rows: Rows, n_classes: int, validated: int = 300) -> Answer:
        """Fit to the labelled rows, with the help of the unlabelled ones. Teachers are compared on `validated` rows."""
        labelled, unlabelled = rows.labelled.even_sample(TAUGHT_ROWS, self.seed), rows.unlabelled
        view = View((choice := choose_features(labelled, self.candidates, self.device, self.seed)).features)
        known = view(labelled)
        unknown = view(unlabelled) if len(unlabelled) else known[:0]
        evidence = Evidence.of(labelled, known, unknown, self.seed, validated)
        return Answer(choice, evidence, blend(self.teachers, evidence, evidence.shortened(unknown)), n_classes)

    def held_out(self, rows: Rows, trusted: np.ndarray) -> Tensor:
        """(n, classes) for labelled rows, from fits to `trusted` ones that saw neither the row nor its group."""
        found = torch.zeros(len(rows), rows.n_classes, dtype=torch.float32, device=self.device)
        if trusted.sum() <= VALIDATED_ROWS:
            answer = self.ask(rows[trusted], rows.n_classes, VALIDATED_ROWS)
            # A row that is left out is judged by all the others, which must not include its own group.
            apart = ~np.isin(rows.groups, rows.groups[trusted])
            if len(answer.evidence.truth) and (trusted | apart).all():
                own = unflattered(
                    answer.blended.average.held_out, answer.evidence, self.teachers, answer.choice.relevance
                )
                found[on(trusted, found)] = answer.padded(own)
                found[on(apart, found)] = answer(rows[apart])
                return found
        splits = assign_splits(rows.labels, rows.groups, SPLITS, self.seed)
        for held in (splits == split for split in np.unique(splits)):
            found[on(held, found)] = self.ask(rows[trusted & ~held], rows.n_classes)(rows[held])
        return found


@dataclass(frozen=True)
class Answer:
    choice: Choice
    evidence: Evidence
    blended: Blend
    n_classes: int

    def __call__(self, rows: Rows) -> Tensor:
        """(n, classes) for other rows."""
        predict, features = self.blended.average.predict, self.choice.features
        assert predict is not None
        if not len(rows):
            return features.gain.new_zeros(0, self.n_classes)
        return self.padded(
            rows.map(lambda cells: predict(self.evidence.shortened(features(cells))), features.mean.device)
        )

    def padded(self, probabilities: Tensor) -> Tensor:
        """With zeros for the last classes, if the teachers saw no row of them."""
        return F.pad(probabilities, (0, self.n_classes - probabilities.shape[1]))
