"""Nearest neighbours: exact on a GPU or where that is cheap, and otherwise through an inverted index."""

import math

import torch
from torch import Tensor

from classpull.numerics.algebra import by_batch, class_means, squared_distances
from classpull.numerics.sampling import sampled

EXACT_ROWS, PROBES = 5000, 12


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
    """Each point searches the few K-means cells that are nearest to it. If they hold too few, one is repeated."""
    size = math.isqrt(len(points))
    centres = sampled(some := sampled(points, 50 * size, 0), size, 0)
    for _ in range(10):
        homes = squared_distances(some, centres).argmin(1)
        centres = class_means(some, homes, size).where(homes.bincount(minlength=size)[:, None] > 0, centres)
    probed = by_batch(lambda part: squared_distances(part, centres).topk(PROBES, largest=False).indices, points)
    members, askers = (_by_cell(cells, size) for cells in (probed[:, :1], probed))

    least, found = points.new_full((len(points), count), torch.inf), probed.new_full((len(points), count), -1)
    for inside, asking in zip(members, askers, strict=True):
        for part in asking.split(max(1, (1 << 22) // len(inside))) if len(inside) else ():
            distances = torch.cat([least[part], squared_distances(points[part], points[inside])], 1)
            least[part], best = distances.topk(count, largest=False)
            kept, new = found[part].gather(1, best.clamp(max=count - 1)), inside[(best - count).clamp(min=0)]
            found[part] = kept.where(best < count, new)
    return found.where(found >= 0, found.gather(1, (found >= 0).sum(1, keepdim=True) - 1))


def _by_cell(cells: Tensor, size: int) -> tuple[Tensor, ...]:
    """From each point's cells (n, k) to each cell's points."""
    return (cells.flatten().argsort(stable=True) // cells.shape[1]).split(
        cells.flatten().bincount(minlength=size).tolist()
    )
