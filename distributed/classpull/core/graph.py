"""Guessing unlabelled rows' classes by spreading labels over a neighbour graph."""

from itertools import product
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor
from torch.nn import functional as F

from classpull.core.kernels import KernelTeacher, brier, folds_of
from classpull.core.numerics import linear, principal_axes, sample, view
from classpull.core.preparation import Rows

NEIGHBOURS = 10
VIEWS = ((64, 0.0), (128, 0.5))
"""The spaces in which neighbours are sought: how many principal axes, and how far they are whitened."""
REACH, ROUNDS = 0.99, 50
FOLDS = 5
TRUSTS = list(product((0.0, 0.25, 0.5, 0.75, 1.0, 1.25), (0.0, 0.25, 0.5, 1.0, 1.5, 2.0)))
"""Powers on the teacher's and the graph's probabilities."""


def guess_unlabelled(
    teacher: KernelTeacher, rows: Rows, features: Tensor, unlabelled: Tensor, seed: int
) -> tuple[Tensor, float]:
    """Class probabilities for the unlabelled rows, and the share of the teacher's loss that the graph saved.

    The two opinions are mixed as best predicts held-out labelled rows. So where unlabelled rows mislead,
    the graph gets no say.
    """
    labels, judged = view(rows.labels), rows.judged(seed)[0]
    folds = folds_of(rows.labels, rows.groups, FOLDS, seed)

    def loss(shares: Tensor, trust: tuple[float, float]) -> float:
        return brier(_mix(teacher.held_out, shares[judged], trust), labels[judged])

    options = []
    for n_axes, whitening in VIEWS:
        graph = neighbour_graph(torch.cat([features, unlabelled]), n_axes, whitening, seed)
        held_out, spread = spread_labels(graph, labels, folds)
        options += [(loss(held_out, trust), trust, spread) for trust in TRUSTS]
    least, trust, spread = min(options, key=lambda option: option[0])
    gain = 1 - (least + 1e-9) / (min(option[0] for option in options if not option[1][1]) + 1e-9)
    return (_mix(teacher(unlabelled), spread, trust), gain) if gain > 0.03 else (teacher(unlabelled), 0.0)


def _mix(teacher: Tensor, graph: Tensor, trust: tuple[float, float]) -> Tensor:
    return (trust[0] * (teacher + 1e-4).log() + trust[1] * (graph + 1e-2).log()).softmax(1)


def neighbour_graph(rows: Tensor, n_axes: int, whitening: float, seed: int) -> sparse.csr_array:
    """A symmetric, degree-normalised graph (n, n) of approximate nearest neighbours.

    `whitening` from 0 to 1 evens out the principal axes, and above 0 only directions are compared.
    """
    import faiss  # slow to load, and needed only with unlabelled rows

    some = rows[sample(len(rows), 3000, seed)]
    axes = principal_axes(some - some.mean(0), n_axes)
    points = torch.cat([linear(part, axes) for part in rows.split(8192)])
    points -= points.mean(0)
    if whitening:
        points = F.normalize(points / points.std(0).clamp(min=1e-6) ** whitening)
    n, count = len(points), min(NEIGHBOURS, len(points) - 1)
    index: Any = faiss.index_factory(points.shape[1], f"IVF{int(n**0.5)},Flat" if n > 5000 else "Flat")
    if not index.is_trained:
        index.cp.min_points_per_centroid = 1
        index.nprobe, index.cp.max_points_per_centroid = 12, 50
        index.train(points.numpy())
    index.add(points.numpy())
    distances, found = (table[:, 1:] for table in index.search(points.numpy(), count + 1))
    distances = np.where(found >= 0, distances.clip(min=0), 0)
    strengths = np.exp(-4 * distances / (distances.max(1, keepdims=True) + 1e-12)) * (found >= 0)
    graph = sparse.csr_array((strengths.ravel(), found.clip(min=0).ravel(), np.arange(n + 1) * count), (n, n))
    graph = graph + graph.T
    scale = (graph.sum(1) + 1e-12) ** -0.5
    return (graph * scale[:, None] * scale).tocsr().astype(np.float32)


def spread_labels(graph: sparse.csr_array, labels: Tensor, folds: Tensor) -> tuple[Tensor, Tensor]:
    """Class shares for the labelled rows, which come first, and for the rest.

    A labelled row's shares come from the other folds alone. Spreading is linear, so each fold's labels
    spread once, and every sum of folds follows.
    """
    n, seeds = len(labels), F.one_hot(labels).float()
    reached = torch.zeros(graph.shape[0], seeds.shape[1])
    own, own_mass = torch.zeros_like(seeds), torch.zeros_like(seeds)
    for fold in folds.unique():
        held = folds == fold
        start = (seeds * held[:, None]).numpy()
        flow = np.zeros(reached.shape, np.float32)
        for _ in range(ROUNDS):
            flow[:n] += start
            flow = graph @ flow
            flow *= REACH
        found = torch.from_numpy(flow)
        reached += found
        own[held], own_mass[held] = found[:n][held], found.sum(0)

    def shares(flow: Tensor, mass: Tensor) -> Tensor:
        """Each class gets the mass of its share of the labels. A row that no label reaches gets zeros."""
        return F.normalize(flow.clamp(min=0) / mass.clamp(min=1e-6) * seeds.sum(0), p=1, eps=1e-9)

    return shares(reached[:n] - own, reached.sum(0) - own_mass), shares(reached[n:], reached.sum(0))
