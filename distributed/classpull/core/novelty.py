"""How unlike every known class a row is, judged before the map makes it look like one."""

import torch
from torch import Tensor

from classpull.core.numerics import Weights, class_means, linear, principal_axes, sample

AXES = 40
PRIOR_ROWS = 20
"""A class's own covariance is blended with the pooled one as if that stood for this many rows."""


def fit(features: Tensor, labels: Tensor, seed: int) -> Weights:
    """One Gaussian a class in the leading principal axes, and one variance for all that lies outside them."""
    k = int(labels.max()) + 1
    axes = principal_axes(features[sample(len(features), 1500, seed)], min(AXES, max(1, len(features) // 4)))
    points, outside = _split(features, axes)
    centres = class_means(points, labels, k)
    residuals = (points - centres[labels]).double()
    pooled = residuals.T @ residuals / len(residuals)
    floor = float(points.square().mean()) / 20 + 1e-6
    roots = []
    for own in residuals[labels.argsort(stable=True)].split(labels.bincount().tolist()):
        covariance = (own.T @ own + PRIOR_ROWS * pooled) / (len(own) + PRIOR_ROWS)
        covariance.diagonal().add_(floor)
        roots.append(torch.linalg.inv(torch.linalg.cholesky(covariance)).float())
    whitening = torch.stack(roots)
    weights = {
        "novelty.axes": axes,
        "novelty.whitening": whitening,
        "novelty.centres": (whitening @ centres[:, :, None])[..., 0],
        "novelty.outside": outside.mean() + floor * len(axes),
        "novelty.unit": torch.ones(()),
    }
    usual = score(weights, features[sample(len(features), 1000, seed)]).median()
    return weights | {"novelty.unit": usual.clamp(min=0.1)}


def score(weights: Weights, features: Tensor) -> Tensor:
    """(n, features) -> (n,). The median training row scores 1."""
    points, outside = _split(features, weights["novelty.axes"])
    nearest = []
    for whitening, centres in zip(*(weights[f"novelty.{p}"].split(64) for p in ("whitening", "centres")), strict=True):
        offsets = linear(points, whitening.flatten(0, 1), -centres.flatten())
        nearest.append(offsets.view(len(points), len(centres), -1).square().mean(2).amin(1))
    return (torch.stack(nearest).amin(0) + outside / weights["novelty.outside"] / 2).sqrt() / weights["novelty.unit"]


def _split(features: Tensor, axes: Tensor) -> tuple[Tensor, Tensor]:
    points = linear(features, axes)
    return points, (features - points @ axes).square().sum(1)
