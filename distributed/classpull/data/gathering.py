"""From checked arrays to a fit's `Rows`. Workers do it too, so it needs no scikit-learn."""

from dataclasses import replace
from typing import Any

import numpy as np

from classpull.data.copies import linked
from classpull.data.labels import Labels, encode_groups
from classpull.data.rows import Rows
from classpull.data.statistics import ColumnStats
from classpull.errors import InputError
from classpull.numerics.algebra import BATCH_CELLS
from classpull.numerics.devices import CPU

FAR = 3.5
"""Unlabelled rows are on another scale if most lie this many deviations from the labelled rows' mean."""


def gather(X: Any, labels: Labels, unlabelled: Any = None, groups: Any = None, weights: Any = None) -> Rows:
    """Copies among the labelled rows are found here, once, and become groups."""
    together = np.arange(X.shape[0]) if groups is None else encode_groups(groups, X.shape[0])
    known = slice(None) if labels.known.all() else labels.known
    renamed = np.arange(together.max() + 1)
    if labels.known.any():
        # Each set of linked groups takes the number of its first, which unlabelled rows of those groups take too.
        _, first, sets = np.unique(linked(X[known], labels.codes[known], together[known]), True, True)
        renamed[together[known]] = together[known][first][sets]
    rows = Rows.of(X, labels.codes, renamed[together], unlabelled)
    if unlabelled is not None:
        _check_same_scale(rows.labelled, rows[X.shape[0] :])
    if weights is None or np.ptp(weights := weights / weights[known].max()) == 0:
        return rows
    weights = (weights / weights[known].mean()).clip(1e-6).astype(np.float32)
    return replace(rows, all_weights=np.pad(weights, (0, len(rows) - len(weights)), constant_values=1))


def _check_same_scale(labelled: Rows, unlabelled: Rows) -> None:
    most = min(2000, max(10, BATCH_CELLS // labelled.width))
    ours, theirs = labelled.even_sample(most, 0), unlabelled.sample(most, 0)
    stats, others = ColumnStats.of(ours, CPU), ColumnStats.of_all(theirs, CPU)
    if len(ours) < 10 or not (spread := float(stats.std.square().mean().sqrt())):
        return
    cells = theirs.tensor(CPU)
    distance = float((cells - stats.mean).nan_to_num().square().mean(1).sqrt().quantile(0.25)) / spread
    ratio = float(others.std.square().mean().sqrt()) / spread
    # Rows that are only emptier have less spread too, but the cells that they do have are as large.
    emptier = 2 * cells.count_nonzero() < cells.numel() and 10 * others.high.max() > stats.high.max()
    if distance > FAR or (len(theirs) >= 10 and 0 < ratio < 0.1 and not emptier):
        raise InputError(
            f"The unlabelled rows are on a different scale from X: they lie {distance:.3g} deviations from its "
            f"mean, with {ratio:.3g} times its spread. Scale both alike. In a Pipeline, turn on metadata "
            "routing and set transform_input=['X_unlabeled']."
        )
