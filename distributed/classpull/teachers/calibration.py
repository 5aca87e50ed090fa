"""Scoring probabilities, and making them as sure as they are right."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from classpull.numerics.parts import Part

FOR_SCORES = np.logspace(0, 1.7, 12).tolist()
"""Sharpnesses for a regression's scores, which lie between about 0 and 1."""
FOR_LOGITS = np.logspace(-1.5, 0.5, 25).tolist()
UNVALIDATED = 10.0
"""The sharpness of scores where no row can be held out."""
LUCK = 0.5
"""The loss of one doubtful row. Sums of losses that are smaller than this differ by luck."""
CACHED_CELLS = 1 << 19


def squared_errors(probabilities: Tensor, labels: Tensor) -> Tensor:
    """(n, classes), (n,) -> (n,)."""
    return probabilities.scatter_add(1, labels[:, None], probabilities.new_full((len(labels), 1), -1)).square_().sum(1)


def brier(probabilities: Tensor, labels: Tensor) -> float:
    """The loss by which opinions are compared. Log loss would let a few hopeless rows decide."""
    return float(squared_errors(probabilities, labels).sum()) / max(1, len(labels))


def best_sharpness(scores: Tensor, labels: Tensor, options: Sequence[float] = FOR_SCORES) -> float:
    """The factor that turns held-out `scores` (n, classes) into logits with the least log loss."""
    if not len(labels):
        return UNVALIDATED
    behind = scores - scores.gather(1, labels[:, None])
    parts = behind.split(max(1, CACHED_CELLS // 2 // scores.shape[1]))

    def best(some: Sequence[float]) -> int:
        factors = scores.new_tensor(some)[:, None, None]
        return int(torch.stack([(factors * part).logsumexp(2).sum(1) for part in parts]).sum(0).argmin())

    while len(options) > max(2, CACHED_CELLS // scores.numel()):  # the loss is convex, so a pair rules out half
        middle = len(options) // 2
        options = options[middle:] if best(options[middle - 1 : middle + 1]) else options[:middle]
    return options[best(options)]


def sharpness_for(logits: Tensor, confidence: float) -> float:
    """The factor on logits (n, classes) that gives the likeliest class this mean probability, or the nearest to it."""
    options = np.logspace(-2, 0.5, 51).tolist()
    found = torch.stack([(logits * option).softmax(1).amax(1).mean() for option in options])
    return options[int((found - confidence).abs().argmin())]


def true_class_scores(logits: Tensor, labels: Tensor) -> Tensor:
    """The probability that held-out logits (n, classes) give each row's own class, sorted."""
    return logits.softmax(1).gather(1, labels[:, None])[:, 0].sort().values


@dataclass(frozen=True)
class Forecast(Part):
    """What validation says of new rows."""

    logits: Tensor  # (v, classes): what the teachers make of rows that they never saw
    labels: Tensor  # (v,): those rows' classes
    accuracy: float

    @classmethod
    def of(cls, held_out: Tensor, accuracy: float, labels: Tensor, n_groups: int) -> Forecast:
        """A few rows never prove perfection, and the best of many candidates beats guessing a little by luck."""
        guessing = int(labels.bincount().max()) / len(labels)
        lead = (accuracy - guessing) * n_groups / (n_groups + 1)
        luck = min(2 * (guessing * (1 - guessing) / n_groups) ** 0.5, 0.4 * (1 - guessing))
        return cls((held_out + 1e-3).log(), labels, guessing + (lead * (1 - (luck / lead) ** 4) if lead > luck else 0))


@dataclass(frozen=True)
class Calibration(Part):
    """From the head's logits to the probabilities that users see."""

    sharpness: float
    shares: Tensor  # (classes,): the answer for a row with no cells
    scores: Tensor | None = None  # sorted: the probabilities of held-out rows' true classes

    def __call__(self, logits: Tensor, absent: Tensor) -> Tensor:
        """`absent` (n,) is the share of each row's cells that are missing."""
        return (logits * self.sharpness).softmax(1).lerp(self.shares.to(logits.dtype), absent[:, None] ** 3)
