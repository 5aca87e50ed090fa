"""Kernel ridge classifiers, whose leave-one-out predictions come exactly and at no extra cost."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor
from torch.nn import functional as F

from classpull.numerics.algebra import class_means, linear, squared_distances, whitening
from classpull.numerics.devices import on
from classpull.teachers.base import Evidence, Opinion
from classpull.teachers.calibration import best_sharpness, brier

Kernel = Callable[[Tensor], Tensor]
RIDGES = (0.1, 1e-3, 1e-2, 0.3, 1.0, 3.0)
"""The first wins a tie."""
KERNELS: dict[str, Kernel] = {  # of squared distances with mean 1
    "flat": lambda d: (d * -0.03).exp_().mul_(30),  # nearly linear
    "wide": lambda d: (d * -0.25).exp_(),
    "middle": lambda d: (-d).exp_(),
    "narrow": lambda d: (d * -4).exp_(),
    "laplace": lambda d: d.sqrt().neg_().exp_(),
}
CITY_BLOCK_COLUMNS = 100


@dataclass(frozen=True)
class KernelTeacher:
    def fit(self, evidence: Evidence) -> list[Opinion]:
        """An opinion for each distance and kernel, with its best ridge."""
        targets, validated = F.one_hot(evidence.labels).float(), evidence.validated
        groups = on(evidence.validated_groups, targets)
        opinions, weights = [], evidence.weights
        for distances, kernels in _distances(evidence.labelled, evidence.labels):
            among_validated = distances.table[validated][:, validated]
            for kernel in kernels:
                gram = kernel(among_validated)
                ridge, sharpness, held_out = _best_ridge(gram, targets[validated], groups, weights[validated])
                opinions.append(Opinion(held_out, _Ridge(distances, kernel, ridge / weights, sharpness, targets)))
        return opinions


class _Distances:
    """Squared distances to the labelled rows, scaled to a mean of 1. The kernels share the last answer."""

    def __init__(self, measure: Callable[[Tensor, Tensor], Tensor], rows: Tensor) -> None:
        self.measure, self.rows = measure, rows
        self.table = measure(rows, rows).fill_diagonal_(0)
        self.scale = float(self.table.mean()) or 1.0
        self.last = rows, self.table.div_(self.scale)

    def __call__(self, rows: Tensor) -> Tensor:
        if rows is not self.last[0]:
            self.last = rows, self.measure(rows, self.rows).div_(self.scale)
        return self.last[1]


@dataclass(frozen=True)
class _Ridge:
    """It is solved on first use, since most opinions get no vote."""

    distances: _Distances
    kernel: Kernel
    ridge: Tensor  # (n,): a light row gets a larger one
    sharpness: float
    targets: Tensor

    @cached_property
    def dual(self) -> Tensor:
        gram, centred = self.kernel(self.distances.table).double() + 1, (self.targets - self.targets.mean(0)).double()
        gram.diagonal().add_(self.ridge)
        # Cholesky is twice as quick, but among near copies rounding can outweigh a small ridge.
        root, indefinite = torch.linalg.cholesky_ex(gram)
        solved = torch.linalg.solve(gram, centred) if indefinite else torch.cholesky_solve(centred, root)
        return solved.T.float().contiguous()

    def __call__(self, rows: Tensor) -> Tensor:
        scores = linear(self.kernel(self.distances(rows)), self.dual, self.dual.sum(1) + self.targets.mean(0))
        return (scores * self.sharpness).softmax(1)


def _distances(rows: Tensor, labels: Tensor) -> list[tuple[_Distances, list[Kernel]]]:
    """Plain distances, and where the data allows, city-block ones and ones whitened within classes."""
    n, d = rows.shape
    # Among a few rows with many features, a sharp kernel wins validation only by luck.
    found = [(_Distances(squared_distances, rows), list(KERNELS.values())[: 3 if n <= d else None])]
    if d <= CITY_BLOCK_COLUMNS and d < n - 1:
        found.append((_Distances(lambda a, b: torch.cdist(a, b, p=1).square_(), rows), [KERNELS["laplace"]]))
    if 3 * d < n:
        residuals = rows - class_means(rows, labels, int(labels.max()) + 1)[labels]
        whiten = whitening(residuals.T @ residuals / n, 0.1)
        whitened = _Distances(lambda a, b: squared_distances(linear(a, whiten), linear(b, whiten)), rows)
        found.append((whitened, list(KERNELS.values())[1:]))
    return found


def _best_ridge(gram: Tensor, targets: Tensor, groups: Tensor, weights: Tensor) -> tuple[float, float, Tensor]:
    """The ridge, the sharpness and the held-out probabilities."""
    roots = weights.sqrt()[:, None]
    values, vectors = torch.linalg.eigh(gram.double().add_(1).mul_(roots).mul_(roots.T))
    vectors, labels, found = vectors.float(), targets.argmax(1), []
    rotated = vectors.T @ (roots * (targets - targets.mean(0)))
    for ridge in RIDGES:
        damped = vectors / (values.clamp(min=0) + ridge).float()
        scores = targets - held_out_errors(damped, vectors, damped @ rotated, groups) / roots
        sharpness = best_sharpness(scores, labels)
        found.append((ridge, sharpness, (scores * sharpness).softmax(1)))
    return min(found, key=lambda option: brier(option[2], labels))


def held_out_errors(damped: Tensor, vectors: Tensor, dual: Tensor, groups: Tensor) -> Tensor:
    """With G = damped @ vectors.T the inverse Gram matrix, leaving out rows g errs by G[g, g]^-1 dual[g]."""
    errors = dual / (damped * vectors).sum(1, keepdim=True)
    if len(shared := (groups.bincount()[groups] > 1).nonzero()[:, 0]):
        blocks = linear(damped[shared], vectors[shared]) * (groups[shared, None] == groups[shared])
        errors[shared] = torch.linalg.solve(blocks.double(), dual[shared].double()).float()
    return errors
