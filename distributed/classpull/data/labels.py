"""Labels of any type, some of them missing, as class numbers."""

from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from classpull import limits
from classpull.data.frames import as_vector, untensored
from classpull.data.names import NUMBER, abridged, usual_spellings
from classpull.errors import InputError


class Labels(NamedTuple):
    classes: np.ndarray  # sorted
    codes: np.ndarray  # (n,): a place in `classes`, or -1 for an unlabelled row
    notes: tuple[str, ...] = ()

    @classmethod
    def absent(cls, n_rows: int) -> Labels:
        """For a fit that needs no labels: no classes, and all rows alike."""
        return cls(np.empty(0), np.zeros(n_rows, int))

    @property
    def known(self) -> np.ndarray:
        return self.codes >= 0

    def named(self, codes: np.ndarray) -> np.ndarray:
        """The labels of class numbers, with None for -1."""
        return np.append(self.classes.astype(object), [None])[codes] if (codes < 0).any() else self.classes[codes]

    def only(self, kept: np.ndarray) -> Labels:
        """With the other rows unlabelled, and without any class that has no row left."""
        present = np.unique(self.codes[kept & self.known])
        return Labels(self.classes[present], np.where(kept & self.known, present.searchsorted(self.codes), -1))

    @property
    def counts(self) -> dict[str, int]:
        sizes = np.bincount(self.codes[self.known], minlength=len(self.classes)).tolist()
        return dict(zip(map(str, self.classes), sizes, strict=False))


def is_missing(values: np.ndarray, unlabeled_value: Any = "auto") -> np.ndarray:
    missing = pd.isna(values)
    if values.dtype.kind in "OUT":
        missing[~missing] = values[~missing] == ""
    if unlabeled_value not in ("auto", None):
        known = values[~missing]
        missing[~missing] = (known == unlabeled_value) | (known == str(unlabeled_value))
    return missing


def encode_labels(y: Any, unlabeled_value: Any = "auto", more_rows: int = 0) -> Labels:
    """Number the classes, and refuse labels that cannot be classes. `more_rows` are unlabelled rows besides."""
    labels = number_labels(y, unlabeled_value)
    check_classes(labels, unlabeled_value, more_rows)
    return labels


def number_labels(y: Any, unlabeled_value: Any = "auto") -> Labels:
    """Number any labels. Those that are one word in several spellings become one class."""
    values = as_vector(y)
    known = ~is_missing(values, unlabeled_value)
    codes = np.full(len(values), -1)
    notes: tuple[str, ...] = ()
    codes[known], classes = pd.factorize(values[known], sort=True)
    if len(classes) <= 2 * limits.CLASSES and all(isinstance(name, str) for name in classes):
        spellings = usual_spellings(dict(zip(classes.tolist(), np.bincount(codes[known]).tolist(), strict=True)))
        if len(set(spellings.values())) < len(classes):
            merged, classes = pd.factorize(np.array([spellings[name] for name in classes], classes.dtype), sort=True)
            codes[known] = merged[codes[known]]
            slips = abridged((f"{old!r} as {new!r}" for old, new in spellings.items() if old != new), show=str)
            notes = (f"Labels that differ only in case or spacing are one class: {slips}.",)
    if classes.dtype == object:  # such as numbers that had None among them
        classes = pd.Series(classes, dtype=object).infer_objects().to_numpy()
    return Labels(classes, codes, notes)


def encode_groups(groups: Any, n_rows: int) -> np.ndarray:
    """Group numbers. A row without a group is a group of its own."""
    values = as_vector(groups, "groups")
    if len(values) != n_rows:
        raise InputError(f"groups has {len(values)} values, but X has {n_rows} rows.")
    codes = pd.factorize(values)[0]
    return np.where(is_missing(values), n_rows + np.arange(n_rows), codes)


def checked_weights(sample_weight: Any, n_rows: int) -> np.ndarray:
    try:
        weights = np.array(untensored(sample_weight), float)
    except (TypeError, ValueError) as error:
        raise InputError(f"sample_weight should be numbers: {error}") from None
    if weights.shape not in ((), (n_rows,)):
        raise InputError(f"sample_weight has the shape {weights.shape}, but X has {n_rows} rows.")
    weights = np.broadcast_to(weights, n_rows)
    for row in np.flatnonzero(~((weights >= 0) & (weights < np.inf)))[:1]:
        raise InputError(f"sample_weight should be finite and not negative, but row {row} has {weights[row]}.")
    if not weights.any():
        raise InputError("Every sample_weight is zero, so there is no row to fit to.")
    return weights


def check_classes(labels: Labels, unlabeled_value: Any, more_rows: int = 0, least: int = 2) -> None:
    classes, n_labelled, n_rows = labels.classes, int(labels.known.sum()), len(labels.codes) + more_rows
    names = [int(name) if name in ("-1", "1") else name for name in classes.tolist()]  # as a file spells them
    numbers: list[Any] = [name for name in names if isinstance(name, Real)]
    numbers += [float(name.replace(",", ".")) for name in names if isinstance(name, str) and _is_decimal(name)]
    if least and not names:
        raise InputError("There are no labels: every row's label is missing.")
    if len(names) < least:
        raise InputError(f"The labels hold only one class, {names[0]!r}. Pulling classes apart takes two or more.")
    if not np.isfinite(np.array(numbers, float)).all():
        raise InputError("The labels contain infinity.")
    if any(number % 1 for number in numbers) and len(names) > min(20, n_labelled / 4):
        raise InputError(
            f"Unknown label type: the labels look continuous, with {len(names):,} different numbers in "
            f"{n_labelled:,} rows. classpull needs classes, so bin them first."
        )
    one_each = (n_labelled > 50 and len(names) > 0.9 * n_labelled) or len(names) == n_labelled > 10
    if one_each and n_rows < 2 * n_labelled:  # among many unlabelled rows, those may be one example a class
        raise InputError(
            f"The labels look like unique IDs, not classes: {len(names):,} different values in {n_labelled:,} rows."
        )
    limits.check("classes", len(names), limits.CLASSES)
    only_negative = [number for number in numbers if number < 0] == [-1]
    if unlabeled_value == "auto" and only_negative and names != [-1, 1]:
        raise InputError(
            "-1 is among the labels, and may be scikit-learn's mark for an unlabelled row. "
            "Set unlabeled_value=-1 if it is, or unlabeled_value=None if it is a class."
        )


def _is_decimal(name: str) -> bool:
    return bool((number := NUMBER.fullmatch(name)) and number[2])
