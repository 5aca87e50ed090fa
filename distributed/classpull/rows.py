"""Parting a fit's rows into labelled and unlabelled. Workers do it too, so it needs no scikit-learn."""

from typing import Any

import numpy as np

from classpull.core.numerics import sample
from classpull.core.preparation import Rows
from classpull.core.scaling import ColumnStats
from classpull.data.copies import linked
from classpull.data.labels import Labels, encode_groups
from classpull.errors import InputError

FAR = 3.5
"""Unlabelled rows are on another scale if most lie this many deviations from the labelled rows' mean."""


def split_rows(X: np.ndarray, labels: Labels, unlabelled: np.ndarray | None, groups: Any) -> Rows:
    known = slice(None) if labels.known.all() else labels.known
    others = X[~labels.known]
    if unlabelled is not None:
        _check_same_scale(X[known], unlabelled)
        others = np.concatenate([others, unlabelled]) if len(others) else unlabelled
    groups = None if groups is None else encode_groups(groups, len(X))[known]
    labelled, codes = X[known], labels.codes[known]
    groups = linked(labelled, codes, groups)
    return Rows(labelled, codes, others, groups if 1 < len(np.unique(groups)) < len(groups) else None)


def _check_same_scale(labelled: np.ndarray, unlabelled: np.ndarray) -> None:
    ours, theirs = (part[sample(len(part), 2000, 0)] for part in (labelled, unlabelled))
    stats = ColumnStats.of(ours)
    spread = float(stats.std.square().mean().sqrt())
    if len(ours) < 10 or not spread:
        return
    distance = np.quantile(np.sqrt(np.mean(np.nan_to_num(theirs - stats.mean.numpy()) ** 2, 1)), 0.25) / spread
    ratio = float(ColumnStats.of(theirs).std.square().mean().sqrt()) / spread
    if distance > FAR or (len(theirs) >= 10 and 0 < ratio < 0.1):
        raise InputError(
            f"The unlabelled rows are on a different scale from X: they lie {distance:.3g} deviations from its "
            f"mean, with {ratio:.3g} times its spread. Scale both alike. In a Pipeline, turn on metadata "
            "routing and set transform_input=['X_unlabeled']."
        )
