"""Held-out opinions for features that the labels have shaped."""

from collections.abc import Sequence

import torch
from torch import Tensor

from classpull.features.base import Relevance, relevance
from classpull.features.span import Span
from classpull.teachers.base import Evidence, Teacher
from classpull.teachers.blending import blend


def unflattered(own: Tensor, evidence: Evidence, teachers: Sequence[Teacher], weighed: Relevance | None) -> Tensor:
    """The teachers' `own` held-out probabilities (v, classes), or else those from weights that never saw the row.

    A teacher's own held-out opinion rests on weights that every label helped to choose. With hundreds of features
    and dozens of rows, that alone makes noise look perfectly separable.
    """
    if not weighed or 2 * len(weighed.weights) <= len(evidence.rows) or evidence.validated_groups.max() < 2:
        return own
    rows, labels, n_classes = evidence.rows[evidence.validated.cpu().numpy()], evidence.truth, evidence.rows.n_classes
    plain, splits = evidence.everything[evidence.validated] / weighed.weights, evidence.splits[evidence.validated]
    found = plain.new_zeros(len(rows), n_classes)
    for held in (splits == split for split in splits.unique()):
        features = plain * relevance(plain[~held], labels[~held], n_classes, weighed.steepness)
        features = Span.of(features[~held])(features) if len(plain) <= plain.shape[1] else features
        seen, places = features[~held], torch.arange(int((~held).sum()), device=plain.device)
        part = Evidence(rows[(~held).cpu().numpy()], places, seen, seen[:0], seen, evidence.seed)
        guessed = blend(teachers, part, features[held]).final.unlabelled
        assert guessed is not None
        found[held, : guessed.shape[1]] = guessed
    return found
