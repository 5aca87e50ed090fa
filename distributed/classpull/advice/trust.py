"""Which rows to trust: conformal sets of classes, and one plain word for each row."""

import math

import numpy as np

TRUSTED, UNSURE, UNLIKE, MISSING = "yes", "unsure", "unlike the training rows", "mostly missing"


def conformal_sets(probabilities: np.ndarray, scores: np.ndarray, coverage: float) -> np.ndarray:
    """(n, classes) of booleans: the classes that are as likely as all but a few held-out rows' true ones were.

    `scores` are those true classes' probabilities, sorted. With too few for the coverage, every class is in every set.
    A class whose own probability is at least the coverage is in the set regardless.
    """
    missed = math.floor((len(scores) + 1) * (1 - coverage) + 1e-9)
    return probabilities >= (min(scores[missed - 1], coverage) if missed else 0)


def shortfall(n_scores: int, coverage: float) -> str | None:
    if n_scores >= (needed := math.ceil(1 / (1 - coverage) - 1 - 1e-9)):
        return None
    return (
        f"A coverage of {coverage:g} takes at least {needed:,} held-out labels, and the fit had {n_scores:,}. With so "
        "few, every set holds every class. Ask for less coverage, or label more rows."
    )


def verdicts(sets: np.ndarray, unlike: np.ndarray, absent: np.ndarray) -> np.ndarray:
    """(n,): TRUSTED, or the first reason why not. `absent` is the share of each row's usual cells that it lacks."""
    return np.select([absent > 0.5, unlike, sets.sum(1) != 1], [MISSING, UNLIKE, UNSURE], TRUSTED)
