"""What `transform` and `predict` say of the model's calibration, and of a batch as a whole."""

from collections import Counter
from dataclasses import replace
from typing import Any

from classpull.advice.drift import checked_rows
from classpull.advice.trust import shortfall
from classpull.data.names import abridged
from classpull.estimators.advice import NEEDS_REFIT, calibration_scores
from classpull.estimators.converter import Converter, Wanted
from classpull.numerics.sampling import sample


def feasible(estimator: Any, wanted: Wanted) -> tuple[Wanted, list[str]]:
    """What this model can give, and notes on the rest."""
    if wanted.coverage is None:
        return wanted, []
    if estimator.model_.reference is None:
        return replace(wanted, coverage=None), [NEEDS_REFIT]
    problem = shortfall(len(calibration_scores(estimator, wanted.coverage)), wanted.coverage)
    return wanted, [problem] if problem else []


def overview(convert: Converter, X: Any, n_rows: int) -> dict[str, str]:
    """The lines on trust and drift, from the features of some or all of `n_rows` rows."""
    if convert.estimator.model_.reference is None:
        return {}
    X, found = X[sample(X.shape[0], checked_rows(X.shape[1]), 0)], {}
    if convert.wanted.coverage is not None:
        counts = Counter(convert.answers(X)[1]["trust"].tolist()).most_common()
        found["trust"] = ", ".join(f"{word} {count / X.shape[0]:.0%}" for word, count in counts)
        found["trust"] += f", in a sample of {X.shape[0]:,} rows" * (X.shape[0] < n_rows)
    sources = convert.layout.sources
    if names := dict.fromkeys(sources[place] for place in convert.estimator.drifted_columns(X)):
        found["drift"] = (
            f"This batch has drifted from the training rows, most in {abridged(names)}. Accuracy and coverage may be "
            "lower here: label some of its rows, and refit."
        )
    return found
