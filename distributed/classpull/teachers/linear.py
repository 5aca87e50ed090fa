"""Linear discriminants, which also learn from unlabelled rows how the classes scatter."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from classpull.numerics.algebra import identity
from classpull.teachers.base import Evidence, Opinion
from classpull.teachers.calibration import LUCK, best_sharpness, squared_errors

SHRINKAGES = (0.003, 0.05)
"""Shares of the whole variance within classes, added in every direction."""
ROUNDS = 2
MOST_LABELS, MOST_FEATURES = 400, 800
"""With more labels the kernel teacher finds the same, and with more features the solving is slow."""


@dataclass(frozen=True)
class LinearTeacher:
    def fit(self, evidence: Evidence) -> list[Opinion]:
        n, width = evidence.labelled.shape
        if n > MOST_LABELS or width > MOST_FEATURES or not len(evidence.validated) or evidence.rows.n_classes < 2:
            return []
        rows = torch.cat([evidence.labelled, evidence.unlabelled]).double()
        targets = F.one_hot(evidence.labels) * evidence.weights[:, None].double()
        alone = [_opinion(rows[:n], targets, evidence, shrinkage) for shrinkage in SHRINKAGES]
        if len(rows) == n:
            return alone
        helped = [_opinion(rows, targets, evidence, shrinkage) for shrinkage in SHRINKAGES]
        # Unlabelled rows usually help, so they are dropped only if they do harm by two standard errors.
        harm = _least_errors(helped, evidence.truth) - _least_errors(alone, evidence.truth)
        return alone if harm.sum() > max(LUCK, 2 * float(harm.norm())) else helped


def _least_errors(opinions: list[Opinion], truth: Tensor) -> Tensor:
    """(v,): those of the best opinion."""
    return min(
        (squared_errors(opinion.held_out, truth) for opinion in opinions), key=lambda errors: float(errors.sum())
    )


def _opinion(rows: Tensor, targets: Tensor, evidence: Evidence, shrinkage: float) -> Opinion:
    known, scores = rows[: len(targets)], torch.zeros_like(targets)
    for held in evidence.held_out_masks():
        weight, bias = _self_trained(known[~held], targets[~held], rows[len(targets) :], shrinkage)
        scores[held] = F.linear(known[held], weight, bias)
    weight, bias = (part.float() for part in _self_trained(known, targets, rows[len(targets) :], shrinkage))
    scores = scores[evidence.validated].float()
    # Scores are in units of how far the best class usually leads the next.
    unit = float(-scores.topk(2).values.diff().mean()) + 1e-12
    sharpness = best_sharpness(scores / unit / 2, evidence.truth) / unit / 2
    return Opinion((scores * sharpness).softmax(1), lambda new: (F.linear(new, weight, bias) * sharpness).softmax(1))


def _self_trained(known: Tensor, targets: Tensor, unknown: Tensor, shrinkage: float) -> tuple[Tensor, Tensor]:
    """Fit to the labelled rows, and then again with the unlabelled ones in the classes that they seem to be of."""
    products = known.T * targets.sum(1) @ known
    found = _discriminants(known, targets, products, shrinkage)
    if len(unknown):
        rows, products = torch.cat([known, unknown]), products + unknown.T @ unknown
        for _ in range(ROUNDS):
            guessed = F.one_hot(F.linear(unknown, *found).argmax(1), targets.shape[1])
            found = _discriminants(rows, torch.cat([targets, guessed]), products, shrinkage)
    return found


def _discriminants(rows: Tensor, targets: Tensor, products: Tensor, shrinkage: float) -> tuple[Tensor, Tensor]:
    """A weight (classes, d) and a bias, with the classes equally likely."""
    sizes = targets.sum(0)
    means = targets.T @ rows / sizes.clamp(min=1e-9)[:, None]
    within = (products - (means.T * sizes) @ means) / len(rows)
    ridge = shrinkage * within.trace().maximum(1e-4 * products.trace() / len(rows)) + 1e-12
    weight = torch.cholesky_solve(means.T, torch.linalg.cholesky(within + ridge * identity(len(within), within))).T
    return weight, (weight * means).sum(1) / -2
