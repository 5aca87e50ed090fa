"""Weighing the teachers' opinions by how well each predicts held-out rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from classpull.numerics.algebra import joined
from classpull.teachers.base import Evidence, Opinion
from classpull.teachers.calibration import brier

MOST_VOTERS = 5
POWERS = list(product((0.0, 0.25, 0.5, 0.75, 1.0, 1.25), (0.0, 0.25, 0.5, 1.0, 1.5, 2.0)))
"""On the average opinion, and on one that knows only the unlabelled rows."""
LEAST_GAIN = 0.03
"""Choosing among that many pairs of powers gains about this share of the loss by luck."""


@dataclass(frozen=True)
class Blend:
    average: Opinion
    """Of the opinions that can predict any row."""
    final: Opinion
    """That average, with whatever the unlabelled rows' own structure adds."""
    gain: float
    """The share of the average's loss that the final opinion saves."""


def blend(opinions: Sequence[Opinion], evidence: Evidence, unlabelled: Tensor) -> Blend:
    """`unlabelled` (u, width) are like `evidence.labelled`.

    Opinions that can predict any row vote. The best of the others multiplies their average, if it clearly beats
    guessing and improves on that average. So where unlabelled rows mislead, they get no say.
    """
    truth, average = evidence.truth, _vote([opinion for opinion in opinions if opinion.predict], evidence)
    assert average.predict is not None
    plain = Opinion(average.held_out, unlabelled=average.predict(unlabelled))
    options = [
        (brier(_product(plain.held_out, other.held_out, powers), truth), powers, other)
        for other in opinions
        if not other.predict and _beats_guessing(other.held_out, evidence)
        for powers in (POWERS if len(truth) else [(1.0, 1.0)])
    ]
    if not options:
        return Blend(average, plain, 0.0)
    least, powers, other = min(options, key=lambda option: option[0])
    alone = min((loss for loss, (_, power), _ in options if not power), default=1.0)
    if (gain := 1 - (least + 1e-9) / (alone + 1e-9)) <= LEAST_GAIN:
        return Blend(average, plain, 0.0)
    assert plain.unlabelled is not None and other.unlabelled is not None
    held_out = _product(plain.held_out, other.held_out, powers)
    return Blend(average, Opinion(held_out, unlabelled=_product(plain.unlabelled, other.unlabelled, powers)), gain)


def _vote(opinions: Sequence[Opinion], evidence: Evidence) -> Opinion:
    """With no voters, every class is equally likely."""
    count = evidence.rows.n_classes
    if not opinions:
        flat: Callable[[Tensor], Tensor] = lambda rows: evidence.labelled.new_full((len(rows), count), 1 / count)  # noqa: E731
        return Opinion(flat(evidence.validated), flat)
    losses = np.array([brier(opinion.held_out, evidence.truth) for opinion in opinions]) + 1e-3
    votes = (losses.min() / losses) ** 10
    best = [i for i in np.argsort(losses, kind="stable")[:MOST_VOTERS] if votes[i] >= 0.1]
    voters = [(opinions[i], float(votes[i] / votes[best].sum())) for i in best]

    def predict(rows: Tensor) -> Tensor:
        parts = ([vote * voter.predict(part) for voter, vote in voters if voter.predict] for part in rows.split(1024))
        return joined((torch.stack(part).sum(0) for part in parts), len(rows))

    return Opinion(torch.stack([vote * voter.held_out for voter, vote in voters]).sum(0), predict)


def _product(average: Tensor, other: Tensor, powers: tuple[float, float]) -> Tensor:
    return (powers[0] * (average + 1e-4).log() + powers[1] * (other + 1e-2).log()).softmax(1)


def _beats_guessing(held_out: Tensor, evidence: Evidence) -> bool:
    """Whether the true classes get more probability than shuffled ones would, by two standard errors."""
    if not len(evidence.truth):
        return True
    chosen, truth = F.normalize(held_out, p=1), F.one_hot(evidence.truth, held_out.shape[1]).float()
    excess = ((chosen - chosen.mean(0)) * (truth - truth.mean(0))).sum(1).cpu().numpy()
    groups = np.unique(evidence.rows.groups[evidence.validated.cpu().numpy()], return_inverse=True)[1]
    return bool(excess.sum() > 2 * np.linalg.norm(np.bincount(groups, excess)))
