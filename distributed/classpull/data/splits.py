"""Splitting labelled rows for validation. A group stays whole."""

from collections.abc import Iterator

import numpy as np

from classpull.errors import InputError

Split = tuple[np.ndarray, np.ndarray]
"""The places of the training rows, and of the test rows."""


def assign_splits(labels: np.ndarray, groups: np.ndarray, count: int, seed: int) -> np.ndarray:
    """For each labelled row, the split that tests it. Each class is dealt round the splits."""
    _, first, inverse = np.unique(groups, return_index=True, return_inverse=True)
    order = np.lexsort((np.random.default_rng(seed).random(len(first)), labels[first]))
    return np.argsort(order)[inverse] % count


def labelled_splits(labels: np.ndarray, groups: np.ndarray, count: int, seed: int) -> Iterator[Split]:
    """Unlabelled rows are never tested, and train unless their group is tested."""
    known = np.flatnonzero(labels >= 0)
    if (found := len(np.unique(groups[known]))) < count:
        raise InputError(f"{count} folds need as many distinct labelled rows or groups, but there are {found}.")
    splits = assign_splits(labels[known], groups[known], count, seed)
    for split in range(count):
        test = known[splits == split]
        yield np.flatnonzero(~np.isin(groups, groups[test])), test


def can_be_validated(labels: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Which labelled rows have a classmate in another group, and so could be guessed when held out."""
    pairs = np.unique(np.stack([labels, groups]), axis=1)
    return np.bincount(pairs[0])[labels] > 1


def validation_tenth(labels: np.ndarray, groups: np.ndarray, most: int, seed: int) -> np.ndarray:
    """A mask of up to a tenth of the rows, and about `most`, that takes no more than a quarter of any class."""
    splits = assign_splits(labels, groups, max(10, len(labels) // most), seed)
    last = splits == splits.max()
    sizes = np.bincount(labels)
    return last & (4 * np.bincount(labels[last], minlength=len(sizes)) <= sizes)[labels]
