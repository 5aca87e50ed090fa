"""What to label next: doubtful rows whose labels would say most about other doubtful rows."""

import numpy as np
import torch
from torch import Tensor

from classpull.advice.panel import Panel
from classpull.data.rows import Rows
from classpull.data.statistics import ColumnStats
from classpull.features.base import Candidate, Features
from classpull.features.mixed import Counts
from classpull.numerics.algebra import by_batch, identity, linear, principal_axes, squared_distances
from classpull.numerics.devices import on

SCANNED_ROWS, SCANNED_FEATURES = 50_000, 1 << 26
"""The most unlabelled rows, and features over all of them, that are considered."""
POOL_ROWS, KNOWN_ROWS, POOL_CHOICES = 3000, 2000, 500
"""The choice is made among a pool of those, beside this many labelled rows. A pool gives only so many."""
AXES = 48
STEEPNESS, NOISE = 3.0, 0.05
"""Of the kernel by which one row's label tells of another's."""
LEAST_DOUBT = 0.02


def worth_labelling(rows: Rows, panel: Panel, count: int) -> np.ndarray:
    """The numbers of `count` unlabelled rows, the best first."""
    some = rows.sample(1000, panel.seed)
    features = _plain_features(some, panel)
    seen = some.map(features, panel.device)
    axes = principal_axes(seen - seen.mean(0), AXES)

    def located(part: Rows) -> Tensor:
        return (
            part.map(lambda cells: linear(features(cells), axes), panel.device) if len(part) else axes[:0, : len(axes)]
        )

    scanned = rows.unlabelled.sample(max(2 * count, min(SCANNED_ROWS, SCANNED_FEATURES // seen.shape[1])), panel.seed)
    points, known = located(scanned), located(rows.labelled.sample(KNOWN_ROWS, panel.seed))
    taught = rows[(rows.labels >= 0) | np.isin(rows.numbers, scanned.numbers)]
    doubt = _doubt(taught, panel).maximum(_strangeness(points, known)).cpu().numpy() + LEAST_DOUBT

    rng, left, chosen = np.random.default_rng(panel.seed), np.arange(len(scanned)), np.empty(0, int)
    while len(chosen) < count:
        pool = left[np.argsort(rng.exponential(size=len(left)) / doubt[left])[:POOL_ROWS]]  # drawn by their doubt
        stands_for = np.maximum(doubt[pool], doubt[left].sum() / POOL_ROWS * (len(left) > POOL_ROWS))
        told = torch.cat([known, points[on(chosen, points)]])[-KNOWN_ROWS:]
        own, weights = (on(values, points).float() for values in (doubt[pool], stands_for))
        found = most_telling(points[on(pool, points)], told, own, weights, min(POOL_CHOICES, count - len(chosen)))
        left, chosen = np.setdiff1d(left, pool[found]), np.append(chosen, pool[found])
    return scanned.numbers[chosen]


def most_telling(points: Tensor, known: Tensor, doubt: Tensor, weights: Tensor, count: int) -> list[int]:
    """Places among points (n, d), by greedy variance reduction in a Gaussian process that has seen `known` (k, d).

    Each choice explains its neighbours away, which spreads a batch out and sends it to regions without labels.
    """
    distances = squared_distances(points, points)
    scale = -STEEPNESS / distances.mean().clamp(min=1e-12)
    unexplained = distances.mul_(scale).exp_()
    if len(known):
        among, across = ((squared_distances(known, rows) * scale).exp_() for rows in (known, points))
        unexplained.addmm_(across.T, torch.linalg.solve(among + NOISE * identity(len(known), among), across), alpha=-1)
    chosen: list[int] = []
    for _ in range(count):
        gains = doubt * (weights @ unexplained.square()) / (unexplained.diagonal().clamp(min=0) + NOISE)
        gains[chosen] = -1
        chosen.append(int(gains.argmax()))
        link = unexplained[chosen[-1]].clone()
        unexplained.addr_(link, link / (link[chosen[-1]].clamp(min=0) + NOISE), alpha=-1)
    return chosen


def _plain_features(rows: Rows, panel: Panel) -> Features:
    """Chosen without labels: those that the data looks like, or else the columns on one scale if they seem to be."""
    stats, cells = ColumnStats.of_all(rows, panel.device), rows.tensor(panel.device)
    spans = stats.high - stats.low
    alike = bool(spans.median() > spans.max() / 2)

    def rank(candidate: Candidate) -> tuple[float, bool, bool]:
        suited = candidate.handicap(stats, cells)
        return suited, not (alike and candidate.name == "shared"), not isinstance(candidate, Counts)

    return min(panel.candidates, key=rank).fit(stats, cells)


def _doubt(rows: Rows, panel: Panel) -> Tensor:
    """(u,) up to 1: how close each unlabelled row's two likeliest classes are."""
    if rows.n_classes < 2:
        return torch.ones(len(rows.unlabelled), dtype=torch.float32, device=panel.device)
    guesses = panel.ask(rows, rows.n_classes).blended.final.unlabelled
    assert guesses is not None
    doubt = 1 + guesses.topk(2).values.diff()[:, 0]
    return doubt / doubt.max().clamp(min=1e-6)


def _strangeness(points: Tensor, known: Tensor) -> Tensor:
    """(n,) up to 1: how much further from any label a point is than the labelled rows are from each other.

    Teachers can be sure of such a row, though it may be of a class that they have never seen.
    """
    if len(known) < 2:
        return points.new_ones(len(points))
    usual = squared_distances(known, known).topk(2, largest=False).values[:, 1].quantile(0.75).clamp(min=1e-12)
    return ((by_batch(lambda part: squared_distances(part, known).amin(1), points) / usual).sqrt() - 1).clamp(0, 1)
