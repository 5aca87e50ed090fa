"""Nearest neighbours: exact on a GPU or where that is cheap, and otherwise through an inverted index."""

from typing import Any

import torch
from torch import Tensor

from classpull.numerics.algebra import squared_distances

EXACT_ROWS = 5000


def nearest(points: Tensor, count: int, some: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """The distances (n, count) and places of each point's nearest others, or those of `some` of the points."""
    asked = points if some is None else some
    if some is None and points.is_cpu and len(points) > EXACT_ROWS:
        found = _approximate(points, count + 1)
    else:
        parts = asked.split(max(1, (1 << (23 if points.is_cpu else 28)) // len(points)))
        found = torch.cat([squared_distances(part, points).topk(count + 1, largest=False).indices for part in parts])
    # Measured again, because the products above round away the smallest distances.
    batches = zip(asked.split(1024), found.split(1024), strict=True)
    exact = torch.cat([(points[near] - part[:, None]).norm(dim=2) for part, near in batches])
    distances, order = exact.sort(stable=True)
    return distances[:, 1:], found.gather(1, order)[:, 1:]


def _approximate(points: Tensor, count: int) -> Tensor:
    """Where the index finds too few, the last one is repeated."""
    import faiss  # slow to load, and needed only for many rows

    index: Any = faiss.index_factory(points.shape[1], f"IVF{int(len(points) ** 0.5)},Flat")
    index.nprobe, index.cp.min_points_per_centroid, index.cp.max_points_per_centroid = 12, 1, 50
    index.train(points.numpy())
    index.add(points.numpy())
    found = torch.from_numpy(index.search(points.numpy(), count)[1])
    return found.where(found >= 0, found.gather(1, (found >= 0).sum(1, keepdim=True) - 1))
