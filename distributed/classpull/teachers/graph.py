"""Guessing unlabelled rows' classes by spreading labels over a graph of neighbours."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from classpull.numerics.algebra import by_batch, linear, principal_axes
from classpull.numerics.neighbours import nearest
from classpull.numerics.sampling import sampled
from classpull.teachers.base import Evidence, Opinion

NEIGHBOURS = 10
REACH, ROUNDS = 0.99, 50


@dataclass(frozen=True)
class GraphTeacher:
    n_axes: int
    """Neighbours are sought in this many principal axes."""
    whitening: float
    """From 0 to 1, how far the axes are evened out. Above 0, only directions are compared."""

    def fit(self, evidence: Evidence) -> list[Opinion]:
        if len(evidence.everything) == len(evidence.rows):
            return []
        graph = Graph.of(self._points(evidence.everything, evidence.seed))
        held_out, unlabelled = spread_labels(graph, evidence.labels, evidence.splits, evidence.weights)
        return [Opinion(held_out[evidence.validated], unlabelled=unlabelled)]

    def _points(self, rows: Tensor, seed: int) -> Tensor:
        some = sampled(rows, min(3000, max(300, (1 << 24) // rows.shape[1])), seed)
        axes = principal_axes(some - some.mean(0), self.n_axes)
        points = by_batch(lambda part: linear(part, axes), rows)
        points -= points.mean(0)
        return F.normalize(points / points.std(0).clamp(min=1e-6) ** self.whitening) if self.whitening else points


@dataclass(frozen=True)
class Graph:
    """A symmetric, degree-normalised matrix (n, n), as each row's run of neighbours."""

    starts: Tensor  # (n,)
    neighbours: Tensor  # (edges,)
    strengths: Tensor  # (edges,)

    @classmethod
    def of(cls, points: Tensor) -> Graph:
        distances, found = nearest(points, min(NEIGHBOURS, len(points) - 1))
        strengths = (-4 * distances.square() / (distances[:, -1:].square() + 1e-12)).exp().flatten().repeat(2)
        own = torch.arange(len(points), device=points.device).repeat_interleave(found.shape[1])
        sources, order = torch.cat([own, found.flatten()]).sort(stable=True)
        neighbours, sizes = torch.cat([found.flatten(), own])[order], sources.bincount()
        raw = cls(sizes.cumsum(0) - sizes, neighbours, strengths[order])
        scale = (raw(points.new_ones(len(points), 1))[:, 0] + 1e-12).rsqrt()
        return cls(raw.starts, neighbours, raw.strengths * scale[sources] * scale[neighbours])

    def __call__(self, values: Tensor) -> Tensor:
        """The matrix times values (n, k)."""
        return F.embedding_bag(self.neighbours, values, self.starts, mode="sum", per_sample_weights=self.strengths)


def spread_labels(graph: Graph, labels: Tensor, splits: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    """Class shares for the labelled rows, which come first, and for the rest.

    A labelled row's shares come from the other splits alone. Spreading is linear, so each split's labels
    spread once, and every sum of splits follows.
    """
    n, seeds = len(labels), F.one_hot(labels) * weights[:, None]
    reached = seeds.new_zeros(len(graph.starts), seeds.shape[1])
    own, own_mass = torch.zeros_like(seeds), torch.zeros_like(seeds)
    for split in splits.unique():
        held, flow = splits == split, torch.zeros_like(reached)
        start = seeds * held[:, None]
        for _ in range(ROUNDS):
            flow[:n] += start
            flow = graph(flow).mul_(REACH)
        reached += flow
        own[held], own_mass[held] = flow[:n][held], flow.sum(0)

    def shares(flow: Tensor, mass: Tensor) -> Tensor:
        """Each class gets the mass of its share of the labels. A row that no label reaches gets zeros."""
        return F.normalize(flow.clamp(min=0) / mass.clamp(min=1e-6) * seeds.sum(0), p=1, eps=1e-9)

    return shares(reached[:n] - own, reached.sum(0) - own_mass), shares(reached[n:], reached.sum(0))
