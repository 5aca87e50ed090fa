"""Weighing the teachers' opinions by how well each predicts held-out rows."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, product

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from classpull.numerics.algebra import by_batch
from classpull.teachers.base import Evidence, Opinion, Teacher
from classpull.teachers.calibration import LUCK, brier

MOST_VOTERS, COSTLY_ROWS = 5, 1500
"""Past this many labels each voter takes long to solve for, and two do as well."""
POWERS = list(product((0.0, 0.25, 0.5, 0.75, 1.0, 1.25), (0.0, 0.25, 0.5, 1.0, 1.5, 2.0)))
"""On the average opinion, and on one that knows only the unlabelled rows."""
LEAST_GAIN = 0.03
"""Choosing among that many pairs of powers gains about this share of the loss by luck, and more on few rows."""


@dataclass(frozen=True)
class Blend:
    average: Opinion
    """Of the opinions that can predict any row."""
    final: Opinion
    """That average, with whatever the unlabelled rows' own structure adds."""
    gain: float
    """The share of the average's loss that the final opinion saves."""


def blend(teachers: Sequence[Teacher], evidence: Evidence, unlabelled: Tensor) -> Blend:
    """Fit the teachers, and guess the classes of `unlabelled` rows (u, width) like `evidence.labelled`.

    Opinions that can predict any row vote: first those of each teacher, and then the teachers. The best of the
    others multiplies their average, if it clearly beats guessing and improves on that average. So where unlabelled
    rows mislead, they get no say.
    """
    truth, by_teacher = evidence.truth, [found for teacher in teachers if (found := teacher.fit(evidence))]
    voted = _vote([_vote(found, evidence) for found in by_teacher if found[0].predict], evidence)
    assert voted.predict is not None
    average = Opinion(voted.held_out, partial(by_batch, voted.predict))
    plain = Opinion(
        voted.held_out, unlabelled=by_batch(voted.predict, unlabelled) if len(unlabelled) else voted.held_out[:0]
    )
    options = [
        (brier(_product(plain.held_out, other.held_out, powers), truth), powers, other)
        for other in chain(*by_teacher)
        if not other.predict and _beats_guessing(other.held_out, evidence)
        for powers in (POWERS if len(truth) else [(1.0, 1.0)])
    ]
    if not options:
        return Blend(average, plain, 0.0)
    least, powers, other = min(options, key=lambda option: option[0])
    alone = min((loss for loss, (_, power), _ in options if not power), default=1.0)
    n = len(truth) or math.inf
    gain = 1 - (least + LUCK / n) / (alone + LUCK / n)
    if gain <= max(LEAST_GAIN, min(4 / n, 0.15)) or alone - least <= LUCK / 2 / n:
        return Blend(average, plain, 0.0)
    assert plain.unlabelled is not None and other.unlabelled is not None
    held_out = _product(plain.held_out, other.held_out, powers)
    guesses = _toward_own_shares(_product(plain.unlabelled, other.unlabelled, powers), evidence.labels)
    return Blend(average, Opinion(held_out, unlabelled=guesses), gain)


def _vote(opinions: Sequence[Opinion], evidence: Evidence) -> Opinion:
    """With no voters, every class is equally likely. The fewer the rows, the less a lower loss counts."""
    count = evidence.rows.n_classes
    if not opinions:
        flat: Callable[[Tensor], Tensor] = lambda rows: evidence.labelled.new_full((len(rows), count), 1 / count)  # noqa: E731
        return Opinion(flat(evidence.validated), flat)
    n = max(1, len(evidence.truth))
    losses = np.array([brier(opinion.held_out, evidence.truth) for opinion in opinions]) + LUCK / n
    votes = (losses.min() / losses) ** np.clip(n / 15, 2, 10)
    most = MOST_VOTERS if len(evidence.rows) <= COSTLY_ROWS else 2
    best = [i for i in np.argsort(losses, kind="stable")[:most].tolist() if votes[i] >= 0.1]
    voters = [(opinions[i], float(votes[i] / votes[best].sum())) for i in best]

    def predict(rows: Tensor) -> Tensor:
        return torch.stack([vote * voter.predict(rows) for voter, vote in voters if voter.predict]).sum(0)

    return Opinion(torch.stack([vote * voter.held_out for voter, vote in voters]).sum(0), predict)


def _product(average: Tensor, other: Tensor, powers: tuple[float, float]) -> Tensor:
    return (powers[0] * (average + 1e-4).log() + powers[1] * (other + 1e-2).log()).softmax(1)


def _toward_own_shares(guesses: Tensor, labels: Tensor) -> Tensor:
    """Teachers assume the labelled rows' class shares. The guesses go half way to the shares that they show.

    That wins most of the accuracy on rows like the unlabelled ones, and costs their rare classes next to nothing.
    """
    found, assumed = (classes.bincount(minlength=guesses.shape[1]) + 1 for classes in (guesses.argmax(1), labels))
    return F.normalize(guesses * (found.float() / assumed).sqrt(), p=1)


def _beats_guessing(held_out: Tensor, evidence: Evidence) -> bool:
    """Whether the true classes get more probability than shuffled ones would, by two standard errors."""
    if not len(evidence.truth):
        return True
    chosen, truth = F.normalize(held_out, p=1), F.one_hot(evidence.truth, held_out.shape[1]).float()
    excess = ((chosen - chosen.mean(0)) * (truth - truth.mean(0))).sum(1).cpu().numpy()
    return bool(excess.sum() > 2 * np.linalg.norm(np.bincount(evidence.validated_groups, excess)))
