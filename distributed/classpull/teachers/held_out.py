"""Held-out opinions for features that the labels have shaped."""

from collections.abc import Sequence

import torch
from torch import Tensor

from classpull.data.splits import assign_splits
from classpull.features.base import Relevance, relevance
from classpull.numerics.devices import on
from classpull.teachers.base import Evidence, Teacher
from classpull.teachers.blending import blend

SPLITS = 5


def reweighed_held_out(evidence: Evidence, teachers: Sequence[Teacher], weighed: Relevance) -> Tensor:
    """Probabilities (v, classes) for the validated rows, from weights and teachers that never saw them.

    A teacher's own held-out opinion rests on weights that every label helped to choose. With hundreds of features
    and dozens of rows, that alone makes noise look perfectly separable.
    """
    rows, labels, n_classes = evidence.rows[evidence.validated.cpu().numpy()], evidence.truth, evidence.rows.n_classes
    plain, splits = (
        evidence.everything[evidence.validated] / weighed.weights,
        assign_splits(rows.labels, rows.groups, SPLITS, evidence.seed),
    )
    found = plain.new_zeros(len(rows), n_classes)
    for split in range(splits.max() + 1):
        held = on(splits == split, plain)
        features = plain * relevance(plain[~held], labels[~held], n_classes, weighed.steepness)
        seen, places = features[~held], torch.arange(int((~held).sum()), device=plain.device)
        part = Evidence(rows[splits != split], places, seen, seen, evidence.seed)
        opinions = [opinion for teacher in teachers for opinion in teacher.fit(part)]
        guessed = blend(opinions, part, features[held]).final.unlabelled
        assert guessed is not None
        found[held, : guessed.shape[1]] = guessed
    return found
