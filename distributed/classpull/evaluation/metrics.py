"""The splits' outcomes, summed up as `metrics.json` holds them."""

from typing import Any

import numpy as np

from classpull.evaluation.clustering import METRICS, STARTS
from classpull.evaluation.split import Data, Outcome
from classpull.evaluation.verdict import AFTER, balanced, estimate, hits


def summed_up(data: Data, outcomes: list[Outcome], n_classes: int) -> dict[str, Any]:
    truth = np.concatenate([data.codes[outcome.test] for outcome in outcomes])
    tested = np.bincount(truth, minlength=n_classes)
    classifiers = {}
    for name in outcomes[0].predictions:
        right = hits(name, data, outcomes)
        accuracy, recalled = (estimate(right, data, outcomes), np.bincount(truth, np.concatenate(right), n_classes))
        classifiers[name] = {
            "accuracy": accuracy.mean,
            "interval": [max(0, accuracy.low), min(1, accuracy.high)],
            "balanced_accuracy": estimate(balanced(right, data, outcomes), data, outcomes).mean,
            "recall_by_class": [
                hit / count if count else None for hit, count in zip(recalled.tolist(), tested.tolist(), strict=True)
            ],
            "seconds": _mean([outcome.seconds[name] for outcome in outcomes]),
        }
    confusion = np.zeros((n_classes, n_classes), int)
    np.add.at(confusion, (truth, np.concatenate([outcome.predictions[AFTER] for outcome in outcomes])), 1)
    return {
        "classifiers": classifiers,
        "clustering": {
            start: {
                side: {name: _mean([o.clustering[start][side][name] for o in outcomes]) for name in METRICS}
                for side in ("before", "after")
            }
            for start in STARTS
        },
        "confusion": confusion.tolist(),
        "transform_seconds": _mean([outcome.seconds["transform"] for outcome in outcomes]),
        "unknown_class_auc": outcomes[0].details["unknown_class_auc"],
    }


def _mean(values: list[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return sum(known) / len(known) if known else None
