"""A random forest, for tables whose columns are largely categories. It runs on the CPU whatever the device."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor

from classpull.numerics.devices import on
from classpull.teachers.base import Evidence, Opinion
from classpull.teachers.calibration import FOR_SCORES, best_sharpness

TREES = 100
MOST_CLASSES = 20


@dataclass(frozen=True)
class ForestTeacher:
    def fit(self, evidence: Evidence) -> list[Opinion]:
        known, n_classes = evidence.labelled, evidence.rows.n_classes
        few_values = (known.sort(0).values.diff(dim=0) > 0).sum(0) <= 2
        if 4 * int(few_values.sum()) < known.shape[1] or n_classes > MOST_CLASSES or len(evidence.validated) < 20:
            return []
        X, y = known.cpu().numpy(), evidence.rows.labels
        if len(np.unique(y)) < n_classes:  # a split has held a whole class out
            return []
        forest, votes = _forest(X, evidence), np.zeros((len(y), n_classes), np.float32)
        # A row's trees are those that drew no row of its group, unless large groups leave too few of them.
        groups, counts = np.unique(evidence.rows.groups, return_inverse=True)[1], np.zeros((len(y), 1))
        for tree, drawn in zip(forest.estimators_, forest.estimators_samples_, strict=True):
            unseen = ~np.isin(groups, groups[drawn])
            votes += tree.predict_proba(X) * unseen[:, None]
            counts[unseen] += 1
        if np.median(counts) < TREES / 10:
            return []
        scores = on((votes / counts.clip(min=1)).astype(np.float32), known)[evidence.validated]
        sharpness = best_sharpness(scores, evidence.truth, FOR_SCORES)

        def predict(rows: Tensor) -> Tensor:
            return (on(forest.predict_proba(rows.cpu().numpy()), rows).float() * sharpness).softmax(1)

        return [Opinion((scores * sharpness).softmax(1), predict)]


def _forest(X: np.ndarray, evidence: Evidence) -> Any:
    from sklearn.ensemble import RandomForestClassifier  # slow to load, and most tables do without

    forest, rows = RandomForestClassifier(TREES, min_samples_leaf=2, random_state=evidence.seed), evidence.rows
    return forest.fit(X, rows.labels, None if rows.all_weights is None else rows.weights)
