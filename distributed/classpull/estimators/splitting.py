"""Cross-validation for data with unlabelled rows."""

from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np
from sklearn.model_selection import BaseCrossValidator

from classpull.data.copies import linked
from classpull.data.labels import encode_groups, encode_labels
from classpull.data.splits import Split, labelled_splits
from classpull.errors import InputError
from classpull.estimators.inputs import read_for_fit


class LabelledKFold(BaseCrossValidator):
    """Stratified folds of the labelled rows. Unlabelled rows are in every training fold and no test fold.

    Copies of a row, near copies and the rows of one of `groups` stay together, so a test group's unlabelled rows
    are left out of that training fold.
    """

    __metadata_request__split: ClassVar = {"groups": True}

    def __init__(self, n_splits: int = 5, *, unlabeled_value: Any = "auto", random_state: int = 0) -> None:
        self.n_splits = n_splits
        self.unlabeled_value = unlabeled_value
        self.random_state = random_state

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        return self.n_splits

    def split(self, X: Any, y: Any = None, groups: Any = None) -> Iterator[Split]:
        codes = encode_labels(y, self.unlabeled_value).codes
        groups = np.arange(len(codes)) if groups is None else encode_groups(groups, len(codes))
        try:
            rows = read_for_fit(X.reshape(len(X), -1) if getattr(X, "ndim", 2) > 2 else X)[0].X
        except InputError:  # such as documents, which an earlier step of a pipeline turns into rows
            return labelled_splits(codes, groups, self.n_splits, self.random_state)
        if rows.shape[0] != len(codes):
            raise InputError(f"y has {len(codes)} labels, but X has {rows.shape[0]} rows.")
        return labelled_splits(codes, linked(rows, codes, groups), self.n_splits, self.random_state)
