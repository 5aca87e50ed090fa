"""Columns that give the label away: by themselves, or because they number the patients."""

import numpy as np

LEAST_ROWS = 20


def separation(columns: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """How well sorting by each of columns (d, n) lines up the classes (n,): 0 by chance, and 1 perfectly.

    Rows must come in random order, so that ties tell nothing. With too few to rule out luck, all score 0.
    """
    sizes = np.bincount(codes)
    least, by_chance = np.count_nonzero(sizes) - 1, len(codes) - (sizes**2).sum() / len(codes)
    if len(codes) < LEAST_ROWS or by_chance < least + 5:
        return np.zeros(len(columns))
    changes = np.count_nonzero(np.diff(codes[np.argsort(columns, axis=1, kind="stable")]), axis=1)
    return (by_chance - changes) / (by_chance - least)


def ties(columns: np.ndarray, codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each of columns (d, n): how many rows repeat a value, and how many of those are of another class."""
    order = np.argsort(columns, axis=1, kind="stable")
    tied = np.diff(np.take_along_axis(columns, order, 1)) == 0
    return tied.sum(1), (tied & (np.diff(codes[order]) != 0)).sum(1)


def one_class_a_value(repeats: np.ndarray, clashes: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """Whether rows with one value nearly always share a class, where chance would often have mixed them."""
    by_chance = repeats * (1 - ((np.bincount(codes) / len(codes)) ** 2).sum())
    return (by_chance >= 6) & (clashes <= by_chance / 10)


def is_leaking_id(values: np.ndarray, codes: np.ndarray, among_counts: bool) -> bool:
    """Whether whole numbers (n,), in the table's order, tell the classes as IDs do and not as measurements do.

    A measurement that separates the classes repeats its values by chance, here and there. IDs repeat evenly, in
    runs of rows, or far more than their spacing explains. `among_counts` says that the table is full of whole
    numbers, of which some will have no repeats at all by chance.
    """
    known = (codes >= 0) & ~np.isnan(values)
    if known.sum() < LEAST_ROWS:
        return False
    everyone = values[~np.isnan(values)]
    levels, counts = np.unique(everyone, return_counts=True)
    shuffled = np.random.default_rng(0).permutation(np.flatnonzero(known))
    column, classes = values[None, shuffled], codes[shuffled]
    n_classes = len(np.unique(classes))
    if len(levels) < max(4, n_classes + 1) or 3 * counts.max() > len(everyone):
        return False

    lined_up = separation(column, classes)[0]
    pure = bool(one_class_a_value(*ties(column, classes), classes)[0])
    steps = np.diff(levels)
    regular = np.mean(steps == np.median(steps))
    even = np.mean(counts == np.median(counts))
    if not pure and lined_up < (0.6 if even == 1 and regular > 0.7 else 0.8):
        return False
    in_runs = np.count_nonzero(np.diff(everyone)) + 1 <= 1.2 * len(levels) and counts.mean() >= 1.5
    if in_runs or (pure and lined_up < 0.8) or (even >= 0.8 and regular >= 0.6):
        return True
    if among_counts:
        return False
    centred = column[0] - (np.bincount(classes, column[0]) / np.bincount(classes).clip(min=1))[classes]
    flat = np.mean(centred**4) < 2.2 * np.mean(centred**2) ** 2
    unbroken = len(levels) >= 10 and np.count_nonzero(steps > 1) < n_classes and flat
    return bool(
        even == 1 or unbroken or (counts.mean() >= 1.8 and regular < 0.4 and steps.min() < np.median(steps) / 3)
    )
