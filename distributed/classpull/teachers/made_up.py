"""Rows that the fit makes up, for the networks to learn a teacher's whole opinion from."""

import torch
from torch import Tensor

from classpull.numerics.algebra import linear, squared_distances
from classpull.numerics.sampling import Random


def blends(features: Tensor, anchors: Tensor, rng: Random) -> Tensor:
    """Rows like the real ones (n, d): each anchor, moved toward another row and toward the data's cloud."""
    n, count = len(features), len(anchors)
    near = squared_distances(features, features).topk(min(20, n), largest=False).indices
    neighbours = near[anchors, rng.below(near.shape[1], count)]
    anyone = rng.below(n, count)
    others = torch.where(rng.uniform(count) < 0.5, neighbours, anyone)
    mixed = features[anchors].lerp_(features[others], rng.uniform(count, 1) * 0.6)
    cloud = linear(rng.normal(min(count, 4096), n), features.T.contiguous()) / n**0.5
    angle = rng.uniform(count, 1)
    return mixed.mul_(angle.cos()).addcmul_(cloud[torch.arange(count, device=cloud.device) % len(cloud)], angle.sin())
