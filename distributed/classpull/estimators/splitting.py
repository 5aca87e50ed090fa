"""Cross-validation for data with unlabelled rows."""

from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np
from sklearn.model_selection import BaseCrossValidator

from classpull.core.kernels import folds_of
from classpull.errors import InputError
from classpull.labels import encode_groups, encode_labels


class LabelledKFold(BaseCrossValidator):
    """Stratified folds of the labelled rows. Unlabelled rows are in every training fold and no test fold.

    With `groups`, a group stays whole, so a test group's unlabelled rows are left out of that training fold.
    """

    __metadata_request__split: ClassVar = {"groups": True}

    def __init__(self, n_splits: int = 5, *, unlabeled_value: Any = "auto", random_state: int = 0) -> None:
        self.n_splits = n_splits
        self.unlabeled_value = unlabeled_value
        self.random_state = random_state

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        return self.n_splits

    def split(self, X: Any, y: Any = None, groups: Any = None) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        labels = encode_labels(y, self.unlabeled_value)
        known = np.flatnonzero(labels.known)
        groups = np.arange(len(labels.codes)) if groups is None else encode_groups(groups, len(labels.codes))
        if (count := len(np.unique(groups[known]))) < self.n_splits:
            raise InputError(f"{self.n_splits} folds need as many labelled rows or groups, but there are {count}.")
        folds = folds_of(labels.codes[known], groups[known], self.n_splits, self.random_state).numpy()
        for fold in range(self.n_splits):
            test = known[folds == fold]
            yield np.flatnonzero(~np.isin(groups, groups[test])), test
