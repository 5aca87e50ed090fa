"""Did it help? One plain answer, with its uncertainty."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import stats

from classpull.evaluation.classifiers import SVM
from classpull.evaluation.split import Data, Outcome

BEFORE, AFTER = f"{SVM}, before", f"{SVM}, after"
WORTH_HAVING = 0.02
"""A smaller difference in accuracy is not worth more labels to establish."""


class Estimate(NamedTuple):
    """A mean and its 95% interval."""

    mean: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{100 * self.mean:+.1f} points (95% interval {100 * self.low:+.1f} to {100 * self.high:+.1f})"


@dataclass(frozen=True)
class Verdict:
    kind: str
    """"gain", "no gain" or "a plain classifier does better"."""
    text: str


def estimate(by_split: list[np.ndarray], data: Data, outcomes: list[Outcome]) -> Estimate:
    """The mean of a value that each test row has.

    Over several splits the interval is Nadeau and Bengio's, which allows for their shared training rows.
    With one split it comes from the test rows, taking the rows of a group together.
    """
    mean = float(np.mean([values.mean() for values in by_split]))
    if len(by_split) > 1:
        count, tested = len(by_split), np.mean([len(values) for values in by_split])
        overlap = tested / ((data.codes >= 0).sum() - tested)
        variance = np.var([values.mean() for values in by_split], ddof=1) * (1 / count + overlap)
    else:
        values, test = by_split[0], outcomes[0].test
        units = np.unique(data.groups[test], return_inverse=True)[1]
        count = max(2, units.max() + 1)
        variance = np.square(np.bincount(units, values - mean)).sum() / len(values) ** 2 * count / (count - 1)
    margin = float(stats.t.ppf(0.975, count - 1) * np.sqrt(variance))
    return Estimate(mean, mean - margin, mean + margin)


def hits(name: str, data: Data, outcomes: list[Outcome]) -> list[np.ndarray]:
    return [(outcome.predictions[name] == data.codes[outcome.test]).astype(float) for outcome in outcomes]


def balanced(by_split: list[np.ndarray], data: Data, outcomes: list[Outcome]) -> list[np.ndarray]:
    """The values, reweighted so that their mean counts every class alike."""
    weighted = []
    for values, outcome in zip(by_split, outcomes, strict=True):
        _, classes, sizes = np.unique(data.codes[outcome.test], return_inverse=True, return_counts=True)
        weighted.append(values * len(values) / len(sizes) / sizes[classes])
    return weighted


def judge(data: Data, outcomes: list[Outcome]) -> Verdict:
    def accuracy(name: str) -> float:
        return estimate(hits(name, data, outcomes), data, outcomes).mean

    def lead_over(name: str) -> Estimate:
        pairs = zip(hits(AFTER, data, outcomes), hits(name, data, outcomes), strict=True)
        return estimate([ours - theirs for ours, theirs in pairs], data, outcomes)

    rival = max(
        (name for name in outcomes[0].predictions if name != BEFORE and not name.endswith(", after")), key=accuracy
    )
    gain, lead = lead_over(BEFORE), lead_over(rival)
    text = (
        f"On held-out rows a linear SVM scores {accuracy(BEFORE):.1%} before the transform and "
        f"{accuracy(AFTER):.1%} after it: {gain}. The best plain classifier, {rival.removesuffix(', before')}, "
        f"scores {accuracy(rival):.1%}, and against it the transform stands at {lead}."
    )
    if lead.high < 0 and _beats_guessing(rival, data, outcomes):
        return Verdict("a plain classifier does better", text)
    if gain.low <= 0 and gain.high > WORTH_HAVING and (margin := gain.high - gain.mean) > WORTH_HAVING:
        # The interval narrows with the root of the labels, until it is no wider than the difference.
        labels = int((data.codes >= 0).sum())
        needed = float(f"{(margin / max(abs(gain.mean), WORTH_HAVING)) ** 2 * labels:.1g}")
        text += (
            f" With {labels:,} labels the interval is too wide to tell whether the transform helps. Roughly "
            f"{max(needed, 2 * labels):,.0f} labels would settle it."
        )
    if not _beats_guessing(AFTER, data, outcomes):
        return Verdict("no gain", f"{text} Class by class, the result is not clearly better than guessing.")
    return Verdict("gain" if gain.low > 0 else "no gain", text)


def _beats_guessing(name: str, data: Data, outcomes: list[Outcome]) -> bool:
    """Without this, always answering with the largest class could pass for a gain over an overfitted SVM."""
    chance = [1 / len(np.unique(data.codes[outcome.test])) for outcome in outcomes]
    excess = [values - level for values, level in zip(hits(name, data, outcomes), chance, strict=True)]
    return estimate(balanced(excess, data, outcomes), data, outcomes).low > 0
