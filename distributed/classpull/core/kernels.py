"""A teacher for few labels: kernel ridge classifiers, weighed by their exact leave-one-out loss."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from classpull.core.numerics import class_means, linear, squared_distances

RIDGES = (1e-3, 1e-2, 0.1, 0.3, 1.0, 3.0)
SHARPNESS = torch.logspace(0, 1.7, 12)
HEAD_SHARPNESS = torch.logspace(-1.5, 0.5, 25)
KERNELS: dict[str, Callable[[Tensor], Tensor]] = {  # of squared distances with mean 1
    "wide": lambda d: (d * -0.25).exp_(),
    "middle": lambda d: (-d).exp_(),
    "narrow": lambda d: (d * -4).exp_(),
    "laplace": lambda d: d.sqrt().neg_().exp_(),
}
CITY_BLOCK_COLUMNS = 100

Distance = Callable[[Tensor, Tensor], Tensor]


@dataclass(frozen=True)
class Member:
    distance: str
    kernel: str
    ridge: float
    sharpness: float
    loss: float
    held_out: Tensor  # (judged rows, classes): probabilities from fits that never saw the row or its group


class KernelTeacher:
    """Chooses its members on the `judged` rows, then fits them to all rows."""

    def __init__(self, rows: Tensor, labels: Tensor, judged: Tensor, groups: Tensor | None) -> None:
        self.rows = rows
        targets = F.one_hot(labels).float()
        self.prior = targets.mean(0)
        self.distances = _distances(rows, labels)
        tables = {name: distance(rows, rows).fill_diagonal_(0) for name, distance in self.distances.items()}
        self.scales = {name: float(table.mean()) or 1.0 for name, table in tables.items()}

        members = []
        for name, table in tables.items():
            among_judged = table[judged][:, judged] / self.scales[name]
            for kernel in ["laplace"] if name == "city block" else KERNELS:
                members.append(_best_ridge(name, kernel, among_judged, targets[judged], groups))
        votes = (-10 * torch.tensor([m.loss + 1e-3 for m in members]).log()).softmax(0)
        votes, best = votes.topk(min(5, int((votes >= votes.max() / 10).sum())))
        self.members, self.votes = [members[i] for i in best], votes / votes.sum()
        self.held_out = self._blend([m.held_out for m in self.members])

        self.duals = []
        for m in self.members:
            gram = KERNELS[m.kernel](tables[m.distance] / self.scales[m.distance]).double() + 1
            gram.diagonal().add_(m.ridge)
            self.duals.append(_solve(gram, (targets - self.prior).double()).T.float().contiguous())

    def __call__(self, rows: Tensor) -> Tensor:
        """(n, features) -> class probabilities (n, classes)."""
        return torch.cat([self._predict(part) for part in rows.split(1024)])

    def _predict(self, rows: Tensor) -> Tensor:
        used = {m.distance for m in self.members}
        tables = {name: self.distances[name](rows, self.rows).div_(self.scales[name]) for name in used}
        opinions = []
        for m, dual in zip(self.members, self.duals, strict=True):
            scores = linear(KERNELS[m.kernel](tables[m.distance]), dual, dual.sum(1) + self.prior)
            opinions.append((scores * m.sharpness).softmax(1))
        return self._blend(opinions)

    def _blend(self, opinions: list[Tensor]) -> Tensor:
        return torch.stack(opinions, 2) @ self.votes


def _solve(gram: Tensor, targets: Tensor) -> Tensor:
    """Cholesky is twice as quick, but among near copies rounding can outweigh a small ridge."""
    root, indefinite = torch.linalg.cholesky_ex(gram)
    return torch.linalg.solve(gram, targets) if indefinite else torch.cholesky_solve(targets, root)


def _distances(rows: Tensor, labels: Tensor) -> dict[str, Distance]:
    """Squared distances: plain, and where the data allows, city-block and whitened within classes."""
    found: dict[str, Distance] = {"plain": squared_distances}
    n, d = rows.shape
    if d <= CITY_BLOCK_COLUMNS and d < n - 1:
        found["city block"] = lambda a, b: torch.cdist(a, b, p=1).square_()
    if 3 * d < n:
        residuals = rows - class_means(rows, labels, int(labels.max()) + 1)[labels]
        values, vectors = torch.linalg.eigh((residuals.T @ residuals).double() / n)
        whiten = (vectors * (values.clamp(min=0) + values.mean() / 10 + 1e-6).rsqrt()).T.float().contiguous()
        found["whitened"] = lambda a, b: squared_distances(linear(a, whiten), linear(b, whiten))
    return found


def _best_ridge(distance: str, kernel: str, table: Tensor, targets: Tensor, groups: Tensor | None) -> Member:
    values, vectors = torch.linalg.eigh(KERNELS[kernel](table).double() + 1)
    vectors = vectors.float()
    rotated = vectors.T @ (targets - targets.mean(0))
    members = []
    for ridge in RIDGES:
        damped = vectors / (values.clamp(min=0) + ridge).float()
        scores = targets - _held_out_errors(damped, vectors, damped @ rotated, groups)
        sharpness = best_sharpness(scores, targets.argmax(1))
        held_out = (scores * sharpness).softmax(1)
        members.append(Member(distance, kernel, ridge, sharpness, brier(held_out, targets.argmax(1)), held_out))
    return min(members, key=lambda member: member.loss)


def _held_out_errors(damped: Tensor, vectors: Tensor, dual: Tensor, groups: Tensor | None) -> Tensor:
    """With G = damped @ vectors.T the inverse Gram matrix, leaving out rows g errs by G[g, g]^-1 dual[g]."""
    errors = dual / (damped * vectors).sum(1, keepdim=True)
    if groups is not None:
        shared = (groups.bincount()[groups] > 1).nonzero()[:, 0]
        blocks = linear(damped[shared], vectors[shared]) * (groups[shared, None] == groups[shared])
        errors[shared] = torch.linalg.solve(blocks.double(), dual[shared].double()).float()
    return errors


def best_sharpness(scores: Tensor, labels: Tensor, options: Tensor = SHARPNESS) -> float:
    """The factor that turns `scores` (n, classes) into logits with the least log loss."""
    return float(min(options, key=lambda option: float(F.cross_entropy(scores * option, labels))))


def brier(probabilities: Tensor, labels: Tensor) -> float:
    """The loss by which teachers are chosen. Log loss would let a few hopeless rows decide."""
    return float((probabilities - F.one_hot(labels, probabilities.shape[1])).square().sum(1).mean())


def folds_of(labels: np.ndarray, groups: np.ndarray | None, count: int, seed: int) -> Tensor:
    """A fold number for each row. A group stays whole, and each class is dealt round the folds."""
    groups = np.arange(len(labels)) if groups is None else groups
    _, first, inverse = np.unique(groups, return_index=True, return_inverse=True)
    order = np.lexsort((np.random.default_rng(seed).random(len(first)), labels[first]))
    return torch.from_numpy(np.argsort(order)[inverse] % count)


def fold_loss(table: Tensor, labels: Tensor, held: Tensor) -> float:
    """The squared error of one middling kernel ridge on the `held` rows, given squared distances."""
    gram = (table / (-2 * table.mean().clamp(min=1e-12))).exp() + 1
    targets = F.one_hot(labels).float()
    seen = gram[~held][:, ~held]
    seen.diagonal().add_(0.05)
    scores = gram[held][:, ~held] @ torch.linalg.solve(seen, targets[~held])
    return float((scores.clamp(0, 1) - targets[held]).square().sum())
